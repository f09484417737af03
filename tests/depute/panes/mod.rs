//! The real interfaces of claude and codex, in a real tmux.

mod attach;
mod herdr;
pub mod rig;

use rig::{CALLER, Desk, ENGINES};
use serde_json::json;

use crate::support::{Hold, Step, World, eventually, read, write};

fn spawn(desk: &Desk, engine: &str, more: &[&str]) -> String {
    desk.command(["spawn", engine, "--pane", "--name", "a"]).args(more).run().ok();
    desk.pane()
}

#[test]
fn a_pane_takes_a_long_prompt_and_a_follow_up_and_closes_cleanly() {
    for engine in ENGINES {
        let desk = Desk::new();
        desk.tmux(&["set-option", "-g", "remain-on-exit", "on"]);
        let lines = |mark| (0..2000).map(|n| format!("{mark} line {n}: é `x` $HOME;")).collect::<Vec<_>>().join("\n");
        let (first, second) = (format!("{}\n\tindented", lines("FIRST")), format!("!touch ran\n{}", lines("SECOND")));
        let answer = "One line.\n\n\t**Another**, with é and a very long word: ".to_owned() + &"x".repeat(500);
        desk.model.script("FIRST", [Step::shell("touch made"), Step::text(&answer)]);
        assert!(first.len() > 50_000);

        let pane = spawn(&desk, engine, &[&first]);
        let record = desk.after_turn("a", 1);
        assert_eq!((&record["status"], &record["answer"]), (&json!("ok"), &json!(answer)), "{engine}");
        assert_eq!((&record["changes"]["files"], &record["usage"]["total_tokens"]), (&json!(["made"]), &json!(2100)));
        assert!(desk.model.requests()[0].contains(&first));
        desk.depute(["log", "a"]).stdout_has("touch made");

        desk.model.script("SECOND", [Step::text("Followed up.")]);
        desk.depute(["send", "a", &second]).ok();
        assert_eq!(desk.after_turn("a", 2)["answer"], "Followed up.");
        assert_eq!(desk.model.wait_for("SECOND").count(&second), 1);
        assert!(!desk.dir.join("ran").exists());
        assert_eq!((desk.pane(), desk.focus()), (pane, CALLER.into()));

        desk.depute(["kill", "a"]).ok();
        desk.assert_only_the_callers_pane();
        assert_eq!(desk.record("a")["status"], "ok");
        desk.tmux(&["kill-server"]);
        desk.assert_no_processes();
    }
}

#[test]
fn run_keeps_the_pane_through_a_fix_up_in_a_confined_checkout_and_then_closes_it() {
    for engine in ENGINES {
        let desk = Desk::new();
        let escape = desk.root.join("escaped");
        desk.model.script("TASK", [Step::shell(format!("touch {}", escape.display())), Step::text("Not yet.")]);
        desk.model.script("failed on your work", [Step::shell("touch fixed"), Step::text("Fixed.")]);
        let options = ["--pane", "--worktree", "--verify", "test -f fixed", "--name", "a", "--json"];
        let record = desk.command(["run", engine, "TASK"]).args(options).run().ok().json();
        assert_eq!((&record["answer"], &record["verify"]["status"]), (&json!("Fixed."), &json!("pass")));
        assert_eq!(desk.git(["diff", "--name-only", "main", "depute/a"]), "fixed");
        assert!(!escape.exists() && record["warnings"].to_string().contains("escaped"), "{record:#}");
        assert_eq!(desk.depute(["log", "a"]).stdout.matches("tmux pane").count(), 1);
        let settings = [".claude.json", ".codex/config.toml"].map(|file| read(desk.home.join(file)));
        assert!(!settings.concat().contains("/state/"), "no trust is saved");
        if engine == "claude" {
            assert!(record["cost_usd"].as_f64() >= Some(0.0199), "{record:#}");
        }
        desk.assert_only_the_callers_pane();
    }
}

#[test]
fn a_start_up_dialog_blocks_the_run_until_the_person_answers() {
    for (engine, keys) in [("claude", &["Down", "Enter"][..]), ("codex", &["Enter"])] {
        let desk = Desk::untrusted();
        let pane = spawn(&desk, engine, &["TASK", "--worktree"]);
        assert!(desk.blocked("a").contains("trust this folder"));
        desk.depute(["send", "a", "1"]).refused("trust this folder");
        desk.depute(["approve", "a"]).refused("in the pane");
        assert!(desk.model.requests().is_empty());
        for key in keys {
            desk.press(&pane, key);
            if *key == "Down" {
                desk.shows(&pane, "❯ Yes");
            }
        }
        assert_eq!(desk.after_turn("a", 1)["status"], "ok", "{engine}");
    }
}

