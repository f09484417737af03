//! Running a command on another machine, through a profile's `launcher`.
//!
//! ```text
//! supervisor ── stand-in ── launcher ┄┄ shim ── engine, setup or verify
//! ```
//!
//! The stand-in has the command's streams and exit status, so the supervisor treats it as the command. The shim is
//! to the node what a supervisor is here: it confines, adopts and sweeps. Neither they nor the launcher are confined.

pub mod shim;
pub mod stand_in;
mod wire;

use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

pub(super) use self::wire::Terms;
use self::wire::{News, Order};
use super::Supervisor;
use crate::model::{Agent, Because, Error, Failure, Queue, Result, Status};
use crate::os::{files, process, wait};

/// What is known of a command that went through a launcher.
pub struct Job {
    /// None once the stand-in has ended.
    stream: Option<UnixStream>,
    unread: Vec<u8>,
    /// Why it has not started yet.
    queued: Option<String>,
    /// Whether a tool on the node has done anything since this was last taken.
    worked: bool,
    failure: Option<String>,
}

impl Job {
    /// The stand-in's command. Drop it once it has been started.
    pub(super) fn new(launcher: &[String], terms: Terms, argv: &[String]) -> Result<(Command, Self)> {
        let pair = UnixStream::pair().and_then(|pair| pair.0.set_nonblocking(true).map(|()| pair));
        let (ours, theirs) = pair.or_fail("cannot start the launcher")?;
        let order = Order { launcher: launcher.to_vec(), terms, news: theirs.as_raw_fd() };
        let queued = Some(format!("waiting for {}", order.launcher_name()));
        let mut command = Command::new(files::own_program()?);
        command.arg(stand_in::SUBCOMMAND).arg(serde_json::to_string(&order).map_err(Error::bug)?).args(argv);
        // SAFETY: between fork and exec the closure makes one system call, on a descriptor that it owns.
        unsafe { command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?)) };
        Ok((command, Self { stream: Some(ours), unread: Vec::new(), queued, worked: false, failure: None }))
    }

    pub(super) fn sleep_on(&self) -> Option<PollFd<'_>> {
        self.stream.as_ref().map(|stream| PollFd::new(stream, PollFlags::IN))
    }

    pub(super) fn read(&mut self) {
        let Some(stream) = &mut self.stream else { return };
        if !stream.read_to_end(&mut self.unread).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.stream = None;
        }
        while let Some(end) = memchr::memchr(b'\n', &self.unread) {
            match serde_json::from_slice(self.unread.drain(..=end).as_slice()) {
                Ok(News::Queued(reason)) => self.queued = self.queued.take().and(Some(reason)),
                Ok(News::Started) => self.queued = None,
                Ok(News::Worked) => self.worked = true,
                Ok(News::Failed(reason)) => self.failure = Some(reason),
                Err(_) => {}
            }
        }
    }

    /// Why the launcher failed, as opposed to the command. Ask once the stand-in has ended.
    pub(super) fn failure(mut self) -> Option<String> {
        self.read();
        self.failure
    }

    /// For a caller that is no supervisor. Returns once the command has started, or never will.
    pub(super) fn block_while_queued(&mut self) {
        while let Some(stream) = self.sleep_on().filter(|_| self.queued.is_some()) {
            wait::until(&mut [stream], None);
            self.read();
        }
    }
}

impl Supervisor {
    /// Shows the run as queued for as long as the launcher keeps this command waiting. Says whether it has started.
    pub(super) fn await_job(&mut self, pid: u32, will_spend: bool) -> Result<bool, Failure> {
        let mut waited = Ok(());
        while let Some(reason) = self.jobs.get(&pid).and_then(|job| job.queued.clone()) {
            if waited.is_err() || self.exit_of(pid).is_some() {
                return waited.map(|()| false);
            }
            let record = &mut self.run.record;
            (record.status, record.ends_by) = (Status::Queued, self.run.progress.deadline);
            record.queue = Some(Queue { reason, position: None });
            waited = self.pump(None, None).and_then(|()| if will_spend { self.may_spend() } else { Ok(()) });
            (self.run.record.status, self.run.record.queue) = (Status::Running, None);
        }
        waited.map(|()| true)
    }

    pub(super) fn job_has_worked(&mut self) -> bool {
        let job = self.link.as_ref().and_then(|link| self.jobs.get_mut(&link.pid));
        job.is_some_and(|job| std::mem::take(&mut job.worked))
    }

    /// Cancels the job, if this command is one, and waits until the node is clear. Returns the launcher's failure.
    pub(super) fn end_job(&mut self, pid: u32) -> Option<String> {
        if self.jobs.contains_key(&pid) && self.exit_of(pid).is_none() {
            process::signal_child(pid, Signal::TERM);
            self.linger(pid, 2 * stand_in::PATIENCE, |_| true);
        }
        self.jobs.remove(&pid)?.failure()
    }
}

/// How long a sweep gives a run's processes. A stand-in needs time for the sweep on its node.
pub(super) fn grace(agent: &Agent, usual: Duration) -> Duration {
    if agent.launcher.is_empty() { usual } else { stand_in::PATIENCE }
}

/// Waits for a message until `until`, or for ever.
fn receive<T>(inbox: &std::sync::mpsc::Receiver<T>, until: Option<Instant>) -> Option<T> {
    inbox.recv_timeout(until.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))).ok()
}

/// Calls `tell` on each signal that asks a process to end.
fn on_stop(tell: impl Fn() + Send + 'static) -> Result<()> {
    let signals = signal_hook::iterator::Signals::new([libc::SIGTERM, libc::SIGINT, libc::SIGHUP]);
    let mut signals = signals.or_fail("cannot handle signals")?;
    std::thread::spawn(move || signals.forever().for_each(|_| tell()));
    Ok(())
}
