//! Simulating merges: each run into the caller's branch, and each pair of runs with each other.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Context;
use super::work::{Work, common_destination};
use crate::git::Target;
use crate::model::Result;

#[derive(Debug, Serialize)]
pub struct Conflicts {
    /// The branch that the runs were merged into.
    pub target: String,
    pub found: Vec<Clash>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Clash {
    pub run: String,
    /// The other run; null for the target.
    pub with: Option<String>,
    pub kind: ClashKind,
    pub files: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ClashKind {
    Conflict,
    /// The user has uncommitted work in the files.
    Uncommitted,
    /// Both change the files, and they merge.
    Overlap,
}

impl Conflicts {
    pub fn all_merge(&self) -> bool {
        self.found.iter().all(|clash| clash.kind == ClashKind::Overlap)
    }
}

pub fn conflicts(context: &Context, names: &[String]) -> Result<Conflicts> {
    let all = Work::named(context, names)?;
    let target = Target::read(&common_destination(context, &all)?, &context.env)?;
    let tips = all.iter().map(|work| work.tip(&target.repo, context)).collect::<Result<Vec<_>>>()?;
    let mut found = Vec::new();
    for (index, (work, tip)) in all.iter().zip(&tips).enumerate() {
        let mut add = |with: Option<&Work>, kind, files: Vec<String>| {
            let (run, with) = (work.name().to_owned(), with.map(|other| other.name().to_owned()));
            found.extend((!files.is_empty()).then_some(Clash { run, with, kind, files }));
        };
        let (conflicting, in_the_way) = target.simulate(tip)?;
        add(None, ClashKind::Conflict, conflicting);
        add(None, ClashKind::Uncommitted, in_the_way);
        for (other, other_tip) in all.iter().zip(&tips).skip(index + 1) {
            let conflicting = target.simulate_pair(tip, other_tip)?;
            let shared = &files(work) & &files(other);
            let merging = shared.into_iter().filter(|file| !conflicting.contains(file)).cloned().collect();
            add(Some(other), ClashKind::Conflict, conflicting);
            add(Some(other), ClashKind::Overlap, merging);
        }
    }
    let working = all.iter().filter(|work| !work.run.record.is_finished());
    let warnings = working.map(|work| format!("{} is still working; its current turn is not counted", work.name()));
    Ok(Conflicts { target: target.name().to_owned(), found, warnings: warnings.collect() })
}

fn files(work: &Work) -> BTreeSet<&String> {
    work.run.record.changes.iter().flat_map(|changes| &changes.files).collect()
}
