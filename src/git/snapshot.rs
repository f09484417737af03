//! Recording a working tree's content as a git tree, without touching its index.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Repo;
use super::command::Git;
use super::status::Status;
use crate::model::{Because, Result};
use crate::os::files::{create_private_dir, write_atomic};

/// A git whose index is a temporary file.
pub(super) struct Draft {
    pub git: Git,
    dir: TempDir,
}

impl Draft {
    pub fn empty(git: &Git, scratch: &Path) -> Result<Self> {
        let dir = create_private_dir(scratch).and_then(|()| TempDir::new_in(scratch));
        let dir = dir.or_fail(format_args!("cannot write in {}", scratch.display()))?;
        let git = git.with_env("GIT_INDEX_FILE", dir.path().join("index"));
        Ok(Self { git: git.with_setting("core.splitIndex", "false").with_setting("index.skipHash", "true"), dir })
    }

    pub fn of_tree(git: &Git, scratch: &Path, tree: &str) -> Result<Self> {
        let draft = Self::empty(&git.with_setting("core.sparseCheckout", "false"), scratch)?;
        draft.git.call(&["read-tree", tree]).run()?;
        Ok(draft)
    }

    fn of_index(git: &Git, scratch: &Path) -> Result<Self> {
        let draft = Self::empty(git, scratch)?;
        let index = Repo::at(&git.top).map(|repo| repo.git_dir.join("index"));
        if let Some(index) = index.filter(|index| index.exists()) {
            copy_index(&index, &draft.dir.path().join("index"))
                .or_fail(format_args!("cannot copy {}", index.display()))?;
        }
        Ok(draft)
    }

    pub fn tree(&self) -> Result<String> {
        // A partial clone lacks blobs that nothing here needs to read.
        self.git.call(&["write-tree", "--missing-ok"]).text()
    }
}

/// The copy keeps the time, by which git knows that an entry may be stale though its file's time and size match.
fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let (mut from, mut to) = (File::open(from)?, File::create(to)?);
    io::copy(&mut from, &mut to)?;
    to.set_modified(from.metadata()?.modified()?)
}

pub(super) struct Content {
    pub tree: String,
    /// Paths that git cannot record: unreadable files, and repositories with no commit.
    pub left_out: Vec<String>,
}

impl Git {
    /// The tree of the index with the entries of `status` brought up to date.
    pub(super) fn content(&self, status: &Status, scratch: &Path) -> Result<Content> {
        if status.entries.is_empty() {
            return Ok(Content { tree: self.tree_of(status.head.as_deref())?, left_out: Vec::new() });
        }
        let draft = Draft::of_index(self, scratch)?;
        let left_out = draft.git.stage(&status.entries)?;
        Ok(Content { tree: draft.tree()?, left_out })
    }

    /// Copies into `store` the objects that `tree` adds to `head`. Only the index keeps a staged file's from being pruned.
    pub(super) fn keep_objects(&self, store: &Path, head: Option<&str>, tree: &str) -> Result<()> {
        let listed = self.call(&["diff-tree", "-r", "-t", "--diff-filter=d", &self.tree_of(head)?, tree]).text()?;
        let mut ids = format!("{tree}\n");
        for line in listed.lines() {
            if let [_, mode, _, id, ..] = line.splitn(5, ' ').collect::<Vec<_>>()[..]
                && mode != "160000"
            {
                ids += &format!("{id}\n");
            }
        }
        self.call(&["pack-objects", "-q", "--window=0"]).args([store.join("objects/pack/pack")]).input(ids).run()
    }

    /// A git that reads the objects in `borrowed`, and writes new ones only below `store`.
    pub(super) fn writing_to(&self, store: &Path, borrowed: &[PathBuf]) -> Result<Self> {
        borrow_objects(&store.join("objects"), borrowed)?;
        Ok(self.with_env("GIT_OBJECT_DIRECTORY", store.join("objects")))
    }
}

/// Makes `objects` an object directory that also reads from the `borrowed` ones.
pub(super) fn borrow_objects(objects: &Path, borrowed: &[PathBuf]) -> Result<()> {
    let lines: Vec<u8> = borrowed.iter().flat_map(|dir| [dir.as_os_str().as_bytes(), b"\n"].concat()).collect();
    let alternates = objects.join("info/alternates");
    if fs::read(&alternates).is_ok_and(|present| present == lines) {
        return Ok(());
    }
    for dir in ["info", "pack"] {
        fs::create_dir_all(objects.join(dir)).or_fail(format_args!("cannot create {}", objects.display()))?;
    }
    write_atomic(&alternates, &lines)
}
