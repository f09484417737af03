//! A process that cleans up after its owner's sudden death, which it learns of by the end of a pipe.
//!
//! macOS has no parent-death signal, so there every sandbox has one. So has a verify that runs without a supervisor.

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::process::{Command, Stdio};

use super::nesting;
use super::sandbox::{GRACE, scratch_dir};
use crate::model::{Because, Result};
use crate::os::process::{self, Process};
use crate::os::{detach, files};

/// `depute __guard TOKEN`
pub const SUBCOMMAND: &str = "__guard";

pub(super) struct Guard(PipeWriter);

impl Guard {
    pub fn start(token: &str) -> Result<Self> {
        let mut command = Command::new(files::own_program()?);
        let start = || {
            let (reader, writer) = io::pipe()?;
            command.args([SUBCOMMAND, token]).env_clear().current_dir("/");
            command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
            detach::spawn(command, &File::create("/dev/null")?).map(|()| Self(writer))
        };
        start().or_fail("cannot start a guard")
    }

    /// Names a session's leader, since macOS hides the environment of its own programs, such as the shell.
    pub fn watch(&self, pid: u32) {
        let _ = (&self.0).write_all(format!("{pid}\n").as_bytes());
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.write_all(b"dismissed\n");
    }
}

pub fn main(token: &str) {
    detach::close_inherited();
    let mut leaders = Vec::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        let Ok(pid) = line.parse() else { return };
        leaders.extend(Process::get(pid));
    }
    // The id of a session that has ended may be another's by now.
    leaders.retain(Process::is_alive);
    let is_ours = |it: &Process| leaders.iter().any(|leader| leader.pid == it.session) || it.has_token(token);
    process::sweep(GRACE, || process::trees(is_ours, nesting::ends_by_itself));
    let _ = files::remove_tree(&scratch_dir(token));
}
