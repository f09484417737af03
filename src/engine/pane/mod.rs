//! An engine's own interactive interface, in a tmux or herdr pane or in the terminal of `attach`.
//!
//! To the supervisor it is one more engine: a [`bridge`] that takes commands and reports events. The state comes
//! from the engine's hooks and transcripts, which each engine's [`ui::Reader`] follows.

mod bridge;
mod conversation;
mod place;
mod pty;
pub(super) mod terminal;
pub(super) mod ui;
mod window;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::conversation::{Conversation, PROMPT};
use self::place::Place;
use self::ui::Interface;
pub use self::ui::Policy;
pub use self::window::show;
use super::{Command, Connection, Launch, Output, Protocol, claude, codex};
use crate::model::{Access, Agent, Because, EngineKind, Env, Error, Failure, Result, Split};
use crate::os::files;

/// The hidden subcommand that [`main`] serves.
pub const SUBCOMMAND: &str = "__pane";

pub fn main(arguments: &[OsString], env: &Env) -> Result<()> {
    match arguments {
        [] => bridge::run(env),
        [part, socket] if part == "window" => show(Path::new(socket), env),
        [part, socket] if part == "hook" => window::hook(Path::new(socket)),
        _ => Err(Error::refused(format!("{SUBCOMMAND} is for depute's own use")).hint("depute spawn --pane PROFILE")),
    }
}

fn interface(engine: EngineKind) -> Result<&'static dyn Interface> {
    match engine {
        EngineKind::Claude => Ok(&claude::Claude),
        EngineKind::Codex => Ok(&codex::Codex),
        _ => Err(Error::refused(format!("depute can follow the interfaces of claude and codex, and not {engine}'s"))
            .hint("run it without a pane, and watch it with `depute log --follow NAME`")),
    }
}

/// `env` is the engine's.
pub fn conversation(engine: EngineKind, env: &Env, policy: Policy) -> Result<Conversation> {
    Ok(Conversation::new(interface(engine)?.reader(env, policy)))
}

pub fn has_interface(engine: EngineKind) -> bool {
    interface(engine).is_ok()
}

fn outside_a_multiplexer() -> Error {
    Error::refused("a pane needs tmux or herdr, and this command is not running in either")
        .hint("start tmux first, or leave out --pane")
}

/// Refuses an engine whose interface depute cannot follow, or keep within the run's access.
pub fn check_engine(agent: &Agent, unconfined: bool) -> Result<()> {
    interface(agent.engine)?;
    if !agent.launcher.is_empty() {
        let error = Error::refused("an interface cannot be followed through a launcher");
        return Err(error.hint("use a profile that has none"));
    }
    if unconfined {
        let error = Error::refused("the kernel cannot confine this run, and nothing else would hold in an interface");
        return Err(error.hint("run it without one"));
    }
    Ok(())
}

/// Refuses a caller that has no pane to open another beside.
pub fn check_place(env: &Env) -> Result<()> {
    let place = Place::of(env).ok_or_else(outside_a_multiplexer)?;
    place.check().map_err(|error| {
        Error::refused(format!("cannot find the caller's pane: {}", error.message)).hint("leave out --pane")
    })
}

pub fn has_place(env: &Env) -> bool {
    Place::of(env).is_some()
}

/// Where an interface goes.
#[derive(Serialize, Deserialize)]
pub struct Showing {
    pub name: String,
    /// The socket of `attach`, in place of a new pane.
    pub terminal: Option<PathBuf>,
    pub split: Option<Split>,
    pub focus: bool,
    /// If the engine works in a private checkout, the directories whose trust would cover the original.
    pub originals: Vec<PathBuf>,
}

/// The bridge's first line.
#[derive(Serialize, Deserialize)]
struct Setup {
    engine: EngineKind,
    argv: Vec<String>,
    resume: Option<String>,
    policy: Policy,
    socket: PathBuf,
    window: Vec<String>,
    dir: String,
    showing: Showing,
}

pub fn connect(launch: Launch<'_>, showing: Showing) -> Result<Connection> {
    let socket = launch.scratch.join("pane.sock");
    let depute = files::own_program()?.to_string_lossy().into_owned();
    let part = |part: &str| vec![depute.clone(), SUBCOMMAND.into(), part.into(), socket.to_string_lossy().into()];
    let hook = shlex::try_join(part("hook").iter().map(String::as_str)).or_fail("cannot quote the hook")?;
    let (argv, env) = interface(launch.agent.engine)?.start(&launch, &showing, &hook);
    let setup = Setup {
        engine: launch.agent.engine,
        argv,
        resume: launch.resume.map(String::from),
        policy: Policy { ask: launch.ask, read_only: launch.access == Access::ReadOnly, capped: launch.capped },
        window: part("window"),
        socket,
        dir: launch.workdir.to_string_lossy().into_owned(),
        showing,
    };
    Ok(Connection { argv: vec![depute, SUBCOMMAND.into()], env, protocol: Box::new(ToBridge { setup, end: None }) })
}

struct ToBridge {
    setup: Setup,
    end: Option<Failure>,
}

impl Protocol for ToBridge {
    fn open(&mut self, out: &mut Output) {
        out.lines.extend(serde_json::to_string(&self.setup));
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        out.lines.extend(serde_json::to_string(&command));
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        match serde_json::from_slice(line) {
            Ok(event) => out.events.push(event),
            Err(_) => self.end = serde_json::from_slice(line).ok(),
        }
    }

    fn exited(&mut self, _: &str, _: &mut Output) -> Option<Failure> {
        self.end.take()
    }
}
