//! Writing in a directory that someone else may rearrange meanwhile.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Access, AtFlags, Mode, OFlags, accessat, mkdirat, open, openat, renameat, unlinkat};
use rustix::io::Errno;

use crate::model::new_token;

/// Passing through a directory takes no right to list it.
#[cfg(target_os = "linux")]
const PASS: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS: OFlags = OFlags::RDONLY;

/// An open directory. No link is followed on the way to it, or in it.
pub struct PinnedDir(OwnedFd);

impl PinnedDir {
    /// Opens an absolute path, and creates what it lacks.
    pub fn create(path: &Path) -> io::Result<Self> {
        let flags = PASS | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut dir = open("/", flags, Mode::empty())?;
        for part in path.iter().skip(1) {
            let made = mkdirat(&dir, part, Mode::from_raw_mode(0o777));
            dir = openat(&dir, part, flags, Mode::empty()).map_err(|error| match error {
                Errno::NOTDIR | Errno::LOOP => io::Error::other(format!("{} is a link or a file", part.display())),
                Errno::NOENT => made.err().unwrap_or(error).into(),
                _ => error.into(),
            })?;
        }
        accessat(&dir, ".", Access::WRITE_OK, AtFlags::empty())?;
        Ok(Self(dir))
    }

    /// Replaces the file in one step.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = format!(".{}.tmp", new_token());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&self.0, &draft, flags, Mode::from_raw_mode(0o666))?);
        let written = file.write_all(content).and_then(|()| Ok(renameat(&self.0, &draft, &self.0, name)?));
        written.inspect_err(|_| drop(self.remove(&draft)))
    }

    /// Removes the file if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match unlinkat(&self.0, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }
}
