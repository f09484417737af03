//! Running a command in a world, and checking how it ended.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::Signal;
use serde_json::Value;

use super::sync::patiently;

/// A command that has not started. It runs in a process group of its own, with an empty standard input.
#[must_use]
pub struct Cmd {
    command: Command,
    input: Option<Vec<u8>>,
}

impl Cmd {
    pub(super) fn new(mut command: Command) -> Self {
        command.process_group(0).stdin(Stdio::null());
        Self { command, input: None }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn cwd(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(&dir).env("PWD", dir.as_ref());
        self
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(input.into()), ..self.stdin_open() }
    }

    /// Standard input is a pipe that stays open: see [`Background::stdin`].
    pub fn stdin_open(mut self) -> Self {
        self.command.stdin(Stdio::piped());
        self
    }

    /// For a test that needs the pipes itself.
    pub fn into_command(self) -> Command {
        self.command
    }

    #[track_caller]
    pub fn run(self) -> Finished {
        self.start().wait()
    }

    #[track_caller]
    pub fn start(mut self) -> Background {
        let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
        let line = words.map(|word| format!("{:.200}", word.to_string_lossy())).collect::<Vec<_>>().join(" ");
        let mut child = match self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start `{line}`: {error}; `scripts/test` installs what the tests need"),
        };
        if let Some(input) = self.input {
            let mut stdin = child.stdin.take().unwrap();
            std::thread::spawn(move || stdin.write_all(&input));
        }
        let stdout = Capture::start(child.stdout.take().unwrap());
        let stderr = Capture::start(child.stderr.take().unwrap());
        Background { line, stdin: child.stdin.take(), child, stdout, stderr }
    }
}

/// A running command. If it is never waited for, its world ends it.
pub struct Background {
    /// Present after [`Cmd::stdin_open`]. Take it to close it.
    pub stdin: Option<ChildStdin>,
    line: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Background {
    /// Also the id of its process group.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            depute::os::process::signal_child(self.pid(), signal);
        }
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for it to exit and for its output to close, as a caller that captures it would.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let status = patiently(|| {
            let closed = self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
            self.child.try_wait().unwrap().filter(|_| closed)
        });
        let code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        let finished =
            Finished { code: code.unwrap_or(-1), stdout: self.stdout(), stderr: self.stderr(), line: self.line };
        assert!(status.is_some(), "it never ended, or left its output open\n{finished}");
        finished
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(pipe: impl Into<std::os::fd::OwnedFd>) -> Self {
        let mut pipe = File::from(pipe.into());
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                shared.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// A command that has ended. A failed check shows the command and all that it printed.
#[derive(Debug)]
pub struct Finished {
    /// As a shell gives it: 128 plus the signal if one ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    line: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code}\n{self}");
        self
    }

    /// Checks for exit 2 and a message that contains `text`.
    #[track_caller]
    pub fn refused(self, text: &str) -> Self {
        self.exits(2).stderr_has(text)
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{self}");
        self
    }

    /// Standard output without its last newlines.
    pub fn text(&self) -> String {
        self.stdout.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("expected JSON on stdout\n{self}") };
        value
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, stdout, stderr, line } = self;
        write!(f, "$ {line}\n--- exit {code}\n--- stdout\n{stdout:.6000}\n--- stderr\n{stderr:.6000}")
    }
}
