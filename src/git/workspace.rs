//! Where one run works, and the evidence of what it changed there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::checkout::{Checkout, Progress};
use super::in_place::{Baseline, InPlace};
use super::repo::below;
use super::{Diff, Repo, branch_of};
use crate::model::{Access, Because, Changes, Env, Error, Result, Spec};
use crate::os::confine::Confinement;
use crate::os::files::{create_private_dir, read_json, sync, write_json};

const CHECKOUT_DIR: &str = "checkout";
const EVIDENCE_DIR: &str = "evidence";
const STATE_FILE: &str = "workspace.json";
const STATE_VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub name: &'a str,
    /// On one line, for a commit's subject.
    pub task: &'a str,
    pub run_dir: &'a Path,
    pub spec: &'a Spec,
    pub env: &'a Env,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub changes: Changes,
    /// The git tree of the content that was measured.
    pub tree: String,
    /// False if a checkout is known to hold work that `tree` lacks.
    pub is_whole: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct State {
    version: u32,
    in_place: Option<Baseline>,
    checkout: Option<Progress>,
}

pub(super) enum Kind {
    OutsideGit,
    InPlace(Repo, Box<InPlace>),
    Checkout(Box<Checkout>),
}

pub struct Workspace {
    pub(super) kind: Kind,
    workdir: PathBuf,
    run_dir: PathBuf,
    has_setup: bool,
    saved: State,
}

/// Where a run with `--worktree` will work. It creates nothing.
pub fn checkout_workdir(run_dir: &Path, repo: &Repo, cwd: &Path) -> PathBuf {
    below(&run_dir.join(CHECKOUT_DIR), &repo.prefix(cwd))
}

impl Site<'_> {
    /// The repository that the run's branch is in, and the caller's subdirectory.
    pub fn origin(&self) -> Result<(Repo, PathBuf)> {
        let Some((common_dir, prefix)) = self.state()?.checkout.and_then(|checkout| checkout.origin) else {
            let repo = Repo::require(self.near(), self.env, "a run with --worktree")?;
            let prefix = repo.prefix(&self.spec.cwd);
            return Ok((repo, prefix));
        };
        // If the caller's linked worktree has been removed, the main one serves.
        let mut found =
            Repo::discover(self.near(), self.env)?.into_iter().chain(common_dir.parent().and_then(Repo::at));
        let repo = found.find(|repo| repo.common_dir == common_dir).ok_or_else(|| {
            let checkout = self.run_dir.join(CHECKOUT_DIR);
            Error::refused(format!("the repository of `{}`, {}, is gone", self.name, common_dir.display()))
                .hint(format!("move it back, or take what you need from {} and delete that", checkout.display()))
        })?;
        Ok((repo, prefix))
    }

    /// The caller's subdirectory may be gone, after a switch of branches or by the child's hand.
    fn near(&self) -> &Path {
        self.spec.cwd.ancestors().find(|dir| dir.is_dir()).unwrap_or(&self.spec.cwd)
    }

    fn state(&self) -> Result<State> {
        let file = self.run_dir.join(STATE_FILE);
        let saved =
            if file.exists() { read_json(&file)? } else { State { version: STATE_VERSION, ..State::default() } };
        if saved.version != STATE_VERSION {
            return Err(Error::refused(format!("{} is from another version of depute", file.display())).hint("upgrade"));
        }
        Ok(saved)
    }
}

impl Workspace {
    /// The run's workspace. The first call for a run with `--worktree` makes its checkout.
    pub fn open(site: Site) -> Result<Self> {
        let mut workspace = Self::load(site)?;
        if let Kind::Checkout(checkout) = &mut workspace.kind
            && !checkout.git.top.exists()
        {
            if checkout.progress.published.is_some() {
                let gone = Error::failed(format!("the checkout {} has been deleted", checkout.git.top.display()));
                return Err(gone.hint(format!("start a new run with --worktree --base {}", branch_of(site.name))));
            }
            checkout.prepare(site)?;
            workspace.save()?;
            if let Kind::Checkout(checkout) = &workspace.kind {
                checkout.install()?;
            }
        }
        Ok(workspace)
    }

