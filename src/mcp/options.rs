//! Run options from a tool call, with hyprpilot's `mode` and `with_config`.

use serde_json::{Map, Value};

use super::call::{Args, plain_file, unquoted};
use crate::model::{Access, Error, Result, RunOptions, text};
use crate::ops::Context;

/// Takes all the arguments that are left.
pub fn take(context: &Context, mut args: Args) -> Result<RunOptions> {
    let mut modes: Vec<Value> = args.optional("mode")?.into_iter().collect();
    let overlays: Vec<Map<String, Value>> = args.list("with_config")?.unwrap_or_default();
    let mut entries = Map::new();
    for (key, value) in overlays.into_iter().flatten() {
        match key.as_str() {
            "mode" => modes.push(value),
            "model" | "effort" => drop(entries.insert(key, value)),
            _ => {
                let error = format!("`with_config` takes model, effort and mode, not `{}`", text::one_line(&key, 60));
                return Err(Error::refused(error).hint("pass a run option as a parameter of its own"));
            }
        }
    }
    for (key, value) in args.rest() {
        let fits = |it: &Value| {
            !it.is_null() && !it.is_string() && RunOptions::from_entries([(key.clone(), it.clone())]).is_ok()
        };
        let value = unquoted(&value).filter(fits).unwrap_or(value);
        entries.insert(key, value);
    }
    let mut options = RunOptions::from_entries(entries)?;
    for mode in &modes {
        // Of several that are asked for, the narrowest holds.
        options.access = options.access.into_iter().chain(access_of(mode)?).min();
    }
    options.schema.iter().try_for_each(|schema| plain_file(context, "schema", schema).map(drop))?;
    Ok(options)
}

/// The access that any engine's word for a mode stands for. None leaves it to the profile.
pub fn access_of(mode: &Value) -> Result<Option<Access>> {
    let word = mode.as_str().unwrap_or_default().to_lowercase().replace(['-', '_', ' '], "");
    Ok(Some(match word.as_str() {
        "default" => return Ok(None),
        "readonly" | "ro" | "read" | "plan" => Access::ReadOnly,
        "workspace" | "workspacewrite" | "write" | "build" | "acceptedits" | "autoedit" => Access::Workspace,
        "full" | "dangerfullaccess" | "bypasspermissions" | "yolo" => Access::Full,
        _ => {
            let error = Error::refused(format!("`mode`: {} is not known", text::one_line(&mode.to_string(), 60)));
            return Err(error.hint("read-only, workspace or full"));
        }
    }))
}
