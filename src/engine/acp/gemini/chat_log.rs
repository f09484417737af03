//! Gemini's own record of a conversation, which has two things that ACP lacks.
//!
//! One is each response's cached input and thinking. The other is rollbacks: cancelled during a model request, or
//! failing in a prompt's first, gemini drops the prompt and all the work that followed it from the conversation.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::engine::acp::{count, items};
use crate::engine::rpc::{object, string};
use crate::model::{Usage, text};

#[derive(Default)]
pub struct ChatLog {
    state_dir: PathBuf,
    file: Option<PathBuf>,
    /// How far the file, and each sub-agent's, has been read.
    offsets: HashMap<PathBuf, u64>,
    /// A message's row is written again whenever the message changes.
    counted: HashSet<String>,
    /// The responses that have been read and not yet taken.
    pub responses: Vec<Usage>,
    latest: Exchange,
}

/// A prompt and the work that followed it.
#[derive(Default)]
pub struct Exchange {
    id: Value,
    pub texts: Vec<String>,
    /// One line for each tool call that ended.
    pub calls: Vec<String>,
    /// Where in the file it was rolled back.
    dropped_at: Option<u64>,
}

impl ChatLog {
    pub fn new(state_dir: PathBuf) -> Self {
        Self { state_dir, ..Self::default() }
    }

    pub fn catch_up(&mut self, session: &str) {
        self.file = self.file.take().or_else(|| self.find(session));
        let Some(file) = self.file.clone() else { return };
        // The caller has the protocol's own figure for a response that cannot be read here.
        for path in entries(&file.with_file_name(session)) {
            let _ = self.read(path, false);
        }
        let _ = self.read(file, true);
    }

    /// The latest exchange, if gemini has dropped it.
    pub fn dropped(&self) -> Option<&Exchange> {
        self.latest.dropped_at.map(|_| &self.latest)
    }

    /// Cuts a rollback off the file, while no process has it. Gemini would delete a conversation left empty.
    pub fn undo_rollback(&mut self) {
        if let (Some(file), Some(length)) = (&self.file, self.latest.dropped_at)
            && File::options().write(true).open(file).and_then(|file| file.set_len(length)).is_ok()
        {
            self.offsets.insert(file.clone(), length);
            self.latest.dropped_at = None;
        }
    }

    fn find(&self, session: &str) -> Option<PathBuf> {
        let ending = format!("-{}.jsonl", text::head(session, 8));
        let mut chats = entries(&self.state_dir.join("tmp")).flat_map(|project| entries(&project.join("chats")));
        chats.find(|path| path.to_string_lossy().ends_with(&ending))
    }

    fn read(&mut self, path: PathBuf, is_main: bool) -> io::Result<()> {
        let mut file = BufReader::new(File::open(&path)?);
        let offset = self.offsets.entry(path).or_default();
        file.seek(SeekFrom::Start(*offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let row = object(&line).unwrap_or_default();
            if row["tokens"].is_object() && self.counted.insert(string(&row["id"]).into()) {
                let [input, cached, output, thoughts] =
                    ["input", "cached", "output", "thoughts"].map(|name| count(&row["tokens"][name]));
                self.responses.push(Usage::new(input.saturating_sub(cached), cached, output.saturating_add(thoughts)));
            }
            if is_main {
                self.latest.follow(&row, *offset);
            }
            *offset += line.len() as u64;
            line.clear();
        }
        Ok(())
    }
}

impl Exchange {
    fn follow(&mut self, row: &Value, offset: u64) {
        let parts = items(&row["content"]);
        if row["type"] == "user" && parts.first().is_some_and(|part| part["text"].is_string()) {
            let texts = parts.iter().map(|part| string(&part["text"]).to_owned()).collect();
            *self = Self { id: row["id"].clone(), texts, ..Self::default() };
        } else if self.id.is_string()
            && (row["$rewindTo"] == self.id || items(&row["$patch"]["removeIds"]).contains(&self.id))
        {
            self.dropped_at = Some(offset);
        } else if row["id"].is_string() {
            // The conversation went on, so that was no rollback but a compression.
            self.dropped_at = None;
        }
        for call in items(&row["toolCalls"]).iter().filter(|call| call["status"] != "scheduled") {
            let line = text::one_line(&format!("{} {}", string(&call["name"]), call["args"]), 200);
            if !self.calls.contains(&line) {
                self.calls.push(line);
            }
        }
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
