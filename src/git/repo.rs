//! Finding a repository, and the small questions that everything asks of one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::command::{Git, path_of, records};
use crate::model::{Because, Env, Error, Result};

pub(super) const OWN_NAME: &str = "depute";
pub(super) const OWN_EMAIL: &str = "depute@localhost";

/// Files in a git directory that mark an operation which has stopped half way.
const UNFINISHED: &[(&str, &str)] = &[
    ("MERGE_HEAD", "merge"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_LOG", "bisect"),
];

/// The branch that holds a run's work.
pub fn branch_of(name: &str) -> String {
    format!("depute/{name}")
}

pub(super) fn branch_ref(name: &str) -> String {
    format!("refs/heads/{}", branch_of(name))
}

/// A working tree and its git directories, with symbolic links resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Repo {
    pub top: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
}

impl Repo {
    /// The repository that `dir` is in. It starts no process, unless the repository is another user's.
    pub fn discover(dir: &Path, env: &Env) -> Result<Option<Self>> {
        let dir = dir.canonicalize().or_refuse(format_args!("cannot use {}", dir.display()))?;
        let ceilings = env.get_os("GIT_CEILING_DIRECTORIES").into_iter().flat_map(std::env::split_paths);
        let ceilings: Vec<PathBuf> = ceilings.filter_map(|path| path.canonicalize().ok()).collect();
        let mut places = dir.ancestors().take_while(|place| *place == dir || !ceilings.iter().any(|c| c == place));
        let Some(repo) = places.find_map(Self::at) else { return Ok(None) };
        if !fs::metadata(&repo.git_dir).is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw()) {
            // Git decides, by `safe.directory`, whether to trust it.
            repo.git(env)?.call(&["rev-parse"]).run().map_err(|error| Error::refused(error.message))?;
        }
        Ok(Some(repo))
    }

    /// As `discover`, for something that cannot do without one.
    pub fn require(dir: &Path, env: &Env, what: &str) -> Result<Self> {
        Self::discover(dir, env)?.ok_or_else(|| {
            Error::refused(format!("{what} needs a git repository, and {} is not in one", dir.display()))
                .hint("run it in a repository, or `git init`")
        })
    }

    /// The repository whose top level is exactly `top`.
    pub(super) fn at(top: &Path) -> Option<Self> {
        let entry = top.join(".git");
        let git_dir = if entry.is_dir() { entry } else { top.join(pointer(&entry, b"gitdir: ")?) };
        let git_dir = git_dir.canonicalize().ok()?;
        let common_dir = match pointer(&git_dir.join("commondir"), b"") {
            Some(common) => git_dir.join(common).canonicalize().ok()?,
            None => git_dir.clone(),
        };
        let whole = git_dir.join("HEAD").exists() && common_dir.join("objects").is_dir();
        whole.then(|| Self { top: top.to_owned(), git_dir, common_dir })
    }

    pub(super) fn git(&self, env: &Env) -> Result<Git> {
        Git::new(&self.top, env)
    }

    /// The operation that the working tree is in the middle of.
    pub(super) fn unfinished(&self) -> Option<&'static str> {
        UNFINISHED.iter().find(|(file, _)| self.git_dir.join(file).exists()).map(|(_, what)| *what)
    }

    pub(super) fn objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }

    /// Where `dir` is, from the top level.
    pub(super) fn prefix(&self, dir: &Path) -> PathBuf {
        let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        dir.strip_prefix(&self.top).map(Path::to_owned).unwrap_or_default()
    }
}

fn pointer(file: &Path, label: &[u8]) -> Option<PathBuf> {
    Some(path_of(fs::read(file).ok()?.strip_prefix(label)?.trim_ascii_end()))
}

/// `path` below `top`, without the trailing slash that joining an empty path adds.
pub(super) fn below(top: &Path, path: &Path) -> PathBuf {
    top.components().chain(path.components()).collect()
}

