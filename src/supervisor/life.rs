//! A run from its start to its result.

use std::collections::HashMap;
use std::io::BufWriter;
use std::time::Duration;

use jiff::Timestamp;

use super::policy::{self, NextTurn, Setback};
use super::post::Post;
use super::turn::Ending;
use super::{Supervisor, prompts, queue, spend};
use crate::model::{
    Env, Event, Failure, FailureClass, Pause, Result, Run, Stage, TurnCause, Verify, VerifyStatus, text,
};
use crate::os::{detach, files};
use crate::store::{Store, load_answer};

/// How long an account is paused after a rate limit that names no reset, and at most.
const USUAL_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 86_400);

/// Carries the run to its end. This is all that a supervisor process does.
pub fn supervise(store: Store, run: Run, post: Post, env: Env) -> Result<()> {
    detach::adopt_orphans();
    let dir = store.dir(run.name());
    let mut supervisor = Supervisor {
        events: BufWriter::new(files::append_lines(&dir.events())?),
        saved: run.clone(),
        store,
        dir,
        env,
        run,
        post,
        uncharged: None,
        must_sync: false,
        synced_turn: 0,
        has_logged: false,
        stop: None,
        gave_up: false,
        emptied: None,
        place: None,
        link: None,
        pane: None,
        turn: None,
        children: HashMap::new(),
        jobs: HashMap::new(),
        relays: Vec::new(),
    };
    if supervisor.run.record.is_finished() {
        supervisor.open_for_attach()?;
    }
    while !supervisor.run.record.is_finished() || (supervisor.run.progress.kept && supervisor.rest()?) {
        let failure = supervisor.live();
        supervisor.conclude(failure.as_ref())?;
    }
    // Whoever waits for the socket or the lock need not wait for this too.
    let Supervisor { store, post, .. } = supervisor;
    drop(post);
    let _the_next_one_will = store.shorten_log();
    Ok(())
}

impl Supervisor {
    fn live(&mut self) -> Option<Failure> {
        self.check_ledgers();
        loop {
            let setback = self.attempt().err();
            let failure = setback.as_ref().map(|setback| setback.failure.clone());
            // A message or a kill that has just come must not be missed.
            self.tick(None, Some(std::time::Instant::now()));
            if self.stop.is_some() {
                let done = setback.is_none() && self.run.progress.inbox.is_empty();
                return self.stop.clone().filter(|_| !done);
            }
            let remembers = self.remembers();
            let Some(next) = policy::decide(&mut self.run, setback.as_ref(), remembers) else { return failure };
            if let Err(spent) = self.may_spend() {
                self.run.record.warn(format!("there was no further turn: {}", spent.reason));
                return failure.or(Some(spent));
            }
            let opened = self.next_turn(&next, failure.as_ref());
            if let Err(failure) = self.or_stop(opened) {
                return Some(failure);
            }
        }
    }

    /// The current turn and its gates. It is also Ok when a message has cut it short.
    fn attempt(&mut self) -> Result<(), Setback> {
        self.reset_gates();
        self.await_upstream()?;
        self.await_slot()?;
        self.prepare()?;
        self.await_first_prompt()?;
        let ending = match self.run.progress.stage {
            Stage::Answered => Ending::Answered,
            _ => self.converse()?,
        };
        match ending {
            Ending::Answered if self.run.progress.inbox.is_empty() => self.pass_gates(),
            Ending::Answered | Ending::Interrupted { .. } => Ok(()),
            Ending::Failed(failure) => {
                if let Err(error) = self.pause_account(&failure).and_then(|()| self.measure()) {
                    self.run.record.warn(error.to_string());
                }
                Err(failure.into())
            }
        }
    }

    /// What the gates said of an earlier turn does not hold for this one.
    fn reset_gates(&mut self) {
        let skipped = |command| Verify { status: VerifyStatus::Skipped, command, output_file: None, tree: None };
        self.run.record.verify = self.run.spec.options.verify.clone().map(skipped);
        self.run.record.review = None;
        load_answer(&mut self.run.record);
    }

