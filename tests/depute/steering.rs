//! `send`, `approve` and `deny`.

use serde_json::{Value, json};

use crate::support::World;

/// How often the agent has said `text`, over all turns.
fn times_said(world: &World, name: &str, text: &str) -> usize {
    let events = world.depute(["log", name, "--json"]).ok().stdout;
    let events = events.lines().map(|line| line.parse::<Value>().unwrap()).filter(|event| event["type"] == "text");
    events.map(|event| event["text"].as_str().unwrap().lines().filter(|line| *line == text).count()).sum()
}

#[test]
fn an_interrupt_ends_the_command_and_the_turn_keeps_its_own_result() {
    let world = World::new();
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "job", &format!("run {}; touch late", gate.command())]).ok();
    gate.reached();
    let sent = world.depute(["send", "job", "--interrupt", "--wait", "--json", "say instead"]).ok().json();
    assert_eq!(
        (&sent["delivery"], &sent["answer"], &sent["turn"]),
        (&json!("interrupted"), &json!("instead"), &json!(2))
    );
    assert_eq!(world.depute(["result", "job", "--turn", "1", "--json"]).json()["steered"], true);
    world.assert_no_processes();
    assert!(!world.dir.join("late").exists());
    world.depute(["result", "job", "--turn", "3"]).refused("no turn 3");
}

#[test]
fn a_finished_or_failed_run_goes_on_in_its_conversation() {
    let world = World::new();
    world.depute(["run", "scripted", "--name", "job", "say one\nnext\nfail engine_error\nnext\nsay three"]).ok();
    let session = world.record("job")["session_id"].clone();
    world.depute(["send", "job", "--wait", "more"]).exits(1);
    assert_eq!(world.depute(["send", "job"]).ok().text(), "resumed");
    assert_eq!(world.depute(["wait", "job"]).ok().text(), "three");
    assert_eq!(world.record("job")["session_id"], session);
    assert_eq!(world.depute(["result", "job", "--turn", "1"]).ok().text(), "one");
    world.depute(["result", "job", "--turn", "2"]).exits(1);
}

#[test]
fn a_conversation_that_the_engine_has_lost_is_an_error() {
    let world = World::new();
    world.depute(["run", "scripted", "--name", "job", "--retries", "2", "say one"]).ok();
    std::fs::remove_dir_all(world.home.join(".cache/depute/scripted")).unwrap();
    let record = world.depute(["send", "job", "--wait", "--json", "say two"]).exits(1).json();
    assert_eq!((&record["failure_class"], &record["turn"]), (&json!("engine_error"), &json!(2)));
}

#[test]
fn messages_that_race_each_other_and_the_end_of_the_turn_arrive_exactly_once() {
    let world = World::new();
    world.depute(["spawn", "scripted", "--name", "job", "say start"]).ok();
    std::thread::scope(|scope| {
        for sender in 0..3 {
            let world = &world;
            scope.spawn(move || {
                (0..10).for_each(|n| drop(world.depute(["send", "job", &format!("say {sender}-{n}")]).ok()))
            });
        }
    });
    world.depute(["wait", "job"]).ok();
    for text in (0..3).flat_map(|sender| (0..10).map(move |n| format!("{sender}-{n}"))) {
        assert_eq!(times_said(&world, "job", &text), 1, "{text}");
    }
}

#[test]
fn a_message_sent_in_the_queue_or_during_verify_is_queued_and_then_heard() {
    let world = World::new();
    world.configure("max_running = 1");
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "first", "--verify", &gate.command(), "say one"]).ok();
    world.depute(["spawn", "scripted", "--name", "second", "--share-dir", "say two"]).ok();
    gate.reached();
    for name in ["first", "second"] {
        assert_eq!(world.depute(["send", name, "say more"]).ok().text(), "queued");
    }
    world.depute(["send", "first"]).refused("no text");
    gate.open();
    assert_eq!(world.depute(["wait", "first"]).ok().text(), "more");
    assert_eq!(world.depute(["wait", "second"]).ok().text(), "two\nmore");
}

#[test]
fn a_message_outlives_a_supervisor_that_dies_before_delivering_it() {
    let world = World::new();
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "job", &format!("run {}", gate.command())]).ok();
    gate.reached();
    assert_eq!(world.depute(["send", "job", "say kept"]).ok().text(), "steered");
    world.sigkill(world.record("job")["supervisor_pid"].as_u64().unwrap());
    world.depute(["wait", "job"]).exits(1).stderr_has("did not reach the child");
    gate.open();
    world.depute(["recover"]).ok();
    world.depute(["wait", "job"]).ok();
    assert_eq!(times_said(&world, "job", "kept"), 1);
}

#[test]
fn ask_blocks_until_each_request_is_answered_and_that_time_is_no_stall() {
    let world = World::new();
    let script = "show echo first\nshow echo second";
    world
        .depute(["run", "scripted", "--name", "job", "--ask", "--stall", "3s", script])
        .exits(4)
        .stderr_has("echo first");
    world.record_when("job", |record| record["activity_s"].as_u64() > Some(3));
    world.depute(["approve", "job"]).ok();
    let waited = world.depute(["wait", "job", "--json"]).exits(4).json();
    assert_eq!(waited["blocked"][0]["request"]["detail"], "echo second");
    world.depute(["deny", "job", "not that"]).ok();
    world.depute(["wait", "job"]).ok().stdout_has("first").stdout_has("not that");
    world.depute(["approve", "job"]).refused("not waiting");
}

#[test]
fn a_run_never_changes_its_account() {
    let world = World::new();
    world.depute(["run", "claude", "--name", "job", "hello"]).ok().stderr_has("ANTHROPIC_AUTH_TOKEN");
    let send = || world.command(["send", "job", "more"]);
    send().env("CLAUDE_CONFIG_DIR", world.root.join("other")).run().refused("keeps its conversation in");
    send().env_remove("ANTHROPIC_AUTH_TOKEN").run().refused("would be billed to");
}
