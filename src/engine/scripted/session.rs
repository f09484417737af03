//! What a scripted conversation keeps between turns and processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::script::{self, Step, Turns};
use crate::model::{Because, Error, Result};
use crate::os::files;

const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

pub struct Session {
    pub id: String,
    file: PathBuf,
    saved: Saved,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    later: Turns,
    /// The script that `later` came from.
    source: Turns,
}

impl Session {
    pub fn create(dir: &Path) -> Result<Self> {
        files::create_private_dir(dir).or_fail(format_args!("cannot create {}", dir.display()))?;
        // Reading the directory at every start would cost more than the rest of the run.
        if fastrand::u8(..) == 0 {
            forget_old(dir);
        }
        let id = format!("{:016x}", fastrand::u64(..));
        let session = Self { file: dir.join(&id), id, saved: Saved::default() };
        files::write_json(&session.file, &session.saved)?;
        Ok(session)
    }

    pub fn load(dir: &Path, id: &str) -> Result<Self> {
        let file = dir.join(id);
        if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) || !file.is_file() {
            return Err(Error::failed(format!("session not found: {id}")));
        }
        Ok(Self { id: id.into(), saved: files::read_json(&file)?, file })
    }

    /// The steps for a new turn: those kept for it, then the prompt's.
    pub fn start_turn(&mut self, script: Turns) -> Result<Vec<Step>> {
        let Saved { later, source } = &mut self.saved;
        // A retry may repeat the task, which must not rewind its script.
        if later.is_empty() || script != *source {
            if script.len() > 1 {
                source.clone_from(&script);
            }
            script::merge(later, script);
        }
        let steps = later.pop_front().unwrap_or_default();
        files::write_json(&self.file, &self.saved)?;
        Ok(steps)
    }

    /// The steps that a message adds to the current turn.
    pub fn steer(&mut self, mut script: Turns) -> Result<Vec<Step>> {
        let steps = script.pop_front().unwrap_or_default();
        script::merge(&mut self.saved.later, script);
        files::write_json(&self.file, &self.saved)?;
        Ok(steps)
    }
}

fn forget_old(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > KEPT_FOR) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
