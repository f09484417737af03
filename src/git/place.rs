//! Checking where a run is to work, before anything is spent.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::command::{Git, both, shown};
use super::copy::{self, Includes};
use super::repo::branch_ref;
use super::status::{Entry, Status};
use super::{Repo, branch_of};
use crate::model::{Because, Env, Error, Result, RunOptions, text};

/// The author of the commit that `--base dirty` makes, by which landing knows to leave its content out.
pub(super) const UNCOMMITTED_EMAIL: &str = "uncommitted@depute.invalid";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// The commit that a checkout starts from.
    pub base: Option<String>,
    pub warnings: Vec<String>,
}

pub fn check_place(options: &RunOptions, cwd: &Path, env: &Env) -> Result<Place> {
    if !options.in_checkout() {
        let given = [("--base", options.base.is_some()), ("--copy", !options.copy.is_empty())];
        return match given.iter().find(|(_, given)| *given) {
            Some((flag, _)) => Err(Error::refused(format!("{flag} applies only to a checkout")).hint("add --worktree")),
            None => Ok(Place::default()),
        };
    }
    let repo = Repo::require(cwd, env, "--worktree")?;
    let git = repo.git(env)?;
    let copies = options.copy.iter().map(|typed| copy::locate(&repo, cwd, typed, env));
    let mut copies = copies.collect::<Result<Vec<_>>>()?;
    let includes = Includes::read(&repo.top)?;
    let ((), status) = both(|| check_branch(&git, options), || git.status_with_ignored())?;

    let mut warnings = Vec::new();
    let base = match (options.base.as_deref(), &status.head) {
        (Some("dirty"), _) => commit_uncommitted(&git, &status)?,
        (Some(revision), _) => git.named_commit(revision)?,
        (None, Some(head)) => head.clone(),
        (None, None) => empty_root(&git)?,
    };
    let is_copied = |entry: &&Entry| entry.is_new() && copies.iter().any(|copy| entry.path.starts_with(copy));
    let paths: Vec<String> = status.entries.iter().filter(|it| !is_copied(it)).map(|it| shown(&it.path)).collect();
    if options.base.as_deref().is_none_or(|base| base == "HEAD") && !paths.is_empty() {
        let paths = text::some_of(&paths, 3);
        warnings.push(format!("the checkout lacks your uncommitted changes ({paths}); --base dirty takes them along"));
    }
    copies.extend(includes.select(&repo.top, &status.ignored));
    if options.verify.is_some() {
        warnings.extend(missing_files(&status.ignored, &copies, options.setup.is_some()));
    }
    Ok(Place { base: Some(base), warnings })
}

fn check_branch(git: &Git, options: &RunOptions) -> Result<()> {
    let wanted = options.name.as_deref().map(branch_ref);
    let found = git.call(&["for-each-ref", "--format=%(refname)", "refs/heads/deput[e]"]).args(&wanted).text()?;
    if found.lines().any(|name| name == "refs/heads/depute") {
        let error = Error::refused("a branch named `depute` keeps git from making branches named depute/NAME");
        return Err(error.hint("git branch -m depute depute-work"));
    }
    match options.name.as_deref().map(branch_of) {
        Some(branch) if !found.is_empty() => Err(Error::refused(format!("the branch {branch} already exists"))
            .hint(format!("another --name, or `git branch -d {branch}` once its work is merged"))),
        _ => Ok(()),
    }
}

/// The start of a repository that has no commit. It is always the same, so that runs can be merged with each other.
fn empty_root(git: &Git) -> Result<String> {
    git.dated("2000-01-01T00:00:00Z").own_commit(&git.tree_of(None)?, &[], "Start the repository\n")
}

fn commit_uncommitted(git: &Git, status: &Status) -> Result<String> {
    let head = status.head.clone().map_or_else(|| empty_root(git), Ok)?;
    if status.entries.is_empty() {
        return Ok(head);
    }
    let scratch = TempDir::new().or_fail("cannot create a temporary directory")?;
    let tree = git.content(status, scratch.path())?.tree;
    // With the date of HEAD, runs that start from the same changes start from the same commit.
    let date = git.call(&["rev-list", "--no-commit-header", "-1", "--format=%cI", &head]).text()?;
    git.dated(&date).signed_as("depute", UNCOMMITTED_EMAIL).commit_tree(
        &tree,
        &[&head],
        "The caller's uncommitted changes\n",
    )
}

/// A warning about ignored files that a verify command is likely to need. `--setup` is trusted to install packages.
fn missing_files(ignored: &[PathBuf], copies: &[PathBuf], has_setup: bool) -> Option<String> {
    let needed = |path: &&PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let packages = matches!(&*name, "node_modules" | ".venv" | "venv" | "vendor");
        name == ".env" || name.starts_with(".env.") || (packages && !has_setup)
    };
    let missing = ignored.iter().filter(needed).filter(|path| !copies.iter().any(|copy| path.starts_with(copy)));
    let missing: Vec<String> = missing.map(|path| shown(path)).collect();
    (!missing.is_empty()).then(|| {
        let paths = text::some_of(&missing, 5);
        format!(
            "the checkout lacks ignored files that --verify may need ({paths}); use --copy, .worktreeinclude or --setup"
        )
    })
}
