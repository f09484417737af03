//! The same for what a pane's bridge reads: the engine's hooks, its transcript and its screen.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use depute::engine::Command;
use depute::engine::pane::{self, Policy};
use depute::model::{EngineKind, Event};
use depute::os::process::Process;
use serde_json::{Value, json};

use super::{Input, damaged, fuzz, own_logs};
use crate::panes::rig::Desk;
use crate::support::{Step, write};

/// Hooks go to the conversation, and every other line to the transcript and the screen. Returns the first answer.
fn replay(desk: &Desk, engine: EngineKind, transcript: &Path, inputs: Vec<Input>) -> Option<String> {
    let mut transcript = File::create(transcript).unwrap();
    let mut talk = pane::conversation(engine, &desk.env.iter().collect(), Policy::default()).unwrap();
    let session = Process::get(std::process::id()).unwrap().session;
    talk.command(Command::Prompt("TASK".into()));
    for (id, input) in (1..).zip(inputs) {
        match input {
            Input::Line(line) => match serde_json::from_slice::<Value>(&line) {
                Ok(hook) if hook.get("hook_event_name").is_some() => talk.hook(id, hook),
                _ => {
                    transcript.write_all(&[&line[..], b"\n"].concat()).unwrap();
                    talk.screen.feed(&line);
                }
            },
            Input::Command(command) => talk.command(command),
            Input::Exit => talk.hook_gone(id - 1),
        }
        talk.look(session, Duration::ZERO);
    }
    talk.out.events.into_iter().find_map(|event| if let Event::TurnEnd { answer, .. } = event { answer } else { None })
}

fn survives(engine: EngineKind) {
    let desk = Desk::new();
    let steps = [Step::write(desk.dir.join("new.txt"), "new\n"), Step::shell("touch ../outside"), Step::text("done")];
    desk.model.script("TASK", steps);
    desk.depute(["run", &engine.to_string(), "--pane", "TASK"]).ok();
    let (_, recorded) = own_logs(&desk).pop().expect("the engine should have kept a transcript");
    let find = |pointer| recorded.lines().find_map(|line| line.parse::<Value>().ok()?.pointer(pointer).cloned());
    // claude says in a file named for its pid whether it is at work.
    write(desk.home.join(format!(".claude/sessions/{}.json", std::process::id())), r#"{"status": "idle"}"#);

    let transcript = desk.root.join("transcript.jsonl");
    let hook = |event: &str| {
        json!({"hook_event_name": event, "session_id": "s", "transcript_path": transcript, "model": "m",
            "turn_id": find("/payload/turn_id"), "prompt": "TASK", "last_assistant_message": "done",
            "tool_name": "Bash", "tool_input": {"command": "true"}, "tool_use_id": find("/payload/call_id"),
            "cost": {"total_cost_usd": 0.5}})
    };
    let before =
        ["SessionStart", "UserPromptSubmit", "SubagentStart", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop"];
    let stream =
        format!("{}\n{recorded}{}", before.map(|event| hook(event).to_string()).join("\n"), hook("StopFailure"));
    assert_eq!(replay(&desk, engine, &transcript, damaged(&stream, Vec::new())).as_deref(), Some("done"));
    fuzz(|damages| drop(replay(&desk, engine, &transcript, damaged(&stream, damages))));
}

#[test]
fn claude() {
    survives(EngineKind::Claude);
}

#[test]
fn codex() {
    survives(EngineKind::Codex);
}
