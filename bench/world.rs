//! A scratch home and repository for one tool, and the ways to time things in it.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use depute::os::process::{self, Process};
use rustix::event::{PollFd, PollFlags};

use crate::agent;

const MARKER: &str = "BENCH_WORLD";

pub struct World {
    pub root: tempfile::TempDir,
    pub dir: PathBuf,
    listener: UnixListener,
}

impl World {
    /// Its directory is a repository of one file. depute's profile `fake` is the instant agent.
    pub fn new(max_running: u32) -> Self {
        // Not /tmp, which may be in memory, where a sync costs nothing.
        let root = tempfile::Builder::new().prefix("bench-").tempdir_in("/var/tmp").unwrap();
        let [dir, bin, config] = ["work", "bin", "home/.config/depute"].map(|name| root.path().join(name));
        [&dir, &bin, &config].iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
        let link = |target: PathBuf, name| std::os::unix::fs::symlink(target, bin.join(name)).unwrap();
        agent::NAMES.iter().for_each(|name| link(std::env::current_exe().unwrap(), *name));
        link(env!("CARGO_BIN_EXE_depute").into(), "depute");
        let settings =
            format!("max_running = {max_running}\n[profiles.fake]\nengine = 'acp'\ncommand = ['fake-acp']\n");
        fs::write(config.join("config.toml"), settings).unwrap();
        let git = "[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        fs::write(root.path().join("home/.gitconfig"), git).unwrap();
        let world = Self { listener: UnixListener::bind(bin.join("bench.socket")).unwrap(), root, dir };
        world.sh("git init -q -b main && echo A project. > README.md && git add . && git commit -qm Start");
        world
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let path = format!("{}/bin:{}", self.root.path().display(), std::env::var("PATH").unwrap());
        let mut words = line.split(' ');
        let mut command = Command::new(which::which_in(words.next().unwrap(), Some(&path), "/").unwrap());
        command.args(words).current_dir(&self.dir).env_clear().env("PATH", path).env(MARKER, self.root.path());
        command.env("HOME", self.root.path().join("home")).env("USER", "bench").stdin(Stdio::null());
        command
    }

    /// Its standard output. It must succeed, or with depute say that a run is still going.
    pub fn run(&self, line: &str) -> String {
        output(&mut self.command(line))
    }

    pub fn sh(&self, script: &str) -> String {
        output(self.command("sh -ec").arg(script))
    }

    pub fn time(&self, line: &str) -> f64 {
        let mut command = self.command(line);
        timed(|| output(&mut command)).0
    }

    /// Starts a command whose output is not wanted.
    pub fn start(&self, line: &str) -> std::process::Child {
        self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Waits until an agent has the prompt `agent::HOLD`. Dropping the stream lets it finish.
    pub fn held(&self) -> UnixStream {
        let mut fds = [PollFd::new(&self.listener, PollFlags::IN)];
        depute::os::wait::until(&mut fds, Some(Instant::now() + Duration::from_secs(60)));
        assert!(!fds[0].revents().is_empty(), "no agent got its prompt");
        self.listener.accept().unwrap().0
    }

    fn processes(&self) -> Vec<Process> {
        process::trees(|process| process.has_variable(MARKER, &self.root.path().to_string_lossy()), |_| false)
    }

    /// Sums a figure, such as `Pss:` in `smaps_rollup`, over the tool's own processes, which the agents are not.
    pub fn sum(&self, file: &str, label: &str) -> f64 {
        let own = self.processes().into_iter().filter(|process| !agent::NAMES.contains(&process.name.as_str()));
        let files = own.flat_map(|process| match file.strip_prefix("task/") {
            Some(file) => fs::read_dir(format!("/proc/{}/task", process.pid))
                .map_or(Vec::new(), |tasks| tasks.flatten().map(|task| task.path().join(file)).collect()),
            None => vec![PathBuf::from(format!("/proc/{}/{file}", process.pid))],
        });
        let figure = |text: String| {
            text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse::<f64>().ok())
        };
        files.filter_map(|file| figure(fs::read_to_string(file).ok()?)).sum()
    }

    /// Over three seconds in which nothing happens: the wake-ups a second, and the percentage of one CPU.
    pub fn idle(&self) -> (f64, f64) {
        let read = || (self.sum("task/status", "voluntary_ctxt_switches:"), self.sum("task/schedstat", ""));
        settle();
        let before = read();
        std::thread::sleep(Duration::from_secs(3));
        let after = read();
        ((after.0 - before.0).max(0.0) / 3.0, (after.1 - before.1).max(0.0) / 3e7)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        process::sweep(Duration::from_secs(2), || self.processes());
    }
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 3)), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Lets what was just started reach its steady state. The spread keeps a poller from being met in one phase.
pub fn settle() {
    std::thread::sleep(Duration::from_millis(fastrand::u64(150..350)));
}

/// In milliseconds.
pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let value = work();
    (start.elapsed().as_secs_f64() * 1e3, value)
}

/// The median of `count` samples, after one that warms up.
pub fn median(count: usize, mut sample: impl FnMut() -> f64) -> f64 {
    sample();
    let mut samples: Vec<f64> = (0..count).map(|_| sample()).collect();
    samples.sort_by(f64::total_cmp);
    samples[count / 2]
}
