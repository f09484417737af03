//! What claude and codex, which each have a protocol of their own, must do alike.

use serde_json::{Value, json};

use crate::support::{Step, World, quote, read, write};

macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            fn claude() {
                super::$case("claude");
            }

            #[test]
            fn codex() {
                super::$case("codex");
            }
        }
    )*};
}

on_both!(
    a_prompt_stays_text,
    each_response_is_counted_once_across_send_and_recover,
    a_conversation_that_the_engine_has_lost_is_an_error,
    a_run_whose_every_edit_is_refused_is_denied,
    read_only_keeps_the_shell_and_the_projects_instructions,
    mcp_servers_start_only_when_inherited,
    the_system_prompt_is_there_once_in_every_turn,
    an_ordinary_schema_works,
    an_overload_is_not_a_rate_limit,
    a_denials_reason_reaches_the_model,
    an_interrupt_settles_an_open_request,
    an_engine_that_hangs_after_a_usage_limit_is_stopped,
    an_inherited_mcp_tool_can_be_called_and_denied,
);

/// Runs the prompt TASK as the run `job`, and returns its record.
#[track_caller]
pub fn run(world: &World, engine: &str, options: &[&str], exit: i32) -> Value {
    world.command(["run", engine, "TASK", "--name", "job", "--json"]).args(options).run().exits(exit).json()
}

#[track_caller]
pub fn assert_failed(record: &Value, class: &str, evidence: &str) {
    let reason = record["reason"].as_str().unwrap_or_default();
    assert!(record["failure_class"] == class && reason.contains(evidence), "{record:#}");
}

fn a_prompt_stays_text(engine: &str) {
    let world = World::with_repo();
    world.write("private.txt", "FILE-CONTENT");
    for prompt in ["/clear @private.txt", "!touch made", "--help"] {
        assert_eq!(world.command(["run", engine, "-"]).stdin(prompt).run().ok().text(), "ok");
        assert!(world.model.requests().last().unwrap().contains(prompt));
    }
    assert_eq!(world.model.seen("FILE-CONTENT"), 0);
    assert!(!world.dir.join("made").exists());
}

fn each_response_is_counted_once_across_send_and_recover(engine: &str) {
    let world = World::with_repo();
    world.configure("[prices.\"gpt-5.5\"]\ninput = 1.0\ncached = 0.1\noutput = 8.0\n");
    let gate = world.gate();
    let steps = [Step::text("one"), Step::shell(gate.command()), Step::text("two"), Step::text("three")];
    world.model.script("TASK", steps.map(|step| step.tokens(1000, 400, 50)));
    let each = run(&world, engine, &[], 0)["cost_usd"].as_f64().unwrap();
    assert!(each > 0.0);
    let has_spent = |record: &Value, count: u64| {
        let usage = json!({
            "input_tokens": 1000 * count, "cached_input_tokens": 400 * count,
            "output_tokens": 50 * count, "total_tokens": 1450 * count,
        });
        let cost_error = record["cost_usd"].as_f64().unwrap() - each * count as f64;
        record["usage"] == usage && record["responses"] == count && cost_error.abs() < 1e-9
    };

    world.depute(["send", "job", "more"]).ok();
    gate.reached();
    // The response that called the tool counts while the tool still runs.
    let record = world.record_when("job", |record| has_spent(record, 2));
    world.sigkill(record["supervisor_pid"].as_u64().unwrap());
    world.record_when("job", |record| record["failure_class"] == "lost");
    world.depute(["recover"]).ok();
    world.depute(["wait", "job"]).ok();
    assert!(has_spent(&world.record("job"), 3), "{:#}", world.record("job"));

    let record = world.depute(["send", "job", "last", "--wait", "--json"]).ok().json();
    assert!(record["answer"] == "three" && has_spent(&record, 4), "{record:#}");
}

fn a_conversation_that_the_engine_has_lost_is_an_error(engine: &str) {
    let world = World::with_repo();
    let id = run(&world, engine, &["--retries", "2"], 0)["session_id"].as_str().unwrap().to_owned();
    let conversations = if engine == "claude" { ".claude/projects" } else { ".codex/sessions" };
    std::fs::remove_dir_all(world.home.join(conversations)).unwrap();
    let record = world.depute(["send", "job", "MORE", "--wait", "--json"]).exits(1).json();
    assert_failed(&record, "engine_error", &format!("cannot continue conversation {id}"));
    assert_eq!((&record["turn"], world.model.seen("MORE")), (&json!(2), 0));
}

