//! Ledgers and their charges, and the pauses of rate-limited accounts.

use jiff::Timestamp;
use rusqlite::params;

use super::{Store, from_json, to_json};
use crate::model::{Charge, EngineKind, Error, Ledger, Pause, Result, Run, text};

impl Store {
    /// Opens the ledger, or changes the caps that are given and keeps its charges.
    pub fn set_ledger(&self, id: &str, budget_usd: Option<f64>, max_tokens: Option<u64>) -> Result<()> {
        let sql = "INSERT INTO ledgers VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE
                   SET budget_usd = coalesce(?2, budget_usd), max_tokens = coalesce(?3, max_tokens)";
        self.execute(sql, params![id, budget_usd, max_tokens.map(stored)]).map(drop)
    }

    pub fn ledger(&self, id: &str) -> Result<Option<Ledger>> {
        let sql = "SELECT budget_usd, max_tokens, total(tokens), sum(usd), total(tokens > 0 AND usd IS NULL) > 0
                   FROM ledgers LEFT JOIN charges ON ledger = id WHERE id = ? GROUP BY id";
        let found = self.query(sql, [id], |row| {
            Ok(Ledger {
                id: id.to_owned(),
                budget_usd: row.get(0)?,
                max_tokens: row.get::<_, Option<i64>>(1)?.map(i64::unsigned_abs),
                tokens: row.get::<_, f64>(2)? as u64,
                cost_usd: row.get(3)?,
                cost_is_partial: row.get(4)?,
            })
        });
        Ok(found?.pop())
    }

    /// A ledger that the caller has named.
    pub fn named_ledger(&self, id: &str) -> Result<Ledger> {
        let missing = || Error::refused(format!("there is no ledger `{}`", text::one_line(id, 110)));
        self.ledger(id)?.ok_or_else(|| missing().hint("depute budget"))
    }

    pub fn ledger_ids(&self) -> Result<Vec<String>> {
        self.query("SELECT id FROM ledgers", [], |row| row.get(0))
    }

    /// Why the first empty one of these ledgers is empty.
    pub fn emptied(&self, ledgers: &[String]) -> Result<Option<String>> {
        for id in ledgers {
            if let Some(reason) = self.ledger(id)?.and_then(|ledger| ledger.emptied()) {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    pub fn charges(&self, ledger: &str) -> Result<Vec<Charge>> {
        self.query("SELECT run, tokens, usd FROM charges WHERE ledger = ?", [ledger], |row| {
            Ok(Charge { run: row.get(0)?, tokens: row.get::<_, f64>(1)? as u64, cost_usd: row.get(2)? })
        })
    }

    /// Adds spend to each of the run's ledgers. A charge of nothing makes the run a member.
    pub fn charge(&self, run: &Run, tokens: u64, usd: Option<f64>) -> Result<()> {
        let sql = "INSERT INTO charges VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE
                   SET tokens = tokens + ?3, usd = coalesce(usd + ?4, usd, ?4)";
        let charge = |ledger| self.execute(sql, params![ledger, run.name(), stored(tokens), usd]).map(drop);
        run.spec.ledgers.iter().try_for_each(charge)
    }

    pub fn unfinished_members(&self, ledger: &str) -> Result<Vec<String>> {
        let sql = "SELECT run FROM charges JOIN runs ON name = run WHERE ledger = ? AND NOT finished";
        self.query(sql, [ledger], |row| row.get(0))
    }

    pub(super) fn drop_ledger_if_unused(&self, id: &str) -> Result<()> {
        let sql = "SELECT 1 FROM charges JOIN runs ON name = run WHERE ledger = ? LIMIT 1";
        if self.query(sql, [id], |_| Ok(()))?.is_empty() {
            self.execute("DELETE FROM charges WHERE ledger = ?", [id])?;
            self.execute("DELETE FROM ledgers WHERE id = ?", [id])?;
        }
        Ok(())
    }

    pub fn pause(&self, pause: &Pause) -> Result<()> {
        let sql = "INSERT INTO pauses VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE
                   SET until = ?3, reason = ?4 WHERE until < ?3";
        let values = params![to_json(&pause.engine)?, pause.account, pause.until.as_millisecond(), pause.reason];
        self.execute(sql, values).map(drop)
    }

    /// The pauses that have not ended.
    pub fn pauses(&self) -> Result<Vec<Pause>> {
        let sql = "SELECT engine, account, until, reason FROM pauses WHERE until > ?";
        self.query(sql, [Timestamp::now().as_millisecond()], |row| {
            let until = Timestamp::from_millisecond(row.get(2)?).unwrap_or_default();
            Ok(Pause { engine: from_json(row, 0)?, account: row.get(1)?, until, reason: row.get(3)? })
        })
    }

    pub fn unpause(&self, engine: EngineKind) -> Result<()> {
        self.execute("DELETE FROM pauses WHERE engine = ?", [to_json(&engine)?]).map(drop)
    }
}

fn stored(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
