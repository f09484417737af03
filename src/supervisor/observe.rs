//! Reading runs as they really are. Whoever finds one unfinished and unlocked ends it as lost.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;

use super::{finish, held, launcher, nesting};
use crate::model::{Failure, FailureClass, Kind, Phase, Record, Result, Run, Status, check_name};
use crate::os::{files, process};
use crate::store::{Dispatch, Filter, Store, load_answer};

/// The record, with its whole answer.
pub fn observe(store: &Store, name: &str) -> Result<Record> {
    // A finished run needs no database.
    if let Some(record) = check_name(name).ok().and_then(|()| store.dir(name).read_published()) {
        return store.check_version().map(|()| record);
    }
    let mut record = store.get(name)?.record;
    if record.is_finished() && store.dir(&record.name).read_published().is_none() {
        // A power cut has emptied its result, or a revival was cut short. The database has it all.
        let finished = || Ok(store.find(name)?.filter(|run| run.record.is_finished()));
        let _ = store.write(|| finished()?.map_or(Ok(()), |run| store.publish(&run)));
    }
    record = refresh(store, record, &mut None)?;
    load_answer(&mut record);
    Ok(record)
}

/// Oldest first, without answers.
pub fn observe_all(store: &Store, filter: Filter) -> Result<Vec<Record>> {
    let (mut queue, mut records) = (None, Vec::new());
    for record in store.records(filter)? {
        let record = Record { answer: None, ..refresh(store, record, &mut queue)? };
        records.extend((!filter.unfinished || !record.is_finished()).then_some(record));
    }
    Ok(records)
}

/// Adds what is not stored, because it changes all the time or without the run's doing.
fn refresh(store: &Store, mut record: Record, queue: &mut Option<Dispatch>) -> Result<Record> {
    if record.is_finished() {
        return Ok(record);
    }
    let dir = store.dir(&record.name);
    if !dir.is_supervised() {
        let Some(run) = store.find(&record.name)? else { return Ok(record) };
        // On a full disk the truth can be told, though not recorded.
        return settle(store, run, None).or_else(|error| {
            record.finish(Some(&lost(&error.message)), Timestamp::now());
            if error.is_out_of_space() { Ok(dir.read_result().unwrap_or(record)) } else { Err(error) }
        });
    }
    // Its supervisor is about to commit this.
    if let Some(finished) = dir.read_published() {
        return Ok(finished);
    }
    let (pid, waits_for_space) = dir.read_lock();
    if waits_for_space {
        record.warn(format!("it waits to save its work until there is space in {}", store.root().display()));
    }
    record.supervisor_pid = pid;
    if record.kind != Kind::Run {
        return held::show_members(store, record);
    }
    // A run that is queued in some phase has its slot, and waits for its launcher.
    if record.status == Status::Queued && record.phase.is_none() {
        let queue = match queue {
            Some(queue) => queue,
            None => queue.insert(store.queue()?),
        };
        record.queue = queue.waiting.get(&record.name).cloned().or(record.queue);
        if queue.holders.contains(&record.name) {
            (record.status, record.phase, record.queue) = (Status::Running, Some(Phase::Starting), None);
        }
    } else if record.status != Status::Queued {
        let written = [dir.turn(record.turn).stream(), dir.events()].map(|log| fs::metadata(log)?.modified());
        let latest = written.into_iter().flatten().max();
        record.activity_s = latest.map(|time| time.elapsed().unwrap_or_default().as_secs());
    }
    Ok(record)
}

/// Ends a run whose supervisor is gone, and all that it left running. `cause` replaces the class `lost`.
pub fn settle(store: &Store, seen: Run, cause: Option<Failure>) -> Result<Record> {
    let dir = store.dir(seen.name());
    if seen.record.is_finished() || dir.is_supervised() {
        return Ok(seen.record);
    }
    // A revived run has a new token, so however late this comes it cannot touch the new processes.
    let token = &seen.spec.token;
    if !dir.is_held() {
        let left = || process::trees(|process| process.has_token(token), nesting::ends_by_itself);
        process::sweep(launcher::grace(&seen.spec.agent, Duration::from_millis(500)), left);
    }
    let (run, dispatch) = store.write(|| {
        let mut run = store.get(seen.name())?;
        if run.record.is_finished() || run.spec.token != *token || dir.is_supervised() {
            return Ok((run, None));
        }
        // A supervisor whose directory has been deleted is still there, and nobody can call it.
        if !dir.lock().exists() {
            let orphans = process::trees(|process| nesting::supervises(process, store, run.name()), |_| false);
            orphans
                .iter()
                .filter(|it| nesting::supervises(it, store, run.name()))
                .for_each(|it| it.signal(Signal::TERM));
        }
        let mut failure = cause.or_else(|| Some(lost(&files::tail(&dir.supervisor_log(), 300))));
        // It died between writing its result and committing it.
        if let Some(result) = dir.read_result() {
            failure = result.failure_class.map(|class| Failure::new(class, result.reason.as_deref().unwrap_or("")));
            run.record = result;
        }
        let dispatch = finish::record(store, &mut run, failure.as_ref())?;
        Ok((run, Some(dispatch)))
    })?;
    dispatch.map_or(Ok(()), |dispatch| finish::announce(store, &run, &dispatch, None))?;
    Ok(run.record)
}

fn lost(last_words: &str) -> Failure {
    let said = if last_words.is_empty() { String::new() } else { format!(" ({last_words})") };
    Failure::new(FailureClass::Lost, format!("its supervisor died before the run ended{said}"))
}
