//! One claude process's conversation.

use std::mem;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::spend::{self, Spending};
use super::tools::{Tools, text_of};
use crate::engine::rpc::{self, items, string, take};
use crate::engine::{Command, Launch, Output, Protocol, failure};
use crate::model::{Event, Failure, FailureClass};

/// A longer wait for a rate limit is the supervisor's, which can pause the account or fall back.
const LONGEST_RETRY_WAIT_MS: f64 = 60_000.0;

pub struct StreamJson {
    initialize: Value,
    resume: Option<String>,
    ready: bool,
    prompted: bool,
    /// The model that the last `Session` named.
    model: Option<String>,
    turn: Option<Turn>,
    /// depute ended a turn before claude did, so the next result is not news.
    abandoned: bool,
    /// When the plan's limit that is in force lifts.
    limit_resets_at: Option<Timestamp>,
    tools: Tools,
    spending: Spending,
}

/// A message that comes during claude's last reply gets a result of its own, so a turn can span several.
#[derive(Default)]
struct Turn {
    /// The prompt's uuid, until claude starts on it.
    prompt: Option<String>,
    /// The uuid and depute's id of each message that claude has not started on.
    queued: Vec<(String, String)>,
    working: bool,
    cancelled: bool,
    /// The model request that claude is retrying.
    trouble: Option<Failure>,
    /// The latest result's `TurnEnd`.
    end: Option<Event>,
}

impl StreamJson {
    pub fn new(launch: &Launch<'_>) -> Self {
        Self {
            initialize: super::launch::initialize(launch),
            resume: launch.resume.map(String::from),
            ready: false,
            prompted: false,
            model: None,
            turn: None,
            abandoned: false,
            limit_resets_at: None,
            tools: Tools::default(),
            spending: Spending::default(),
        }
    }

    fn become_ready(&mut self, out: &mut Output) {
        if !mem::replace(&mut self.ready, true) {
            out.events.push(Event::Ready { resumable: true, steerable: true });
        }
    }

    fn control_response(&mut self, response: &Value, out: &mut Output) {
        let answer = &response["response"];
        match string(&response["request_id"]) {
            "initialize" if response["subtype"] == "error" => {
                let reason = format!("claude refused to start: {}", string(&response["error"]));
                out.fail(Failure::new(FailureClass::EngineError, reason).permanent());
            }
            "initialize" => {
                self.spending = Spending::new(&answer["account"]);
                if answer["account"] == json!({"tokenSource": "none", "apiProvider": "firstParty"}) {
                    let text = "claude is not logged in: run `claude auth login`, or set ANTHROPIC_API_KEY".into();
                    out.events.push(Event::Warning { text });
                }
                if self.resume.is_some() { self.spending.ask(out) } else { self.become_ready(out) }
            }
            spend::REQUEST_ID => {
                self.spending.answer(answer, self.prompted, out);
                self.become_ready(out);
            }
            _ => {}
        }
    }

    fn control_request(&mut self, id: &str, request: &Value, out: &mut Output) {
        if request["subtype"] == "can_use_tool" {
            return self.tools.ask(id, request, out);
        }
        let response = json!({"subtype": "error", "request_id": id, "error": "depute does not serve this request"});
        out.send(&json!({"type": "control_response", "response": response}));
    }

    fn lifecycle(&mut self, uuid: &str, state: &str, out: &mut Output) {
        let Some(turn) = self.turn.as_mut().filter(|_| state != "queued") else { return };
        let is_prompt = turn.prompt.take_if(|prompt| prompt == uuid).is_some();
        let message = turn.queued.iter().position(|(queued, _)| queued == uuid).map(|at| turn.queued.remove(at));
        if state == "started" && (is_prompt || message.is_some()) {
            turn.working = true;
            out.events.extend(message.map(|(_, id)| Event::Delivered { id }));
        }
        self.end_if_idle(out);
    }

    fn end_if_idle(&mut self, out: &mut Output) {
        let Some(turn) = self.turn.take_if(|turn| turn.prompt.is_none() && turn.queued.is_empty() && !turn.working)
        else {
            return;
        };
        let dropped = || Failure::new(FailureClass::EngineError, "claude dropped the prompt");
        let failure = (!turn.cancelled).then(dropped);
        out.events.push(turn.end.unwrap_or(Event::TurnEnd { answer: None, structured: None, failure }));
    }

