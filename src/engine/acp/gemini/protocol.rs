//! What Gemini CLI means by its ACP messages, where that differs from the protocol.

use std::path::PathBuf;

use super::chat_log::{ChatLog, Exchange};
use crate::engine::acp::client::{Client, PROMPT, update_of};
use crate::engine::acp::count;
use crate::engine::rpc::{Incoming, string};
use crate::engine::{Command, Output, Protocol};
use crate::model::{Event, Failure, Spend, ToolKind, Usage, text};

pub struct GeminiProtocol {
    client: Client,
    log: ChatLog,
    /// The total tokens of a response that has ended. Its row in the log is written before the next message.
    announced: Option<u64>,
    /// How many responses were reported from the log before they were announced.
    ahead: usize,
}

impl GeminiProtocol {
    pub fn new(client: Client, state_dir: PathBuf) -> Self {
        let mut protocol = Self { client, log: ChatLog::new(state_dir), announced: None, ahead: 0 };
        protocol.read_log().undo_rollback();
        // Earlier processes' responses have been counted.
        protocol.log.responses.clear();
        protocol
    }

    fn read_log(&mut self) -> &mut ChatLog {
        if let Some(session) = &self.client.setup.session {
            self.log.catch_up(session);
        }
        &mut self.log
    }

    fn report(&mut self, out: &mut Output) {
        let mut responses = std::mem::take(&mut self.read_log().responses);
        self.ahead += responses.len();
        match self.announced.take() {
            Some(total) if self.ahead == 0 => responses.push(Usage::new(total, 0, 0)),
            Some(_) => self.ahead -= 1,
            None => {}
        }
        let spend = |usage| Event::Usage(Spend { usage, cost_usd: None, responses: 1 });
        out.events.extend(responses.into_iter().map(spend));
    }

    /// Has the next prompt repeat what gemini dropped.
    fn remind(&mut self) {
        let Some(Exchange { texts, calls, .. }) = self.read_log().dropped() else { return };
        let mut texts = texts.clone();
        if !calls.is_empty() {
            let calls = text::fence("your tool calls", text::tail(&calls.join("\n"), 8000));
            texts.push(format!("\nYou were interrupted in that, after these calls, whose effects remain:\n{calls}"));
        }
        self.client.preamble = Some(texts.join("\n") + "\n\nThe next message follows.\n\n");
    }
}

impl Protocol for GeminiProtocol {
    fn open(&mut self, out: &mut Output) {
        self.client.open(out);
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        self.client.command(command, out);
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        let Some(message) = self.client.parse(line) else { return };
        if self.announced.is_some() {
            self.report(out);
        }
        let Some(turn) = &mut self.client.turn else { return self.client.handle(message, out) };
        if let Incoming::Response { to: PROMPT, .. } = message {
            self.remind();
        } else if let Some(update) = update_of(&message, "usage_update") {
            self.announced = Some(count(&update["used"]));
        } else if let Some(update) = update_of(&message, "agent_thought_chunk") {
            let thought = string(&update["content"]["text"]);
            if update["_meta"]["retry"] == true {
                turn.discard_message();
            } else if thought.starts_with("[Retry ") {
                out.note(thought);
            }
        } else if let Some(update) = update_of(&message, "agent_message_chunk") {
            if string(&update["content"]["text"]).starts_with("[MODE_UPDATE] ") {
                return;
            }
        } else if let Some(update) = update_of(&message, "tool_call_update").filter(|it| it["kind"] == "edit") {
            out.events.extend(refused_edit(string(&update["content"][0]["content"]["text"])));
        }
        self.client.handle(message, out);
    }

    fn exited(&mut self, stderr: &str, out: &mut Output) -> Option<Failure> {
        self.report(out);
        self.log.undo_rollback();
        self.client.exited(stderr, out)
    }
}

/// Its edit tools refuse a path outside the directory before the kernel can.
fn refused_edit(error: &str) -> Option<Event> {
    let path = error.split_once("Path not in workspace")?.1.split('"').nth(1).map(String::from);
    Some(Event::Denied { kind: ToolKind::Edit, path, detail: text::one_line(error, 300) })
}
