//! Imports point down the list in ARCHITECTURE.md and never up.

use std::path::Path;

use crate::support::read;

fn check(path: &Path, module: &str, above: &[String]) {
    if path.is_dir() {
        return path.read_dir().unwrap().for_each(|entry| check(&entry.unwrap().path(), module, above));
    }
    let source = read(path);
    for upper in above {
        assert!(!source.contains(&format!("crate::{upper}")), "{} imports {upper}", path.display());
    }
    assert!(module == "mcp" || !source.contains("rmcp::"), "{} uses rmcp", path.display());
}

#[test]
fn imports_follow_the_code_map() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let map = read(root.join("ARCHITECTURE.md"));
    let rows = map.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let rows: Vec<Vec<String>> =
        rows.map(|row| row.replace(['`', ' '], "").split(',').map(String::from).collect()).collect();
    for entry in root.join("src").read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir()) {
        let module = entry.file_name().into_string().unwrap();
        let row = rows.iter().position(|row| row.contains(&module));
        check(&entry.path(), &module, &rows[..row.unwrap_or_else(|| panic!("{module} is not on the map"))].concat());
    }
}
