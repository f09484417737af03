//! What replies cost in a lead's context. The client checks each one against 40,000 characters.

use serde_json::{Value, json};

use crate::support::{World, read};

#[test]
fn the_tool_list_and_a_spawn_reply_are_small() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let tools = client.ask("listTools", json!({})).unwrap();
    assert!(tools.to_string().len() <= 8000, "{}", tools.to_string().len());
    let tools = tools["tools"].as_array().unwrap().iter();
    let reading = tools.filter(|tool| tool["annotations"]["readOnlyHint"] == true).map(|tool| &tool["name"]);
    let expected = ["list_profiles", "session_wait", "session_status", "session_read", "session_list", "session_diff"];
    assert_eq!(reading.collect::<Vec<_>>(), expected);

    world.write("README.md", "Uncommitted, which a checkout warns of.\n");
    let spawned = client.spawn("small", "say x", json!({"worktree": true, "model": "m".repeat(5000)}));
    assert!(spawned.to_string().len() <= 600, "{spawned}");
}

#[test]
fn a_result_is_its_capped_answer_and_little_more() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let files = "run for n in $(seq 300); do echo x > a-file-with-a-long-name-$n; done";
    client.spawn(
        "long",
        &format!("{files}\nsay {}", "x".repeat(1 << 20)),
        json!({"verify": "seq 9000; false", "verify_fixups": 0}),
    );
    let mut result = client.result("long");
    assert_eq!((&result["failure_class"], &result["answer_truncated"]), (&json!("verify"), &json!(true)));
    assert_eq!(read(result["answer_file"].as_str().unwrap()).trim_end().len(), 1 << 20);
    assert!((15_000..=20_000).contains(&result["answer"].take().as_str().unwrap().len()));
    assert!(result.to_string().len() <= 1024, "{result}");
    assert!(client.resource("depute://sessions/long/result").len() < 21_000);

    // Quotes take the most room on the wire.
    for name in ["a", "b", "c"] {
        client.spawn(name, &format!("say {}", "\"😀".repeat(30_000)), json!({"access": "read-only"}));
    }
    client.spawn("short", "say Whole.", json!({"access": "read-only"}));
    let waited =
        client.call("session_wait", json!({"sessions": ["long", "a", "b", "c", "short"], "timeout_seconds": 600}));
    let finished = waited["finished"].as_array().unwrap();
    assert_eq!((finished.len(), &finished[4]["answer"], &waited["truncated"]), (5, &json!("Whole."), &Value::Null));
    assert!(finished[..4].iter().all(|result| result["answer"].as_str().unwrap().len() > 2000), "{waited}");
}

#[test]
fn a_long_line_and_a_long_diff_come_whole_in_pages() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let answer = "é\"x".repeat(20_000);
    let spawned = client.spawn("big", &format!("run seq 12000 > numbers\nsay {answer}"), json!({}));
    client.result("big");

    let (mut cursor, mut transcript) = (spawned["nextCursor"].clone(), String::new());
    while !cursor.is_null() {
        let mut page = client.call("session_read", json!({"session": "big", "cursor": cursor}));
        let lines: Vec<&str> = page["lines"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        transcript += &(lines.join("\n") + if page["line_continues"] == true { "" } else { "\n" });
        cursor = page["nextCursor"].take();
    }
    assert!(transcript.ends_with(&format!("\nsays: {answer}\nok\n")));

    let (mut offset, mut patch) = (json!(0), String::new());
    while !offset.is_null() {
        let mut page = client.call("session_diff", json!({"session": "big", "offset": offset}));
        patch += page["patch"].as_str().unwrap();
        offset = page["nextOffset"].take();
    }
    assert_eq!(patch, world.depute(["diff", "big"]).ok().stdout);
}

#[test]
fn fifty_megabytes_of_events_reach_a_lead_as_a_page() {
    let world = World::with_repo();
    let client = world.mcp(&[]);
    let flood = "run head -c 1000000 /dev/zero | tr '\\0' x\n".repeat(50);
    client.spawn("loud", &format!("{flood}say Done."), json!({}));
    assert!(client.result("loud").to_string().len() <= 1024);
    assert!(world.state.join("runs/loud/turns/1/turns.jsonl").metadata().unwrap().len() > 50_000_000);
    assert!(client.call("session_read", json!({"session": "loud"})).to_string().contains("head -c"));
    assert!(world.depute(["log", "loud"]).ok().stdout.len() < 40_000);
}
