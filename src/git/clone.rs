//! Making a checkout: a repository of its own that borrows the parent's objects and starts with its refs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::Repo;
use super::command::{Git, both, shown};
use super::copy::Copier;
use super::settings::Settings;
use super::snapshot::borrow_objects;
use crate::model::{Because, Result};

/// The refs that a checkout was given, in its git directory: `ID NAME` a line.
pub(super) const GIVEN_REFS: &str = "depute-given-refs";

/// Refs that belong to one working tree, or to depute.
pub(super) const PRIVATE_REFS: &[&str] =
    &["refs/stash", "refs/bisect/", "refs/worktree/", "refs/rewritten/", "refs/depute/"];

const SHA256_DIGITS: usize = 64;

/// Fills the directory `top` with `commit`, on the branch `head` (a full ref name), and likewise each submodule that
/// the parent has checked out. Returns warnings.
pub(super) fn clone(parent: &Repo, git: &Git, top: &Path, head: &str, commit: &str) -> Result<Vec<String>> {
    clone_one(parent, git, top, head, commit)?;
    let mut warnings = Vec::new();
    let mut made = vec![PathBuf::new()];
    for path in git.submodules()? {
        let Some(source) = Repo::at(&parent.top.join(&path)) else { continue };
        let outer = made.iter().rfind(|outer| path.starts_with(outer)).cloned().unwrap_or_default();
        let link = format!("HEAD:{}", shown(path.strip_prefix(&outer).unwrap_or(&path)));
        let linked = git.at(&super::repo::below(top, &outer)).call(&["rev-parse", "-q", "--verify", &link]).answer()?;
        let is_empty = fs::read_dir(top.join(&path)).is_ok_and(|mut entries| entries.next().is_none());
        let Some(linked) = linked.filter(|_| is_empty) else { continue };
        let module = git.at(&source.top);
        if module.find_commit(&linked)?.is_some() {
            clone_one(&source, &module, &top.join(&path), head, &linked)?;
            made.push(path);
        } else {
            let path = path.display();
            warnings.push(format!("the submodule {path} is empty in the checkout: yours lacks the commit {linked}"));
        }
    }
    Ok(warnings)
}

fn clone_one(parent: &Repo, git: &Git, top: &Path, head: &str, commit: &str) -> Result<()> {
    let list = || git.call(&["for-each-ref", "--format=%(objectname) %(refname) %(symref)"]).text();
    let (refs, mut settings) = both(list, || Settings::inherited_from(git))?;
    let sha256 = commit.len() == SHA256_DIGITS;
    settings.set("core.repositoryformatversion", if sha256 { "1" } else { "0" });
    if sha256 {
        settings.set("extensions.objectformat", "sha256");
    }
    let hooks = settings.hooks_in(&parent.top);
    hooks.iter().for_each(|hooks| settings.set("core.hookspath", &shown(hooks)));

    let git_dir = top.join(".git");
    borrow_objects(&git_dir.join("objects"), &[parent.objects()])?;
    let write = || -> io::Result<()> {
        fs::write(git_dir.join("config"), settings.to_file())?;
        write_refs(&git_dir, &refs, head, commit)?;
        inherit_files(parent, &git_dir)
    };
    write().or_fail(format_args!("cannot create {}", git_dir.display()))?;

    // Zero workers means one for each core.
    git.at(top).with_setting("checkout.workers", "0").call(&["read-tree", "--reset", "-u", "HEAD"]).run()?;
    // Husky keeps the hooks that git runs in an ignored directory.
    hooks.map_or(Ok(()), |hooks| Copier::new(&parent.top, top).copy(&hooks))
}

fn write_refs(git_dir: &Path, listed: &str, head: &str, commit: &str) -> io::Result<()> {
    let write = |name: &str, content: String| {
        let file = git_dir.join(name);
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(file, content + "\n")
    };
    let mut packed = String::from("# pack-refs with: sorted \n");
    for line in listed.lines() {
        let mut fields = line.split(' ');
        let (Some(id), Some(name)) = (fields.next(), fields.next()) else { continue };
        match fields.next().filter(|target| !target.is_empty()) {
            _ if name == head || PRIVATE_REFS.iter().any(|private| name.starts_with(private)) => {}
            Some(target) => write(name, format!("ref: {target}"))?,
            None => packed += &format!("{id} {name}\n"),
        }
    }
    fs::write(git_dir.join("packed-refs"), &packed)?;
    fs::write(git_dir.join(GIVEN_REFS), format!("{packed}{commit} {head}\n"))?;
    write(head, commit.to_owned())?;
    write("HEAD", format!("ref: {head}"))
}

fn inherit_files(parent: &Repo, git_dir: &Path) -> io::Result<()> {
    fs::create_dir(git_dir.join("info"))?;
    fs::create_dir(git_dir.join("hooks"))?;
    let shared = ["shallow", "info/exclude", "info/attributes", "info/grafts"].map(|name| (&parent.common_dir, name));
    for (dir, name) in shared.into_iter().chain([(&parent.git_dir, "info/sparse-checkout")]) {
        if let Ok(content) = fs::read(dir.join(name)) {
            fs::write(git_dir.join(name), content)?;
        }
    }
    let hooks = fs::read_dir(parent.common_dir.join("hooks")).into_iter().flatten().flatten();
    let main = parent.common_dir.parent().filter(|_| parent.common_dir.ends_with(".git"));
    for hook in hooks.filter(|hook| hook.path().extension().is_none_or(|extension| extension != "sample")) {
        let path = Path::new("hooks").join(hook.file_name());
        // From the top level, so that a link to a script in the working tree leads to the checkout's own.
        match (main, git_dir.parent()) {
            (Some(main), Some(top)) => Copier::new(main, top).copy_entry(&Path::new(".git").join(path))?,
            _ => Copier::new(&parent.common_dir, git_dir).copy_entry(&path)?,
        }
    }
    Ok(())
}
