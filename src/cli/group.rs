//! `select` and `autopilot`, and groups for people.

use std::os::unix::net::UnixStream;

use clap::Args;
use jiff::Timestamp;

use super::output::{BOLD, DIM, Output, styled, table};
use super::render;
use super::start::{self, Prompt};
use crate::model::summary::short_time;
use crate::model::{FailureClass, Kind, Record, Result, RunOptions, Status, text};
use crate::ops::autopilot::{self, NOT_FOR_AUTOPILOT};
use crate::ops::{Context, read, select};

/// How many members `status` shows.
const MOST_ROWS: usize = 40;
/// A group with more members than this is one row of `list`.
const MOST_LISTED: usize = 8;

#[derive(Args)]
pub struct Select {
    /// A best-of-N
    group: String,
    /// Have each attempt that is ok reviewed first, by PROFILE (default: an engine other than its author)
    #[arg(long, value_name = "PROFILE", num_args = 0..=1)]
    judge: Option<Option<String>>,
    /// The same as --judge PROFILE
    #[arg(long, value_name = "PROFILE")]
    engine: Option<String>,
}

impl Select {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let request = select::Select { judge: self.judge.is_some(), engine: self.judge.flatten().or(self.engine) };
        let tell = |step: &str| out.tell(text::printable(step));
        let selected = select::select(context, &self.group, &request, Default::default(), &tell)?;
        let row = |(member, rank): (&Record, u32)| {
            let wins = selected.winner.as_ref() == Some(&member.name);
            [
                rank.to_string(),
                if wins { styled(BOLD, &member.name) } else { member.name.clone() },
                text::one_line(&member.profile, 30),
                render::state(member),
                member.verify.as_ref().map_or("-".into(), |verify| verify.status.to_string()),
                member.review.as_ref().map_or("-".into(), |review| review.verdict.to_string()),
                (member.turn - 1).to_string(),
                member.changes.as_ref().map_or("-".into(), |changes| changes.summary()),
                member.spend(),
            ]
        };
        let header = ["#", "RUN", "PROFILE", "STATE", "VERIFY", "VERDICT", "RETRIES", "CHANGE", "SPEND"];
        out.show(&selected, || table(&header, selected.ranking.iter().zip(1..).map(row)));
        selected.warnings.iter().for_each(|warning| out.warn(warning));
        let group = &selected.group;
        match (&selected.winner, selected.exit_code()) {
            (Some(winner), _) => {
                out.tell(format!("the winner is {}", styled(BOLD, winner)));
                let has_branch = selected.ranking[0].branch.is_some();
                out.hint(&format!("depute {} {group}", if has_branch { "collect" } else { "result" }));
            }
            (None, 1) => out.tell("there is no winner"),
            (None, _) => out.hint(&format!("depute wait {group}")),
        }
        Ok(selected.exit_code())
    }
}

#[derive(Args)]
#[command(mut_args = |arg| match arg.get_id().as_str() {
    "text" => arg.value_name("TASK"),
    "judge" => arg.help("The profile that checks the merged tracks (default: the same one)"),
    id if NOT_FOR_AUTOPILOT.contains(&id) => arg.hide(true),
    _ => arg,
})]
pub struct Autopilot {
    /// The profile of the planner and the tracks
    profile: String,
    #[command(flatten)]
    task: Prompt,
    /// Run only the planner, and print its plan as a file for `depute plan run`
    #[arg(long)]
    dry_run: bool,
    /// Print the group's name, and do not wait
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    options: RunOptions,
}

impl Autopilot {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let task = self.task.read(context)?.unwrap_or_default();
        let signals = start::catch_interrupts()?;
        let started = autopilot::autopilot(context, &self.profile, &task, &self.options, self.dry_run)?;
        render::launch_summary(out, &started);
        follow(context, out, &started.record, (!self.detach).then_some(&signals))
    }
}

/// Waits for a group that has just started, or without `signals` prints its name.
pub fn follow(context: &Context, out: &Output, started: &Record, signals: Option<&UnixStream>) -> Result<u8> {
    let Some(signals) = signals else {
        out.show(started, || started.name.clone());
        return Ok(0);
    };
    let record = start::attend(context, &started.name, signals, out)?;
    tell_members(context, out, &record)?;
    Ok(start::print_answer(out, record, None, &started.warnings))
}

/// Shows a group's table ahead of its answer.
pub fn tell_members(context: &Context, out: &Output, record: &Record) -> Result<()> {
    members(context, record)?.strip_prefix('\n').iter().for_each(|table| out.tell(format!("{table}\n")));
    Ok(())
}

/// The records, with each small group followed by its members.
pub fn with_few_members(context: &Context, records: Vec<Record>) -> Result<Vec<Record>> {
    let mut rows = Vec::new();
    for record in records {
        let is_small = (1..=MOST_LISTED).contains(&record.members.len());
        let members = if is_small { read::members(context, &record)? } else { Vec::new() };
        rows.extend([record].into_iter().chain(members));
    }
    Ok(rows)
}

/// A group's table, to follow other lines. Empty for a run.
pub fn members(context: &Context, group: &Record) -> Result<String> {
    if group.kind == Kind::Run {
        return Ok(String::new());
    }
    let (mut members, now) = (read::parts(context, group)?, Timestamp::now());
    let more = members.len().saturating_sub(MOST_ROWS);
    if more > 0 {
        members.sort_by_key(|member| (member.status == Status::Ok, member.started_at.is_none()));
        members.truncate(MOST_ROWS);
    }
    let row = |member: &Record| {
        let verdict = member.own_review().map(|review| format!("review {}", review.verdict));
        let changes = member.changes.as_ref().map(|changes| changes.summary());
        [
            match group.kind {
                Kind::BestOf => text::one_line(&member.profile, 30),
                _ => member.name.strip_prefix(&format!("{}-", group.name)).unwrap_or("").to_owned(),
            },
            member.name.clone(),
            render::state(member),
            member.started_at.map_or(String::new(), |_| short_time(member.elapsed(now))),
            member.spend(),
            text::one_line(&member.doing().or(verdict).or(changes).unwrap_or_default(), 60),
        ]
    };
    let part = match group.kind {
        Kind::Autopilot => "TRACK",
        Kind::BestOf => "PROFILE",
        _ => "NODE",
    };
    let table = table(&[part, "RUN", "STATE", "TIME", "SPEND", "DETAIL"], members.iter().map(row));
    let more = if more > 0 {
        styled(DIM, format!("\nand {more} more: depute list --group {}", group.name))
    } else {
        "".into()
    };
    Ok(format!("\n\n{table}{more}"))
}

/// For a group that has finished.
pub fn next_step(group: &Record) -> Option<String> {
    let name = &group.name;
    Some(match (group.kind, group.failure_class) {
        (_, Some(FailureClass::Killed)) => return None,
        (_, Some(FailureClass::Budget)) if group.limits.ledgers.contains(name) => {
            format!("depute send {name} with a higher --tree-budget-usd or --tree-max-tokens")
        }
        (Kind::BestOf, Some(_)) => format!("depute select {name} compares the attempts"),
        (_, Some(_)) => format!("put a member right with depute send, then depute send {name} to carry on"),
        (Kind::BestOf, None) if group.winner.is_none() => format!("depute select {name}"),
        _ => group
            .changes
            .as_ref()
            .filter(|it| it.commits > 0)
            .map(|_| format!("depute diff {name}, then depute collect {name}"))?,
    })
}
