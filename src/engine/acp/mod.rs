//! Agents that speak the Agent Client Protocol. [`client::Client`] is the protocol itself, which is all that a
//! generic agent gets; each known agent wraps it with what the protocol leaves out.

mod client;
mod gemini;
mod opencode;
mod scripted;
mod setup;
#[cfg(test)]
mod tests;
mod turn;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::client::Client;
pub use self::gemini::Gemini;
pub use self::opencode::Opencode;
pub use self::scripted::Scripted;
use super::rpc::items;
use super::{Connection, Engine, Launch, Reports};
use crate::model::{Access, Account, Agent, Env, Error, Result, RunOptions, Tier};

pub struct Generic;

impl Engine for Generic {
    fn command(&self) -> Result<Vec<String>> {
        Err(Error::refused("the acp engine needs an agent to run")
            .hint(r#"add a profile with engine = "acp" and command = ["my-agent", "--acp"]"#))
    }

    fn tier(&self, _: Tier) -> Option<&'static str> {
        None
    }

    fn configured_model(&self, _: &Env) -> Option<String> {
        None
    }

    fn reports(&self) -> Reports {
        Reports::Nothing
    }

    fn check(&self, agent: &Agent, options: &RunOptions, confined: bool) -> Result<()> {
        if !confined && options.access() == Access::ReadOnly {
            let message = format!("nothing can keep {} read-only, as this kernel cannot confine it", agent.profile);
            return Err(Error::refused(message).hint("use another engine, or --access full"));
        }
        Ok(())
    }

    fn account(&self, _: &Env) -> Account {
        Account { billing: "the agent's own account".into(), state_dir: None }
    }

    fn state_dirs(&self, _: &Env) -> Vec<PathBuf> {
        Vec::new()
    }

    fn own_secrets<'a>(&self, _: &Env, secrets: &[&'a str]) -> Vec<&'a str> {
        secrets.iter().copied().filter(|name| name.ends_with("_API_KEY")).collect()
    }

    fn connect(&self, launch: Launch<'_>) -> Result<Connection> {
        let argv = [&launch.agent.command[..], &launch.agent.args].concat();
        Ok(Connection { argv, env: launch.env.clone(), protocol: Box::new(Client::new(&launch)) })
    }
}

/// The directory and those above it, up to the top of its repository.
fn project_dirs(workdir: &Path) -> impl Iterator<Item = &Path> {
    let top = workdir.ancestors().position(|dir| dir.join(".git").exists());
    workdir.ancestors().take(top.map_or(usize::MAX, |top| top + 1))
}

/// Settings in JSON with comments. Bad ones are the engine's to complain of.
fn parse_settings(text: &str) -> Value {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}
