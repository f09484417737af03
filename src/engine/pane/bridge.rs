//! The process that stands in for the engine: commands come on its standard input and events leave on its output.
//!
//! It starts the engine on a terminal of its own and shows that in a window. The engine is thus the supervisor's
//! descendant, with the run's environment and confinement, and the multiplexer never sees either.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::parent_id;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::spawn;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::conversation::{Act, Conversation, HookId};
use super::place::{NewPane, Place};
use super::window::{Call, Size};
use super::{Setup, outside_a_multiplexer, pty};
use crate::engine::{Command, failure};
use crate::model::{Because, Env, Error, Event, Failure, FailureClass, Result, text};
use crate::os::wait::each_read;
use crate::os::{process, socket};

/// Whatever an engine writes to its files, it also draws. So they are read this often for a while after it has
/// drawn, now and then during a silent turn, and not at all while it is idle.
const SOON: Duration = Duration::from_millis(15);
const FOR_A_WHILE: Duration = Duration::from_secs(3);
const NOW_AND_THEN: Duration = Duration::from_secs(1);

const TO_OPEN: Duration = Duration::from_secs(120);
const TO_EXIT: Duration = Duration::from_secs(5);

/// Ctrl-Z in each of its encodings. No shell is there to bring a suspended engine back.
const SUSPEND: [&[u8]; 3] = [b"\x1a", b"\x1b[122;5u", b"\x1b[27;5;122~"];

enum Input {
    Command(Command),
    Window(UnixStream, Size, Vec<(String, Option<String>)>),
    Resize(Size),
    Keys(Vec<u8>),
    Drawn(Vec<u8>),
    Hook(HookId, Value, UnixStream),
    HookGone(HookId),
    Exited(Option<ExitStatus>),
    /// The window or the supervisor is gone.
    Stop,
}

pub fn run(env: &Env) -> Result<()> {
    let setup: Setup = socket::read_line(io::stdin().lock()).or_fail("cannot read the bridge's set-up")?;
    let supervisor = parent_id();
    let failure = serve(&setup, env).unwrap_or_else(|error| Failure::new(FailureClass::EngineError, error).permanent());
    // The protocol keeps this for when the process has gone, whether or not a turn is open.
    let _ = socket::write_line(io::stdout(), &failure);
    // Nobody finds a finished run lost, so what a kept pane's engine left is swept here.
    if let Some(token) = env.get(process::TOKEN_VARIABLE).filter(|_| parent_id() != supervisor) {
        process::sweep(NOW_AND_THEN, || process::trees(|process| process.has_token(token), |_| false));
        let _ = setup.socket.parent().map(std::fs::remove_dir_all);
    }
    Ok(())
}

/// Returns why it ended.
fn serve(setup: &Setup, env: &Env) -> Result<Failure> {
    let (sender, inputs) = mpsc::channel();
    listen(socket::listen(&setup.socket).or_fail("cannot listen for the pane")?, &sender)?;
    let new = NewPane {
        label: &setup.showing.name,
        dir: &setup.dir,
        split: setup.showing.split,
        focus: setup.showing.focus,
        command: &setup.window,
    };
    let place = setup.showing.terminal.clone().map(Place::Attached).or_else(|| Place::of(env));
    let place = place.ok_or_else(outside_a_multiplexer)?.open(&new)?;
    let Ok(Input::Window(window, size, variables)) = inputs.recv_timeout(TO_OPEN) else {
        return Err(Error::failed(format!("{place} never showed the engine")));
    };
    let commanded = sender.clone();
    spawn(move || {
        while let Ok(command) = socket::read_line(io::stdin().lock()) {
            let _ = commanded.send(Input::Command(command));
        }
        let _ = commanded.send(Input::Stop);
    });
    let mut env = env.clone();
    for (name, value) in variables {
        if let Some(value) = value { env.set(name, value) } else { env.remove(name) }
    }
    let mut talk = super::conversation(setup.engine, &env, setup.policy)?;
    talk.out.note(&format!("{} is in {place}", setup.engine));
    talk.out.events.push(Event::Ready { resumable: true, steerable: true });
    let mut bridge = Bridge { setup, env, window, size, talk, sender, hooks: HashMap::new(), engine: None };
    bridge.run(&inputs)
}

