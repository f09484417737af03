use std::path::Path;

use serde_json::json;

use crate::support::{Client, World, eventually, eventually_some, read};

#[test]
fn spawn_and_wait_are_the_whole_job() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let spawned = client.spawn("job", "write a.txt one\nusage 1000 50 0.01\nsay Done it.", json!({"budget-usd": 1}));
    assert_eq!((&spawned["session"], &spawned["turn"]), (&json!("job"), &json!(1)));

    let waited = client.call("session_wait", json!({"timeout_seconds": 600}));
    let result = &waited["finished"][0];
    assert_eq!(waited["pending"], json!([]));
    assert_eq!([&result["status"], &result["answer"], &result["changes"]], ["ok", "Done it.", "1 file, +1 -0: a.txt"]);
    assert_eq!((&result["exitCode"], &result["hasResult"]), (&json!(0), &json!(true)));
    assert!(result["transcriptBytes"].as_u64() > Some(0) && result["untrusted"].is_string(), "{result}");
    assert!(Path::new(spawned["sessionInfo"]["files"]["turnDir"].as_str().unwrap()).join("done.json").exists());
    assert_eq!(world.record("job")["limits"]["budget_usd"], 1.0);

    let next = client
        .call("session_send", json!({"session": "job", "prompt": "say Again.", "wait": true, "timeout_seconds": 600}));
    assert_eq!([&next["delivery"], &next["answer"]], ["resumed", "Again."]);
    assert_eq!(client.call("session_status", json!({"session": "job", "turn": 1}))["turn"], 1);
    client.close();
}

#[test]
fn runs_outlive_the_server_and_are_shared_with_the_command_line() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let gate = world.gate();
    world.in_place("typed", &[], "say Typed.");
    client.spawn("served", &format!("run {}\nsay Served.", gate.command()), json!({}));
    let listed = client.call("session_list", json!({}));
    assert_eq!([&listed["sessions"][0]["session"], &listed["sessions"][1]["session"]], ["served", "typed"]);
    assert_eq!(client.result("typed")["answer"], "Typed.");

    gate.reached();
    let server = world.processes().into_iter().find(|process| process.arguments().get(1).is_some_and(|it| it == "mcp"));
    world.sigkill(server.unwrap().pid.into());
    gate.open();
    world.depute(["wait", "served"]).ok();
    assert_eq!(world.depute(["result", "served"]).ok().text(), "Served.");
}

#[test]
fn a_wait_tells_progress_holds_up_nothing_and_leaves_its_runs_alone() {
    let world = World::with_repo();
    let (client, gate) = (world.mcp(&[]), world.gate());
    client.spawn("slow", &format!("run {}\nsay Slow.", gate.command()), json!({}));
    let long = json!({"sessions": "slow", "timeout_seconds": 600});
    let waits: Vec<u64> = (0..20).map(|_| client.begin("session_wait", long.clone())).collect();
    eventually("progress", || waits.iter().all(|wait| !client.seen(*wait, "progress").is_empty()));

    let timed_out = client.call("session_wait", json!({"sessions": ["slow"], "timeout_seconds": 0}));
    assert_eq!(timed_out["pending"], json!(["slow"]));
    assert!(timed_out["next"].as_str().unwrap().starts_with("still running"));
    client.spawn("quick", "say Quick.", json!({"access": "read-only"}));
    let first =
        client.call("session_wait", json!({"sessions": ["slow", "quick"], "any": true, "timeout_seconds": 600}));
    assert_eq!([&first["finished"][0]["answer"], &first["pending"][0]], ["Quick.", "slow"]);

    client.cancel(waits[0]);
    client.outcome(waits[0]).unwrap_err();
    assert_eq!(client.call("session_status", json!({"session": "slow"}))["hasResult"], false);
    gate.open();
    assert_eq!(client.reply(waits[1])["finished"][0]["answer"], "Slow.");
    client.close();
    world.assert_no_processes();
}

#[test]
fn a_wait_that_names_no_session_gives_each_result_once() {
    let world = World::with_repo();
    let (client, gate) = (world.mcp(&[]), world.gate());
    client.spawn("slow", &format!("run {}\nsay Slow.", gate.command()), json!({}));
    client.spawn("quick", "say Quick.", json!({"access": "read-only"}));
    world.depute(["wait", "quick"]).ok();
    let cancelled = client.begin("session_wait", json!({"timeout_seconds": 600}));
    eventually("progress", || !client.seen(cancelled, "progress").is_empty());
    client.cancel(cancelled);
    client.outcome(cancelled).unwrap_err();

    let next = |any: bool| {
        let waited = client.call("session_wait", json!({"any": any, "timeout_seconds": 600}));
        let answers = waited["finished"].as_array().unwrap().iter().map(|result| &result["answer"]);
        json!([answers.collect::<Vec<_>>(), waited["pending"], waited["returned_earlier"]])
    };
    assert_eq!(next(true), json!([["Quick."], ["slow"], null]));
    gate.open();
    assert_eq!(next(false), json!([["Slow."], [], ["quick"]]));
    client.call("session_send", json!({"session": "quick", "prompt": "say Again."}));
    assert_eq!(next(false), json!([["Again."], [], ["slow"]]));
    assert_eq!(client.result("slow")["answer"], "Slow.");
}