    pub(super) fn may_spend(&self) -> Result<(), Failure> {
        let reason = self.emptied.clone().or_else(|| spend::exhausted(&self.run));
        reason.map_or(Ok(()), |reason| Err(Failure::new(FailureClass::Budget, reason)))
    }

    fn remembers(&self) -> bool {
        self.link.is_some() || self.run.record.session_id.is_some()
    }

    fn pause_account(&self, failure: &Failure) -> Result<()> {
        if failure.class != FailureClass::RateLimit {
            return Ok(());
        }
        let (agent, now) = (&self.run.spec.agent, Timestamp::now());
        let until = failure.resets_at.unwrap_or(now + USUAL_PAUSE).min(now + LONGEST_PAUSE);
        let reason = text::one_line(&failure.reason, 300);
        self.store.pause(&Pause { engine: agent.engine, account: agent.account_key(), until, reason })
    }

    fn next_turn(&mut self, next: &NextTurn, failure: Option<&Failure>) -> Result<()> {
        let mut closed = self.run.record.clone();
        closed.finish(failure, Timestamp::now());
        if let Some(failure) = failure.filter(|_| matches!(next.cause, TurnCause::Retry | TurnCause::Fallback)) {
            self.log(Event::Note { text: format!("{}: {}", failure.class, failure.reason) });
            self.stop_engine();
            queue::change(&self.store, || self.store.dequeue(self.run.name()))?;
            self.run.progress.not_before = (!next.delay.is_zero()).then(|| Timestamp::now() + next.delay);
            if next.cause == TurnCause::Fallback {
                self.warn_of_unknown_cost();
                policy::fall_back(&mut self.run, &failure.reason);
                // The sandbox is the old engine's.
                self.place = None;
            }
        }
        if next.cause == TurnCause::Fixup {
            self.open_round();
        }
        std::io::Write::flush(&mut self.events).ok();
        let remembers = self.remembers();
        // This comes first, so that no crash leaves an earlier turn without its result.
        self.dir.turn(closed.turn).close(&closed)?;
        prompts::open_turn_after(closed.failure_class, &mut self.run, &self.dir, next.cause, &next.note, remembers)?;
        self.flush()
    }

    fn warn_of_unknown_cost(&mut self) {
        let Run { record, progress, .. } = &mut self.run;
        let unpriced = std::mem::take(&mut progress.unpriced);
        if unpriced > 0 {
            record
                .warn(format!("the cost leaves out {} with no known cost", text::count(unpriced as usize, "response")));
        }
    }

    fn conclude(&mut self, failure: Option<&Failure>) -> Result<()> {
        let kept = self.keeps_pane();
        if !kept {
            // From here no message is taken: its sender revives the run instead.
            self.stop.get_or_insert(Failure::new(FailureClass::Killed, "it has ended"));
            self.stop_engine();
            self.sweep();
        }
        self.tend_relays();
        if self.place.as_ref().is_some_and(|place| place.stale)
            && let Err(error) = self.measure()
        {
            self.run.record.warn(error.to_string());
        }
        if self.run.record.cost_usd.is_some() {
            self.warn_of_unknown_cost();
        }
        // A lost run's work is not over: `recover` goes on from the same baseline.
        let is_lost = failure.is_some_and(|failure| failure.class == FailureClass::Lost);
        if let Some(Err(error)) = self.place.as_mut().filter(|_| !is_lost).map(|place| place.workspace.end()) {
            self.run.record.warn(error.to_string());
        }
        // Finishing may fail and leave the run lost. Its answer and its spend must be on record by then.
        let owes =
            |this: &Self| this.uncharged.is_some() || this.run.record.answer_file != this.saved.record.answer_file;
        self.insist(|this| this.flush().or_else(|error| if owes(this) { Err(error) } else { Ok(()) }))?;
        self.check_is_mine()?;
        self.run.progress.kept = kept;
        super::finish(&self.store, &mut self.run, failure, Some(&self.env))?;
        self.post.notify(true);
        Ok(())
    }
}
