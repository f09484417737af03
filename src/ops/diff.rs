//! What a run has changed.

use serde::Serialize;

use super::Context;
use super::work::Work;
use crate::git::{Diff, DiffStyle};
use crate::model::{Changes, Error, Kind, Result};

pub struct RunDiff {
    pub name: String,
    /// None for a run that has not begun, or that could not change anything.
    pub diff: Option<Diff>,
}

#[derive(Debug, Serialize)]
pub struct Patch {
    pub name: String,
    pub changes: Changes,
    pub patch: String,
}

impl RunDiff {
    pub fn reversed(self) -> Self {
        Self { diff: self.diff.map(Diff::reversed), ..self }
    }

    pub fn patch(&self, style: DiffStyle) -> Result<Patch> {
        let mut patch = Vec::new();
        self.diff.iter().try_for_each(|diff| diff.write(style, &mut patch))?;
        let changes = self.diff.as_ref().map(Diff::changes).transpose()?.unwrap_or_default();
        Ok(Patch { name: self.name.clone(), changes, patch: String::from_utf8_lossy(&patch).into_owned() })
    }
}

/// One diff for a run; for a group, one for each run that it stands for.
pub fn diff(context: &Context, name: &str) -> Result<Vec<RunDiff>> {
    let all = Work::get(context, name)?.expand(context)?;
    all.iter().map(|work| Ok(RunDiff { name: work.name().to_owned(), diff: of(context, work)? })).collect()
}

pub(super) fn of(context: &Context, work: &Work) -> Result<Option<Diff>> {
    let (record, spec) = (&work.run.record, &work.run.spec);
    if record.kind == Kind::Run {
        let mut workspace = work.workspace(context)?;
        if workspace.repo().is_none() {
            let error = format!("`{}` worked outside a git repository, so its changes were not measured", record.name);
            return Err(Error::refused(error).hint(format!("depute log {}", record.name)));
        }
        if let Some(diff) = workspace.diff()? {
            return Ok(Some(diff));
        }
    }
    let Some(branch) = &record.branch else { return Ok(None) };
    let repo = work.destination(context)?;
    if record.changes.is_none() && work.tip(&repo, context).is_err() {
        return Ok(None);
    }
    let range = format!("{}...refs/heads/{branch}", spec.base.as_deref().unwrap_or("HEAD"));
    Diff::of_caller(&repo, Some(&range), &context.env).map(Some)
}
