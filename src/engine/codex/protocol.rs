//! One `codex app-server` process's conversation.

use std::mem;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::spend::{ROLLOUT_GREW, Spending};
use super::strict;
use super::thread::{Settings, input};
use super::tools::Tools;
use crate::engine::rpc::{self, Incoming, Rpc, RpcError, string};
use crate::engine::{Command, Launch, Output, Protocol, failure};
use crate::model::{Event, Failure, FailureClass};

const INVALID_PARAMS: i64 = -32602;

pub struct AppServer {
    settings: Settings,
    side: Arc<dyn Fn(Vec<u8>) + Send + Sync>,
    rpc: Rpc<Call>,
    /// Empty until the thread is open. Sub-agents' events come on the same stream under other ids.
    thread: String,
    model: Option<String>,
    announced: bool,
    turn: Option<Turn>,
    /// The id of the last turn that this process started.
    last_turn: Option<String>,
    /// When the usage limits that are used up will all have lifted.
    limit_resets_at: Option<Timestamp>,
    tools: Tools,
    spending: Spending,
}

enum Call {
    Initialize,
    Account,
    Config,
    Thread,
    Turn,
    /// An error only means that the turn was over.
    Other,
}

#[derive(Default)]
struct Turn {
    id: Option<String>,
    /// Commands that came before the id that they need.
    early: Vec<Command>,
    undelivered: Vec<String>,
    cancelled: bool,
    answer: Option<String>,
    answer_continues: bool,
    /// The model request that codex is retrying.
    trouble: Option<Failure>,
}

impl AppServer {
    pub fn new(launch: &Launch<'_>) -> Self {
        Self {
            settings: Settings::new(launch),
            side: launch.side.clone(),
            rpc: Rpc::default(),
            thread: String::new(),
            model: None,
            announced: false,
            turn: None,
            last_turn: None,
            limit_resets_at: None,
            tools: Tools::default(),
            spending: Spending::default(),
        }
    }

    fn response(&mut self, to: Call, result: Result<Value, RpcError>, out: &mut Output) {
        match (to, result) {
            (Call::Other, _) => {}
            (Call::Initialize, Ok(_)) => {
                rpc::notify("initialized", json!({}), out);
                self.rpc.request(Call::Account, "account/read", json!({}), out);
            }
            // Without this, codex would send a request that cannot succeed, six times.
            (Call::Account, Ok(found)) if found["requiresOpenaiAuth"] == true && found["account"].is_null() => {
                let reason = "codex is not logged in: run `codex login`, or pipe a key to `codex login --with-api-key`";
                out.fail(Failure::new(FailureClass::Auth, reason));
            }
            (Call::Account, _) => {
                self.rpc.request(Call::Config, "config/read", json!({"cwd": self.settings.workdir}), out);
            }
            (Call::Config, Ok(read)) => {
                let (method, params) = self.settings.open(&read["config"]);
                self.rpc.request(Call::Thread, method, params, out);
            }
            (Call::Thread, Ok(opened)) => self.opened(&opened, out),
            (Call::Turn, Ok(started)) => self.started(&started["turn"], out),
            (Call::Thread, Err(error)) if self.settings.resume.is_some() => {
                let lost = failure::unknown_conversation(self.settings.resume.as_deref().unwrap_or(""), &error.message);
                // The other writer may be a process of this run that is still on its way out.
                out.fail(Failure { permanent: !error.message.contains("active writer"), ..lost });
            }
            (_, Err(error)) => {
                self.turn = None;
                let refusal = Failure::new(FailureClass::EngineError, format!("codex refused: {}", error.message));
                out.fail(Failure { permanent: error.code == INVALID_PARAMS, ..refusal });
            }
        }
    }

    fn opened(&mut self, opened: &Value, out: &mut Output) {
        let id = string(&opened["thread"]["id"]);
        if let Some(wanted) = self.settings.resume.as_deref().filter(|wanted| *wanted != id) {
            return out.fail(failure::unknown_conversation(wanted, &format!("codex opened {id} instead")));
        }
        self.thread = id.to_owned();
        self.model = opened["model"].as_str().map(String::from);
        if let Some(rollout) = opened["thread"]["path"].as_str() {
            self.spending.watch(rollout.into(), self.side.clone());
        }
        out.events.push(Event::Ready { resumable: true, steerable: true });
    }