#[test]
fn typed_turns_are_recorded_and_nothing_is_sent_into_a_draft_or_a_dialog() {
    for engine in ENGINES {
        let desk = Desk::new();
        let pane = spawn(&desk, engine, &["--verify", "true"]);
        desk.opened(&pane);
        assert!(desk.record("a")["finished_at"].is_null());
        for (turn, text) in [(1, "TYPED ONE"), (2, "TYPED TWO")] {
            desk.model.script(text, [Step::text(format!("Answer {turn}."))]);
            desk.draft(&pane, text);
            eventually("the draft in the log", || {
                desk.depute(["log", "a"]).stdout.matches("unsent text").count() == turn
            });
            desk.depute(["send", "a", "INTRUDER"]).refused("unsent text");
            desk.press(&pane, "Enter");
            let record = desk.after_turn("a", turn as u32);
            assert_eq!(
                (&record["answer"], &record["verify"]["status"]),
                (&json!(format!("Answer {turn}.")), &json!("pass"))
            );
            assert_eq!(read(format!("{}/prompt.txt", record["turn_dir"].as_str().unwrap())), text);
        }
        desk.draft(&pane, "/model");
        desk.press(&pane, "Enter");
        eventually("the dialog in the log", || desk.depute(["log", "a"]).stdout.contains("'s dialogs"));
        desk.depute(["send", "a", "INTRUDER"]).refused("dialogs");
        assert_eq!(desk.model.seen("INTRUDER"), 0);

        desk.depute(["reap", "a"]).ok();
        desk.assert_only_the_callers_pane();
    }
}

#[test]
fn approvals_and_steering_take_no_keys() {
    for engine in ENGINES {
        let desk = Desk::new();
        let gate = desk.gate();
        let steps = [Step::shell("touch denied"), Step::shell(format!("touch approved; {}", gate.command()))];
        desk.model.script("TASK", steps);
        spawn(&desk, engine, &["TASK", "--ask"]);
        assert_eq!(desk.blocked("a"), "touch denied");
        desk.depute(["send", "a", "INTRUDER"]).refused("depute approve");
        desk.depute(["deny", "a"]).ok();
        assert!(desk.blocked("a").starts_with("touch approved"));
        desk.depute(["approve", "a"]).ok();
        gate.reached();
        // A tool that prints nothing is not the end of the turn.
        desk.depute(["wait", "a", "--timeout", "3s"]).exits(3);
        desk.depute(["send", "a", "STEERING"]).ok();
        gate.open();
        assert_eq!(desk.model.wait_for("STEERING").count("STEERING"), 1);
        let record = desk.record_when("a", |record| record["finished_at"].is_string());
        assert_eq!((&record["status"], &record["changes"]["files"]), (&json!("ok"), &json!(["approved"])), "{engine}");
    }
}

#[test]
fn the_person_can_approve_in_claudes_own_dialog() {
    let desk = Desk::new();
    let gate = desk.gate();
    desk.model.script("TASK", [Step::shell(format!("touch approved; {}", gate.command()))]);
    let pane = spawn(&desk, "claude", &["TASK", "--ask"]);
    desk.blocked("a");
    desk.shows(&pane, "Do you want to proceed?");
    eventually("the dialog to take a key", || {
        desk.press(&pane, "Enter");
        desk.dir.join("approved").exists()
    });
    desk.record_when("a", |record| record["status"] == "running");
    gate.open();
    assert_eq!(desk.after_turn("a", 1)["status"], "ok");
}

#[test]
fn errors_and_interruptions_end_the_turn_and_leave_the_pane() {
    for engine in ENGINES {
        let desk = Desk::new();
        desk.model.script("TASK", [Step::error(401)]);
        let pane = spawn(&desk, engine, &["TASK"]);
        assert_eq!(desk.after_turn("a", 1)["failure_class"], "auth");

        desk.model.script("SLOW", [Step::hang()]);
        desk.depute(["send", "a", "SLOW"]).ok();
        desk.model.wait_for("SLOW");
        desk.model.script("INSTEAD", [Step::shell("true"), Step::text("never").held(&Hold::new())]);
        desk.depute(["send", "a", "INSTEAD", "--interrupt"]).ok();
        eventually("the second response to be awaited", || desk.model.seen("INSTEAD") == 2);
        assert!(!desk.model.wait_for("INSTEAD").contains("SLOWINSTEAD"), "the restored prompt is cleared");
        assert_eq!(desk.record("a")["status"], "running");
        desk.press(&pane, "Escape");
        assert_eq!(desk.after_turn("a", 3)["reason"], "interrupted in the pane", "{engine}");

        desk.depute(["send", "a", "AGAIN"]).ok();
        assert_eq!(desk.after_turn("a", 4)["status"], "ok");
        assert_eq!(desk.pane(), pane);
    }
}

