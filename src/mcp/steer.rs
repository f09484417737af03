//! `session_send`, `session_approve` and `session_kill`.

use serde_json::{Value, json};

use super::call::{Args, Call};
use super::start::Begun;
use super::{options, view};
use crate::model::{Caps, Error, Result, text};
use crate::ops::reap::{self, Reap, Reaped};
use crate::ops::{kill, read, send};

pub fn send(call: &Call, mut args: Args) -> Result<Begun> {
    let context = &call.context;
    let name: String = args.required("session")?;
    if let Some(asked) = args.optional("mode")?.as_ref().map(options::access_of).transpose()?.flatten() {
        let access = read::record(context, &name, None)?.access;
        if asked != access {
            let error = Error::refused(format!("`mode`: `{name}` keeps the access that it started with ({access})"));
            return Err(error.hint("leave `mode` out, or spawn a new session"));
        }
    }
    let caps = Caps {
        budget_usd: args.optional("budget_usd")?,
        max_tokens: args.optional("max_tokens")?,
        max_turns: args.optional("max_turns")?,
        tree_budget_usd: args.optional("tree_budget_usd")?,
        tree_max_tokens: args.optional("tree_max_tokens")?,
    };
    let message = send::Send { text: args.prompt(context)?, interrupt: args.flag("steer")?, caps };
    let send::Sent { mut record, delivery, receipt } = send::send(context, &name, &message)?;
    // An interrupted run has not yet opened the turn that takes the message.
    if receipt.turn > record.turn {
        (record.turn, record.turn_dir) = (receipt.turn, record.turn_dir.with_file_name(receipt.turn.to_string()));
    }
    Ok((record, json!({"delivery": delivery, "note": receipt.note})))
}

pub fn approve(call: &Call, mut args: Args) -> Result<Value> {
    let (name, allow) = (args.required::<String>("session")?, args.required("allow")?);
    let request = send::decide(&call.context, &name, allow, args.optional("reason")?)?;
    let request = text::one_line(&format!("{} {}", request.tool, request.detail), 300);
    Ok(json!({"session": name, "allowed": allow, "request": request, "untrusted": view::UNTRUSTED}))
}

pub fn kill(call: &Call, mut args: Args) -> Result<Value> {
    let context = &call.context;
    let record = read::record(context, &args.required::<String>("session")?, None)?;
    if !record.is_finished() {
        let record = kill::kill(context, &record.name)?;
        return Ok(view::merged(view::state(context, &record), json!({"action": "terminated"})));
    }
    let reaping = reap::reap(context, std::slice::from_ref(&record.name), &Reap::default())?;
    if let Some(kept) = reaping.failed.into_iter().next() {
        return Err(kept.error.within(format!("cannot reap `{}`", kept.name)));
    }
    let kept: Vec<String> = reaping.reaped.iter().flat_map(Reaped::notes).collect();
    Ok(view::compact(json!({"session": record.name, "action": "reaped", "kept": kept})))
}
