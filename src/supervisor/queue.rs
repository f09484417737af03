//! Keeping the queue moving.
//!
//! A run that ends hands its slot on. One that is killed outright cannot, and nobody acts when a pause ends, so one
//! of the supervisors that have had to wait is the keeper: it sleeps on the slots' holders and on the clock.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Once;

use super::client::{self, Watch};
use super::post::Request;
use crate::model::{Because, Result};
use crate::os::{socket, wait};
use crate::store::{Dispatch, RunDir, Store};

const KEEPER_LOCK: &str = "queue.lock";
const KEEPER_SOCKET: &str = "queue.socket";

/// Makes a change that may let runs in, and wakes those that it does.
pub fn change<T>(store: &Store, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let (value, dispatch) = store.write(|| Ok((change()?, store.dispatch()?)))?;
    announce(store, &dispatch);
    Ok(value)
}

/// Call it once the dispatch is committed.
pub(super) fn announce(store: &Store, dispatch: &Dispatch) {
    wake(store, &dispatch.admitted);
    if !dispatch.waiting.is_empty() {
        let _ = socket::connect(&store.root().join(KEEPER_SOCKET));
    }
}

pub fn wake(store: &Store, names: &[String]) {
    for name in names {
        // The keeper deals with one that is dead.
        let _ = client::tell(&store.dir(name), &Request::Wake);
    }
}

/// Lines this process up to be the keeper, for as long as it lives.
pub(super) fn stand_for_keeper(store: &Store, dir: RunDir) {
    static STANDING: Once = Once::new();
    let root = store.root().to_owned();
    STANDING.call_once(|| {
        std::thread::spawn(move || {
            while let Err(error) = keep(root.clone()) {
                if !dir.lock().exists() {
                    // The run has been deleted, so nothing else would ever end this wait.
                    return drop(signal_hook::low_level::raise(signal_hook::consts::SIGTERM));
                }
                // On a full disk `eprintln` would panic.
                let _ = writeln!(std::io::stderr(), "the queue: {error}");
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
        });
    });
}

fn keep(root: PathBuf) -> Result<()> {
    let lock = File::create(root.join(KEEPER_LOCK)).and_then(|lock| lock.lock().map(|()| lock));
    let _lock = lock.or_fail("cannot take the lock")?;
    let bell = socket::listen(&root.join(KEEPER_SOCKET)).and_then(|bell| bell.set_nonblocking(true).map(|()| bell));
    let bell = bell.or_fail("cannot listen")?;
    let (store, mut watch, mut known) = (Store::at(root), Watch::new(false), HashSet::new());
    loop {
        while bell.accept().is_ok() {}
        for name in watch.changed(&store).iter().filter(|name| !store.dir(name).is_supervised()) {
            store.find(name)?.map(|run| super::settle(&store, run, None)).transpose()?;
        }
        let Dispatch { admitted, holders, waiting, changes_at } = store.dispatch()?;
        // Whoever admitted a run may have been killed before waking it.
        let is_new = |name: &&String| !known.contains(*name) || admitted.contains(name);
        wake(&store, &holders.iter().filter(is_new).cloned().collect::<Vec<_>>());
        known = holders.iter().cloned().collect();
        let holders = if waiting.is_empty() { Vec::new() } else { holders };
        watch.retain(|name| holders.iter().any(|holder| holder == name));
        holders.iter().for_each(|holder| watch.add(&store, holder));
        watch.sleep(Some(bell.as_fd()), changes_at.map(wait::instant_of));
    }
}