fn listen(listener: UnixListener, sender: &Sender<Input>) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT]).or_fail("cannot take signals")?;
    let (signalled, called) = (sender.clone(), sender.clone());
    spawn(move || signals.forever().try_for_each(|_| signalled.send(Input::Stop).ok()));
    spawn(move || {
        for (stream, id) in listener.incoming().flatten().zip(1..) {
            let sender = called.clone();
            spawn(move || take_call(stream, id, &sender));
        }
    });
    Ok(())
}

fn take_call(stream: UnixStream, id: HookId, sender: &Sender<Input>) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let last = match socket::read_line(&mut reader).ok()? {
        Call::Resize(size) => Input::Resize(size),
        Call::Window { size, variables } => {
            sender.send(Input::Window(stream, size, variables)).ok()?;
            each_read(reader, |keys| drop(sender.send(Input::Keys(keys.into()))));
            Input::Stop
        }
        Call::Hook(payload) => {
            sender.send(Input::Hook(id, payload, stream)).ok()?;
            each_read(reader, |_| {});
            Input::HookGone(id)
        }
    };
    sender.send(last).ok()
}

struct Bridge<'a> {
    setup: &'a Setup,
    env: Env,
    window: UnixStream,
    size: Size,
    talk: Conversation,
    sender: Sender<Input>,
    hooks: HashMap<HookId, UnixStream>,
    engine: Option<Running>,
}

struct Running {
    pid: u32,
    process: Option<process::Process>,
    terminal: File,
    /// A thread writes these, since a busy engine reads a long paste slowly.
    keys: Sender<Vec<u8>>,
}

