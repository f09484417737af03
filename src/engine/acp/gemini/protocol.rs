//! What Gemini CLI means by its ACP messages, where that differs from the protocol.

use std::path::PathBuf;

use super::chat_log::ChatLog;
use crate::engine::acp::client::{Client, update_of};
use crate::engine::acp::count;
use crate::engine::rpc::string;
use crate::engine::{Command, Output, Protocol};
use crate::model::{Event, Failure, Spend, ToolKind, Usage, text};

pub struct GeminiProtocol {
    client: Client,
    log: ChatLog,
    /// The total tokens of a response that has ended. Its row in the log is written before the next message.
    unreported: Option<u64>,
}

impl GeminiProtocol {
    pub fn new(client: Client, state_dir: PathBuf) -> Self {
        Self { client, log: ChatLog::new(state_dir), unreported: None }
    }

    fn logged(&mut self) -> Vec<Usage> {
        self.client.setup.session.as_ref().map(|session| self.log.responses(session)).unwrap_or_default()
    }

    fn report(&mut self, out: &mut Output) {
        let Some(total) = self.unreported.take() else { return };
        let mut responses = self.logged();
        if responses.is_empty() {
            responses.push(Usage::new(total, 0, 0));
        }
        out.events
            .extend(responses.into_iter().map(|usage| Event::Usage(Spend { usage, cost_usd: None, responses: 1 })));
    }
}

impl Protocol for GeminiProtocol {
    fn open(&mut self, out: &mut Output) {
        // Earlier processes' responses have been paid for.
        self.logged();
        self.client.open(out);
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        self.client.command(command, out);
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        let Some(message) = self.client.parse(line) else { return };
        self.report(out);
        let Some(turn) = &mut self.client.turn else { return self.client.handle(message, out) };
        if let Some(update) = update_of(&message, "usage_update") {
            self.unreported = Some(count(&update["used"]));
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
        self.client.exited(stderr, out)
    }
}

/// Its edit tools refuse a path outside the directory before the kernel can.
fn refused_edit(error: &str) -> Option<Event> {
    let path = error.split_once("Path not in workspace")?.1.split('"').nth(1).map(String::from);
    Some(Event::Denied { kind: ToolKind::Edit, path, detail: text::one_line(error, 300) })
}
