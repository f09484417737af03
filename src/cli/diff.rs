//! `diff`: the exact patch in a pipe; coloured, harmless and paged on a terminal.

use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use anstyle::{AnsiColor, Style};
use clap::Args;

use super::output::{BAD, BOLD, GOOD, NOTABLE, Output};
use crate::git::DiffStyle;
use crate::model::{Because, Result, text};
use crate::ops::Context;
use crate::ops::diff::{self, RunDiff};

#[derive(Args)]
pub struct Diff {
    /// The run or group
    name: String,
    /// Show a line for each file
    #[arg(long)]
    stat: bool,
    /// Include binary files, for `git apply`
    #[arg(long, conflicts_with = "stat")]
    binary: bool,
    /// Print the patch that undoes the run, for `git apply`
    #[arg(long, conflicts_with = "stat")]
    undo: bool,
}

impl Diff {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let mut diffs = diff::diff(context, &self.name)?;
        if self.undo {
            diffs = diffs.into_iter().rev().map(RunDiff::reversed).collect();
        }
        let columns = rustix::termios::tcgetwinsize(io::stdout()).map(|size| size.ws_col).ok().filter(|n| *n > 0);
        let style = match (self.stat, self.binary || self.undo) {
            (true, _) => DiffStyle::Stat(columns.unwrap_or(120)),
            (_, true) => DiffStyle::Exact,
            _ => DiffStyle::Text,
        };
        if out.json {
            out.print_json(&diffs.iter().map(|diff| diff.patch(style)).collect::<Result<Vec<_>>>()?);
        } else if diffs.iter().flat_map(|run| &run.diff).all(|diff| diff.is_empty()) {
            out.tell(format!("{} has changed nothing", self.name));
        } else if io::stdout().is_terminal() {
            page(context, &diffs, style)?;
        } else {
            write(&diffs, style, &mut io::stdout().lock())?;
        }
        Ok(0)
    }
}

fn write(diffs: &[RunDiff], style: DiffStyle, out: &mut dyn Write) -> Result<()> {
    for RunDiff { name, diff } in diffs {
        if diffs.len() > 1 {
            let _ = writeln!(out, "run {name}");
        }
        diff.iter().try_for_each(|diff| diff.write(style, out))?;
    }
    Ok(())
}

fn page(context: &Context, diffs: &[RunDiff], style: DiffStyle) -> Result<()> {
    let installed = || crate::os::files::find_program("less", &context.env, &context.cwd).map(|_| "less");
    let pager = context.env.get("PAGER").or_else(installed).unwrap_or("cat");
    let mut command = Command::new("/bin/sh");
    // As git has it: keep the colours, and do not page what fits the screen.
    command.args(["-c", pager]).env("LESS", context.env.get("LESS").map_or("FRX".into(), |own| format!("{own} -R")));
    // Ctrl-C is for the pager, which must not be left on the terminal without its parent.
    let _interrupts = crate::os::wait::signals(&[signal_hook::consts::SIGINT]);
    let mut pager = command.stdin(Stdio::piped()).spawn().or_fail("cannot start the pager")?;
    let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let written = pager.stdin.take().map_or(Ok(()), |to| {
        write(diffs, style, &mut Painter { to: io::BufWriter::new(to), line: Vec::new(), in_hunk: false, has_colour })
    });
    pager.wait().or_fail("cannot wait for the pager")?;
    written
}

/// Colours a patch line by line, and spells out what a terminal would obey.
struct Painter<W> {
    to: W,
    line: Vec<u8>,
    in_hunk: bool,
    has_colour: bool,
}

impl<W: Write> Painter<W> {
    fn paint(&mut self) -> io::Result<()> {
        let line = String::from_utf8_lossy(&self.line);
        let line = text::printable(&line);
        let line = line.trim_end_matches('\n');
        self.in_hunk = line.starts_with("@@") || (self.in_hunk && line.starts_with([' ', '+', '-', '\\']));
        let colour = |style| if self.has_colour { style } else { Style::new() };
        if let Some((file, counts)) = line.rsplit_once(" | ").filter(|_| !self.in_hunk && line.starts_with(' ')) {
            let (count, bars) = counts.split_at(counts.trim_end_matches(['+', '-']).len());
            let ((added, removed), good, bad) =
                (bars.split_at(bars.trim_end_matches('-').len()), colour(GOOD), colour(BAD));
            return writeln!(self.to, "{file} | {count}{good}{added}{good:#}{bad}{removed}{bad:#}");
        }
        let style = colour(match line.chars().next() {
            Some(' ' | '\\') => Style::new(),
            _ if !self.in_hunk => {
                if line.starts_with("run ") {
                    NOTABLE
                } else {
                    BOLD
                }
            }
            Some('+') => GOOD,
            Some('-') => BAD,
            _ => AnsiColor::Cyan.on_default(),
        });
        writeln!(self.to, "{style}{line}{style:#}")
    }
}

impl<W: Write> Write for Painter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") {
                self.paint()?;
                self.line.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
