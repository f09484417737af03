//! Landing runs' branches on the caller's.

use std::path::PathBuf;

use serde::Serialize;

use super::Context;
use super::work::{Work, common_destination};
use crate::git::{Landing, LandingLock, Method, Repo, Target, Tip, Trial, Workspace};
use crate::model::{Error, Gate, Kind, Record, Result, Status, Verify, VerifyStatus, text};
use crate::supervisor::{self, sandbox};

#[derive(Clone, Debug, Default)]
pub struct Collect {
    pub method: Method,
    /// Only name the branches.
    pub report_only: bool,
    pub allow_failed: bool,
}

#[derive(Debug, Serialize)]
pub struct Collected {
    /// The branch that the work lands on.
    pub target: String,
    pub directory: PathBuf,
    pub runs: Vec<Landed>,
}

#[derive(Debug, Serialize)]
pub struct Landed {
    pub name: String,
    pub branch: String,
    pub outcome: Outcome,
    /// What the target has moved to.
    pub commit: Option<String>,
    /// The files that stopped it.
    pub files: Vec<String>,
    /// Null unless the verify command ran on the merged tree.
    pub verify: Option<Verify>,
    pub error: Option<Error>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Landed,
    /// The target has all of it already.
    Nothing,
    Reported,
    Conflict,
    VerifyFailed,
    /// See `error`. With nothing landed before it, the whole call fails instead.
    Error,
    /// An earlier run stopped the call.
    NotTried,
}

impl Outcome {
    fn is_ok(self) -> bool {
        matches!(self, Self::Landed | Self::Nothing | Self::Reported)
    }
}

impl Collected {
    pub fn is_ok(&self) -> bool {
        self.runs.iter().all(|run| run.outcome.is_ok())
    }
}

/// Lands the runs in order, until one fails. `tell` hears of the target first, and of each slow step.
pub fn collect(context: &Context, names: &[String], options: &Collect, tell: &dyn Fn(&str)) -> Result<Collected> {
    if !options.report_only {
        names.iter().try_for_each(|name| check_outcome(&Work::get(context, name)?.run.record, options))?;
    }
    let all = Work::named(context, names)?;
    let repo = common_destination(context, &all)?;
    let target = Target::read(&repo, &context.env)?;
    let runs = all.iter().map(|work| Ok(Landed::new(work.name(), work.branch()?))).collect::<Result<_>>()?;
    let mut collected = Collected { target: target.name().to_owned(), directory: repo.top.clone(), runs };
    if options.report_only {
        all.iter().try_for_each(|work| work.tip(&repo, context).map(drop))?;
        collected.runs.iter_mut().for_each(|run| run.outcome = Outcome::Reported);
        return Ok(collected);
    }
    tell(&format!("collecting into {} in {}", target.name(), repo.top.display()));
    if all.len() > 1 && matches!(options.method, Method::CherryPick(_)) {
        return Err(Error::refused("--cherry-pick takes one run").hint("name the run that made the commit"));
    }
    context.authority.check_writes(&repo.top)?;
    all.iter().try_for_each(|work| check_run(context, work, &target, options))?;
    target.check_idle()?;
    check_no_writer(context, &repo)?;

    let lander = Lander { context, lock: LandingLock::wait(&repo)?, target: &target, tell, options };
    let mut has_landed = false;
    for (work, run) in all.iter().zip(&mut collected.runs) {
        match lander.land(work, run) {
            Ok(outcome) => run.outcome = outcome,
            Err(error) if has_landed => (run.outcome, run.error) = (Outcome::Error, Some(error)),
            Err(error) => return Err(error),
        }
        has_landed |= run.outcome == Outcome::Landed;
        if !run.outcome.is_ok() {
            break;
        }
    }
    Ok(collected)
}

fn check_outcome(record: &Record, options: &Collect) -> Result<()> {
    let name = &record.name;
    if record.winner.is_none() {
        record.check_finished()?;
    }
    // Its members are alternatives, which must not all land.
    if record.kind == Kind::BestOf && record.winner.is_none() {
        let error = Error::refused(format!("`{name}` has no winner"));
        return Err(error.hint(format!("depute select {name}, or collect one member by its name")));
    }
    if record.status != Status::Ok && record.winner.is_none() && !options.allow_failed {
        let reason = text::one_line(record.reason.as_deref().unwrap_or_default(), 200);
        let error = Error::refused(format!("`{name}` ended as {}: {reason}", record.state()));
        return Err(error.hint(format!("depute diff {name}, and --allow-failed to land it as it is")));
    }
    Ok(())
}

fn check_run(context: &Context, work: &Work, target: &Target, options: &Collect) -> Result<()> {
    let (name, record) = (work.name(), &work.run.record);
    context.authority.check_control(&context.store, name)?;
    check_outcome(record, options)?;
    if target.branch == record.branch {
        let error = Error::refused(format!("{} is the run's own branch", target.name()));
        return Err(error.hint("git switch to the branch that should get the work"));
    }
    Ok(())
}

