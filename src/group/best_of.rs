//! Several attempts at one task, and which of them is best.

use std::cmp::Ordering;

use super::coordinator::{Coordinator, Outcome};
use super::roster::{Roster, tree_caps};
use crate::launch::{self, Context};
use crate::model::{
    Access, Error, Failure, FailureClass, Kind, Record, Result, RunOptions, Status, Verdict, VerifyStatus, check_name,
};

const MOST_ATTEMPTS: u32 = 32;

/// None if the options ask for a single run.
pub fn resolve(context: &Context, profile: &str, asked: &RunOptions, prompt: &str) -> Result<Option<Roster>> {
    launch::check_can_launch(context)?;
    let merged = launch::merged_options(context, profile, asked)?;
    let Some(attempts) = attempts(&merged)? else { return Ok(None) };
    let name = merged.name.clone().unwrap_or_else(|| launch::pick_name(&context.store));
    check_name(&name)?;
    let profiles = if merged.engines.is_empty() { vec![profile.to_owned()] } else { merged.engines.clone() };
    let caps = tree_caps(context, profile, asked)?;
    let mut roster: Option<Roster> = None;
    for (number, profile) in (1..=attempts).zip(profiles.iter().cycle()) {
        let mut options = RunOptions { name: Some(format!("{name}-{number}")), ..asked.overlay(&caps) };
        // Attempts that cannot write cannot get in each other's way.
        let writes = launch::merged_options(context, profile, asked)?.access() != Access::ReadOnly;
        if writes && context.authority.max_access != Some(Access::ReadOnly) {
            options.worktree = Some(true);
        }
        let mut member = launch::resolve_task(context, profile, &options, prompt)?;
        // The caller asked for one job, and hears of one result.
        let (on_finish, out_dir) = (member.spec.options.on_finish.take(), member.spec.options.out_dir.take());
        member.spec.options.keep = None;
        let roster = roster.get_or_insert_with(|| {
            let (name, n) = (Some(name.clone()), Some(attempts));
            let options = RunOptions { name, n, on_finish, out_dir, race: merged.race, ..member.spec.options.clone() };
            Roster::new(context, Kind::BestOf, &member.spec, options, &member.spec.cwd, prompt)
        });
        if asked.model.is_some() && member.record.engine != roster.group.record.engine {
            let error = Error::refused("--model names one engine's model, and the attempts are on several engines");
            return Err(error.hint("--tier, or a profile with its model for each"));
        }
        member.record.warnings.iter().for_each(|warning| roster.group.record.warn(warning));
        roster.add(member, prompt.to_owned());
    }
    Ok(roster)
}

fn attempts(options: &RunOptions) -> Result<Option<u32>> {
    let profiles = options.engines.len() as u32;
    match options.n.or((profiles > 0).then_some(profiles)) {
        None | Some(1) if options.race == Some(true) => {
            Err(Error::refused("--race needs several attempts").hint("--n 3, or --engines claude,codex"))
        }
        None => Ok(None),
        Some(1) if profiles == 0 => Ok(None),
        Some(n) if n < profiles => Err(Error::refused(format!("--n {n} leaves some of --engines without an attempt"))
            .hint(format!("--n {profiles}"))),
        Some(n @ 2..=MOST_ATTEMPTS) => Ok(Some(n)),
        Some(_) => Err(Error::refused(format!("a best-of-N takes 2 to {MOST_ATTEMPTS} attempts")).hint("--n 3")),
    }
}

/// Whether it could have changed files and did not.
pub fn is_idle(record: &Record) -> bool {
    record.access != Access::ReadOnly && record.changes.as_ref().is_none_or(|changes| changes.files.is_empty())
}

/// Puts the best first. Equals keep their order. Doing nothing passes most gates, so it ranks below any try.
pub fn rank(members: &mut [Record]) {
    let merits = |record: &Record| {
        let verify = match record.verify.as_ref().map(|verify| verify.status) {
            Some(VerifyStatus::Pass) => 0,
            None => 1,
            Some(_) => 2,
        };
        let verdict = match record.review.as_ref().map(|review| review.verdict) {
            Some(Verdict::Approve) => 0,
            Some(Verdict::Revise) => 1,
            None | Some(Verdict::Unreviewed) => 2,
            Some(Verdict::Reject) => 3,
        };
        let size = record.changes.as_ref().map(|changes| changes.insertions + changes.deletions);
        (is_idle(record), record.status != Status::Ok, verify, verdict, record.turn, size)
    };
    let cost = |record: &Record| record.cost_usd.unwrap_or(f64::INFINITY);
    let by_cost = |a: &Record, b: &Record| -> Ordering { cost(a).total_cmp(&cost(b)) };
    members.sort_by(|a, b| merits(a).cmp(&merits(b)).then(by_cost(a, b)));
}

pub(super) fn wins_race(record: &Record) -> bool {
    record.status == Status::Ok && !is_idle(record)
}

impl Coordinator {
    pub(super) fn run_attempts(&mut self) -> Result<Outcome> {
        let mut members: Vec<Record> = self.run_members()?.into_iter().map(|member| member.record).collect();
        rank(&mut members);
        if self.group.spec.options.race == Some(true) {
            let first = members.iter().filter(|member| wins_race(member)).min_by_key(|member| member.finished_at);
            self.group.record.winner = first.map(|member| member.name.clone());
        }
        let winner = members.iter().find(|member| self.group.record.winner.as_ref() == Some(&member.name));
        let first_ok = members.iter().find(|member| member.status == Status::Ok);
        let Some(best) = winner.or(first_ok).or(members.first()) else {
            return Ok(Err(Failure::new(FailureClass::Dependency, "its attempts have been reaped")));
        };
        super::coordinator::stand_for(&self.context.store, &mut self.group, &best.name)?;
        let lost = members.iter().find(|member| member.is_lost());
        if best.status == Status::Ok {
            return Ok(Ok(()));
        }
        let failure = super::coordinator::failure_of(lost.unwrap_or(best));
        Ok(Err(Failure::new(failure.class, format!("no attempt is ok; {}", failure.reason))))
    }
}