impl Git {
    pub(super) fn find_commit(&self, revision: &str) -> Result<Option<String>> {
        self.call(&["rev-parse", "-q", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")]).answer()
    }

    /// The commit that the user named.
    pub(super) fn named_commit(&self, revision: &str) -> Result<String> {
        self.find_commit(revision).ok().flatten().ok_or_else(|| {
            Error::refused(format!("`{revision}` is not a branch, tag or commit in {}", self.top.display()))
                .hint("`git branch --all` lists the branches")
        })
    }

    /// The tree of a commit; with no commit, the empty tree.
    pub(super) fn tree_of(&self, commit: Option<&str>) -> Result<String> {
        match commit {
            Some(commit) => self.call(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).text(),
            None => self.call(&["mktree"]).text(),
        }
    }

    pub(super) fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        Ok(older == newer || self.call(&["merge-base", "--is-ancestor", older, newer]).verdict()?.0)
    }

    /// Those of these commits that the repository has, one a line.
    pub(super) fn present<'a>(&self, ids: impl Iterator<Item = &'a str>) -> Result<String> {
        let ids: String = ids.map(|id| format!("{id}\n")).collect();
        if ids.is_empty() {
            return Ok(ids);
        }
        // `--missing` keeps a partial clone from asking its remote for the others.
        self.call(&["rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin"]).input(ids).text()
    }

    /// The tip of a branch, by its full name, and the working tree that has it checked out.
    pub(super) fn branch_state(&self, branch: &str) -> Result<Option<(String, Option<String>)>> {
        let found = self.call(&["for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", branch]).text()?;
        Ok(found.strip_prefix(branch).and_then(|rest| rest.strip_prefix(' ')).map(|rest| match rest.split_once(' ') {
            Some((tip, place)) => (tip.to_owned(), Some(place.to_owned())),
            None => (rest.to_owned(), None),
        }))
    }

    pub(super) fn count_commits(&self, after: Option<&str>, until: Option<&str>) -> Result<u64> {
        let Some(until) = until.filter(|until| Some(*until) != after) else { return Ok(0) };
        let count = self.call(&["rev-list", "--count", until]).args(after.map(|after| format!("^{after}"))).text()?;
        count.parse().map_err(Error::bug)
    }

    pub(super) fn signed_as(&self, name: &str, email: &str) -> Self {
        let author = self.with_env("GIT_AUTHOR_NAME", name).with_env("GIT_AUTHOR_EMAIL", email);
        author.with_env("GIT_COMMITTER_NAME", name).with_env("GIT_COMMITTER_EMAIL", email)
    }

    pub(super) fn dated(&self, date: &str) -> Self {
        self.with_env("GIT_AUTHOR_DATE", date).with_env("GIT_COMMITTER_DATE", date)
    }

    pub(super) fn commit_tree(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        self.call(&["commit-tree", tree]).args(parents.iter().flat_map(|parent| ["-p", parent])).input(message).text()
    }

    /// A commit that is depute's bookkeeping and nobody's work.
    pub(super) fn own_commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        self.signed_as(OWN_NAME, OWN_EMAIL).commit_tree(tree, parents, message)
    }

    /// The paths of the submodules that are checked out, each before those inside it.
    pub(super) fn submodules(&self) -> Result<Vec<PathBuf>> {
        if !self.top.join(".gitmodules").is_file() {
            return Ok(Vec::new());
        }
        let listed = self.call(&["config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"]);
        let (_, listed) = listed.verdict().unwrap_or_default();
        let mut found = Vec::new();
        for path in records(&listed).filter_map(|record| record.splitn(2, |byte| *byte == b'\n').nth(1).map(path_of)) {
            let top = below(&self.top, &path);
            let inside = top != self.top && top.starts_with(&self.top) && top.canonicalize().is_ok_and(|t| t == top);
            if inside && Repo::at(&top).is_some() && !found.contains(&path) {
                found.push(path.clone());
                found.extend(self.at(&top).submodules()?.iter().map(|inner| path.join(inner)));
            }
        }
        Ok(found)
    }
}