    /// The answer to `turn/start` and the `turn/started` notification come in either order.
    fn started(&mut self, started: &Value, out: &mut Output) {
        let id = started["id"].as_str().filter(|id| self.last_turn.as_deref() != Some(id));
        let Some((turn, id)) = self.turn.as_mut().filter(|turn| turn.id.is_none()).zip(id) else { return };
        turn.id = Some(id.to_owned());
        self.last_turn = turn.id.clone();
        mem::take(&mut turn.early).into_iter().for_each(|command| self.command(command, out));
    }

    fn notification(&mut self, method: &str, params: &Value, out: &mut Output) {
        let is_main = params["threadId"] == self.thread.as_str();
        let turn_id = params["turnId"].as_str().or(params["turn"]["id"].as_str());
        let is_current = is_main && self.turn.as_ref().is_some_and(|turn| turn.id.as_deref() == turn_id);
        match method {
            "turn/started" if is_main => self.started(&params["turn"], out),
            "item/started" => {
                self.tools.start(&params["item"], out);
                self.spending.set_tool_running(self.tools.any_running());
            }
            "item/completed" => {
                self.tools.end(&params["item"], out);
                self.spending.set_tool_running(self.tools.any_running());
                if is_current {
                    self.item(&params["item"], out);
                }
            }
            "thread/tokenUsage/updated" => self.spending.update(params, is_main, self.last_turn.is_some(), out),
            ROLLOUT_GREW => self.spending.read_rollout(out),
            "account/rateLimits/updated" => {
                let windows = ["primary", "secondary"].map(|name| &params["rateLimits"][name]);
                let used_up = windows.into_iter().filter(|window| window["usedPercent"].as_f64() >= Some(100.0));
                self.limit_resets_at = used_up.filter_map(|it| failure::reset_at(it["resetsAt"].as_i64()?)).max();
            }
            "model/rerouted" if is_main => {
                self.model = params["toModel"].as_str().map(String::from);
                self.announce(out);
            }
            "warning" => out.note(string(&params["message"])),
            "error" if is_current => self.error(params, out),
            "turn/completed" if is_current => {
                let turn = &params["turn"];
                let failure = match string(&turn["status"]) {
                    "completed" => None,
                    "interrupted" if self.turn.as_ref().is_some_and(|turn| turn.cancelled) => None,
                    "interrupted" => Some(Failure::new(FailureClass::EngineError, "codex interrupted the turn")),
                    _ => Some(self.classify(&turn["error"])),
                };
                self.end_turn(failure, out);
            }
            _ => {}
        }
    }

    fn announce(&mut self, out: &mut Output) {
        self.announced = true;
        out.events.push(Event::Session { id: self.thread.clone(), model: self.model.clone() });
    }

    fn item(&mut self, item: &Value, out: &mut Output) {
        let Some(turn) = &mut self.turn else { return };
        turn.trouble = None;
        match string(&item["type"]) {
            // A thread is not on disk until it has a message.
            "userMessage" if !self.announced => self.announce(out),
            "userMessage" => {
                let at = turn.undelivered.iter().position(|id| item["clientId"] == id.as_str());
                out.events.extend(at.map(|at| Event::Delivered { id: turn.undelivered.remove(at) }));
            }
            "agentMessage" if !string(&item["text"]).is_empty() => {
                let text = string(&item["text"]);
                let continues = mem::replace(&mut turn.answer_continues, item["phase"] == "partial_answer");
                let before = turn.answer.take().filter(|_| continues);
                turn.answer = Some(before.map_or_else(|| text.to_owned(), |before| before + "\n\n" + text));
                out.events.push(Event::Text { text: text.to_owned() });
            }
            "contextCompaction" => out.note("codex compacted the conversation"),
            _ => {}
        }
    }

    fn error(&mut self, params: &Value, out: &mut Output) {
        let trouble = self.classify(&params["error"]);
        if params["willRetry"] == true {
            out.note(&format!("codex retries a model request: {}", trouble.reason));
        } else if trouble.class == FailureClass::RateLimit {
            // An engine at its limit may never say that the turn is over.
            return self.end_turn(Some(trouble), out);
        }
        self.turn.iter_mut().for_each(|turn| turn.trouble = Some(trouble.clone()));
    }

