//! A reviewer's findings and the gate computed from them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    pub verdict: Verdict,
    /// Computed by depute from the findings. Null when unreviewed.
    pub gate: Option<Gate>,
    /// The reviewer's own, or why there was no review.
    pub summary: String,
    /// The most severe first. Their text is untrusted.
    pub findings: Vec<Finding>,
    /// A finding that carries this stage fails the gate.
    pub blocking_stage: String,
    /// The run that gave the verdict.
    pub reviewer: Option<String>,
    /// The git trees before and after the change that it saw, as `FROM..TO`.
    pub content: Option<String>,
    /// The review as Markdown.
    pub file: Option<PathBuf>,
}

impl Review {
    pub fn unreviewed(why: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Unreviewed,
            gate: None,
            summary: why.into(),
            findings: Vec::new(),
            blocking_stage: STAGES[0].to_owned(),
            reviewer: None,
            content: None,
            file: None,
        }
    }

    /// The git tree after the change that it saw.
    pub fn tree(&self) -> Option<&str> {
        Some(self.content.as_ref()?.split_once("..")?.1)
    }

    pub fn blocks(&self, finding: &Finding) -> bool {
        finding.fix_before.as_ref() == Some(&self.blocking_stage)
    }

    pub fn blocking(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| self.blocks(finding))
    }
}

/// The milestones by which a finding must be fixed, in order.
pub const STAGES: [&str; 4] = ["implementation", "trial", "required_check", "follow_up"];

/// What makes a run a review.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Never empty. The first one blocks.
    pub stages: Vec<String>,
    /// What is reviewed, for people.
    pub scope: String,
    /// The directory of the files that its prompt names.
    pub inputs: PathBuf,
    /// The id of the diff.
    pub content: Option<String>,
    /// A digest of the reviewer and of all that it is shown. A verdict is reused only for the same.
    pub key: String,
    /// For a judge, the turn of its parent that it judges.
    pub judged_turn: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approve,
    Revise,
    Reject,
    Unreviewed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Gate {
    Pass,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub severity: Severity,
    pub fix_before: Option<String>,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub issue: String,
    pub fix: Option<String>,
    /// Whether depute found the cited file and line. Null if no file is cited.
    pub citation_found: Option<bool>,
}

impl Finding {
    /// `file:line`.
    pub fn place(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(self.line.map_or_else(|| file.clone(), |line| format!("{file}:{line}")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Critical,
    Improvement,
    Minor,
}
