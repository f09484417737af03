//! Reading plans, and `plan check`.

use serde_json::json;

use crate::support::World;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

#[test]
fn every_mistake_is_reported_with_its_line_and_nothing_starts() {
    let world = World::with_repo();
    let plan = "[defaults]\nprofile = 'scripted'\n\
        [[nodes]]\nname = 'one'\nprompt = 'x'\nafter = ['two']\n\
        [[nodes]]\nname = 'two'\nprompt = 'x'\nafter = ['one']\n\
        [[nodes]]\nname = 'three'\nprompt = '{{answer:one}}'\nverfiy = 'true'\nafter = ['tow']\ntimeout = 'soon'\n\
        [[nodes]]\nname = 'four'\nprompt_file = '/dev/stdin'\n\
        [[nodes]]\nname = 'One'\nprompt = 'x'\nprofile = 'nonesuch'\n";
    world.write("p.toml", plan);
    for verb in ["check", "run"] {
        let said = world.depute(["plan", verb, "p.toml"]).exits(2).stderr;
        for (line, words) in [
            (6, "one -> two -> one"),
            (13, "`three` does not wait for `one`"),
            (14, "`verify`"),
            (15, "no node `tow` (try: `two`)"),
            (16, "timeout"),
            (19, "is not a file"),
            (21, "also named `One`"),
            (23, "nonesuch"),
        ] {
            let place = format!("p.toml:{line}:");
            assert!(said.lines().any(|it| it.contains(&place) && it.contains(words)), "{place} {words} in {said}");
        }
    }
    for (text, why) in
        [("", "no nodes"), ("{\"nodes\": [}", "not JSON"), ("nodes = [", "not TOML"), ("nodes = [1]", "a table")]
    {
        world.write("p.toml", text);
        world.depute(["plan", "check", "p.toml"]).refused(why);
    }
    assert!(!world.state.exists());
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let world = World::with_repo();
    let clean = crate::support::read(format!("{EXAMPLES}/scripted.toml"));
    world.write("../p.toml", &clean);
    let drawn = world.depute(["plan", "check", "../p.toml"]).ok().stdout_has("workspace, checkout").stdout;
    world.depute(["plan", "run", "../p.toml"]).ok();
    world.write("../p.toml", format!("\u{feff}{}", clean.replace('\n', "\r\n").replace("worktree", "Worktree")));
    assert_eq!(world.depute(["plan", "check", "../p.toml"]).ok().stdout, drawn);
    world.depute(["plan", "run", "../p.toml"]).ok().stderr_has("2 of them unchanged");
    world.depute(["collect", "greeting"]).ok();
    assert_eq!(world.sh("sh greeting/greet.sh"), "hello");
}

#[test]
fn a_plan_for_agent_sessions_loads_as_it_is() {
    let world = World::with_repo();
    world.write("../plans/build.md", "write a x\nsay built");
    let plan = json!({
        "name": "old",
        "dir": "../work",
        "defaults": {"engine": "scripted", "readonly": true, "tree-max-tokens": 5000, "backend": "tmux"},
        "nodes": [
            {"name": "build", "prompt_file": "build.md", "write": true, "worktree": true, "add-dir": ["/"], "steerable": true},
            {"name": "look", "after": ["build"], "base": "agent-session/old-build", "max-turns": 3, "prompt": "show cat a"},
        ],
    });
    world.write("../plans/p.json", plan.to_string());
    let checked = world.command(["plan", "check", "plans/p.json", "--json"]).cwd(&world.root).run().ok().json();
    assert_eq!([&checked["nodes"][0]["access"], &checked["nodes"][1]["access"]], ["workspace", "read-only"]);
    assert_eq!((checked["notes"].as_array().unwrap().len(), &checked["tree_max_tokens"]), (3, &json!(5000)));
    assert_eq!(world.command(["plan", "run", "plans/p.json"]).cwd(&world.root).run().ok().text(), "x");
}
