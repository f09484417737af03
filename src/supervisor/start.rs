//! Starting a supervisor, for a new run or for one that had finished.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;

use super::{held, out_dir, prompts, queue, settle, spend};
use crate::model::{
    Because, Env, Error, Failure, FailureClass, Kind, Phase, Queue, Record, Result, Run, Status, new_token, text,
};
use crate::os::process::TOKEN_VARIABLE;
use crate::os::{detach, files, socket};
use crate::store::{Dispatch, RunDir, Store, overlap};

/// The hidden subcommand that a supervisor runs as: `depute __supervise STATE NAME`.
pub const SUBCOMMAND: &str = "__supervise";

/// A run's lock and socket. They are taken before the run is recorded, so it is never seen without them.
pub(super) struct Claim(File, UnixListener);

/// Records every run, each with its prompt, or none. Returns once their supervisors are running. A group's member
/// gets none until its coordinator releases it, and is not among the records.
pub fn start(store: &Store, runs: Vec<(Run, String)>, env: &Env) -> Result<Vec<Record>> {
    start_furnished(store, runs, env, |_| Ok(()))
}

/// As `start`. `furnish` puts files in a run's directory, once that is known to be its own.
pub(super) fn start_furnished(
    store: &Store,
    runs: Vec<(Run, String)>,
    env: &Env,
    furnish: impl Fn(&RunDir) -> Result<()>,
) -> Result<Vec<Record>> {
    runs.iter().try_for_each(|(run, _)| settle_writers(store, run))?;
    let mut created = Vec::new();
    let recorded = store.write(|| {
        let mut claimed = Vec::new();
        for (mut run, prompt) in runs {
            let dir = store.dir(run.name());
            check_unused(store, run.name())?;
            created.push(run.name().to_owned());
            prompts::open_first_turn(&mut run, &dir, &prompt)?;
            furnish(&dir)?;
            let options = &run.spec.options;
            if run.spec.ledgers.contains(&run.record.name) {
                store.set_ledger(run.name(), options.tree_budget_usd, options.tree_max_tokens)?;
            }
            let claim = match run.record.group {
                Some(_) => held::hold(store, &mut run).map(|()| None)?,
                None => Some(line_up(store, &mut run).and_then(|()| claim(store, &run))?),
            };
            store.insert(&run)?;
            store.charge(&run, 0, None)?;
            claimed.extend(claim.map(|claim| (run, claim)));
        }
        Ok((claimed, store.dispatch()?))
    });
    let (claimed, dispatch) = recorded.inspect_err(|_| {
        // Another launcher may have taken the name since.
        let remove = |name: &String| {
            store.find(name).map(|run| run.is_none() && fs::remove_dir_all(store.dir(name).path()).is_ok())
        };
        let _ = store.write(|| created.iter().try_for_each(|name| remove(name).map(drop)));
    })?;
    queue::announce(store, &dispatch);
    claimed.into_iter().map(|(run, claim)| launch(store, run, claim, &dispatch, env)).collect()
}

/// Gives a finished run a new supervisor, after `change` has said what it is to do.
/// None if someone else has revived it first, or its supervisor is still there with a kept pane.
pub fn revive(
    store: &Store,
    name: &str,
    env: &Env,
    change: impl FnOnce(&mut Run) -> Result<()>,
) -> Result<Option<Record>> {
    let seen = store.get(name)?;
    settle_writers(store, &seen).and_then(|()| settle(store, seen, None))?;
    let revived = store.write(|| {
        let mut run = store.get(name)?;
        if !run.record.is_finished() || (run.progress.kept && store.dir(name).is_supervised()) {
            return Ok(None);
        }
        run.spec.token = new_token();
        reopen(store, &mut run, change)?;
        let claim = claim(store, &run)?;
        Ok(Some((run, claim, store.dispatch()?)))
    })?;
    let Some((run, claim, dispatch)) = revived else { return Ok(None) };
    queue::announce(store, &dispatch);
    launch(store, run, claim, &dispatch, env).map(Some)
}

/// Refuses another turn to a run that has reached a cap of its own or of a ledger.
pub fn check_can_spend(store: &Store, run: &Run) -> Result<()> {
    let (reason, caps) = match (spend::exhausted(run), store.emptied(&run.spec.ledgers)?) {
        (Some(reason), _) => (reason, "--budget-usd, --max-tokens or --max-turns"),
        (None, Some(reason)) => (reason, "--tree-budget-usd or --tree-max-tokens"),
        (None, None) => return Ok(()),
    };
    let name = run.name();
    let error = Error::refused(format!("`{name}` cannot go on: {reason}"));
    Err(error.hint(format!("raise the cap: depute send {name} with {caps}")))
}

/// Makes a finished run unfinished, within the caller's transaction.
pub(super) fn reopen(store: &Store, run: &mut Run, change: impl FnOnce(&mut Run) -> Result<()>) -> Result<()> {
    check_sole_writer(store, run)?;
    prompts::drop_unaccepted(run, &store.dir(run.name()))?;
    change(run)?;
    run.record.reopen();
    (run.progress.not_before, run.progress.kept) = (None, false);
    line_up(store, run)?;
    store.save(run)?;
    store.dir(run.name()).withdraw_result(run.record.turn);
    Ok(())
}

