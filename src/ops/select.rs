//! Choosing among the attempts of a best-of-N.

use serde::Serialize;

use super::read::{self, Selection};
use super::wait::{self, Wait};
use super::{Context, review};
use crate::group::{self, best_of};
use crate::launch;
use crate::model::{Error, Gate, Kind, Record, Result, Status};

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
    /// Null while an attempt or a judge is unfinished, and if the best is not ok.
    pub winner: Option<String>,
    /// The best first, without answers.
    pub ranking: Vec<Record>,
    /// The judges that had not finished when the wait for them ended.
    pub judging: Vec<String>,
    pub warnings: Vec<String>,
}

impl Selected {
    pub fn exit_code(&self) -> u8 {
        let pending =
            self.ranking.iter().filter(|member| !member.is_finished()).map(|member| member.status.exit_code());
        let judging = self.judging.iter().map(|_| Status::Running.exit_code());
        pending.chain(judging).max().unwrap_or(u8::from(self.winner.is_none()))
    }
}

/// Ranks the attempts and stores the winner. `tell` hears of the judges, and `patience` is the wait for them.
pub fn select(context: &Context, name: &str, select: &Select, patience: Wait, tell: &dyn Fn(&str)) -> Result<Selected> {
    context.authority.check_control(&context.store, name)?;
    let Record { name, kind, .. } = context.store.get(name)?.record;
    if kind != Kind::BestOf {
        return Err(Error::refused(format!("`{name}` is not a best-of-N")).hint("start one with --n 3"));
    }
    let members = || read::list(context, &Selection { group: Some(name.clone()), ..Selection::default() });
    let (judging, warnings) = (Vec::new(), Vec::new());
    let mut selected = Selected { group: name.clone(), winner: None, ranking: members()?, judging, warnings };
    let is_over = |members: &[Record]| members.iter().all(Record::is_finished);
    if is_over(&selected.ranking) && (select.judge || select.engine.is_some()) {
        let judges = start_judges(context, &selected.ranking, select, tell)?;
        for judge in wait::wait(context, &judges, Wait { through_blocks: true, ..patience })?.records {
            if !judge.is_finished() {
                selected.judging.push(judge.name);
            } else if judge.review.as_ref().is_none_or(|review| review.gate.is_none()) {
                selected.warnings.push(format!(
                    "{} gave no verdict: {}",
                    judge.name,
                    judge.doing().unwrap_or_default()
                ));
            }
        }
        selected.ranking = members()?;
    }
    best_of::rank(&mut selected.ranking);
    let Some(best) = selected.ranking.first().filter(|_| is_over(&selected.ranking) && selected.judging.is_empty())
    else {
        return Ok(selected);
    };
    selected.warnings.extend(doubt(best, &selected.ranking));
    if best.status != Status::Ok {
        return Ok(selected);
    }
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

/// What the caller should know of the best attempt.
fn doubt(best: &Record, all: &[Record]) -> Option<String> {
    let objection = best.review.as_ref().filter(|review| review.gate == Some(Gate::Fail));
    Some(match best.status {
        Status::Ok if best_of::is_idle(best) => "no attempt changed anything".to_owned(),
        Status::Ok => format!("even the best attempt's verdict is {}", objection?.verdict),
        _ if all.iter().any(|member| member.status == Status::Ok) => "the attempts that are ok changed nothing".into(),
        _ => "no attempt is ok".to_owned(),
    })
}

/// A judge that has seen an attempt as it is now is not started again.
fn start_judges(context: &Context, members: &[Record], select: &Select, tell: &dyn Fn(&str)) -> Result<Vec<String>> {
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
    Ok(judges)
}
