//! Files that `--setup` or `--verify` left. They are not the child's work until the child changes them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::command::shown;
use super::status::{Change, Entry};

/// A file's size and the time of its last change; none if it is missing.
type Stamp = Option<(u64, i64, i64)>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Strays(BTreeMap<String, Stamp>);

impl Strays {
    pub fn add(&mut self, top: &Path, path: &Path) {
        self.0.insert(shown(path), stamp(&top.join(shown(path))));
    }

    /// Whether an entry of the submodule at `module` is a stray. One that has been staged is somebody's work.
    pub fn cover(&self, module: &Path, entry: &Entry) -> bool {
        entry.change != Change::Staged && !self.0.is_empty() && self.0.contains_key(&shown(&module.join(&entry.path)))
    }

    pub fn forget_changed(&mut self, top: &Path) {
        self.take_changed(top);
    }

    pub fn take_changed(&mut self, top: &Path) -> Vec<String> {
        self.0.extract_if(.., |path, noted| *noted != stamp(&top.join(path))).map(|(path, _)| path).collect()
    }

    /// Takes every stray as it is now, after something other than the child has run.
    pub fn accept_changes(&mut self, top: &Path) {
        self.0.iter_mut().for_each(|(path, noted)| *noted = stamp(&top.join(path)));
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn stamp(file: &Path) -> Stamp {
    file.symlink_metadata().ok().map(|found| (found.size(), found.mtime(), found.mtime_nsec()))
}
