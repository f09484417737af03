//! Keeping the branch `depute/NAME` in the parent in step with a run's checkout.

use std::path::Path;

use super::checkout::Checkout;
use super::command::{Git, both};
use super::repo::branch_ref;
use super::{Repo, branch_of};
use crate::model::Result;

impl Checkout {
    /// The branch keeps git from pruning the objects that the checkout borrows.
    pub fn start_branch(&self) -> Result<()> {
        let branch = branch_ref(&self.name);
        let created = self.parent.call(&["update-ref", "-m", "depute: start", &branch, &self.base, ""]).run();
        if created.is_err() && self.parent.find_commit(&branch)?.as_ref() == Some(&self.base) {
            Ok(())
        } else {
            created
        }
    }

    /// Takes in commits that the user has added to the branch since the last turn, and drops those taken off it.
    pub fn follow_branch(&mut self) -> Result<()> {
        let (tip, ours) = (self.parent.find_commit(&branch_ref(&self.name))?, self.published().to_owned());
        let Some(tip) = tip.filter(|tip| *tip != ours) else { return Ok(()) };
        let is_taken_back = self.git.is_ancestor(&tip, &ours).unwrap_or(false)
            && self.git.find_commit("HEAD")?.is_some_and(|head| head == ours);
        let follow: &[&str] = if is_taken_back {
            let (name, saved) = (branch_of(&self.name), self.parent.save_snapshot(&self.name, "dropped", &ours)?.name);
            self.warnings.push(format!("the commits that were taken off {name} are saved as {saved}"));
            &["reset", "-q", "--keep"]
        } else {
            &["merge", "-q", "--ff-only", "--no-autostash"]
        };
        if self.git.call(follow).args([&tip]).run().is_ok() {
            self.progress.published = Some(tip);
        }
        Ok(())
    }

    pub fn published(&self) -> &str {
        self.progress.published.as_deref().unwrap_or(&self.base)
    }

    pub fn publish(&mut self, head: &str) -> Result<()> {
        if head == self.published() {
            return Ok(());
        }
        let branch = branch_ref(&self.name);
        let (found, ()) =
            both(|| self.parent.branch_state(&branch), || self.git.send(&self.parent, &[head], &[self.start()]))?;
        let (parent, published) = (self.parent.clone(), self.published().to_owned());
        if self.move_branch(&parent, found, &published, head)? {
            self.progress.published = Some(head.to_owned());
        }
        Ok(())
    }

    /// Points the run's branch at `head`, unless it is checked out. Anyone else's commits on it are saved first.
    fn move_branch(
        &mut self,
        parent: &Git,
        found: Option<(String, Option<String>)>,
        ours: &str,
        head: &str,
    ) -> Result<bool> {
        let (name, (tip, checked_out)) = (branch_of(&self.name), found.unwrap_or_default());
        if tip == head {
            return Ok(true);
        }
        if let Some(place) = checked_out {
            self.warnings.push(format!("{name} was not moved to {head}, because it is checked out in {place}"));
            return Ok(false);
        }
        if !tip.is_empty() && tip != ours && !parent.is_ancestor(&tip, head)? {
            let saved = parent.save_snapshot(&self.name, "branch", &tip)?.name;
            self.warnings.push(format!("{name} had commits that the child's work lacks; they are saved as {saved}"));
        }
        parent.call(&["update-ref", "-m", "depute: turn", &branch_ref(&self.name), head, &tip]).run().map(|()| true)
    }

    /// The parent's submodule gets a branch of the same name, since the run's commits link to what is on it.
    pub fn publish_submodule(&mut self, module: &Path, git: &Git) -> Result<()> {
        let Some(source) = Repo::at(&self.repo.top.join(module)) else {
            if git.call(&["rev-list", "-1", "HEAD", "--not", "--remotes"]).text().is_ok_and(|own| !own.is_empty()) {
                let path = module.display();
                self.warnings
                    .push(format!("you have no submodule {path}, so its new commits are only in the checkout"));
            }
            return Ok(());
        };
        let (parent, first) = (self.parent.at(&source.top), git.given_ids());
        let Some(head) = git.find_commit("HEAD")?.filter(|head| !first.contains(head)) else { return Ok(()) };
        git.send(&parent, &[&head], &first.iter().map(String::as_str).collect::<Vec<_>>())?;
        self.move_branch(&parent, parent.branch_state(&branch_ref(&self.name))?, &head, &head).map(drop)
    }
}
