//! All that comes before a turn: upstream runs, a slot, the workspace and `--setup`.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Instant;

use jiff::Timestamp;

use super::client::Watch;
use super::sandbox::{self, Sandbox};
use super::{Place, Supervisor, observe, queue};
use crate::git::{Site, Workspace};
use crate::model::{
    Access, Changes, Failure, FailureClass, Phase, Queue, Record, Result, Span, Stage, Status, VerifyStatus, text,
};
use crate::os::confine::Confinement;
use crate::os::process::{self, TOKEN_VARIABLE};
use crate::os::{files, wait};
use crate::store::overlap;

/// Which of the run's own shell commands is meant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Script {
    Setup,
    Verify,
}

impl Supervisor {
    pub(super) fn await_upstream(&mut self) -> Result<(), Failure> {
        if self.run.progress.prepared {
            return Ok(());
        }
        let upstream = self.run.spec.options.after.clone();
        self.await_runs(&upstream, |record| match record.status {
            Status::Ok => Ok(()),
            _ => Err(Failure::new(FailureClass::Dependency, format!("`{}` ended as {}", record.name, record.state()))),
        })?;
        self.take_from_upstream()
    }

    /// Waits until all of these runs have finished, and shows each to `finished` as it does.
    pub(super) fn await_runs(
        &mut self,
        names: &[String],
        mut finished: impl FnMut(Record) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (mut watch, mut left) = (Watch::new(false), names.len());
        names.iter().for_each(|name| watch.add(&self.store, name));
        let mut changed = names.to_vec();
        loop {
            for name in changed {
                let record = observe(&self.store, &name);
                let record = record.map_err(|error| Failure::new(FailureClass::Dependency, error.message))?;
                if record.is_finished() {
                    watch.remove(&name);
                    left -= 1;
                    finished(record)?;
                }
            }
            if left == 0 {
                return Ok(());
            }
            self.pump(Some(&watch), None)?;
            changed = watch.changed(&self.store);
        }
    }

    pub(super) fn await_slot(&mut self) -> Result<(), Failure> {
        let will_spend = self.run.progress.stage != Stage::Answered;
        loop {
            if will_spend {
                self.may_spend()?;
            }
            let back_off = self.run.progress.not_before.filter(|at| *at > Timestamp::now());
            if back_off.is_none() {
                let admitted = self.ask_for_slot();
                if self.or_stop(admitted)? {
                    break;
                }
                self.avoid_pause()?;
                queue::stand_for_keeper(&self.store, self.dir.clone());
            }
            let record = &mut self.run.record;
            record.queue = back_off.map(|at| Queue { reason: format!("it retries at {at:.0}"), position: None });
            (record.status, record.phase, record.ends_by) = (Status::Queued, None, self.run.progress.deadline);
            self.pump(None, back_off.map(wait::instant_of))?;
        }
        let record = &mut self.run.record;
        (record.status, record.queue) = (Status::Running, None);
        record.started_at.get_or_insert_with(Timestamp::now);
        Ok(())
    }

    fn ask_for_slot(&self) -> Result<bool> {
        if let Some(holds) = self.store.holds_slot(self.run.name())? {
            return Ok(holds);
        }
        queue::change(&self.store, || self.store.enqueue(&self.run))?;
        self.ask_for_slot()
    }

    /// A run with a fallback does not sit out a pause, unless it is a retry that was asked for.
    fn avoid_pause(&mut self) -> Result<(), Failure> {
        let (spec, pauses) = (&self.run.spec, self.store.pauses().unwrap_or_default());
        let may_switch =
            spec.fallback.is_some() && spec.options.retries.unwrap_or(0) == 0 && !self.run.progress.has_history;
        let account = spec.agent.account_key();
        match pauses.iter().find(|pause| may_switch && pause.engine == spec.agent.engine && pause.account == account) {
            Some(pause) => Err(Failure::new(FailureClass::RateLimit, format!("it is paused: {}", pause.reason))),
            None => Ok(()),
        }
    }

