//! `--n`, `--engines`, `--race` and `select`.

use serde_json::{Value, json};

use super::{JUDGES, states};
use crate::support::{World, eventually};

/// A step in which attempt number N of the group `b` runs the Nth command.
fn each(commands: &[&str]) -> String {
    let cases: String = commands.iter().zip(1..).map(|(command, n)| format!("b-{n}) {command};; ")).collect();
    format!("run case $DEPUTE_NAME in {cases}esac")
}

fn ranking(selected: &Value) -> Vec<&str> {
    selected["ranking"].as_array().unwrap().iter().map(|attempt| attempt["name"].as_str().unwrap()).collect()
}

#[test]
fn the_best_attempt_is_selected_and_lands_and_the_others_are_saved() {
    let world = World::with_repo();
    let script =
        each(&[":", "echo bad > a", "seq 9 > a", "echo 1 > a"]) + "\nusage 100 10 0.25\nshow echo $DEPUTE_NAME";
    let options =
        ["--n", "4", "--verify", "! grep -s bad a", "--verify-fixups", "0", "--on-finish", "echo x >> ../ends"];
    let group = world.in_place("b", &options, &script);
    assert_eq!((&group["answer"], &group["cost_usd"], &group["winner"]), (&json!("b-4"), &json!(1.0), &Value::Null));
    assert_eq!(states(&world, "b"), ["ok", "verify", "ok", "ok"]);
    world.depute(["status", "b"]).ok().stdout_has("b-2  verify");
    world.depute(["list"]).ok().stdout_has("\n  b-3 ");
    world.depute(["collect", "b"]).refused("has no winner");
    world.depute(["diff", "b"]).ok().stdout_has("+bad").stdout_has("+9");
    assert_eq!(world.in_place("next", &["--after", "b", "--base", "b"], "show cat a")["answer"], "1");

    assert_eq!(ranking(&world.depute(["select", "b", "--json"]).ok().json()), ["b-4", "b-3", "b-2", "b-1"]);
    assert!(!world.depute(["diff", "b"]).ok().stdout_has("+1").stdout.contains("+9"));
    world.depute(["collect", "b"]).ok();
    assert_eq!(world.read("a"), "1\n");
    world.depute(["reap", "b", "next"]).ok();
    assert_eq!(world.git(["for-each-ref", "--format=%(refname)", "refs/heads"]), "refs/heads/main");
    assert!(world.git(["log", "--all", "-p"]).contains("+bad"));
    assert_eq!(world.depute(["list", "--json"]).json(), json!([]));
    world.assert_no_processes();
    assert_eq!(world.read("../ends"), "x\n");
}

#[test]
fn attempts_stay_while_no_winner_has_landed() {
    let world = World::with_repo();
    world.in_place("b", &["--n", "2"], "run echo $DEPUTE_NAME > a");
    world.depute(["select", "b"]).ok();
    world.work("b", &["--n", "2", "--replace"], "say x").run().exits(2).stdout_has("unmerged work");
    world.depute(["reap", "b"]).ok();
    assert_eq!(world.git(["branch", "--list", "depute/*"]).lines().count(), 2);
}

#[test]
fn doing_nothing_wins_only_if_nobody_did_anything() {
    let world = World::with_repo();
    world.in_place("b", &["--n", "2", "--verify", "! test -e a", "--verify-fixups", "0"], &each(&[":", "touch a"]));
    world.depute(["select", "b"]).exits(1).stderr_has("the attempts that are ok changed nothing");
    world.in_place("idle", &["--n", "2"], "say An answer.");
    world.depute(["select", "idle"]).ok().stderr_has("no attempt changed anything");
    world.work("broken", &["--n", "2"], "fail engine_error").run().exits(1).stdout_has("no attempt is ok");
    world.depute(["select", "broken"]).exits(1);
    world.depute(["select", "b-1"]).refused("not a best-of-N");
}

#[test]
fn judges_are_paid_once_and_count_as_the_groups_spend() {
    let world = World::with_repo();
    world.configure(
        &JUDGES
            .replace("'say {\"verdict\": \"revise\"", "'''usage 1 1 0.5\nsay {\"verdict\": \"revise\"")
            .replace("null}]}'", "null}]}'''"),
    );
    world.in_place("b", &["--n", "2", "--tree-budget-usd", "9"], "write a x");
    for _ in 0..2 {
        world.depute(["select", "b", "--judge", "no"]).ok().stderr_has("even the best attempt's verdict is revise");
        assert_eq!(world.record("b")["cost_usd"], 1.0);
    }
    world.in_place("c", &["--n", "2", "--judge", "yes"], "write a x");
    world.depute(["status", "c"]).ok().stdout_has("review approve");
}

