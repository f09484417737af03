//! The process table: who descends from whom, and ending all that belongs to a run.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

/// Every process of a run has the run's token in this variable.
pub const TOKEN_VARIABLE: &str = "DEPUTE_RUN_TOKEN";

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub session: u32,
    pub name: String,
    /// With the pid, this identifies a process for good.
    pub started: u64,
    /// Its own CPU time and that of the children it has waited for, in milliseconds.
    pub cpu_ms: u64,
    pub zombie: bool,
}

impl Process {
    pub fn get(pid: u32) -> Option<Self> {
        table::get(pid)
    }

    pub fn arguments(&self) -> Vec<OsString> {
        table::arguments(self.pid)
    }

    /// Grows whenever it writes, to a pipe too.
    pub fn bytes_written(&self) -> u64 {
        table::bytes_written(self.pid)
    }

    pub fn has_token(&self, token: &str) -> bool {
        self.has_variable(TOKEN_VARIABLE, token)
    }

    pub fn has_variable(&self, name: &str, value: &str) -> bool {
        let entry = format!("{name}={value}");
        table::environment(self.pid).iter().any(|other| *other == *entry)
    }

    pub fn is_alive(&self) -> bool {
        Self::get(self.pid).is_some_and(|now| now.started == self.started && !now.zombie)
    }

    /// Signals it, unless its pid has passed to another process.
    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            signal_child(self.pid, signal);
        }
    }
}

