//! Speaking to a run: messages, and answers to its requests.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Context, regroup, wait};
use crate::launch;
use crate::model::{
    Caps, Delivery, Error, Event, Kind, LogLine, Message, Receipt, Record, Request, Result, Run, RunOptions, Stage,
    Status, TurnCause, Used, new_token, text,
};
use crate::os::{files, socket};
use crate::supervisor::{self, client, post, prompts, queue};

#[derive(Clone, Debug, Default)]
pub struct Send {
    /// Without it, a finished run is asked to carry on.
    pub text: Option<String>,
    pub interrupt: bool,
    pub caps: Caps,
}

impl Send {
    fn has_own_caps(&self) -> bool {
        Caps { tree_budget_usd: None, tree_max_tokens: None, ..self.caps } != Caps::default()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Sent {
    #[serde(flatten)]
    pub record: Record,
    pub delivery: Delivery,
    pub receipt: Receipt,
}

/// The message is delivered exactly once, or this fails.
pub fn send(context: &Context, name: &str, send: &Send) -> Result<Sent> {
    let store = &context.store;
    send.text.as_deref().map_or(Ok(()), launch::check_prompt)?;
    context.authority.check_control(store, name)?;
    let run = store.get(name)?;
    let name = run.name();
    launch::profiles::check_offered(context, &run.spec.agent.profile)?;
    if run.record.kind != Kind::Run {
        return send_to_group(context, &run, send);
    }
    raise_caps(context, &run, &send.caps)?;
    let text = send.text.clone().or_else(|| send.interrupt.then(|| prompts::CARRY_ON.to_owned()));
    // The ledger is raised for the sake of its other runs, so one that is done is not paid to carry on.
    if text.is_none() && run.record.status == Status::Ok && send.caps != Caps::default() && !send.has_own_caps() {
        let note = Some("the ledger was changed, and no turn was started".to_owned());
        let receipt = Receipt { delivery: Delivery::Queued, turn: run.record.turn, note };
        return Ok(Sent { record: supervisor::observe(store, name)?, delivery: receipt.delivery, receipt });
    }
    let message = text.map(|text| Message { id: new_token(), text });
    let request = post::Request::Send { message: message.clone(), interrupt: send.interrupt, caps: send.caps };
    let mut finished = run.record.is_finished();
    let receipt = loop {
        if !finished {
            if message.is_none() && send.caps == Caps::default() && !supervisor::observe(store, name)?.is_finished() {
                return Err(Error::refused(format!("`{name}` is still working, and there is no text to send"))
                    .hint(format!("depute send {name} TEXT, or depute wait {name}")));
            }
            if let Some(receipt) = client::ask(&store.dir(name), &request) {
                break receipt?;
            }
            // Its supervisor is ending, or has died, perhaps after it took the message.
            wait::for_end(context, name, Some(Duration::from_millis(100)))?;
            supervisor::close_pane(store, name)?;
        }
        let now = store.get(name)?;
        let message = message.clone().filter(|message| !now.progress.accepted.contains(&message.id));
        if !now.record.is_lost() && message.is_none() && send.text.is_some() {
            break Receipt { delivery: Delivery::Queued, turn: now.record.turn, note: None };
        }
        if let Some(record) = resume(context, name, message, &send.caps, |_| Ok(()))? {
            let delivery = if record.queue.is_some() { Delivery::Queued } else { Delivery::Resumed };
            break Receipt { delivery, turn: record.turn, note: record.queue.map(|queue| queue.reason) };
        }
        finished = false;
    };
    Ok(Sent { record: supervisor::observe(store, name)?, delivery: receipt.delivery, receipt })
}

/// A group takes no text. It can have its ledger raised, and be told to carry on.
fn send_to_group(context: &Context, group: &Run, send: &Send) -> Result<Sent> {
    let name = group.name();
    if send.text.is_some() || send.interrupt || send.has_own_caps() {
        let error = Error::refused(format!("`{name}` is a group, which has no conversation and no cap but its ledger"));
        return Err(error.hint(format!("send to a member: depute list --group {name}")));
    }
    let now = supervisor::observe(&context.store, name)?;
    if !now.is_finished() && send.caps == Caps::default() {
        return Err(Error::refused(format!("`{name}` is still working")).hint(format!("depute wait {name}")));
    }
    raise_caps(context, group, &send.caps)?;
    let revived = if now.is_finished() { regroup::carry_on(context, &now)? } else { None };
    let delivery = if revived.is_some() { Delivery::Resumed } else { Delivery::Queued };
    let (record, warnings) = revived.unwrap_or((now, Vec::new()));
    let note = (!warnings.is_empty()).then(|| text::some_of(&warnings, 3));
    Ok(Sent { receipt: Receipt { delivery, turn: record.turn, note }, record, delivery })
}

/// Checks the new caps, and sets those that are a ledger's.
fn raise_caps(context: &Context, run: &Run, caps: &Caps) -> Result<()> {
    if *caps == Caps::default() {
        return Ok(());
    }
    let Caps { budget_usd, max_tokens, max_turns, tree_budget_usd, tree_max_tokens } = *caps;
    RunOptions { budget_usd, max_tokens, max_turns, tree_budget_usd, tree_max_tokens, ..RunOptions::default() }
        .check()?;
    let in_dollars = budget_usd.or(tree_budget_usd).is_some();
    launch::check_caps(&run.spec.agent, true, in_dollars, &run.spec.prices, &context.env)?;
    if tree_budget_usd.is_none() && tree_max_tokens.is_none() {
        return Ok(());
    }
    context.authority.check_is_user("raise a ledger")?;
    let no_ledger = || Error::refused(format!("`{}` has no ledger", run.name())).hint("--budget-usd or --max-tokens");
    let id = run.spec.ledgers.last().ok_or_else(no_ledger)?;
    context.store.set_ledger(id, tree_budget_usd, tree_max_tokens)?;
    queue::wake(&context.store, &context.store.unfinished_members(id)?);
    Ok(())
}

/// Continues a finished run in its own conversation. None if it is not finished.
/// `check` sees the run while nobody else can revive it.
pub(super) fn resume(
    context: &Context,
    name: &str,
    message: Option<Message>,
    caps: &Caps,
    check: impl FnOnce(&Run) -> Result<()>,
) -> Result<Option<Record>> {
    let dir = context.store.dir(name);
    supervisor::revive(&context.store, name, &context.env, |run| {
        check(run)?;
        run.set_caps(caps);
        run.progress.used = Used::default();
        let is_lost = run.record.is_lost();
        let has_news = message.is_some() || !run.progress.inbox.is_empty();
        // It needs no model: the answer is on disk, and only the gates are left.
        if is_lost && !has_news && run.progress.stage == Stage::Answered {
            return launch::check_can_launch(context);
        }
        check_can_resume(context, run)?;
        if let Some(message) = message {
            let event = Event::Message { id: message.id.clone(), text: message.text.clone() };
            let line = LogLine { at: Timestamp::now(), turn: run.record.turn, event };
            let _ = socket::write_line(files::append_lines(&dir.events())?, &line);
            prompts::accept(run, &dir, message)?;
        }
        if is_lost && run.progress.stage == Stage::Fresh {
            return Ok(());
        }
        let remembers = run.record.session_id.is_some();
        let (cause, note) = match (has_news, remembers) {
            (true, _) => (TurnCause::Message, ""),
            (false, true) => (TurnCause::Recovery, prompts::CARRY_ON),
            (false, false) => (TurnCause::Recovery, ""),
        };
        prompts::open_turn(run, &dir, cause, note, remembers)
    })
}

pub(super) fn check_can_resume(context: &Context, run: &Run) -> Result<()> {
    let name = run.name();
    launch::check_can_launch(context)?;
    launch::check_account(&run.spec.agent, &context.env)?;
    if run.record.session_id.is_none() && run.progress.has_history {
        let error = Error::refused(format!("`{}` cannot continue the conversation of `{name}`", run.record.profile));
        return Err(error.hint("start a new run, and tell it what has been done"));
    }
    // The first prompt is not synced until something has been spent on it.
    if !run.record.task.is_empty() && context.store.dir(name).brief().metadata().map_or(0, |brief| brief.len()) == 0 {
        return Err(Error::refused(format!("the task of `{name}` is no longer on the disk")).hint("start a new run"));
    }
    supervisor::check_can_spend(&context.store, run)?;
    if !run.spec.options.in_checkout() && !run.spec.cwd.is_dir() {
        return Err(Error::refused(format!("{} no longer exists", run.spec.cwd.display())).hint("start a new run"));
    }
    Ok(())
}

/// Approves or denies the request that a run is blocked on, and returns that request.
pub fn decide(context: &Context, name: &str, allow: bool, reason: Option<String>) -> Result<Request> {
    context.authority.check_control(&context.store, name)?;
    let name = supervisor::observe(&context.store, name)?.name;
    client::ask(&context.store.dir(&name), &post::Request::Decide { allow, reason }).unwrap_or_else(|| {
        Err(Error::refused(format!("`{name}` is not waiting for an approval")).hint(format!("depute status {name}")))
    })
}
