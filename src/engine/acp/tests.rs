//! The client against the messages of agents, with no process behind it.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::engine::testing::agent;
use crate::engine::{Command, Launch, Output, Protocol, of};
use crate::model::{Access, Agent, EngineKind, Env, Event, Failure, FailureClass, McpMode, Usage};

struct Peer {
    protocol: Box<dyn Protocol>,
    out: Output,
    env: Env,
    home: tempfile::TempDir,
}

impl Peer {
    fn new(agent: Agent, resume: Option<&str>) -> Self {
        let home = tempfile::tempdir().unwrap();
        let inline = r#"{"instructions": ["mine.md"], /* kept */ "mcp": {"a": {"type": "remote"}}}"#;
        let launch = Launch {
            agent: &agent,
            env: &Env::from_iter([("HOME", home.path().to_str().unwrap()), ("OPENCODE_CONFIG_CONTENT", inline)]),
            workdir: home.path(),
            scratch: home.path(),
            access: Access::Workspace,
            confined: true,
            extra_paths: &[],
            ask: true,
            mcp: McpMode::None,
            system_prompt: Some("Be brief."),
            schema: None,
            capped: false,
            resume,
            side: Arc::new(drop),
        };
        let connection = of(agent.engine).connect(launch).unwrap();
        Self { protocol: connection.protocol, out: Output::default(), env: connection.env, home }
    }

    /// An agent that has been given a prompt in the conversation "s".
    fn working(engine: EngineKind) -> Self {
        let mut peer = Self::new(agent(engine), Some("s"));
        peer.command(Command::Prompt("task".into()));
        peer
    }

    fn initialize(&mut self, capabilities: Value) {
        self.protocol.open(&mut self.out);
        self.answer(json!({"protocolVersion": 1, "agentCapabilities": capabilities}));
    }

    fn command(&mut self, command: Command) {
        self.protocol.command(command, &mut self.out);
    }

    fn say(&mut self, message: Value) {
        self.protocol.receive(message.to_string().as_bytes(), &mut self.out);
    }

    fn update(&mut self, kind: &str, mut update: Value) {
        update["sessionUpdate"] = kind.into();
        self.say(json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}));
    }

    fn chunk(&mut self, text: &str) {
        self.update("agent_message_chunk", json!({"content": {"text": text}}));
    }

    fn server_event(&mut self, kind: &str, mut about: Value) {
        about["sessionID"] = "s".into();
        self.say(json!({"method": "_opencode/event", "params": {"payload": {"type": kind, "properties": about}}}));
    }

    fn sent(&self) -> Vec<Value> {
        self.out.lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn request(&self) -> Value {
        self.sent().into_iter().rfind(|it| it["method"].is_string() && !it["id"].is_null()).unwrap()
    }

    fn answer(&mut self, result: Value) {
        self.say(json!({"id": self.request()["id"], "result": result}));
    }

    fn ending(&self) -> Option<(Option<&str>, Option<&Failure>)> {
        let Event::TurnEnd { answer, failure, .. } = self.out.events.last()? else { return None };
        Some((answer.as_deref(), failure.as_ref()))
    }

    fn failure(&self) -> (FailureClass, bool) {
        let failure = self.ending().unwrap().1.unwrap();
        (failure.class, failure.permanent)
    }

    fn usage(&self) -> Vec<Usage> {
        self.out.events.iter().filter_map(|it| if let Event::Usage(it) = it { Some(it.usage) } else { None }).collect()
    }
}

