//! Who is calling, from where, and with what settings. A front end makes one and passes it to every operation.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::{Authority, Caller};
use crate::model::{Because, Config, Env, Error, Result};
use crate::os::files;
use crate::store::Store;

const LONGEST_CONFIG: u64 = 1 << 20;

pub struct Context {
    pub store: Store,
    pub cwd: PathBuf,
    pub env: Env,
    pub authority: Authority,
    config: OnceCell<Config>,
    caller: OnceCell<Caller>,
}

impl Context {
    /// With the state directory that `env` selects, and no limit on what the caller may ask for.
    pub fn new(cwd: PathBuf, env: Env) -> Result<Self> {
        let chosen = env.path("DEPUTE_STATE_DIR").map(|dir| cwd.join(env.expand_home(&dir)));
        let state = chosen.or_else(|| Some(env.dir_or_home("XDG_STATE_HOME", ".local/state")?.join("depute")));
        let state = state.ok_or_else(|| Error::refused("HOME is not set").hint("set HOME or DEPUTE_STATE_DIR"))?;
        Ok(Self::with_state(state, cwd, env))
    }

    pub fn with_state(state: PathBuf, cwd: PathBuf, env: Env) -> Self {
        let (config, caller) = (OnceCell::new(), OnceCell::new());
        Self { store: Store::at(state), cwd, env, authority: Authority::default(), config, caller }
    }

    /// For a front end that knows better than the process tree who is calling.
    pub fn called_by(self, caller: Caller) -> Self {
        Self { caller: caller.into(), ..self }
    }

    /// Goes by what an MCP client says of itself, since it may have filtered the environment. A child stays a child.
    pub fn called_over_mcp(self, client: &str, conversation: Option<&str>) -> Self {
        if self.authority.parent.is_some() {
            return self;
        }
        let caller = self.caller().clone().over_mcp(client, conversation, &self.env);
        self.called_by(caller)
    }

    pub fn caller(&self) -> &Caller {
        self.caller.get_or_init(|| Caller::detect(&self.env))
    }

    pub fn config_path(&self) -> Option<PathBuf> {
        let chosen = self.env.path("DEPUTE_CONFIG").map(|path| self.path(&path));
        chosen.or_else(|| Some(self.env.dir_or_home("XDG_CONFIG_HOME", ".config")?.join("depute/config.toml")))
    }

    /// Read on first use, so that a mistake in it cannot keep anyone from seeing or stopping a run.
    pub fn config(&self) -> Result<&Config> {
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        // A file that was asked for by name must be there: it may hold the caps.
        let config = match self.config_path().filter(|path| self.env.get_os("DEPUTE_CONFIG").is_some() || path.exists())
        {
            Some(path) => Config::parse(&files::read_text(&path, LONGEST_CONFIG)?).map_err(|error| {
                let hint = error.hint.clone().unwrap_or_else(|| "correct that file".into());
                error.within(path.display()).hint(hint)
            })?,
            None => Config::default(),
        };
        Ok(self.config.get_or_init(|| config))
    }

    /// A path that the caller gave, made absolute.
    pub fn path(&self, path: &Path) -> PathBuf {
        self.cwd.join(self.env.expand_home(path))
    }

    /// A directory that the caller gave, which must exist, with links resolved.
    pub fn directory(&self, path: &Path) -> Result<PathBuf> {
        let real =
            self.path(path).join(".").canonicalize().or_refuse(format_args!("cannot work in {}", path.display()));
        real.map_err(|error| error.hint("give a directory that exists"))
    }
}

/// A copy for another thread, with a database connection of its own.
impl Clone for Context {
    fn clone(&self) -> Self {
        Self {
            store: Store::at(self.store.root()),
            cwd: self.cwd.clone(),
            env: self.env.clone(),
            authority: self.authority.clone(),
            config: self.config.clone(),
            caller: self.caller.clone(),
        }
    }
}
