//! Running a group's members as their graph allows, while serving the group's callers.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;

use jiff::Timestamp;
use rustix::event::PollFd;

use super::best_of::wins_race;
use super::coordinator::Coordinator;
use super::graph::{End, Graph, State};
use crate::model::{self, Caps, Delivery, Failure, FailureClass, Kind, Message, Receipt, Record, Result, Run, Status};
use crate::os::wait;
use crate::store::{Filter, Store};
use crate::supervisor::client::{self, Watch};
use crate::supervisor::post::{Call, Request, reply};
use crate::supervisor::{self, held, prompts};

pub(super) struct Member {
    /// Without its answer.
    pub record: Record,
    /// Whether no other member waits for it.
    pub is_last: bool,
}

/// The members as they were read from the store, kept up to date from then on.
struct Round {
    records: Vec<Record>,
    places: HashMap<String, usize>,
    graph: Graph,
    watch: Watch,
    /// Why every member that has not finished must stop.
    halt: Option<Failure>,
    has_halted: bool,
}

impl Coordinator {
    /// Returns when no member is at work and none can start, or at once if the group is to be left for `recover`.
    pub(super) fn run_members(&mut self) -> Result<Vec<Member>> {
        // `send` and `recover` can revive a member that has ended, so the last word is always a fresh reading.
        loop {
            let mut round = self.read_members()?;
            self.advance(&mut round)?;
            if round.graph.is_idle() || self.is_leaving() {
                let Round { records, graph, .. } = round;
                let member = |(place, record)| Member { record, is_last: graph.is_last(place) };
                return Ok(records.into_iter().enumerate().map(member).collect());
            }
            let mut is_stale = false;
            while !round.graph.is_idle() && !self.is_leaving() && !is_stale {
                let (fds, until) = round.watch.sleep_on();
                for call in self.wait(fds, until) {
                    is_stale |= matches!(call.request, Request::Wake);
                    self.serve(&mut round, call)?;
                }
                for name in round.watch.changed(&self.context.store) {
                    let record = supervisor::observe(&self.context.store, &name)?;
                    self.update(&mut round, record)?;
                }
                self.advance(&mut round)?;
            }
        }
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.class == FailureClass::Lost)
    }

    /// Sleeps until anything happens. It takes in what stops the group, and returns the other calls.
    pub(super) fn wait(&mut self, fds: Vec<PollFd>, until: Option<std::time::Instant>) -> Vec<Call> {
        let is_bound = self.group.record.kind == Kind::Autopilot && self.stop.is_none();
        let deadline = self.group.progress.deadline.filter(|_| is_bound);
        let mut calls = self.post.wait(fds, wait::earliest([until, deadline.map(wait::instant_of)]));
        if let Some((_, span)) =
            deadline.zip(self.group.spec.options.deadline).filter(|(at, _)| *at <= Timestamp::now())
        {
            self.stop = Some(Failure::new(FailureClass::Timeout, format!("the group passed --deadline {span}")));
        }
        calls.retain(|call| {
            let Request::Stop(failure) = &call.request else { return true };
            self.stop.get_or_insert(failure.clone());
            false
        });
        calls
    }

    fn read_members(&mut self) -> Result<Round> {
        let store = &self.context.store;
        let (mut records, mut afters, mut lanes, mut widths) = (Vec::new(), Vec::new(), HashMap::new(), Vec::new());
        for name in &self.group.record.members {
            let Some(run) = store.find(name)? else { continue };
            let (key, width) = lane(&run);
            let lane = *lanes.entry(key).or_insert_with(|| {
                // Every attempt has a deadline that counts from now, and there are few of them.
                widths.push(if self.group.record.kind == Kind::BestOf { usize::MAX } else { width });
                widths.len() - 1
            });
            afters.push((run.spec.options.after, lane));
            records.push(run.record);
        }
        let places: HashMap<String, usize> = records.iter().map(|record| record.name.clone()).zip(0..).collect();
        // A member's own supervisor waits for an upstream run that is outside the group.
        let inside = |after: Vec<String>| after.iter().filter_map(|name| places.get(name).copied()).collect();
        let specs: Vec<_> = afters.into_iter().map(|(after, lane)| (inside(after), lane)).collect();
        let (mut graph, mut watch, mut finished) = (Graph::new(&specs, &widths), Watch::new(false), Vec::new());
        for (place, record) in records.iter().enumerate() {
            if record.is_finished() {
                graph.activate(place);
                finished.push(record.clone());
            } else if !store.dir(&record.name).is_held() {
                graph.activate(place);
                watch.add(store, &record.name);
            }
        }
        let mut round = Round { records, places, graph, watch, halt: None, has_halted: false };
        finished.into_iter().try_for_each(|record| self.update(&mut round, record))?;
        Ok(round)
    }

    fn update(&mut self, round: &mut Round, record: Record) -> Result<()> {
        let place = round.places[&record.name];
        let before = std::mem::replace(&mut round.records[place], Record { answer: None, ..record });
        let record = &round.records[place];
        if before.status != record.status && [before.status, record.status].contains(&Status::Blocked) {
            self.post.notify(true);
        }
        let end = match record.failure_class {
            _ if !record.is_finished() => return Ok(()),
            None => End::Ok,
            Some(FailureClass::Lost) => End::Lost,
            Some(_) => End::Failed,
        };
        round.watch.remove(&record.name);
        self.waiters.remove(&record.name);
        if !before.is_finished() {
            self.note(format!("{} ended as {}", record.name, record.state()));
        }
        if self.group.spec.options.race == Some(true) && wins_race(record) {
            round.halt.get_or_insert(Failure::new(FailureClass::Killed, format!("`{}` won the race", record.name)));
        }
        let because = |(doomed, cause): (usize, usize)| {
            let state = if cause == place { record.state() } else { FailureClass::Dependency.to_string() };
            let reason = format!("`{}` ended as {state}", round.records[cause].name);
            let failure = self.stop.clone().filter(|_| !self.is_leaving());
            (round.records[doomed].name.clone(), failure.unwrap_or(Failure::new(FailureClass::Dependency, reason)))
        };
        let doomed: Vec<_> = round.graph.end(place, end).into_iter().map(because).collect();
        self.end_held(round, &doomed)
    }

    fn end_held(&mut self, round: &mut Round, members: &[(String, Failure)]) -> Result<()> {
        let ended = held::end(&self.context.store, members, &self.context.env)?;
        // None of them is left to be ended again as another's dependant.
        let places = ended.iter().map(|record| round.places[&record.name]);
        for place in places.filter(|place| round.graph.state(*place) == State::Held).collect::<Vec<_>>() {
            round.graph.activate(place);
        }
        ended.into_iter().try_for_each(|record| self.update(round, record))
    }

    /// Starts what can start, or stops everything.
    fn advance(&mut self, round: &mut Round) -> Result<()> {
        if self.is_leaving() {
            return Ok(());
        }
        if let Some(failure) = self.stop.clone().or(round.halt.clone()) {
            if std::mem::replace(&mut round.has_halted, true) {
                return Ok(());
            }
            let mut unstarted = Vec::new();
            for (place, record) in round.records.iter().enumerate() {
                match round.graph.state(place) {
                    State::Held => unstarted.push((record.name.clone(), failure.clone())),
                    State::Active => stop_tree(&self.context.store, &record.name, &failure)?,
                    State::Ended => {}
                }
            }
            return self.end_held(round, &unstarted);
        }
        while let Some(place) = round.graph.take_ready() {
            let (name, store) = (&round.records[place].name, &self.context.store);
            held::release(store, name, &self.context.env)?;
            round.watch.add(store, name);
            self.waiters.remove(name);
            self.note(format!("{name} started"));
        }
        Ok(())
    }

    fn serve(&mut self, round: &mut Round, Call { request, caller }: Call) -> Result<()> {
        let store = &self.context.store;
        match request {
            Request::Decide { .. } => {
                let mut blocked = round.records.iter().filter(|record| record.status == Status::Blocked);
                let asked =
                    blocked.find_map(|record| client::ask::<model::Request>(&store.dir(&record.name), &request));
                asked.iter().for_each(|decided| reply(caller.as_ref(), decided));
            }
            Request::For { member, request } => {
                let place = round.places.get(&member).copied();
                if place.is_some_and(|place| round.graph.state(place) == State::Held) {
                    return self.serve_held(round, member, *request, caller);
                }
                // It has just been released. Any other caller takes silence as a reason to try again.
                if matches!(*request, Request::Stop(_)) && !store.dir(&member).is_held() {
                    let _ = client::tell(&store.dir(&member), &request);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn serve_held(
        &mut self,
        round: &mut Round,
        name: String,
        request: Request,
        caller: Option<UnixStream>,
    ) -> Result<()> {
        match request {
            // `kill` stops a group just before its members, and one transaction then ends them all.
            Request::Stop(failure) if self.stop.is_none() => self.end_held(round, &[(name, failure)])?,
            Request::Watch { .. } => {
                if self.waiters.len() == 100 {
                    client::allow_many_streams();
                }
                let waiters = self.waiters.entry(name).or_default();
                waiters.retain(wait::is_open);
                waiters.extend(caller.filter(|caller| caller.set_nonblocking(true).is_ok()));
            }
            Request::Send { message, caps, .. } => {
                reply(caller.as_ref(), &take_message(&self.context.store, &name, message, &caps));
            }
            _ => {}
        }
        Ok(())
    }
}

/// What a member competes for, and how many of its like are worth a process: those that can run, and the next.
fn lane(run: &Run) -> (String, usize) {
    let spec = &run.spec;
    match spec.writes_in.as_ref().filter(|_| spec.options.share_dir != Some(true)) {
        Some(dir) => (dir.display().to_string(), 2),
        None => {
            let slots = spec.agent.max_running.map_or(spec.max_running, |most| most.min(spec.max_running));
            (format!("{} {}", spec.agent.engine, spec.agent.account_key()), slots as usize + 1)
        }
    }
}

fn stop_tree(store: &Store, name: &str, failure: &Failure) -> Result<()> {
    let _ = client::tell(&store.dir(name), &Request::Stop(failure.clone()));
    let below = store.records(Filter { parent: Some(name), unfinished: true, ..Filter::default() })?;
    below.iter().try_for_each(|child| stop_tree(store, &child.name, failure))
}

/// The message will follow the member's prompt.
fn take_message(store: &Store, name: &str, message: Option<Message>, caps: &Caps) -> Result<Receipt> {
    let mut run = store.get(name)?;
    run.set_caps(caps);
    message.map_or(Ok(()), |message| prompts::accept(&mut run, &store.dir(name), message))?;
    store.save(&run).and_then(|()| store.sync())?;
    Ok(Receipt { delivery: Delivery::Queued, turn: run.record.turn, note: run.record.queue.map(|queue| queue.reason) })
}
