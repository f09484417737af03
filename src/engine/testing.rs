//! Drives a protocol in unit tests, with no process behind it.

use std::mem;
use std::sync::Arc;

use serde_json::Value;

use super::{Command, Connection, Launch, Output, meter};
use crate::model::{Access, Account, Agent, EngineKind, Env, Event, Failure, McpMode, Spend};

pub fn agent(engine: EngineKind) -> Agent {
    Agent {
        profile: engine.to_string(),
        engine,
        command: vec![engine.to_string()],
        launcher: Vec::new(),
        model: None,
        effort: None,
        args: Vec::new(),
        env: Vec::new(),
        account: Account::default(),
        max_running: None,
    }
}

pub struct Driver {
    pub connection: Connection,
    pub out: Output,
    pub scratch: tempfile::TempDir,
}

impl Driver {
    /// An opened protocol, by default for a new, confined workspace run.
    pub fn open(engine: EngineKind, adjust: impl FnOnce(&mut Launch<'_>)) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let mut launch = Launch {
            agent: &agent(engine),
            env: &Env::from_iter([("HOME", scratch.path())]),
            workdir: scratch.path(),
            scratch: scratch.path(),
            access: Access::Workspace,
            confined: true,
            extra_paths: &[],
            ask: false,
            mcp: McpMode::None,
            system_prompt: None,
            schema: None,
            capped: false,
            resume: None,
            side: Arc::new(drop),
        };
        adjust(&mut launch);
        let (mut connection, mut out) = (super::of(engine).connect(launch).unwrap(), Output::default());
        connection.protocol.open(&mut out);
        Self { connection, out, scratch }
    }

    pub fn command(&mut self, command: Command) {
        self.connection.protocol.command(command, &mut self.out);
    }

    pub fn receive(&mut self, message: Value) {
        self.connection.protocol.receive(message.to_string().as_bytes(), &mut self.out);
    }

    pub fn exited(&mut self, stderr: &str) -> Option<Failure> {
        self.connection.protocol.exited(stderr, &mut self.out)
    }

    /// The last line for the engine.
    pub fn sent(&self) -> Value {
        serde_json::from_str(self.out.lines.last().unwrap()).unwrap()
    }

    /// Takes the events so far.
    pub fn events(&mut self) -> Vec<Event> {
        mem::take(&mut self.out.events)
    }

    /// Takes the events so far, and adds up their spend.
    pub fn spent(&mut self) -> Spend {
        let mut total = Spend::default();
        for event in self.events() {
            if let Event::Usage(spend) = event {
                meter::add(&mut total, &spend);
            }
        }
        total
    }

    /// Takes the events so far, the last of which must end the turn with a failure.
    #[track_caller]
    pub fn failure(&mut self) -> Failure {
        match self.events().pop() {
            Some(Event::TurnEnd { failure: Some(failure), .. }) => failure,
            other => panic!("expected a failed turn, got {other:?}"),
        }
    }
}
