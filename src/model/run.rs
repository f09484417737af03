//! A run as it is stored: what it is, what callers are told, and what a new supervisor needs to carry on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Job, Limits, Node, Record, Review, Spec, TurnCause};

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub record: Record,
    pub spec: Spec,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub stage: Stage,
    pub cause: TurnCause,
    /// Whether `--after` has been met and `--setup` has passed.
    pub prepared: bool,
    /// Whether the model has said or done anything in this conversation.
    pub has_history: bool,
    /// Messages that were accepted and that the model does not have yet.
    pub inbox: Vec<Message>,
    /// The ids of the latest accepted messages, for a sender that got no reply.
    pub accepted: Vec<String>,
    pub used: Used,
    /// The review whose findings the child is fixing.
    pub open_review: Option<Review>,
    /// Responses since the last one with a known cost.
    pub unpriced: u64,
    /// An edit that failed on permission since the caller last spoke.
    pub denied_edit: Option<String>,
    /// Whether any edit has succeeded, which is all the evidence there is outside a repository.
    pub has_edited: bool,
    pub deadline: Option<Timestamp>,
    /// The end of a back-off.
    pub not_before: Option<Timestamp>,
    pub node: Node,
    /// Only a group has one.
    pub job: Option<Box<Job>>,
    /// Whether the finished run's supervisor stayed on, with its engine's interface open. The lock says if it still is.
    pub kept: bool,
}

/// How far the current turn has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The engine has not been given the prompt.
    #[default]
    Fresh,
    Given,
    /// The model has responded.
    Heard,
    /// The answer is on disk, and only the gates are left.
    Answered,
}

/// The second chances taken since the caller last spoke.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Used {
    pub retries: u32,
    pub schema_fixups: u32,
    pub verify_fixups: u32,
    pub revisions: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub text: String,
}

// New values for a run's caps. clap would take a doc comment for the command's description.
#[derive(clap::Args, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Raise a cap")]
pub struct Caps {
    /// The dollars that the run may cost in all
    #[arg(long, value_name = "USD")]
    pub budget_usd: Option<f64>,
    /// The tokens that the run may use in all
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<u64>,
    /// The model responses that the run may take in all
    #[arg(long, value_name = "N")]
    pub max_turns: Option<u64>,
    /// The dollars in the run's ledger
    #[arg(long, value_name = "USD")]
    pub tree_budget_usd: Option<f64>,
    /// The tokens in the run's ledger
    #[arg(long, value_name = "N")]
    pub tree_max_tokens: Option<u64>,
}

impl Run {
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// Sets the run's own caps. Its ledger's are in the store.
    pub fn set_caps(&mut self, caps: &Caps) {
        let options = &mut self.spec.options;
        options.budget_usd = caps.budget_usd.or(options.budget_usd);
        options.max_tokens = caps.max_tokens.or(options.max_tokens);
        options.max_turns = caps.max_turns.or(options.max_turns);
        self.spec.capped_in_dollars |= caps.budget_usd.is_some();
        self.record.limits = Limits::of(&self.spec);
    }

    pub fn accept(&mut self, message: Message) {
        let Progress { accepted, inbox, used, denied_edit, open_review, .. } = &mut self.progress;
        accepted.drain(..accepted.len().saturating_sub(31));
        accepted.push(message.id.clone());
        inbox.push(message);
        (*used, *denied_edit, *open_review) = (Used::default(), None, None);
    }

    /// `prompt`, followed by the waiting messages, which leave the inbox.
    pub fn with_inbox(&mut self, prompt: String) -> String {
        let messages = self.progress.inbox.drain(..).map(|message| message.text);
        std::iter::once(prompt).chain(messages).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

/// Random, and long enough never to repeat.
pub fn new_token() -> String {
    format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1)
}
