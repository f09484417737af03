//! Reviews and landing.

use serde_json::json;

use crate::groups::JUDGES;
use crate::support::World;

#[test]
fn a_lead_reviews_judges_and_lands() {
    let world = World::with_repo();
    world.configure(JUDGES);
    let client = world.mcp(&[]);
    client.refuses("review", json!({"profile": "no"}), "nothing to review");
    world.write("README.md", "Changed.\n");
    let reviewed = client.call("review", json!({"profile": "no", "timeout_seconds": 600}));
    assert_eq!([&reviewed["review"]["gate"], &reviewed["review"]["findings"][0]["issue"]], ["FAIL", "It is wrong."]);
    assert!(reviewed["answer"].is_null() && reviewed["structured_output"].is_null(), "{reviewed}");

    client.spawn("work", "write a.txt one", json!({"worktree": true, "verify": "! test -e clash"}));
    client.result("work");
    let judged = client.call("review", json!({"session": "work", "profile": "yes", "timeout_seconds": 600}));
    assert_eq!(judged["review"]["gate"], "PASS");
    let stat = client.call("session_diff", json!({"session": "work", "stat": true}));
    assert!(stat["patch"].as_str().unwrap().contains("a.txt | 1 +"), "{stat}");

    world.commit("clash", "x");
    let collected = client.call("collect", json!({"sessions": ["work"]}));
    assert_eq!((&collected["ok"], &collected["runs"][0]["outcome"]), (&json!(false), &json!("verify_failed")));
    world.sh("git rm -q clash; git commit -qm 'Remove clash'");
    assert_eq!(client.call("collect", json!({"sessions": ["work"], "squash": true}))["runs"][0]["outcome"], "landed");
    assert_eq!(world.read("a.txt"), "one\n");
}
