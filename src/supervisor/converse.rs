//! Taking one turn with the engine, and stopping the engine.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::link::Link;
use super::tools::Tools;
use super::turn::{Ending, Turn};
use super::{Place, Supervisor};
use crate::model::{Error, Event, Failure, FailureClass, Phase, Result, Stage, text};
use crate::os::{files, process, wait};

/// How long an engine has to end a cancelled turn, and then to save its conversation and exit.
const CANCEL_GRACE: Duration = Duration::from_secs(1);
const EXIT_GRACE: Duration = Duration::from_secs(2);

impl Supervisor {
    /// Afterwards the engine is running only if the run may need it again.
    pub(super) fn converse(&mut self) -> Result<Ending, Failure> {
        let begun = self.begin_turn();
        if let Some(failure) = self.or_stop(begun)? {
            return Ok(Ending::Failed(failure));
        }
        self.await_node();
        let mut ending = self.await_ending();
        if ending == Ending::Answered {
            // From here a crash costs nothing: `recover` goes straight to the gates.
            let kept = self.keep_answer();
            self.or_stop(kept)?;
            (self.run.progress.stage, self.run.progress.has_history) = (Stage::Answered, true);
        }
        let can_resume = self.link.as_ref().is_some_and(|link| link.ready.is_some_and(|(resumable, _)| resumable));
        let can_resume = can_resume && self.run.record.session_id.is_some();
        let keeps_engine = match ending {
            Ending::Answered | Ending::Failed(_) if self.pane_is_idle() => true,
            Ending::Answered => !can_resume || !self.run.progress.inbox.is_empty(),
            Ending::Interrupted { clean } => clean,
            Ending::Failed(_) => false,
        };
        let last_word = if keeps_engine { None } else { self.stop_engine() };
        // An engine that has said why it cannot go on may hang instead of exiting.
        if let (Ending::Failed(failure), Some(cause)) = (&mut ending, last_word)
            && matches!(failure.class, FailureClass::Stall | FailureClass::Timeout)
            && matches!(cause.class, FailureClass::RateLimit | FailureClass::Auth)
            && self.stop.is_none()
        {
            *failure = cause;
        }
        if ending != Ending::Answered {
            let kept = self.keep_answer();
            let _ = self.or_stop(kept);
        }
        self.turn = None;
        Ok(ending)
    }

    /// Returns a failure if the engine could not be started, which a fallback may get past.
    fn begin_turn(&mut self) -> Result<Option<Failure>> {
        if self.link.as_ref().is_some_and(|link| self.exit_of(link.pid).is_some()) {
            self.stop_engine();
        }
        let Place { sandbox, stale, .. } = self.place.as_mut().ok_or_else(|| Error::bug("a turn before its place"))?;
        *stale = true;
        let (dir, now) = (self.dir.turn(self.run.record.turn), Instant::now());
        let prompt = std::fs::read_to_string(dir.prompt());
        let prompt =
            prompt.map_err(|cause| Error::failed(format!("cannot read {}: {cause}", dir.prompt().display())))?;
        let mut turn = Turn::new(prompt, sandbox.is_confined(), now);
        self.run.record.phase = Some(Phase::Starting);
        match &mut self.link {
            Some(link) => {
                link.log_to(&dir)?;
                if let Some((resumable, steerable)) = link.ready {
                    turn.on_event(&mut self.run, Event::Ready { resumable, steerable }, now);
                }
            }
            None => {
                if let Err(error) = self.start_engine() {
                    return Ok(Some(Failure::new(FailureClass::EngineError, error).permanent()));
                }
            }
        }
        self.turn = Some(turn);
        self.show_open_dialog();
        Ok(None)
    }

    pub(super) fn start_engine(&mut self) -> Result<()> {
        let sandbox = &self.place.as_ref().ok_or_else(|| Error::bug("an engine before its place"))?.sandbox;
        let showing = self.showing()?;
        let is_shown = showing.is_some();
        let mut link = Link::start(&self.run, sandbox, &self.dir.turn(self.run.record.turn), showing)?;
        link.write();
        self.children.insert(link.pid, None);
        self.jobs.extend(link.job.take().map(|job| (link.pid, job)));
        self.link = Some(link);
        if is_shown {
            self.note_pane_opened();
        }
        Ok(())
    }

    /// Waits until a launcher has started the engine, and ends the turn if it does not.
    fn await_node(&mut self) {
        let Some(pid) = self.link.as_ref().map(|link| link.pid).filter(|pid| self.jobs.contains_key(pid)) else {
            return;
        };
        let failure = match self.await_job(pid, true) {
            Ok(started) => self.exit_of(pid).map(|exit| match self.on_engine_exit(exit) {
                failure if started => failure,
                failure => Failure::new(FailureClass::EngineError, failure.reason).permanent(),
            }),
            Err(failure) => Some(failure),
        };
        let Some(turn) = &mut self.turn else { return };
        turn.restart_clock(Instant::now());
        failure.into_iter().for_each(|failure| turn.fail(&mut self.run, failure));
    }

