//! All that a report shows of a run or a group, and of the runs below it.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::excerpt::{self, Patch};
use super::{Context, log, read};
use crate::model::{Access, Because, Event, Kind, Ledger, Record, Result, text};
use crate::os::files;
use crate::store::load_answer;

/// What a page may hold of one diff, and of all of them.
const MOST_OF_A_DIFF: usize = 200 << 10;
const MOST_OF_ALL_DIFFS: usize = 4 << 20;
const MOST_OF_AN_OUTPUT: usize = 4000;

pub struct Report {
    /// The named run first, and each run before those below it.
    pub runs: Vec<Entry>,
    pub ledgers: Vec<Ledger>,
    pub at: Timestamp,
}

pub struct Entry {
    pub record: Record,
    pub depth: usize,
    /// The runs that it waits for.
    pub after: Vec<String>,
    /// The task and every later message.
    pub brief: String,
    pub stretches: Vec<Stretch>,
    /// The latest result of each gate.
    pub gates: Vec<Checked>,
    pub verify_output: String,
    /// None if it changed nothing.
    pub patch: Option<Result<Patch>>,
}

pub struct Checked {
    pub gate: String,
    pub passed: bool,
}

pub struct Stretch {
    pub doing: Doing,
    pub from: Timestamp,
    pub to: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doing {
    Queued,
    Working,
    Blocked,
    Gates,
}

impl Report {
    pub fn root(&self) -> &Record {
        &self.runs[0].record
    }
}

pub fn gather(context: &Context, name: &str) -> Result<Report> {
    let root = read::record(context, name, None)?;
    let mut below: HashMap<String, Vec<Record>> = HashMap::new();
    for record in read::descendants(context, &root.name)? {
        let record = if record.is_finished() { record } else { read::record(context, &record.name, None)? };
        below.entry(record.group.clone().or(record.parent.clone()).unwrap_or_default()).or_default().push(record);
    }
    let diff_bytes = MOST_OF_A_DIFF.min(MOST_OF_ALL_DIFFS / (below.values().flatten().count() + 1));
    let (mut runs, mut ledgers, mut stack, at) = (Vec::new(), BTreeSet::new(), vec![(root, 0)], Timestamp::now());
    while let Some((record, depth)) = stack.pop() {
        stack.extend(below.remove(&record.name).into_iter().flatten().rev().map(|record| (record, depth + 1)));
        ledgers.extend(record.limits.ledgers.iter().cloned());
        runs.push(entry(context, record, depth, diff_bytes, at)?);
    }
    let ledgers = ledgers.iter().filter_map(|id| context.store.ledger(id).transpose()).collect::<Result<_>>()?;
    Ok(Report { runs, ledgers, at })
}

fn entry(context: &Context, mut record: Record, depth: usize, diff_bytes: usize, now: Timestamp) -> Result<Entry> {
    let (spec, dir) = (context.store.get(&record.name)?.spec, context.store.dir(&record.name));
    load_answer(&mut record);
    record.cut_answer(read::MAX_CHARS);
    let brief = std::fs::read_to_string(dir.brief()).unwrap_or_else(|_| record.task.clone());
    let kept = text::head(&brief, read::MAX_CHARS);
    let brief = format!("{kept}{}", if kept.len() < brief.len() { "…" } else { "" });
    let output = record.verify.as_ref().and_then(|verify| verify.output_file.as_ref());
    let verify_output = output.map(|file| files::tail(file, MOST_OF_AN_OUTPUT)).unwrap_or_default();
    let may_have_changes = match &record.changes {
        Some(changes) => !changes.files.is_empty(),
        None => !record.is_finished() && record.access != Access::ReadOnly,
    };
    let has_own_work = record.kind == Kind::Run || (record.branch.is_some() && record.winner.is_none());
    let patch = (may_have_changes && has_own_work).then(|| excerpt::patches(context, &record.name, diff_bytes));
    let patch = patch.and_then(|patches| patches.map(|mut patches| patches.pop()).transpose());
    let (stretches, gates) = history(&dir.events(), &record, now)?;
    Ok(Entry { record, depth, after: spec.options.after, brief, stretches, gates, verify_output, patch })
}

fn history(events: &Path, record: &Record, now: Timestamp) -> Result<(Vec<Stretch>, Vec<Checked>)> {
    let end = record.finished_at.unwrap_or(now);
    let start = record.started_at.unwrap_or(end);
    let mut turns = vec![(record.created_at, Some(Doing::Queued)), (start, Some(Doing::Working))];
    let mut gates: Vec<Checked> = Vec::new();
    let _end = log::lines_from(events, 0, &mut |line| {
        let Some(line) = log::parse(line) else { return ControlFlow::Continue(()) };
        let was = turns.last().and_then(|(_, doing)| *doing);
        let doing = match line.event {
            Event::TurnStart { .. } => {
                gates.clear();
                Some(Doing::Working)
            }
            Event::Permission(_) => Some(Doing::Blocked),
            Event::Note { .. } | Event::Answered { .. } | Event::ToolEnd { .. } if was == Some(Doing::Blocked) => {
                Some(Doing::Working)
            }
            Event::TurnEnd { .. } => Some(Doing::Gates),
            Event::Finished { .. } => None,
            Event::Gate { gate, passed, .. } => {
                gates.retain(|earlier| earlier.gate != gate);
                gates.push(Checked { gate, passed });
                was
            }
            _ => was,
        };
        if doing != was {
            turns.push((line.at.max(start), doing));
        }
        ControlFlow::Continue(())
    })?;
    for (gate, passed) in record.gates() {
        let is_logged = gates.iter().any(|logged| logged.gate == gate);
        gates.extend(passed.filter(|_| !is_logged).map(|passed| Checked { gate: gate.to_owned(), passed }));
    }
    turns.push((end, None));
    let stretches =
        turns.windows(2).filter_map(|pair| Some(Stretch { doing: pair[0].1?, from: pair[0].0, to: pair[1].0 }));
    Ok((stretches.filter(|stretch| stretch.from < stretch.to).collect(), gates))
}

/// Writes a page where the caller may write, and returns its whole path.
pub fn save(context: &Context, file: &Path, page: &str) -> Result<PathBuf> {
    let file = context.path(file);
    context.authority.check_writes(&file)?;
    let written = std::fs::write(&file, page).or_refuse(format_args!("cannot write {}", file.display()));
    written.map_err(|error| error.hint("-o with a file in a directory that exists"))?;
    Ok(file)
}
