//! Opening a turn, and what depute itself says to a child.

use std::fs;
use std::io::Write;

use jiff::Timestamp;
use serde_json::Value;

use crate::model::{Because, Event, FailureClass, LogLine, Message, Result, Run, Stage, TurnCause, text};
use crate::os::{files, socket};
use crate::store::RunDir;

pub const CARRY_ON: &str =
    "Carry on with the task from where you stopped. Check what is already done before you redo it.";

pub(super) fn open_first_turn(run: &mut Run, dir: &RunDir, task: &str) -> Result<()> {
    files::create_private_dir(dir.path()).or_fail(format_args!("cannot create {}", dir.path().display()))?;
    let _ = fs::remove_file(dir.events());
    fs::write(dir.brief(), task).or_fail(format_args!("cannot write {}", dir.brief().display()))?;
    write_turn(run, dir, TurnCause::Task, &with_schema(run, task))
}

/// Moves the run on to its next turn. The prompt is whatever the model still lacks, then `note`, then the inbox.
/// `remembers` says whether the engine still has the conversation.
pub fn open_turn(run: &mut Run, dir: &RunDir, cause: TurnCause, note: &str, remembers: bool) -> Result<()> {
    open_turn_after(run.record.failure_class, run, dir, cause, note, remembers)
}

/// As `open_turn`, for a run whose record does not say how its last turn `ended`. An error leaves the run as it was.
pub(super) fn open_turn_after(
    ended: Option<FailureClass>,
    stored: &mut Run,
    dir: &RunDir,
    cause: TurnCause,
    note: &str,
    remembers: bool,
) -> Result<()> {
    let (mut run, read) = (stored.clone(), |path| files::read_text(path, u64::MAX - 1));
    let turn = dir.turn(run.record.turn);
    let (brief, last, joined) = (dir.brief(), turn.prompt(), turn.joined_prompt());
    let has_died = matches!(ended, Some(FailureClass::Lost | FailureClass::Crash));
    let lacking = match run.progress.stage {
        _ if !remembers => {
            // The brief has every message.
            run.progress.inbox.clear();
            run.progress.has_history = false;
            with_schema(&run, &read(&brief)?)
        }
        Stage::Fresh => read(&last)?,
        Stage::Given if cause != TurnCause::Message || has_died => {
            let last = read(if joined.exists() { &joined } else { &last })?;
            let quoted: Vec<String> = last.lines().map(|line| format!("> {line}")).collect();
            format!("In case it did not reach you, the last request was:\n{}", quoted.join("\n"))
        }
        _ => String::new(),
    };
    let prompt = run.with_inbox(format!("{lacking}\n\n{note}").trim_matches('\n').to_owned());
    let record = &mut run.record;
    record.turn += 1;
    record.review = None;
    (record.answer, record.answer_file, record.structured_output, record.steered) = (None, None, None, false);
    write_turn(&mut run, dir, cause, &prompt)?;
    *stored = run;
    Ok(())
}

fn write_turn(run: &mut Run, dir: &RunDir, cause: TurnCause, prompt: &str) -> Result<()> {
    let turn = dir.turn(run.record.turn);
    (run.progress.stage, run.progress.cause) = (Stage::Fresh, cause);
    run.record.turn_dir = turn.path().to_owned();
    let event = Event::TurnStart { cause, prompt: text::head(prompt, 2000).to_owned() };
    let line = LogLine { at: Timestamp::now(), turn: run.record.turn, event };
    let log = files::append_lines(&dir.events())?;
    files::create_private_dir(turn.path())
        .and_then(|()| fs::write(turn.prompt(), prompt))
        .and_then(|()| socket::write_line(log, &line))
        .or_fail(format_args!("cannot write in {}", turn.path().display()))
}

/// Takes a message into the inbox and the brief.
pub fn accept(run: &mut Run, dir: &RunDir, message: Message) -> Result<()> {
    let (mut brief, path) = (files::append(&dir.brief())?, dir.brief());
    let length = brief.metadata().or_fail(format_args!("cannot read {}", path.display()))?.len();
    files::write_json(&dir.brief_mark(), &(&message.id, length))?;
    let written = write!(brief, "\n\n{}", message.text).or_fail(format_args!("cannot write {}", path.display()));
    written.inspect_err(|_| drop(drop_unaccepted(run, dir)))?;
    run.accept(message);
    Ok(())
}

/// Takes out of the brief a message that a crash or an error kept off the record. Its sender got no receipt.
pub(super) fn drop_unaccepted(run: &Run, dir: &RunDir) -> Result<()> {
    let Ok((id, length)) = files::read_json::<(String, u64)>(&dir.brief_mark()) else { return Ok(()) };
    if !run.progress.accepted.contains(&id) {
        let cut = files::append(&dir.brief())?.set_len(length);
        cut.or_fail(format_args!("cannot write {}", dir.brief().display()))?;
    }
    fs::remove_file(dir.brief_mark()).or_fail(format_args!("cannot remove {}", dir.brief_mark().display()))
}

fn with_schema(run: &Run, task: &str) -> String {
    run.spec.schema.as_ref().map_or_else(|| task.to_owned(), |schema| format!("{task}\n\n{}", schema_request(schema)))
}

fn schema_request(schema: &Value) -> String {
    format!(
        "Your final message must be one JSON value, with nothing around it, that matches this JSON Schema:\n{schema}"
    )
}

pub(super) fn schema_fixup(schema: &Value, problems: &str) -> String {
    let problems = text::fence("what was wrong with it", problems);
    format!("Your final message was not accepted.\n{problems}\nDo no more work. {}", schema_request(schema))
}

pub(super) fn verify_fixup(command: &str, output: &str) -> String {
    let (command, output) = (text::one_line(command, 2000), text::fence("the end of its output", output));
    format!("The check `{command}` failed on your work.\n{output}\nFix the cause. Do not weaken or remove the check.")
}

/// What a retry, or the engine that takes over, is told.
pub(super) fn after_failure(run: &Run, reason: &str) -> String {
    let mut facts = format!("Why it ended: {}", text::one_line(reason, 500));
    if let Some(changes) = &run.record.changes {
        let files = if changes.files.is_empty() { "none".to_owned() } else { text::some_of(&changes.files, 50) };
        facts += &format!("\nFiles that it changed: {files}\nCommits that it made: {}", changes.commits);
    }
    if let Some(answer) = &run.record.answer {
        facts += &format!("\nIts last message: {}", text::tail(answer, 2000));
    }
    format!("An attempt at this task was cut short.\n{}\n{CARRY_ON}", text::fence("what that attempt left", &facts))
}
