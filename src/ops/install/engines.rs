//! Where each engine keeps its MCP servers and its skills, and what a server needs there.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::document::Settings::{self, Allowed, Server};
use super::document::Want::{Exactly, Including, Initially, Starting};
use super::{Context, Install, LONGEST_WAIT, variables};
use crate::engine;
use crate::model::{EngineKind, Error, Result};

pub struct Host {
    pub files: Vec<(PathBuf, Settings)>,
    pub skill: PathBuf,
}

pub fn host(context: &Context, engine: EngineKind, program: &str, options: &Install) -> Result<Host> {
    let env = &context.env;
    let dir = match engine {
        EngineKind::Opencode => env.dir_or_home("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("opencode")),
        _ => engine::of(engine).state_dirs(env).into_iter().next(),
    };
    let dir = dir.ok_or_else(|| Error::refused("HOME is not set").hint("set HOME"))?;
    let seconds = LONGEST_WAIT.as_secs() + 60;
    let timeout = ("timeout", Initially(json!(seconds * 1000)));
    let arguments: Vec<&str> = ["mcp"].into_iter().chain(options.server_args.iter().map(String::as_str)).collect();
    let command = ("command", Exactly(json!(program)));
    let args = ("args", if arguments.len() > 1 { Exactly(json!(arguments)) } else { Initially(json!(arguments)) });
    let files = match engine {
        EngineKind::Claude => {
            let beside = env.dir_or_home("CLAUDE_CONFIG_DIR", "").unwrap_or_default();
            let server = Server("mcpServers", vec![("type", Exactly(json!("stdio"))), command, args, timeout]);
            let allowed =
                (options.trust || options.remove).then(|| (dir.join("settings.json"), Allowed("mcp__depute")));
            [(beside.join(".claude.json"), server)].into_iter().chain(allowed).collect()
        }
        EngineKind::Codex => {
            let mut keys = vec![command, args, ("tool_timeout_sec", Initially(json!(seconds)))];
            keys.extend(options.trust.then(|| ("default_tools_approval_mode", Exactly(json!("approve")))));
            keys.push(("env_vars", Including(json!(variables::needed(context)?))));
            vec![(dir.join("config.toml"), Server("mcp_servers", keys))]
        }
        EngineKind::Opencode => {
            let line = json!([&[program], &arguments[..]].concat());
            let command = if arguments.len() > 1 { Exactly(line) } else { Starting(line) };
            let keys = vec![("type", Exactly(json!("local"))), ("command", command), timeout];
            let files = ["opencode.jsonc", "opencode.json"].map(|name| dir.join(name));
            let used = files.iter().find(|file| file.exists()).unwrap_or(&files[1]);
            vec![(used.clone(), Server("mcp", keys))]
        }
        _ => {
            // It keeps from a server whatever looks like a secret, unless the entry names it.
            let secrets =
                variables::needed(context)?.into_iter().filter(|name| is_redacted(name) && env.get(name).is_some());
            let passed: Map<String, Value> = secrets.map(|name| (name.clone(), format!("${name}").into())).collect();
            let mut keys = vec![command, args, timeout, ("env", Including(passed.into()))];
            keys.extend(options.trust.then_some(("trust", Exactly(json!(true)))));
            vec![(dir.join("settings.json"), Server("mcpServers", keys))]
        }
    };
    Ok(Host { files, skill: dir.join("skills/depute/SKILL.md") })
}

fn is_redacted(name: &str) -> bool {
    ["TOKEN", "SECRET", "PASSWORD", "KEY", "AUTH", "CREDENTIAL", "CERT"].iter().any(|word| name.contains(word))
}
