//! `--out-dir`: agent-delegate's files.

use serde_json::{Value, json};

use crate::review::{approval, objection, run_file};
use crate::support::{World, read, write};

fn report(world: &World, name: &str) -> Value {
    serde_json::from_str(&world.read(format!("out/{name}-report.json"))).unwrap()
}

#[test]
fn the_report_has_every_field_and_only_the_childs_files() {
    let world = World::with_repo();
    let script = "write a.txt one\nwrite out/notes.txt mine\nsay Headline\nsay More";
    let job = world.work("job", &["--out-dir", "out"], script).env("CLAUDECODE", "1").run().ok().json();
    let (report, turn) = (report(&world, "job"), job["turn_dir"].as_str().unwrap());
    let expected = json!({
        "status": "done", "summary": "Headline", "touchedFiles": ["a.txt"], "blocker": null, "blocker_category": null,
        "thread_id": job["session_id"],
        "artifacts": {
            "last_message": world.dir.join("out/job-last.txt"),
            "stdout": format!("{turn}/turns.jsonl"), "stderr": format!("{turn}/stderr.log"),
        },
        "meta": {
            "run_id": "job", "mode": "delegate", "direction": "claude->scripted", "sandbox": "workspace-write",
            "model": job["model"], "resumed": false, "ts": format!("{:.19}Z", job["finished_at"].as_str().unwrap()),
        },
    });
    assert_eq!(report, expected);
    assert_eq!(world.read("out/job-last.txt"), "Headline\nMore");
}

#[test]
fn a_groups_report_names_only_files_that_exist() {
    let world = World::with_repo();
    world.in_place("job", &["--n", "2", "--out-dir", "out"], "write a.txt one");
    assert_eq!(report(&world, "job")["artifacts"], json!({"last_message": world.dir.join("out/job-last.txt")}));
}

#[test]
fn there_is_no_report_while_the_run_works() {
    let world = World::with_repo();
    world.in_place("job", &["--out-dir", "out", "--allow-paths", "a.txt"], "write a.txt one");
    let gate = world.gate();
    world.depute(["send", "job", &format!("run {}", gate.command())]).ok();
    gate.reached();
    assert!(!world.dir.join("out/job-report.json").exists());
    gate.open();
    assert_eq!(
        world.depute(["wait", "job", "--json"]).ok().json()["finished"][0]["changes"]["files"],
        json!(["a.txt"])
    );
    assert_eq!(report(&world, "job")["meta"]["resumed"], true);
}

#[test]
fn failures_get_their_categories() {
    let world = World::with_repo();
    world.write("../schema.json", r#"{"type": "object"}"#);
    let cases: [(&str, &[&str], &str); 5] = [
        ("malformed_output", &["--schema", "../schema.json"], "say no"),
        ("tool_unavailable", &[], "fail auth"),
        ("timeout", &["--timeout", "1"], "wait 1h"),
        ("sandbox_violation", &["--allow-paths", "src"], "write a.txt one"),
        ("unclassified", &[], "fail engine_error"),
    ];
    for (category, options, script) in cases {
        let job = world.work(category, options, script).args(["--out-dir", "out"]).run().exits(1).json();
        let report = report(&world, category);
        assert_eq!((&report["status"], &report["blocker_category"]), (&json!("blocked"), &json!(category)));
        assert!(report["blocker"].as_str().unwrap().starts_with(job["reason"].as_str().unwrap()));
    }
}

#[test]
fn whoever_notices_a_lost_run_writes_its_report() {
    let world = World::with_repo();
    let job = world.depute(["spawn", "scripted", "--name", "job", "--out-dir", "out", "--json", "wait 1h"]).ok().json();
    world.sigkill(job["supervisor_pid"].as_u64().unwrap());
    world.record_when("job", |job| job["failure_class"] == "lost");
    assert_eq!(report(&world, "job")["blocker_category"], "env_error");
}

#[test]
fn a_review_is_done_whichever_gate_it_gives() {
    let world = World::with_repo();
    world.write("a.txt", "one\n");
    let review = |name: &str, answer: Value| {
        world.depute(["review", "scripted", "--name", name, "--out-dir", "out", "--json", &format!("say {answer}")])
    };
    review("first", objection("a.txt", "Wrong")).exits(1);
    let first = report(&world, "first");
    assert_eq!((&first["status"], &first["meta"]["mode"]), (&json!("done"), &json!("review")));
    assert!(read(first["artifacts"]["review_file"].as_str().unwrap()).contains("- Gate: FAIL"));

    world.write("out/design-review.md", "NOT-A-REPORT\n");
    let diff = run_file(&review("second", approval()).ok().json(), "inputs/change.diff");
    assert!(diff.contains("+one") && diff.contains("+NOT-A-REPORT") && !diff.contains("first-"), "{diff}");
}

#[test]
fn no_link_of_the_childs_is_followed() {
    let world = World::with_repo();
    let kept = world.root.join("kept/file");
    write(&kept, "untouched");
    world.in_place("file", &["--out-dir", "out"], "run ln -s ../../kept/file out/file-report.json");
    assert_eq!(report(&world, "file")["status"], "done");

    let job = world.in_place("dir", &["--out-dir", "out/sub"], "run mv out old; ln -s ../kept out");
    assert!(job["warnings"][0].as_str().unwrap().contains("out is a link or a file"), "{job:#}");
    assert_eq!((read(&kept).as_str(), world.sh("ls -A ../kept").as_str()), ("untouched", "file"));

    // A link that is there at the start is the caller's own.
    world.in_place("own", &["--out-dir", "out"], "say x");
    assert_eq!(report(&world, "own")["status"], "done");
}

#[test]
fn a_directory_that_cannot_be_made_is_refused() {
    let world = World::with_repo();
    world.work("job", &["--out-dir", "README.md/out"], "say x").run().refused("cannot write in --out-dir");
    assert_eq!(world.depute(["list", "--json"]).ok().json(), json!([]));
}
