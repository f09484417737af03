//! Many runs as one job: best-of-N, plans and autopilot.
//!
//! A group and all its members are recorded together. Its coordinator gives each member a supervisor when the
//! member's turn comes (`graph` decides, `runner` acts) and then judges the whole. All that it needs is in the store,
//! so a new coordinator carries on where a lost one stopped.

pub mod autopilot;
pub mod best_of;
mod coordinator;
mod graph;
mod integrate;
pub mod plan;
mod roster;
mod runner;

pub use coordinator::{coordinate, stand_for};
pub use roster::Roster;
