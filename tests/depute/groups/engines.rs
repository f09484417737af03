//! Groups of real engines, and the example plans.

use serde_json::{Value, json};

use super::{report, states};
use crate::support::{Step, World};

fn example(file: &str) -> String {
    format!("{}/examples/{file}", env!("CARGO_MANIFEST_DIR"))
}

fn verdict(approves: bool) -> Step {
    let finding = json!({"severity": "critical", "fix_before": "implementation", "file": "a.txt", "line": 1, "issue": "Wrong.", "fix": null});
    let (verdict, findings) = if approves { ("approve", vec![]) } else { ("revise", vec![finding]) };
    Step::json(json!({"verdict": verdict, "summary": "Read.", "findings": findings}))
}

#[test]
fn a_best_of_three_is_judged_and_collected() {
    let world = World::with_repo();
    for (engine, lines) in [("claude", 1), ("codex", 3), ("opencode", 2)] {
        let edit = Step::shell(format!("yes BY-{engine} | head -{lines} > a.txt"));
        world.model.script_for(engine, "THE-TASK", [edit, Step::text(format!("SAYS-{engine}"))]);
    }
    world
        .depute([
            "run",
            "claude",
            "THE-TASK",
            "--name",
            "b",
            "--engines",
            "claude,codex,opencode",
            "--verify",
            "grep BY a.txt",
        ])
        .ok();
    assert_eq!(states(&world, "b"), ["ok"; 3]);
    for engine in ["claude", "codex", "opencode"] {
        world.model.script(&format!("SAYS-{engine}"), [verdict(engine == "codex")]);
    }
    let selected = world.depute(["select", "b", "--judge", "--json"]).ok().json();
    assert_eq!((&selected["winner"], &selected["warnings"]), (&json!("b-2"), &json!([])));
    for attempt in ["b-1", "b-2", "b-3"] {
        assert_ne!(world.record(attempt)["engine"], world.record(&format!("{attempt}-judge"))["engine"]);
    }
    world.depute(["collect", "b"]).ok();
    assert_eq!(world.read("a.txt"), "BY-codex\n".repeat(3));
    world.assert_no_processes();
}

#[test]
fn the_example_researches_builds_and_reviews() {
    let world = World::with_repo();
    world.sh("echo 'test -s quiet.txt' > test.sh; chmod +x test.sh; git add .; git commit -qm 'Add tests'");
    world.model.script_for("claude", "parses its flags", [Step::text("FOUND-IT")]);
    world.model.script_for(
        "codex",
        "FOUND-IT",
        [Step::shell("echo HUSH-$((6 * 7)) > quiet.txt"), Step::text("BUILT-IT")],
    );
    world.model.script_for("claude", "BUILT-IT", [Step::shell("cat quiet.txt"), Step::text("No bugs.")]);
    assert_eq!(world.depute(["plan", "run", &example("feature.toml")]).ok().text(), "No bugs.");
    let review = world.model.requests().pop().unwrap();
    assert!(review.contains("The branch depute/feature-build") && review.contains("HUSH-42"));
    world.depute(["collect", "feature"]).ok();
    assert_eq!(world.read("quiet.txt"), "HUSH-42\n");
    world.assert_no_processes();
}

#[test]
fn the_example_audit_gathers_three_engines_findings() {
    let world = World::with_repo();
    for (engine, mark) in [("claude", "swallows"), ("codex", "uses unchecked"), ("opencode", "project leaks")] {
        world.model.script_for(engine, mark, [Step::text(format!("FROM-{engine}"))]);
    }
    world.depute(["plan", "run", &example("audit.json")]).ok();
    let summary = world.model.wait_for("worst first");
    assert!(["claude", "codex", "opencode"].iter().all(|engine| summary.contains(&format!("FROM-{engine}"))));
}

#[test]
fn an_autopilot_flies_three_tracks() {
    for (engine, judge) in [("claude", "codex"), ("codex", "claude")] {
        let world = World::with_repo();
        let track = |(name, after): (&str, &[&str])| {
            let steps = [Step::shell(format!("echo {name} > {name}.txt")), Step::json(report(&format!("MADE-{name}")))];
            world.model.script(&format!("TRACK-{name}"), steps);
            json!({"name": name, "kind": "worker", "task": format!("TRACK-{name}"), "paths": [format!("{name}.txt")], "after": after})
        };
        let tracks: [Value; 3] = [("api", &[][..]), ("cli", &[]), ("docs", &["api"])].map(track);
        let split = Step::json(json!({"delegate": true, "reason": "Three parts.", "tracks": tracks}));
        world.model.script("Decide how the task", [split, Step::text("ok").repeat()]);
        world.model.script_for(judge, "worked apart", [verdict(true)]);
        let options = ["--name", "auto", "--judge", judge, "--verify", "cat api.txt cli.txt docs.txt"];
        world.command(["autopilot", engine, "THE-TASK"]).args(options).run().ok();
        assert_eq!(states(&world, "auto"), ["ok"; 4]);
        assert!(world.model.wait_for("The track api reported").contains("MADE-api"));
        world.depute(["collect", "auto"]).ok();
        assert_eq!(world.sh("cat *.txt"), "api\ncli\ndocs");
        world.assert_no_processes();
    }
}
