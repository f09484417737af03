//! A reviewer's own gate, and putting a review on file when a run ends.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};

use super::policy::Setback;
use super::{Supervisor, out_dir, prompts};
use crate::model::{Event, Failure, FailureClass, Gate, Kind, LogLine, Record, Result, Review, Run, ToolKind, text};
use crate::os::files;
use crate::review::{citations, markdown, verdict};
use crate::store::{RunDir, Store};

pub(super) const OPENED_NOTHING: &str = "the reviewer answered without opening any file";

impl Supervisor {
    pub(super) fn check_verdict(&mut self) -> Result<Option<FailureClass>, Setback> {
        let Run { record, spec, .. } = &mut self.run;
        let (Some(assignment), Some(answer)) = (&spec.review, &record.structured_output) else { return Ok(None) };
        // This shares its one fix-up with the schema.
        let mut review = verdict::read(answer, &assignment.stages).map_err(|problem| Setback {
            failure: Failure::new(FailureClass::Schema, format!("the review is malformed: {problem}")),
            fix: Some(prompts::schema_fixup(&verdict::schema(), &problem)),
        })?;
        self.events.flush().ok();
        let calls = tool_calls(&self.dir);
        if calls.is_empty() {
            record.warn(OPENED_NOTHING);
        } else if review.gate.is_some() && !calls.contains(&true) {
            let why = Review::unreviewed("every read and command of the reviewer's failed, so it lacked its input");
            review = Review { blocking_stage: review.blocking_stage, ..why };
        }
        (review.reviewer, review.content) = (Some(record.name.clone()), assignment.content.clone());
        self.place.iter().for_each(|place| citations::check(&mut review, &place.workspace));
        Ok(outcome(record.review.insert(review))?)
    }
}

/// Whether each call that could have read a file succeeded. On claude, giving the verdict is a tool call too.
fn tool_calls(dir: &RunDir) -> Vec<bool> {
    let lines = File::open(dir.events()).into_iter().flat_map(|log| BufReader::new(log).lines().map_while(Result::ok));
    let events = lines.filter_map(|line| serde_json::from_str(&line).ok()).map(|line: LogLine| line.event);
    let (mut reading, mut calls) = (HashSet::new(), Vec::new());
    for event in events {
        match event {
            Event::ToolStart { id, kind: ToolKind::Read | ToolKind::Execute, .. } => drop(reading.insert(id)),
            Event::ToolEnd { id, ok, .. } if reading.remove(&id) => calls.push(ok),
            _ => {}
        }
    }
    calls
}

/// A review as the outcome of a gate.
pub(super) fn outcome(review: &Review) -> Result<Option<FailureClass>, Failure> {
    let reason = match (review.gate, review.blocking().next()) {
        (Some(Gate::Pass), _) => return Ok(Some(FailureClass::Review)),
        (Some(Gate::Fail), Some(first)) => {
            let count = text::count(review.blocking().count(), "blocking finding");
            let place = first.place().map_or(String::new(), |place| place + ": ");
            format!("the review has {count}: {}", text::one_line(&(place + &first.issue), 200))
        }
        _ => format!("there was no review: {}", review.summary),
    };
    Err(Failure::new(FailureClass::Review, reason))
}

/// Gives a finished run that asked for a review its verdict and its page, and hands a judge's to the judged run.
pub(super) fn file(store: &Store, run: &mut Run) -> Result<()> {
    let Run { record, spec, progress } = run;
    if record.review.is_none() && (spec.review.is_some() || (spec.judge.is_some() && record.kind == Kind::Run)) {
        let reason = record.reason.as_deref().unwrap_or("no verdict was given");
        let mut review = Review::unreviewed(format!("{} ended as {}: {reason}", record.name, record.state()));
        if let Some(assignment) = &spec.review {
            review.blocking_stage = assignment.stages[0].clone();
            (review.reviewer, review.content) = (Some(record.name.clone()), assignment.content.clone());
        }
        review.findings = progress.open_review.iter().flat_map(|open| open.findings.clone()).collect();
        record.review = Some(review);
    }
    // Only `recover` goes on with the same round.
    progress.open_review.take_if(|_| !record.is_lost());
    write_page(store, run);
    // A judge that was sent a message has seen more than the work.
    let turn = run.spec.review.as_ref().and_then(|it| it.judged_turn).filter(|_| run.progress.accepted.is_empty());
    turn.map_or(Ok(()), |turn| hand_over(store, &run.record, turn))
}

fn write_page(store: &Store, run: &mut Run) {
    let path = store.dir(run.name()).review();
    let Some(page) = run.record.review.as_ref().map(|review| markdown::render(run, review)) else {
        return drop(fs::remove_file(path));
    };
    let written = files::write_atomic(&path, page.as_bytes()).inspect_err(|error| run.record.warn(&error.message));
    run.record.review.iter_mut().for_each(|review| review.file = written.is_ok().then(|| path.clone()));
}

/// Gives a judge's verdict to its parent, if that is finished at `turn`. One that is at work takes it itself.
pub(super) fn hand_over(store: &Store, judge: &Record, turn: u32) -> Result<()> {
    let (Some(name), Some(review)) = (&judge.parent, &judge.review) else { return Ok(()) };
    let is_as_judged = |judged: &Run| judged.record.is_finished() && judged.record.turn == turn;
    let Some(mut judged) = store.find(name)?.filter(is_as_judged) else { return Ok(()) };
    // A judge that failed takes nothing from a verdict on the same content.
    let stands = |old: &Review| {
        old.gate.is_some()
            && old.content == review.content
            && (review.gate.is_none() || old.reviewer == review.reviewer)
    };
    if judged.record.review.as_ref().is_some_and(stands) {
        return Ok(());
    }
    judged.record.review = Some(review.clone());
    write_page(store, &mut judged);
    out_dir::write(&mut judged, &store.dir(name));
    store.publish(&judged)
}
