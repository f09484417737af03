//! A group's process, from its start to its result.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;

use jiff::Timestamp;

use super::autopilot::planner_name;
use super::runner::Member;
use crate::launch::{Caller, Context, Parent};
use crate::model::{Changes, Env, Event, Failure, FailureClass, Kind, LogLine, Record, Result, Run, Status, text};
use crate::os::{files, socket};
use crate::store::{Filter, Store};
use crate::supervisor::post::Post;
use crate::supervisor::{self, held};

/// How much of each member's answer goes into the group's, when that has several.
const LONGEST_PART: usize = 20_000;

/// How the group's work ended, as opposed to an error of depute's own.
pub(super) type Outcome = Result<(), Failure>;

pub(super) struct Coordinator {
    /// Whatever is resolved in it is charged to the group's ledgers and sits at the group's depth.
    pub context: Context,
    pub group: Run,
    pub post: Post,
    pub stop: Option<Failure>,
    /// Those who wait for a held member. Hanging up tells them to look again.
    pub waiters: HashMap<String, Vec<UnixStream>>,
}

/// Carries the group to its end. This is all that a coordinator process does.
pub fn coordinate(store: Store, group: Run, post: Post, env: Env) -> Result<()> {
    let Run { record, spec, progress } = &group;
    let cwd = progress.job.as_ref().map_or(&spec.cwd, |job| &job.called_from).clone();
    let mut context = Context::with_state(store.root().into(), cwd, env)
        .called_by(Caller { owner: record.owner.clone(), engine: None });
    let (ancestors, ledgers) = (spec.ancestors.clone(), spec.ledgers.clone());
    context.authority.parent = Some(Parent { ancestors, ledgers, nesting: spec.nesting + 1 });
    context.store = store;
    let mut coordinator = Coordinator { context, group, post, stop: None, waiters: HashMap::new() };
    let outcome = match coordinator.group.record.kind {
        Kind::BestOf => coordinator.run_attempts(),
        Kind::Autopilot => coordinator.run_autopilot(),
        _ => coordinator.run_plan(),
    };
    // The members go on, and `recover` can take the group up once the cause is gone.
    let outcome = outcome.unwrap_or_else(|error| Err(Failure::new(FailureClass::Lost, error)));
    let failure = coordinator.stop.take().or(outcome.err());
    coordinator.conclude(failure)
}

impl Coordinator {
    pub(super) fn run_plan(&mut self) -> Result<Outcome> {
        let members = self.run_members()?;
        let missing = self.group.record.members.len() - members.len();
        let planner = (self.group.record.kind == Kind::Autopilot).then(|| planner_name(self.group.name()));
        let nodes: Vec<Member> = members.into_iter().filter(|it| Some(&it.record.name) != planner.as_ref()).collect();
        self.answer_from(&nodes)?;
        self.group.record.changes = changes_of(&nodes).filter(|_| self.group.record.branch.is_none());
        if let ([only], None) = (&nodes[..], &self.group.record.branch) {
            (self.group.record.verify, self.group.record.review) =
                (only.record.verify.clone(), only.record.review.clone());
        }
        let failed: Vec<&Record> = nodes.iter().map(|node| &node.record).filter(|it| it.status != Status::Ok).collect();
        // What can be recovered comes first, and what only followed from another failure last.
        let order = |record: &&&Record| (!record.is_lost(), record.started_at.is_none());
        if let Some(first) = failed.iter().filter(|record| record.is_finished()).min_by_key(order) {
            let Failure { class, reason, .. } = failure_of(first);
            return Ok(Err(Failure::new(class, format!("{} of {} not ok; {reason}", failed.len(), nodes.len()))));
        }
        if missing > 0 {
            let reason = format!("it lacks {}, reaped before it ended", text::count(missing, "member"));
            return Ok(Err(Failure::new(FailureClass::Dependency, reason)));
        }
        if self.stop.is_some() || self.group.record.branch.is_none() { Ok(Ok(())) } else { self.integrate(&nodes) }
    }

