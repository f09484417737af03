//! TOML or JSON, as one tree in which everything knows its line.

use jsonc_parser::common::Ranged;
use jsonc_parser::{ParseOptions, ast};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::Source;
use crate::model::Error;

pub(super) struct Item {
    /// Empty in a list.
    pub key: String,
    pub line: usize,
    pub value: Value,
    /// What a table or a list holds, in the file's order. A key that JSON repeats is here twice.
    pub below: Vec<Item>,
}

/// An error comes with its line.
pub(super) fn parse(source: &Source) -> Result<Item, (usize, Error)> {
    let text = source.text.trim_start_matches('\u{feff}');
    let lines = Lines(memchr::memchr_iter(b'\n', text.as_bytes()).collect());
    let invalid = |format: &str, at: usize, why: String| (lines.of(at), Error::refused(format!("not {format}: {why}")));
    if text.trim_start().starts_with(['{', '/']) || source.label().to_lowercase().ends_with(".json") {
        let options = ParseOptions::default();
        let invalid =
            |error: jsonc_parser::errors::ParseError| invalid("JSON", error.range().start, error.kind().to_string());
        let tree = jsonc_parser::parse_to_ast(text, &Default::default(), &options).map_err(invalid)?;
        let value: Value = jsonc_parser::parse_to_serde_value(text, &options).map_err(invalid)?;
        let below = tree.value.map(|tree| lines.json(&tree, &value)).unwrap_or_default();
        return Ok(Item { key: String::new(), line: 1, value, below });
    }
    let invalid =
        |error: toml::de::Error| invalid("TOML", error.span().map_or(0, |it| it.start), error.message().into());
    let tree = DeValue::Table(DeTable::parse(text).map_err(invalid)?.into_inner());
    let value = toml::from_str(text).map_err(invalid)?;
    Ok(Item { key: String::new(), line: 1, below: lines.toml(&tree, &value), value })
}

/// Where each line ends.
struct Lines(Vec<usize>);

impl Lines {
    fn of(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }

    fn item(&self, key: &str, offset: usize, value: &Value, below: Vec<Item>) -> Item {
        Item { key: key.to_owned(), line: self.of(offset), value: value.clone(), below }
    }

    fn toml(&self, tree: &DeValue, value: &Value) -> Vec<Item> {
        let item = |key, offset, tree, value| self.item(key, offset, value, self.toml(tree, value));
        let mut items: Vec<Item> = match tree {
            DeValue::Table(table) => (table.iter())
                .map(|(key, tree)| item(key.get_ref(), key.span().start, tree.get_ref(), &value[&**key.get_ref()]))
                .collect(),
            DeValue::Array(list) => list
                .iter()
                .enumerate()
                .map(|(at, tree)| item("", tree.span().start, tree.get_ref(), &value[at]))
                .collect(),
            _ => Vec::new(),
        };
        items.sort_by_key(|item| item.line);
        items
    }

    fn json(&self, tree: &ast::Value, value: &Value) -> Vec<Item> {
        let item = |key, offset, tree, value| self.item(key, offset, value, self.json(tree, value));
        match tree {
            ast::Value::Object(table) => (table.properties.iter())
                .map(|entry| item(entry.name.as_str(), entry.name.start(), &entry.value, &value[entry.name.as_str()]))
                .collect(),
            ast::Value::Array(list) => {
                list.elements.iter().enumerate().map(|(at, tree)| item("", tree.start(), tree, &value[at])).collect()
            }
            _ => Vec::new(),
        }
    }
}
