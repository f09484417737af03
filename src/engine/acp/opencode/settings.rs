//! Where opencode finds its settings.

use std::fs;
use std::path::{Path, PathBuf};

use crate::engine::acp::project_dirs;
use crate::engine::settings_text;
use crate::model::Env;

/// The variable that holds settings as text.
pub const INLINE: &str = "OPENCODE_CONFIG_CONTENT";
const NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const SCHEMA_LINE: &str = "{\n  \"$schema\": \"https://opencode.ai/config.json\",";

/// The text of each of the user's settings files. The later wins.
pub fn of_user(env: &Env) -> Vec<String> {
    let within = |dir: Option<PathBuf>| NAMES.map(|name| dir.as_ref().map(|dir| dir.join(name)));
    let global = env.dir_or_home("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("opencode"));
    let paths = [global.as_ref().map(|dir| dir.join("config.json"))]
        .into_iter()
        .chain(within(global))
        .chain([env.path("OPENCODE_CONFIG")])
        .chain(within(env.home().map(|home| home.join(".opencode"))))
        .chain(within(env.path("OPENCODE_CONFIG_DIR")));
    paths.map(settings_text).chain(env.get(INLINE).map(String::from)).collect()
}

/// A project's own files, as they were before opencode started.
pub struct ProjectFiles {
    settings: Vec<(PathBuf, String)>,
    pub instructions: Vec<PathBuf>,
}

impl ProjectFiles {
    pub fn read(workdir: &Path) -> Self {
        let dirs = || project_dirs(workdir);
        let places = dirs().flat_map(|dir| [dir.to_owned(), dir.join(".opencode")]);
        let paths = places.flat_map(|dir| NAMES.map(|name| dir.join(name))).filter(|path| path.is_file());
        Self {
            settings: paths.filter_map(|path| fs::read_to_string(&path).ok().map(|text| (path, text))).collect(),
            instructions: dirs().map(|dir| dir.join("AGENTS.md")).filter(|path| path.is_file()).collect(),
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.settings.iter().map(|(_, text)| text.trim_start_matches('\u{feff}'))
    }

    /// Takes back the `$schema` line that opencode adds to each file as it loads it: that is not the child's work.
    pub fn restore(&self) {
        for ((path, original), text) in self.settings.iter().zip(self.texts()) {
            let rewritten = text.trim_start().strip_prefix('{').map(|rest| format!("{SCHEMA_LINE}{rest}"));
            if rewritten.is_some() && fs::read_to_string(path).ok() == rewritten {
                let _ = fs::write(path, original);
            }
        }
    }
}
