//! The operating system: files, locks, sockets, process trees and confinement.

pub mod confine;
pub mod detach;
pub mod files;
pub mod pinned;
pub mod process;
pub mod socket;
pub mod wait;
pub mod writable;
