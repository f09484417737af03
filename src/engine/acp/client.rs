//! A client for version 1 of the Agent Client Protocol that needs only its required methods.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::items;
use super::setup::{self, Setup, failure_of, hopeless};
use super::turn::{Turn, not_approved};
use crate::engine::failure::from_stderr;
use crate::engine::rpc::{self, Incoming, Rpc, RpcError, string};
use crate::engine::{Command, Launch, Output, Protocol};
use crate::model::{Event, Failure, FailureClass, Request, Spend, text};

pub const PROMPT: &str = "session/prompt";

/// A response carries the method that it answers.
pub type Message = Incoming<&'static str>;

pub struct Client {
    pub setup: Setup,
    pub turn: Option<Turn>,
    pub steerable: bool,
    /// Goes ahead of each prompt until one is on record. At first it is the system prompt, which ACP has no place for.
    pub preamble: Option<String>,
    /// Whether a denial's reason, which ACP has no place for either, is sent as a prompt.
    pub prompts_with_reasons: bool,
    rpc: Rpc<&'static str>,
    /// Whether `Session` has been reported.
    on_record: bool,
    /// The session's running cost. It is unknown in a loaded one until the agent says.
    cost_usd: Option<f64>,
    asked: BTreeMap<String, Asked>,
    /// What to say once the prompt that was cancelled to say it has been answered.
    interjection: Option<String>,
}

struct Asked {
    id: Value,
    options: Value,
    request: Request,
}

impl Client {
    pub fn new(launch: &Launch<'_>) -> Self {
        let is_new = launch.resume.is_none();
        Self {
            setup: Setup::new(launch),
            turn: None,
            steerable: false,
            preamble: launch.system_prompt.filter(|_| is_new).map(String::from),
            prompts_with_reasons: launch.ask,
            rpc: Rpc::default(),
            on_record: false,
            cost_usd: is_new.then_some(0.0),
            asked: BTreeMap::new(),
            interjection: None,
        }
    }

    pub fn parse(&mut self, line: &[u8]) -> Option<Message> {
        self.rpc.parse(line)
    }

    pub fn handle(&mut self, message: Message, out: &mut Output) {
        match message {
            Incoming::Response { to: PROMPT, result } => self.answered(result, out),
            Incoming::Response { to, result } => match self.setup.next(to, result) {
                Ok(Some(request)) => self.request(request, out),
                Ok(None) => {
                    out.events.push(Event::Ready { resumable: self.setup.resumable, steerable: self.steerable })
                }
                Err(failure) => out.fail(failure),
            },
            Incoming::Request { id, method, params } if method == "session/request_permission" => {
                self.ask(id, &params, out)
            }
            Incoming::Request { id, method, .. } => rpc::reply_unknown(&id, &method, out),
            Incoming::Notification { method, params } if method == "session/update" => self.update(&params, out),
            Incoming::Notification { .. } => {}
        }
    }

    /// Starts a turn, or adds to the current one, which then ends when every prompt has been answered.
    pub fn prompt(&mut self, text: &str, out: &mut Output) {
        let blocks: Vec<Value> = self.preamble.as_deref().into_iter().chain([text]).map(block).collect();
        self.send_prompt(blocks, out);
    }

    pub fn send_prompt(&mut self, blocks: Vec<Value>, out: &mut Output) {
        self.turn.get_or_insert_default().prompts += 1;
        self.request((PROMPT, json!({"sessionId": self.setup.session, "prompt": blocks})), out);
    }

    pub fn cancel(&mut self, out: &mut Output) {
        let Some(turn) = &mut self.turn else { return };
        turn.cancelled = true;
        self.interjection = None;
        rpc::notify("session/cancel", json!({"sessionId": self.setup.session}), out);
        std::mem::take(&mut self.asked).values().for_each(|asked| reply_cancelled(&asked.id, out));
    }

