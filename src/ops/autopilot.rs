//! Starting an autopilot.

use super::Context;
use super::start::{Started, start_group};
use crate::group::autopilot;
pub use crate::group::autopilot::NOT_FOR_AUTOPILOT;
use crate::launch;
use crate::model::{Result, RunOptions};

/// Returns once the group is on record. With `dry_run` it ends after planning, and its answer is the plan as a file.
pub fn autopilot(context: &Context, profile: &str, task: &str, options: &RunOptions, dry_run: bool) -> Result<Started> {
    launch::check_prompt(task)?;
    start_group(context, autopilot::resolve(context, profile, options, task, dry_run)?)
}
