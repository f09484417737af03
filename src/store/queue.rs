//! Who may run now. Whoever changes the queue also works out whom that lets in, so there is no scheduler.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Store, from_json, to_json};
use crate::model::{EngineKind, Pause, Queue, Result, Run, text};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Needs {
    engine: EngineKind,
    account: String,
    max_running: u32,
    engine_max_running: Option<u32>,
    ancestors: Vec<String>,
    writes_in: Option<PathBuf>,
    shares_dir: bool,
}

#[derive(Clone, Debug)]
struct Slot {
    run: String,
    holds: bool,
    /// It waits for runs below it, which may use its place meanwhile.
    lends: bool,
    needs: Needs,
}

/// The queue after a change.
#[derive(Debug, Default)]
pub struct Dispatch {
    /// The runs that were just given a slot. They must be woken.
    pub admitted: Vec<String>,
    pub holders: Vec<String>,
    pub waiting: HashMap<String, Queue>,
    /// When the next pause ends.
    pub changes_at: Option<Timestamp>,
}

impl Store {
    /// Puts the run at the back of the queue, unless it is in it.
    pub fn enqueue(&self, run: &Run) -> Result<()> {
        let spec = &run.spec;
        let needs = Needs {
            engine: spec.agent.engine,
            account: spec.agent.account_key(),
            max_running: spec.max_running,
            engine_max_running: spec.agent.max_running,
            ancestors: spec.ancestors.clone(),
            writes_in: spec.writes_in.clone(),
            shares_dir: spec.options.share_dir == Some(true),
        };
        let sql = "INSERT OR IGNORE INTO slots (run, holds, lends, needs) VALUES (?, 0, 0, ?)";
        self.execute(sql, [run.name(), &to_json(&needs)?]).map(drop)
    }

    pub fn dequeue(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM slots WHERE run = ?", [name]).map(drop)
    }

    pub fn lend_slot(&self, name: &str, lends: bool) -> Result<()> {
        self.execute("UPDATE slots SET lends = ? WHERE run = ?", params![lends, name]).map(drop)
    }

    /// None if the run is not in the queue at all.
    pub fn holds_slot(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.query("SELECT holds FROM slots WHERE run = ?", [name], |row| row.get(0))?.pop())
    }

    /// Gives out the free slots.
    pub fn dispatch(&self) -> Result<Dispatch> {
        self.write(|| {
            let dispatch = self.queue()?;
            for name in &dispatch.admitted {
                self.execute("UPDATE slots SET holds = 1 WHERE run = ?", [name])?;
            }
            Ok(dispatch)
        })
    }

    /// What `dispatch` would do.
    pub fn queue(&self) -> Result<Dispatch> {
        let slots = self.query("SELECT run, holds, lends, needs FROM slots ORDER BY ticket", [], |row| {
            Ok(Slot { run: row.get(0)?, holds: row.get(1)?, lends: row.get(2)?, needs: from_json(row, 3)? })
        })?;
        Ok(admit(&slots, &self.pauses()?))
    }
}

fn admit(slots: &[Slot], pauses: &[Pause]) -> Dispatch {
    let (mut holders, waiters): (Vec<&Slot>, Vec<&Slot>) = slots.iter().partition(|slot| slot.holds);
    let mut dispatch = Dispatch { changes_at: pauses.iter().map(|pause| pause.until).min(), ..Dispatch::default() };
    for waiter in waiters {
        if let Some(reason) = obstacle(&waiter.needs, &holders, pauses) {
            let position = Some(dispatch.waiting.len() as u32 + 1);
            dispatch.waiting.insert(waiter.run.clone(), Queue { reason, position });
        } else {
            dispatch.admitted.push(waiter.run.clone());
            holders.push(waiter);
        }
    }
    dispatch.holders = holders.into_iter().map(|slot| slot.run.clone()).collect();
    dispatch
}