/// Gives a finished run a supervisor that opens its interface, and returns the socket that says where that is.
pub fn start_for_attach(store: &Store, name: &str, env: &Env) -> Result<UnixListener> {
    let dir = store.dir(name);
    let (claim, terminal) = store.write(|| {
        let mut run = store.get(name)?;
        let refusal = match run.record.is_finished() {
            false => Some("is working"),
            true => (run.progress.kept && dir.is_supervised()).then_some("is already open, in a pane or a terminal"),
        };
        if let Some(refusal) = refusal {
            return Err(Error::refused(format!("`{name}` {refusal}")).hint(format!("depute attach {name} --interrupt")));
        }
        (run.spec.token, run.progress.kept) = (new_token(), true);
        store.save(&run)?;
        Ok((claim(store, &run)?, listen(&dir.terminal())?))
    })?;
    spawn(store, name, &claim, env).map(|()| terminal)
}

fn check_unused(store: &Store, name: &str) -> Result<()> {
    if let Some(other) = store.find(name)? {
        let hint = if other.record.is_finished() { "--replace, or another --name" } else { "another --name" };
        return Err(Error::refused(format!("a run named `{}` exists", other.name())).hint(hint));
    }
    // A launcher that was killed leaves only a prompt behind. Anything more is somebody's work.
    let dir = store.dir(name);
    if fs::metadata(dir.supervisor_log()).is_ok() {
        let error = Error::refused(format!("{} holds a run that is not on record", dir.path().display()));
        return Err(error.hint("another --name, or move that directory away"));
    }
    Ok(())
}

/// Notices that a run in the way has lost its supervisor.
pub(super) fn settle_writers(store: &Store, run: &Run) -> Result<()> {
    other_writers(store, run)?
        .iter()
        .try_for_each(|name| store.find(name)?.map_or(Ok(()), |other| settle(store, other, None).map(drop)))
}

fn other_writers(store: &Store, run: &Run) -> Result<Vec<String>> {
    let Run { spec, record, .. } = run;
    // A run that has its place in a graph waits its turn in the queue instead.
    let waits = !spec.options.after.is_empty() || record.group.is_some() || spec.options.share_dir == Some(true);
    let Some(dir) = spec.writes_in.as_ref().filter(|_| !waits) else { return Ok(Vec::new()) };
    let writers = store.writers()?.into_iter().filter(|(_, other)| overlap(dir, other)).map(|(name, _)| name);
    Ok(writers.filter(|name| *name != record.name && !spec.ancestors.contains(name)).collect())
}

/// Refuses now what `start` would refuse because another run is writing in the same directory.
pub fn check_room(store: &Store, run: &Run) -> Result<()> {
    settle_writers(store, run).and_then(|()| check_sole_writer(store, run))
}

fn check_sole_writer(store: &Store, run: &Run) -> Result<()> {
    let Some(other) = other_writers(store, run)?.pop() else { return Ok(()) };
    let hint = if run.record.is_finished() {
        format!("depute wait {other}")
    } else {
        "--worktree for a checkout of its own, or --share-dir to write there too".to_owned()
    };
    Err(Error::refused(format!("`{other}` is already writing in {}", run.spec.cwd.display())).hint(hint))
}

pub(super) fn line_up(store: &Store, run: &mut Run) -> Result<()> {
    check_sole_writer(store, run)?;
    out_dir::clear(run)?;
    let after = &run.spec.options.after;
    if !run.progress.prepared && !after.is_empty() {
        run.record.queue = Some(Queue { reason: format!("it waits for {}", text::some_of(after, 5)), position: None });
    } else if run.record.kind == Kind::Run {
        store.enqueue(run)?;
    }
    run.progress.deadline = run.spec.options.deadline.map(|span| Timestamp::now() + span.0);
    run.record.ends_by = run.progress.deadline;
    if run.record.kind != Kind::Run {
        run.record.status = Status::Running;
    }
    Ok(())
}

pub(super) fn claim(store: &Store, run: &Run) -> Result<Claim> {
    let dir = store.dir(run.name());
    let listener = listen(&dir.socket())?;
    Ok(Claim(dir.take_lock()?, listener))
}

fn listen(path: &Path) -> Result<UnixListener> {
    socket::listen(path).or_fail(format_args!("cannot listen at {}", path.display()))
}

fn spawn(store: &Store, name: &str, Claim(lock, listener): &Claim, env: &Env) -> Result<()> {
    let mut command = Command::new(files::own_program()?);
    command.arg(SUBCOMMAND).arg(store.root()).arg(name).current_dir("/");
    command.env_clear().envs(env.iter()).env_remove(TOKEN_VARIABLE);
    command
        .stdin(OwnedFd::from(listener.try_clone().or_fail("cannot start a supervisor")?))
        .stderr(files::append(&store.dir(name).supervisor_log())?);
    command.stdout(lock.try_clone().or_fail("cannot start a supervisor")?);
    detach::spawn(command, lock).or_fail("cannot start a supervisor")
}

pub(super) fn launch(store: &Store, mut run: Run, claim: Claim, dispatch: &Dispatch, env: &Env) -> Result<Record> {
    let dir = store.dir(run.name());
    if let Err(error) = spawn(store, run.name(), &claim, env) {
        super::finish(store, &mut run, Some(&Failure::new(FailureClass::Lost, &error.message)), None)?;
        return Err(error.hint("depute recover"));
    }
    let mut record = run.record;
    record.supervisor_pid = dir.supervisor_pid();
    record.queue = dispatch.waiting.get(&record.name).cloned().or(record.queue);
    if dispatch.holders.contains(&record.name) {
        (record.status, record.phase) = (Status::Running, Some(Phase::Starting));
    }
    Ok(record)
}
