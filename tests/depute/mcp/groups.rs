//! Plans, best-of-N and autopilot, and that none of them gives a lead more than it has.

use serde_json::{Value, json};

use super::authority::{elsewhere, too_wide};
use crate::groups::{JUDGES, split, worker};
use crate::support::{World, quote};

fn plan_with(node: Value) -> Value {
    json!({"defaults": {"profile": "scripted"}, "nodes": [{"name": "first", "prompt": "say x", "role": "research"}, node]})
}

fn node(mut more: Value) -> Value {
    (more["name"], more["prompt"]) = ("second".into(), "say x".into());
    more
}

#[test]
fn a_lead_checks_runs_and_repeats_a_plan() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let mut plan = plan_with(json!({"name": "second", "after": ["frist"], "prompt": "echo\n{{answer:first}}"}));
    client.refuses("run_plan", json!({"plan": plan, "check": true}), "no node `frist` (try: `first`)");
    (plan["nodes"][1]["after"], plan["name"]) = (json!(["first"]), json!("p"));
    let checked = client.call("run_plan", json!({"plan": plan, "check": true}));
    assert_eq!(
        checked["nodes"][1],
        json!({"session": "p-second", "after": ["first"], "profile": "scripted", "access": "workspace"})
    );
    assert!(!world.state.exists());

    let started = client.call("run_plan", json!({"plan": plan}));
    assert!(started["session"] == "p" && started.to_string().len() <= 600, "{started}");
    assert!(client.result("p")["answer"].as_str().unwrap().contains("<untrusted-"));
    world.write("p.json", plan.to_string());
    let again = client.call("run_plan", json!({"file": "p.json", "wait": true, "timeout_seconds": 600}));
    assert_eq!((&again["status"], &again["unchanged"]), (&json!("ok"), &json!(2)));
    let count = |arguments| client.call("session_list", arguments)["sessions"].as_array().unwrap().len();
    assert_eq!((count(json!({})), count(json!({"group": "p"}))), (1, 2));

    let unnamed =
        || client.call("run_plan", json!({"plan": "[[nodes]]\nname='a'\nprofile='scripted'\nprompt='say x'"}));
    assert_ne!(unnamed()["session"], unnamed()["session"]);
    client.refuses("run_plan", json!({}), "either `plan` or `file`");
    client.refuses("run_plan", json!({"file": "/dev/stdin"}), "not a file");
    client.refuses("run_plan", json!({"plan": plan_with(node(json!({"schema": "/dev/stdin"})))}), "not a file");
    client.close();
}

#[test]
fn a_lead_selects_among_attempts_and_flies_an_autopilot() {
    let world = World::with_repo();
    let gate = world.gate();
    let slow = JUDGES.replacen("'say", &format!("'''run {}\nsay", gate.command()), 1).replacen("[]}'", "[]}'''", 1);
    world.configure(&slow);
    let client = world.mcp(&[]);
    client.spawn("b", "run seq ${DEPUTE_NAME#b-} > n", json!({"n": 2}));
    client.result("b");
    let early = client.call("select", json!({"session": "b", "judge": "yes", "timeout_seconds": 0}));
    assert!(early["winner"].is_null() && early["next"].as_str().unwrap().contains("select again"), "{early}");
    gate.open();
    let selected = client.call("select", json!({"session": "b", "judge": "yes", "timeout_seconds": 600}));
    assert_eq!([&selected["winner"], &selected["ranking"][1]["verdict"]], ["b-1", "approve"]);
    world.depute(["status", "b-1-judge2"]).refused("no run");

    let task = split(&[worker("x", "write x.txt x", &[]), worker("y", "write y.txt y", &[])]);
    client.spawn("auto", &task, json!({"autopilot": true, "judge": "yes"}));
    assert_eq!(client.result("auto")["verdict"], "approve");
    assert_eq!(client.call("collect", json!({"sessions": ["b", "auto"]}))["ok"], true);
    assert_eq!(world.sh("cat n x.txt y.txt"), "1\nx\ny");
    let dry =
        client.spawn("dry", &task, json!({"autopilot": true, "dry_run": true, "wait": true, "timeout_seconds": 600}));
    assert_eq!(client.call("run_plan", json!({"plan": dry["answer"], "check": true}))["nodes"][1]["session"], "dry-y");
}

