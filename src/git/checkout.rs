//! A run's private checkout: making it, committing what the child left, and bringing its commits to the parent.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::clone::clone;
use super::command::{Git, both, shown};
use super::copy::{self, Copier, Includes};
use super::repo::{below, branch_ref};
use super::status::{Change, Status};
use super::strays::Strays;
use super::{Diff, Evidence, Repo, Site, branch_of};
use crate::model::{Because, Error, Result, text};
use crate::os::files::{create_private_dir, remove_tree, write_atomic};

/// Git tries every pattern on every new file, so a long list would slow the child down.
const MOST_EXCLUDED_STRAYS: usize = 1000;
/// The trailer on a commit of what a child left uncommitted.
pub(super) const LEFTOVERS: &str = "\n\nDepute-run: ";
const EXCLUDES_HEADING: &str = "# Not the work of the child, as listed by depute:\n";
const EXCLUDES_END: &str = "# End of that list.\n";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    /// The commit that was last brought to the parent.
    pub published: Option<String>,
    /// The parent's common directory, and the caller's subdirectory.
    pub origin: Option<(PathBuf, PathBuf)>,
    /// The caller's HEAD when the latest follow-up began, and the last of its commits that the child has taken in.
    pub upstream: Option<String>,
    pub rebased: Option<String>,
    /// The child's work that the latest commit could not take.
    pub left_out: Vec<String>,
    /// Files that edit tools wrote, until they are known to be on the branch.
    pub edited: BTreeSet<String>,
    begun: bool,
    copied: Vec<String>,
    /// The files that were copied by name, as the child got them.
    pub copied_files: Strays,
    strays: Strays,
}

pub(super) struct Checkout {
    pub name: String,
    pub task: String,
    pub base: String,
    pub repo: Repo,
    pub parent: Git,
    /// Confined, because the child controls the checkout's configuration.
    pub git: Git,
    pub scratch: PathBuf,
    pub progress: Progress,
    pub warnings: Vec<String>,
}

impl Checkout {
    /// Makes the checkout under another name. `install` then gives it its own, so that none is ever seen half made.
    pub fn prepare(&mut self, site: Site) -> Result<()> {
        let draft = self.draft();
        remove_tree(&draft)?;
        let prefix = self.repo.prefix(&site.spec.cwd);
        let ((), (copied, warnings)) =
            both(|| self.start_branch(), || fill(&self.repo, &prefix, &draft, &self.base, site))?;
        self.progress =
            Progress { copied, origin: Some((self.repo.common_dir.clone(), prefix)), ..Progress::default() };
        self.warnings.extend(warnings);
        Ok(())
    }

    pub fn install(&self) -> Result<()> {
        fs::rename(self.draft(), &self.git.top).or_fail(format_args!("cannot create {}", self.git.top.display()))?;
        self.write_excludes()
    }

    fn draft(&self) -> PathBuf {
        self.git.top.with_extension("new")
    }

    pub fn begin(&mut self, after_setup: bool) -> Result<()> {
        if std::mem::replace(&mut self.progress.begun, true) {
            Repo::at(&self.git.top).iter().for_each(|repo| self.drop_stale_locks(repo));
            return self.follow_branch().and_then(|()| self.follow_refs());
        }
        for path in self.progress.copied.iter().map(Path::new).filter(|path| self.git.top.join(path).is_file()) {
            self.progress.copied_files.add(&self.git.top, path);
        }
        if after_setup {
            for (module, git) in self.modules()? {
                for entry in self.status(&module, &git)?.entries {
                    self.progress.strays.add(&self.git.top, &module.join(entry.path));
                }
            }
            self.write_excludes()?;
        }
        Ok(())
    }

    /// Brings work that is only in the checkout to the branch, after the run has ended.
    pub fn catch_up(&mut self) -> Result<()> {
        // What a failed `--setup` left is nobody's work.
        if !self.progress.begun {
            return Ok(());
        }
        self.follow_branch()?;
        let before = self.published().to_owned();
        self.measure()?;
        if self.published() != before {
            self.warnings.push(format!("{} got work that was only in its checkout", branch_of(&self.name)));
        }
        Ok(())
    }

