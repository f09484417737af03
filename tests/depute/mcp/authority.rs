//! What a lead may not do.

use serde_json::{Value, json};

use crate::support::{Client, World, quote, read};

fn spawn_with(mut more: Value) -> Value {
    (more["profile"], more["prompt"]) = ("scripted".into(), "say x".into());
    more
}

/// A second repository, beside the world's own.
pub fn elsewhere(world: &World) -> String {
    world.sh("git init -q ../other; git -C ../other commit -q --allow-empty -m Start; cd ../other; pwd")
}

/// Run options that each reach past workspace access, some into the repository `other`.
pub fn too_wide(other: &str) -> [Value; 8] {
    [
        json!({"access": "full"}),
        json!({"writable": [other]}),
        json!({"env": ["XDG_CACHE_HOME=/"]}),
        json!({"args": ["--yolo"]}),
        json!({"mcp": "inherit"}),
        json!({"on_finish": "touch ../made"}),
        json!({"out_dir": "../reports"}),
        json!({"cwd": other}),
    ]
}

#[test]
fn profiles_are_kept_from_both_listing_and_launch() {
    let world = World::with_repo();
    world.configure(
        "[profiles.'work/a']\nengine = 'scripted'\n[profiles.'work/costly']\nengine = 'scripted'\n\
         [profiles.'work/private']\nengine = 'scripted'\nharness = false",
    );
    let client = world.mcp(&["--include-profile", "work*", "--exclude-profile", "*/costly"]);
    let listed = client.call("list_profiles", json!({}));
    assert_eq!(listed["profiles"], json!([{"id": "work/a", "engine": "scripted", "access": "workspace"}]));
    for (at, (profile, why)) in
        [("work/costly", "--exclude-profile"), ("scripted", "--include-profile"), ("work/private", "harness = false")]
            .into_iter()
            .enumerate()
    {
        client.refuses("spawn", json!({"profile": profile, "prompt": "x"}), why);
        for key in ["fallback", "judge"] {
            client.refuses("spawn", json!({"profile": "work/a", "prompt": "x", key: profile}), why);
        }
        world.depute(["run", profile, "--name", &format!("typed{at}"), "say x"]).ok();
        client.refuses("session_send", json!({"session": format!("typed{at}"), "prompt": "x"}), why);
    }
    world.depute(["mcp", "--include-profile", "["]).refused("--include-profile");
}

#[test]
fn no_option_takes_a_run_past_max_access() {
    let world = World::with_repo();
    world.configure("[profiles.open]\nengine = 'scripted'\naccess = 'full'");
    let (client, other) = (world.mcp(&[]), elsewhere(&world));
    world.sh(&format!("ln -s {0} link; git -C {0} worktree add -q \"$PWD/linked\"", quote(&other)));
    for more in [
        json!({"mode": "bypassPermissions"}),
        json!({"with_config": [{"mode": "danger-full-access"}]}),
        json!({"out_dir": "link/reports"}),
        json!({"out_dir": "new/../../reports"}),
        json!({"cwd": "link"}),
        json!({"cwd": "linked"}),
        json!({"cwd": other, "access": "read-only", "worktree": true}),
    ]
    .into_iter()
    .chain(too_wide(&other))
    {
        client.refuses("spawn", spawn_with(more), "--max-access");
    }
    client.refuses("spawn", json!({"profile": "open", "prompt": "x"}), "--max-access");
    client.refuses("spawn", spawn_with(json!({"command": ["sh"]})), "no parameter `command`");
    assert_eq!(client.call("session_list", json!({}))["sessions"], json!([]));

    // Its own commands are confined as the run is, also when `collect` runs them again.
    let escape = format!("touch {}/made; true", quote(&other));
    client.spawn("own", "write a.txt x", json!({"worktree": true, "setup": escape, "verify": escape}));
    assert_eq!(client.result("own")["verify"], "pass");
    world.commit("b.txt", "The merged tree differs.\n");
    assert_eq!(client.call("collect", json!({"sessions": ["own"]}))["runs"][0]["verify"]["status"], "pass");
    assert!(!world.root.join("other/made").exists());
    assert_eq!(client.spawn("reader", "say x", json!({"cwd": other, "access": "read-only"}))["access"], "read-only");
}

#[test]
fn a_wider_run_of_the_users_is_not_the_leads_to_use() {
    let world = World::with_repo();
    let (client, other) = (world.mcp(&[]), elsewhere(&world));
    world.in_place("full", &["--access", "full"], "say x");
    world.in_place("wide", &["--writable", &other], "say x");
    world.in_checkout("away", &["-C", &other], "write a.txt x");
    for name in ["full", "wide", "away"] {
        client.refuses("session_send", json!({"session": name, "prompt": "x"}), "--max-access");
        client.refuses("session_kill", json!({"session": name}), "--max-access");
        client.refuses("review", json!({"session": name, "profile": "scripted"}), "--max-access");
        client.refuses("spawn", spawn_with(json!({"name": name, "replace": true})), "--max-access");
    }
    client.refuses("collect", json!({"sessions": ["away"]}), "--max-access");
}

#[test]
fn the_flags_set_where_and_how_much_runs_may_write() {
    let world = World::with_repo();
    let other = elsewhere(&world);
    let client = world.mcp(&["--root", &other]);
    client.spawn("rooted", "write a.txt x", json!({"cwd": other}));
    assert_eq!(client.result("rooted")["status"], "ok");

    let client = world.mcp(&["--max-access", "read-only"]);
    assert_eq!(client.spawn("reader", "say x", json!({}))["access"], "read-only");
    client.refuses("spawn", spawn_with(json!({"access": "workspace"})), "--max-access");
    client.refuses("spawn", spawn_with(json!({"worktree": true})), "--max-access");

    let client = world.mcp(&["--max-access", "full"]);
    assert_eq!(client.spawn("free", "say x", json!({"access": "full", "env": ["A=1"]}))["access"], "full");

    let client = Client::start(world.mcp_command(&[]).cwd(&world.home));
    client.refuses("spawn", spawn_with(json!({"cwd": ".codex"})), "--max-access");
}

#[test]
fn a_childs_server_is_no_wider_than_the_child() {
    let world = World::with_repo();
    world.configure("max_depth = 2");
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "codex", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let request = |id: u8, more: Value| {
        let params = json!({"name": "spawn", "arguments": spawn_with(more), "_meta": meta});
        json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
    };
    let requests = [request(1, json!({"access": "full"})), request(2, json!({"name": "below", "access": "read-only"}))];
    world.write("requests", format!("not JSON\n{}\n{}\n", requests[0], requests[1]));
    let script = "run (cat requests; until grep -q '\"id\":2' replies; do sleep 0.1; done) | depute mcp --max-access full > replies\n\
                  show depute mcp --root .. 2>&1\nshow depute install 2>&1";
    let answer = world.in_place("above", &[], script)["answer"].to_string();
    assert!(answer.contains("its parent's access") && answer.contains("a child cannot"), "{answer}");
    assert!(read(world.dir.join("replies")).contains("beyond its parent's access (workspace)"));
    assert_eq!([&world.record("below")["parent"], &world.record("below")["owner"]], ["above", "run:above"]);
}
