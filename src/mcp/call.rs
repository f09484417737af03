//! One request, and a tool call's arguments.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::returned::Returned;
use super::tools::Tool;
use crate::launch::LONGEST_PROMPT;
use crate::model::{Because, Error, Result, RunOptions, Span, text};
use crate::ops::Context;
use crate::ops::install::LONGEST_WAIT;
use crate::os::files;

/// Under the minute after which many clients give up on a call.
const USUAL_WAIT: Duration = Duration::from_secs(45);

pub struct Call<'a> {
    pub context: Context,
    /// Becomes readable when the client no longer wants the reply.
    pub cancelled: BorrowedFd<'a>,
    /// Reports progress, if the client asked for it.
    pub tell: &'a dyn Fn(&str),
    pub returned: Returned,
}

/// The arguments that have not been taken yet.
pub struct Args(Map<String, Value>);

impl Args {
    /// Refuses a parameter that the tool does not have, before anything is done.
    pub fn new(tool: &Tool, given: Map<String, Value>) -> Result<Self> {
        let (known, mut args) = (tool.parameters(), Map::new());
        for (typed, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let (key, typed) = (RunOptions::normal_key(&typed), text::one_line(&typed, 60));
            if !known.contains(&key) {
                let nearest = text::nearest(&key, known.iter().map(String::as_str)).map(|key| format!("`{key}`"));
                let error = Error::refused(format!("{} has no parameter `{typed}`", tool.name));
                return Err(error.hint(nearest.unwrap_or_else(|| "leave it out".to_owned())));
            }
            if args.insert(key, value).is_some() {
                return Err(Error::refused(format!("`{typed}` is given twice")).hint("keep one spelling of it"));
            }
        }
        Ok(Self(args))
    }

    pub fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let read = |value: Value| T::deserialize(&value).or_else(|error| unquoted(&value).ok_or(error));
        self.0.remove(key).map(read).transpose().or_refuse(format_args!("`{key}`"))
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| Error::refused(format!("`{key}` is missing")))
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.optional(key)?.unwrap_or_default())
    }

    /// A list, or one item that stands for a list of one.
    pub fn list<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<Vec<T>>> {
        if let Some(one) = self.0.get_mut(key).filter(|value| !value.is_array()) {
            *one = Value::Array(unquoted(one).unwrap_or_else(|| vec![one.take()]));
        }
        self.optional(key)
    }

    /// `prompt`, or the text of `file`.
    pub fn prompt(&mut self, context: &Context) -> Result<Option<String>> {
        match (self.optional("prompt")?, self.optional::<PathBuf>("file")?) {
            (Some(_), Some(_)) => Err(Error::refused("`prompt` and `file` are both given").hint("keep one")),
            (_, Some(file)) => files::read_text(&plain_file(context, "file", &file)?, LONGEST_PROMPT).map(Some),
            (prompt, None) => Ok(prompt),
        }
    }

    pub fn patience(&mut self) -> Result<Duration> {
        Ok(self.optional::<Span>("timeout_seconds")?.map_or(USUAL_WAIT, |span| span.0.min(LONGEST_WAIT)))
    }

    pub fn rest(self) -> Map<String, Value> {
        self.0
    }
}

/// What a string holds as JSON. Models quote numbers, flags and lists, above all where the schema gives no type.
pub fn unquoted<T: DeserializeOwned>(value: &Value) -> Option<T> {
    serde_json::from_str(value.as_str()?).ok()
}

/// The path, made absolute.
pub fn plain_file(context: &Context, key: &str, path: &Path) -> Result<PathBuf> {
    files::require_file(context.path(path)).map_err(|error| error.within(format!("`{key}`")).hint("check the path"))
}