    pub fn measure(&mut self) -> Result<Evidence> {
        self.forget_changed_strays()?;
        self.progress.left_out.clear();
        let mut submodules = Vec::new();
        // Innermost first: a submodule's new commit is a change in the repository around it.
        for (module, git) in self.modules()?.into_iter().rev() {
            self.commit_leftovers(&module, &git)?;
            if git.top != self.git.top {
                self.publish_submodule(&module, &git)?;
                submodules.push(module);
            }
        }
        let ids = self.git.call(&["rev-parse", "HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD"]).text()?;
        let [head, tree, on] = ids.lines().collect::<Vec<_>>()[..] else {
            return Err(Error::bug(format!("git rev-parse printed {ids}")));
        };
        self.check_head(head, on)?;
        self.follow_rebase(head)?;
        let (git, start) = (self.git.clone(), self.start().to_owned());
        let count = || Diff::new(&git, &start, head, git.count_commits(Some(&start), Some(head))?).changes();
        let (changes, ()) = both(count, || self.publish(head))?;
        self.find_unrecorded(&changes.files, &submodules)?;
        let is_whole = self.progress.left_out.is_empty() && self.progress.edited.is_empty();
        Ok(Evidence { changes, tree: tree.to_owned(), is_whole })
    }

    /// Warns if the child has left commits behind by switching branches.
    fn check_head(&mut self, head: &str, on: &str) -> Result<()> {
        let branch = branch_ref(&self.name);
        if on != branch
            && let Some(left) = self.git.find_commit(&branch)?
            && !self.git.is_ancestor(&left, head)?
        {
            self.warnings
                .push(format!("the child moved its HEAD away from {left:.12}, which is not counted as its work"));
        }
        Ok(())
    }

    pub fn content(&mut self) -> Result<String> {
        self.forget_changed_strays()?;
        let mut status = self.status(Path::new(""), &self.git)?;
        status.entries.retain(|entry| entry.change != Change::Nested);
        Ok(self.git.content(&status, &self.scratch)?.tree)
    }

    pub fn verified(&mut self, evidence: &Evidence) -> Result<Vec<String>> {
        self.progress.strays.accept_changes(&self.git.top);
        self.progress.copied_files.accept_changes(&self.git.top);
        let mut changed = Vec::new();
        for (module, git) in self.modules()? {
            let status = self.status(&module, &git)?;
            if git.top == self.git.top && status.head.as_deref() != Some(self.published()) {
                changed.extend(git.changed_paths(&evidence.tree, "HEAD")?);
            }
            for entry in status.entries {
                if self.progress.left_out.contains(&shown(&module.join(&entry.path))) {
                    continue;
                }
                if entry.is_new() {
                    self.progress.strays.add(&self.git.top, &module.join(entry.path));
                } else {
                    changed.push(module.join(entry.path));
                }
            }
        }
        self.write_excludes()?;
        Ok(changed.iter().map(|path| shown(path)).collect())
    }

    /// The checkout against its base, uncommitted work included.
    pub fn diff(&self) -> Result<Diff> {
        let mut strays = self.progress.strays.clone();
        strays.forget_changed(&self.git.top);
        let mut status = self.git.status()?;
        self.drop_foreign(&mut status, Path::new(""), &strays);
        status.entries.retain(|entry| entry.change != Change::Nested);
        let commits = self.git.count_commits(Some(self.start()), status.head.as_deref())?;
        let git = self.git.writing_to(&self.scratch, &[self.git.top.join(".git/objects")])?;
        Ok(Diff::new(&git, &git.tree_of(Some(self.start()))?, &git.content(&status, &self.scratch)?.tree, commits))
    }

    /// The checkout and its submodules, outermost first, each with its path from the top level.
    pub fn modules(&self) -> Result<Vec<(PathBuf, Git)>> {
        let paths = [PathBuf::new()].into_iter().chain(self.git.submodules()?);
        Ok(paths.map(|path| (path.clone(), self.git.at(&below(&self.git.top, &path)))).collect())
    }

    /// The child's uncommitted work in one module.
    pub fn status(&self, module: &Path, git: &Git) -> Result<Status> {
        let mut status = git.status()?;
        self.drop_foreign(&mut status, module, &self.progress.strays);
        Ok(status)
    }

    fn drop_foreign(&self, status: &mut Status, module: &Path, strays: &Strays) {
        let copied = |path: PathBuf| self.progress.copied.iter().any(|copy| path.starts_with(copy));
        status.entries.retain(|e| !(strays.cover(module, e) || e.is_new() && copied(module.join(&e.path))));
    }

