//! A review in agent-delegate's layout, which scripts parse.

use crate::model::{Finding, Review, Run, Severity, text};

pub const SEVERITIES: [(Severity, &str); 3] =
    [(Severity::Critical, "Critical"), (Severity::Improvement, "Improvement"), (Severity::Minor, "Minor")];

/// `claude->codex`: who asked, and who answered.
pub fn direction(run: &Run) -> String {
    format!("{}->{}", run.spec.lead.map_or("user".to_owned(), |lead| lead.to_string()), run.record.engine)
}

/// `run` is the reviewer, or the run that was judged.
pub fn render(run: &Run, review: &Review) -> String {
    let (name, assignment) = (run.name(), run.spec.review.as_ref());
    let reviewer = match assignment {
        Some(_) => direction(run),
        None => review.reviewer.clone().unwrap_or("none".into()),
    };
    let mut page = format!(
        "# Review: {name}\ntype: review\n\n## Meta\n- Reviewer: depute ({reviewer})\n- Date: {:.0}\n- Scope: {}\n\
        - Basis: {}\n\n## Findings\n",
        run.record.finished_at.unwrap_or(run.record.created_at),
        assignment.map_or(format!("the work of {name}"), |assignment| inert(&assignment.scope)),
        review.content.as_ref().map_or("no diff".to_owned(), |trees| format!("the diff of the git trees {trees}")),
    );
    let mut counts = Vec::new();
    for (severity, title) in SEVERITIES {
        let items: Vec<String> = review.findings.iter().filter(|it| it.severity == severity).map(item).collect();
        page += &format!("\n### {title}\n{}\n", if items.is_empty() { "- none".into() } else { items.join("\n") });
        counts.push(format!("{title}: {}", items.len()));
    }
    page + &format!(
        "\n## Summary\n- {}\n- Fix before {}: {}\n- Gate: {}\n- Verdict: {}. {}\n",
        counts.join(" | "),
        review.blocking_stage,
        review.blocking().count(),
        review.gate.map_or("none".to_owned(), |gate| gate.to_string()),
        review.verdict,
        inert(&review.summary),
    )
}

fn item(finding: &Finding) -> String {
    let topic = inert(&text::one_line(finding.issue.split(". ").next().unwrap_or_default(), 60));
    let topic = if finding.severity == Severity::Minor { topic } else { format!("[ ] **{topic}**") };
    // Nothing can be escaped in a code span.
    let place = finding.place().map(|place| unlabelled(&place, " ").replace('`', "'")).unwrap_or("-".into());
    let stage = finding.fix_before.as_ref().map_or(String::new(), |stage| format!(" — fix_before: {stage}"));
    let fix = finding.fix.as_ref().map_or(String::new(), |fix| format!(" Fix: {}", inert(fix)));
    let unfound = if finding.citation_found == Some(false) { " (The cited place does not exist.)" } else { "" };
    format!("- {topic} `{place}`{stage} — {}{fix}{unfound}", inert(&finding.issue))
}

/// A reviewer's text on one line, with no markup that loads, links or hides anything.
fn inert(said: &str) -> String {
    let escaped = said.replace('\\', "\\\\").replace('<', "&lt;").replace('[', "\\[").replace('*', "\\*");
    unlabelled(&escaped, "&#58;")
}

/// On one line, and with nothing that a script would take for the gate or a stage.
fn unlabelled(said: &str, colon: &str) -> String {
    let line = text::one_line(said, usize::MAX);
    ["Gate", "fix_before"]
        .iter()
        .fold(line, |line, label| line.replace(&format!("{label}:"), &format!("{label}{colon}")))
}
