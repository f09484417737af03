//! One test's own home, state, directory and model, which share nothing with the machine or another test.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use depute::os::process::{self, Process};
use rustix::process::Signal;
use serde_json::Value;

use super::sync::patiently;
use super::{Cmd, ENGINES, Finished, Gate, Model, engine_program, engines};

/// Every process that a world starts has the world's root in this variable, and passes it on.
const MARKER: &str = "TEST_WORLD";

/// Not /tmp, which a child may write, and not the target directory, where git and the engines would find this
/// project's repository above them.
const SCRATCH: &str = "/var/tmp";

pub struct World {
    /// Holds the paths below. A confined child cannot write here.
    pub root: PathBuf,
    pub home: PathBuf,
    /// Where commands run.
    pub dir: PathBuf,
    /// `DEPUTE_STATE_DIR`, which depute creates.
    pub state: PathBuf,
    /// `DEPUTE_CONFIG`, at first empty.
    pub config: PathBuf,
    pub model: Model,
    /// The whole environment of its commands.
    pub env: BTreeMap<String, OsString>,
    gates: AtomicUsize,
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// A world whose directory is empty and in no repository.
    #[track_caller]
    pub fn new() -> Self {
        for engine in ENGINES {
            engine_program(engine);
        }
        let scratch = tempfile::Builder::new().prefix("depute-").tempdir_in(SCRATCH).unwrap();
        let root = scratch.keep().canonicalize().unwrap();
        let [home, dir, tmp, state, config] =
            ["home", "work", "tmp", "state", "depute.toml"].map(|name| root.join(name));
        fs::create_dir(&dir).unwrap();
        fs::create_dir(&tmp).unwrap();
        write(&config, "");
        write(home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n");

        let model = Model::start();
        let own = [Path::new(env!("CARGO_BIN_EXE_depute")).parent().unwrap().to_owned(), engines::bin_dir()];
        let path =
            std::env::join_paths(own.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())));
        let paths = [
            (MARKER, &root),
            ("HOME", &home),
            ("TMPDIR", &tmp),
            ("DEPUTE_STATE_DIR", &state),
            ("DEPUTE_CONFIG", &config),
        ];
        let env = (paths.into_iter().map(|(name, path)| (name, path.into())))
            .chain([("PATH", path.unwrap()), ("LANG", "C.UTF-8".into()), ("GIT_CONFIG_NOSYSTEM", "1".into())])
            .chain(engines::configure(&home, &model.url()).into_iter().map(|(name, value)| (name, value.into())))
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        Self { root, home, dir, state, config, model, env, gates: AtomicUsize::new(0) }
    }

    /// A world whose directory is a repository with one commit on `main`, of README.md.
    #[track_caller]
    pub fn with_repo() -> Self {
        let world = Self::new();
        world.git(["init"]);
        world.commit("README.md", "A project.\n");
        world
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
    }

    /// Replaces depute's configuration.
    pub fn configure(&self, toml: &str) {
        write(&self.config, toml);
    }

    /// Any program, in this world's directory and environment. `depute` and the engines are on its PATH.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Cmd {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env);
        Cmd::new(command).cwd(&self.dir)
    }

    /// A depute command, to adjust and then `run` or `start`.
    pub fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
        self.program(env!("CARGO_BIN_EXE_depute")).args(arguments)
    }

    /// A depute command with a terminal for its input and output. Its arguments need no quoting.
    pub fn on_terminal(&self, arguments: &str) -> Cmd {
        let script = self.program("script").env("TERM", "xterm").stdin_open();
        match cfg!(target_os = "macos") {
            true => script.args(["-q", "/dev/null", "depute"]).args(arguments.split(' ')),
            false => script.args(["-qec", &format!("depute {arguments}"), "/dev/null"]),
        }
    }

    /// Runs depute to its end.
    #[track_caller]
    pub fn depute(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
        self.command(arguments).run()
    }

    /// A run's record as it is now.
    #[track_caller]
    pub fn record(&self, name: &str) -> Value {
        self.depute(["status", name, "--json"]).json()
    }

    /// Waits until a run's record meets `condition`.
    #[track_caller]
    pub fn record_when(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let Some(record) = patiently(|| Some(self.record(name)).filter(&condition)) else {
            panic!("the record never met the condition: {:#}", self.record(name));
        };
        record
    }

    /// Runs a shell command that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, command: &str) -> String {
        self.program("sh").args(["-ec", command]).run().ok().text()
    }

    /// Runs a git command that must succeed, and returns its output.
    #[track_caller]
    pub fn git(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        self.program("git").args(arguments).run().ok().text()
    }

    /// Writes a file and commits it.
    #[track_caller]
    pub fn commit(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write(path, content);
        self.git(["add", "--", path]);
        self.git(["commit", "-m", &format!("Write {path}")]);
    }

    /// Writes a file, by a path from the world's directory, and returns its whole path.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.join(path);
        write(&path, content);
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        read(self.dir.join(path))
    }

    pub fn gate(&self) -> Gate {
        Gate::new(self.root.join(format!("gate-{}", self.gates.fetch_add(1, Ordering::Relaxed))))
    }

    /// The live processes that came from this world's commands.
    pub fn processes(&self) -> Vec<Process> {
        process::trees(|process| process.has_variable(MARKER, &self.root.to_string_lossy()), |_| false)
    }

    /// Waits until none of this world's processes is left.
    #[track_caller]
    pub fn assert_no_processes(&self) {
        if patiently(|| self.processes().is_empty().then_some(())).is_none() {
            panic!("left running: {:#?}", self.processes().iter().map(Process::arguments).collect::<Vec<_>>());
        }
    }

    /// Signals one of this world's processes.
    #[track_caller]
    pub fn signal(&self, pid: u64, signal: Signal) {
        let process = self.processes().into_iter().find(|process| u64::from(process.pid) == pid);
        process.expect("the pid should belong to a live process of this world").signal(signal);
    }

    #[track_caller]
    pub fn sigkill(&self, pid: u64) {
        self.signal(pid, Signal::KILL);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        process::sweep(Duration::ZERO, || self.processes());
        if std::thread::panicking() {
            eprintln!("the test's files are kept in {}", self.root.display());
        } else {
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}

/// Writes a file and the directories above it.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    match fs::read_to_string(&path) {
        Ok(text) => text,
        Err(error) => panic!("cannot read {}: {error}", path.as_ref().display()),
    }
}

/// A path or a word, quoted for the shell.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    shlex::try_quote(&word.as_ref().to_string_lossy()).unwrap().into_owned()
}
