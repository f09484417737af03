//! Between turns a checkout learns what has happened in the parent, so that "merge main" means today's main.

use std::collections::HashMap;
use std::io::Write;

use super::checkout::Checkout;
use super::clone::{GIVEN_REFS, PRIVATE_REFS};
use super::command::both;
use super::repo::branch_ref;
use crate::model::{Because, Result};
use crate::os::files;

impl Checkout {
    /// Moves each ref that the child has left alone to where the parent now has it.
    pub fn follow_refs(&mut self) -> Result<()> {
        // A symbolic ref follows by itself, and the branch that is checked out must not move under its files.
        let list = ["for-each-ref", "--format=%(objectname)%(if)%(symref)%(then)*%(end) %(refname)"];
        let own = ["for-each-ref", "--format=%(objectname)%(if)%(worktreepath)%(then)*%(end) %(refname)"];
        let (parents, own) = both(|| self.parent.call(&list).text(), || self.git.call(&own).text())?;
        let first = self.git.given_refs();
        let (own, given, branch) = (by_name(&own), by_name(&first), branch_ref(&self.name));
        let (mut updates, mut noted) = (String::new(), String::new());
        for (name, id) in by_name(&parents) {
            let is_private = name == branch || PRIVATE_REFS.iter().any(|private| name.starts_with(private));
            if !is_private && !id.ends_with('*') && own.get(name) == given.get(name) && own.get(name) != Some(&id) {
                updates += &format!("update {name} {id}\n");
                noted += &format!("{id} {name}\n");
            }
        }
        // It fails if a name clashes with one of the child's, which then keeps its view.
        if !updates.is_empty() && self.git.call(&["update-ref", "--no-deref", "--stdin"]).input(updates).run().is_ok() {
            let file = self.git.top.join(".git").join(GIVEN_REFS);
            files::append(&file)?
                .write_all(noted.as_bytes())
                .or_fail(format_args!("cannot write {}", file.display()))?;
        }
        self.progress.upstream = self.parent.find_commit("HEAD")?;
        Ok(())
    }

    /// What the child's change is measured from: the base, or the latest of the caller's commits that it has taken in.
    pub fn start(&self) -> &str {
        self.progress.rebased.as_deref().unwrap_or(&self.base)
    }

    /// Notices that `head` has merged, or was rebased on, the caller's newer commits, which are not the child's work.
    pub fn follow_rebase(&mut self, head: &str) -> Result<()> {
        let Some(upstream) = self.progress.upstream.as_deref().filter(|id| *id != self.start()) else { return Ok(()) };
        // The caller may have dropped and pruned that commit since.
        if let Ok(Some(fork)) = self.git.call(&["merge-base", upstream, head]).answer()
            && !self.git.is_ancestor(&fork, self.published())?
            && self.git.is_ancestor(self.start(), &fork)?
        {
            self.progress.rebased = Some(fork);
        }
        Ok(())
    }
}

/// Of lines that read `ID NAME`, the last for each name.
fn by_name(listed: &str) -> HashMap<&str, &str> {
    listed.lines().filter_map(|line| line.split_once(' ')).map(|(id, name)| (name, id)).collect()
}
