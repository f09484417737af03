//! Taking up lost runs after a crash or a reboot.

use serde::Serialize;

use super::read::{self, Selection};
use super::{Context, send};
use crate::model::{Caps, Error, FailureClass, Record, Result, Run, Stage};
use crate::supervisor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Its turn had ended, so only its gates run.
    Finish,
    Resume,
    /// It had not started.
    Requeue,
    /// It cannot be taken up; `error` says why.
    Leave,
}

#[derive(Clone, Debug, Serialize)]
pub struct Recovery {
    pub name: String,
    pub action: Action,
    pub error: Option<Error>,
}

/// Takes up these runs, or with no names every lost one, oldest first.
pub fn recover(context: &Context, names: &[String], dry_run: bool) -> Result<Vec<Recovery>> {
    context.authority.check_is_user("recover runs")?;
    let mut records = if names.is_empty() { read::list(context, &Selection::default())? } else { Vec::new() };
    for name in names {
        records.push(supervisor::observe(&context.store, name)?);
    }
    records.retain(|record| record.failure_class == Some(FailureClass::Lost));
    records.iter().map(|record| recover_one(context, record, dry_run)).collect()
}

fn recover_one(context: &Context, record: &Record, dry_run: bool) -> Result<Recovery> {
    let run = context.store.get(&record.name)?;
    let action = action(&run);
    let outcome = context.authority.check_control(&context.store, run.name()).and_then(|()| match dry_run {
        true if action == Action::Finish => Ok(()),
        true => send::check_can_resume(context, &run),
        false => send::resume(context, run.name(), None, &Caps::default()).map(drop),
    });
    let error = outcome.err();
    Ok(Recovery { name: record.name.clone(), action: if error.is_some() { Action::Leave } else { action }, error })
}

fn action(run: &Run) -> Action {
    match run.progress.stage {
        Stage::Answered if run.progress.inbox.is_empty() => Action::Finish,
        Stage::Fresh => Action::Requeue,
        _ => Action::Resume,
    }
}
