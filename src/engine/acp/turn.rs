//! Turns one prompt's stream of `session/update`s into whole messages and tool calls.

use std::collections::BTreeMap;

use serde_json::Value;

use super::items;
use crate::engine::Output;
use crate::engine::failure::denial;
use crate::engine::rpc::string;
use crate::model::{Event, Failure, FailureClass, Request, ToolKind, text};

const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Turn {
    /// How many `session/prompt` requests await their answer.
    pub prompts: usize,
    /// Kept here because `stopReason` cannot be trusted to say so.
    pub cancelled: bool,
    pub failure: Option<Failure>,
    /// The message that is arriving, and its id if the agent gives one.
    draft: String,
    draft_id: Value,
    answer: Option<String>,
    used_tools: bool,
    running: BTreeMap<String, Tool>,
}

struct Tool {
    name: String,
    kind: ToolKind,
    detail: String,
    announced: bool,
}

impl Turn {
    pub fn has_running_tool(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn chunk(&mut self, update: &Value, out: &mut Output) {
        if update["messageId"] != self.draft_id {
            self.end_message(out);
            self.draft_id = update["messageId"].clone();
        }
        if self.draft.len() <= MAX_MESSAGE_BYTES {
            self.draft.push_str(string(&update["content"]["text"]));
            if self.draft.len() > MAX_MESSAGE_BYTES {
                let text = format!("a message was cut after {} MiB", MAX_MESSAGE_BYTES >> 20);
                out.events.push(Event::Warning { text });
            }
        }
    }

    pub fn discard_message(&mut self) {
        self.draft.clear();
    }

    pub fn end_message(&mut self, out: &mut Output) {
        let text = std::mem::take(&mut self.draft);
        if !text.trim().is_empty() {
            out.events.push(Event::Text { text: text.clone() });
            self.answer = Some(text);
        }
    }

    /// Takes a `tool_call` or a `tool_call_update`. Either may be the first, or the only, word of a call.
    pub fn tool(&mut self, call: &Value, out: &mut Output) {
        let (id, status) = (string(&call["toolCallId"]), string(&call["status"]));
        // A call may be announced before the model has written its arguments.
        let is_draft = status == "pending" && call["rawInput"].is_object() && call["rawInput"]["command"].is_null();
        let kind = self.track(call, !is_draft, out).kind;
        if matches!(status, "completed" | "failed") {
            let edited = self.running.remove(id).map(|tool| tool.detail).filter(|_| kind == ToolKind::Edit);
            let blocks = items(&call["content"]).iter().filter_map(|block| block["content"]["text"].as_str());
            let output = blocks.collect::<Vec<_>>().join("\n");
            let exit_code = call["rawOutput"]["metadata"]["exit"].as_i64().unwrap_or(0);
            // A command that was cancelled is reported as completed.
            let ok = status == "completed" && exit_code == 0 && !(self.cancelled && kind == ToolKind::Execute);
            out.tool_end(id, ok, &output);
            let suspect = kind == ToolKind::Execute || !ok;
            if let (true, Some(Event::Denied { path, detail, .. })) = (suspect, denial(kind, &output)) {
                out.events.push(Event::Denied { kind, path: edited.or(path), detail });
            }
        }
    }

    /// What a permission request for `call` is about.
    pub fn request(&mut self, id: String, call: &Value, out: &mut Output) -> Request {
        let tool = self.track(call, true, out);
        Request { id, tool: tool.name.clone(), kind: tool.kind, detail: tool.detail.clone() }
    }

    fn track(&mut self, call: &Value, announce: bool, out: &mut Output) -> &Tool {
        let id = string(&call["toolCallId"]);
        if !self.running.contains_key(id) {
            self.end_message(out);
            self.used_tools = true;
        }
        let unknown = || Tool { name: "tool".into(), kind: ToolKind::Other, detail: String::new(), announced: false };
        let tool = self.running.entry(id.into()).or_insert_with(unknown);
        if let Some(kind) = call["kind"].as_str() {
            (tool.name, tool.kind) = (text::one_line(kind, 40), kind_of(kind));
        }
        let path = call["locations"][0]["path"].as_str().filter(|_| matches!(&*tool.name, "read" | "edit" | "delete"));
        if let Some(detail) = call["rawInput"]["command"].as_str().or(path).or(call["title"].as_str()) {
            tool.detail = detail.into();
        }
        if announce && !std::mem::replace(&mut tool.announced, true) {
            let detail = text::one_line(&tool.detail, 400);
            out.events.push(Event::ToolStart { id: id.into(), tool: tool.name.clone(), kind: tool.kind, detail });
        }
        tool
    }

    /// Closes whatever a prompt that has been answered left open.
    pub fn settle(&mut self, out: &mut Output) {
        self.end_message(out);
        for (id, _) in std::mem::take(&mut self.running).iter().filter(|(_, tool)| tool.announced) {
            out.tool_end(id, false, "");
        }
    }

    pub fn end(mut self, out: &mut Output) {
        self.settle(out);
        // Agents report a blocked or malformed model response as an ordinary end.
        let is_empty = self.answer.is_none() && !self.used_tools && !self.cancelled;
        let empty = || Failure::new(FailureClass::EngineError, "the agent ended its turn with no reply");
        let failure = self.failure.or_else(|| is_empty.then(empty));
        out.events.push(Event::TurnEnd { answer: self.answer, structured: None, failure });
    }
}

/// What to report when a permission request is denied.
pub fn not_approved(Request { kind, detail, .. }: &Request) -> Event {
    let path = (*kind == ToolKind::Edit).then(|| text::head(detail, 300).to_owned());
    Event::Denied { kind: *kind, path, detail: text::one_line(&format!("not approved: {detail}"), 300) }
}

fn kind_of(kind: &str) -> ToolKind {
    match kind {
        "read" | "search" => ToolKind::Read,
        "edit" | "delete" | "move" => ToolKind::Edit,
        "execute" => ToolKind::Execute,
        _ => ToolKind::Other,
    }
}
