//! The built-in `scripted` agent: it speaks ACP on standard input and output, calls no model, and follows
//! its prompt as a script.

mod script;
mod session;
mod turn;
mod wire;

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use self::session::Session;
use self::turn::Turn;
use self::wire::Wire;
use crate::model::{Env, Error};

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "__scripted";
/// The extension request that reports one model response.
pub(super) const USAGE_METHOD: &str = "_depute/usage";
/// The extension notification that adds a message to the current turn. Between turns it is dropped.
pub(super) const STEER_METHOD: &str = "_depute/steer";
/// The extension notification that a prompt, or the message with this id, is part of the conversation.
pub(super) const READ_METHOD: &str = "_depute/read";

pub(super) fn state_dir(env: &Env) -> Option<PathBuf> {
    Some(env.dir_or_home("XDG_CACHE_HOME", ".cache")?.join("depute/scripted"))
}

/// Serves one client until it closes standard input. This is a program of its own, so it reads its own environment.
pub fn serve() -> ExitCode {
    let dir = state_dir(&std::env::vars_os().collect()).ok_or_else(|| Error::failed("HOME is not set"));
    let mut wire = Wire::open();
    let mut session = None;
    while let Some(request) = wire.next_request() {
        let result = match (request["method"].as_str().unwrap_or_default(), &mut session) {
            ("initialize", _) => Ok(json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": true}})),
            (method @ ("session/new" | "session/load"), _) => {
                let opened = dir.clone().and_then(|dir| match method {
                    "session/new" => Session::create(&dir),
                    _ => Session::load(&dir, request["params"]["sessionId"].as_str().unwrap_or_default()),
                });
                opened
                    .map(|opened| json!({"sessionId": session.insert(opened).id}))
                    .map_err(|error| internal_error(error.message))
            }
            ("session/prompt", Some(session)) => {
                if Turn::take(&mut wire, session, &request).is_err() {
                    eprintln!("scripted crash");
                    return ExitCode::FAILURE;
                }
                continue;
            }
            _ if request["id"].is_null() => continue,
            _ => Err(json!({"code": -32601, "message": "method not found"})),
        };
        wire.send(match result {
            Ok(result) => json!({"id": request["id"], "result": result}),
            Err(error) => json!({"id": request["id"], "error": error}),
        });
    }
    ExitCode::SUCCESS
}

fn internal_error(message: String) -> Value {
    json!({"code": -32603, "message": message})
}
