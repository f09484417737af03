//! What is different about a run whose engine shows its own interface.
//!
//! A kept pane outlives the run's result, and so does its supervisor, which rests with the run's lock and socket
//! until a person or a caller has the next prompt.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::post::{Request, reply};
use super::{Supervisor, client, prompts, queue, sandbox, start};
use crate::engine::{Command, pane};
use crate::git::Repo;
use crate::model::{
    self, Caps, Delivery, Error, Event, Failure, FailureClass, Message, Receipt, Result, Status, TurnCause, new_token,
    text,
};
use crate::store::{RunDir, Store};

/// A supervisor needs a few seconds for a stubborn engine.
const CLOSING: Duration = Duration::from_secs(20);

/// An open interface.
#[derive(Default)]
pub(super) struct Pane {
    /// Whether it stays open after the run's result.
    kept: bool,
    /// What only a person can clear, and whether it holds the run up.
    dialog: Option<(String, bool)>,
    awaits_first_prompt: bool,
    /// A caller of `send` that waits to hear that the engine has its message.
    sender: Option<UnixStream>,
}

/// Closes a finished run's kept pane, if it has one, and returns once its supervisor has gone.
pub fn close_pane(store: &Store, name: &str) -> Result<()> {
    let dir = store.dir(name);
    if !dir.is_supervised() || !store.find(name)?.is_some_and(|run| run.progress.kept) {
        return Ok(());
    }
    let _ = client::tell(&dir, &Request::Stop(Failure::new(FailureClass::Killed, "its pane was closed")));
    let (gone, has_gone) = mpsc::channel();
    std::thread::spawn(move || {
        await_release(&dir);
        gone.send(())
    });
    let stuck = |_| Error::failed(format!("the pane of `{name}` does not close")).hint("close it by hand");
    has_gone.recv_timeout(CLOSING).map_err(stuck)
}

/// Sleeps until the run has no supervisor.
pub fn await_release(dir: &RunDir) {
    let _ = File::open(dir.lock()).and_then(|lock| lock.lock_shared());
}

impl Supervisor {
    /// How the next engine is shown, if it is. A turn that is sent from outside a multiplexer has no pane.
    pub(super) fn showing(&self) -> Result<Option<pane::Showing>> {
        let spec = &self.run.spec;
        let terminal = self.run.record.is_finished().then(|| self.dir.terminal());
        if terminal.is_none() && !(spec.options.in_pane() && pane::has_place(&self.env)) {
            return Ok(None);
        }
        let mut originals: Vec<PathBuf> = Vec::new();
        if let Some(repo) = Repo::discover(&spec.cwd, &self.env)?.filter(|_| spec.options.in_checkout()) {
            originals.extend(spec.cwd.ancestors().take_while(|dir| dir.starts_with(&repo.top)).map(PathBuf::from));
            // A linked worktree has the trust of its main one.
            originals.extend(repo.common_dir.parent().filter(|_| repo.common_dir.ends_with(".git")).map(PathBuf::from));
        }
        let (split, focus) = (spec.options.split, spec.options.focus == Some(true));
        Ok(Some(pane::Showing { name: self.run.name().to_owned(), terminal, split, focus, originals }))
    }

    pub(super) fn note_pane_opened(&mut self) {
        let kept = self.run.spec.options.keep == Some(true) || self.run.record.is_finished();
        self.pane = Some(Pane { kept, ..Pane::default() });
    }

    /// Whether an interface is open, and waits for a prompt.
    pub(super) fn pane_is_idle(&self) -> bool {
        let is_idle = self.link.as_ref().is_some_and(|link| !link.busy && self.exit_of(link.pid).is_none());
        is_idle && self.pane.is_some() && self.stop.is_none()
    }

    pub(super) fn keeps_pane(&self) -> bool {
        self.pane_is_idle() && self.pane.as_ref().is_some_and(|pane| pane.kept)
    }

    fn open_without_a_prompt(&mut self) -> Result<()> {
        self.start_engine()?;
        self.link.iter_mut().for_each(|link| link.command(Command::Prompt(String::new())));
        Ok(())
    }