    fn classify(&self, error: &Value) -> Failure {
        let info = &error["codexErrorInfo"];
        let status = info.as_object().and_then(|info| info.values().next()?["httpStatusCode"].as_u64());
        let said: Vec<&str> = ["message", "additionalDetails"].iter().filter_map(|key| error[key].as_str()).collect();
        let mut failure = failure::classify(status, &said.join(": "));
        failure.class = match string(info) {
            "unauthorized" => FailureClass::Auth,
            "sessionBudgetExceeded" => FailureClass::Budget,
            "serverOverloaded" | "internalServerError" | "contextWindowExceeded" => FailureClass::EngineError,
            name if name.ends_with("LimitExceeded") => FailureClass::RateLimit,
            _ => failure.class,
        };
        let resets_at = self.limit_resets_at.or(failure.resets_at);
        Failure { resets_at: resets_at.filter(|_| failure.class == FailureClass::RateLimit), ..failure }
    }

    fn end_turn(&mut self, failure: Option<Failure>, out: &mut Output) {
        let Some(Turn { mut answer, cancelled, trouble, .. }) = self.turn.take() else { return };
        if cancelled {
            // An interrupt leaves the command running.
            self.rpc.request(Call::Other, "thread/backgroundTerminals/clean", json!({"threadId": self.thread}), out);
        }
        self.tools.end_all(out);
        self.spending.set_tool_running(false);
        self.spending.read_rollout(out);
        let structured = self.settings.schema.as_ref().and_then(|schema| {
            let mut value = serde_json::from_str(answer.as_ref()?).ok()?;
            strict::restore(&mut value, schema);
            Some(value)
        });
        answer = structured.as_ref().map(Value::to_string).or(answer);
        out.events.push(Event::TurnEnd { answer, structured, failure: failure.or(trouble.filter(|_| cancelled)) });
    }

    fn steer(&mut self, id: Option<&str>, text: &str, out: &mut Output) {
        let params = json!({
            "threadId": self.thread, "expectedTurnId": self.last_turn, "clientUserMessageId": id, "input": input(text),
        });
        self.rpc.request(Call::Other, "turn/steer", params, out);
    }
}

impl Protocol for AppServer {
    fn open(&mut self, out: &mut Output) {
        let params = json!({
            "clientInfo": {"name": "depute", "version": env!("CARGO_PKG_VERSION")},
            // Ending an interrupted command is an experimental method. A diff repeats whole after each patch.
            "capabilities": {"experimentalApi": true, "optOutNotificationMethods": ["turn/diff/updated"]},
        });
        self.rpc.request(Call::Initialize, "initialize", params, out);
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        match (command, &mut self.turn) {
            (Command::Prompt(text), _) => {
                self.turn = Some(Turn::default());
                self.rpc.request(Call::Turn, "turn/start", self.settings.turn(&self.thread, &text), out);
            }
            (Command::Decide { id, allow, reason }, _) => {
                // A decision has no room for its reason.
                if let Some(reason) = reason.filter(|_| !allow && self.tools.is_asking(&id)) {
                    self.steer(None, &format!("That call was denied: {reason}"), out);
                }
                self.tools.decide(&id, allow, out);
            }
            (command, Some(turn)) if turn.id.is_none() => turn.early.push(command),
            (Command::Steer { id, text }, Some(turn)) if !turn.cancelled => {
                turn.undelivered.push(id.clone());
                self.steer(Some(&id), &text, out);
            }
            (Command::Cancel, Some(turn)) => {
                turn.cancelled = true;
                let params = json!({"threadId": self.thread, "turnId": turn.id});
                self.rpc.request(Call::Other, "turn/interrupt", params, out);
            }
            (Command::Steer { .. } | Command::Cancel, _) => {}
        }
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        match self.rpc.parse(line) {
            Some(Incoming::Response { to, result }) => self.response(to, result, out),
            Some(Incoming::Request { id, method, params }) => self.tools.request(id, &method, &params, out),
            Some(Incoming::Notification { method, params }) => self.notification(&method, &params, out),
            None => {}
        }
    }

    fn exited(&mut self, stderr: &str, out: &mut Output) -> Option<Failure> {
        self.spending.read_rollout(out);
        self.turn.take().and_then(|turn| turn.trouble).or_else(|| failure::from_stderr(stderr))
    }
}
