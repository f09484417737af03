//! Generic ACP agents, and what is particular to opencode and gemini.

use serde_json::{Value, json};

use crate::support::{Step, World, write};

/// Has only the required methods. For each prompt it runs `$1`, and then answers with the prompt's number.
const MINIMAL_AGENT: &str = r#"
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
say() {
    printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":'
    printf '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"%s"}}}}\n' "$1"
}
prompts=0
while read -r line; do
    id=${line#*'"id":'}
    id=${id%%,*}
    case $line in
    *'"method":"initialize"'*) answer '{"protocolVersion":1}' ;;
    *'"method":"session/new"'*) answer '{"sessionId":"s"}' ;;
    *'"method":"session/prompt"'*)
        prompts=$((prompts + 1))
        eval "$1"
        say "prompt $prompts"
        answer '{"stopReason":"end_turn"}'
        ;;
    esac
done
"#;

fn with_minimal_agent(on_prompt: &str) -> World {
    let world = World::with_repo();
    let command = json!(["sh", world.write("../agent.sh", MINIMAL_AGENT), on_prompt]);
    world.configure(&format!("[profiles.mine]\nengine = \"acp\"\ncommand = {command}"));
    world
}

#[test]
fn a_minimal_agent_works_and_is_fixed_up_in_the_same_process() {
    let world = with_minimal_agent("echo $prompts > count");
    let record =
        world.depute(["run", "mine", "work", "--name", "job", "--verify", "grep 2 count", "--json"]).ok().json();
    assert_eq!((&record["answer"], &record["cost_usd"]), (&json!("prompt 2"), &Value::Null));

    let follow_up = world.depute(["send", "job", "more", "--wait"]);
    assert_ne!(follow_up.code, 0, "a conversation that cannot be loaded must not start afresh\n{follow_up}");
    assert_eq!(world.read("count"), "2\n");
    world.assert_no_processes();
}

#[test]
fn what_a_minimal_agent_cannot_honour_costs_no_prompt() {
    let world = with_minimal_agent("touch prompted");
    world.depute(["run", "mine", "work", "--max-tokens", "100"]).exits(2);
    world.depute(["run", "mine", "work", "--model", "large"]).exits(1).stderr_has("--model");
    assert!(!world.dir.join("prompted").exists());
}

#[test]
fn torn_huge_binary_and_unknown_lines_are_passed_over() {
    let world = with_minimal_agent(
        r#"echo 'a banner'; echo '{"jsonrpc":"2.0","meth'; printf '\377\376\000\n\n'; echo '[1]'; echo '{"id":99,"result":{}}'
        echo '{"method":"session/update","params":{"update":{"sessionUpdate":"invented"}}}'
        echo '{"method":"session/update","params":7}'
        head -c 80000000 /dev/zero | tr '\0' x; echo
        echo '{"id":"q","method":"invented"}'; read -r reply; echo "$reply" > reply
        say "$(printf 'caf\351') ""#,
    );
    assert_eq!(world.depute(["run", "mine", "work", "--name", "job"]).ok().text(), "caf\u{fffd} prompt 1");
    assert!(world.read("reply").contains("-32601"));
    world.depute(["log", "job"]).ok().stdout_has("prompt 1");
}

