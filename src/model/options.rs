//! The run options, defined once for flags, profiles, plans and MCP.

use std::fmt::{self, Display};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use globset::{GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::{Because, Error, Result, Span, text};

/// An enum of fixed words that read the same as a flag and in a file, in any letter case.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        #[schemars(inline)]
        pub enum $name { $($(#[$variant_doc])* $variant),+ }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let word = String::deserialize(deserializer)?;
                Self::from_str(&word.trim().replace('_', "-"), true).map_err(|_| {
                    let known = [$(Self::$variant.to_string()),+].join(", ");
                    de::Error::custom(format!("`{word}` is not one of {known}"))
                })
            }
        }
    };
}
pub(super) use words;

words!(Access { ReadOnly, Workspace, Full });
words!(Role { Implementation, Review, Research });
words!(Tier { Cheap, Standard, Deep });
words!(McpMode { None, Inherit });
words!(Split { Right, Down });

const WHAT: &str = "What runs";
const AUTHORITY: &str = "Authority";
const TIME: &str = "Time";
const SPEND: &str = "Spend";
const PLACE: &str = "Place";
const GATES: &str = "Gates";
const OTHERS: &str = "With others";

// Unset options stay `None` or empty, so that layers of them can be laid over each other.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunOptions {
    /// The run's name: letters, digits, `-` and `_` (default: a short readable one)
    #[arg(long, help_heading = WHAT)]
    pub name: Option<String>,
    /// Reap a finished run of this name first
    #[arg(long, help_heading = WHAT, num_args = 0, default_missing_value = "true")]
    pub replace: Option<bool>,
    /// The directory to work in (default: the current one)
    #[arg(short = 'C', long, value_name = "DIR", help_heading = WHAT)]
    pub cwd: Option<PathBuf>,
    /// The model, in the engine's own words
    #[arg(long, help_heading = WHAT)]
    pub model: Option<String>,
    /// The reasoning effort, in the engine's own words
    #[arg(long, help_heading = WHAT)]
    pub effort: Option<String>,
    /// Choose the model by tier
    #[arg(long, help_heading = WHAT, ignore_case = true)]
    pub tier: Option<Tier>,
    /// Standing instructions, added to the engine's own
    #[arg(long, value_name = "TEXT", help_heading = WHAT, allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    /// Further arguments for the engine
    #[arg(last = true, value_name = "ENGINE_ARGS")]
    #[serde(deserialize_with = "one_or_many")]
    pub args: Vec<String>,

    /// The kind of work; review and research are read-only by default
    #[arg(long, help_heading = AUTHORITY, ignore_case = true)]
    pub role: Option<Role>,
    /// What the child may write (default: workspace)
    #[arg(long, help_heading = AUTHORITY, ignore_case = true)]
    pub access: Option<Access>,
    /// Further paths that the child may write
    #[arg(long, value_name = "PATHS", value_delimiter = ',', help_heading = AUTHORITY)]
    #[serde(deserialize_with = "comma_list")]
    pub writable: Vec<PathBuf>,
    /// Stop at each permission request until `approve` or `deny`
    #[arg(long, help_heading = AUTHORITY, num_args = 0, default_missing_value = "true")]
    pub ask: Option<bool>,
    /// Whether the child gets your MCP servers (default: none)
    #[arg(long, help_heading = AUTHORITY, ignore_case = true)]
    pub mcp: Option<McpMode>,
    /// Pass a withheld variable on, or set one; a value is stored with the run
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = AUTHORITY)]
    #[serde(deserialize_with = "one_or_many")]
    pub env: Vec<String>,

    /// The longest that one turn may take; 0 for no limit (default: 1h)
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    pub timeout: Option<Span>,
    /// The longest silence; 0 for no limit (default: 15m)
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    pub stall: Option<Span>,
    /// The longest that the whole run may take, queue and gates included
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    pub deadline: Option<Span>,
    /// Further attempts after a rate limit, stall, crash or engine error (default: 0)
    #[arg(long, value_name = "N", help_heading = TIME)]
    pub retries: Option<u32>,
    /// The profile that takes the task over when this one cannot go on
    #[arg(long, value_name = "PROFILE", help_heading = TIME)]
    pub fallback: Option<String>,

    /// Stop once the run has cost this many dollars
    #[arg(long, value_name = "USD", help_heading = SPEND)]
    pub budget_usd: Option<f64>,
    /// Stop after this many tokens of uncached input plus output
    #[arg(long, value_name = "N", help_heading = SPEND)]
    pub max_tokens: Option<u64>,
    /// Stop after this many model responses
    #[arg(long, value_name = "N", help_heading = SPEND)]
    pub max_turns: Option<u64>,
    /// Open a ledger of this many dollars, shared with members, descendants and judges
    #[arg(long, value_name = "USD", help_heading = SPEND)]
    pub tree_budget_usd: Option<f64>,
    /// Open a ledger of this many tokens
    #[arg(long, value_name = "N", help_heading = SPEND)]
    pub tree_max_tokens: Option<u64>,
    /// Join the ledger that this run or group opened
    #[arg(long, value_name = "ID", help_heading = SPEND)]
    pub ledger: Option<String>,

    /// Work in a private checkout, on the branch depute/NAME
    #[arg(long, help_heading = PLACE, num_args = 0, default_missing_value = "true")]
    pub worktree: Option<bool>,
    /// Where the checkout starts; `dirty` takes your uncommitted changes along (default: HEAD)
    #[arg(long, value_name = "REF", help_heading = PLACE)]
    pub base: Option<String>,
    /// Ignored files to copy into the checkout
    #[arg(long, value_name = "PATHS", value_delimiter = ',', help_heading = PLACE)]
    #[serde(deserialize_with = "comma_list")]
    pub copy: Vec<PathBuf>,
    /// A shell command to run before the child starts
    #[arg(long, value_name = "CMD", help_heading = PLACE)]
    pub setup: Option<String>,
    /// Write in a directory where another run is writing
    #[arg(long, help_heading = PLACE, num_args = 0, default_missing_value = "true")]
    pub share_dir: Option<bool>,
    /// Open the engine's own interface in a tmux or herdr pane
    #[arg(long, help_heading = PLACE, num_args = 0, default_missing_value = "true")]
    pub pane: Option<bool>,
    /// Split the caller's pane instead of opening a tab
    #[arg(long, help_heading = PLACE, ignore_case = true)]
    pub split: Option<Split>,
    /// Move the focus to the new pane
    #[arg(long, help_heading = PLACE, num_args = 0, default_missing_value = "true")]
    pub focus: Option<bool>,
    /// Keep the pane open after the answer, as `spawn` does
    #[arg(long, help_heading = PLACE, num_args = 0, default_missing_value = "true")]
    pub keep: Option<bool>,

    /// A shell command that must pass on the child's work
    #[arg(long, value_name = "CMD", help_heading = GATES)]
    pub verify: Option<String>,
    /// The longest that the verify command may take (default: 10m)
    #[arg(long, value_name = "TIME", help_heading = GATES)]
    pub verify_timeout: Option<Span>,
    /// How often a failed verify goes back to the child (default: 1)
    #[arg(long, value_name = "N", help_heading = GATES)]
    pub verify_fixups: Option<u32>,
    /// A JSON Schema that the answer must match
    #[arg(long, value_name = "FILE", help_heading = GATES)]
    pub schema: Option<PathBuf>,
    /// The only paths that the child may change, from the repository's top level
    #[arg(long, value_name = "GLOBS", help_heading = GATES)]
    #[serde(deserialize_with = "one_or_many")]
    pub allow_paths: Vec<String>,
    /// The profile that reviews the work; blocking findings go back to the child
    #[arg(long, value_name = "PROFILE", help_heading = GATES)]
    pub judge: Option<String>,

    /// Start once these runs are ok
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = OTHERS)]
    #[serde(deserialize_with = "comma_list")]
    pub after: Vec<String>,
    /// Start this many attempts, each in its own checkout
    #[arg(long, value_name = "N", help_heading = OTHERS)]
    pub n: Option<u32>,
    /// The profiles that the attempts take in turn
    #[arg(long, value_name = "PROFILES", value_delimiter = ',', help_heading = OTHERS)]
    #[serde(deserialize_with = "comma_list")]
    pub engines: Vec<String>,
    /// Stop the other attempts when one passes its gates
    #[arg(long, help_heading = OTHERS, num_args = 0, default_missing_value = "true")]
    pub race: Option<bool>,
    /// A shell command to run once for each result
    #[arg(long, value_name = "CMD", help_heading = OTHERS)]
    pub on_finish: Option<String>,
    /// Also write NAME-report.json, the last message and any review here
    #[arg(long, value_name = "DIR", help_heading = OTHERS)]
    pub out_dir: Option<PathBuf>,
}