impl Bridge<'_> {
    fn run(&mut self, inputs: &Receiver<Input>) -> Result<Failure> {
        let (mut drawn, mut stirred, mut looked) = (Instant::now(), Instant::now(), Instant::now());
        let mut stopping: Option<Instant> = None;
        let status = loop {
            self.act()?;
            let wait = match stirred.elapsed() < FOR_A_WHILE || stopping.is_some() {
                true => SOON,
                false if self.talk.is_waiting() => NOW_AND_THEN,
                false => Duration::MAX,
            };
            let input = inputs.recv_timeout(wait).ok();
            if input.is_some() {
                stirred = Instant::now();
            }
            // What the engine wrote before a hook comes before that hook.
            if looked.elapsed() >= SOON || matches!(input, Some(Input::Hook(..))) {
                looked = Instant::now();
                self.look(drawn.elapsed());
            }
            match input {
                Some(Input::Exited(status)) => break status,
                Some(Input::Stop) if self.engine.is_none() => return Ok(closed()),
                Some(Input::Stop) if stopping.is_none() => {
                    stopping = Some(Instant::now());
                    self.hooks.clear();
                    self.signal(Signal::TERM);
                }
                Some(Input::Drawn(bytes)) => {
                    drawn = Instant::now();
                    self.talk.screen.feed(&bytes);
                }
                Some(input) => self.take(input),
                None => {}
            }
            if stopping.is_some_and(|since| since.elapsed() > TO_EXIT) {
                self.signal(Signal::KILL);
            }
        };
        self.look(Duration::ZERO);
        self.act()?;
        Ok(if stopping.is_some() || status.is_some_and(|it| it.success()) { closed() } else { self.crash(status) })
    }

    fn look(&mut self, quiet: Duration) {
        if let Some(engine) = &self.engine {
            self.talk.look(engine.pid, quiet);
        }
    }

    fn signal(&self, signal: Signal) {
        self.engine.iter().flat_map(|engine| &engine.process).for_each(|process| process.signal(signal));
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Command(command) => self.talk.command(command),
            Input::Keys(keys) if SUSPEND.contains(&&keys[..]) => {}
            Input::Keys(keys) => {
                self.talk.keys(&keys);
                self.press(keys);
            }
            Input::Resize(size) => {
                self.size = size;
                self.engine.iter().for_each(|engine| pty::resize(&engine.terminal, size));
            }
            Input::Hook(id, payload, stream) => {
                self.hooks.insert(id, stream);
                self.talk.hook(id, payload);
            }
            Input::HookGone(id) => {
                self.hooks.remove(&id);
                self.talk.hook_gone(id);
            }
            Input::Window(..) | Input::Drawn(_) | Input::Exited(_) | Input::Stop => {}
        }
    }

    fn press(&self, keys: Vec<u8>) {
        if let Some(engine) = &self.engine {
            let _ = engine.keys.send(keys);
        }
    }

    fn act(&mut self) -> Result<()> {
        for event in self.talk.out.events.drain(..) {
            // A supervisor that has gone closes standard input too.
            let _ = socket::write_line(io::stdout(), &event);
        }
        self.talk.out.lines.clear();
        for act in std::mem::take(&mut self.talk.acts) {
            match act {
                Act::Start(prompt) => {
                    let started = self.start(prompt).or_fail(format_args!("cannot start {}", self.setup.argv[0]));
                    self.engine = Some(started?);
                }
                Act::Keys(keys) => self.press(keys.into()),
                Act::Answer(id, output) => {
                    let Some(stream) = self.hooks.remove(&id) else { continue };
                    if !output.is_null() {
                        let _ = socket::write_line(&stream, &output);
                    }
                    let _ = stream.shutdown(std::net::Shutdown::Both);
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, prompt: Option<String>) -> io::Result<Running> {
        let mut command = std::process::Command::new(&self.setup.argv[0]);
        command.args(&self.setup.argv[1..]).env_clear().envs(self.env.iter());
        command.args(prompt.iter().flat_map(|prompt| ["--", prompt]));
        let (mut child, terminal) = pty::spawn(command, self.size)?;
        let (pid, process) = (child.id(), process::Process::get(child.id()));
        let (output, mut input, mut window) = (terminal.try_clone()?, terminal.try_clone()?, self.window.try_clone()?);
        let (keys, pressed) = mpsc::channel::<Vec<u8>>();
        spawn(move || pressed.iter().try_for_each(|keys| input.write_all(&keys)));
        let (drew, exited) = (self.sender.clone(), self.sender.clone());
        let (open, hung_up) = mpsc::channel::<()>();
        spawn(move || {
            each_read(output, |bytes| {
                let _ = window.write_all(bytes);
                let _ = drew.send(Input::Drawn(bytes.into()));
            });
            drop(open);
        });
        spawn(move || {
            let status = child.wait().ok();
            // Its last words explain an exit, but something that it started may keep the terminal open.
            let _ = hung_up.recv_timeout(NOW_AND_THEN);
            let _ = exited.send(Input::Exited(status));
        });
        Ok(Running { pid, process, terminal, keys })
    }

    fn crash(&self, status: Option<ExitStatus>) -> Failure {
        let words = self.talk.screen.words();
        let last = text::tail(&words, 400);
        let forgotten = ["No conversation found", "No saved session"].iter().any(|phrase| last.contains(phrase));
        let status = status.map_or_else(String::new, |status| format!(" ({status})"));
        (self.setup.resume.as_deref().filter(|_| forgotten).map(|id| failure::unknown_conversation(id, last)))
            .or_else(|| failure::from_stderr(last))
            .unwrap_or_else(|| {
                Failure::new(FailureClass::Crash, format!("{} ended{status}: {last}", self.setup.engine))
            })
    }
}

fn closed() -> Failure {
    Failure::new(FailureClass::Killed, "the pane was closed").permanent()
}
