//! From a plan to the runs that it describes, with the caller's authority. It creates nothing.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::file::Section;
use super::{Edges, Plan, Remarks, Source, TrackKind};
use crate::git;
use crate::group::autopilot;
use crate::group::roster::{Roster, tree_caps};
use crate::launch::{self, Context};
use crate::model::template::{Template, Upstream};
use crate::model::{Access, Error, Kind, Result, Role, Run, RunOptions, check_name, text};

/// Past this many mistakes, looking for what each one meant would take longer than reading the plan.
const MOST_GUESSES: usize = 200;

#[derive(Default)]
pub struct Resolved {
    /// None if there is a mistake. Each member comes after those that it waits for.
    pub roster: Option<Roster>,
    /// Each member's depth in a drawing of the graph.
    pub depths: Vec<usize>,
    pub remarks: Remarks,
}

pub fn resolve(context: &Context, source: &Source) -> Resolved {
    let mut remarks = Remarks::default();
    let resolved = Plan::read(context, source, &mut remarks).and_then(|plan| {
        let (members, depths): (Vec<_>, Vec<_>) = resolve_nodes(context, &plan, &mut remarks).into_iter().unzip();
        let line = plan.integrate.as_ref().map_or(1, |integrate| integrate.line);
        let mut roster = remarks.check(line, found(context, &plan, &members.first()?.0))?;
        for (member, prompt) in members {
            member.record.warnings.iter().for_each(|warning| roster.group.record.warn(warning));
            roster.add(member, prompt);
        }
        Some((roster, depths))
    });
    remarks.mistakes.sort_by_key(|mistake| mistake.line);
    let (roster, depths) = resolved.filter(|_| remarks.mistakes.is_empty()).unzip();
    Resolved { roster, depths: depths.unwrap_or_default(), remarks }
}

/// The group itself. One that integrates is resolved as a run in a checkout, since its gates run as that run's would.
fn found(context: &Context, plan: &Plan, first: &Run) -> Result<Roster> {
    let name = Some(plan.name.clone());
    let task =
        plan.description.clone().unwrap_or_else(|| format!("A plan of {}", text::count(plan.nodes.len(), "node")));
    let Some(integrate) = &plan.integrate else {
        let RunOptions { tree_budget_usd, tree_max_tokens, .. } = shared_caps(context, plan);
        let options = RunOptions { name, tree_budget_usd, tree_max_tokens, ..RunOptions::default() };
        return Ok(Roster::new(context, Kind::Plan, &first.spec, options, &context.directory(&plan.dir)?, &task));
    };
    let RunOptions { cwd, access, writable, env, setup, copy, base, ledger, .. } = plan.defaults.options.clone();
    let (cwd, access) = (cwd.or(Some(plan.dir.clone())), access.max(Some(Access::Workspace)));
    let (worktree, replace) = (Some(true), is_on_record(context, &plan.name));
    let asked = RunOptions { cwd, access, writable, env, setup, copy, base, ledger, ..shared_caps(context, plan) };
    let asked = RunOptions { name, worktree, replace, ..asked.overlay(&integrate.options) };
    let task = integrate.prompt.as_ref().unwrap_or(&task);
    let spec = launch::resolve(context, &first.record.profile, &asked, task)?.spec;
    let mut roster = Roster::new(context, Kind::Plan, &spec, spec.options.clone(), &spec.cwd, task);
    (roster.group.record.branch, roster.group.spec.options.replace) = (Some(git::branch_of(&plan.name)), None);
    Ok(roster)
}

fn shared_caps(context: &Context, plan: &Plan) -> RunOptions {
    let profile = plan.nodes.iter().find_map(|node| plan.defaults.profile.as_ref().or(node.profile.as_ref()));
    // Whatever is wrong here is reported with the node.
    profile.and_then(|profile| tree_caps(context, profile, &plan.defaults.options).ok()).unwrap_or_default()
}

