//! Registering the MCP server and the skill with each engine, in the engine's own settings.

mod document;
mod engines;
mod variables;

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::Context;
use crate::launch::profiles::{self, REAL_ENGINES};
use crate::model::{Because, EngineKind, Error, Profile, Result};
use crate::os::files;

/// The longest that a tool call waits. Each engine is told to allow a little more.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3600);

const SKILL: &str = include_str!("SKILL.md");
/// A skill file without this is the user's own.
const SKILL_MARK: &str = "<!-- `depute install` rewrites this file.";

#[derive(Clone, Debug, Default)]
pub struct Install {
    /// With none, every engine that is installed.
    pub engines: Vec<EngineKind>,
    /// The arguments after `depute mcp`. With none, those that are registered stay.
    pub server_args: Vec<String>,
    /// Let the engine call the tools without asking.
    pub trust: bool,
    pub remove: bool,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    pub engine: EngineKind,
    pub path: PathBuf,
    pub action: Action,
    /// None deletes the file.
    #[serde(skip)]
    content: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Delete,
    Unchanged,
    /// A skill of the user's own.
    Keep,
}

/// Every file is read before any is written, so one that cannot be understood changes nothing.
pub fn install(context: &Context, options: &Install) -> Result<Vec<Edit>> {
    context.authority.check_is_user("install depute")?;
    let mut edits = Vec::new();
    for engine in chosen(context, options)? {
        let host = engines::host(context, engine, &program(context)?, options)?;
        for (path, settings) in host.files {
            let old = read(&path)?;
            let new = document::edit(&path, old.as_deref().unwrap_or_default(), &settings, options.remove);
            let new = new.map_err(|error| error.within(path.display()).hint("correct that file"))?;
            edits.extend(Edit::new(engine, path, old, Some(new).filter(|new| !new.is_empty())));
        }
        let old = read(&host.skill)?;
        if old.as_ref().is_some_and(|old| !old.contains(SKILL_MARK)) {
            edits.push(Edit { engine, path: host.skill, action: Action::Keep, content: None });
        } else {
            edits.extend(Edit::new(engine, host.skill, old, (!options.remove).then(|| SKILL.to_owned())));
        }
    }
    if !options.dry_run {
        edits.iter().try_for_each(|edit| edit.apply().or_fail(format_args!("cannot write {}", edit.path.display())))?;
    }
    Ok(edits)
}

fn chosen(context: &Context, options: &Install) -> Result<Vec<EngineKind>> {
    if let Some(other) = options.engines.iter().find(|engine| !REAL_ENGINES.contains(engine)) {
        let error = Error::refused(format!("depute does not know where `{other}` keeps its MCP servers"));
        return Err(error.hint("register the command `depute mcp` in it yourself"));
    }
    let profiles = profiles::all(context)?;
    let is_installed = |engine: EngineKind| {
        let is_found = |profile: &Profile| profile.engine == engine && profiles::program(context, profile).is_some();
        options.remove || profiles.values().any(is_found)
    };
    let is_chosen = |engine: &EngineKind| {
        if options.engines.is_empty() { is_installed(*engine) } else { options.engines.contains(engine) }
    };
    let chosen: Vec<EngineKind> = REAL_ENGINES.into_iter().filter(is_chosen).collect();
    if chosen.is_empty() {
        return Err(Error::refused("no engine is installed").hint("depute doctor, or name one: depute install claude"));
    }
    Ok(chosen)
}

/// The name on the PATH if it leads here, since a package manager's link outlasts an upgrade.
fn program(context: &Context) -> Result<String> {
    let own = files::own_program()?;
    let found = files::find_program("depute", &context.env, &context.cwd);
    let path = found.filter(|found| found.is_absolute() && found.canonicalize().ok() == own.canonicalize().ok());
    let path = path.unwrap_or(own).into_os_string().into_string();
    path.map_err(|path| Error::refused(format!("the path {} is not UTF-8", path.display())).hint("move depute"))
}

fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).or_refuse(format_args!("cannot read {}", path.display())),
    }
}

impl Edit {
    fn new(engine: EngineKind, path: PathBuf, old: Option<String>, content: Option<String>) -> Option<Self> {
        let action = match (&old, &content) {
            (None, None) => return None,
            (None, _) => Action::Create,
            (Some(old), _) if *old == content.clone().unwrap_or_default() => Action::Unchanged,
            (_, None) => Action::Delete,
            _ => Action::Update,
        };
        Some(Self { engine, path, action, content })
    }

    fn apply(&self) -> std::io::Result<()> {
        // Settings are often links into a repository of dotfiles, and may hold secrets: the link and the mode stay.
        let path = self.path.canonicalize().unwrap_or(self.path.clone());
        let dir = path.parent().unwrap_or(Path::new("/"));
        match self.action {
            Action::Unchanged | Action::Keep => return Ok(()),
            Action::Delete if !self.path.is_symlink() => {
                fs::remove_file(&path)?;
                let _only_if_empty = dir.ends_with("depute").then(|| fs::remove_dir(dir));
                return Ok(());
            }
            _ => files::create_private_dir(dir)?,
        }
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(self.content.as_deref().unwrap_or_default().as_bytes())?;
        path.metadata().map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions()))?;
        draft.as_file().sync_data()?;
        Ok(draft.persist(&path).map(drop)?)
    }
}
