//! One turn as a state machine: events, messages and the time go in; commands and an ending come out. No I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::spend;
use crate::engine::Command;
use crate::model::{
    Access, Delivery, Event, Failure, FailureClass, Message, Phase, Request, Run, Span, Stage, Status, ToolKind, text,
};

/// How long an engine has to end a turn that was interrupted.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
/// An engine that starts tools and never ends them must not grow the supervisor.
const MOST_OPEN_TOOLS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ending {
    Answered,
    /// By a message. `clean` if the engine is idle and none of its commands still runs.
    Interrupted {
        clean: bool,
    },
    Failed(Failure),
}

#[derive(Debug)]
enum State {
    Starting { prompt: String },
    Working { steerable: bool },
    Cancelling { since: Instant },
    Ended(Ending),
}

#[derive(Debug)]
struct Tool {
    id: String,
    kind: ToolKind,
    label: String,
}

#[derive(Debug)]
pub(super) struct Turn {
    state: State,
    /// For the engine. The caller drains it.
    pub commands: Vec<Command>,
    /// The final message, or until there is one the latest.
    pub answer: Option<String>,
    pub structured: Option<Value>,
    confined: bool,
    /// The tools that are running.
    tools: Vec<Tool>,
    requests: VecDeque<Request>,
    /// Moved forward by the time spent blocked.
    started: Instant,
    active: Instant,
    blocked_since: Option<Instant>,
}

