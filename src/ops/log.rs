//! Reading a run's events or its raw stream, to the end or as they come.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::Path;

use super::{Context, read};
use crate::model::{Because, Event, LogLine, Record, Result, TurnCause, text};
use crate::supervisor::{self, client::Watch};

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// The engine's own stream, in place of depute's events.
    pub raw: bool,
    pub follow: bool,
    pub turn: Option<u32>,
}

/// Passes each whole line to `take`, and an empty one before it sleeps. Returns the record as it is at the end.
pub fn read(
    context: &Context,
    name: &str,
    reading: Reading,
    take: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
) -> Result<Record> {
    let store = &context.store;
    let mut record = supervisor::observe(store, name)?;
    reading.turn.map_or(Ok(()), |turn| read::check_turn(&record, turn))?;
    let (dir, mut watch) = (store.dir(&record.name), Watch::new(true));
    let (mut turn, mut offset) = (reading.turn.unwrap_or(1), 0);
    let mut take = |line: &[u8]| match reading.turn.filter(|_| !reading.raw && !line.is_empty()) {
        Some(turn) if parse(line).is_none_or(|line| line.turn != turn) => ControlFlow::Continue(()),
        _ => take(line),
    };
    loop {
        let file = if reading.raw { dir.turn(turn).stream() } else { dir.events() };
        let ControlFlow::Continue(end) = lines_from(&file, offset, &mut take)? else { return Ok(record) };
        offset = end;
        if reading.raw && reading.turn.is_none() && turn < record.turn {
            (turn, offset) = (turn + 1, 0);
            continue;
        }
        if !reading.follow || record.is_finished() || reading.turn.is_some_and(|turn| turn < record.turn) {
            return Ok(record);
        }
        if take(b"").is_break() {
            return Ok(record);
        }
        watch.add(store, &record.name);
        watch.sleep(None, None);
        watch.changed(store);
        record = supervisor::observe(store, &record.name)?;
    }
}

/// Passes on each whole line after `offset`, with its newline, and returns where the last one ended.
pub fn lines_from(
    file: &Path,
    mut offset: u64,
    take: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
) -> Result<ControlFlow<u64, u64>> {
    let Ok(opened) = File::open(file) else { return Ok(ControlFlow::Continue(offset)) };
    let (mut reader, mut line) = (BufReader::with_capacity(64 << 10, opened), Vec::new());
    let what = format_args!("cannot read {}", file.display());
    reader.seek(SeekFrom::Start(offset)).or_fail(what)?;
    while reader.read_until(b'\n', &mut line).or_fail(what)? > 0 && line.ends_with(b"\n") {
        if take(&line).is_break() {
            return Ok(ControlFlow::Break(offset));
        }
        offset += line.len() as u64;
        line.clear();
    }
    Ok(ControlFlow::Continue(offset))
}

/// None for a line that a crash has torn.
pub fn parse(line: &[u8]) -> Option<LogLine> {
    serde_json::from_slice(line).ok()
}

/// An event for people: a label and printable text. None for one that is only of use to programs.
pub fn describe(line: &LogLine) -> Option<(&'static str, String)> {
    let (label, said) = match &line.event {
        Event::TurnStart { cause: TurnCause::Task, prompt } => ("task", prompt.clone()),
        Event::TurnStart { cause, prompt } => {
            ("turn", format!("{} ({}) {}", line.turn, cause.to_string().to_lowercase(), text::one_line(prompt, 200)))
        }
        Event::Text { text } => ("says", text.clone()),
        Event::ToolStart { tool, detail, .. } => ("tool", text::one_line(&format!("{tool} {detail}"), 300)),
        Event::ToolEnd { ok: false, output, .. } => ("failed", text::one_line(text::tail(output, 300), 300)),
        Event::Permission(request) => ("asks", text::one_line(&format!("{} {}", request.tool, request.detail), 300)),
        Event::Denied { path, detail, .. } => ("denied", text::one_line(path.as_ref().unwrap_or(detail), 300)),
        Event::Message { text, .. } => ("message", text.clone()),
        Event::Dialog { what: Some(what), .. } => ("pane", format!("shows {what}")),
        Event::Note { text } => ("note", text.clone()),
        Event::Warning { text } => ("warning", text.clone()),
        Event::Gate { gate, passed: true, .. } => ("gate", format!("{gate} passed")),
        Event::Gate { gate, detail, .. } => ("gate", format!("{gate} failed: {}", text::one_line(detail, 400))),
        Event::Finished { failure_class: Some(class), reason, .. } => {
            ("error", format!("{class}: {}", reason.as_deref().unwrap_or_default()))
        }
        Event::Finished { .. } => ("ok", String::new()),
        _ => return None,
    };
    Some((label, text::printable(said.trim_end()).into_owned()))
}
