//! The settings of a codex thread and its turns. All are given on every resume, since codex keeps only some.

use serde_json::{Value, json};

use super::strict;
use crate::engine::Launch;
use crate::model::{Access, McpMode};

pub struct Settings {
    pub resume: Option<String>,
    pub workdir: String,
    /// The caller's schema, if codex is given its strict form.
    pub schema: Option<Value>,
    mcp: McpMode,
    system_prompt: Option<String>,
    thread: Value,
    turn: Value,
}

impl Settings {
    pub fn new(launch: &Launch<'_>) -> Self {
        let read_only = launch.access == Access::ReadOnly;
        let (sandbox, approval) = match (read_only, launch.confined) {
            // What is approved runs outside codex's sandbox, so here nothing may be.
            (true, false) => ("read-only", "never"),
            // codex's sandbox breaks under the kernel's. `untrusted` brings each patch to depute to refuse.
            _ if read_only || launch.ask => ("danger-full-access", "untrusted"),
            // codex asks before such commands as `rm -rf`, and `never` would be a no.
            _ => ("danger-full-access", "on-request"),
        };
        let off = switched_off(launch).chain(read_only.then_some("features.hooks"));
        let config: Value = off.map(|key| (key, false)).collect();
        let strict = launch.schema.and_then(strict::convert);
        Self {
            resume: launch.resume.map(String::from),
            workdir: launch.workdir.to_string_lossy().into_owned(),
            schema: launch.schema.filter(|_| strict.is_some()).cloned(),
            mcp: launch.mcp,
            system_prompt: launch.system_prompt.map(String::from),
            // No `cwd`: given one, codex marks the project as trusted in the user's settings for good.
            thread: json!({
                "model": launch.agent.model,
                "sandbox": sandbox,
                "approvalPolicy": approval,
                "approvalsReviewer": "user",
                "config": config,
            }),
            turn: json!({"effort": launch.agent.effort, "outputSchema": strict}),
        }
    }

    /// The request that opens the thread. `configured` is the user's settings, as codex has merged them.
    pub fn open(&self, configured: &Value) -> (&'static str, Value) {
        let mut params = self.thread.clone();
        // An empty `mcp_servers` table does nothing, and an unknown name is fatal.
        let servers = configured["mcp_servers"].as_object().filter(|_| self.mcp == McpMode::None);
        for name in servers.into_iter().flat_map(|servers| servers.keys()) {
            params["config"]["mcp_servers"][name] = json!({"enabled": false});
        }
        if let Some(text) = self.system_prompt.as_deref() {
            params["developerInstructions"] = instructions(configured, text).into();
        }
        let Some(id) = self.resume.as_deref() else { return ("thread/start", params) };
        params["threadId"] = id.into();
        params["excludeTurns"] = true.into();
        ("thread/resume", params)
    }

    pub fn turn(&self, thread: &str, prompt: &str) -> Value {
        let mut params = self.turn.clone();
        params["threadId"] = thread.into();
        params["input"] = input(prompt);
        params
    }
}

/// The features that a run goes without.
pub fn switched_off(launch: &Launch<'_>) -> impl Iterator<Item = &'static str> {
    let no_mcp = launch.mcp == McpMode::None;
    let switches = [
        // With no network it would try for ever, and a goal would start turns of its own.
        ("features.unbounded_connection_retries", true),
        ("features.goals", true),
        ("features.apps", no_mcp),
        ("features.plugins", no_mcp),
        ("features.memories", launch.capped),
        ("agents.enabled", launch.capped),
    ];
    switches.into_iter().filter(|(_, off)| *off).map(|(key, _)| key)
}

/// The user's own standing instructions, then the run's.
pub fn instructions(configured: &Value, text: &str) -> String {
    configured["developer_instructions"].as_str().into_iter().chain([text]).collect::<Vec<_>>().join("\n\n")
}

pub fn input(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}
