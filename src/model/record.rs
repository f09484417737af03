//! The record: all that a caller is told about a run or a group.

use std::fmt::{self, Display};
use std::ops::AddAssign;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Access, EngineKind, Error, Failure, Request, Result, Review, Spec, text};

const MOST_WARNINGS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub name: String,
    pub kind: Kind,
    pub status: Status,
    /// What an unfinished run is doing.
    pub phase: Option<Phase>,
    /// Null unless the status is `error`.
    pub failure_class: Option<FailureClass>,
    /// The evidence for the failure.
    pub reason: Option<String>,
    pub profile: String,
    pub engine: EngineKind,
    pub model: Option<String>,
    pub access: Access,
    pub workdir: PathBuf,
    pub session_id: Option<String>,
    /// The child's final message, cut at `--max-chars`. It is untrusted text.
    pub answer: Option<String>,
    /// Whether `answer` was cut. `answer_file` always holds all of it.
    pub answer_truncated: bool,
    pub answer_file: Option<PathBuf>,
    pub structured_output: Option<Value>,
    pub turn: u32,
    pub turn_dir: PathBuf,
    /// Whether a message cut this turn short.
    pub steered: bool,
    pub usage: Usage,
    /// Null when unknown.
    pub cost_usd: Option<f64>,
    /// Model responses so far, which is what `--max-turns` counts.
    pub responses: u64,
    pub limits: Limits,
    /// Measured by depute. Null outside a repository.
    pub changes: Option<Changes>,
    pub branch: Option<String>,
    pub verify: Option<Verify>,
    pub review: Option<Review>,
    pub members: Vec<String>,
    pub winner: Option<String>,
    /// The group that this run is a member of.
    pub group: Option<String>,
    /// The run that started this one.
    pub parent: Option<String>,
    /// The lead agent or terminal that started it.
    pub owner: String,
    /// The start of the first prompt.
    pub task: String,
    /// The tool that is running.
    pub activity: Option<String>,
    /// What a blocked run is asking for.
    pub request: Option<Request>,
    pub supervisor_pid: Option<u32>,
    /// Seconds since the engine's last event.
    pub activity_s: Option<u64>,
    /// The latest that the current turn, or with a deadline the run, can end.
    #[schemars(with = "Option<String>")]
    pub ends_by: Option<Timestamp>,
    pub queue: Option<Queue>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    /// When it first left the queue.
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Timestamp>,
    pub warnings: Vec<String>,
}

impl Record {
    /// A run that has been accepted and not yet started.
    pub fn new(name: &str, spec: &Spec, owner: &str, prompt: &str, now: Timestamp) -> Self {
        Self {
            name: name.to_owned(),
            kind: Kind::Run,
            status: Status::Queued,
            phase: None,
            failure_class: None,
            reason: None,
            profile: spec.agent.profile.clone(),
            engine: spec.agent.engine,
            model: spec.agent.model.clone(),
            access: spec.access,
            workdir: spec.cwd.clone(),
            session_id: None,
            answer: None,
            answer_truncated: false,
            answer_file: None,
            structured_output: None,
            turn: 1,
            turn_dir: PathBuf::new(),
            steered: false,
            usage: Usage::default(),
            cost_usd: None,
            responses: 0,
            limits: Limits::of(spec),
            changes: None,
            branch: None,
            verify: None,
            review: None,
            members: Vec::new(),
            winner: None,
            group: None,
            parent: spec.ancestors.last().cloned(),
            owner: owner.to_owned(),
            task: text::one_line(prompt, 80),
            activity: None,
            request: None,
            supervisor_pid: None,
            activity_s: None,
            ends_by: None,
            queue: None,
            created_at: now,
            started_at: None,
            finished_at: None,
            warnings: Vec::new(),
        }
    }

    pub fn check_finished(&self) -> Result<()> {
        let name = &self.name;
        let hint = || format!("depute wait {name}, or depute kill {name}");
        if self.is_finished() { Ok(()) } else { Err(Error::refused(format!("`{name}` is not finished")).hint(hint())) }
    }

    pub fn is_finished(&self) -> bool {
        self.status.is_finished()
    }

    pub fn is_lost(&self) -> bool {
        self.failure_class == Some(FailureClass::Lost)
    }

    /// The review that a reviewer gave, as opposed to one that a run was given.
    pub fn own_review(&self) -> Option<&Review> {
        self.review.as_ref().filter(|review| review.reviewer.as_ref() == Some(&self.name))
    }

