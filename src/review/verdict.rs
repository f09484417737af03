//! The answer that a reviewer must give, and the gate that follows from it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Finding, Gate, Review, Severity, Verdict, text};

const MOST_FINDINGS: usize = 200;
const MOST_CHARS: usize = 4000;

pub fn schema() -> Value {
    let optional = |kind: &str| json!({"type": [kind, "null"]});
    let finding = json!({
        "type": "object",
        "properties": {
            "severity": {"type": "string", "enum": ["critical", "improvement", "minor"]},
            "fix_before": optional("string"),
            "file": optional("string"),
            "line": optional("integer"),
            "issue": {"type": "string"},
            "fix": optional("string"),
        },
        "required": ["severity", "issue"],
    });
    json!({
        "type": "object",
        "properties": {
            "verdict": {"type": "string", "enum": ["approve", "revise", "reject", "unreviewed"]},
            "summary": {"type": "string"},
            "findings": {"type": "array", "items": finding},
        },
        "required": ["verdict", "findings"],
    })
}

#[derive(Deserialize)]
struct Answer {
    verdict: Verdict,
    #[serde(default)]
    summary: String,
    findings: Vec<Finding>,
}

pub(super) fn is_same_stage(one: &str, other: &str) -> bool {
    let plain = |stage: &str| stage.trim().to_lowercase().replace(['-', ' '], "_");
    plain(one) == plain(other)
}

/// The review in an answer that matches the schema, or what makes it malformed.
pub fn read(answer: &Value, stages: &[String]) -> Result<Review, String> {
    let Answer { verdict, summary, mut findings } = Answer::deserialize(answer).map_err(|cause| cause.to_string())?;
    let summary = text::head(summary.trim(), MOST_CHARS);
    let review = Review { blocking_stage: stages[0].clone(), ..Review::unreviewed(summary) };
    if verdict == Verdict::Unreviewed {
        return Ok(review);
    }
    if findings.len() > MOST_FINDINGS {
        return Err(format!("it has more than {MOST_FINDINGS} findings"));
    }
    for (index, finding) in findings.iter_mut().enumerate() {
        tidy(finding, stages);
        if finding.fix_before.is_none() && finding.severity != Severity::Minor {
            let (number, severity, stages) = (index + 1, finding.severity, stages.join(", "));
            return Err(format!("finding {number} is {severity}, so its `fix_before` must be one of {stages}"));
        }
    }
    findings.sort_by_key(|finding| finding.severity);
    let review = Review { verdict, findings, ..review };
    let gate = if review.blocking().count() == 0 { Gate::Pass } else { Gate::Fail };
    if (gate == Gate::Pass) != (verdict == Verdict::Approve) {
        let how_many = if gate == Gate::Pass { "no" } else { "a" };
        return Err(format!("the verdict is `{verdict}`, but {how_many} finding has `fix_before` {}", stages[0]));
    }
    Ok(Review { gate: Some(gate), ..review })
}

/// Spells its stage as the list does, and drops what is empty, unknown, too long or not the reviewer's to say.
fn tidy(finding: &mut Finding, stages: &[String]) {
    let cut = |said: &str| text::head(said.trim(), MOST_CHARS).to_owned();
    let kept = |said: &Option<String>| said.as_deref().map(cut).filter(|said| !said.is_empty());
    let known = |said: &String| stages.iter().find(|stage| is_same_stage(stage, said)).cloned();
    *finding = Finding {
        severity: finding.severity,
        fix_before: finding.fix_before.as_ref().and_then(known),
        file: kept(&finding.file),
        line: finding.line.filter(|line| *line > 0),
        issue: cut(&finding.issue),
        fix: kept(&finding.fix),
        citation_found: None,
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(verdict: &str, findings: &[(&str, Option<&str>)]) -> Result<Option<Gate>, String> {
        let findings =
            findings.iter().map(|(severity, stage)| json!({"severity": severity, "fix_before": stage, "issue": "x"}));
        let stages = ["to_merge".to_owned(), "later".to_owned()];
        read(&json!({"verdict": verdict, "findings": findings.collect::<Vec<_>>()}), &stages).map(|review| review.gate)
    }

    #[test]
    fn only_the_first_stage_blocks() {
        assert_eq!(gate("approve", &[("critical", Some("later")), ("minor", None)]), Ok(Some(Gate::Pass)));
        assert_eq!(gate("revise", &[("minor", Some("To-Merge"))]), Ok(Some(Gate::Fail)));
        assert_eq!(gate("reject", &[("improvement", Some("to_merge"))]), Ok(Some(Gate::Fail)));
        assert_eq!(gate("unreviewed", &[("critical", Some("to_merge"))]), Ok(None));
    }

    #[test]
    fn no_gate_comes_of_a_malformed_answer() {
        assert!(gate("approve", &[("critical", None)]).unwrap_err().contains("to_merge, later"));
        assert!(gate("approve", &[("improvement", Some("implementation"))]).is_err());
        assert!(gate("approve", &[("critical", Some("to_merge"))]).unwrap_err().contains("but a finding"));
        assert!(gate("reject", &[("critical", Some("later"))]).unwrap_err().contains("but no finding"));
    }
}
