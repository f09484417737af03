//! Orders of events that a real codex is hard to bring about on demand.

use std::io::Write;

use serde_json::{Value, json};

use crate::engine::testing::Driver;
use crate::engine::{Command, Launch};
use crate::model::{Access, EngineKind, Event, FailureClass, Spend, Usage};
use crate::os::files;

fn answer(codex: &mut Driver, result: Value) {
    codex.receive(json!({"id": codex.sent()["id"], "result": result}));
}

fn notify(codex: &mut Driver, method: &str, thread: &str, mut params: Value) {
    (params["threadId"], params["turnId"]) = (thread.into(), "turn".into());
    codex.receive(json!({"method": method, "params": params}));
}

fn used(codex: &mut Driver, thread: &str, total: u64) {
    let usage = json!({"total": {"inputTokens": total}, "last": {"inputTokens": 100}});
    notify(codex, "thread/tokenUsage/updated", thread, json!({"tokenUsage": usage}));
}

fn complete(codex: &mut Driver, thread: &str, status: &str, error: Value) {
    notify(codex, "turn/completed", thread, json!({"turn": {"id": "turn", "status": status, "error": error}}));
}

/// Up to the request that opens the thread.
fn opening(adjust: impl FnOnce(&mut Launch<'_>)) -> Driver {
    let mut codex = Driver::open(EngineKind::Codex, adjust);
    (0..3).for_each(|_| answer(&mut codex, json!({})));
    codex
}

fn prompted() -> Driver {
    let mut codex = opening(|launch| launch.resume = Some("main"));
    let rollout = codex.scratch.path().join("rollout");
    answer(&mut codex, json!({"thread": {"id": "main", "path": rollout}}));
    assert_eq!(codex.events(), [Event::Ready { resumable: true, steerable: true }]);
    codex.command(Command::Prompt("task".into()));
    codex
}

fn working() -> Driver {
    let mut codex = prompted();
    answer(&mut codex, json!({"turn": {"id": "turn"}}));
    codex
}

#[test]
fn a_cancel_waits_for_the_turns_id_and_then_ends_the_command_too() {
    let mut codex = prompted();
    codex.command(Command::Cancel);
    answer(&mut codex, json!({"turn": {"id": "turn"}}));
    assert_eq!(codex.sent()["params"], json!({"threadId": "main", "turnId": "turn"}));
    complete(&mut codex, "main", "interrupted", Value::Null);
    assert_eq!(codex.sent()["method"], "thread/backgroundTerminals/clean");
    assert_eq!(codex.events(), [Event::TurnEnd { answer: None, structured: None, failure: None }]);
}

#[test]
fn history_and_repeats_are_not_spend_and_the_rollout_adds_only_what_was_never_told() {
    let mut codex = prompted();
    used(&mut codex, "main", 9000);
    answer(&mut codex, json!({"turn": {"id": "turn"}}));
    used(&mut codex, "main", 9100);
    used(&mut codex, "main", 9100);
    assert_eq!(codex.spent(), Spend { usage: Usage::new(100, 0, 0), cost_usd: None, responses: 1 });

    let record = json!({"type": "token_usage_record", "payload": {"usage": {"input_tokens": 100}}});
    write!(files::append(&codex.scratch.path().join("rollout")).unwrap(), "{record}\n{record}\n{{\"torn").unwrap();
    codex.exited("");
    assert_eq!(codex.spent(), Spend { usage: Usage::new(100, 0, 0), cost_usd: None, responses: 1 });
}

#[test]
fn a_sub_agent_is_counted_but_neither_answers_nor_ends_the_turn() {
    let mut codex = working();
    notify(&mut codex, "item/completed", "sub", json!({"item": {"type": "agentMessage", "text": "aside"}}));
    complete(&mut codex, "sub", "completed", Value::Null);
    assert_eq!(codex.events(), []);
    used(&mut codex, "sub", 5000);
    assert_eq!(codex.spent().usage.input_tokens, 100);
}

#[test]
fn typed_errors_have_their_class() {
    for (info, expected) in [
        (json!({"httpConnectionFailed": {"httpStatusCode": 401}}), FailureClass::Auth),
        (json!({"responseTooManyFailedAttempts": {"httpStatusCode": 429}}), FailureClass::RateLimit),
        (json!("projectSpendLimitExceeded"), FailureClass::RateLimit),
        (json!("serverOverloaded"), FailureClass::EngineError),
        (json!("somethingNew"), FailureClass::EngineError),
    ] {
        let mut codex = working();
        complete(&mut codex, "main", "failed", json!({"message": "no", "codexErrorInfo": info}));
        assert_eq!(codex.failure().class, expected, "{info}");
    }
}

#[test]
fn a_usage_limit_ends_the_turn_without_waiting_for_codex() {
    let mut codex = working();
    let error = json!({"message": "no", "codexErrorInfo": "usageLimitExceeded"});
    notify(&mut codex, "error", "main", json!({"error": error, "willRetry": false}));
    assert_eq!(codex.failure().class, FailureClass::RateLimit);
    complete(&mut codex, "main", "failed", error);
    assert_eq!(codex.events(), []);
}

#[test]
fn read_only_rests_on_codexs_sandbox_where_the_kernel_cannot_confine_it() {
    let params = &opening(|it| (it.access, it.confined, it.ask) = (Access::ReadOnly, false, true)).sent()["params"];
    assert_eq!([&params["sandbox"], &params["approvalPolicy"]], ["read-only", "never"]);
}