    pub fn is_working(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| !turn.cancelled)
    }

    /// Reports the conversation, now that it is known to hold the task. Resuming it sooner would lose the task.
    pub fn recorded(&mut self, out: &mut Output) {
        self.preamble = None;
        if let (false, Some(id)) = (std::mem::replace(&mut self.on_record, true), self.setup.session.clone()) {
            out.events.push(Event::Session { id, model: self.setup.model.clone() });
        }
    }

    fn request(&mut self, (method, params): setup::Request, out: &mut Output) {
        self.rpc.request(method, method, params, out);
    }

    fn update(&mut self, params: &Value, out: &mut Output) {
        let update = &params["update"];
        let kind = string(&update["sessionUpdate"]);
        if params["sessionId"].as_str().is_some_and(|id| Some(id) != self.setup.session.as_deref()) {
            return;
        }
        if kind == "usage_update" {
            return self.cost(&update["cost"], out);
        }
        if self.turn.is_some() && matches!(kind, "agent_message_chunk" | "tool_call" | "tool_call_update") {
            self.recorded(out);
        }
        // Outside a turn, this is the history that a load replays.
        match (&mut self.turn, kind) {
            (Some(turn), "agent_message_chunk") => turn.chunk(update, out),
            (Some(turn), "tool_call" | "tool_call_update") => turn.tool(update, out),
            _ => {}
        }
    }

    fn cost(&mut self, cost: &Value, out: &mut Output) {
        let Some(total) = cost["amount"].as_f64().filter(|_| cost["currency"] == "USD") else { return };
        let before = self.cost_usd.replace(total);
        if let Some(before) = before.filter(|before| *before < total && self.turn.is_some()) {
            out.events.push(Event::Usage(Spend { cost_usd: Some(total - before), ..Spend::default() }));
        }
    }

    fn ask(&mut self, id: Value, params: &Value, out: &mut Output) {
        let Some(turn) = self.turn.as_mut().filter(|turn| !turn.cancelled) else { return reply_cancelled(&id, out) };
        let request = turn.request(id.to_string(), &params["toolCall"], out);
        let asked = Asked { id, options: params["options"].clone(), request: request.clone() };
        self.asked.insert(request.id.clone(), asked);
        self.recorded(out);
        out.events.push(Event::Permission(request));
    }

    fn decide(&mut self, id: &str, allow: bool, reason: Option<String>, out: &mut Output) {
        let Some(asked) = self.asked.remove(id) else { return };
        out.events.extend((!allow).then(|| not_approved(&asked.request)));
        if let Some(reason) = reason.as_ref().filter(|_| !allow && self.prompts_with_reasons) {
            self.cancel(out);
            let call = text::one_line(&asked.request.detail, 200);
            self.interjection = Some(format!("Your tool call ({call}) was denied: {reason}\nCarry on."));
        }
        let kinds = if allow { ["allow_once", "allow_always"] } else { ["reject_once", "reject_always"] };
        match kinds.iter().find_map(|kind| items(&asked.options).iter().find(|option| option["kind"] == *kind)) {
            Some(option) => {
                let outcome = json!({"outcome": "selected", "optionId": option["optionId"]});
                rpc::reply(&asked.id, json!({"outcome": outcome, "_meta": {"reason": reason}}), out);
            }
            None => reply_cancelled(&asked.id, out),
        }
    }

    fn answered(&mut self, result: Result<Value, RpcError>, out: &mut Output) {
        let Some(mut turn) = self.turn.take() else { return };
        turn.prompts -= 1;
        if !turn.cancelled && turn.failure.is_none() {
            turn.failure = result.map_or_else(|error| Some(failure_of(&error)), |it| cut_short(&it["stopReason"]));
        }
        if turn.prompts > 0 {
            self.turn = Some(turn);
        } else if let Some(text) = self.interjection.take() {
            turn.settle(out);
            turn.cancelled = false;
            self.turn = Some(turn);
            self.prompt(&text, out);
        } else {
            self.asked.clear();
            turn.end(out);
        }
    }
}

impl Protocol for Client {
    fn open(&mut self, out: &mut Output) {
        self.request(Setup::first(), out);
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        match command {
            Command::Prompt(text) => self.prompt(&text, out),
            Command::Steer { .. } => {}
            Command::Cancel => self.cancel(out),
            Command::Decide { id, allow, reason } => self.decide(&id, allow, reason, out),
        }
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        if let Some(message) = self.parse(line) {
            self.handle(message, out);
        }
    }

    fn exited(&mut self, stderr: &str, out: &mut Output) -> Option<Failure> {
        if let Some(turn) = &mut self.turn {
            turn.settle(out);
        }
        if !self.setup.has_spoken && stderr.contains("--help") {
            return Some(hopeless("the engine rejected its arguments and printed its help"));
        }
        self.turn.take().and_then(|turn| turn.failure).or_else(|| from_stderr(stderr))
    }
}

/// The `update` of a `session/update`, if it is of this kind.
pub fn update_of<'a>(message: &'a Message, kind: &str) -> Option<&'a Value> {
    let Incoming::Notification { params, .. } = message else { return None };
    Some(&params["update"]).filter(|update| update["sessionUpdate"] == kind)
}

/// Agents take a prompt that starts with one of these signs for a command of their own.
fn block(text: &str) -> Value {
    let is_command =
        text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}').starts_with(['/', '$', '!']);
    json!({"type": "text", "text": if is_command { format!("Message:\n{text}") } else { text.into() }})
}

fn reply_cancelled(id: &Value, out: &mut Output) {
    rpc::reply(id, json!({"outcome": {"outcome": "cancelled"}}), out);
}

fn cut_short(stop_reason: &Value) -> Option<Failure> {
    let why = match string(stop_reason) {
        "max_tokens" => "the model reached its token limit",
        "max_turn_requests" => "the agent reached its own limit on model requests, or found itself in a loop",
        "refusal" => "the model refused to go on",
        "cancelled" => "the agent cancelled its own turn",
        _ => return None,
    };
    Some(Failure::new(FailureClass::EngineError, format!("{why} (stop reason {})", string(stop_reason))))
}
