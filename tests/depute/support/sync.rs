//! Ways for a test to wait for something, and to make something wait for the test.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::quote;

/// Long enough for an engine to start on an overloaded machine. Only a failing test waits this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until `condition` holds. `what` names it if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

#[track_caller]
pub fn eventually_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = patiently(probe) else { panic!("gave up after {PATIENCE:?} waiting for: {what}") };
    value
}

pub(super) fn patiently<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = probe() {
            return Some(value);
        }
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    None
}

/// Keeps a model's reply back until the test releases it. See [`super::Step::held`].
#[derive(Clone, Debug, Default)]
pub struct Hold {
    reached: Arc<OnceLock<()>>,
    released: Arc<OnceLock<()>>,
}

impl Hold {
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits until an engine is waiting for the held reply.
    #[track_caller]
    pub fn reached(&self) {
        eventually("a request for the held reply", || self.reached.get().is_some());
    }

    pub fn release(&self) {
        let _ = self.released.set(());
    }

    pub(super) fn block(&self) {
        let _ = self.reached.set(());
        self.released.wait();
    }
}

/// Keeps shell commands waiting, with no output and no CPU, until the test opens it. They need no write access.
pub struct Gate {
    fifo: PathBuf,
    /// A reader would see the end of the file if the last writer closed.
    writers: Mutex<Vec<File>>,
}

impl Gate {
    pub(super) fn new(fifo: PathBuf) -> Self {
        assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success(), "cannot make {fifo:?}");
        Self { fifo, writers: Mutex::default() }
    }

    /// A shell command that ends once the gate is open.
    pub fn command(&self) -> String {
        format!("read -r gate < {}", quote(&self.fifo))
    }

    /// Waits until a command stands at the gate.
    #[track_caller]
    pub fn reached(&self) {
        // Opening a FIFO this way fails for as long as it has no reader.
        let open = || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&self.fifo).ok();
        let writer = eventually_some("a command at the gate", open);
        self.writers.lock().unwrap().push(writer);
    }

    /// Lets through the commands that wait now and those that come later. Keep the gate until they have passed.
    pub fn open(&self) {
        let mut writer = File::options().read(true).write(true).open(&self.fifo).unwrap();
        writer.write_all(&[b'\n'; 512]).unwrap();
        self.writers.lock().unwrap().push(writer);
    }
}
