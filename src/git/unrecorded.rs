//! Work in a checkout that its branch lacks although `git status` is clean.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::checkout::Checkout;
use super::command::shown;
use super::{Repo, branch_of};
use crate::model::{Result, text};
use crate::os::files;

impl Checkout {
    /// An ignored file that an edit tool wrote is work. One that a command wrote cannot be told from a build's output.
    pub fn note_edit(&mut self, file: &Path) {
        let file = files::resolve_links(file);
        let inside = file.strip_prefix(&self.git.top).ok().filter(|path| !path.as_os_str().is_empty());
        self.progress.edited.extend(inside.map(shown));
    }

    /// The edited files that git ignores or does not look at.
    pub fn unrecorded(&self) -> Result<Vec<PathBuf>> {
        let edited: Vec<&str> = self.progress.edited.iter().map(String::as_str).collect();
        let mut found = self.git.unwatched_among(&edited)?;
        found.retain(|path| self.progress.edited.contains(&shown(path)));
        Ok(found)
    }

    /// Call it after a commit, with the run's changed files and the checkout's submodules.
    pub fn find_unrecorded(&mut self, changed: &[String], submodules: &[PathBuf]) -> Result<()> {
        self.progress.edited.extend(self.progress.copied_files.take_changed(&self.git.top));
        let recorded: HashSet<&String> = changed.iter().collect();
        self.progress.edited.retain(|path| !recorded.contains(path));
        self.progress.edited = self.unrecorded()?.iter().map(|path| shown(path)).collect();
        let is_dead_link = |path: &&String| {
            Repo::at(&self.git.top.join(path)).is_some() && !submodules.iter().any(|module| module == Path::new(path))
        };
        let links: Vec<String> = changed.iter().filter(is_dead_link).cloned().collect();
        let (branch, edited) = (branch_of(&self.name), Vec::from_iter(&self.progress.edited));
        if !edited.is_empty() {
            let paths = text::some_of(&edited, 5);
            self.warnings.push(format!("{branch} lacks the child's edits to {paths}: ignored by git, or copied"));
        }
        if !links.is_empty() {
            let paths = text::some_of(&links, 5);
            self.warnings
                .push(format!("{branch} has a link in place of the files of {paths}: a repository of its own"));
        }
        self.progress.left_out.extend(links);
        Ok(())
    }
}
