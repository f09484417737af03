//! Laying the options over each other, and checking the run that results.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use super::agent::{agent, check_caps};
use super::reviewer::{check_can_join, resolve_judge};
use super::{Context, authority, pick_name, profiles};
use crate::engine::{self, environment};
use crate::git::{self, Repo};
use crate::model::{Access, Agent, Because, Error, Progress, Record, Result, Run, RunOptions, Spec, new_token};
use crate::os::{confine, files};
use crate::supervisor::structured;

pub const LONGEST_PROMPT: u64 = 4 << 20;
const LONGEST_SCHEMA: u64 = 64 << 10;
/// It reaches some engines as an argument, which the kernel limits.
const LONGEST_SYSTEM_PROMPT: usize = 64 << 10;

pub fn check_prompt(prompt: &str) -> Result<()> {
    if prompt.trim().is_empty() {
        return Err(
            Error::refused("the prompt is empty").hint("give it as an argument, as `-` for stdin, or by --file")
        );
    }
    if prompt.len() as u64 > LONGEST_PROMPT {
        return Err(Error::refused("the prompt is over the limit of 4 MiB").hint("put the bulk in a file, and name it"));
    }
    Ok(())
}

/// Refuses a caller that cannot start any run at all.
pub fn check_can_launch(context: &Context) -> Result<()> {
    if let Some(parent) = context.authority.parent.as_ref().filter(|parent| parent.nesting == 0) {
        let error = Error::refused(format!("max_depth is {}, so this child cannot start runs", parent.ancestors.len()));
        return Err(error.hint("do the work yourself"));
    }
    if environment::lead_is_sandboxed(&context.env) {
        let error = Error::refused("this agent's sandbox lets no run outlive the command or write depute's state");
        return Err(error.hint("ask the user to run `depute install`: its MCP server runs outside the sandbox"));
    }
    Ok(())
}

/// The defaults, then the profile's options, then `asked`.
pub fn merged_options(context: &Context, profile: &str, asked: &RunOptions) -> Result<RunOptions> {
    let (_, profile) = profiles::find(context, profile)?;
    Ok(context.config()?.defaults.overlay(&profile.options).overlay(asked))
}

/// The run that `profile` and the caller's own options describe. A plan lays a node over its defaults first.
pub fn resolve(context: &Context, profile: &str, asked: &RunOptions, prompt: &str) -> Result<Run> {
    resolve_narrowed(context, profile, asked, prompt, |options| options)
}

/// As `resolve`, with the merged options passed through `narrow`.
pub(super) fn resolve_narrowed(
    context: &Context,
    profile: &str,
    asked: &RunOptions,
    prompt: &str,
    narrow: fn(RunOptions) -> RunOptions,
) -> Result<Run> {
    check_can_launch(context)?;
    context.authority.check_asked(asked)?;
    let (config, (profile_name, profile)) = (context.config()?, profiles::find(context, profile)?);
    let mut options = narrow(config.defaults.overlay(&profile.options).overlay(asked));
    options.check()?;
    options.allowed_paths()?;
    if options.system_prompt.as_ref().is_some_and(|prompt| prompt.len() > LONGEST_SYSTEM_PROMPT) {
        return Err(Error::refused("--system-prompt is over the limit of 64 KiB").hint("move it into the prompt"));
    }
    let name = options.name.get_or_insert_with(|| pick_name(&context.store)).clone();
    let cwd = context.directory(options.cwd.as_deref().unwrap_or(Path::new(".")))?;
    make_absolute(context, &mut options)?;
    if let (Some(dir), Some(_)) = (&options.out_dir, &asked.out_dir) {
        context.authority.check_writes(dir)?;
    }
    let access = options.access.unwrap_or(options.access().min(context.authority.max_access.unwrap_or(Access::Full)));
    let repo = Repo::discover(&cwd, &context.env)?;
    let top = repo.as_ref().map_or(&cwd, |repo| &repo.top).clone();
    context.authority.check_access(access, &top)?;
    let unconfined = check_confinement(context, access, &options, &top)?;
    if !options.allow_paths.is_empty() {
        Repo::require(&cwd, &context.env, "--allow-paths")?;
    }
    for upstream in &mut options.after {
        *upstream = context.store.get(upstream)?.record.name;
    }
    if options.after.iter().any(|upstream| upstream.eq_ignore_ascii_case(&name)) {
        return Err(Error::refused(format!("`{name}` cannot wait for itself")).hint("another --name"));
    }
    // The run that is replaced still has its branch, so that is checked again once it is gone.
    let unnamed =
        RunOptions { name: options.name.clone().filter(|_| options.replace != Some(true)), ..options.clone() };
    let place = git::check_place(&unnamed, &cwd, &context.env)?;
    let parent = context.authority.parent.as_ref();
    let (ledgers, ledger_has_dollars) = ledgers(context, &name, &options)?;
    let judge = options.judge.as_ref().map(|judge| resolve_judge(context, judge, profile.engine, &cwd));
    let other = |profile: &String, over| resolve_agent(context, profile, over);
    let spec = Spec {
        token: new_token(),
        agent: agent(context, &profile_name, &profile, &options)?,
        fallback: options.fallback.as_ref().map(|profile| other(profile, &options)).transpose()?,
        judge: judge.transpose()?.map(Box::new),
        review: None,
        lead: context.caller().engine,
        schema: options.schema.as_deref().map(read_schema).transpose()?,
        writes_in: (access != Access::ReadOnly && !options.in_checkout()).then(|| top.clone()),
        capped_in_dollars: ledger_has_dollars || options.budget_usd.is_some(),
        prices: config.prices.clone(),
        max_running: config.max_running,
        ancestors: parent.map(|parent| parent.ancestors.clone()).unwrap_or_default(),
        nesting: parent.map_or(config.max_depth, |parent| parent.nesting) - 1,
        base: place.base,
        widened_by: authority::widening(asked).map(String::from),
        access,
        unconfined,
        cwd,
        ledgers,
        options,
    };
    context.authority.check_spec(&spec, asked, &context.env)?;
    for agent in std::iter::once(&spec.agent).chain(&spec.fallback) {
        let options = RunOptions { access: Some(access), ..spec.options.clone() };
        engine::of(agent.engine).check(agent, &options, access != Access::Full && !unconfined)?;
        check_caps(agent, spec.is_capped(), spec.capped_in_dollars, &spec.prices, &context.env)?;
    }
    check_pane(context, &spec, asked)?;
    if let Some(judge) = &spec.judge {
        check_can_join(context, judge, &spec.ledgers, ledger_has_dollars)?;
    }

    let mut record = Record::new(&name, &spec, &context.caller().owner, prompt, Timestamp::now());
    place.warnings.iter().for_each(|warning| record.warn(warning));
    if let Some(repo) = repo.filter(|_| spec.options.in_checkout()) {
        record.workdir = git::checkout_workdir(context.store.dir(&name).path(), &repo, &spec.cwd);
        record.branch = Some(git::branch_of(&name));
    }
    if spec.writes_in.as_ref().is_some_and(|dir| access == Access::Workspace && context.store.root().starts_with(dir)) {
        record.warn("depute's state directory is inside the directory that the child may write");
    }
    if unconfined {
        record.warn("the kernel cannot confine this run");
    }
    Ok(Run { record, spec, progress: Progress::default() })
}

