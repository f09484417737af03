//! `list_profiles`, `session_list`, `session_status` and `session_wait`.

use std::time::Duration;

use serde_json::{Value, json};

use super::call::{Args, Call};
use super::{size, view};
use crate::model::{Error, Record, Result};
use crate::ops::read;
use crate::ops::wait::{self, Ended, Wait};
use crate::ops::{self, Context};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);
const LISTED: u32 = 20;
/// More results than this in one reply would leave no room for their answers.
const MOST_RESULTS: usize = 12;

pub fn profiles(context: &Context) -> Result<Value> {
    let row = |mut profile: ops::profiles::Listed| {
        // Standing instructions can be long, and are the child's business.
        profile.options.remove("system_prompt");
        let error = profile.program.is_none().then(|| format!("{} is not installed", profile.engine));
        let own = json!({"id": profile.name, "engine": profile.engine, "access": profile.access, "error": error});
        view::merged(profile.options.into(), own)
    };
    Ok(json!({"profiles": ops::profiles::list(context)?.into_iter().map(row).collect::<Vec<_>>()}))
}

/// The unfinished runs and then the latest finished ones, newest first. A group stands for its members.
pub fn recent(context: &Context, mine: bool, limit: Option<u32>) -> Result<Vec<Record>> {
    let (mut records, _) = read::recent(context, mine, limit.unwrap_or(LISTED))?;
    records.reverse();
    records.sort_by_key(Record::is_finished);
    Ok(records)
}

pub fn sessions(records: &[Record]) -> Value {
    json!({"sessions": records.iter().map(view::row).collect::<Vec<_>>()})
}

pub fn list(call: &Call, mut args: Args) -> Result<Value> {
    if let Some(group) = args.optional::<String>("group")? {
        return Ok(sessions(&read::members(&call.context, &read::record(&call.context, &group, None)?)?));
    }
    Ok(sessions(&recent(&call.context, args.flag("mine")?, args.optional("limit")?)?))
}

pub fn status(call: &Call, mut args: Args) -> Result<Value> {
    let record = read::record(&call.context, &args.required::<String>("session")?, args.optional("turn")?)?;
    Ok(view::state(&call.context, &record))
}

/// The records, once they have finished, one is blocked or `patience` has run out.
pub fn wait_for(call: &Call, names: &[String], any: bool, patience: Duration) -> Result<Vec<Record>> {
    // Fixed words only: nothing marks a progress message as a child's.
    let mut show = |records: &[Record]| {
        let states: Vec<String> = records.iter().map(|record| format!("{} {}", record.name, record.state())).collect();
        (call.tell)(&states.join(", "));
    };
    let (timeout, cancel) = (Some(patience), Some(call.cancelled));
    let wait = Wait { any, timeout, cancel, progress: Some((PROGRESS_EVERY, &mut show)), ..Wait::default() };
    let waited = wait::wait(&call.context, names, wait)?;
    if waited.ended == Ended::Cancelled { Err(Error::failed("the wait was cancelled")) } else { Ok(waited.records) }
}

pub fn wait(call: &Call, mut args: Args) -> Result<Value> {
    let context = &call.context;
    let (names, any, patience) = (args.list("sessions")?, args.flag("any")?, args.patience()?);
    let (mut names, mut earlier): (Vec<String>, _) = (names.unwrap_or_default(), Vec::new());
    if names.is_empty() {
        for record in wait::my_records(context, false)? {
            if call.has_returned(&record) { &mut earlier } else { &mut names }.push(record.name);
        }
    }
    let (finished, pending): (Vec<Record>, _) =
        wait_for(call, &names, any, patience)?.into_iter().partition(Record::is_finished);
    // The latest are the ones that the caller has not seen.
    let (unread, finished) = finished.split_at(finished.len().saturating_sub(MOST_RESULTS));
    finished.iter().for_each(|record| call.note_returned(record));
    let blocked = pending.iter().filter(|record| record.request.is_some()).take(MOST_RESULTS / 2);
    let blocked: Vec<Value> = blocked.map(|record| view::state(context, record)).collect();
    let mut reply = view::compact(json!({
        "blocked": blocked,
        "unread": unread.iter().map(|record| &record.name).collect::<Vec<_>>(),
        "returned_earlier": earlier[earlier.len().saturating_sub(MOST_RESULTS)..],
        "next": (!pending.is_empty()).then(|| view::next_step(&pending)),
    }));
    reply["pending"] = pending.iter().map(|record| record.name.as_str()).collect();
    reply["finished"] = results(context, finished, size::REPLY.saturating_sub(size::of(&reply) + 100)).into();
    Ok(reply)
}

/// Short answers stay whole, and the long ones share what is left.
fn results(context: &Context, records: &[Record], room: usize) -> Vec<Value> {
    let mut shown: Vec<Value> = records.iter().map(|record| view::result(context, record, 0)).collect();
    let mut room = room.saturating_sub(shown.iter().map(|result| size::of(result) + 2).sum());
    let mut order: Vec<usize> = (0..records.len()).collect();
    order.sort_by_key(|at| records[*at].answer.as_ref().map(String::len));
    for (done, at) in order.into_iter().enumerate() {
        let fuller = view::result(context, &records[at], (room / (records.len() - done)).min(size::PAYLOAD));
        room = (room + size::of(&shown[at])).saturating_sub(size::of(&fuller));
        shown[at] = fuller;
    }
    shown
}