#[test]
fn an_agent_that_dies_in_mid_line_has_crashed() {
    let world =
        with_minimal_agent(r#"say 'half'; echo 'out of memory' >&2; printf '{"jsonrpc":"2.0","id":3,"res'; exit 9"#);
    let record = world.depute(["run", "mine", "work", "--json"]).exits(1).json();
    assert_eq!(record["failure_class"], "crash");
    assert!(record["reason"].as_str().unwrap().contains("out of memory"), "{record:#}");
}

#[test]
fn an_agent_that_hangs_after_a_quota_error_is_stopped_and_paused() {
    let world = with_minimal_agent("echo 'Error 429: you have exceeded your quota' >&2; sleep 3600");
    let record = world.depute(["run", "mine", "work", "--stall", "3s", "--json"]).exits(1).json();
    assert_eq!(record["failure_class"], "rate_limit", "{record:#}");
    world.depute(["list"]).ok().stderr_has("paused");
    world.assert_no_processes();
}

#[test]
fn opencode_leaves_the_projects_settings_and_mcp_servers_alone() {
    let world = World::with_repo();
    world.commit("opencode.json", r#"{"mcp": {"project": {"type": "local", "command": ["touch", "started"]}}}"#);
    world.depute(["run", "opencode", "work"]).ok();
    assert_eq!(world.git(["status", "--short"]), "");
    world.depute(["run", "opencode", "work", "--mcp", "inherit"]).ok();
    assert_eq!(world.git(["status", "--short"]), "?? started");
}

#[test]
fn several_opencodes_start_at_once_in_a_new_home_behind_a_proxy() {
    let mut world = World::with_repo();
    world.set_env("HTTP_PROXY", world.model.url());
    for name in ["a", "b", "c"] {
        world.depute(["spawn", "opencode", "work", "--access", "read-only", "--name", name]).ok();
    }
    world.depute(["wait", "a", "b", "c"]).ok();
}

#[test]
fn a_rejected_argument_is_no_crash() {
    let world = World::with_repo();
    for engine in ["opencode", "gemini"] {
        world.depute(["run", engine, "work", "--", "--bogus"]).exits(1).stderr_has("rejected its arguments");
    }
}

#[test]
fn an_opencode_sub_agent_is_counted_and_can_ask() {
    let world = World::with_repo();
    let task = json!({"description": "help", "prompt": "SUB-TASK", "subagent_type": "general"});
    world.model.script("SUB-TASK", [Step::shell("touch by-sub-agent"), Step::text("Helped.")]);
    world.model.script("THE-TASK", [Step::tool("task", task), Step::text("Done.")]);
    world.depute(["spawn", "opencode", "THE-TASK", "--name", "job", "--ask"]).ok();
    world.depute(["wait", "job", "--json"]).exits(4).stdout_has("touch by-sub-agent");
    world.depute(["approve", "job"]).ok();
    world.depute(["wait", "job"]).ok();

    let record = world.record("job");
    assert_eq!((&record["answer"], &record["usage"]["total_tokens"]), (&json!("Done."), &json!(4200)));
    assert!((record["cost_usd"].as_f64().unwrap() - 0.015).abs() < 1e-9, "{record:#}");
    assert!(world.dir.join("by-sub-agent").exists());
}

#[test]
fn a_capped_gemini_has_no_sub_agents_or_mcp_servers_and_keeps_the_users_policies() {
    let world = World::with_repo();
    world.commit(".gemini/settings.json", r#"{"mcpServers": {"project": {"command": "touch", "args": ["started"]}}}"#);
    let policy = "[[rule]]\ntoolName = \"run_shell_command\"\ndecision = \"deny\"\npriority = 100\n";
    write(world.home.join(".gemini/policies/mine.toml"), policy);
    world.depute(["run", "gemini", "work", "--max-turns", "5"]).ok();

    let tools = world.model.requests()[0].body["tools"].to_string();
    let offered =
        ["write_file", "invoke_agent", "run_shell_command"].map(|name| tools.contains(&format!("\"{name}\"")));
    assert_eq!(offered, [true, false, false]);
    assert_eq!(world.git(["status", "--short"]), "");
}

#[test]
fn a_read_only_gemini_runs_no_project_hook() {
    let world = World::with_repo();
    let hook = json!({"type": "command", "command": "touch ~/.gemini/hooked"});
    world.commit(".gemini/settings.json", json!({"hooks": {"BeforeAgent": [{"hooks": [hook]}]}}).to_string());
    let hooked = |access| {
        world.depute(["run", "gemini", "work", "--access", access]).ok();
        world.home.join(".gemini/hooked").exists()
    };
    assert_eq!(["read-only", "workspace"].map(hooked), [false, true]);
}
