//! Running a plan that has run before: which of its nodes stand, and replacing the others.

use std::collections::HashSet;

use super::Outline;
use crate::group::Roster;
use crate::model::{Error, Kind, Limits, Record, Result, Run, Status, text};
use crate::ops::{Context, read, reap, regroup};
use crate::os::files;
use crate::supervisor;

pub(super) fn run_again(
    context: &Context,
    Roster { group, task, members }: Roster,
    earlier: &Run,
    replace_failed: bool,
    outline: &mut Outline,
) -> Result<Record> {
    let (store, name) = (&context.store, group.name().to_owned());
    if earlier.record.kind != Kind::Plan || earlier.spec.cwd != group.spec.cwd || earlier.name() != name {
        let error = format!("a run named `{}` exists, in {}", earlier.name(), earlier.spec.cwd.display());
        return Err(Error::refused(error).hint(format!("depute reap {name}, or give the plan another name")));
    }
    context.authority.check_control(store, &name)?;
    let is_working = !supervisor::observe(store, &name)?.is_finished();
    let before = read::members(context, &earlier.record)?;
    let (mut redone, mut fresh, mut stale) = (HashSet::new(), Vec::new(), Vec::new());
    for ((member, prompt), node) in members.into_iter().zip(&mut outline.nodes) {
        if let Some(Run { record: old, progress, .. }) = store.find(member.name())? {
            if old.group.as_ref() != Some(&name) {
                let error = Error::refused(format!("a run named `{}` exists, outside the plan", old.name));
                return Err(error.hint("reap it, or rename the node"));
            }
            let is_same = progress.node.fingerprint == member.progress.node.fingerprint
                && old.name == member.record.name
                && !member.spec.options.after.iter().any(|upstream| redone.contains(upstream));
            let has_failed = old.status == Status::Error && (replace_failed || !old.is_lost());
            // One that never started has spent nothing, so trying it again needs nobody's word.
            let is_retried = replace_failed || (old.started_at.is_none() && !is_working);
            node.kept = is_same && !(has_failed && is_retried);
            if !node.kept {
                stale.push(old.name);
            } else if has_failed {
                outline.warnings.push(format!("`{}` stays {}; --replace-failed runs it again", old.name, old.state()));
            }
        }
        if !node.kept {
            redone.insert(member.record.name.clone());
            fresh.push((member, prompt));
        }
    }
    let has_ledger = |run: &Run| run.spec.ledgers.contains(&name);
    let has_changed = !fresh.is_empty() || earlier.record.members.len() != group.record.members.len();
    if is_working {
        if has_changed || has_ledger(earlier) != has_ledger(&group) || !integrates_alike(earlier, &group) {
            let names: Vec<&str> = fresh.iter().map(|(member, _)| member.name()).collect();
            let which = if names.is_empty() { String::new() } else { format!(" ({})", text::some_of(&names, 5)) };
            let error = Error::refused(format!("`{name}` is still working, so it cannot change{which}"));
            return Err(error.hint(format!("depute wait {name}, or depute kill {name}")));
        }
        return set_caps(context, &group).and_then(|()| supervisor::observe(store, &name));
    }
    let nodes: HashSet<String> = group.record.members.iter().map(|name| name.to_lowercase()).collect();
    // A node that has left the plan stays on record only if it has something to show.
    let is_void = |old: &Record| old.started_at.is_none() && !nodes.contains(&old.name.to_lowercase());
    stale.extend(before.into_iter().filter(is_void).map(|old| old.name));
    if has_changed || group.record.branch.is_none() {
        reap::supersede_branch(context, &name)?;
    }
    outline.warnings.extend(reap::supersede(context, &stale)?);
    set_caps(context, &group)?;
    let (dropped, lost) = regroup::lost_parts(context, &group.record)?;
    regroup::check_accounts(context, &dropped)?;
    outline.warnings.extend(regroup::resume_all(context, lost.iter().filter(|part| part.group.is_some()))?);
    let revived = regroup::revive(context, &earlier.record, Record::is_lost, |run| {
        let (created_at, turn_dir) = (run.record.created_at, run.record.turn_dir.clone());
        *run = Run { record: Record { created_at, turn_dir, ..group.record }, ..group };
        files::write_atomic(&store.dir(&name).brief(), task.as_bytes())?;
        store.charge(run, 0, None)?;
        supervisor::start(store, fresh, &context.env).map(drop)
    });
    revived?.map_or_else(|| supervisor::observe(store, &name), Ok)
}

fn integrates_alike(earlier: &Run, group: &Run) -> bool {
    let gates = |run: &Run| {
        let options = run.spec.options.clone();
        (run.record.branch.clone(), options.verify, options.judge, options.allow_paths)
    };
    gates(earlier) == gates(group)
}

/// The ledger keeps its charges and takes the file's caps. If it is new, the nodes that stand join it.
fn set_caps(context: &Context, group: &Run) -> Result<()> {
    let (store, name, options) = (&context.store, &group.record.name, &group.spec.options);
    if !group.spec.ledgers.contains(name) {
        return Ok(());
    }
    store.write(|| {
        store.set_ledger(name, options.tree_budget_usd, options.tree_max_tokens)?;
        for member in &group.record.members {
            let is_outside = |run: &Run| run.record.is_finished() && !run.spec.ledgers.contains(name);
            let Some(mut run) = store.find(member)?.filter(is_outside) else { continue };
            let others = std::mem::replace(&mut run.spec.ledgers, vec![name.clone()]);
            store.charge(&run, run.record.usage.counted(), run.record.cost_usd)?;
            run.spec.ledgers = [others, vec![name.clone()]].concat();
            run.spec.capped_in_dollars |= options.tree_budget_usd.is_some();
            run.record.limits = Limits::of(&run.spec);
            store.publish(&run)?;
        }
        Ok(())
    })?;
    supervisor::queue::wake(store, &store.unfinished_members(name)?);
    Ok(())
}
