//! Best-of-N, plans and autopilot.

mod autopilot;
mod best_of;
mod engines;
mod plan_files;
mod plans;
mod recovery;

use serde_json::{Value, json};

use crate::support::World;

pub const JUDGES: &str = r#"
[profiles.yes]
engine = "scripted"
system_prompt = 'say {"verdict": "approve", "summary": "Fine.", "findings": []}'
[profiles.no]
engine = "scripted"
system_prompt = 'say {"verdict": "revise", "summary": "No.", "findings": [{"severity": "critical", "fix_before": "implementation", "file": "README.md", "line": 1, "issue": "It is wrong.", "fix": null}]}'
"#;

/// Writes p.json, a plan of scripted nodes that may all write in the world's directory at once.
fn write_plan(world: &World, mut plan: Value) {
    (plan["defaults"]["profile"], plan["defaults"]["share_dir"]) = ("scripted".into(), true.into());
    world.write("../p.json", format!("{plan:#}"));
}

const RUN_PLAN: [&str; 3] = ["plan", "run", "../p.json"];
const DETACH_PLAN: [&str; 4] = ["plan", "run", "../p.json", "--detach"];

/// A step that adds the run's name to the file `log`.
const LOG: &str = "run echo $DEPUTE_NAME >> log";

fn logged(world: &World) -> Vec<String> {
    let mut names: Vec<String> = world.read("log").lines().map(String::from).collect();
    names.sort();
    names
}

/// Each member's status, or its failure class, in the group's order.
#[track_caller]
fn states(world: &World, group: &str) -> Vec<String> {
    let state = |name: &Value| {
        let record = world.record(name.as_str().unwrap());
        record["failure_class"].as_str().or(record["status"].as_str()).unwrap().to_owned()
    };
    world.record(group)["members"].as_array().unwrap().iter().map(state).collect()
}

fn report(summary: &str) -> Value {
    json!({"summary": summary, "files_read": [], "checks": [], "blockers": [], "risks": [], "next_actions": []})
}

/// A scripted worker that may change `NAME.txt`.
pub fn worker(name: &str, steps: &str, after: &[&str]) -> Value {
    let task = format!("{steps}\nsay {}", report(&format!("{name} is done")));
    json!({"name": name, "kind": "worker", "task": task, "paths": [format!("{name}.txt")], "after": after})
}

/// A task that has the scripted planner answer with these tracks.
pub fn split(tracks: &[Value]) -> String {
    format!("say {}", json!({"delegate": !tracks.is_empty(), "reason": "Because.", "tracks": tracks}))
}
