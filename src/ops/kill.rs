//! Stopping a run, and every run below it.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Context, read, wait};
use crate::model::{Error, Failure, FailureClass, Record, Result};
use crate::os::process::Process;
use crate::supervisor::{self, client, nesting, post::Request};

/// A supervisor needs a few seconds for a stubborn engine. After this it is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn kill(context: &Context, name: &str) -> Result<Record> {
    Ok(kill_all(context, &[name.to_owned()])?.remove(0))
}

/// Returns once all of it has stopped. A finished run is left as it is, though what it started is stopped
/// and its pane is closed. A lost one ends as killed, so that `recover` leaves it alone.
pub fn kill_all(context: &Context, typed: &[String]) -> Result<Vec<Record>> {
    let mut targets = Vec::new();
    for name in typed {
        context.authority.check_control(&context.store, name)?;
        targets.push(supervisor::observe(&context.store, name)?.name);
    }
    let failure = Failure::new(FailureClass::Killed, "stopped by `depute kill`");
    // A run may start another just before it stops, so this goes round until none is left.
    let mut names = targets.clone();
    loop {
        for target in &targets {
            let below = read::descendants(context, target)?.into_iter().filter(|record| !record.is_finished());
            names.extend(below.map(|record| record.name));
        }
        if names.is_empty() {
            for target in &targets {
                let below = read::descendants(context, target)?.into_iter().map(|record| record.name);
                for name in below.chain([target.clone()]) {
                    supervisor::close_pane(&context.store, &name)?;
                    supervisor::give_up(&context.store, &name, &failure)?;
                }
            }
            return targets.iter().map(|name| supervisor::observe(&context.store, name)).collect();
        }
        names.iter().for_each(|name| tell_to_stop(context, name, &failure));
        let until = Instant::now() + PATIENCE;
        for name in names.drain(..) {
            // A message may revive it as it ends, and the new supervisor has not been told.
            while !wait::for_end(context, &name, Some(Duration::from_secs(1)))?.is_finished() {
                if Instant::now() > until {
                    force(context, &name, &failure)?;
                }
                tell_to_stop(context, &name, &failure);
            }
            supervisor::settle(&context.store, context.store.get(&name)?, Some(failure.clone()))?;
        }
    }
}

fn supervisor_of(context: &Context, name: &str) -> Option<Process> {
    let process = context.store.dir(name).supervisor_pid().and_then(Process::get);
    process.filter(|process| nesting::supervises(process, &context.store, name))
}

fn tell_to_stop(context: &Context, name: &str, failure: &Failure) {
    let _ = client::tell(&context.store.dir(name), &Request::Stop(failure.clone()));
    // One that has been suspended would never hear it.
    supervisor_of(context, name).iter().for_each(|process| process.signal(Signal::CONT));
}

fn force(context: &Context, name: &str, failure: &Failure) -> Result<()> {
    let (store, stuck) = (&context.store, supervisor_of(context, name));
    crate::os::process::sweep(Duration::ZERO, || stuck.iter().filter(|process| process.is_alive()).cloned().collect());
    if supervisor::settle(store, store.get(name)?, Some(failure.clone()))?.is_finished() {
        return Ok(());
    }
    Err(Error::failed(format!("the supervisor of `{name}` does not stop")).hint(format!("depute status {name}")))
}