#[test]
fn quoted_numbers_flags_and_lists_are_read_as_such() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let quoted = json!({"worktree": "true", "max_turns": "7", "allow_paths": r#"["a.txt"]"#, "verify": "true"});
    client.spawn("7", "write a.txt one", quoted);
    let waited = client.call("session_wait", json!({"sessions": r#"["7"]"#, "any": "true", "timeout_seconds": "600"}));
    let result = &waited["finished"][0];
    assert_eq!([&result["status"], &result["verify"], &result["branch"]], ["ok", "pass", "depute/7"]);
    assert_eq!(world.record("7")["limits"]["max_turns"], 7);
}

#[test]
fn a_busy_run_takes_a_message_and_steer_interrupts_it() {
    let world = World::with_repo();
    let (client, gate) = (world.mcp(&[]), world.gate());
    client.spawn("busy", &format!("run {}\nsay First.", gate.command()), json!({}));
    gate.reached();
    let sent = client.call("session_send", json!({"session": "busy", "prompt": "say Also."}));
    assert_eq!(sent["delivery"], "steered");
    gate.open();
    assert_eq!(client.result("busy")["answer"], "Also.\nFirst.");

    let gate = world.gate();
    client.call("session_send", json!({"session": "busy", "prompt": format!("run {}", gate.command())}));
    gate.reached();
    let sent = client.call("session_send", json!({"session": "busy", "prompt": "say Instead.", "steer": true}));
    assert_eq!((&sent["delivery"], &sent["turn"]), (&json!("interrupted"), &json!(3)));
    assert!(sent["sessionInfo"]["files"]["turnDir"].as_str().unwrap().ends_with("/turns/3"));
    assert_eq!(client.result("busy")["answer"], "Instead.");
    assert!(client.resource("depute://sessions/busy").contains(r#""outcome":"steered","turn":2"#));
}

#[test]
fn a_blocked_run_ends_a_wait_and_can_be_answered() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    client.spawn("asks", "run touch made\nsay Made.", json!({"ask": true}));
    let waited = client.call("session_wait", json!({"sessions": ["asks"], "timeout_seconds": 600}));
    assert!(waited["blocked"][0]["request"].as_str().unwrap().contains("touch made"), "{waited}");
    client.call("session_approve", json!({"session": "asks", "allow": true}));
    assert_eq!(client.result("asks")["status"], "ok");
    assert!(world.dir.join("made").exists());
}

#[test]
fn a_first_kill_stops_and_a_second_reaps_without_losing_work() {
    let world = World::with_repo();
    let (client, gate) = (world.mcp(&[]), world.gate());
    client.spawn("doomed", &format!("write kept.txt yes\nrun {}", gate.command()), json!({"worktree": true}));
    gate.reached();
    let killed = client.call("session_kill", json!({"session": "doomed"}));
    assert_eq!([&killed["action"], &killed["failure_class"]], ["terminated", "killed"]);
    let reaped = client.call("session_kill", json!({"session": "doomed"}));
    assert_eq!(reaped["action"], "reaped");
    assert!(reaped["kept"][0].as_str().unwrap().contains("unmerged"), "{reaped}");
    assert_eq!(world.git(["show", "depute/doomed:kept.txt"]), "yes");
    client.refuses("session_status", json!({"session": "doomed"}), "no run named `doomed`");
}

#[test]
fn a_cursor_goes_on_where_a_read_stopped() {
    let world = World::with_repo();
    let (client, gate) = (world.mcp(&[]), world.gate());
    let spawned = client.spawn("read", &format!("run {}\nsay The end.", gate.command()), json!({}));
    gate.reached();
    let start = json!({"session": "read", "cursor": spawned["nextCursor"]});
    let first = eventually_some("the tool call", || {
        Some(client.call("session_read", start.clone())).filter(|page| page["lines"].to_string().contains("tool: "))
    });
    assert!(first["lines"][0].as_str().unwrap().starts_with("task: run"), "{first}");
    let rest = json!({"session": "read", "cursor": first["nextCursor"], "wait": true, "timeout_seconds": 600});
    let following = client.begin("session_read", rest);
    gate.open();
    let rest = client.reply(following);
    assert_eq!((&rest["lines"], &rest["nextCursor"]), (&json!(["says: The end.", "ok"]), &json!(null)));
    assert_eq!(client.call("session_read", json!({"session": "read", "tail": 1}))["lines"], json!(["ok"]));

    let raw = client.call("session_read", json!({"session": "read", "cursor": spawned["nextCursor"], "raw": true}));
    let stream = read(world.state.join("runs/read/turns/1/turns.jsonl"));
    assert_eq!(raw["lines"], json!(stream.lines().collect::<Vec<_>>()));

    world.in_place("other", &[], "say Other.");
    client.refuses("session_read", json!({"session": "other", "cursor": first["nextCursor"]}), "`cursor`");
    client.refuses("session_read", json!({"session": "read", "cursor": "0.1.0.000000"}), "`cursor`");
}

#[test]
fn a_tail_reaches_back_over_long_lines_and_cuts_none() {
    let world = World::with_repo();
    world.in_place("long", &[], "say Done.");
    let lines: Vec<String> = (0..40).map(|number| format!("{number}:{}\n", "x".repeat(50_000))).collect();
    std::fs::write(world.state.join("runs/long/turns/1/turns.jsonl"), lines.concat()).unwrap();
    let page = world.mcp(&[]).call("session_read", json!({"session": "long", "raw": true, "tail": 6}));
    let starts: Vec<&str> = page["lines"].as_array().unwrap().iter().map(|it| &it.as_str().unwrap()[..3]).collect();
    assert_eq!(starts, ["34:", "35:", "36:", "37:", "38:", "39:"]);
}

#[test]
fn modes_and_overlays_read_as_hyprpilots_callers_pass_them() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let overlay = json!({"with_config": [{"model": "m"}, {"mode": "plan"}], "access": "workspace"});
    let asked = [json!({"mode": "plan"}), json!({"mode": "read-only"}), json!({"mode": "ReadOnly"}), overlay];
    for (at, more) in asked.into_iter().enumerate() {
        assert_eq!(client.spawn(&format!("r{at}"), "run touch made", more)["access"], "read-only");
    }
    client.call("session_wait", json!({"timeout_seconds": 600}));
    assert_eq!(world.record("r3")["model"], "m");
    assert!(!world.dir.join("made").exists());
    client.refuses("session_send", json!({"session": "r0", "prompt": "x", "mode": "build"}), "keeps the access");
}

#[test]
fn a_wrong_parameter_is_a_tool_error_that_names_it() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    for (key, value, named) in [
        ("budget_ust", json!(1), "no parameter `budget_ust`"),
        ("max_tokens", json!("many"), "`max_tokens`"),
        ("wait", json!("yes"), "`wait`"),
        ("timeout_seconds", json!(-1), "`timeout_seconds`"),
        ("mode", json!("careful"), "`mode`"),
        ("with_config", json!([{"command": "sh"}]), "not `command`"),
        ("file", json!("README.md"), "`prompt` and `file`"),
        ("schema", json!("/dev/stdin"), "`schema`"),
        ("profile", json!(null), "`profile` is missing"),
        ("prompt", json!(null), "`prompt` is missing"),
        ("cwd", json!("x".repeat(100_000)), "cannot work in"),
    ] {
        let mut arguments = json!({"profile": "scripted", "prompt": "say x"});
        arguments[key] = value;
        client.refuses("spawn", arguments, named);
    }
    client.refuses("session_send", json!({"session": "x", "prompt": "x", "cwd": "."}), "no parameter `cwd`");
    assert_eq!(client.refuses("session_status", json!({"session": "../x"}), "no run named")["hint"], "session_list");
    client.ask("callTool", json!({"name": "spwan"})).unwrap_err();
    assert_eq!(client.call("session_list", json!({}))["sessions"], json!([]));
    client.close();
}

#[test]
fn the_caller_is_who_the_protocol_says() {
    let world = World::with_repo();
    world.configure("[profiles.claude]\nengine = 'scripted'\n[profiles.codex]\nengine = 'scripted'");
    for (name, peer, owner) in [("codex-mcp-client", "claude", "codex:thread"), ("claude-code", "codex", "claude:own")]
    {
        let client = Client::start(world.mcp_command(&[]).env("CLIENT", name).env("CLAUDE_CODE_SESSION_ID", "own"));
        let arguments = json!({"profile": "peer", "prompt": "say x", "name": name, "access": "read-only"});
        let meta = if peer == "claude" { json!({"threadId": "thread"}) } else { json!({}) };
        let spawned =
            client.reply(client.send("callTool", json!({"name": "spawn", "arguments": arguments, "_meta": meta})));
        assert_eq!([&spawned["profile"], &world.record(name)["owner"]], [peer, owner]);
    }
}
