//! What an answer must pass to be `ok`: evidence, then schema, scope, verify and review.

use super::policy::Setback;
use super::prepare::Script;
use super::{Supervisor, prompts, sandbox, structured};
use crate::git::Evidence;
use crate::model::{Access, Event, Failure, FailureClass, Phase, Result, Verify, text};
use crate::os::files;

impl Supervisor {
    pub(super) fn pass_gates(&mut self) -> Result<(), Setback> {
        let evidence = self.measure();
        let evidence = self.or_stop(evidence)?;
        self.check_denial(evidence.as_ref())?;
        self.gate(Self::check_schema)?;
        self.gate(|this| evidence.as_ref().map_or(Ok(None), |it| this.check_scope(&it.changes.files)))?;
        let mut rewritten = Vec::new();
        self.gate(|this| this.verify(evidence.as_ref(), &mut rewritten))?;
        // What the command did to tracked files lands with the rest.
        if !rewritten.is_empty() {
            self.gate(|this| this.check_scope(&rewritten))?;
        }
        self.gate(Self::check_verdict)?;
        self.gate(Self::judge)
    }

    /// Runs and logs a gate, which returns its class if it applied and passed.
    fn gate(&mut self, check: impl FnOnce(&mut Self) -> Result<Option<FailureClass>, Setback>) -> Result<(), Setback> {
        let checked = check(self);
        let (class, detail) = match &checked {
            Ok(class) => (*class, String::new()),
            Err(Setback { failure, .. }) => (Some(failure.class), failure.reason.clone()),
        };
        if let Some(class) = class.filter(|_| self.stop.is_none()) {
            self.log(Event::Gate { gate: class.to_string(), passed: checked.is_ok(), detail });
        }
        checked.map(drop)
    }

    /// Records what the run has changed. None outside a repository, and where it can change nothing.
    pub(super) fn measure(&mut self) -> Result<Option<Evidence>> {
        let Some(place) = self.place.as_mut().filter(|place| place.measured) else { return Ok(None) };
        place.stale = false;
        let evidence = place.workspace.measure();
        place.workspace.take_warnings().iter().for_each(|warning| self.run.record.warn(warning));
        let evidence = evidence?;
        self.run.record.changes = evidence.as_ref().map(|evidence| evidence.changes.clone());
        Ok(evidence)
    }

    fn check_denial(&self, evidence: Option<&Evidence>) -> Result<(), Failure> {
        let changed = evidence.map_or(self.run.progress.has_edited, |evidence| !evidence.changes.files.is_empty());
        match &self.run.progress.denied_edit {
            Some(what) if !changed => Err(Failure::new(
                FailureClass::Denied,
                format!("it changed nothing, and was not allowed to write {what}"),
            )),
            _ => Ok(()),
        }
    }

    fn check_schema(&mut self) -> Result<Option<FailureClass>, Setback> {
        let Some(schema) = &self.run.spec.schema else { return Ok(None) };
        let value = structured::read(schema, self.run.record.answer.as_deref().unwrap_or_default());
        self.run.record.structured_output = Some(value.map_err(|problems| Setback {
            failure: Failure::new(FailureClass::Schema, format!("the answer does not match the schema: {problems}")),
            fix: Some(prompts::schema_fixup(schema, &problems)),
        })?);
        self.complete_report();
        Ok(Some(FailureClass::Schema))
    }

    fn check_scope(&mut self, changed: &[String]) -> Result<Option<FailureClass>, Setback> {
        let reads_only = self.run.spec.access == Access::ReadOnly;
        let allowed = self.run.spec.options.allowed_paths();
        let allowed = self.or_stop(allowed)?;
        if !reads_only && allowed.is_empty() {
            return Ok(None);
        }
        let outside: Vec<&String> = changed.iter().filter(|file| reads_only || !allowed.is_match(file)).collect();
        if outside.is_empty() {
            return Ok(Some(FailureClass::Scope));
        }
        let rule = if reads_only { "though it is read-only" } else { "outside --allow-paths" };
        Err(Failure::new(FailureClass::Scope, format!("it changed {}, {rule}", text::some_of(&outside, 10))).into())
    }

    /// Leaves in `changed` the measured files that the command changed.
    fn verify(
        &mut self,
        evidence: Option<&Evidence>,
        changed: &mut Vec<String>,
    ) -> Result<Option<FailureClass>, Setback> {
        let Some(command) = self.run.spec.options.verify.clone() else { return Ok(None) };
        let (log, limit) = (self.dir.turn(self.run.record.turn).verify_log(), self.run.spec.options.verify_timeout());
        self.run.record.phase = Some(Phase::Verify);
        let exit = self.run_script(Script::Verify, &command, limit, &log)?;
        let mut tree = evidence.filter(|evidence| evidence.is_whole).map(|evidence| evidence.tree.clone());
        if let (Some(place), Some(evidence)) = (&mut self.place, evidence) {
            let found = place.workspace.verified(evidence);
            *changed = self.or_stop(found)?;
            if !changed.is_empty() {
                self.run.record.warn(format!("files changed while --verify ran: {}", text::some_of(changed, 5)));
                // What it passed on is no longer known, so `collect` will verify again.
                tree = None;
            }
        }
        let output = files::tail(&log, 4000);
        let status = sandbox::verify_status(exit);
        self.run.record.verify = Some(Verify { status, command: command.clone(), output_file: Some(log), tree });
        let shown = text::one_line(&command, 200);
        let (reason, fix) = match exit {
            Some(exit) if exit.success() => return Ok(Some(FailureClass::Verify)),
            Some(exit) => {
                let said = if output.is_empty() { String::new() } else { format!(": {}", text::tail(&output, 300)) };
                (format!("`{shown}` ended with {exit}{said}"), Some(prompts::verify_fixup(&command, &output)))
            }
            None => (format!("`{shown}` passed --verify-timeout"), None),
        };
        Err(Setback { failure: Failure::new(FailureClass::Verify, reason), fix })
    }
}
