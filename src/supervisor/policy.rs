//! What follows a turn: the end, a fix-up, a retry, a fallback or the caller's next message. No I/O.

use std::time::Duration;

use super::prompts;
use crate::model::{Failure, FailureClass, Run, TurnCause};

/// How often blocking findings go back to the child.
const MOST_REVISIONS: u32 = 2;

/// Why a turn did not give a good result.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setback {
    pub failure: Failure,
    /// What to tell the child, if it could put this right.
    pub fix: Option<String>,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self { failure, fix: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NextTurn {
    pub cause: TurnCause,
    pub note: String,
    pub delay: Duration,
}

/// None ends the run. `remembers` says whether the engine still has the conversation.
pub(super) fn decide(run: &mut Run, setback: Option<&Setback>, remembers: bool) -> Option<NextTurn> {
    let turn = |cause, note| Some(NextTurn { cause, note, delay: Duration::ZERO });
    let has_message = !run.progress.inbox.is_empty();
    let Some(Setback { failure, fix }) = setback else {
        return turn(TurnCause::Message, String::new()).filter(|_| has_message);
    };
    let (options, used) = (&run.spec.options, &mut run.progress.used);
    let fixups = match failure.class {
        FailureClass::Schema => Some((&mut used.schema_fixups, 1)),
        FailureClass::Verify => Some((&mut used.verify_fixups, options.verify_fixups.unwrap_or(1))),
        FailureClass::Review => Some((&mut used.revisions, MOST_REVISIONS)),
        _ => None,
    };
    if let (Some((used, allowed)), Some(fix)) = (fixups, fix)
        && *used < allowed
    {
        *used += 1;
        return turn(TurnCause::Fixup, fix.clone());
    }
    use FailureClass::{Auth, Budget, Crash, Dependency, EngineError, Killed, Lost, RateLimit, Stall};
    let may_pass = matches!(failure.class, RateLimit | Stall | Crash | EngineError);
    if may_pass && !failure.permanent && used.retries < options.retries.unwrap_or(0) {
        // After a rate limit the queue holds the run until the reset.
        let seconds = if failure.class == RateLimit { 0 } else { 1 << used.retries.min(6) };
        used.retries += 1;
        let note = prompts::after_failure(run, &failure.reason);
        return Some(NextTurn { cause: TurnCause::Retry, note, delay: Duration::from_secs(seconds) });
    }
    if (may_pass || failure.class == Auth) && run.spec.fallback.is_some() {
        return turn(TurnCause::Fallback, prompts::after_failure(run, &failure.reason));
    }
    let hopeless = failure.permanent || matches!(failure.class, Auth | RateLimit | Budget | Dependency | Killed | Lost);
    turn(TurnCause::Message, String::new()).filter(|_| has_message && remembers && !hopeless)
}

/// Hands the run to its fallback, which starts a conversation of its own.
pub(super) fn fall_back(run: &mut Run, reason: &str) {
    let Run { record, spec, progress } = run;
    let Some(agent) = spec.fallback.take() else { return };
    record.warn(format!("{} took over from {}: {reason}", agent.profile, record.profile));
    (record.profile, record.engine, record.model) = (agent.profile.clone(), agent.engine, agent.model.clone());
    (record.session_id, progress.used.retries, spec.agent) = (None, 0, agent);
}
