//! A child's own depute commands.
//!
//! A confined child cannot write depute's state, and must not choose its own limits. So a depute that finds a
//! supervisor among its ancestors hands its command line and its standard streams to that supervisor, which runs
//! the command with the authority of the run. The child's environment plays no part.

use std::ffi::OsString;
use std::io::BufReader;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

use super::launcher::shim;
use super::post::{Request, reply};
use super::{Supervisor, client, queue};
use crate::model::{Because, Error, Result};
use crate::os::process::{self, Process};
use crate::os::{detach, files, socket, wait};
use crate::store::Store;

/// The hidden subcommand that a relayed command runs as: `depute __as-child STATE NAME ARGUMENTS...`.
pub const SUBCOMMAND: &str = "__as-child";

/// The state directory and the run that a process supervises.
fn supervised_by(arguments: &[OsString]) -> Option<(PathBuf, String)> {
    let [_, subcommand, state, name] = arguments else { return None };
    (subcommand == super::SUBCOMMAND).then_some((state.into(), name.to_str()?.to_owned()))
}

/// Whether these are the arguments of a launcher, or of its shim.
fn leads_to_a_node(arguments: &[OsString]) -> bool {
    arguments.last().is_some_and(|last| last == shim::SUBCOMMAND)
}

/// What a sweep leaves alone: another run's supervisor, and a launcher, which if killed could not clear its node.
pub(super) fn ends_by_itself(process: &Process) -> bool {
    let arguments = process.arguments();
    supervised_by(&arguments).is_some() || leads_to_a_node(&arguments)
}

pub fn supervises(process: &Process, store: &Store, name: &str) -> bool {
    let is_same = |state: &Path| files::resolve_links(state) == files::resolve_links(store.root());
    supervised_by(&process.arguments()).is_some_and(|(state, run)| run == name && is_same(&state))
}

/// If this process belongs to a run, has that run's supervisor carry out the command, and returns its exit code.
pub fn relay_if_child(arguments: impl FnOnce() -> Vec<String>) -> Option<Result<u8>> {
    let (mut lineage, mut on_a_node) = (process::ancestors().map(|process| process.arguments()), false);
    let Some((state, name)) = lineage.find_map(|arguments| {
        on_a_node |= leads_to_a_node(&arguments);
        supervised_by(&arguments)
    }) else {
        let refusal = || Error::refused("a child on another machine cannot use depute").hint("do the work yourself");
        return on_a_node.then(|| Err(refusal()));
    };
    let relay = || -> std::io::Result<Result<u8>> {
        let request = Request::Relay { arguments: arguments(), cwd: std::env::current_dir()? };
        let stream = client::tell(&Store::at(state).dir(&name), &request)?;
        let mut replies = BufReader::new(&stream);
        socket::read_line::<Result<()>>(&mut replies)?.ok();
        socket::send_stdio(&stream, &[std::io::stdin().as_fd(), std::io::stdout().as_fd(), std::io::stderr().as_fd()])?;
        socket::read_line(replies)
    };
    Some(relay().or_fail(format_args!("cannot reach the supervisor of `{name}`")).flatten())
}

/// A relayed command that is running.
pub(super) struct Relay {
    pid: u32,
    /// None once it has hung up.
    caller: Option<UnixStream>,
    /// Whether the child is waiting for runs that may need its slot.
    lends: bool,
}

impl Relay {
    pub fn sleep_on(&self) -> Option<PollFd<'_>> {
        self.caller.as_ref().map(|caller| PollFd::new(caller, PollFlags::IN))
    }
}

impl Supervisor {
    pub(super) fn relay(&mut self, caller: UnixStream, arguments: &[String], cwd: &Path) {
        reply(Some(&caller), &Ok(()));
        let start = || -> Result<u32> {
            let [stdin, stdout, stderr] = socket::receive_stdio(&caller).or_fail("cannot take the command")?;
            let mut command = Command::new(files::own_program()?);
            command.arg(SUBCOMMAND).arg(self.store.root()).arg(self.run.name()).args(arguments).current_dir(cwd);
            command.env_clear().envs(self.env.iter()).stdin(stdin).stdout(stdout).stderr(stderr);
            detach::tie_to_parent(&mut command);
            caller.set_nonblocking(true).and_then(|()| Ok(command.spawn()?.id())).or_fail("cannot run the command")
        };
        match start() {
            Ok(pid) => {
                // A child that asks after its children in a loop is waiting as much as one that calls `wait`.
                let lends = arguments.first().is_some_and(|command| command != "spawn");
                self.children.insert(pid, None);
                self.relays.push(Relay { pid, caller: Some(caller), lends });
                if lends {
                    self.lend_slot(true);
                }
            }
            Err(error) => reply::<u8>(Some(&caller), &Err(error)),
        }
    }

    pub(super) fn tend_relays(&mut self) {
        let lent = self.relays.iter().any(|relay| relay.lends);
        self.relays.retain_mut(|relay| {
            if let Some(Some(exit)) = self.children.get(&relay.pid) {
                let code = exit.code().unwrap_or(128 + exit.signal().unwrap_or(0));
                reply(relay.caller.as_ref(), &Ok(code as u8));
                self.children.remove(&relay.pid);
                return false;
            }
            if relay.caller.take_if(|caller| !wait::is_open(caller)).is_some() {
                process::signal_child(relay.pid, Signal::HUP);
            }
            true
        });
        if lent && !self.relays.iter().any(|relay| relay.lends) {
            self.lend_slot(false);
        }
    }

    /// While a run waits for runs below it, they may use its slot.
    pub(super) fn lend_slot(&mut self, lends: bool) {
        let lent = queue::change(&self.store, || self.store.lend_slot(self.run.name(), lends));
        let _ = self.or_stop(lent);
    }
}
