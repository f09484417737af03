//! A step in the streaming format of each model API.

use serde_json::{Value, json};

use super::step::{Reply, Step, Tokens};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Api {
    Messages,
    Responses,
    Chat,
    Gemini,
}

enum Content {
    Text(String),
    Call { namespace: Option<String>, name: String, input: Value },
}

impl Api {
    pub fn at(target: &str) -> Option<Self> {
        match target.split('?').next()?.rsplit(['/', ':']).next()? {
            "messages" => Some(Self::Messages),
            "responses" => Some(Self::Responses),
            "completions" => Some(Self::Chat),
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    /// The engine that is set up to call this API.
    pub fn engine(self) -> &'static str {
        match self {
            Self::Messages => "claude",
            Self::Responses => "codex",
            Self::Chat => "opencode",
            Self::Gemini => "gemini",
        }
    }

    /// `id` must differ from one reply to the next.
    pub fn events(self, step: &Step, request: &Value, id: usize) -> Vec<Value> {
        let content = self.content(&step.reply, request);
        match self {
            Self::Messages => messages(content, step.tokens, id, &request["model"]),
            Self::Responses => responses(content, step.tokens, id),
            Self::Chat => chat(content, step.tokens, id),
            Self::Gemini => gemini(content, step.tokens),
        }
    }

    fn content(self, reply: &Reply, request: &Value) -> Content {
        let call = |name: &str, input| Content::Call { namespace: None, name: name.into(), input };
        let offers = |name| request["tools"].as_array().into_iter().flatten().any(|tool| tool["name"] == name);
        match reply.clone() {
            Reply::Text(text) => Content::Text(text),
            Reply::Json(value) if offers("StructuredOutput") => call("StructuredOutput", value),
            Reply::Json(value) => Content::Text(value.to_string()),
            Reply::Shell(command) => match self {
                Self::Messages => call("Bash", json!({"command": command})),
                // By default codex goes on without a command's result after ten seconds.
                Self::Responses => {
                    call("exec_command", json!({"cmd": command, "login": false, "yield_time_ms": 120_000}))
                }
                Self::Chat => call("bash", json!({"command": command, "description": "a scripted step"})),
                Self::Gemini => call("run_shell_command", json!({"command": command})),
            },
            Reply::Write { path, content } => match self {
                Self::Messages => call("Write", json!({"file_path": path, "content": content})),
                Self::Responses => {
                    let lines: String = content.lines().map(|line| format!("+{line}\n")).collect();
                    let patch = format!("*** Begin Patch\n*** Add File: {}\n{lines}*** End Patch\n", path.display());
                    call("apply_patch", patch.into())
                }
                Self::Chat => call("write", json!({"filePath": path, "content": content})),
                Self::Gemini => call("write_file", json!({"file_path": path, "content": content})),
            },
            Reply::Tool { namespace, name, input } => Content::Call { namespace, name, input },
            Reply::Error { .. } | Reply::Hang => unreachable!("the server answers these without a stream"),
        }
    }
}

fn messages(content: Content, tokens: Tokens, id: usize, model: &Value) -> Vec<Value> {
    let (block, delta, stop) = match content {
        Content::Text(text) => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn")
        }
        Content::Call { name, input, .. } => (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
    };
    // Like the real API, this gives the true output count only at the end.
    let usage = json!({"input_tokens": tokens.uncached, "cache_read_input_tokens": tokens.cached, "output_tokens": 1});
    vec![
        json!({"type": "message_start", "message": {
            "type": "message", "id": format!("msg_{id}"), "role": "assistant", "model": model, "content": [], "usage": usage,
        }}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": tokens.output}}),
        json!({"type": "message_stop"}),
    ]
}

fn responses(content: Content, Tokens { uncached, cached, output }: Tokens, id: usize) -> Vec<Value> {
    let call_id = format!("call_{id}");
    let mut item = match content {
        Content::Text(text) => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        Content::Call { name, input: Value::String(input), .. } => {
            json!({"type": "custom_tool_call", "call_id": call_id, "name": name, "input": input})
        }
        Content::Call { namespace, name, input } => json!({
            "type": "function_call", "call_id": call_id, "namespace": namespace, "name": name, "arguments": input.to_string(),
        }),
    };
    item["id"] = format!("item_{id}").into();
    let usage = json!({
        "input_tokens": uncached + cached,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": output,
        "total_tokens": uncached + cached + output,
    });
    let id = format!("resp_{id}");
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ]
}

fn chat(content: Content, Tokens { uncached, cached, output }: Tokens, id: usize) -> Vec<Value> {
    let (delta, finish) = match content {
        Content::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Content::Call { name, input, .. } => {
            let function = json!({"name": name, "arguments": input.to_string()});
            let call = json!({"index": 0, "id": format!("call_{id}"), "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
    };
    let usage = json!({
        "prompt_tokens": uncached + cached,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": output,
        "total_tokens": uncached + cached + output,
    });
    let id = format!("chat_{id}");
    vec![
        json!({"id": id, "choices": [{"index": 0, "delta": delta}]}),
        json!({"id": id, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}),
    ]
}

fn gemini(content: Content, Tokens { uncached, cached, output }: Tokens) -> Vec<Value> {
    let part = match content {
        Content::Text(text) => json!({"text": text}),
        Content::Call { name, input, .. } => {
            json!({"functionCall": {"name": name, "args": input}, "thoughtSignature": "AA=="})
        }
    };
    vec![json!({
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": uncached + cached,
            "cachedContentTokenCount": cached,
            "candidatesTokenCount": output,
            "totalTokenCount": uncached + cached + output,
        },
    })]
}
