//! The process that a launcher starts on the node. It outlasts the command, and nothing of the command's outlasts it.

use std::io::{self, BufRead, PipeReader, PipeWriter, Write};
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::WaitOptions;

use super::wire::{self, Bytes, Input, Report, Terms, VERSION, Work};
use super::{on_stop, receive, stand_in};
use crate::model::{Because, Env, Error, Result, new_token};
use crate::os::process::{self, Process, TOKEN_VARIABLE};
use crate::os::{detach, files};
use crate::supervisor::nesting;
use crate::supervisor::sandbox::GRACE;
use crate::supervisor::tools::Tools;

/// `depute __shim`
pub const SUBCOMMAND: &str = "__shim";
/// How long a failed command's result waits, in case it failed because the job is being cancelled.
const SIGNAL_LAG: Duration = Duration::from_secs(1);

enum Happening {
    Exited(i32),
    /// The stand-in has closed the stream, or is gone.
    Released,
    Signalled,
}

pub fn main(node_env: &Env) -> Result<()> {
    let shim = new_token();
    report(&Report::Hello { shim: shim.clone(), version: VERSION.to_owned() });
    let work = crate::os::socket::read_line::<Work>(io::stdin().lock()).or_fail("depute's shim was given no work")?;
    if work.shim != shim {
        // The launcher's other tasks must take their copy of the input, or it would stop sending.
        return io::copy(&mut io::stdin(), &mut io::sink()).map(drop).or_fail("cannot read the input");
    }
    // Where the node is the supervisor's machine, the directory is the supervisor's to remove.
    let owns_scratch = !work.terms.scratch.exists();
    let ended = run(&work, node_env);
    if owns_scratch {
        let _ = files::remove_tree(&work.terms.scratch);
    }
    report(&Report::Ended(ended.map_err(|error| format!("on the node, {}", error.message))));
    Ok(())
}

fn report(report: &Report) {
    // If nobody is listening, the input ends too.
    let _ = wire::send(io::stdout().lock(), report);
}

/// Returns the command's raw wait status.
fn run(work: &Work, node_env: &Env) -> Result<i32> {
    let Terms { token, look_every, .. } = &work.terms;
    let (happen, happenings) = mpsc::channel();
    let signalled = happen.clone();
    on_stop(move || drop(signalled.send(Happening::Signalled)))?;
    detach::adopt_orphans();
    let cannot = format!("cannot start {}", work.argv.first().cloned().unwrap_or_default().display());
    let (pid, outputs) = start(command(work, node_env)?, work.terms.one_stream, &happen).or_fail(cannot)?;
    report(&Report::Started);

    let (find, mut tools) = (|| process::descendants(token, carries_the_job), Tools::default());
    let first = loop {
        match receive(&happenings, look_every.map(|span| Instant::now() + span)) {
            Some(happening) => break happening,
            None if tools.have_worked(find(), Some(pid), Some(pid), Instant::now()) => report(&Report::Worked),
            None => {}
        }
    };
    process::sweep(GRACE, find);
    outputs.into_iter().for_each(|output| drop(output.join()));
    // A scheduler signals all of a job's processes, so the command may have ended just before we were told.
    let patience = if matches!(first, Happening::Exited(1..)) { SIGNAL_LAG } else { Duration::ZERO };
    let mut later = happenings.recv_timeout(patience).into_iter().chain(happenings.try_iter());
    let was_signalled = later.any(|happening| matches!(happening, Happening::Signalled));
    match first {
        Happening::Exited(status) if !was_signalled => Ok(status),
        _ => Err(Error::failed("the job was cancelled")),
    }
}

/// Where processes are found by their token, a node that is the supervisor's machine shows these as the command's.
fn carries_the_job(process: &Process) -> bool {
    process.arguments().get(1).is_some_and(|it| it == stand_in::SUBCOMMAND) || nesting::ends_by_itself(process)
}

fn command(Work { terms, argv, env, files, .. }: &Work, node_env: &Env) -> Result<Command> {
    let Terms { confinement, workdir, scratch, token, .. } = terms;
    if !workdir.is_dir() {
        return Err(Error::failed(format!("{} does not exist: it must be on a shared filesystem", workdir.display())));
    }
    files::create_private_dir(scratch).or_fail(format_args!("cannot create {}", scratch.display()))?;
    files.iter().try_for_each(|(path, Bytes(content))| files::write_atomic(path, content))?;
    let (program, arguments) = argv.split_first().ok_or_else(|| Error::bug("an empty command"))?;
    let mut command = confinement.command(program)?;
    // A launcher that passed the environment on may have changed it on purpose, as for CUDA_VISIBLE_DEVICES.
    if node_env.get(TOKEN_VARIABLE) != Some(token) {
        command.envs(env.iter().cloned());
    }
    command.args(arguments).env("TMPDIR", scratch).env("PWD", workdir).current_dir(workdir);
    detach::tie_to_parent(&mut command);
    Ok(command)
}

/// Returns the pid, and the threads that end once all of the output has been passed on.
fn start(mut command: Command, one_stream: bool, happen: &Sender<Happening>) -> io::Result<(u32, [JoinHandle<()>; 2])> {
    let [(stdin, to_stdin), (stdout, to_stdout), (stderr, to_stderr)] = [io::pipe()?, io::pipe()?, io::pipe()?];
    let to_stderr = if one_stream { to_stdout.try_clone()? } else { to_stderr };
    let pid = command.stdin(stdin).stdout(to_stdout).stderr(to_stderr).spawn()?.id();
    let (exited, released) = (happen.clone(), happen.clone());
    thread::spawn(move || {
        while let Ok(Some((ended, status))) = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))
        {
            if ended.as_raw_nonzero().get().unsigned_abs() == pid {
                let _ = exited.send(Happening::Exited(status.as_raw()));
            }
        }
    });
    thread::spawn(move || {
        pass_input(to_stdin);
        released.send(Happening::Released)
    });
    let pass = |pipe: PipeReader, kind: fn(Bytes) -> Report| {
        thread::spawn(move || wire::each_piece(pipe, |bytes| report(&kind(bytes))))
    };
    Ok((pid, [pass(stdout, Report::Stdout), pass(stderr, Report::Stderr)]))
}

/// Returns at the end of our own input, even if the command has stopped reading.
fn pass_input(mut stdin: PipeWriter) {
    let (input, inputs) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || inputs.iter().try_for_each(|bytes| stdin.write_all(&bytes)));
    let mut input = Some(input);
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Input::Data(Bytes(bytes))) => input.iter().for_each(|input| drop(input.send(bytes.clone()))),
            _ => input = None,
        }
    }
}
