//! A reviewer's prompt, its verdict and the gate computed from it. Nothing here starts a process.

pub mod citations;
pub mod markdown;
pub mod prompt;
pub mod rounds;
pub mod rules;
pub mod verdict;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::git::Diff;
use crate::model::{Error, Result, Review, STAGES, Verify, text};

const MOST_STAGES: usize = 20;

/// All that a reviewer is shown.
#[derive(Clone, Copy, Default)]
pub struct Material<'a> {
    /// What is reviewed, as in "the uncommitted change".
    pub scope: &'a str,
    /// The caller's own instructions. Fence whatever in it came from a child.
    pub context: &'a str,
    pub diff: Option<&'a Diff>,
    /// Whether the files on disk may be other than the diff leaves them.
    pub elsewhere: bool,
    pub work: Option<Work<'a>>,
    /// In a later round, the review whose findings were to be fixed.
    pub earlier: Option<&'a Review>,
    /// Where to look for the project's rules, if not where the reviewer works.
    pub project: Option<&'a Path>,
}

/// What a judged run was asked, and what it says of the outcome.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub brief: &'a str,
    pub answer: &'a str,
    pub verify: Option<&'a Verify>,
}

// How findings are to be given.
#[derive(clap::Args, Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Terms {
    /// The milestones by which findings must be fixed; the first fails the gate (default: implementation, trial,
    /// required_check, follow_up)
    #[arg(long, value_name = "STAGES", value_delimiter = ',')]
    pub stages: Vec<String>,
    /// The language of the findings (default: that of the request)
    #[arg(long, value_name = "LANGUAGE")]
    pub lang: Option<String>,
}

impl Terms {
    /// The stages in effect.
    pub fn stages(&self) -> Result<Vec<String>> {
        if self.stages.is_empty() {
            return Ok(STAGES.map(String::from).into());
        }
        let refusal = |what: String| Error::refused(format!("--stages {what}")).hint("--stages merge,release,later");
        if self.stages.len() > MOST_STAGES {
            return Err(refusal(format!("takes at most {MOST_STAGES}")));
        }
        let mut stages: Vec<String> = Vec::new();
        for stage in self.stages.iter().map(|stage| stage.trim()) {
            let is_plain = stage.chars().all(|c| c.is_alphanumeric() || "_-. ".contains(c));
            if !is_plain || !(1..=40).contains(&stage.chars().count()) {
                return Err(refusal(format!("has `{}`, which is not a short name", text::one_line(stage, 50))));
            }
            if stages.iter().any(|other| verdict::is_same_stage(other, stage)) {
                return Err(refusal(format!("has `{stage}` twice")));
            }
            stages.push(stage.to_owned());
        }
        Ok(stages)
    }
}
