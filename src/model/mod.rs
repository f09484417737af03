//! Plain types shared by every layer. Nothing here does I/O.

mod config;
mod env;
mod error;
mod event;
mod ledger;
mod node;
mod options;
mod record;
mod review;
mod run;
mod span;
mod spec;
pub mod summary;
pub mod template;
pub mod text;

pub use config::{Config, EngineSettings, Price, Profile};
pub use env::Env;
pub use error::{Because, Error, ErrorKind, Result};
pub use event::{Event, Failure, LogLine, Request, Spend, ToolKind, TurnCause};
pub use ledger::{Charge, Ledger, Pause, ROUNDING};
pub use node::{Job, Node};
pub use options::{Access, McpMode, Role, RunOptions, Split, Tier, check_name};
pub use record::{
    Changes, Delivery, FailureClass, Kind, Limits, Phase, Queue, Receipt, Record, Status, Usage, Verify, VerifyStatus,
};
pub use review::{Assignment, Finding, Gate, Review, STAGES, Severity, Verdict};
pub use run::{Caps, Message, Progress, Run, Stage, Used, new_token};
pub use span::Span;
pub use spec::{Account, Agent, EngineKind, Spec};
