//! What is particular to Codex, on the real CLI.

use jiff::Timestamp;
use serde_json::json;

use crate::native::{assert_failed, run};
use crate::support::{Step, World, eventually, read, write};

/// Like codex's default model, it calls its tools from JavaScript.
const CODE_MODE: &str = "gpt-6.3-astra";

fn shell_in_code(command: &str) -> Step {
    let call = json!({"cmd": command, "login": false, "yield_time_ms": 120_000});
    Step::tool("exec", format!("text(await tools.exec_command({call}))").into())
}

#[test]
fn the_tier_the_effort_and_engine_arguments_hold_in_every_turn() {
    let world = World::with_repo();
    world.depute(["run", "codex", "TASK", "--tier", "deep"]).refused("tiers");
    world.configure("[engines.codex]\ntiers = { deep = \"gpt-6.3-astra\" }\n");
    let options = ["--tier", "deep", "--effort", "high", "--", "-c", "model_verbosity=high"];
    assert_eq!(run(&world, "codex", &options, 0)["model"], "gpt-6.3-astra");
    world.depute(["send", "job", "more", "--wait"]).ok();
    assert_eq!(world.model.requests().len(), 2);
    for request in world.model.requests() {
        let chosen = [&request.body["model"], &request.body["reasoning"]["effort"], &request.body["text"]["verbosity"]];
        assert_eq!(chosen, ["gpt-6.3-astra", "high", "high"]);
    }
}

#[test]
fn a_rejected_argument_is_named() {
    let world = World::with_repo();
    assert_failed(&run(&world, "codex", &["--", "--full-auto"], 1), "engine_error", "--full-auto");
}

#[test]
fn a_run_leaves_codexs_settings_alone_and_may_remove_a_directory() {
    let world = World::with_repo();
    world.commit("old/file", "");
    let settings = || read(world.home.join(".codex/config.toml"));
    let before = settings();
    world.model.script("TASK", [Step::shell("rm -rf old")]);
    run(&world, "codex", &[], 0);
    world.depute(["send", "job", "more", "--wait"]).ok();
    assert!(!world.dir.join("old").exists());
    assert_eq!(settings(), before);
}

#[test]
fn sub_agents_are_counted_and_under_a_cap_they_are_off() {
    let world = World::with_repo();
    let spawn = Step::tool_in("multi_agent_v1", "spawn_agent", json!({"message": "SUB-JOB"}));
    let gate = world.gate();
    world.model.script("TASK", [spawn.clone(), Step::shell(gate.command()), Step::text("done")]);
    world.depute(["spawn", "codex", "TASK", "--name", "job"]).ok();
    world.record_when("job", |record| record["responses"] == 3);
    gate.open();
    world.depute(["wait", "job"]).ok();
    let record = world.record("job");
    assert_eq!(json!([record["answer"], record["usage"]["total_tokens"]]), json!(["done", 4200]));

    world.model.script("CAPPED", [spawn, Step::text("alone")]);
    world.depute(["run", "codex", "CAPPED", "--max-tokens", "100000"]).ok();
    assert_eq!((world.model.requests().len(), world.model.seen("CAPPED")), (6, 2));
}

#[test]
fn a_token_cap_stops_a_resumed_turn_while_its_tool_runs() {
    let world = World::with_repo();
    run(&world, "codex", &["--max-tokens", "2000"], 0);
    let gate = world.gate();
    world.model.script("MORE", [Step::shell(gate.command()).repeat()]);
    assert_failed(&world.depute(["send", "job", "MORE", "--wait", "--json"]).exits(1).json(), "budget", "");
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
fn an_interrupt_ends_the_running_command_and_a_message_on_its_way_arrives_once() {
    for model in ["gpt-5.5", CODE_MODE] {
        let world = World::with_repo();
        let gate = world.gate();
        let wait = if model == CODE_MODE { shell_in_code(&gate.command()) } else { Step::shell(gate.command()) };
        world.model.script("TASK", [wait]);
        world.model.script("INSTEAD", [Step::hang()]);
        world.depute(["spawn", "codex", "TASK", "--name", "job", "--model", model]).ok();
        gate.reached();
        let arguments = || world.processes().into_iter().flat_map(|process| process.arguments());
        let command_runs = || arguments().any(|argument| argument.to_string_lossy().contains("read -r gate"));
        assert!(command_runs());
        world.depute(["send", "job", "EARLIER"]).ok();
        world.depute(["send", "job", "INSTEAD", "--interrupt"]).ok();
        assert_eq!(world.model.wait_for("INSTEAD").count("EARLIER"), 1, "{model}");
        eventually("the command to end", || !command_runs());
    }
}

#[test]
fn tools_called_from_code_are_asked_about_confined_and_counted() {
    let world = World::with_repo();
    let outside = world.root.join("outside.txt");
    let patch = format!("*** Begin Patch\n*** Add File: {}\n+no\n*** End Patch\n", outside.display());
    let edit = Step::tool("exec", format!("await tools.apply_patch({patch:?})").into());
    world.model.script("TASK", [shell_in_code("touch made"), edit, Step::text("done")]);
    world.depute(["spawn", "codex", "TASK", "--name", "job", "--model", CODE_MODE, "--ask"]).ok();
    for detail in ["touch made", outside.to_str().unwrap()] {
        world.record_when("job", |record| record["request"]["detail"] == detail);
        world.depute(["approve", "job"]).ok();
    }
    world.depute(["wait", "job"]).ok();
    let record = world.record("job");
    assert_eq!(json!([record["changes"]["files"], record["usage"]["total_tokens"]]), json!([["made"], 3150]));
    assert!(record["warnings"].to_string().contains("outside.txt") && !outside.exists(), "{record:#}");
}

#[test]
fn a_usage_limit_pauses_the_account_until_its_reset() {
    let world = World::with_repo();
    let reset = Timestamp::from_second(Timestamp::now().as_second() + 5000).unwrap();
    let limit = Step::error_with(429, json!({"type": "usage_limit_reached", "resets_at": reset.as_second()}))
        .header("x-codex-primary-used-percent", 100)
        .header("x-codex-primary-reset-at", reset.as_second());
    world.model.script("TASK", [limit]);
    assert_failed(&run(&world, "codex", &[], 1), "rate_limit", "usage limit");
    world.depute(["log", "job", "--json"]).stdout_has(&reset.to_string());
    world.depute(["spawn", "codex", "next", "--name", "next"]).ok();
    assert_eq!(world.record("next")["status"], "queued");
}

#[test]
fn a_model_that_cannot_be_reached_is_not_tried_for_ever() {
    let world = World::with_repo();
    // Bound and not listening, the port refuses connections and stays this test's own.
    let socket = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let closed = std::net::TcpStream::from(socket);
    let file = world.home.join(".codex/config.toml");
    write(&file, read(&file).replace(&world.model.url(), &format!("http://{}", closed.local_addr().unwrap())));
    assert_failed(&run(&world, "codex", &[], 1), "engine_error", "");
}

#[test]
fn the_launch_summary_names_the_key_that_is_billed_and_a_missing_login_is_found_first() {
    let world = World::with_repo();
    world.depute(["run", "codex", "first"]).ok().stderr_has("the API key in OPENAI_API_KEY");
    let file = world.home.join(".codex/config.toml");
    write(&file, read(&file).replace("env_key = \"OPENAI_API_KEY\"", "requires_openai_auth = true"));
    assert_failed(&run(&world, "codex", &[], 1), "auth", "codex login");
    assert_eq!(world.model.seen("TASK"), 0);
}
