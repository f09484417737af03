//! The profiles, and finding one from what was typed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Context;
use crate::engine;
use crate::model::{EngineKind, Error, Profile, Result, text};
use crate::os::files;

/// The engines that call a model, in the order in which `peer` and `judge` prefer them.
pub const REAL_ENGINES: [EngineKind; 4] =
    [EngineKind::Claude, EngineKind::Codex, EngineKind::Opencode, EngineKind::Gemini];

/// The built-in profiles and the user's, which replace those of the same name.
pub fn all(context: &Context) -> Result<BTreeMap<String, Profile>> {
    let built_in = REAL_ENGINES.into_iter().chain([EngineKind::Scripted]);
    let built_in = built_in.map(|engine| (engine.to_string(), Profile::of(engine)));
    Ok(built_in.chain(context.config()?.profiles.clone()).collect())
}

/// The profile with this name, else the only one whose name has every word of `typed`.
pub fn find(context: &Context, typed: &str) -> Result<(String, Profile)> {
    let (mut profiles, lower) = (all(context)?, typed.trim().to_lowercase());
    let exact =
        profiles.remove_entry(typed).or_else(|| profiles.extract_if(.., |name, _| name.to_lowercase() == lower).next());
    if let Some((name, profile)) = exact {
        return context.authority.check_profile(&name, &profile).map(|()| (name, profile));
    }
    if lower == "peer" {
        return other_than(context, context.caller().engine);
    }
    profiles.retain(|name, profile| context.authority.check_profile(name, profile).is_ok());
    let words: Vec<&str> =
        lower.split(|c: char| c.is_whitespace() || c == '/').filter(|word| !word.is_empty()).collect();
    let fits = |name: &str| !words.is_empty() && words.iter().all(|word| name.to_lowercase().contains(word));
    let mut found: Vec<_> = profiles.extract_if(.., |name, _| fits(name)).collect();
    let typed = text::one_line(typed, 60);
    if found.len() > 1 {
        let names: Vec<&String> = found.iter().map(|(name, _)| name).collect();
        let error = Error::refused(format!("`{typed}` fits several profiles: {}", text::some_of(&names, 10)));
        return Err(error.hint("type more of the name"));
    }
    found.pop().ok_or_else(|| {
        let nearest = text::nearest(&typed, profiles.keys().map(String::as_str));
        let hint = nearest.map_or("depute profiles".to_owned(), |name| format!("`{name}`, or depute profiles"));
        Error::refused(format!("there is no profile `{typed}`")).hint(hint)
    })
}

/// Refuses a run's profile if it is kept from this caller.
pub fn check_offered(context: &Context, name: &str) -> Result<()> {
    if !context.authority.is_harness {
        return Ok(());
    }
    // A profile may have been deleted since the run began. The globs still apply.
    let profile = all(context)?.remove(name).unwrap_or_else(|| Profile::of(EngineKind::Acp));
    context.authority.check_profile(name, &profile)
}

/// The first installed engine that is not this one.
pub fn other_than(context: &Context, engine: Option<EngineKind>) -> Result<(String, Profile)> {
    let others = REAL_ENGINES.into_iter().filter(|other| Some(*other) != engine);
    let mut found = others.filter_map(|other| find(context, &other.to_string()).ok());
    found.find(|(_, profile)| program(context, profile).is_some()).ok_or_else(|| {
        let besides = engine.map_or(String::new(), |engine| format!(" besides {engine}"));
        Error::refused(format!("no engine is installed{besides}")).hint("depute doctor")
    })
}

pub fn command(profile: &Profile) -> Result<Vec<String>> {
    if profile.command.is_empty() { engine::of(profile.engine).command() } else { Ok(profile.command.clone()) }
}

/// Where the profile's program is, if it is installed.
pub fn program(context: &Context, profile: &Profile) -> Option<PathBuf> {
    let env = engine::environment::with_overrides(&context.env, &profile.options.env);
    files::find_program(command(profile).ok()?.first()?, &env, &context.cwd)
}
