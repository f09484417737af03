//! The runs as trees, with what needs attention first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::model::{FailureClass, Ledger, Record, Status};
use crate::ops::feed::Update;

/// How long a failure stays above the runs that are working.
const NEWS: SignedDuration = SignedDuration::from_mins(15);
/// A run deeper than this is listed on its own, as one in a circle of reused names would be.
const DEEPEST: usize = 32;

#[derive(Default)]
pub struct Board {
    records: HashMap<String, Record>,
    pub ledgers: HashMap<String, Ledger>,
    /// The trees that the person has opened or closed. Any other is open until it has been finished for a while.
    opened: HashMap<String, bool>,
    pub filter: String,
    pub rows: Vec<Row>,
    /// How many runs and groups have each of `STATUSES`.
    pub counts: [usize; 5],
    /// By name, so that a key never reaches a run that has moved under the cursor.
    selected: Option<String>,
    pub cursor: usize,
}

pub const STATUSES: [Status; 5] = [Status::Blocked, Status::Running, Status::Queued, Status::Ok, Status::Error];

pub struct Row {
    pub name: String,
    /// The tree's lines before the name.
    pub branch: String,
    /// None if no run is below it.
    pub is_open: Option<bool>,
}

impl Board {
    pub fn apply(&mut self, update: Update) {
        let mut has_moved = !update.removed.is_empty();
        for record in update.records {
            let place = |record: &Record| (record.status, record.created_at, record.finished_at);
            has_moved |= self.get(&record.name).is_none_or(|old| place(old) != place(&record));
            self.ledgers.remove(&record.name);
            self.records.insert(record.name.clone(), record);
        }
        self.ledgers.extend(update.ledgers.into_iter().map(|ledger| (ledger.id.clone(), ledger)));
        for name in &update.removed {
            self.records.remove(name);
            self.opened.remove(name);
        }
        if has_moved {
            self.arrange();
        }
    }

    pub fn get(&self, name: &str) -> Option<&Record> {
        self.records.get(name)
    }

    pub fn selected(&self) -> Option<&Record> {
        self.get(self.selected.as_ref()?)
    }

    pub fn is_still(&self) -> bool {
        STATUSES.iter().zip(self.counts).all(|(status, count)| status.is_finished() || count == 0)
    }

    pub fn step(&mut self, by: isize) {
        self.cursor = self.cursor.saturating_add_signed(by).min(self.rows.len().saturating_sub(1));
        self.selected = self.rows.get(self.cursor).map(|row| row.name.clone());
    }

    /// Opens or closes the selected tree.
    pub fn fold(&mut self, open: impl Fn(bool) -> bool) {
        if let Some(Row { name, is_open: Some(is_open), .. }) = self.rows.get(self.cursor) {
            self.opened.insert(name.clone(), open(*is_open));
            self.arrange();
        }
    }

    pub fn arrange(&mut self) {
        let (now, filter) = (Timestamp::now(), self.filter.to_lowercase());
        self.counts = STATUSES.map(|status| self.records.values().filter(|record| record.status == status).count());
        let mut around_cursor = HashSet::new();
        let mut above = self.selected();
        while let Some(record) = above.filter(|record| around_cursor.insert(&record.name)) {
            above = parent(record).and_then(|name| self.get(name));
        }
        let is_open = |record: &Record, urgency: Urgency| {
            let is_recent = record.finished_at.is_none_or(|at| now.duration_since(at) < NEWS);
            let holds_cursor = around_cursor.contains(&record.name) && self.selected.as_ref() != Some(&record.name);
            let by_default = is_recent || holds_cursor || urgency != Urgency::None;
            self.opened.get(&record.name).copied().unwrap_or(by_default)
        };
        let matches = |record: &&Record| {
            let words = || [&record.name, &record.profile, &record.state(), &record.task].map(|it| it.to_lowercase());
            filter.is_empty() || words().iter().any(|word| word.contains(&filter))
        };
        self.rows = trees(self.records.values().filter(matches), now, is_open);
        self.cursor = self.rows.iter().position(|row| Some(&row.name) == self.selected.as_ref()).unwrap_or(self.cursor);
        self.step(0);
    }
}

/// The records as the dashboard lists them with every tree open.
pub fn in_order(records: Vec<Record>) -> Vec<Record> {
    let rows = trees(records.iter(), Timestamp::now(), |_, _| true);
    let mut by_name: HashMap<_, _> = records.into_iter().map(|record| (record.name.clone(), record)).collect();
    rows.iter().filter_map(|row| by_name.remove(&row.name)).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Blocked,
    Failed,
    Working,
    Queued,
    None,
}

fn urgency(record: &Record, is_root: bool, now: Timestamp) -> Urgency {
    let is_news = record.finished_at.is_some_and(|at| now.duration_since(at) < NEWS);
    match (record.status, record.failure_class) {
        (Status::Blocked, _) => Urgency::Blocked,
        (Status::Running, _) => Urgency::Working,
        (Status::Queued, _) => Urgency::Queued,
        (_, Some(FailureClass::Lost)) => Urgency::Failed,
        // A member's failure is its group's to judge.
        (_, Some(class)) if class != FailureClass::Killed && is_root && is_news => Urgency::Failed,
        _ => Urgency::None,
    }
}

fn parent(record: &Record) -> Option<&str> {
    record.group.as_deref().or(record.parent.as_deref())
}

fn trees<'a>(
    records: impl Iterator<Item = &'a Record>,
    now: Timestamp,
    is_open: impl Fn(&Record, Urgency) -> bool,
) -> Vec<Row> {
    let mut records: Vec<&Record> = records.collect();
    records.sort_unstable_by_key(|record| (record.created_at, &record.name));
    let places: HashMap<&str, usize> = records.iter().enumerate().map(|(at, it)| (it.name.as_str(), at)).collect();
    // A newer run may have taken the name of a parent that was removed.
    let up =
        |at: &usize| places.get(parent(records[*at])?).copied().filter(|up| records[*at].group.is_some() || up < at);
    let (mut roots, mut below) = (Vec::new(), vec![Vec::new(); records.len()]);
    let mut urgencies = vec![Urgency::None; records.len()];
    for (index, record) in records.iter().enumerate() {
        let path = || std::iter::successors(Some(index), up).take(DEEPEST);
        let parent = up(&index).filter(|_| path().count() < DEEPEST);
        parent.map_or(&mut roots, |parent| &mut below[parent]).push(index);
        let own = urgency(record, parent.is_none(), now);
        path().for_each(|at| urgencies[at] = urgencies[at].min(own));
    }
    roots.sort_by_key(|at| (urgencies[*at], Reverse(records[*at].finished_at.unwrap_or(records[*at].created_at))));

    let mut rows = Vec::with_capacity(records.len());
    let mut stack: Vec<_> = roots.into_iter().rev().map(|root| (root, String::new(), String::new())).collect();
    while let Some((index, branch, indent)) = stack.pop() {
        let is_open = (!below[index].is_empty()).then(|| is_open(records[index], urgencies[index]));
        rows.push(Row { name: records[index].name.clone(), branch, is_open });
        if is_open == Some(true) {
            below[index].sort_by_key(|child| urgencies[*child] != Urgency::Blocked);
            for (from_last, child) in below[index].iter().rev().enumerate() {
                let (fork, line) = if from_last == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
                stack.push((*child, format!("{indent}{fork}"), format!("{indent}{line}")));
            }
        }
    }
    rows
}
