//! The terminal that the engine runs on.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null_mut;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::{Winsize, tcsetwinsize};

use super::window::Size;
use crate::os::detach;

/// Starts `command` on a new terminal, and returns that terminal's other end.
pub fn spawn(mut command: Command, size: Size) -> io::Result<(Child, File)> {
    let (mut ours, mut theirs) = (-1, -1);
    // SAFETY: openpty writes two new descriptors, which nothing else owns, and takes null for the rest.
    let (ours, theirs) = unsafe {
        if libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), null_mut()) != 0 {
            return Err(io::Error::last_os_error());
        }
        (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    fcntl_setfd(&ours, FdFlags::CLOEXEC)?;
    fcntl_setfd(&theirs, FdFlags::CLOEXEC)?;
    resize(&ours, size);
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    detach::tie_to_parent(&mut command);
    // SAFETY: between fork and exec the closure makes one system call.
    unsafe {
        command.pre_exec(|| match libc::ioctl(0, libc::TIOCSCTTY as _, 0) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        });
    }
    Ok((command.spawn()?, ours))
}

pub fn resize(terminal: &File, size: Size) {
    let _ = tcsetwinsize(terminal, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 });
}
