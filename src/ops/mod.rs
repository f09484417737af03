//! The verbs, once for every front end. They return values and never print.

pub mod attach;
pub mod autopilot;
pub mod budget;
pub mod collect;
pub mod conflicts;
pub mod diff;
pub mod doctor;
pub mod excerpt;
pub mod feed;
pub mod install;
pub mod kill;
pub mod log;
pub mod plan;
pub mod profiles;
pub mod read;
pub mod reap;
pub mod recover;
mod regroup;
pub mod report;
pub mod review;
pub mod select;
pub mod send;
pub mod start;
pub mod wait;
mod work;

pub use crate::launch::Context;
