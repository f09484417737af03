//! Building the commit that would land a branch on a target. Nothing here moves a ref or touches a file.

use super::command::{Git, both, shown};
use super::merge::Merged;
use super::place::UNCOMMITTED_EMAIL;
use super::{Repo, Target};
use crate::model::{Env, Error, Result};

/// The trailer by which a squash is known later, whatever has been committed on top of it.
const SQUASHED_FROM: &str = "Squashed-from";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Method {
    #[default]
    Merge,
    Squash,
    CherryPick(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Landing {
    /// The target has all of it already.
    Nothing,
    /// `tree` has conflict markers.
    Conflict { files: Vec<String>, tree: String },
    /// A descendant of the target.
    Ready { commit: String, tree: String },
}

/// A branch at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Tip {
    pub branch: String,
    pub commit: String,
}

impl Tip {
    pub fn find(repo: &Repo, branch: &str, env: &Env) -> Result<Option<Self>> {
        let commit = repo.git(env)?.find_commit(&format!("refs/heads/{branch}"))?;
        Ok(commit.map(|commit| Self { branch: branch.to_owned(), commit }))
    }

    pub fn tree(&self, repo: &Repo, env: &Env) -> Result<String> {
        repo.git(env)?.tree_of(Some(&self.commit))
    }
}

/// A branch as a target sees it.
struct Incoming {
    /// The target's content, with parents that make git's merge leave out what must not land again or at all:
    /// earlier squashes, and the uncommitted changes that `--base dirty` started from.
    ours: String,
    /// Whether the branch has no commit that `ours` lacks.
    is_taken: bool,
    holds_uncommitted: bool,
}

impl Target {
    /// `task` is the subject of a squash of several commits.
    pub fn build(&self, tip: &Tip, method: &Method, task: &str) -> Result<Landing> {
        if let Method::CherryPick(revision) = method {
            return self.cherry_pick(tip, revision);
        }
        let incoming = self.incoming(&tip.commit)?;
        if incoming.is_taken {
            return Ok(Landing::Nothing);
        }
        let squash = *method == Method::Squash || incoming.holds_uncommitted;
        let head = self.head.as_deref();
        if !squash && head.map_or(Ok(true), |head| self.git.is_ancestor(head, &tip.commit))? {
            return Ok(Landing::Ready { commit: tip.commit.clone(), tree: self.git.tree_of(Some(&tip.commit))? });
        }
        let merged = self.git.merge_commits(&incoming.ours, &tip.commit)?;
        self.commit(merged, |git, tree| {
            if squash {
                let message = self.squash_message(&incoming, tip, task)?;
                git.commit_for_user(tree, head.as_slice(), &message)
            } else {
                let parents: Vec<&str> = head.into_iter().chain([tip.commit.as_str()]).collect();
                git.commit_for_user(tree, &parents, &format!("Merge branch '{}'\n", tip.branch))
            }
        })
    }

    /// The files that would conflict if the branch landed now, and the user's files that are in its way.
    pub fn simulate(&self, tip: &Tip) -> Result<(Vec<String>, Vec<String>)> {
        let merged = self.git.merge_commits(&self.incoming(&tip.commit)?.ours, &tip.commit)?;
        Ok((names(&merged), self.in_the_way(&merged.tree)?))
    }

    /// The files in which two branches conflict with each other.
    pub fn simulate_pair(&self, one: &Tip, other: &Tip) -> Result<Vec<String>> {
        self.git.merge_commits(&one.commit, &other.commit).map(|merged| names(&merged))
    }

    /// Whether the work up to `commit` is in the target: merged, squashed or picked, by depute or by anyone.
    pub(super) fn has(&self, commit: &str) -> Result<bool> {
        let Incoming { ours, is_taken, .. } = self.incoming(commit)?;
        if is_taken {
            return Ok(true);
        }
        let merged = self.git.merge_commits(&ours, commit)?;
        if merged.conflicts.is_empty() {
            return Ok(merged.tree == self.tree()?);
        }
        // A squash made elsewhere, whose lines have been edited since, still has the same patch.
        let (Some(head), Some(fork)) = (&self.head, self.git.call(&["merge-base", &ours, commit]).answer()?) else {
            return Ok(false);
        };
        let whole = self.git.own_commit(&self.git.tree_of(Some(commit))?, &[&fork], "squash")?;
        Ok(self.git.call(&["cherry", head, &whole, &fork]).text()?.starts_with('-'))
    }

    fn incoming(&self, tip: &str) -> Result<Incoming> {
        let (git, head) = (&self.git, self.head.as_deref());
        let new = || git.call(&["rev-list", "--no-commit-header", "--format=%H %ae", tip]).args(not(head)).text();
        let (new, squashed) = both(new, || self.squashes_since(tip))?;
        let uncommitted = new.lines().filter_map(|line| line.strip_suffix(UNCOMMITTED_EMAIL)).map(str::trim_end);
        let mut parents: Vec<&str> = uncommitted.collect();
        let holds_uncommitted = !parents.is_empty();
        parents.extend(squashed.lines());
        if let Some(head) = head.filter(|_| parents.is_empty() || new.is_empty()) {
            return Ok(Incoming { ours: head.to_owned(), is_taken: new.is_empty(), holds_uncommitted });
        }
        parents.extend(head);
        let ours = git.own_commit(&self.tree()?, &parents, "target")?;
        Ok(Incoming { is_taken: git.is_ancestor(tip, &ours)?, ours, holds_uncommitted })
    }

    /// The tips, one a line, that the target has taken as squashes since `tip` left it.
    fn squashes_since(&self, tip: &str) -> Result<String> {
        let Some(head) = &self.head else { return Ok(String::new()) };
        let format = format!("--format=%(trailers:key={SQUASHED_FROM},valueonly)");
        let named = self.git.call(&["rev-list", "--no-commit-header", &format, head]).args(not(Some(tip))).text()?;
        let is_id = |word: &&str| word.len() == tip.len() && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.git.present(named.lines().filter(is_id))
    }

    fn squash_message(&self, incoming: &Incoming, tip: &Tip, task: &str) -> Result<String> {
        let list = ["rev-list", "--no-commit-header", "--reverse", "--no-merges", "--format=%B%x00", &tip.commit];
        let listed = self.git.call(&list).args(not(Some(&incoming.ours))).text()?;
        let written = |message: &&str| !message.is_empty() && !message.contains(super::checkout::LEFTOVERS);
        let messages: Vec<&str> = listed.split('\0').map(str::trim).filter(written).collect();
        let body = match messages[..] {
            [only] => only.to_owned(),
            _ => messages.iter().fold(task.to_owned(), |body, message| format!("{body}\n\n* {message}")),
        };
        Ok(format!("{body}\n\n{SQUASHED_FROM}: {}\n", tip.commit))
    }

    fn cherry_pick(&self, tip: &Tip, revision: &str) -> Result<Landing> {
        let (git, commit) = (&self.git, self.git.named_commit(revision)?);
        let format = "--format=%P%x00%an%x00%ae%x00%aI%x00%B";
        let about = git.call(&["rev-list", "--no-commit-header", "-1", format, &commit]).text()?;
        let [parent, name, email, date, message] = about.splitn(5, '\0').collect::<Vec<_>>()[..] else {
            return Err(Error::bug(format!("git rev-list printed {about}")));
        };
        let refuse = |why: &str| Error::refused(format!("{revision} {why}")).hint(format!("git log {}", tip.branch));
        if email == UNCOMMITTED_EMAIL || !git.is_ancestor(&commit, &tip.commit)? {
            return Err(refuse(&format!("is not one of the commits of {}", tip.branch)));
        }
        if parent.contains(' ') {
            return Err(refuse("is a merge, which cannot be picked"));
        }
        if self.head.as_ref().map_or(Ok(false), |head| git.is_ancestor(&commit, head))? {
            return Ok(Landing::Nothing);
        }
        let before = git.tree_of(Some(parent).filter(|parent| !parent.is_empty()))?;
        let merged = git.merge_trees(&before, &self.tree()?, &git.tree_of(Some(&commit))?)?;
        self.commit(merged, |git, tree| {
            let author = git.with_env("GIT_AUTHOR_NAME", name).with_env("GIT_AUTHOR_EMAIL", email);
            let parent = self.head.as_deref();
            author.with_env("GIT_AUTHOR_DATE", date).commit_for_user(tree, parent.as_slice(), &format!("{message}\n"))
        })
    }

    fn commit(&self, merged: Merged, make: impl FnOnce(&Git, &str) -> Result<String>) -> Result<Landing> {
        Ok(if !merged.conflicts.is_empty() {
            Landing::Conflict { files: names(&merged), tree: merged.tree }
        } else if merged.tree == self.tree()? {
            Landing::Nothing
        } else {
            Landing::Ready { commit: make(&self.git.as_user(), &merged.tree)?, tree: merged.tree }
        })
    }
}

impl Git {
    /// A commit for the user's own branch, signed if theirs are.
    fn commit_for_user(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let signs = self.call(&["config", "--type=bool", "commit.gpgsign"]).answer()?.is_some_and(|on| on == "true");
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        self.call(&["commit-tree", tree]).args(parents).args(signs.then_some("-S")).input(message).text()
    }
}

fn not(commit: Option<&str>) -> Option<String> {
    commit.map(|commit| format!("^{commit}"))
}

fn names(merged: &Merged) -> Vec<String> {
    merged.conflicts.iter().map(|path| shown(path)).collect()
}