    /// The answers of the nodes that nothing waits for; with an integration, every node's report.
    fn answer_from(&mut self, nodes: &[Member]) -> Result<()> {
        let (store, integrates) = (&self.context.store, self.group.record.branch.is_some());
        let last: Vec<&Record> = nodes.iter().filter(|it| it.is_last || integrates).map(|it| &it.record).collect();
        if let [only] = last[..] {
            return stand_for(store, &mut self.group, &only.name);
        }
        let part = |record: &&Record| {
            let report = record.structured_output.as_ref().map(ToString::to_string);
            let said =
                report.or_else(|| std::fs::read_to_string(record.answer_file.as_ref()?).ok()).unwrap_or_default();
            let kept = text::head(&said, LONGEST_PART);
            let cut =
                if kept.len() < said.len() { format!("\n(cut; depute result {})", record.name) } else { "".into() };
            format!("== {}: {} ==\n{}{cut}", record.name, record.state(), kept.trim_end())
        };
        set_answer(store, &mut self.group, &last.iter().map(part).collect::<Vec<_>>().join("\n\n"))
    }

    pub(super) fn save(&mut self) -> Result<()> {
        self.context.store.save(&self.group)?;
        self.post.notify(true);
        Ok(())
    }

    pub(super) fn note(&mut self, text: String) {
        let line = LogLine { at: Timestamp::now(), turn: 1, event: Event::Note { text } };
        // The log is not worth the group.
        let log = files::append(&self.context.store.dir(self.group.name()).events());
        let _ = log.map(|log| socket::write_line(log, &line));
        self.post.notify(false);
    }

    fn conclude(mut self, failure: Option<Failure>) -> Result<()> {
        let Context { store, env, .. } = &self.context;
        let left = store.records(Filter { group: Some(self.group.name()), unfinished: true, ..Filter::default() })?;
        let dropped = Failure::new(FailureClass::Lost, "its group ended before it could start");
        let left = left.into_iter().filter(|record| store.dir(&record.name).is_held());
        held::end(store, &left.map(|record| (record.name, dropped.clone())).collect::<Vec<_>>(), env)?;
        supervisor::finish(store, &mut self.group, failure.as_ref(), Some(env))?;
        self.post.notify(true);
        Ok(())
    }
}

fn changes_of(nodes: &[Member]) -> Option<Changes> {
    let mut all = nodes.iter().filter_map(|node| node.record.changes.clone()).reduce(|mut all, more| {
        all.files.extend(more.files);
        all.insertions += more.insertions;
        all.deletions += more.deletions;
        all.commits += more.commits;
        all
    })?;
    all.files.sort();
    all.files.dedup();
    Some(all)
}

/// Gives the group this member's answer.
pub fn stand_for(store: &Store, group: &mut Run, member: &str) -> Result<()> {
    let member = supervisor::observe(store, member)?;
    group.progress.job.get_or_insert_default().stands_for = Some(member.name);
    group.record.structured_output = member.structured_output;
    if group.record.winner.is_some() {
        let record = &mut group.record;
        (record.changes, record.verify, record.review) = (member.changes, member.verify, member.review);
    }
    set_answer(store, group, &member.answer.unwrap_or_default())
}

pub(super) fn set_answer(store: &Store, group: &mut Run, answer: &str) -> Result<()> {
    let file = store.dir(group.name()).turn(1).answer();
    files::write_atomic(&file, answer.as_bytes())?;
    (group.record.answer, group.record.answer_file) = (None, Some(file));
    Ok(())
}

/// A member's failure, as its group's.
pub(super) fn failure_of(member: &Record) -> Failure {
    let reason = format!("`{}` ended as {}: {}", member.name, member.state(), member.reason.as_deref().unwrap_or(""));
    Failure::new(member.failure_class.unwrap_or(FailureClass::Dependency), reason)
}