    /// A run that was given no prompt opens its pane, and waits for one to be typed or sent.
    pub(super) fn await_first_prompt(&mut self) -> Result<(), Failure> {
        if !self.run.spec.options.in_pane() || fs::metadata(self.dir.brief()).is_ok_and(|brief| brief.len() > 0) {
            return Ok(());
        }
        let failed = |reason: &str| Failure::new(FailureClass::EngineError, reason).permanent();
        self.open_without_a_prompt().map_err(|error| failed(&error.to_string()))?;
        while self.run.progress.inbox.is_empty() {
            let Some(pane) = &mut self.pane else { return Err(failed("it has no prompt, and no pane to type one in")) };
            pane.awaits_first_prompt = true;
            let record = &mut self.run.record;
            record.request =
                pane.dialog.as_ref().filter(|(_, blocks)| *blocks).map(|(what, _)| model::Request::dialog(what));
            record.status = if record.request.is_some() { Status::Blocked } else { Status::Running };
            (record.phase, record.activity) = (None, Some("waiting for a prompt".into()));
            self.pump(None, None)?;
            if !self.pane_is_idle() {
                return Err(self.stop_engine().unwrap_or_else(|| failed("the pane has gone")).permanent());
            }
        }
        self.pane.iter_mut().for_each(|pane| pane.awaits_first_prompt = false);
        let record = &mut self.run.record;
        (record.status, record.request) = (Status::Running, None);
        record.task = text::one_line(&self.run.progress.inbox[0].text, 80);
        let flushed = self.flush();
        self.or_stop(flushed)
    }

    /// Opens a finished run's interface in the terminal of `attach`.
    pub(super) fn open_for_attach(&mut self) -> Result<()> {
        self.place = Some(self.open_place()?);
        self.open_without_a_prompt()
    }

    /// Returns true once the run has another turn to take, and false once its pane has closed.
    pub(super) fn rest(&mut self) -> Result<bool> {
        // The next turn reads the workspace afresh, since `collect` may have changed it by then.
        (self.place, self.run.progress.deadline) = (None, None);
        self.saved = self.run.clone();
        if !self.run.progress.inbox.is_empty() {
            self.refuse_typed("the last turn failed");
        }
        while self.run.record.is_finished() {
            let (cost, closes) = (self.run.record.cost_usd, !self.pane_is_idle());
            if closes {
                // Stopping stores the run, to which `judge` or `collect` may have added meanwhile.
                self.flush()?;
                self.run = self.store.get(self.run.name())?;
                self.saved = self.run.clone();
                self.stop.get_or_insert(Failure::new(FailureClass::Killed, "its pane was closed"));
                self.stop_engine();
                self.run.record.phase = None;
            } else {
                self.tick(None, None);
            }
            // claude tells the cost of a response a moment after it.
            if self.run.record.is_finished() && self.run.record.cost_usd != cost {
                self.flush()?;
                self.store.publish(&self.run)?;
            }
            if closes {
                let _ = fs::remove_file(self.dir.socket());
                let _ = fs::remove_dir_all(sandbox::scratch_dir(&self.run.spec.token));
                return self.flush().map(|()| false);
            }
        }
        Ok(true)
    }

    /// Opens the next turn of a resting run.
    fn wake(&mut self, message: Message, caps: &Caps) -> Result<()> {
        self.flush()?;
        let (store, dir, name) = (&self.store, &self.dir, self.run.name());
        start::settle_writers(store, &self.run)?;
        self.run = queue::change(store, || {
            let mut run = store.get(name)?;
            run.set_caps(caps);
            start::check_can_spend(store, &run)?;
            start::reopen(store, &mut run, |run| {
                prompts::accept(run, dir, message)?;
                prompts::open_turn(run, dir, TurnCause::Message, "", true)
            })?;
            Ok(run)
        })?;
        self.saved = self.run.clone();
        Ok(())
    }

