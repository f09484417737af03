//! Starting a run, following it, and its record.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{World, read};

#[test]
fn run_prints_the_answer_and_leaves_a_record_that_matches_the_schema() {
    let world = World::with_repo();
    let script = "write notes.txt hi\nusage 100 10 0.25\nsay All done.";
    let run = world.depute(["run", "scripted", "--name", "first", script]).ok();
    assert_eq!(run.stdout, "All done.\n");
    assert!(run.stderr.starts_with("first ") && !run.stderr.contains('\x1b'), "{}", run.stderr);

    let record = world.record("first");
    assert_eq!((&record["status"], &record["cost_usd"]), (&json!("ok"), &json!(0.25)));
    assert_eq!(record["changes"]["files"], json!(["notes.txt"]));
    jsonschema::validate(&world.depute(["schema"]).ok().json(), &record).unwrap();

    let turn = std::path::Path::new(record["turn_dir"].as_str().unwrap());
    assert_eq!((read(turn.join("prompt.txt")), read(turn.join("answer.md"))), (script.into(), "All done.".into()));
    let file = |path| serde_json::from_str::<Value>(&read(path)).unwrap();
    assert_eq!(
        file(turn.join("done.json")),
        json!({"handle": "first", "exitCode": 0, "finishedAt": record["finished_at"]})
    );
    assert_eq!(file(world.state.join("runs/first/result.json")), record);
    assert!(!read(turn.join("turns.jsonl")).is_empty());
    world.assert_no_processes();
}

#[test]
fn a_prompt_comes_from_an_argument_standard_input_or_a_file_as_people_save_it() {
    let world = World::new();
    world.write("task.txt", "\u{feff}say from a file\r\n");
    assert_eq!(world.depute(["run", "scripted", "--file", "task.txt"]).ok().text(), "from a file");
    assert_eq!(world.command(["run", "scripted", "-"]).stdin("say piped").run().ok().text(), "piped");
    assert_eq!(world.depute(["run", "scripted", "- one\n- two\nsay a list"]).ok().text(), "a list");
    assert_eq!(world.command(["run", "scripted", "say no wait"]).stdin_open().run().ok().text(), "no wait");
}

#[test]
fn bad_input_is_refused_with_a_hint_and_creates_nothing() {
    let world = World::new();
    for (arguments, message) in [
        (&["run", "clade", "x"][..], "no profile `clade`"),
        (&["run", "scripted", " "], "prompt is empty"),
        (&["spawn", "scripted"], "prompt is empty"),
        (&["run", "scripted", "--name", "../up", "x"], "cannot be a name"),
        (&["run", "scripted", "-C", "missing", "x"], "cannot work in missing"),
        (&["run", "scripted", "--file", "missing"], "cannot read"),
        (&["run", "scripted", "--budget-usd", "0", "x"], "above zero"),
        (&["run", "scripted", "--after", "nobody", "x"], "no run named `nobody`"),
        (&["run", "scripted", "--ledger", "none", "x"], "no ledger `none`"),
        (&["run", "codex", "--tier", "deep", "x"], "no model for --tier deep"),
        (&["run", "codex", "--budget-usd", "1", "x"], "dollar cap cannot be enforced"),
        (&["status", "nobody"], "no run named"),
        (&["kill", "nobody"], "no run named"),
        (&["send", "nobody", "x"], "no run named"),
    ] {
        world.depute(arguments).refused(message).stderr_has("try:");
    }
    world.depute(["run", "scripted", "--timeout", "soon", "x"]).refused("not a duration");
    world.depute(["run", "scripted", "--timeuot", "5", "x"]).refused("--timeout");
    world.depute(["run", "scripted", "--wroktree"]).refused("--worktree");
    let usage = world.depute(["run", "scripted", "--wroktree", "--json"]).exits(2).json();
    assert_eq!(usage["error"]["message"], "unexpected argument '--wroktree' found");
    world.command(["run", "claude", "x"]).env("PATH", "/nonexistent").run().refused("not installed");
    world.command(["run", "scripted", "x"]).cwd(&world.home).run().refused("home directory");
    world.command(["spawn", "scripted", "x"]).env("CODEX_SANDBOX", "seatbelt").run().refused("depute install");
    world.command(["run", "scripted", "-"]).stdin(vec![b'x'; 5 << 20]).run().refused("over the limit");
    assert_eq!(world.depute(["status", "nobody", "--json"]).exits(2).json()["error"]["kind"], "refused");
    world.configure("[defaults]\ntimeuot = 5");
    world.depute(["run", "scripted", "x"]).refused("unknown key `timeuot`").stderr_has("`timeout`");
    assert!(!world.state.exists());
}