fn check_pane(context: &Context, spec: &Spec, asked: &RunOptions) -> Result<()> {
    if spec.options.in_pane() {
        let mut agents = std::iter::once(&spec.agent).chain(&spec.fallback);
        agents.try_for_each(|agent| engine::pane::check_engine(agent, spec.unconfined))?;
        return engine::pane::check_place(&context.env);
    }
    if asked.split.is_some() || [asked.focus, asked.keep].contains(&Some(true)) {
        return Err(Error::refused("--split, --focus and --keep are about a pane").hint("add --pane"));
    }
    Ok(())
}

/// The agent of another profile, such as a fallback. It has its own model, arguments and login.
pub fn resolve_agent(context: &Context, profile: &str, run: &RunOptions) -> Result<Agent> {
    let (name, profile) = profiles::find(context, profile)?;
    let mut options = context.config()?.defaults.overlay(&profile.options);
    // What the task needs passed on by name, it needs on any engine.
    options.env.extend(run.env.iter().filter(|entry| !entry.contains('=')).cloned());
    agent(context, &name, &profile, &options)
}

fn make_absolute(context: &Context, options: &mut RunOptions) -> Result<()> {
    for path in options.schema.iter_mut().chain(&mut options.out_dir).chain(&mut options.writable) {
        *path = context.path(path);
    }
    options.out_dir = options.out_dir.as_deref().map(files::resolve_links);
    for path in &mut options.writable {
        *path = path.canonicalize().unwrap_or(PathBuf::clone(path));
    }
    options.check()
}

/// Says whether the run will go without the confinement that its access asks for.
fn check_confinement(context: &Context, access: Access, options: &RunOptions, top: &Path) -> Result<bool> {
    let home = context.env.home().and_then(|home| home.canonicalize().ok());
    if access == Access::Workspace && !options.in_checkout() && home.is_some_and(|home| home.starts_with(top)) {
        let error =
            Error::refused(format!("workspace access in {} would cover your whole home directory", top.display()));
        return Err(error.hint("run it in a project's directory, or choose --access read-only or --access full"));
    }
    match (access, confine::mechanism()) {
        (Access::Full, _) | (_, Ok(_)) => Ok(false),
        (Access::ReadOnly, Err(_)) => Ok(true),
        (Access::Workspace, Err(error)) => Err(error.within("cannot confine the child").hint("--access full")),
    }
}

/// Every ledger that the run is charged to, and whether any is in dollars.
fn ledgers(context: &Context, name: &str, options: &RunOptions) -> Result<(Vec<String>, bool)> {
    let mut ids = context.authority.parent.as_ref().map(|parent| parent.ledgers.clone()).unwrap_or_default();
    ids.extend(options.ledger.clone().filter(|id| !ids.contains(id)));
    let mut has_dollars = options.tree_budget_usd.is_some();
    for id in &ids {
        let ledger = context.store.named_ledger(id)?;
        if let Some(reason) = ledger.emptied() {
            return Err(Error::refused(reason).hint("depute budget"));
        }
        has_dollars |= ledger.budget_usd.is_some();
    }
    if options.opens_ledger() {
        if ids.iter().any(|id| id == name) {
            return Err(Error::refused(format!("the ledger `{name}` is open already")).hint("another --name"));
        }
        ids.push(name.to_owned());
    }
    Ok((ids, has_dollars))
}

fn read_schema(path: &Path) -> Result<Value> {
    let schema = serde_json::from_str(&files::read_text(path, LONGEST_SCHEMA)?);
    let schema =
        schema.or_refuse(format_args!("{} is not JSON", path.display())).map_err(|error| error.hint("correct it"))?;
    structured::compile(&schema).map_err(|error| error.within(path.display()))?;
    Ok(schema)
}
