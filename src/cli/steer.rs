//! `send`, `approve`, `deny`, `kill` and `recover`.

use clap::Args;

use super::output::Output;
use super::start::{self, Prompt};
use super::{progress, render};
use crate::model::{Caps, Result, text};
use crate::ops::recover::{self, Action};
use crate::ops::{Context, kill, read, send};

#[derive(Args)]
pub struct Send {
    /// The run, or with no text a group
    name: String,
    #[command(flatten)]
    prompt: Prompt,
    /// Stop the turn and its running command, and start a new turn with this message
    #[arg(long)]
    interrupt: bool,
    /// Also wait for the answer
    #[arg(long)]
    wait: bool,
    /// Cut the answer at this many characters (default: 20000 with --json, else whole)
    #[arg(long, value_name = "N")]
    max_chars: Option<usize>,
    #[command(flatten)]
    caps: Caps,
}

impl Send {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let message = send::Send { text: self.prompt.read(context)?, interrupt: self.interrupt, caps: self.caps };
        let mut sent = send::send(context, &self.name, &message)?;
        let note = sent.receipt.note.as_ref().map_or(String::new(), |note| format!(": {}", text::printable(note)));
        out.tell(format!("{} {}, for turn {}{note}", sent.record.name, sent.delivery, sent.receipt.turn));
        if self.wait {
            let seen = std::mem::take(&mut sent.record.warnings);
            sent.record = progress::wait(context, &[sent.record.name], Default::default())?.records.remove(0);
            if !out.json {
                return Ok(start::print_answer(out, sent.record, self.max_chars, &seen));
            }
        }
        sent.record.cut_answer(self.max_chars.unwrap_or(read::MAX_CHARS));
        out.show(&sent, || sent.delivery.to_string());
        Ok(if self.wait { sent.record.status.exit_code() } else { 0 })
    }
}

#[derive(Args)]
pub struct Approve {
    /// The blocked run
    name: String,
}

#[derive(Args)]
pub struct Deny {
    /// The blocked run
    name: String,
    /// What to tell the child
    reason: Option<String>,
}

impl Approve {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        decide(context, out, &self.name, true, None)
    }
}

impl Deny {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        decide(context, out, &self.name, false, self.reason)
    }
}

fn decide(context: &Context, out: &Output, name: &str, allow: bool, reason: Option<String>) -> Result<u8> {
    let request = send::decide(context, name, allow, reason)?;
    let what = text::one_line(&format!("{} {}", request.tool, request.detail), 300);
    out.tell(format!("{} {what}", if allow { "approved" } else { "denied" }));
    if out.json {
        out.print_json(&serde_json::json!({"name": name, "allowed": allow, "request": request}));
    }
    Ok(0)
}

#[derive(Args)]
pub struct Kill {
    /// Runs or groups
    #[arg(required = true)]
    names: Vec<String>,
}

impl Kill {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let mut records = kill::kill_all(context, &self.names)?;
        for record in &mut records {
            record.cut_answer(read::MAX_CHARS);
            out.tell(render::headline(record));
        }
        match &records[..] {
            [record] => out.show(record, String::new),
            _ => out.show(&records, String::new),
        }
        Ok(0)
    }
}

#[derive(Args)]
pub struct Recover {
    /// Runs or groups (default: every lost one)
    names: Vec<String>,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
}

impl Recover {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let recoveries = recover::recover(context, &self.names, self.dry_run)?;
        let line = |recovery: &recover::Recovery| {
            let what = match (recovery.action, &recovery.error) {
                (_, Some(error)) => format!("left as it is: {}", text::one_line(&error.to_string(), 600)),
                (Action::Finish, _) => "finish from its answer on disk".to_owned(),
                (Action::Requeue, _) => "start again from the queue".to_owned(),
                _ => "resume".to_owned(),
            };
            format!("{}: {what}\n", recovery.name)
        };
        out.show(&recoveries, || recoveries.iter().map(line).collect());
        if recoveries.is_empty() {
            out.tell("nothing is lost");
        }
        Ok(u8::from(recoveries.iter().any(|recovery| recovery.error.is_some())))
    }
}
