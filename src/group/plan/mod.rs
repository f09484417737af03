//! Plans: a graph of runs from a TOML or JSON file. Reading one goes on past a mistake, so that all are reported.

mod document;
mod file;
mod order;
mod resolve;

use std::path::{Path, PathBuf};

use serde::Serialize;

pub use file::{Plan, TrackKind, plain_name};
pub(super) use order::Edges;
pub use resolve::{Resolved, resolve, resolve_nodes};

use crate::launch::{self, Context};
use crate::model::{Error, Result, text};
use crate::os::files;

const LONGEST_PLAN: u64 = 16 << 20;
const MOST_SHOWN: usize = 50;

pub struct Source {
    pub text: String,
    /// Its paths are relative to this file's directory.
    pub path: PathBuf,
    default_name: String,
}

impl Source {
    pub fn file(context: &Context, path: &Path) -> Result<Self> {
        let path = context.path(path);
        let default_name = plain_name(&path.file_stem().unwrap_or_default().to_string_lossy());
        Ok(Self { text: files::read_text(&path, LONGEST_PLAN)?, path, default_name })
    }

    /// A plan that is in no file. Its paths are relative to the caller's directory, and with no name it is a new plan.
    pub fn inline(context: &Context, text: String) -> Self {
        Self { text, path: context.cwd.join("plan"), default_name: launch::pick_name(&context.store) }
    }

    pub fn label(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// A mistake or a note.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remark {
    pub line: usize,
    pub message: String,
    pub hint: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Remarks {
    pub mistakes: Vec<Remark>,
    pub notes: Vec<Remark>,
}

impl Remarks {
    fn mistake(&mut self, line: usize, Error { message, hint, .. }: Error) {
        self.mistakes.push(Remark { line, message: text::one_line(&message, 600), hint });
    }

    fn note(&mut self, line: usize, message: String) {
        self.notes.push(Remark { line, message, hint: None });
    }

    /// Keeps the error as a mistake.
    fn check<T>(&mut self, line: usize, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.mistake(line, error)).ok()
    }

    /// Refuses a plan that has mistakes, naming them.
    pub fn refuse(&self, label: &str) -> Result<()> {
        if self.mistakes.is_empty() {
            return Ok(());
        }
        let lines = self.mistakes.iter().take(MOST_SHOWN).map(|mistake| format!("\n  {}", mistake.at(label)));
        let count = text::count(self.mistakes.len(), "mistake");
        Err(Error::refused(format!("the plan has {count}{}", lines.collect::<String>())).hint("correct the plan"))
    }
}

impl Remark {
    /// `plan.toml:12: ...`, which editors can jump to.
    pub fn at(&self, label: &str) -> String {
        let hint = self.hint.as_ref().map_or(String::new(), |hint| format!(" (try: {hint})"));
        format!("{label}:{}: {}{hint}", self.line, self.message)
    }
}
