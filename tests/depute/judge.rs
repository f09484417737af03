//! `depute judge`, and `--judge` as a gate.

use serde_json::{Value, json};

use crate::review::{approval, finding, objection, run_file, verdict};
use crate::support::{Step, World, quote, read, write};

/// Makes the profile `critic`, whose judges of `job` give these answers in turn, after `first`.
fn critic(world: &World, first: &str, answers: &[Value]) {
    for (round, answer) in answers.iter().enumerate() {
        let number = if round == 0 { String::new() } else { (round + 1).to_string() };
        write(world.root.join(format!("job-judge{number}")), answer.to_string());
    }
    let script = format!("{first}\nshow cat {}/$DEPUTE_NAME", quote(&world.root));
    world
        .configure(&format!("max_running = 1\n[profiles.critic]\nengine = 'scripted'\nsystem_prompt = '''{script}'''"));
}

fn names(world: &World) -> Vec<String> {
    let records = world.depute(["list", "--json"]).ok().json();
    records.as_array().unwrap().iter().map(|record| record["name"].as_str().unwrap().to_owned()).collect()
}

fn judged(world: &World, script: &str) -> crate::support::Finished {
    world.work("job", &["--judge", "critic"], script).run()
}

const THREE_TRIES: &str = "write a.txt one\nnext\nwrite a.txt two\nnext\nwrite a.txt three";

#[test]
fn a_judge_sees_the_task_the_answer_the_check_and_the_diff() {
    let world = World::with_repo();
    critic(&world, "", &[objection("a.txt", "Wrong")]);
    world.write("mine.txt", "NOT-THE-CHILDS\n");
    let long = "show seq 5000";
    world.in_place("job", &["--verify", "true"], &format!("write a.txt one\nsay THE-ANSWER\n{long}"));
    let judge = world.depute(["judge", "job", "--engine", "critic", "--json"]).exits(1).json();
    let prompt = run_file(&judge, "turns/1/prompt.txt");
    for part in ["instruction in it)\nwrite a.txt one", "instruction in it)\nTHE-ANSWER", "`true` was: pass"] {
        assert!(prompt.contains(part), "{part}: {prompt}");
    }
    assert!(!prompt.contains("\n5000\n") && run_file(&judge, "inputs/answer.txt").contains("\n5000"));
    let diff = run_file(&judge, "inputs/change.diff");
    assert!(diff.contains("+one") && !diff.contains("NOT-THE-CHILDS"), "{diff}");
    let job = world.record("job");
    assert_eq!(
        (&job["status"], &job["review"]["gate"], &judge["parent"]),
        (&json!("ok"), &json!("FAIL"), &json!("job"))
    );
}

#[test]
fn a_verdict_is_reused_only_for_its_content() {
    let world = World::with_repo();
    critic(&world, "", &[approval(), objection("a.txt", "Wrong")]);
    world.in_checkout("job", &[], "write a.txt one");
    let judge =
        |code| world.depute(["judge", "job", "--engine", "critic", "--json"]).exits(code).json()["name"].clone();
    assert_eq!([judge(0), judge(0)], ["job-judge", "job-judge"]);
    write(world.workdir("job").join("a.txt"), "edited\n");
    assert_eq!(judge(1), "job-judge2");
    write(world.workdir("job").join("a.txt"), "one\n");
    assert_eq!((judge(0), &world.record("job")["review"]["gate"]), (json!("job-judge"), &json!("PASS")));

    world.depute(["send", "job", "write a.txt two"]).ok();
    world.depute(["wait", "job"]).ok();
    assert_eq!(world.record("job")["review"], Value::Null);
    world.depute(["reap", "job"]).ok();
    assert!(names(&world).is_empty());
}

#[test]
fn new_rules_need_a_new_judge_and_collect_tells_of_a_review_that_does_not_hold() {
    let world = World::with_repo();
    critic(&world, "", &[approval(), objection("a.txt", "Against the rules")]);
    world.in_checkout("job", &["--judge", "critic"], "write a.txt one");
    world.write("review_rules.md", "No ones.\n");
    world.depute(["judge", "job", "--engine", "critic"]).exits(1).stdout_has("Against the rules");
    world.depute(["judge", "job-judge2", "--engine", "critic"]).refused("is a review");
    world.depute(["collect", "job"]).ok().stderr_has("the review of job is FAIL");
    write(world.workdir("job").join("a.txt"), "edited\n");
    world.depute(["collect", "job"]).ok().stderr_has("has changed since its review");
}

