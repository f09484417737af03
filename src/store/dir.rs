//! The files of one run.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::model::{Because, Record, Result};
use crate::os::files;

#[derive(Clone, Debug)]
pub struct RunDir(PathBuf);

#[derive(Clone, Debug)]
pub struct TurnDir(PathBuf);

macro_rules! paths {
    ($($(#[$doc:meta])* $name:ident = $file:literal),+ $(,)?) => {
        pub fn path(&self) -> &Path {
            &self.0
        }

        $($(#[$doc])* pub fn $name(&self) -> PathBuf {
            self.0.join($file)
        })+
    };
}

impl RunDir {
    paths! {
        /// The task and every later message.
        brief = "brief.txt",
        /// The latest message's id, and where it starts in the brief.
        brief_mark = "brief.json",
        events = "events.jsonl",
        /// Present exactly while the run is finished.
        result = "result.json",
        socket = "socket",
        /// Where `attach` listens.
        terminal = "terminal",
        /// Locked by the supervisor for life. It holds the supervisor's pid.
        lock = "lock",
        supervisor_log = "supervisor.log",
        /// What a reviewer is given to read.
        inputs = "inputs",
        review = "review.md",
        setup_log = "setup.log",
        /// The output of the verify command on the latest merge.
        collect_log = "collect.log",
    }

    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn turn(&self, number: u32) -> TurnDir {
        TurnDir(self.0.join("turns").join(number.to_string()))
    }

    /// Takes a new lock file, which no earlier supervisor and no onlooker can be holding.
    pub fn take_lock(&self) -> Result<File> {
        let _ = fs::remove_file(self.lock());
        let lock = File::create_new(self.lock()).and_then(|lock| lock.lock().map(|()| lock));
        let _ = fs::remove_file(self.holder().0);
        lock.or_fail(format_args!("cannot lock {}", self.lock().display()))
    }

    /// The directory of the group that holds this member, by a link that is there until it gets a supervisor.
    pub fn holder(&self) -> Self {
        Self(self.0.join("holder"))
    }

    pub fn is_held(&self) -> bool {
        self.holder().0.is_symlink()
    }

    pub fn hand_to(&self, group: &str) -> Result<()> {
        let _ = fs::remove_file(self.holder().0);
        let linked = std::os::unix::fs::symlink(Path::new("..").join(group), self.holder().0);
        linked.or_fail(format_args!("cannot write in {}", self.0.display()))
    }

    /// Removes the files that say that the run is finished.
    pub fn withdraw_result(&self, turn: u32) {
        for stale in [self.turn(turn).done(), self.result()] {
            let _ = fs::remove_file(stale);
        }
    }

    pub fn is_supervised(&self) -> bool {
        // In this order, since a member takes its own lock before it lets go of its holder.
        self.holder().is_locked() || self.is_locked()
    }

    fn is_locked(&self) -> bool {
        match File::open(self.lock()) {
            Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_))),
            // Any other error says nothing of the supervisor, and a run must never be taken for lost on a guess.
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        }
    }

    /// Whether `lock` is still the run's. It is not once the directory has been deleted or moved.
    pub fn is_locked_by(&self, lock: &File) -> bool {
        match (fs::metadata(self.lock()), lock.metadata()) {
            (Ok(there), Ok(held)) => there.ino() == held.ino(),
            (there, _) => !there.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound),
        }
    }

    pub fn supervisor_pid(&self) -> Option<u32> {
        self.read_lock().0
    }

    /// The supervisor's pid, and whether it waits for space.
    pub fn read_lock(&self) -> (Option<u32>, bool) {
        let mut content = [b' '; 12];
        let _ = File::open(self.lock()).and_then(|lock| lock.read_at(&mut content, 0));
        (str::from_utf8(content[..11].trim_ascii()).ok().and_then(|pid| pid.parse().ok()), content[11] == b'!')
    }

    /// Overwrites a space after the pid, since a full disk has room for nothing new.
    pub fn note_full_disk(lock: &File, waits: bool) {
        let _ = lock.write_at(if waits { b"!" } else { b" " }, 11);
    }

    /// The finished record, with its whole answer.
    pub fn read_result(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.result()).ok()?).ok()
    }

    /// As `read_result`, if the files that follow it were written too.
    pub fn read_published(&self) -> Option<Record> {
        self.read_result().filter(|record| self.turn(record.turn).done().exists())
    }
}

impl TurnDir {
    paths! {
        prompt = "prompt.txt",
        /// The prompt with the messages that joined it, until the run is on record as having been given it.
        joined_prompt = "prompt.new",
        /// The engine's raw stream.
        stream = "turns.jsonl",
        stderr = "stderr.log",
        answer = "answer.md",
        verify_log = "verify.log",
        /// The record as it was when this turn ended.
        result = "result.json",
        done = "done.json",
    }

    /// Writes the turn's result and then the file that says it is there.
    pub fn close(&self, record: &Record) -> Result<()> {
        files::create_private_dir(&self.0).or_fail(format_args!("cannot create {}", self.0.display()))?;
        files::write_json(&self.result(), record)?;
        let done =
            json!({"handle": record.name, "exitCode": record.status.exit_code(), "finishedAt": record.finished_at});
        files::write_json(&self.done(), &done)
    }
}
