//! What `cargo package` would publish.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::read;

fn files_below(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_below(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The files that a source file has the compiler read.
fn included_by(source: &Path) -> Vec<PathBuf> {
    let text = read(source);
    let calls = ["include_str!(", "include_bytes!("].into_iter().flat_map(|call| text.split(call).skip(1));
    calls.map(|rest| source.with_file_name(rest.split('"').nth(1).unwrap()).canonicalize().unwrap()).collect()
}

#[test]
fn the_package_holds_all_that_the_build_reads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap();
    let mut list = Command::new(env!("CARGO"));
    let list = list.args(["package", "--list", "--allow-dirty", "--offline"]).current_dir(&root).output().unwrap();
    assert!(list.status.success(), "{}", String::from_utf8_lossy(&list.stderr));
    let packaged: HashSet<PathBuf> = String::from_utf8(list.stdout).unwrap().lines().map(|it| root.join(it)).collect();

    let mut sources = files_below(root.join("src"));
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "rs"));
    let included: Vec<PathBuf> = sources.iter().flat_map(|source| included_by(source)).collect();
    let others = ["Cargo.lock", "LICENSE", "README.md", "CHANGELOG.md"].map(|name| root.join(name));
    let missing: Vec<_> = sources.iter().chain(&included).chain(&others).filter(|it| !packaged.contains(*it)).collect();
    assert!(missing.is_empty(), "not in the package: {missing:#?}");
}
