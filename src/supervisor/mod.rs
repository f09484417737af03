//! One run's life: queue, turns, limits, gates, retries and the result.
//!
//! A supervisor is one process with one thread. `life` reads from top to bottom; whenever it has to wait it calls
//! `pump`, which serves callers and the engine meanwhile. What to do is decided by `turn`, `spend` and `policy`,
//! which do no I/O.

mod calls;
pub mod client;
mod converse;
mod finish;
mod full_disk;
mod gates;
pub mod guard;
pub mod held;
mod judge;
pub mod launcher;
mod life;
mod link;
pub mod nesting;
mod observe;
mod out_dir;
mod pane;
mod policy;
pub mod post;
mod prepare;
pub mod prompts;
mod pump;
pub mod queue;
pub mod reviewer;
pub mod sandbox;
mod spend;
mod start;
pub mod structured;
#[cfg(test)]
mod tests;
mod tools;
mod turn;
mod upstream;
mod verdict;

use std::collections::HashMap;
use std::fs::File;
use std::io::BufWriter;
use std::process::ExitStatus;

pub use finish::{finish, give_up};
pub use life::supervise;
pub use observe::{observe, observe_all, settle};
pub use out_dir::is_out_file;
pub use pane::{await_release, close_pane};
pub use start::{SUBCOMMAND, check_can_spend, check_room, revive, start, start_for_attach};

use crate::git::Workspace;
use crate::model::{Env, Failure, Run};
use crate::store::{RunDir, Store};

struct Supervisor {
    store: Store,
    dir: RunDir,
    /// The caller's environment, which is kept nowhere else.
    env: Env,
    run: Run,
    /// The run as the store has it.
    saved: Run,
    /// Tokens and dollars that the ledgers have not been charged yet.
    uncharged: Option<(u64, Option<f64>)>,
    /// Whether the next flush must reach the disk.
    must_sync: bool,
    /// The latest turn whose prompt has reached the disk.
    synced_turn: u32,
    events: BufWriter<File>,
    has_logged: bool,
    post: post::Post,
    /// Why the run must end, whatever it is doing.
    stop: Option<Failure>,
    /// Whether it was told to stop while it waited for space on the disk.
    gave_up: bool,
    /// Why the run may spend no more: one of its ledgers is empty.
    emptied: Option<String>,
    place: Option<Place>,
    link: Option<link::Link>,
    pane: Option<pane::Pane>,
    turn: Option<turn::Turn>,
    /// The processes that are waited for, and how they ended once they have.
    children: HashMap<u32, Option<ExitStatus>>,
    /// Those of them that stand in for a command on another machine.
    jobs: HashMap<u32, launcher::Job>,
    relays: Vec<nesting::Relay>,
}

/// Where the run works, once it has a slot.
struct Place {
    workspace: Workspace,
    sandbox: sandbox::Sandbox,
    /// False where the kernel rules out any change, so that whatever changes is someone else's doing.
    measured: bool,
    /// Whether the engine has run since the changes were last measured.
    stale: bool,
}
