//! Gemini CLI, as `gemini --acp`.

mod chat_log;
mod protocol;

use std::path::PathBuf;

use serde_json::{Value, json};

use self::protocol::GeminiProtocol;
use super::client::Client;
use super::{items, parse_settings, project_dirs};
use crate::engine::environment::is_named_in;
use crate::engine::{Connection, Engine, Launch, Reports, settings_text};
use crate::model::{Access, Account, Agent, Env, Error, McpMode, Result, RunOptions, Tier};
use crate::os::files;

pub struct Gemini;

const TRUST: &str = "GEMINI_CLI_TRUST_WORKSPACE";

fn state_dir(env: &Env) -> Option<PathBuf> {
    Some(env.path("GEMINI_CLI_HOME").or_else(|| env.home())?.join(".gemini"))
}

fn settings(env: &Env) -> Value {
    parse_settings(&settings_text(state_dir(env).map(|dir| dir.join("settings.json"))))
}

impl Engine for Gemini {
    fn command(&self) -> Result<Vec<String>> {
        Ok(vec!["gemini".into()])
    }

    fn tier(&self, tier: Tier) -> Option<&'static str> {
        Some(match tier {
            Tier::Cheap => "flash-lite",
            Tier::Standard => "flash",
            Tier::Deep => "pro",
        })
    }

    fn configured_model(&self, env: &Env) -> Option<String> {
        env.get("GEMINI_MODEL").map(String::from).or_else(|| settings(env)["model"]["name"].as_str().map(String::from))
    }

    fn reports(&self) -> Reports {
        Reports::Tokens
    }

    fn check(&self, agent: &Agent, _: &RunOptions, _: bool) -> Result<()> {
        match agent.effort {
            Some(_) => Err(Error::refused("gemini has no setting for --effort").hint("choose with --model or --tier")),
            None => Ok(()),
        }
    }

    fn account(&self, env: &Env) -> Account {
        let billing = match settings(env)["security"]["auth"]["selectedType"].as_str() {
            Some("oauth-personal") => "your Google login",
            Some("vertex-ai") => "your Google Vertex AI account",
            Some("compute-default-credentials" | "cloud-shell") => "this machine's Google Cloud account",
            _ if env.get("GEMINI_API_KEY").is_some() => "the API key in GEMINI_API_KEY",
            _ => "the API key in gemini's own settings",
        };
        Account { billing: billing.into(), state_dir: state_dir(env) }
    }

    fn state_dirs(&self, env: &Env) -> Vec<PathBuf> {
        state_dir(env).into_iter().collect()
    }

    fn own_secrets<'a>(&self, env: &Env, secrets: &[&'a str]) -> Vec<&'a str> {
        let text = settings(env).to_string();
        let is_own =
            |name: &&str| name.starts_with("GEMINI_") || name.starts_with("GOOGLE_") || is_named_in(&text, name);
        secrets.iter().copied().filter(is_own).collect()
    }

    fn connect(&self, launch: Launch<'_>) -> Result<Connection> {
        let read_only = launch.access == Access::ReadOnly;
        let mut env = launch.env.clone();
        // Its launcher doubles its memory, and forwards a signal that the child then gets twice.
        env.set("GEMINI_CLI_NO_RELAUNCH", "true");
        env.set("GEMINI_SANDBOX", "false");
        // Only distrust turns a project's hooks off.
        if read_only || env.get(TRUST).is_none() {
            env.set(TRUST, (!read_only).to_string());
        }

        let mut client = Client::new(&launch);
        let mut argv = launch.agent.command.clone();
        argv.push("--acp".into());
        argv.extend(client.setup.wanted_model.take().map(|model| format!("--model={model}")));
        if launch.ask {
            argv.push("--approval-mode=default".into());
        }
        if launch.mcp == McpMode::None {
            argv.push("--allowed-mcp-server-names=__none__".into());
        }
        // Its file tools refuse every other directory.
        let top = project_dirs(launch.workdir).skip(1).last().filter(|dir| dir.join(".git").exists());
        let dirs = top.into_iter().chain(launch.extra_paths.iter().map(PathBuf::as_path)).filter(|dir| dir.is_dir());
        argv.extend(dirs.map(|dir| format!("--include-directories={}", dir.display())));
        argv.extend(policies(&launch)?.iter().map(|path| format!("--policy={path}")));
        argv.extend_from_slice(&launch.agent.args);
        let protocol = GeminiProtocol::new(client, state_dir(launch.env).unwrap_or_default());
        Ok(Connection { argv, env, protocol: Box::new(protocol) })
    }
}

/// The paths for `--policy`: our rules, if any, and the user's own, which the flag would otherwise replace.
fn policies(launch: &Launch<'_>) -> Result<Vec<String>> {
    let rule =
        |tools: &[&str], decision, priority| json!({"toolName": tools, "decision": decision, "priority": priority});
    let mut rules = Vec::new();
    if launch.access == Access::ReadOnly && launch.confined {
        rules.push(rule(&["write_file", "replace"], "deny", 999));
    } else if launch.access == Access::ReadOnly {
        rules.push(rule(&["*"], "deny", 998));
        rules.push(rule(&["read_file", "list_directory", "glob", "grep_search"], "allow", 999));
    }
    // A sub-agent's responses are seen only when it has finished.
    if launch.capped {
        rules.push(rule(&["invoke_agent"], "deny", 999));
    }
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let file = launch.scratch.join("gemini-policy.toml");
    files::write_atomic(&file, toml::to_string(&json!({"rule": rules})).map_err(Error::bug)?.as_bytes())?;
    let mut paths: Vec<PathBuf> =
        items(&settings(launch.env)["policyPaths"]).iter().filter_map(Value::as_str).map(PathBuf::from).collect();
    if paths.is_empty() {
        paths.extend(state_dir(launch.env).map(|dir| dir.join("policies")));
    }
    Ok(paths.iter().chain([&file]).map(|path| path.to_string_lossy().into_owned()).collect())
}
