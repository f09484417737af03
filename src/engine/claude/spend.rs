//! What one claude process has spent.
//!
//! The stream has each response's tokens as it ends, but no cost, so the session's cost is asked for after each.
//! On a resume that starts from the earlier processes' sum. A `result` adds the tokens that the stream left out.

use std::collections::VecDeque;
use std::mem;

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
    on_subscription: bool,
    meter: Meter,
    /// The sum of the responses that have ended.
    streamed: Spend,
    /// The usage that the response in flight began with.
    begun: Option<Value>,
    seen: VecDeque<String>,
    /// The sum of what the results have said.
    settled: Spend,
    earlier_cost: f64,
    asking: bool,
    ask_again: bool,
}

impl Spending {
    /// `account` is from the answer to `initialize`.
    pub fn new(account: &Value) -> Self {
        Self {
            on_subscription: !account["subscriptionType"].is_null() || account["tokenSource"] == "claude.ai",
            // A response's cost is not unknown: it follows in a moment.
            streamed: Spend { cost_usd: Some(0.0), ..Spend::default() },
            ..Self::default()
        }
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
        self.ask_again = mem::replace(&mut self.asking, true);
        // `get_usage` is exact, but on a subscription it waits for the plan's limits, for ever if their server hangs.
        let request = match self.on_subscription {
            true => json!({"subtype": "get_session_cost"}),
            false => json!({"subtype": "get_usage", "skip_behaviors": true}),
        };
        if !self.ask_again {
            out.send(&json!({"type": "control_request", "request_id": REQUEST_ID, "request": request}));
        }
    }

    /// The answer to `ask`. One that comes before the first prompt is what earlier processes spent.
    pub fn answer(&mut self, answer: &Value, prompted: bool, out: &mut Output) {
        let in_words =
            || string(&answer["text"]).split_once('$')?.1.lines().next()?.trim().replace(',', "").parse().ok();
        match answer["session"]["total_cost_usd"].as_f64().or_else(in_words) {
            Some(cost) if prompted => self.cost(cost, out),
            Some(cost) => self.earlier_cost = cost,
            // The supervisor then knows that a dollar cap is not holding.
            None => self.streamed.cost_usd = None,
        }
        self.asking = false;
        if self.ask_again {
            self.ask(out);
        }
    }

    pub fn result(&mut self, result: &Value, out: &mut Output) {
        for model in result["model_usage_since_last_result"].as_object().into_iter().flat_map(|it| it.values()) {
            let count = |key: &str| model[key].as_u64().unwrap_or(0);
            let uncached = count("inputTokens").saturating_add(count("cacheCreationInputTokens"));
            self.settled.usage += Usage::new(uncached, count("cacheReadInputTokens"), count("outputTokens"));
        }
        self.cost(result["total_cost_usd"].as_f64().unwrap_or(0.0), out);
    }

    pub fn cost(&mut self, of_session: f64, out: &mut Output) {
        self.settled.cost_usd = Some(of_session - self.earlier_cost);
        self.meter.reach(&self.settled, out);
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
