//! What a supervisor does for its callers.

use std::time::Instant;

use super::post::{Call, Request, reply};
use super::pump::own_failure;
use super::{Supervisor, prompts};
use crate::model::{self, Caps, Delivery, Error, Event, Message, Receipt, Result, Stage};

/// Past this, the child is not reading its messages.
const MOST_WAITING_MESSAGES: usize = 100;

impl Supervisor {
    pub(super) fn serve(&mut self, Call { request, mut caller }: Call) {
        match request {
            Request::Watch { .. } | Request::For { .. } => {}
            Request::Wake => self.check_ledgers(),
            Request::Stop(failure) => drop(self.stop.get_or_insert(failure)),
            // With no answer, the sender waits for the end and then revives the run.
            Request::Send { .. } if self.stop.is_some() => {}
            Request::Send { .. } if self.send_to_pane(&request, &mut caller) => {}
            Request::Send { message, interrupt, caps } => reply(caller.as_ref(), &self.send(message, interrupt, &caps)),
            Request::Decide { allow, reason } => reply(caller.as_ref(), &self.decide(allow, reason)),
            Request::Relay { arguments, cwd } => {
                caller.into_iter().for_each(|caller| self.relay(caller, &arguments, &cwd))
            }
        }
    }

    pub(super) fn check_ledgers(&mut self) {
        let emptied = self.store.emptied(&self.run.spec.ledgers);
        self.emptied = self.or_stop(emptied).unwrap_or_default();
    }

    pub(super) fn send(&mut self, message: Option<Message>, interrupt: bool, caps: &Caps) -> Result<Receipt> {
        // A sender asks again if a supervisor died before it replied.
        if message.as_ref().is_some_and(|message| self.run.progress.accepted.contains(&message.id)) {
            return Ok(Receipt { delivery: Delivery::Queued, turn: self.run.record.turn, note: None });
        }
        if self.run.progress.inbox.len() >= MOST_WAITING_MESSAGES {
            let error = Error::refused(format!("{MOST_WAITING_MESSAGES} messages are waiting for the child"));
            return Err(error.hint(format!("depute status {}", self.run.name())));
        }
        self.run.set_caps(caps);
        self.check_ledgers();
        let mut delivery = Delivery::Queued;
        if let Some(message) = &message {
            prompts::accept(&mut self.run, &self.dir, message.clone())?;
            self.log(Event::Message { id: message.id.clone(), text: message.text.clone() });
            if let Some(turn) = &mut self.turn {
                delivery = turn.on_message(&mut self.run, message.clone(), interrupt, Instant::now());
            }
        }
        self.must_sync = true;
        if let Err(error) = self.flush() {
            self.stop.get_or_insert(own_failure(error.clone()));
            // An error must mean that the message was not taken.
            let id = message.as_ref().map(|message| &message.id);
            if !id.is_some_and(|id| self.saved.progress.accepted.contains(id)) {
                self.run.progress.inbox.retain(|message| Some(&message.id) != id);
                self.run.progress.accepted.retain(|accepted| Some(accepted) != id);
                return Err(error);
            }
        }
        let in_this_turn =
            delivery == Delivery::Steered || self.run.progress.stage == Stage::Fresh || message.is_none();
        let note = match delivery {
            _ if message.is_none() => Some("the caps were changed".to_owned()),
            Delivery::Interrupted if !interrupt => {
                Some(format!("{} takes no message in mid-turn, so the turn was cancelled", self.run.record.engine))
            }
            _ => None,
        };
        Ok(Receipt { delivery, turn: self.run.record.turn + u32::from(!in_this_turn), note })
    }

    fn decide(&mut self, allow: bool, reason: Option<String>) -> Result<model::Request> {
        if let Some(dialog) = self.run.record.request.as_ref().filter(|request| request.is_dialog()) {
            let error = Error::refused(format!("`{}` is held up by {}", self.run.name(), dialog.detail));
            return Err(error.hint("deal with that in the pane"));
        }
        let decided = self.turn.as_mut().and_then(|turn| turn.decide(&mut self.run, allow, reason, Instant::now()));
        let name = self.run.name();
        let request = decided.ok_or_else(|| {
            Error::refused(format!("`{name}` is not waiting for an approval")).hint(format!("depute status {name}"))
        })?;
        self.log(Event::Note { text: format!("{} {}", if allow { "approved" } else { "denied" }, request.tool) });
        self.flush().map(|()| request)
    }
}
