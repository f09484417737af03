//! `run` and `spawn`.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::output::Output;
use super::{progress, render, review};
use crate::launch::LONGEST_PROMPT;
use crate::model::{Because, Record, Result, RunOptions, Status};
use crate::ops::wait::{Ended, Wait};
use crate::ops::{self, Context, read};
use crate::os::{files, wait};

// Text given as an argument, on standard input or in a file.
#[derive(Args)]
pub struct Prompt {
    /// What to say; `-` reads it from standard input
    #[arg(value_name = "PROMPT", allow_hyphen_values = has_dashed_text())]
    text: Option<String>,
    /// Read it from this file
    #[arg(short, long, value_name = "PATH", conflicts_with = "text")]
    file: Option<PathBuf>,
}

/// A prompt may begin with a dash, as a list does. One word that does is a mistyped option, and is reported as one.
fn has_dashed_text() -> bool {
    let is_text = |argument: &str| argument.split('=').next().is_some_and(|flag| flag.contains(char::is_whitespace));
    std::env::args_os().any(|argument| argument.to_str().is_some_and(|it| it.starts_with('-') && is_text(it)))
}

impl Prompt {
    pub fn read(&self, context: &Context) -> Result<Option<String>> {
        match (self.text.as_deref(), &self.file) {
            (Some("-"), _) => files::read_text_from(std::io::stdin(), "the prompt", LONGEST_PROMPT).map(Some),
            (_, Some(file)) => files::read_text(&context.path(file), LONGEST_PROMPT).map(Some),
            (text, None) => Ok(text.map(String::from)),
        }
    }
}

#[derive(Args)]
pub struct Task {
    /// An engine (claude, codex, opencode, gemini), `scripted`, `peer`, or part of a profile's name
    profile: String,
    #[command(flatten)]
    prompt: Prompt,
    #[command(flatten)]
    options: RunOptions,
}

#[derive(Args)]
pub struct Run {
    /// Cut the answer at this many characters (default: 20000 with --json, else whole)
    #[arg(long, value_name = "N")]
    max_chars: Option<usize>,
    #[command(flatten)]
    task: Task,
}

impl Task {
    pub fn spawn(self, context: &Context, out: &Output) -> Result<u8> {
        let prompt = self.prompt.read(context)?.unwrap_or_default();
        let started = ops::start::spawn(context, &self.profile, &prompt, &self.options)?;
        render::launch_summary(out, &started);
        let record = started.record;
        out.show(&record, || record.name.clone());
        Ok(0)
    }
}

impl Run {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let prompt = self.task.prompt.read(context)?.unwrap_or_default();
        let signals = catch_interrupts()?;
        let started = ops::start::start(context, &self.task.profile, &prompt, &self.task.options)?;
        render::launch_summary(out, &started);
        let started = started.record;
        let record = attend(context, &started.name, &signals, out)?;
        super::group::tell_members(context, out, &record)?;
        Ok(print_answer(out, record, self.max_chars, &started.warnings))
    }
}

/// Call it before starting a run that `attend` will wait for, so that no signal falls in between.
pub fn catch_interrupts() -> Result<UnixStream> {
    wait::signals(&[SIGINT, SIGTERM]).or_fail("cannot catch signals")
}

/// Waits for a run that this command started, until it has finished or is blocked. INT and TERM kill it.
pub fn attend(context: &Context, name: &str, signals: &UnixStream, out: &Output) -> Result<Record> {
    let wait = Wait { cancel: Some(signals.as_fd()), ..Wait::default() };
    let mut waited = progress::wait(context, &[name.to_owned()], wait)?;
    if waited.ended == Ended::Cancelled {
        out.tell(format!("stopping {name}"));
        return ops::kill::kill(context, name);
    }
    Ok(waited.records.remove(0))
}

/// Prints the answer, or the record, and how the run stands. Returns the exit code.
pub fn print_answer(out: &Output, mut record: Record, max_chars: Option<usize>, seen: &[String]) -> u8 {
    record.cut_answer(max_chars.unwrap_or(if out.json { read::MAX_CHARS } else { usize::MAX }));
    if out.json {
        out.print_json(&record);
    } else {
        if let Some(review) = record.own_review() {
            out.print(&review::findings(review));
        } else if matches!(record.status, Status::Ok | Status::Error) {
            out.print_untrusted(record.answer.as_deref().unwrap_or_default());
            let found = record.review.iter().filter(|review| !review.findings.is_empty());
            found.for_each(|review| out.tell(review::findings(review)));
        }
        render::outcome(out, &record, seen);
    }
    record.status.exit_code()
}
