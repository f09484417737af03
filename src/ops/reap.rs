//! Removing finished runs. Every removal goes through `remove`, and so through the git layer's one gate.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use super::work::Work;
use super::{Context, read};
use crate::git::{BranchFate, Fate, Release, Repo, SnapshotRef, Workspace};
use crate::model::{Error, Kind, Record, Result, Span, check_name};
use crate::store::Filter;
use crate::supervisor;

#[derive(Clone, Debug, Default)]
pub struct Reap {
    /// With no names, everyone's finished runs instead of the caller's.
    pub all: bool,
    pub dry_run: bool,
    /// The tip of the one named run's branch, which is then deleted even if it is unmerged.
    pub discard: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Reaping {
    pub dry_run: bool,
    pub reaped: Vec<Reaped>,
    /// Runs that stay, because something of theirs could not be saved or removed.
    pub failed: Vec<NotReaped>,
}

#[derive(Debug, Serialize)]
pub struct Reaped {
    pub name: String,
    pub branch: Option<BranchFate>,
    pub saved: Vec<SnapshotRef>,
}

#[derive(Debug, Serialize)]
pub struct NotReaped {
    pub name: String,
    pub error: Error,
}

impl Reaped {
    /// What became of its work, for people.
    pub fn notes(&self) -> Vec<String> {
        let branch = self.branch.iter().filter_map(|BranchFate { name, tip, fate }| match fate {
            Fate::Unmerged => Some(format!(
                "{name} stays, with unmerged work: git merge {name}, or depute reap {} --discard {tip:.12}",
                self.name
            )),
            Fate::CheckedOut => Some(format!("{name} stays, because it is checked out")),
            Fate::Busy => Some(format!("{name} stays, because git would not delete it: git branch -D {name}")),
            Fate::Merged | Fate::Discarded => None,
        });
        let saved = self.saved.iter().map(|saved| format!("snapshot {} in {}", saved.name, saved.repository.display()));
        branch.chain(saved).collect()
    }
}

/// Removes the named runs and those below them; with no names, the finished runs that nothing needs.
pub fn reap(context: &Context, names: &[String], options: &Reap) -> Result<Reaping> {
    if let Some(tip) = &options.discard {
        let [name] = names else {
            return Err(Error::refused("--discard takes one run").hint("depute reap NAME --discard TIP"));
        };
        if context.store.find(name)?.is_none() {
            return discard_branch(context, name, tip, options.dry_run);
        }
        let work = Work::get(context, name)?;
        work.branch()?;
        release(context, &work, Some(tip))?;
    }
    let records = match names {
        [] => {
            let owner = (!options.all).then(|| context.caller().owner.as_str());
            idle(context, Filter { owner, ..Filter::default() }, |_| true)?
        }
        _ => named(context, names)?,
    };
    let mut discards = spent_members(context, &records, names.first().filter(|_| options.discard.is_some()));
    discards.extend(names.first().map(|name| name.to_lowercase()).zip(options.discard.clone()));
    Ok(remove_all(context, records, &discards, options.dry_run))
}

/// Removes a finished run or group, so that a new one can have its name. Returns what the caller should be told.
pub fn replace(context: &Context, name: &str) -> Result<Vec<String>> {
    let records = named(context, &[name.to_owned()])?;
    let is_name = |other: &str| other.eq_ignore_ascii_case(name);
    let is_reused = |record: &Record| is_name(&record.name) || record.group.as_deref().is_some_and(is_name);
    let discards = spent_members(context, &records, None);
    make_way(context, records, is_reused, &discards)
}

/// As `replace`, for a plan's nodes that are to run again. A branch with unmerged work is saved under a ref.
pub(super) fn supersede(context: &Context, names: &[String]) -> Result<Vec<String>> {
    let reused: HashSet<&String> = names.iter().collect();
    make_way(context, named(context, names)?, |record| reused.contains(&record.name), &tips(context, names.iter()))
}

/// Saves a group's own branch under a ref and deletes it, so that it can be merged anew.
pub(super) fn supersede_branch(context: &Context, group: &str) -> Result<()> {
    let Some(tip) = branch(context, group).map(|branch| branch.tip) else { return Ok(()) };
    let mut release = release(context, &Work::get(context, group)?, Some(&tip))?;
    release.carry_out(|| Ok(()))?;
    check_branch_goes(group, release)
}

fn make_way(
    context: &Context,
    records: Vec<Record>,
    is_reused: impl Fn(&Record) -> bool,
    discards: &Discards,
) -> Result<Vec<String>> {
    for Record { name, .. } in records.iter().filter(|record| is_reused(record)) {
        let discard = discards.get(&name.to_lowercase()).map(String::as_str);
        check_branch_goes(name, release(context, &Work::get(context, name)?, discard)?)?;
    }
    let reaping = remove_all(context, records, discards, false);
    match reaping.failed.first() {
        Some(NotReaped { name, error }) => Err(error.clone().within(format!("cannot replace `{name}`"))),
        None => Ok(notes(&reaping)),
    }
}

fn check_branch_goes(run: &str, release: Release) -> Result<()> {
    let Some(BranchFate { name: branch, tip, fate }) = release.branch.filter(BranchFate::is_kept) else {
        return Ok(());
    };
    Err(match fate {
        Fate::CheckedOut => Error::refused(format!("{branch} is checked out")).hint("git switch to another branch"),
        _ => Error::refused(format!("`{run}` has unmerged work on {branch}"))
            .hint(format!("depute collect {run}, or depute reap {run} --discard {tip:.12}")),
    })
}

/// The branches that go even if they are unmerged: each one's tip, by its run's name in lower case.
type Discards = HashMap<String, String>;

/// None also if it cannot be read, which removing the run then reports.
fn branch(context: &Context, name: &str) -> Option<BranchFate> {
    Work::get(context, name).and_then(|work| release(context, &work, None)).ok()?.branch
}

fn tips<'a>(context: &Context, names: impl Iterator<Item = &'a String>) -> Discards {
    names.filter_map(|name| Some((name.to_lowercase(), branch(context, name)?.tip))).collect()
}

