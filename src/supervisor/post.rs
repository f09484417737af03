//! A supervisor's socket: the requests that it takes, and the watchers that it wakes.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use crate::model::{Because, Caps, Failure, FailureClass, Message, Result};
use crate::os::{detach, socket, wait};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Asks for a byte now and whenever the status changes, or with `events` whenever anything happens.
    Watch {
        events: bool,
    },
    /// Something that the run waits on may have changed: its slot or a ledger.
    Wake,
    Stop(Failure),
    /// Answered with a `Receipt`.
    Send {
        message: Option<Message>,
        interrupt: bool,
        caps: Caps,
    },
    /// Answered with the `Request` that was decided.
    Decide {
        allow: bool,
        reason: Option<String>,
    },
    /// A request for a member that has no supervisor yet. Its coordinator gets it.
    For {
        member: String,
        request: Box<Request>,
    },
    /// A depute command that the run's child typed. See `nesting`.
    Relay {
        arguments: Vec<String>,
        cwd: PathBuf,
    },
}

/// A request, and where its answer goes.
pub struct Call {
    pub request: Request,
    pub caller: Option<UnixStream>,
}

pub fn reply<T: Serialize>(caller: Option<&UnixStream>, answer: &Result<T>) {
    // A caller that has gone needs no answer.
    let _ = caller.map(|caller| socket::write_line(caller, answer));
}

pub struct Post {
    listener: UnixListener,
    lock: File,
    signals: UnixStream,
    terminated: Arc<AtomicBool>,
    watchers: Vec<(UnixStream, bool)>,
}

impl Post {
    /// Takes over the socket and the lock that `start` passed as standard input and output.
    pub fn inherit() -> Result<Self> {
        let inherit = || -> std::io::Result<Self> {
            let listener = UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
            let lock = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
            let null = File::options().read(true).write(true).open("/dev/null")?;
            detach::replace_stdin_and_stdout(&null)?;
            listener.set_nonblocking(true)?;
            let terminated = Arc::new(AtomicBool::new(false));
            for signal in [SIGTERM, SIGINT] {
                signal_hook::flag::register(signal, terminated.clone())?;
            }
            let signals = wait::signals(&[SIGTERM, SIGINT, SIGHUP, SIGCHLD])?;
            Ok(Self { listener, lock, signals, terminated, watchers: Vec::new() })
        };
        inherit().or_fail("cannot take over the run")
    }

    pub fn lock(&self) -> &File {
        &self.lock
    }

    /// Sleeps until there is a call or a signal, one of `others` is ready, or it is `until`.
    pub fn wait(&mut self, others: Vec<PollFd>, until: Option<Instant>) -> Vec<Call> {
        let mut fds = vec![PollFd::new(&self.listener, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        fds.extend(others);
        wait::until(&mut fds, until);
        let (called, signalled) = (!fds[0].revents().is_empty(), !fds[1].revents().is_empty());
        let mut calls = Vec::new();
        if signalled {
            let _ = (&self.signals).read(&mut [0; 64]);
        }
        if self.terminated.swap(false, Ordering::Relaxed) {
            // This is what a shutdown does, and `recover` takes up lost runs afterwards.
            let failure = Failure::new(FailureClass::Lost, "its supervisor was told to terminate");
            calls.push(Call { request: Request::Stop(failure), caller: None });
        }
        while called && let Ok((caller, _)) = self.listener.accept() {
            let patience = Some(Duration::from_secs(5));
            let _ =
                (caller.set_nonblocking(false), caller.set_read_timeout(patience), caller.set_write_timeout(patience));
            match socket::read_line(BufReader::new(&caller)) {
                Ok(Request::Watch { events }) => self.add_watcher(caller, events),
                Ok(request) => calls.push(Call { request, caller: Some(caller) }),
                Err(_) => {}
            }
        }
        calls
    }

    fn add_watcher(&mut self, watcher: UnixStream, events: bool) {
        self.watchers.retain(|(watcher, _)| wait::is_open(watcher));
        // The first byte covers whatever changed between its last look and now.
        if watcher.set_nonblocking(true).is_ok() && nudge(&watcher) {
            self.watchers.push((watcher, events));
        }
    }

    /// Wakes those who watch every event, and if the status changed the others too.
    pub fn notify(&mut self, status_changed: bool) {
        self.watchers.retain(|(watcher, events)| !(*events || status_changed) || nudge(watcher));
    }
}

/// False once the watcher has gone. One whose buffer is full has been woken already.
fn nudge(mut watcher: &UnixStream) -> bool {
    watcher.write(b"\n").map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |_| true)
}
