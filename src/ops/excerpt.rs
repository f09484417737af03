//! As much of a run's log or diff as a screen or a page can use, as printable lines.

use std::io::{self, Write};
use std::ops::ControlFlow;

use super::{Context, diff, log};
use crate::git::DiffStyle;
use crate::model::{LogLine, Result, text};

/// The events in the last `max_bytes` of the log, and whether there are earlier ones.
pub fn log(context: &Context, name: &str, max_bytes: u64) -> Result<(Vec<LogLine>, bool)> {
    let (file, mut lines) = (context.store.dir(name).events(), Vec::new());
    let start = file.metadata().map_or(0, |file| file.len().saturating_sub(max_bytes));
    let _end = log::lines_from(&file, start, &mut |line| {
        lines.extend(log::parse(line));
        ControlFlow::Continue(())
    })?;
    Ok((lines, start > 0))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    File,
    Hunk,
    Added,
    Removed,
    Same,
}

pub struct Patch {
    pub name: String,
    pub lines: Vec<(Mark, String)>,
    pub is_cut: bool,
}

/// The start of each diff that `name` stands for.
pub fn patches(context: &Context, name: &str, max_bytes: usize) -> Result<Vec<Patch>> {
    let excerpt = |run: diff::RunDiff| {
        let mut head = Head { bytes: Vec::new(), max_bytes };
        run.diff.iter().try_for_each(|diff| diff.write(DiffStyle::Text, &mut head))?;
        let is_cut = head.bytes.len() > max_bytes;
        head.bytes.truncate(max_bytes);
        Ok(Patch { name: run.name, lines: mark(&String::from_utf8_lossy(&head.bytes)), is_cut })
    };
    diff::diff(context, name)?.into_iter().map(excerpt).collect()
}

/// Leaves out the lines of a file's header that only repeat its name.
fn mark(patch: &str) -> Vec<(Mark, String)> {
    let mut in_hunk = false;
    let marked = patch.lines().filter_map(|line| {
        in_hunk = line.starts_with("@@") || (in_hunk && !line.starts_with("diff --git "));
        let (mark, shown) = match (in_hunk, line.chars().next()) {
            (true, Some('+')) => (Mark::Added, line),
            (true, Some('-')) => (Mark::Removed, line),
            (true, Some('@')) => (Mark::Hunk, line),
            (true, _) => (Mark::Same, line),
            _ if ["index ", "--- ", "+++ "].iter().any(|start| line.starts_with(start)) => return None,
            _ => line.strip_prefix("diff --git ").map_or((Mark::Hunk, line), |names| (Mark::File, one_name(names))),
        };
        Some((mark, text::printable(shown).into_owned()))
    });
    marked.collect()
}

/// `x` for `a/x b/x`.
fn one_name(names: &str) -> &str {
    let halves = names.split_at_checked(names.len() / 2);
    let name = halves.and_then(|(a, b)| a.strip_prefix("a/").filter(|name| b.strip_prefix(" b/") == Some(name)));
    name.unwrap_or(names)
}

/// Hangs up once it has enough, which stops git.
struct Head {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl Write for Head {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() > self.max_bytes { Err(io::ErrorKind::BrokenPipe.into()) } else { self.bytes.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_that_looks_like_a_header_is_content() {
        let patch = "diff --git a/é x b/é x\nindex 1..2\n--- a/é x\n+++ b/é x\n@@ -1 +1 @@\n--- a\n+++ \x1b\n";
        let lines =
            [(Mark::File, "é x"), (Mark::Hunk, "@@ -1 +1 @@"), (Mark::Removed, "--- a"), (Mark::Added, "+++ \\u{1b}")];
        assert_eq!(mark(patch), lines.map(|(mark, line)| (mark, line.to_owned())));
    }
}
