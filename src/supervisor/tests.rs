//! The decisions, tested without processes.
