//! From what a caller asked for to a run that can start: profiles, layers of options, and every refusal.
//! Nothing here creates anything.

mod agent;
mod authority;
mod caller;
mod context;
mod names;
pub mod profiles;
mod resolve;
mod reviewer;
mod upstream;

pub use agent::{check_account, check_caps};
pub use authority::{Authority, Parent, ServerLimits};
pub use caller::Caller;
pub use context::Context;
pub use names::pick_name;
pub use resolve::{LONGEST_PROMPT, check_can_launch, check_prompt, merged_options, resolve, resolve_agent};
pub use reviewer::{NOT_FOR_REVIEWS, check_can_join, judge_profile, resolve_judge, resolve_reviewer};
pub use upstream::{resolve_task, take_upstream_base};
