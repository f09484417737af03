//! The queue, retries, pauses, fallbacks, hooks and recovery.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{World, eventually};

fn world(config: &str) -> World {
    let world = World::with_repo();
    world.configure(&format!("{config}\n[defaults]\nshare_dir = true"));
    world
}

fn supervisor(world: &World, name: &str) -> u64 {
    world.record(name)["supervisor_pid"].as_u64().unwrap()
}

#[test]
fn queued_runs_start_in_order_with_no_command_being_run_though_the_run_ahead_is_sigkilled() {
    let world = world("max_running = 1");
    world.depute(["spawn", "scripted", "--name", "ahead", "wait 1h"]).ok();
    for name in ["a", "dead", "b", "c"] {
        let record =
            world.depute(["spawn", "scripted", "--json", "--name", name, &format!("run echo {name} >> order")]);
        assert_eq!(record.ok().json()["status"], "queued");
    }
    assert_eq!(world.record("b")["queue"]["position"], 3);
    let pids = ["dead", "ahead"].map(|name| supervisor(&world, name));
    pids.into_iter().for_each(|pid| world.sigkill(pid));
    world.assert_no_processes();
    assert_eq!(world.read("order"), "a\nb\nc\n");
}

#[test]
fn an_engine_has_a_limit_of_its_own() {
    let world = world("[engines.scripted]\nmax_running = 1");
    world.depute(["spawn", "scripted", "--name", "ahead", "wait 1h"]).ok();
    world.depute(["spawn", "scripted", "--name", "behind", "say in"]).ok().stderr_has("max_running of scripted");
    world.depute(["kill", "ahead"]).ok();
    world.depute(["wait", "behind"]).ok();
}

#[test]
fn after_waits_for_its_upstream_and_fails_with_it() {
    let world = World::with_repo();
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "up", &format!("run {}\nwrite made yes", gate.command())]).ok();
    world.depute(["spawn", "scripted", "--name", "down", "--after", "up", "show cat made\nfail auth"]).ok();
    world.depute(["spawn", "scripted", "--name", "last", "--after", "down", "write never x"]).ok();
    gate.open();
    assert_eq!(world.depute(["wait", "last", "--json"]).json()["finished"][0]["failure_class"], "dependency");
    world.depute(["log", "down", "--raw"]).stdout_has("yes");
    assert!(!world.dir.join("never").exists());
}

#[test]
fn a_retry_is_told_what_was_left_and_auth_is_not_retried() {
    let world = world("");
    let script = "write half x\ncrash\nnext\necho";
    world.depute(["run", "scripted", "--retries", "1", script]).ok().stdout_has("Files that it changed: half");
    assert_eq!(world.depute(["run", "scripted", "--json", "--retries", "1", "fail auth"]).exits(1).json()["turn"], 1);
}

#[test]
fn a_rate_limit_pauses_the_account_until_unpause() {
    let world = world("");
    world.depute(["spawn", "scripted", "--name", "job", "--retries", "1", "fail rate_limit 1h\nnext\nsay after"]).ok();
    world.record_when("job", |record| record["queue"]["reason"].as_str().is_some_and(|it| it.contains("paused")));
    world.depute(["list"]).ok().stderr_has("scripted is paused");
    assert_eq!(world.depute(["spawn", "scripted", "--json", "--name", "new", "x"]).json()["status"], "queued");
    world.depute(["unpause", "scripted"]).ok();
    world.depute(["wait", "job", "new"]).ok().stdout_has("after");
}

#[test]
fn a_run_with_retries_left_goes_on_at_the_reset() {
    let world = world("");
    assert_eq!(
        world.depute(["run", "scripted", "--retries", "1", "fail rate_limit 2s\nnext\nsay on"]).ok().text(),
        "on"
    );
}

#[test]
fn a_fallback_gets_the_task_and_a_note_and_the_spend_carries_over() {
    let world = world("[profiles.spare]\nengine = 'scripted'\nenv = ['SPARE=1']");
    // Only the first agent crashes, by ending its own process.
    let script = "usage 10 0\nwrite half x\nrun [ -n \"$SPARE\" ] || kill -9 $PPID\necho";
    let record = world.depute(["run", "scripted", "--json", "--fallback", "spare", script]).ok().json();
    assert_eq!((&record["profile"], &record["usage"]["input_tokens"]), (&json!("spare"), &json!(20)));
    assert!(record["answer"].as_str().unwrap().contains("Files that it changed: half"), "{record:#}");
}

