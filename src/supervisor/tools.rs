//! Telling a quiet tool that works from one that hangs.

use std::time::Instant;

use crate::engine::environment::engine_of_process;
use crate::os::process::Process;

/// What an engine's tools had done when they were last looked at.
#[derive(Default)]
pub(super) struct Tools {
    done: Vec<(u32, u64, u64)>,
    pub seen: Option<Instant>,
}

impl Tools {
    /// `all` are the run's processes. The engine does not count, nor any further process of its own in `session`.
    pub fn have_worked(&mut self, all: Vec<Process>, engine: Option<u32>, session: Option<u32>, now: Instant) -> bool {
        let is_engine = |process: &Process| {
            Some(process.pid) == engine
                || Some(process.session) == session && engine_of_process(&process.name, &process.arguments()).is_some()
        };
        let tools = all.iter().filter(|process| !is_engine(process));
        let mut done: Vec<_> = tools.map(|tool| (tool.pid, tool.cpu_ms, tool.bytes_written())).collect();
        done.sort_unstable();
        self.seen = Some(now);
        std::mem::replace(&mut self.done, done) != self.done
    }
}
