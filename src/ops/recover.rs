//! Taking up lost runs after a crash or a reboot.

use std::collections::HashSet;

use serde::Serialize;

use super::regroup::{check_accounts, lost_parts, revive};
use super::{Context, send};
use crate::model::{Caps, Error, Kind, Record, Result, Run, Stage};
use crate::store::Filter;
use crate::supervisor::{self, held, queue};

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
    let mut records = Vec::new();
    if names.is_empty() {
        // Looking at a run whose supervisor has died ends it as lost.
        supervisor::observe_all(&context.store, Filter { unfinished: true, ..Filter::default() })?;
        records = context.store.records(Filter { lost: true, ..Filter::default() })?;
    }
    for name in names {
        let mut record = supervisor::observe(&context.store, name)?;
        // Only its coordinator can start a member in its turn.
        if let Some(group) = record.group.clone().filter(|_| held::was_dropped(&context.store, &record)) {
            record = supervisor::observe(&context.store, &group)?;
        }
        // A coordinator that is still there goes on once its lost members do.
        if record.kind != Kind::Run && !record.is_finished() {
            records.extend(lost_parts(context, &record)?.1);
        }
        records.push(record);
    }
    let mut seen = HashSet::new();
    records.retain(|record| record.is_lost() && seen.insert(record.name.clone()));
    // A group takes its members up with it.
    let (groups, runs): (Vec<_>, Vec<_>) = records.iter().partition(|record| record.kind != Kind::Run);
    let mut recoveries = Vec::new();
    for group in groups {
        recoveries.extend(recover_group(context, group, dry_run)?);
    }
    let done: HashSet<String> = recoveries.iter().map(|recovery| recovery.name.clone()).collect();
    for record in runs.into_iter().filter(|record| !done.contains(&record.name)) {
        recoveries.push(recover_one(context, record, dry_run)?);
        queue::wake(&context.store, record.group.as_slice());
    }
    Ok(recoveries)
}

fn recover_group(context: &Context, group: &Record, dry_run: bool) -> Result<Vec<Recovery>> {
    let store = &context.store;
    let (dropped, lost) = lost_parts(context, group)?;
    let checked = context.authority.check_control(store, &group.name).and_then(|()| check_accounts(context, &dropped));
    let mut recoveries = Vec::new();
    if checked.is_ok() {
        recoveries = lost.iter().map(|record| recover_one(context, record, dry_run)).collect::<Result<_>>()?;
    }
    let take_up = || if dry_run { Ok(()) } else { revive(context, group, Record::is_lost, |_| Ok(())).map(drop) };
    let error = checked.and_then(|()| take_up()).err();
    let action = |action| if error.is_some() { Action::Leave } else { action };
    let waits = |run: Record| Recovery { name: run.name, action: action(Action::Requeue), error: error.clone() };
    let left = lost.into_iter().filter(|_| recoveries.is_empty());
    let waiting: Vec<_> = left.chain(dropped).map(waits).collect();
    let own = Recovery { name: group.name.clone(), action: action(Action::Resume), error: error.clone() };
    Ok(std::iter::once(own).chain(recoveries).chain(waiting).collect())
}

pub(super) fn recover_one(context: &Context, record: &Record, dry_run: bool) -> Result<Recovery> {
    let run = context.store.get(&record.name)?;
    let action = action(&run);
    // Another `recover` may have taken it up, and it may even have finished.
    let mut is_taken = false;
    let check = |run: &Run| {
        is_taken = run.record.failure_class != record.failure_class;
        if is_taken { Err(Error::refused("it has been taken up")) } else { Ok(()) }
    };
    let outcome = context.authority.check_control(&context.store, run.name()).and_then(|()| match dry_run {
        true if action == Action::Finish => Ok(()),
        true => send::check_can_resume(context, &run),
        false => send::resume(context, run.name(), None, &Caps::default(), check).map(drop),
    });
    let error = outcome.err().filter(|_| !is_taken);
    Ok(Recovery { name: record.name.clone(), action: if error.is_some() { Action::Leave } else { action }, error })
}

fn action(run: &Run) -> Action {
    match run.progress.stage {
        Stage::Answered if run.progress.inbox.is_empty() => Action::Finish,
        Stage::Fresh => Action::Requeue,
        _ => Action::Resume,
    }
}
