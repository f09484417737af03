//! `--out-dir`: a finished run in the files of agent-delegate's contract.
//!
//! The directory may be one that the child can write, and depute is not confined, so no link is followed.

use std::io;
use std::path::Path;

use serde_json::{Value, json};

use crate::model::{Access, Because, FailureClass, Kind, Result, Run, TurnCause, text};
use crate::os::files;
use crate::os::pinned::PinnedDir;
use crate::review::markdown;
use crate::store::RunDir;

/// What follows the run's name in each file's.
const OUT_FILES: [&str; 3] = ["-report.json", "-last.txt", "-review.md"];

fn names(run: &Run) -> [String; 3] {
    OUT_FILES.map(|ending| format!("{}{ending}", run.name()))
}

/// Whether some run has left this file in `out_dir`, by the look of it.
pub fn is_out_file(out_dir: &Path, file: &Path) -> bool {
    let name = OUT_FILES.iter().find_map(|ending| file.file_name()?.to_str()?.strip_suffix(ending));
    let has_report = |name: &str| out_dir.join(format!("{name}{}", OUT_FILES[0])).exists();
    file.parent() == Some(out_dir) && name.is_some_and(has_report)
}

/// Call it as a run starts: a report says that it has finished, so an old one must go.
pub(super) fn clear(run: &Run) -> Result<()> {
    let Some(path) = &run.spec.options.out_dir else { return Ok(()) };
    let cleared = PinnedDir::create(path).and_then(|dir| names(run).iter().try_for_each(|name| dir.remove(name)));
    let cleared = cleared.or_refuse(format_args!("cannot write in --out-dir {}", path.display()));
    cleared.map_err(|error| error.hint("make it a directory that you can write"))
}

/// The files are not worth the result, so a failure is a warning.
pub(super) fn write(run: &mut Run, dir: &RunDir) {
    let Some(path) = run.spec.options.out_dir.clone() else { return };
    if let Err(cause) = write_all(run, dir, &path) {
        run.record.warn(format!("cannot write in --out-dir {}: {cause}", path.display()));
    }
}

fn write_all(run: &Run, dir: &RunDir, path: &Path) -> io::Result<()> {
    let (out, [report_name, last_name, review_name]) = (PinnedDir::create(path)?, names(run));
    let (record, turn) = (&run.record, dir.turn(run.record.turn));
    let mut whole = record.clone();
    crate::store::load_answer(&mut whole);
    let answer = whole.answer.unwrap_or_default();
    let mut artifacts = json!({"last_message": path.join(&last_name).to_string_lossy()});
    // A group has no engine, and so neither file.
    if record.kind == Kind::Run {
        artifacts["stdout"] = turn.stream().to_string_lossy().into();
        artifacts["stderr"] = turn.stderr().to_string_lossy().into();
    }
    out.write(&last_name, answer.as_bytes())?;
    if let Some(review) = &record.review {
        out.write(&review_name, markdown::render(run, review).as_bytes())?;
        artifacts["review_file"] = path.join(&review_name).to_string_lossy().into();
    }
    let report = report(run, path, &answer, &files::tail(&turn.stderr(), 4000), artifacts);
    out.write(&report_name, format!("{report:#}\n").as_bytes())
}

fn report(run: &Run, out_dir: &Path, answer: &str, stderr: &str, artifacts: Value) -> Value {
    let Run { record, spec, progress } = run;
    let own_review = record.review.as_ref().filter(|_| spec.review.is_some());
    // A review that gives a gate is done, whichever gate it gives.
    let failure = record.failure_class.filter(|_| own_review.is_none_or(|review| review.gate.is_none()));
    let said = own_review.map_or(answer, |review| &review.summary);
    let headline = said.lines().chain(record.reason.as_deref()).map(str::trim).find(|line| !line.is_empty());
    let mut blocker: Vec<&str> = stderr.lines().rev().take(19).chain(record.reason.as_deref()).collect();
    blocker.reverse();
    let inside = spec.writes_in.as_ref().and_then(|top| out_dir.strip_prefix(top).ok());
    let left_out = inside.filter(|dir| !dir.as_os_str().is_empty());
    let touched = record.changes.iter().flat_map(|changes| &changes.files);
    let touched: Vec<_> = touched.filter(|file| left_out.is_none_or(|dir| !Path::new(file).starts_with(dir))).collect();
    json!({
        "status": if failure.is_some() { "blocked" } else { "done" },
        "summary": text::head(headline.unwrap_or_default(), 200),
        "touchedFiles": touched,
        "blocker": failure.map(|_| blocker.join("\n")),
        "blocker_category": failure.map(|class| category(run, class)),
        "thread_id": record.session_id.as_deref().unwrap_or("unknown"),
        "artifacts": artifacts,
        "meta": {
            "run_id": record.name,
            "mode": if spec.review.is_some() { "review" } else { "delegate" },
            "direction": markdown::direction(run),
            "sandbox": match record.access {
                Access::ReadOnly => "read-only",
                Access::Workspace => "workspace-write",
                Access::Full => "full-access",
            },
            "model": record.model,
            "resumed": !progress.accepted.is_empty() || progress.cause == TurnCause::Recovery,
            "ts": record.finished_at.map(|at| format!("{at:.0}")),
        },
    })
}

fn category(run: &Run, class: FailureClass) -> &'static str {
    use FailureClass::*;
    let never_started = run.record.session_id.is_none() && !run.progress.has_history;
    match class {
        Schema => "malformed_output",
        Auth | RateLimit => "tool_unavailable",
        Crash | EngineError if never_started => "tool_unavailable",
        Timeout | Stall => "timeout",
        Scope | Denied => "sandbox_violation",
        Lost | Killed => "env_error",
        Crash | EngineError | Budget | Verify | Review | Dependency => "unclassified",
    }
}
