//! What one claude process has spent.
//!
//! The stream has each response's tokens as it ends, but no cost. The session's totals, in a `result` or on
//! request, have the cost and the sub-agents' share, and on a resume they start from the earlier processes' sum.

use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::engine::Output;
use crate::engine::meter::{self, Meter};
use crate::engine::rpc::string;
use crate::model::{Spend, Usage};

pub const REQUEST_ID: &str = "usage";

/// Sub-agents' messages interleave, so the last id alone would not tell a repeat from a new response.
const REMEMBERED_IDS: usize = 64;

#[derive(Default)]
pub struct Spending {
    capped: bool,
    meter: Meter,
    /// The sum of the responses that have ended.
    streamed: Spend,
    /// The usage that the response in flight began with.
    begun: Option<Value>,
    seen: VecDeque<String>,
    before_this_process: Spend,
    asking: bool,
    ask_again: bool,
    /// On a subscription the totals come with the plan's limits, which claude may fetch: only a cap is worth that.
    wait_for_result: bool,
}

impl Spending {
    pub fn new(capped: bool) -> Self {
        Self { capped, streamed: Spend { cost_usd: Some(0.0), ..Spend::default() }, ..Self::default() }
    }

    pub fn stream_event(&mut self, event: &Value, out: &mut Output) {
        match string(&event["type"]) {
            "message_start" => {
                self.cut_short(out);
                self.is_new(&event["message"]);
                self.begun = Some(event["message"]["usage"].clone());
            }
            "message_delta" => {
                if let Some(begun) = self.begun.take() {
                    self.response(&[&begun, &event["usage"]], 1, out);
                    self.ask(out);
                }
            }
            _ => {}
        }
    }

    /// One block of a message. Only a sub-agent's response, or one that was not streamed, is news here.
    pub fn message(&mut self, message: &Value, out: &mut Output) {
        if self.is_new(message) {
            self.response(&[&message["usage"]], 1, out);
            self.ask(out);
        }
    }

    /// The input of a response that never ended is billed all the same.
    pub fn cut_short(&mut self, out: &mut Output) {
        if let Some(begun) = self.begun.take() {
            self.response(&[&begun], 0, out);
        }
    }

    pub fn ask(&mut self, out: &mut Output) {
        self.ask_again = self.asking;
        if !self.asking && !self.wait_for_result {
            self.asking = true;
            let request = json!({"subtype": "get_usage", "skip_behaviors": true});
            out.send(&json!({"type": "control_request", "request_id": REQUEST_ID, "request": request}));
        }
    }

    /// The answer to `ask`. One that comes before the first prompt is what earlier processes spent.
    pub fn answer(&mut self, answer: &Value, prompted: bool, out: &mut Output) {
        self.asking = false;
        self.wait_for_result = answer["rate_limits_available"] == true && !self.capped;
        let session = &answer["session"];
        if prompted {
            self.totals(&session["total_cost_usd"], &session["model_usage"], out);
        } else {
            self.before_this_process = session_total(&session["total_cost_usd"], &session["model_usage"]);
        }
        if self.ask_again {
            self.ask(out);
        }
    }

    pub fn totals(&mut self, cost: &Value, by_model: &Value, out: &mut Output) {
        self.meter.reach(&meter::beyond(&session_total(cost, by_model), &self.before_this_process), out);
    }

    fn is_new(&mut self, message: &Value) -> bool {
        let id = string(&message["id"]);
        let is_new = !self.seen.iter().any(|seen| seen == id);
        if is_new {
            self.seen.truncate(REMEMBERED_IDS);
            self.seen.push_front(id.to_owned());
        }
        is_new
    }

    /// `usages` are one response's, each cumulative and perhaps partial.
    fn response(&mut self, usages: &[&Value], responses: u64, out: &mut Output) {
        let most = |key: &str| usages.iter().filter_map(|usage| usage[key].as_u64()).max().unwrap_or(0);
        let uncached = most("input_tokens").saturating_add(most("cache_creation_input_tokens"));
        let usage = Usage::new(uncached, most("cache_read_input_tokens"), most("output_tokens"));
        meter::add(&mut self.streamed, &Spend { usage, cost_usd: None, responses });
        self.meter.reach(&self.streamed, out);
    }
}

fn session_total(cost: &Value, by_model: &Value) -> Spend {
    let mut usage = Usage::default();
    for model in by_model.as_object().into_iter().flat_map(|models| models.values()) {
        let count = |key: &str| model[key].as_u64().unwrap_or(0);
        let uncached = count("inputTokens").saturating_add(count("cacheCreationInputTokens"));
        usage += Usage::new(uncached, count("cacheReadInputTokens"), count("outputTokens"));
    }
    Spend { usage, cost_usd: cost.as_f64(), responses: 0 }
}
