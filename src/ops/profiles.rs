//! The profiles that a caller may use.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value};

use super::Context;
use crate::launch::profiles;
use crate::model::{Access, EngineKind, Result};

#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub name: String,
    pub engine: EngineKind,
    pub access: Access,
    /// Null if the engine is not installed.
    pub program: Option<PathBuf>,
    /// With the defaults under them. Of `env`, only the names.
    pub options: Map<String, Value>,
}

pub fn list(context: &Context) -> Result<Vec<Listed>> {
    let defaults = &context.config()?.defaults;
    let mut profiles = profiles::all(context)?;
    profiles.retain(|name, profile| context.authority.check_profile(name, profile).is_ok());
    let listed = profiles.into_iter().map(|(name, profile)| {
        let mut options = defaults.overlay(&profile.options);
        options.env.iter_mut().for_each(|entry| entry.truncate(entry.find('=').unwrap_or(entry.len())));
        let program = profiles::program(context, &profile);
        Listed { name, engine: profile.engine, access: options.access(), program, options: options.entries() }
    });
    Ok(listed.collect())
}
