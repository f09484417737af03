//! JSON-RPC with one message a line, as codex and ACP agents speak it.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Output;

/// Remembers what each request was for, as a `T`, until its answer comes.
pub struct Rpc<T> {
    last_id: u64,
    pending: HashMap<u64, T>,
}

#[derive(Debug, PartialEq)]
pub enum Incoming<T> {
    Response { to: T, result: Result<Value, RpcError> },
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
}

#[derive(Debug, PartialEq)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

impl<T> Default for Rpc<T> {
    fn default() -> Self {
        Self { last_id: 0, pending: HashMap::new() }
    }
}

impl<T> Rpc<T> {
    pub fn request(&mut self, purpose: T, method: &str, params: Value, out: &mut Output) {
        self.last_id += 1;
        self.pending.insert(self.last_id, purpose);
        out.send(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
    }

    /// `None` for a line that is no message, or that answers nothing we asked.
    pub fn parse(&mut self, line: &[u8]) -> Option<Incoming<T>> {
        let mut message = object(line)?;
        let id = take(&mut message, "id");
        if let Value::String(method) = take(&mut message, "method") {
            let params = take(&mut message, "params");
            return Some(match id {
                Value::Null => Incoming::Notification { method, params },
                id => Incoming::Request { id, method, params },
            });
        }
        let to = self.pending.remove(&id.as_u64().or_else(|| id.as_str()?.parse().ok())?)?;
        let result = match take(&mut message, "error") {
            Value::Null => Ok(take(&mut message, "result")),
            mut error => Err(RpcError {
                code: error["code"].as_i64().unwrap_or(0),
                message: error["message"].as_str().map_or_else(|| error.to_string(), String::from),
                data: take(&mut error, "data"),
            }),
        };
        Some(Incoming::Response { to, result })
    }
}

pub fn notify(method: &str, params: Value, out: &mut Output) {
    out.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
}

pub fn reply(id: &Value, result: Value, out: &mut Output) {
    out.send(&json!({"jsonrpc": "2.0", "id": id, "result": result}));
}

/// Answers a request that depute does not serve, so that the engine does not wait for it.
pub fn reply_unknown(id: &Value, method: &str, out: &mut Output) {
    let error = json!({"code": -32601, "message": format!("depute does not serve {method}")});
    out.send(&json!({"jsonrpc": "2.0", "id": id, "error": error}));
}

/// The line as a JSON object. Bad UTF-8 and half a surrogate pair, which JavaScript leaves when it cuts a
/// string, are replaced: dropping the line could lose the end of a turn.
pub fn object(line: &[u8]) -> Option<Value> {
    if line.trim_ascii_start().first() != Some(&b'{') {
        return None;
    }
    let mended = || serde_json::from_str(&without_lone_surrogates(&String::from_utf8_lossy(line))).ok();
    serde_json::from_slice(line).ok().or_else(mended)
}

fn without_lone_surrogates(mut json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(json.len());
    while let Some(start) = json.find('\\') {
        let (before, escape) = json.split_at(start);
        let (length, replacement) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, None),
            (Some(0xd800..0xe000), _) => (6, Some("\u{fffd}")),
            _ => (if escape.starts_with("\\\\") { 2 } else { 1 }, None),
        };
        mended.extend([before, replacement.unwrap_or(&escape[..length])]);
        json = &escape[length..];
    }
    mended + json
}

/// Moves a field out of a value of any shape. Assigning through an index would panic on a non-object.
pub fn take(value: &mut Value, key: &str) -> Value {
    value.get_mut(key).map(Value::take).unwrap_or_default()
}

/// The value's text, or nothing if it is not a string.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The value's elements, or none if it is not an array.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_finds_its_request_once() {
        let mut rpc = Rpc::default();
        rpc.request("start", "thread/start", json!({}), &mut Output::default());
        let request = Incoming::Request { id: json!(1), method: "ask".into(), params: Value::Null };
        assert_eq!(rpc.parse(br#"{"id":1,"method":"ask"}"#), Some(request));
        assert_eq!(
            rpc.parse(br#"{"id":1,"result":7}"#),
            Some(Incoming::Response { to: "start", result: Ok(json!(7)) })
        );
        for line in [&br#"{"id":1,"result":7}"#[..], b"", b"[1]", b"{\"id\":", b"{\\", b"\xff"] {
            assert_eq!(rpc.parse(line), None);
        }
    }

    #[test]
    fn damaged_text_does_not_lose_the_message() {
        let message = object(b"{\"a\":\"\\ud83d \\ud83d\\ude00 \\\\ud83d \xff\"}").unwrap();
        assert_eq!(message["a"], "\u{fffd} \u{1f600} \\ud83d \u{fffd}");
    }
}
