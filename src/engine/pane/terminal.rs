//! The little that is read from the bytes between the engine and its terminal. None of it says that a turn is over.

use crate::model::text;

const ESC: u8 = 0x1b;

enum Piece<'a> {
    Byte(u8),
    /// What follows `ESC [` or `ESC O`.
    Control(&'a [u8]),
    /// What follows `ESC ]`, or opens any other string.
    Command(&'a [u8]),
}

/// Splits a terminal's stream, wherever its reads happen to end.
#[derive(Default)]
struct Splitter {
    sequence: Vec<u8>,
}

impl Splitter {
    fn feed(&mut self, bytes: &[u8], mut take: impl FnMut(Piece<'_>)) {
        for &byte in bytes {
            match (self.sequence.as_slice(), byte) {
                ([] | [ESC], ESC) => self.sequence = vec![ESC],
                ([], _) => take(Piece::Byte(byte)),
                ([ESC], b'[' | b'O' | b']' | b'P' | b'_' | b'(') => self.sequence.push(byte),
                ([ESC], _) | ([ESC, b'('], _) => self.sequence.clear(),
                ([ESC, b'[' | b'O', ..], 0x40..) => {
                    self.sequence.push(byte);
                    take(Piece::Control(&self.sequence[2..]));
                    self.sequence.clear();
                }
                ([ESC, _, command @ ..], 0x07) | ([ESC, _, command @ .., ESC], _) => {
                    take(Piece::Command(command));
                    self.sequence.clear();
                }
                (sequence, _) if sequence.len() < 4096 || byte == ESC => self.sequence.push(byte),
                _ => {}
            }
        }
    }
}

/// What the engine has told its terminal.
#[derive(Default)]
pub struct Screen {
    splitter: Splitter,
    pub title: String,
    /// As of the last whole frame: drawing hides the cursor too.
    pub cursor_is_hidden: bool,
    hiding: bool,
    in_frame: bool,
    drawn: Vec<u8>,
}

impl Screen {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.splitter.feed(bytes, |piece| match piece {
            Piece::Byte(byte) => self.drawn.push(byte),
            Piece::Control(mode @ (b"?25l" | b"?25h")) => self.hiding = mode.ends_with(b"l"),
            Piece::Control(mode @ (b"?2026l" | b"?2026h")) => self.in_frame = mode.ends_with(b"h"),
            // The engines move the cursor where others would print spaces.
            Piece::Control([.., b'C' | b'G' | b'H']) => self.drawn.push(b' '),
            Piece::Command([b'0' | b'2', b';', title @ ..]) => self.title = String::from_utf8_lossy(title).into(),
            Piece::Control(_) | Piece::Command(_) => {}
        });
        if !self.in_frame {
            self.cursor_is_hidden = self.hiding;
        }
        self.drawn.drain(..self.drawn.len().saturating_sub(16 << 10));
    }

    /// The latest words, to name a start-up dialog or to explain an exit.
    pub fn words(&self) -> String {
        let drawn = String::from_utf8_lossy(&self.drawn);
        let words = drawn.split_whitespace().filter(|word| word.contains(char::is_alphanumeric));
        text::tail(&words.collect::<Vec<_>>().join(" "), 2000).to_owned()
    }

    pub fn forget_words(&mut self) {
        self.drawn.clear();
    }
}

/// Whether the engine's input box may hold something, which a paste would join and Enter would send.
#[derive(Default)]
pub struct Draft {
    splitter: Splitter,
    /// Characters less backspaces, or `usize::MAX` when they cannot be counted.
    length: usize,
    is_command: bool,
    /// Enter can also start a line or pick a completion, so a prompt has left the box only once its hook says so.
    entered: bool,
    pasting: bool,
}

impl Draft {
    /// Takes what the terminal sent: keys, and its own reports.
    pub fn feed(&mut self, bytes: &[u8], in_dialog: bool) {
        // Alone, it is the Escape key and starts no sequence.
        if bytes == [ESC] && self.splitter.sequence.is_empty() {
            return;
        }
        self.splitter.feed(bytes, |piece| match piece {
            Piece::Control(b"201~") => self.pasting = false,
            _ if in_dialog => {}
            Piece::Control(b"200~") => self.pasting = true,
            Piece::Byte(byte) if self.pasting => {
                self.is_command |= self.length == 0 && matches!(byte, b'/' | b'!');
                self.length = usize::MAX;
            }
            // Up recalls an earlier prompt.
            Piece::Control(b"A") if !self.is_command => self.length = usize::MAX,
            Piece::Byte(b'\r') | Piece::Control(b"13u") => {
                self.entered |= self.length > 0 && !self.is_command;
                (self.length, self.is_command) = (0, false);
            }
            // Ctrl-C in each of its encodings.
            Piece::Byte(0x03) | Piece::Control(b"99;5u" | b"27;5;99~") => {
                (self.length, self.is_command, self.entered) = (0, false, false);
            }
            Piece::Byte(0x08 | 0x7f) if self.length < usize::MAX => {
                self.length = self.length.saturating_sub(1);
                self.is_command &= self.length > 0;
            }
            Piece::Byte(byte @ (0x20..0x7f | 0xc0..)) => {
                self.is_command |= self.length == 0 && matches!(byte, b'/' | b'!');
                self.length = self.length.saturating_add(1);
            }
            _ => {}
        });
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0 && !self.entered
    }

    /// The engine has taken the person's prompt. What they have typed since Enter is still there.
    pub fn sent(&mut self) {
        if !std::mem::take(&mut self.entered) {
            self.length = 0;
        }
    }

    /// The engine has put a prompt back.
    pub fn restored(&mut self) {
        self.length = usize::MAX;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_read_the_same_however_they_are_split(
            bytes in prop::collection::vec(prop::sample::select(&b"\x1b\x1b\x1b[[]]OP(\\\x07?25lh0;~a \r\x7f\xc3\xa9"[..]), 0..200),
            size in 1..20usize,
        ) {
            let (mut whole, mut split, mut draft) = (Screen::default(), Screen::default(), Draft::default());
            whole.feed(&bytes);
            for chunk in bytes.chunks(size) {
                split.feed(chunk);
                draft.feed(chunk, false);
            }
            prop_assert_eq!((whole.words(), whole.title), (split.words(), split.title));
        }
    }

    #[test]
    fn the_screen_reads_the_same_however_the_output_is_split() {
        let output = "\x1b[?25l\x1b]0;né\x07\x1b(B\x1b[1mTrust\x1b[7Gthis\x1b[0m ── folder?\x1b]8;;x\x1b\\".as_bytes();
        for size in [1, 3, output.len()] {
            let mut screen = Screen::default();
            output.chunks(size).for_each(|chunk| screen.feed(chunk));
            assert_eq!((screen.title.as_str(), screen.cursor_is_hidden), ("né", true));
            assert_eq!(screen.words(), "Trust this folder?");
        }
    }

    #[test]
    fn a_draft_lasts_until_it_is_sent_or_cleared() {
        for (keys, empty) in [
            (&["\x1b[?1;2c\x1b]11;rgb:0/0/0\x1b\\\x1bP>|tmux\x1b\\\x1b[I\x1b[<0;1;1M"][..], true),
            (&["hé", "\x7f"], false),
            (&["hé", "\x7f\x7f"], true),
            (&["hi\r"], false),
            (&["/mo", "\x1b[A\r"], true),
            (&["\x1b", "a"], false),
            (&["\x1b[200~/clear\x1b[201~\r"], true),
            (&["\x1b[A", "\x7f"], false),
            (&["\x1b[200~a\r\x1b[201~"], false),
            (&["\x1b[200~a\x1b[201~", "\x1b[99;5u"], true),
        ] {
            let mut draft = Draft::default();
            keys.iter().for_each(|key| draft.feed(key.as_bytes(), false));
            assert_eq!(draft.is_empty(), empty, "{keys:?}");
        }
    }
}
