//! Starting a reviewer. It is an ordinary run, whose own supervisor computes `record.review`.
//!
//! A finished reviewer always has a `review`. It is `ok` exactly on PASS; a FAIL ends it as class `review`.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::start::start_furnished;
use crate::git::{Diff, Repo};
use crate::model::{Assignment, Because, Env, Error, Progress, Record, Result, Run, Spec, new_token, text};
use crate::os::files;
use crate::review::prompt::Prompt;
use crate::review::{Material, Terms, Work, rules, verdict};
use crate::store::{Filter, RunDir, Store};

/// Makes a review of a run from `launch::resolve_reviewer` or `judge_of`, and starts it.
pub fn start(store: &Store, mut run: Run, material: &Material, terms: &Terms, env: &Env) -> Result<Record> {
    let top = project_top(material, &run.spec.cwd, env)?;
    let inputs = store.dir(run.name()).inputs();
    let prompt = Prompt::new(material, terms, &top, &inputs)?;
    let judged = run.record.parent.as_ref().filter(|_| material.work.is_some());
    run.spec.review = Some(Assignment {
        stages: terms.stages()?,
        scope: material.scope.to_owned(),
        inputs: inputs.clone(),
        content: material.diff.map(Diff::id),
        key: key(&run.spec, material, terms, &top)?,
        judged_turn: judged.map(|judged| store.get(judged)).transpose()?.map(|judged| judged.record.turn),
    });
    run.spec.schema = Some(verdict::schema());
    let furnish = |_: &RunDir| {
        let made = files::create_private_dir(&inputs);
        let write = |(name, content): &(&str, Vec<u8>)| fs::write(inputs.join(name), content);
        made.and_then(|()| prompt.inputs.iter().try_for_each(write)).or_fail("cannot write the reviewer's input")
    };
    Ok(start_furnished(store, vec![(run, prompt.text.clone())], env, furnish)?.remove(0))
}

/// Has `judged`, a run or a group, reviewed in `workdir` by a reviewer from `launch::resolve_judge`. A judge that
/// has seen just this material is returned instead, if it is still at work or gave a verdict.
pub fn judge(
    store: &Store,
    judged: &Run,
    reviewer: &Spec,
    workdir: &Path,
    material: &Material,
    terms: &Terms,
    env: &Env,
) -> Result<Record> {
    let key = key(reviewer, material, terms, &project_top(material, workdir, env)?)?;
    if let Some(record) = find(store, judged, &key)? {
        store.write(|| super::verdict::hand_over(store, &record, judged.record.turn))?;
        return Ok(record);
    }
    let run = judge_of(store, judged, reviewer, workdir, None)?;
    // Another caller may have taken the name, for the same judge.
    start(store, run, material, terms, env).or_else(|error| find(store, judged, &key)?.ok_or(error))
}

/// A reviewer that has `judged` as its parent and joins its ledgers.
pub fn judge_of(store: &Store, judged: &Run, reviewer: &Spec, workdir: &Path, name: Option<&str>) -> Result<Run> {
    let stem = format!("{}-judge", text::head(judged.name(), 88));
    let mut names = std::iter::once(stem.clone()).chain((2..).map(|round| format!("{stem}{round}")));
    let name = name.map(String::from).or_else(|| names.find(|name| !store.dir(name).path().exists())).unwrap_or(stem);
    let mut spec = Spec { token: new_token(), cwd: workdir.to_owned(), nesting: 0, ..reviewer.clone() };
    spec.lead = Some(judged.record.engine);
    spec.ancestors = judged.spec.ancestors.iter().chain([&judged.record.name]).cloned().collect();
    // A ledger that the reviewer opens goes by its name.
    let old_name = spec.options.name.replace(name.clone());
    let own = spec.ledgers.iter().filter(|id| !judged.spec.ledgers.contains(id));
    let own = own.map(|id| if Some(id) == old_name.as_ref() { &name } else { id });
    spec.ledgers = judged.spec.ledgers.iter().chain(own).cloned().collect();
    spec.capped_in_dollars |= has_dollar_ledger(store, judged)?;
    let record = Record::new(&name, &spec, &judged.record.owner, &format!("Judge {}", judged.name()), Timestamp::now());
    Ok(Run { record, spec, progress: Progress::default() })
}

pub fn has_dollar_ledger(store: &Store, run: &Run) -> Result<bool> {
    let ledgers = run.spec.ledgers.iter().map(|id| store.ledger(id)).collect::<Result<Vec<_>>>()?;
    Ok(ledgers.iter().flatten().any(|ledger| ledger.budget_usd.is_some()))
}

/// Shows `use_it` what a judge of this run sees. The run's record must have its answer.
pub fn with_material<T>(
    store: &Store,
    judged: &Run,
    diff: Option<&Diff>,
    use_it: impl FnOnce(Material) -> Result<T>,
) -> Result<T> {
    let Run { record, spec, .. } = judged;
    let brief = fs::read_to_string(store.dir(&record.name).brief()).or_fail("cannot read the run's task")?;
    let answer = record.answer.as_deref().unwrap_or_default();
    let work = Some(Work { brief: &brief, answer, verify: record.verify.as_ref() });
    let scope = format!("the work of {}", record.name);
    // The rules are the caller's, and not those in the author's checkout.
    use_it(Material { scope: &scope, diff, work, project: Some(&spec.cwd), ..Material::default() })
}

fn find(store: &Store, judged: &Run, key: &str) -> Result<Option<Record>> {
    for record in store.records(Filter { parent: Some(judged.name()), ..Filter::default() })?.iter().rev() {
        let Some(Run { spec, progress, .. }) = store.find(&record.name)? else { continue };
        // One that was sent a message has seen more than this.
        if spec.review.is_some_and(|assignment| assignment.key == key) && progress.accepted.is_empty() {
            let record = super::observe(store, &record.name)?;
            if !record.is_finished() || record.review.as_ref().is_some_and(|review| review.gate.is_some()) {
                return Ok(Some(record));
            }
        }
    }
    Ok(None)
}

fn project_top(material: &Material, workdir: &Path, env: &Env) -> Result<PathBuf> {
    let project = material.project.filter(|dir| dir.is_dir()).unwrap_or(workdir);
    Ok(Repo::discover(project, env)?.map_or(project.to_owned(), |repo| repo.top))
}

fn key(Spec { agent, options, .. }: &Spec, material: &Material, terms: &Terms, top: &Path) -> Result<String> {
    let work = material.work.map(|work| (work.brief, work.answer, work.verify.map(|verify| verify.status)));
    let seen = (material.diff.map(Diff::id), material.context, work, rules::section(top), terms.stages()?, &terms.lang);
    let all = json!([agent.profile, agent.model, agent.effort, agent.args, options.system_prompt, seen]);
    let digest = Sha256::digest(serde_json::to_vec(&all).map_err(Error::bug)?);
    Ok(format!("{digest:x}"))
}
