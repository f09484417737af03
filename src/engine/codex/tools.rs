//! codex's tool calls and approval requests.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::engine::rpc::{self, items, string};
use crate::engine::{Output, failure};
use crate::model::{Event, Request, ToolKind, text};

#[derive(Default)]
pub struct Tools {
    /// The detail of each running item. A request to approve a patch names only the item.
    running: HashMap<String, String>,
    asking: HashMap<String, Question>,
}

struct Question {
    rpc_id: Value,
    item: Value,
    yes: Value,
    no: Value,
}

impl Tools {
    pub fn any_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn start(&mut self, item: &Value, out: &mut Output) {
        let Some((tool, kind, detail)) = describe(item) else { return };
        let id = string(&item["id"]).to_owned();
        self.running.insert(id.clone(), detail.clone());
        out.events.push(Event::ToolStart { id, tool, kind, detail });
    }

    pub fn end(&mut self, item: &Value, out: &mut Output) {
        let id = string(&item["id"]);
        let (Some(detail), Some((_, kind, _))) = (self.running.remove(id), describe(item)) else { return };
        let status = string(&item["status"]);
        let ok = !matches!(status, "failed" | "declined") && item["exitCode"].as_i64().is_none_or(|code| code == 0);
        let said = [&item["aggregatedOutput"], &item["error"]["message"], &item["result"]["content"][0]["text"]];
        let output = said.into_iter().find_map(Value::as_str).unwrap_or_default();
        out.tool_end(id, ok, output);
        let path = item["changes"][0]["path"].as_str().map(String::from);
        let denied = |why| Event::Denied { kind, path, detail: text::one_line(&format!("{why}: {detail}"), 300) };
        out.events.extend(match (status, kind) {
            // An interrupt declines what nobody has answered.
            ("declined", _) if self.asking.values().any(|question| question.item == id) => None,
            ("declined", _) => Some(denied("not approved")),
            // codex gives no cause. A patch that does not fit fails before it becomes an item, which leaves the write.
            ("failed", ToolKind::Edit) => Some(denied("codex could not write")),
            (_, ToolKind::Execute) => failure::denial(kind, output),
            _ => None,
        });
    }

    /// A command that is still running when the turn ends never completes.
    pub fn end_all(&mut self, out: &mut Output) {
        self.running.drain().for_each(|(id, _)| out.tool_end(&id, false, "the turn ended first"));
        self.asking.clear();
    }

    pub fn request(&mut self, rpc_id: Value, method: &str, params: &Value, out: &mut Output) {
        let item = || self.running.get(string(&params["itemId"])).cloned().unwrap_or_default();
        let decisions = [json!({"decision": "accept"}), json!({"decision": "decline"})];
        let (tool, kind, detail, [yes, no]) = match method {
            "item/commandExecution/requestApproval" => {
                ("shell", ToolKind::Execute, params["command"].as_str().map_or_else(item, script), decisions)
            }
            "item/fileChange/requestApproval" => ("apply_patch", ToolKind::Edit, item(), decisions),
            "mcpServer/elicitation/request" if params["_meta"]["codex_approval_kind"] == "mcp_tool_call" => {
                let actions = [json!({"action": "accept", "content": {}}), json!({"action": "decline"})];
                (string(&params["serverName"]), ToolKind::Other, string(&params["message"]).to_owned(), actions)
            }
            // The rest are questions for a person, and nobody is there.
            "mcpServer/elicitation/request" => return rpc::reply(&rpc_id, json!({"action": "decline"}), out),
            "item/tool/requestUserInput" => return rpc::reply(&rpc_id, json!({"answers": {}}), out),
            _ => return rpc::reply_unknown(&rpc_id, method, out),
        };
        let id = rpc_id.to_string();
        self.asking.insert(id.clone(), Question { rpc_id, item: params["itemId"].clone(), yes, no });
        out.events.push(Event::Permission(Request { id, tool: tool.to_owned(), kind, detail }));
    }

    pub fn is_asking(&self, id: &str) -> bool {
        self.asking.contains_key(id)
    }

    pub fn decide(&mut self, id: &str, allow: bool, out: &mut Output) {
        if let Some(Question { rpc_id, yes, no, .. }) = self.asking.remove(id) {
            rpc::reply(&rpc_id, if allow { yes } else { no }, out);
        }
    }
}

/// The tool's name, kind and detail, if the item is a tool call.
fn describe(item: &Value) -> Option<(String, ToolKind, String)> {
    let field = |key: &str| string(&item[key]).to_owned();
    Some(match string(&item["type"]) {
        "commandExecution" => ("shell".into(), ToolKind::Execute, script(string(&item["command"]))),
        "fileChange" => {
            let paths: Vec<&str> = items(&item["changes"]).iter().map(|change| string(&change["path"])).collect();
            ("apply_patch".into(), ToolKind::Edit, paths.join(", "))
        }
        "mcpToolCall" => {
            let arguments = text::head(&item["arguments"].to_string(), 2000).to_owned();
            (format!("mcp__{}__{}", field("server"), field("tool")), ToolKind::Other, arguments)
        }
        "collabAgentToolCall" => (field("tool"), ToolKind::Other, field("prompt")),
        "webSearch" => ("web_search".into(), ToolKind::Other, field("query")),
        "imageView" => ("view_image".into(), ToolKind::Read, field("path")),
        _ => return None,
    })
}

/// What the model wrote, out of the `/bin/bash -lc '...'` that codex puts around it.
fn script(command: &str) -> String {
    let is_shell = |path: &str| matches!(path.rsplit_once('/'), Some(("/bin" | "/usr/bin", "sh" | "bash" | "zsh")));
    match shlex::split(command).as_deref() {
        Some([shell, flag, script]) if is_shell(shell) && (flag == "-c" || flag == "-lc") => script.clone(),
        _ => command.to_owned(),
    }
}
