//! Gemini's own record of a conversation. In mid-turn only this tells cached input, and thinking, from the rest.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::engine::acp::count;
use crate::engine::rpc::{object, string};
use crate::model::{Usage, text};

pub struct ChatLog {
    state_dir: PathBuf,
    file: Option<PathBuf>,
    /// How far the file, and each sub-agent's, has been read.
    offsets: HashMap<PathBuf, u64>,
    /// A message's row is written again whenever the message changes.
    counted: HashSet<String>,
}

impl ChatLog {
    pub fn new(state_dir: PathBuf) -> Self {
        Self { state_dir, file: None, offsets: HashMap::new(), counted: HashSet::new() }
    }

    /// The usage of each response recorded since the last call.
    pub fn responses(&mut self, session: &str) -> Vec<Usage> {
        self.file = self.file.take().or_else(|| self.find(session));
        let Some(file) = self.file.clone() else { return Vec::new() };
        let mut responses = Vec::new();
        for path in entries(&file.with_file_name(session)).chain([file]) {
            // The caller has the protocol's own figure for a response that cannot be read here.
            let _ = self.read(path, &mut responses);
        }
        responses
    }

    fn find(&self, session: &str) -> Option<PathBuf> {
        let ending = format!("-{}.jsonl", text::head(session, 8));
        let mut chats = entries(&self.state_dir.join("tmp")).flat_map(|project| entries(&project.join("chats")));
        chats.find(|path| path.to_string_lossy().ends_with(&ending))
    }

    fn read(&mut self, path: PathBuf, responses: &mut Vec<Usage>) -> io::Result<()> {
        let mut file = BufReader::new(File::open(&path)?);
        let offset = self.offsets.entry(path).or_default();
        file.seek(SeekFrom::Start(*offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            *offset += line.len() as u64;
            let row = object(&line).unwrap_or_default();
            if row["tokens"].is_object() && self.counted.insert(string(&row["id"]).into()) {
                let [input, cached, output, thoughts] =
                    ["input", "cached", "output", "thoughts"].map(|name| count(&row["tokens"][name]));
                responses.push(Usage::new(input.saturating_sub(cached), cached, output.saturating_add(thoughts)));
            }
            line.clear();
        }
        Ok(())
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