/// These add up across layers: a call's `--env` must not drop the login that a profile selects.
const ADDITIVE: [&str; 2] = ["env", "writable"];

impl RunOptions {
    /// Every option's key.
    pub fn keys() -> Vec<String> {
        Self::default().all_entries().into_iter().map(|(key, _)| key).collect()
    }

    /// The options that are set.
    pub fn entries(&self) -> Map<String, Value> {
        let mut entries = self.all_entries();
        entries.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
        entries
    }

    fn all_entries(&self) -> Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(entries)) => entries,
            _ => Map::new(),
        }
    }

    /// Reads options from a file or a tool call. Keys take dashes or underscores, and an error names its key.
    pub fn from_entries(entries: impl IntoIterator<Item = (String, Value)>) -> Result<Self> {
        let keys = Self::keys();
        let mut checked = Map::new();
        for (typed, value) in entries.into_iter().filter(|(_, value)| !value.is_null()) {
            let key = Self::normal_key(&typed);
            if !keys.contains(&key) {
                return Err(unknown_key(&typed, keys.iter().map(String::as_str)));
            }
            let alone = Map::from_iter([(key.clone(), value.clone())]);
            Self::deserialize(alone).map_err(|cause| Error::refused(format!("`{typed}`: {cause}")))?;
            if checked.insert(key, value).is_some() {
                return Err(Error::refused(format!("`{typed}` is given twice")).hint("keep one spelling of it"));
            }
        }
        Self::deserialize(checked).map_err(Error::bug)
    }

    pub fn normal_key(typed: &str) -> String {
        typed.trim().to_lowercase().replace('-', "_")
    }

    /// These options with `later`'s laid over them.
    pub fn overlay(&self, later: &Self) -> Self {
        let mut merged = self.entries();
        // Each pair says one thing in two ways, so the later layer's way wins.
        for (said, replaces) in [(later.tier.is_some(), "model"), (later.model.is_some(), "tier")] {
            if said {
                merged.remove(replaces);
            }
        }
        if matches!(later.role, Some(Role::Review | Role::Research)) {
            merged.remove("access");
        }
        for (key, value) in later.entries() {
            match (merged.get_mut(&key), value) {
                (Some(Value::Array(earlier)), Value::Array(more)) if ADDITIVE.contains(&key.as_str()) => {
                    earlier.extend(more);
                }
                (_, value) => drop(merged.insert(key, value)),
            }
        }
        Self::deserialize(merged).expect("options read back what they wrote")
    }

    /// Refuses values that have the right type and make no sense.
    pub fn check(&self) -> Result<()> {
        let paths = self.writable.iter().chain(&self.copy).chain(&self.cwd).chain(&self.schema).chain(&self.out_dir);
        if let Some(path) = paths.into_iter().find(|path| path.to_str().is_none()) {
            return Err(Error::refused(format!("the path {} is not UTF-8", path.display())).hint("rename it"));
        }
        let caps = [
            ("--budget-usd", self.budget_usd),
            ("--tree-budget-usd", self.tree_budget_usd),
            ("--max-tokens", self.max_tokens.map(|cap| cap as f64)),
            ("--tree-max-tokens", self.tree_max_tokens.map(|cap| cap as f64)),
            ("--max-turns", self.max_turns.map(|cap| cap as f64)),
            ("--deadline", self.deadline.map(|span| span.0.as_secs_f64())),
        ];
        if let Some((flag, _)) = caps.iter().find(|(_, cap)| cap.is_some_and(|cap| !(cap > 0.0 && cap < 1e15))) {
            let error = Error::refused(format!("{flag} must be above zero and below 10^15"));
            return Err(error.hint("leave it out for no limit"));
        }
        for (flag, count) in [("--retries", self.retries), ("--verify-fixups", self.verify_fixups)] {
            if count.is_some_and(|count| count > 20) {
                return Err(Error::refused(format!("{flag} is at most 20")).hint(format!("{flag} 2")));
            }
        }
        for (flag, command) in [("--verify", &self.verify), ("--setup", &self.setup)] {
            if command.as_ref().is_some_and(|command| command.trim().is_empty()) {
                return Err(Error::refused(format!("{flag} is empty")).hint("give a shell command, or leave it out"));
            }
        }
        if let Some(entry) = self.env.iter().find(|entry| entry.is_empty() || entry.starts_with('=')) {
            return Err(Error::refused(format!("--env `{entry}` names no variable")).hint("--env NAME[=VALUE]"));
        }
        self.name.as_deref().map_or(Ok(()), check_name)
    }

    pub fn access(&self) -> Access {
        let reads = matches!(self.role, Some(Role::Review | Role::Research));
        self.access.unwrap_or(if reads { Access::ReadOnly } else { Access::Workspace })
    }

    pub fn timeout(&self) -> Option<Span> {
        limit(self.timeout, 3600)
    }

    pub fn stall(&self) -> Option<Span> {
        limit(self.stall, 900)
    }

    pub fn verify_timeout(&self) -> Option<Span> {
        limit(self.verify_timeout, 600)
    }

    pub fn in_checkout(&self) -> bool {
        self.worktree == Some(true)
    }

    pub fn in_pane(&self) -> bool {
        self.pane == Some(true)
    }

    pub fn opens_ledger(&self) -> bool {
        self.tree_budget_usd.is_some() || self.tree_max_tokens.is_some()
    }

    pub fn asks(&self) -> bool {
        self.ask == Some(true)
    }

    /// Matches what `allow_paths` allows. A glob that names a directory allows all that is in it.
    pub fn allowed_paths(&self) -> Result<GlobSet> {
        let (mut set, globs) = (GlobSet::builder(), self.allowed_globs());
        if globs.is_empty() && !self.allow_paths.is_empty() {
            return Err(Error::refused("--allow-paths is empty").hint("give a glob, or leave it out"));
        }
        for typed in globs {
            if typed.starts_with('!') {
                let error = Error::refused(format!("--allow-paths `{typed}`: a glob cannot be negated"));
                return Err(error.hint("list what may change"));
            }
            let glob = typed.trim_start_matches("./").trim_end_matches('/');
            let glob = if matches!(glob, "" | ".") { "**" } else { glob };
            if glob.starts_with('/') || glob.split('/').any(|part| part == "..") {
                let error = Error::refused(format!("--allow-paths `{typed}` is not within the repository"));
                return Err(error.hint("write it from the repository's top level, as in src/**"));
            }
            for glob in [glob, &format!("{glob}/**")] {
                set.add(GlobBuilder::new(glob).literal_separator(true).build().or_refuse("--allow-paths")?);
            }
        }
        set.build().or_refuse("--allow-paths")
    }

    /// `allow_paths`, split at the commas that are outside `{a,b}`.
    pub fn allowed_globs(&self) -> Vec<&str> {
        let mut depth = 0;
        let mut separates = |c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        };
        let mut globs = Vec::new();
        for list in &self.allow_paths {
            globs.extend(list.split(&mut separates).map(str::trim).filter(|glob| !glob.is_empty()));
        }
        globs
    }
}

