//! `depute doctor`, on the real CLIs.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{ENGINES, World, engine_program, quote, read, write};

#[track_caller]
fn assert_check(checks: &Value, name: &str, status: &str, detail: &str, fix: &str) {
    let check = checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap_or(&Value::Null);
    let has = |key: &str, text: &str| check[key].as_str().unwrap_or_default().contains(text);
    assert!(check["status"] == status && has("detail", detail) && has("fix", fix), "{name} in {checks:#}");
}

fn script(world: &World, name: &str, body: &str) -> String {
    let path = world.root.join("bin").join(name);
    write(&path, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path.to_str().unwrap().to_owned()
}

#[test]
fn a_sound_machine_passes_with_nothing_spent_and_nothing_left() {
    let world = World::new();
    let checks = world.depute(["doctor", "--json"]).ok().json();
    let pinned: Value = serde_json::from_str(include_str!("../engines/package.json")).unwrap();
    for engine in ENGINES {
        let mut packages = pinned["dependencies"].as_object().unwrap().iter();
        let (_, version) = packages.find(|(package, _)| package.contains(engine)).unwrap();
        assert_check(&checks, engine, "ok", &format!("{}, billed to", version.as_str().unwrap()), "");
    }
    for part in ["settings", "state", "confinement", "git"] {
        assert_check(&checks, part, "ok", "", "");
    }
    assert!(world.model.requests().is_empty() && world.processes().is_empty());
    assert_eq!(world.dir.read_dir().unwrap().count(), 0);
}

#[test]
fn an_argument_that_the_engine_rejects_is_named() {
    let world = World::new();
    // A claude that has dropped one of depute's flags.
    let rename = "for a; do shift; set -- \"$@\" \"$(echo \"$a\" | sed s/--strict-mcp-config/\\&-dropped/)\"; done";
    let newer = script(&world, "claude", &format!("{rename}\nexec {} \"$@\"", quote(engine_program("claude"))));
    world.configure(&format!("profiles.claude.command = [{newer:?}]\nprofiles.codex.args = [\"--full-auto\"]\n"));
    let checks = world.depute(["doctor", "claude", "codex", "--json"]).exits(1).json();
    assert_check(&checks, "claude", "problem", "--strict-mcp-config", "npm install");
    assert_check(&checks, "codex", "problem", "--full-auto", "`args`");
}

#[test]
fn a_missing_login_has_its_fix() {
    let mut world = World::new();
    world.env.retain(|name, _| name != "ANTHROPIC_AUTH_TOKEN" && name != "GEMINI_API_KEY");
    let file = world.home.join(".codex/config.toml");
    write(&file, read(&file).replace("env_key = \"OPENAI_API_KEY\"", "requires_openai_auth = true"));
    let checks = world.depute(["doctor", "claude", "codex", "gemini", "--json"]).exits(1).json();
    assert_check(&checks, "claude", "problem", "not logged in", "claude auth login");
    assert_check(&checks, "codex", "problem", "not logged in", "codex login");
    assert_check(&checks, "gemini", "problem", "", "GEMINI_API_KEY");
}

#[test]
fn a_bare_machine_is_told_what_to_install() {
    let world = World::new();
    script(&world, "git", "echo git version 2.30.1");
    let doctor = || world.command(["doctor"]).env("PATH", world.root.join("bin"));
    let checks = doctor().arg("--json").run().exits(1).json();
    assert_check(&checks, "git", "problem", "2.30.1", "2.38");
    assert_check(&checks, "codex", "absent", "not on PATH", "npm install -g @openai/codex");
    assert_check(&checks, "engines", "problem", "none is installed", "install");
    doctor().run().exits(1).stdout_has("try: npm install -g opencode-ai");
    doctor().arg("nonesuch").run().refused("no profile");
}

#[test]
fn bad_settings_and_a_bad_state_directory_are_both_reported() {
    let world = World::new();
    world.configure("max_runing = 2\n");
    write(&world.state, "");
    let checks = world.depute(["doctor", "--json"]).exits(1).json();
    assert_check(&checks, "settings", "problem", "max_runing", "max_running");
    assert_check(&checks, "state", "problem", "state directory", "DEPUTE_STATE_DIR");
}

#[test]
fn an_agent_that_dies_is_quoted_as_text_and_what_it_started_is_ended() {
    let world = World::new();
    let agent = script(&world, "agent", "sleep 1000 >/dev/null &\nprintf 'no \\033[2Jlibrary' >&2");
    world.configure(&format!("[profiles.mine]\nengine = \"acp\"\ncommand = [{agent:?}]\n"));
    world.depute(["doctor", "mine"]).exits(1).stdout_has("no \\u{1b}[2Jlibrary");
    assert!(world.processes().is_empty());
}
