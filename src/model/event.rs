//! What happens in a run, in one shape for every engine. `depute log --json` prints these.

use std::fmt::Display;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FailureClass, Status, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub turn: u32,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// depute opened a turn. `prompt` is its start; the turn's directory has all of it.
    TurnStart {
        cause: TurnCause,
        prompt: String,
    },
    /// The engine can take a prompt. `resumable` says whether a new process could continue the conversation.
    Ready {
        resumable: bool,
        steerable: bool,
    },
    /// The engine has this conversation on record, or has changed its model.
    Session {
        id: String,
        model: Option<String>,
    },
    /// A whole message from the model.
    Text {
        text: String,
    },
    ToolStart {
        id: String,
        tool: String,
        kind: ToolKind,
        detail: String,
    },
    /// `output` is at most the last 2,000 characters.
    ToolEnd {
        id: String,
        ok: bool,
        output: String,
    },
    /// What was spent since the last such event.
    Usage(Spend),
    /// The engine waits for a decision on a tool call.
    Permission(Request),
    /// The person answered that request in the engine's own interface.
    Answered {
        id: String,
    },
    /// What an engine's interface shows that only a person can clear; null once it has gone.
    Dialog {
        what: Option<String>,
        /// Whether the run cannot go on meanwhile.
        blocks: bool,
    },
    /// The person entered a prompt in an engine's interface, which holds it until depute opens a turn.
    Typed {
        text: String,
    },
    /// An edit or a command failed for lack of permission.
    Denied {
        kind: ToolKind,
        path: Option<String>,
        detail: String,
    },
    /// depute accepted a message for the child.
    Message {
        id: String,
        text: String,
    },
    /// The model has the message.
    Delivered {
        id: String,
    },
    /// Something that is only worth a line in the log, such as the engine's own retry.
    Note {
        text: String,
    },
    /// Something that the caller should know.
    Warning {
        text: String,
    },
    /// The engine has nothing more to do for the prompt.
    TurnEnd {
        answer: Option<String>,
        structured: Option<Value>,
        failure: Option<Failure>,
    },
    Gate {
        gate: String,
        passed: bool,
        detail: String,
    },
    Finished {
        status: Status,
        failure_class: Option<FailureClass>,
        reason: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnCause {
    #[default]
    Task,
    Message,
    Retry,
    Fallback,
    Recovery,
    Fixup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Read,
    Edit,
    Execute,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spend {
    pub usage: Usage,
    /// As the engine reports it; null where it reports none.
    pub cost_usd: Option<f64>,
    /// How many model responses this covers.
    pub responses: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub id: String,
    pub tool: String,
    pub kind: ToolKind,
    /// The command or the path.
    pub detail: String,
}

impl Request {
    /// The id of a request that stands for a dialog, which only a person at the pane can answer.
    pub const DIALOG: &str = "dialog";

    pub fn dialog(what: &str) -> Self {
        Self { id: Self::DIALOG.into(), tool: "pane".into(), kind: ToolKind::Other, detail: what.to_owned() }
    }

    pub fn is_dialog(&self) -> bool {
        self.id == Self::DIALOG
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub class: FailureClass,
    pub reason: String,
    /// When a rate or usage limit lifts, if the engine said.
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
    /// Set when trying again in this conversation cannot help, as when the engine no longer knows it.
    pub permanent: bool,
}

impl Failure {
    pub fn new(class: FailureClass, reason: impl Display) -> Self {
        Self { class, reason: reason.to_string(), resets_at: None, permanent: false }
    }

    pub fn permanent(self) -> Self {
        Self { permanent: true, ..self }
    }
}
