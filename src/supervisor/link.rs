//! One engine process: its pipes, its raw logs, and the protocol that reads them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};

use super::launcher::Job;
use super::sandbox::Sandbox;
use crate::engine::{self, Command, Launch, Output, Protocol, pane};
use crate::model::{Because, Event, Failure, McpMode, Result, Run};
use crate::os::files;
use crate::store::TurnDir;

/// A longer line is logged and not read.
const LONGEST_LINE: usize = 16 << 20;
const CHUNK: usize = 64 << 10;
/// An engine that leaves this much unread is not read either, so that it stalls and the replies cannot pile up.
const MOST_UNSENT: usize = 32 << 20;

pub(super) struct Link {
    pub pid: u32,
    pub job: Option<Job>,
    /// What the engine said when it became ready: whether it is resumable, and steerable.
    pub ready: Option<(bool, bool)>,
    /// Whether it has a prompt that it has not finished with.
    pub busy: bool,
    protocol: Box<dyn Protocol>,
    stdin: Option<File>,
    unsent: VecDeque<u8>,
    stdout: Lines,
    side: Lines,
    stderr: Lines,
    logs: Logs,
    out: Output,
}

struct Logs {
    stream: BufWriter<File>,
    stderr: File,
    stderr_path: PathBuf,
}

impl Logs {
    fn of(turn: &TurnDir) -> Result<Self> {
        let stream = BufWriter::new(files::append_lines(&turn.stream())?);
        Ok(Self { stream, stderr: files::append(&turn.stderr())?, stderr_path: turn.stderr() })
    }
}

impl Link {
    pub fn start(run: &Run, sandbox: &Sandbox, turn: &TurnDir, showing: Option<pane::Showing>) -> Result<Self> {
        let Run { spec, record, .. } = run;
        let cannot = format!("cannot start {}", spec.agent.command.first().map_or("the engine", String::as_str));
        let (side, side_writer) = UnixStream::pair().or_fail(&cannot)?;
        let side_writer = Mutex::new(side_writer);
        let inputs = spec.review.as_ref().map(|review| review.inputs.clone());
        let extra_paths: Vec<PathBuf> = spec.options.writable.iter().cloned().chain(inputs).collect();
        let launch = Launch {
            agent: &spec.agent,
            env: &sandbox.env,
            workdir: &sandbox.workdir,
            scratch: &sandbox.scratch,
            access: spec.access,
            confined: sandbox.is_confined(),
            extra_paths: &extra_paths,
            ask: spec.options.asks(),
            mcp: spec.options.mcp.unwrap_or(McpMode::None),
            system_prompt: spec.options.system_prompt.as_deref(),
            schema: spec.schema.as_ref(),
            capped: spec.is_capped(),
            resume: record.session_id.as_deref(),
            side: Arc::new(move |mut line| {
                line.push(b'\n');
                let _ = side_writer.lock().map(|mut writer| writer.write_all(&line));
            }),
        };
        let connection = match showing {
            Some(showing) => pane::connect(launch, showing),
            None => engine::of(spec.agent.engine).connect(launch),
        }?;
        let logs = Logs::of(turn)?;
        let (mut child, job) = sandbox.engine(&connection.argv, &connection.env)?;
        let mut link = Self {
            pid: child.id(),
            job,
            ready: None,
            busy: false,
            protocol: connection.protocol,
            stdin: non_blocking(child.stdin.take()),
            unsent: VecDeque::new(),
            stdout: Lines::of(non_blocking(child.stdout.take())),
            side: Lines::of(non_blocking(Some(side))),
            stderr: Lines::of(non_blocking(child.stderr.take())),
            logs,
            out: Output::default(),
        };
        link.protocol.open(&mut link.out);
        Ok(link)
    }

    pub fn log_to(&mut self, turn: &TurnDir) -> Result<()> {
        self.logs = Logs::of(turn)?;
        Ok(())
    }

