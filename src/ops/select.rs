//! Choosing among the attempts of a best-of-N.

use serde::Serialize;

use super::read::{self, Selection};
use super::{Context, review, wait};
use crate::group::{self, best_of};
use crate::launch;
use crate::model::{Error, Kind, Record, Result, Status};

#[derive(Clone, Debug, Default)]
pub struct Select {
    /// Have each attempt that is ok reviewed first.
    pub judge: bool,
    /// The judge's profile. Without it, an installed engine other than each author.
    pub engine: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Selected {
    pub group: String,
    /// Null while an attempt is unfinished, and if none is ok.
    pub winner: Option<String>,
    /// The best first, without answers.
    pub ranking: Vec<Record>,
    pub warnings: Vec<String>,
}

impl Selected {
    pub fn exit_code(&self) -> u8 {
        let pending =
            self.ranking.iter().filter(|member| !member.is_finished()).map(|member| member.status.exit_code());
        pending.max().unwrap_or(u8::from(self.winner.is_none()))
    }
}

/// Ranks the attempts and stores the winner. `tell` hears of the judges, which it waits for.
pub fn select(context: &Context, name: &str, select: &Select, tell: &dyn Fn(&str)) -> Result<Selected> {
    context.authority.check_control(&context.store, name)?;
    let Record { name, kind, .. } = context.store.get(name)?.record;
    if kind != Kind::BestOf {
        return Err(Error::refused(format!("`{name}` is not a best-of-N")).hint("start one with --n 3"));
    }
    let members = || read::list(context, &Selection { group: Some(name.clone()), ..Selection::default() });
    let mut selected = Selected { group: name.clone(), winner: None, ranking: members()?, warnings: Vec::new() };
    let is_over = |members: &[Record]| members.iter().all(Record::is_finished);
    if is_over(&selected.ranking) && (select.judge || select.engine.is_some()) {
        selected.warnings = judge_all(context, &selected.ranking, select, tell)?;
        selected.ranking = members()?;
    }
    best_of::rank(&mut selected.ranking);
    let best = selected.ranking.first().filter(|best| best.status == Status::Ok && is_over(&selected.ranking));
    let Some(best) = best else { return Ok(selected) };
    selected.warnings.extend(best_of::is_idle(best).then(|| "no attempt that is ok changed anything".to_owned()));
    // Its coordinator may still be writing its result.
    wait::for_end(context, &name, None)?;
    context.store.write(|| {
        let mut group = context.store.get(&name)?;
        if !group.record.is_finished() {
            return Err(Error::refused(format!("`{name}` is working again")).hint(format!("depute wait {name}")));
        }
        group.record.winner = Some(best.name.clone());
        // An attempt may have been put right since the group ended.
        (group.record.status, group.record.failure_class, group.record.reason) = (Status::Ok, None, None);
        group::stand_for(&context.store, &mut group, &best.name)?;
        context.store.add_up(&mut group.record)?;
        context.store.publish(&group)
    })?;
    selected.winner = Some(best.name.clone());
    Ok(selected)
}

/// Returns a warning for each attempt that got no verdict.
fn judge_all(context: &Context, members: &[Record], select: &Select, tell: &dyn Fn(&str)) -> Result<Vec<String>> {
    let worthy: Vec<&Record> = members.iter().filter(|it| it.status == Status::Ok && !best_of::is_idle(it)).collect();
    // A judge that is not there is refused before any other is paid for.
    let profile = |member: &&Record| launch::judge_profile(context, select.engine.as_deref(), member.engine);
    let (profiles, mut judges) = (worthy.iter().map(profile).collect::<Result<Vec<_>>>()?, Vec::new());
    for (member, profile) in worthy.iter().zip(profiles) {
        let judge =
            review::judge(context, &member.name, &review::Judge { profile: Some(profile), ..Default::default() })?;
        tell(&format!("{} judges {} on {}", judge.record.name, member.name, judge.record.profile));
        judges.push(judge.record.name);
    }
    let judges = wait::wait(context, &judges, wait::Wait { through_blocks: true, ..Default::default() })?.records;
    let silent = judges.iter().filter(|judge| judge.review.as_ref().is_none_or(|review| review.gate.is_none()));
    Ok(silent.map(|judge| format!("{} gave no verdict: {}", judge.name, judge.doing().unwrap_or_default())).collect())
}
