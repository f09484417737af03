//! `session_read`: what happened in a run, a page at a time.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::call::{Args, Call};
use super::{size, view};
use crate::model::{Error, Record, Result, Status, text};
use crate::ops::{Context, log, read};
use crate::os::files;
use crate::supervisor::client::Watch;

pub const USUAL_TAIL: usize = 200;
/// The quotes and the comma around a line.
const AROUND_A_LINE: usize = 8;
/// A tail shows the start of a long line. A cursor reads all of it.
const LINE_OF_A_TAIL: usize = 2000;
/// How many bytes from the end a tail looks first.
const FIRST_WINDOW: u64 = 64 << 10;

/// Which file is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// depute's own events, the same for every engine, of all turns or of one.
    Events(Option<u32>),
    /// The engine's stream in this turn.
    Raw(u32),
}

impl Source {
    fn file(self, context: &Context, record: &Record) -> PathBuf {
        let dir = context.store.dir(&record.name);
        if let Self::Raw(turn) = self { dir.turn(turn).stream() } else { dir.events() }
    }

    fn render(self, line: &[u8]) -> Option<String> {
        let Self::Events(turn) = self else { return Some(String::from_utf8_lossy(line).trim_end().to_owned()) };
        let line = log::parse(line).filter(|line| turn.is_none_or(|turn| turn == line.turn))?;
        log::describe(&line)
            .map(|(label, said)| if said.is_empty() { label.into() } else { format!("{label}: {said}") })
    }
}

#[derive(Clone, Copy)]
struct Cursor {
    source: Source,
    /// Where the next line starts in the file.
    offset: u64,
    /// How much of that line's text has been given.
    given: usize,
}

impl Cursor {
    /// It ends with a checksum, so that one that was made up, or is another run's, is known.
    fn encode(self, record: &Record) -> String {
        let turn = if let Source::Raw(turn) = self.source { turn } else { 0 };
        let place = format!("{turn:x}.{:x}.{:x}", self.offset, self.given);
        let sum = Sha256::digest(format!("{place} {} {}", record.name, record.created_at));
        format!("{place}.{:02x}{:02x}{:02x}", sum[0], sum[1], sum[2])
    }

    fn decode(typed: &str, record: &Record) -> Result<Self> {
        let parse = || {
            let mut parts = typed.split('.').map(|part| u64::from_str_radix(part, 16).ok());
            let (turn, offset, given) = (parts.next()?? as u32, parts.next()??, parts.next()?? as usize);
            Some(Self { source: if turn == 0 { Source::Events(None) } else { Source::Raw(turn) }, offset, given })
        };
        parse().filter(|cursor| cursor.encode(record) == typed).ok_or_else(|| {
            Error::refused(format!("`cursor`: `{}` is not a cursor of `{}`", text::one_line(typed, 60), record.name))
                .hint("pass a nextCursor as it is, or leave it out")
        })
    }
}

pub fn start_of(record: &Record) -> String {
    Cursor { source: Source::Events(None), offset: 0, given: 0 }.encode(record)
}

#[derive(Default)]
pub struct Page {
    pub lines: VecDeque<String>,
    used: usize,
}

impl Page {
    /// The last `count` lines, or as many as fit, and where they end.
    pub fn tail(context: &Context, record: &Record, source: Source, count: usize) -> Result<(Self, u64)> {
        let file = source.file(context, record);
        let (length, mut window) = (file.metadata().map_or(0, |file| file.len()), FIRST_WINDOW);
        let size = |line: &str| size::head(line, usize::MAX).1 + AROUND_A_LINE;
        loop {
            let (mut page, mut is_full) = (Self::default(), false);
            let end = log::lines_from(&file, length.saturating_sub(window), &mut |line| {
                if let Some(line) = source.render(line) {
                    let kept = text::head(&line, LINE_OF_A_TAIL);
                    let line = if kept.len() < line.len() { format!("{kept}…") } else { line };
                    page.used += size(&line);
                    page.lines.push_back(line);
                }
                while page.lines.len() > count || page.used > size::PAYLOAD {
                    page.used -= page.lines.pop_front().map_or(0, |line| size(&line));
                    is_full = true;
                }
                ControlFlow::Continue(())
            })?;
            // A full page has let go of its first line, which the window may have cut.
            if is_full || window >= length {
                return Ok((page, end.continue_value().unwrap_or_default()));
            }
            window *= 4;
        }
    }

