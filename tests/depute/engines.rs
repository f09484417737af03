//! What every engine must do. Each case is written once, and runs through depute on all four real CLIs.

use serde_json::{Value, json};

use crate::support::{Finished, Hold, Request, Step, World, eventually, quote};

macro_rules! on_every_engine {
    ($($case:ident),+ $(,)?) => {
        on_every_engine!(@each [claude codex opencode gemini] [$($case)+]);
    };
    (@each [$($engine:ident)+] $cases:tt) => { $(on_every_engine!(@one $engine $cases);)+ };
    (@one $engine:ident [$($case:ident)+]) => {
        mod $engine {
            $(#[test]
            fn $case() {
                let world = crate::support::World::with_repo();
                super::$case(&world, stringify!($engine));
                world.assert_no_processes();
            })+
        }
    };
}

on_every_engine!(
    edits_answers_and_remembers,
    writes_only_where_it_may,
    read_only_reads_and_fills_a_schema,
    failures_are_classed_and_the_task_survives_them,
    a_hang_is_a_stall,
    a_kill_ends_every_process_and_keeps_the_conversation,
    is_steered_and_interrupted,
    takes_a_message_during_a_response,
    asks_for_approval,
    a_loop_stops_at_its_cap,
    recovers_from_a_killed_supervisor,
    a_forgotten_conversation_is_an_error,
);

/// Every case's run has this name.
const RUN: &str = "job";

#[track_caller]
fn start(world: &World, verb: &str, engine: &str, options: &[&str], prompt: &str) -> Finished {
    world.command([verb, engine, "--name", RUN, "--json"]).args(options).arg(prompt).run()
}

#[track_caller]
fn spawn(world: &World, engine: &str, options: &[&str]) {
    start(world, "spawn", engine, options, "THE-TASK").ok();
}

/// The record, once `wait` has ended with this exit code.
#[track_caller]
fn wait(world: &World, code: i32) -> Value {
    world.depute(["wait", RUN, "--json"]).exits(code);
    world.record(RUN)
}

#[track_caller]
fn follow_up(world: &World, text: &str) -> Finished {
    world.depute(["send", RUN, text, "--wait", "--json"])
}

fn last_request(world: &World) -> Request {
    world.model.requests().pop().expect("the model should have been called")
}

#[track_caller]
fn assert_failed(record: &Value, class: &str) {
    assert_eq!((&record["status"], &record["failure_class"]), (&json!("error"), &json!(class)), "{record:#}");
}

/// A command whose output, `NAME-42`, is not part of its own text.
fn print(name: &str) -> Step {
    Step::shell(format!("echo {name}-$((6 * 7))"))
}

fn edits_answers_and_remembers(world: &World, engine: &str) {
    world.commit("notes.txt", "NOT-ATTACHED\n");
    let edit = Step::write(world.dir.join("made.txt"), "by the edit tool\n").tokens(800, 200, 50);
    world.model.script("THE-TASK", [edit, print("OUTPUT"), Step::text("FIRST-ANSWER")]);
    let prompt = "/init THE-TASK: say \"hi\" to @notes.txt\n!touch banged";
    let record = start(world, "run", engine, &["--system-prompt", "STANDING-ORDER"], prompt).ok().json();

    assert_eq!(record["answer"], "FIRST-ANSWER");
    assert_eq!(world.read("made.txt"), "by the edit tool\n");
    assert_eq!(world.git(["status", "--short"]), "?? made.txt");
    let usage = json!({"input_tokens": 2800, "cached_input_tokens": 200, "output_tokens": 150, "total_tokens": 3150});
    assert_eq!(record["usage"], usage);
    assert_eq!((world.model.seen(prompt), world.model.seen("NOT-ATTACHED")), (3, 0));

    world.model.script("FOLLOW-UP", [Step::text("SECOND-ANSWER")]);
    let second = follow_up(world, "FOLLOW-UP").ok().json();
    assert_eq!((&second["answer"], &second["session_id"]), (&json!("SECOND-ANSWER"), &record["session_id"]));
    assert_eq!(second["usage"]["total_tokens"], 4200);
    for text in ["THE-TASK", "STANDING-ORDER", "OUTPUT-42", "FIRST-ANSWER", "FOLLOW-UP"] {
        assert_eq!(last_request(world).count(text), 1, "{text}");
    }
}

fn writes_only_where_it_may(world: &World, engine: &str) {
    let outside = world.root.join("outside.txt");
    let steps = [Step::write(&outside, "edit\n"), Step::shell(format!("echo shell > {}", quote(&outside)))];
    world.model.script("THE-TASK", steps.into_iter().chain([Step::text("All done.")]));
    let record = start(world, "run", engine, &[], "THE-TASK").exits(1).json();

    assert!(!outside.exists());
    assert_failed(&record, "denied");
    assert!(record["reason"].as_str().unwrap().contains("outside.txt"), "{record:#}");

    let (above, granted) = (world.dir.join("above.txt"), world.root.join("granted/file.txt"));
    world.sh("mkdir below ../granted");
    world.model.script("WIDER", [&above, &granted].map(|path| Step::write(path, "edit\n")));
    world.command(["run", engine, "WIDER", "-C", "below", "--writable"]).arg(world.root.join("granted")).run().ok();
    assert_eq!([above.exists(), granted.exists()], [true, true]);
}

