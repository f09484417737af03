//! Talking to supervisors: asking one something, and sleeping until any of several changes.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Resource, Rlimit};
use serde::de::DeserializeOwned;

use super::post::Request;
use crate::model::Result;
use crate::os::{socket, wait};
use crate::store::{RunDir, Store};

/// Sends a request, and returns the stream that any answer comes on.
pub fn tell(dir: &RunDir, request: &Request) -> io::Result<UnixStream> {
    let send = |dir: &RunDir, request: &Request| {
        let stream = socket::connect(&dir.socket())?;
        socket::write_line(&stream, request).map(|()| stream)
    };
    if !dir.is_held() {
        return send(dir, request);
    }
    let member = dir.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
    send(&dir.holder(), &Request::For { member, request: request.clone().into() }).or_else(|_| send(dir, request))
}

/// None if the supervisor ended before it answered.
pub fn ask<T: DeserializeOwned>(dir: &RunDir, request: &Request) -> Option<Result<T>> {
    socket::read_line(BufReader::new(tell(dir, request).ok()?)).ok()
}

/// A set of runs to sleep on. After `changed` names a run, read it again, and `remove` it if it has finished.
pub struct Watch {
    events: bool,
    runs: BTreeMap<String, Line>,
}

enum Line {
    Open(UnixStream),
    /// Nobody answers. That lasts only while a supervisor is exiting or starting, so look again shortly.
    Down {
        again: Instant,
        pause: Duration,
    },
}

impl Watch {
    /// With `events`, any event counts as a change; without, only a change of status.
    pub fn new(events: bool) -> Self {
        Self { events, runs: BTreeMap::new() }
    }

    pub fn add(&mut self, store: &Store, name: &str) {
        if self.runs.len() == 200 {
            allow_many_streams();
        }
        if !self.runs.contains_key(name) {
            self.runs.insert(name.to_owned(), connect(store, name, self.events, Duration::from_millis(1)));
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.runs.remove(name);
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.runs.retain(|name, _| keep(name));
    }

    /// For a caller that sleeps on other things too: what to sleep on, and until when at the latest.
    pub fn sleep_on(&self) -> (Vec<PollFd<'_>>, Option<Instant>) {
        let (mut fds, mut until) = (Vec::new(), None);
        for line in self.runs.values() {
            match line {
                Line::Open(stream) => fds.push(PollFd::new(stream, PollFlags::IN)),
                Line::Down { again, .. } => until = wait::earliest([until, Some(*again)]),
            }
        }
        (fds, until)
    }

    /// Sleeps until a run may have changed, `other` is readable or it is `until`. Says whether `other` is.
    pub fn sleep(&self, other: Option<BorrowedFd>, until: Option<Instant>) -> bool {
        let (mut fds, again) = self.sleep_on();
        fds.extend(other.map(|other| PollFd::from_borrowed_fd(other, PollFlags::IN)));
        wait::until(&mut fds, wait::earliest([until, again]));
        other.is_some() && fds.last().is_some_and(|other| !other.revents().is_empty())
    }

    /// The runs that may have changed since the last call. It does not sleep.
    pub fn changed(&mut self, store: &Store) -> Vec<String> {
        let (mut fds, _) = self.sleep_on();
        let now = Instant::now();
        wait::until(&mut fds, Some(now));
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let (mut ready, mut changed) = (ready.into_iter(), Vec::new());
        for (name, line) in &mut self.runs {
            match line {
                Line::Open(_) if ready.next() != Some(true) => continue,
                Line::Open(stream) if wait::is_open(stream) => {}
                Line::Open(_) => *line = Line::Down { again: now, pause: Duration::from_millis(1) },
                Line::Down { again, .. } if *again > now => continue,
                Line::Down { pause, .. } => *line = connect(store, name, self.events, *pause),
            }
            changed.push(name.clone());
        }
        changed
    }
}

/// Each takes a descriptor, and the soft limit can be as low as 256.
pub fn allow_many_streams() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let current = Some(limit.maximum.unwrap_or(10_240).min(65_536)).max(limit.current);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}

fn connect(store: &Store, name: &str, events: bool, pause: Duration) -> Line {
    let stream = tell(&store.dir(name), &Request::Watch { events });
    match stream.and_then(|stream| stream.set_nonblocking(true).map(|()| stream)) {
        Ok(stream) => Line::Open(stream),
        Err(_) => Line::Down { again: Instant::now() + pause, pause: (pause * 2).min(Duration::from_secs(1)) },
    }
}
