//! The command line and the variables that claude is started with.

use serde_json::{Value, json};

use crate::engine::Launch;
use crate::model::{Access, Agent, Env, Error, McpMode, Result, RunOptions};

/// Tools that wait for a person.
const ATTENDED_TOOLS: &str = "AskUserQuestion,EnterPlanMode,ExitPlanMode";
/// Tools that leave the directory, reach other sessions, or go on after the turn.
pub const WANDERING_TOOLS: &str =
    "EnterWorktree,ExitWorktree,ListAgents,SendMessage,CronCreate,CronDelete,CronList,Monitor,ScheduleWakeup,Workflow";
const SUB_AGENT_TOOLS: &str = "Agent,Task";
pub const EDIT_TOOLS: [&str; 3] = ["Edit", "Write", "NotebookEdit"];

/// claude takes any other word with a warning, and ignores it.
const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];

/// Arguments that would take the conversation or its permissions away from depute, and what to use instead.
const RESERVED: &[(&[&str], &str)] = &[
    (&["--input-format", "--output-format"], "depute log --raw shows claude's own stream"),
    (
        &["-c", "--continue", "-r", "--resume", "--session-id", "--fork-session", "--no-session-persistence"],
        "depute send NAME continues a conversation",
    ),
    (&["--bg", "--background", "--cloud"], "depute spawn starts a run in the background"),
    (&["-w", "--worktree"], "give --worktree to depute, before the --"),
    (
        &["--dangerously-skip-permissions", "--permission-prompt-tool", "--permission-prompts"],
        "depute answers claude's permission requests; see --access and --ask",
    ),
];

pub fn check(agent: &Agent, options: &RunOptions) -> Result<()> {
    if let Some(effort) = agent.effort.as_deref().filter(|effort| !EFFORTS.contains(effort)) {
        let hint = format!("--effort {}", EFFORTS.join("|"));
        return Err(Error::refused(format!("claude has no effort {effort:?}")).hint(hint));
    }
    for flag in agent.args.iter().filter_map(|argument| argument.split('=').next()) {
        if let Some((_, hint)) = RESERVED.iter().find(|(flags, _)| flags.contains(&flag)) {
            return Err(Error::refused(format!("claude cannot take {flag} under depute")).hint(hint));
        }
        // claude takes only the last, and in these runs depute's own says which hooks run.
        if flag == "--settings" && (options.access() == Access::ReadOnly || options.in_pane()) {
            let error = Error::refused("claude cannot take --settings in a read-only run or a pane");
            return Err(error.hint("put them in claude's settings.json, or set variables with --env"));
        }
    }
    Ok(())
}

pub fn argv(launch: &Launch<'_>) -> Vec<String> {
    // `--setting-sources` would stop the project's hooks too, but CLAUDE.md would go with them.
    let settings = if launch.access == Access::ReadOnly { json!({"disableAllHooks": true}) } else { json!({}) };
    let headless = [
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--permission-prompt-tool=stdio",
        "--print",
        "--verbose",
        "--include-partial-messages",
    ];
    command_line(launch, settings, &format!("{ATTENDED_TOOLS},{WANDERING_TOOLS}"), headless.map(String::from).into())
}

/// What claude is given with or without its interface, around `settings`, the `tools` to turn off and `more`.
pub fn command_line(launch: &Launch<'_>, mut settings: Value, tools: &str, more: Vec<String>) -> Vec<String> {
    let read_only = launch.access == Access::ReadOnly;
    let mut off = vec![tools];
    off.extend(launch.capped.then_some(SUB_AGENT_TOOLS));
    off.extend(EDIT_TOOLS.iter().filter(|_| read_only));
    settings["sandbox"] = json!({"enabled": false});
    let options = [
        ("--permission-mode", Some("default".to_owned())),
        ("--settings", Some(settings.to_string())),
        ("--disallowedTools", Some(off.join(","))),
        ("--tools", (read_only && !launch.confined).then(|| "Read,Grep,Glob".to_owned())),
        ("--model", launch.agent.model.clone()),
        ("--effort", launch.agent.effort.clone()),
        ("--resume", launch.resume.map(String::from)),
    ];
    let mut argv = launch.agent.command.clone();
    argv.extend(options.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?))));
    argv.extend((launch.mcp == McpMode::None).then(|| "--strict-mcp-config".to_owned()));
    argv.extend(more);
    argv.extend(launch.agent.args.iter().cloned());
    argv
}

pub fn env(launch: &Launch<'_>) -> Env {
    let mut env = launch.env.clone();
    env.set("CLAUDE_CODE_TMPDIR", launch.scratch);
    // A background task starts another paid turn after the result.
    env.set("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    // The transcript is then on disk before each request, so a killed process can always be resumed.
    env.set("CLAUDE_CODE_EAGER_FLUSH", "1");
    // Without this a sub-agent's last response is not shown, and so not counted.
    env.set("CLAUDE_CODE_FORWARD_SUBAGENT_TEXT", "1");
    let wants_fallback = launch.agent.args.iter().any(|argument| argument.starts_with("--fallback-model"));
    let defaults = [
        // With no background to move to, a command is killed at its timeout: by default after two minutes.
        ("BASH_DEFAULT_TIMEOUT_MS", Some("600000")),
        ("BASH_MAX_TIMEOUT_MS", Some("3600000")),
        // After a 400 or a 404, claude would go on with an older model.
        ("CLAUDE_CODE_NO_MODEL_FALLBACK", (!wants_fallback).then_some("1")),
    ];
    for (name, value) in defaults {
        if let (None, Some(value)) = (env.get_os(name), value) {
            env.set(name, value);
        }
    }
    env
}

/// The first request. What it carries has no size limit and does not show in `ps`.
pub fn initialize(launch: &Launch<'_>) -> Value {
    let mut request = json!({"subtype": "initialize"});
    if let Some(text) = launch.system_prompt {
        request["appendSystemPrompt"] = text.into();
    }
    // The schema becomes a tool's input, which the API wants to be one plain object. Any other is only in the prompt.
    let is_plain = |schema: &&Value| {
        schema["type"] == "object" && ["anyOf", "oneOf", "allOf"].iter().all(|key| schema.get(key).is_none())
    };
    if let Some(mut schema) = launch.schema.filter(is_plain).and_then(Value::as_object).cloned() {
        schema.remove("$schema");
        request["jsonSchema"] = schema.into();
    }
    request
}
