//! Turns an engine's running totals into spend that is reported once.

use super::Output;
use crate::model::{Event, Spend, Usage};

/// An engine tells of one response through several channels, each with its own delay and its own gaps. Each
/// channel's total for this process is given to the meter, which reports whatever is beyond the highest so far.
#[derive(Default)]
pub struct Meter {
    reported: Spend,
}

impl Meter {
    pub fn reach(&mut self, total: &Spend, out: &mut Output) {
        let more = beyond(total, &self.reported);
        if more.usage.total_tokens > 0 || more.responses > 0 || more.cost_usd.is_some_and(|cost| cost > 1e-12) {
            add(&mut self.reported, &more);
            out.events.push(Event::Usage(more));
        }
    }
}

/// How far each of `total`'s figures is above `base`'s.
pub fn beyond(total: &Spend, base: &Spend) -> Spend {
    Spend {
        usage: Usage::new(
            total.usage.input_tokens.saturating_sub(base.usage.input_tokens),
            total.usage.cached_input_tokens.saturating_sub(base.usage.cached_input_tokens),
            total.usage.output_tokens.saturating_sub(base.usage.output_tokens),
        ),
        cost_usd: total.cost_usd.map(|cost| (cost - base.cost_usd.unwrap_or(0.0)).max(0.0)),
        responses: total.responses.saturating_sub(base.responses),
    }
}

pub fn add(total: &mut Spend, more: &Spend) {
    total.usage += more.usage;
    total.responses = total.responses.saturating_add(more.responses);
    if let Some(cost) = more.cost_usd {
        *total.cost_usd.get_or_insert(0.0) += cost;
    }
}