#[test]
fn on_finish_runs_once_for_each_result() {
    let world = world("");
    let hook = "test -s \"$DEPUTE_RESULT\" && echo \"$DEPUTE_NAME $DEPUTE_STATUS $DEPUTE_FAILURE_CLASS\" >> ../hooks";
    let hooks = |lines| {
        eventually("the hook has run", || std::fs::read_to_string(world.root.join("hooks")).is_ok_and(|it| it == lines))
    };
    world.depute(["run", "scripted", "--name", "job", "--on-finish", hook, "say one"]).ok();
    hooks("job ok \n");
    world.depute(["send", "job", "wait 1h"]).ok();
    world.sigkill(supervisor(&world, "job"));
    let onlookers = [(); 4].map(|()| world.command(["wait", "job"]).start());
    onlookers.into_iter().for_each(|onlooker| drop(onlooker.wait().exits(1)));
    world.assert_no_processes();
    hooks("job ok \njob error lost\n");
}

#[test]
fn recover_finishes_resumes_and_requeues() {
    let world = world("max_running = 2");
    let (verifying, working) = (world.gate(), world.gate());
    let verify = verifying.command();
    world.depute(["spawn", "scripted", "--name", "answered", "--verify", &verify, "usage 5 5\nsay paid once"]).ok();
    let script = format!("usage 7 0 0.5\nwrite early x\nrun {}\nnext\nusage 1 0\nsay resumed", working.command());
    world.depute(["spawn", "scripted", "--name", "working", &script]).ok();
    world.depute(["spawn", "scripted", "--name", "queued", "say at last"]).ok();
    verifying.reached();
    working.reached();
    let waiter = world.command(["wait", "working"]).start();
    let pids = ["queued", "answered", "working"].map(|name| supervisor(&world, name));
    pids.into_iter().for_each(|pid| world.sigkill(pid));
    waiter.wait().exits(1).stderr_has("lost").stderr_has("depute recover");
    world.depute(["wait", "answered", "queued"]).exits(1);
    world.assert_no_processes();

    let planned = world.depute(["recover", "--dry-run", "--json"]).ok().json();
    let actions: Vec<_> = planned.as_array().unwrap().iter().map(|it| it["action"].as_str().unwrap()).collect();
    assert_eq!(actions, ["finish", "resume", "requeue"]);
    assert_eq!(world.record("working")["failure_class"], "lost");

    verifying.open();
    world.depute(["recover"]).ok();
    let finished = world.depute(["wait", "answered", "working", "queued", "--json"]).ok().json()["finished"].clone();
    let facts = |n: usize| json!([finished[n]["answer"], finished[n]["turn"], finished[n]["usage"]["total_tokens"]]);
    assert_eq!([0, 1, 2].map(facts), [json!(["paid once", 1, 10]), json!(["resumed", 2, 8]), json!(["at last", 1, 0])]);
    assert_eq!(finished[1]["changes"]["files"], json!(["early"]));
}

#[test]
fn status_finds_a_run_lost_and_kill_keeps_it_from_being_recovered() {
    let world = world("");
    world.depute(["spawn", "scripted", "--name", "job", "wait 1h"]).ok();
    world.sigkill(supervisor(&world, "job"));
    world.assert_no_processes();
    assert_eq!(world.record("job")["failure_class"], "lost");
    world.depute(["kill", "job"]).ok();
    assert_eq!(world.depute(["recover", "--json"]).ok().json(), json!([]));
    assert_eq!(world.record("job")["failure_class"], "killed");
}

#[test]
fn a_suspended_supervisor_can_be_killed_and_one_whose_directory_is_deleted_ends() {
    let world = world("");
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "deleted", &format!("run {}", gate.command())]).ok();
    gate.reached();
    std::fs::remove_dir_all(world.state.join("runs/deleted")).unwrap();
    assert_eq!(world.record("deleted")["failure_class"], "lost");
    world.depute(["spawn", "scripted", "--name", "suspended", "wait 1h"]).ok();
    world.signal(supervisor(&world, "suspended"), Signal::STOP);
    world.depute(["kill", "suspended"]).ok();
    assert_eq!(world.record("suspended")["failure_class"], "killed");
    world.assert_no_processes();
}

#[test]
fn a_shutdown_leaves_a_run_to_be_recovered() {
    let world = world("");
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "job", &format!("run {}\nnext\nsay back", gate.command())]).ok();
    gate.reached();
    world.signal(supervisor(&world, "job"), Signal::TERM);
    world.depute(["wait", "job"]).exits(1).stderr_has("lost");
    world.depute(["recover"]).ok();
    assert_eq!(world.depute(["wait", "job"]).ok().text(), "back");
}

#[test]
fn fifty_launchers_at_once_some_of_them_killed_tear_nothing() {
    let world = World::new();
    let mut launchers: Vec<_> =
        (0..50).map(|_| world.command(["spawn", "scripted", "--share-dir", "say hi"]).start()).collect();
    launchers.iter_mut().rev().step_by(4).for_each(|launcher| launcher.signal(Signal::KILL));
    let printed: Vec<String> =
        launchers.into_iter().map(|launcher| launcher.wait().text()).filter(|it| !it.is_empty()).collect();
    assert!(printed.len() >= 37, "{printed:?}");
    world.command(["wait"]).args(&printed).run().ok();
    world.depute(["recover"]).ok();
    world.depute(["wait", "--mine"]).ok();
}
