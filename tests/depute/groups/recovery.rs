//! Groups whose processes die.

use rustix::process::Signal;
use serde_json::json;

use super::{DETACH_PLAN, JUDGES, LOG, logged, split, states, worker, write_plan};
use crate::support::{Gate, World};

/// As a power cut would: no process sees another die.
fn kill_everything(world: &World) {
    for signal in [Signal::STOP, Signal::KILL] {
        world.processes().iter().for_each(|process| process.signal(signal));
    }
    world.assert_no_processes();
}

fn kill_supervisor(world: &World, name: &str) {
    world.sigkill(world.record(name)["supervisor_pid"].as_u64().unwrap());
}

/// A chain of four, with its second node at the gate.
fn halfway(world: &World) -> Gate {
    let gate = world.gate();
    let nodes = json!([
        {"name": "a", "prompt": format!("{LOG}\nsay from-a")},
        {"name": "b", "after": "a", "prompt": format!("{LOG}\nrun {}", gate.command())},
        {"name": "c", "after": "b", "prompt": LOG},
        {"name": "d", "after": "c", "prompt": format!("{LOG}\necho\n{{{{answer:a}}}}")},
    ]);
    write_plan(world, json!({"nodes": nodes}));
    world.depute(DETACH_PLAN).ok();
    gate.reached();
    gate
}

#[track_caller]
fn assert_each_ran_once(world: &World) {
    world.depute(["wait", "p"]).ok().stdout_has("from-a");
    assert_eq!(logged(world), ["p-a", "p-b", "p-c", "p-d"]);
    world.assert_no_processes();
}

#[test]
fn a_plan_whose_processes_are_all_killed_finishes_with_no_node_run_twice() {
    for recover in [&["recover"][..], &["recover", "p"], &["recover", "p-d"], &DETACH_PLAN] {
        let world = World::with_repo();
        let _gate = halfway(&world);
        kill_everything(&world);
        assert_eq!(world.depute(["wait", "p", "--json"]).exits(1).json()["finished"][0]["failure_class"], "lost");
        world.depute(recover).ok();
        assert_each_ran_once(&world);
    }
}

#[test]
fn a_member_outlives_its_coordinator() {
    let world = World::with_repo();
    let gate = halfway(&world);
    kill_supervisor(&world, "p");
    world.depute(["wait", "p"]).exits(1);
    assert_eq!(states(&world, "p"), ["ok", "running", "lost", "lost"]);
    world.depute(["recover"]).ok();
    gate.open();
    assert_each_ran_once(&world);
    assert_eq!(world.record("p-b")["turn"], 1);
}

#[test]
fn a_lost_member_keeps_its_dependants_for_recover() {
    let world = World::with_repo();
    let _gate = halfway(&world);
    kill_supervisor(&world, "p-b");
    world.depute(["wait", "p"]).exits(1).stderr_has("depute recover");
    world.depute(["recover"]).ok();
    assert_each_ran_once(&world);
}

#[test]
fn an_autopilot_is_taken_up_in_its_tracks_its_verify_and_its_verifier() {
    let world = World::with_repo();
    let [track, verify, verifier] = [(); 3].map(|()| world.gate());
    let approval = JUDGES.lines().find_map(|line| line.strip_prefix("system_prompt = ")).unwrap().trim_matches('\'');
    let script = format!("run {}\nnext\n{approval}", verifier.command());
    world.configure(&format!("[profiles.slow]\nengine = 'scripted'\nsystem_prompt = '''\n{script}'''"));
    let task = split(&[
        worker("a", "write a.txt x", &[]),
        worker("b", &format!("write b.txt x\nrun {}\nnext", track.command()), &["a"]),
    ]);
    let options = ["--name", "auto", "--detach", "--judge", "slow", "--verify", &verify.command()];
    world.command(["autopilot", "scripted", &task]).args(options).run().ok();
    for gate in [&track, &verify, &verifier] {
        gate.reached();
        kill_everything(&world);
        gate.open();
        world.depute(["recover"]).ok();
    }
    world.depute(["wait", "auto"]).ok();
    let runs = world.depute(["list", "--json"]).json();
    let turns: Vec<_> = runs.as_array().unwrap().iter().map(|run| json!([run["name"], run["turn"]])).collect();
    assert_eq!(
        json!(turns),
        json!([["auto", 1], ["auto-planner", 1], ["auto-a", 1], ["auto-b", 2], ["auto-judge", 2]])
    );
    assert_eq!(world.record("auto")["changes"]["files"], json!(["a.txt", "b.txt"]));
}
