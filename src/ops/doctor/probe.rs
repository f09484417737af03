//! Starting a program for a moment, in an empty directory, and leaving nothing of it behind.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::engine::{self, Launch, Output, environment};
use crate::model::{
    Access, Agent, Because, Env, Error, Event, Failure, FailureClass, McpMode, Result, RunOptions, new_token, text,
};
use crate::os::confine::{self, Confinement};
use crate::os::process::{self, Process, TOKEN_VARIABLE};
use crate::os::{detach, files};

const PATIENCE: Duration = Duration::from_secs(60);
/// No handshake is as long.
const MOST_BYTES: u64 = 16 << 20;

pub struct Probe {
    dir: TempDir,
    env: Env,
    confinement: Confinement,
}

struct Running {
    child: Child,
    token: String,
    /// None at the end of its output.
    lines: mpsc::Receiver<Option<Vec<u8>>>,
    until: Instant,
}

impl Probe {
    pub fn new(mut env: Env) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("depute-").tempdir_in("/tmp").or_fail("cannot write to /tmp")?;
        ["TMPDIR", "PWD"].into_iter().for_each(|name| env.set(name, dir.path()));
        Ok(Self { dir, env, confinement: Confinement::None })
    }

    /// With the environment of the agent's runs, and only the paths that all of them may write.
    pub fn for_agent(agent: &Agent, options: &RunOptions, caller: &Env) -> Result<Self> {
        let mut probe = Self::new(environment::for_child(agent, caller).env)?;
        let mut paths = engine::of(agent.engine).state_dirs(&probe.env);
        for dir in &paths {
            let usable = files::create_private_dir(dir).and_then(|()| tempfile::tempfile_in(dir));
            let usable = usable.or_refuse(format_args!("it cannot keep its conversations in {}", dir.display()));
            usable.map_err(|error| error.hint("make that a directory that you can write"))?;
        }
        paths.extend(["/dev".into(), probe.dir.path().to_owned()]);
        paths.extend(options.writable.iter().map(|path| caller.expand_home(path)));
        if options.access() != Access::Full && confine::mechanism().is_ok() {
            probe.confinement = Confinement::Writable(paths);
        }
        Ok(probe)
    }

    /// The first number that `--version` prints.
    pub fn version(&self, command: &[String]) -> Option<String> {
        let running = self.start(&[command, &["--version".into()]].concat(), &self.env, mpsc::channel()).ok()?;
        let line = String::from_utf8(running.line().ok()??).ok()?;
        let number = line.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
        Some(text::one_line(number, 40))
    }

    /// Goes as far as `Ready`, capped and with no MCP server, which also takes the most arguments.
    pub fn handshake(&self, agent: &Agent, options: &RunOptions) -> Result<(), Failure> {
        let broken = |why: &dyn std::fmt::Display| Failure::new(FailureClass::EngineError, why);
        let (sender, lines) = mpsc::channel();
        let side = sender.clone();
        let launch = Launch {
            agent,
            env: &self.env,
            workdir: self.dir.path(),
            scratch: self.dir.path(),
            access: options.access(),
            confined: self.confinement != Confinement::None,
            extra_paths: &[],
            ask: options.asks(),
            mcp: McpMode::None,
            system_prompt: options.system_prompt.as_deref(),
            schema: None,
            capped: true,
            resume: None,
            side: Arc::new(move |line| drop(side.send(Some(line)))),
        };
        let mut connection = engine::of(agent.engine).connect(launch).map_err(|error| broken(&error))?;
        let mut running = self.start(&connection.argv, &connection.env, (sender, lines)).map_err(|it| broken(&it))?;
        let (protocol, mut out) = (&mut connection.protocol, Output::default());
        protocol.open(&mut out);
        loop {
            for event in out.events.drain(..) {
                match event {
                    Event::Ready { .. } => return Ok(()),
                    Event::TurnEnd { failure: Some(failure), .. } => return Err(failure),
                    // claude's way to say that it has found no login.
                    Event::Warning { text } => return Err(engine::failure::classify(None, &text)),
                    _ => {}
                }
            }
            if let Some(stdin) = &mut running.child.stdin {
                // If it has exited, the end of its output says so.
                let _ = out.lines.drain(..).try_for_each(|line| writeln!(stdin, "{line}"));
            }
            match running.line() {
                Ok(Some(line)) => protocol.receive(&line, &mut out),
                Ok(None) => break,
                Err(_) => return Err(broken(&format!("no handshake within {} seconds", PATIENCE.as_secs()))),
            }
        }
        drop(running);
        let stderr = files::tail(&self.stderr(), 4000);
        let said = text::one_line(text::tail(&stderr, 300), 300);
        Err(protocol.exited(&stderr, &mut out).unwrap_or_else(|| broken(&format!("it exited as it started. {said}"))))
    }

    fn stderr(&self) -> PathBuf {
        self.dir.path().join("stderr")
    }

    fn start(&self, argv: &[String], env: &Env, (sender, lines): Channel) -> Result<Running> {
        let (program, arguments) = argv.split_first().ok_or_else(|| Error::bug("an empty command"))?;
        let token = new_token();
        let mut command = self.confinement.command(program)?;
        command.args(arguments).env_clear().envs(env.iter()).env(TOKEN_VARIABLE, &token).current_dir(&self.dir);
        let stderr = std::fs::File::create(self.stderr()).or_fail("cannot write to /tmp")?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        detach::tie_to_parent(&mut command);
        let mut child = command.spawn().or_fail(format_args!("cannot start {program}"))?;
        let stdout = child.stdout.take().ok_or_else(|| Error::bug("a child with no output"))?;
        std::thread::spawn(move || {
            let lines = BufReader::new(stdout.take(MOST_BYTES)).split(b'\n').map_while(Result::ok);
            lines.map(Some).chain([None]).try_for_each(|line| sender.send(line))
        });
        Ok(Running { child, token, lines, until: Instant::now() + PATIENCE })
    }
}

type Channel = (mpsc::Sender<Option<Vec<u8>>>, mpsc::Receiver<Option<Vec<u8>>>);

impl Running {
    fn line(&self) -> Result<Option<Vec<u8>>, mpsc::RecvTimeoutError> {
        let left = self.until.checked_duration_since(Instant::now()).ok_or(mpsc::RecvTimeoutError::Timeout)?;
        self.lines.recv_timeout(left)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.stdin = None;
        let is_ours = |process: &Process| process.pid == self.child.id() || process.has_token(&self.token);
        process::sweep(Duration::from_secs(2), || process::trees(is_ours, |_| false));
        let _ = self.child.wait();
    }
}