    fn commit_leftovers(&mut self, module: &Path, git: &Git) -> Result<()> {
        // Git rereads each file that is as new as the index, in every call, until one may refresh the index.
        let status = self.status(module, &git.with_env("GIT_OPTIONAL_LOCKS", "1"))?;
        let Some(repo) = Repo::at(&git.top).filter(|_| !status.entries.is_empty()) else { return Ok(()) };
        self.drop_stale_locks(&repo);
        if let Some(what) = repo.unfinished() {
            self.warnings.push(format!("the child left a {what} unfinished, so its work may hold conflict markers"));
        }
        // Git would record a repository inside this one as a link that leads nowhere.
        let (nested, files): (Vec<_>, Vec<_>) = status.entries.into_iter().partition(|e| e.change == Change::Nested);
        let mut left_out = git.stage(&files)?;
        left_out.extend(nested.iter().map(|entry| shown(&entry.path)));
        self.progress.left_out.extend(left_out.iter().map(|path| shown(&module.join(path))));
        if !left_out.is_empty() {
            let (paths, branch) = (text::some_of(&left_out, 5), branch_of(&self.name));
            self.warnings.push(format!("{branch} lacks {paths}: unreadable, or a repository of its own"));
        }
        let subject = if self.task.is_empty() { &self.name } else { &self.task };
        let message = format!("{subject}{LEFTOVERS}{}", self.name);
        // It exits with 1 if what was staged comes to no change.
        git.call(&["commit", "-q", "--no-verify", "--no-gpg-sign", "--no-status", "-m", &message]).verdict().map(drop)
    }

    /// Between turns a lock can only be that of a git that was killed. These are the ones that stop a commit.
    fn drop_stale_locks(&self, repo: &Repo) {
        let head = fs::read_to_string(repo.git_dir.join("HEAD")).unwrap_or_default();
        for locked in ["index", "HEAD"].into_iter().chain(head.trim_end().strip_prefix("ref: ")) {
            // The child chose these paths.
            let lock = repo.git_dir.join(format!("{locked}.lock")).canonicalize();
            let _ = lock
                .into_iter()
                .filter(|lock| lock.starts_with(&self.git.top) && lock.extension() == Some("lock".as_ref()))
                .try_for_each(fs::remove_file);
        }
    }

    fn forget_changed_strays(&mut self) -> Result<()> {
        let before = self.progress.strays.paths().len();
        self.progress.strays.forget_changed(&self.git.top);
        if self.progress.strays.paths().len() == before { Ok(()) } else { self.write_excludes() }
    }

    /// Keeps the child's own `git add -A` from taking copies and strays.
    fn write_excludes(&self) -> Result<()> {
        let file = self.git.top.join(".git/info/exclude");
        let present = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
        let Progress { copied, strays, .. } = &self.progress;
        let paths = copied.iter().map(String::as_str).chain(strays.paths().take(MOST_EXCLUDED_STRAYS));
        let patterns: String = paths.filter(|path| !path.contains(['\n', '\r'])).map(exact_pattern).collect();
        let (before, rest) = present.split_once(EXCLUDES_HEADING).unwrap_or((&present, ""));
        if patterns.is_empty() && rest.is_empty() {
            return Ok(());
        }
        let after = rest.split_once(EXCLUDES_END).map_or("", |(_, after)| after);
        write_atomic(
            &file,
            format!("{}\n{EXCLUDES_HEADING}{patterns}{EXCLUDES_END}{after}", before.trim_end_matches('\n')).as_bytes(),
        )
    }
}

fn exact_pattern(path: &str) -> String {
    let escaped = path.chars().flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c]));
    format!("/{}\n", escaped.collect::<String>())
}

/// Makes `top` a checkout of `commit` with the run's copies. Returns the copied paths and warnings.
pub(super) fn fill(
    repo: &Repo,
    prefix: &Path,
    top: &Path,
    commit: &str,
    site: Site,
) -> Result<(Vec<String>, Vec<String>)> {
    create_private_dir(top).or_fail(format_args!("cannot create {}", top.display()))?;
    let git = &repo.git(site.env)?;
    let mut warnings = clone(repo, git, top, &branch_ref(site.name), commit)?;
    let Site { spec, env, .. } = site;
    let typed = spec.options.copy.iter().map(|typed| copy::locate(repo, &below(&repo.top, prefix), typed, env));
    let mut paths = typed.collect::<Result<Vec<_>>>()?;
    let includes = Includes::read(&repo.top)?;
    if !includes.is_empty() {
        paths.extend(includes.select(&repo.top, &git.status_with_ignored()?.ignored));
    }
    let mut copier = Copier::new(&repo.top, top);
    paths.iter().try_for_each(|path| copier.copy(path))?;
    warnings.append(&mut copier.warnings);
    // The caller's directory may hold no tracked file.
    let workdir = top.join(prefix);
    fs::create_dir_all(&workdir).or_fail(format_args!("cannot create {}", workdir.display()))?;
    Ok((copier.created.iter().map(|path| shown(path)).collect(), warnings))
}
