//! The agent's end of standard input and output. Whatever it waits for, it hears a cancel or a message.

use std::collections::VecDeque;
use std::io::{self, BufRead, Write};
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

/// Why a turn ends early.
pub enum Stop {
    Cancelled,
    /// A JSON-RPC error object.
    Failed(Value),
    Crashed,
}

enum Input {
    Message(Value),
    Exited(io::Result<ExitStatus>),
    Closed,
}

pub struct Wire {
    inputs: Receiver<Input>,
    sender: Sender<Input>,
    /// Requests that came during a step.
    queued: VecDeque<Value>,
    requests: u64,
    closed: bool,
}

impl Wire {
    pub fn open() -> Self {
        let (sender, inputs) = mpsc::channel();
        let reader = sender.clone();
        std::thread::spawn(move || {
            let lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
            for message in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
                let _ = reader.send(Input::Message(message));
            }
            let _ = reader.send(Input::Closed);
        });
        Self { inputs, sender, queued: VecDeque::new(), requests: 0, closed: false }
    }

    pub fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        // A client that has gone also closes our input, which ends the agent.
        let _ = io::stdout().write_all(format!("{message}\n").as_bytes());
    }

    /// The next request between turns, until the input closes.
    pub fn next_request(&mut self) -> Option<Value> {
        while self.queued.is_empty() && !self.closed {
            let _ = self.receive(None);
        }
        self.queued.pop_front().filter(|_| !self.closed)
    }

    pub fn queued_steer(&mut self) -> Option<Value> {
        let index = self.queued.iter().position(|request| request["method"] == super::STEER_METHOD)?;
        self.queued.remove(index)
    }

    /// The result of a request to the client; null if it answered with an error.
    pub fn ask(&mut self, method: &str, params: Value) -> Result<Value, Stop> {
        self.requests += 1;
        self.send(json!({"id": self.requests, "method": method, "params": params}));
        loop {
            if let Some(Input::Message(reply)) = self.receive(None)?
                && reply["id"] == self.requests
            {
                return Ok(reply["result"].clone());
            }
        }
    }

    /// Takes in what has arrived, and then waits out the rest of `duration`.
    pub fn wait(&mut self, duration: Duration) -> Result<(), Stop> {
        let end = Instant::now() + duration;
        while self.receive(Some(end))?.is_some() || Instant::now() < end {}
        Ok(())
    }

    /// Waits for a command that leads its own process group, and ends the group on a cancel.
    pub fn finish(&mut self, mut child: Child) -> Result<io::Result<ExitStatus>, Stop> {
        let (group, sender) = (Pid::from_child(&child), self.sender.clone());
        std::thread::spawn(move || sender.send(Input::Exited(child.wait())));
        let mut stop = None;
        loop {
            match self.receive(None) {
                Ok(Some(Input::Exited(status))) => return stop.map_or(Ok(status), Err),
                Ok(_) => {}
                Err(why) => {
                    let _ = rustix::process::kill_process_group(group, Signal::KILL);
                    stop = Some(why);
                }
            }
        }
    }

    /// A reply or an exit. Nothing if a request came, which is queued, or if the time ran out.
    fn receive(&mut self, until: Option<Instant>) -> Result<Option<Input>, Stop> {
        let patience = until.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        match self.inputs.recv_timeout(patience) {
            Ok(Input::Closed) | Err(RecvTimeoutError::Disconnected) => {
                self.closed = true;
                Err(Stop::Cancelled)
            }
            Ok(Input::Message(message)) if message["method"] == "session/cancel" => Err(Stop::Cancelled),
            Ok(Input::Message(message)) if message["method"].is_string() => {
                self.queued.push_back(message);
                Ok(None)
            }
            input => Ok(input.ok()),
        }
    }
}
