//! The test rig. A test makes a [`World`], scripts its model and runs commands in it:
//!
//! ```ignore
//! let world = World::with_repo();
//! world.model.script("TASK", [Step::shell("touch made"), Step::text("done")]);
//! assert_eq!(world.depute(["run", "claude", "TASK"]).ok().text(), "done");
//! ```

mod client;
mod command;
mod engines;
mod model;
#[cfg(target_os = "linux")]
pub mod namespaces;
#[cfg(target_os = "linux")]
pub mod slurm;
mod step;
mod sync;
mod wire;
mod work;
mod world;

pub use client::Client;
pub use command::{Background, Cmd, Finished};
pub use engines::{ENGINES, engine_program};
pub use model::{Model, Request};
pub use step::Step;
pub use sync::{Gate, Hold, eventually, eventually_some};
pub use world::{World, quote, read, write};
