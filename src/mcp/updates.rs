//! Noticing that subscribed resources have changed.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::follow;
use super::resources::{Address, View};
use crate::model::{Because, Record, Result};
use crate::ops::{Context, read};
use crate::supervisor::client::Watch;

/// A supervisor tells of its run at once. Nobody tells of a run that is new, resumed or reaped.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Dropping it ends the thread that watches.
pub struct Updates {
    changed: mpsc::Receiver<String>,
    _wanted: UnixStream,
}

struct Subscribed {
    uri: String,
    address: Address,
    /// Differs whenever the resource has changed in a way that is worth telling.
    mark: String,
}

impl Updates {
    /// Every change after this returns is reported.
    pub fn start(context: Context, uris: Vec<String>) -> Result<Self> {
        let mut all = Vec::new();
        for uri in uris {
            let address = Address::parse(&uri)?;
            all.push(Subscribed { mark: look(&context, &address).0, uri, address });
        }
        let (unwanted, wanted) = UnixStream::pair().or_fail("cannot subscribe")?;
        let (tell, changed) = mpsc::channel(1);
        let follows_events =
            all.iter().any(|one| matches!(one.address, Address::Session { view: View::Transcript, .. }));
        std::thread::spawn(move || {
            let mut watch = Watch::new(follows_events);
            loop {
                let mut unfinished = Vec::new();
                for one in &mut all {
                    let (mark, records) = look(&context, &one.address);
                    unfinished.extend(records.into_iter().filter(|it| !it.is_finished()).map(|record| record.name));
                    if std::mem::replace(&mut one.mark, mark) != one.mark {
                        let _ = tell.blocking_send(one.uri.clone());
                    }
                }
                watch.retain(|name| unfinished.iter().any(|other| other == name));
                unfinished.iter().for_each(|name| watch.add(&context.store, name));
                if watch.sleep(Some(unwanted.as_fd()), (!all.is_empty()).then(|| Instant::now() + LOOK_EVERY)) {
                    return;
                }
                watch.changed(&context.store);
            }
        });
        Ok(Self { changed, _wanted: wanted })
    }

    /// The URI of the next resource to change.
    pub async fn next(&mut self) -> Option<String> {
        self.changed.recv().await
    }
}

/// The resource's mark, and the runs that it shows.
fn look(context: &Context, address: &Address) -> (String, Vec<Record>) {
    let (records, file) = match address {
        Address::Options => (Vec::new(), None),
        Address::Profiles => (Vec::new(), context.config_path()),
        Address::Sessions => (follow::recent(context, false, None).unwrap_or_default(), None),
        Address::Session { name, turn, view } => {
            let record = read::record(context, name, *turn).ok();
            let file = record.as_ref().filter(|record| !record.is_finished()).and_then(|record| match view {
                View::Transcript => Some(context.store.dir(&record.name).events()),
                View::Stderr => Some(super::transcript::stderr_of(context, record)),
                _ => None,
            });
            (record.into_iter().collect(), file)
        }
    };
    let states: Vec<_> = records.iter().map(|it| (&it.name, it.status, it.turn, it.finished_at)).collect();
    let written = file.and_then(|file| file.metadata().ok()).map(|file| (file.len(), file.modified().ok()));
    (format!("{states:?} {written:?}"), records)
}
