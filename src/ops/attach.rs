//! Opening a run's conversation in the engine's own interface, in the caller's terminal.

use std::io::{BufReader, IsTerminal};
use std::path::PathBuf;

use super::{Context, kill, wait};
use crate::engine::pane;
use crate::launch;
use crate::model::{Because, Error, Kind, Record, Result};
use crate::os::{files, socket};
use crate::supervisor;

/// Takes over the terminal until the person quits the engine. A supervisor holds the run meanwhile, as for a pane.
pub fn attach(context: &Context, name: &str, interrupt: bool) -> Result<Record> {
    let store = &context.store;
    context.authority.check_is_user("attach to a run")?;
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        return Err(Error::refused("attach needs a terminal").hint(format!("depute send {name} TEXT")));
    }
    let record = supervisor::observe(store, name)?;
    let (name, spec) = (&record.name, store.get(name)?.spec);
    if record.kind != Kind::Run {
        let error = Error::refused(format!("`{name}` is a group, which has no conversation"));
        return Err(error.hint(format!("attach to a member: depute list --group {name}")));
    }
    pane::check_engine(&spec.agent, spec.unconfined)?;
    launch::check_can_launch(context)?;
    launch::check_account(&spec.agent, &context.env)?;
    if record.session_id.is_none() {
        return Err(Error::refused(format!("`{name}` has no conversation yet")).hint(format!("depute status {name}")));
    }
    if !record.workdir.is_dir() {
        return Err(Error::refused(format!("{} no longer exists", record.workdir.display())).hint("start a new run"));
    }
    if interrupt {
        kill::kill(context, name)?;
    }
    let (listener, dir) = (supervisor::start_for_attach(store, name, &context.env)?, store.dir(name));
    let watched = dir.clone();
    std::thread::spawn(move || {
        // A supervisor that fails before it has a bridge would leave `accept` waiting.
        supervisor::await_release(&watched);
        socket::connect(&watched.terminal())
    });
    let bridge: std::io::Result<PathBuf> = listener.accept().and_then(|(it, _)| socket::read_line(BufReader::new(it)));
    let _ = std::fs::remove_file(dir.terminal());
    let cannot = format!("cannot open {} ({})", record.engine, files::tail(&dir.supervisor_log(), 300));
    pane::show(&bridge.or_fail(cannot)?, &context.env)?;
    let record = wait::for_end(context, name, None)?;
    supervisor::close_pane(store, name)?;
    supervisor::observe(store, &record.name)
}
