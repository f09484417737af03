//! The decisions, tested without processes.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use serde_json::json;

use super::policy::{self, Setback};
use super::spend;
use super::turn::{Ending, Turn};
use crate::engine::Command;
use crate::model::{
    Access, Event, Failure, FailureClass, Message, Progress, Record, Request, Run, Spec, Spend, Status, ToolKind, Usage,
};

fn run(options: serde_json::Value) -> Run {
    let agent = json!({"profile": "p", "engine": "scripted", "command": ["p"], "launcher": [], "args": [], "env": [],
        "account": {"billing": ""}});
    let spec = json!({"token": "t", "agent": agent, "fallback": agent, "options": options, "access": "workspace",
        "unconfined": false, "cwd": "/", "prices": {}, "ledgers": [], "capped_in_dollars": false, "max_running": 1,
        "ancestors": [], "nesting": 0});
    let spec: Spec = serde_json::from_value(spec).unwrap();
    Run { record: Record::new("run", &spec, "", "", jiff::Timestamp::UNIX_EPOCH), spec, progress: Progress::default() }
}

#[derive(Clone, Debug)]
enum Input {
    Engine(Event),
    Permission(ToolKind),
    Message { interrupt: bool },
    Decide,
    Pass(u64),
    Exit,
}

fn class() -> impl Strategy<Value = FailureClass> {
    use FailureClass::*;
    prop::sample::select(vec![
        Auth,
        RateLimit,
        Timeout,
        Stall,
        Crash,
        EngineError,
        Budget,
        Schema,
        Verify,
        Review,
        Killed,
    ])
}

fn input() -> impl Strategy<Value = Input> {
    let id = || (0..3u8).prop_map(|id| id.to_string());
    let end = |failure| Event::TurnEnd { answer: None, structured: None, failure };
    let start = |id| Event::ToolStart { id, tool: "sh".into(), kind: ToolKind::Execute, detail: String::new() };
    let spend = Spend { usage: Usage::new(1, 0, 1), cost_usd: None, responses: 1 };
    prop_oneof![
        4 => any::<bool>().prop_map(|steerable| Input::Engine(Event::Ready { resumable: true, steerable })),
        4 => id().prop_map(move |id| Input::Engine(start(id))),
        4 => id().prop_map(|id| Input::Engine(Event::ToolEnd { id, ok: true, output: String::new() })),
        4 => Just(Input::Engine(Event::Usage(spend))),
        1 => prop::option::of(class()).prop_map(move |class| Input::Engine(end(class.map(|it| Failure::new(it, ""))))),
        4 => prop::sample::select(vec![ToolKind::Read, ToolKind::Edit, ToolKind::Execute]).prop_map(Input::Permission),
        2 => any::<bool>().prop_map(|interrupt| Input::Message { interrupt }),
        4 => Just(Input::Decide),
        4 => (0..40u64).prop_map(Input::Pass),
        1 => Just(Input::Exit),
    ]
}

