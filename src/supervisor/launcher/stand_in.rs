//! The process that stands in for a command on a node. It starts the launcher, and ends when that has.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::wire::{self, Bytes, Input, News, Order, Report, Terms, VERSION, Work};
use super::{on_stop, receive, shim};
use crate::model::{Because, Env, Error, Result, text};
use crate::os::{detach, files, process};

/// `depute __stand-in ORDER PROGRAM ARGUMENTS...`
pub const SUBCOMMAND: &str = "__stand-in";
/// How long the shim has to stop before the launcher gets TERM, and then the launcher before it gets KILL.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);

enum Happening {
    Report(Report),
    /// A line of the launcher's own.
    Said(String),
    StreamEnded,
    Exited,
    Stop,
}

/// Returns the command's exit code, as a shell would give it.
pub fn main(order: &str, argv: &[OsString], env: &Env) -> Result<u8> {
    let order: Order = serde_json::from_str(order).map_err(Error::bug)?;
    // SAFETY: the supervisor left this descriptor open for us, and nothing else here owns it.
    let news = unsafe { UnixStream::from_raw_fd(order.news) };
    rustix::io::fcntl_setfd(&news, rustix::io::FdFlags::CLOEXEC).map_err(Error::bug)?;
    let tell = |item: News| drop(wire::send(&news, &item));
    let ended = follow(order, argv, env, tell);
    let exit = ended.inspect_err(|error| tell(News::Failed(error.message.clone())))?;
    Ok(exit.code().unwrap_or(128 + exit.signal().unwrap_or(0)) as u8)
}

fn follow(order: Order, argv: &[OsString], env: &Env, tell: impl Fn(News)) -> Result<ExitStatus> {
    let name = order.launcher_name().to_owned();
    let (happen, happenings) = mpsc::channel();
    let stop = happen.clone();
    on_stop(move || drop(stop.send(Happening::Stop)))?;
    let mut launcher = start(&order.launcher, &happen).or_fail(format_args!("cannot start {name}"))?;
    let mut unclaimed = launcher.stdin.take().map(|stdin| (stdin, order.terms));
    let (mut input, mut ended, mut said) = (None, None, String::new());
    let (mut signals, mut signal_at) = ([Signal::TERM, Signal::KILL].into_iter(), None);
    let (mut open_streams, mut exited) = (2, false);
    while open_streams > 0 || !exited {
        match receive(&happenings, signal_at) {
            Some(Happening::Report(Report::Hello { version, .. })) if version != VERSION => {
                ended = Some(Err(format!("the node has depute {version}, and this is {VERSION}")));
                signal_at = Some(Instant::now());
            }
            Some(Happening::Report(Report::Hello { shim, .. })) => {
                input = input.or(unclaimed.take().map(|(stdin, terms)| feed(stdin, work(shim, terms, argv, env))));
            }
            Some(Happening::Report(Report::Started)) => tell(News::Started),
            Some(Happening::Report(Report::Worked)) => tell(News::Worked),
            Some(Happening::Report(Report::Ended(how))) => {
                ended = Some(how);
                // Some launchers last as long as their input.
                input.iter().for_each(|input| drop(input.send(None)));
            }
            Some(Happening::Report(Report::Stdout(_) | Report::Stderr(_))) => {}
            Some(Happening::Said(line)) => {
                tell(News::Queued(text::one_line(&line, 200)));
                said = text::tail(&format!("{said} {line}"), 600).to_owned();
            }
            Some(Happening::StreamEnded) => open_streams -= 1,
            Some(Happening::Exited) => (exited, signal_at) = (true, signal_at.or(Some(Instant::now() + PATIENCE))),
            Some(Happening::Stop) => {
                // A job that is still in the queue has nothing to sweep.
                let patience = if unclaimed.take().is_some() { Duration::ZERO } else { PATIENCE };
                input.iter().for_each(|input| drop(input.send(None)));
                signal_at.get_or_insert(Instant::now() + patience);
            }
            None => {
                let Some(signal) = signals.next().filter(|_| !exited) else { break };
                process::signal_child(launcher.id(), signal);
                signal_at = Some(Instant::now() + PATIENCE);
            }
        }
    }
    let exit = launcher.try_wait().ok().flatten().map_or(String::new(), |exit| format!(" with {exit}"));
    let when = if input.is_some() { "the command had" } else { "the job started" };
    let why = ended.unwrap_or_else(|| Err(format!("it ended{exit} before {when}")));
    let said = if said.is_empty() { said } else { format!(" ({})", said.trim()) };
    why.map(ExitStatus::from_raw).map_err(|why| Error::failed(format!("the launcher {name} failed: {why}{said}")))
}

fn start(launcher: &[String], happen: &Sender<Happening>) -> io::Result<Child> {
    let (program, arguments) = launcher.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).arg(files::own_program().map_err(io::Error::other)?).arg(shim::SUBCOMMAND);
    // Slurm would create this on the node, and never remove it.
    command.env_remove("TMPDIR");
    detach::tie_to_parent(&mut command);
    let [(stdout, to_stdout), (stderr, to_stderr)] = [io::pipe()?, io::pipe()?];
    let child = command.stdin(Stdio::piped()).stdout(to_stdout).stderr(to_stderr).spawn()?;
    for stream in [stdout, stderr] {
        let happen = happen.clone();
        thread::spawn(move || {
            let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
            lines.filter_map(|line| take_in(&line)).chain([Happening::StreamEnded]).try_for_each(|it| happen.send(it))
        });
    }
    let (pid, happen) = (Pid::from_child(&child), happen.clone());
    thread::spawn(move || {
        // It is not reaped, so that its pid stays its own for as long as it may be signalled.
        let exited = || rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let _ = rustix::io::retry_on_intr(exited);
        happen.send(Happening::Exited)
    });
    Ok(child)
}

/// The command's output is written at once, so that a slow reader slows the command and nothing piles up here.
fn take_in(line: &[u8]) -> Option<Happening> {
    // A launcher may put the task's number first.
    let start = line.iter().position(|byte| !b" 0123456789:".contains(byte)).unwrap_or(0);
    let _ = match serde_json::from_slice(&line[start..]) {
        Ok(Report::Stdout(Bytes(bytes))) => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
        Ok(Report::Stderr(Bytes(bytes))) => io::stderr().write_all(&bytes),
        Ok(report) => return Some(Happening::Report(report)),
        Err(_) if line.trim_ascii().is_empty() => Ok(()),
        Err(_) => return Some(Happening::Said(String::from_utf8_lossy(line.trim_ascii()).into_owned())),
    };
    None
}

fn work(shim: String, terms: Terms, argv: &[OsString], env: &Env) -> Work {
    let paths = terms.scratch.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let named = paths.filter(|path| argv.iter().any(|it| it.to_string_lossy().contains(&*path.to_string_lossy())));
    let files = named.filter_map(|path| std::fs::read(&path).ok().map(|content| (path, Bytes(content)))).collect();
    let env = env.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    Work { shim, terms, argv: argv.to_vec(), env, files }
}

/// Sends the work, and then this process's standard input. None closes the stream.
fn feed(stdin: ChildStdin, work: Work) -> Sender<Option<Input>> {
    let (input, inputs) = mpsc::channel();
    thread::spawn(move || {
        wire::send(&stdin, &work)?;
        inputs.iter().map_while(|input| input).try_for_each(|input: Input| wire::send(&stdin, &input))
    });
    let own = input.clone();
    thread::spawn(move || {
        wire::each_piece(io::stdin(), |bytes| drop(own.send(Some(Input::Data(bytes)))));
        own.send(Some(Input::End))
    });
    input
}