#[test]
fn a_name_is_one_runs_until_it_is_replaced() {
    let world = World::new();
    world.depute(["run", "scripted", "--name", "job", "say one"]).ok();
    world.depute(["run", "scripted", "--name", "JOB", "say two"]).refused("--replace");
    world.depute(["run", "scripted", "--name", "job", "--replace", "say two"]).ok();
    assert_eq!(world.depute(["result", "job"]).ok().text(), "two");
}

#[test]
fn profiles_are_found_by_fragment_and_later_layers_win() {
    let world = World::new();
    world.configure(
        r#"
        [defaults]
        model = "default"
        [engines.scripted]
        tiers = { deep = "big" }
        [profiles."work/scripted/opus"]
        engine = "scripted"
        model = "opus"
        [profiles."work/scripted/haiku"]
        engine = "scripted"
        "#,
    );
    let model = |arguments: &[&str]| {
        world.command(["run", "--json"]).args(arguments).arg("x").run().ok().json()["model"].clone()
    };
    assert_eq!(model(&["work opus"]), "opus");
    assert_eq!(model(&["HAIKU"]), "default");
    assert_eq!(model(&["work opus", "--model", "mine"]), "mine");
    assert_eq!(model(&["work opus", "--tier", "deep"]), "big");
    world.depute(["run", "work", "x"]).refused("work/scripted/haiku, work/scripted/opus");
    world.depute(["profiles"]).ok().stdout_has("work/scripted/opus").stdout_has("gemini");
}

#[test]
fn peer_is_the_engine_that_the_caller_is_not() {
    let world = World::new();
    world.configure("[profiles.claude]\nengine = 'scripted'\n[profiles.codex]\nengine = 'scripted'");
    let peer =
        |marker| world.command(["run", "peer", "--json", "x"]).env(marker, "1").run().ok().json()["profile"].clone();
    assert_eq!((peer("CLAUDECODE"), peer("CODEX_THREAD_ID")), (json!("codex"), json!("claude")));
}

#[test]
fn wait_takes_all_or_any_and_gives_up_without_stopping_anything() {
    let world = World::new();
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "slow", &format!("run {}\nsay late", gate.command())]).ok();
    world.depute(["spawn", "scripted", "--name", "quick", "--role", "research", "fail auth"]).ok();
    let any = world.depute(["wait", "slow", "quick", "--any", "--json"]).exits(1).json();
    assert_eq!((&any["finished"][0]["failure_class"], &any["pending"]), (&json!("auth"), &json!(["slow"])));
    gate.reached();
    world.depute(["wait", "slow", "--timeout", "0"]).exits(3);
    world.depute(["wait", "slow", "--stall-after", "1s"]).exits(3).stderr_has("still running");
    world.depute(["status", "slow"]).exits(3);
    assert_eq!(world.depute(["result", "slow"]).exits(3).stdout, "");

    let mut interrupted = world.command(["wait", "slow"]).start();
    interrupted.signal(Signal::INT);
    interrupted.wait().exits(130);
    let waiter = world.command(["wait", "slow"]).start();
    gate.open();
    assert_eq!(waiter.wait().ok().text(), "late");
}

#[test]
fn mine_means_the_same_lead() {
    let world = World::new();
    let by = |lead: &str, arguments: &[&str]| world.command(arguments).env("CODEX_THREAD_ID", lead).run().ok();
    by("a", &["spawn", "scripted", "--name", "of-a", "--share-dir", "say a"]);
    by("b", &["spawn", "scripted", "--name", "of-b", "--share-dir", "wait 1h"]);
    assert_eq!(by("a", &["wait", "--mine"]).text(), "a");
    assert_eq!(by("b", &["list", "--mine", "--json"]).json().as_array().unwrap().len(), 1);
    assert_eq!(by("a", &["list", "--running", "--json"]).json()[0]["name"], "of-b");
}

