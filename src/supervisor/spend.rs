//! Counting what a run spends, and holding it against its caps. No I/O.

use std::cmp::Ordering;

use crate::model::{ROUNDING, Run, Spend, text};

/// A dollar cap means nothing on an engine that has answered this often without naming a cost.
const MOST_UNPRICED: u64 = 2;

/// Adds `spend` to the record, and returns its cost if that is known.
pub(super) fn add(run: &mut Run, spend: &Spend) -> Option<f64> {
    let Run { record, spec, progress } = run;
    let price = [&record.model, &spec.agent.model].into_iter().flatten().find_map(|model| spec.prices.get(model));
    let reported = spend.cost_usd.filter(|cost| cost.is_finite() && *cost >= 0.0);
    let cost = price.map(|price| price.of(&spend.usage)).or(reported);
    record.usage += spend.usage;
    record.responses = record.responses.saturating_add(spend.responses);
    record.cost_usd = sum(record.cost_usd, cost);
    progress.unpriced = if cost.is_some() { 0 } else { progress.unpriced.saturating_add(spend.responses) };
    cost
}

/// Unknown only if both are.
pub(super) fn sum(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(|one, other| one + other)
}

/// Why the run may not ask for another response.
pub fn exhausted(run: &Run) -> Option<String> {
    reached(run, Ordering::Equal)
}

/// Why the run must stop now. At a cap exactly, the response in flight may still be its answer.
pub(super) fn exceeded(run: &Run) -> Option<String> {
    reached(run, Ordering::Greater)
}

fn reached(run: &Run, at_least: Ordering) -> Option<String> {
    let Run { record, spec, progress } = run;
    let (cost, tokens, responses) = (record.cost_usd.unwrap_or(0.0), record.usage.counted(), record.responses);
    let dollars = |cap: &f64| if (cost - cap).abs() < ROUNDING { Ordering::Equal } else { cost.total_cmp(cap) };
    if let Some(cap) = spec.options.budget_usd.filter(|cap| dollars(cap) >= at_least) {
        return Some(format!("it has cost {} of --budget-usd {}", text::dollars(cost), text::dollars(cap)));
    }
    if let Some(cap) = spec.options.max_tokens.filter(|cap| tokens.cmp(cap) >= at_least) {
        return Some(format!("it has used {tokens} tokens of --max-tokens {cap}"));
    }
    if let Some(cap) = spec.options.max_turns.filter(|cap| responses.cmp(cap) >= at_least) {
        return Some(format!("it has had {} of --max-turns {cap}", text::count(responses as usize, "response")));
    }
    (spec.capped_in_dollars && progress.unpriced > MOST_UNPRICED).then(|| {
        let model = record.model.as_deref().unwrap_or("MODEL");
        format!(
            "{} reports no cost, so a dollar cap cannot hold; set [prices.\"{model}\"] or cap tokens",
            record.engine
        )
    })
}
