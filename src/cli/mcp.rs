//! `mcp` and `install`.

use std::path::PathBuf;

use clap::Args;

use super::output::{Output, table};
use crate::launch::ServerLimits;
use crate::model::{EngineKind, Result, text};
use crate::ops::Context;
use crate::ops::install::{self, Action, Edit};

pub fn serve(limits: &ServerLimits, context: &Context) -> Result<u8> {
    let mut context = context.clone();
    context.authority = context.authority.narrowed(limits, &context)?;
    crate::mcp::serve(context).map(|()| 0)
}

#[derive(Args)]
pub struct Install {
    /// claude, codex, opencode or gemini (default: each that is installed)
    #[arg(ignore_case = true, hide_possible_values = true)]
    engines: Vec<EngineKind>,
    /// Let the engines call depute's tools without asking, as an unattended lead must
    #[arg(long)]
    trust: bool,
    /// Take out what `install` put in
    #[arg(long, conflicts_with_all = ["trust", "ServerLimits"])]
    remove: bool,
    /// Say which files would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    limits: ServerLimits,
}

impl Install {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let Self { engines, trust, remove, dry_run, limits } = self;
        // A server that refuses its flags fails where nobody sees it.
        context.authority.narrowed(&limits, context)?;
        let roots: Vec<PathBuf> = limits.root.iter().map(|root| context.directory(root)).collect::<Result<_>>()?;
        let server_args = (limits.max_access.iter().map(|access| format!("--max-access={access}")))
            .chain(roots.iter().map(|root| format!("--root={}", root.display())))
            .chain(limits.include_profile.iter().map(|glob| format!("--include-profile={glob}")))
            .chain(limits.exclude_profile.iter().map(|glob| format!("--exclude-profile={glob}")))
            .collect();
        let edits = install::install(context, &install::Install { engines, server_args, trust, remove, dry_run })?;
        let row = |Edit { engine, path, action, .. }: &Edit| {
            let done = match (action, dry_run) {
                (Action::Unchanged, _) => "unchanged",
                (Action::Keep, _) => "kept your own",
                (Action::Create, false) => "created",
                (Action::Update, false) => "updated",
                (Action::Delete, false) => "deleted",
                (Action::Create, true) => "would create",
                (Action::Update, true) => "would update",
                (Action::Delete, true) => "would delete",
            };
            [engine.to_string(), done.to_owned(), text::one_line(&path.display().to_string(), 1000)]
        };
        out.show(&edits, || table(&[], edits.iter().map(row)));
        let is_changed = edits.iter().any(|edit| !matches!(edit.action, Action::Unchanged | Action::Keep));
        match (is_changed, dry_run || remove, trust) {
            (false, ..) => out.tell("nothing to change"),
            (_, true, _) => {}
            (_, _, true) => out.tell("start a new session of each engine to use it"),
            _ => out.tell("start a new session of each engine to use it; an unattended one needs --trust"),
        }
        Ok(0)
    }
}
