//! Keeping a process's writes to a list of paths: Landlock on Linux, `sandbox-exec` on macOS.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::model::Result;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Confinement {
    #[default]
    None,
    /// Only these paths, and what is below them, may be written. Paths that do not exist are left out.
    Writable(Vec<PathBuf>),
}

impl Confinement {
    /// A command whose process, and all that it starts, is confined.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        match self {
            Self::None => Ok(Command::new(program)),
            Self::Writable(paths) => kernel::command(program.as_ref(), paths),
        }
    }
}

/// The name of the mechanism that confines processes here, or why there is none.
pub fn mechanism() -> Result<&'static str> {
    kernel::mechanism()
}

#[cfg(target_os = "linux")]
mod kernel {
    use std::ffi::OsStr;
    use std::io;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::process::CommandExt;
    use std::path::PathBuf;
    use std::process::Command;

    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
        path_beneath_rules,
    };

    use crate::model::{Error, Result};

    fn ruleset(paths: &[PathBuf]) -> Result<OwnedFd> {
        // Before ABI 3, Landlock cannot stop a file from being truncated.
        let writes = AccessFs::from_write(ABI::V3);
        let create = || -> Result<Option<OwnedFd>, RulesetError> {
            let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(writes)?;
            let ruleset = required.set_compatibility(CompatLevel::BestEffort).scope(Scope::Signal)?.create()?;
            Ok(ruleset.add_rules(path_beneath_rules(paths, writes))?.into())
        };
        let unavailable = || Error::refused("this kernel has no Landlock of ABI 3 or later (Linux 6.2)");
        create().ok().flatten().ok_or_else(unavailable)
    }

    pub fn mechanism() -> Result<&'static str> {
        ruleset(&[]).map(|_| "Landlock")
    }

    pub fn command(program: &OsStr, paths: &[PathBuf]) -> Result<Command> {
        let ruleset = ruleset(paths)?;
        let mut command = Command::new(program);
        // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                let failed = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                    || libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) != 0;
                if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            });
        }
        Ok(command)
    }
}

#[cfg(target_os = "macos")]
mod kernel {
    use std::ffi::{OsStr, OsString};
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use crate::model::{Error, Result};

    const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
    /// Apple's git, compilers and frameworks keep caches in /var/folders, whatever TMPDIR says.
    const BASE: &str = r#"(version 1)(allow default)(deny file-write*)
        (allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/(C/|T/xcrun_db)"))"#;

    pub fn mechanism() -> Result<&'static str> {
        let present = Path::new(SANDBOX_EXEC).exists();
        present.then_some("sandbox-exec").ok_or_else(|| Error::refused("this system has no sandbox-exec"))
    }

    pub fn command(program: &OsStr, paths: &[PathBuf]) -> Result<Command> {
        let mut command = Command::new(SANDBOX_EXEC);
        let mut profile = String::from(BASE);
        // Paths go in as parameters, so none is ever read as part of the profile.
        for (index, path) in paths.iter().filter_map(|path| path.canonicalize().ok()).enumerate() {
            profile += &format!("(allow file-write* (subpath (param \"P{index}\")))");
            let mut parameter = OsString::from(format!("P{index}="));
            parameter.push(path);
            command.arg("-D").arg(parameter);
        }
        command.arg("-p").arg(profile).arg("--").arg(program);
        Ok(command)
    }
}