/// The members of each group whose winner or own branch has landed, or is `discarded`. Nobody will merge theirs.
fn spent_members(context: &Context, records: &[Record], discarded: Option<&String>) -> Discards {
    let is_settled = |group: &&Record| {
        let name = group.winner.as_ref().unwrap_or(&group.name);
        discarded.is_some_and(|discarded| discarded.eq_ignore_ascii_case(name))
            || branch(context, name).is_some_and(|branch| branch.fate == Fate::Merged)
    };
    let groups = records.iter().filter(|record| record.kind != Kind::Run);
    tips(context, groups.filter(is_settled).flat_map(|group| &group.members))
}

/// Carries out `keep_finished`, sparing the run that has just started. Returns what the caller should be told.
pub fn expire(context: &Context, started: &str) -> Result<Vec<String>> {
    let Some(keep) = context.config()?.keep_finished else { return Ok(Vec::new()) };
    let is_old = |record: &Record| record.name != started && record.finished_at.is_some_and(|at| is_older(at, keep));
    // One that still has a supervisor has a pane open.
    let is_old = |record: &Record| is_old(record) && !context.store.dir(&record.name).is_supervised();
    let idle_since = Timestamp::now().checked_sub(keep.0).ok();
    let records = idle(context, Filter { idle_since, ..Filter::default() }, is_old)?;
    let discards = spent_members(context, &records, None);
    Ok(notes(&remove_all(context, records, &discards, false)))
}

/// The saved refs of the caller's repository. With `older_than`, only the older ones, which it deletes.
pub fn snapshots(context: &Context, older_than: Option<Span>, dry_run: bool) -> Result<Vec<SnapshotRef>> {
    let repo = Repo::require(&context.cwd, &context.env, "--snapshots")?;
    let mut snapshots = SnapshotRef::list(&repo, &context.env)?;
    snapshots.retain(|snapshot| older_than.is_none_or(|age| is_older(snapshot.saved_at, age)));
    if older_than.is_some() && !dry_run {
        context.authority.check_is_user("delete saved work")?;
        context.authority.check_writes(&repo.top)?;
        snapshots.iter().try_for_each(|snapshot| snapshot.delete(&context.env))?;
    }
    Ok(snapshots)
}

fn is_older(time: Timestamp, age: Span) -> bool {
    Timestamp::now().duration_since(time).try_into().is_ok_and(|passed: std::time::Duration| passed >= age.0)
}

fn notes(reaping: &Reaping) -> Vec<String> {
    let of_run = |run: &Reaped| run.notes().into_iter().map(|note| format!("reaped {}: {note}", run.name)).collect();
    let failed = reaping.failed.iter().map(|run| format!("cannot reap {}: {}", run.name, run.error));
    reaping.reaped.iter().flat_map::<Vec<_>, _>(of_run).chain(failed).collect()
}

/// The run and all below it, lowest first: a child's checkout may borrow from its parent's.
fn family(context: &Context, record: Record) -> Result<Vec<Record>> {
    Ok(read::descendants(context, &record.name)?.into_iter().rev().chain([record]).collect())
}

fn named(context: &Context, names: &[String]) -> Result<Vec<Record>> {
    let (needed, mut records) = (needed(context)?, Vec::new());
    for name in names {
        context.authority.check_control(&context.store, name)?;
        records.extend(family(context, Work::get(context, name)?.run.record)?);
    }
    for record in &records {
        let name = &record.name;
        record.check_finished()?;
        if let Some((_, by)) = needed.iter().find(|(needed, _)| needed == name) {
            return Err(Error::refused(format!("`{by}` still needs `{name}`")).hint(format!("depute wait {by}")));
        }
    }
    Ok(records)
}

