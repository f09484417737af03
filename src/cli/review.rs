//! `review` and `judge`, and findings for people.

use clap::{Arg, Args};

use super::output::{BAD, BOLD, DIM, GOOD, NOTABLE, Output, styled};
use super::render;
use super::start::{self, Prompt};
use crate::launch::NOT_FOR_REVIEWS;
use crate::model::{self, Finding, Gate, Result, RunOptions, text};
use crate::ops::review::{self, Terms};
use crate::ops::start::Started;
use crate::ops::{Context, wait};
use crate::review::markdown::SEVERITIES;

#[derive(Args)]
#[command(mut_args = for_a_review)]
pub struct Review {
    /// The reviewer: `peer`, an engine (claude, codex, opencode, gemini), or part of a profile's name
    profile: String,
    #[command(flatten)]
    context: Prompt,
    /// Also review the commits since your branch left REF; or just the range A..B
    #[arg(long, value_name = "REF")]
    diff: Option<String>,
    /// Review no change, but the plan or the files that the context names
    #[arg(long)]
    no_diff: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[command(mut_args = |arg| if arg.get_id() == "cwd" { arg.hide(true) } else { for_a_review(arg) })]
pub struct Judge {
    /// A finished run, or a group with a winner
    #[arg(value_name = "NAME")]
    run: String,
    /// The judge (default: an installed engine other than the author)
    #[arg(long, value_name = "PROFILE")]
    engine: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct Common {
    #[command(flatten)]
    terms: Terms,
    /// Print the reviewer's name, and do not wait
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    options: RunOptions,
}

fn for_a_review(arg: Arg) -> Arg {
    match arg.get_id().as_str() {
        "text" => arg.value_name("CONTEXT").help("What it is for and what to look at; `-` reads standard input"),
        id if NOT_FOR_REVIEWS.contains(&id) => arg.hide(true),
        _ => arg,
    }
}

impl Review {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let Common { terms, detach, options } = self.common;
        let (diff, no_diff) = (self.diff, self.no_diff);
        let request = review::Review { context: self.context.read(context)?, diff, no_diff, terms, options };
        follow(context, out, detach, || review::review(context, &self.profile, &request))
    }
}

impl Judge {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let Common { terms, detach, options } = self.common;
        let request = review::Judge { profile: self.engine, terms, options };
        follow(context, out, detach, || review::judge(context, &self.run, &request))
    }
}

fn follow(context: &Context, out: &Output, detach: bool, start: impl FnOnce() -> Result<Started>) -> Result<u8> {
    let signals = start::catch_interrupts()?;
    let started = start()?;
    let record = &started.record;
    if record.is_finished() {
        out.tell(format!("{} has already judged this content", styled(BOLD, &record.name)));
    } else {
        render::launch_summary(out, &started);
    }
    if detach {
        out.show(record, || record.name.clone());
        return Ok(0);
    }
    let finished = match record.is_finished() {
        true => wait::for_end(context, &record.name, None)?,
        false => start::attend(context, &record.name, &signals, out)?,
    };
    Ok(start::print_answer(out, finished, None, &record.warnings))
}

/// The findings by severity, then the summary and the gate.
pub fn findings(review: &model::Review) -> String {
    let mut parts = Vec::new();
    for (severity, title) in SEVERITIES {
        let items: String =
            review.findings.iter().filter(|it| it.severity == severity).map(|it| item(review, it)).collect();
        parts.extend((!items.is_empty()).then(|| styled(BOLD, title) + &items));
    }
    let gate = match review.gate {
        Some(Gate::Pass) => format!("{} (approve)", styled(GOOD.bold(), "PASS")),
        Some(Gate::Fail) => format!("{} ({})", styled(BAD.bold(), "FAIL"), review.verdict),
        None => format!("none ({})", styled(NOTABLE.bold(), "unreviewed")),
    };
    parts.extend((!review.summary.is_empty()).then(|| styled(BOLD, "Summary") + &indented(&review.summary, "  ")));
    parts.push(format!("Gate: {gate}"));
    parts.join("\n\n")
}

fn item(review: &model::Review, finding: &Finding) -> String {
    let style = if review.blocks(finding) { BAD } else { DIM };
    let head = [
        Some(finding.place().map_or("(no file)".to_owned(), |place| text::one_line(&place, 300))),
        (finding.citation_found == Some(false)).then(|| styled(NOTABLE, "(no such file or line)")),
        finding.fix_before.as_ref().map(|stage| styled(style, format!("[fix before {stage}]"))),
    ];
    let fix = finding.fix.as_ref().map_or(String::new(), |fix| indented(&format!("Fix: {fix}"), "    "));
    format!("\n  {}{}{fix}", head.into_iter().flatten().collect::<Vec<_>>().join(" "), indented(&finding.issue, "    "))
}

/// No line of a reviewer's can pass for one of depute's.
fn indented(said: &str, indent: &str) -> String {
    text::printable(said).lines().map(|line| format!("\n{indent}{line}")).collect()
}
