//! Members that are on record and have no process yet. Their group's coordinator stands in for their supervisor: its
//! lock keeps them from being lost, and its socket takes their calls.

use super::{finish, observe_all, start};
use crate::model::{Env, Failure, Queue, Record, Result, Run, Status, new_token, text};
use crate::store::{Filter, Store};

/// Call it in the transaction that stores the member.
pub(super) fn hold(store: &Store, run: &mut Run) -> Result<()> {
    let (after, group) = (&run.spec.options.after, run.record.group.clone().unwrap_or_default());
    let awaited = if after.is_empty() { format!("its turn in {group}") } else { text::some_of(after, 5) };
    run.record.queue = Some(Queue { reason: format!("it waits for {awaited}"), position: None });
    store.dir(run.name()).hand_to(&group)
}

/// Whether it was lost with its coordinator, before it had a supervisor of its own.
pub fn was_dropped(store: &Store, record: &Record) -> bool {
    record.is_lost() && store.dir(&record.name).is_held()
}

/// Lets a dropped member wait again. Call it in the transaction that revives its group.
pub fn hold_again(store: &Store, mut run: Run) -> Result<()> {
    run.record.reopen();
    hold(store, &mut run)?;
    store.save(&run)?;
    store.dir(run.name()).withdraw_result(run.record.turn);
    Ok(())
}

/// Gives a held member its supervisor.
pub fn release(store: &Store, name: &str, env: &Env) -> Result<()> {
    let (run, claim, dispatch) = store.write(|| {
        let mut run = store.get(name)?;
        run.record.queue = None;
        run.spec.token = new_token();
        start::line_up(store, &mut run)?;
        store.save(&run)?;
        let claim = start::claim(store, &run)?;
        Ok((run, claim, store.dispatch()?))
    })?;
    super::queue::announce(store, &dispatch);
    start::launch(store, run, claim, &dispatch, env).map(drop)
}

/// Ends held members, all in one transaction.
pub fn end(store: &Store, members: &[(String, Failure)], env: &Env) -> Result<Vec<Record>> {
    if members.is_empty() {
        return Ok(Vec::new());
    }
    let record = |(name, failure): &(String, Failure)| {
        let mut run = store.get(name)?;
        finish::record(store, &mut run, Some(failure)).map(|dispatch| (run, dispatch))
    };
    let ended: Vec<_> = store.write(|| members.iter().map(record).collect::<Result<_>>())?;
    let announce = |(run, dispatch)| finish::announce(store, &run, &dispatch, Some(env)).map(|()| run.record);
    ended.into_iter().map(announce).collect()
}

/// A group at work stores nothing of its members. Whoever reads it adds them up, so it cannot be behind them.
pub(super) fn show_members(store: &Store, mut group: Record) -> Result<Record> {
    let members = observe_all(store, Filter { group: Some(&group.name), ..Filter::default() })?;
    store.add_up(&mut group)?;
    let working: Vec<&Record> = members.iter().filter(|it| !it.is_finished() && it.status != Status::Queued).collect();
    if let Some(Record { name, request: Some(request), .. }) = working.iter().find(|it| it.status == Status::Blocked) {
        let mut request = request.clone();
        request.detail = format!("{} (in {name})", request.detail);
        (group.status, group.request) = (Status::Blocked, Some(request));
    }
    group.activity_s = working.iter().filter_map(|member| member.activity_s).min();
    if group.phase.is_none() {
        let names: Vec<&String> = working.iter().map(|member| &member.name).collect();
        let at_work = if names.is_empty() { String::new() } else { format!("; at work: {}", text::some_of(&names, 4)) };
        let finished = members.iter().filter(|member| member.is_finished()).count();
        group.activity = Some(format!("{finished} of {} finished{at_work}", members.len()));
    }
    Ok(group)
}
