//! The `depute://` resources.

use serde_json::{Value, json};

use super::transcript::{self, Page, Source};
use super::{follow, size, view};
use crate::model::{Error, Record, Result, RunOptions, text};
use crate::ops::{Context, read};
use crate::os::files;

pub const JSON: &str = "application/json";
const TEXT: &str = "text/plain";

pub const FIXED: [(&str, &str); 3] = [
    ("depute://profiles", "The profiles that you may use"),
    ("depute://sessions", "The unfinished and the latest sessions"),
    ("depute://options", "Every run option that spawn takes"),
];

pub const TEMPLATES: [(&str, &str); 3] = [
    ("depute://sessions/{session}", "A session and its turns"),
    ("depute://sessions/{session}/{view}", "Its status, result, transcript or stderr"),
    ("depute://sessions/{session}/turns/{turn}/{view}", "The same for one turn"),
];

const MOST_TURNS: u32 = 50;

pub enum Address {
    Profiles,
    Options,
    Sessions,
    Session { name: String, turn: Option<u32>, view: View },
}

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Turns,
    Status,
    Result,
    Transcript,
    Stderr,
}

impl Address {
    pub fn parse(uri: &str) -> Result<Self> {
        Self::of(uri).ok_or_else(|| {
            Error::refused(format!("there is no resource `{}`", text::one_line(uri, 200)))
                .hint("depute://sessions/NAME, then /status, /result, /transcript or /stderr")
        })
    }

    fn of(uri: &str) -> Option<Self> {
        let parts: Vec<&str> = uri.strip_prefix("depute://")?.split('/').collect();
        let (name, turn, view) = match parts[..] {
            ["profiles"] => return Some(Self::Profiles),
            ["options"] => return Some(Self::Options),
            ["sessions"] => return Some(Self::Sessions),
            ["sessions", name] => (name, None, None),
            ["sessions", name, view] => (name, None, Some(view)),
            ["sessions", name, "turns", turn, view] => (name, Some(turn.parse().ok()?), Some(view)),
            _ => return None,
        };
        let view = match view {
            None => View::Turns,
            Some("status") => View::Status,
            Some("result") => View::Result,
            Some("transcript") => View::Transcript,
            Some("stderr") => View::Stderr,
            Some(_) => return None,
        };
        Some(Self::Session { name: name.to_owned(), turn, view })
    }

    /// Its media type and its text.
    pub fn read(&self, context: &Context) -> Result<(&'static str, String)> {
        let json = |value: Value| Ok((JSON, size::within(value, size::REPLY).to_string()));
        let (name, turn, view) = match self {
            Self::Profiles => return json(follow::profiles(context)?),
            Self::Options => return json(schemars::schema_for!(RunOptions).into()),
            Self::Sessions => return json(follow::sessions(&follow::recent(context, false, None)?)),
            Self::Session { name, turn, view } => (name, *turn, view),
        };
        let record = read::record(context, name, turn)?;
        let text = match view {
            View::Status => return json(view::state(context, &record)),
            View::Turns => return json(view::merged(view::state(context, &record), turns(context, &record))),
            View::Result => result(&record),
            View::Transcript => {
                let (page, _) = Page::tail(context, &record, Source::Events(turn), usize::MAX)?;
                text::fence("the end of a child's transcript", &Vec::from(page.lines).join("\n"))
            }
            View::Stderr => {
                text::fence("the end of a child's stderr", &files::tail(&transcript::stderr_of(context, &record), 4000))
            }
        };
        Ok((TEXT, text))
    }
}

fn turns(context: &Context, latest: &Record) -> Value {
    let first = latest.turn.saturating_sub(MOST_TURNS) + 1;
    let records = (first..=latest.turn).filter_map(|turn| read::record(context, &latest.name, Some(turn)).ok());
    let turns = records.map(|record| {
        let uri = format!("depute://sessions/{}/turns/{}/result", record.name, record.turn);
        let outcome = if record.steered { "steered".to_owned() } else { record.state() };
        json!({"turn": record.turn, "outcome": outcome, "uri": uri})
    });
    json!({"workdir": latest.workdir, "turns": turns.collect::<Vec<_>>()})
}

/// Never blank: a failure comes before the answer, and an unfinished run says so.
fn result(record: &Record) -> String {
    if !record.is_finished() {
        return format!("{} is {}, and has no result yet", record.name, record.status);
    }
    let mut parts = Vec::new();
    if let Some(reason) = &record.reason {
        parts.push(format!("{} ended as {}", record.name, record.state()));
        parts.push(text::fence("the reason", text::head(reason, 300)));
    }
    match record.answer.as_deref().filter(|answer| !answer.is_empty()) {
        Some(answer) => {
            let (kept, _) = size::head(answer, size::PAYLOAD);
            parts.push(text::fence("a child's answer", kept));
            let file = record.answer_file.as_ref().filter(|_| kept.len() < answer.len());
            parts.extend(file.map(|file| format!("The answer is cut. All of it is in {}", file.display())));
        }
        None => parts.push("It gave no answer.".to_owned()),
    }
    parts.join("\n")
}
