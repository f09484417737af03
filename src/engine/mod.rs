//! Each engine turns its wire format into the same few events and commands.
//!
//! An engine here does no process handling: the supervisor starts what [`Engine::connect`] describes, writes
//! the lines that the [`Protocol`] asks for, and feeds it the lines that come back.

mod acp;
mod claude;
mod codex;
pub mod environment;
pub mod failure;
mod meter;
pub mod pane;
pub mod rpc;
pub mod scripted;
#[cfg(test)]
mod testing;
mod transcript;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Access, Account, Agent, EngineKind, Env, Event, Failure, McpMode, Result, RunOptions, Tier, text};
use crate::os::files;

pub fn of(kind: EngineKind) -> &'static dyn Engine {
    match kind {
        EngineKind::Claude => &claude::Claude,
        EngineKind::Codex => &codex::Codex,
        EngineKind::Opencode => &acp::Opencode,
        EngineKind::Gemini => &acp::Gemini,
        EngineKind::Acp => &acp::Generic,
        EngineKind::Scripted => &acp::Scripted,
    }
}

/// One of an engine's own settings files. A missing or unreadable one is the engine's to complain of.
fn settings_text(path: Option<PathBuf>) -> String {
    path.and_then(|path| files::read_text(&path, 16 << 20).ok()).unwrap_or_default()
}

/// What depute knows about one agent CLI. `env` is the caller's, with the profile's `NAME=VALUE` entries set.
pub trait Engine: Sync {
    /// The program, for a profile that names no `command`.
    fn command(&self) -> Result<Vec<String>>;
    /// The engine's own alias for a tier, if it has one.
    fn tier(&self, tier: Tier) -> Option<&'static str>;
    /// The model that the engine's own settings choose, where a dollar cap needs it for the price.
    fn configured_model(&self, env: &Env) -> Option<String>;
    fn reports(&self) -> Reports;
    /// Refuses, before anything is spent, an option that this engine cannot honour.
    fn check(&self, agent: &Agent, options: &RunOptions, confined: bool) -> Result<()>;
    fn account(&self, env: &Env) -> Account;
    /// The directories that it must be able to write.
    fn state_dirs(&self, env: &Env) -> Vec<PathBuf>;
    /// The names among `secrets` that are this engine's own.
    fn own_secrets<'a>(&self, env: &Env, secrets: &[&'a str]) -> Vec<&'a str>;
    fn connect(&self, launch: Launch<'_>) -> Result<Connection>;
}

/// What an engine tells of its spend in mid-turn, which decides the caps that it can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reports {
    Nothing,
    Tokens,
    TokensAndCost,
}

/// All that one engine process is started with.
pub struct Launch<'a> {
    pub agent: &'a Agent,
    /// The child's environment, already filtered.
    pub env: &'a Env,
    pub workdir: &'a Path,
    /// The run's private TMPDIR, which the engine can write.
    pub scratch: &'a Path,
    pub access: Access,
    /// Whether the kernel confines the process. If not, read-only rests on the engine's own settings.
    pub confined: bool,
    /// What its file tools must reach outside the project: `--writable`, and a reviewer's inputs.
    pub extra_paths: &'a [PathBuf],
    pub ask: bool,
    pub mcp: McpMode,
    pub system_prompt: Option<&'a str>,
    pub schema: Option<&'a Value>,
    /// Whether a spend cap applies, so that all spend must be seen.
    pub capped: bool,
    /// The conversation to continue.
    pub resume: Option<&'a str>,
    /// Takes lines from a second channel, on any thread. They are logged and come back through `receive`.
    pub side: Arc<dyn Fn(Vec<u8>) + Send + Sync>,
}

pub struct Connection {
    pub argv: Vec<String>,
    /// The whole environment of the process.
    pub env: Env,
    pub protocol: Box<dyn Protocol>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Starts a turn. Sent after `Ready`, and again only after `TurnEnd`.
    Prompt(String),
    /// Adds to the current turn, if `Ready` said `steerable`. `Delivered` follows once the model has it. A
    /// message that is not `Delivered` by `TurnEnd` must never reach the model: the supervisor sends it again.
    Steer { id: String, text: String },
    /// Ends the turn and its running command. `TurnEnd` follows, with or without a failure.
    Cancel,
    /// Answers a `Permission`.
    Decide { id: String, allow: bool, reason: Option<String> },
}

/// What a protocol wants done.
#[derive(Debug, Default)]
pub struct Output {
    /// For the engine's standard input, without the newline.
    pub lines: Vec<String>,
    pub events: Vec<Event>,
}

impl Output {
    pub fn send(&mut self, message: &Value) {
        self.lines.push(message.to_string());
    }

    pub fn note(&mut self, note: &str) {
        self.events.push(Event::Note { text: text::one_line(note, 400) });
    }

    pub fn tool_end(&mut self, id: &str, ok: bool, output: &str) {
        self.events.push(Event::ToolEnd { id: id.to_owned(), ok, output: text::tail(output, 2000).to_owned() });
    }

    /// Ends the turn, or the handshake, with no answer.
    pub fn fail(&mut self, failure: Failure) {
        self.events.push(Event::TurnEnd { answer: None, structured: None, failure: Some(failure) });
    }
}

/// One engine process's conversation. A failed handshake is a `TurnEnd` with a failure, before `Ready`.
pub trait Protocol {
    fn open(&mut self, out: &mut Output);
    fn command(&mut self, command: Command, out: &mut Output);
    /// Takes one line, which may be anything at all.
    fn receive(&mut self, line: &[u8], out: &mut Output);
    /// The process has ended, in or out of a turn. Reports any spend not yet reported, and says why it
    /// ended if the end of its standard error shows more than a crash.
    fn exited(&mut self, stderr: &str, out: &mut Output) -> Option<Failure>;
}
