//! Starting a process that outlives its caller, and one that must not.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Starts `command` in a session of its own and outside the caller's process tree, which a lead
/// agent kills whole. Returns once the program is running; its pid is then in `pid_file`.
pub fn spawn(mut command: Command, pid_file: &File) -> io::Result<()> {
    let pid_file = pid_file.as_raw_fd();
    // SAFETY: between fork and exec the closure only forks, formats into its own stack and makes system calls.
    // `pid_file` is borrowed until this function returns.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    let mut digits = [b' '; 12];
                    write!(&mut digits[..], "{}", libc::getpid())?;
                    rustix::io::pwrite(BorrowedFd::borrow_raw(pid_file), &digits, 0)?;
                    Ok(())
                }
                _ => libc::_exit(0),
            }
        });
    }
    // A supervisor starts such processes too, and must not adopt them.
    let adopts = set_adopting(false);
    // Its main thread may have reaped the first fork already.
    let started = command.spawn().map(|mut first_fork| drop(first_fork.wait()));
    set_adopting(adopts);
    started
}

/// Closes what the caller leaked, such as a pipe that it waits on. Call it before opening anything.
pub fn close_inherited() {
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2) {
        // SAFETY: nothing in this process owns a descriptor above 2 yet.
        unsafe { libc::close(fd) };
    }
}

/// Gives the process a session of its own and, on Linux, TERM when this thread dies.
pub fn tie_to_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    let parent = rustix::process::getpid();
    // SAFETY: between fork and exec the closure only makes system calls.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            #[cfg(target_os = "linux")]
            {
                rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?;
                if rustix::process::getppid() != Some(parent) {
                    libc::_exit(1);
                }
            }
            Ok(())
        });
    }
}

/// Makes orphaned descendants children of this process, so that none can slip out of its tree.
pub fn adopt_orphans() {
    set_adopting(true);
}

/// Returns the setting that it replaces.
#[cfg(target_os = "linux")]
fn set_adopting(adopts: bool) -> bool {
    let before = rustix::process::child_subreaper().is_ok_and(|set| set.is_some());
    let _ = rustix::process::set_child_subreaper(adopts.then(rustix::process::getpid));
    before
}

#[cfg(not(target_os = "linux"))]
fn set_adopting(_: bool) -> bool {
    false
}

/// Points standard input and output at `file`, so that no process started from here inherits what they were.
pub fn replace_stdin_and_stdout(file: &File) -> io::Result<()> {
    // SAFETY: descriptors 0 and 1 stay open, and no object owns them.
    let failed = [0, 1].into_iter().any(|fd| unsafe { libc::dup2(file.as_raw_fd(), fd) } < 0);
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