proptest! {
    #[test]
    fn a_turn_keeps_its_promises_whatever_happens(
        inputs in prop::collection::vec(input(), 0..60), ask: bool, reads_only: bool,
    ) {
        let mut run = run(json!({"ask": ask, "max_turns": 4, "stall": 60, "timeout": 200}));
        run.spec.access = if reads_only { Access::ReadOnly } else { Access::Workspace };
        let mut now = Instant::now();
        let mut turn = Turn::new("task".into(), true, now);
        let (mut edits, mut messages) = (Vec::new(), Vec::new());
        for (step, input) in inputs.into_iter().enumerate() {
            let (ended, id) = (turn.ending().cloned(), format!("<{step}>"));
            let was_blocked = run.record.status == Status::Blocked;
            match input {
                Input::Engine(event) => {
                    if let Event::Usage(spent) = &event {
                        spend::add(&mut run, spent);
                    }
                    turn.on_event(&mut run, event, now);
                }
                Input::Permission(kind) => {
                    edits.extend((kind == ToolKind::Edit).then(|| id.clone()));
                    let request = Request { id, tool: String::new(), kind, detail: String::new() };
                    turn.on_event(&mut run, Event::Permission(request), now);
                }
                Input::Message { interrupt } => {
                    let message = Message { id: id.clone(), text: id.clone() };
                    messages.push(id);
                    run.accept(message.clone());
                    turn.on_message(&mut run, message, interrupt, now);
                }
                Input::Decide => drop(turn.decide(&mut run, true, None, now)),
                Input::Pass(seconds) => {
                    now += Duration::from_secs(seconds);
                    turn.on_time(&mut run, now);
                    prop_assert!(!was_blocked || turn.ending().is_none(), "time ended a blocked turn");
                }
                Input::Exit => turn.on_exit(&mut run, Failure::new(FailureClass::Crash, "")),
            }
            let is_blocked = run.record.status == Status::Blocked;
            prop_assert!(ended.is_none() || ended.as_ref() == turn.ending(), "an ending changed");
            prop_assert!(run.record.responses <= 4 || turn.ending().is_some(), "it went on past its cap");
            prop_assert!(turn.ending().is_some() || is_blocked || turn.wakes_at(&run).is_some(), "it could hang");
            prop_assert_eq!(is_blocked, run.record.request.is_some());
            prop_assert!(!is_blocked || (ask && turn.ending().is_none()));
            if ended.is_none() && turn.ending() == Some(&Ending::Answered) {
                prop_assert!(run.record.responses <= 4);
            }
        }
        let prompts: Vec<&String> =
            turn.commands.iter().filter_map(|command| if let Command::Prompt(text) = command { Some(text) } else { None }).collect();
        prop_assert!(prompts.len() <= 1);
        // No engine has confirmed a delivery here, so each message is in the prompt or still in the inbox.
        for message in &messages {
            let waiting = run.progress.inbox.iter().filter(|it| it.id == *message).count();
            prop_assert_eq!(waiting + prompts.iter().filter(|prompt| prompt.contains(message)).count(), 1);
        }
        let allows_an_edit =
            |command: &Command| matches!(command, Command::Decide { id, allow: true, .. } if edits.contains(id));
        prop_assert!(!reads_only || !turn.commands.iter().any(allows_an_edit));
    }

    #[test]
    fn a_record_has_what_the_ledgers_are_charged_and_a_reached_cap_stays_reached(
        spends in prop::collection::vec((0..500u64, 0..500u64, prop::option::of(prop_oneof![0.0..1.0, prop::num::f64::ANY])), 0..20),
    ) {
        let mut run = run(json!({"budget_usd": 3, "max_tokens": 3000}));
        let (mut tokens, mut charged, mut was_exhausted) = (0, None, false);
        for (input, cached, cost_usd) in spends {
            let cost = spend::add(&mut run, &Spend { usage: Usage::new(input, cached, 1), cost_usd, responses: 1 });
            prop_assert!(cost.is_none_or(|cost| cost >= 0.0), "a response paid money back");
            (tokens, charged) = (tokens + input + 1, spend::sum(charged, cost));
            prop_assert_eq!((run.record.usage.counted(), run.record.cost_usd), (tokens, charged));
            let is_exhausted = spend::exhausted(&run).is_some();
            prop_assert!(is_exhausted || !(was_exhausted || tokens >= 3000 || charged >= Some(3.0)));
            prop_assert!(is_exhausted || spend::exceeded(&run).is_none());
            was_exhausted = is_exhausted;
        }
    }

    #[test]
    fn a_waiting_message_gets_a_turn_unless_that_is_hopeless(class in prop::option::of(class()), has_fallback: bool) {
        use FailureClass::{Auth, Budget, Killed, RateLimit};
        let mut run = run(json!({}));
        run.spec.fallback.take_if(|_| !has_fallback);
        run.accept(Message { id: "m".into(), text: "more".into() });
        let setback = class.map(|class| Setback::from(Failure::new(class, "")));
        let is_hopeless = matches!(class, Some(Budget | Killed)) || (!has_fallback && matches!(class, Some(Auth | RateLimit)));
        prop_assert_eq!(policy::decide(&mut run, setback.as_ref(), true).is_none(), is_hopeless);
        prop_assert_eq!(run.progress.inbox.len(), 1);
    }

    #[test]
    fn failures_alone_never_keep_a_run_going(
        classes in prop::collection::vec(class(), 40), retries in 0..4u32, fixups in 0..4u32,
    ) {
        let mut run = run(json!({"retries": retries, "verify_fixups": fixups}));
        let mut turns = 0;
        for class in classes {
            let setback = Setback { failure: Failure::new(class, ""), fix: Some("fix".into()) };
            let Some(next) = policy::decide(&mut run, Some(&setback), true) else { break };
            prop_assert!(!matches!(class, FailureClass::Killed | FailureClass::Budget | FailureClass::Timeout));
            if next.cause == crate::model::TurnCause::Fallback {
                policy::fall_back(&mut run, "");
            }
            turns += 1;
        }
        // Retries on each of two engines, the switch, the verify fix-ups, one for the schema and two revisions.
        prop_assert!(turns <= 2 * retries + 1 + fixups + 3);
    }
}
