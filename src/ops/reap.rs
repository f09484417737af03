//! Removing finished runs.

use super::Context;
use crate::model::{Error, Result};
use crate::supervisor;

/// Removes a finished run, so that a new one can have its name.
pub fn replace(context: &Context, name: &str) -> Result<()> {
    context.authority.check_control(&context.store, name)?;
    let record = supervisor::observe(&context.store, name)?;
    if record.branch.is_some() {
        return Err(Error::refused(format!("`{name}` has a checkout")).hint("another --name"));
    }
    context.store.remove(&record.name)
}
