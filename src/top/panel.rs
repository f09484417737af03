//! What the panel says of one run. It is read and wrapped away from the thread that draws.

use ratatui::prelude::{Line, Span, Style};

use super::look::{self, ACTIVE, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN};
use crate::model::{Gate, Record, Result, Severity, VerifyStatus, text};
use crate::ops::excerpt::{self, Mark};
use crate::ops::{Context, log, read};
use crate::os::files;

const MOST_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Tab {
    #[default]
    Log,
    Answer,
    Diff,
    Findings,
}

pub const TABS: [Tab; 4] = [Tab::Log, Tab::Answer, Tab::Diff, Tab::Findings];

#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub name: String,
    pub tab: Tab,
    pub width: usize,
}

pub struct Page {
    pub subject: Subject,
    pub lines: Vec<Line<'static>>,
}

impl Page {
    pub fn load(context: &Context, subject: Subject) -> Self {
        let (name, tab) = (subject.name.clone(), subject.tab);
        let mut page = Self { subject, lines: Vec::new() };
        let (loaded, nothing) = match tab {
            Tab::Log => (page.log(context, &name), "Nothing has happened yet."),
            Tab::Answer => (read::record(context, &name, None).map(|it| page.answer(it)), "No answer."),
            Tab::Diff => (page.diff(context, &name), "No changes."),
            Tab::Findings => {
                (read::record(context, &name, None).map(|it| page.findings(&it)), "No verify command and no review.")
            }
        };
        match loaded {
            Err(error) => page.say(&error.to_string(), NOTABLE),
            Ok(()) if page.lines.is_empty() => page.say(nothing, DIM),
            Ok(()) => {}
        }
        page
    }

    fn say(&mut self, text: &str, style: Style) {
        self.lines.extend(look::paragraph(text, style, self.subject.width));
    }

    /// Text that hangs to the right of a label.
    fn labelled(&mut self, label: Vec<Span<'static>>, text: &str) {
        let indent: usize = label.iter().map(Span::width).sum();
        let mut label = Some(label);
        for line in look::wrap(text, self.subject.width.saturating_sub(indent).max(10)) {
            let start = label.take().unwrap_or_else(|| vec![" ".repeat(indent).into()]);
            self.lines.push(start.into_iter().chain([line.into()]).collect());
        }
    }

    fn log(&mut self, context: &Context, name: &str) -> Result<()> {
        let (lines, is_cut) = excerpt::log(context, name, MOST_BYTES as u64)?;
        if is_cut {
            self.say(&format!("The start is in: depute log {name}"), DIM);
        }
        let zone = jiff::tz::TimeZone::system();
        for line in &lines {
            let Some((label, said)) = log::describe(line) else { continue };
            let style = match label {
                "error" | "failed" | "denied" => BAD,
                "asks" | "warning" => NOTABLE,
                "ok" => GOOD,
                "tool" | "note" => DIM,
                _ => ACTIVE,
            };
            let time = Span::styled(zone.to_datetime(line.at).strftime("%H:%M:%S ").to_string(), DIM);
            self.labelled(vec![time, Span::styled(format!("{label:<8}"), style)], &said);
        }
        Ok(())
    }

    fn answer(&mut self, mut record: Record) {
        record.cut_answer(MOST_BYTES);
        record.answer.iter().for_each(|answer| self.say(answer.trim_end(), PLAIN));
        if let Some(file) = record.answer_file.filter(|_| record.answer_truncated) {
            self.say(&format!("The rest is in {}", file.display()), DIM);
        }
    }

    fn diff(&mut self, context: &Context, name: &str) -> Result<()> {
        for patch in excerpt::patches(context, name, MOST_BYTES)? {
            if patch.name != name {
                self.say(&format!("run {}", patch.name), NOTABLE);
            }
            for (mark, line) in &patch.lines {
                let style = match mark {
                    Mark::File => BOLD,
                    Mark::Hunk => DIM,
                    Mark::Added => GOOD,
                    Mark::Removed => BAD,
                    Mark::Same => PLAIN,
                };
                self.say(line, style);
            }
            if patch.is_cut {
                self.say(&format!("The rest is in: depute diff {}", patch.name), DIM);
            }
        }
        Ok(())
    }

    fn findings(&mut self, record: &Record) {
        let label =
            |word: &dyn std::fmt::Display, style| vec![Span::styled(format!("{:<15}", word.to_string()), style)];
        if let Some(review) = &record.review {
            let style = if review.gate == Some(Gate::Pass) { GOOD } else { BAD };
            self.labelled(label(&review.verdict, style.bold()), &review.summary);
            for finding in &review.findings {
                let style = if finding.severity == Severity::Critical { BAD } else { NOTABLE };
                let fix = finding.fix.as_ref().map_or(String::new(), |fix| format!("\nfix: {fix}"));
                let said = format!("{} {}{fix}", finding.place().unwrap_or_default(), finding.issue);
                self.labelled(label(&finding.severity, style), said.trim());
            }
        }
        record.warnings.iter().for_each(|warning| self.labelled(label(&"warning", NOTABLE), warning));
        if let Some(verify) = &record.verify {
            let style = match verify.status {
                VerifyStatus::Pass => GOOD,
                VerifyStatus::Skipped => DIM,
                VerifyStatus::Fail | VerifyStatus::Error => BAD,
            };
            let command = text::head(&verify.command, 1000);
            self.labelled(label(&format!("verify {}", verify.status), style.bold()), command);
            verify.output_file.iter().for_each(|file| self.say(&files::tail(file, 8000), PLAIN));
        }
    }
}
