//! Resolving a reviewer: an ordinary run that is read-only, in place, and has no gate but its own verdict.

use std::path::Path;

use super::resolve::resolve_narrowed;
use super::{Context, check_caps, profiles};
use crate::model::{Access, EngineKind, Error, Result, Role, Run, RunOptions, Spec};

/// The options that a review refuses from its caller, and ignores in the defaults and in its profile.
pub const NOT_FOR_REVIEWS: &[&str] = &[
    "role",
    "access",
    "writable",
    "worktree",
    "base",
    "copy",
    "setup",
    "share_dir",
    "verify",
    "verify_timeout",
    "verify_fixups",
    "schema",
    "allow_paths",
    "judge",
    "after",
    "n",
    "engines",
    "race",
];

/// The run that `supervisor::reviewer` makes a review of. `task` is what `list` shows.
pub fn resolve_reviewer(context: &Context, profile: &str, asked: &RunOptions, task: &str) -> Result<Run> {
    let role = asked.role.filter(|role| *role != Role::Review);
    let access = asked.access.filter(|access| *access != Access::ReadOnly);
    let given = RunOptions { role, access, ..asked.clone() }.entries();
    if let Some(key) = NOT_FOR_REVIEWS.iter().find(|key| given.contains_key(**key)) {
        let error = format!("--{} does not apply to a review, which only reads what is there", key.replace('_', "-"));
        return Err(Error::refused(error).hint("leave it out"));
    }
    resolve_narrowed(context, profile, asked, task, |options| {
        let kept = options.entries().into_iter().filter(|(key, _)| !NOT_FOR_REVIEWS.contains(&key.as_str()));
        let kept = RunOptions::from_entries(kept).expect("options read back what they wrote");
        RunOptions { role: Some(Role::Review), ..kept }
    })
}

/// The profile that judges `author`'s work: with none, or `peer`, an installed engine other than the author.
pub fn judge_profile(context: &Context, typed: Option<&str>, author: EngineKind) -> Result<String> {
    match typed.filter(|typed| !typed.trim().eq_ignore_ascii_case("peer")) {
        Some(typed) => Ok(typed.to_owned()),
        None => Ok(profiles::other_than(context, Some(author))?.0),
    }
}

/// What a supervisor later makes its judges from, with `supervisor::reviewer::judge`.
pub fn resolve_judge(context: &Context, profile: &str, author: EngineKind, cwd: &Path) -> Result<Spec> {
    let asked = RunOptions { cwd: Some(cwd.to_owned()), ..RunOptions::default() };
    let mut spec = resolve_reviewer(context, &judge_profile(context, Some(profile), author)?, &asked, "")?.spec;
    // Nobody is watching it, and the result that the caller waits for is the judged run's.
    let options = &mut spec.options;
    (options.ask, options.pane, options.on_finish, options.out_dir) = (None, None, None, None);
    Ok(spec)
}

/// Refuses a judge that could not be held to the ledgers of the run that it judges.
pub fn check_can_join(context: &Context, judge: &Spec, ledgers: &[String], in_dollars: bool) -> Result<()> {
    let mut agents = std::iter::once(&judge.agent).chain(&judge.fallback);
    agents.try_for_each(|agent| check_caps(agent, !ledgers.is_empty(), in_dollars, &judge.prices, &context.env))
}