#[test]
fn a_race_ends_with_its_first_real_finisher() {
    let world = World::with_repo();
    let (never, later) = (world.gate(), world.gate());
    let script = each(&[":", &never.command(), &format!("{}; touch a", later.command())]);
    world.depute(["spawn", "scripted", "--name", "b", "--n", "3", "--race", &script]).ok();
    never.reached();
    world.depute(["wait", "b-1"]).ok();
    world.depute(["select", "b"]).exits(3);
    world.depute(["collect", "b"]).refused("not finished");
    later.open();
    world.depute(["wait", "b"]).ok();
    assert_eq!(
        (states(&world, "b"), &world.record("b")["winner"]),
        (vec!["ok".into(), "killed".into(), "ok".into()], &json!("b-3"))
    );
    world.assert_no_processes();
}

#[test]
fn every_attempt_starts_or_none() {
    let world = World::with_repo();
    world.in_place("b-3", &[], "say x");
    let spawn = |options: &[&str]| world.command(["spawn", "scripted", "--name", "b", "say x"]).args(options).run();
    spawn(&["--n", "3"]).refused("`b-3` exists");
    spawn(&["--engines", "scripted,nonesuch"]).refused("nonesuch");
    spawn(&["--engines", "scripted,claude", "--model", "opus"]).refused("several engines");
    spawn(&["--n", "0"]).refused("2 to 32");
    spawn(&["--n", "33"]).refused("2 to 32");
    spawn(&["--race"]).refused("several attempts");
    assert_eq!(world.depute(["list", "--json"]).json().as_array().unwrap().len(), 1);
    assert_eq!(world.sh("ls ../state/runs; git branch --list 'depute/*'"), "b-3");
}

#[test]
fn one_ledger_stops_every_attempt() {
    let world = World::with_repo();
    let group = world
        .work("b", &["--n", "3", "--tree-budget-usd", "1"], "loop\nusage 10 10 0.1\nwait 5ms")
        .run()
        .exits(1)
        .json();
    assert_eq!(states(&world, "b"), ["budget"; 3]);
    assert!(group["failure_class"] == "budget" && group["cost_usd"].as_f64().unwrap() >= 0.99, "{group:#}");
    world.depute(["send", "b"]).refused("ledger");
}

#[test]
fn a_blocked_attempt_blocks_its_group_and_an_interrupt_kills_all() {
    let world = World::with_repo();
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "b", "--n", "2", "--ask", "run touch a"]).ok();
    while world.depute(["wait", "b"]).code == 4 {
        world.depute(["approve", "b"]);
    }
    assert_eq!(states(&world, "b"), ["ok", "ok"]);

    let mut caller = world.work("c", &["--n", "2"], &format!("run {}", gate.command())).start();
    gate.reached();
    eventually("the launch to end", || caller.stderr().contains("members"));
    caller.signal(rustix::process::Signal::INT);
    assert_eq!(caller.wait().exits(1).json()["failure_class"], "killed");
    assert_eq!(states(&world, "c"), ["killed", "killed"]);
    world.assert_no_processes();
}

#[test]
fn a_childs_group_borrows_its_slot_and_has_no_more_than_its_access() {
    let world = World::with_repo();
    world.configure("max_depth = 2\nmax_running = 1");
    world.write("wide.toml", "[[nodes]]\nname = 'a'\nprofile = 'scripted'\naccess = 'full'\nprompt = 'say x'");
    let script =
        "show depute plan run wide.toml 2>&1\nshow depute run scripted --name b --n 2 'write a x' && depute select b";
    let answer = world.in_place("above", &[], script)["answer"].to_string();
    assert!(answer.contains("its parent's access") && answer.contains("b-2"), "{answer}");
    assert_eq!([&world.record("b")["parent"], &world.record("b")["winner"]], ["above", "b-1"]);
    world.assert_no_processes();
}

#[test]
fn the_demo_lands_the_neatest_fix() {
    let world = World::new();
    world.depute(["demo"]).ok().stderr_has("the winner is fix-3").stdout_has("landed");
    assert!(!world.state.exists());
    world.assert_no_processes();
}
