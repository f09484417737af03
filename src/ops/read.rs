//! Reading records.

use super::Context;
use crate::model::{Error, Pause, Record, Result};
use crate::os::files;
use crate::store::Filter;
use crate::supervisor;

/// How much of an answer a record carries unless the caller says otherwise.
pub const MAX_CHARS: usize = 20_000;

/// The run as it is now, or as it was when an earlier turn ended. The answer is whole.
pub fn record(context: &Context, name: &str, turn: Option<u32>) -> Result<Record> {
    let record = supervisor::observe(&context.store, name)?;
    match turn.filter(|turn| *turn != record.turn) {
        None => Ok(record),
        Some(turn) => {
            check_turn(&record, turn)?;
            files::read_json(&context.store.dir(&record.name).turn(turn).result())
        }
    }
}

pub fn check_turn(record: &Record, turn: u32) -> Result<()> {
    if (1..=record.turn).contains(&turn) {
        return Ok(());
    }
    Err(Error::refused(format!("`{}` has no turn {turn}", record.name))
        .hint(format!("a turn from 1 to {}", record.turn)))
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub mine: bool,
    pub unfinished: bool,
    pub group: Option<String>,
    /// Leave groups' members out.
    pub no_members: bool,
    /// The newest so many.
    pub limit: Option<u32>,
}

/// Oldest first, without answers.
pub fn list(context: &Context, selection: &Selection) -> Result<Vec<Record>> {
    let group = selection.group.as_ref().map(|group| context.store.get(group)).transpose()?;
    let filter = Filter {
        unfinished: selection.unfinished,
        owner: selection.mine.then(|| context.caller().owner.as_str()),
        group: group.as_ref().map(|group| group.name()),
        no_members: selection.no_members,
        limit: selection.limit,
        ..Filter::default()
    };
    supervisor::observe_all(&context.store, filter)
}

/// The newest `count` runs and every unfinished one, oldest first, and whether there are older ones. A group stands
/// for its members.
pub fn recent(context: &Context, mine: bool, count: u32) -> Result<(Vec<Record>, bool)> {
    let selection = Selection { mine, no_members: true, ..Selection::default() };
    let mut records = list(context, &Selection { limit: Some(count.saturating_add(1)), ..selection.clone() })?;
    let has_more = records.len() > count as usize;
    if has_more {
        records.remove(0);
        let mut older = list(context, &Selection { unfinished: true, ..selection })?;
        older.retain(|record| !records.iter().any(|shown| shown.name == record.name));
        records.splice(..0, older);
    }
    Ok((records, has_more))
}

/// A group's members, in its own order.
pub fn members(context: &Context, group: &Record) -> Result<Vec<Record>> {
    let mut members =
        supervisor::observe_all(&context.store, Filter { group: Some(&group.name), ..Filter::default() })?;
    let places: std::collections::HashMap<&String, usize> = group.members.iter().zip(0..).collect();
    members.retain(|member| places.contains_key(&member.name));
    members.sort_by_key(|member| places[&member.name]);
    Ok(members)
}

/// A group's members, and then the runs that were started within it.
pub fn parts(context: &Context, group: &Record) -> Result<Vec<Record>> {
    let now = |run: Record| if run.is_finished() { Ok(run) } else { supervisor::observe(&context.store, &run.name) };
    let within = context.store.started_within(&group.name)?.into_iter().map(now);
    members(context, group)?.into_iter().map(Ok).chain(within).collect()
}

pub fn pauses(context: &Context) -> Result<Vec<Pause>> {
    context.store.pauses()
}

/// The runs below this one: its members and the runs that it started, and theirs. Parents come first.
pub fn descendants(context: &Context, name: &str) -> Result<Vec<Record>> {
    let (mut found, mut next): (Vec<Record>, _) = (Vec::new(), vec![name.to_owned()]);
    let mut seen = std::collections::HashSet::from([name.to_owned()]);
    while let Some(name) = next.pop() {
        for filter in
            [Filter { group: Some(&name), ..Filter::default() }, Filter { parent: Some(&name), ..Filter::default() }]
        {
            let below = context.store.records(filter)?.into_iter().filter(|record| seen.insert(record.name.clone()));
            found.extend(below.inspect(|record| next.push(record.name.clone())));
        }
    }
    Ok(found)
}
