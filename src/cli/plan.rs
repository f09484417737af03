//! `plan run` and `plan check`.

use std::path::PathBuf;

use clap::Subcommand;

use super::output::{BOLD, DIM, Output, styled, table};
use super::start;
use crate::model::{Result, text};
use crate::ops::Context;
use crate::ops::plan::{self, Node, Outline, Source};

/// `plan run` draws a plan of up to this many nodes.
const MOST_DRAWN: usize = 30;
const DEEPEST_DRAWN: usize = 12;

#[derive(Subcommand)]
pub enum Plan {
    /// Run a plan, or what has changed in it since it last ran
    Run {
        /// A TOML or JSON file
        file: PathBuf,
        /// Print the plan's name, and do not wait
        #[arg(long)]
        detach: bool,
        /// Also repeat the unchanged nodes that failed
        #[arg(long)]
        replace_failed: bool,
    },
    /// Draw a plan and report its mistakes, at no cost
    Check {
        /// A TOML or JSON file
        file: PathBuf,
    },
}

impl Plan {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let (Self::Run { file, .. } | Self::Check { file }) = &self;
        let source = Source::file(context, file)?;
        let Self::Run { detach, replace_failed, .. } = self else {
            let outline = plan::check(context, &source);
            let refusal = outline.remarks.refuse(&source.label());
            if refusal.is_ok() || out.json {
                out.show(&outline, || draw(&outline, usize::MAX));
            }
            remark(out, &outline, &source);
            return if out.json { Ok(if refusal.is_ok() { 0 } else { 2 }) } else { refusal.map(|()| 0) };
        };
        let signals = start::catch_interrupts()?;
        let launched = plan::run(context, &source, replace_failed)?;
        out.tell(draw(&launched.outline, MOST_DRAWN));
        remark(out, &launched.outline, &source);
        super::group::follow(context, out, &launched.record, (!detach).then_some(&signals))
    }
}

fn remark(out: &Output, outline: &Outline, source: &Source) {
    for note in outline.remarks.notes.iter().take(MOST_DRAWN) {
        out.tell(format!("{} {}", styled(DIM, "note:"), text::printable(&note.at(&source.label()))));
    }
    outline.warnings.iter().take(MOST_DRAWN).for_each(|warning| out.warn(warning));
}

fn draw(outline: &Outline, most: usize) -> String {
    let Outline { name, nodes, billing, withheld, .. } = outline;
    let kept = nodes.iter().filter(|node| node.kept).count();
    let kept = if kept == 0 { String::new() } else { format!(", {kept} of them unchanged") };
    let shared = caps(outline.tree_budget_usd, outline.tree_max_tokens);
    let facts = [
        ("ledger", if shared.is_empty() { "no cap for the whole plan".to_owned() } else { shared.join(", ") }),
        ("billed to", Vec::from_iter(billing.clone()).join("; ")),
        ("withheld", text::some_of(&Vec::from_iter(withheld), 12)),
        ("merged on", outline.branch.clone().unwrap_or_default()),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let facts: String =
        facts.map(|(label, value)| format!("\n  {DIM}{label:<10}{DIM:#}{}", text::printable(value))).collect();
    let head = format!("{}: {}{kept}{facts}", styled(BOLD, name), text::count(nodes.len(), "node"));
    if nodes.len() > most {
        return head;
    }
    let rows = nodes.iter().zip(branches(nodes)).map(|(node, branch)| row(node, &branch));
    format!("{head}\n\n{}", table(&["NODE", "AFTER", "PROFILE", "ACCESS", "CAPS", "VERIFY"], rows))
}

/// The lines of the tree in front of each node.
fn branches(nodes: &[Node]) -> Vec<String> {
    // From the bottom up: at which depths a later sibling is still to come.
    let mut open: Vec<bool> = Vec::new();
    let mut branch = |node: &Node| {
        let depth = node.depth.min(DEEPEST_DRAWN);
        open.resize(depth, false);
        let Some((has_sibling, above)) = open.split_last_mut() else { return String::new() };
        let own = if std::mem::replace(has_sibling, true) { "├ " } else { "└ " };
        above.iter().map(|open| if *open { "│ " } else { "  " }).chain([own]).collect()
    };
    let mut branches: Vec<String> = nodes.iter().rev().map(&mut branch).collect();
    branches.reverse();
    branches
}

fn caps(usd: Option<f64>, tokens: Option<u64>) -> Vec<String> {
    usd.map(text::dollars).into_iter().chain(tokens.map(|cap| format!("{cap} tokens"))).collect()
}

fn row(node: &Node, branch: &str) -> [String; 6] {
    let mut caps = caps(node.limits.budget_usd, node.limits.max_tokens);
    caps.extend(node.limits.max_turns.map(|cap| text::count(cap as usize, "response")));
    caps.extend(node.timeout.map(|span| format!("{span} a turn")));
    let model = node.model.as_ref().map_or(String::new(), |model| format!(" ({model})"));
    [
        format!("{branch}{}{}", node.name, if node.kept { styled(DIM, " (unchanged)") } else { String::new() }),
        text::some_of(&node.after, 4),
        text::one_line(&format!("{}{model}", node.profile), 50),
        format!("{}{}", node.access, if node.branch.is_some() { ", checkout" } else { "" }),
        caps.join(", "),
        text::one_line(node.verify.as_deref().unwrap_or_default(), 30),
    ]
}
