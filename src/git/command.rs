//! Running git with a known environment, no hooks and no prompts.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread;

use super::REPOSITORY_VARIABLES;
use crate::model::{Because, Env, Error, Result, text};
use crate::os::confine::Confinement;
use crate::os::files::find_program;
use crate::os::process::TOKEN_VARIABLE;

const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "log.showSignature=false",
];

/// Variables that change what a path or a diff means.
const DISTORTING_VARIABLES: &[&str] =
    &["GIT_DIFF_OPTS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"];

/// Git, at the top level of one working tree.
#[derive(Clone, Debug)]
pub(super) struct Git {
    program: PathBuf,
    pub top: PathBuf,
    env: Env,
    settings: Vec<OsString>,
    confinement: Confinement,
}

impl Git {
    pub fn new(top: &Path, env: &Env) -> Result<Self> {
        let missing = || Error::refused("git is not on the PATH").hint("install git 2.38 or later");
        let program = find_program("git", env, top).ok_or_else(missing)?;
        let mut env = env.clone();
        REPOSITORY_VARIABLES.iter().chain(DISTORTING_VARIABLES).for_each(|name| env.remove(name));
        env.set("GIT_OPTIONAL_LOCKS", "0");
        env.set("GIT_TERMINAL_PROMPT", "0");
        env.set("GIT_LITERAL_PATHSPECS", "1");
        env.set("LC_ALL", "C");
        let settings = SETTINGS.iter().map(OsString::from).collect();
        Ok(Self { program, top: top.to_owned(), env, settings, confinement: Confinement::None })
    }

    /// The same git in another working tree.
    pub fn at(&self, top: &Path) -> Self {
        Self { top: top.to_owned(), ..self.clone() }
    }

    pub fn with_env(&self, name: &str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.env.set(name, value);
        git
    }

    pub fn with_setting(&self, key: &str, value: impl AsRef<OsStr>) -> Self {
        let mut setting = OsString::from(format!("{key}="));
        setting.push(value);
        let mut git = self.clone();
        git.settings.push(setting);
        git
    }

    pub fn confined(&self, confinement: Confinement) -> Self {
        Self { confinement, ..self.clone() }
    }

    pub fn call<'a>(&'a self, arguments: &[&str]) -> Call<'a> {
        Call { git: self, arguments: arguments.iter().map(OsString::from).collect(), input: None }
    }
}

pub(super) struct Call<'a> {
    git: &'a Git,
    arguments: Vec<OsString>,
    input: Option<Vec<u8>>,
}

