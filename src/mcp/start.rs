//! The tools that start runs.

use serde_json::{Value, json};

use super::call::{Args, Call};
use super::options;
use crate::model::{Error, Record, Result};
use crate::ops;

/// A run that has been given a prompt, and what the reply should say besides.
pub type Begun = (Record, Value);

pub fn spawn(call: &Call, mut args: Args) -> Result<Begun> {
    let context = &call.context;
    let (profile, prompt) = (args.required::<String>("profile")?, args.prompt(context)?);
    let prompt = prompt.ok_or_else(|| Error::refused("`prompt` is missing").hint("give `prompt` or `file`"))?;
    let started = ops::start::start(context, &profile, &prompt, &options::take(context, args)?)?;
    Ok(begun(started))
}

fn begun(started: ops::start::Started) -> Begun {
    (started.record, json!({"billed_to": started.spec.agent.account.billing}))
}