#[test]
fn no_part_of_a_group_goes_past_max_access() {
    let world = World::with_repo();
    world.configure(&format!("[profiles.open]\nengine = 'scripted'\naccess = 'full'\n[profiles.private]\nengine = 'scripted'\nharness = false\n{JUDGES}"));
    let other = elsewhere(&world);
    let client = world.mcp(&[]);
    let refuses = |plan: Value| client.refuses("run_plan", json!({"plan": plan}), "--max-access");
    for more in too_wide(&other) {
        refuses(plan_with(node(more.clone())));
        let mut plan = plan_with(node(json!({"profile": "scripted"})));
        plan["nodes"][0]["profile"] = "scripted".into();
        plan["defaults"] = more.clone();
        refuses(plan);
        for kind in [json!({"n": 2}), json!({"autopilot": true})] {
            let mut arguments = json!({"profile": "scripted", "prompt": "x"});
            arguments
                .as_object_mut()
                .unwrap()
                .extend([&more, &kind].into_iter().flat_map(|it| it.as_object().unwrap().clone()));
            client.refuses("spawn", arguments, "--max-access");
        }
    }
    for more in [
        json!({"profile": "open"}),
        json!({"dir": other, "write": true}),
        json!({"dir": other, "readonly": true, "worktree": true}),
    ] {
        refuses(plan_with(node(more)));
    }
    let reader = || node(json!({"role": "research"}));
    for (key, value) in [("on_finish", "touch ../made"), ("out_dir", "../reports")] {
        let mut plan = plan_with(reader());
        plan["integrate"][key] = value.into();
        refuses(plan);
    }
    let mut away = plan_with(reader());
    (away["dir"], away["integrate"]) = (json!(other), json!({}));
    refuses(away);
    // A file's own directory grants nothing.
    let file = world.write("../other/p.json", plan_with(node(json!({"dir": "."}))).to_string());
    client.refuses("run_plan", json!({"file": file}), "--max-access");
    for key in ["profile", "judge", "fallback"] {
        client.refuses("run_plan", json!({"plan": plan_with(node(json!({key: "private"})))}), "harness = false");
    }
    client.refuses(
        "spawn",
        json!({"profile": "scripted", "prompt": "x", "engines": ["scripted", "open"]}),
        "--max-access",
    );
    assert_eq!(client.call("session_list", json!({}))["sessions"], json!([]));

    // The commands of a merge are confined, and a planner's paths grant nothing.
    let escape = format!("touch {}/made; true", quote(&other));
    let mut track = worker("a", &format!("write a.txt x\nrun {escape}"), &[]);
    track["paths"] = json!(["**"]);
    client.spawn(
        "auto",
        &split(&[track]),
        json!({"autopilot": true, "judge": "yes", "setup": escape, "verify": escape}),
    );
    assert_eq!(client.result("auto")["verify"], "pass");
    assert!(!world.root.join("other/made").exists());

    let client = world.mcp(&["--max-access", "read-only"]);
    let mut merging = plan_with(reader());
    merging["integrate"] = json!({"verify": "true"});
    client.refuses("run_plan", json!({"plan": merging}), "--max-access");
    client.refuses("spawn", json!({"profile": "scripted", "prompt": "x", "autopilot": true}), "--max-access");
    assert_eq!(client.spawn("readers", "say x", json!({"n": 2}))["access"], "read-only");
}

#[test]
fn a_users_plan_with_one_wide_node_is_not_the_leads_to_use() {
    let world = World::with_repo();
    let mut plan = plan_with(node(json!({"writable": [world.root.join("tmp")]})));
    plan["name"] = "wide".into();
    world.write("../p.json", plan.to_string());
    world.depute(["plan", "run", "../p.json"]).ok();
    let client = world.mcp(&[]);
    plan["nodes"][1] = node(json!({}));
    client.refuses("run_plan", json!({"plan": plan}), "--max-access");
    for tool in ["session_send", "session_kill"] {
        client.refuses(tool, json!({"session": "wide"}), "--max-access");
    }
}
