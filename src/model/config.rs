//! The settings file.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::options::unknown_key;
use super::{Because, EngineKind, Error, Result, RunOptions, Span, Tier, Usage};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub max_running: u32,
    pub max_depth: u32,
    /// How long finished runs are kept. Unset, they stay until they are reaped.
    pub keep_finished: Option<Span>,
    pub defaults: RunOptions,
    pub engines: BTreeMap<EngineKind, EngineSettings>,
    pub prices: BTreeMap<String, Price>,
    pub profiles: BTreeMap<String, Profile>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EngineSettings {
    pub max_running: Option<u32>,
    pub tiers: BTreeMap<Tier, String>,
}

/// Dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    /// Unset, cached input is priced like any other, which can only overstate the cost.
    pub cached: Option<f64>,
    pub output: f64,
}

impl Price {
    pub fn of(&self, usage: &Usage) -> f64 {
        let cached = usage.cached_input_tokens as f64 * self.cached.unwrap_or(self.input);
        (usage.input_tokens as f64 * self.input + cached + usage.output_tokens as f64 * self.output) / 1e6
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub engine: EngineKind,
    /// The program and its first arguments. Empty means the engine's usual one.
    pub command: Vec<String>,
    /// A command, such as `srun`, through which the engine, setup and verify are started.
    pub launcher: Vec<String>,
    /// Whether a lead agent may use it over MCP.
    pub harness: bool,
    pub options: RunOptions,
}

impl Profile {
    pub fn of(engine: EngineKind) -> Self {
        Self { engine, command: Vec::new(), launcher: Vec::new(), harness: true, options: RunOptions::default() }
    }

    fn parse(name: &str, mut table: Table) -> Result<Self> {
        let named_after = EngineKind::deserialize(Value::from(name)).ok();
        let engine = table.take("engine")?.or(named_after);
        let engine = engine.ok_or_else(|| Error::refused("`engine` is missing").hint("engine = \"claude\""))?;
        let profile = Self {
            engine,
            command: table.take("command")?.unwrap_or_default(),
            launcher: table.take("launcher")?.unwrap_or_default(),
            harness: table.take("harness")?.unwrap_or(true),
            options: table.into_options()?,
        };
        if engine == EngineKind::Acp && profile.command.is_empty() {
            return Err(Error::refused("an acp profile needs a `command`").hint("command = [\"my-agent\", \"--acp\"]"));
        }
        Ok(profile)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_running: 8,
            max_depth: 1,
            keep_finished: None,
            defaults: RunOptions::default(),
            engines: BTreeMap::new(),
            prices: BTreeMap::new(),
            profiles: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let entries = toml::from_str(text).map_err(|cause| Error::refused(cause.to_string().trim_end()))?;
        let mut table = Table::new(entries);
        let mut config = Self::default();
        config.max_running = table.take("max_running")?.unwrap_or(config.max_running);
        config.max_depth = table.take("max_depth")?.unwrap_or(config.max_depth);
        config.keep_finished = table.take("keep_finished")?;
        if let Some(defaults) = table.take("defaults")? {
            config.defaults = Table::new(defaults).into_options().map_err(|error| error.within("[defaults]"))?;
        }
        for (name, section) in table.sections("engines")? {
            let place = format!("[engines.{name}]");
            let engine = EngineKind::deserialize(Value::from(name)).or_refuse(&place)?;
            config.engines.insert(engine, EngineSettings::deserialize(section.0).or_refuse(&place)?);
        }
        for (model, section) in table.sections("prices")? {
            let place = format!("[prices.\"{model}\"]");
            let price = Price::deserialize(section.0).or_refuse(&place)?;
            if [price.input, price.cached.unwrap_or(0.0), price.output].iter().any(|rate| *rate < 0.0) {
                return Err(Error::refused("a price cannot be negative").within(place));
            }
            config.prices.insert(model, price);
        }
        for (name, section) in table.sections("profiles")? {
            let profile =
                Profile::parse(&name, section).map_err(|error| error.within(format!("[profiles.\"{name}\"]")));
            config.profiles.insert(name, profile?);
        }
        if let Some(key) = table.0.keys().next() {
            let known = ["max_running", "max_depth", "keep_finished", "defaults", "engines", "prices", "profiles"];
            let error = unknown_key(key, known);
            return Err(if RunOptions::keys().contains(key) { error.hint("move it under [defaults]") } else { error });
        }
        let per_engine = config.engines.values().filter_map(|engine| engine.max_running);
        if per_engine.chain([config.max_running, config.max_depth]).any(|limit| limit == 0) {
            return Err(Error::refused("`max_running` and `max_depth` must be at least 1"));
        }
        Ok(config)
    }
}

/// A table whose known keys are taken out one by one, so that each error can name its key.
struct Table(Map<String, Value>);

impl Table {
    fn new(entries: Map<String, Value>) -> Self {
        Self(entries.into_iter().map(|(key, value)| (RunOptions::normal_key(&key), value)).collect())
    }

    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.0.remove(key).map(T::deserialize).transpose().or_refuse(format!("`{key}`"))
    }

    fn sections(&mut self, key: &str) -> Result<impl Iterator<Item = (String, Self)> + use<>> {
        let sections: BTreeMap<String, Map<String, Value>> = self.take(key)?.unwrap_or_default();
        Ok(sections.into_iter().map(|(name, entries)| (name, Self::new(entries))))
    }

    fn into_options(self) -> Result<RunOptions> {
        let options = RunOptions::from_entries(self.0)?;
        options.check().map(|()| options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_section() {
        let config = Config::parse(
            r#"
            max-running = 3
            [defaults]
            writable = ["~/.cache/bazel"]
            [engines.codex]
            tiers = { cheap = "small" }
            [prices."gpt-5.5"]
            input = 1
            output = 8.0
            [profiles."work/claude/opus"]
            engine = "Claude"
            budget_usd = 5
            [profiles.codex]
            model = "gpt-5.5"
            "#,
        )
        .unwrap();
        assert_eq!(config.max_running, 3);
        assert_eq!(config.engines[&EngineKind::Codex].tiers[&Tier::Cheap], "small");
        assert_eq!(config.prices["gpt-5.5"].of(&Usage::new(1_000_000, 1_000_000, 1_000_000)), 10.0);
        assert_eq!(config.profiles["work/claude/opus"].options.budget_usd, Some(5.0));
        assert_eq!(config.profiles["codex"].engine, EngineKind::Codex);
    }

    #[test]
    fn errors_name_the_place() {
        for (text, expected) in [
            ("max_runing = 1", "unknown key `max_runing` (try: `max_running`)"),
            ("model = 'x'", "unknown key `model` (try: move it under [defaults])"),
            ("[profiles.a]\nengine = 'codex'\nmodle = 'x'", "[profiles.\"a\"]: unknown key `modle` (try: `model`)"),
            ("[profiles.a]\nengine = 'acp'", "needs a `command`"),
            ("[engines.codx]", "[engines.codx]: `codx` is not one of"),
            ("max_depth = 0", "at least 1"),
        ] {
            let error = Config::parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
