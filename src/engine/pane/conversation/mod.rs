//! One conversation in an engine's interface: what is typed and when, and what each hook is told.

#[cfg(test)]
mod tests;
mod typing;

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::typing::as_plain_text;
use super::terminal::{Draft, Screen};
use super::ui::{End, Reader, State};
use crate::engine::rpc::string;
use crate::engine::{Command, Output};
use crate::model::{Event, Failure, FailureClass, Request, text};

/// Linux takes 128 KiB in one argument. A longer first prompt is pasted.
const LONGEST_ARGUMENT: usize = 100_000;
/// The engines move more than this from a hook's output to a file. A longer message waits for the turn's end.
const LONGEST_STEER: usize = 6_000;
/// A dialog that lasts no longer than this is the interface redrawing.
const FLICKER: Duration = Duration::from_millis(300);

/// The id in the `Delivered` that says that the engine has taken a turn's prompt, and in the `Decide` that
/// refuses one that the person typed.
pub const PROMPT: &str = "prompt";

pub type HookId = u64;

#[derive(Debug, PartialEq)]
pub enum Act {
    /// Starts the engine, with this prompt as its last argument.
    Start(Option<String>),
    Keys(String),
    /// Lets a hook end, with this output.
    Answer(HookId, Value),
}

#[derive(Debug, PartialEq)]
enum Turn {
    None,
    Pasted,
    /// The engine has the prompt, and has not yet said so.
    Sent,
    Running,
}

pub struct Conversation {
    reader: Box<dyn Reader>,
    pub screen: Screen,
    draft: Draft,
    started: bool,
    state: (State, Instant),
    turn: (Turn, Instant),
    /// The prompt that waits for the input box.
    next: Option<String>,
    /// The person's prompt, which its hook holds back until the supervisor opens a turn for it.
    typed: Option<(HookId, String)>,
    /// Such prompts that the person took back, which the supervisor will still send.
    withdrawn: Vec<String>,
    steers: Vec<(String, String)>,
    asks: BTreeMap<HookId, Value>,
    /// The newest of them when the person last pressed a key.
    asked_at_last_key: HookId,
    /// Hooks that follow a tool call, with their events' names.
    after_tools: Vec<(HookId, String)>,
    cancelled: bool,
    has_been_ready: bool,
    reported: (Option<String>, bool),
    pub acts: Vec<Act>,
    pub out: Output,
}

impl Conversation {
    pub fn new(reader: Box<dyn Reader>) -> Self {
        Self {
            reader,
            screen: Screen::default(),
            draft: Draft::default(),
            started: false,
            state: (State::Starting, Instant::now()),
            turn: (Turn::None, Instant::now()),
            next: None,
            typed: None,
            withdrawn: Vec::new(),
            steers: Vec::new(),
            asks: BTreeMap::new(),
            asked_at_last_key: 0,
            after_tools: Vec::new(),
            cancelled: false,
            has_been_ready: false,
            reported: (None, false),
            acts: Vec::new(),
            out: Output::default(),
        }
    }

    pub fn command(&mut self, command: Command) {
        match command {
            Command::Prompt(prompt) => self.prompt(prompt),
            Command::Steer { id, text } => self.steers.push((id, text)),
            Command::Cancel => self.cancel(),
            Command::Decide { id, reason, .. } if id == PROMPT => self.refuse_typed(&reason.unwrap_or_default()),
            Command::Decide { id, allow, reason } => {
                let refusal = (!allow).then(|| reason.as_deref().unwrap_or("Permission was denied."));
                id.parse().into_iter().for_each(|id| self.decide(id, refusal));
            }
        }
    }