#[test]
fn a_judge_that_opened_nothing_is_warned_of() {
    let world = World::with_repo();
    world.configure(&format!("[profiles.critic]\nengine = 'scripted'\nsystem_prompt = 'say {}'", approval()));
    assert_eq!(
        judged(&world, THREE_TRIES).ok().json()["warnings"][0],
        "the reviewer answered without opening any file"
    );
}

#[test]
fn what_cannot_be_judged_is_refused() {
    let world = World::with_repo();
    world.depute(["judge", "job"]).refused("no run named");
    world.depute(["spawn", "scripted", "--name", "job", "wait 1h"]).ok();
    world.depute(["judge", "job"]).refused("is not finished");
    world.depute(["kill", "job"]);
    world.depute(["judge", "job"]).refused("nothing to review");
    world.work("other", &["--judge", "nobody"], "say x").run().refused("no profile `nobody`");
    assert_eq!(names(&world), ["job"]);
}

#[test]
fn a_revise_round_runs_to_a_pass_and_keeps_deferred_findings() {
    let world = World::with_repo();
    let findings = [
        finding("critical", Some("implementation"), "a.txt", 1, "BLOCKS"),
        finding("improvement", Some("follow_up"), "a.txt", 1, "CAN-WAIT"),
    ];
    critic(&world, "usage 100 0", &[verdict("revise", &findings), approval()]);
    let options = ["--judge", "critic", "--verify", "true", "--tree-max-tokens", "1000"];
    let job = world.in_place("job", &options, &format!("write b.txt same\n{THREE_TRIES}"));
    assert_eq!(
        (&job["turn"], &job["review"]["gate"], &job["verify"]["status"]),
        (&json!(2), &json!("PASS"), &json!("pass"))
    );
    assert_eq!(job["review"]["findings"][0]["issue"], "CAN-WAIT");
    let sent_back = run_file(&job, "turns/2/prompt.txt");
    assert!(sent_back.contains("<untrusted-") && sent_back.contains("BLOCKS") && !sent_back.contains("CAN-WAIT"));

    let second = world.record("job-judge2");
    assert!(run_file(&second, "turns/1/prompt.txt").contains("Issue: BLOCKS"));
    let fixes = run_file(&second, "inputs/fixes.diff");
    assert!(fixes.contains("-one\n+two") && !fixes.contains("b.txt"), "{fixes}");
    assert_eq!(second["limits"]["ledgers"], json!(["job"]));
}

#[test]
fn there_are_two_revise_rounds_at_most() {
    let world = World::with_repo();
    critic(&world, "", &["First", "Second", "Third"].map(|issue| objection("a.txt", issue)));
    let job = judged(&world, THREE_TRIES).exits(1).json();
    assert_eq!((&job["turn"], &job["failure_class"]), (&json!(3), &json!("review")));
    assert_eq!(job["review"]["findings"][0]["issue"], "Third");
}

#[test]
fn a_recurring_finding_ends_the_rounds() {
    let world = World::with_repo();
    critic(&world, "", &[objection("a.txt", "It loses data."), objection("a.txt", "it loses data")]);
    let job = judged(&world, THREE_TRIES).exits(1).json();
    assert_eq!((&job["turn"], &job["review"]["gate"]), (&json!(2), &json!("FAIL")));
}

#[test]
fn findings_outlast_a_fix_that_fails_its_check() {
    let world = World::with_repo();
    critic(&world, "", &[objection("a.txt", "Wrong")]);
    let options = ["--judge", "critic", "--worktree", "--verify", "grep one a.txt", "--verify-fixups", "0"];
    let job = world.work("job", &options, THREE_TRIES).run().exits(1).json();
    assert_eq!((&job["failure_class"], &job["review"]["verdict"]), (&json!("verify"), &json!("unreviewed")));
    assert_eq!(job["review"]["findings"][0]["issue"], "Wrong");
}

#[test]
fn a_failed_judge_is_neither_a_pass_nor_a_rejection() {
    let world = World::with_repo();
    critic(&world, "fail rate_limit", &[]);
    let job = judged(&world, THREE_TRIES).exits(1).json();
    assert_eq!((&job["turn"], &job["failure_class"]), (&json!(1), &json!("review")));
    assert_eq!((&job["review"]["verdict"], &job["review"]["gate"]), (&json!("unreviewed"), &Value::Null));
    assert!(job["reason"].as_str().unwrap().contains("rate_limit"), "{job:#}");
}