    /// The workspace as it is, for a command that only looks: it makes no checkout.
    pub fn load(site: Site) -> Result<Self> {
        let Site { name, task, run_dir, spec, env } = site;
        let saved = site.state()?;
        let real_dir = create_private_dir(run_dir).and_then(|()| run_dir.canonicalize());
        let real_dir = real_dir.or_fail(format_args!("cannot use {}", run_dir.display()))?;
        let evidence = real_dir.join(EVIDENCE_DIR);
        let mut workdir = spec.cwd.clone();
        let kind = if spec.options.in_checkout() {
            let (repo, prefix) = site.origin()?;
            workdir = below(&run_dir.join(CHECKOUT_DIR), &prefix);
            let parent = repo.git(env)?;
            Kind::Checkout(Box::new(Checkout {
                name: name.to_owned(),
                task: task.to_owned(),
                base: spec.base.clone().ok_or_else(|| Error::bug("a run with a checkout has no base"))?,
                git: parent.at(&real_dir.join(CHECKOUT_DIR)),
                repo,
                parent,
                scratch: evidence,
                progress: saved.checkout.clone().unwrap_or_default(),
                warnings: Vec::new(),
            }))
        } else if let Some(repo) = Repo::discover(site.near(), env)? {
            let mut git = repo.git(env)?;
            if spec.access == Access::ReadOnly {
                // LFS stores each file that git reads through it, and here it may not write the repository.
                git = git.with_setting("lfs.storage", evidence.join("lfs"));
            }
            let in_place = InPlace::new(&repo, git, &evidence, saved.in_place.clone());
            Kind::InPlace(repo, Box::new(in_place))
        } else {
            Kind::OutsideGit
        };
        Ok(Self { kind, workdir, run_dir: real_dir, has_setup: spec.options.setup.is_some(), saved })
    }

    /// Whether the run has a checkout on disk.
    pub fn has_checkout(run_dir: &Path) -> bool {
        run_dir.join(CHECKOUT_DIR).exists()
    }

    /// The caller's repository.
    pub fn repo(&self) -> Option<&Repo> {
        match &self.kind {
            Kind::OutsideGit => None,
            Kind::InPlace(repo, _) => Some(repo),
            Kind::Checkout(checkout) => Some(&checkout.repo),
        }
    }

    pub fn workdir(&self) -> &Path {
        &self.workdir
    }

    pub fn branch(&self) -> Option<String> {
        match &self.kind {
            Kind::Checkout(checkout) => Some(branch_of(&checkout.name)),
            _ => None,
        }
    }

