//! The branch that work lands on, and the one step that changes the user's files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::Repo;
use super::command::{Git, both, path_of, records, shown};
use super::status::has_no_link_above;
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
        match git.call(&["merge", "-q", "--ff-only"]).args(careful).args([commit]).run_to_the_end(&lock.0) {
            Err(error) if error.is_out_of_space() => Err(error.hint(match self.take_back(commit) {
                Ok(()) => "free some space and collect again; nothing has landed",
                Err(_) => "free some space, and discard what `git status` shows in the run's files: it is half written",
            })),
            merged => merged.map(|()| true),
        }
    }

    /// Git leaves the files half written when it runs out of space. None of them had uncommitted work.
    fn take_back(&self, commit: &str) -> Result<()> {
        let (git, tree) = (&self.git, self.tree()?);
        let changed: HashSet<PathBuf> = git.changed_paths(&tree, commit)?.into_iter().collect();
        let listed = |options: &[&str]| -> Result<Vec<PathBuf>> {
            let paths = git.call(options).bytes()?;
            Ok(records(&paths).map(path_of).filter(|path| changed.contains(path)).collect())
        };
        let has_moved_index = !listed(&["diff-index", "--cached", "--name-only", "-z", &tree])?.is_empty();
        if !has_moved_index && self.in_the_way(commit)?.is_empty() {
            return Ok(());
        }
        // This makes room for the old content. A link above a path leads to files that git has not written.
        for file in changed.iter().map(|path| self.repo.top.join(path)) {
            if has_no_link_above(&file) {
                let _ = fs::remove_file(file);
            }
        }
        if has_moved_index {
            git.call(&["read-tree", "-m", "-i", commit, &tree]).run()?;
        }
        git.call(&["checkout-index", "-f", "-z", "--stdin"])
            .input_paths(listed(&["ls-files", "-z", "--deleted"])?)
            .run()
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