/// The wanted runs that can go, each with all below it.
fn idle(context: &Context, among: Filter, wanted: impl Fn(&Record) -> bool) -> Result<Vec<Record>> {
    let needed: HashSet<String> = needed(context)?.into_iter().map(|(name, _)| name).collect();
    let own_line: Vec<_> = context.authority.parent.iter().flat_map(|parent| &parent.ancestors).collect();
    let is_present = |name: &String| !own_line.contains(&name) && context.store.dir(name).path().exists();
    let mut records = Vec::new();
    // A member or a child goes with the run above it.
    let is_top = |record: &Record| !record.group.iter().chain(&record.parent).any(is_present);
    for record in context.store.records(among)?.into_iter().filter(|record| is_top(record) && wanted(record)) {
        if context.authority.check_control(&context.store, &record.name).is_ok() {
            let family = family(context, record)?;
            if family.iter().all(|record| record.is_finished() && !needed.contains(&record.name)) {
                records.extend(family);
            }
        }
    }
    Ok(records)
}

/// Each run that an unfinished one waits for or has as a member, with that one. It also notices lost runs.
fn needed(context: &Context) -> Result<Vec<(String, String)>> {
    let mut needed = Vec::new();
    for record in supervisor::observe_all(&context.store, Filter { unfinished: true, ..Filter::default() })? {
        let after = context.store.find(&record.name)?.map(|run| run.spec.options.after).unwrap_or_default();
        needed.extend(after.into_iter().chain(record.members).map(|name| (name, record.name.clone())));
    }
    Ok(needed)
}

fn remove_all(context: &Context, records: Vec<Record>, discards: &Discards, dry_run: bool) -> Reaping {
    let mut reaping = Reaping { dry_run, ..Reaping::default() };
    let (mut seen, mut held) = (HashSet::new(), HashSet::new());
    for Record { name, parent, group, .. } in records.into_iter().filter(|record| seen.insert(record.name.clone())) {
        let discard = discards.get(&name.to_lowercase()).map(String::as_str);
        let removed = match held.contains(&name) {
            true => Err(Error::failed("a run below it stays")),
            false => remove(context, &name, discard, dry_run),
        };
        match removed {
            Ok(reaped) => reaping.reaped.push(reaped),
            // Another reap was quicker.
            Err(_)
                if context.store.find(&name).is_ok_and(|run| run.is_none())
                    && !context.store.dir(&name).path().exists() => {}
            Err(error) => {
                held.extend(parent.into_iter().chain(group));
                reaping.failed.push(NotReaped { name, error });
            }
        }
    }
    reaping
}

fn remove(context: &Context, name: &str, discard: Option<&str>, dry_run: bool) -> Result<Reaped> {
    if !dry_run {
        supervisor::close_pane(&context.store, name)?;
    }
    let work = Work::get(context, name)?;
    let mut release = release(context, &work, discard)?;
    let is_in_place = work.run.record.kind == Kind::Run && work.run.record.branch.is_none();
    if is_in_place || Workspace::has_checkout(work.dir.path()) {
        release = release.with_workspace(&mut work.workspace(context)?, &context.env)?;
    }
    let saved = if dry_run { release.preview() } else { release.carry_out(|| context.store.remove(&work.run))? };
    Ok(Reaped { name: name.to_owned(), branch: release.branch, saved })
}

/// What becomes of the run's branch.
fn release(context: &Context, work: &Work, discard: Option<&str>) -> Result<Release> {
    if work.run.record.branch.is_none() {
        return Ok(Release::nothing(work.name()));
    }
    match work.destination(context) {
        Ok(repo) => Release::of_branch(work.name(), work.run.spec.base.as_deref(), &repo, discard, &context.env),
        // With its repository gone, a checkout may hold the only copy of the files.
        Err(error) if Workspace::has_checkout(work.dir.path()) => Err(error),
        Err(_) => Ok(Release::nothing(work.name())),
    }
}

/// Deletes the branch that an earlier reap kept.
fn discard_branch(context: &Context, name: &str, tip: &str, dry_run: bool) -> Result<Reaping> {
    check_name(name)?;
    let repo = Repo::require(&context.cwd, &context.env, "discarding the branch of a reaped run")?;
    context.authority.check_writes(&repo.top)?;
    let mut release = Release::of_branch(name, None, &repo, Some(tip), &context.env)?;
    if release.branch.is_none() {
        context.store.get(name)?;
    }
    let saved = if dry_run { release.preview() } else { release.carry_out(|| Ok(()))? };
    let reaped = vec![Reaped { name: name.to_owned(), branch: release.branch, saved }];
    Ok(Reaping { dry_run, reaped, failed: Vec::new() })
}