    /// What a child with `workspace` access may write here.
    pub fn writable(&self) -> Vec<PathBuf> {
        match &self.kind {
            Kind::OutsideGit => vec![self.workdir.clone()],
            Kind::InPlace(repo, _) => vec![repo.top.clone(), repo.git_dir.clone(), repo.common_dir.clone()],
            Kind::Checkout(checkout) => vec![checkout.git.top.clone()],
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        match &mut self.kind {
            Kind::OutsideGit => Vec::new(),
            Kind::InPlace(_, in_place) => std::mem::take(&mut in_place.warnings),
            Kind::Checkout(checkout) => std::mem::take(&mut checkout.warnings),
        }
    }

    /// Confines depute's own git calls as the child is confined, since the child can configure what they run.
    pub fn confine(&mut self, mut confinement: Confinement) {
        let evidence = self.run_dir.join(EVIDENCE_DIR);
        if let Confinement::Writable(paths) = &mut confinement {
            // If it cannot be made, the first write to it says so.
            let _ = create_private_dir(&evidence);
            paths.extend([evidence, "/dev/null".into()]);
            if let Kind::Checkout(checkout) = &self.kind {
                paths.push(checkout.git.top.clone());
            }
        }
        match &mut self.kind {
            Kind::OutsideGit => {}
            Kind::InPlace(_, in_place) => in_place.git = in_place.git.confined(confinement),
            Kind::Checkout(checkout) => checkout.git = checkout.git.confined(confinement),
        }
    }

    /// Takes the baseline: what is here now is not the child's, unless a lost supervisor's child left it.
    pub fn begin(&mut self) -> Result<()> {
        match &mut self.kind {
            Kind::OutsideGit => {}
            Kind::InPlace(_, in_place) => in_place.begin()?,
            Kind::Checkout(checkout) => checkout.begin(self.has_setup)?,
        }
        self.save()
    }

    /// Notes a file that an edit tool is writing, by its path from the child's directory.
    pub fn note_edit(&mut self, path: &str) {
        if let Kind::Checkout(checkout) = &mut self.kind {
            checkout.note_edit(&self.workdir.join(path));
        }
    }

    /// What the run has changed so far. In a checkout it commits leftovers and moves the run's branch.
    pub fn measure(&mut self) -> Result<Option<Evidence>> {
        let evidence = match &mut self.kind {
            Kind::OutsideGit => return Ok(None),
            Kind::InPlace(_, in_place) => in_place.measure(),
            Kind::Checkout(checkout) => checkout.measure(),
        };
        self.save()?;
        evidence.map(Some)
    }

    /// Brings what a finished run's checkout holds to its branch.
    pub fn catch_up(&mut self) -> Result<()> {
        let Kind::Checkout(checkout) = &mut self.kind else { return Ok(()) };
        let caught_up = checkout.catch_up();
        self.save().and(caught_up)
    }

    /// The tree of the present content. It commits nothing.
    pub fn content(&mut self) -> Result<Option<String>> {
        match &mut self.kind {
            Kind::OutsideGit => Ok(None),
            Kind::InPlace(_, in_place) => in_place.content().map(Some),
            Kind::Checkout(checkout) => checkout.content().map(Some),
        }
    }

    /// Call it after a verify command, passed or not. It returns the measured files that the command changed, and
    /// remembers the new files that it left as not the child's.
    pub fn verified(&mut self, evidence: &Evidence) -> Result<Vec<String>> {
        let changed = match &mut self.kind {
            Kind::OutsideGit => Vec::new(),
            Kind::InPlace(_, in_place) => in_place.verified(evidence)?,
            Kind::Checkout(checkout) => checkout.verified(evidence)?,
        };
        self.save().map(|()| changed)
    }

    /// Call it when the run finishes, after its last `measure`: later edits are the user's.
    pub fn end(&mut self) -> Result<()> {
        if let Kind::InPlace(_, in_place) = &mut self.kind {
            in_place.baseline.iter_mut().for_each(|baseline| baseline.open = false);
        }
        self.save()
    }

    /// The run's exact change; none outside git or before it has begun. It is safe while the run works.
    pub fn diff(&mut self) -> Result<Option<Diff>> {
        match &mut self.kind {
            Kind::InPlace(_, in_place) if in_place.baseline.is_some() => in_place.diff().map(Some),
            Kind::Checkout(checkout) if checkout.git.top.exists() => checkout.diff().map(Some),
            _ => Ok(None),
        }
    }

    /// Refuses if the run's `.git` has been deleted, so that the evidence alone has what was uncommitted before it.
    pub(super) fn check_not_orphaned(&self) -> Result<()> {
        let evidence = self.run_dir.join(EVIDENCE_DIR);
        let had_uncommitted = self.saved.in_place.as_ref().is_some_and(|baseline| !baseline.start.clean);
        if matches!(self.kind, Kind::OutsideGit) && had_uncommitted && self.workdir.exists() && evidence.exists() {
            let (workdir, evidence) = (self.workdir.display(), evidence.display());
            return Err(Error::refused(format!("{workdir} is no longer in a repository")).hint(format!(
                "what was uncommitted there is in git objects in {evidence}; delete that to reap the run"
            )));
        }
        Ok(())
    }

    /// A file as it is in a tree or a commit of the caller's repository, by its path from the top level.
    pub fn file_in(&self, tree: &str, path: &str) -> Option<Vec<u8>> {
        let Kind::InPlace(_, in_place) = &self.kind else { return None };
        in_place.git.call(&["cat-file", "blob", &format!("{tree}:{path}")]).bytes().ok()
    }

    /// Makes the record of the baseline survive a power cut.
    pub fn sync(&self) -> Result<()> {
        let file = self.run_dir.join(STATE_FILE);
        if file.exists() { sync(&file) } else { Ok(()) }
    }

    fn save(&mut self) -> Result<()> {
        let mut state = State { version: STATE_VERSION, ..State::default() };
        match &self.kind {
            Kind::OutsideGit => {}
            Kind::InPlace(_, in_place) => state.in_place = in_place.baseline.clone(),
            Kind::Checkout(checkout) => state.checkout = Some(checkout.progress.clone()),
        }
        if state != self.saved {
            write_json(&self.run_dir.join(STATE_FILE), &state)?;
            self.saved = state;
        }
        Ok(())
    }
}
