//! Giving a finished group a new coordinator: after a crash, a change to its plan, or a fix to a member.

use super::{Context, read, recover};
use crate::launch;
use crate::model::{Error, FailureClass, Kind, Record, Result, Run, Status};
use crate::supervisor::{self, held};

/// A group's lost runs: those that never had a supervisor, and the others.
pub(super) fn lost_parts(context: &Context, group: &Record) -> Result<(Vec<Record>, Vec<Record>)> {
    let mut parts = read::parts(context, group)?;
    parts.retain(|part| part.is_lost() && [&part.group, &part.parent].contains(&&Some(group.name.clone())));
    Ok(parts.into_iter().partition(|part| held::was_dropped(&context.store, part)))
}

/// Members that have yet to start will get this caller's environment.
pub(super) fn check_accounts(context: &Context, members: &[Record]) -> Result<()> {
    launch::check_can_launch(context)?;
    let check = |member: &Record| launch::check_account(&context.store.get(&member.name)?.spec.agent, &context.env);
    members.iter().try_for_each(check)
}

/// Resumes each of these members, and returns a warning for each that stays as it is.
pub(super) fn resume_all<'a>(context: &Context, members: impl Iterator<Item = &'a Record>) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for member in members {
        let error = recover::recover_one(context, member, false)?.error;
        warnings.extend(error.map(|error| format!("`{}` stays {}: {error}", member.name, member.state())));
    }
    Ok(warnings)
}

/// `waits_again` chooses among the members that ended before they had a supervisor. None if the group is at work.
pub(super) fn revive(
    context: &Context,
    group: &Record,
    waits_again: impl Fn(&Record) -> bool,
    change: impl FnOnce(&mut Run) -> Result<()>,
) -> Result<Option<Record>> {
    let store = &context.store;
    supervisor::revive(store, &group.name, &context.env, |run| {
        change(run)?;
        run.record.review = None;
        // An autopilot starts its tracks and its verifier on the account that it began with.
        if run.record.kind == Kind::Autopilot || run.record.branch.is_some() {
            launch::check_account(&run.spec.agent, &context.env)?;
        }
        for name in run.record.members.iter().filter(|name| store.dir(name).is_held()) {
            let member = store.get(name)?;
            if member.record.is_finished() && waits_again(&member.record) {
                held::hold_again(store, member)?;
            }
        }
        Ok(())
    })
}

/// Takes up all that the group's end cut short or kept from starting, and has the whole judged again.
/// The record comes with a warning for each member that cannot go on.
pub(super) fn carry_on(context: &Context, group: &Record) -> Result<Option<(Record, Vec<String>)>> {
    let (store, name) = (&context.store, &group.name);
    if let Some(reason) = store.emptied(&group.limits.ledgers)? {
        let hint = format!("raise it: depute send {name} with --tree-budget-usd or --tree-max-tokens");
        return Err(Error::refused(reason).hint(hint));
    }
    let mut members = read::members(context, group)?;
    members.retain(|member| member.status == Status::Error);
    members.iter().try_for_each(|member| launch::profiles::check_offered(context, &member.profile))?;
    let (unstarted, begun): (Vec<_>, Vec<_>) = members.into_iter().partition(|it| store.dir(&it.name).is_held());
    check_accounts(context, &unstarted)?;
    let was_cut_short = |member: &&Record| match member.failure_class {
        Some(FailureClass::Lost | FailureClass::Budget) => true,
        Some(FailureClass::Killed | FailureClass::Timeout) => member.reason == group.reason,
        _ => false,
    };
    let warnings = resume_all(context, begun.iter().filter(was_cut_short))?;
    Ok(revive(context, group, |_| true, |_| Ok(()))?.map(|record| (record, warnings)))
}
