//! The schema, scope and verify gates.

use serde_json::{Value, json};

use crate::support::{ENGINES, Step, World};

const SCHEMA: &str = r#"{"type": "object", "required": ["count"],
    "properties": {"count": {"type": "integer", "minimum": 1}, "note": {"type": "string"}}}"#;

fn with_schema() -> World {
    let world = World::with_repo();
    world.commit("schema.json", format!("\u{feff}{SCHEMA}\r\n"));
    world
}

#[track_caller]
fn fails(world: &World, name: &str, options: &[&str], script: &str, class: &str) -> Value {
    let record = world.work(name, options, script).run().exits(1).json();
    assert_eq!(record["failure_class"], class, "{record:#}");
    record
}

#[test]
fn a_schema_gets_one_fix_up() {
    let world = with_schema();
    let options = ["--schema", "schema.json"];
    let fixed =
        world.in_place("a", &options, "say {\"count\": 0}\nnext\nsay Here:\nsay ```json\nsay {\"count\": 2}\nsay ```");
    assert_eq!((&fixed["structured_output"], &fixed["turn"]), (&json!({"count": 2}), &json!(2)));

    let failed = fails(&world, "b", &options, "say no\nnext\nsay {\"count\": 0}\nnext\nsay {\"count\": 1}", "schema");
    assert!(failed["reason"].as_str().unwrap().contains("count"), "{failed:#}");
    assert_eq!((&failed["answer"], &failed["structured_output"]), (&json!("{\"count\": 0}"), &json!(null)));
}

#[test]
fn every_engine_gives_structured_output_for_an_ordinary_schema() {
    let world = with_schema();
    world.model.script("TASK", [Step::json(json!({"count": 3})).repeat()]);
    world.model.script_for("codex", "TASK", [Step::json(json!({"count": 3, "note": null}))]);
    for engine in ENGINES {
        let record = world.depute(["run", engine, "TASK", "--schema", "schema.json", "--json"]).ok().json();
        assert_eq!((&record["structured_output"], &record["turn"]), (&json!({"count": 3}), &json!(1)), "{engine}");
    }
}

#[test]
fn a_bad_schema_or_glob_is_refused_and_no_ref_is_fetched() {
    let world = World::with_repo();
    let other = world.write("other.json", "{}");
    let refs = [format!("{}/schema.json", world.model.url()), format!("file://{}", other.display())];
    let refs = refs.map(|address| json!({"$ref": address}).to_string());
    for schema in ["{", r#"{"type": "whole number"}"#, &refs[0], &refs[1]] {
        world.write("schema.json", schema);
        world.work("a", &["--schema", "schema.json"], "say hi").run().refused("schema");
    }
    world.work("a", &["--schema", "missing.json"], "say hi").run().refused("missing.json");
    world.work("a", &["--allow-paths", "src/[a"], "say hi").run().refused("src/[a");
    assert_eq!(world.depute(["list", "--json"]).ok().json(), json!([]));
}

#[test]
fn a_change_outside_the_allowed_paths_fails_before_verify() {
    let world = World::with_repo();
    world.write("mine", "the user's\n");
    world.in_place("inside", &["--allow-paths", "src,docs/*.md"], "write src/deep/a hi\nwrite docs/a.md hi");

    let options = ["--worktree", "--allow-paths", "src/**", "--verify", "true"];
    let moved = fails(&world, "moved", &options, "run mkdir src; mv README.md src\nsay Moved.", "scope");
    assert!(moved["reason"].as_str().unwrap().contains("README.md"), "{moved:#}");
    assert_eq!((&moved["answer"], &moved["verify"]["status"]), (&json!("Moved."), &json!("skipped")));
    let options = ["--worktree", "--allow-paths", "good", "--verify", "test -e good"];
    fails(&world, "in-fix-up", &options, "say hi\nnext\nwrite good hi\nwrite extra hi", "scope");
}

#[test]
fn allowed_paths_need_a_repository() {
    World::new().work("a", &["--allow-paths", "src"], "say hi").run().refused("repository");
}

