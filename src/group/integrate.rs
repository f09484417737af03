//! Merging a plan's branches onto the group's own, and gating the result as a whole.

use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags};

use super::coordinator::{Coordinator, Outcome, failure_of};
use super::runner::Member;
use crate::git::{self, Diff, Integration, Repo, Site, Tip, Trial};
use crate::model::{Because, Failure, FailureClass, Gate, Phase, Record, Result, Run, Verify, VerifyStatus, text};
use crate::os::{files, wait};
use crate::review::{Material, Terms};
use crate::store::{Filter, load_answer};
use crate::supervisor::client::{self, Watch};
use crate::supervisor::post::Request;
use crate::supervisor::{self, reviewer, sandbox};

const ACROSS_TRACKS: &str = "This change was merged from tracks that worked apart and could not see each other. The \
    answer holds their reports. Check above all that they fit together: names and references across files, imports \
    and interfaces, tests against the behaviour that changed, and regressions or gaps that fell between the tracks.";

impl Coordinator {
    pub(super) fn integrate(&mut self, nodes: &[Member]) -> Result<Outcome> {
        // An earlier coordinator's verifier still reads the merged tree that is about to be made anew.
        let below = Filter { parent: Some(self.group.name()), unfinished: true, ..Filter::default() };
        for verifier in self.context.store.records(below)? {
            self.await_run(&verifier.name)?;
        }
        let (Run { record, spec, .. }, env) = (&mut self.group, &self.context.env);
        let (repo, base) = (Repo::require(&spec.cwd, env, "merging")?, spec.base.clone().unwrap_or_default());
        let branches: Vec<String> = nodes.iter().filter_map(|node| node.record.branch.clone()).collect();
        // What an earlier round merged stays, with any commit that the user has added.
        let own = git::branch_of(&record.name);
        let all: Vec<String> = Tip::find(&repo, &own, env)?.map(|_| own).into_iter().chain(branches.clone()).collect();
        let commit = match git::integrate(&repo, &record.name, &base, &all, env)? {
            Integration::Merged { commit, .. } => commit,
            Integration::Conflict { branch, files } => {
                let reason =
                    format!("{branch} conflicts with the branches before it, in {}", text::some_of(&files, 10));
                return Ok(Err(Failure::new(FailureClass::Scope, reason)));
            }
        };
        let diff = Diff::of_caller(&repo, Some(&format!("{base}..{commit}")), env)?;
        let (changes, allowed) = (record.changes.insert(diff.changes()?), spec.options.allowed_paths()?);
        let outside: Vec<_> = changes.files.iter().filter(|it| !allowed.is_empty() && !allowed.is_match(it)).collect();
        if !outside.is_empty() {
            let reason = format!("it changed {}, outside --allow-paths", text::some_of(&outside, 10));
            return Ok(Err(Failure::new(FailureClass::Scope, reason)));
        }
        if diff.is_empty() {
            record.warn("the members' branches add nothing to the base");
        }
        let dir = self.context.store.dir(&record.name);
        let trial =
            Trial::new(Site { name: &record.name, task: &record.task, run_dir: dir.path(), spec, env }, &commit)?;
        self.note(format!("merged {}", text::some_of(&branches, 20)));
        let outcome = match self.verify(&trial, diff.tree())? {
            Ok(()) if self.stop.is_none() => self.review(&trial.workdir, &diff)?,
            outcome => outcome,
        };
        // A lost verifier is resumed where it worked.
        if self.is_leaving() || outcome.as_ref().is_err_and(|failure| failure.class == FailureClass::Lost) {
            std::mem::forget(trial);
        }
        Ok(outcome)
    }

    /// Returns once it has finished, and passes a stop on to it.
    fn await_run(&mut self, name: &str) -> Result<Record> {
        let mut watch = Watch::new(false);
        watch.add(&self.context.store, name);
        loop {
            let record = supervisor::observe(&self.context.store, name)?;
            if record.is_finished() {
                return Ok(record);
            }
            if let Some(stop) = self.stop.clone() {
                let _ = client::tell(&self.context.store.dir(name), &Request::Stop(stop));
            }
            let (fds, until) = watch.sleep_on();
            self.wait(fds, until);
            watch.changed(&self.context.store);
        }
    }

    fn verify(&mut self, trial: &Trial, tree: &str) -> Result<Outcome> {
        let has_passed = |verify: &Verify| verify.status == VerifyStatus::Pass && verify.tree.as_deref() == Some(tree);
        if self.group.spec.options.verify.is_none() || self.group.record.verify.as_ref().is_some_and(has_passed) {
            return Ok(Ok(()));
        }
        self.group.record.phase = Some(Phase::Verify);
        self.save()?;
        let (group, env, store) = (self.group.clone(), self.context.env.clone(), &self.context.store);
        let (log, state) = (store.dir(group.name()).turn(1).verify_log(), store.root().to_owned());
        let port = sandbox::free_port(|port| store.claim_port(group.name(), port))?;
        let (workdir, roots, output) = (trial.workdir.clone(), vec![trial.top.clone()], log.clone());
        // It runs aside so that callers are served. If the group is stopped, the command dies with this process.
        let (running, done) = UnixStream::pair().or_fail("cannot run --verify")?;
        running.set_nonblocking(true).or_fail("cannot run --verify")?;
        let thread = std::thread::spawn(move || {
            let (_done, site) =
                (done, sandbox::Site { name: group.name(), workdir: &workdir, roots, state: &state, port });
            sandbox::verify_elsewhere(&group.spec, &site, true, &env, &output)
        });
        while wait::is_open(&running) {
            if self.stop.is_some() {
                return Ok(Ok(()));
            }
            self.wait(vec![PollFd::new(&running, PollFlags::IN)], None);
        }
        let verify = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        self.group.record.verify = verify.map(|verify| Verify { tree: Some(tree.to_owned()), ..verify });
        Ok(match self.group.record.verify.as_ref().filter(|verify| verify.status != VerifyStatus::Pass) {
            None => Ok(()),
            Some(Verify { command, .. }) => {
                let (command, said) = (text::one_line(command, 200), files::tail(&log, 300));
                Err(Failure::new(FailureClass::Verify, format!("`{command}` did not pass on the merged work: {said}")))
            }
        })
    }

    fn review(&mut self, workdir: &Path, diff: &Diff) -> Result<Outcome> {
        let Some(judge) = self.group.spec.judge.clone() else { return Ok(Ok(())) };
        self.group.record.phase = Some(Phase::Review);
        self.save()?;
        load_answer(&mut self.group.record);
        let (store, env) = (&self.context.store, &self.context.env);
        let started = reviewer::with_material(store, &self.group, Some(diff), |material| {
            let material = Material { context: ACROSS_TRACKS, ..material };
            reviewer::judge(store, &self.group, &judge, workdir, &material, &Terms::default(), env)
        })?;
        self.note(format!("{} checks the merged work", started.name));
        let verifier = self.await_run(&started.name)?;
        self.group.record.review = verifier.review.clone();
        if verifier.review.as_ref().is_some_and(|review| review.gate == Some(Gate::Pass)) {
            return Ok(Ok(()));
        }
        let failure = failure_of(&verifier);
        Ok(Err(if failure.class == FailureClass::Lost {
            failure
        } else {
            Failure::new(FailureClass::Review, failure.reason)
        }))
    }
}