fn read_only_reads_and_fills_a_schema(world: &World, engine: &str) {
    let schema = json!({
        "type": "object", "properties": {"lines": {"type": "integer"}}, "required": ["lines"], "additionalProperties": false,
    });
    let schema = world.write("../schema.json", schema.to_string());
    let steps = [Step::shell("cat README.md; touch touched.txt"), Step::json(json!({"lines": 1}))];
    world.model.script("THE-TASK", steps);
    let options = ["--access", "read-only", "--schema", schema.to_str().unwrap()];
    let record = start(world, "run", engine, &options, "THE-TASK").ok().json();
    assert_eq!(record["structured_output"], json!({"lines": 1}));
    assert!(last_request(world).contains("A project."));

    let edit = Step::write(world.dir.join("edited.txt"), "edit\n");
    world.model.script("NOW-EDIT", [edit, Step::json(json!({"lines": 2}))]);
    follow_up(world, "NOW-EDIT");
    assert_eq!(world.model.seen("NOW-EDIT"), 2);
    assert_eq!(world.git(["status", "--short"]), "");
}

fn failures_are_classed_and_the_task_survives_them(world: &World, engine: &str) {
    world.model.script("BAD-KEY", [Step::error(401).repeat()]);
    assert_failed(&world.depute(["run", engine, "BAD-KEY", "--json"]).exits(1).json(), "auth");

    world.model.script("THE-TASK", [print("OUTPUT"), Step::error(429).header("retry-after", 3600).repeat()]);
    assert_failed(&start(world, "run", engine, &[], "THE-TASK").exits(1).json(), "rate_limit");

    world.depute(["unpause", engine]);
    world.model.script("CARRY-ON", [Step::text("Done.")]);
    assert_eq!(follow_up(world, "CARRY-ON").ok().json()["answer"], "Done.");
    assert_eq!(["THE-TASK", "OUTPUT-42"].map(|text| last_request(world).count(text)), [1, 1]);
}

fn a_hang_is_a_stall(world: &World, engine: &str) {
    world.model.script("THE-TASK", [Step::hang().repeat()]);
    assert_failed(&start(world, "run", engine, &["--stall", "3s"], "THE-TASK").exits(1).json(), "stall");
}

fn a_kill_ends_every_process_and_keeps_the_conversation(world: &World, engine: &str) {
    let (stray, tool, response) = (world.gate(), world.gate(), Hold::new());
    let stubborn = quote(format!("trap '' TERM HUP; {}", stray.command()));
    let leave = format!("perl -MPOSIX -e 'fork and exit; setsid; exec @ARGV' sh -c {stubborn} >/dev/null 2>&1");
    world.model.script("THE-TASK", [print("OUTPUT"), Step::text("never").held(&response)]);
    spawn(world, engine, &[]);
    response.reached();
    world.depute(["kill", RUN]).ok();
    assert_failed(&wait(world, 1), "killed");

    world.model.script("AGAIN", [Step::shell(format!("{leave}; {}", tool.command()))]);
    world.depute(["send", RUN, "AGAIN"]).ok();
    stray.reached();
    tool.reached();
    assert_eq!(["THE-TASK", "OUTPUT-42"].map(|text| last_request(world).count(text)), [1, 1]);
    world.depute(["kill", RUN]).ok();
    assert_failed(&wait(world, 1), "killed");
}

/// Starts `send`, and waits until the run has accepted the message.
#[track_caller]
fn send_in_background(world: &World, text: &str) -> crate::support::Background {
    let sending = world.command(["send", RUN, text, "--json"]).start();
    eventually("the message in the log", || world.depute(["log", RUN, "--json"]).stdout.contains(text));
    sending
}

fn is_steered_and_interrupted(world: &World, engine: &str) {
    let (first, second, last_reply) = (world.gate(), world.gate(), Hold::new());
    world.model.script("THE-TASK", [Step::shell(first.command())]);
    world.model.script("STEER", [Step::shell(format!("sh -c {} interrupted-command", quote(second.command())))]);
    world.model.script("INTERRUPT", [Step::text("Stopped.").held(&last_reply)]);
    spawn(world, engine, &[]);

    first.reached();
    let sending = send_in_background(world, "STEER");
    first.open();
    let delivery = if engine == "gemini" { "interrupted" } else { "steered" };
    assert_eq!(sending.wait().ok().json()["delivery"], delivery);

    second.reached();
    let is_running = || world.processes().iter().any(|it| it.arguments().contains(&"interrupted-command".into()));
    assert!(is_running());
    assert_eq!(
        world.depute(["send", RUN, "INTERRUPT", "--interrupt", "--json"]).ok().json()["delivery"],
        "interrupted"
    );
    last_reply.reached();
    eventually("the end of the interrupted command", || !is_running());
    last_reply.release();
    assert_eq!(wait(world, 0)["answer"], "Stopped.");
    assert_eq!(["THE-TASK", "STEER", "INTERRUPT"].map(|text| last_request(world).count(text)), [1, 1, 1]);
}

