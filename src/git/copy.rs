//! Bringing ignored files into a checkout: `--copy` and `.worktreeinclude`.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use super::Repo;
use super::command::shown;
use crate::model::{Because, Env, Error, Result};
use crate::os::files::read_text;

const INCLUDE_FILE: &str = ".worktreeinclude";
const MOST_INCLUDE_BYTES: u64 = 256 * 1024;

/// Where a `--copy` path is, from the top level.
pub(super) fn locate(repo: &Repo, cwd: &Path, typed: &Path, env: &Env) -> Result<PathBuf> {
    let refuse = |why: &str, hint: &str| Error::refused(format!("--copy {}: {why}", typed.display())).hint(hint);
    let leaves = || refuse("it leaves the repository", "bring it with --setup");
    let path = cwd.join(env.expand_home(typed));
    let real = match path.canonicalize() {
        Ok(real) => real,
        Err(_) if !normalized(&repo.top.join(repo.prefix(cwd)).join(typed)).starts_with(&repo.top) => {
            return Err(leaves());
        }
        Err(cause) => return Err(refuse(&cause.to_string(), &format!("give a path from {}", cwd.display()))),
    };
    let inside = real.strip_prefix(&repo.top).map_err(|_| leaves())?;
    if inside.as_os_str().is_empty() || inside.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
        return Err(refuse("that would copy the repository itself", "name the ignored files that the child needs"));
    }
    if is_virtualenv(&real) {
        return Err(refuse(VIRTUALENV, "make a new one with --setup, such as --setup 'uv sync'"));
    }
    // A link is wanted under its own name.
    let named = path.parent().zip(path.file_name()).map(|(dir, name)| repo.prefix(dir).join(name));
    Ok(named.filter(|named| repo.top.join(named).is_symlink()).unwrap_or_else(|| inside.to_owned()))
}

const VIRTUALENV: &str = "a copy of a virtualenv would still run the original's code";

fn is_virtualenv(path: &Path) -> bool {
    path.join("pyvenv.cfg").exists() || path.join("conda-meta").is_dir()
}

/// The patterns of `.worktreeinclude`, which are written as in `.gitignore`.
pub(super) struct Includes(Vec<Pattern>);

struct Pattern {
    glob: GlobMatcher,
    wanted: bool,
    only_directories: bool,
}

impl Includes {
    pub fn read(top: &Path) -> Result<Self> {
        let file = top.join(INCLUDE_FILE);
        let text = if file.exists() { read_text(&file, MOST_INCLUDE_BYTES)? } else { String::new() };
        let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let patterns = lines.map(|line| {
            let body = line.strip_prefix('!').unwrap_or(line).trim_end_matches('/');
            let body = body.strip_prefix("./").map_or(body.to_owned(), |rest| format!("/{rest}"));
            let glob = if body.contains('/') { body.trim_start_matches('/').to_owned() } else { format!("**/{body}") };
            let glob = GlobBuilder::new(&glob).literal_separator(true).build().or_refuse(file.display())?;
            let (wanted, only_directories) = (!line.starts_with('!'), line.ends_with('/'));
            Ok(Pattern { glob: glob.compile_matcher(), wanted, only_directories })
        });
        patterns.collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ignored paths that it selects. An ignored directory is searched only if a pattern starts with its path.
    pub fn select(&self, top: &Path, ignored: &[PathBuf]) -> Vec<PathBuf> {
        let mut selected = Vec::new();
        let mut pending: Vec<(PathBuf, bool)> = ignored.iter().map(|path| (path.clone(), false)).collect();
        while let Some((path, searching)) = pending.pop() {
            let is_dir = top.join(&path).symlink_metadata().is_ok_and(|found| found.is_dir());
            let leads_in = |pattern: &Pattern| Path::new(pattern.glob.glob().glob()).starts_with(&path);
            if self.wants(&path, is_dir) {
                selected.push(path);
            } else if is_dir && (searching || self.0.iter().any(leads_in)) {
                let entries = fs::read_dir(top.join(&path)).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| (path.join(entry.file_name()), true)));
            }
        }
        selected
    }

    fn wants(&self, path: &Path, is_dir: bool) -> bool {
        path.ancestors().filter(|place| !place.as_os_str().is_empty()).any(|place| {
            let fits = |pattern: &&Pattern| !pattern.only_directories || is_dir || place != path;
            self.0.iter().filter(fits).rfind(|pattern| pattern.glob.is_match(place)).is_some_and(|last| last.wanted)
        })
    }
}

