//! What runs share: spend caps, and pauses after a rate limit.

use jiff::Timestamp;
use serde::Serialize;

use super::{EngineKind, text};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ledger {
    pub id: String,
    pub budget_usd: Option<f64>,
    pub max_tokens: Option<u64>,
    pub tokens: u64,
    /// The known part of the cost.
    pub cost_usd: Option<f64>,
    /// Whether some run has used tokens at an unknown cost.
    pub cost_is_partial: bool,
}

impl Ledger {
    /// Why nothing more may be spent, if that is so.
    pub fn emptied(&self) -> Option<String> {
        let cost = self.cost_usd.unwrap_or(0.0);
        let dollars = self.budget_usd.filter(|cap| cost + ROUNDING >= *cap);
        let dollars = dollars.map(|cap| format!("{} of {}", text::dollars(cost), text::dollars(cap)));
        let tokens = self.max_tokens.filter(|cap| self.tokens >= *cap);
        let spent = dollars.or(tokens.map(|cap| format!("{} of {cap} tokens", self.tokens)))?;
        Some(format!("the ledger `{}` is empty: {spent} spent", self.id))
    }
}

/// What sums of dollars may be off by.
pub const ROUNDING: f64 = 1e-9;

/// One run's part of a ledger. It outlives the run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Charge {
    pub run: String,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pause {
    pub engine: EngineKind,
    pub account: String,
    pub until: Timestamp,
    pub reason: String,
}
