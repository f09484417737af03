//! Merging aside: in the object database only, so that a conflict leaves nothing to undo.

use std::path::PathBuf;

use super::command::{Git, path_of, records, shown};
use super::repo::{OWN_EMAIL, OWN_NAME, branch_ref};
use super::{Repo, branch_of};
use crate::model::{Env, Error, Result};

pub(super) struct Merged {
    /// With conflict markers, if there are conflicts.
    pub tree: String,
    pub conflicts: Vec<PathBuf>,
}

impl Git {
    pub(super) fn merge_commits(&self, ours: &str, theirs: &str) -> Result<Merged> {
        let merge = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories"];
        let (clean, output) = self.call(&merge).args([ours, theirs]).verdict()?;
        let mut records = records(&output);
        let tree = records.next().ok_or_else(|| Error::failed(format!("git cannot merge {theirs} into {ours}")))?;
        let mut conflicts: Vec<PathBuf> = records.map(path_of).collect();
        if !clean && conflicts.is_empty() {
            // Some conflicts, such as a directory that was renamed two ways, belong to no file.
            conflicts.push(".".into());
        }
        Ok(Merged { tree: String::from_utf8_lossy(tree).into_owned(), conflicts })
    }

    /// Applies the change from `base` to `theirs` on `ours`. All three are trees.
    pub(super) fn merge_trees(&self, base: &str, ours: &str, theirs: &str) -> Result<Merged> {
        if base == ours || base == theirs {
            return Ok(Merged { tree: if base == ours { theirs } else { ours }.to_owned(), conflicts: Vec::new() });
        }
        // `merge-tree` takes trees only from git 2.45.
        let base = self.own_commit(base, &[], "base")?;
        self.merge_commits(&self.own_commit(ours, &[&base], "ours")?, &self.own_commit(theirs, &[&base], "theirs")?)
    }

    /// A git that commits as the user or, where git knows no user, as depute.
    pub(super) fn as_user(&self) -> Self {
        let known =
            ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"].iter().all(|who| self.call(&["var", who]).run().is_ok());
        if known { self.clone() } else { self.signed_as(OWN_NAME, OWN_EMAIL) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Integration {
    Merged {
        branch: String,
        commit: String,
    },
    /// `branch` conflicts with those before it. No ref has changed.
    Conflict {
        branch: String,
        files: Vec<String>,
    },
}

/// Merges `branches`, in order, onto `base`, and points the branch `depute/NAME` at the result.
pub fn integrate(repo: &Repo, name: &str, base: &str, branches: &[String], env: &Env) -> Result<Integration> {
    let git = repo.git(env)?.as_user();
    let mut commit = git.named_commit(base)?;
    for branch in branches {
        let tip = git.named_commit(branch)?;
        if git.is_ancestor(&commit, &tip)? {
            commit = tip;
        } else if !git.is_ancestor(&tip, &commit)? {
            let Merged { tree, conflicts } = git.merge_commits(&commit, &tip)?;
            if !conflicts.is_empty() {
                let files = conflicts.iter().map(|path| shown(path)).collect();
                return Ok(Integration::Conflict { branch: branch.clone(), files });
            }
            commit = git.commit_tree(&tree, &[&commit, &tip], &format!("Merge branch '{branch}'\n"))?;
        }
    }
    if git.branch_state(&branch_ref(name))?.is_some_and(|(tip, checked_out)| checked_out.is_some() && tip != commit) {
        return Err(Error::refused(format!("{} is checked out", branch_of(name))).hint("git switch to another branch"));
    }
    git.call(&["update-ref", "--create-reflog", "-m", "depute: integrate", &branch_ref(name), &commit]).run()?;
    Ok(Integration::Merged { branch: branch_of(name), commit })
}
