//! What a run takes from the runs that it has waited for: its prompt's placeholders, and its base.

use serde_json::json;

use super::{Supervisor, observe};
use crate::git::{self, Integration, Repo};
use crate::model::{Error, Failure, FailureClass, Record, Result, Run, text};
use crate::os::files;

impl Supervisor {
    pub(super) fn take_from_upstream(&mut self) -> Result<(), Failure> {
        let taken = self.fill_prompt().and_then(|()| self.find_base());
        taken.map_err(|error| Failure::new(FailureClass::Dependency, error))
    }

    /// A group with no branch of its own stands for the member whose answer it gives.
    fn upstream(&self, name: &str) -> Result<Record> {
        let Run { record, progress, .. } = self.store.get(name)?;
        let member = progress.job.and_then(|job| job.stands_for).filter(|_| record.branch.is_none());
        observe(&self.store, member.as_deref().unwrap_or(name))
    }

    fn fill_prompt(&mut self) -> Result<()> {
        let Some(template) = &self.run.progress.node.template else { return Ok(()) };
        let filled = template.fill(self.run.name(), |name| self.upstream(name))?;
        for file in [self.dir.brief(), self.dir.turn(self.run.record.turn).prompt()] {
            // A file that a lost supervisor has filled in no longer starts with the template.
            let content = std::fs::read_to_string(&file).unwrap_or_default().replace("\r\n", "\n");
            if let Some(rest) = content.trim_start().strip_prefix(template.text.replace("\r\n", "\n").trim()) {
                files::write_durable(&file, format!("{}{rest}", filled.trim()).as_bytes())?;
            }
        }
        self.run.progress.node.template = None;
        Ok(())
    }

    fn find_base(&mut self) -> Result<()> {
        let branch_of = |name: &String| {
            let none = || Error::failed(format!("`{name}` has no branch to start from"));
            self.upstream(name)?.branch.map(|branch| format!("refs/heads/{branch}")).ok_or_else(none)
        };
        let branches = self.run.progress.node.base_of.iter().map(branch_of).collect::<Result<Vec<_>>>()?;
        let Some((first, others)) = branches.split_first() else { return Ok(()) };
        let repo = Repo::require(&self.run.spec.cwd, &self.env, "a checkout")?;
        match git::integrate(&repo, self.run.name(), first, others, &self.env)? {
            Integration::Merged { commit, .. } => self.run.spec.base = Some(commit),
            Integration::Conflict { branch, files } => {
                let files = text::some_of(&files, 10);
                return Err(Error::failed(format!("{branch} conflicts with the rest of its base, in {files}")));
            }
        }
        self.run.progress.node.base_of.clear();
        Ok(())
    }

    /// The parts of a track's report that are not taken on trust.
    pub(super) fn complete_report(&mut self) {
        let Record { name, changes, structured_output, .. } = &mut self.run.record;
        if let Some(report) = structured_output.as_mut().filter(|_| self.run.progress.node.is_track) {
            report["agent_id"] = json!(name);
            report["files_changed"] = json!(changes.as_ref().map_or(&[][..], |changes| &changes.files));
        }
    }
}
