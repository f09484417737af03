//! The gate of `--judge`: another run reviews the work, and what blocks goes back to the child.

use std::time::{Duration, Instant};

use super::client::{self, Watch};
use super::policy::Setback;
use super::post::Request;
use super::{Supervisor, observe, reviewer, verdict};
use crate::model::{Failure, FailureClass, Gate, Phase, Record, Result, Review, Run, Spec};
use crate::review::{Material, Terms, rounds};

/// How long a run that is ending waits for its judge to stop.
const PATIENCE: Duration = Duration::from_secs(10);

impl Supervisor {
    pub(super) fn judge(&mut self) -> Result<Option<FailureClass>, Setback> {
        let Some(judge) = self.run.spec.judge.clone() else { return Ok(None) };
        self.run.record.phase = Some(Phase::Review);
        self.show_ends_by(None);
        self.pump(None, Some(Instant::now()))?;
        let mut review = match self.start_judge(&judge) {
            Ok(record) => self.await_judge(&record.name)?,
            Err(error) => Review::unreviewed(format!("the judge could not start: {error}")),
        };
        let earlier = self.run.progress.open_review.clone();
        let recurs = earlier.as_ref().is_some_and(|earlier| rounds::recurs(earlier, &review));
        match (earlier, review.gate) {
            (Some(earlier), Some(_)) => rounds::carry_over(&earlier, &mut review),
            (Some(earlier), None) => review.findings = earlier.findings,
            (None, _) => {}
        }
        if recurs {
            self.run.record.warn("a finding came back after it was sent to be fixed, so there was no further round");
        }
        let fix = (review.gate == Some(Gate::Fail) && !recurs).then(|| rounds::revision_request(&review));
        verdict::outcome(self.run.record.review.insert(review)).map_err(|failure| Setback { failure, fix })
    }

    /// Call it as a fix-up opens. What a waiting message asks for is new work, which needs a whole review.
    pub(super) fn open_round(&mut self) {
        let Run { record, progress, .. } = &mut self.run;
        if record.review.is_some() && progress.inbox.is_empty() {
            progress.open_review = record.review.clone();
        }
    }

    fn start_judge(&mut self, judge: &Spec) -> Result<Record> {
        let place = self.place.as_mut().filter(|place| place.measured);
        let diff = place.map(|place| place.workspace.diff()).transpose()?.flatten();
        let Self { store, run, env, .. } = self;
        reviewer::with_material(store, run, diff.as_ref(), |material| {
            let material = Material { earlier: run.progress.open_review.as_ref(), ..material };
            reviewer::judge(store, run, judge, &run.record.workdir, &material, &Terms::default(), env)
        })
    }

    fn await_judge(&mut self, name: &str) -> Result<Review, Failure> {
        let (mut review, mut is_blind) = (None, false);
        self.run.record.activity = Some(format!("waits for its judge, {name}"));
        self.lend_slot(true);
        let waited = self.await_runs(&[name.to_owned()], |record| {
            is_blind = record.warnings.iter().any(|warning| warning == verdict::OPENED_NOTHING);
            review = record.review;
            Ok(())
        });
        self.lend_slot(false);
        self.run.record.activity = None;
        if let Some(stop) = self.stop.clone() {
            self.stop_judge(name, &stop);
            return Err(stop);
        }
        if is_blind {
            self.run.record.warn(verdict::OPENED_NOTHING);
        }
        let why = waited.err().map_or(format!("{name} gave no verdict"), |failure| failure.reason);
        Ok(review.unwrap_or_else(|| Review::unreviewed(why)))
    }

    fn stop_judge(&mut self, name: &str, why: &Failure) {
        let failure = Failure::new(FailureClass::Killed, format!("the run that it judged ended: {}", why.reason));
        let (mut watch, until) = (Watch::new(false), Instant::now() + PATIENCE);
        watch.add(&self.store, name);
        let _ = client::tell(&self.store.dir(name), &Request::Stop(failure));
        while Instant::now() < until && observe(&self.store, name).is_ok_and(|judge| !judge.is_finished()) {
            self.tick(Some(&watch), Some(until));
            watch.changed(&self.store);
        }
    }
}