/// A run of an earlier round still has its branch, which must not count against the new one.
fn is_on_record(context: &Context, name: &str) -> Option<bool> {
    context.store.dir(name).path().exists().then_some(true)
}

struct Resolver<'a> {
    context: &'a Context,
    plan: &'a Plan,
    caps: RunOptions,
    /// By their names in lower case.
    places: HashMap<String, usize>,
    /// What each node that has been resolved offers to those after it.
    offers: Vec<Option<Upstream>>,
}

/// Each node's run and prompt, with its depth.
pub fn resolve_nodes(context: &Context, plan: &Plan, remarks: &mut Remarks) -> Vec<((Run, String), usize)> {
    let (caps, offers) = (shared_caps(context, plan), vec![None; plan.nodes.len()]);
    let mut resolver = Resolver { context, plan, caps, places: HashMap::new(), offers };
    let edges = resolver.edges(remarks);
    let mut outline = edges.outline();
    let placed: HashSet<usize> = outline.iter().map(|(place, _)| *place).collect();
    outline.extend((0..plan.nodes.len()).filter(|place| !placed.contains(place)).map(|place| (place, 0)));
    let mut runs = Vec::new();
    for (place, depth) in outline {
        let Some(run) = resolver.node(place, &edges, remarks) else { continue };
        let (has_branch, has_schema) = (run.record.branch.is_some(), run.spec.schema.is_some());
        resolver.offers[place] = Some(Upstream { run: run.record.name.clone(), has_branch, has_schema });
        runs.push(((run, plan.nodes[place].prompt.clone().unwrap_or_default()), depth));
    }
    runs
}

