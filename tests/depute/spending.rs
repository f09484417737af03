//! Caps, ledgers, and children that start children.

use serde_json::json;

use crate::support::World;

const LOOP: &str = "loop\nusage 90 10 0.10\nrun true";

#[test]
fn each_cap_stops_a_looping_child_and_holds_until_it_is_raised() {
    for (flag, cap, higher) in
        [("--budget-usd", "0.3", "0.6"), ("--max-tokens", "300", "600"), ("--max-turns", "3", "6")]
    {
        let world = World::new();
        let record = world.depute(["run", "scripted", "--json", "--name", "job", flag, cap, LOOP]).exits(1).json();
        assert_eq!((&record["failure_class"], &record["responses"]), (&json!("budget"), &json!(3)), "{flag}");
        world.depute(["send", "job", LOOP]).refused(flag);
        let record = world.depute(["send", "job", "--wait", "--json", flag, higher, LOOP]).exits(1).json();
        assert_eq!((&record["responses"], &record["usage"]["total_tokens"]), (&json!(6), &json!(600)), "{flag}");
    }
}

#[test]
fn an_answer_that_uses_the_cap_exactly_is_ok_but_gets_no_fix_up() {
    let world = World::new();
    world.depute(["run", "scripted", "--max-turns", "1", "usage 1 1\nsay done"]).ok();
    let record =
        world.depute(["run", "scripted", "--json", "--max-turns", "1", "--verify", "false", "usage 1 1"]).json();
    assert_eq!((&record["failure_class"], &record["turn"]), (&json!("verify"), &json!(1)));
}

#[test]
fn an_unknown_cost_is_null_unless_there_is_a_price_and_cannot_slip_a_dollar_cap() {
    let world = World::new();
    world.configure("[prices.priced]\ninput = 1000\noutput = 2000");
    let cost = |model| {
        world.depute(["run", "scripted", "--json", "--model", model, "usage 1000 500"]).json()["cost_usd"].clone()
    };
    assert_eq!((cost("priced"), cost("other")), (json!(2.0), json!(null)));
    world.depute(["run", "scripted", "--budget-usd", "1", "loop\nusage 9 9"]).exits(1).stderr_has("reports no cost");
}

#[test]
fn an_empty_ledger_stops_all_its_runs_and_admits_no_more() {
    let world = World::new();
    world.configure("[defaults]\nshare_dir = true");
    world.depute(["spawn", "scripted", "--name", "tree", "--tree-max-tokens", "500", "usage 100 0\nwait 1h"]).ok();
    world.record_when("tree", |record| record["responses"] == 1);
    world.depute(["run", "scripted", "--name", "spender", "--ledger", "tree", LOOP]).exits(1).stderr_has("is empty");
    assert_eq!(world.depute(["wait", "tree", "--json"]).json()["finished"][0]["failure_class"], "budget");
    world.depute(["run", "scripted", "--ledger", "tree", "x"]).refused("is empty");

    let ledger = &world.depute(["budget", "--json"]).ok().json()[0];
    assert!((500..=600).contains(&ledger["tokens"].as_u64().unwrap()), "{ledger}");
    world.depute(["budget", "tree"]).ok().stdout_has("spender").stdout_has("unknown cost");
    world.depute(["send", "tree", "--wait", "--tree-max-tokens", "9000", "say raised"]).ok();
}

#[test]
fn raising_a_ledger_starts_no_turn_in_a_run_that_is_done() {
    let world = World::new();
    world.depute(["run", "scripted", "--name", "tree", "--tree-max-tokens", "500", "say done"]).ok();
    let sent = world.depute(["send", "tree", "--tree-max-tokens", "9000", "--wait", "--json"]).ok().json();
    assert_eq!((&sent["turn"], &sent["answer"]), (&json!(1), &json!("done")));
    assert_eq!(world.depute(["budget", "--json"]).ok().json()[0]["max_tokens"], 9000);
}

#[test]
fn depth_holds_when_the_child_clears_its_environment() {
    let world = World::new();
    let script = "show env -i \"$(command -v depute)\" spawn scripted x 2>&1; echo \"exit $?\"";
    world.depute(["run", "scripted", script]).ok().stdout_has("max_depth is 1").stdout_has("exit 2");
    assert_eq!(world.depute(["list", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_waiting_parent_lends_its_slot_and_its_child_joins_its_ledger() {
    let world = World::new();
    world.configure("max_depth = 2\nmax_running = 1");
    world.write("inner", "usage 70 7\nwrite made x\nshow depute run scripted x 2>&1 | head -1");
    let script = "show depute run scripted --name inner --file inner 2>/dev/null";
    world
        .depute(["run", "scripted", "--name", "outer", "--tree-max-tokens", "999", script])
        .ok()
        .stdout_has("max_depth is 2");
    assert_eq!((world.record("inner")["parent"].clone(), world.read("made")), (json!("outer"), "x\n".into()));
    assert_eq!(world.depute(["budget", "--json"]).json()[0]["tokens"], 77);
}

#[test]
fn a_child_that_starts_children_in_a_loop_is_stopped_by_the_ledger() {
    let world = World::new();
    world.configure("max_depth = 2");
    let script = "loop\nrun depute run scripted 'usage 100 0'";
    world.depute(["run", "scripted", "--tree-max-tokens", "300", script]).exits(1).stderr_has("is empty");
    assert_eq!(world.depute(["budget", "--json"]).json()[0]["tokens"], 300);
}

#[test]
fn a_grandchild_has_no_more_access_than_its_parent() {
    let world = World::new();
    world.configure("max_depth = 2");
    world.depute(["run", "scripted", "--name", "stranger", "x"]).ok();
    let tries = |access, command: &str| {
        world.depute(["run", "scripted", "--access", access, &format!("show depute {command} 2>&1")]).ok().text()
    };
    for options in
        ["--access full", "--writable /", "-C ..", "--on-finish true", "--out-dir ..", "--env A=b", "--setup env"]
    {
        let said = tries("workspace", &format!("run scripted {options} x"));
        assert!(said.contains("beyond its parent's access"), "{options}: {said}");
    }
    assert!(tries("read-only", "run scripted --access workspace x").contains("beyond"));
    assert!(tries("read-only", "run scripted --json x").contains(r#""access":"read-only""#));
    assert!(tries("workspace", "send stranger x").contains("not started by this run"));
}

#[test]
fn kill_reaches_descendants() {
    let world = World::new();
    world.configure("max_depth = 2");
    let gate = world.gate();
    let script = format!("run depute spawn scripted --name inner 'wait 1h'\nrun {}", gate.command());
    world.depute(["spawn", "scripted", "--name", "outer", &script]).ok();
    gate.reached();
    world.depute(["kill", "outer"]).ok();
    assert_eq!(world.record("inner")["failure_class"], "killed");
    world.assert_no_processes();
}
