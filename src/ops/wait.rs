//! Waiting for runs, without polling.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::Context;
use super::read::{self, Selection};
use crate::model::{Record, Result, Status};
use crate::os::wait::earliest;
use crate::supervisor::{self, client::Watch};

#[derive(Default)]
pub struct Wait<'a> {
    /// Return when the first one finishes.
    pub any: bool,
    pub timeout: Option<Duration>,
    /// Return when a working run has been silent for this long.
    pub stall_after: Option<Duration>,
    /// Go on waiting while a run is blocked.
    pub through_blocks: bool,
    /// Return when this becomes readable.
    pub cancel: Option<BorrowedFd<'a>>,
    /// Is shown all the records this often, and whenever a status changes.
    pub progress: Option<(Duration, Progress<'a>)>,
}

pub type Progress<'a> = &'a mut dyn FnMut(&[Record]);

#[derive(Clone, Debug, PartialEq)]
pub enum Ended {
    Finished,
    Blocked,
    TimedOut,
    /// With the run's name.
    Stalled(String),
    Cancelled,
}

#[derive(Debug)]
pub struct Waited {
    /// In the order in which they were named, with whole answers.
    pub records: Vec<Record>,
    pub ended: Ended,
}

impl Waited {
    pub fn exit_code(&self) -> u8 {
        match self.ended {
            Ended::Finished => u8::from(self.records.iter().any(|record| record.status == Status::Error)),
            Ended::Blocked => 4,
            Ended::TimedOut | Ended::Stalled(_) | Ended::Cancelled => 3,
        }
    }
}

/// What `--mine` waits for: the caller's runs and groups, but not their parts. With `any`, only those that have
/// yet to finish, so that a loop over it ends.
pub fn mine(context: &Context, any: bool) -> Result<Vec<String>> {
    Ok(my_records(context, any)?.into_iter().map(|record| record.name).collect())
}

pub fn my_records(context: &Context, unfinished: bool) -> Result<Vec<Record>> {
    let records = read::list(context, &Selection { mine: true, unfinished, ..Selection::default() })?;
    let own_run = context.authority.parent.as_ref().and_then(|parent| parent.ancestors.last());
    let is_whole = |record: &Record| record.group.is_none() && record.parent.as_ref() == own_run;
    Ok(records.into_iter().filter(is_whole).collect())
}

pub fn wait(context: &Context, names: &[String], mut wait: Wait) -> Result<Waited> {
    let (store, start) = (&context.store, Instant::now());
    let (mut records, mut places, mut watch) = (Vec::new(), HashMap::new(), Watch::new(false));
    for name in names {
        let record = supervisor::observe(store, name)?;
        if *places.entry(record.name.clone()).or_insert(records.len()) == records.len() {
            if !record.is_finished() {
                watch.add(store, &record.name);
            }
            records.push(record);
        }
    }
    let (until, mut cancelled) = (wait.timeout.map(|timeout| start + timeout), false);
    let mut looked = start;
    loop {
        if let Some(ended) = ending(&records, &wait, until, cancelled) {
            return Ok(Waited { records, ended });
        }
        let show_at = wait.progress.as_mut().map(|(every, show)| {
            show(&records);
            looked + *every
        });
        let silences = records.iter().filter_map(silence);
        let stalls_at = wait.stall_after.map(|limit| looked + limit.saturating_sub(silences.max().unwrap_or_default()));
        let look_at = earliest([show_at, stalls_at]);
        cancelled = watch.sleep(wait.cancel, earliest([until, look_at]));
        let mut changed = watch.changed(store);
        if earliest([until, look_at]).is_some_and(|at| at <= Instant::now()) {
            looked = Instant::now();
            changed = records.iter().filter(|record| !record.is_finished()).map(|record| record.name.clone()).collect();
        }
        for name in changed {
            let record = supervisor::observe(store, &name)?;
            if record.is_finished() {
                watch.remove(&name);
            }
            records[places[&name]] = record;
        }
    }
}

fn silence(record: &Record) -> Option<Duration> {
    record.activity_s.filter(|_| record.status == Status::Running).map(Duration::from_secs)
}

fn ending(records: &[Record], wait: &Wait, until: Option<Instant>, cancelled: bool) -> Option<Ended> {
    let finished = records.iter().filter(|record| record.is_finished()).count();
    let is_silent =
        |record: &&Record| wait.stall_after.is_some_and(|limit| silence(record).is_some_and(|it| it >= limit));
    if finished == records.len() || (wait.any && finished > 0) {
        Some(Ended::Finished)
    } else if !wait.through_blocks && records.iter().any(|record| record.status == Status::Blocked) {
        Some(Ended::Blocked)
    } else if cancelled {
        Some(Ended::Cancelled)
    } else if let Some(silent) = records.iter().find(is_silent) {
        Some(Ended::Stalled(silent.name.clone()))
    } else {
        until.filter(|until| *until <= Instant::now()).map(|_| Ended::TimedOut)
    }
}

/// Waits for one run to finish, and returns it as it then is, finished or not.
pub fn for_end(context: &Context, name: &str, timeout: Option<Duration>) -> Result<Record> {
    let waited = wait(context, &[name.to_owned()], Wait { timeout, through_blocks: true, ..Wait::default() });
    Ok(waited?.records.remove(0))
}
