//! The difference between two trees: its size, its identity and its patch.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Repo;
use super::command::{Git, path_of, records};
use super::in_place::InPlace;
use super::snapshot::Draft;
use crate::model::{Because, Changes, Env, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiffStyle {
    /// For reading: a binary file is only named, and a submodule's own changes are shown.
    Text,
    /// For `git apply`: binary files are included.
    Exact,
    /// A line for each file, to fit this many columns.
    Stat(u16),
}

pub struct Diff {
    git: Git,
    from: String,
    to: String,
    commits: u64,
    /// Holds the objects of an uncommitted change for as long as the diff lives.
    _store: Option<TempDir>,
}

impl Diff {
    pub(super) fn new(git: &Git, from: &str, to: &str, commits: u64) -> Self {
        Self { git: git.clone(), from: from.to_owned(), to: to.to_owned(), commits, _store: None }
    }

    /// The caller's uncommitted change, untracked files included. With `against`, also the commits since the
    /// current branch left that ref; or, if it reads `A..B` or `A...B`, what `git diff` would show for that.
    pub fn of_caller(repo: &Repo, against: Option<&str>, env: &Env) -> Result<Self> {
        let git = repo.git(env)?;
        let commit = |name: &str| git.named_commit(if name.is_empty() { "HEAD" } else { name });
        let fork = |a: String, b: String| Ok::<_, Error>(git.call(&["merge-base", &a, &b]).answer()?.unwrap_or(a));
        if let Some((from, to)) = against.and_then(|range| range.split_once("..")) {
            let (from, to) = match to.strip_prefix('.') {
                Some(to) => (fork(commit(from)?, commit(to)?)?, commit(to)?),
                None => (commit(from)?, commit(to)?),
            };
            let commits = git.count_commits(Some(&from), Some(&to))?;
            return Ok(Self::new(&git, &git.tree_of(Some(&from))?, &git.tree_of(Some(&to))?, commits));
        }
        let from = against.map(|name| fork(commit(name)?, commit("")?)).transpose()?;
        let store = TempDir::new().or_fail("cannot create a temporary directory")?;
        let diff = InPlace::uncommitted(repo, &git, store.path(), from)?;
        Ok(Self { _store: Some(store), ..diff })
    }

    /// The change that undoes this one. `git apply -R` is no substitute: it forgets the modes of deleted files.
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.from == self.to
    }

    /// The tree after the change.
    pub fn tree(&self) -> &str {
        &self.to
    }

    /// The same for two diffs exactly when both of their sides have the same content.
    pub fn id(&self) -> String {
        format!("{}..{}", self.from, self.to)
    }

    /// The caller's uncommitted change, without the new files that `is_foreign` picks by path from the top level.
    pub fn without_new(self, is_foreign: impl Fn(&Path) -> bool) -> Result<Self> {
        let Some(store) = &self._store else { return Ok(self) };
        let added = self.git.call(DIFF).args(["-z", "--name-only", "--diff-filter=A", &self.from, &self.to]).bytes()?;
        let foreign: Vec<PathBuf> = records(&added).map(path_of).filter(|path| is_foreign(path)).collect();
        if foreign.is_empty() {
            return Ok(self);
        }
        let draft = Draft::of_tree(&self.git, store.path(), &self.to)?;
        draft.git.call(&["update-index", "--force-remove", "-z", "--stdin"]).input_paths(foreign).run()?;
        Ok(Self { to: draft.tree()?, ..self })
    }

    /// The part of the change that came after `tree`, which it must not outlive.
    pub fn since(&self, tree: &str) -> Self {
        Self::new(&self.git, tree, &self.to, 0)
    }

    pub fn changes(&self) -> Result<Changes> {
        let mut changes = Changes { commits: self.commits, ..Changes::default() };
        if self.is_empty() {
            return Ok(changes);
        }
        let output = self.git.call(DIFF).args(["-M", "-z", "--numstat", &self.from, &self.to]).bytes()?;
        let mut files = BTreeSet::new();
        let mut records = records(&output).map(String::from_utf8_lossy);
        while let Some(record) = records.next() {
            let mut fields = record.splitn(3, '\t');
            // A binary file has a dash for each count.
            let mut lines = || fields.next().and_then(|count| count.parse::<u64>().ok()).unwrap_or(0);
            changes.insertions += lines();
            changes.deletions += lines();
            match fields.next().filter(|path| !path.is_empty()) {
                Some(path) => files.extend([path.to_owned()]),
                None => files.extend(records.by_ref().take(2).map(String::from)),
            }
        }
        changes.files = files.into_iter().collect();
        Ok(changes)
    }

    pub fn write(&self, style: DiffStyle, out: &mut dyn Write) -> Result<()> {
        let format = match style {
            DiffStyle::Text => "--submodule=diff".to_owned(),
            DiffStyle::Exact => "--binary".to_owned(),
            DiffStyle::Stat(columns) => format!("--stat={columns}"),
        };
        let patch = (style == DiffStyle::Text).then_some("--patch");
        self.git.call(DIFF).args(patch).args(["-M", &format, &self.from, &self.to]).write_to(out)
    }

    /// Writes the patch, for reading, to a file.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.write(DiffStyle::Text, &mut File::create(path).or_fail(format_args!("cannot write {}", path.display()))?)
    }
}

/// Plumbing, so that no setting of the user's or the child's changes the format or runs a program.
const DIFF: &[&str] = &["diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none"];

impl Git {
    pub(super) fn changed_paths(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        if from == to {
            return Ok(Vec::new());
        }
        Ok(records(&self.call(DIFF).args(["-z", "--name-only", from, to]).bytes()?).map(path_of).collect())
    }
}
