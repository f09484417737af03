//! Reading and writing files so that a crash leaves the old content or the new, never half.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::{Because, Env, Error, Result, text};

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a directory if it is there, even one with read-only directories in it, as Go's module cache has.
pub fn remove_tree(dir: &Path) -> Result<()> {
    fn unlock(dir: &Path) -> io::Result<()> {
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700))?;
        let mut entries = fs::read_dir(dir)?.flatten();
        entries.try_for_each(|entry| if entry.file_type()?.is_dir() { unlock(&entry.path()) } else { Ok(()) })
    }
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !dir.is_symlink() => {
            unlock(dir).and_then(|()| fs::remove_dir_all(dir))
        }
        removed => removed,
    }
    .or_fail(format_args!("cannot remove {}", dir.display()))
}

/// Replaces the file in one step.
pub fn write_atomic(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, content, false)
}

/// Replaces the file in one step, with content that survives a power cut.
pub fn write_durable(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, content, true)
}

fn replace(path: &Path, content: &[u8], sync: bool) -> Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut draft = tempfile::Builder::new().make_in(dir, |path| File::create_new(path))?;
        draft.write_all(content)?;
        if sync {
            draft.as_file().sync_data()?;
        }
        draft.persist(path)?;
        Ok(())
    };
    write().or_fail(format_args!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut json = serde_json::to_vec_pretty(value).map_err(Error::bug)?;
    json.push(b'\n');
    write_atomic(path, &json)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let what = format_args!("cannot read {}", path.display());
    serde_json::from_slice(&fs::read(path).or_fail(what)?).or_fail(what)
}

/// Refuses all but a regular file. Reading another, such as /dev/stdin, could wait for ever or take the caller's next message.
pub fn require_file(path: PathBuf) -> Result<PathBuf> {
    if path.is_file() { Ok(path) } else { Err(Error::refused(format!("{} is not a file", path.display()))) }
}

/// Reads a file that a person wrote. `max_bytes` is its stated limit.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let file = File::open(path).or_refuse(format_args!("cannot read {}", path.display()));
    read_text_from(file.map_err(|error| error.hint("check the path"))?, &path.display().to_string(), max_bytes)
}

pub fn read_text_from(source: impl Read, what: &str, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(max_bytes + 1).read_to_end(&mut bytes).or_refuse(format_args!("cannot read {what}"))?;
    if bytes.len() as u64 > max_bytes {
        return Err(Error::refused(format!("{what} is over the limit of {} KiB", max_bytes / 1024)).hint("shorten it"));
    }
    text::decode(&bytes).ok_or_else(|| Error::refused(format!("{what} is not UTF-8 text")).hint("save it as UTF-8"))
}

/// The end of a log, as text. A missing one reads as empty.
pub fn tail(path: &Path, max_chars: usize) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(4 * max_chars as u64)))?;
        file.take(4 * max_chars as u64).read_to_end(&mut bytes)
    });
    text::tail(String::from_utf8_lossy(&bytes).trim_end(), max_chars).to_owned()
}

pub fn append(path: &Path) -> Result<File> {
    File::options().create(true).append(true).open(path).or_fail(format_args!("cannot write {}", path.display()))
}

/// Opens a log of lines, and ends a last line that a crash has torn, so that it cannot swallow the next.
pub fn append_lines(path: &Path) -> Result<File> {
    let open = || -> io::Result<File> {
        let (mut log, mut last) = (File::options().create(true).read(true).append(true).open(path)?, [b'\n']);
        log.metadata()?.len().checked_sub(1).map_or(Ok(()), |end| log.read_exact_at(&mut last, end))?;
        if last == [b'\n'] { Ok(log) } else { log.write_all(b"\n").map(|()| log) }
    };
    open().or_fail(format_args!("cannot write {}", path.display()))
}

/// Makes a file that has been written survive a power cut.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_data()).or_fail(format_args!("cannot write {}", path.display()))
}

/// An absolute path with no link or `..` in it. Its end need not exist.
pub fn resolve_links(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}

/// Finds a program as a shell with this environment would.
pub fn find_program(program: &str, env: &Env, cwd: &Path) -> Option<PathBuf> {
    which::which_in(env.expand_home(Path::new(program)), env.get_os("PATH"), cwd).ok()
}

/// The path of the running depute, for starting it again.
pub fn own_program() -> Result<PathBuf> {
    let path = std::env::current_exe().or_fail("cannot find depute's own program")?;
    // Linux reports the path this way once an upgrade has replaced the file.
    Ok(path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from).unwrap_or(path))
}