impl Call<'_> {
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(input.into()), ..self }
    }

    /// Gives it paths on stdin, each ending in NUL.
    pub fn input_paths(self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut input = Vec::new();
        for path in paths {
            input.extend(path.as_ref().as_os_str().as_bytes());
            input.push(0);
        }
        self.input(input)
    }

    pub fn run(self) -> Result<()> {
        self.bytes().map(drop)
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(&output)) }
    }

    pub fn text(self) -> Result<String> {
        self.bytes().map(|bytes| trimmed(&bytes))
    }

    /// For commands that say no by exiting with 1: whether it said yes, and what it printed.
    pub fn verdict(self) -> Result<(bool, Vec<u8>)> {
        let output = self.output()?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, output.stdout)),
            _ => Err(self.failure(&output)),
        }
    }

    /// What it printed, unless it said no.
    pub fn answer(self) -> Result<Option<String>> {
        self.verdict().map(|(yes, bytes)| yes.then(|| trimmed(&bytes)))
    }

    /// Runs it to its end even if depute is killed, with its process group or alone. Git shares `lock` until then.
    pub fn run_to_the_end(self, lock: &File) -> Result<()> {
        let mut command = self.command()?;
        let mut run = || -> io::Result<Output> {
            // A pipe would kill git at its next write.
            let (mut errors, mut stderr) = (tempfile::tempfile()?, Vec::new());
            // This is room to say that the disk is full.
            errors.write_all(&[b' '; 1024]).and_then(|()| errors.rewind())?;
            command.process_group(0).stdin(lock.try_clone()?).stdout(Stdio::null()).stderr(errors.try_clone()?);
            let status = command.status()?;
            errors.rewind().and_then(|()| errors.read_to_end(&mut stderr))?;
            Ok(Output { status, stdout: Vec::new(), stderr })
        };
        let output = run().or_fail(self.cannot_start())?;
        if output.status.success() { Ok(()) } else { Err(self.failure(&output)) }
    }

    /// Streams its output. A reader that has left is not an error.
    pub fn write_to(self, out: &mut dyn Write) -> Result<()> {
        self.stream(|mut stdout| match io::copy(&mut stdout, out) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            copied => copied.map(|_| true).or_fail("cannot write git's output"),
        })
    }

    pub fn pipe_to(self, next: Call) -> Result<()> {
        self.stream(|stdout| {
            let output = next.command()?.stdin(stdout).output().or_fail(next.cannot_start())?;
            if output.status.success() { Ok(true) } else { Err(next.failure(&output)) }
        })
    }

    /// `read` says whether it read to the end, which is when the exit status counts.
    fn stream(&self, read: impl FnOnce(std::process::ChildStdout) -> Result<bool>) -> Result<()> {
        let mut child = self.command()?.spawn().or_fail(self.cannot_start())?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let mut errors = Vec::new();
        let whole = thread::scope(|scope| {
            self.feed(scope, stdin);
            scope.spawn(|| stderr.map(|mut stderr| stderr.read_to_end(&mut errors)));
            stdout.map_or(Ok(true), read)
        });
        let status = child.wait().or_fail("cannot wait for git")?;
        let failed_by_itself = status.code().is_some_and(|code| code != 0) && !errors.is_empty();
        if failed_by_itself || (whole? && !status.success()) {
            return Err(self.failure(&Output { status, stdout: Vec::new(), stderr: errors }));
        }
        Ok(())
    }

    fn output(&self) -> Result<Output> {
        let mut child = self.command()?.spawn().or_fail(self.cannot_start())?;
        thread::scope(|scope| {
            self.feed(scope, child.stdin.take());
            child.wait_with_output().or_fail("cannot wait for git")
        })
    }

    fn feed<'s>(&'s self, scope: &'s thread::Scope<'s, '_>, stdin: Option<std::process::ChildStdin>) {
        if let (Some(mut stdin), Some(input)) = (stdin, &self.input) {
            // If git stops reading, its exit status says why.
            scope.spawn(move || stdin.write_all(input));
        }
    }

    fn command(&self) -> Result<Command> {
        let git = self.git;
        let mut command = git.confinement.command(&git.program)?;
        command.current_dir(&git.top).env_clear().envs(git.env.iter());
        // If the repository has been deleted, git must not find another above it.
        command.envs(git.top.parent().map(|above| ("GIT_CEILING_DIRECTORIES", above)));
        // `git config` would report depute's settings in place of the user's.
        if self.arguments[0] != "config" {
            command.args(git.settings.iter().flat_map(|setting| [OsStr::new("-c"), setting]));
        }
        // Killed with depute's process group or swept with a lost run, it could leave a lock on the user's refs.
        if self.arguments[0] == "update-ref" {
            command.process_group(0).env_remove(TOKEN_VARIABLE);
        }
        command.args(&self.arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.stdin(if self.input.is_some() { Stdio::piped() } else { Stdio::null() });
        Ok(command)
    }

    fn cannot_start(&self) -> String {
        format!("cannot run git in {}", self.git.top.display())
    }

    fn failure(&self, output: &Output) -> Error {
        let said = text::one_line(&String::from_utf8_lossy(&output.stderr), 600);
        let cause = if said.is_empty() { output.status.to_string() } else { said };
        Error::failed(format!("git {} failed in {}: {cause}", self.arguments[0].display(), self.git.top.display()))
    }
}

fn trimmed(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end().to_owned()
}

/// The records of output made with `-z`.
pub(super) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub(super) fn shown(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Runs two jobs at once.
pub(super) fn both<A: Send, B>(a: impl FnOnce() -> Result<A> + Send, b: impl FnOnce() -> Result<B>) -> Result<(A, B)> {
    thread::scope(|scope| {
        let a = scope.spawn(a);
        let b = b();
        Ok((a.join().map_err(|_| Error::bug("a git job panicked"))??, b?))
    })
}
