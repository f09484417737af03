//! The live dashboard. One thread draws; all that may wait happens on others, which send it messages.

mod action;
mod board;
mod look;
mod panel;
mod screen;
mod state;
mod table;
mod terminal;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

pub use self::board::in_order;
pub use self::state::Dashboard;

use self::action::{Action, Verb};
use self::panel::{Page, Tab};
use self::state::{Command, Mode};
use self::terminal::Screen;
use crate::model::{Because, Error, Result};
use crate::ops::Context;
use crate::ops::feed::{Feed, Update};

/// The least time between two readings of something that keeps changing.
const PACE: Duration = Duration::from_millis(100);
const MINUTE: Duration = Duration::from_secs(60);

enum Message {
    Input(std::io::Result<Event>),
    Signal(i32),
    Panicked,
    Update(Result<Update>),
    /// With how long it took to load.
    Page(Page, Duration),
    Target(Action, Result<String>),
    Done(Action, Result<String>),
}

/// Returns the exit code. `tell` hears of the actions that were still under way, once the screen has gone.
pub fn run(context: &Context, tell: &dyn Fn(&str)) -> Result<u8> {
    let (sender, messages) = mpsc::channel();
    let (mut feed, mut dashboard) = (Feed::default(), Dashboard::default());
    dashboard.monochrome = context.env.get("NO_COLOR").is_some_and(|value| !value.is_empty());
    dashboard.apply(feed.read(context)?);
    let now = Instant::now();
    let mut session = Session { context, dashboard, sender, loading: HashSet::new(), is_stale: false, rested_at: now };

    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM]).or_fail("cannot handle signals")?;
    session.beside(move |_, send| signals.forever().for_each(|signal| send(Message::Signal(signal))));
    session.beside(move |context, send| {
        loop {
            feed.sleep();
            let (start, update) = (Instant::now(), feed.read(context));
            if !update.as_ref().is_ok_and(Update::is_empty) {
                send(Message::Update(update));
                thread::sleep(PACE.max(start.elapsed() * 10).min(PACE * 10));
            }
        }
    });
    let code = session.show(&messages);

    // Leaving in the middle of a merge would be worse than waiting for it.
    session.dashboard.under_way.iter().for_each(|action| tell(&format!("still {}", action.under_way())));
    for _ in &session.dashboard.under_way {
        let next = messages.iter().find(|message| matches!(message, Message::Done(..) | Message::Signal(SIGINT)));
        let Some(Message::Done(_, outcome)) = next else { break };
        tell(&outcome.unwrap_or_else(|error| error.to_string()));
    }
    code
}

struct Session<'a> {
    context: &'a Context,
    dashboard: Dashboard,
    sender: Sender<Message>,
    /// One load a tab at a time, so that a slow diff neither piles up nor holds up the log.
    loading: HashSet<Tab>,
    /// Whether the selected run has changed since its page was read, and when that may be read again.
    is_stale: bool,
    rested_at: Instant,
}