/// Signals a child that has not been waited for, whose pid therefore cannot have been reused.
pub fn signal_child(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// This process's parent, then that one's, and so on.
pub fn ancestors() -> impl Iterator<Item = Process> {
    let parent = Process::get(std::os::unix::process::parent_id());
    std::iter::successors(parent, |process| (process.parent > 1).then(|| Process::get(process.parent))?).take(200)
}

/// The live processes that `is_root` picks and all below them, without the subtrees that `spared` picks.
pub fn trees(is_root: impl Fn(&Process) -> bool, spared: impl Fn(&Process) -> bool) -> Vec<Process> {
    let all = table::all();
    let mut children: HashMap<u32, Vec<&Process>> = HashMap::new();
    for process in &all {
        children.entry(process.parent).or_default().push(process);
    }
    let mut next: Vec<&Process> = all.iter().filter(|process| is_root(process)).collect();
    let mut seen = HashSet::from([std::process::id()]);
    let mut found = Vec::new();
    while let Some(process) = next.pop() {
        if seen.insert(process.pid) && !spared(process) {
            next.extend(children.get(&process.pid).into_iter().flatten());
            found.extend((!process.zombie).then(|| process.clone()));
        }
    }
    found
}

/// All that this process started for a run, however it detached itself.
pub fn descendants(token: &str, spared: impl Fn(&Process) -> bool) -> Vec<Process> {
    let me = std::process::id();
    if cfg!(target_os = "linux") {
        // A subreaper with no child has no descendant, which saves reading the whole table.
        let probe = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if rustix::process::waitid(WaitId::All, probe).is_err() {
            return Vec::new();
        }
        trees(|process| process.parent == me, spared)
    } else {
        trees(|process| process.parent == me || process.has_token(token), spared)
    }
}

/// Ends what `find` finds, with TERM and after `grace` with KILL, until it finds nothing.
/// Returns what it found first.
pub fn sweep(grace: Duration, find: impl Fn() -> Vec<Process>) -> Vec<Process> {
    let first = find();
    let start = Instant::now();
    let mut found = first.clone();
    // A process in uninterruptible sleep can outlast even KILL.
    while !found.is_empty() && start.elapsed() < grace + Duration::from_secs(5) {
        let (signal, until) = match start.elapsed() {
            elapsed if elapsed < grace => (Signal::TERM, grace),
            elapsed => (Signal::KILL, elapsed + Duration::from_millis(100)),
        };
        found.iter().for_each(|process| process.signal(signal));
        // These are not all our children, so there is nothing portable to block on.
        while found.iter().any(Process::is_alive) && start.elapsed() < until {
            std::thread::sleep(Duration::from_millis(2));
        }
        // One that outlived its parent may no longer be found from the roots.
        found.retain(Process::is_alive);
        let known: HashSet<u32> = found.iter().map(|process| process.pid).collect();
        found.extend(find().into_iter().filter(|process| !known.contains(&process.pid)));
    }
    first
}

#[cfg(target_os = "linux")]
mod table {
    use std::ffi::{OsStr, OsString};
    use std::fs::{self, File};
    use std::io::Read;
    use std::os::unix::ffi::OsStrExt;

    use super::Process;

    pub fn all() -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| get(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// Reads /proc/PID/stat, whose fields are listed in proc_pid_stat(5).
    pub fn get(pid: u32) -> Option<Process> {
        let mut buffer = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
        let stat = String::from_utf8_lossy(&buffer[..length]);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let ticks: u64 = (14..=17).filter_map(number).sum();
        Some(Process {
            pid,
            parent: number(4)? as u32,
            session: number(6)? as u32,
            name: name.to_owned(),
            started: number(22)?,
            cpu_ms: ticks * 1000 / rustix::param::clock_ticks_per_second(),
            // A process whose first thread has ended reads as a zombie while its other threads run.
            zombie: matches!(fields[0], "Z" | "X") && number(20)? <= 1,
        })
    }

    fn strings(pid: u32, file: &str) -> Vec<OsString> {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let bytes = bytes.strip_suffix(b"\0").unwrap_or(&bytes);
        bytes.split(|byte| *byte == 0).map(|string| OsStr::from_bytes(string).to_owned()).collect()
    }

    pub fn arguments(pid: u32) -> Vec<OsString> {
        strings(pid, "cmdline")
    }

    pub fn environment(pid: u32) -> Vec<OsString> {
        strings(pid, "environ")
    }

    pub fn bytes_written(pid: u32) -> u64 {
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
        io.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap_or(0)
    }
}

#[cfg(target_os = "macos")]
mod table {
    use std::ffi::OsString;

    use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

    use super::Process;

    fn read<T>(pid: Option<u32>, kind: ProcessRefreshKind, take: impl Fn(&sysinfo::Process) -> T) -> Vec<T> {
        let pids: Vec<Pid> = pid.map(Pid::from_u32).into_iter().collect();
        let which = if pid.is_some() { ProcessesToUpdate::Some(&pids) } else { ProcessesToUpdate::All };
        let mut system = System::new();
        system.refresh_processes_specifics(which, true, kind);
        system.processes().values().map(take).collect()
    }

    fn processes(pid: Option<u32>) -> Vec<Process> {
        read(pid, ProcessRefreshKind::nothing().with_cpu(), |process| Process {
            pid: process.pid().as_u32(),
            parent: process.parent().map_or(0, Pid::as_u32),
            session: process.session_id().map_or(0, Pid::as_u32),
            name: process.name().to_string_lossy().into_owned(),
            started: process.start_time(),
            cpu_ms: process.accumulated_cpu_time(),
            zombie: process.status() == ProcessStatus::Zombie,
        })
    }

    pub fn all() -> Vec<Process> {
        processes(None)
    }

    pub fn get(pid: u32) -> Option<Process> {
        processes(Some(pid)).pop()
    }

    pub fn arguments(pid: u32) -> Vec<OsString> {
        let kind = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
        read(Some(pid), kind, |process| process.cmd().to_vec()).concat()
    }

    pub fn environment(pid: u32) -> Vec<OsString> {
        let kind = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
        read(Some(pid), kind, |process| process.environ().to_vec()).concat()
    }

    pub fn bytes_written(pid: u32) -> u64 {
        let kind = ProcessRefreshKind::nothing().with_disk_usage();
        read(Some(pid), kind, |process| process.disk_usage().total_written_bytes).pop().unwrap_or(0)
    }
}
