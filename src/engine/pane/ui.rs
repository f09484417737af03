//! What the bridge needs to know about one engine's interactive interface.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Showing;
use super::terminal::Screen;
use crate::engine::{Launch, Output};
use crate::model::{Env, Event, Failure, Request, ToolKind, text};

/// A hook that waits for a decision or for the gates must not be given up on.
pub const HOOK_TIMEOUT_S: u32 = 14 * 24 * 3600;

pub trait Interface: Sync {
    /// The command line, without a prompt, and the environment. `hook` is the shell command that relays a hook.
    fn start(&self, launch: &Launch<'_>, showing: &Showing, hook: &str) -> (Vec<String>, Env);
    /// Runs in the bridge, whose environment is the engine's.
    fn reader(&self, env: &Env, policy: Policy) -> Box<dyn Reader>;
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    pub ask: bool,
    pub read_only: bool,
    pub capped: bool,
}

/// Follows an engine through its hooks and its files.
pub trait Reader {
    /// Takes every hook. Returns the question, if the hook waits for a decision.
    fn hook(&mut self, hook: &Value, out: &mut Output) -> Option<Request>;
    /// The output of a hook that asked.
    fn decision(&mut self, hook: &Value, refusal: Option<&str>, out: &mut Output) -> Value;
    /// The engine has taken a prompt.
    fn begin(&mut self, out: &mut Output);
    /// Reads what is new. `engine` is the pid of the process that was started. `None` means no news.
    fn look(&mut self, engine: u32, screen: &Screen, out: &mut Output) -> Option<State>;
    /// How the turn ended, once it has.
    fn end(&mut self, out: &mut Output) -> Option<End>;
    /// Whether a cap waits for the price of a response.
    fn owes_a_price(&self) -> bool {
        false
    }
    /// Whether a prompt that did not get past its hook goes back into the input box.
    fn restores_a_stopped_prompt(&self) -> bool {
        false
    }
    /// How a paste of this text will arrive changed, if it will.
    fn alters(&self, _: &str) -> Option<&'static str> {
        None
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Starting,
    /// The input box has the keyboard.
    Idle,
    Busy,
    /// A permission dialog, which a hook should be about to report.
    Asking,
    Dialog(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Answered(Option<String>),
    Failed(Failure),
    /// `restored` is whether the prompt went back into the input box.
    Interrupted {
        restored: bool,
    },
}

/// The answer to a `PermissionRequest` hook, which both engines read alike.
pub fn permission(refusal: Option<&str>) -> Value {
    let decision = refusal.map_or(json!({"behavior": "allow"}), |why| json!({"behavior": "deny", "message": why}));
    json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}})
}

pub fn denied(kind: ToolKind, detail: String, why: &str) -> Event {
    let line = text::one_line(&format!("{detail}: {why}"), 300);
    Event::Denied { kind, path: (kind == ToolKind::Edit).then_some(detail), detail: line }
}

/// Names the start-up dialog that was drawn last. `known` pairs words of each with its name.
pub fn start_up_dialog(screen: &Screen, known: &[(&str, &str)]) -> State {
    let words = screen.words().to_lowercase();
    let drawn = known.iter().filter_map(|(phrase, name)| Some((words.rfind(phrase)?, name)));
    drawn.max().map_or(State::Starting, |(_, name)| State::Dialog(name.to_string()))
}
