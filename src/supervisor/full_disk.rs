//! What has been paid for is held in memory until there is room for it.

use std::time::{Duration, Instant};

use super::Supervisor;
use super::post::{Request, reply};
use crate::model::Result;
use crate::store::RunDir;

/// Nothing announces free space.
const PAUSE: Duration = Duration::from_millis(250);

impl Supervisor {
    /// Repeats `write` for as long as it fails on a full disk, unless the run is told to stop.
    pub(super) fn insist(&mut self, mut write: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let error = match write(self) {
                Err(error) if error.is_out_of_space() && !self.gave_up => error,
                done => {
                    RunDir::note_full_disk(self.post.lock(), false);
                    return done;
                }
            };
            RunDir::note_full_disk(self.post.lock(), true);
            for call in self.post.wait(Vec::new(), Some(Instant::now() + PAUSE)) {
                match call.request {
                    Request::Stop(failure) => (self.stop, self.gave_up) = (Some(failure), true),
                    _ => reply::<()>(call.caller.as_ref(), &Err(error.clone().hint("free some space"))),
                }
            }
        }
    }
}