#[test]
fn a_reviewer_is_not_blamed_for_the_users_edits() {
    let world = World::with_repo();
    let gate = world.gate();
    let review = world.work("a", &["--role", "review"], &format!("run {}", gate.command())).start();
    gate.reached();
    world.write("README.md", "Edited meanwhile.\n");
    gate.open();
    assert_eq!(review.wait().ok().json()["changes"]["files"], json!([]));
}

#[test]
fn a_read_only_run_that_changes_something_fails() {
    let world = World::with_repo();
    fails(&world, "a", &["--access", "read-only", "--worktree"], "run chmod +x README.md", "scope");
}

#[test]
fn the_tail_of_a_failed_verify_goes_back_to_the_child() {
    let world = World::with_repo();
    let check = "seq 100000; echo state is $(cat state) >&2; grep -q good state";
    let record = world.in_checkout("a", &["--verify", check], "write state bad\nnext\nwrite state good\necho");
    let told = record["answer"].as_str().unwrap();
    assert!(told.contains("100000\nstate is bad") && told.len() < 10_000, "{told}");
    assert_eq!(record["verify"]["tree"], world.git(["rev-parse", "depute/a^{tree}"]));
    assert!(world.read(record["verify"]["output_file"].as_str().unwrap()).ends_with("state is good\n"));
}

#[test]
fn fix_ups_are_counted() {
    let world = World::with_repo();
    for (fixups, turns) in [("0", 1), ("2", 3)] {
        let options = ["--verify", "false", "--verify-fixups", fixups];
        let record =
            fails(&world, &format!("n{fixups}"), &options, "write a 1\nnext\nwrite a 2\nnext\nwrite a 3", "verify");
        assert_eq!((&record["turn"], &record["verify"]["status"]), (&json!(turns), &json!("fail")));
    }
}

#[test]
fn a_verify_that_hangs_is_stopped_with_all_that_it_started() {
    let world = World::with_repo();
    let gate = world.gate();
    let check = format!("({0}) & {0}", gate.command());
    let record = fails(&world, "a", &["--verify", &check, "--verify-timeout", "1s"], "say hi", "verify");
    assert_eq!((&record["turn"], &record["verify"]["status"]), (&json!(1), &json!("error")));
    world.assert_no_processes();
}

#[test]
fn what_verify_leaves_is_not_the_childs_work() {
    let world = World::with_repo();
    let options = ["--verify", "date > report; test -e second", "--allow-paths", "first,second"];
    let script = "write first hi\nnext\nwrite second hi";
    assert_eq!(world.in_checkout("a", &options, script)["changes"]["files"], json!(["first", "second"]));
    assert_eq!(world.in_place("b", &options, script)["changes"]["files"], json!(["first", "second"]));
}

#[test]
fn a_pass_is_tied_to_the_content_that_it_passed_on() {
    let world = World::with_repo();
    world.in_checkout("a", &["--verify", "grep -q good state", "--verify-fixups", "0"], "write state good");
    world.depute(["send", "a", "write state bad"]);
    world.depute(["wait", "a"]).exits(1);
    world.depute(["collect", "a"]).refused("verify");

    // The command repairs the file that it checks, so the child's own content never passed.
    let repaired = world.in_checkout("b", &["--verify", "echo good > state"], "write state bad");
    assert_eq!(repaired["verify"]["tree"], json!(null));
    world.depute(["collect", "b"]).ok().stderr_has("verifying b");
    assert_eq!(world.read("state"), "good\n");
}

#[test]
fn allowed_paths_that_would_not_mean_what_they_say_are_refused() {
    let world = World::with_repo();
    world.work("a", &["--allow-paths", ""], "say x").run().refused("is empty");
    world.work("a", &["--allow-paths", "src,!src/keep.rs"], "say x").run().refused("cannot be negated");
}

#[test]
fn what_verify_changes_must_be_allowed_too() {
    let world = World::with_repo();
    let options = ["--worktree", "--allow-paths", "a.txt", "--verify", "echo more >> README.md"];
    assert_eq!(world.work("a", &options, "write a.txt one").run().exits(1).json()["failure_class"], "scope");
}