#[test]
fn int_and_term_kill_a_run_and_hup_and_kill_leave_it_going() {
    for (signal, state) in
        [(Signal::INT, "killed"), (Signal::TERM, "killed"), (Signal::HUP, "ok"), (Signal::KILL, "ok")]
    {
        let world = World::new();
        let gate = world.gate();
        let caller = world.command(["run", "scripted", "--name", "job", &format!("run {}", gate.command())]).start();
        gate.reached();
        let group = rustix::process::Pid::from_raw(caller.pid() as i32).unwrap();
        rustix::process::kill_process_group(group, signal).unwrap();
        caller.wait();
        gate.open();
        let record = &world.depute(["wait", "job", "--json"]).json()["finished"][0];
        assert_eq!(record["failure_class"].as_str().unwrap_or("ok"), state, "{signal:?}");
        world.assert_no_processes();
    }
}

#[test]
fn log_is_readable_and_can_be_followed() {
    let world = World::new();
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "job", &format!("run {}\nsay fin\x1b[2Jished", gate.command())]).ok();
    let follower = world.command(["log", "job", "--follow"]).start();
    crate::support::eventually("the tool call is shown", || follower.stdout().contains("tool "));
    gate.open();
    let shown = follower.wait().ok().stdout_has("fin\\u{1b}[2Jished").stdout;
    assert!(!shown.contains('\x1b') && !shown.contains("asks"), "{shown}");

    let schema = world.depute(["schema", "event"]).ok().json();
    let events: Vec<Value> =
        world.depute(["log", "job", "--json"]).ok().stdout.lines().map(|line| line.parse().unwrap()).collect();
    events.iter().for_each(|event| jsonschema::validate(&schema, event).unwrap());
    assert_eq!((&events[0]["type"], &events[events.len() - 1]["type"]), (&json!("turn_start"), &json!("finished")));
    world.depute(["log", "job", "--raw"]).ok().stdout_has("session/update");
}

#[test]
fn a_long_answer_is_cut_in_a_record_and_whole_in_its_file() {
    let world = World::new();
    let answer = "é".repeat(500_000);
    let run = world.command(["run", "scripted", "--name", "long", "-"]).stdin(format!("say {answer}")).run().ok();
    assert!(run.text() == answer);
    let record = world.record("long");
    assert_eq!(
        (record["answer"].as_str().unwrap().chars().count(), &record["answer_truncated"]),
        (20_000, &json!(true))
    );
    assert!(read(record["answer_file"].as_str().unwrap()) == answer);
    world.depute(["result", "long", "--max-chars", "3"]).ok().stderr_has("answer.md");
    assert_eq!(world.depute(["list", "--json"]).json()[0]["answer"], Value::Null);
}

#[test]
fn limits_of_time_end_a_run_with_their_class() {
    let world = World::new();
    for (flag, class) in [("--timeout", "timeout"), ("--stall", "stall"), ("--deadline", "timeout")] {
        let record = world.depute(["run", "scripted", "--json", flag, "300ms", "wait 1h"]).exits(1).json();
        assert_eq!(record["failure_class"], class);
        assert!(record["reason"].as_str().unwrap().contains(flag), "{record:#}");
    }
    world.assert_no_processes();
}

#[test]
fn a_quiet_tool_that_works_is_no_stall_and_one_that_sleeps_is() {
    let world = World::new();
    let run =
        |name, tool| world.command(["run", "scripted", "--json", "--share-dir", "--stall", "3s", "--name", name, tool]);
    let sleeping = run("sleeping", "run sleep 3600").start();
    let working = run("working", "run until [ -e enough ]; do sleep 0.1; echo still >/dev/null; done").start();
    assert_eq!(sleeping.wait().exits(1).json()["failure_class"], "stall");
    world.record_when("working", |record| record["activity_s"].as_u64() > Some(4));
    world.write("enough", "");
    working.wait().ok();
}

#[test]
fn odd_places_give_the_same_result() {
    let mut world = World::new();
    world.set_env("DEPUTE_STATE_DIR", world.root.join("é state ".repeat(20)));
    world.sh("mkdir 'ré po' && ln -s 'ré po' link && git init -q 'ré po'");
    let gate = world.gate();
    let script = format!("run {}\nwrite \"nëw file\" x", gate.command());
    world.depute(["spawn", "scripted", "--name", "odd", "-C", "link", &script]).ok();
    gate.reached();
    world.depute(["send", "odd", "say heard"]).ok();
    gate.open();
    assert_eq!(world.depute(["wait", "odd"]).ok().text(), "heard");
    assert_eq!(world.record("odd")["changes"]["files"], json!(["nëw file"]));
}

#[test]
fn completions_know_the_options() {
    World::new().depute(["completions", "bash"]).ok().stdout_has("--budget-usd");
}
