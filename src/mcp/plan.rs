//! `run_plan`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::call::{Args, Call, plain_file};
use super::start::Begun;
use super::view;
use crate::model::{Error, Result};
use crate::ops::Context;
use crate::ops::plan::{self, Node, Source};

pub fn run(call: &Call, mut args: Args) -> Result<Begun> {
    let source = source(&call.context, &mut args)?;
    let plan::Launched { record, outline } = plan::run(&call.context, &source, args.flag("replace_failed")?)?;
    let unchanged = Some(outline.nodes.iter().filter(|node| node.kept).count()).filter(|count| *count > 0);
    Ok((record, json!({"billed_to": Vec::from_iter(outline.billing).join("; "), "unchanged": unchanged})))
}

pub fn check(call: &Call, mut args: Args) -> Result<Value> {
    let source = source(&call.context, &mut args)?;
    let outline = plan::check(&call.context, &source);
    outline.remarks.refuse(&source.label())?;
    let node = |Node { run, after, profile, access, branch, .. }: &Node| {
        view::compact(json!({"session": run, "after": after, "profile": profile, "access": access, "branch": branch}))
    };
    let notes = outline.remarks.notes.iter().map(|note| note.at(&source.label()));
    Ok(view::compact(json!({
        "nodes": outline.nodes.iter().map(node).collect::<Vec<_>>(),
        "tree_budget_usd": outline.tree_budget_usd,
        "tree_max_tokens": outline.tree_max_tokens,
        "billed_to": outline.billing,
        "warnings": notes.chain(outline.warnings.iter().cloned()).collect::<Vec<_>>(),
    })))
}

fn source(context: &Context, args: &mut Args) -> Result<Source> {
    match (args.optional::<Value>("plan")?, args.optional::<PathBuf>("file")?) {
        (Some(Value::String(text)), None) => Ok(Source::inline(context, text)),
        // With a key to a line, a mistake's line tells them apart.
        (Some(plan), None) => Ok(Source::inline(context, format!("{plan:#}"))),
        (None, Some(file)) => Source::file(context, &plain_file(context, "file", &file)?),
        _ => Err(Error::refused("give either `plan` or `file`")),
    }
}