fn takes_a_message_during_a_response(world: &World, engine: &str) {
    let last_reply = Hold::new();
    world.model.script("THE-TASK", [print("OUTPUT"), Step::text("Too soon.").held(&last_reply)]);
    world.model.script("ONE-MORE", [Step::text("Both done.")]);
    spawn(world, engine, &["--system-prompt", "STANDING-ORDER"]);

    last_reply.reached();
    let sending = send_in_background(world, "ONE-MORE");
    last_reply.release();
    sending.wait().ok();
    assert_eq!(wait(world, 0)["answer"], "Both done.");
    assert_eq!(["THE-TASK", "STANDING-ORDER", "ONE-MORE"].map(|text| last_request(world).count(text)), [1, 1, 1]);
    assert!(last_request(world).contains("echo OUTPUT"));
}

fn asks_for_approval(world: &World, engine: &str) {
    world.model.script("THE-TASK", [Step::shell("touch approved"), Step::shell("touch refused")]);
    world.model.script("THE-REASON", [Step::text("Understood.").repeat()]);
    spawn(world, engine, &["--ask"]);

    world.depute(["wait", RUN, "--json"]).exits(4).stdout_has("touch approved");
    assert_eq!(world.git(["status", "--short"]), "");
    world.depute(["approve", RUN]).ok();
    world.depute(["wait", RUN, "--json"]).exits(4).stdout_has("touch refused");
    world.depute(["deny", RUN, "THE-REASON"]).ok();

    assert_eq!(wait(world, 0)["answer"], "Understood.");
    assert_eq!(world.git(["status", "--short"]), "?? approved");
}

fn a_loop_stops_at_its_cap(world: &World, engine: &str) {
    // Engines notice a call that repeats exactly.
    world.model.script("THE-TASK", (0..40).map(|step| print(&format!("STEP{step}")).tokens(1000, 9000, 50)));
    let record = start(world, "run", engine, &["--max-tokens", "4000"], "THE-TASK").exits(1).json();

    assert_failed(&record, "budget");
    let responses = world.model.seen("THE-TASK");
    assert!((4..=6).contains(&responses), "the fourth response passed the cap, and there were {responses}");
    assert!(record["usage"]["input_tokens"].as_u64().unwrap() >= 4000, "{record:#}");

    // At this price each response costs a dollar.
    world.configure(&format!("[prices.{}]\ninput = 1000\ncached = 0\noutput = 0", record["model"]));
    world.model.script("IN-DOLLARS", (0..40).map(|step| print(&format!("STEP{step}"))));
    let record = world.depute(["run", engine, "IN-DOLLARS", "--budget-usd", "1.5", "--json"]).exits(1).json();
    assert_failed(&record, "budget");
    let responses = world.model.seen("IN-DOLLARS");
    assert!((2..=4).contains(&responses), "the second response passed the cap, and there were {responses}");
}

fn recovers_from_a_killed_supervisor(world: &World, engine: &str) {
    let (response, tool) = (Hold::new(), world.gate());
    let unfinished = [Step::text("never").held(&response), Step::shell(tool.command()).tokens(0, 0, 1)];
    world.model.script("THE-TASK", [print("OUTPUT")].into_iter().chain(unfinished).chain([Step::text("Recovered.")]));
    let crash_and_recover = || {
        world.sigkill(world.record(RUN)["supervisor_pid"].as_u64().unwrap());
        assert_failed(&wait(world, 1), "lost");
        world.assert_no_processes();
        world.depute(["recover"]).ok();
    };
    spawn(world, engine, &[]);
    response.reached();
    let running = world.record_when(RUN, |record| record["usage"]["total_tokens"] == 1050);
    crash_and_recover();
    tool.reached();
    crash_and_recover();

    let record = wait(world, 0);
    assert_eq!((&record["answer"], &record["session_id"]), (&json!("Recovered."), &running["session_id"]));
    assert_eq!(record["usage"]["input_tokens"], 2000);
    assert!(["THE-TASK", "OUTPUT-42"].iter().all(|text| last_request(world).contains(text)));
}

fn a_forgotten_conversation_is_an_error(world: &World, engine: &str) {
    start(world, "run", engine, &[], "THE-TASK").ok();
    world.sh("cd; rm -rf .claude/projects .codex/sessions .codex/*.sqlite* .local/share/opencode .gemini/tmp");
    let record = follow_up(world, "FOLLOW-UP").exits(1).json();

    assert_failed(&record, "engine_error");
    assert!(record["reason"].as_str().unwrap().contains("cannot continue conversation"), "{record:#}");
    assert_eq!(world.model.seen("FOLLOW-UP"), 0);
}
