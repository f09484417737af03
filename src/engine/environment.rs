//! What a child inherits from its caller's environment, and what that environment says about the caller.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::git::REPOSITORY_VARIABLES;
use crate::model::{Agent, EngineKind, Env};
use crate::os::process::TOKEN_VARIABLE;

/// How an agent CLI shows itself to the commands that it runs.
struct Lead {
    engine: EngineKind,
    program: &'static str,
    package: &'static str,
    /// Any of these means that the agent is somewhere above us.
    signs: &'static [&'static str],
    session: Option<&'static str>,
    /// The rest of what it sets. A prefix would not do: `CLAUDE_CODE_*` also holds login settings.
    others: &'static [&'static str],
}

const LEADS: &[Lead] = &[
    Lead {
        engine: EngineKind::Claude,
        program: "claude",
        package: "@anthropic-ai/claude-code/",
        signs: &["CLAUDECODE"],
        session: Some("CLAUDE_CODE_SESSION_ID"),
        others: &[
            "AI_AGENT",
            "CLAUDE_CODE_CHILD_SESSION",
            "CLAUDE_CODE_ENTRYPOINT",
            "CLAUDE_CODE_EXECPATH",
            "CLAUDE_CODE_MESSAGING_SOCKET",
            "CLAUDE_CODE_MESSAGING_TOKEN",
            "CLAUDE_CODE_SSE_PORT",
            "CLAUDE_EFFORT",
            "CLAUDE_PID",
            "CLAUDE_PROJECT_DIR",
        ],
    },
    Lead {
        engine: EngineKind::Codex,
        program: "codex",
        package: "@openai/codex/",
        signs: &["CODEX_THREAD_ID", "CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"],
        session: Some("CODEX_THREAD_ID"),
        others: &["CODEX_CI", "CODEX_SESSION_ID", "CODEX_TOOL_CALL_ID", "CODEX_VERSION"],
    },
    Lead {
        engine: EngineKind::Opencode,
        program: "opencode",
        package: "/opencode-ai/",
        signs: &["OPENCODE", "OPENCODE_PID"],
        session: None,
        others: &["OPENCODE_CLIENT"],
    },
    Lead {
        engine: EngineKind::Gemini,
        program: "gemini",
        package: "@google/gemini-cli/",
        signs: &["GEMINI_CLI"],
        session: None,
        others: &[],
    },
];

const SECRET_ENDINGS: &[&str] = &["_TOKEN", "_SECRET", "_PASSWORD", "_API_KEY", "_ACCESS_KEY"];

pub struct Filtered {
    pub env: Env,
    /// The names of the secrets that were taken out.
    pub withheld: Vec<String>,
}

/// Applies the `NAME=VALUE` entries of `--env`.
pub fn with_overrides(env: &Env, entries: &[String]) -> Env {
    let mut changed = env.clone();
    for (name, value) in entries.iter().filter_map(|entry| entry.split_once('=')) {
        changed.set(name, env.expand_home(Path::new(value)));
    }
    changed
}

/// The environment of the engine and of `--verify`.
pub fn for_child(agent: &Agent, caller: &Env) -> Filtered {
    let mut env = for_setup(agent, caller);
    let names = env.iter().filter(|(_, value)| !value.is_empty()).filter_map(|(name, _)| name.to_str());
    let secrets: Vec<&str> = names.filter(|name| is_secret(name) && !is_passed_on(agent, name)).collect();
    let own = super::of(agent.engine).own_secrets(&env, &secrets);
    let withheld: Vec<String> = secrets.into_iter().filter(|name| !own.contains(name)).map(String::from).collect();
    withheld.iter().for_each(|name| env.remove(name));
    Filtered { env, withheld }
}

/// The environment of `--setup`, which runs before the child and so keeps the secrets.
pub fn for_setup(agent: &Agent, caller: &Env) -> Env {
    let mut env = with_overrides(caller, &agent.env);
    let git_settings = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u16>().ok()).unwrap_or(0);
    for name in markers().chain(REPOSITORY_VARIABLES).filter(|name| !is_passed_on(agent, name)) {
        env.remove(name);
    }
    // A signing key wants a passphrase or a touch that nobody is there to give.
    let mut count = u32::from(git_settings);
    for key in ["commit.gpgsign", "tag.gpgsign"] {
        env.set(format!("GIT_CONFIG_KEY_{count}"), key);
        env.set(format!("GIT_CONFIG_VALUE_{count}"), "false");
        count += 1;
    }
    env.set("GIT_CONFIG_COUNT", count.to_string());
    env
}

fn markers() -> impl Iterator<Item = &'static &'static str> {
    LEADS.iter().flat_map(|lead| lead.signs.iter().chain(&lead.session).chain(lead.others))
}

/// Whether an agent sets this variable for the commands that it runs.
pub fn is_marker(name: &str) -> bool {
    markers().any(|marker| *marker == name)
}

pub fn is_secret(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    name != TOKEN_VARIABLE && SECRET_ENDINGS.iter().any(|ending| upper.ends_with(ending))
}

fn is_passed_on(agent: &Agent, name: &str) -> bool {
    agent.env.iter().any(|entry| entry.split('=').next() == Some(name))
}

/// Whether an engine's settings mention the variable, as a whole word.
pub(super) fn is_named_in(settings: &str, name: &str) -> bool {
    settings.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
}

