//! Running plans, running them again, and `--after`.

use serde_json::{Value, json};

use super::{DETACH_PLAN, LOG, RUN_PLAN, logged, states, write_plan};
use crate::support::{World, eventually};

#[test]
fn results_flow_down_the_graph_as_text() {
    let world = World::with_repo();
    world.write("../any.json", "{}");
    let last = "echo\n{{name}} {{branch:a}} \\{{name}}\n{{answer:a}}\n{{structured:b}}\nshow cat a b {{answer_file:a}}";
    let nodes = json!([
        {"name": "last", "after": ["a", "b"], "base": ["a", "b"], "role": "review", "prompt": last},
        {"name": "a", "worktree": true, "prompt": "write a from-a\nsay \\{{branch:b}} stays\nsay crash"},
        {"name": "b", "worktree": true, "schema": "any.json", "prompt": "write b from-b\nsay {\"k\": 7}"},
    ]);
    write_plan(&world, json!({"nodes": nodes}));
    let answer = world.depute(RUN_PLAN).ok().stdout;
    for part in
        ["p-last depute/p-a {{name}}", "<untrusted-", "{{branch:b}} stays\ncrash", r#"{"k":7}"#, "from-a\nfrom-b"]
    {
        assert!(answer.contains(part), "{part:?} in {answer}");
    }
    world.depute(["diff", "p"]).ok().stdout_has("+from-a").stdout_has("+from-b");
    world.depute(["collect", "p"]).ok();
    assert_eq!(world.read("a") + &world.read("b"), "from-a\nfrom-b\n");
    world.depute(["reap", "p"]).ok();
    assert_eq!(world.sh("ls ../state/runs; git branch --list 'depute/*'"), "");
}

#[test]
fn a_failure_stops_only_its_dependants_and_keeps_the_plan_from_landing() {
    let world = World::with_repo();
    let nodes = json!([
        {"name": "bad", "prompt": "fail engine_error No."},
        {"name": "next", "after": "bad", "worktree": true, "prompt": "write next x"},
        {"name": "last", "after": "next", "prompt": "say x"},
        {"name": "apart", "worktree": true, "prompt": "write apart x"},
    ]);
    write_plan(&world, json!({"nodes": nodes}));
    world.depute(RUN_PLAN).exits(1).stderr_has("3 of 4 not ok; `p-bad` ended as engine_error");
    assert_eq!(states(&world, "p"), ["engine_error", "dependency", "dependency", "ok"]);
    world.depute(["collect", "p"]).refused("`p` ended as engine_error");
    world.depute(["collect", "p", "--allow-failed"]).ok();
    assert_eq!(world.read("apart"), "x\n");

    world.depute(["send", "p", "Try again."]).refused("is a group");
    world.depute(["send", "p-bad", "say Yes.", "--wait"]).ok();
    world.depute(["send", "p", "--wait"]).ok();
    assert_eq!(states(&world, "p"), ["ok"; 4]);
}

#[test]
fn a_second_run_repeats_what_changed_and_what_waits_for_it() {
    let world = World::with_repo();
    let plan = |b: &str| {
        let nodes = json!([
            {"name": "a", "prompt": LOG},
            {"name": "b", "after": "a", "prompt": format!("{LOG}\n{b}")},
            {"name": "c", "after": "b", "prompt": LOG},
            {"name": "d", "after": "a", "prompt": LOG, "verify": "test -e mended", "verify_fixups": 0},
        ]);
        write_plan(&world, json!({"nodes": nodes}));
        world.write("log", "");
    };
    plan("say one");
    world.depute(RUN_PLAN).exits(1);
    assert_eq!(logged(&world), ["p-a", "p-b", "p-c", "p-d"]);
    plan("say two");
    world.write("mended", "");
    world.depute(RUN_PLAN).exits(1).stderr_has("`p-d` stays verify; --replace-failed");
    assert_eq!(logged(&world), ["p-b", "p-c"]);
    plan("say two");
    world.command(RUN_PLAN).arg("--replace-failed").run().ok();
    world.depute(RUN_PLAN).ok().stderr_has("4 of them unchanged");
    assert_eq!(logged(&world), ["p-d"]);
}

#[test]
fn a_replaced_branch_is_saved_and_left_out_of_the_merge() {
    let world = World::with_repo();
    for file in ["first", "second"] {
        let nodes = json!([{"name": "a", "prompt": format!("write {file} x")}, {"name": "b", "prompt": "write b x"}]);
        write_plan(
            &world,
            json!({"defaults": {"worktree": true}, "nodes": nodes, "integrate": {"verify": "test -e b"}}),
        );
        world.depute(RUN_PLAN).ok();
        assert_eq!(world.record("p")["changes"]["files"], json!(["b", file]));
    }
    world.depute(["reap", "--snapshots"]).ok().stdout_has("p-a");
    let nodes = json!([{"name": "a", "prompt": "write b y"}, {"name": "b", "prompt": "write b x"}]);
    write_plan(&world, json!({"defaults": {"worktree": true}, "nodes": nodes, "integrate": {}}));
    world.git(["switch", "-q", "depute/p"]);
    world.depute(RUN_PLAN).refused("depute/p is checked out");
    world.git(["switch", "-q", "main"]);
    world.depute(RUN_PLAN).exits(1).stderr_has("conflicts with the branches before it, in b");
}

#[test]
fn waiting_nodes_have_no_process_and_still_take_calls() {
    let world = World::with_repo();
    let gate = world.gate();
    let mut nodes = vec![json!({"name": "first", "prompt": format!("run {}", gate.command())})];
    nodes.extend((0..30).map(|n| json!({"name": format!("n{n}"), "after": "first", "prompt": "say x"})));
    write_plan(&world, json!({"defaults": {"role": "research"}, "nodes": nodes}));
    assert_eq!(world.depute(DETACH_PLAN).ok().text(), "p");
    gate.reached();
    let supervisors =
        || world.processes().iter().filter(|it| it.arguments().iter().any(|it| it == "__supervise")).count();
    eventually("only the plan and its first node to have a process", || supervisors() == 2);
    world.depute(["status", "p-n7"]).exits(3).stdout_has("waits for p-first");
    assert_eq!(world.depute(["list"]).ok().stdout_has("0 of 31 finished").stdout.lines().count(), 2);
    world.depute(["diff", "p"]).ok();
    world.depute(["reap", "p-n1"]).refused("not finished");
    world.depute(DETACH_PLAN).ok();
    write_plan(&world, json!({"nodes": [{"name": "other", "prompt": "say x"}]}));
    world.depute(DETACH_PLAN).refused("still working");

    let waiter = world.command(["wait", "p-n1"]).start();
    assert_eq!(world.depute(["send", "p-n1", "say more"]).ok().text(), "queued");
    world.depute(["kill", "p-n2"]).ok();
    world.depute(["spawn", "scripted", "--name", "outside", "--after", "p-n3", "say x"]).ok();
    gate.open();
    waiter.wait().ok().stdout_has("more");
    world.depute(["wait", "outside"]).ok();
    world.depute(["wait", "p"]).exits(1).stderr_has("1 of 31 not ok; `p-n2` ended as killed");
    world.assert_no_processes();
}

#[test]
fn a_killed_plan_starts_nothing_more_until_it_is_told_to() {
    let world = World::with_repo();
    let gate = world.gate();
    let nodes =
        json!([{"name": "a", "prompt": format!("run {}", gate.command())}, {"name": "b", "after": "a", "prompt": LOG}]);
    write_plan(&world, json!({"nodes": nodes}));
    world.depute(DETACH_PLAN).ok();
    gate.reached();
    world.depute(["kill", "p"]).ok();
    assert_eq!(states(&world, "p"), ["killed", "killed"]);
    world.assert_no_processes();
    assert_eq!(world.depute(["recover", "--json"]).ok().json(), json!([]));
    world.depute(["send", "p", "--wait"]).ok();
    assert_eq!(logged(&world), ["p-b"]);
}

#[test]
fn a_plans_ledger_counts_every_round_and_can_be_raised() {
    let world = World::with_repo();
    let plan = |cap: Value, names: &[&str]| {
        let node = |(at, name)| json!({"name": name, "after": names[..at], "prompt": format!("{LOG}\nusage 10 10 1")});
        let nodes: Vec<Value> = names.iter().enumerate().map(node).collect();
        write_plan(&world, json!({"defaults": {"tree_budget_usd": cap}, "nodes": nodes}));
    };
    plan(Value::Null, &["a"]);
    world.depute(RUN_PLAN).ok();
    plan(json!(2), &["a", "b", "c", "d"]);
    world.depute(RUN_PLAN).exits(1).stderr_has("--tree-budget-usd");
    assert_eq!(states(&world, "p"), ["ok", "ok", "budget", "dependency"]);
    world.depute(["send", "p", "--tree-budget-usd", "5", "--wait"]).ok();
    assert_eq!(logged(&world), ["p-a", "p-b", "p-c", "p-d"]);
    assert_eq!(world.record("p")["cost_usd"], 4.0);
}

#[test]
fn writers_in_one_directory_take_turns() {
    let world = World::with_repo();
    let node = |n| {
        format!(
            "[[nodes]]\nname = 'n{n}'\nprofile = 'scripted'\nprompt = 'run mkdir busy && sleep 0.05 && rmdir busy && echo x >> log'\n"
        )
    };
    world.write("../p.toml", (0..4).map(node).collect::<String>());
    world.depute(["plan", "run", "../p.toml"]).ok();
    assert_eq!(logged(&world).len(), 4);
}

#[test]
fn a_single_run_takes_its_prompt_and_base_from_those_before_it() {
    let world = World::with_repo();
    let gate = world.gate();
    let script = format!("run {}\nwrite a from-a\nsay Built.", gate.command());
    world.depute(["spawn", "scripted", "--name", "a", "--worktree", &script]).ok();
    world.depute(["spawn", "scripted", "--after", "a", "{{answer:nobody}}"]).refused("nobody");
    world.depute(["spawn", "scripted", "--after", "a", "{{anwser:a}}"]).refused("`answer`");
    let verify = "echo '{{answer:a}}' | grep answer:a";
    world
        .depute([
            "spawn",
            "scripted",
            "--name",
            "b",
            "--after",
            "a",
            "--base",
            "a",
            "--verify",
            verify,
            "show cat a\necho\n{{answer:a}}",
        ])
        .ok();
    gate.open();
    world.depute(["wait", "b"]).ok().stdout_has("from-a").stdout_has("Built.");
    world
        .depute(["run", "scripted", "echo\n{{answer:a}}"])
        .ok()
        .stdout_has("{{answer:a}}")
        .stderr_has("only with --after");
}
