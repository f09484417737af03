//! Drives a protocol in unit tests, with no process behind it.

use crate::model::{Account, Agent, EngineKind};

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
