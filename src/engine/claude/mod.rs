//! Claude Code, driven over `stream-json` in both directions.

mod launch;
mod protocol;
mod spend;
#[cfg(test)]
mod tests;
mod tools;
mod ui;

use std::path::PathBuf;

use serde_json::Value;

use super::environment::is_named_in;
use super::{Connection, Engine, Launch, Reports, settings_text};
use crate::model::{Account, Agent, Env, Result, RunOptions, Tier};

pub struct Claude;

/// The variable that selects a cloud provider, its name, and how its secrets' names start.
const CLOUDS: &[(&str, &str, &str)] = &[
    ("CLAUDE_CODE_USE_BEDROCK", "Amazon Bedrock", "AWS_"),
    ("CLAUDE_CODE_USE_VERTEX", "Google Vertex AI", "GOOGLE_"),
    ("CLAUDE_CODE_USE_FOUNDRY", "Microsoft Foundry", "AZURE_"),
];

/// The user's own settings for claude.
struct Settings<'a> {
    env: &'a Env,
    file: Value,
}

impl<'a> Settings<'a> {
    fn read(env: &'a Env) -> Self {
        let text = settings_text(state_dir(env).map(|dir| dir.join("settings.json")));
        Self { env, file: serde_json::from_str(&text).unwrap_or_default() }
    }

    /// The file's `env` table wins over the real environment.
    fn variable(&self, name: &str) -> Option<&str> {
        self.file["env"][name].as_str().or_else(|| self.env.get(name)).filter(|value| !value.is_empty())
    }

    fn cloud(&self) -> Option<&'static (&'static str, &'static str, &'static str)> {
        let is_on = |value: &str| ["1", "true", "yes", "on"].iter().any(|on| value.eq_ignore_ascii_case(on));
        CLOUDS.iter().find(|(switch, ..)| self.variable(switch).is_some_and(is_on))
    }
}

fn state_dir(env: &Env) -> Option<PathBuf> {
    env.dir_or_home("CLAUDE_CONFIG_DIR", ".claude")
}

impl Engine for Claude {
    fn command(&self) -> Result<Vec<String>> {
        Ok(vec!["claude".into()])
    }

    fn tier(&self, tier: Tier) -> Option<&'static str> {
        Some(match tier {
            Tier::Cheap => "haiku",
            Tier::Standard => "sonnet",
            Tier::Deep => "opus",
        })
    }

    fn configured_model(&self, env: &Env) -> Option<String> {
        let settings = Settings::read(env);
        settings.variable("ANTHROPIC_MODEL").or(settings.file["model"].as_str()).map(String::from)
    }

    fn reports(&self) -> Reports {
        Reports::TokensAndCost
    }

    fn check(&self, agent: &Agent, options: &RunOptions, _: bool) -> Result<()> {
        launch::check(agent, options)
    }

    fn account(&self, env: &Env) -> Account {
        let settings = Settings::read(env);
        let set = |name: &str, what: &str| settings.variable(name).map(|_| format!("{what} in {name}"));
        let billing = (settings.cloud().map(|(_, name, _)| format!("your {name} account")))
            .or_else(|| set("ANTHROPIC_AUTH_TOKEN", "the token"))
            .or_else(|| set("ANTHROPIC_API_KEY", "the API key"))
            .or_else(|| settings.file["apiKeyHelper"].as_str().map(|_| "the API key from apiKeyHelper".into()))
            .or_else(|| set("CLAUDE_CODE_OAUTH_TOKEN", "the claude login"))
            .unwrap_or_else(|| "your claude login".into());
        Account { billing, state_dir: state_dir(env) }
    }

    fn state_dirs(&self, env: &Env) -> Vec<PathBuf> {
        // Its login is in the keychain there. A refreshed token that it cannot save would log the user out.
        let keychains = env.home().filter(|_| cfg!(target_os = "macos")).map(|home| home.join("Library/Keychains"));
        state_dir(env).into_iter().chain(keychains).collect()
    }

    fn own_secrets<'a>(&self, env: &Env, secrets: &[&'a str]) -> Vec<&'a str> {
        let settings = Settings::read(env);
        let cloud = settings.cloud().map(|(.., start)| *start);
        let text = settings.file.to_string();
        let is_own = |name: &&str| {
            ["ANTHROPIC_", "CLAUDE_CODE_"].into_iter().chain(cloud).any(|start| name.starts_with(start))
                || is_named_in(&text, name)
        };
        secrets.iter().copied().filter(is_own).collect()
    }

    fn connect(&self, launch: Launch<'_>) -> Result<Connection> {
        let protocol = Box::new(protocol::StreamJson::new(&launch));
        Ok(Connection { argv: launch::argv(&launch), env: launch::env(&launch), protocol })
    }
}
