//! Autopilot: a planner splits a task into tracks, and they become a plan like any other.

mod overlap;
mod prompts;
mod tracks;

pub use prompts::report_schema;

use self::tracks::Split;
use super::coordinator::{Coordinator, Outcome, failure_of, set_answer};
use super::plan::{self, Plan, Remarks, Source};
use super::roster::{Roster, enlist};
use crate::git;
use crate::launch::{self, Context};
use crate::model::{
    Access, Error, Failure, FailureClass, Job, Kind, Record, Result, Role, Run, RunOptions, Status, TurnCause, text,
};
use crate::supervisor;

/// What an autopilot decides for itself.
pub const NOT_FOR_AUTOPILOT: &[&str] = &["role", "schema", "after", "n", "engines", "race", "share_dir"];

pub(super) fn planner_name(group: &str) -> String {
    format!("{group}-planner")
}

/// The group and its planner. The tracks get no option that is not checked here against the caller's authority.
pub fn resolve(context: &Context, profile: &str, asked: &RunOptions, task: &str, dry_run: bool) -> Result<Roster> {
    if let Some(key) = NOT_FOR_AUTOPILOT.iter().find(|key| asked.entries().contains_key(**key)) {
        let error = Error::refused(format!("--{} does not apply to an autopilot", key.replace('_', "-")));
        return Err(error.hint("leave it out, or edit the plan that --dry-run prints"));
    }
    let mut asked = asked.clone();
    let name = asked.name.get_or_insert_with(|| launch::pick_name(&context.store)).clone();
    if name.len() > 50 {
        return Err(Error::refused("an autopilot's name is at most 50 characters long").hint("a shorter --name"));
    }
    git::Repo::require(&context.directory(asked.cwd.as_deref().unwrap_or(".".as_ref()))?, &context.env, "autopilot")?;
    let (profile, _) = launch::profiles::find(context, profile)?;
    let judge = launch::merged_options(context, &profile, &asked)?.judge.unwrap_or_else(|| profile.clone());
    // A dry run leaves the name to the plan that it prints.
    let (name, replace) = if dry_run { (launch::pick_name(&context.store), None) } else { (name, asked.replace) };
    let whole =
        RunOptions { name: Some(name.clone()), replace, worktree: Some(true), judge: Some(judge), ..asked.clone() };
    let Run { spec, record, .. } = launch::resolve(context, &profile, &whole, task)?;
    if spec.access == Access::ReadOnly {
        return Err(Error::refused("an autopilot's workers must be able to write").hint("--access workspace"));
    }
    // The coordinator is not limited as the caller is, so what the caller's words came to is fixed here.
    let RunOptions { out_dir, writable, .. } = &mut asked;
    out_dir.iter_mut().chain(writable).for_each(|path| *path = context.path(path));
    asked.cwd = Some(spec.cwd.clone());
    asked.access = asked.access.map(|_| spec.access);
    asked.judge = asked.judge.and(spec.judge.as_ref().map(|judge| judge.agent.profile.clone()));
    asked.fallback = asked.fallback.and(spec.fallback.as_ref().map(|agent| agent.profile.clone()));

    let reading = RunOptions {
        name: Some(planner_name(&name)),
        role: Some(Role::Research),
        access: Some(Access::ReadOnly),
        tree_budget_usd: spec.options.tree_budget_usd,
        tree_max_tokens: spec.options.tree_max_tokens,
        ledger: asked.ledger.clone(),
        replace,
        ..tracks::for_every_run(&asked)
    };
    let mut planner = launch::resolve(context, &profile, &reading, &format!("Plan: {task}"))?;
    (planner.spec.schema, planner.spec.nesting, planner.spec.judge) = (Some(prompts::split_schema()), 0, None);
    planner.spec.options.verify = None;
    let mut roster = Roster::new(context, Kind::Autopilot, &spec, spec.options.clone(), &spec.cwd, task);
    roster.group.record.warnings = record.warnings;
    roster.add(planner, prompts::planner(task, &spec.options.allowed_globs()));
    roster.group.progress.job = Some(Job { called_from: context.cwd.clone(), asked, dry_run, stands_for: None }.into());
    Ok(roster)
}

