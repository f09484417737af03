//! Orders of events that a real claude is hard to bring about on demand.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::engine::Command;
use crate::engine::testing::Driver;
use crate::model::{Access, EngineKind, Event, FailureClass, Spend, Usage};

fn answer(id: &str, response: Value) -> Value {
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}})
}

fn lifecycle(uuid: &Value, state: &str) -> Value {
    json!({"type": "command_lifecycle", "command_uuid": uuid, "state": state})
}

fn result(text: &str) -> Value {
    json!({"type": "result", "subtype": "success", "is_error": false, "result": text})
}

fn ended(answer: Option<&str>) -> Event {
    Event::TurnEnd { answer: answer.map(String::from), structured: None, failure: None }
}

fn send(claude: &mut Driver, command: Command) -> Value {
    claude.command(command);
    claude.sent()["uuid"].clone()
}

fn steer(claude: &mut Driver) -> Value {
    send(claude, Command::Steer { id: "m1".into(), text: "more".into() })
}

fn working() -> Driver {
    let mut claude = Driver::open(EngineKind::Claude, |_| {});
    claude.receive(answer("initialize", json!({})));
    assert_eq!(claude.events(), [Event::Ready { resumable: true, steerable: true }]);
    let prompt = send(&mut claude, Command::Prompt("task".into()));
    claude.receive(lifecycle(&prompt, "started"));
    claude
}

#[test]
fn a_message_that_misses_the_last_reply_keeps_the_turn_open() {
    let mut claude = working();
    let message = steer(&mut claude);
    claude.receive(result("first"));
    claude.receive(lifecycle(&message, "started"));
    claude.receive(result("second"));
    assert_eq!(claude.events(), [Event::Delivered { id: "m1".into() }, ended(Some("second"))]);
}

#[test]
fn a_cancel_between_two_results_drops_the_message_and_keeps_the_answer() {
    let mut claude = working();
    let message = steer(&mut claude);
    claude.receive(result("first"));
    claude.command(Command::Cancel);
    assert_eq!(claude.sent()["request"]["cancel_queued"], true);
    claude.receive(lifecycle(&message, "cancelled"));
    assert_eq!(claude.events(), [ended(Some("first"))]);
}

#[test]
fn a_prompt_cancelled_in_the_queue_ends_its_turn_with_no_result() {
    let mut claude = working();
    claude.receive(result("first"));
    let prompt = send(&mut claude, Command::Prompt("again".into()));
    claude.command(Command::Cancel);
    claude.receive(lifecycle(&prompt, "cancelled"));
    assert_eq!(claude.events(), [ended(Some("first")), ended(None)]);
}

#[test]
fn a_resumed_process_reports_only_its_own_spend_and_each_response_once() {
    let tokens = json!({"opus": {"inputTokens": 100, "outputTokens": 50}});
    let stream = |event| json!({"type": "stream_event", "event": event});
    let mut claude = Driver::open(EngineKind::Claude, |launch| launch.resume = Some("s"));
    claude.receive(answer("initialize", json!({})));
    assert_eq!(claude.events(), []);
    claude.receive(answer("usage", json!({"session": {"total_cost_usd": 2.0}})));
    claude.command(Command::Prompt("task".into()));

    let message = json!({"id": "a", "usage": {"input_tokens": 100, "output_tokens": 1}});
    claude.receive(stream(json!({"type": "message_start", "message": message})));
    claude.receive(json!({"type": "assistant", "message": message}));
    claude.receive(json!({"type": "assistant", "message": message}));
    claude.receive(stream(json!({"type": "message_delta", "usage": {"output_tokens": 50}})));
    assert_eq!(claude.spent(), Spend { usage: Usage::new(100, 0, 50), cost_usd: Some(0.0), responses: 1 });

    claude.receive(answer("usage", json!({"session": {"total_cost_usd": 2.5}})));
    claude.receive(json!({"type": "result", "total_cost_usd": 2.5, "model_usage_since_last_result": tokens}));
    assert_eq!(claude.spent(), Spend { cost_usd: Some(0.5), ..Spend::default() });
}

#[test]
fn a_plan_limit_ends_the_turn_at_once_and_its_late_result_does_not_end_the_next() {
    let mut claude = working();
    let reset = Timestamp::now().as_second() + 3600;
    claude.receive(json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": reset}}));
    let message = json!({"model": "<synthetic>", "content": [{"type": "text", "text": "You've hit your limit"}]});
    claude.receive(json!({"type": "assistant", "error": "rate_limit", "message": message}));
    let failure = claude.failure();
    assert_eq!((failure.class, failure.resets_at.map(|at| at.as_second())), (FailureClass::RateLimit, Some(reset)));

    claude.command(Command::Prompt("again".into()));
    claude.receive(json!({"type": "result", "is_error": true}));
    claude.receive(result("done"));
    assert_eq!(claude.events(), [ended(Some("done"))]);
}

#[test]
fn a_process_that_ends_while_it_retries_names_what_it_retried() {
    let mut claude = working();
    claude.receive(json!({"type": "system", "subtype": "api_retry", "attempt": 1, "error_status": 429}));
    assert_eq!(claude.exited("").unwrap().class, FailureClass::RateLimit);
}

#[test]
fn another_conversation_than_the_one_asked_for_is_an_error() {
    let mut claude = Driver::open(EngineKind::Claude, |launch| launch.resume = Some("wanted"));
    claude.command(Command::Prompt("task".into()));
    claude.receive(json!({"type": "system", "subtype": "init", "session_id": "fresh", "model": "opus"}));
    assert!(claude.failure().permanent);
}

#[test]
fn read_only_loses_its_shell_where_the_kernel_cannot_confine_it() {
    let has_shell = |confined| {
        let claude = Driver::open(EngineKind::Claude, |it| (it.access, it.confined) = (Access::ReadOnly, confined));
        !claude.connection.argv.contains(&"--tools=Read,Grep,Glob".into())
    };
    assert_eq!((has_shell(true), has_shell(false)), (true, false));
}
