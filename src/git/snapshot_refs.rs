//! The refs under which work is kept when the place that held it goes.

use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::Repo;
use super::command::Git;
use super::repo::below;
use crate::model::{Env, Result};

const SNAPSHOTS: &str = "refs/depute/snapshots";
const TIME: &str = "%Y%m%dT%H%M%SZ";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SnapshotRef {
    #[serde(rename = "ref")]
    pub name: String,
    /// The working tree whose repository has the ref: the caller's, or one of its submodules.
    pub repository: PathBuf,
    pub saved_at: Timestamp,
}

impl SnapshotRef {
    /// Oldest first.
    pub fn list(repo: &Repo, env: &Env) -> Result<Vec<Self>> {
        let git = repo.git(env)?;
        let mut found = Vec::new();
        for module in [PathBuf::new()].into_iter().chain(git.submodules()?) {
            let repository = below(&repo.top, &module);
            let names = git.at(&repository).call(&["for-each-ref", "--format=%(refname)", SNAPSHOTS]).text()?;
            found.extend(names.lines().filter_map(|name| {
                let (time, _) = name[SNAPSHOTS.len()..].split('/').nth(2)?.split_once('-')?;
                let saved_at = TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?;
                Some(Self { name: name.to_owned(), repository: repository.clone(), saved_at })
            }));
        }
        found.sort_by_key(|snapshot| snapshot.saved_at);
        Ok(found)
    }

    pub fn delete(&self, env: &Env) -> Result<()> {
        Git::new(&self.repository, env)?.call(&["update-ref", "-d", &self.name]).run()
    }
}

impl Git {
    /// The ref that `save_snapshot` would make now.
    pub(super) fn snapshot_ref(&self, run: &str, what: &str, id: &str) -> SnapshotRef {
        let saved_at = Timestamp::now();
        let name = format!("{SNAPSHOTS}/{run}/{}-{}/{what}", saved_at.strftime(TIME), &id[..7]);
        SnapshotRef { name, repository: self.top.clone(), saved_at }
    }

    pub(super) fn save_snapshot(&self, run: &str, what: &str, id: &str) -> Result<SnapshotRef> {
        let snapshot = self.snapshot_ref(run, what, id);
        self.with_setting("core.fsync", "reference").call(&["update-ref", &snapshot.name, id]).run()?;
        Ok(snapshot)
    }
}