    fn system(&mut self, event: &Value, out: &mut Output) {
        match string(&event["subtype"]) {
            "init" if self.model.is_none() => self.session(event, string(&event["model"]), out),
            "api_retry" => self.retry(event, out),
            "permission_denied" => self.tools.refuse(string(&event["tool_use_id"])),
            "compact_boundary" => out.note("claude compacted the conversation"),
            "model_fallback" => out.events.push(Event::Warning { text: "claude fell back to another model".into() }),
            _ => {}
        }
    }

    fn session(&mut self, event: &Value, model: &str, out: &mut Output) {
        let Some(id) = event["session_id"].as_str().filter(|_| self.model.as_deref() != Some(model)) else { return };
        if let Some(wanted) = self.resume.as_deref().filter(|wanted| *wanted != id) {
            return self.abandon(failure::unknown_conversation(wanted, &format!("claude opened {id} instead")), out);
        }
        self.model = Some(model.to_owned());
        out.events.push(Event::Session { id: id.to_owned(), model: self.model.clone().filter(|it| !it.is_empty()) });
    }

    /// Left alone, claude tries a bad key ten times over three minutes. One retry lets it refresh a login.
    fn retry(&mut self, event: &Value, out: &mut Output) {
        let mut trouble = self.classify(event["error_status"].as_u64(), string(&event["error"]));
        out.note(&format!("claude retries a model request (attempt {}): {}", event["attempt"], trouble.reason));
        let wait_ms = event["retry_delay_ms"].as_f64().unwrap_or(0.0);
        let is_hopeless = match trouble.class {
            FailureClass::Auth => event["attempt"].as_u64() > Some(1),
            FailureClass::RateLimit if wait_ms > LONGEST_RETRY_WAIT_MS => {
                trouble.resets_at = trouble.resets_at.or(failure::reset_after(wait_ms / 1000.0));
                true
            }
            _ => false,
        };
        match &mut self.turn {
            Some(turn) if is_hopeless && turn.queued.is_empty() => self.abandon(trouble, out),
            Some(turn) => turn.trouble = Some(trouble),
            None => {}
        }
    }

    /// Ends the turn without waiting for claude, which may be asleep.
    fn abandon(&mut self, failure: Failure, out: &mut Output) {
        if self.turn.take().is_some() {
            self.abandoned = true;
            interrupt(out);
            out.fail(failure);
        }
    }

    fn classify(&self, status: Option<u64>, message: &str) -> Failure {
        let failure = failure::classify(status, message);
        let limit = self.limit_resets_at.filter(|_| failure.class == FailureClass::RateLimit);
        Failure { resets_at: limit.or(failure.resets_at), ..failure }
    }

    fn assistant(&mut self, event: &Value, out: &mut Output) {
        let (message, is_main) = (&event["message"], event["parent_tool_use_id"].is_null());
        if message["model"] == "<synthetic>" || event["is_api_error_message"] == true {
            let text = text_of(&message["content"]);
            out.note(&text);
            let trouble = self.classify(event["api_error_status"].as_u64(), &text);
            let is_limit = event["error"].is_string() && trouble.class == FailureClass::RateLimit;
            if is_main && is_limit && self.turn.as_ref().is_some_and(|turn| turn.queued.is_empty()) {
                self.abandon(trouble, out);
            }
            return;
        }
        if let Some(turn) = &mut self.turn {
            turn.trouble = None;
        }
        if let Some(model) = message["model"].as_str().filter(|_| is_main) {
            self.session(event, model, out);
        }
        for block in items(&message["content"]) {
            match string(&block["type"]) {
                "text" if is_main => out.events.push(Event::Text { text: string(&block["text"]).to_owned() }),
                "tool_use" => self.tools.start(block, out),
                _ => {}
            }
        }
        self.spending.message(message, out);
    }