fn limit(set: Option<Span>, default_seconds: u64) -> Option<Span> {
    Some(set.unwrap_or(Span::seconds(default_seconds))).filter(|span| !span.0.is_zero())
}

pub(super) fn unknown_key<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let hint =
        text::nearest(typed, known).map_or("`depute run --help` lists the options".into(), |key| format!("`{key}`"));
    Error::refused(format!("unknown key `{typed}`")).hint(hint)
}

/// A name is also a directory and part of a branch name, so it is kept plain.
pub fn check_name(name: &str) -> Result<()> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_');
    if plain && (1..=100).contains(&name.len()) && !name.starts_with('-') {
        return Ok(());
    }
    Err(Error::refused(format!("`{}` cannot be a name", text::one_line(name, 110)))
        .hint("use 1 to 100 letters, digits, `-` and `_`, not starting with `-`"))
}

fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
    split: fn(&str) -> Value,
) -> Result<Vec<T>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    Vec::deserialize(value.as_str().map(split).unwrap_or(value)).map_err(de::Error::custom)
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    list(deserializer, |one| [one].into())
}

fn comma_list<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    list(deserializer, |items| items.split(',').map(str::trim).filter(|item| !item.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn options(value: Value) -> Result<RunOptions> {
        RunOptions::from_entries(value.as_object().unwrap().clone())
    }

    #[test]
    fn the_later_layer_wins_and_additive_lists_add_up() {
        let profile = options(json!({"model": "m", "env": "A=1,2", "copy": "a, b", "Budget-USD": 5})).unwrap();
        let merged = profile.overlay(&options(json!({"tier": "Deep", "env": ["B"], "copy": ["c"]})).unwrap());
        let expected = json!({"tier": "deep", "env": ["A=1,2", "B"], "copy": ["c"], "budget_usd": 5.0});
        assert_eq!(Value::Object(merged.entries()), expected);
    }

    #[test]
    fn a_reading_role_is_not_widened_by_an_earlier_layer() {
        let defaults = options(json!({"access": "full"})).unwrap();
        assert_eq!(defaults.overlay(&options(json!({"role": "review"})).unwrap()).access(), Access::ReadOnly);
    }

    #[test]
    fn errors_name_the_key() {
        assert_eq!(options(json!({"budget_ust": 1})).unwrap_err().hint.unwrap(), "`budget_usd`");
        assert!(options(json!({"timeout": "soon"})).unwrap_err().message.starts_with("`timeout`: `soon` is not"));
    }

    #[test]
    fn braces_keep_their_commas() {
        let options = options(json!({"allow_paths": ["src/*.{rs,md}, docs", "x"]})).unwrap();
        assert_eq!(options.allowed_globs(), ["src/*.{rs,md}", "docs", "x"]);
    }
}
