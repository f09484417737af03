//! What a run has because it is part of a graph, and what a group's coordinator is told.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::RunOptions;
use super::template::Template;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// The prompt, until it has been filled in.
    pub template: Option<Template>,
    /// The upstream runs whose branches its checkout starts from, until it has a base.
    pub base_of: Vec<String>,
    /// Whether its structured output is a track's report, which depute completes.
    pub is_track: bool,
    /// Stands for all that it was asked to do. While that stays the same, a plan does not run it again.
    pub fingerprint: String,
}

/// What only a group has. A coordinator is a new process, and starts members that were not known at launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub called_from: PathBuf,
    /// An autopilot's options as the caller gave them, checked against the caller's authority.
    pub asked: RunOptions,
    /// Whether an autopilot ends once it has a plan.
    pub dry_run: bool,
    /// The member whose answer is the group's, if one's is.
    pub stands_for: Option<String>,
}
