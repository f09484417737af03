//! Styles, signs and wrapping. Every colour comes with a word or a sign, so nothing is lost without it.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::model::{FailureClass, Record, Status, text};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const GOOD: Style = Style::new().green();
pub const BAD: Style = Style::new().red();
pub const NOTABLE: Style = Style::new().yellow();
pub const ACTIVE: Style = Style::new().cyan();

pub fn status(status: Status) -> (&'static str, Style) {
    match status {
        Status::Blocked => ("!", NOTABLE.bold()),
        Status::Running => ("●", ACTIVE),
        Status::Queued => ("○", DIM),
        Status::Ok => ("✓", GOOD),
        Status::Error => ("✗", BAD),
    }
}

pub fn state(record: &Record) -> Span<'static> {
    let (sign, style) = status(record.status);
    let style = if record.failure_class == Some(FailureClass::Killed) { DIM } else { style };
    Span::styled(format!("{sign} {}", record.state()), style)
}

/// Anyone's text as printable lines of at most `width` columns, broken after a space where there is one.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for whole in text::printable(text).replace('\t', "    ").split('\n') {
        let (mut start, mut used, mut space) = (0, 0, None);
        for (at, c) in whole.char_indices() {
            let columns = if c.is_ascii() { 1 } else { Span::raw(&whole[at..at + c.len_utf8()]).width() };
            while used + columns > width && at > start {
                let (end, taken) = space.take().unwrap_or((at, used));
                lines.push(whole[start..end].to_owned());
                (start, used) = (end, used - taken);
            }
            used += columns;
            if c == ' ' && used > width / 2 {
                space = Some((at + 1, used));
            }
        }
        lines.push(whole[start..].to_owned());
    }
    lines
}

pub fn paragraph(text: &str, style: Style, width: usize) -> impl Iterator<Item = Line<'static>> + use<> {
    wrap(text, width).into_iter().map(move |line| Line::styled(line, style))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_loses_nothing_and_counts_columns() {
        assert_eq!(wrap("one two three\n\x1b", 8), ["one two ", "three", "\\u{1b}"]);
        assert_eq!(wrap("日本語です", 5), ["日本", "語で", "す"]);
        assert_eq!(wrap("ab", 0), ["a", "b"]);
    }
}
