//! The lead agent or the terminal that a command comes from.

use super::profiles::REAL_ENGINES;
use crate::engine::environment;
use crate::model::{EngineKind, Env};
use crate::os::process::{self, Process};

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// The same for every command from one lead agent or one terminal. `--mine` goes by it.
    pub owner: String,
    pub engine: Option<EngineKind>,
}

impl Caller {
    pub(super) fn detect(env: &Env) -> Self {
        let named = |engine, id: String| Self { owner: format!("{engine}:{id}"), engine: Some(engine) };
        let id = |process: &Process| format!("{}-{}", process.pid, process.started);
        let marked = environment::lead_by_markers(env);
        let mut caller = if let Some((engine, Some(session))) = marked {
            named(engine, session)
        } else if let Some((engine, lead)) = process::ancestors()
            .find_map(|process| Some((environment::engine_of_process(&process.name, &process.arguments())?, process)))
        {
            named(engine, environment::session_of_lead(engine, env).unwrap_or_else(|| id(&lead)))
        } else {
            let session = Process::get(std::process::id()).map_or(0, |me| me.session);
            let leader = Process::get(session).map_or(session.to_string(), |leader| id(&leader));
            Self { owner: format!("terminal:{leader}"), engine: marked.map(|(engine, _)| engine) }
        };
        caller.owner = env.get("DEPUTE_OWNER").map_or(caller.owner, String::from);
        caller
    }

    /// The owner is the one that the same lead's shell commands get.
    pub(super) fn over_mcp(self, client: &str, conversation: Option<&str>, env: &Env) -> Self {
        let client = client.to_lowercase();
        let Some(engine) = REAL_ENGINES.into_iter().find(|engine| client.starts_with(&engine.to_string())) else {
            return self;
        };
        let id = conversation.map(String::from).or_else(|| environment::session_of_lead(engine, env));
        let named = id.filter(|_| env.get("DEPUTE_OWNER").is_none()).map(|id| format!("{engine}:{id}"));
        Self { owner: named.unwrap_or(self.owner), engine: Some(engine) }
    }
}