    pub fn sleep_on(&self) -> Vec<PollFd<'_>> {
        let readers = [&self.side, &self.stderr].into_iter().chain(self.listens().then_some(&self.stdout));
        let readers = readers.filter_map(|lines| lines.source.as_ref());
        let writer = self.stdin.iter().filter(|_| !self.unsent.is_empty());
        let readers = readers.map(|source| PollFd::new(source, PollFlags::IN));
        readers.chain(writer.map(|stdin| PollFd::new(stdin, PollFlags::OUT))).collect()
    }

    fn listens(&self) -> bool {
        self.unsent.len() < MOST_UNSENT
    }

    pub fn command(&mut self, command: Command) {
        self.busy |= matches!(&command, Command::Prompt(prompt) if !prompt.is_empty());
        self.protocol.command(command, &mut self.out);
    }

    /// Writes as much as the engine will take now.
    pub fn write(&mut self) {
        for line in self.out.lines.drain(..) {
            self.unsent.extend(line.as_bytes().iter().chain(b"\n"));
        }
        while let Some(stdin) = self.stdin.as_mut().filter(|_| !self.unsent.is_empty()) {
            match stdin.write(self.unsent.as_slices().0) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return,
                // It has exited, which the supervisor hears of by itself.
                Err(_) => self.stdin = None,
            }
        }
        self.unsent = VecDeque::new();
    }

    pub fn close_stdin(&mut self) {
        self.write();
        self.stdin = None;
    }

    /// Reads one chunk from each pipe. Says whether the engine wrote to its standard output.
    pub fn read(&mut self) -> Result<bool> {
        let listens = self.listens();
        let Self { stdout, side, stderr, logs, protocol, out, .. } = self;
        let mut read = || -> io::Result<bool> {
            let mut spoke = false;
            for (lines, counts) in [(&mut *side, false), (&mut *stdout, true)] {
                if listens || !counts {
                    spoke |= lines.fill() && counts;
                }
                lines.take(&mut logs.stream, &mut |line| match line {
                    Some(line) => protocol.receive(line, out),
                    None => out.events.push(Event::Warning { text: "the engine sent a line over 16 MiB".into() }),
                })?;
            }
            stderr.fill();
            logs.stderr.write_all(&stderr.buffer)?;
            stderr.buffer.clear();
            logs.stream.flush().map(|()| spoke)
        };
        read().or_fail("cannot write the engine's log")
    }

    pub fn has_events(&self) -> bool {
        !self.out.events.is_empty()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        for event in &self.out.events {
            match event {
                Event::Ready { resumable, steerable } => self.ready = Some((*resumable, *steerable)),
                Event::TurnEnd { .. } => self.busy = false,
                _ => {}
            }
        }
        std::mem::take(&mut self.out.events)
    }

    /// Reads what the ended process left. Returns what that says of why it ended, and its last words.
    pub fn exited(&mut self) -> (Option<Failure>, String) {
        // A pipe holds at most this many chunks, and a process that it left may write for ever.
        for _ in 0..16 {
            let _ = self.read();
        }
        let stderr = files::tail(&self.logs.stderr_path, 4000);
        (self.protocol.exited(&stderr, &mut self.out), stderr)
    }
}

fn non_blocking(pipe: Option<impl Into<OwnedFd>>) -> Option<File> {
    pipe.map(Into::into).filter(|pipe| rustix::io::ioctl_fionbio(pipe, true).is_ok()).map(File::from)
}

/// Splits a pipe into lines, in bounded memory.
struct Lines {
    /// None after its end.
    source: Option<File>,
    buffer: Vec<u8>,
    /// How much of the buffer is known to hold no newline.
    scanned: usize,
    /// Whether the line that is coming in has passed the limit.
    overlong: bool,
}

impl Lines {
    fn of(source: Option<File>) -> Self {
        Self { source, buffer: Vec::new(), scanned: 0, overlong: false }
    }

    fn fill(&mut self) -> bool {
        let Some(source) = &self.source else { return false };
        self.buffer.reserve(CHUNK);
        match rustix::io::read(source, spare_capacity(&mut self.buffer)) {
            Ok(1..) => return true,
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {}
            Ok(0) | Err(_) => {
                self.source = None;
                self.buffer.extend((!self.buffer.is_empty()).then_some(b'\n'));
            }
        }
        false
    }

    /// Logs each whole line and passes it on, or None in place of one that is too long.
    fn take(&mut self, log: &mut impl Write, receive: &mut dyn FnMut(Option<&[u8]>)) -> io::Result<()> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.buffer[self.scanned..]).map(|end| end + self.scanned) {
            let whole = !std::mem::take(&mut self.overlong) && end - start <= LONGEST_LINE;
            receive(whole.then(|| &self.buffer[start..end]));
            start = end + 1;
        }
        if self.buffer.len() - start > LONGEST_LINE {
            (self.overlong, start) = (true, self.buffer.len());
        }
        let logged = log.write_all(&self.buffer[..start]);
        self.buffer.drain(..start);
        self.scanned = self.buffer.len();
        if start > 0 {
            self.buffer.shrink_to(4 * CHUNK);
        }
        logged
    }
}
