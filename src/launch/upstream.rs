//! A caller's own task, whose prompt and base may come from the runs that it waits for.

use super::{Context, resolve};
use crate::model::template::{self, Template, Upstream};
use crate::model::{Error, Kind, Result, Run, RunOptions, text};

/// As `resolve`, for a prompt that the caller wrote.
pub fn resolve_task(context: &Context, profile: &str, asked: &RunOptions, prompt: &str) -> Result<Run> {
    if asked.after.is_empty() {
        let mut run = resolve(context, profile, asked, prompt)?;
        if let Some(typed) = template::first_reference(prompt) {
            run.record.warn(format!("{typed} stays as it is: placeholders are filled in only with --after"));
        }
        return Ok(run);
    }
    let is_awaited = |name: &str| asked.after.iter().any(|awaited| awaited.eq_ignore_ascii_case(name));
    let find = |name: &str| {
        let Run { record, spec, .. } = context.store.get(name)?;
        if !is_awaited(name) {
            return Err(Error::refused(format!("it does not wait for `{name}`")).hint("add it to --after"));
        }
        // What a group has is known only when it ends.
        let is_group = record.kind != Kind::Run;
        let (has_branch, has_schema) = (is_group || record.branch.is_some(), is_group || spec.schema.is_some());
        Ok(Upstream { run: record.name, has_branch, has_schema })
    };
    let mut asked = asked.clone();
    let base_of = take_upstream_base(&mut asked, |name| find(name).ok())?;
    let mut run = resolve(context, profile, &asked, prompt)?;
    run.progress.node.template = Template::bind(prompt, find).map_err(|mut errors| errors.remove(0))?;
    run.progress.node.base_of = base_of;
    Ok(run)
}

/// The upstream runs that `base` names, if it names any. Their branches are read once they have finished.
pub fn take_upstream_base(asked: &mut RunOptions, find: impl Fn(&str) -> Option<Upstream>) -> Result<Vec<String>> {
    let find = |typed: &str| {
        let name = typed.trim().trim_start_matches("refs/heads/").trim_end_matches("}}");
        find(["depute/", "agent-session/", "{{branch:"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name))
    };
    let found: Vec<_> = asked.base.iter().flat_map(|base| base.split(',')).map(|typed| (typed, find(typed))).collect();
    if found.iter().all(|(_, upstream)| upstream.is_none()) {
        return Ok(Vec::new());
    }
    let run = |(typed, upstream): (&str, Option<Upstream>)| {
        let refusal = |why| Error::refused(format!("`{}` cannot be its base: {why}", text::one_line(typed, 110)));
        match upstream {
            Some(Upstream { run, has_branch: true, .. }) => Ok(run),
            Some(_) => Err(refusal("that has no branch").hint("run that with worktree")),
            None => Err(refusal("it does not wait for that").hint("add it to after")),
        }
    };
    let runs = found.into_iter().map(run).collect::<Result<_>>()?;
    (asked.base, asked.worktree) = (None, Some(true));
    Ok(runs)
}
