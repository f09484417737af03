//! The supervisor's one way to wait. While it waits it serves callers, reads the engine and stores what changed.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use jiff::Timestamp;
use rustix::process::WaitOptions;

use super::client::Watch;
use super::sandbox::GRACE;
use super::{Supervisor, nesting, queue, spend};
use crate::engine::Command;
use crate::model::{Access, Because, Error, Event, Failure, FailureClass, LogLine, Record, Result, ToolKind, text};
use crate::os::process::{self, Process};
use crate::os::{files, wait};

/// An error of depute's own. No retry or fallback can help, but after a full disk `recover` can.
pub(super) fn own_failure(error: Error) -> Failure {
    Failure::new(if error.is_out_of_space() { FailureClass::Lost } else { FailureClass::Crash }, error).permanent()
}

impl Supervisor {
    /// Sleeps until anything happens or it is `until`. An error means that the run must stop.
    pub(super) fn pump(&mut self, watch: Option<&Watch>, until: Option<Instant>) -> Result<(), Failure> {
        if self.stop.is_none() {
            let deadline = self.run.progress.deadline;
            self.tick(watch, wait::earliest([until, deadline.map(wait::instant_of)]));
            if let (Some(at), Some(span)) = (deadline, self.run.spec.options.deadline)
                && at <= Timestamp::now()
            {
                self.stop
                    .get_or_insert(Failure::new(FailureClass::Timeout, format!("the run passed --deadline {span}")));
            }
        }
        self.stop.clone().map_or(Ok(()), Err)
    }

    /// Stops the run if `result` is an error.
    pub(super) fn or_stop<T>(&mut self, result: Result<T>) -> Result<T, Failure> {
        result.map_err(|error| self.stop.get_or_insert(own_failure(error)).clone())
    }

