//! The one safety gate before a run's files or branch are removed.

use serde::Serialize;

use super::repo::branch_ref;
use super::rescue::Holding;
use super::workspace::Kind;
use super::{Repo, SnapshotRef, Target, Workspace, branch_of};
use crate::model::{Env, Error, Result};

const SHORTEST_TIP: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Deleted: it has no work that another branch lacks.
    Merged,
    /// Deleted on request, and saved as a snapshot.
    Discarded,
    /// Kept.
    Unmerged,
    /// Kept.
    CheckedOut,
    /// Kept: it has just moved, or git holds a lock.
    Busy,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BranchFate {
    pub name: String,
    pub tip: String,
    pub fate: Fate,
}

impl BranchFate {
    pub fn is_kept(&self) -> bool {
        matches!(self.fate, Fate::Unmerged | Fate::CheckedOut | Fate::Busy)
    }
}

/// What removing one run takes. Making it changes no ref and no file of the user's or the child's.
pub struct Release {
    pub branch: Option<BranchFate>,
    run: String,
    target: Option<Target>,
    holdings: Vec<Holding>,
}

impl Release {
    /// For a run that has nothing in any repository.
    pub fn nothing(run: &str) -> Self {
        Self { branch: None, run: run.to_owned(), target: None, holdings: Vec::new() }
    }

    /// For the branch `depute/RUN` alone. `repo` is the working tree that work would have landed in.
    pub fn of_branch(run: &str, base: Option<&str>, repo: &Repo, discard: Option<&str>, env: &Env) -> Result<Self> {
        let target = Target::read(repo, env)?;
        let git = &target.git;
        let Some((tip, checked_out)) = git.branch_state(&branch_ref(run))? else { return Ok(Self::nothing(run)) };
        let name = branch_of(run);
        if let Some(typed) =
            discard.filter(|typed| typed.len() < SHORTEST_TIP || !tip.starts_with(&typed.to_lowercase()))
        {
            let error = Error::refused(format!("--discard {typed} is not the tip of {name}, which is {tip:.12}"));
            return Err(
                error.hint(format!("look at `git log {name}`, then give at least {SHORTEST_TIP} digits of its tip"))
            );
        }
        let on_another_branch = || {
            let others =
                git.call(&["for-each-ref", "--format=%(refname)", "--contains", &tip, "refs/heads/"]).text()?;
            Ok::<_, Error>(others.lines().any(|other| !other.starts_with(&branch_ref(""))))
        };
        let fate = if checked_out.is_some() {
            Fate::CheckedOut
        } else if base == Some(&tip) || target.has(&tip)? || on_another_branch()? {
            Fate::Merged
        } else if discard.is_some() {
            Fate::Discarded
        } else {
            Fate::Unmerged
        };
        Ok(Self { branch: Some(BranchFate { name, tip, fate }), target: Some(target), ..Self::nothing(run) })
    }

    /// Adds what only the run's workspace holds.
    pub fn with_workspace(mut self, workspace: &mut Workspace, env: &Env) -> Result<Self> {
        workspace.check_not_orphaned()?;
        self.holdings = match &mut workspace.kind {
            Kind::Checkout(checkout) if checkout.git.top.exists() => checkout.holdings().map_err(|error| {
                let by_hand =
                    format!("take what you need from {}, delete that, and reap again", checkout.git.top.display());
                Error { hint: error.hint.or(Some(by_hand)), ..error }
            })?,
            Kind::InPlace(repo, in_place) => in_place.overwritten(&repo.git(env)?)?.into_iter().collect(),
            _ => Vec::new(),
        };
        Ok(self)
    }

    /// The refs that `carry_out` would make.
    pub fn preview(&self) -> Vec<SnapshotRef> {
        let discarded = self.discarded().map(|(target, tip)| target.git.snapshot_ref(&self.run, "discarded", tip));
        self.holdings.iter().map(|holding| holding.preview(&self.run)).chain(discarded).collect()
    }

    /// Saves what must be saved, calls `remove` for the run's files, and last deletes the branch, which until then
    /// keeps the objects that the checkout borrows. If it is cut short anywhere, nothing is lost.
    pub fn carry_out(&mut self, remove: impl FnOnce() -> Result<()>) -> Result<Vec<SnapshotRef>> {
        let mut saved = self.holdings.iter().map(|holding| holding.save(&self.run)).collect::<Result<Vec<_>>>()?;
        if let Some((target, tip)) = self.discarded() {
            saved.push(target.git.save_snapshot(&self.run, "discarded", tip)?);
        }
        remove()?;
        if let Some((target, branch)) = self.target.as_ref().zip(self.branch.as_mut().filter(|b| !b.is_kept()))
            && target.git.call(&["update-ref", "-d", &branch_ref(&self.run), &branch.tip]).run().is_err()
        {
            branch.fate = Fate::Busy;
        }
        Ok(saved)
    }

    fn discarded(&self) -> Option<(&Target, &str)> {
        let branch = self.branch.as_ref().filter(|branch| branch.fate == Fate::Discarded)?;
        Some((self.target.as_ref()?, &branch.tip))
    }
}
