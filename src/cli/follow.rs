//! `list`, `status`, `wait`, `result` and `log`.

use std::io::{BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;

use clap::Args;
use serde_json::json;

use super::output::{BOLD, DIM, Output, styled};
use super::{progress, render, start};
use crate::model::{Record, Result, Span, text};
use crate::ops::read::{self, MAX_CHARS, Selection};
use crate::ops::wait::{self, Ended};
use crate::ops::{Context, log};

/// How many runs `list` shows a person, besides the unfinished ones.
const RECENT: u32 = 30;

#[derive(Args)]
pub struct List {
    /// Only those started by this lead agent or terminal
    #[arg(long)]
    mine: bool,
    /// Only those that have not finished
    #[arg(long)]
    running: bool,
    /// Only this group's members
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only the newest N (default: with --json all; else 30, and every unfinished one)
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Every run on record
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl List {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let recent = !(self.all || out.json || self.running || self.limit.is_some() || self.group.is_some());
        let (records, has_more) = if recent {
            let (records, has_more) = read::recent(context, self.mine, RECENT)?;
            (super::group::with_few_members(context, records)?, has_more)
        } else {
            let Self { mine, running: unfinished, group, limit, .. } = self;
            (read::list(context, &Selection { mine, unfinished, group, limit, no_members: false })?, false)
        };
        out.show(&records, || if records.is_empty() { String::new() } else { render::list(&records) });
        if has_more {
            out.tell(styled(DIM, "older runs are left out; --all shows them"));
        } else if records.is_empty() && !out.json {
            out.tell("no runs");
        }
        for pause in read::pauses(context)? {
            let (engine, until) = (pause.engine, render::local_time(pause.until));
            out.warn(&format!(
                "{engine} is paused until {until} ({}); `depute unpause {engine}` lifts that",
                pause.reason
            ));
        }
        Ok(0)
    }
}

#[derive(Args)]
pub struct Show {
    /// A run or a group
    name: String,
    /// An earlier turn (default: the latest)
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
    /// Cut the answer at this many characters
    #[arg(long, value_name = "N", default_value_t = MAX_CHARS)]
    max_chars: usize,
}

impl Show {
    pub fn status(self, context: &Context, out: &Output) -> Result<u8> {
        let mut record = read::record(context, &self.name, self.turn)?;
        record.cut_answer(self.max_chars);
        let members = if out.json { String::new() } else { super::group::members(context, &record)? };
        out.show(&record, || render::status(&record) + &members);
        Ok(record.status.exit_code())
    }

    pub fn result(self, context: &Context, out: &Output) -> Result<u8> {
        Ok(start::print_answer(out, read::record(context, &self.name, self.turn)?, Some(self.max_chars), &[]))
    }
}

#[derive(Args)]
pub struct Wait {
    /// Runs or groups
    #[arg(required_unless_present = "mine")]
    names: Vec<String>,
    /// The runs started by this lead agent or terminal
    #[arg(long)]
    mine: bool,
    /// Return when the first one finishes (default: all)
    #[arg(long)]
    any: bool,
    /// Give up after this long, with exit 3; the runs go on
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Give up when a run has been silent for this long, with exit 3; it goes on
    #[arg(long, value_name = "TIME")]
    stall_after: Option<Span>,
    /// Cut each answer at this many characters
    #[arg(long, value_name = "N", default_value_t = MAX_CHARS)]
    max_chars: usize,
}

impl Wait {
    pub fn run(mut self, context: &Context, out: &Output) -> Result<u8> {
        if self.mine {
            self.names.extend(wait::mine(context, self.any)?);
        }
        let stall_after = self.stall_after.map(|span| span.0).filter(|time| !time.is_zero());
        let wait =
            wait::Wait { any: self.any, timeout: self.timeout.map(|span| span.0), stall_after, ..Default::default() };
        let mut waited = progress::wait(context, &self.names, wait)?;
        waited.records.iter_mut().for_each(|record| record.cut_answer(self.max_chars));
        let (finished, pending): (Vec<&Record>, Vec<&Record>) = waited.records.iter().partition(|it| it.is_finished());
        if out.json {
            let blocked: Vec<_> = pending.iter().filter(|record| record.request.is_some()).collect();
            let pending: Vec<&str> = pending.iter().map(|record| record.name.as_str()).collect();
            let mut reply = json!({"finished": finished, "pending": pending});
            if !blocked.is_empty() {
                reply["blocked"] = json!(blocked);
            }
            out.print_json(&reply);
        } else {
            for record in &waited.records {
                if record.is_finished() && waited.records.len() > 1 {
                    out.print(&styled(BOLD, format!("== {}: {} ==", record.name, record.state())));
                }
                start::print_answer(out, record.clone(), None, &[]);
            }
        }
        match &waited.ended {
            Ended::Stalled(name) => {
                out.warn(&format!("`{name}` has been silent for --stall-after; it is still running"))
            }
            Ended::Finished if waited.records.is_empty() => out.tell("nothing to wait for"),
            _ => {}
        }
        Ok(waited.exit_code())
    }
}

#[derive(Args)]
pub struct Log {
    /// A run or a group
    name: String,
    /// Keep printing until the run ends, and exit as it did
    #[arg(short, long)]
    follow: bool,
    /// The engine's own stream
    #[arg(long)]
    raw: bool,
    /// Only this turn
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
}

impl Log {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let is_terminal = std::io::stdout().is_terminal();
        let exact = self.raw || out.json;
        let choice = if exact { anstream::ColorChoice::AlwaysAnsi } else { anstream::ColorChoice::Auto };
        let mut stdout = BufWriter::new(anstream::AutoStream::new(std::io::stdout(), choice));
        let zone = jiff::tz::TimeZone::system();
        let mut write = |line: &[u8]| match line {
            [] => stdout.flush(),
            _ if !self.raw && out.json && log::parse(line).is_none() => Ok(()),
            _ if exact && is_terminal => stdout.write_all(text::printable(&String::from_utf8_lossy(line)).as_bytes()),
            _ if exact => stdout.write_all(line),
            _ => log::parse(line).and_then(|line| Some((line.at, log::describe(&line)?))).map_or(
                Ok(()),
                |(at, (label, said))| {
                    let (at, said) = (zone.to_datetime(at), said.replace('\n', &format!("\n{:17}", "")));
                    writeln!(stdout, "{DIM}{}{DIM:#} {BOLD}{label:<7}{BOLD:#} {said}", at.strftime("%T"))
                },
            ),
        };
        let mut take =
            |line: &[u8]| if write(line).is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        let reading = log::Reading { raw: self.raw, follow: self.follow, turn: self.turn };
        let record = log::read(context, &self.name, reading, &mut take)?;
        Ok(if self.follow { record.status.exit_code() } else { 0 })
    }
}
