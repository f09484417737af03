//! Joins opencode's ACP messages with its server's events. Only the events have each response's usage, an error's
//! HTTP status, and a sub-agent's permission requests, which would otherwise wait for ever.

use std::collections::{HashMap, VecDeque};
use std::fs::File;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::server::{EVENT, LOST, Server, is_prompt};
use super::settings::ProjectFiles;
use crate::engine::acp::client::{Client, Message, PROMPT, update_of};
use crate::engine::acp::turn::not_approved;
use crate::engine::acp::{count, items};
use crate::engine::failure::{classify, reset_after};
use crate::engine::rpc::{Incoming, string};
use crate::engine::{Command, Output, Protocol};
use crate::model::{Event, Failure, FailureClass, Request, Spend, ToolKind, Usage};

/// opencode obeys any `Retry-After` in silence. A longer wait than this is depute's to schedule.
const LONGEST_RETRY_WAIT: SignedDuration = SignedDuration::from_secs(60);

pub struct OpencodeProtocol {
    client: Client,
    server: Server,
    project: Option<ProjectFiles>,
    first_start: Option<File>,
    /// Answers that wait for the events before them, which come by another way.
    held: Vec<Message>,
    /// Whether the events have caught up: the server has greeted us, or the session has fallen idle.
    caught_up: bool,
    /// Steering messages that have not been sent.
    steers: Vec<(String, String)>,
    /// The prompts that opencode has not yet stored, with the id of each one that steers.
    unstored: VecDeque<Option<String>>,
    /// The open permission requests, each with its directory.
    asked: HashMap<String, (Request, String)>,
    /// The turn's last model error, which ACP gives without its status.
    error: Option<Failure>,
}

impl OpencodeProtocol {
    pub fn new(client: Client, server: Server, project: ProjectFiles, first_start: Option<File>) -> Self {
        Self {
            client,
            server,
            project: Some(project),
            first_start,
            held: Vec::new(),
            caught_up: false,
            steers: Vec::new(),
            unstored: VecDeque::new(),
            asked: HashMap::new(),
            error: None,
        }
    }

    fn prompt(&mut self, id: Option<String>, text: &str, out: &mut Output) {
        self.caught_up = false;
        self.unstored.push_back(id);
        self.client.prompt(text, out);
    }

    /// A prompt that arrives just as opencode's loop ends is stored but never answered. So one is sent only while
    /// a tool runs, when another response must follow, or after the loop has ended.
    fn steer(&mut self, loop_ended: bool, out: &mut Output) {
        if self.client.is_working() && (loop_ended || self.client.turn.as_ref().is_some_and(|it| it.has_running_tool()))
        {
            for (id, text) in std::mem::take(&mut self.steers) {
                self.prompt(Some(id), &text, out);
            }
        }
    }

    fn release(&mut self, message: Message, out: &mut Output) {
        if let (Incoming::Response { to: PROMPT, result }, Some(turn)) = (&message, &mut self.client.turn) {
            let failed = result.is_err() || turn.failure.is_some();
            if result.is_err() && !turn.cancelled {
                turn.failure = turn.failure.take().or(self.error.take());
            }
            if turn.prompts == 1 && !failed {
                self.steer(true, out);
            }
        }
        self.client.handle(message, out);
    }

    fn event(&mut self, event: &Value, directory: &str, out: &mut Output) {
        let about = &event["properties"];
        let is_ours = about["sessionID"].as_str() == self.client.setup.session.as_deref();
        match (string(&event["type"]), string(&about["status"]["type"])) {
            ("server.connected", _) => self.caught_up = true,
            ("session.status", "idle") if is_ours => self.caught_up = true,
            ("session.status", "busy") if is_ours => {
                self.caught_up = false;
                // A cancel does nothing if it comes before the loop has started.
                if !self.client.is_working() {
                    self.client.cancel(out);
                }
            }
            ("session.status", "retry") => self.retrying(&about["status"], out),
            ("session.error", _) if is_ours => self.error = model_error(&about["error"]),
            ("permission.asked", _) if self.client.is_working() => {
                let request = request(about);
                self.asked.insert(request.id.clone(), (request.clone(), directory.into()));
                out.events.push(Event::Permission(request));
            }
            ("message.part.updated", _) if is_prompt(&about["part"]) && is_ours => {
                self.client.recorded(out);
                out.events.extend(self.unstored.pop_front().flatten().map(|id| Event::Delivered { id }));
            }
            ("message.part.updated", _) if about["part"]["type"] == "step-finish" => {
                out.events.push(Event::Usage(spend(&about["part"])));
                if is_ours && about["part"]["reason"] == "length" {
                    out.events.push(Event::Warning { text: "a reply was cut off at the model's token limit".into() });
                }
            }
            _ => {}
        }
    }

