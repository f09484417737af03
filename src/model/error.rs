//! The one error type: what happened, and what to try next.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// Bad input or a refusal. Nothing changed.
    Refused,
    /// The request was sound, but it could not be carried out.
    Failed,
    /// A bug in depute.
    Bug,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn refused(message: impl Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn bug(message: impl Display) -> Self {
        Self::new(ErrorKind::Bug, message)
    }

    fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hint: None }
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Puts the place where it went wrong in front of the message.
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Whether a disk or a quota is full, in the words of the system, git or SQLite.
    pub fn is_out_of_space(&self) -> bool {
        let named = ["No space left on device", "uota exceeded", "disk is full", "Out of diskspace"];
        // Git names no cause when a write fails in a file that it could open.
        let implied = ["unable to write file", "unable to write new index", "couldn't write '", "couldn't close '"];
        named.iter().chain(&implied).any(|words| self.message.contains(words))
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Failed => 1,
            ErrorKind::Refused => 2,
            ErrorKind::Bug => 70,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " (try: {hint})"))
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours, saying what could not be done.
pub trait Because<T> {
    fn or_fail(self, what: impl Display) -> Result<T>;
    fn or_refuse(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Because<T> for Result<T, E> {
    fn or_fail(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::failed(format!("{what}: {cause}")))
    }

    fn or_refuse(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::refused(format!("{what}: {cause}")))
    }
}
