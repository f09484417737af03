//! What the scripted model does with one request.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Hold;

#[derive(Clone, Debug)]
pub struct Step {
    pub(super) reply: Reply,
    pub(super) tokens: Tokens,
    pub(super) headers: Vec<(String, String)>,
    pub(super) hold: Option<Hold>,
    pub(super) repeats: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Reply {
    Text(String),
    Json(Value),
    Shell(String),
    Write { path: PathBuf, content: String },
    Tool { namespace: Option<String>, name: String, input: Value },
    Error { status: u16, error: Value },
    Hang,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tokens {
    pub uncached: u64,
    pub cached: u64,
    pub output: u64,
}

impl Step {
    fn new(reply: Reply) -> Self {
        let tokens = Tokens { uncached: 1000, cached: 0, output: 50 };
        Self { reply, tokens, headers: Vec::new(), hold: None, repeats: false }
    }

    /// A final answer.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Reply::Text(text.into()))
    }

    /// A final answer, in the way that the engine takes structured output.
    pub fn json(value: Value) -> Self {
        Self::new(Reply::Json(value))
    }

    /// Calls the engine's shell tool.
    pub fn shell(command: impl Into<String>) -> Self {
        Self::new(Reply::Shell(command.into()))
    }

    /// Creates a file with the engine's own edit tool. Give an absolute path, and end the content with a newline.
    pub fn write(path: impl AsRef<Path>, content: impl Into<String>) -> Self {
        Self::new(Reply::Write { path: path.as_ref().to_owned(), content: content.into() })
    }

    /// Calls any tool. For codex, a string as `input` makes it a free-form call, as `apply_patch` needs.
    pub fn tool(name: &str, input: Value) -> Self {
        Self::new(Reply::Tool { namespace: None, name: name.into(), input })
    }

    /// Calls a tool in a namespace, which is how codex offers an MCP server's tools (`mcp__SERVER`).
    pub fn tool_in(namespace: &str, name: &str, input: Value) -> Self {
        Self::new(Reply::Tool { namespace: Some(namespace.into()), name: name.into(), input })
    }

    pub fn error(status: u16) -> Self {
        Self::error_with(status, json!({"code": status, "message": format!("scripted {status}")}))
    }

    /// An HTTP error whose body has `error` under the key "error".
    pub fn error_with(status: u16, error: Value) -> Self {
        Self::new(Reply::Error { status, error })
    }

    /// Takes the request and never answers.
    pub fn hang() -> Self {
        Self::new(Reply::Hang)
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// The usage that the reply reports, in place of 1000 uncached input tokens and 50 of output.
    pub fn tokens(self, uncached: u64, cached: u64, output: u64) -> Self {
        Self { tokens: Tokens { uncached, cached, output }, ..self }
    }

    pub fn held(self, hold: &Hold) -> Self {
        Self { hold: Some(hold.clone()), ..self }
    }

    /// The step is never used up.
    pub fn repeat(self) -> Self {
        Self { repeats: true, ..self }
    }
}
