//! depute hands work to coding agents and brings back evidence.
//!
//! The library exists for the `depute` binary and its tests; it is not a stable API.
//! ARCHITECTURE.md has the code map and the order in which modules may import each other.

pub mod cli;
pub mod engine;
pub mod git;
pub mod group;
pub mod launch;
pub mod mcp;
pub mod model;
pub mod ops;
pub mod os;
pub mod report;
pub mod review;
pub mod store;
pub mod supervisor;
pub mod top;
