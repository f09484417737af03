//! Carrying out the steps of one turn.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::script::{self, Step, Turns};
use super::session::Session;
use super::wire::{Stop, Wire};
use super::{READ_METHOD, USAGE_METHOD, internal_error};
use crate::model::{Error, Span};

const NOTHING_SAID: &str = "Done. (The scripted agent calls no model.)";
/// Keeps a loop that waits for nothing from taking a whole core.
const LOOP_PAUSE: Duration = Duration::from_millis(1);

pub struct Turn<'a> {
    wire: &'a mut Wire,
    session: &'a mut Session,
    /// The text of the prompt, or of the latest message.
    prompt: String,
    answer: Vec<String>,
}

impl<'a> Turn<'a> {
    pub fn take(wire: &'a mut Wire, session: &'a mut Session, request: &Value) -> Result<(), Stop> {
        let mut turn = Self { wire, session, prompt: String::new(), answer: Vec::new() };
        let outcome = turn.follow(request);
        if outcome.is_ok() && turn.answer.is_empty() {
            turn.answer.push(NOTHING_SAID.into());
        }
        if !turn.answer.is_empty() {
            turn.update("agent_message_chunk", json!({"content": {"type": "text", "text": turn.answer.join("\n")}}));
        }
        let (key, value) = match outcome {
            Ok(()) => ("result", json!({"stopReason": "end_turn"})),
            Err(Stop::Cancelled) => ("result", json!({"stopReason": "cancelled"})),
            Err(Stop::Failed(error)) => ("error", error),
            Err(Stop::Crashed) => return Err(Stop::Crashed),
        };
        turn.wire.send(json!({"id": request["id"], key: value}));
        Ok(())
    }

    fn follow(&mut self, request: &Value) -> Result<(), Stop> {
        let script = self.read(request);
        let mut steps = VecDeque::from(self.session.start_turn(script).map_err(failed)?);
        self.wire.send(json!({"method": READ_METHOD, "params": {}}));
        let mut repeated = None;
        while let Some(step) = steps.pop_front() {
            if step == Step::Loop {
                repeated = Some((steps.clone(), self.answer.len()));
            }
            self.perform(step)?;
            self.wire.wait(Duration::ZERO)?;
            let mut steered = VecDeque::new();
            while let Some(request) = self.wire.queued_steer() {
                let script = self.read(&request);
                steered.extend(self.session.steer(script).map_err(failed)?);
                self.wire.send(json!({"method": READ_METHOD, "params": {"id": request["params"]["id"]}}));
            }
            steered.into_iter().rev().for_each(|step| steps.push_front(step));
            if let Some((body, said)) = repeated.as_ref().filter(|_| steps.is_empty()) {
                self.answer.truncate(*said);
                steps.push_back(Step::Wait(Span(LOOP_PAUSE)));
                steps.extend(body.iter().cloned());
            }
        }
        Ok(())
    }

    /// Each block of a prompt is a script of its own, so that a system prompt's `next` leaves the task alone.
    fn read(&mut self, request: &Value) -> Turns {
        let blocks = request["params"]["prompt"].as_array().into_iter().flatten();
        let texts: Vec<&str> = blocks.filter_map(|block| block["text"].as_str()).collect();
        self.prompt = texts.join("\n");
        let mut turns = Turns::new();
        texts.iter().for_each(|text| script::merge(&mut turns, script::parse(text)));
        turns
    }

    fn perform(&mut self, step: Step) -> Result<(), Stop> {
        match step {
            Step::Say(text) => self.answer.push(text),
            Step::Echo => self.answer.push(self.prompt.clone()),
            Step::Run(command) => drop(self.shell(&command)?),
            Step::Show(command) => {
                let output = self.shell(&command)?;
                self.answer.push(output.trim_end().into());
            }
            Step::Write { path, text } => {
                let call = json!({"title": "write", "kind": "edit", "locations": [{"path": path}]});
                self.tool(call, |_| Ok(write(Path::new(&path), &text).map(|()| (true, String::new()))))?;
            }
            Step::Wait(span) => self.wire.wait(span.0)?,
            Step::Usage { input, output, usd } => {
                // A request, so that a script cannot run ahead of the cap that is to stop it.
                self.wire.ask(USAGE_METHOD, json!({"input": input, "output": output, "usd": usd}))?;
            }
            Step::Fail { status, reset, message } => {
                let mut error = internal_error(message);
                if let Some(status) = status {
                    error["code"] = status.into();
                }
                error["data"] = json!({"retryAfterSeconds": reset.map(|span| span.0.as_secs_f64())});
                return Err(Stop::Failed(error));
            }
            Step::Crash => return Err(Stop::Crashed),
            Step::Loop => {}
        }
        Ok(())
    }

    fn shell(&mut self, command: &str) -> Result<String, Stop> {
        let call = json!({"title": "shell", "kind": "execute", "rawInput": {"command": command}});
        self.tool(call, |wire| {
            // A file and not a pipe, which a process left in the background would hold open.
            let started = tempfile::tempfile().and_then(|log| {
                let mut shell = Command::new("/bin/sh");
                shell.args(["-c", command]).process_group(0).stdin(Stdio::null());
                Ok((shell.stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?, log))
            });
            let (child, mut log) = match started {
                Ok(started) => started,
                Err(error) => return Ok(Err(error)),
            };
            Ok(wire.finish(child)?.and_then(|status| {
                let mut output = Vec::new();
                log.rewind()?;
                log.read_to_end(&mut output)?;
                Ok((status.success(), String::from_utf8_lossy(&output).into_owned()))
            }))
        })
    }

    /// Announces a call, asks for permission, and reports whether `act` succeeded and what it printed.
    fn tool(
        &mut self,
        mut call: Value,
        act: impl FnOnce(&mut Wire) -> Result<io::Result<(bool, String)>, Stop>,
    ) -> Result<String, Stop> {
        let id = format!("call-{:08x}", fastrand::u32(..));
        call["toolCallId"] = id.as_str().into();
        self.update("tool_call", call.clone());
        let options = ["allow_once", "reject_once"].map(|kind| json!({"optionId": kind, "name": kind, "kind": kind}));
        let request = json!({"sessionId": self.session.id, "toolCall": call, "options": options});
        let decision = self.wire.ask("session/request_permission", request)?;
        let (ok, output) = match decision["outcome"]["optionId"].as_str() {
            Some("allow_once") => act(self.wire)?.unwrap_or_else(|error| (false, error.to_string())),
            _ => {
                (false, decision["_meta"]["reason"].as_str().map_or("refused".into(), |why| format!("refused: {why}")))
            }
        };
        let content = json!([{"type": "content", "content": {"type": "text", "text": output}}]);
        let status = if ok { "completed" } else { "failed" };
        self.update("tool_call_update", json!({"toolCallId": id, "status": status, "content": content}));
        Ok(output)
    }

    fn update(&self, kind: &str, mut update: Value) {
        update["sessionUpdate"] = kind.into();
        self.wire.send(json!({"method": "session/update", "params": {"sessionId": self.session.id, "update": update}}));
    }
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, format!("{text}\n"))
}

fn failed(error: Error) -> Stop {
    Stop::Failed(internal_error(error.message))
}