    pub(super) fn prepare(&mut self) -> Result<(), Failure> {
        if self.place.is_some() {
            return Ok(());
        }
        let setup = self.run.spec.options.setup.clone().filter(|_| !self.run.progress.prepared);
        if setup.is_some() || self.run.spec.options.in_checkout() {
            self.run.record.phase = Some(Phase::Setup);
            self.pump(None, Some(Instant::now()))?;
        }
        let place = self.open_place();
        self.place = Some(self.or_stop(place)?);
        if let Some(setup) = setup {
            let log = self.dir.setup_log();
            let exit = self.run_script(Script::Setup, &setup, self.run.spec.options.timeout(), &log)?;
            if !exit.is_some_and(|exit| exit.success()) {
                let how = exit.map_or("passed --timeout".to_owned(), |exit| format!("ended with {exit}"));
                let reason = format!("--setup {how}: {} (all of it is in {})", files::tail(&log, 400), log.display());
                return Err(Failure::new(FailureClass::Dependency, reason));
            }
        }
        let begun = self.place.as_mut().filter(|place| place.measured).map_or(Ok(()), |place| place.workspace.begin());
        self.run.progress.prepared = true;
        self.or_stop(begun)
    }

    pub(super) fn open_place(&mut self) -> Result<Place> {
        let (name, spec) = (&self.run.record.name.clone(), &self.run.spec);
        let mut env = self.env.clone();
        env.set(TOKEN_VARIABLE, &spec.token);
        let task = &self.run.record.task;
        let mut workspace = Workspace::open(Site { name, task, run_dir: self.dir.path(), spec, env: &env })?;
        let (workdir, roots) = (workspace.workdir().to_owned(), workspace.writable());
        let port = sandbox::free_port(|port| self.store.claim_port(name, port))?;
        let site = sandbox::Site { name, workdir: &workdir, roots, state: self.store.root(), port };
        let sandbox = Sandbox::new(spec, &site, &self.env)?;
        let measured = match &sandbox.confinement {
            Confinement::Writable(paths) if spec.access == Access::ReadOnly && !spec.options.in_checkout() => {
                paths.iter().any(|path| site.roots.iter().any(|root| overlap(path, root)))
            }
            _ => true,
        };
        workspace.confine(sandbox.confinement.clone());
        let record = &mut self.run.record;
        if !measured && crate::git::Repo::discover(&workdir, &env)?.is_some() {
            record.changes = Some(Changes::default());
        }
        (record.workdir, record.branch) = (workdir, workspace.branch());
        workspace.take_warnings().iter().for_each(|warning| record.warn(warning));
        Ok(Place { workspace, sandbox, measured, stale: false })
    }

    /// Runs one of the run's shell commands to its end. None if it passed `limit`.
    pub(super) fn run_script(
        &mut self,
        which: Script,
        script: &str,
        limit: Option<Span>,
        log: &Path,
    ) -> Result<Option<ExitStatus>, Failure> {
        let Some(Place { sandbox, .. }) = &self.place else { return Ok(None) };
        let child = sandbox.shell(script, if which == Script::Setup { &sandbox.setup_env } else { &sandbox.env }, log);
        let (child, job) = self.or_stop(child)?;
        let pid = child.id();
        self.children.insert(pid, None);
        self.jobs.extend(job.map(|job| (pid, job)));
        let mut waited = self.await_job(pid, false).map(drop);
        self.run.record.activity = Some(text::one_line(script, 100));
        let until = limit.map(|span| Instant::now() + span.0);
        self.show_ends_by(until);
        while waited.is_ok() && self.exit_of(pid).is_none() && until.is_none_or(|until| Instant::now() < until) {
            waited = self.pump(None, until);
        }
        let exit = self.exit_of(pid);
        if let Some(reason) = self.end_job(pid).filter(|_| exit.is_some()) {
            let class = if which == Script::Setup { FailureClass::Dependency } else { FailureClass::Verify };
            if let Some(verify) = self.run.record.verify.as_mut().filter(|_| which == Script::Verify) {
                verify.status = VerifyStatus::Error;
            }
            waited = waited.and(Err(Failure::new(class, reason)));
        }
        self.children.remove(&pid);
        self.run.record.activity = None;
        // A server that --setup has started is for the child, and lasts until the engine stops.
        if which == Script::Verify || exit.is_none() {
            let is_its = |process: &process::Process| self.link.is_none() || process.session == pid;
            process::sweep(sandbox::GRACE, || self.descendants().into_iter().filter(is_its).collect());
        }
        waited.map(|()| exit)
    }

    pub(super) fn show_ends_by(&mut self, limit: Option<Instant>) {
        let limit = limit.map(|limit| Timestamp::now() + limit.saturating_duration_since(Instant::now()));
        self.run.record.ends_by = self.run.progress.deadline.into_iter().chain(limit).min();
    }
}