    /// An empty prompt only opens the interface.
    fn prompt(&mut self, prompt: String) {
        self.cancelled = false;
        let is_first = !mem::replace(&mut self.started, true);
        let mut prompt = Some(prompt).filter(|prompt| !prompt.is_empty());
        if is_first {
            self.state.1 = Instant::now();
            let argument = prompt.take_if(|prompt| prompt.len() <= LONGEST_ARGUMENT && !prompt.contains('\0'));
            self.set_turn(if argument.is_some() { Turn::Sent } else { Turn::None });
            self.acts.push(Act::Start(argument.as_deref().map(as_plain_text)));
        }
        let without = |prompt: Option<String>, words: &str| {
            prompt.map(|prompt| prompt.replacen(words, "", 1)).filter(|rest| !rest.trim().is_empty())
        };
        for words in mem::take(&mut self.withdrawn) {
            prompt = without(prompt, &words);
            if prompt.is_none() {
                return self.finish(End::Interrupted { restored: false });
            }
        }
        if let Some((hook, typed)) = self.typed.take() {
            // What the supervisor has added to the person's words goes in beside them.
            prompt = without(prompt, &typed);
            let added = prompt.take_if(|rest| rest.len() <= LONGEST_STEER);
            self.begin(hook, added.map_or(Value::Null, |rest| context("UserPromptSubmit", &rest)));
        }
        self.next = prompt;
    }

    fn cancel(&mut self) {
        self.cancelled = true;
        let was_waiting = self.next.take().is_some();
        if self.turn.0 == Turn::Running {
            self.acts.push(Act::Keys("\x1b".into()));
        } else if was_waiting || self.turn.0 != Turn::None {
            self.finish(End::Interrupted { restored: self.turn.0 == Turn::Pasted });
        }
    }

    fn decide(&mut self, id: HookId, refusal: Option<&str>) {
        if let Some(hook) = self.asks.remove(&id) {
            self.acts.push(Act::Answer(id, self.reader.decision(&hook, refusal, &mut self.out)));
            self.state.1 = Instant::now();
        }
    }

    fn refuse_typed(&mut self, reason: &str) {
        if let Some((hook, _)) = self.typed.take() {
            self.acts.push(Act::Answer(hook, json!({"decision": "block", "reason": reason})));
            self.note_stopped_prompt();
        }
    }

    fn note_stopped_prompt(&mut self) {
        if self.reader.restores_a_stopped_prompt() {
            self.draft.restored();
        }
    }

    pub fn keys(&mut self, bytes: &[u8]) {
        self.asked_at_last_key = self.asks.keys().next_back().copied().unwrap_or(self.asked_at_last_key);
        self.has_been_ready |= self.state.0 == State::Idle;
        self.draft.feed(bytes, matches!(self.state.0, State::Asking | State::Dialog(_)));
        if bytes.contains(&b'\r') {
            self.screen.forget_words();
        }
    }

    pub fn hook(&mut self, id: HookId, hook: Value) {
        let is_main = hook["agent_id"].is_null();
        if let Some(request) = self.reader.hook(&hook, &mut self.out) {
            self.out.events.push(Event::Permission(Request { id: id.to_string(), ..request }));
            self.asks.insert(id, hook);
            return;
        }
        match string(&hook["hook_event_name"]) {
            "UserPromptSubmit" if is_main => self.submitted(id, string(&hook["prompt"])),
            event @ ("PostToolUse" | "PostToolUseFailure") if is_main => self.after_tools.push((id, event.into())),
            _ => self.acts.push(Act::Answer(id, Value::Null)),
        }
    }

    fn submitted(&mut self, hook: HookId, prompt: &str) {
        if self.turn.0 != Turn::Sent {
            self.draft.sent();
        }
        if self.turn.0 == Turn::None && self.next.is_none() && self.typed.is_none() && !prompt.is_empty() {
            self.typed = Some((hook, prompt.to_owned()));
            return self.out.events.push(Event::Typed { text: prompt.to_owned() });
        }
        self.out.events.push(match self.turn.0 {
            Turn::Sent => Event::Delivered { id: PROMPT.into() },
            _ => Event::Message { id: format!("typed-{hook}"), text: prompt.to_owned() },
        });
        self.begin(hook, Value::Null);
    }

    fn begin(&mut self, hook: HookId, output: Value) {
        self.set_turn(Turn::Running);
        self.reader.begin(&mut self.out);
        self.acts.push(Act::Answer(hook, output));
    }

