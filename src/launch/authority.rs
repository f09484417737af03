//! What a caller may ask for. A person may ask for anything; a child, or a lead over MCP, no more than it was given.

use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};

use super::Context;
use crate::git::Repo;
use crate::model::{Access, Because, Env, Error, Kind, McpMode, Profile, Record, Result, Run, RunOptions, Spec};
use crate::store::Store;

#[derive(Clone, Debug, Default)]
pub struct Authority {
    /// None is no limit at all. With a limit below `full`, a call may not widen a run by other means either.
    pub max_access: Option<Access>,
    /// Where a limited caller's runs may write.
    pub roots: Vec<PathBuf>,
    /// Whether profiles with `harness = false` are kept from it.
    pub is_harness: bool,
    pub included_profiles: Option<GlobSet>,
    pub excluded_profiles: GlobSet,
    pub parent: Option<Parent>,
}

/// The run whose child is calling.
#[derive(Clone, Debug)]
pub struct Parent {
    /// The runs above the new one, ending with this one.
    pub ancestors: Vec<String>,
    pub ledgers: Vec<String>,
    /// How many levels it may still start.
    pub nesting: u32,
}

// What the user allows a lead over MCP.
#[derive(clap::Args, Clone, Debug)]
pub struct ServerLimits {
    /// The most that a lead's runs may write (default: workspace)
    #[arg(long, value_name = "ACCESS", ignore_case = true)]
    pub max_access: Option<Access>,
    /// A directory where they may write, besides the repository that the server starts in
    #[arg(long, value_name = "DIR")]
    pub root: Vec<PathBuf>,
    /// Offer only the profiles that match
    #[arg(long, value_name = "GLOB")]
    pub include_profile: Vec<String>,
    /// Offer none of the profiles that match
    #[arg(long, value_name = "GLOB")]
    pub exclude_profile: Vec<String>,
}

/// What workspace access in `dir` covers: its repository, with a git directory that may lie elsewhere.
fn workspace_of(dir: &Path, env: &Env) -> Result<Vec<PathBuf>> {
    Ok(Repo::discover(dir, env)?.map_or(vec![dir.to_owned()], |repo| vec![repo.top, repo.common_dir]))
}

/// The first of a caller's own options that lets a run reach past its access.
pub(super) fn widening(asked: &RunOptions) -> Option<&'static str> {
    first_asked([
        ("writable", !asked.writable.is_empty()),
        ("env", !asked.env.is_empty()),
        ("args", !asked.args.is_empty()),
        ("mcp", asked.mcp == Some(McpMode::Inherit)),
        ("on_finish", asked.on_finish.is_some()),
    ])
}