    fn retrying(&mut self, status: &Value, out: &mut Output) {
        let message = string(&status["message"]);
        out.note(&format!("retry {}: {message}", status["attempt"]));
        let next = status["next"].as_i64().and_then(|time| Timestamp::from_millisecond(time).ok());
        if next.is_some_and(|next| next.duration_since(Timestamp::now()) > LONGEST_RETRY_WAIT) {
            let failure = classify(Some(429), message);
            let resets_at = next.filter(|_| failure.class == FailureClass::RateLimit);
            if let Some(turn) = &mut self.client.turn {
                turn.failure = Some(Failure { resets_at, ..failure });
            }
            self.client.cancel(out);
        }
    }

    /// With the server gone spend is unseen, so the turn cannot go on.
    fn lost(&mut self, why: &str, out: &mut Output) {
        let failure = Failure::new(FailureClass::Crash, format!("lost touch with opencode's server: {why}"));
        self.client.cancel(out);
        if let Some(mut turn) = self.client.turn.take() {
            turn.failure = turn.failure.or(Some(failure));
            turn.end(out);
        } else if !std::mem::take(&mut self.held).is_empty() {
            out.fail(failure);
        }
    }

    fn restore_project(&mut self) {
        self.project.take().inspect(ProjectFiles::restore);
    }
}

impl Protocol for OpencodeProtocol {
    fn open(&mut self, out: &mut Output) {
        self.client.open(out);
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        match command {
            Command::Prompt(text) => {
                self.restore_project();
                self.first_start = None;
                (self.steers, self.unstored, self.error) = Default::default();
                self.prompt(None, &text, out);
            }
            Command::Steer { id, text } => {
                self.steers.push((id, text));
                self.steer(false, out);
            }
            Command::Cancel => self.client.cancel(out),
            Command::Decide { id, allow, reason } => {
                let Some((request, directory)) = self.asked.remove(&id) else { return };
                out.events.extend((!allow).then(|| not_approved(&request)));
                let mut decision = json!({"reply": if allow { "once" } else { "reject" }});
                if let Some(reason) = reason {
                    decision["message"] = reason.into();
                }
                self.server.decide(&id, &directory, decision);
            }
        }
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        let Some(message) = self.client.parse(line) else { return };
        match &message {
            Incoming::Notification { method, params } if method == EVENT => {
                self.event(&params["payload"], string(&params["directory"]), out)
            }
            Incoming::Notification { method, params } if method == LOST => self.lost(string(params), out),
            Incoming::Response { to: "initialize", result: Ok(_) } => {
                self.server.subscribe();
                self.held.push(message);
            }
            // An error with no name never reached the loop, so no events are on their way.
            Incoming::Response { to: PROMPT, result: Err(error) } if error.data["errorName"].is_null() => {
                self.release(message, out)
            }
            Incoming::Response { to: PROMPT, .. } => self.held.push(message),
            // The events have both of these.
            Incoming::Request { method, .. } if method == "session/request_permission" => {}
            _ if update_of(&message, "usage_update").is_some() => {}
            _ => {
                self.client.handle(message, out);
                self.steer(false, out);
            }
        }
        if self.caught_up {
            std::mem::take(&mut self.held).into_iter().for_each(|message| self.release(message, out));
        }
    }

    fn exited(&mut self, stderr: &str, out: &mut Output) -> Option<Failure> {
        self.restore_project();
        self.client.exited(stderr, out)
    }
}

fn spend(step: &Value) -> Spend {
    let tokens = &step["tokens"];
    let input = count(&tokens["input"]).saturating_add(count(&tokens["cache"]["write"]));
    let output = count(&tokens["output"]).saturating_add(count(&tokens["reasoning"]));
    let usage = Usage::new(input, count(&tokens["cache"]["read"]), output);
    // A model that opencode has no price for is said to cost 0.
    Spend { usage, cost_usd: step["cost"].as_f64().filter(|cost| *cost > 0.0 || usage.total_tokens == 0), responses: 1 }
}

fn model_error(error: &Value) -> Option<Failure> {
    let data = &error["data"];
    let mut failure = classify(Some(data["statusCode"].as_u64()?), string(&data["message"]));
    if failure.class == FailureClass::RateLimit {
        let wait = string(&data["responseHeaders"]["retry-after"]).parse().ok();
        failure.resets_at = wait.and_then(reset_after).or(failure.resets_at);
    }
    Some(failure)
}

fn request(asked: &Value) -> Request {
    let tool = string(&asked["permission"]);
    let kind = match tool {
        "read" | "glob" | "grep" | "list" => ToolKind::Read,
        "edit" => ToolKind::Edit,
        "bash" => ToolKind::Execute,
        _ => ToolKind::Other,
    };
    let patterns = || items(&asked["patterns"]).iter().map(string).collect::<Vec<_>>().join("\n");
    let named = ["command", "filepath"].iter().find_map(|key| asked["metadata"][key].as_str());
    Request {
        id: string(&asked["id"]).into(),
        tool: tool.into(),
        kind,
        detail: named.map_or_else(patterns, String::from),
    }
}
