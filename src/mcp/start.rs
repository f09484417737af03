//! The tools that start runs.

use serde_json::{Value, json};

use super::call::{Args, Call};
use super::options;
use crate::model::{Error, Record, Result};
use crate::ops;
use crate::ops::review::{self, Terms};

/// A run that has been given a prompt, and what the reply should say besides.
pub type Begun = (Record, Value);

pub fn spawn(call: &Call, mut args: Args) -> Result<Begun> {
    let context = &call.context;
    let (profile, prompt) = (args.required::<String>("profile")?, args.prompt(context)?);
    let prompt = prompt.ok_or_else(|| Error::refused("`prompt` is missing").hint("give `prompt` or `file`"))?;
    let (is_autopilot, dry_run) = (args.flag("autopilot")?, args.flag("dry_run")?);
    let options = options::take(context, args)?;
    match (is_autopilot, dry_run) {
        (true, _) => ops::autopilot::autopilot(context, &profile, &prompt, &options, dry_run).map(begun),
        (false, true) => Err(Error::refused("`dry_run` applies only with `autopilot`").hint("leave it out")),
        (false, false) => ops::start::spawn(context, &profile, &prompt, &options).map(begun),
    }
}

pub fn review(call: &Call, mut args: Args) -> Result<Begun> {
    let context = &call.context;
    let (profile, session) = (args.optional::<String>("profile")?, args.optional::<String>("session")?);
    let (request, diff, no_diff) = (args.prompt(context)?, args.optional("diff")?, args.flag("no_diff")?);
    let terms = Terms { lang: args.optional("lang")?, stages: args.list("stages")?.unwrap_or_default() };
    let options = options::take(context, args)?;
    let Some(session) = session else {
        let asked = review::Review { context: request, diff, no_diff, terms, options };
        return review::review(context, profile.as_deref().unwrap_or("peer"), &asked).map(begun);
    };
    if request.is_some() || diff.is_some() || no_diff {
        let error = Error::refused("a `session` is judged on its own brief and diff");
        return Err(error.hint("leave out `prompt`, `diff` and `no_diff`"));
    }
    review::judge(context, &session, &review::Judge { profile, terms, options }).map(begun)
}

fn begun(started: ops::start::Started) -> Begun {
    (started.record, json!({"billed_to": started.spec.agent.account.billing}))
}
