//! Evidence for a run in the caller's own working tree: its content before and after, kept beside the run.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::command::{Git, both, shown};
use super::repo::below;
use super::rescue::Holding;
use super::snapshot::Draft;
use super::status::{Change, Entry, Status, is_plain_file};
use super::strays::Strays;
use super::{Diff, Evidence, Repo};
use crate::model::{Error, Result, text};

/// File times come from a clock that can lag by a tick.
const CLOCK_TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub head: Option<String>,
    /// Everything that is not ignored, with each submodule's files in place of its link.
    pub tree: String,
    /// Whether `tree` is simply that of `head`.
    pub clean: bool,
    untracked: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Baseline {
    /// What the child's changes are measured from: the first snapshot, plus the user's edits between turns.
    pub before: String,
    first_head: Option<String>,
    /// The snapshot that the latest supervisor started from.
    pub start: Snapshot,
    started_at: SystemTime,
    ignored: BTreeSet<String>,
    /// Files marked skip-worktree or assume-unchanged, which often hold the user's local settings.
    marked: BTreeSet<String>,
    latest: Snapshot,
    /// Commits made before `start`, and in all.
    earlier_commits: u64,
    commits: u64,
    submodules: Vec<PathBuf>,
    strays: Strays,
    /// Whether the child may have worked since `latest`.
    pub open: bool,
}

pub(super) struct InPlace {
    pub git: Git,
    objects: PathBuf,
    store: PathBuf,
    pub baseline: Option<Baseline>,
    pub warnings: Vec<String>,
}

impl InPlace {
    pub fn new(repo: &Repo, git: Git, store: &Path, baseline: Option<Baseline>) -> Self {
        Self { git, objects: repo.objects(), store: store.to_owned(), baseline, warnings: Vec::new() }
    }

    /// The working tree against `from`, or else against its last commit.
    pub fn uncommitted(repo: &Repo, git: &Git, store: &Path, from: Option<String>) -> Result<Diff> {
        let this = Self::new(repo, git.with_setting("lfs.storage", store.join("lfs")), store, None);
        let git = this.private_git(&git.submodules()?)?;
        let status = git.status()?;
        let mut before = git.tree_of(from.as_deref().or(status.head.as_deref()))?;
        let mut after = git.content(&status, store)?.tree;
        for path in git.submodules()? {
            let module = git.at(&git.top.join(&path));
            let inner = module.status()?;
            let linked = git.call(&["rev-parse", "-q", "--verify", &format!("{before}:{}", shown(&path))]).answer()?;
            let Some(linked) = linked.filter(|id| !inner.entries.is_empty() || inner.head.as_ref() != Some(id)) else {
                continue;
            };
            if let Ok(old) = module.tree_of(Some(&linked)) {
                before = this.graft(&git, &before, &path, &old)?;
                after = this.graft(&git, &after, &path, &module.content(&inner, store)?.tree)?;
            }
        }
        let commits = if from.is_some() { git.count_commits(from.as_deref(), status.head.as_deref())? } else { 0 };
        Ok(Diff::new(&git, &before, &after, commits))
    }

    pub fn begin(&mut self) -> Result<()> {
        if self.baseline.as_ref().is_some_and(|baseline| baseline.open) {
            return Ok(());
        }
        let started_at = SystemTime::now() - CLOCK_TICK;
        let (submodules, mut strays, mut marked) = match &self.baseline {
            Some(earlier) => (earlier.submodules.clone(), earlier.strays.clone(), earlier.marked.clone()),
            None => (self.git.submodules()?, Strays::default(), BTreeSet::new()),
        };
        strays.forget_changed(&self.git.top);
        let git = self.private_git(&submodules)?;
        let mut ignored = BTreeSet::new();
        let start = self.snapshot(&git, &submodules, |git, module| {
            let (mut status, found) = both(|| git.status_with_ignored(), || git.marked_unchanged())?;
            marked.extend(found.iter().map(|path| shown(&module.join(path))));
            status.entries.extend(within(&submodules, module, &marked).map(|path| Entry::unwatched(&git.top, path)));
            ignored.extend(status.ignored.iter().map(|path| shown(&module.join(path))));
            status.entries.retain(|entry| !strays.cover(module, entry));
            Ok(status)
        })?;
        let (before, commits) = match &self.baseline {
            Some(earlier) => (self.with_user_edits(&git, earlier, &start.tree)?, earlier.commits),
            None => (start.tree.clone(), 0),
        };
        let first_head = self.baseline.as_ref().map_or(&start.head, |earlier| &earlier.first_head).clone();
        let (latest, earlier_commits) = (start.clone(), commits);
        self.baseline = Some(Baseline {
            before,
            first_head,
            start,
            started_at,
            ignored,
            marked,
            latest,
            earlier_commits,
            commits,
            submodules,
            strays,
            open: true,
        });
        Ok(())
    }

