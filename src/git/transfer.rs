//! Moving commits from a checkout to its parent.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;

use super::Repo;
use super::clone::GIVEN_REFS;
use super::command::Git;
use crate::model::{Because, Result};

impl Git {
    /// Gives `parent` every object that `tips` need beyond the commits `known`, LFS objects included.
    /// Unlike a fetch, it runs nothing unconfined in the checkout and costs the same however many refs there are.
    pub(super) fn send(&self, parent: &Git, tips: &[&str], known: &[&str]) -> Result<()> {
        let known = match known {
            [_] => known.join("\n"),
            // The parent may have pruned some since.
            _ => self.present(known.iter().copied())?,
        };
        let revisions = tips.iter().map(|tip| format!("{tip}\n")).chain(known.lines().map(|id| format!("^{id}\n")));
        let pack = ["pack-objects", "-q", "--revs", "--stdout", "--window=0", "--missing=allow-promisor"];
        self.call(&pack).input(revisions.collect::<String>()).pipe_to(parent.call(&["unpack-objects", "-q"]))?;
        let Some(from) = Repo::at(&self.top).map(|repo| repo.common_dir.join("lfs/objects")) else { return Ok(()) };
        if let Some(to) = Repo::at(&parent.top).filter(|_| from.is_dir()) {
            let storage = parent.call(&["config", "--type=path", "lfs.storage"]).answer()?;
            let to = to.common_dir.join(storage.as_deref().unwrap_or("lfs")).join("objects");
            copy_missing(&from, &to).or_fail(format_args!("cannot copy LFS objects to {}", to.display()))?;
        }
        Ok(())
    }

    pub(super) fn given_refs(&self) -> String {
        Repo::at(&self.top)
            .and_then(|repo| fs::read_to_string(repo.common_dir.join(GIVEN_REFS)).ok())
            .unwrap_or_default()
    }

    /// What the refs of a checkout pointed at when it was given them.
    pub(super) fn given_ids(&self) -> BTreeSet<String> {
        let listed = self.given_refs();
        let ids = listed.lines().filter_map(|line| line.split(' ').next());
        ids.filter(|id| *id != "#").map(str::to_owned).collect()
    }
}

fn copy_missing(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() {
            copy_missing(&entry.path(), &target)?;
        } else if kind.is_file() && !target.exists() {
            let copy = |draft: &Path| reflink_copy::reflink_or_copy(entry.path(), draft);
            tempfile::Builder::new().make_in(to, copy)?.persist(target).map_err(|failure| failure.error)?;
        }
    }
    Ok(())
}
