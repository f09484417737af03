//! What one codex process has spent.
//!
//! The app server tells of a response only once its tool has returned, and never if the process dies first. The
//! rollout file has it at once, so that is read too.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::engine::Output;
use crate::engine::meter::{self, Meter};
use crate::engine::rpc::string;
use crate::engine::transcript::Transcript;
use crate::model::{Spend, Usage};

/// The method of the line that says that the rollout has news.
pub const ROLLOUT_GREW: &str = "depute/rolloutGrew";

/// How often the rollout is read while a tool runs. At other times the server's own word is prompt.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Spending {
    meter: Meter,
    /// The sum of what the server has told, over the thread and its sub-agents.
    told: Spend,
    /// The part of that which the thread's rollout lacks.
    by_sub_agents: Spend,
    /// Each thread's last total, which runs on across processes.
    totals: HashMap<String, Spend>,
    rollout: Arc<Mutex<Rollout>>,
    /// Tells the watcher whether a tool is running. Dropping it ends the watcher.
    watcher: Option<mpsc::Sender<bool>>,
}

impl Spending {
    /// Counts what is added to the rollout from now on.
    pub fn watch(&mut self, path: PathBuf, side: Arc<dyn Fn(Vec<u8>) + Send + Sync>) {
        self.rollout = Arc::new(Mutex::new(Rollout { file: Transcript::from_now(path), total: Spend::default() }));
        let (sender, receiver) = mpsc::channel();
        self.watcher = Some(sender);
        let rollout = self.rollout.clone();
        std::thread::spawn(move || {
            let (mut tool_runs, mut responses) = (false, 0);
            loop {
                match receiver.recv_timeout(if tool_runs { INTERVAL } else { Duration::MAX }) {
                    Ok(runs) => tool_runs = runs,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                let now = total(&rollout).responses;
                if std::mem::replace(&mut responses, now) < now && tool_runs {
                    side(format!(r#"{{"method":"{ROLLOUT_GREW}"}}"#).into_bytes());
                }
            }
        });
    }

    pub fn set_tool_running(&self, runs: bool) {
        if let Some(watcher) = &self.watcher {
            let _ = watcher.send(runs);
        }
    }

    pub fn read_rollout(&mut self, out: &mut Output) {
        let mut total = total(&self.rollout);
        meter::add(&mut total, &self.by_sub_agents);
        self.meter.reach(&total, out);
    }

    /// A `thread/tokenUsage/updated`. Before the first turn it only repeats an earlier process's last one.
    pub fn update(&mut self, params: &Value, is_main: bool, prompted: bool, out: &mut Output) {
        let read = |key| response(&params["tokenUsage"][key], ["inputTokens", "cachedInputTokens", "outputTokens"]);
        let total = read("total");
        let more = match self.totals.insert(string(&params["threadId"]).to_owned(), total.clone()) {
            Some(before) => meter::beyond(&total, &before),
            None => read("last"),
        };
        if prompted && more.usage.total_tokens > 0 {
            let more = Spend { responses: 1, ..more };
            meter::add(&mut self.told, &more);
            if !is_main {
                meter::add(&mut self.by_sub_agents, &more);
            }
            self.meter.reach(&self.told, out);
            self.read_rollout(out);
        }
    }
}

#[derive(Default)]
struct Rollout {
    file: Transcript,
    total: Spend,
}

/// A new thread has no file yet, and one on another machine never has.
fn total(rollout: &Mutex<Rollout>) -> Spend {
    let Ok(mut rollout) = rollout.lock() else { return Spend::default() };
    let Rollout { file, total } = &mut *rollout;
    file.read(|record| in_record(&record).iter().for_each(|spend| meter::add(total, spend)));
    total.clone()
}

/// The response that a line of the rollout tells of.
pub fn in_record(record: &Value) -> Option<Spend> {
    let keys = ["input_tokens", "cached_input_tokens", "output_tokens"];
    (record["type"] == "token_usage_record").then(|| response(&record["payload"]["usage"], keys))
}

/// codex's input count includes the cached part.
fn response(usage: &Value, keys: [&str; 3]) -> Spend {
    let [input, cached, output] = keys.map(|key| usage[key].as_u64().unwrap_or(0));
    Spend { usage: Usage::new(input.saturating_sub(cached), cached, output), cost_usd: None, responses: 1 }
}