#[test]
fn a_cap_stops_a_loop_and_closes_the_pane() {
    for (engine, cap) in [("claude", ["--budget-usd", "0.02"]), ("codex", ["--max-tokens", "3000"])] {
        let desk = Desk::new();
        desk.model.script("TASK", [Step::shell("true").repeat()]);
        spawn(&desk, engine, &["TASK", cap[0], cap[1]]);
        assert_eq!(desk.after_turn("a", 1)["failure_class"], "budget");
        desk.assert_only_the_callers_pane();
    }
}

#[test]
fn a_closed_pane_or_a_dead_supervisor_ends_the_run_and_all_that_it_started() {
    for (engine, class) in [("claude", "killed"), ("codex", "lost")] {
        let desk = Desk::new();
        let gate = desk.gate();
        desk.model.script("TASK", [Step::shell(gate.command())]);
        let pane = spawn(&desk, engine, &["TASK"]);
        gate.reached();
        match class {
            "killed" => drop(desk.tmux(&["kill-pane", "-t", &pane])),
            _ => desk.sigkill(desk.record("a")["supervisor_pid"].as_u64().unwrap()),
        }
        desk.assert_only_the_callers_pane();
        assert_eq!(desk.after_turn("a", 1)["failure_class"], class);

        // The conversation goes on in a new pane.
        desk.depute(["send", "a", "GO ON"]).ok();
        assert_eq!(desk.after_turn("a", 2)["status"], "ok");
        assert!(desk.model.wait_for("GO ON").contains("TASK"));
        desk.pane();
        desk.tmux(&["kill-server"]);
        desk.assert_no_processes();
    }
}

#[test]
fn a_split_goes_beside_the_caller_wherever_the_focus_is() {
    let desk = Desk::new();
    let elsewhere = desk.tmux(&["new-window", "-P", "-F", "#{pane_id}", "cat"]);
    let beside = || desk.tmux(&["list-panes", "-t", CALLER, "-F", "#{pane_id} #{pane_at_left} #{pane_at_top}"]);
    write(
        desk.home.join(".claude/settings.json"),
        r#"{"statusLine": {"type": "command", "command": "echo MINE # x"}}"#,
    );
    desk.depute(["run", "claude", "TASK", "--pane", "--keep", "--split", "right"]).ok();
    assert_eq!((beside(), desk.focus()), ("%0 1 1\n%2 0 1".into(), elsewhere));
    desk.shows("%2", "MINE");
    desk.depute(["run", "codex", "TASK", "--pane", "--keep", "--split", "down", "--focus"]).ok();
    assert_eq!((beside(), desk.focus()), ("%0 1 1\n%3 1 0\n%2 0 1".into(), "%3".into()));
}

#[test]
fn a_read_only_pane_edits_nothing() {
    for engine in ENGINES {
        let desk = Desk::new();
        desk.model.script("TASK", [Step::write(desk.dir.join("edited"), "x\n"), Step::shell("touch touched")]);
        spawn(&desk, engine, &["TASK", "--access", "read-only"]);
        assert!(desk.after_turn("a", 1)["warnings"].to_string().contains("touched"), "{engine}");
        assert_eq!(desk.git(["status", "--short"]), "");
    }
}

#[test]
fn a_refused_edit_is_a_denial_and_a_spent_run_refuses_a_typed_prompt() {
    for engine in ENGINES {
        let desk = Desk::new();
        desk.model.script("TASK", [Step::write(desk.root.join("outside"), "x\n")]);
        let pane = spawn(&desk, engine, &["TASK", "--max-turns", "2"]);
        assert_eq!(desk.after_turn("a", 1)["failure_class"], "denied", "{engine}");
        desk.draft(&pane, "ONE MORE");
        desk.press(&pane, "Enter");
        desk.shows(&pane, "cannot go on");
        assert_eq!((desk.model.seen("ONE MORE"), &desk.record("a")["turn"]), (0, &json!(1)));
    }
}

#[test]
fn a_pane_is_refused_where_it_cannot_work() {
    World::new().depute(["spawn", "claude", "TASK", "--pane"]).refused("tmux or herdr");
    let desk = Desk::new();
    desk.depute(["spawn", "gemini", "TASK", "--pane"]).refused("claude and codex");
    desk.depute(["spawn", "claude", "TASK", "--split", "right"]).refused("--pane");
    desk.command(["spawn", "claude", "TASK", "--pane"]).env("TMUX_PANE", "%99").run().refused("the caller's pane");
    assert_eq!(desk.depute(["list", "--json"]).json(), json!([]));
}
