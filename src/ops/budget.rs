//! Ledgers and pauses.

use serde::Serialize;

use super::Context;
use crate::model::{Charge, EngineKind, Ledger, Pause, Result};
use crate::supervisor::queue;

#[derive(Clone, Debug, Serialize)]
pub struct Statement {
    #[serde(flatten)]
    pub ledger: Ledger,
    pub runs: Vec<Charge>,
}

/// One ledger, or all of them.
pub fn statements(context: &Context, id: Option<&str>) -> Result<Vec<Statement>> {
    let ids = id.map_or_else(|| context.store.ledger_ids(), |id| Ok(vec![id.to_owned()]))?;
    let statement =
        |id: &String| Ok(Statement { ledger: context.store.named_ledger(id)?, runs: context.store.charges(id)? });
    ids.iter().map(statement).collect()
}

/// Lifts an engine's pauses, and returns them.
pub fn unpause(context: &Context, engine: EngineKind) -> Result<Vec<Pause>> {
    context.authority.check_is_user("lift a pause")?;
    let mut pauses = context.store.pauses()?;
    pauses.retain(|pause| pause.engine == engine);
    if !pauses.is_empty() {
        queue::change(&context.store, || context.store.unpause(engine))?;
    }
    Ok(pauses)
}