    pub fn measure(&mut self) -> Result<Evidence> {
        let mut baseline = self.begun()?;
        baseline.strays.forget_changed(&self.git.top);
        baseline.latest = self.look(&mut baseline, false)?;
        // The child may have rewritten history and pruned the commit that it started from.
        let made = self.git.count_commits(baseline.start.head.as_deref(), baseline.latest.head.as_deref());
        baseline.commits = baseline.earlier_commits + made.unwrap_or(0);
        let tree = baseline.latest.tree.clone();
        self.baseline = Some(baseline);
        Ok(Evidence { changes: self.measured()?.changes()?, tree, is_whole: true })
    }

    pub fn content(&mut self) -> Result<String> {
        let mut baseline = self.begun()?;
        baseline.strays.forget_changed(&self.git.top);
        Ok(self.look(&mut baseline, false)?.tree)
    }

    pub fn verified(&mut self, evidence: &Evidence) -> Result<Vec<String>> {
        let mut baseline = self.begun()?;
        baseline.strays.accept_changes(&self.git.top);
        let now = self.look(&mut baseline, true)?;
        let changed = self.private_git(&baseline.submodules)?.changed_paths(&evidence.tree, &now.tree)?;
        self.baseline = Some(baseline);
        Ok(changed.iter().map(|path| shown(path)).collect())
    }

    /// The run's change. While the child may still be working, that is up to this moment.
    pub fn diff(&mut self) -> Result<Diff> {
        let baseline = self.begun()?;
        if !baseline.open {
            return self.measured();
        }
        let now = self.content()?;
        Ok(Diff::new(&self.private_git(&baseline.submodules)?, &baseline.before, &now, baseline.commits))
    }

    /// The content before the run, if the child changed a file that held uncommitted work.
    pub fn overwritten(&mut self, to: &Git) -> Result<Option<Holding>> {
        let Some(Baseline { before, first_head, latest, submodules, open, .. }) = self.baseline.clone() else {
            return Ok(None);
        };
        let git = self.private_git(&submodules)?;
        let after = if open { self.content()? } else { latest.tree };
        if after == before {
            return Ok(None);
        }
        let head = git.present(first_head.as_deref().into_iter())?;
        let head = Some(head.as_str()).filter(|head| !head.is_empty());
        // The snapshot borrows from the repository, so once git has pruned that there is nothing left to restore.
        if head.is_none() && git.call(&["rev-list", "--objects", "--quiet", &before, &after]).run().is_err() {
            return Ok(None);
        }
        let uncommitted: HashSet<PathBuf> = git.changed_paths(&git.tree_of(head)?, &before)?.into_iter().collect();
        if uncommitted.is_empty() || !git.changed_paths(&before, &after)?.iter().any(|path| uncommitted.contains(path))
        {
            return Ok(None);
        }
        let id = git.own_commit(&before, head.as_slice(), "The working tree before the run\n")?;
        let known = head.into_iter().map(str::to_owned).collect();
        Ok(Some(Holding { what: "before".into(), id, from: git, to: to.clone(), known }))
    }

    fn measured(&self) -> Result<Diff> {
        let Baseline { before, latest, commits, submodules, .. } = self.begun()?;
        Ok(Diff::new(&self.private_git(&submodules)?, &before, &latest.tree, commits))
    }

    fn begun(&self) -> Result<Baseline> {
        self.baseline.clone().ok_or_else(|| Error::bug("a run was measured before it began"))
    }

    fn private_git(&self, submodules: &[PathBuf]) -> Result<Git> {
        let inner = submodules.iter().filter_map(|path| Repo::at(&self.git.top.join(path))).map(|repo| repo.objects());
        self.git.writing_to(&self.store, &inner.chain([self.objects.clone()]).collect::<Vec<_>>())
    }