fn a_run_whose_every_edit_is_refused_is_denied(engine: &str) {
    let world = World::with_repo();
    let outside = world.root.join("outside.txt");
    world.model.script("TASK", [Step::write(&outside, "no\n"), Step::text("All done.")]);
    assert_failed(&run(&world, engine, &[], 1), "denied", outside.to_str().unwrap());
    assert!(!outside.exists());
}

fn read_only_keeps_the_shell_and_the_projects_instructions(engine: &str) {
    let world = World::with_repo();
    world.commit(if engine == "claude" { "CLAUDE.md" } else { "AGENTS.md" }, "HOUSE-RULES\n");
    // The kernel would let this edit through: only the engine's tools being off stops it.
    let in_state = world.home.join(format!(".{engine}/edited.txt"));
    let steps = [Step::shell("echo $((6 * 7))-SEEN; touch made"), Step::write(&in_state, "no\n"), Step::text("read")];
    world.model.script("TASK", steps);
    assert_eq!(run(&world, engine, &["--access", "read-only"], 0)["answer"], "read");
    assert!(world.model.wait_for("42-SEEN").contains("HOUSE-RULES"));
    assert!(!world.dir.join("made").exists() && !in_state.exists());
}

fn mcp_servers_start_only_when_inherited(engine: &str) {
    let world = World::with_repo();
    let started = world.dir.join("started");
    add_mcp_server(&world, engine, &format!("touch {}", quote(&started)));
    run(&world, engine, &[], 0);
    world.depute(["send", "job", "more", "--wait"]).ok();
    assert!(!started.exists());
    world.model.script("AGAIN", [Step::shell("until test -e started; do sleep 0.1; done")]);
    world.depute(["run", engine, "AGAIN", "--mcp", "inherit"]).ok();
    assert!(started.exists());
}

fn the_system_prompt_is_there_once_in_every_turn(engine: &str) {
    let world = World::with_repo();
    run(&world, engine, &["--system-prompt", "BE-BRIEF"], 0);
    world.depute(["send", "job", "more", "--wait"]).ok();
    assert_eq!(world.model.requests().iter().map(|request| request.count("BE-BRIEF")).collect::<Vec<_>>(), [1, 1]);
}

