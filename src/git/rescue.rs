//! Finding what only a run's own directory holds, so that the user's repository can keep it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::checkout::Checkout;
use super::command::{Git, path_of, records, shown};
use super::repo::below;
use super::status::{Change, Entry, Status};
use super::{Repo, SnapshotRef};
use crate::model::{Error, Result, text};

/// A commit or tag that the user's repository may lack.
pub(super) struct Holding {
    pub what: String,
    pub id: String,
    pub from: Git,
    pub to: Git,
    /// Commits that `to` has.
    pub known: Vec<String>,
}

impl Holding {
    pub fn preview(&self, run: &str) -> SnapshotRef {
        self.to.snapshot_ref(run, &self.what, &self.id)
    }

    pub fn save(&self, run: &str) -> Result<SnapshotRef> {
        // The only other copy is about to be deleted.
        let to = self.to.with_setting("core.fsync", "loose-object").with_setting("core.fsyncMethod", "batch");
        self.from.send(&to, &[&self.id], &self.known.iter().map(String::as_str).collect::<Vec<_>>())?;
        self.to.save_snapshot(run, &self.what, &self.id)
    }
}

impl Checkout {
    /// Uncommitted work, side branches, tags and stashes, in the checkout and in every repository inside it.
    pub fn holdings(&self) -> Result<Vec<Holding>> {
        let (mut holdings, mut pending, mut seen) = (Vec::new(), vec![PathBuf::new()], HashSet::new());
        while let Some(module) = pending.pop() {
            if seen.insert(module.clone()) {
                let git = self.git.at(&below(&self.git.top, &module));
                let mut status = self.status(&module, &git)?;
                if git.top == self.git.top {
                    status.entries.extend(self.unrecorded()?.iter().map(|path| Entry::unwatched(&git.top, path)));
                }
                pending.extend(git.inner_repositories(&status)?.iter().map(|inner| module.join(inner)));
                holdings.extend(self.held_by(&module, &git, &status)?);
            }
        }
        Ok(holdings)
    }

    fn held_by(&self, module: &Path, git: &Git, status: &Status) -> Result<Vec<Holding>> {
        let mut known: Vec<String> = git.given_ids().into_iter().collect();
        // A worktree that the child added shares the checkout's refs, and has only its HEAD and files to itself.
        let is_linked =
            git.top != self.git.top && Repo::at(&git.top).is_some_and(|r| r.common_dir == self.git.top.join(".git"));
        // A repository that the child made or cloned has no counterpart, so the top level's takes all of it.
        let counterpart = if is_linked { Some(self.repo.clone()) } else { Repo::at(&below(&self.repo.top, module)) };
        let counterpart = counterpart.filter(|_| !known.is_empty());
        let to = counterpart.as_ref().map_or(self.parent.clone(), |repo| self.parent.at(&repo.top));
        let mut tips = if is_linked { Vec::new() } else { git.own_tips()? };
        tips.extend(status.head.clone().map(|head| ("head".to_owned(), head)));
        tips.retain(|(_, id)| !known.contains(id));
        if counterpart.is_some() {
            known.extend(to.find_commit(&super::repo::branch_ref(&self.name))?);
        } else {
            known.clear();
        }
        let elsewhere = git.present(known.iter().map(String::as_str))?;
        let elsewhere: String = elsewhere.lines().map(|id| format!("^{id}\n")).collect();
        let is_cut_off =
            counterpart.is_none() && Repo::at(&git.top).is_some_and(|r| r.common_dir.join("shallow").exists());

        let uncommitted = self.commit_aside(git, status)?.map(|id| ("uncommitted".to_owned(), id));
        let mut holdings: Vec<Holding> = Vec::new();
        for (what, mut id) in uncommitted.into_iter().chain(tips) {
            let new = git.call(&["rev-list", "-1", &id, "--stdin", "--not", "--remotes"]).input(elsewhere.as_str());
            if holdings.iter().any(|held| held.id == id) || new.text()?.is_empty() {
                continue;
            }
            if is_cut_off {
                id = git.own_commit(&git.tree_of(Some(&id))?, &[], "The content of a shallow clone\n")?;
            }
            let place = shown(module).replace(|c: char| !c.is_alphanumeric(), "-");
            let what = if place.is_empty() { what } else { format!("{place}/{what}") };
            holdings.push(Holding { what, id, from: git.clone(), to: to.clone(), known: known.clone() });
        }
        Ok(holdings)
    }

    /// A commit of the uncommitted work, on no branch.
    fn commit_aside(&self, git: &Git, status: &Status) -> Result<Option<String>> {
        let mut status = status.clone();
        status.entries.retain(|entry| entry.change != Change::Nested);
        if status.entries.is_empty() {
            return Ok(None);
        }
        let content = git.content(&status, &self.scratch)?;
        if !content.left_out.is_empty() {
            let (paths, top) = (text::some_of(&content.left_out, 5), git.top.display());
            return Err(Error::refused(format!("cannot read {paths} in {top}")).hint("make it readable, or delete it"));
        }
        let head = status.head.as_deref();
        if content.tree == git.tree_of(head)? {
            return Ok(None);
        }
        git.own_commit(&content.tree, head.as_slice(), &format!("What {} left uncommitted\n", self.name)).map(Some)
    }
}

impl Git {
    /// Each ref and stash, with a name for it.
    fn own_tips(&self) -> Result<Vec<(String, String)>> {
        let listed = self.call(&["for-each-ref", "--format=%(refname:lstrip=1) %(objectname)"]).text()?;
        let mut tips = Vec::new();
        for (name, id) in listed.lines().filter_map(|line| line.split_once(' ')) {
            if name == "stash" {
                let stashes = self.call(&["rev-list", "--walk-reflogs", "refs/stash"]).text()?;
                tips.extend(stashes.lines().enumerate().map(|(n, id)| (format!("stash-{n}"), id.to_owned())));
            } else if !name.starts_with("remotes/") {
                tips.push((name.to_owned(), id.to_owned()));
            }
        }
        Ok(tips)
    }

    /// Submodules, linked worktrees, and repositories that are simply in the working tree.
    fn inner_repositories(&self, status: &Status) -> Result<Vec<PathBuf>> {
        let index = self.call(&["ls-files", "--stage", "-z"]).bytes()?;
        let links = records(&index).filter(|record| record.starts_with(b"160000 "));
        let links = links.filter_map(|record| record.splitn(2, |byte| *byte == b'\t').nth(1).map(path_of));
        let untracked = status.entries.iter().filter(|entry| entry.change == Change::Nested);
        let mut inner: Vec<PathBuf> = links.chain(untracked.map(|entry| entry.path.clone())).collect();
        let worktrees = self.call(&["worktree", "list", "--porcelain", "-z"]).bytes()?;
        let worktrees = records(&worktrees).filter_map(|record| record.strip_prefix(b"worktree ")).map(path_of);
        inner.extend(worktrees.filter_map(|top| Some(top.strip_prefix(&self.top).ok()?.to_owned())));
        inner.retain(|path| !self.top.join(path).is_symlink() && Repo::at(&self.top.join(path)).is_some());
        Ok(inner)
    }
}
