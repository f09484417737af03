//! What the landing verbs share: whose work a name stands for, and where it would land.

use super::Context;
use crate::git::{Repo, Site, Tip, Workspace};
use crate::model::{Access, Error, Kind, Result, Run};
use crate::os::confine::{self, Confinement};
use crate::store::RunDir;
use crate::supervisor;

/// A run or a group as it is now, with its directory.
pub(super) struct Work {
    pub run: Run,
    pub dir: RunDir,
}

impl Work {
    pub fn get(context: &Context, name: &str) -> Result<Self> {
        let mut run = context.store.get(name)?;
        if !run.record.is_finished() {
            run.record = supervisor::observe(&context.store, name)?;
        }
        Ok(Self { dir: context.store.dir(run.name()), run })
    }

    /// A run stands for itself. A group stands for its winner, else its own branch, else its members.
    pub fn expand(self, context: &Context) -> Result<Vec<Self>> {
        let record = &self.run.record;
        if let Some(winner) = &record.winner {
            return Self::get(context, winner)?.expand(context);
        }
        if record.kind == Kind::Run || record.branch.is_some() {
            return Ok(vec![self]);
        }
        let mut members = Vec::new();
        for name in &record.members {
            // One that has not begun has no work, and its branch is only a name.
            if context.store.find(name)?.is_some_and(|member| member.record.started_at.is_some()) {
                members.extend(Self::get(context, name)?.expand(context)?);
            }
        }
        if members.iter().any(|member| member.run.record.branch.is_some()) {
            members.retain(|member| member.run.record.branch.is_some());
        }
        Ok(if members.is_empty() { vec![self] } else { members })
    }

    /// The work that these names stand for, in order and each once.
    pub fn named(context: &Context, names: &[String]) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        for name in names {
            for work in Self::get(context, name)?.expand(context)? {
                if all.iter().all(|earlier| earlier.name() != work.name()) {
                    all.push(work);
                }
            }
        }
        Ok(all)
    }

    pub fn name(&self) -> &str {
        self.run.name()
    }

    pub fn site<'a>(&'a self, context: &'a Context) -> Site<'a> {
        Site {
            name: self.name(),
            task: &self.run.record.task,
            run_dir: self.dir.path(),
            spec: &self.run.spec,
            env: &context.env,
        }
    }

    /// Its workspace, in which git is confined as it was for the run.
    pub fn workspace(&self, context: &Context) -> Result<Workspace> {
        let mut workspace = Workspace::load(self.site(context))?;
        if self.run.spec.access != Access::Full && confine::mechanism().is_ok() {
            let own = if self.run.spec.access == Access::Workspace { workspace.writable() } else { Vec::new() };
            workspace.confine(Confinement::Writable(own));
        }
        Ok(workspace)
    }

    /// The caller's working tree if it belongs to the run's repository, else the one that the run was started in.
    pub fn destination(&self, context: &Context) -> Result<Repo> {
        let (origin, _) = self.site(context).origin()?;
        let here = Repo::discover(&context.cwd, &context.env).ok().flatten();
        Ok(here.filter(|here| here.common_dir == origin.common_dir).unwrap_or(origin))
    }

    pub fn branch(&self) -> Result<&str> {
        let name = self.name();
        self.run.record.branch.as_deref().ok_or_else(|| {
            let error = Error::refused(format!("`{name}` has no branch: it ran without --worktree"));
            error.hint(format!("whatever it changed is already in place; depute diff {name} shows that"))
        })
    }

    pub fn tip(&self, repo: &Repo, context: &Context) -> Result<Tip> {
        let branch = self.branch()?;
        Tip::find(repo, branch, &context.env)?.ok_or_else(|| {
            Error::refused(format!("there is no branch {branch} in {}", repo.top.display()))
                .hint(format!("depute status {}", self.name()))
        })
    }
}

/// The one working tree in which all of this work would land.
pub(super) fn common_destination(context: &Context, all: &[Work]) -> Result<Repo> {
    all.iter().try_for_each(|work| work.branch().map(drop))?;
    let (first, rest) = all.split_first().ok_or_else(|| Error::refused("no run was named").hint("depute list"))?;
    let repo = first.destination(context)?;
    for other in rest {
        if other.destination(context)? != repo {
            let error = format!("`{}` and `{}` were started in different working trees", first.name(), other.name());
            return Err(Error::refused(error).hint("name them one at a time"));
        }
    }
    Ok(repo)
}