fn obstacle(needs: &Needs, holders: &[&Slot], pauses: &[Pause]) -> Option<String> {
    if let Some(pause) = pauses.iter().find(|pause| pause.engine == needs.engine && pause.account == needs.account) {
        return Some(format!("{} is paused until {:.0}", pause.engine, pause.until));
    }
    let is_above = |slot: &Slot| needs.ancestors.contains(&slot.run);
    let borrows = holders.iter().any(|slot| slot.lends && is_above(slot));
    let busy = || holders.iter().filter(|slot| !(borrows && slot.lends));
    if busy().count() >= needs.max_running as usize {
        return Some(format!("max_running allows {} at once", text::count(needs.max_running as usize, "run")));
    }
    let same_engine = busy().filter(|slot| slot.needs.engine == needs.engine).count();
    if let Some(most) = needs.engine_max_running.filter(|most| same_engine >= *most as usize) {
        return Some(format!("max_running of {} allows {} at once", needs.engine, text::count(most as usize, "run")));
    }
    let dir = needs.writes_in.as_ref().filter(|_| !needs.shares_dir)?;
    let writes_there = |slot: &&&Slot| slot.needs.writes_in.as_ref().is_some_and(|other| overlap(dir, other));
    let writer = holders.iter().filter(writes_there).find(|slot| !is_above(slot))?;
    Some(format!("`{}` is writing in the same directory", writer.run))
}

/// Whether one directory is, or holds, the other.
pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn slot(run: &str, holds: bool, engine: EngineKind) -> Slot {
        let needs = Needs {
            engine,
            account: "login".into(),
            max_running: 2,
            engine_max_running: (engine == EngineKind::Codex).then_some(1),
            ancestors: Vec::new(),
            writes_in: None,
            shares_dir: false,
        };
        Slot { run: run.into(), holds, lends: false, needs }
    }

    proptest! {
        #[test]
        fn limits_hold_and_every_run_gets_its_turn(
            runs in prop::collection::vec((any::<bool>(), prop::option::of("(/[ab]){1,2}"), any::<prop::sample::Index>()), 1..12),
        ) {
            let mut slots = Vec::new();
            for (name, (is_codex, dir, _)) in runs.iter().enumerate() {
                let mut slot = slot(&name.to_string(), false, if *is_codex { EngineKind::Codex } else { EngineKind::Claude });
                slot.needs.writes_in = dir.as_ref().map(PathBuf::from);
                slots.push(slot);
            }
            for (_, _, ends) in runs {
                let Dispatch { holders, waiting, .. } = admit(&slots, &[]);
                prop_assert_eq!(holders.len() + waiting.len(), slots.len());
                prop_assert!(holders.contains(&slots[0].run) || slots.iter().any(|slot| slot.holds), "nothing can run");
                slots.iter_mut().for_each(|slot| slot.holds = holders.contains(&slot.run));
                let held: Vec<&Needs> = slots.iter().filter(|slot| slot.holds).map(|slot| &slot.needs).collect();
                prop_assert!(held.len() <= 2);
                if let [one, other] = held[..] {
                    prop_assert!(one.engine == EngineKind::Claude || other.engine == EngineKind::Claude);
                    prop_assert!(!one.writes_in.iter().zip(&other.writes_in).any(|(one, other)| overlap(one, other)));
                }
                slots.retain(|slot| slot.run != *ends.get(&holders));
            }
        }
    }

    #[test]
    fn a_full_engine_does_not_hold_up_another() {
        use EngineKind::{Claude, Codex};
        let slots =
            [slot("a", true, Codex), slot("b", false, Codex), slot("c", false, Claude), slot("d", false, Claude)];
        let dispatch = admit(&slots, &[]);
        assert_eq!(dispatch.admitted, ["c"]);
        assert_eq!((dispatch.waiting["b"].position, dispatch.waiting["d"].position), (Some(1), Some(2)));
    }

    #[test]
    fn a_lent_slot_goes_only_to_a_descendant() {
        let mut slots = ["parent", "busy", "stranger", "child"].map(|run| slot(run, false, EngineKind::Claude));
        (slots[0].holds, slots[0].lends, slots[1].holds) = (true, true, true);
        slots[3].needs.ancestors = vec!["parent".into()];
        assert_eq!(admit(&slots, &[]).admitted, ["child"]);
    }

    #[test]
    fn a_pause_holds_one_account() {
        let mut slots = ["paused", "other"].map(|run| slot(run, false, EngineKind::Claude));
        slots[1].needs.account = "key".into();
        let until = Timestamp::MAX;
        let pause = Pause { engine: EngineKind::Claude, account: "login".into(), until, reason: String::new() };
        let dispatch = admit(&slots, &[pause]);
        assert_eq!((dispatch.admitted, dispatch.changes_at), (vec!["other".to_owned()], Some(until)));
    }
}
