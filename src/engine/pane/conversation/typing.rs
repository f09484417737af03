//! Typing a prompt. Nothing is pasted unless the input box is empty and has the keyboard, and Enter follows only if
//! that still holds: at a dialog, Enter would answer it.

use std::time::Duration;

use super::{Act, Conversation, FLICKER, State, Turn};
use crate::model::{Event, text};

/// Long enough for a dialog that the paste raced with to show.
const BEFORE_ENTER: Duration = Duration::from_millis(100);
/// How long the engine may stay in a state that it should leave by itself.
const PATIENCE: Duration = Duration::from_secs(30);

impl Conversation {
    pub(super) fn type_prompt(&mut self) {
        let is_free = self.state.0 == State::Idle && self.draft.is_empty() && self.state.1.elapsed() >= BEFORE_ENTER;
        match self.turn.0 {
            Turn::None if is_free && self.turn.1.elapsed() >= BEFORE_ENTER => {
                let Some(prompt) = self.next.take() else { return };
                self.out.events.extend(self.reader.alters(&prompt).map(|how| Event::Warning { text: how.into() }));
                let paste = as_plain_text(&text::printable(&prompt));
                self.acts.push(Act::Keys(format!("\x1b[200~{paste}\x1b[201~")));
                self.set_turn(Turn::Pasted);
            }
            Turn::Pasted if is_free && self.turn.1.elapsed() >= BEFORE_ENTER => {
                self.acts.push(Act::Keys("\r".into()));
                self.set_turn(Turn::Sent);
            }
            _ => {}
        }
    }

    /// What keeps the engine from going on, or from taking a prompt, until a person acts.
    pub(super) fn obstacle(&self, quiet: Duration) -> Option<String> {
        let (state, lasted) = (&self.state.0, self.state.1.elapsed());
        match (state, &self.turn.0) {
            _ if !self.asks.is_empty() => None,
            (State::Dialog(what), _) if lasted > FLICKER => Some(what.clone()),
            (State::Asking, _) if lasted > PATIENCE / 6 => Some("a permission dialog".into()),
            (State::Starting, _) if quiet > PATIENCE && !self.screen.words().is_empty() => {
                Some(format!("a start-up screen that ends with: {}", text::tail(&self.screen.words(), 200)))
            }
            // A draft stays while the interface redraws, or works at something of its own.
            (_, Turn::None | Turn::Pasted) if self.has_been_ready && !self.draft.is_empty() => {
                Some("unsent text in the input box, which Enter sends and Ctrl-C clears".into())
            }
            (State::Idle, Turn::Sent) if lasted.min(self.turn.1.elapsed()) > PATIENCE => {
                Some("a prompt that was entered and not taken".into())
            }
            _ => None,
        }
    }
}

/// A word in front keeps text from being a command: codex trims a space off a long paste. A space behind keeps it
/// from being a continued line, a file to complete, or one of claude's subcommands.
pub(super) fn as_plain_text(prompt: &str) -> String {
    let is_plain = |word: &str| word.starts_with(char::is_alphanumeric) && !word.ends_with('\\');
    let before = if prompt.trim_start().starts_with(['/', '!']) { "Message: " } else { "" };
    let after = prompt.rsplit_once(char::is_whitespace).is_none_or(|(_, last)| !last.is_empty() && !is_plain(last));
    format!("{before}{prompt}{}", if after { " " } else { "" })
}
