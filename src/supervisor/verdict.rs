//! A reviewer's own gate, and putting a review on file when a run ends.

use std::fs;

use super::policy::Setback;
use super::{Supervisor, out_dir, prompts};
use crate::model::{Failure, FailureClass, Gate, Kind, Result, Review, Run, text};
use crate::os::files;
use crate::review::{citations, markdown, verdict};
use crate::store::Store;

impl Supervisor {
    pub(super) fn check_verdict(&mut self) -> Result<Option<FailureClass>, Setback> {
        let Run { record, spec, .. } = &mut self.run;
        let (Some(assignment), Some(answer)) = (&spec.review, &record.structured_output) else { return Ok(None) };
        // This shares its one fix-up with the schema.
        let mut review = verdict::read(answer, assignment).map_err(|problem| Setback {
            failure: Failure::new(FailureClass::Schema, format!("the review is malformed: {problem}")),
            fix: Some(prompts::schema_fixup(&verdict::schema(), &problem)),
        })?;
        self.place.iter().for_each(|place| citations::check(&mut review, &place.workspace));
        review.reviewer = Some(record.name.clone());
        Ok(outcome(record.review.insert(review))?)
    }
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
    write_page(store, run);
    hand_over(store, run)
}

fn write_page(store: &Store, run: &mut Run) {
    let path = store.dir(run.name()).review();
    let Some(page) = run.record.review.as_ref().map(|review| markdown::render(run, review)) else {
        return drop(fs::remove_file(path));
    };
    let written = files::write_atomic(&path, page.as_bytes()).inspect_err(|error| run.record.warn(&error.message));
    run.record.review.iter_mut().for_each(|review| review.file = written.is_ok().then(|| path.clone()));
}

/// A run that is still at work takes its judge's verdict itself.
fn hand_over(store: &Store, judge: &Run) -> Result<()> {
    let turn = judge.spec.review.as_ref().and_then(|it| it.judged_turn).filter(|_| judge.progress.accepted.is_empty());
    let (Some(turn), Some(name), Some(review)) = (turn, &judge.record.parent, &judge.record.review) else {
        return Ok(());
    };
    let is_as_judged = |judged: &Run| judged.record.is_finished() && judged.record.turn == turn;
    let Some(mut judged) = store.find(name)?.filter(is_as_judged) else { return Ok(()) };
    // A judge that failed takes nothing from what is known of the same content.
    if review.gate.is_none() && judged.record.review.as_ref().is_some_and(|old| old.content == review.content) {
        return Ok(());
    }
    judged.record.review = Some(review.clone());
    write_page(store, &mut judged);
    out_dir::write(&mut judged, &store.dir(name));
    store.publish(&judged)
}