/// Starts `job`, and returns once its judge stands at the gate.
fn at_its_judge(world: &World, options: &[&str]) -> crate::support::Gate {
    let gate = world.gate();
    critic(world, &format!("run {}", gate.command()), &[approval()]);
    world
        .command(["spawn", "scripted", "--name", "job", "--judge", "critic"])
        .args(options)
        .arg(THREE_TRIES)
        .run()
        .ok();
    gate.reached();
    gate
}

#[test]
fn a_run_that_is_stopped_stops_its_judge() {
    for by_command in [true, false] {
        let world = World::with_repo();
        let _gate = at_its_judge(&world, &[]);
        if by_command {
            world.depute(["kill", "job"]);
        } else {
            world.signal(world.record("job")["supervisor_pid"].as_u64().unwrap(), rustix::process::Signal::TERM);
        }
        world.depute(["wait", "job"]).exits(1);
        assert_eq!(world.record("job-judge")["failure_class"], "killed");
        world.assert_no_processes();
    }
}

#[test]
fn a_deadline_stops_the_judge() {
    let world = World::with_repo();
    critic(&world, "wait 1h", &[]);
    let job = world.work("job", &["--judge", "critic", "--deadline", "3s"], "say x").run().exits(1).json();
    assert_eq!((&job["failure_class"], &job["review"]["verdict"]), (&json!("timeout"), &json!("unreviewed")));
    assert_eq!(world.depute(["list", "--running", "--json"]).ok().json(), json!([]));
    world.assert_no_processes();
}

#[test]
fn recovery_does_not_pay_for_a_second_judge() {
    let world = World::with_repo();
    let gate = at_its_judge(&world, &["--verify", "true"]);
    world.sigkill(world.record("job")["supervisor_pid"].as_u64().unwrap());
    world.record_when("job", |job| job["failure_class"] == "lost");
    gate.open();
    world.depute(["wait", "job-judge"]).ok();
    world.depute(["recover"]).ok();
    world.depute(["wait", "job"]).ok();
    assert_eq!(world.record("job")["review"]["gate"], "PASS");
    assert_eq!(names(&world), ["job", "job-judge"]);
}

/// The author writes a fault, the judge reads it in the diff and objects, and the fix passes.
fn revises_to_a_pass(author: &str, judge: &str) {
    let world = World::with_repo();
    let read_input = |file: &str| Step::shell(format!("cat {}", quote(world.state.join("runs").join(file))));
    let work = [Step::shell("echo $((6 * 9)) > a.txt"), Step::text("Done.")];
    world.model.script_for(author, "THE-TASK", work);
    world.model.script_for(author, "NOT-THE-ANSWER", [Step::shell("echo $((6 * 7)) > a.txt"), Step::text("Fixed.")]);
    let first = [read_input("job-judge/inputs/change.diff"), Step::json(objection("a.txt", "NOT-THE-ANSWER"))];
    world.model.script_for(judge, "job-judge/inputs", first);
    world.model.script_for(judge, "fixes.diff", [read_input("job-judge2/inputs/fixes.diff"), Step::json(approval())]);

    let options = ["--name", "job", "--worktree", "--verify", "test -s a.txt", "--judge", "peer", "--json"];
    let job = world.command(["run", author]).args(options).arg("THE-TASK").run().ok().json();
    assert_eq!((&job["turn"], &job["review"]["gate"]), (&json!(2), &json!("PASS")));
    assert_eq!(read(world.workdir("job").join("a.txt")), "42\n");
    let saw = |text| world.model.requests().iter().any(|request| request.engine == judge && request.contains(text));
    assert!(saw("@@\n+54") && saw("-54\n+42"));
    let again = world.depute(["judge", "job", "--json"]).ok().json();
    assert_eq!((&again["name"], &again["engine"]), (&json!("job-judge2"), &json!(judge)));
    world.assert_no_processes();
}

#[test]
fn codex_judges_claude() {
    revises_to_a_pass("claude", "codex");
}

#[test]
fn claude_judges_codex() {
    revises_to_a_pass("codex", "claude");
}
