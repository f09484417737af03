//! Autopilot, with a scripted planner and scripted tracks.

use serde_json::{Value, json};

use super::{JUDGES, report, split, states, worker};
use crate::support::{Finished, World};

fn world() -> World {
    let world = World::with_repo();
    world.configure(&format!("max_depth = 2\n{JUDGES}"));
    world
}

fn fly(world: &World, name: &str, options: &[&str], task: &str) -> Finished {
    let judge = if options.contains(&"--judge") { &[][..] } else { &["--judge", "yes"] };
    world.command(["autopilot", "scripted", "--name", name, task]).args(judge).args(options).run()
}

fn two_workers() -> [Value; 2] {
    [worker("a", "write a.txt one", &[]), worker("b", "write b.txt two", &[])]
}

#[test]
fn tracks_are_confined_merged_and_verified_and_only_collect_moves_the_branch() {
    let world = world();
    let look = format!("run touch made\nsay {}", report("Looked."));
    let tracks = [
        json!({"name": "Look around", "kind": "explorer", "task": look}),
        worker("a", "write a.txt one", &[]),
        worker("b", "run (cat a.txt; depute run scripted x 2>&1) > b.txt", &["a", "look-around"]),
    ];
    let flown = fly(&world, "auto", &["--verify", "grep one a.txt && grep one b.txt"], &split(&tracks));
    flown.ok().stdout_has("b is done").stderr_has("TRACK").stderr_has("auto-judge");
    let group = world.record("auto");
    assert_eq!(
        [&group["verify"]["status"], &group["review"]["gate"], &group["branch"]],
        ["pass", "PASS", "depute/auto"]
    );
    let report = &world.record("auto-b")["structured_output"];
    assert_eq!((&report["agent_id"], &report["files_changed"]), (&json!("auto-b"), &json!(["b.txt"])));
    assert_eq!(world.sh("ls; git log --format=%s"), "README.md\nWrite README.md");
    world.depute(["diff", "auto"]).ok().stdout_has("a.txt").stdout_has("cannot start runs");
    assert_eq!(world.depute(["report", "auto"]).ok().stdout.matches("<path").count(), 4);
    world.depute(["collect", "auto", "--squash"]).ok();
    world.depute(["reap", "auto"]).ok();
    assert_eq!(world.sh("ls; ls ../state/runs; git branch --list 'depute/*'"), "README.md\na.txt\nb.txt");
}

#[test]
fn each_gate_can_fail_the_group() {
    let world = world();
    let mut silent = worker("a", "", &[]);
    silent["task"] = "write a.txt x".into();
    for (class, options, tracks) in [
        ("scope", &[][..], &[worker("a", "write other.txt x", &[])][..]),
        ("schema", &[], &[silent]),
        ("verify", &["--verify", "false"], &two_workers()),
        ("review", &["--judge", "no"], &two_workers()),
    ] {
        fly(&world, class, options, &split(tracks)).exits(1);
        assert_eq!(world.record(class)["failure_class"], class);
        world.depute(["collect", class]).refused("--allow-failed");
    }
    world.depute(["reap", "review", "--discard", &world.git(["rev-parse", "depute/review"])]).ok();
    assert_eq!(world.git(["branch", "--list", "depute/review*"]), "");
    fly(&world, "narrow", &["--allow-paths", "a.txt"], &split(&two_workers())).exits(1).stderr_has("b.txt");
}

#[test]
fn a_track_that_is_put_right_is_merged_again() {
    let world = world();
    fly(&world, "auto", &["--verify", "grep three b.txt"], &split(&two_workers())).exits(1);
    world.depute(["send", "auto-b", "--wait", &format!("write b.txt three\nsay {}", report("Fixed."))]).ok();
    world.depute(["send", "auto", "--wait"]).ok();
    world.depute(["collect", "auto"]).ok();
    assert_eq!(world.read("a.txt") + &world.read("b.txt"), "one\nthree\n");
}

#[test]
fn the_planner_gets_one_chance_to_part_overlapping_tracks() {
    let world = world();
    let mut overlapping = two_workers();
    overlapping[1]["paths"] = json!(["*.txt"]);
    let (bad, good) = (split(&overlapping), split(&two_workers()));
    fly(&world, "mended", &[], &format!("{bad}\nnext\n{good}")).ok();
    fly(&world, "stubborn", &[], &format!("{bad}\nnext\n{bad}"))
        .exits(1)
        .stderr_has("overlap in paths (a.txt and *.txt)");
    assert_eq!(states(&world, "stubborn"), ["ok"]);
}

#[test]
fn a_tiny_task_becomes_one_run() {
    let world = world();
    let task = format!("{}\nrun case $DEPUTE_NAME in *-task) touch made;; esac", split(&[]));
    fly(&world, "tiny", &["--verify", "test -e made"], &task).ok();
    let group = world.record("tiny");
    assert_eq!(
        (&group["members"], &group["verify"]["status"]),
        (&json!(["tiny-planner", "tiny-task"]), &json!("pass"))
    );
    assert!(!world.dir.join("made").exists());
    world.depute(["collect", "tiny"]).ok();
    assert!(world.dir.join("made").exists());
}

#[test]
fn a_dry_run_prints_a_plan_that_does_the_same() {
    let world = world();
    let options = ["--dry-run", "--verify", "test -e b.txt", "--tree-max-tokens", "9000"];
    let plan = fly(&world, "auto", &options, &split(&two_workers())).ok().stdout;
    assert_eq!(world.git(["branch", "--list", "depute/*"]), "");
    world.write("../auto.toml", plan.replace("a.txt one", "a.txt edited"));
    world.depute(["plan", "run", "../auto.toml"]).ok().stderr_has("9000 tokens");
    let group = world.record("auto");
    assert_eq!([&group["verify"]["status"], &group["review"]["gate"]], ["pass", "PASS"]);
    world.depute(["collect", "auto"]).ok();
    assert_eq!(world.read("a.txt"), "edited\n");
}

#[test]
fn a_kill_or_a_deadline_in_the_merged_verify_leaves_nothing_running() {
    let world = world();
    let gate = world.gate();
    fly(&world, "auto", &["--detach", "--verify", &gate.command()], &split(&two_workers())).ok();
    gate.reached();
    world.depute(["kill", "auto"]).ok();
    assert_eq!(world.record("auto")["failure_class"], "killed");
    fly(&world, "late", &["--deadline", "2s", "--verify", &gate.command()], &split(&two_workers())).exits(1);
    assert_eq!(world.record("late")["failure_class"], "timeout");
    world.assert_no_processes();
}

#[test]
fn what_cannot_work_is_refused_before_the_planner_is_paid() {
    let world = world();
    fly(&world, "auto", &["--n", "2"], "x").refused("does not apply");
    fly(&world, "auto", &["--access", "read-only"], "x").refused("must be able to write");
    fly(&world, "auto", &["--judge", "nonesuch"], "x").refused("nonesuch");
    fly(&world, "auto", &["-C", "../tmp"], "x").refused("git");
    assert!(!world.state.join("runs").exists());
}
