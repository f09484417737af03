//! opencode, as `opencode acp`, with its HTTP server for what ACP leaves out.

mod protocol;
mod server;
mod settings;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::protocol::OpencodeProtocol;
use self::server::Server;
use self::settings::{INLINE, ProjectFiles};
use super::client::Client;
use super::parse_settings;
use crate::engine::environment::is_named_in;
use crate::engine::{Connection, Engine, Launch, Reports};
use crate::model::{Access, Account, Agent, Env, McpMode, Result, RunOptions, Tier};
use crate::os::files;

pub struct Opencode;

const DIRS: [(&str, &str); 4] = [
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_CACHE_HOME", ".cache"),
];

/// Providers that take more than an API key, and how their secrets' names start.
const CLOUDS: [(&str, &str); 2] = [("amazon-bedrock", "AWS_"), ("google-vertex", "GOOGLE_")];

impl Engine for Opencode {
    fn command(&self) -> Result<Vec<String>> {
        Ok(vec!["opencode".into()])
    }

    fn tier(&self, _: Tier) -> Option<&'static str> {
        None
    }

    fn configured_model(&self, env: &Env) -> Option<String> {
        settings::of_user(env).iter().rev().find_map(|text| parse_settings(text)["model"].as_str().map(String::from))
    }

    fn reports(&self) -> Reports {
        Reports::TokensAndCost
    }

    fn check(&self, _: &Agent, _: &RunOptions, _: bool) -> Result<()> {
        Ok(())
    }

    fn account(&self, env: &Env) -> Account {
        let billing = "opencode's login or API key for the model's provider".into();
        Account { billing, state_dir: self.state_dirs(env).into_iter().next() }
    }

    fn state_dirs(&self, env: &Env) -> Vec<PathBuf> {
        DIRS.iter().filter_map(|(name, default)| Some(env.dir_or_home(name, default)?.join("opencode"))).collect()
    }

    fn own_secrets<'a>(&self, env: &Env, secrets: &[&'a str]) -> Vec<&'a str> {
        let text = settings::of_user(env).join("\n");
        let is_own = |name: &&str| {
            name.ends_with("_API_KEY")
                || name.starts_with("OPENCODE_")
                || CLOUDS.iter().any(|(provider, start)| name.starts_with(start) && text.contains(provider))
                || is_named_in(&text, name)
        };
        secrets.iter().copied().filter(is_own).collect()
    }

    fn connect(&self, launch: Launch<'_>) -> Result<Connection> {
        let first_start = self.state_dirs(launch.env).first().and_then(|data| first_start(data));
        let server = Server::choose(launch.side.clone())?;
        let project = ProjectFiles::read(launch.workdir);
        let mut env = launch.env.clone();
        env.set(INLINE, overrides(&launch, &project)?.to_string());
        env.set("OPENCODE_SERVER_USERNAME", server::USER);
        env.set("OPENCODE_SERVER_PASSWORD", &server.password);
        // It would reach its own server through the user's proxy.
        let direct = launch.env.get("no_proxy").or(launch.env.get("NO_PROXY"));
        let direct = direct.into_iter().chain(["127.0.0.1"]).collect::<Vec<_>>().join(",");
        if ["http_proxy", "HTTP_PROXY"].iter().any(|name| env.get(name).is_some()) {
            ["no_proxy", "NO_PROXY"].into_iter().for_each(|name| env.set(name, &direct));
        }
        // It believes this over its real directory.
        env.set("PWD", launch.workdir);
        if launch.access == Access::ReadOnly {
            // A project's plugins run code, and its agents' permissions win over ours.
            env.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        }
        let own = ["acp", "--hostname", "127.0.0.1", "--port", &server.port.to_string()].map(String::from);
        let argv = [&launch.agent.command[..], &own, &launch.agent.args].concat();
        let mut client = Client::new(&launch);
        client.steerable = true;
        client.preamble = None;
        Ok(Connection { argv, env, protocol: Box::new(OpencodeProtocol::new(client, server, project, first_start)) })
    }
}

/// Two that create the database at once crash. The first to start holds this lock until it has, and the rest wait.
fn first_start(data: &Path) -> Option<File> {
    let (lock, patience) = (File::open(data).ok()?, Instant::now() + Duration::from_secs(120));
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < patience {
        std::thread::sleep(Duration::from_millis(50));
    }
    (!data.join("opencode.db").exists()).then_some(lock)
}

/// The settings that opencode lays over all its files: the caller's own, and then ours.
fn overrides(launch: &Launch<'_>, project: &ProjectFiles) -> Result<Value> {
    let mut ours = json!({
        "autoupdate": false,
        // Its undo snapshots stage the whole tree twice for each response.
        "snapshot": false,
        // What a title costs is reported nowhere.
        "agent": {"title": {"disable": true}},
        "experimental": {"continue_loop_on_deny": true},
    });
    let mut instructions = Vec::new();
    if launch.ask {
        ours["permission"] = json!({"edit": "ask", "bash": "ask", "webfetch": "ask"});
    }
    if launch.access == Access::ReadOnly {
        ours["permission"]["edit"] = "deny".into();
        // Turning the project's settings off turns its instructions off too.
        instructions.extend(project.instructions.clone());
        if !launch.confined {
            let permission = json!({"*": "deny", "read": "allow", "glob": "allow", "grep": "allow"});
            ours["agent"]["depute-read-only"] = json!({"mode": "primary", "permission": permission});
            ours["default_agent"] = "depute-read-only".into();
        }
    }
    if let Some(text) = launch.system_prompt {
        let file = launch.scratch.join("instructions.md");
        files::write_atomic(&file, text.as_bytes())?;
        instructions.push(file);
    }
    ours["instructions"] = instructions.iter().map(|path| path.to_string_lossy()).collect();
    if launch.mcp == McpMode::None {
        // There is no switch for all of them.
        for text in settings::of_user(launch.env).iter().map(String::as_str).chain(project.texts()) {
            for name in parse_settings(text)["mcp"].as_object().into_iter().flat_map(|servers| servers.keys()) {
                ours["mcp"][name] = json!({"enabled": false});
            }
        }
    }
    let mut all = parse_settings(launch.env.get(INLINE).unwrap_or_default());
    merge(&mut all, ours);
    Ok(all)
}

fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value))
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over),
        (base, over) => *base = over,
    }
}
