//! The rig drives each real CLI without depute. When these fail, an engine has changed, not depute.

use crate::support::{Hold, Step, World};

fn drives(command: &str) {
    let world = World::with_repo();
    let (gate, hold) = (world.gate(), Hold::new());
    let steps = [
        Step::write(world.dir.join("edited.txt"), "by the edit tool\n"),
        Step::shell(format!("{}; cat edited.txt > copied.txt", gate.command())),
        Step::text("All done.").held(&hold),
    ];
    world.model.script("TASK", steps);

    let engine = world.program("sh").args(["-c", command]).stdin("TASK").start();
    gate.reached();
    assert!(!world.processes().is_empty());
    gate.open();
    hold.reached();
    assert_eq!(world.read("copied.txt"), "by the edit tool\n");
    hold.release();

    assert_eq!(engine.wait().ok().text(), "All done.");
    assert_eq!(world.model.seen("TASK"), 3);
}

#[test]
fn claude() {
    drives("claude -p --permission-mode acceptEdits --allowedTools Bash");
}

#[test]
fn codex() {
    drives("codex exec -s danger-full-access -");
}

#[test]
fn opencode() {
    drives("opencode run --auto --title test");
}

#[test]
fn gemini() {
    drives("gemini --skip-trust --approval-mode yolo");
}
