//! What a run is, once every layer of options has been resolved. It is stored with the run, so it holds no secret.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::options::words;
use super::{Access, Assignment, Price, RunOptions};

words!(EngineKind { Claude, Codex, Opencode, Gemini, Acp, Scripted });

/// Who pays, and where the engine keeps its conversations. A run never switches either.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// For people: "the API key in ANTHROPIC_API_KEY", "your claude login".
    pub billing: String,
    pub state_dir: Option<PathBuf>,
}

/// The engine's side of a run: everything that changes when a fallback takes over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub profile: String,
    pub engine: EngineKind,
    /// The program and its first arguments; never empty.
    pub command: Vec<String>,
    pub launcher: Vec<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub args: Vec<String>,
    /// `NAME` or `NAME=VALUE`, as `--env` takes them.
    pub env: Vec<String>,
    pub account: Account,
    pub max_running: Option<u32>,
}

impl Agent {
    /// What a rate limit pauses: one engine's one account.
    pub fn account_key(&self) -> String {
        let Account { billing, state_dir } = &self.account;
        let place = state_dir.as_ref().map_or(self.profile.clone(), |dir| dir.display().to_string());
        format!("{billing}, {place}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// Random, and new for each supervisor. It marks the run's processes and names its TMPDIR.
    pub token: String,
    pub agent: Agent,
    pub fallback: Option<Agent>,
    /// What each of its judges is made from.
    pub judge: Option<Box<Spec>>,
    /// Set when the run is itself a review.
    pub review: Option<Assignment>,
    /// The engine of the lead agent that started it.
    pub lead: Option<EngineKind>,
    /// The merged options, with paths made absolute. The engine's own are in `agent`.
    pub options: RunOptions,
    pub access: Access,
    /// An option of the caller's own, not a profile's, that lets it reach past its access.
    #[serde(default)]
    pub widened_by: Option<String>,
    /// Set where the kernel could not confine the run at launch, and its access allowed that.
    pub unconfined: bool,
    /// The caller's directory. A run in a checkout works in the same subdirectory of that.
    pub cwd: PathBuf,
    /// The commit that a checkout starts from.
    pub base: Option<String>,
    /// The content of `--schema`.
    pub schema: Option<Value>,
    /// The caller's own directory tree that the run may write, which a second writer must keep out of.
    pub writes_in: Option<PathBuf>,
    pub prices: BTreeMap<String, Price>,
    /// Every ledger that the run is charged to.
    pub ledgers: Vec<String>,
    /// Whether it or one of its ledgers has a cap in dollars.
    pub capped_in_dollars: bool,
    pub max_running: u32,
    /// The runs above this one, nearest last.
    pub ancestors: Vec<String>,
    /// How many levels of children this run may start.
    pub nesting: u32,
}

impl Spec {
    pub fn is_capped(&self) -> bool {
        let RunOptions { budget_usd, max_tokens, max_turns, .. } = &self.options;
        budget_usd.is_some() || max_tokens.is_some() || max_turns.is_some() || !self.ledgers.is_empty()
    }
}
