//! State that this version or an earlier one wrote opens whole. docs/testing.md says how to keep a version's.
//!
//! An archive holds a world's state, repository and scripted conversations, and what depute then said of them.

use std::fs;
use std::path::{Path, PathBuf};

use depute::model::{EngineKind, Pause};
use depute::store::Store;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{World, quote, read, write};

const KEPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/state");
/// What stands in an archive for the world's root and for depute's own program.
const PLACEHOLDERS: [&str; 2] = ["/@root@", "/@depute@"];
const FINISHED: [&str; 8] = ["in-place", "branch", "failed", "killed", "lost", "review", "best", "plan"];
const UNFINISHED: [&str; 4] = ["verifying", "working", "blocked", "queued"];

const PLAN: &str = r#"
name = "plan"
defaults = { profile = "scripted", access = "read-only" }
nodes = [{ name = "first", prompt = "say One." }, { name = "second", after = ["first"], prompt = "echo\n{{answer:first}}" }]
"#;

#[test]
fn every_kept_state_opens_whole() {
    let archives: Vec<_> = fs::read_dir(KEPT).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    archives.iter().for_each(|archive| open(archive));
}

#[test]
fn this_versions_state_opens_whole() {
    let world = new_world();
    let archive = make(&world);
    open(&archive);
    if std::env::var_os("DEPUTE_KEEP_STATE").is_some() {
        fs::copy(archive, format!("{KEPT}/{}.tar.gz", env!("CARGO_PKG_VERSION"))).unwrap();
    }
}