fn first_asked<const N: usize>(options: [(&'static str, bool); N]) -> Option<&'static str> {
    options.into_iter().find_map(|(key, is_asked)| is_asked.then_some(key))
}

fn globs(patterns: &[String], flag: &str) -> Result<GlobSet> {
    let globs: Result<Vec<Glob>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
    globs.and_then(GlobSet::new).or_refuse(flag)
}

impl Authority {
    pub fn of_child(run: &Run, env: &Env) -> Result<Self> {
        let Run { record, spec, .. } = run;
        let ancestors = spec.ancestors.iter().chain([&record.name]).cloned().collect();
        Ok(Self {
            max_access: Some(spec.access),
            roots: [workspace_of(&record.workdir, env)?, spec.options.writable.clone()].concat(),
            parent: Some(Parent { ancestors, ledgers: spec.ledgers.clone(), nesting: spec.nesting }),
            ..Self::default()
        })
    }

    /// The authority of an MCP server that this caller starts. It is never wider than the caller's own.
    pub fn narrowed(&self, limits: &ServerLimits, context: &Context) -> Result<Self> {
        let mut roots = self.roots.clone();
        if self.parent.is_none() {
            roots = workspace_of(&context.directory(Path::new("."))?, &context.env)?;
            // Some clients start their servers in the home directory or at `/`, which are nobody's project.
            let home = context.env.home().and_then(|home| home.canonicalize().ok());
            if home.is_some_and(|home| home.starts_with(&roots[0])) {
                roots.clear();
            }
        }
        for root in &limits.root {
            let root = context.directory(root).map_err(|error| error.within("--root"))?;
            self.check_writes(&root)?;
            roots.push(root);
        }
        let included = Some(&limits.include_profile).filter(|patterns| !patterns.is_empty());
        Ok(Self {
            max_access: [limits.max_access.unwrap_or(Access::Workspace)].into_iter().chain(self.max_access).min(),
            roots,
            is_harness: true,
            included_profiles: included.map(|patterns| globs(patterns, "--include-profile")).transpose()?,
            excluded_profiles: globs(&limits.exclude_profile, "--exclude-profile")?,
            parent: self.parent.clone(),
        })
    }

    /// The limit, unless it allows everything.
    pub fn limit(&self) -> Option<Access> {
        self.max_access.filter(|access| *access != Access::Full)
    }

    pub fn check_profile(&self, name: &str, profile: &Profile) -> Result<()> {
        let refusal = if self.is_harness && !profile.harness {
            "has `harness = false`, which keeps it from lead agents"
        } else if self.excluded_profiles.is_match(name) {
            "is left out by this server's --exclude-profile"
        } else if self.included_profiles.as_ref().is_some_and(|included| !included.is_match(name)) {
            "is not among this server's --include-profile"
        } else {
            return Ok(());
        };
        Err(Error::refused(format!("the profile `{name}` {refusal}")).hint("list the profiles, and use one of those"))
    }

    /// Checks the caller's own options. What the user's configuration grants is the user's choice.
    pub(super) fn check_asked(&self, asked: &RunOptions) -> Result<()> {
        let Some(limit) = self.limit() else { return Ok(()) };
        let is_child = self.parent.is_some();
        let others = [
            // Setup sees the secrets that were kept from the child, and a pane is outside its process tree.
            ("setup", is_child && asked.setup.is_some()),
            ("pane", is_child && asked.in_pane()),
            ("worktree", limit == Access::ReadOnly && asked.in_checkout()),
        ];
        match widening(asked).or(first_asked(others)) {
            Some(key) => {
                Err(self.beyond(format!("`{key}`")).hint("leave it out, or ask the user to put it in a profile"))
            }
            None => Ok(()),
        }
    }

    /// Checks all that a run will write, whichever layer of options asked for it.
    pub(super) fn check_spec(&self, spec: &Spec, asked: &RunOptions, env: &Env) -> Result<()> {
        if self.limit().is_none() {
            return Ok(());
        }
        if spec.unconfined && (asked.verify.is_some() || asked.setup.is_some()) {
            return Err(self.beyond("a command that the kernel cannot confine".into()).hint("leave it out"));
        }
        // Even a reader's checkout gets a branch in the repository.
        if spec.access > Access::ReadOnly || spec.options.in_checkout() {
            workspace_of(&spec.cwd, env)?.iter().try_for_each(|path| self.check_writes(path))?;
        }
        Ok(())
    }

    pub fn check_access(&self, access: Access, cwd: &Path) -> Result<()> {
        match self.limit() {
            Some(limit) if access > limit => {
                Err(self.beyond(format!("access `{access}`")).hint(format!("access {limit}")))
            }
            _ if access > Access::ReadOnly => self.check_writes(cwd),
            _ => Ok(()),
        }
    }

    /// Refuses a write, by a run or by depute for the caller, at an absolute path that the caller may not write.
    pub fn check_writes(&self, path: &Path) -> Result<()> {
        let Some(limit) = self.limit() else { return Ok(()) };
        let exists = path.ancestors().find(|near| near.symlink_metadata().is_ok()).unwrap_or(path);
        let climbs = path.strip_prefix(exists).is_ok_and(|rest| rest.iter().any(|part| part == ".."));
        let real = exists.canonicalize().ok().filter(|_| !climbs && limit > Access::ReadOnly);
        if real.is_some_and(|real| self.roots.iter().any(|root| real.starts_with(root))) {
            return Ok(());
        }
        let hint = match self.roots.first().filter(|_| limit > Access::ReadOnly) {
            Some(root) => format!("stay within {}", root.display()),
            None if limit > Access::ReadOnly => "a read-only run, or ask the user for `depute mcp --root DIR`".into(),
            None => "ask for a read-only run".to_owned(),
        };
        Err(self.beyond(format!("writing in {}", path.display())).hint(hint))
    }

    /// Refuses to let the caller steer, stop, land or remove a run that it could not have started.
    pub fn check_control(&self, store: &Store, name: &str) -> Result<()> {
        if self.max_access.is_none() {
            return Ok(());
        }
        let Run { record: Record { name, kind, members, .. }, spec, .. } = store.get(name)?;
        if self.parent.as_ref().is_some_and(|parent| !spec.ancestors.starts_with(&parent.ancestors)) {
            return Err(Error::refused(format!("`{name}` was not started by this run")).hint("depute list --mine"));
        }
        // A descendant's directory may be a checkout of its own parent's.
        if self.parent.is_some() || self.limit().is_none() {
            return Ok(());
        }
        for member in members.iter().filter(|member| store.dir(member).path().exists()) {
            self.check_control(store, member)?;
        }
        // A group with no checkout of its own does nothing but run its members.
        if kind != Kind::Run && !spec.options.in_checkout() {
            return Ok(());
        }
        if let Some(key) = &spec.widened_by {
            let error = self.beyond(format!("`{name}` was started with `{key}`, so controlling it"));
            return Err(error.hint("leave it to the user"));
        }
        if spec.options.in_checkout() {
            self.check_writes(&spec.cwd)?;
        }
        self.check_access(spec.access, &spec.cwd)
    }

    /// Refuses what only the user may do.
    pub fn check_is_user(&self, what: &str) -> Result<()> {
        match self.parent {
            Some(_) => Err(Error::refused(format!("a child cannot {what}")).hint("say so in your answer")),
            None => Ok(()),
        }
    }

    fn beyond(&self, what: String) -> Error {
        let whose = if self.parent.is_some() { "its parent's access" } else { "this server's --max-access" };
        let limit = self.max_access.unwrap_or(Access::Full);
        Error::refused(format!("{what} would take the run beyond {whose} ({limit})"))
    }
}
