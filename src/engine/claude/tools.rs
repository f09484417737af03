//! claude's tool calls and permission requests.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::launch::EDIT_TOOLS;
use crate::engine::rpc::{items, string};
use crate::engine::{Output, failure};
use crate::model::{Event, Request, ToolKind, text};

#[derive(Default)]
pub struct Tools {
    running: HashMap<String, Call>,
    /// The call that each open permission request is about.
    asking: HashMap<String, String>,
}

struct Call {
    kind: ToolKind,
    detail: String,
    refused: bool,
}

impl Tools {
    pub fn start(&mut self, block: &Value, out: &mut Output) {
        let (id, tool) = (string(&block["id"]).to_owned(), string(&block["name"]).to_owned());
        let (kind, detail) = (kind(&tool), detail(&block["input"]));
        self.running.insert(id.clone(), Call { kind, detail: detail.clone(), refused: false });
        out.events.push(Event::ToolStart { id, tool, kind, detail });
    }

    pub fn end(&mut self, block: &Value, out: &mut Output) {
        let id = string(&block["tool_use_id"]);
        let Some(call) = self.running.remove(id) else { return };
        let (ok, output) = (block["is_error"] != true, text_of(&block["content"]));
        out.tool_end(id, ok, &output);
        let is_edit = call.kind == ToolKind::Edit;
        if call.refused {
            let detail = text::one_line(&output, 300);
            out.events.push(Event::Denied { kind: call.kind, path: is_edit.then_some(call.detail), detail });
        } else if call.kind == ToolKind::Execute {
            out.events.extend(failure::denial(call.kind, &output));
        } else if let (true, Some(Event::Denied { kind, detail, .. })) =
            (is_edit && !ok, failure::denial(call.kind, &output))
        {
            // The message names the temporary file that claude writes first.
            out.events.push(Event::Denied { kind, path: Some(call.detail), detail });
        }
    }

    /// One of claude's own rules, or depute, has refused the call.
    pub fn refuse(&mut self, call_id: &str) {
        if let Some(call) = self.running.get_mut(call_id) {
            call.refused = true;
        }
    }

    pub fn ask(&mut self, id: &str, request: &Value, out: &mut Output) {
        self.asking.insert(id.to_owned(), string(&request["tool_use_id"]).to_owned());
        let tool = string(&request["tool_name"]).to_owned();
        let (kind, detail) = (kind(&tool), detail(&request["input"]));
        out.events.push(Event::Permission(Request { id: id.to_owned(), tool, kind, detail }));
    }

    pub fn decide(&mut self, id: &str, allow: bool, reason: Option<String>, out: &mut Output) {
        let Some(call_id) = self.asking.remove(id) else { return };
        let decision = if allow {
            json!({"behavior": "allow"})
        } else {
            self.refuse(&call_id);
            json!({"behavior": "deny", "message": reason.as_deref().unwrap_or("Permission was denied.")})
        };
        let response = json!({"subtype": "success", "request_id": id, "response": decision});
        out.send(&json!({"type": "control_response", "response": response}));
    }
}

pub fn kind(tool: &str) -> ToolKind {
    match tool {
        "Read" | "Grep" | "Glob" => ToolKind::Read,
        "Bash" | "PowerShell" => ToolKind::Execute,
        _ if EDIT_TOOLS.contains(&tool) => ToolKind::Edit,
        _ => ToolKind::Other,
    }
}

pub fn detail(input: &Value) -> String {
    let keys = ["command", "file_path", "notebook_path", "pattern", "url", "query", "description"];
    match keys.iter().find_map(|key| input[key].as_str()) {
        Some(detail) => detail.to_owned(),
        None => text::head(&input.to_string(), 2000).to_owned(),
    }
}

/// Content is a string or an array of blocks.
pub fn text_of(content: &Value) -> String {
    let blocks = items(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
}
