//! Following every run on record, at a cost that grows with what changes and not with what there is.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::Context;
use crate::model::{Ledger, Record, Result};
use crate::store::Filter;
use crate::supervisor::{self, client::Watch};

/// Supervisors wake the feed. Only a run that is new, revived or removed has to be looked for.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Feed {
    watch: Watch,
    revision: i64,
    known: HashSet<String>,
}

#[derive(Debug, Default)]
pub struct Update {
    /// Without answers.
    pub records: Vec<Record>,
    /// The ledgers that are named after one of those records.
    pub ledgers: Vec<Ledger>,
    pub removed: Vec<String>,
}

impl Update {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.removed.is_empty()
    }
}

impl Default for Feed {
    fn default() -> Self {
        Self { watch: Watch::new(true), revision: -1, known: HashSet::new() }
    }
}

impl Feed {
    /// What may have changed since the last call. The first call returns every run.
    pub fn read(&mut self, context: &Context) -> Result<Update> {
        let store = &context.store;
        let (woken, mut records) = (!self.watch.changed(store).is_empty(), HashMap::new());
        let mut latest = self.revision;
        for (record, revision) in store.records_since(latest)? {
            latest = revision;
            records.insert(record.name.clone(), record);
        }
        if woken || !records.is_empty() {
            let live = supervisor::observe_all(store, Filter { unfinished: true, ..Filter::default() })?;
            // Looking at a run whose supervisor has died ends it.
            let ended = store.records_since(latest)?.into_iter().map(|(record, _)| record);
            records.extend(live.into_iter().chain(ended.filter(Record::is_finished)).map(|it| (it.name.clone(), it)));
        }
        let mut ledgers = Vec::new();
        for (name, record) in &records {
            if record.is_finished() {
                self.watch.remove(name)
            } else {
                self.watch.add(store, name)
            }
            self.known.insert(name.clone());
            if record.limits.ledgers.contains(name) {
                ledgers.extend(store.ledger(name)?);
            }
        }
        let mut removed = Vec::new();
        if store.count()? != self.known.len() {
            let names: HashSet<String> = store.names()?.into_iter().collect();
            removed.extend(self.known.extract_if(|name| !names.contains(name)));
            self.watch.retain(|name| names.contains(name));
        }
        self.revision = latest;
        Ok(Update { records: records.into_values().collect(), ledgers, removed })
    }

    /// Sleeps until it is worth reading again.
    pub fn sleep(&self) {
        self.watch.sleep(None, Some(Instant::now() + LOOK_EVERY));
    }
}