impl Resolver<'_> {
    fn edges(&mut self, remarks: &mut Remarks) -> Edges {
        let nodes = &self.plan.nodes;
        for (place, node) in nodes.iter().enumerate() {
            let first = *self.places.entry(node.name().to_lowercase()).or_insert(place);
            if first != place {
                let error = format!("the node on line {} is also named `{}`", nodes[first].line, node.name());
                remarks.mistake(node.line_of("name"), Error::refused(error).hint("rename one"));
            }
        }
        let mut after = |node: &Section| {
            let mut find =
                |name: &String| remarks.check(node.line_of("after"), self.place_of(name, remarks.mistakes.len()));
            let mut seen = HashSet::new();
            node.options.after.iter().filter_map(&mut find).filter(|place| seen.insert(*place)).collect()
        };
        let edges = Edges::new(nodes.iter().map(&mut after).collect());
        for cycle in edges.cycles() {
            let names: Vec<&str> = cycle.iter().map(|place| nodes[*place].name()).collect();
            let error = Error::refused(format!("a cycle, in which each waits for the next: {}", names.join(" -> ")));
            remarks.mistake(nodes[cycle[0]].line_of("after"), error);
        }
        edges
    }

    /// A node goes by its own name or by its run's.
    fn place_of(&self, typed: &str, mistakes: usize) -> Result<usize> {
        let (name, prefix) = (typed.trim().to_lowercase(), format!("{}-", self.plan.name.to_lowercase()));
        let found = self.places.get(&name).or_else(|| self.places.get(name.strip_prefix(&prefix)?));
        found.copied().ok_or_else(|| {
            let names = self.plan.nodes.iter().map(Section::name).take_while(|_| mistakes < MOST_GUESSES);
            let hint = text::nearest(typed, names).map(|name| format!("`{name}`"));
            Error { hint, ..Error::refused(format!("there is no node `{}`", text::one_line(typed, 110))) }
        })
    }

    fn run_name(&self, place: usize) -> String {
        format!("{}-{}", self.plan.name, self.plan.nodes[place].name())
    }

    fn node(&self, place: usize, edges: &Edges, remarks: &mut Remarks) -> Option<Run> {
        let (node, defaults, mistakes) = (&self.plan.nodes[place], &self.plan.defaults, remarks.mistakes.len());
        let find = |typed: &str, mistakes| {
            let upstream = self.place_of(typed, mistakes)?;
            if !edges.waits_for(place, upstream) {
                let error = Error::refused(format!("`{}` does not wait for `{typed}`", node.name()));
                return Err(error.hint("add it to `after`"));
            }
            // One that has a mistake of its own gets the benefit of the doubt.
            let unknown = || Upstream { run: self.run_name(upstream), has_branch: true, has_schema: true };
            Ok(self.offers[upstream].clone().unwrap_or_else(unknown))
        };
        let prompt = node.prompt.as_deref().unwrap_or_default();
        let template = Template::bind(prompt, |typed| find(typed, mistakes)).unwrap_or_else(|errors| {
            let line = node.line_of(if node.has("prompt") { "prompt" } else { "prompt_file" });
            errors.into_iter().for_each(|error| remarks.mistake(line, error));
            None
        });
        let track = node.track.or(defaults.track);
        let mut asked = remarks.check(node.line, self.options(place, track))?;
        let base_of = launch::take_upstream_base(&mut asked, |typed| find(typed, MOST_GUESSES).ok());
        let base_of = remarks.check(node.line_of("base"), base_of)?;
        let named_in = [node, defaults].into_iter().find(|section| section.profile.is_some()).unwrap_or(node);
        let no_profile = || Error::refused(format!("`{}` has no `profile`", node.name())).hint("depute profiles");
        let profile = named_in.profile.as_deref().ok_or_else(no_profile);
        let profile = profile.and_then(|profile| launch::profiles::find(self.context, profile)).map(|(name, _)| name);
        let line = named_in.line_of(if named_in.has("engine") { "engine" } else { "profile" });
        let is_reported = remarks.mistakes.last().is_some_and(|last| last.line == line && named_in.line != node.line);
        let profile = if is_reported { profile.ok()? } else { remarks.check(line, profile)? };
        let run = launch::resolve(self.context, &profile, &asked, prompt);
        let mut run = remarks.check(node.line, run.map_err(|error| error.within(format!("`{}`", node.name()))))?;

        run.spec.options.after = edges.after[place].iter().map(|upstream| self.run_name(*upstream)).collect();
        if track.is_some() {
            (run.spec.schema, run.spec.nesting) = (Some(autopilot::report_schema()), 0);
        }
        // Raising the plan's cap changes no node, and neither does the way to its directory.
        let asked = RunOptions { tree_budget_usd: None, tree_max_tokens: None, replace: None, cwd: None, ..asked };
        let asked = RunOptions { schema: None, ..asked }.entries();
        let all = json!([profile, prompt, asked, run.spec.options.after, base_of, run.spec.cwd, run.spec.schema]);
        let fingerprint = format!("{:x}", Sha256::digest(all.to_string()));
        run.progress.node = crate::model::Node { template, base_of, is_track: track.is_some(), fingerprint };
        run.spec.options.replace = None;
        Some(run)
    }

    fn options(&self, place: usize, track: Option<TrackKind>) -> Result<RunOptions> {
        let (node, name) = (&self.plan.nodes[place], self.run_name(place));
        check_name(&name)?;
        let mut defaults = self.plan.defaults.options.overlay(&self.caps);
        defaults.access.take_if(|access| Some(*access) == node.not_access);
        let mut asked = defaults.overlay(&node.options);
        asked.cwd.get_or_insert_with(|| self.plan.dir.clone());
        (asked.replace, asked.after) = (is_on_record(self.context, &name), Vec::new());
        asked.name = Some(name);
        let refusal = |what: &str| Err(Error::refused(format!("`{}` is a track, {what}", node.name())));
        match track {
            Some(_) if asked.schema.is_some() => return refusal("whose schema is the report's"),
            Some(TrackKind::Worker) if asked.allow_paths.is_empty() => {
                return refusal("and as a worker needs `allow_paths`");
            }
            Some(TrackKind::Worker) => asked.worktree = Some(true),
            Some(TrackKind::Explorer) => (asked.role, asked.access) = (Some(Role::Research), Some(Access::ReadOnly)),
            None => {}
        }
        Ok(asked)
    }
}
