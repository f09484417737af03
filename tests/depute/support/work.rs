//! Scripted runs that work in a repository, and what they leave there.

use std::path::PathBuf;

use serde_json::Value;

use super::{Cmd, World};

impl World {
    /// `depute run scripted --json`, to adjust and then run.
    pub fn work(&self, name: &str, options: &[&str], script: &str) -> Cmd {
        self.command(["run", "scripted", "--json", "--name", name]).args(options).arg(script)
    }

    /// The record of a run in the world's directory that must end `ok`.
    #[track_caller]
    pub fn in_place(&self, name: &str, options: &[&str], script: &str) -> Value {
        self.work(name, options, script).run().ok().json()
    }

    /// The record of a run with `--worktree` that must end `ok`.
    #[track_caller]
    pub fn in_checkout(&self, name: &str, options: &[&str], script: &str) -> Value {
        self.work(name, options, script).arg("--worktree").run().ok().json()
    }

    pub fn workdir(&self, name: &str) -> PathBuf {
        self.record(name)["workdir"].as_str().unwrap().into()
    }

    /// The user's refs, index, stash and files, to compare before and after.
    #[track_caller]
    pub fn repository_state(&self) -> String {
        self.sh("git for-each-ref; git reflog --all; ls -A .git; cksum .git/HEAD .git/index
                 find . -name .git -prune -o -type f -exec cksum {} + | sort")
    }

    /// Adds a submodule at `lib`, which holds lib.txt.
    #[track_caller]
    pub fn add_submodule(&self) {
        self.sh("git init -q ../lib; cd ../lib; echo one > lib.txt; git add .; git commit -qm Lib; cd ../work
                 git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm 'Add lib'");
    }
}
