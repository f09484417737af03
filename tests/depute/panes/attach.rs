//! `attach`, typed in a tmux pane.

use super::rig::{Desk, ENGINES};
use crate::support::{Hold, Step, eventually};

/// The pane says how it ended, and whether the terminal is as it was.
fn attach(desk: &Desk, arguments: &str) -> String {
    let keys = "export ANTHROPIC_AUTH_TOKEN=dummy OPENAI_API_KEY=dummy";
    let script = format!(
        "{keys}; was=$(stty -g); depute attach {arguments}; echo exit $? $([ $was = $(stty -g) ] && echo restored); cat"
    );
    desk.tmux(&["new-window", "-d", "-P", "-F", "#{pane_id}", "sh", "-c", &script])
}

#[test]
fn the_person_takes_a_turn_and_hands_the_conversation_back() {
    for engine in ENGINES {
        let desk = Desk::new();
        desk.model.script("TASK", [Step::text("First answer.")]);
        desk.depute(["run", engine, "TASK", "--name", "a"]).ok();

        let pane = attach(&desk, "a");
        desk.shows(&pane, "First answer.");
        desk.opened(&pane);
        assert_eq!(desk.record("a")["answer"], "First answer.");
        desk.shows(&attach(&desk, "a"), "is already open");

        desk.model.script("BY HAND", [Step::shell("touch by-hand"), Step::text("Second answer.")]);
        desk.draft(&pane, "BY HAND");
        desk.press(&pane, "Enter");
        let record = desk.after_turn("a", 2);
        assert_eq!(record["answer"], "Second answer.");
        assert_eq!(record["changes"]["files"][0], "by-hand");
        desk.draft(&pane, "/exit");
        desk.press(&pane, "Enter");
        desk.shows(&pane, "exit 0 restored");

        desk.depute(["send", "a", "HEADLESS AGAIN"]).ok();
        assert_eq!(desk.after_turn("a", 3)["status"], "ok");
        assert!(desk.model.wait_for("HEADLESS AGAIN").contains("Second answer."), "{engine}");
    }
}

#[test]
fn a_working_run_is_interrupted_only_when_asked() {
    let desk = Desk::new();
    let hold = Hold::new();
    desk.model.script("TASK", [Step::shell("true"), Step::text("never").held(&hold)]);
    desk.depute(["spawn", "claude", "TASK", "--name", "a"]).ok();
    hold.reached();
    desk.shows(&attach(&desk, "a"), "--interrupt");
    assert_eq!(desk.record("a")["status"], "running");

    let pane = attach(&desk, "a --interrupt");
    desk.shows(&pane, "TASK");
    assert_eq!(desk.record("a")["failure_class"], "killed");
    desk.tmux(&["kill-pane", "-t", &pane]);
    eventually("the engine to end", || !desk.processes().iter().any(|process| process.name.contains("claude")));
}

#[test]
fn it_needs_a_terminal_and_an_engine_with_an_interface() {
    let desk = Desk::new();
    desk.depute(["run", "scripted", "hello", "--name", "a"]).ok();
    desk.depute(["attach", "a"]).refused("terminal");
    desk.shows(&attach(&desk, "a"), "claude and codex");
}