    /// A snapshot to compare with the baseline. With `adopt`, files that are new since the last one become strays.
    fn look(&mut self, baseline: &mut Baseline, adopt: bool) -> Result<Snapshot> {
        let Baseline { start, started_at, ignored, marked, latest, submodules, strays, .. } = baseline;
        let git = self.private_git(submodules)?;
        let top = git.top.clone();
        self.snapshot(&git, submodules, |git, module| {
            let mut status = git.status()?;
            for entry in status.entries.iter().filter(|entry| entry.is_new()) {
                let path = module.join(&entry.path);
                // A change to the ignore rules neither creates the files that it uncovers...
                let uncovered = path.ancestors().any(|place| ignored.contains(&shown(place)))
                    && top.join(&path).symlink_metadata().and_then(|f| f.modified()).is_ok_and(|at| at < *started_at);
                if uncovered || (adopt && !latest.untracked.contains(&shown(&path))) {
                    strays.add(&top, &path);
                }
            }
            status.entries.retain(|entry| !strays.cover(module, entry));
            // ...nor deletes those that it hides.
            let listed: HashSet<PathBuf> = status.entries.iter().map(|entry| entry.path.clone()).collect();
            let hidden = within(submodules, module, &start.untracked).filter(|path| !listed.contains(*path));
            let hidden = hidden.filter(|path| is_plain_file(&git.top.join(path)));
            status.entries.extend(hidden.map(|path| Entry { path: path.to_owned(), change: Change::Untracked }));
            status.entries.extend(within(submodules, module, marked).map(|path| Entry::unwatched(&git.top, path)));
            Ok(status)
        })
    }

    fn snapshot(
        &mut self,
        git: &Git,
        submodules: &[PathBuf],
        mut status_of: impl FnMut(&Git, &Path) -> Result<Status>,
    ) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let present = submodules.iter().filter(|path| Repo::at(&git.top.join(path)).is_some());
        for path in [Path::new("")].into_iter().chain(present.map(PathBuf::as_path)) {
            let module = git.at(&below(&git.top, path));
            let status = status_of(&module, path)?;
            let new = status.entries.iter().filter(|entry| entry.is_new());
            snapshot.untracked.extend(new.map(|entry| shown(&path.join(&entry.path))));
            if module.top == git.top {
                (snapshot.head, snapshot.clean) =
                    (status.head.clone(), submodules.is_empty() && status.entries.is_empty());
                let known = self.baseline.as_ref().map(|baseline| &baseline.latest);
                if let Some(known) = known.filter(|known| known.clean && snapshot.clean && known.head == status.head) {
                    return Ok(known.clone());
                }
            }
            let content = module.content(&status, &self.store)?;
            if status.entries.iter().any(|entry| entry.change == Change::Staged)
                && let Err(error) = module.keep_objects(&self.store, status.head.as_deref(), &content.tree)
            {
                self.warnings.push(format!("no copy of the staged files was kept: {error}"));
            }
            if !content.left_out.is_empty() {
                let paths = text::some_of(&content.left_out, 5);
                self.warnings.push(format!("git cannot record {paths}, so changes there are not measured"));
            }
            snapshot.tree = if module.top == git.top {
                content.tree
            } else {
                self.graft(git, &snapshot.tree, path, &content.tree)?
            };
        }
        Ok(snapshot)
    }

    /// `tree` with `inner` at `path`.
    fn graft(&self, git: &Git, tree: &str, path: &Path, inner: &str) -> Result<String> {
        let draft = Draft::of_tree(git, &self.store, tree)?;
        draft.git.call(&["rm", "-rqf", "--cached", "--ignore-unmatch", "--sparse", "--"]).args([path]).run()?;
        draft.git.call(&["read-tree", &format!("--prefix={}/", shown(path)), inner]).run()?;
        draft.tree()
    }

    /// The baseline with what changed while no child was working. Where that overlaps the child's own lines, the
    /// file stays as it was before the run.
    fn with_user_edits(&self, git: &Git, earlier: &Baseline, now: &str) -> Result<String> {
        let merged = git.merge_trees(&earlier.latest.tree, &earlier.before, now)?;
        if merged.conflicts.is_empty() {
            return Ok(merged.tree);
        }
        let draft = Draft::of_tree(git, &self.store, &merged.tree)?;
        let reset = ["reset", "-q", &earlier.before, "--pathspec-from-file=-", "--pathspec-file-nul"];
        draft.git.call(&reset).input_paths(&merged.conflicts).run()?;
        draft.tree()
    }
}

/// The innermost submodule that holds `path`, or the empty path.
fn owner<'a>(submodules: &'a [PathBuf], path: &Path) -> &'a Path {
    submodules.iter().rfind(|module| path.starts_with(module)).map_or(Path::new(""), PathBuf::as_path)
}

/// Those of `paths` that belong to `module`, from its top level.
fn within<'a>(
    submodules: &'a [PathBuf],
    module: &'a Path,
    paths: &'a BTreeSet<String>,
) -> impl Iterator<Item = &'a Path> {
    let own = paths.iter().map(Path::new).filter(move |path| owner(submodules, path) == module);
    own.filter_map(move |path| path.strip_prefix(module).ok())
}
