//! The handshake: open or load a conversation, then choose its model and effort.

use serde_json::{Value, json};

use super::items;
use crate::engine::Launch;
use crate::engine::failure::{classify, unknown_conversation};
use crate::engine::rpc::{RpcError, string};
use crate::model::{Failure, FailureClass, text};

const VERSION: u64 = 1;
const AUTHENTICATION_REQUIRED: i64 = -32000;

pub type Request = (&'static str, Value);

#[derive(Default)]
pub struct Setup {
    pub session: Option<String>,
    pub resumable: bool,
    /// Whether the agent has answered anything.
    pub has_spoken: bool,
    /// What is still to be chosen. An agent that takes these some other way clears them.
    pub wanted_model: Option<String>,
    pub wanted_effort: Option<String>,
    /// The model in use, if the agent says.
    pub model: Option<String>,
    cwd: String,
    /// The session's `configOptions`.
    options: Value,
    lists_models: bool,
}

impl Setup {
    pub fn new(launch: &Launch<'_>) -> Self {
        Self {
            session: launch.resume.map(String::from),
            wanted_model: launch.agent.model.clone(),
            wanted_effort: launch.agent.effort.clone(),
            cwd: launch.workdir.to_string_lossy().into_owned(),
            ..Self::default()
        }
    }

    pub fn first() -> Request {
        let client = json!({"name": "depute", "version": env!("CARGO_PKG_VERSION")});
        let capabilities = json!({"fs": {"readTextFile": false, "writeTextFile": false}, "terminal": false});
        ("initialize", json!({"protocolVersion": VERSION, "clientCapabilities": capabilities, "clientInfo": client}))
    }

    /// Takes the answer to `method`, and gives the next request, or none once the agent is ready.
    pub fn next(&mut self, method: &str, answer: Result<Value, RpcError>) -> Result<Option<Request>, Failure> {
        self.has_spoken = true;
        let answer = answer.map_err(|error| self.refused(method, &error))?;
        if method == "initialize" {
            return self.open(&answer).map(Some);
        }
        if method == "session/new" {
            let id = answer["sessionId"].as_str().ok_or_else(|| hopeless("the agent gave its session no id"))?;
            self.session = Some(id.into());
        }
        if answer["configOptions"].is_array() {
            self.options = answer["configOptions"].clone();
        }
        self.lists_models |= answer["models"].is_object();
        let current = self.option("model").map_or(&answer["models"]["currentModelId"], |it| &it["currentValue"]);
        self.model = self.model.clone().or(current.as_str().map(String::from));
        self.choose()
    }

    fn open(&mut self, agent: &Value) -> Result<Request, Failure> {
        if let Some(version) = agent["protocolVersion"].as_u64().filter(|version| *version != VERSION) {
            return Err(hopeless(&format!("the agent speaks version {version} of ACP, and depute version {VERSION}")));
        }
        let capabilities = &agent["agentCapabilities"];
        // A resume spares the replay of the whole history that a load sends.
        let reopen = (capabilities["sessionCapabilities"]["resume"].is_object().then_some("session/resume"))
            .or((capabilities["loadSession"] == true).then_some("session/load"));
        self.resumable = reopen.is_some();
        match (&self.session, reopen) {
            (None, _) => Ok(("session/new", json!({"cwd": self.cwd, "mcpServers": []}))),
            (Some(id), Some(method)) => Ok((method, json!({"cwd": self.cwd, "mcpServers": [], "sessionId": id}))),
            (Some(id), None) => Err(unknown_conversation(id, "the agent cannot load conversations")),
        }
    }

    fn choose(&mut self) -> Result<Option<Request>, Failure> {
        let (flag, category, value) = if let Some(model) = self.wanted_model.take() {
            self.model = Some(model.clone());
            ("--model", "model", model)
        } else if let Some(effort) = self.wanted_effort.take() {
            ("--effort", "thought_level", effort)
        } else {
            return Ok(None);
        };
        Ok(Some(match self.option(category) {
            Some(option) => (
                "session/set_config_option",
                json!({"sessionId": self.session, "configId": option["id"], "value": value}),
            ),
            None if category == "model" && self.lists_models => {
                ("session/set_model", json!({"sessionId": self.session, "modelId": value}))
            }
            None => return Err(hopeless(&format!("the agent offers no choice of {flag} here; leave it out"))),
        }))
    }

    fn option(&self, category: &str) -> Option<&Value> {
        items(&self.options).iter().find(|option| option["category"] == category)
    }

    fn refused(&self, method: &str, error: &RpcError) -> Failure {
        let failure = failure_of(error);
        match (method, &self.session) {
            _ if failure.class != FailureClass::EngineError => failure,
            ("session/load" | "session/resume", Some(id)) => unknown_conversation(id, &failure.reason),
            ("initialize" | "session/new", _) => Failure { reason: format!("{method}: {}", failure.reason), ..failure },
            _ => failure.permanent(),
        }
    }
}

pub fn hopeless(reason: &str) -> Failure {
    Failure::new(FailureClass::EngineError, reason).permanent()
}

/// Some agents give the model's HTTP status as the error's code.
pub fn failure_of(error: &RpcError) -> Failure {
    let details = [&error.data, &error.data["details"], &error.data["message"]].map(string).concat();
    let message = if details.is_empty() { error.message.clone() } else { format!("{}: {details}", error.message) };
    let failure = classify(u64::try_from(error.code).ok().filter(|code| (400..600).contains(code)), &message);
    if error.code == AUTHENTICATION_REQUIRED && failure.class == FailureClass::EngineError {
        return Failure::new(FailureClass::Auth, text::one_line(&message, 600));
    }
    failure
}