    fn result(&mut self, mut result: Value, out: &mut Output) {
        self.spending.cut_short(out);
        if self.prompted {
            self.spending.result(&result, out);
        }
        if mem::take(&mut self.abandoned) {
            return;
        }
        let failure = (result["is_error"] == true).then(|| self.failure_in(&result));
        if !self.ready {
            return failure.into_iter().for_each(|failure| out.fail(failure));
        }
        let Some(turn) = &mut self.turn else { return };
        // claude can finish a turn of its own, about a task's end, while the prompt waits.
        if turn.prompt.is_some() && result["origin"]["kind"] == "task-notification" {
            return;
        }
        let answer = result["result"].as_str().filter(|text| failure.is_none() && !text.is_empty()).map(String::from);
        let structured = Some(take(&mut result, "structured_output")).filter(|value| !value.is_null());
        let is_aborted = turn.cancelled && string(&result["terminal_reason"]).starts_with("aborted");
        let failure = if is_aborted { turn.trouble.take() } else { failure };
        (turn.prompt, turn.working) = (None, false);
        turn.end = Some(Event::TurnEnd { answer, structured, failure });
        self.end_if_idle(out);
    }

    /// A failed request has the subtype `success`, so the subtype only tells claude's own limits apart.
    fn failure_in(&self, result: &Value) -> Failure {
        let errors = items(&result["errors"]).iter().chain([&result["result"]]).filter_map(Value::as_str);
        let said = errors.collect::<Vec<_>>().join("; ");
        let subtype = string(&result["subtype"]);
        let message = if said.is_empty() { subtype } else { &said };
        match (subtype, &self.resume) {
            (_, Some(id)) if !self.ready => failure::unknown_conversation(id, message),
            ("error_max_turns" | "error_max_budget_usd", _) => Failure::new(FailureClass::Budget, message),
            ("error_max_structured_output_retries", _) => Failure::new(FailureClass::Schema, message),
            _ => self.classify(result["api_error_status"].as_u64(), message),
        }
    }
}

impl Protocol for StreamJson {
    fn open(&mut self, out: &mut Output) {
        out.send(&json!({"type": "control_request", "request_id": "initialize", "request": self.initialize.take()}));
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        match (command, &mut self.turn) {
            (Command::Prompt(text), _) => {
                self.prompted = true;
                self.turn = Some(Turn { prompt: Some(say(&text, out)), ..Turn::default() });
            }
            (Command::Steer { id, text }, Some(turn)) if !turn.cancelled => turn.queued.push((say(&text, out), id)),
            (Command::Cancel, Some(turn)) => {
                turn.cancelled = true;
                interrupt(out);
            }
            (Command::Decide { id, allow, reason }, _) => self.tools.decide(&id, allow, reason, out),
            (Command::Steer { .. } | Command::Cancel, _) => {}
        }
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        let Some(event) = rpc::object(line) else { return };
        match string(&event["type"]) {
            "stream_event" if event["parent_tool_use_id"].is_null() => self.spending.stream_event(&event["event"], out),
            "assistant" => self.assistant(&event, out),
            "user" => items(&event["message"]["content"]).iter().for_each(|block| self.tools.end(block, out)),
            "system" => self.system(&event, out),
            "command_lifecycle" => self.lifecycle(string(&event["command_uuid"]), string(&event["state"]), out),
            "control_request" => self.control_request(string(&event["request_id"]), &event["request"], out),
            "control_response" => self.control_response(&event["response"], out),
            "rate_limit_event" => {
                let limit = &event["rate_limit_info"];
                let resets_at = limit["resetsAt"].as_i64().filter(|_| limit["status"] == "rejected");
                self.limit_resets_at = resets_at.and_then(failure::reset_at);
            }
            "result" => self.result(event, out),
            _ => {}
        }
    }

    fn exited(&mut self, stderr: &str, out: &mut Output) -> Option<Failure> {
        self.spending.cut_short(out);
        let forgotten = stderr.lines().find(|line| line.starts_with("No conversation found"));
        (self.resume.as_deref().zip(forgotten).map(|(id, line)| failure::unknown_conversation(id, line)))
            .or_else(|| self.turn.take()?.trouble)
            .or_else(|| failure::from_stderr(stderr))
    }
}

/// Sends a user message and returns its uuid. `client_composed` keeps `/clear` and `@file` plain text.
fn say(text: &str, out: &mut Output) -> String {
    let uuid = uuid::Uuid::new_v4().to_string();
    let message = json!({"role": "user", "content": text});
    out.send(&json!({"type": "user", "uuid": uuid, "client_composed": true, "message": message}));
    uuid
}

fn interrupt(out: &mut Output) {
    let request = json!({"subtype": "interrupt", "cancel_queued": true});
    out.send(&json!({"type": "control_request", "request_id": "interrupt", "request": request}));
}