    /// Adds the lines after the cursor, and moves it. Says whether it stopped because the page is full.
    fn fill(&mut self, file: &Path, cursor: &mut Cursor) -> Result<bool> {
        let end = log::lines_from(file, cursor.offset, &mut |line| {
            let Some(line) = cursor.source.render(line) else { return ControlFlow::Continue(()) };
            let rest = line.get(cursor.given..).unwrap_or_default();
            let (fits, size) = size::head(rest, size::PAYLOAD.saturating_sub(self.used + AROUND_A_LINE));
            let is_whole = fits.len() == rest.len() && self.used < size::PAYLOAD;
            // Only a line that is longer than a page is split.
            if is_whole || self.lines.is_empty() {
                self.lines.push_back(fits.to_owned());
                self.used += size + AROUND_A_LINE;
                cursor.given = if is_whole { 0 } else { cursor.given + fits.len() };
            }
            if is_whole { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        let (ControlFlow::Break(offset) | ControlFlow::Continue(offset)) = end;
        cursor.offset = offset;
        Ok(end.is_break())
    }
}

pub fn read(call: &Call, mut args: Args) -> Result<Value> {
    let (context, store) = (&call.context, &call.context.store);
    let mut record = read::record(context, &args.required::<String>("session")?, None)?;
    let (raw, tail) = (args.flag("raw")?, args.optional("tail")?.unwrap_or(USUAL_TAIL));
    let (follows, until) = (args.flag("wait")?, Instant::now() + args.patience()?);
    let (mut page, mut cursor) = match args.optional::<String>("cursor")? {
        Some(typed) => (Page::default(), Cursor::decode(&typed, &record)?),
        None => {
            let source = if raw { Source::Raw(record.turn) } else { Source::Events(None) };
            let (page, offset) = Page::tail(context, &record, source, tail)?;
            (page, Cursor { source, offset, given: 0 })
        }
    };
    if raw && cursor.source == Source::Events(None) {
        if cursor.offset > 0 {
            return Err(Error::refused("`cursor` is from a read without `raw`").hint("leave one of them out"));
        }
        cursor.source = Source::Raw(1);
    }
    let (mut watch, mut is_cancelled) = (Watch::new(true), false);
    let is_full = loop {
        // The record was read first, so if it has finished, nothing comes after these lines.
        let before = page.lines.len();
        if page.fill(&cursor.source.file(context, &record), &mut cursor)? {
            break true;
        }
        if let Source::Raw(turn) = cursor.source
            && turn < record.turn
        {
            cursor = Cursor { source: Source::Raw(turn + 1), offset: 0, given: 0 };
            continue;
        }
        if !follows || is_cancelled || record.is_finished() || record.status == Status::Blocked {
            break false;
        }
        if Instant::now() >= until {
            break false;
        }
        if page.lines.len() > before {
            (call.tell)(&text::count(page.lines.len(), "line"));
        }
        watch.add(store, &record.name);
        is_cancelled = watch.sleep(Some(call.cancelled), Some(until));
        watch.changed(store);
        record = read::record(context, &record.name, None)?;
    };
    let stderr = (record.status == Status::Error).then(|| files::tail(&stderr_of(context, &record), 500));
    let more = json!({
        "session": record.name,
        "status": record.status,
        "nextCursor": (is_full || !record.is_finished()).then(|| cursor.encode(&record)),
        "line_continues": (cursor.given > 0).then_some(true),
        "stderr": stderr.as_deref().map(|stderr| size::head(stderr, 1500).0).filter(|stderr| !stderr.is_empty()),
        "untrusted": view::UNTRUSTED,
    });
    Ok(view::merged(json!({"lines": page.lines}), more))
}

pub fn stderr_of(context: &Context, record: &Record) -> PathBuf {
    context.store.dir(&record.name).turn(record.turn).stderr()
}
