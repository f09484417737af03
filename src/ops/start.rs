//! Starting a run.

use std::collections::BTreeSet;

use super::{Context, reap};
use crate::engine::environment;
use crate::group::{Roster, best_of};
use crate::model::{Record, Result, Run, RunOptions, Spec};
use crate::{git, launch, supervisor};

pub struct Started {
    pub record: Record,
    pub spec: Spec,
    /// The names of the secrets that the child does not get.
    pub withheld: Vec<String>,
}

/// Returns once the run is on record and its supervisor is up.
pub fn start(context: &Context, profile: &str, prompt: &str, options: &RunOptions) -> Result<Started> {
    if let Some(roster) = best_of::resolve(context, profile, options, prompt)? {
        launch::check_prompt(prompt)?;
        return start_group(context, roster);
    }
    let run = launch::resolve_task(context, profile, options, prompt)?;
    // In a pane, the first prompt can be typed.
    if !(prompt.is_empty() && run.spec.options.in_pane()) {
        launch::check_prompt(prompt)?;
    }
    start_resolved(context, run, prompt)
}

/// As `start`, for a caller that does not wait for the answer, and so will want a pane to stay.
pub fn spawn(context: &Context, profile: &str, prompt: &str, options: &RunOptions) -> Result<Started> {
    let merged = launch::merged_options(context, profile, options)?;
    let keep = if merged.in_pane() { merged.keep.or(Some(true)) } else { options.keep };
    start(context, profile, prompt, &RunOptions { keep, ..options.clone() })
}

pub fn start_resolved(context: &Context, run: Run, prompt: &str) -> Result<Started> {
    start_by(context, run, |run| {
        Ok(supervisor::start(&context.store, vec![(run, prompt.to_owned())], &context.env)?.remove(0))
    })
}

/// Starts a new group. Its summary speaks for every member's engine.
pub(super) fn start_group(context: &Context, roster: Roster) -> Result<Started> {
    let agents: Vec<_> = roster.members.iter().map(|(member, _)| member.spec.agent.clone()).collect();
    let mut started = start_by(context, roster.group.clone(), |_| {
        let replaced = roster.members.iter().map(|(member, _)| make_room(context, member));
        let replaced = replaced.collect::<Result<Vec<_>>>()?.concat();
        let mut record = roster.start(context)?;
        record.warnings.extend(replaced);
        Ok(record)
    })?;
    let billed: BTreeSet<&str> = agents.iter().map(|agent| agent.account.billing.as_str()).collect();
    started.spec.agent.account.billing = Vec::from_iter(billed).join("; ");
    let withheld = agents.iter().flat_map(|agent| environment::for_child(agent, &context.env).withheld);
    started.withheld = withheld.collect::<BTreeSet<_>>().into_iter().collect();
    Ok(started)
}

/// All that goes with starting a run, around `start` itself.
pub(super) fn start_by(context: &Context, run: Run, start: impl FnOnce(Run) -> Result<Record>) -> Result<Started> {
    let replaced = make_room(context, &run)?;
    let mut record = start(run)?;
    let spec = context.store.get(&record.name)?.spec;
    let expired = reap::expire(context, &record.name).unwrap_or_else(|error| vec![error.to_string()]);
    record.warnings.extend(replaced.into_iter().chain(expired));
    Ok(Started { record, withheld: environment::for_child(&spec.agent, &context.env).withheld, spec })
}

/// Carries out `--replace`, and says what was saved of the old run.
pub fn make_room(context: &Context, run: &Run) -> Result<Vec<String>> {
    let Spec { options, cwd, .. } = &run.spec;
    if options.replace != Some(true) {
        return Ok(Vec::new());
    }
    supervisor::check_room(&context.store, run)?;
    let notes = context.store.find(run.name())?.map(|old| reap::replace(context, old.name())).transpose()?;
    git::check_place(options, cwd, &context.env).map(|_| notes.unwrap_or_default())
}