    /// As `pump`, for a run that is already stopping.
    pub(super) fn tick(&mut self, watch: Option<&Watch>, until: Option<Instant>) {
        self.answer_sender(false);
        let before = (self.stop.is_some(), self.emptied.is_some());
        let flushed = self.flush();
        let _ = self.or_stop(flushed);
        let has_news = before != (self.stop.is_some(), self.emptied.is_some());
        let has_news = has_news || self.link.as_ref().is_some_and(|link| link.has_events());
        let (mut fds, again) = watch.map(Watch::sleep_on).unwrap_or_default();
        fds.extend(self.link.iter().flat_map(|link| link.sleep_on()));
        fds.extend(self.relays.iter().filter_map(|relay| relay.sleep_on()));
        fds.extend(self.jobs.values().filter_map(|job| job.sleep_on()));
        let calls = self.post.wait(fds, wait::earliest([until, again, has_news.then(Instant::now)]));
        self.reap();
        self.jobs.values_mut().for_each(|job| job.read());
        if let Some(read) = self.link.as_mut().map(|link| link.read())
            && self.or_stop(read) == Ok(true)
            && let Some(turn) = &mut self.turn
        {
            turn.on_activity(Instant::now());
        }
        self.take_events();
        calls.into_iter().for_each(|call| self.serve(call));
        self.tend_relays();
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(exit) = self.children.get_mut(&pid.as_raw_nonzero().get().unsigned_abs()) {
                *exit = Some(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }

    pub(super) fn exit_of(&self, pid: u32) -> Option<ExitStatus> {
        self.children.get(&pid).copied().flatten()
    }

    pub(super) fn descendants(&self) -> Vec<Process> {
        process::descendants(&self.run.spec.token, nesting::ends_by_itself)
    }

    /// Ends every process that the run has started, but for the supervisors of other runs.
    pub(super) fn sweep(&mut self) {
        self.reap();
        process::sweep(GRACE, || self.descendants());
        self.reap();
    }

    pub(super) fn take_events(&mut self) {
        let now = Instant::now();
        for event in self.link.as_mut().map(|link| link.take_events()).unwrap_or_default() {
            self.absorb(&event);
            // A request that depute answers by itself is no news.
            let is_routine = matches!(event, Event::Permission(_)) && !self.run.spec.options.asks();
            let event = if is_routine { event } else { self.log(event) };
            self.absorb_from_pane(&event);
            if let Some(turn) = &mut self.turn {
                turn.on_activity(now);
                turn.on_event(&mut self.run, event, now);
            }
        }
    }

    /// Takes in what holds in and out of a turn.
    fn absorb(&mut self, event: &Event) {
        let run = &mut self.run;
        match event {
            Event::Session { id, model } => {
                run.record.session_id = Some(id.clone());
                run.record.model = model.clone().or(run.record.model.take());
                self.must_sync = true;
            }
            Event::Usage(spent) => {
                let cost = spend::add(run, spent);
                let (tokens, usd) = self.uncharged.unwrap_or_default();
                self.uncharged = Some((tokens.saturating_add(spent.usage.counted()), spend::sum(usd, cost)));
                self.must_sync = true;
            }
            Event::Delivered { id } => run.progress.inbox.retain(|message| message.id != *id),
            Event::ToolStart { kind: ToolKind::Edit, detail, .. } => {
                if let Some(place) = &mut self.place {
                    // One patch may name several files.
                    detail.split(", ").chain([detail.as_str()]).for_each(|path| place.workspace.note_edit(path));
                }
            }
            Event::Warning { text } => run.record.warn(text),
            Event::Denied { kind, path, detail } => {
                let (detail, read_only) = (text::one_line(detail, 200), run.spec.access == Access::ReadOnly);
                let hint = if read_only { "the run is read-only" } else { "--writable PATH allows a path" };
                run.record.warn(match path {
                    Some(path) => format!("the child was not allowed to write {path}; {hint}"),
                    None => format!("a tool call was denied: {detail}"),
                });
                // A read-only run that changes nothing has done as it was asked.
                if *kind == ToolKind::Edit && !read_only {
                    run.progress.denied_edit.get_or_insert(path.clone().unwrap_or(format!("a path ({detail})")));
                }
            }
            _ => {}
        }
    }

    /// Adds to the run's log, and gives the event back.
    pub(super) fn log(&mut self, event: Event) -> Event {
        let line = LogLine { at: Timestamp::now(), turn: self.run.record.turn, event };
        let written = crate::os::socket::write_line(&mut self.events, &line).or_fail("cannot write the run's log");
        let _ = self.or_stop(written);
        self.has_logged = true;
        line.event
    }

    /// Stores the run, then lets the engine have its commands, so that nothing is done that a crash would forget.
    pub(super) fn flush(&mut self) -> Result<()> {
        let commands = self.turn.as_mut().map(|turn| std::mem::take(&mut turn.commands)).unwrap_or_default();
        let status_changed = self.run.record.status != self.saved.record.status;
        let changed = self.run != self.saved || self.uncharged.is_some();
        let stored = if changed { self.store_with_prompt(&commands) } else { Ok(()) };
        for command in commands.into_iter().filter(|command| stored.is_ok() || matches!(command, Command::Cancel)) {
            self.link.iter_mut().for_each(|link| link.command(command.clone()));
        }
        self.link.iter_mut().for_each(|link| link.write());
        stored?;
        self.events.flush().or_fail("cannot write the run's log")?;
        if std::mem::take(&mut self.has_logged) || changed {
            self.post.notify(status_changed);
        }
        if std::mem::take(&mut self.must_sync) { self.sync() } else { Ok(()) }
    }

    /// Makes all that `recover` would need survive a power cut.
    fn sync(&mut self) -> Result<()> {
        let Record { turn, responses, .. } = self.run.record;
        let is_open = self.turn.as_ref().is_some_and(|turn| turn.ending().is_none());
        if is_open && (responses > 0 || turn > 1) && std::mem::replace(&mut self.synced_turn, turn) != turn {
            [self.dir.brief(), self.dir.turn(turn).prompt()].iter().try_for_each(|file| files::sync(file))?;
            self.place.iter().try_for_each(|place| place.workspace.sync())?;
        }
        self.store.sync()
    }

    /// Messages that came while the engine started move from the inbox to the prompt, and are never in both or neither.
    fn store_with_prompt(&mut self, commands: &[Command]) -> Result<()> {
        let prompt = commands.iter().find_map(|it| if let Command::Prompt(prompt) = it { Some(prompt) } else { None });
        let Some(prompt) = prompt.filter(|_| !self.saved.progress.inbox.is_empty()) else { return self.store_run() };
        let turn = self.dir.turn(self.run.record.turn);
        files::write_durable(&turn.joined_prompt(), prompt.as_bytes()).and_then(|()| self.store_run()).inspect_err(
            |_| {
                (self.run.progress.stage, self.run.progress.inbox) =
                    (self.saved.progress.stage, self.saved.progress.inbox.clone());
            },
        )?;
        let _ = std::fs::rename(turn.joined_prompt(), turn.prompt());
        Ok(())
    }

    /// Once its directory is gone, the run has been found lost and may have another supervisor.
    pub(super) fn check_is_mine(&self) -> Result<()> {
        match self.dir.is_locked_by(self.post.lock()) {
            true => Ok(()),
            false => Err(Error::failed(format!("{} has been deleted", self.dir.path().display()))),
        }
    }

    fn store_run(&mut self) -> Result<()> {
        let is_mine = self.check_is_mine();
        let Self { store, run, uncharged, .. } = self;
        store.write(|| {
            uncharged.map_or(Ok(()), |(tokens, usd)| store.charge(run, tokens, usd))?;
            if is_mine.is_ok() { store.save(run) } else { Ok(()) }
        })?;
        self.saved = run.clone();
        if uncharged.take().is_some() {
            for id in &run.spec.ledgers {
                if let Some(reason) = store.emptied(std::slice::from_ref(id))? {
                    let mut others = store.unfinished_members(id)?;
                    others.retain(|name| name != run.name());
                    queue::wake(store, &others);
                    self.emptied = Some(reason);
                }
            }
        }
        is_mine
    }
}
