//! Editing a settings file, JSON or TOML, and leaving the rest of it as it was typed.

use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use crate::model::{Because, Error, Result};

/// What depute keeps in one file.
pub enum Settings {
    /// The table `depute` in this table, with these keys.
    Server(&'static str, Vec<(&'static str, Want)>),
    /// This rule in claude's `permissions.allow`.
    Allowed(&'static str),
}

pub enum Want {
    Exactly(Value),
    /// Unless the key has a value.
    Initially(Value),
    /// A list or a table with at least these members.
    Including(Value),
    /// A command line with this program. Arguments that are there stay.
    Starting(Value),
}

impl Want {
    /// The value to write, if `old` will not do.
    fn over(&self, old: Option<Value>) -> Option<Value> {
        let new = match (self, old.clone()) {
            (Self::Initially(_), Some(old)) => old,
            (Self::Including(Value::Array(wanted)), Some(Value::Array(old))) => {
                old.iter().chain(wanted.iter().filter(|item| !old.contains(item))).cloned().collect()
            }
            (Self::Including(Value::Object(wanted)), Some(Value::Object(old))) => {
                wanted.clone().into_iter().chain(old).collect()
            }
            (Self::Starting(Value::Array(wanted)), Some(Value::Array(old))) if old.len() > 1 => {
                wanted.iter().take(1).chain(&old[1..]).cloned().collect()
            }
            (Self::Exactly(value) | Self::Initially(value) | Self::Including(value) | Self::Starting(value), _) => {
                value.clone()
            }
        };
        Some(new).filter(|new| Some(new) != old.as_ref())
    }
}

const NAME: &str = "depute";

pub fn edit(path: &Path, old: &str, settings: &Settings, remove: bool) -> Result<String> {
    let (mark, text) = old.split_at(if old.starts_with('\u{feff}') { 3 } else { 0 });
    let text = text.replace("\r\n", "\n");
    let new = match settings {
        Settings::Server(table, keys) if path.extension().is_some_and(|it| it == "toml") => {
            edit_toml(&text, table, keys, remove)?
        }
        _ => edit_json(&text, settings, remove)?,
    };
    if new == text {
        return Ok(old.to_owned());
    }
    Ok(mark.to_owned() + &if old.contains("\r\n") { new.replace('\n', "\r\n") } else { new })
}

fn not_a_table(key: &str) -> Error {
    Error::refused(format!("`{key}` has an unexpected type"))
}

fn edit_json(text: &str, settings: &Settings, remove: bool) -> Result<String> {
    let root = CstRootNode::parse(text, &Default::default()).or_refuse("not JSON")?;
    if remove {
        root.object_value().and_then(|top| remove_from_json(&top, settings));
        return Ok(root.to_string());
    }
    let within = |object: &CstObject, key| object.object_value_or_create(key).ok_or_else(|| not_a_table(key));
    let top = root.object_value_or_create().ok_or_else(|| Error::refused("not a JSON object"))?;
    match settings {
        Settings::Server(table, keys) => {
            let server = within(&within(&top, table)?, NAME)?;
            for (key, want) in keys {
                let old = server.get(key);
                match (want.over(old.as_ref().and_then(|old| value_of(&old.value()?))), old) {
                    (Some(new), Some(old)) => old.set_value(json_input(new)),
                    (Some(new), None) => drop(server.append(key, json_input(new))),
                    (None, _) => {}
                }
            }
        }
        Settings::Allowed(rule) => {
            let allowed =
                within(&top, "permissions")?.array_value_or_create("allow").ok_or_else(|| not_a_table("allow"))?;
            if !allowed.elements().iter().any(|item| value_of(item).is_some_and(|item| item == *rule)) {
                allowed.append((*rule).into());
            }
        }
    }
    Ok(root.to_string())
}

fn remove_from_json(top: &CstObject, settings: &Settings) -> Option<()> {
    match settings {
        Settings::Server(table, _) => {
            top.object_value(table)?.get(NAME)?.remove();
            remove_if_bare(top, table)
        }
        Settings::Allowed(rule) => {
            let permissions = top.object_value("permissions")?;
            let allowed = permissions.array_value("allow")?.elements();
            allowed.into_iter().find(|item| value_of(item).is_some_and(|item| item == *rule))?.remove();
            remove_if_bare(&permissions, "allow").and_then(|()| remove_if_bare(top, "permissions"))
        }
    }
}

/// Bare is with no member and no comment.
fn remove_if_bare(object: &CstObject, key: &str) -> Option<()> {
    let property = object.get(key)?;
    let text = property.value()?.to_string();
    text[1..text.len() - 1].trim().is_empty().then(|| property.remove())
}

fn value_of(node: &CstNode) -> Option<Value> {
    jsonc_parser::parse_to_serde_value(&node.to_string(), &Default::default()).ok()
}

fn json_input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(json_input).collect()),
        Value::Object(fields) => CstInputValue::Object(fields.into_iter().map(|(k, v)| (k, json_input(v))).collect()),
    }
}

fn edit_toml(text: &str, table: &str, keys: &[(&str, Want)], remove: bool) -> Result<String> {
    let mut document: DocumentMut = text.parse().or_refuse("not TOML")?;
    if remove {
        let removed = document.get_mut(table).and_then(Item::as_table_like_mut).and_then(|all| all.remove(NAME));
        return Ok(if removed.is_some() { document.to_string() } else { text.to_owned() });
    }
    let old: Value = toml::from_str(text).or_refuse("not TOML")?;
    let server = toml_table(toml_table(document.as_table_mut(), table)?, NAME)?;
    for (key, want) in keys {
        if let Some(new) = want.over(old[table][NAME].get(key).cloned()) {
            // Pretty JSON has a line for each item, and for strings, numbers and lists of them it is TOML too.
            let is_long = new.as_array().is_some_and(|items| items.len() > 8);
            let new = if is_long { format!("{new:#}") } else { new.to_string() };
            server.insert(key, Item::Value(new.parse().map_err(Error::bug)?));
        }
    }
    Ok(document.to_string())
}

fn toml_table<'a>(parent: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut table = toml_edit::Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).ok_or_else(|| not_a_table(key))
}
