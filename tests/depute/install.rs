//! `depute install`, and the real engines as leads after it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Step, World, read, write};

fn home_state(world: &World) -> String {
    world.sh("cd \"$HOME\"; find . -type f -exec cksum {} + | sort")
}

fn actions(world: &World, arguments: &[&str]) -> Vec<String> {
    let edits = world.command(["install", "--json"]).args(arguments).run().ok().json();
    edits.as_array().unwrap().iter().map(|edit| edit["action"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn it_keeps_the_users_files_as_they_were_typed_and_can_be_undone() {
    let mut world = World::new();
    world.set_env("ANTHROPIC_API_KEY", "a-secret-value");
    world.set_env("CLAUDE_CODE_SESSION_ID", "the-installing-session");
    let (codex, gemini) = (world.home.join(".codex/config.toml"), world.home.join(".gemini/settings.json"));
    let linked = world.home.join("dotfiles/codex.toml");
    write(&linked, "\u{feff}# Mine.\r\nmodel   = 'm' # Too.\r\n\r\n[mcp_servers.other]\r\ncommand = 'x'\r\n");
    fs::set_permissions(&linked, fs::Permissions::from_mode(0o640)).unwrap();
    fs::remove_file(&codex).unwrap();
    std::os::unix::fs::symlink(&linked, &codex).unwrap();
    write(&gemini, "{\n    // Mine.\n    \"ui\": {\"theme\": \"x\"}\n}\n");
    write(world.home.join(".claude.json"), "{\n  \"mcpServers\": {\n    \"other\": {}\n  }\n}\n");
    write(world.home.join(".config/opencode/opencode.json"), "{\n  \"model\": \"m\" /* Mine. */\n}\n");
    write(world.home.join(".claude/settings.json"), "{\n  \"model\": \"m\"\n}\n");
    let before = home_state(&world);

    let expected = ["update", "create"].repeat(4);
    assert_eq!(actions(&world, &["--dry-run"]), expected);
    assert_eq!(home_state(&world), before);
    assert_eq!(actions(&world, &[]), expected);
    assert_eq!(actions(&world, &[]), ["unchanged"; 8]);

    let text = read(&codex);
    assert!(text.starts_with("\u{feff}# Mine.\r\nmodel   = 'm' # Too.\r\n") && codex.is_symlink(), "{text}");
    assert_eq!(text.matches('\n').count(), text.matches("\r\n").count());
    assert_eq!(linked.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(text.contains("\"ANTHROPIC_API_KEY\"") && !text.contains("SESSION_ID") && !text.contains("approve"));
    assert!(read(&gemini).contains("// Mine.") && read(&gemini).contains("\"$ANTHROPIC_API_KEY\""));
    world.program("grep").args(["-r", "a-secret-value"]).arg(&world.home).run().exits(1);

    assert_eq!(actions(&world, &["claude", "--trust"]), ["unchanged", "update", "unchanged"]);
    world.depute(["install", "--remove"]).ok();
    assert_eq!(home_state(&world), before);
    assert!(!world.home.join(".claude/skills/depute").exists());
}

#[test]
fn installing_again_keeps_flags_and_the_users_own_skill() {
    let world = World::new();
    let skill = world.home.join(".claude/skills/depute/SKILL.md");
    write(&skill, "Mine.");
    world.depute(["install", "--max-access", "read-only", "--root", "."]).ok();
    world.depute(["install"]).ok().stderr_has("nothing to change");
    let args = json!(["mcp", "--max-access=read-only", format!("--root={}", world.dir.display())]);
    let claude: Value = serde_json::from_str(&read(world.home.join(".claude.json"))).unwrap();
    assert_eq!(claude["mcpServers"]["depute"]["args"], args);
    let codex = world.program("codex").args(["mcp", "get", "depute", "--json"]).run().ok().json();
    assert_eq!(codex["transport"]["args"], args);
    world.depute(["install", "claude", "--remove"]).ok().stdout_has("kept your own");
    assert_eq!(read(&skill), "Mine.");
}

#[test]
fn a_file_that_cannot_be_understood_changes_nothing() {
    let world = World::new();
    write(world.home.join(".gemini/settings.json"), "{\"mcpServers\": ");
    let before = home_state(&world);
    world.depute(["install"]).refused("settings.json: not JSON");
    world.depute(["install", "acp"]).refused("`acp`");
    world.depute(["install", "codex", "--root", "nowhere"]).refused("--root");
    assert_eq!(home_state(&world), before);
}

/// The lead gives `peer` a task over MCP, and its model is then shown the answer.
fn delegates(lead: &str, arguments: &[&str], child: &str, call: impl Fn(&str, Value) -> Step) {
    let world = World::with_repo();
    world.depute(["install", lead, "--trust"]).ok();
    let spawn = call("spawn", json!({"profile": "peer", "prompt": "THE-BRIEF", "name": "child"}));
    let wait = call("session_wait", json!({"timeout_seconds": 600}));
    world.model.script_for(lead, "THE-TASK", [spawn, wait, Step::text("Relayed.")]);
    world.model.script_for(child, "THE-BRIEF", [Step::shell("echo hi > made.txt"), Step::text("THE-ANSWER")]);
    world.program(lead).args(arguments).env("GEMINI_CLI_TRUST_WORKSPACE", "true").run().ok().stdout_has("Relayed.");

    let shown = world.model.requests().into_iter().rfind(|request| request.engine == lead).unwrap();
    assert!(shown.contains("THE-ANSWER") && shown.contains("made.txt"), "{:#}", shown.body);
    assert!(shown.contains("Two calls are the whole job"), "the server's instructions were not shown");
    let skill = if lead == "codex" { "- depute" } else { "Hand a task to another coding agent" };
    assert!(shown.contains(skill), "the skill was not offered");
    let record = world.record("child");
    assert_eq!([&record["status"], &record["engine"]], ["ok", child]);
    assert!(record["owner"].as_str().unwrap().starts_with(&format!("{lead}:")), "{record}");
    assert_eq!(world.read("made.txt"), "hi\n");
}

#[test]
fn claude_delegates_to_codex() {
    delegates("claude", &["-p", "THE-TASK"], "codex", |tool, input| Step::tool(&format!("mcp__depute__{tool}"), input));
}

#[test]
fn codex_delegates_to_claude() {
    delegates("codex", &["exec", "THE-TASK"], "claude", |tool, input| Step::tool_in("mcp__depute", tool, input));
}

#[test]
fn opencode_delegates_to_claude() {
    delegates("opencode", &["run", "THE-TASK"], "claude", |tool, input| Step::tool(&format!("depute_{tool}"), input));
}

#[test]
fn gemini_delegates_to_claude() {
    delegates("gemini", &["-p", "THE-TASK"], "claude", |tool, input| Step::tool(&format!("mcp_depute_{tool}"), input));
}
