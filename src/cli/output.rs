//! Standard output carries the value; standard error carries what is for people.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anstream::AutoStream;
use anstream::stream::RawStream;
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::model::{Error, Result, text};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();

pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A reader that has gone, as `head` does, is no error, so writes are not checked.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` with `--json`, and otherwise what `plain` makes. That may be styled, and must be printable.
    pub fn show(&self, value: &impl Serialize, plain: impl FnOnce() -> String) {
        if self.json { self.print_json(value) } else { self.print(&plain()) }
    }

    pub fn print_json(&self, value: &impl Serialize) {
        let is_terminal = std::io::stdout().is_terminal();
        let json = if is_terminal { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
        self.print_untrusted(&json.unwrap_or_default());
    }

    pub fn print_error(&self, error: &Error) {
        self.print_json(&serde_json::json!({ "error": error }));
    }

    /// Depute's own text, which loses its styles where they are not wanted.
    pub fn print(&self, text: &str) {
        if !text.is_empty() {
            write_styled(std::io::stdout(), text.trim_end());
        }
    }

    /// A child's text: exact in a pipe, harmless on a terminal.
    pub fn print_untrusted(&self, text: &str) {
        let mut stdout = std::io::stdout().lock();
        let text = if stdout.is_terminal() { text::printable(text) } else { text.into() };
        let newline = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        let _ = write!(stdout, "{text}{newline}");
    }

    pub fn tell(&self, text: impl Display) {
        write_styled(std::io::stderr(), text);
    }

    pub fn warn(&self, warning: &str) {
        self.tell(format!("{} {}", styled(NOTABLE, "warning:"), text::printable(warning)));
    }

    pub fn hint(&self, hint: &str) {
        self.tell(format!("{} {}", styled(BOLD, "try:"), text::printable(hint)));
    }

    pub fn exit(&self, outcome: Result<u8>) -> ExitCode {
        ExitCode::from(outcome.unwrap_or_else(|error| {
            if self.json {
                self.print_error(&error);
            }
            self.tell(format!("{} {}", styled(BAD.bold(), "error:"), text::printable(&error.message)));
            error.hint.iter().for_each(|hint| self.hint(hint));
            error.exit_code()
        }))
    }
}

/// In one write, so that no other process's output lands inside it.
fn write_styled(mut stream: impl RawStream, line: impl Display) {
    let mut adapted = AutoStream::new(Vec::new(), AutoStream::choice(&stream));
    let _ = writeln!(adapted, "{line}").and_then(|()| stream.write_all(&adapted.into_inner()));
}

/// Columns with no rules between them. Cells may be styled.
pub fn table<R: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let header = (!header.is_empty()).then(|| header.iter().map(|title| styled(DIM, title)).collect());
    let rows: Vec<Vec<String>> = header.into_iter().chain(rows.into_iter().map(Vec::from_iter)).collect();
    let width = |cell: &String| anstream::adapter::strip_str(cell).map(UnicodeWidthStr::width).sum::<usize>();
    let widest = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(width).max();
    let widths: Vec<usize> = (0..).map_while(widest).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, widest)| cell.clone() + &" ".repeat(widest + 2 - width(cell)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
