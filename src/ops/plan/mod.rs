//! Checking a plan, and running it.

mod rerun;

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Context, reap};
use crate::engine::environment;
pub use crate::group::plan::{Remark, Remarks, Source};
use crate::group::{Roster, plan};
use crate::launch;
use crate::model::{Access, Error, Limits, Record, Result, Run, Span};

#[derive(Debug, Default, Serialize)]
pub struct Outline {
    pub name: String,
    /// Each after those that it waits for. Empty if the plan has a mistake.
    pub nodes: Vec<Node>,
    pub tree_budget_usd: Option<f64>,
    pub tree_max_tokens: Option<u64>,
    /// Where the nodes' branches are merged, if they are.
    pub branch: Option<String>,
    pub billing: BTreeSet<String>,
    /// The names of the secrets that some node does not get.
    pub withheld: BTreeSet<String>,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub remarks: Remarks,
}

#[derive(Debug, Serialize)]
pub struct Node {
    pub name: String,
    pub run: String,
    pub after: Vec<String>,
    /// How far it is indented in a drawing.
    pub depth: usize,
    pub profile: String,
    pub model: Option<String>,
    pub access: Access,
    pub branch: Option<String>,
    pub limits: Limits,
    pub timeout: Option<Span>,
    pub verify: Option<String>,
    /// Whether it is not run, because its run of an earlier round stands.
    pub kept: bool,
}

pub struct Launched {
    pub record: Record,
    pub outline: Outline,
}

/// It spends and creates nothing. Mistakes are in the result, not an error.
pub fn check(context: &Context, source: &Source) -> Outline {
    resolve(context, source).1
}

/// Returns once the plan is on record. A plan that has run before keeps its unchanged good nodes.
pub fn run(context: &Context, source: &Source, replace_failed: bool) -> Result<Launched> {
    launch::check_can_launch(context)?;
    let (roster, mut outline) = resolve(context, source);
    outline.remarks.refuse(&source.label())?;
    let roster = roster.ok_or_else(|| Error::bug("a plan with no mistake has no runs"))?;
    let mut record = match context.store.find(roster.group.name())? {
        Some(earlier) => rerun::run_again(context, roster, &earlier, replace_failed, &mut outline)?,
        None => roster.start(context).map_err(|error| rename_hint(error, &outline.name))?,
    };
    outline.warnings.extend(reap::expire(context, &record.name).unwrap_or_else(|error| vec![error.to_string()]));
    record.warnings = outline.warnings.clone();
    Ok(Launched { record, outline })
}

fn rename_hint(error: Error, plan: &str) -> Error {
    let is_about_name = error.hint.as_ref().is_some_and(|hint| hint.contains("--name"));
    if is_about_name {
        error.hint(format!("reap that run, or give the plan another name than `{plan}`"))
    } else {
        error
    }
}

fn resolve(context: &Context, source: &Source) -> (Option<Roster>, Outline) {
    let plan::Resolved { roster, depths, remarks } = plan::resolve(context, source);
    let mut outline = Outline { remarks, ..Outline::default() };
    let Some(Roster { group, members, .. }) = &roster else { return (None, outline) };
    let short = |run: &String| run[group.name().len() + 1..].to_owned();
    let mut agents = Vec::new();
    for ((Run { record, spec, .. }, _), depth) in members.iter().zip(depths) {
        outline.nodes.push(Node {
            name: short(&record.name),
            run: record.name.clone(),
            after: spec.options.after.iter().map(short).collect(),
            depth,
            profile: record.profile.clone(),
            model: record.model.clone(),
            access: record.access,
            branch: record.branch.clone(),
            limits: record.limits.clone(),
            timeout: spec.options.timeout(),
            verify: spec.options.verify.clone(),
            kept: false,
        });
        if agents.last() != Some(&&spec.agent) {
            agents.push(&spec.agent);
            outline.billing.insert(spec.agent.account.billing.clone());
            outline.withheld.extend(environment::for_child(&spec.agent, &context.env).withheld);
        }
    }
    let Run { record, spec, .. } = group;
    (outline.name, outline.branch, outline.warnings) =
        (record.name.clone(), record.branch.clone(), record.warnings.clone());
    (outline.tree_budget_usd, outline.tree_max_tokens) = (spec.options.tree_budget_usd, spec.options.tree_max_tokens);
    (roster, outline)
}
