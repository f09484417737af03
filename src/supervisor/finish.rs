//! Ending a run or a group, in the one order that every ending takes: logs, result, `done.json`, hook.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use jiff::Timestamp;

use super::{out_dir, queue, sandbox, verdict};
use crate::model::{Because, Env, Event, Failure, Kind, LogLine, Record, Result, Run, text};
use crate::os::process::TOKEN_VARIABLE;
use crate::os::{detach, files, socket};
use crate::store::{Dispatch, Store};

/// `env` is the caller's. Without it, as when a run is found lost, the hook gets this process's own.
pub fn finish(store: &Store, run: &mut Run, failure: Option<&Failure>, env: Option<&Env>) -> Result<()> {
    let dispatch = store.write(|| record(store, run, failure))?;
    announce(store, run, &dispatch, env)
}

/// Ends a lost run for another cause, so that `recover` leaves it alone.
pub fn give_up(store: &Store, name: &str, cause: &Failure) -> Result<()> {
    let end = |mut run| record(store, &mut run, Some(cause));
    let dispatch = store.write(|| store.find(name)?.filter(|run| run.record.is_lost()).map(end).transpose())?;
    dispatch.map_or(Ok(()), |dispatch| {
        queue::announce(store, &dispatch);
        store.sync()
    })
}

/// The part of finishing that is one transaction.
pub(super) fn record(store: &Store, run: &mut Run, failure: Option<&Failure>) -> Result<Dispatch> {
    let (dir, at) = (store.dir(run.name()), Timestamp::now());
    run.record.finish(failure, at);
    if run.record.kind != Kind::Run {
        store.add_up(&mut run.record)?;
    }
    if !run.progress.inbox.is_empty() {
        let messages = text::count(run.progress.inbox.len(), "message");
        run.record.warn(format!("{messages} did not reach the child, and will go with the next `depute send`"));
    }
    let Record { status, failure_class, turn, .. } = run.record;
    let event = Event::Finished { status, failure_class, reason: run.record.reason.clone() };
    let _ = files::create_private_dir(dir.path());
    // The log is not worth the result.
    let _ = files::append_lines(&dir.events()).map(|log| socket::write_line(log, &LogLine { at, turn, event }));
    store.dequeue(run.name())?;
    verdict::file(store, run)?;
    out_dir::write(run, &dir);
    store.publish(run)?;
    if !run.progress.kept {
        let _ = fs::remove_file(dir.socket());
    }
    store.dispatch()
}

pub(super) fn announce(store: &Store, run: &Run, dispatch: &Dispatch, env: Option<&Env>) -> Result<()> {
    queue::announce(store, dispatch);
    if !run.progress.kept {
        let _ = fs::remove_dir_all(sandbox::scratch_dir(&run.spec.token));
    }
    store.sync()?;
    run.spec.options.on_finish.as_ref().map_or(Ok(()), |hook| run_hook(store, run, hook, env))
}

fn run_hook(store: &Store, run: &Run, hook: &str, env: Option<&Env>) -> Result<()> {
    let record = &run.record;
    let turn = store.dir(&record.name).turn(record.turn);
    let log = || files::append(&turn.path().join("on-finish.log"));
    let mut command = Command::new(sandbox::SHELL);
    if let Some(env) = env {
        command.env_clear().envs(env.iter());
    }
    command.args(["-c", hook]).stdin(Stdio::null()).stdout(log()?).stderr(log()?).env_remove(TOKEN_VARIABLE);
    command.current_dir(run.spec.cwd.ancestors().find(|dir| dir.is_dir()).unwrap_or(&run.spec.cwd));
    command.env("DEPUTE_NAME", &record.name).env("DEPUTE_STATUS", record.status.to_string());
    command.env("DEPUTE_FAILURE_CLASS", record.failure_class.map(|class| class.to_string()).unwrap_or_default());
    command.env("DEPUTE_RESULT", turn.result());
    // The hook is the caller's own command, not the child's: it may outlive the run and start others.
    let started = File::create("/dev/null").and_then(|pid_file| detach::spawn(command, &pid_file));
    started.or_fail("cannot run --on-finish")
}