    fn await_ending(&mut self) -> Ending {
        let (mut limit, mut tools) = (None, Tools::default());
        while let Some(turn) = &self.turn {
            if let Some(ending) = turn.ending() {
                return ending.clone();
            }
            // A quiet tool is looked at four times before it counts as stalled.
            let stall = self.run.spec.options.stall().filter(|_| turn.runs_a_tool());
            let look_at =
                stall.map(|stall| turn.silent_since().max(tools.seen.unwrap_or(turn.silent_since())) + stall.0 / 4);
            let (wakes_at, times_out_at) = (turn.wakes_at(&self.run), turn.times_out_at(&self.run));
            if limit.replace(times_out_at) != Some(times_out_at) {
                self.show_ends_by(times_out_at);
            }
            let stopped = self.pump(None, wait::earliest([wakes_at, look_at])).err();
            let stopped = stopped.or(self.emptied.clone().map(|reason| Failure::new(FailureClass::Budget, reason)));
            let exit = self.link.as_ref().and_then(|link| self.exit_of(link.pid));
            let crash = exit.map(|exit| self.on_engine_exit(exit));
            let now = Instant::now();
            let is_working = look_at.is_some_and(|at| at <= now) && self.tools_have_worked(&mut tools, now);
            let is_working_there = self.job_has_worked();
            let Some(turn) = &mut self.turn else { break };
            if is_working || (is_working_there && turn.runs_a_tool()) {
                turn.on_activity(now);
            }
            stopped.into_iter().for_each(|failure| turn.fail(&mut self.run, failure));
            crash.into_iter().for_each(|failure| turn.on_exit(&mut self.run, failure));
            turn.on_time(&mut self.run, now);
        }
        Ending::Failed(super::pump::own_failure(Error::bug("there is no turn")))
    }

    fn tools_have_worked(&self, tools: &mut Tools, now: Instant) -> bool {
        let processes = self.descendants();
        let engine = self.link.as_ref().map(|link| link.pid);
        // In a pane the engine has a session of its own, below the bridge.
        let shown = processes.iter().find(|process| self.pane.is_some() && Some(process.parent) == engine);
        let session = shown.map(|process| process.session).or(engine);
        tools.have_worked(processes, engine, session, now)
    }

    /// Takes in the engine's last output, and says why it ended.
    fn on_engine_exit(&mut self, exit: ExitStatus) -> Failure {
        let (cause, stderr) = self.release_engine();
        cause.unwrap_or_else(|| {
            let said = if stderr.is_empty() { String::new() } else { format!(": {}", text::tail(&stderr, 600)) };
            let reason = format!("{} ended before its turn did, with {exit}{said}", self.run.record.engine);
            Failure::new(FailureClass::Crash, reason)
        })
    }

    fn release_engine(&mut self) -> (Option<Failure>, String) {
        let launcher = self.link.as_ref().map(|link| link.pid).and_then(|pid| self.end_job(pid));
        self.sweep();
        let (cause, stderr) = self.link.as_mut().map(Link::exited).unwrap_or_default();
        let last = (cause.or(launcher.map(|reason| Failure::new(FailureClass::Crash, reason))), stderr);
        self.take_events();
        self.link.take().map(|link| self.children.remove(&link.pid));
        self.answer_sender(false);
        self.pane = None;
        last
    }

    /// Ends the engine, gently first, and all that it started. Returns any failure that it reported on its way out.
    pub(super) fn stop_engine(&mut self) -> Option<Failure> {
        let pid = self.link.as_ref()?.pid;
        self.run.record.phase = Some(Phase::Stopping);
        let is_busy = |this: &Self| this.link.as_ref().is_some_and(|link| link.busy);
        self.linger(pid, CANCEL_GRACE, is_busy);
        let is_idle = !is_busy(self) && self.link.as_ref().is_some_and(|link| link.ready.is_some());
        self.link.iter_mut().for_each(Link::close_stdin);
        // With its input closed, an engine that is still busy would finish the turn.
        if !is_idle && self.exit_of(pid).is_none() {
            process::signal_child(pid, Signal::TERM);
        }
        self.linger(pid, if is_idle { EXIT_GRACE } else { CANCEL_GRACE }, |_| true);
        self.release_engine().0
    }

    pub(super) fn linger(&mut self, pid: u32, most: Duration, still: impl Fn(&Self) -> bool) {
        let until = Instant::now() + most;
        while self.exit_of(pid).is_none() && still(self) && Instant::now() < until {
            self.tick(None, Some(until));
        }
    }

    fn keep_answer(&mut self) -> Result<()> {
        let Some(turn) = &mut self.turn else { return Ok(()) };
        let structured = turn.structured.take().filter(|_| self.run.spec.schema.is_some());
        let Some(answer) = structured.as_ref().map(|value| value.to_string()).or(turn.answer.take()) else {
            return Ok(());
        };
        let file = self.dir.turn(self.run.record.turn).answer();
        self.insist(|_| files::write_durable(&file, answer.as_bytes()))?;
        (self.run.record.answer, self.run.record.answer_file) = (Some(answer), Some(file));
        Ok(())
    }
}
