//! The client's side of the built-in agent, which extends ACP with steering and with usage for each response.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::client::{Client, PROMPT};
use super::count;
use super::setup::failure_of;
use crate::engine::failure::reset_after;
use crate::engine::rpc::{self, Incoming};
use crate::engine::scripted::{READ_METHOD, STEER_METHOD, SUBCOMMAND, USAGE_METHOD, state_dir};
use crate::engine::{Command, Connection, Engine, Launch, Output, Protocol, Reports};
use crate::model::{Account, Agent, Env, Event, Failure, Result, RunOptions, Spend, Tier, Usage};
use crate::os::files;

pub struct Scripted;

impl Engine for Scripted {
    fn command(&self) -> Result<Vec<String>> {
        Ok(vec![files::own_program()?.to_string_lossy().into_owned(), SUBCOMMAND.into()])
    }

    fn tier(&self, _: Tier) -> Option<&'static str> {
        None
    }

    fn configured_model(&self, _: &Env) -> Option<String> {
        None
    }

    fn reports(&self) -> Reports {
        Reports::TokensAndCost
    }

    fn check(&self, _: &Agent, _: &RunOptions, _: bool) -> Result<()> {
        Ok(())
    }

    fn account(&self, _: &Env) -> Account {
        Account { billing: "nobody (it calls no model)".into(), state_dir: None }
    }

    fn state_dirs(&self, env: &Env) -> Vec<PathBuf> {
        state_dir(env).into_iter().collect()
    }

    fn own_secrets<'a>(&self, _: &Env, _: &[&'a str]) -> Vec<&'a str> {
        Vec::new()
    }

    fn connect(&self, launch: Launch<'_>) -> Result<Connection> {
        let mut client = Client::new(&launch);
        client.steerable = true;
        client.prompts_with_reasons = false;
        client.setup.model = client.setup.wanted_model.take();
        client.setup.wanted_effort = None;
        let argv = launch.agent.command.clone();
        Ok(Connection { argv, env: launch.env.clone(), protocol: Box::new(Extended(client)) })
    }
}

struct Extended(Client);

impl Protocol for Extended {
    fn open(&mut self, out: &mut Output) {
        self.0.open(out);
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        // The agent has no commands of its own, so `echo` can show a prompt exactly.
        let block = |text: String| json!({"type": "text", "text": text});
        match command {
            Command::Prompt(text) => {
                let blocks: Vec<Value> = self.0.preamble.take().into_iter().chain([text]).map(block).collect();
                self.0.send_prompt(blocks, out);
            }
            Command::Steer { id, text } => rpc::notify(STEER_METHOD, json!({"id": id, "prompt": [block(text)]}), out),
            other => self.0.command(other, out),
        }
    }

    fn receive(&mut self, line: &[u8], out: &mut Output) {
        let Some(message) = self.0.parse(line) else { return };
        match &message {
            Incoming::Notification { method, params } if method == READ_METHOD => {
                self.0.recorded(out);
                out.events.extend(params["id"].as_str().map(|id| Event::Delivered { id: id.into() }));
            }
            Incoming::Request { id, method, params } if method == USAGE_METHOD => {
                let usage = Usage::new(count(&params["input"]), 0, count(&params["output"]));
                out.events.push(Event::Usage(Spend { usage, cost_usd: params["usd"].as_f64(), responses: 1 }));
                return rpc::reply(id, json!({}), out);
            }
            Incoming::Response { to: PROMPT, result: Err(error) } => {
                let resets_at = error.data["retryAfterSeconds"].as_f64().and_then(reset_after);
                if let Some(turn) = self.0.turn.as_mut().filter(|_| resets_at.is_some()) {
                    turn.failure = Some(Failure { resets_at, ..failure_of(error) });
                }
            }
            _ => {}
        }
        self.0.handle(message, out);
    }

    fn exited(&mut self, stderr: &str, out: &mut Output) -> Option<Failure> {
        self.0.exited(stderr, out)
    }
}