fn new_world() -> World {
    let mut world = World::new();
    world.set_env("DEPUTE_OWNER", "keeper");
    world.configure(r#"max_running = 3
        profiles.judge = { engine = "scripted", system_prompt = 'say {"verdict": "approve", "summary": "Fine.", "findings": []}' }"#);
    world
}

fn make(world: &World) -> PathBuf {
    world.sh("git init -q --template=; echo one > README.md; git add .; git commit -qm One; echo mine > README.md");
    world.in_place("in-place", &["--tree-budget-usd", "5"], "usage 100 10 0.5\nwrite README.md over\nsay Written.");
    world.depute(["send", "in-place", "--wait", "say Again."]).ok();
    let gates = ["--ledger", "in-place", "--verify", "test -f made", "--judge", "judge"];
    world.in_checkout("branch", &gates, "usage 10 1 0.25\nwrite made x\nsay Made.");
    world.work("failed", &["--verify", "false", "--verify-fixups", "0"], "say Tried.").run().exits(1);
    world.depute(["review", "judge", "--name", "review"]).ok();
    world.work("best", &["--n", "2", "--worktree", "--verify", "true"], "write best x").run().ok();
    world.depute(["select", "best"]).ok();
    world.command(["plan", "run"]).arg(world.write("../plan.toml", PLAN)).run().ok();
    world.depute(["wait", "plan"]).ok();

    let spawn = |name, options: &[&str], script| {
        let command = world.command(["spawn", "scripted", "--json", "--share-dir", "--name", name, script]);
        command.args(options).run().ok().json()["supervisor_pid"].as_u64().unwrap()
    };
    let waits = "usage 1 1\nwait 1h\nnext\nsay Recovered.";
    let has_spent = |name| world.record_when(name, |record| record["usage"]["total_tokens"] == 2);
    spawn("killed", &[], waits);
    world.depute(["kill", "killed"]).ok();
    let lost = spawn("lost", &[], waits);
    has_spent("lost");
    world.sigkill(lost);
    world.depute(["wait", "lost"]).exits(1);
    spawn("verifying", &["--verify", "test -f ../recovered || sleep 3600"], "say Recovered.");
    world.record_when("verifying", |record| record["phase"] == "verify");
    spawn("working", &["--worktree"], "write early x\nusage 1 1\nwait 1h\nnext\nsay Recovered.");
    has_spent("working");
    world.depute(["send", "working", "say Heard."]).ok();
    spawn("blocked", &["--ask"], "run true\nnext\nsay Recovered.");
    world.depute(["wait", "blocked"]).exits(4);
    spawn("queued", &[], "say Recovered.");
    // A real pause would be over within a week.
    let (account, until) = ("a login".into(), "2999-01-01T00:00:00Z".parse().unwrap());
    Store::at(&world.state).pause(&Pause { engine: EngineKind::Codex, account, until, reason: "429".into() }).unwrap();
    write(world.root.join("said.json"), format!("{:#}", said(world)));

    // As in a power cut, none sees another die.
    let processes = world.processes();
    for signal in [Signal::STOP, Signal::KILL] {
        processes.iter().for_each(|process| process.signal(signal));
    }
    world.assert_no_processes();
    world.sh("find ../state -type s -delete");
    relocate(world, real_paths(world), PLACEHOLDERS);
    world.sh("cd ..; tar --numeric-owner -czf state.tar.gz said.json state work home/.cache/depute");
    let leaks = format!(
        "! gzip -dc ../state.tar.gz | grep -aF -e {} -e {}",
        quote(&world.root),
        quote(env!("CARGO_MANIFEST_DIR"))
    );
    world.sh(&leaks);
    world.root.join("state.tar.gz")
}

/// What depute says of the state, apart from the runs that are still changing.
fn said(world: &World) -> Value {
    let runs = FINISHED.map(|name| world.record(name));
    let logs = FINISHED.map(|name| world.depute(["log", name, "--json"]).ok().stdout.lines().count());
    json!({
        "runs": runs,
        "events": logs,
        "names": world.depute(["list", "--json"]).json().as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Value>(),
        "first_turn": world.depute(["result", "in-place", "--turn", "1"]).ok().text(),
        "diffs": (["in-place", "branch", "working"].map(|name| world.depute(["diff", name]).ok().stdout)),
        "ledgers": world.depute(["budget", "--json"]).ok().json(),
    })
}

fn open(archive: &Path) {
    let world = new_world();
    world.sh(&format!("cd ..; tar -xmof {}; touch recovered", quote(archive)));
    relocate(&world, PLACEHOLDERS, real_paths(&world));
    assert_holds(&said(&world), &read(world.root.join("said.json")).parse().unwrap(), &archive.to_string_lossy());
    assert_eq!(world.depute(["unpause", "codex", "--json"]).ok().json()[0]["reason"], "429");

    world.depute(["recover"]).ok();
    for name in UNFINISHED.into_iter().chain(["lost"]) {
        world.depute(["wait", name]).ok().stdout_has("Recovered.");
    }
    world.depute(["result", "working"]).stdout_has("Heard.");
    world.depute(["send", "in-place", "--wait", "usage 1 0 1"]).ok();
    assert_eq!(world.depute(["budget", "in-place", "--json"]).json()[0]["cost_usd"], 1.75);
    world.depute(["collect", "branch", "working", "best"]).ok();
    assert_eq!(world.sh("cat made early best"), "x\nx\nx");
    world.command(["reap"]).args(FINISHED).args(UNFINISHED).run().ok();
    assert_eq!(world.depute(["list", "--json"]).json(), json!([]));
}

/// A later version may add fields.
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| assert_holds(&now[key], it, &format!("{place}/{key}")))
        }
        Value::Array(items) if now.as_array().is_some_and(|now| now.len() == items.len()) => {
            items.iter().enumerate().for_each(|(at, it)| assert_holds(&now[at], it, &format!("{place}/{at}")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn real_paths(world: &World) -> [&str; 2] {
    [world.root.to_str().unwrap(), env!("CARGO_BIN_EXE_depute")]
}

/// Replaces paths in every text file and every column, whatever the tables are.
fn relocate(world: &World, from: [&str; 2], to: [&str; 2]) {
    let database = rusqlite::Connection::open(world.state.join("depute.db")).unwrap();
    let sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'";
    let mut columns = database.prepare(sql).unwrap();
    let columns: Vec<(String, String)> = columns.query_map([], |row| row.try_into()).unwrap().flatten().collect();
    for (from, to) in from.into_iter().zip(to) {
        for (table, column) in &columns {
            let sql = format!("UPDATE {table} SET {column} = replace({column}, ?1, ?2) WHERE instr({column}, ?1)");
            database.execute(&sql, [from, to]).unwrap();
        }
        let files = format!("cd ..; grep -rlIF {} said.json state work home/.cache || true", quote(from));
        for file in world.sh(&files).lines().map(|file| world.root.join(file)) {
            write(&file, read(&file).replace(from, to));
        }
    }
    database.execute_batch("VACUUM").unwrap();
}
