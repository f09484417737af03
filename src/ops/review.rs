//! Starting a review. Both verbs return the reviewer's own run; once that has finished, its record has the `review`.

use std::path::Path;

use super::start::{Started, start_by};
use super::work::Work;
use super::{Context, diff};
use crate::git::{Diff, Repo, Workspace};
use crate::launch;
use crate::model::{Error, Result, Run, RunOptions, text};
use crate::review::Material;
pub use crate::review::Terms;
use crate::store::load_answer;
use crate::supervisor::{self, reviewer};

#[derive(Clone, Debug, Default)]
pub struct Review {
    /// What the change is for and what to look at; with `no_diff`, what to review.
    pub context: Option<String>,
    /// A ref that the current branch left, or a range. Without it, the uncommitted change.
    pub diff: Option<String>,
    pub no_diff: bool,
    pub terms: Terms,
    pub options: RunOptions,
}

#[derive(Clone, Debug, Default)]
pub struct Judge {
    /// Without it, an installed engine other than the author.
    pub profile: Option<String>,
    pub terms: Terms,
    pub options: RunOptions,
}

/// Has the caller's change reviewed.
pub fn review(context: &Context, profile: &str, review: &Review) -> Result<Started> {
    let request = review.context.as_deref().filter(|text| !text.trim().is_empty());
    request.map_or(Ok(()), launch::check_prompt)?;
    review.terms.stages()?;
    let scope = match (&review.diff, review.no_diff) {
        (Some(_), true) => return Err(Error::refused("--diff and --no-diff were both given").hint("keep one")),
        (None, true) if request.is_none() => {
            let error = Error::refused("there is nothing to review: --no-diff needs a context");
            return Err(error.hint("name the plan or the files in it"));
        }
        (None, true) => "what the request names".to_owned(),
        (Some(range), _) if range.contains("..") => format!("the change {range}"),
        (Some(start), _) => format!("the change since {start}"),
        (None, false) => "the uncommitted change".to_owned(),
    };
    let task = request.map_or(format!("Review {scope}"), String::from);
    let run = launch::resolve_reviewer(context, profile, &review.options, &task)?;
    let diff = (!review.no_diff).then(|| callers_diff(context, &run, review.diff.as_deref(), &scope)).transpose()?;
    let material = Material {
        scope: &scope,
        context: request.unwrap_or_default(),
        diff: diff.as_ref(),
        elsewhere: review.diff.as_ref().is_some_and(|range| range.contains("..")),
        ..Material::default()
    };
    start_by(context, run, |run| reviewer::start(&context.store, run, &material, &review.terms, &context.env))
}

fn callers_diff(context: &Context, run: &Run, against: Option<&str>, scope: &str) -> Result<Diff> {
    let repo = Repo::require(&run.spec.cwd, &context.env, "reviewing a change");
    let repo = repo.map_err(|error| error.hint("--no-diff, with a context that names the files"))?;
    let mut diff = Diff::of_caller(&repo, against, &context.env)?;
    if let Some(dir) = &run.spec.options.out_dir {
        diff = diff.without_new(|file| supervisor::is_out_file(dir, &repo.top.join(file)))?;
    }
    if diff.is_empty() {
        let error = Error::refused(format!("there is nothing to review: {} is empty", text::one_line(scope, 200)));
        return Err(error.hint("--diff REF for committed work, or --no-diff for a plan or files"));
    }
    Ok(diff)
}

/// Has a finished run's work reviewed. The judge that it returns may be an earlier one, of the same content.
pub fn judge(context: &Context, name: &str, judge: &Judge) -> Result<Started> {
    let (store, env, Judge { terms, options, .. }) = (&context.store, &context.env, judge);
    context.authority.check_control(store, name)?;
    let work = finished_work(context, name)?;
    let judged = &work.run;
    if judged.spec.review.is_some() {
        let error = Error::refused(format!("`{name}` is a review, and its verdict is its own"));
        return Err(error.hint("review the work again with another profile"));
    }
    if options.cwd.is_some() {
        return Err(Error::refused("a judge works where the judged run did").hint("leave out --cwd"));
    }
    let is_in_git = Repo::discover(&judged.spec.cwd, env).is_ok_and(|repo| repo.is_some());
    let diff = if is_in_git || judged.record.branch.is_some() { diff::of(context, &work)? } else { None };
    if diff.as_ref().is_none_or(Diff::is_empty) && judged.record.answer.is_none() {
        let error = format!("there is nothing to review: `{}` changed nothing and gave no answer", work.name());
        return Err(Error::refused(error).hint(format!("depute log {}", work.name())));
    }
    let workdir: &Path = if judged.record.workdir.is_dir() { &judged.record.workdir } else { &judged.spec.cwd };
    let profile = launch::judge_profile(context, judge.profile.as_deref(), judged.record.engine)?;
    let run =
        launch::resolve_reviewer(context, &profile, &RunOptions { cwd: Some(workdir.into()), ..options.clone() }, "")?;
    launch::check_can_join(context, &run.spec, &judged.spec.ledgers, reviewer::has_dollar_ledger(store, judged)?)?;
    let elsewhere = judged.record.branch.is_some() && !Workspace::has_checkout(work.dir.path());
    // These ask for something that only a new run can give.
    let is_own = options.name.is_some() || options.out_dir.is_some() || options.on_finish.is_some();
    reviewer::with_material(store, judged, diff.as_ref(), |material| {
        let material = Material { elsewhere, ..material };
        start_by(context, run, |Run { spec, .. }| {
            if !is_own {
                return reviewer::judge(store, judged, &spec, &spec.cwd, &material, terms, env);
            }
            let run = reviewer::judge_of(store, judged, &spec, &spec.cwd, options.name.as_deref())?;
            reviewer::start(store, run, &material, terms, env)
        })
    })
}

/// The one piece of work that the name stands for, with its answer.
fn finished_work(context: &Context, name: &str) -> Result<Work> {
    let named = Work::get(context, name)?;
    named.run.record.check_finished()?;
    let Ok([mut work]) = <[Work; 1]>::try_from(named.expand(context)?) else {
        let error = Error::refused(format!("`{name}` is a group with no winner"));
        return Err(error.hint(format!("judge one member: depute list --group {name}")));
    };
    load_answer(&mut work.run.record);
    Ok(work)
}
