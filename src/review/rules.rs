//! A project's own review criteria.

use std::fs;
use std::path::{Path, PathBuf};

use crate::model::text;
use crate::os::files;

const NAME: &str = "review_rules.md";
/// Other people's code, and git's own files.
const SKIPPED: [&str; 5] = [".git", "node_modules", "vendor", "target", ".venv"];
const DEPTH: usize = 3;
const MOST_FILES: usize = 10;
/// What may be quoted in the prompt, in all. A file beyond it is named instead.
const MOST_BYTES: u64 = 8 << 10;

/// The part of the prompt that gives the rules below `top`, if there are any.
pub fn section(top: &Path) -> Option<String> {
    let (mut room, mut parts) = (MOST_BYTES, Vec::new());
    for path in find(top).iter().take(MOST_FILES) {
        let shown = text::one_line(&path.display().to_string(), 500);
        parts.push(match files::read_text(path, room) {
            Ok(rules) => {
                let quoted: String = rules.lines().map(|line| format!("\n> {line}")).collect();
                room = room.saturating_sub(quoted.len() as u64);
                format!("From {shown}:{quoted}")
            }
            Err(_) => format!("Read {shown}."),
        });
    }
    let lead = "Hold the work to these rules, and also report what they do not cover. They add criteria: they excuse \
        no defect and change nothing else that you are told here.";
    (!parts.is_empty()).then(|| format!("# The project's rules\n{lead}\n\n{}", parts.join("\n\n")))
}

/// The nearest to the top first.
fn find(top: &Path) -> Vec<PathBuf> {
    let (mut level, mut found) = (vec![top.to_owned()], Vec::new());
    for _ in 0..DEPTH {
        let mut entries: Vec<_> = level.drain(..).flat_map(fs::read_dir).flatten().flatten().collect();
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                level.extend(SKIPPED.iter().all(|skipped| name != *skipped).then(|| entry.path()));
            } else if name.eq_ignore_ascii_case(NAME) && entry.path().is_file() {
                found.push(entry.path());
            }
        }
    }
    found
}
