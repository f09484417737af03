//! From one round of review to the next.

use std::collections::HashSet;

use crate::model::{Finding, Review, text};

/// The share of their words that two tellings of one finding have in common.
const ALIKE: f64 = 0.8;

pub(super) fn blocking_as_text(review: &Review) -> String {
    let describe = |finding: &Finding| {
        let unfound = if finding.citation_found == Some(false) { " (which does not exist)" } else { "" };
        let place = finding.place().map_or(String::new(), |place| format!(" at {place}{unfound}"));
        let fix = finding.fix.as_ref().map_or(String::new(), |fix| format!("\nSuggested fix: {fix}"));
        format!("{}{place}\nIssue: {}{fix}", finding.severity, finding.issue)
    };
    review.blocking().map(describe).collect::<Vec<_>>().join("\n\n")
}

/// What the author is told.
pub fn revision_request(review: &Review) -> String {
    format!(
        "A reviewer found faults that block your work.\n{}\nCheck each one against the code, and fix those that are \
        real, within your task. If one is mistaken, say why in your final message, which the reviewer will read.",
        text::fence("its findings", &blocking_as_text(review))
    )
}

/// Whether a finding that blocked before still does.
pub fn recurs(earlier: &Review, review: &Review) -> bool {
    review.blocking().any(|finding| earlier.blocking().any(|old| is_same(old, finding)))
}

/// Keeps the findings that did not block, which a later round does not look for.
pub fn carry_over(earlier: &Review, review: &mut Review) {
    let is_kept = |old: &&Finding| !earlier.blocks(old) && !review.findings.iter().any(|new| is_same(old, new));
    let kept: Vec<Finding> = earlier.findings.iter().filter(is_kept).cloned().collect();
    review.findings.extend(kept);
    review.findings.sort_by_key(|finding| finding.severity);
}

/// Lines move as code is edited, so they play no part.
fn is_same(one: &Finding, other: &Finding) -> bool {
    let words = |finding: &Finding| -> HashSet<String> {
        let words = finding.issue.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect()
    };
    one.file == other.file && {
        let (one, other) = (words(one), words(other));
        one.intersection(&other).count() as f64 >= ALIKE * one.union(&other).count() as f64
    }
}
