//! What a plan's keys mean.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{self, Item};
use super::{Remarks, Source};
use crate::launch::{self, Context, LONGEST_PROMPT};
use crate::model::{Access, Because, Error, Result, RunOptions, check_name, text};
use crate::os::files;

const MOST_NODES: usize = 10_000;
const TOP_KEYS: [&str; 6] = ["name", "description", "dir", "defaults", "nodes", "integrate"];
const OWN_KEYS: [&str; 8] = ["profile", "engine", "prompt", "prompt_file", "dir", "track", "readonly", "description"];
const INTEGRATE_KEYS: [&str; 10] =
    ["task", "verify", "verify_timeout", "setup", "copy", "base", "judge", "allow_paths", "on_finish", "out_dir"];

pub struct Plan {
    pub name: String,
    pub description: Option<String>,
    pub dir: PathBuf,
    pub defaults: Section,
    pub nodes: Vec<Section>,
    pub integrate: Option<Section>,
}

/// The defaults, a node, or the integration.
#[derive(Clone, Default)]
pub struct Section {
    pub line: usize,
    lines: HashMap<String, usize>,
    pub profile: Option<String>,
    pub prompt: Option<String>,
    pub track: Option<TrackKind>,
    pub options: RunOptions,
    /// A ref to review against, as agent-sessions has it.
    diff: Option<String>,
    /// The access that `readonly = false` or `write = false` takes back from the defaults.
    pub not_access: Option<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrackKind {
    Worker,
    Explorer,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Defaults,
    Node,
    Integrate,
}

impl Section {
    pub fn line_of(&self, key: &str) -> usize {
        self.lines.get(key).copied().unwrap_or(self.line)
    }

    pub fn has(&self, key: &str) -> bool {
        self.lines.contains_key(key)
    }

    pub fn name(&self) -> &str {
        self.options.name.as_deref().unwrap_or_default()
    }
}

struct Reader<'a> {
    context: &'a Context,
    /// Where the plan's paths start.
    home: &'a Path,
    option_keys: Vec<String>,
    remarks: &'a mut Remarks,
}

impl Plan {
    /// None if it is neither TOML nor JSON.
    pub fn read(context: &Context, source: &Source, remarks: &mut Remarks) -> Option<Self> {
        let top = document::parse(source).map_err(|(line, error)| remarks.mistake(line, error)).ok()?;
        let home = source.path.parent().unwrap_or(&context.cwd);
        let mut reader = Reader { context, home, option_keys: RunOptions::keys(), remarks };
        let name = source.default_name.clone();
        let (dir, defaults) = (context.cwd.clone(), Section::default());
        let mut plan = Self { name, description: None, dir, defaults, nodes: Vec::new(), integrate: None };
        for (key, item) in reader.entries(&top, "a plan") {
            let read = reader.top_key(&mut plan, &key, item);
            reader.remarks.check(item.line, read);
        }
        if plan.nodes.is_empty() && reader.remarks.mistakes.is_empty() {
            reader
                .remarks
                .mistake(1, Error::refused("the plan has no nodes").hint("[[nodes]] with a name and a prompt"));
        }
        Some(plan)
    }
}