#[test]
fn a_session_is_reported_once_it_holds_the_task() {
    let mut peer = Peer::new(agent(EngineKind::Acp), None);
    peer.initialize(json!({}));
    peer.answer(json!({"sessionId": "s"}));
    peer.command(Command::Prompt(" /clear".into()));
    assert_eq!(peer.out.events, [Event::Ready { resumable: false, steerable: false }]);
    let blocks = json!([{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Message:\n /clear"}]);
    assert_eq!(peer.request()["params"]["prompt"], blocks);
    peer.chunk("Hm.");
    assert_eq!(peer.out.events[1..], [Event::Session { id: "s".into(), model: None }]);
}

#[test]
fn the_answer_is_the_last_message_and_never_replayed_history() {
    let mut peer = Peer::new(agent(EngineKind::Acp), Some("s"));
    peer.initialize(json!({"loadSession": true}));
    peer.chunk("Long ago.");
    peer.update("usage_update", json!({"cost": {"amount": 1.0, "currency": "USD"}}));
    peer.answer(Value::Null);
    assert_eq!(peer.out.events, [Event::Ready { resumable: true, steerable: false }]);

    peer.command(Command::Prompt("task".into()));
    peer.chunk("Let me look.");
    peer.update("tool_call", json!({"toolCallId": "1", "kind": "read", "status": "completed"}));
    ["All ", "done."].into_iter().for_each(|text| peer.chunk(text));
    peer.update("usage_update", json!({"cost": {"amount": 1.5, "currency": "USD"}}));
    assert!(matches!(peer.out.events.last(), Some(Event::Usage(spend)) if spend.cost_usd == Some(0.5)));
    peer.answer(json!({"stopReason": "end_turn"}));
    assert_eq!(peer.ending(), Some((Some("All done."), None)));
}

#[test]
fn an_unknown_conversation_is_permanent_and_a_missing_login_is_not() {
    for (code, expected) in [(-32603, (FailureClass::EngineError, true)), (-32000, (FailureClass::Auth, false))] {
        let mut peer = Peer::new(agent(EngineKind::Acp), Some("s"));
        peer.initialize(json!({"sessionCapabilities": {"resume": {}}}));
        peer.say(json!({"id": peer.request()["id"], "error": {"code": code, "message": "no"}}));
        assert_eq!(peer.failure(), expected);
    }
}

#[test]
fn model_and_effort_are_chosen_by_category() {
    let agent = Agent { model: Some("large".into()), effort: Some("high".into()), ..agent(EngineKind::Acp) };
    let mut peer = Peer::new(agent, None);
    peer.initialize(json!({}));
    peer.answer(json!({"sessionId": "s", "configOptions": [{"id": "m", "category": "model"}]}));
    assert_eq!(peer.request()["params"], json!({"sessionId": "s", "configId": "m", "value": "large"}));
    peer.answer(json!({"configOptions": [{"id": "e", "category": "thought_level"}]}));
    assert_eq!(peer.request()["params"], json!({"sessionId": "s", "configId": "e", "value": "high"}));
}

#[test]
fn a_turn_that_is_cut_short_or_empty_has_failed() {
    for (said, stop_reason) in [("Half", "max_tokens"), ("No", "refusal"), ("Hm", "cancelled"), ("", "end_turn")] {
        let mut peer = Peer::working(EngineKind::Acp);
        peer.chunk(said);
        peer.answer(json!({"stopReason": stop_reason}));
        assert_eq!(peer.failure(), (FailureClass::EngineError, false), "{stop_reason}");
    }
}

#[test]
fn a_cancel_answers_open_and_late_permission_requests() {
    let mut peer = Peer::working(EngineKind::Acp);
    let ask =
        |id| json!({"id": id, "method": "session/request_permission", "params": {"toolCall": {"toolCallId": id}}});
    peer.say(ask("open"));
    peer.command(Command::Cancel);
    peer.say(ask("late"));
    let cancelled = peer.sent().into_iter().filter(|it| it["result"]["outcome"]["outcome"] == "cancelled");
    assert_eq!(cancelled.map(|it| it["id"].clone()).collect::<Vec<_>>(), ["open", "late"]);
    peer.answer(json!({"stopReason": "end_turn"}));
    assert_eq!(peer.ending(), Some((None, None)));
}

#[test]
fn gemini_counts_each_response_once_with_or_without_its_log() {
    let mut peer = Peer::working(EngineKind::Gemini);
    peer.update("usage_update", json!({"used": 7}));
    peer.chunk("[MODE_UPDATE] plan");

    let chats = peer.home.path().join(".gemini/tmp/project/chats");
    let row =
        |id| json!({"id": id, "tokens": {"input": 10, "cached": 8, "output": 1, "thoughts": 2}}).to_string() + "\n";
    std::fs::create_dir_all(&chats).unwrap();
    std::fs::write(chats.join("session-0-s.jsonl"), ["a", "a", "b"].map(row).concat()).unwrap();
    (0..2).for_each(|_| peer.update("usage_update", json!({"used": 11})));
    peer.chunk("Done.");
    peer.answer(json!({"stopReason": "end_turn"}));
    assert_eq!(peer.usage(), [Usage::new(7, 0, 0), Usage::new(2, 8, 3), Usage::new(2, 8, 3)]);
    assert_eq!(peer.ending(), Some((Some("Done."), None)));
}

#[test]
fn opencode_ends_a_turn_only_after_its_usage() {
    let mut peer = Peer::working(EngineKind::Opencode);
    peer.chunk("Done.");
    peer.answer(json!({"stopReason": "end_turn"}));
    assert_eq!(peer.ending(), None);
    peer.server_event(
        "message.part.updated",
        json!({"part": {"type": "step-finish", "tokens": {"input": 5}, "cost": 0}}),
    );
    assert!(matches!(peer.out.events.last(), Some(Event::Usage(spend)) if spend.cost_usd.is_none()));
    peer.server_event("session.status", json!({"status": {"type": "idle"}}));
    assert_eq!(peer.ending(), Some((Some("Done."), None)));
}

#[test]
fn opencode_never_gets_a_message_that_a_cancel_overtook() {
    let mut peer = Peer::working(EngineKind::Opencode);
    peer.command(Command::Steer { id: "1".into(), text: "late".into() });
    peer.command(Command::Cancel);
    peer.server_event("session.status", json!({"status": {"type": "idle"}}));
    peer.answer(json!({"stopReason": "end_turn"}));
    assert_eq!(peer.ending(), Some((None, None)));
    assert!(!peer.out.lines.concat().contains("late"));
}

#[test]
fn opencode_keeps_the_callers_inline_settings() {
    let peer = Peer::new(agent(EngineKind::Opencode), None);
    let settings: Value = serde_json::from_str(peer.env.get("OPENCODE_CONFIG_CONTENT").unwrap()).unwrap();
    assert_eq!(settings["instructions"], json!(["mine.md", peer.home.path().join("instructions.md")]));
    assert_eq!(settings["mcp"], json!({"a": {"type": "remote", "enabled": false}}));
}