impl Turn {
    pub fn new(prompt: String, confined: bool, now: Instant) -> Self {
        Self {
            state: State::Starting { prompt },
            commands: Vec::new(),
            answer: None,
            structured: None,
            confined,
            tools: Vec::new(),
            requests: VecDeque::new(),
            started: now,
            active: now,
            blocked_since: None,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.state {
            State::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    pub fn runs_a_tool(&self) -> bool {
        !self.tools.is_empty()
    }

    pub fn on_event(&mut self, run: &mut Run, event: Event, now: Instant) {
        let goes_on = matches!(event, Event::ToolStart { .. } | Event::ToolEnd { .. } | Event::Permission(_));
        if matches!(event, Event::Text { .. } | Event::ToolStart { .. }) {
            run.progress.has_history = true;
            run.progress.stage = run.progress.stage.max(Stage::Heard);
        }
        let over = if goes_on || self.runs_a_tool() { spend::exhausted(run) } else { spend::exceeded(run) };
        if let Some(reason) = over {
            self.fail(run, Failure::new(FailureClass::Budget, reason));
        }
        match (event, &mut self.state) {
            (Event::Text { text }, _) => self.answer = Some(text),
            (Event::Ready { steerable, .. }, State::Starting { prompt }) => {
                self.commands.push(Command::Prompt(run.with_inbox(std::mem::take(prompt))));
                self.state = State::Working { steerable };
                (run.progress.stage, run.record.phase) = (run.progress.stage.max(Stage::Given), Some(Phase::Turn));
            }
            (Event::TurnEnd { answer, structured, failure }, _) => {
                self.answer = answer.or(self.answer.take());
                self.structured = structured;
                let ending = match (&self.state, failure) {
                    (State::Cancelling { .. }, _) => Ending::Interrupted { clean: self.tools.is_empty() },
                    (_, Some(failure)) => Ending::Failed(failure),
                    (State::Starting { .. }, None) => {
                        Ending::Failed(Failure::new(FailureClass::EngineError, "the turn ended before it had a prompt"))
                    }
                    (_, None) => Ending::Answered,
                };
                self.end(run, ending);
            }
            (_, State::Ended(_)) => {}
            (Event::ToolStart { id, tool, kind, detail }, _) => {
                self.tools.retain(|tool| tool.id != id);
                self.tools.drain(..self.tools.len().saturating_sub(MOST_OPEN_TOOLS));
                let label = text::one_line(&format!("{tool} {}", text::head(&detail, 400)), 100);
                self.tools.push(Tool { id, kind, label });
            }
            (Event::ToolEnd { id, ok, .. }, _) => {
                let ended = self.tools.extract_if(.., |tool| tool.id == id).last();
                run.progress.has_edited |= ok && ended.is_some_and(|tool| tool.kind == ToolKind::Edit);
            }
            (Event::Permission(request), _) => self.on_permission(run, request, now),
            (Event::Answered { id }, _) => self.withdraw(run, &id, now),
            (Event::Dialog { what, blocks }, _) => {
                self.withdraw(run, Request::DIALOG, now);
                what.iter().filter(|_| blocks).for_each(|what| self.block(run, Request::dialog(what), now));
            }
            _ => {}
        }
        run.record.activity = self.tools.last().map(|tool| tool.label.clone());
    }

    fn on_permission(&mut self, run: &mut Run, request: Request, now: Instant) {
        let writes = request.kind == ToolKind::Edit || (request.kind != ToolKind::Read && !self.confined);
        let refusal = match self.state {
            State::Cancelling { .. } => Some("The turn was interrupted."),
            _ if run.spec.access == Access::ReadOnly && writes => Some("This run is read-only."),
            _ => None,
        };
        if refusal.is_none() && run.spec.options.asks() && request.kind != ToolKind::Read {
            return self.block(run, request, now);
        }
        self.commands.push(Command::Decide {
            id: request.id,
            allow: refusal.is_none(),
            reason: refusal.map(Into::into),
        });
    }

    /// Answers the request that the run is blocked on, and returns it.
    pub fn decide(&mut self, run: &mut Run, allow: bool, reason: Option<String>, now: Instant) -> Option<Request> {
        let request = self.requests.front()?.clone();
        self.commands.push(Command::Decide { id: request.id.clone(), allow, reason });
        self.withdraw(run, &request.id, now);
        Some(request)
    }

    fn block(&mut self, run: &mut Run, request: Request, now: Instant) {
        self.requests.push_back(request);
        self.blocked_since.get_or_insert(now);
        self.show_request(run);
    }

    fn withdraw(&mut self, run: &mut Run, id: &str, now: Instant) {
        self.requests.retain(|request| request.id != id);
        if self.requests.is_empty()
            && let Some(since) = self.blocked_since.take()
        {
            self.started += now.saturating_duration_since(since);
            self.active = now;
        }
        self.show_request(run);
    }

    fn show_request(&self, run: &mut Run) {
        run.record.request = self.requests.front().cloned();
        run.record.status = if self.requests.is_empty() { Status::Running } else { Status::Blocked };
    }

    /// Passes on a message that is in the inbox. It stays there until the model has it.
    pub fn on_message(&mut self, run: &mut Run, message: Message, interrupt: bool, now: Instant) -> Delivery {
        match self.state {
            State::Working { steerable: true } if !interrupt => {
                self.commands.push(Command::Steer { id: message.id, text: message.text });
                Delivery::Steered
            }
            State::Working { .. } => {
                self.commands.push(Command::Cancel);
                self.state = State::Cancelling { since: now };
                self.requests.clear();
                self.blocked_since = None;
                self.show_request(run);
                run.record.steered = true;
                Delivery::Interrupted
            }
            State::Cancelling { .. } => Delivery::Interrupted,
            State::Starting { .. } | State::Ended(_) => Delivery::Queued,
        }
    }

    /// The engine, or a tool of its, has shown life.
    pub fn on_activity(&mut self, now: Instant) {
        self.active = now;
    }

    /// The time until now was spent in a launcher's queue, and does not count.
    pub fn restart_clock(&mut self, now: Instant) {
        (self.started, self.active) = (now, now);
    }

    pub fn silent_since(&self) -> Instant {
        self.active
    }

    pub fn times_out_at(&self, run: &Run) -> Option<Instant> {
        run.spec.options.timeout().filter(|_| self.blocked_since.is_none()).map(|span| self.started + span.0)
    }

    fn stalls_at(&self, run: &Run) -> Option<Instant> {
        run.spec.options.stall().filter(|_| self.blocked_since.is_none()).map(|span| self.active + span.0)
    }

    /// When `on_time` next has something to do.
    pub fn wakes_at(&self, run: &Run) -> Option<Instant> {
        match self.state {
            State::Cancelling { since } => Some(since + CANCEL_PATIENCE),
            State::Ended(_) => None,
            _ => self.times_out_at(run).into_iter().chain(self.stalls_at(run)).min(),
        }
    }

    pub fn on_time(&mut self, run: &mut Run, now: Instant) {
        if self.wakes_at(run).is_none_or(|at| at > now) {
            return;
        }
        let doing = match (&self.state, &run.record.activity) {
            (State::Cancelling { .. }, _) => return self.end(run, Ending::Interrupted { clean: false }),
            (State::Starting { .. }, _) => format!(" while {} was starting", run.record.engine),
            (_, Some(tool)) => format!(" during `{tool}`"),
            _ => String::new(),
        };
        let span = |span: Option<Span>| span.unwrap_or(Span::seconds(0));
        let failure = if self.times_out_at(run).is_some_and(|at| at <= now) {
            let limit = span(run.spec.options.timeout());
            Failure::new(FailureClass::Timeout, format!("the turn passed --timeout {limit}{doing}"))
        } else {
            let limit = span(run.spec.options.stall());
            Failure::new(FailureClass::Stall, format!("nothing happened for --stall {limit}{doing}"))
        };
        self.fail(run, failure);
    }

    /// The engine's process has ended.
    pub fn on_exit(&mut self, run: &mut Run, failure: Failure) {
        let interrupted = matches!(self.state, State::Cancelling { .. });
        self.end(run, if interrupted { Ending::Interrupted { clean: false } } else { Ending::Failed(failure) });
    }

    /// Ends the turn against the engine's will.
    pub fn fail(&mut self, run: &mut Run, failure: Failure) {
        if matches!(self.state, State::Working { .. }) {
            self.commands.push(Command::Cancel);
        }
        self.end(run, Ending::Failed(failure));
    }

    fn end(&mut self, run: &mut Run, ending: Ending) {
        if self.ending().is_none() {
            self.state = State::Ended(ending);
            self.requests.clear();
            self.tools.clear();
            self.show_request(run);
            run.record.activity = None;
        }
    }
}