impl Coordinator {
    pub(super) fn run_autopilot(&mut self) -> Result<Outcome> {
        let mut objection: Option<String> = None;
        while self.group.record.members.len() == 1 {
            let Some(planner) = self.run_members()?.pop().map(|member| member.record) else { break };
            if self.stop.is_some() || planner.status != Status::Ok {
                let failure = failure_of(&planner);
                let before = objection.map_or(String::new(), |it| format!("its tracks were refused ({it}); then "));
                return Ok(Err(Failure::new(failure.class, before + &failure.reason)));
            }
            let is_dry = self.job().dry_run;
            if let Some(reason) = self.context.store.emptied(&self.group.spec.ledgers)?.filter(|_| !is_dry) {
                return Ok(Err(Failure::new(FailureClass::Budget, reason)));
            }
            let problems = match Split::read(&planner) {
                Ok(split) if is_dry => return self.print_plan(&split).map(Ok),
                Ok(split) => match self.take_on(&split)? {
                    Ok(()) => break,
                    failed => return Ok(failed),
                },
                Err(problems) => problems,
            };
            if !self.send_back(&planner, &problems)? {
                return Ok(Err(Failure::new(
                    FailureClass::Schema,
                    format!("the planner's tracks were refused: {problems}"),
                )));
            }
            objection = Some(problems);
        }
        self.run_plan()
    }

    fn job(&self) -> Job {
        self.group.progress.job.as_deref().cloned().unwrap_or_default()
    }

    fn plan_text(&self, split: &Split, asked: &RunOptions) -> Result<String> {
        let task = crate::os::files::read_text(&self.context.store.dir(self.group.name()).brief(), u64::MAX - 1)?;
        let spec = &self.group.spec;
        let judge = spec.judge.as_ref().map(|judge| judge.agent.profile.as_str());
        split.to_plan(&task, &spec.agent.profile, judge, asked)
    }

    fn print_plan(&mut self, split: &Split) -> Result<()> {
        let plan = self.plan_text(split, &self.job().asked)?;
        set_answer(&self.context.store, &mut self.group, &plan)
    }

    /// Makes the tracks members of the group.
    fn take_on(&mut self, split: &Split) -> Result<Outcome> {
        // The group holds the ledger and reports the result, and every checkout starts where the planner read.
        let (base, asked) = (self.group.spec.base.clone(), self.job().asked);
        let asked =
            RunOptions { tree_budget_usd: None, tree_max_tokens: None, on_finish: None, out_dir: None, ..asked };
        let (context, mut remarks) = (&self.context, Remarks::default());
        let plan = Plan::read(context, &Source::inline(context, self.plan_text(split, &asked)?), &mut remarks);
        let nodes = plan.iter().flat_map(|plan| plan::resolve_nodes(context, plan, &mut remarks));
        let mut members: Vec<(Run, String)> = nodes.map(|(member, _)| member).collect();
        if let Some(mistake) = remarks.mistakes.first() {
            return Ok(Err(Failure::new(
                FailureClass::Dependency,
                format!("a track cannot start: {}", mistake.message),
            )));
        }
        let mut group = self.group.clone();
        group.record.branch = plan.and_then(|plan| plan.integrate).map(|_| git::branch_of(group.name()));
        for (member, _) in &mut members {
            member.spec.base = member.spec.base.take().and(base.clone());
            enlist(&mut group, member);
        }
        context.store.write(|| {
            supervisor::start(&context.store, members, &context.env)?;
            context.store.save(&group)
        })?;
        self.group = group;
        self.note(format!("planned: {}", text::one_line(&split.reason, 500)));
        Ok(Ok(()))
    }

    /// Gives the planner one chance to correct its tracks. False if it has had it, or cannot go on.
    fn send_back(&mut self, planner: &Record, problems: &str) -> Result<bool> {
        let (store, dir) = (&self.context.store, self.context.store.dir(&planner.name));
        if planner.session_id.is_none() || !store.get(&planner.name)?.progress.accepted.is_empty() {
            return Ok(false);
        }
        supervisor::revive(store, &planner.name, &self.context.env, |run| {
            let message = crate::model::Message { id: crate::model::new_token(), text: prompts::objection(problems) };
            supervisor::prompts::accept(run, &dir, message)?;
            supervisor::prompts::open_turn(run, &dir, TurnCause::Message, "", true)
        })?;
        self.note(format!("the tracks went back to the planner: {problems}"));
        Ok(true)
    }
}