/// Copies from one working tree to the same place in another, never over what is there.
pub(super) struct Copier<'a> {
    from: &'a Path,
    to: &'a Path,
    /// The outermost paths that it has created.
    pub created: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Path, to: &'a Path) -> Self {
        Self { from, to, created: Vec::new(), warnings: Vec::new() }
    }

    pub fn copy(&mut self, path: &Path) -> Result<()> {
        self.copy_entry(path).or_fail(format_args!("cannot copy {} into the checkout", path.display()))
    }

    pub fn copy_entry(&mut self, path: &Path) -> io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new(""));
        if dir.ancestors().any(|place| self.to.join(place).is_symlink()) {
            return Err(io::Error::other("its directory is a link there"));
        }
        fs::create_dir_all(self.to.join(dir))?;
        self.walk(path, true)?;
        // What a link leads to is needed as well.
        let real = self.from.join(path).canonicalize().unwrap_or_default();
        match real.strip_prefix(self.from) {
            Ok(target) if target != path && !path.starts_with(target) && !path.starts_with(".git") => {
                self.copy_entry(target)
            }
            _ => Ok(()),
        }
    }

    fn walk(&mut self, path: &Path, outermost: bool) -> io::Result<()> {
        let (source, target) = (self.from.join(path), self.to.join(path));
        let kind = source.symlink_metadata()?.file_type();
        let present = if outermost { target.symlink_metadata().ok() } else { None };
        if present.as_ref().is_some_and(|present| !present.is_dir() || !kind.is_dir()) {
            return Ok(());
        }
        if kind.is_symlink() {
            symlink(self.rerooted(path, fs::read_link(&source)?), &target)?;
        } else if kind.is_file() {
            reflink_copy::reflink_or_copy(&source, &target)?;
        } else if kind.is_dir() && is_virtualenv(&source) {
            self.warnings.push(format!("{} was not copied: {VIRTUALENV}; make one with --setup", shown(path)));
            return Ok(());
        } else if kind.is_dir() {
            fs::create_dir_all(&target)?;
            for entry in fs::read_dir(&source)? {
                let name = entry?.file_name();
                // A `.git` file points into the parent's git directory.
                if name != ".git" || (present.is_none() && source.join(&name).is_dir()) {
                    self.walk(&path.join(name), present.is_some())?;
                }
            }
        }
        if outermost && present.is_none() {
            self.created.push(path.to_owned());
        }
        Ok(())
    }

    /// A link into the parent leads to the same place in the copy; any other leads where it did.
    fn rerooted(&self, link: &Path, target: PathBuf) -> PathBuf {
        let dir = link.parent().unwrap_or(Path::new(""));
        let written = normalized(&self.from.join(dir).join(&target));
        let real = Some(&written).filter(|written| !written.starts_with(self.from)).and_then(|w| w.canonicalize().ok());
        match real.as_ref().unwrap_or(&written).strip_prefix(self.from) {
            Ok(inside) => {
                let shared = dir.iter().zip(inside).take_while(|(a, b)| a == b).count();
                let up = dir.iter().skip(shared).map(|_| "..".as_ref());
                let relative: PathBuf = up.chain(inside.iter().skip(shared)).collect();
                if relative.as_os_str().is_empty() { ".".into() } else { relative }
            }
            Err(_) => written,
        }
    }
}

/// The path without `.` and `..`, whether or not it exists.
fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            result.pop();
        } else {
            result.push(part);
        }
    }
    result
}
