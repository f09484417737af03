//! How a working tree differs from its last commit, from one `git status`.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::command::{Git, path_of, records, shown};
use crate::model::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    /// The index differs from the commit, and the file is as the index has it.
    Staged,
    Edited,
    Deleted,
    Untracked,
    /// An untracked directory that is a repository of its own.
    Nested,
    /// A file that `git status` does not look at, so it may have changed.
    Unwatched,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub path: PathBuf,
    pub change: Change,
}

impl Entry {
    /// For a file that `git status` does not look at. `top` is its repository's.
    pub fn unwatched(top: &Path, path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            change: if is_plain_file(&top.join(path)) { Change::Unwatched } else { Change::Deleted },
        }
    }

    pub fn is_new(&self) -> bool {
        matches!(self.change, Change::Untracked | Change::Nested)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Status {
    pub head: Option<String>,
    pub entries: Vec<Entry>,
    /// Ignored files and directories, without what is in the directories.
    pub ignored: Vec<PathBuf>,
}

impl Git {
    pub(super) fn status(&self) -> Result<Status> {
        self.read_status("--ignored=no")
    }

    pub(super) fn status_with_ignored(&self) -> Result<Status> {
        self.read_status("--ignored=matching")
    }

    fn read_status(&self, ignored: &str) -> Result<Status> {
        let format = ["status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"];
        let output = self.call(&format).args(["-uall", "--ignore-submodules=dirty", ignored]).bytes()?;
        let mut status = Status::default();
        for record in records(&output) {
            let field = |index: usize| record.splitn(index + 1, |byte| *byte == b' ').last().unwrap_or_default();
            let path = |index| path_of(field(index).strip_suffix(b"/").unwrap_or(field(index)));
            let mut add = |index, change| status.entries.push(Entry { path: path(index), change });
            match record {
                [b'1', _, _, b'.', ..] => add(8, Change::Staged),
                [b'1', _, _, b'D', ..] => add(8, Change::Deleted),
                [b'1', ..] => add(8, Change::Edited),
                [b'u', ..] => add(10, Change::Edited),
                [b'?', .., b'/'] => add(1, Change::Nested),
                [b'?', ..] => add(1, Change::Untracked),
                [b'!', ..] => status.ignored.push(path(1)),
                _ if record.starts_with(b"# branch.oid ") && field(2) != b"(initial)" => {
                    status.head = Some(String::from_utf8_lossy(field(2)).into_owned());
                }
                _ => {}
            }
        }
        Ok(status)
    }

    /// The files on disk that are marked skip-worktree or assume-unchanged.
    pub(super) fn marked_unchanged(&self) -> Result<Vec<PathBuf>> {
        self.unwatched(&["--sparse"])
    }

    /// Those of `paths` that are on disk and that git either does not track or does not look at.
    pub(super) fn unwatched_among(&self, paths: &[&str]) -> Result<Vec<PathBuf>> {
        let found = paths.chunks(500).map(|paths| self.unwatched(&[&["--others", "--"], paths].concat()));
        Ok(found.collect::<Result<Vec<_>>>()?.concat())
    }

    fn unwatched(&self, selection: &[&str]) -> Result<Vec<PathBuf>> {
        let listed = self.call(&["ls-files", "-z", "-v", "--cached"]).args(selection).bytes()?;
        let tagged = records(&listed).filter(|record| !matches!(record[0], b'H' | b'M'));
        Ok(tagged.map(|record| path_of(&record[2..])).filter(|path| is_plain_file(&self.top.join(path))).collect())
    }

    /// Makes the index agree with the working tree on these entries. Returns the paths that git cannot record.
    pub(super) fn stage(&self, entries: &[Entry]) -> Result<Vec<String>> {
        let (mut gone, mut present, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for Entry { path, change } in entries {
            let file = self.top.join(path);
            match change {
                Change::Staged => {}
                Change::Deleted => gone.push(path),
                Change::Nested if !matches!(self.at(&file).find_commit("HEAD"), Ok(Some(_))) => {
                    left_out.push(shown(path));
                }
                _ if is_unreadable(&file) => left_out.push(shown(path)),
                // Git would keep an entry that is marked, so it is made anew.
                Change::Unwatched => [&mut gone, &mut present].into_iter().for_each(|paths| paths.push(path)),
                _ => present.push(path),
            }
        }
        for (paths, how) in [(gone, ["--force-remove"].as_slice()), (present, &["--add", "--remove", "--replace"])] {
            if !paths.is_empty() {
                self.call(&["update-index"]).args(how).args(["-z", "--stdin"]).input_paths(paths).run()?;
            }
        }
        Ok(left_out)
    }
}

fn is_unreadable(file: &Path) -> bool {
    match file.symlink_metadata() {
        Ok(found) if found.is_file() => File::open(file).is_err(),
        Ok(found) => !found.is_dir() && !found.is_symlink(),
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    }
}

/// Whether it is a file or a link, and not reached through a link.
pub(super) fn is_plain_file(file: &Path) -> bool {
    file.symlink_metadata().is_ok_and(|found| !found.is_dir()) && has_no_link_above(file)
}

pub(super) fn has_no_link_above(file: &Path) -> bool {
    file.parent().is_some_and(|dir| dir.canonicalize().is_ok_and(|real| real == dir))
}
