//! Checking a plan, running it, and running it again.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use super::reap::{self, Reap};
use super::{Context, recover};
use crate::engine::environment;
pub use crate::group::plan::{Remark, Remarks, Source};
use crate::group::{Roster, plan};
use crate::model::{Access, Error, FailureClass, Kind, Limits, Record, Result, Run, Span, Status, text};
use crate::{git, launch, supervisor};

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
        Some(earlier) => run_again(context, roster, &earlier, replace_failed, &mut outline)?,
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

fn run_again(
    context: &Context,
    roster: Roster,
    earlier: &Run,
    replace_failed: bool,
    outline: &mut Outline,
) -> Result<Record> {
    let (store, Roster { group, task, members }) = (&context.store, roster);
    let name = group.name().to_owned();
    if earlier.record.kind != Kind::Plan || earlier.spec.cwd != group.spec.cwd || earlier.name() != name {
        let error = format!("a run named `{}` exists, in {}", earlier.name(), earlier.spec.cwd.display());
        return Err(Error::refused(error).hint(format!("depute reap {name}, or give the plan another name")));
    }
    context.authority.check_control(store, &name)?;
    let (mut redone, mut fresh, mut stale) = (HashSet::new(), Vec::new(), Vec::new());
    let is_working = !supervisor::observe(store, &name)?.is_finished();
    for ((member, prompt), node) in members.into_iter().zip(&mut outline.nodes) {
        let old = store.find(member.name())?;
        if let Some(old) = &old {
            if old.record.group.as_ref() != Some(&name) {
                let error = Error::refused(format!("a run named `{}` exists, outside the plan", old.name()));
                return Err(error.hint("reap it, or rename the node"));
            }
            let record =
                if old.record.is_finished() { old.record.clone() } else { supervisor::observe(store, old.name())? };
            let is_same = old.progress.node.fingerprint == member.progress.node.fingerprint
                && !member.spec.options.after.iter().any(|upstream| redone.contains(upstream));
            let has_failed =
                record.status == Status::Error && (replace_failed || record.failure_class != Some(FailureClass::Lost));
            // One that never started has spent nothing, so trying it again needs nobody's word.
            node.kept = is_same && !(has_failed && (replace_failed || (record.started_at.is_none() && !is_working)));
            if node.kept && has_failed {
                outline.warnings.push(format!(
                    "`{}` stays {}; --replace-failed runs it again",
                    record.name,
                    record.state()
                ));
            }
        }
        if !node.kept {
            redone.insert(member.record.name.clone());
            stale.extend(old);
            fresh.push((member, prompt));
        }
    }
    if is_working {
        let names: Vec<&str> = fresh.iter().map(|(member, _)| member.name()).collect();
        if names.is_empty() && earlier.record.members.len() == group.record.members.len() {
            return set_caps(context, &group).and_then(|()| supervisor::observe(store, &name));
        }
        let error = format!("`{name}` is still working, so its nodes cannot change ({})", text::some_of(&names, 5));
        return Err(Error::refused(error).hint(format!("depute wait {name}, or depute kill {name}")));
    }
    outline.warnings.extend(clear_away(context, &stale)?);
    set_caps(context, &group)?;
    let (dropped, lost) = recover::lost_parts(context, &group.record)?;
    recover::check_accounts(context, &dropped)?;
    for member in lost.iter().filter(|member| member.group.is_some()) {
        let error = recover::recover_one(context, member, false)?.error;
        outline.warnings.extend(error.map(|error| format!("`{}` stays lost: {error}", member.name)));
    }
    let revived = recover::revive_group(context, &earlier.record, |run| {
        let record =
            Record { created_at: run.record.created_at, turn_dir: run.record.turn_dir.clone(), ..group.record };
        *run = Run { record, ..group };
        crate::os::files::write_atomic(&store.dir(&name).brief(), task.as_bytes())?;
        store.charge(run, 0, None)?;
        supervisor::start(store, fresh, &context.env).map(drop)
    });
    revived?.map_or_else(|| supervisor::observe(store, &name), Ok)
}

/// The ledger keeps its charges, and takes the file's caps.
fn set_caps(context: &Context, group: &Run) -> Result<()> {
    let options = &group.spec.options;
    if !group.spec.ledgers.contains(&group.record.name) {
        return Ok(());
    }
    context.store.set_ledger(group.name(), options.tree_budget_usd, options.tree_max_tokens)
}

/// Reaps the runs that are to be repeated. A branch with unmerged work is saved under a ref first.
fn clear_away(context: &Context, stale: &[Run]) -> Result<Vec<String>> {
    if stale.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<String> = stale.iter().map(|run| run.record.name.clone()).collect();
    let (reaping, mut notes) = (reap::reap(context, &names, &Reap::default())?, Vec::new());
    if let Some(failed) = reaping.failed.first() {
        return Err(failed.error.clone().within(format!("cannot replace `{}`", failed.name)));
    }
    for mut reaped in reaping.reaped {
        let old = stale.iter().find(|run| reaped.branch.is_some() && run.name() == reaped.name);
        if let Some((branch, old)) = reaped.branch.take_if(|branch| branch.fate == git::Fate::Unmerged).zip(old) {
            let mut there = context.clone();
            there.cwd = old.spec.cwd.clone();
            let discard = Reap { discard: Some(branch.tip), ..Reap::default() };
            let discarded = reap::reap(&there, std::slice::from_ref(&reaped.name), &discard)?.reaped;
            reaped.saved.extend(discarded.into_iter().flat_map(|discarded| discarded.saved));
        }
        notes.extend(reaped.notes().into_iter().map(|note| format!("replaced {}: {note}", reaped.name)));
    }
    Ok(notes)
}