    /// The engine stopped waiting for a hook: the person answered its dialog, or pressed Escape.
    pub fn hook_gone(&mut self, id: HookId) {
        if self.asks.remove(&id).is_some() {
            self.out.events.push(Event::Answered { id: id.to_string() });
        }
        if let Some((_, words)) = self.typed.take_if(|(hook, _)| *hook == id) {
            self.withdrawn.push(words);
            self.note_stopped_prompt();
        }
    }

    /// Catches up with the engine, and does what has become due. `quiet` is how long it has drawn nothing.
    pub fn look(&mut self, engine: u32, quiet: Duration) {
        let state = self.reader.look(engine, &self.screen, &mut self.out);
        if let Some(state) = state.filter(|state| *state != self.state.0) {
            // claude leaves a hook running when the person answers its dialog first.
            if self.state.0 == State::Asking {
                self.drop_asks(self.asked_at_last_key);
            }
            self.state = (state, Instant::now());
        }
        if self.turn.0 == Turn::Running
            && let Some(end) = self.reader.end(&mut self.out)
        {
            self.finish(end);
        }
        if !self.reader.owes_a_price() {
            mem::take(&mut self.after_tools).into_iter().for_each(|(hook, event)| self.steer(hook, &event));
        }
        self.type_prompt();
        self.has_been_ready |=
            self.state.0 == State::Idle && (self.state.1.elapsed() > FLICKER || !self.draft.is_empty());
        let what = self.obstacle(quiet);
        let is_starting = !self.has_been_ready && self.state.0 != State::Idle;
        let is_needed = self.turn.0 != Turn::None || self.next.is_some() || is_starting;
        let blocks = is_needed && what.is_some();
        if (&what, blocks) != (&self.reported.0, self.reported.1) {
            self.reported = (what.clone(), blocks);
            self.out.events.push(Event::Dialog { what, blocks });
        }
    }

    /// Whether something may fall due with no sign from the engine.
    pub fn is_waiting(&self) -> bool {
        self.turn.0 != Turn::None || self.next.is_some() || self.state.0 == State::Starting
    }

    fn drop_asks(&mut self, up_to: HookId) {
        for (id, _) in self.asks.extract_if(..=up_to, |_, _| true) {
            self.acts.push(Act::Answer(id, Value::Null));
            self.out.events.push(Event::Answered { id: id.to_string() });
        }
    }

    /// A message goes in with a tool's result: typing it in mid-turn could answer a dialog.
    fn steer(&mut self, hook: HookId, event: &str) {
        let mut said = String::new();
        while let Some((id, text)) = self.steers.first().filter(|_| !self.cancelled) {
            if said.len() + text.len() > LONGEST_STEER {
                break;
            }
            said += &format!("A message from the user, sent while you work:\n{text}\n");
            self.out.events.push(Event::Delivered { id: id.clone() });
            self.steers.remove(0);
        }
        self.acts.push(Act::Answer(hook, if said.is_empty() { Value::Null } else { context(event, &said) }));
    }

    fn finish(&mut self, end: End) {
        self.set_turn(Turn::None);
        self.drop_asks(HookId::MAX);
        let (answer, failure) = match end {
            End::Answered(answer) => (answer, None),
            End::Failed(failure) => (None, Some(failure)),
            End::Interrupted { restored } => {
                if restored && self.cancelled && self.draft.is_empty() {
                    self.acts.push(Act::Keys("\x03".into()));
                } else if restored {
                    self.draft.restored();
                }
                (None, (!self.cancelled).then(|| Failure::new(FailureClass::Killed, "interrupted in the pane")))
            }
        };
        // The person got a turn in first, and the supervisor's prompt is still to come.
        if self.next.is_none() {
            self.steers.clear();
            self.out.events.push(Event::TurnEnd { answer, structured: None, failure });
        }
    }

    fn set_turn(&mut self, turn: Turn) {
        self.turn = (turn, Instant::now());
    }
}

/// A hook's output that gives the model `text`, and shows the person its start.
fn context(event: &str, text: &str) -> Value {
    let context = json!({"hookEventName": event, "additionalContext": text});
    json!({"systemMessage": text::one_line(text, 300), "hookSpecificOutput": context})
}
