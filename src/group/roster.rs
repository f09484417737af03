//! A group and its members, resolved and not yet recorded.

use std::path::Path;

use jiff::Timestamp;

use crate::launch::{self, Context};
use crate::model::{Job, Kind, Limits, Progress, Record, Result, Run, RunOptions, Spec, new_token};
use crate::supervisor;

pub struct Roster {
    pub group: Run,
    pub task: String,
    /// Each with its prompt.
    pub members: Vec<(Run, String)>,
}

impl Roster {
    /// The group has the agent and the limits of `like`, and only these options.
    pub(super) fn new(context: &Context, kind: Kind, like: &Spec, options: RunOptions, cwd: &Path, task: &str) -> Self {
        let name = options.name.clone().unwrap_or_default();
        let mut spec = Spec { token: new_token(), options, cwd: cwd.to_owned(), writes_in: None, ..like.clone() };
        spec.ledgers.retain(|ledger| Some(ledger) != like.options.name.as_ref() && *ledger != name);
        spec.ledgers.extend(spec.options.opens_ledger().then(|| name.clone()));
        let now = Timestamp::now();
        let record = Record::new(&name, &spec, &context.caller().owner, task, now);
        let job = Job { called_from: context.cwd.clone(), ..Job::default() };
        let progress = Progress { prepared: true, job: Some(job.into()), ..Progress::default() };
        // A member's caps are its own, and the group's spend is that of all.
        let limits = Limits { ledgers: spec.ledgers.clone(), ..Limits::default() };
        let record = Record { kind, started_at: Some(now), limits, ..record };
        Self { group: Run { record, spec, progress }, task: task.to_owned(), members: Vec::new() }
    }

    pub(super) fn add(&mut self, mut member: Run, prompt: String) {
        enlist(&mut self.group, &mut member);
        self.members.push((member, prompt));
    }

    /// Records all of it or none, and returns once the coordinator is up.
    pub fn start(self, context: &Context) -> Result<Record> {
        let runs = std::iter::once((self.group, self.task)).chain(self.members).collect();
        Ok(supervisor::start(&context.store, runs, &context.env)?.remove(0))
    }
}

pub(super) fn enlist(group: &mut Run, member: &mut Run) {
    let name = group.record.name.clone();
    if group.spec.ledgers.contains(&name) {
        member.spec.ledgers.retain(|ledger| *ledger != member.record.name && *ledger != name);
        member.spec.ledgers.push(name.clone());
        member.record.limits = Limits::of(&member.spec);
    }
    member.record.group = Some(name);
    let Run { record, spec, .. } = group;
    record.access = record.access.max(member.spec.access);
    // A group with a branch keeps the access that its own `--verify` was given.
    if record.branch.is_none() {
        spec.access = record.access;
    }
    record.members.push(member.record.name.clone());
    if !record.profile.split(", ").any(|profile| profile == member.record.profile) {
        record.profile = format!("{}, {}", record.profile, member.record.profile);
    }
    record.model.take_if(|model| member.record.model.as_ref() != Some(model));
}

/// The caps of the group's ledger, wherever they were set. Every member is resolved with them, and so checked for them.
pub(super) fn tree_caps(context: &Context, profile: &str, asked: &RunOptions) -> Result<RunOptions> {
    let RunOptions { tree_budget_usd, tree_max_tokens, .. } = launch::merged_options(context, profile, asked)?;
    Ok(RunOptions { tree_budget_usd, tree_max_tokens, ..RunOptions::default() })
}
