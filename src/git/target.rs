//! The branch that work lands on, and the one step that changes the user's files.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use super::Repo;
use super::command::{Git, both, shown};
use crate::model::{Because, Env, Error, Result};

/// What a working tree had checked out when this was read.
#[derive(Clone, Debug)]
pub struct Target {
    pub repo: Repo,
    /// None on a detached HEAD.
    pub branch: Option<String>,
    /// None before the first commit.
    pub head: Option<String>,
    pub(super) git: Git,
}

/// The right to land in one working tree. It is a lock on the git directory itself, so it leaves no file behind.
pub struct LandingLock(File);

impl LandingLock {
    pub fn wait(repo: &Repo) -> Result<Self> {
        let dir = File::open(&repo.git_dir).and_then(|dir| dir.lock().map(|()| dir));
        dir.map(Self).or_fail(format_args!("cannot lock {}", repo.git_dir.display()))
    }
}

impl Target {
    pub fn read(repo: &Repo, env: &Env) -> Result<Self> {
        Self::with_git(repo, &repo.git(env)?)
    }

    pub(super) fn with_git(repo: &Repo, git: &Git) -> Result<Self> {
        let (branch, head) = both(|| git.call(&["symbolic-ref", "-q", "HEAD"]).answer(), || git.find_commit("HEAD"))?;
        let branch = branch.map(|name| name.strip_prefix("refs/heads/").unwrap_or(&name).to_owned());
        Ok(Self { repo: repo.clone(), branch, head, git: git.clone() })
    }

    pub fn name(&self) -> &str {
        self.branch.as_deref().unwrap_or("the detached HEAD")
    }

    /// Refuses a working tree that is in the middle of something.
    pub fn check_idle(&self) -> Result<()> {
        match self.repo.unfinished() {
            Some(what) => Err(Error::refused(format!("a {what} is in progress in {}", self.repo.top.display()))
                .hint("finish or abort it first; `git status` says how")),
            None => Ok(()),
        }
    }

    pub(super) fn tree(&self) -> Result<String> {
        self.git.tree_of(self.head.as_deref())
    }

    /// The user's uncommitted and ignored files that moving to `tree` would overwrite.
    pub fn in_the_way(&self, tree: &str) -> Result<Vec<String>> {
        let (changed, status) =
            both(|| self.git.changed_paths(&self.tree()?, tree), || self.git.status_with_ignored())?;
        let uncommitted: HashSet<&Path> = status.entries.iter().map(|entry| entry.path.as_path()).collect();
        let ignored: HashSet<&Path> = status.ignored.iter().map(|path| path.as_path()).collect();
        let holding: HashSet<&Path> = uncommitted.union(&ignored).flat_map(|path| path.ancestors()).collect();
        let blocked = changed.iter().filter(|path| {
            let exists = || self.repo.top.join(path).symlink_metadata().is_ok();
            holding.contains(path.as_path())
                || path.ancestors().any(|place| uncommitted.contains(place) || (ignored.contains(place) && exists()))
        });
        Ok(blocked.map(|path| shown(path)).collect())
    }

    /// Moves the branch, the index and the files forward to `commit`. Returns false, having done nothing, if the
    /// user has committed or switched branches since the target was read.
    pub fn advance(&self, commit: &str, why: &str, lock: &LandingLock) -> Result<bool> {
        let now = Self::with_git(&self.repo, &self.git)?;
        if (&now.branch, &now.head) != (&self.branch, &self.head) {
            return Ok(false);
        }
        self.check_idle()?;
        let mut git = self.git.with_env("GIT_REFLOG_ACTION", why);
        if let Some(branch) = self.branch.as_ref().filter(|branch| !branch.contains('=')) {
            git = git.with_setting(&format!("branch.{branch}.mergeoptions"), "");
        }
        let careful = ["--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures"];
        git.call(&["merge", "-q", "--ff-only"]).args(careful).args([commit]).run_to_the_end(&lock.0)?;
        Ok(true)
    }

    /// The checked-out submodules that `commit` links to other commits.
    pub fn moved_submodules(&self, commit: &str) -> Result<Vec<String>> {
        let mut submodules = self.git.submodules()?;
        if !submodules.is_empty() {
            let changed = self.git.changed_paths(&self.tree()?, commit)?;
            submodules.retain(|path| changed.contains(path));
        }
        Ok(submodules.iter().map(|path| shown(path)).collect())
    }
}