    pub(super) fn absorb_from_pane(&mut self, event: &Event) {
        let in_turn = self.turn.as_ref().is_some_and(|turn| turn.ending().is_none());
        let Some(pane) = &mut self.pane else { return };
        match event {
            Event::Dialog { what, blocks } => pane.dialog = what.clone().map(|what| (what, *blocks)),
            Event::Delivered { id } if id == pane::PROMPT => self.answer_sender(true),
            // A person who presses Escape has stepped in, and is not done.
            Event::TurnEnd { failure: Some(failure), .. } => pane.kept |= failure.class == FailureClass::Killed,
            // A turn that is open has a prompt on its way, which lets the person's through.
            Event::Typed { text } if !in_turn && self.stop.is_none() => {
                let message = Message { id: new_token(), text: text.clone() };
                let taken = match self.run.record.is_finished() {
                    true => self.wake(message, &Caps::default()),
                    false => prompts::accept(&mut self.run, &self.dir, message),
                };
                taken.unwrap_or_else(|error| self.refuse_typed(&error.to_string()));
            }
            _ => {}
        }
    }

    fn refuse_typed(&mut self, why: &str) {
        let refusal = Command::Decide { id: pane::PROMPT.into(), allow: false, reason: Some(format!("depute: {why}")) };
        self.link.iter_mut().for_each(|link| link.command(refusal.clone()));
    }

    /// Serves `send` where a pane makes a difference. Returns whether it has.
    pub(super) fn send_to_pane(&mut self, request: &Request, caller: &mut Option<UnixStream>) -> bool {
        let (Request::Send { message, interrupt, caps }, Some(pane)) = (request, &self.pane) else { return false };
        let (name, rests) = (self.run.name(), self.run.record.is_finished());
        if message.is_none() && !rests {
            return false;
        }
        let taken = match (&pane.dialog, &self.run.record.request) {
            (Some((what, _)), _) => Err(Error::refused(format!("the pane of `{name}` shows {what}"))
                .hint("deal with that in the pane, then send again")),
            (_, Some(request)) if !interrupt => {
                Err(Error::refused(format!("`{name}` is asking to use {}", request.tool))
                    .hint(format!("depute approve {name}, or depute deny {name}")))
            }
            _ if rests => {
                let carry_on = || Message { id: new_token(), text: prompts::CARRY_ON.into() };
                self.wake(message.clone().unwrap_or_else(carry_on), caps)
            }
            _ if pane.awaits_first_prompt && pane.sender.is_none() => self.send(message.clone(), false, caps).map(drop),
            _ => return false,
        };
        match (taken, &mut self.pane) {
            (Ok(()), Some(pane)) => pane.sender = caller.take(),
            (taken, _) => reply(caller.as_ref(), &taken),
        }
        true
    }

    /// Answers the caller of `send` once the engine has `taken` its message, or will not take it soon.
    pub(super) fn answer_sender(&mut self, taken: bool) {
        let (record, name) = (&self.run.record, self.run.name());
        let is_due = taken || record.status != Status::Running || self.link.is_none();
        let Some(sender) = self.pane.as_mut().and_then(|pane| pane.sender.take_if(|_| is_due)) else { return };
        let receipt =
            |delivery, note: Option<&str>| Ok(Receipt { delivery, turn: record.turn, note: note.map(Into::into) });
        let answer = match record.status {
            _ if taken => receipt(Delivery::Resumed, None),
            Status::Queued => receipt(Delivery::Queued, Some("it waits for a slot")),
            Status::Blocked => receipt(Delivery::Queued, record.request.as_ref().map(|request| &*request.detail)),
            _ => Err(Error::failed(format!("`{name}` ended before it took the message"))
                .hint(format!("depute status {name}"))),
        };
        reply(Some(&sender), &answer);
    }

    /// A dialog that opened between turns holds up the new one too.
    pub(super) fn show_open_dialog(&mut self) {
        if let (Some(turn), Some(Pane { dialog: Some((what, blocks)), .. })) = (&mut self.turn, &self.pane) {
            turn.on_event(&mut self.run, Event::Dialog { what: Some(what.clone()), blocks: *blocks }, Instant::now());
        }
    }
}