/// What lands under a working child would count as its change: against its scope, and in its `diff --undo`.
fn check_no_writer(context: &Context, repo: &Repo) -> Result<()> {
    let is_caller = |name: &String| context.authority.parent.as_ref().is_some_and(|it| it.ancestors.contains(name));
    for (name, dir) in context.store.writers()? {
        if dir != repo.top || is_caller(&name) {
            continue;
        }
        if matches!(supervisor::observe(&context.store, &name)?.status, Status::Running | Status::Blocked) {
            let error = Error::refused(format!("`{name}` is writing in {}", dir.display()));
            return Err(error.hint(format!("depute wait {name}, then collect again")));
        }
    }
    Ok(())
}

impl Landed {
    fn new(name: &str, branch: &str) -> Self {
        let (name, branch, outcome) = (name.to_owned(), branch.to_owned(), Outcome::NotTried);
        Self { name, branch, outcome, commit: None, files: Vec::new(), verify: None, error: None, warnings: Vec::new() }
    }
}

struct Lander<'a> {
    context: &'a Context,
    options: &'a Collect,
    /// As it was announced.
    target: &'a Target,
    lock: LandingLock,
    tell: &'a dyn Fn(&str),
}

impl Lander<'_> {
    fn land(&self, work: &Work, run: &mut Landed) -> Result<Outcome> {
        let repo = &self.target.repo;
        let tip = self.latest_tip(work, repo, run)?;
        match &work.run.record.review {
            Some(review) if review.gate.is_none() => {}
            Some(review) if review.tree() != Some(&tip.tree(repo, &self.context.env)?) => {
                run.warnings.push(format!("{} has changed since its review, which does not cover that", tip.branch));
            }
            Some(review) if review.gate == Some(Gate::Fail) => {
                run.warnings.push(format!("the review of {0} is FAIL; `depute result {0}` shows why", work.name()));
            }
            _ => {}
        }
        loop {
            let target = Target::read(repo, &self.context.env)?;
            if target.branch != self.target.branch {
                let error = format!("{} is no longer checked out in {}", self.target.name(), repo.top.display());
                return Err(Error::refused(error).hint(format!("depute collect {}", work.name())));
            }
            let (commit, tree) = match target.build(&tip, &self.options.method, &work.run.record.task)? {
                Landing::Ready { commit, tree } => (commit, tree),
                Landing::Nothing => return Ok(Outcome::Nothing),
                Landing::Conflict { files, tree } => {
                    // Work that builds on uncommitted changes conflicts only because they are not committed.
                    check_way(work, &target, &tree)?;
                    run.files = files;
                    return Ok(Outcome::Conflict);
                }
            };
            check_way(work, &target, &tree)?;
            run.verify = self.verify(work, &commit, &tree)?;
            match &run.verify {
                Some(verify) if verify.status != VerifyStatus::Pass => return Ok(Outcome::VerifyFailed),
                Some(_) => check_way(work, &target, &tree)?,
                None => {}
            }
            let submodules = target.moved_submodules(&commit)?;
            if target.advance(&commit, &format!("depute collect {}", work.name()), &self.lock)? {
                let stale = |path| format!("the submodule {path} has moved; `git submodule update` checks it out");
                run.warnings.extend(submodules.iter().map(stale));
                run.commit = Some(commit);
                return Ok(Outcome::Landed);
            }
        }
    }

    /// The branch, with what is uncommitted in the checkout, as `diff` shows it. A lost run's last work is there.
    fn latest_tip(&self, work: &Work, repo: &Repo, run: &mut Landed) -> Result<Tip> {
        if Workspace::has_checkout(work.dir.path()) {
            let mut workspace = work.workspace(self.context)?;
            workspace.catch_up()?;
            run.warnings = workspace.take_warnings();
        }
        work.tip(repo, self.context)
    }

    /// Runs the verify command on `commit`, unless it has passed on exactly that content.
    fn verify(&self, work: &Work, commit: &str, tree: &str) -> Result<Option<Verify>> {
        let (context, record, spec) = (self.context, &work.run.record, &work.run.spec);
        let Some(command) = &spec.options.verify else { return Ok(None) };
        let is_settled = match record.verify.as_ref().filter(|verify| verify.status == VerifyStatus::Pass) {
            Some(passed) => passed.tree.as_deref() == Some(tree),
            // The caller has accepted work that does not pass.
            None => record.status != Status::Ok,
        };
        if is_settled {
            return Ok(None);
        }
        (self.tell)(&format!("verifying {} on the merged tree: {}", work.name(), text::one_line(command, 100)));
        let trial = Trial::new(work.site(context), commit)?;
        let site = sandbox::Site {
            name: work.name(),
            workdir: &trial.workdir,
            roots: vec![trial.top.clone()],
            state: context.store.root(),
            port: sandbox::free_port(|port| context.store.claim_port(work.name(), port))?,
        };
        let verify = sandbox::verify_elsewhere(spec, &site, true, &context.env, &work.dir.collect_log())?;
        Ok(verify.map(|verify| Verify { tree: Some(tree.to_owned()), ..verify }))
    }
}

fn check_way(work: &Work, target: &Target, tree: &str) -> Result<()> {
    let files = target.in_the_way(tree)?;
    if files.is_empty() {
        return Ok(());
    }
    let error = format!("`{}` would overwrite your uncommitted work in {}", work.name(), text::some_of(&files, 10));
    Err(Error::refused(error).hint("commit, stash or move it, and collect again"))
}
