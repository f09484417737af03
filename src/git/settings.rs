//! A checkout's git configuration: the parent's effective one, with pushing and signing off.

use std::path::{Path, PathBuf};

use super::command::{Git, records, shown};
use super::repo::{OWN_EMAIL, OWN_NAME};
use crate::model::Result;

/// Git prints the address that it could not push to, so the address is the message.
const NO_PUSH: &str = "/pushing is off in a depute checkout; commit your work, and the caller collects it";

/// Keys, or with a final dot sections, that describe the parent's own git directory.
const NOT_INHERITED: &[&str] = &[
    "include.",
    "includeif.",
    "extensions.",
    "maintenance.",
    "core.repositoryformatversion",
    "core.bare",
    "core.worktree",
    "core.fsmonitor",
    "core.splitindex",
    "lfs.storage",
];

pub(super) struct Settings(Vec<(String, String)>);

impl Settings {
    /// What a repository elsewhere would not get by itself.
    pub fn inherited_from(parent: &Git) -> Result<Self> {
        let output = parent.call(&["config", "--list", "-z", "--show-scope"]).bytes()?;
        let mut records = records(&output).map(String::from_utf8_lossy);
        let (mut settings, mut conditional, mut remotes) = (Self(Vec::new()), false, Vec::new());
        let mut identity = vec![("user.name", OWN_NAME), ("user.email", OWN_EMAIL)];
        while let (Some(scope), Some(record)) = (records.next(), records.next()) {
            let (key, value) = record.split_once('\n').unwrap_or((&record, "true"));
            identity.retain(|(missing, _)| *missing != key);
            // From the first conditional include on, the user's settings depend on where the repository is.
            conditional |= key.starts_with("includeif.");
            let own = matches!(&*scope, "local" | "worktree");
            let dropped = NOT_INHERITED.iter().any(|not| key == *not || (not.ends_with('.') && key.starts_with(not)));
            let pushes = key.ends_with(".pushurl") || key.ends_with(".pushinsteadof");
            let remote = key.strip_suffix(".url").filter(|_| key.starts_with("remote."));
            remotes.extend(remote.map(str::to_owned));
            if remote.is_some() && value.starts_with('.') {
                settings.set(key, &shown(&parent.top.join(value)));
            } else if key == "extensions.partialclone" {
                settings.set(&format!("remote.{value}.promisor"), "true");
            } else if key == "core.hookspath" || (own || (conditional && scope != "command")) && !dropped && !pushes {
                settings.set(key, value);
            }
        }
        identity.into_iter().for_each(|(key, value)| settings.set(key, value));
        remotes.iter().for_each(|remote| settings.set(&format!("{remote}.pushurl"), NO_PUSH));
        settings.set(&format!("url.{NO_PUSH}: .pushinsteadof"), "");
        for key in ["core.bare", "core.fsmonitor", "commit.gpgsign", "tag.gpgsign", "maintenance.auto"] {
            settings.set(key, "false");
        }
        settings.set("gc.auto", "0");
        Ok(settings)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.push((key.to_owned(), value.to_owned()));
    }

    /// The hooks directory, from the top level, if it is in the working tree.
    pub fn hooks_in(&self, top: &Path) -> Option<PathBuf> {
        let path = Path::new(&self.0.iter().rfind(|(key, _)| key == "core.hookspath")?.1);
        let inside = top.join(path).canonicalize().ok()?.strip_prefix(top).ok()?.to_owned();
        Some(inside).filter(|inside| !inside.as_os_str().is_empty() && !inside.starts_with(".git"))
    }

    pub fn to_file(&self) -> String {
        let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let (mut file, mut current) = (String::new(), "");
        for (key, value) in &self.0 {
            let Some((place, name)) = key.rsplit_once('.') else { continue };
            if place != current {
                current = place;
                file += &match place.split_once('.') {
                    Some((section, subsection)) => format!("[{section} \"{}\"]\n", escaped(subsection)),
                    None => format!("[{place}]\n"),
                };
            }
            file += &format!("\t{name} = \"{}\"\n", escaped(value));
        }
        file
    }
}
