//! `session_diff`, `select` and `collect`.

use serde_json::{Value, json};

use super::call::{Args, Call};
use super::{size, view};
use crate::git::{DiffStyle, Method};
use crate::model::{Error, Record, Result, VerifyStatus};
use crate::ops::collect::{self, Collect};
use crate::ops::diff;
use crate::ops::select::{self, Select};
use crate::ops::wait::Wait;
use crate::os::files;

pub fn diff(call: &Call, mut args: Args) -> Result<Value> {
    let name: String = args.required("session")?;
    let style = if args.flag("stat")? { DiffStyle::Stat(120) } else { DiffStyle::Text };
    let offset: usize = args.optional("offset")?.unwrap_or(0);
    let (diffs, mut whole) = (diff::diff(&call.context, &name)?, String::new());
    for diff in &diffs {
        if diffs.len() > 1 {
            whole += &format!("# {}\n", diff.name);
        }
        whole += &diff.patch(style)?.patch;
    }
    let outside = || Error::refused(format!("`offset`: {offset} is not a place in the diff")).hint("leave it out");
    let (patch, _) = size::head(whole.get(offset..).ok_or_else(outside)?, size::PAYLOAD);
    let next = Some(offset + patch.len()).filter(|next| *next < whole.len());
    let reply = json!({"patch": patch, "bytes": whole.len(), "nextOffset": next, "untrusted": view::UNTRUSTED});
    Ok(view::compact(reply))
}

pub fn select(call: &Call, mut args: Args) -> Result<Value> {
    let name: String = args.required("session")?;
    let (judge, engine) = match args.optional("judge")? {
        None => (false, None),
        Some(Value::Bool(judge)) => (judge, None),
        Some(Value::String(profile)) => (true, Some(profile)),
        Some(_) => return Err(Error::refused("`judge` must be a profile").hint("peer")),
    };
    let patience = Wait { timeout: Some(args.patience()?), cancel: Some(call.cancelled), ..Wait::default() };
    let selected = select::select(&call.context, &name, &Select { judge, engine }, patience, call.tell)?;
    let row = |attempt: &Record| {
        view::compact(json!({
            "session": attempt.name,
            "profile": attempt.profile,
            "status": attempt.status,
            "failure_class": attempt.failure_class,
            "verify": attempt.verify.as_ref().map(|verify| verify.status),
            "verdict": attempt.review.as_ref().map(|review| review.verdict),
            "changes": attempt.changes.as_ref().map(|changes| changes.summary()),
            "spend": Some(attempt.spend()).filter(|spend| !spend.is_empty()),
        }))
    };
    let next = match selected.exit_code() {
        _ if !selected.judging.is_empty() => Some("its judges are still running: call select again in the same way"),
        0 | 1 => None,
        _ => Some(view::next_step(&selected.ranking)),
    };
    Ok(view::compact(json!({
        "winner": selected.winner,
        "ranking": selected.ranking.iter().map(row).collect::<Vec<_>>(),
        "warnings": selected.warnings,
        "untrusted": (!selected.warnings.is_empty()).then_some(view::UNTRUSTED),
        "next": next,
    })))
}

pub fn collect(call: &Call, mut args: Args) -> Result<Value> {
    let names: Vec<String> = args.list("sessions")?.ok_or_else(|| Error::refused("`sessions` is missing"))?;
    let method = if args.flag("squash")? { Method::Squash } else { Method::Merge };
    let options = Collect { method, allow_failed: args.flag("allow_failed")?, ..Collect::default() };
    let collected = collect::collect(&call.context, &names, &options, call.tell)?;
    let runs = collected.runs.iter().map(|run| {
        let failed = run.verify.as_ref().filter(|verify| verify.status != VerifyStatus::Pass);
        let output = failed.and_then(|verify| verify.output_file.as_ref()).map(|log| files::tail(log, 2000));
        let untrusted = output.as_ref().map(|_| view::UNTRUSTED);
        view::merged(view::compact(json!(run)), json!({"verify_output": output, "untrusted": untrusted}))
    });
    Ok(json!({"ok": collected.is_ok(), "target": collected.target, "runs": runs.collect::<Vec<_>>()}))
}
