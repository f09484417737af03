//! State from a newer version is refused.

use clap::CommandFactory;
use depute::cli::Cli;
use serde_json::json;

use crate::support::World;

/// These read and write no state.
const STATELESS: [&str; 6] = ["profiles", "man", "install", "schema", "completions", "demo"];

#[test]
fn every_command_refuses_newer_state_and_touches_nothing() {
    let world = World::with_repo();
    world.in_checkout("done", &["--tree-max-tokens", "100"], "write made x");
    world.depute(["spawn", "scripted", "--name", "lost", "wait 1h"]).ok();
    world.sigkill(world.record("lost")["supervisor_pid"].as_u64().unwrap());
    world.assert_no_processes();
    world.write("README.md", "Something to review.\n");
    world.write("../plan.toml", "nodes = [{ name = 'a', profile = 'scripted', prompt = 'hi' }]");
    rusqlite::Connection::open(world.state.join("depute.db"))
        .unwrap()
        .pragma_update(None, "user_version", 999)
        .unwrap();
    let state =
        || world.sh("cd ../state; find . | sort; find . -type f -exec cksum {} + | sort") + &world.repository_state();
    let before = state();

    let on_a_run =
        ["status", "wait", "result", "log", "report", "send", "approve", "deny", "attach", "kill", "recover"];
    let on_a_run = on_a_run.into_iter().chain(["diff", "conflicts", "collect", "reap", "select"]);
    let others = [
        "run scripted hi",
        "spawn scripted hi --worktree",
        "spawn scripted hi --name done --replace",
        "review scripted",
        "plan run ../plan.toml",
        "autopilot scripted hi",
        "judge done --engine scripted",
        "list",
        "top",
        "recover",
        "reap",
        "wait --mine",
        "budget",
        "unpause scripted",
        "doctor scripted",
    ];
    let lines: Vec<_> = on_a_run
        .flat_map(|verb| [format!("{verb} done"), format!("{verb} lost")])
        .chain(others.map(String::from))
        .collect();
    let mut wrong = Vec::new();
    for line in &lines {
        let needs_terminal = line.starts_with("attach") || line == "top";
        let refused = if needs_terminal { world.on_terminal(line) } else { world.command(line.split(' ')) }.run();
        let code = if line.starts_with("doctor") { 1 } else { 2 };
        if refused.code != code || !format!("{refused}").contains("written by a newer depute") || state() != before {
            wrong.push(refused.to_string());
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let client = world.mcp(&[]);
    client.refuses("session_status", json!({"session": "done"}), "newer depute");
    client.refuses("session_list", json!({}), "newer depute");
    assert_eq!(state(), before);

    for name in Cli::command().get_subcommands().map(|command| command.get_name()) {
        let is_tried = name == "mcp" || lines.iter().any(|line| line.split(' ').next() == Some(name));
        assert!(is_tried || STATELESS.contains(&name), "`{name}` is missing from this test");
    }
}
