//! A throwaway checkout of a merge, in which a run's verify command is tried before the target moves.

use std::path::PathBuf;

use super::Site;
use super::checkout::fill;
use super::repo::below;
use crate::model::{Because, Result};
use crate::os::files::remove_tree;

const TRIAL_DIR: &str = "merged";

pub struct Trial {
    pub top: PathBuf,
    /// The subdirectory that the run worked in.
    pub workdir: PathBuf,
}

impl Trial {
    /// Checks out `commit` as the run's own checkout was made, with the same copied files.
    pub fn new(site: Site, commit: &str) -> Result<Self> {
        let (repo, prefix) = site.origin()?;
        let run_dir = site.run_dir.canonicalize().or_fail(format_args!("cannot use {}", site.run_dir.display()))?;
        let top = run_dir.join(TRIAL_DIR);
        // A collect that was killed leaves one behind.
        remove_tree(&top)?;
        let trial = Self { workdir: below(&top, &prefix), top };
        fill(&repo, &prefix, &trial.top, commit, site)?;
        Ok(trial)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // What is left goes with the run's directory.
        let _ = remove_tree(&self.top);
    }
}
