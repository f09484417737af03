//! What is particular to Claude Code, on the real CLI.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::native::{assert_failed, run};
use crate::support::{Hold, Step, World, write};

fn sub_agent() -> Step {
    Step::tool("Agent", json!({"description": "help", "prompt": "SUB-JOB", "subagent_type": "general-purpose"}))
}

#[test]
fn the_tier_the_effort_and_engine_arguments_hold_in_every_turn() {
    let world = World::with_repo();
    let record = run(&world, "claude", &["--tier", "standard", "--effort", "low", "--", "--tools", "Read"], 0);
    world.depute(["send", "job", "more", "--wait"]).ok();
    assert!(record["model"].as_str().unwrap().starts_with("claude-sonnet-"), "{record:#}");
    assert_eq!(world.model.requests().len(), 2);
    for request in world.model.requests() {
        assert_eq!(request.body["model"], record["model"]);
        assert_eq!(request.body["output_config"]["effort"], "low");
        assert!(request.body["tools"].as_array().unwrap().iter().all(|tool| tool["name"] != "Bash"));
    }
}

#[test]
fn what_claude_would_ignore_or_reject_is_named() {
    let world = World::with_repo();
    world.depute(["run", "claude", "TASK", "--effort", "huge"]).refused("xhigh");
    world.depute(["run", "claude", "TASK", "--", "--resume=other"]).refused("depute send");
    assert_failed(&run(&world, "claude", &["--", "--no-such-flag"], 1), "engine_error", "--no-such-flag");
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_sub_agent_is_counted() {
    let world = World::with_repo();
    world.model.script("TASK", [sub_agent(), Step::text("done")]);
    world.model.script("SUB-JOB", [Step::shell("true"), Step::text("aside")]);
    let record = run(&world, "claude", &[], 0);
    assert_eq!(world.model.requests().len(), 4);
    assert_eq!(
        json!([record["answer"], record["responses"], record["usage"]["total_tokens"]]),
        json!(["done", 4, 4200])
    );
}

#[test]
fn under_a_cap_there_are_no_sub_agents() {
    let world = World::with_repo();
    world.model.script("TASK", [sub_agent(), Step::text("done")]);
    run(&world, "claude", &["--max-tokens", "100000"], 0);
    assert_eq!((world.model.requests().len(), world.model.seen("TASK")), (2, 2));
}

#[test]
fn a_dollar_cap_stops_a_turn_while_its_tool_runs() {
    let world = World::with_repo();
    let gate = world.gate();
    world.model.script("TASK", [Step::shell(gate.command()).tokens(1000, 0, 100_000).repeat()]);
    let record = run(&world, "claude", &["--budget-usd", "0.5"], 1);
    assert_failed(&record, "budget", "$0.50");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn on_a_subscription_a_dollar_cap_holds_while_the_plans_server_hangs() {
    let mut world = World::with_repo();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    world.set_env("HTTPS_PROXY", format!("http://{}", silent.local_addr().unwrap()));
    world.set_env("NO_PROXY", "127.0.0.1");
    world.env.retain(|name, _| name != "ANTHROPIC_AUTH_TOKEN" && name != "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
    let login = json!({
        "accessToken": "made-up", "expiresAt": 1_u64 << 44,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
    });
    write(world.home.join(".claude/.credentials.json"), json!({"claudeAiOauth": login}).to_string());
    let gate = world.gate();
    world.model.script("TASK", [Step::shell(gate.command()).tokens(0, 0, 50_000).repeat()]);
    let first = run(&world, "claude", &["--budget-usd", "0.5"], 1);
    assert_failed(&first, "budget", "$1.00");
    let second = world.depute(["send", "job", "--budget-usd", "1.5", "--wait", "--json"]).exits(1).json();
    assert_failed(&second, "budget", "$2.00");
    assert_eq!(second["usage"]["output_tokens"], 100_000);
}

#[test]
fn nothing_is_left_running_in_the_background_to_start_another_turn() {
    let world = World::with_repo();
    let call = json!({"command": "echo $((6 * 7))-SEEN", "run_in_background": true});
    world.model.script("TASK", [Step::tool("Bash", call), Step::text("done")]);
    assert_eq!(run(&world, "claude", &[], 0)["answer"], "done");
    let requests = world.model.requests();
    let bash = requests[0].body["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "Bash").unwrap();
    assert_eq!((requests.len(), &bash["input_schema"]["properties"]["run_in_background"]), (2, &Value::Null));
}

#[test]
fn a_message_during_the_last_reply_is_answered_once() {
    let world = World::with_repo();
    let hold = Hold::new();
    world.model.script("TASK", [Step::text("first").held(&hold), Step::text("second")]);
    world.depute(["spawn", "claude", "TASK", "--name", "job"]).ok();
    hold.reached();
    world.depute(["send", "job", "LATE"]).ok();
    hold.release();
    world.depute(["wait", "job"]).ok();
    assert_eq!(world.record("job")["answer"], "second");
    assert_eq!(world.model.requests().iter().map(|request| request.count("LATE")).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_projects_hooks_run_only_for_a_run_that_may_write() {
    let world = World::with_repo();
    let hook = json!({"hooks": [{"type": "command", "command": "echo $((6 * 7))-HOOKED"}]});
    world.commit(".claude/settings.json", json!({"hooks": {"UserPromptSubmit": [hook]}}).to_string());
    run(&world, "claude", &["--access", "read-only"], 0);
    assert_eq!(world.model.seen("42-HOOKED"), 0);
    world.depute(["run", "claude", "more", "--access", "read-only", "--", "--settings", "{}"]).refused("--settings");
    world.depute(["run", "claude", "again"]).ok();
    assert_eq!(world.model.seen("42-HOOKED"), 1);
}

#[test]
fn a_bad_key_is_not_tried_for_minutes() {
    let mut world = World::with_repo();
    world.env.remove("CLAUDE_CODE_MAX_RETRIES");
    world.model.script("TASK", [Step::error(401), Step::error(401), Step::hang()]);
    assert_failed(&run(&world, "claude", &[], 1), "auth", "401");
}

#[test]
fn a_rejected_request_does_not_switch_to_an_older_model() {
    let world = World::with_repo();
    world.model.script("TASK", [Step::error(404).repeat()]);
    assert_failed(&run(&world, "claude", &[], 1), "engine_error", "404");
    let requests = world.model.requests();
    assert!(requests.iter().all(|request| request.body["model"] == requests[0].body["model"]));
}

#[test]
fn the_launch_summary_names_the_key_that_is_billed() {
    let mut world = World::with_repo();
    world.env.remove("ANTHROPIC_AUTH_TOKEN");
    world.set_env("ANTHROPIC_API_KEY", "the-key");
    let login = json!({"accessToken": "a-login", "expiresAt": 9_999_999_999_999u64, "scopes": ["user:inference"]});
    world.set_env("HTTPS_PROXY", world.model.url());
    world.set_env("NO_PROXY", "127.0.0.1");
    write(world.home.join(".claude/.credentials.json"), json!({"claudeAiOauth": login}).to_string());
    world.depute(["run", "claude", "TASK"]).ok().stderr_has("the API key in ANTHROPIC_API_KEY");
    assert_eq!(world.model.wait_for("TASK").header("x-api-key"), Some("the-key"));
}