impl Session<'_> {
    fn beside(&self, work: impl FnOnce(&Context, &dyn Fn(Message)) + Send + 'static) {
        let (context, sender) = (self.context.clone(), self.sender.clone());
        let send = move |message| drop(sender.send(message));
        thread::spawn(move || {
            catch_unwind(AssertUnwindSafe(|| work(&context, &send))).unwrap_or_else(|_| send(Message::Panicked));
        });
    }

    fn show(&mut self, messages: &Receiver<Message>) -> Result<u8> {
        let mut screen = Screen::take()?;
        // Input is read only on request, so that none is taken from an attached engine.
        let (ask_for_input, asked) = mpsc::channel();
        self.beside(move |_, send| [()].into_iter().chain(asked).for_each(|()| send(Message::Input(event::read()))));
        let (mut arranged, mut drawn_at) = (Instant::now(), Instant::now() - PACE);
        loop {
            // Keys that come in a burst share one draw.
            let mut next = messages.recv_timeout(Duration::from_millis(1)).ok();
            if next.is_none() || drawn_at.elapsed() > PACE {
                if arranged.elapsed() >= MINUTE {
                    self.dashboard.board.arrange();
                    arranged = Instant::now();
                }
                screen.0.draw(|frame| self.dashboard.draw(frame)).or_fail("cannot draw")?;
                drawn_at = Instant::now();
                let tick = if self.dashboard.board.is_still() { MINUTE } else { Duration::from_secs(1) };
                let sleep = self.load_page().map_or(tick, |rest| rest.min(tick));
                next = next.or_else(|| messages.recv_timeout(sleep).ok());
            }
            match next {
                Some(Message::Signal(signal)) => return Ok(128 + signal as u8),
                Some(Message::Panicked) => return Err(Error::bug("the dashboard has failed; the runs go on")),
                Some(Message::Input(event)) => {
                    match self.input(event.or_fail("cannot read the terminal")?) {
                        Some(Command::Quit) => return Ok(0),
                        Some(Command::Perform(action @ Action { verb: Verb::Attach { .. }, .. })) => {
                            drop(screen);
                            self.dashboard.notice = Some(action.perform(self.context));
                            screen = Screen::take()?;
                        }
                        Some(Command::Perform(action)) => {
                            self.dashboard.under_way.push(action.clone());
                            self.beside(move |it, send| send(Message::Done(action.clone(), action.perform(it))));
                        }
                        Some(Command::Prepare(action)) => {
                            self.beside(move |it, send| send(Message::Target(action.clone(), action.target(it))));
                        }
                        None => {}
                    }
                    let _ = ask_for_input.send(());
                }
                Some(message) => self.take(message),
                None => {}
            }
        }
    }

    fn input(&mut self, event: Event) -> Option<Command> {
        match event {
            Event::Key(key) => return self.dashboard.press(key),
            Event::Paste(text) => {
                self.dashboard.edit(|typed| *typed += &text.replace("\r\n", "\n").replace('\r', "\n"))
            }
            _ => {}
        }
        None
    }

    fn take(&mut self, message: Message) {
        let dashboard = &mut self.dashboard;
        match message {
            Message::Update(Ok(update)) => {
                let selected = dashboard.board.selected().map(|record| &record.name);
                self.is_stale |= update.records.iter().any(|record| Some(&record.name) == selected);
                dashboard.apply(update);
            }
            Message::Page(page, took) => {
                self.loading.remove(&page.subject.tab);
                if dashboard.subject().as_ref() == Some(&page.subject) {
                    (dashboard.page, self.rested_at) = (Some(page), Instant::now() + (took * 10).min(PACE * 50));
                }
            }
            Message::Target(action, Ok(target)) if matches!(dashboard.mode, Mode::Browse) => {
                dashboard.mode = Mode::Ask(action.clone(), action.question(&target));
            }
            Message::Update(Err(error)) | Message::Target(_, Err(error)) => dashboard.notice = Some(Err(error)),
            Message::Done(action, outcome) => {
                dashboard.under_way.iter().position(|it| *it == action).map(|at| dashboard.under_way.remove(at));
                if outcome.is_err() && matches!(action.verb, Verb::Send(_)) {
                    dashboard.unsent = Some(action);
                }
                dashboard.notice = Some(outcome);
            }
            _ => {}
        }
    }

    /// Starts loading the panel's page if it is missing or old. Returns how long until that is due, if it is not yet.
    fn load_page(&mut self) -> Option<Duration> {
        let subject = self.dashboard.subject().filter(|subject| !self.loading.contains(&subject.tab))?;
        if self.dashboard.page.as_ref().is_some_and(|page| page.subject == subject) {
            let rest = self.is_stale.then(|| self.rested_at.saturating_duration_since(Instant::now()));
            if rest != Some(Duration::ZERO) {
                return rest;
            }
        }
        self.is_stale = false;
        self.loading.insert(subject.tab);
        let start = Instant::now();
        self.beside(move |context, send| send(Message::Page(Page::load(context, subject), start.elapsed())));
        None
    }
}
