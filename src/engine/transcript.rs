//! Following a file of JSON lines that an engine appends to.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use serde_json::Value;

#[derive(Default)]
pub struct Transcript {
    pub path: PathBuf,
    read: u64,
}

impl Transcript {
    /// The file need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), read: 0 }
    }

    /// Skips what the file already holds.
    pub fn from_now(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { read: path.metadata().map_or(0, |file| file.len()), path }
    }

    /// Hands over each whole record that is new since the last call.
    pub fn read(&mut self, mut take: impl FnMut(Value)) {
        let Ok(mut file) = File::open(&self.path).map(BufReader::new) else { return };
        let mut line = Vec::new();
        let _ = file.seek(SeekFrom::Start(self.read));
        while file.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.read += line.len() as u64;
            serde_json::from_slice(&line).into_iter().for_each(&mut take);
            line.clear();
        }
    }
}
