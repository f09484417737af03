//! Checking that what a finding cites exists.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::git::Workspace;
use crate::model::Review;

/// Lines are counted no further into a file than this.
const MOST_BYTES: u64 = 256 << 20;

/// A citation holds if it is on disk or on either side of the diff, since a finding may be about what was removed.
pub fn check(review: &mut Review, workspace: &Workspace) {
    let top = workspace.repo().map_or(workspace.workdir(), |repo| &repo.top);
    let sides: Vec<&str> = review.content.iter().flat_map(|id| id.split("..").chain(["HEAD"])).collect();
    let length = |file: &str| {
        let on_disk = [top, workspace.workdir()].map(|dir| lines_on_disk(&dir.join(file)));
        let in_git = sides.iter().map(|side| workspace.file_in(side, file).map(|content| lines(&*content)));
        on_disk.into_iter().chain(in_git).flatten().max()
    };
    let mut lengths = HashMap::new();
    for finding in &mut review.findings {
        let Some(file) = &mut finding.file else { continue };
        let inside = Path::new(file).strip_prefix(top).ok().and_then(Path::to_str).filter(|path| !path.is_empty());
        *file = inside.unwrap_or(file).trim_start_matches("./").to_owned();
        let length = *lengths.entry(file.clone()).or_insert_with(|| length(file));
        finding.citation_found = Some(length.is_some_and(|length| finding.line.is_none_or(|line| line <= length)));
    }
}

fn lines_on_disk(path: &Path) -> Option<u64> {
    // Opening a pipe would hang. A directory can be cited, though no line of it can.
    if !path.metadata().ok()?.is_file() {
        return Some(0);
    }
    Some(lines(BufReader::new(File::open(path).ok()?.take(MOST_BYTES))))
}

fn lines(mut content: impl BufRead) -> u64 {
    std::iter::from_fn(|| content.skip_until(b'\n').ok().filter(|read| *read > 0)).count() as u64
}