impl Reader<'_> {
    /// A table's items by their normal keys, each once.
    fn entries<'i>(&mut self, table: &'i Item, what: &str) -> Vec<(String, &'i Item)> {
        if !table.value.is_object() {
            self.remarks.mistake(table.line, Error::refused(format!("{what} must be a table of keys")));
            return Vec::new();
        }
        let (mut seen, mut entries) = (HashSet::new(), Vec::new());
        for item in table.below.iter().filter(|item| !item.value.is_null()) {
            let key = RunOptions::normal_key(&item.key);
            if seen.insert(key.clone()) {
                entries.push((key, item));
            } else {
                self.remarks
                    .mistake(item.line, Error::refused(format!("`{}` is given twice", item.key)).hint("keep one"));
            }
        }
        entries
    }

    fn top_key(&mut self, plan: &mut Plan, key: &str, item: &Item) -> Result<()> {
        match key {
            "name" => plan.name = typed(item).and_then(|name: String| check_name(&name).map(|()| name))?,
            "description" => plan.description = typed(item)?,
            "dir" => plan.dir = self.context.directory(&self.path(&typed::<PathBuf>(item)?))?,
            "defaults" => plan.defaults = self.section(item, Place::Defaults),
            "integrate" => plan.integrate = Some(self.section(item, Place::Integrate)),
            "nodes" if item.below.len() > MOST_NODES => {
                return Err(Error::refused(format!("a plan has at most {MOST_NODES} nodes")).hint("split it"));
            }
            "nodes" if item.value.is_array() || item.value.is_object() => {
                plan.nodes = item.below.iter().filter_map(|node| self.node(node)).collect();
            }
            "nodes" => return Err(Error::refused("`nodes` must be a list of tables")),
            "$schema" => {}
            _ if self.option_keys.iter().map(String::as_str).chain(OWN_KEYS).any(|known| known == key) => {
                return Err(
                    Error::refused(format!("`{}` cannot be at the top", item.key)).hint("move it under defaults")
                );
            }
            _ => return Err(unknown(&item.key, TOP_KEYS)),
        }
        Ok(())
    }

    fn node(&mut self, item: &Item) -> Option<Section> {
        let mut node = self.section(item, Place::Node);
        if !item.value.is_object() {
            return None;
        }
        if !node.has("name") {
            let named = match item.key.as_str() {
                "" => Err(Error::refused("the node has no `name`")),
                key => check_name(key).map(|()| key.to_owned()),
            };
            node.options.name = self.remarks.check(item.line, named);
        }
        match (node.has("prompt"), node.has("prompt_file")) {
            (true, true) => {
                self.remarks.mistake(node.line, Error::refused("`prompt` and `prompt_file` are both given"))
            }
            (false, false) => {
                self.remarks.mistake(node.line, Error::refused("the node has no `prompt` or `prompt_file`"))
            }
            _ => {}
        }
        if let Some((prompt, against)) = node.prompt.as_mut().zip(node.diff.as_ref()) {
            *prompt += &format!("\n\nThe change to look at is `git diff {against}`, with any untracked files.");
        }
        Some(node).filter(|node| node.options.name.is_some())
    }

    fn section(&mut self, table: &Item, place: Place) -> Section {
        let (mut section, mut options) = (Section { line: table.line, ..Section::default() }, Vec::new());
        for (key, item) in self.entries(table, if place == Place::Node { "a node" } else { &table.key }) {
            let read = self.key(&mut section, &key, item, place).and_then(|option| {
                let Some((key, value)) = option else { return Ok(()) };
                if options.iter().any(|(earlier, _)| *earlier == key) {
                    return Err(Error::refused(format!("`{}` sets the {key} a second time", item.key)).hint("keep one"));
                }
                RunOptions::from_entries([(key.clone(), value.clone())])?.check()?;
                options.push((key, value));
                Ok(())
            });
            self.remarks.check(item.line, read);
            section.lines.insert(key, item.line);
        }
        section.options = RunOptions::from_entries(options).unwrap_or_default();
        let RunOptions { cwd, schema, out_dir, writable, .. } = &mut section.options;
        cwd.iter_mut().chain(schema).chain(out_dir).chain(writable).for_each(|path| *path = self.path(path));
        section
    }

    /// Takes in a key of the plan's own, or returns the run option that it stands for.
    fn key(&mut self, section: &mut Section, key: &str, item: &Item, place: Place) -> Result<Option<(String, Value)>> {
        let misplaced = |hint: &str| Err(Error::refused(format!("`{}` does not belong here", item.key)).hint(hint));
        let option = |key: &str, value: Value| Ok(Some((key.to_owned(), value)));
        match (key, place) {
            (_, Place::Integrate) if !INTEGRATE_KEYS.contains(&key) => return Err(unknown(&item.key, INTEGRATE_KEYS)),
            ("name" | "prompt" | "prompt_file" | "after" | "diff", Place::Defaults) => {
                return misplaced("put it in a node");
            }
            ("tree_budget_usd" | "tree_max_tokens", Place::Node) => return misplaced("put it in the defaults"),
            ("n" | "engines" | "race", _) => return misplaced("a node for each attempt, or `depute run --n`"),
            ("replace", _) => return misplaced("`depute plan run --replace-failed`"),
            ("profile" | "engine", _) if section.profile.is_some() => {
                return misplaced("`profile` or `engine`, not both");
            }
            ("profile" | "engine", _) => section.profile = typed(item)?,
            ("prompt", _) | ("task", Place::Integrate) => section.prompt = Some(checked_prompt(typed(item)?)?),
            ("prompt_file", _) => {
                let prompt = files::read_text(&self.plain_file(item)?, LONGEST_PROMPT)?;
                section.prompt = Some(checked_prompt(prompt)?);
            }
            ("schema", _) => return self.plain_file(item).and_then(|_| option(key, item.value.clone())),
            ("track", _) => section.track = typed(item)?,
            ("diff", _) => section.diff = typed(item)?,
            ("description", _) => {}
            ("dir", _) => return option("cwd", item.value.clone()),
            ("readonly" | "read_only" | "write", _) => {
                let access = if key == "write" { Access::Workspace } else { Access::ReadOnly };
                if typed(item)? {
                    return option("access", access.to_string().into());
                }
                section.not_access = Some(access);
            }
            ("add_dir" | "steerable" | "backend" | "queue", _) => {
                let why = match key {
                    "add_dir" => "a child can read everywhere, and `writable` lets it write",
                    "steerable" => "every run takes messages",
                    "queue" => "runs queue by themselves",
                    _ => "every run has its own supervisor",
                };
                self.remarks.note(item.line, format!("`{}` is not needed: {why}", item.key));
            }
            ("base", _) if item.value.is_array() => return option(key, typed::<Vec<String>>(item)?.join(",").into()),
            _ if self.option_keys.iter().any(|known| known == key) => return option(key, item.value.clone()),
            _ => return Err(unknown(&item.key, self.option_keys.iter().map(String::as_str).chain(OWN_KEYS))),
        }
        Ok(None)
    }

    fn plain_file(&self, item: &Item) -> Result<PathBuf> {
        let path = self.path(&typed::<PathBuf>(item)?);
        files::require_file(path).map_err(|error| error.within(format!("`{}`", item.key)))
    }

    fn path(&self, path: &Path) -> PathBuf {
        self.home.join(self.context.env.expand_home(path))
    }
}

fn typed<T: DeserializeOwned>(item: &Item) -> Result<T> {
    T::deserialize(&item.value).or_refuse(format_args!("`{}`", item.key))
}

fn checked_prompt(prompt: String) -> Result<String> {
    launch::check_prompt(&prompt).map(|()| prompt).map_err(|error| Error::refused(error.message))
}

fn unknown<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let nearest = text::nearest(&RunOptions::normal_key(key), known).map(|key| format!("`{key}`"));
    Error { hint: nearest, ..Error::refused(format!("unknown key `{}`", text::one_line(key, 60))) }
}

/// The nearest thing to `text` that can be a name.
pub fn plain_name(text: &str) -> String {
    let words = text::head(text, 40).split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if name.is_empty() { "plan".to_owned() } else { name }
}
