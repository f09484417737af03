//! Codex, driven through `codex app-server`.

mod protocol;
mod spend;
mod strict;
#[cfg(test)]
mod tests;
mod thread;
mod tools;
mod ui;

use std::path::PathBuf;

use serde_json::Value;

use super::environment::is_named_in;
use super::{Connection, Engine, Launch, Reports, settings_text};
use crate::model::{Account, Agent, Env, Result, RunOptions, Tier};

pub struct Codex;

fn state_dir(env: &Env) -> Option<PathBuf> {
    env.dir_or_home("CODEX_HOME", ".codex")
}

/// The user's `config.toml`.
fn settings(env: &Env) -> Value {
    toml::from_str(&settings_text(state_dir(env).map(|dir| dir.join("config.toml")))).unwrap_or_default()
}

fn logged_in_with_key(env: &Env) -> bool {
    let text = settings_text(state_dir(env).map(|dir| dir.join("auth.json")));
    let login: Value = serde_json::from_str(&text).unwrap_or_default();
    login["auth_mode"].as_str().map_or(login["OPENAI_API_KEY"].is_string(), |mode| mode == "apikey")
}

impl Engine for Codex {
    fn command(&self) -> Result<Vec<String>> {
        Ok(vec!["codex".into()])
    }

    fn tier(&self, _: Tier) -> Option<&'static str> {
        None
    }

    fn configured_model(&self, env: &Env) -> Option<String> {
        settings(env)["model"].as_str().map(String::from)
    }

    fn reports(&self) -> Reports {
        Reports::Tokens
    }

    fn check(&self, _: &Agent, _: &RunOptions, _: bool) -> Result<()> {
        Ok(())
    }

    fn account(&self, env: &Env) -> Account {
        let settings = settings(env);
        let provider = settings["model_provider"].as_str().unwrap_or("openai");
        let billing = match settings["model_providers"][provider]["env_key"].as_str() {
            Some(name) => format!("the API key in {name}"),
            None if provider == "openai" && logged_in_with_key(env) => "the API key that codex login stored".into(),
            None if provider == "openai" => "your codex login".into(),
            None => format!("codex's provider {provider}"),
        };
        Account { billing, state_dir: state_dir(env) }
    }

    fn state_dirs(&self, env: &Env) -> Vec<PathBuf> {
        state_dir(env).into_iter().chain(env.path("CODEX_SQLITE_HOME").filter(|dir| dir.is_absolute())).collect()
    }

    fn own_secrets<'a>(&self, env: &Env, secrets: &[&'a str]) -> Vec<&'a str> {
        let settings = settings(env);
        let cloud = (settings["model_provider"] == "amazon-bedrock").then_some("AWS_");
        let text = settings.to_string();
        let is_own = |name: &&str| {
            ["OPENAI_", "CODEX_"].into_iter().chain(cloud).any(|start| name.starts_with(start))
                || is_named_in(&text, name)
        };
        secrets.iter().copied().filter(is_own).collect()
    }

    fn connect(&self, launch: Launch<'_>) -> Result<Connection> {
        let argv = [&launch.agent.command[..], &["app-server".into()], &launch.agent.args].concat();
        Ok(Connection { argv, env: launch.env.clone(), protocol: Box::new(protocol::AppServer::new(&launch)) })
    }
}
