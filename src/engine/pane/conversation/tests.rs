use std::cell::RefCell;
use std::rc::Rc;

use super::*;

/// An interface whose state the test sets.
struct Posed(Rc<RefCell<State>>);

impl Reader for Posed {
    fn hook(&mut self, _: &Value, _: &mut Output) -> Option<Request> {
        None
    }

    fn decision(&mut self, _: &Value, _: Option<&str>, _: &mut Output) -> Value {
        Value::Null
    }

    fn begin(&mut self, _: &mut Output) {}

    fn look(&mut self, _: u32, _: &Screen, _: &mut Output) -> Option<State> {
        Some(self.0.borrow().clone())
    }

    fn end(&mut self, _: &mut Output) -> Option<End> {
        None
    }
}

struct Rig(Conversation, Rc<RefCell<State>>);

impl Rig {
    fn open() -> Self {
        let state = Rc::new(RefCell::new(State::Idle));
        let mut rig = Self(Conversation::new(Box::new(Posed(state.clone()))), state);
        rig.0.command(Command::Prompt(String::new()));
        assert_eq!(rig.after_a_second_of(State::Idle), [Act::Start(None)]);
        rig
    }

    fn after_a_second_of(&mut self, state: State) -> Vec<Act> {
        let ago = Instant::now() - Duration::from_secs(1);
        self.1.replace(state.clone());
        (self.0.state, self.0.turn.1) = ((state, ago), ago);
        self.0.look(0, Duration::ZERO);
        mem::take(&mut self.0.acts)
    }

    fn submit(&mut self, hook: HookId, prompt: &str) {
        self.0.hook(hook, json!({"hook_event_name": "UserPromptSubmit", "prompt": prompt}));
    }
}

#[test]
fn enter_waits_out_a_dialog_that_opens_after_the_paste() {
    let mut rig = Rig::open();
    rig.0.command(Command::Prompt("go \x1b[201~ on".into()));
    assert_eq!(rig.after_a_second_of(State::Dialog("one".into())), []);
    assert_eq!(rig.after_a_second_of(State::Idle), [Act::Keys("\x1b[200~go \\u{1b}[201~ on\x1b[201~".into())]);
    assert_eq!(rig.after_a_second_of(State::Dialog("two".into())), []);
    assert_eq!(rig.0.out.events.last(), Some(&Event::Dialog { what: Some("two".into()), blocks: true }));
    assert_eq!(rig.after_a_second_of(State::Idle), [Act::Keys("\r".into())]);
    assert_eq!(rig.after_a_second_of(State::Idle), []);
}

#[test]
fn a_typed_prompt_waits_for_its_turn_and_a_message_goes_in_with_a_tools_result() {
    let mut rig = Rig::open();
    rig.submit(1, "mine");
    assert_eq!(rig.after_a_second_of(State::Busy), []);
    rig.0.command(Command::Prompt("mine\n\nAnswer in JSON.".into()));
    assert_eq!(
        rig.after_a_second_of(State::Busy),
        [Act::Answer(1, context("UserPromptSubmit", "\n\nAnswer in JSON."))]
    );

    rig.0.command(Command::Steer { id: "m".into(), text: "STEER".into() });
    rig.0.hook(2, json!({"hook_event_name": "PostToolUse", "agent_id": "a sub-agent"}));
    rig.0.hook(3, json!({"hook_event_name": "PostToolUse"}));
    let acts = rig.after_a_second_of(State::Busy);
    assert!(
        matches!(&acts[..], [Act::Answer(2, Value::Null), Act::Answer(3, said)] if said.to_string().contains("STEER"))
    );
    assert_eq!(rig.0.out.events.last(), Some(&Event::Delivered { id: "m".into() }));
}

#[test]
fn a_typed_prompt_that_was_taken_back_is_not_sent() {
    let mut rig = Rig::open();
    rig.submit(1, "mine");
    rig.0.hook_gone(1);
    rig.0.command(Command::Prompt("mine".into()));
    assert_eq!(rig.after_a_second_of(State::Idle), []);
    assert!(matches!(rig.0.out.events.last(), Some(Event::TurnEnd { failure: Some(_), .. })));
}

#[test]
fn a_draft_is_reported_once_whatever_the_engine_does_meanwhile() {
    let mut rig = Rig::open();
    rig.0.keys(b"mine");
    for state in [State::Idle, State::Busy, State::Idle] {
        rig.after_a_second_of(state);
    }
    let events = &rig.0.out.events;
    assert!(matches!(&events[..], [Event::Dialog { what: Some(_), blocks: false }]), "{events:?}");
}

#[test]
fn a_prompt_is_never_a_command() {
    for (prompt, entered) in [
        ("fix the test", "fix the test"),
        ("\n!rm x", "Message: \n!rm x"),
        ("/clear it", "Message: /clear it"),
        ("update", "update "),
        ("see @src", "see @src "),
        ("in C:\\", "in C:\\ "),
    ] {
        assert_eq!(as_plain_text(prompt), entered);
    }
}