    pub fn warn(&mut self, warning: impl AsRef<str>) {
        let warning = text::one_line(warning.as_ref(), 400);
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Ends the run, and clears what only a live one has.
    pub fn finish(&mut self, failure: Option<&Failure>, now: Timestamp) {
        self.status = if failure.is_some() { Status::Error } else { Status::Ok };
        self.failure_class = failure.map(|failure| failure.class);
        self.reason = failure.map(|failure| text::one_line(&failure.reason, 1000));
        self.finished_at = Some(now);
        (self.phase, self.activity, self.request, self.queue) = (None, None, None, None);
        (self.supervisor_pid, self.activity_s, self.ends_by) = (None, None, None);
    }

    /// Makes a finished run unfinished again.
    pub fn reopen(&mut self) {
        (self.status, self.failure_class, self.reason, self.finished_at) = (Status::Queued, None, None, None);
    }

    /// Makes a group's spend that of its members.
    pub fn add_up(&mut self, members: &[Record]) {
        self.usage = Usage::default();
        members.iter().for_each(|member| self.usage += member.usage);
        self.responses = members.iter().map(|member| member.responses).sum();
        self.cost_usd = members.iter().filter_map(|member| member.cost_usd).reduce(|sum, cost| sum + cost);
        let is_unpriced = |member: &Record| member.cost_usd.is_none() && member.usage.total_tokens > 0;
        if self.cost_usd.is_some() && members.iter().any(is_unpriced) {
            self.warn("the cost leaves out the members whose cost is unknown");
        }
    }

    /// Keeps at most `max_chars` of the answer.
    pub fn cut_answer(&mut self, max_chars: usize) {
        if let Some(answer) = &mut self.answer {
            let kept = text::head(answer, max_chars).len();
            self.answer_truncated |= kept < answer.len();
            answer.truncate(kept);
        }
    }

    /// `ok`, `running`, or the failure class in place of `error`.
    pub fn state(&self) -> String {
        self.failure_class.map_or_else(|| self.status.to_string(), |class| class.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Run,
    BestOf,
    Plan,
    Autopilot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Blocked,
    Ok,
    Error,
}

impl Status {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Ok | Self::Error)
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Ok => 0,
            Self::Error => 1,
            Self::Queued | Self::Running => 3,
            Self::Blocked => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Setup,
    Starting,
    Turn,
    Stopping,
    Verify,
    Review,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    Auth,
    RateLimit,
    Timeout,
    Stall,
    Crash,
    EngineError,
    Budget,
    Denied,
    Schema,
    Verify,
    Scope,
    Review,
    Dependency,
    Killed,
    Lost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Input that was not read from the cache.
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    pub total_tokens: u64,
}

impl Usage {
    pub fn new(uncached_input: u64, cached_input: u64, output: u64) -> Self {
        Self {
            input_tokens: uncached_input,
            cached_input_tokens: cached_input,
            output_tokens: output,
            total_tokens: uncached_input.saturating_add(cached_input).saturating_add(output),
        }
    }

    /// What token caps count.
    pub fn counted(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        *self = Self::new(
            self.input_tokens.saturating_add(more.input_tokens),
            self.cached_input_tokens.saturating_add(more.cached_input_tokens),
            self.output_tokens.saturating_add(more.output_tokens),
        );
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub budget_usd: Option<f64>,
    pub max_tokens: Option<u64>,
    pub max_turns: Option<u64>,
    pub ledgers: Vec<String>,
}

impl Limits {
    pub fn of(spec: &Spec) -> Self {
        Self {
            budget_usd: spec.options.budget_usd,
            max_tokens: spec.options.max_tokens,
            max_turns: spec.options.max_turns,
            ledgers: spec.ledgers.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// Paths from the repository's top level. A rename lists both of its names.
    pub files: Vec<String>,
    pub insertions: u64,
    pub deletions: u64,
    pub commits: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verify {
    pub status: VerifyStatus,
    pub command: String,
    pub output_file: Option<PathBuf>,
    /// The git tree that the command ran on.
    pub tree: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VerifyStatus {
    Pass,
    Fail,
    Error,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    pub reason: String,
    /// Its place among the runs that wait for a slot, from 1.
    pub position: Option<u32>,
}

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub delivery: Delivery,
    /// The turn that takes the message.
    pub turn: u32,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    Steered,
    Interrupted,
    Resumed,
    Queued,
}

/// People read the same words that JSON carries.
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

display_as_serialized!(Kind, Status, Phase, FailureClass, VerifyStatus, Delivery);
display_as_serialized!(super::Verdict, super::Gate, super::Severity, super::TurnCause);