/// The agent that is calling, and its conversation's id if it gives one.
///
/// Markers are inherited, so where one agent started another they cannot say which is nearer. The answer is
/// then `None`, and [`engine_of_process`] on the ancestors decides.
pub fn lead_by_markers(env: &Env) -> Option<(EngineKind, Option<String>)> {
    let mut present = LEADS.iter().filter(|lead| lead.signs.iter().any(|name| env.get_os(name).is_some()));
    let only = present.next().filter(|_| present.next().is_none())?;
    Some((only.engine, session_of_lead(only.engine, env)))
}

/// The id of the conversation that a lead of this engine is in.
pub fn session_of_lead(engine: EngineKind, env: &Env) -> Option<String> {
    env.get(LEADS.iter().find(|lead| lead.engine == engine)?.session?).map(String::from)
}

/// The engine that a process is, given its name and its whole command line.
pub fn engine_of_process(name: &str, arguments: &[OsString]) -> Option<EngineKind> {
    let path = |index: usize| arguments.get(index).map(Path::new);
    let interpreted = path(0).and_then(Path::file_name).is_some_and(|it| it == "node" || it == "bun");
    let script = || arguments.iter().skip(1).map(Path::new).find(|it| !it.to_string_lossy().starts_with('-'));
    let program = if interpreted { script() } else { path(0) };
    let is = |lead: &&Lead| {
        [Some(Path::new(name)), program].into_iter().flatten().any(|path| {
            let stem = path.file_stem().and_then(OsStr::to_str).unwrap_or_default();
            stem.trim_start_matches('.') == lead.program || path.to_string_lossy().contains(lead.package)
        })
    };
    LEADS.iter().find(is).map(|lead| lead.engine)
}

/// Whether the caller says that it runs its commands in a sandbox, where a run could not outlive the command.
pub fn lead_is_sandboxed(env: &Env) -> bool {
    let by_gemini = env.get_os("GEMINI_CLI").is_some() && env.get_os("SANDBOX").is_some();
    let signs = ["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "SANDBOX_RUNTIME"];
    by_gemini || signs.iter().any(|name| env.get_os(name).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::agent;

    #[test]
    fn a_child_loses_markers_repository_variables_and_other_peoples_secrets() {
        let caller = Env::from_iter([
            ("HOME", "/nowhere"),
            ("CLAUDECODE", "1"),
            ("CLAUDE_CODE_MESSAGING_TOKEN", "lead"),
            ("CLAUDE_CODE_OAUTH_TOKEN", "own"),
            ("CLAUDE_CODE_USE_VERTEX", "0"),
            ("GIT_DIR", "/elsewhere"),
            ("OPENAI_API_KEY", "other"),
            ("AWS_SECRET_ACCESS_KEY", "unselected"),
            ("db_password", "other"),
            ("NPM_TOKEN", "asked for"),
        ]);
        let agent = Agent { env: vec!["NPM_TOKEN".into(), "DIR=~/x".into()], ..agent(EngineKind::Claude) };
        let Filtered { env, withheld } = for_child(&agent, &caller);
        assert_eq!(withheld, ["AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY", "db_password"]);
        let names = env.iter().filter_map(|(name, _)| name.to_str()).filter(|name| !name.starts_with("GIT_CONFIG"));
        let expected = ["CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_VERTEX", "DIR", "HOME", "NPM_TOKEN"];
        assert_eq!(names.collect::<Vec<_>>(), expected);
        assert_eq!(env.get("DIR"), Some("/nowhere/x"));
        assert_eq!(for_setup(&agent, &caller).get("OPENAI_API_KEY"), Some("other"));
    }

    #[test]
    fn signing_is_turned_off_after_the_callers_own_git_settings() {
        let caller = Env::from_iter([("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "a.b")]);
        let env = for_setup(&agent(EngineKind::Codex), &caller);
        let read = ["COUNT", "KEY_0", "KEY_1", "VALUE_1"].map(|name| env.get(&format!("GIT_CONFIG_{name}")).unwrap());
        assert_eq!(read, ["3", "a.b", "commit.gpgsign", "false"]);
    }

    #[test]
    fn markers_name_a_lead_only_when_there_is_one() {
        let mut env = Env::from_iter([("CODEX_THREAD_ID", "t")]);
        assert_eq!(lead_by_markers(&env), Some((EngineKind::Codex, Some("t".into()))));
        env.set("CLAUDECODE", "1");
        assert_eq!(lead_by_markers(&env), None);
    }

    #[test]
    fn processes_are_known_by_their_program_and_not_by_their_arguments() {
        for (name, line, expected) in [
            ("claude.exe", "claude -p", Some(EngineKind::Claude)),
            ("2.1.358", "/home/me/.local/bin/claude", Some(EngineKind::Claude)),
            ("node", "node --max-old-space-size=1 /usr/bin/gemini", Some(EngineKind::Gemini)),
            ("node", "node /lib/node_modules/@anthropic-ai/claude-code/cli.js", Some(EngineKind::Claude)),
            (".opencode", "", Some(EngineKind::Opencode)),
            ("depute", "depute run codex", None),
            ("vim", "vim claude.md", None),
        ] {
            let arguments: Vec<OsString> = line.split_whitespace().map(OsString::from).collect();
            assert_eq!(engine_of_process(name, &arguments), expected, "{line}");
        }
    }
}
