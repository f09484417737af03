//! The Tasks extension. A task lasts from a prompt until the run next finishes, fix-ups and retries included. Its id
//! says where to find it in the store, so any server can answer for it.

use std::ops::ControlFlow;

use rmcp::model::{CreateTaskResult, DetailedTask, GetTaskResult, MetaObject, Task, TaskPayload, TaskStatus};
use serde_json::{Value, json};

use super::{server, view};
use crate::model::{Error, Event, FailureClass, Record, Result, Status, text};
use crate::ops::{Context, kill, log, read};

const POLL_EVERY_MS: u64 = 2000;

/// The time tells a run from a later one of the same name.
fn id_of(record: &Record, turn: u32) -> String {
    format!("{}:{turn}:{:x}", record.name, record.created_at.as_millisecond())
}

fn task(id: String, record: &Record) -> Task {
    let (created, updated) = (record.created_at, record.finished_at.or(record.started_at));
    let message = if record.status == Status::Blocked { view::next_step([record]).into() } else { record.state() };
    Task::new(id, TaskStatus::Working, created.to_string(), updated.unwrap_or(created).to_string())
        .with_status_message(message)
        .with_poll_interval_ms(POLL_EVERY_MS)
}

pub fn create(record: &Record) -> CreateTaskResult {
    let keys = ["depute/session", "io.hyprpilot/session"];
    let meta = MetaObject(keys.into_iter().map(|key| (key.to_owned(), json!(record.name))).collect());
    CreateTaskResult::new(task(id_of(record, record.turn), record)).with_meta(meta)
}

pub fn get(context: &Context, id: &str) -> Result<GetTaskResult> {
    let record = record_of(context, id)?;
    let payload = match record.failure_class {
        Some(FailureClass::Killed) => TaskPayload::Cancelled,
        _ if !record.is_finished() => TaskPayload::Working,
        _ => match json!(server::tool_result(view::outcome(context, &record))) {
            Value::Object(result) => TaskPayload::Completed { result },
            _ => return Err(Error::bug("a tool result is not an object")),
        },
    };
    Ok(GetTaskResult::new(DetailedTask::new(task(id.to_owned(), &record), payload)))
}

/// A task that is over cannot stop a later turn.
pub fn cancel(context: &Context, id: &str) -> Result<()> {
    let record = record_of(context, id)?;
    if record.is_finished() { Ok(()) } else { kill::kill(context, &record.name).map(drop) }
}

/// The run as it was when the task ended, else as it is.
fn record_of(context: &Context, id: &str) -> Result<Record> {
    let unknown = || Error::refused(format!("there is no task `{}`", text::one_line(id, 130)));
    let mut parts = id.split(':');
    let record = read::record(context, parts.next().unwrap_or_default(), None)?;
    let first = parts.next().and_then(|turn| turn.parse().ok()).filter(|turn| id_of(&record, *turn) == id);
    let first = first.ok_or_else(unknown)?;
    if first >= record.turn {
        return Ok(record);
    }
    let mut last = None;
    let _ = log::lines_from(&context.store.dir(&record.name).events(), 0, &mut |line| {
        let end = log::parse(line).filter(|line| line.turn >= first && matches!(line.event, Event::Finished { .. }));
        last = end.map(|line| line.turn);
        if last.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    read::record(context, &record.name, last)
}