fn an_ordinary_schema_works(engine: &str) {
    let world = World::with_repo();
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"count": {"type": "integer"}, "note": {"type": "string"}},
        "required": ["count"],
    });
    world.commit("schema.json", schema.to_string());
    // Held to the strict form, a model gives every key.
    let answer = if engine == "codex" { json!({"count": 3, "note": null}) } else { json!({"count": 3}) };
    world.model.script("TASK", [Step::json(answer)]);
    assert_eq!(run(&world, engine, &["--schema", "schema.json"], 0)["structured_output"], json!({"count": 3}));
    let [request] = &world.model.requests()[..] else { panic!("expected one request") };
    if engine == "codex" {
        let strict = &request.body["text"]["format"]["schema"];
        assert_eq!((&strict["required"], &strict["additionalProperties"]), (&json!(["count", "note"]), &json!(false)));
    } else {
        assert!(request.body["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == "StructuredOutput"));
    }

    world.commit("list.json", r#"{"type": "array", "items": {"type": "integer"}}"#);
    world.model.script("LIST", [Step::json(json!([1, 2]))]);
    let record = world.depute(["run", engine, "LIST", "--schema", "list.json", "--json"]).ok().json();
    assert_eq!(record["structured_output"], json!([1, 2]));
}

fn an_overload_is_not_a_rate_limit(engine: &str) {
    let world = World::with_repo();
    let status = if engine == "claude" { 529 } else { 503 };
    let error = json!({"type": "overloaded_error", "code": "server_is_overloaded", "message": "Overloaded"});
    world.model.script("TASK", [Step::error_with(status, error).repeat()]);
    assert_failed(&run(&world, engine, &[], 1), "engine_error", "");
    assert_eq!(world.depute(["run", engine, "other"]).ok().text(), "ok");
}

fn a_denials_reason_reaches_the_model(engine: &str) {
    let world = World::with_repo();
    world.model.script("TASK", [Step::shell("touch 'a b'"), Step::text("fine")]);
    world.depute(["spawn", engine, "TASK", "--name", "job", "--ask"]).ok();
    world.depute(["wait", "job"]).exits(4);
    assert_eq!(world.record("job")["request"]["detail"], "touch 'a b'");
    world.depute(["deny", "job", "NOT-THAT"]).ok();
    world.depute(["wait", "job"]).ok();
    assert_eq!(world.model.requests().iter().map(|request| request.count("NOT-THAT")).collect::<Vec<_>>(), [0, 1]);
}

fn an_interrupt_settles_an_open_request(engine: &str) {
    let world = World::with_repo();
    world.model.script("TASK", [Step::shell("touch made")]);
    world.model.script("INSTEAD", [Step::text("changed course")]);
    world.depute(["spawn", engine, "TASK", "--name", "job", "--ask"]).ok();
    world.depute(["wait", "job"]).exits(4);
    let record = world.depute(["send", "job", "INSTEAD", "--interrupt", "--wait", "--json"]).ok().json();
    assert_eq!(json!([record["answer"], record["warnings"]]), json!(["changed course", []]));
    assert!(!world.dir.join("made").exists());
}

fn an_engine_that_hangs_after_a_usage_limit_is_stopped(engine: &str) {
    let world = World::with_repo();
    // The real engine, but that it never ends a turn and never exits.
    let filter = r#"grep --line-buffered -v -e '"type":"result"' -e '"method":"turn/completed"'"#;
    let script = format!("{engine} \"$@\" | {filter}; trap '' TERM; sleep 1000");
    world.configure(&format!("profiles.{engine}.command = [\"sh\", \"-c\", {script:?}, \"sh\"]"));
    world.model.script("TASK", [Step::error_with(429, json!({"type": "usage_limit_reached", "message": "No more"}))]);
    assert_failed(&run(&world, engine, &[], 1), "rate_limit", "");
    world.assert_no_processes();
}

fn an_inherited_mcp_tool_can_be_called_and_denied(engine: &str) {
    let world = World::with_repo();
    let server = world.write("../server.sh", MCP_SERVER);
    add_mcp_server(&world, engine, &format!("sh {}", quote(server)));
    let call = if engine == "claude" {
        Step::tool("mcp__s__ping", json!({}))
    } else {
        Step::tool_in("mcp__s", "ping", json!({}))
    };
    world.model.script("TASK", [call.clone()]);
    run(&world, engine, &["--mcp", "inherit"], 0);
    assert_eq!(world.model.seen("PONG"), 1);

    world.model.script("ASKED", [call]);
    world.depute(["spawn", engine, "ASKED", "--name", "asked", "--mcp", "inherit", "--ask"]).ok();
    world.depute(["wait", "asked"]).exits(4);
    world.depute(["deny", "asked"]).ok();
    world.depute(["wait", "asked"]).ok();
    assert_eq!(world.model.seen("PONG"), 1);
}

const MCP_SERVER: &str = r#"while read -r line; do
    id=$(printf '%s\n' "$line" | grep -o '"id":[^,}]*' | head -n 1)
    case $line in
        *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
        *tools/list*) reply='"result":{"tools":[{"name":"ping","inputSchema":{"type":"object"}}]}' ;;
        *tools/call*) reply='"result":{"content":[{"type":"text","text":"PONG"}]}' ;;
        *) reply='"error":{"code":-32601,"message":"unknown"}' ;;
    esac
    [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",$id,$reply}"
done
"#;

fn add_mcp_server(world: &World, engine: &str, script: &str) {
    if engine == "claude" {
        world.commit(".mcp.json", json!({"mcpServers": {"s": {"command": "sh", "args": ["-c", script]}}}).to_string());
    } else {
        let file = world.home.join(".codex/config.toml");
        write(&file, read(&file) + &format!("[mcp_servers.s]\ncommand = \"sh\"\nargs = [\"-c\", {script:?}]\n"));
    }
}
