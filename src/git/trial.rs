//! A throwaway checkout of a merge, in which a run's verify command is tried before the target moves.

use std::path::{Path, PathBuf};

use super::checkout::fill;
use super::repo::below;
use super::workspace::Kind;
use super::{Site, Workspace};
use crate::model::{Error, Result};
use crate::os::files::remove_tree;

const TRIAL_DIR: &str = "merged";

pub struct Trial {
    pub top: PathBuf,
    /// The subdirectory that the run worked in.
    pub workdir: PathBuf,
}

impl Workspace {
    /// Checks out `commit` as the run's own checkout was made, with the same copied files.
    pub fn trial(&self, site: Site, commit: &str) -> Result<Trial> {
        let Kind::Checkout(checkout) = &self.kind else { return Err(Error::bug("a trial of a run with no checkout")) };
        let top = checkout.git.top.with_file_name(TRIAL_DIR);
        let prefix = checkout.progress.origin.as_ref().map_or(Path::new(""), |(_, prefix)| prefix);
        // A collect that was killed leaves one behind.
        remove_tree(&top)?;
        let trial = Trial { workdir: below(&top, prefix), top };
        fill(&checkout.repo, &checkout.parent, &trial.top, commit, site)?;
        Ok(trial)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // What is left goes with the run's directory.
        let _ = remove_tree(&self.top);
    }
}
