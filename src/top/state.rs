//! What is on the screen, and what each key does to it. No I/O.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::action::{self, Action, Verb};
use super::board::Board;
use super::panel::{Page, Subject, TABS, Tab};
use crate::model::{Error, Result};
use crate::ops::feed::Update;

#[derive(Default)]
pub struct Dashboard {
    pub(super) board: Board,
    pub(super) mode: Mode,
    pub(super) tab: Tab,
    /// Whether the panel has the whole screen.
    pub(super) zoomed: bool,
    pub(super) page: Option<Page>,
    /// The panel's first line. None is its start, or for the log its end, however that moves.
    pub(super) scroll: Option<usize>,
    /// What came of the last action. It stays until the next key.
    pub(super) notice: Option<Result<String>>,
    pub(super) under_way: Vec<Action>,
    /// A message that could not be sent, which its run's next `s` brings back.
    pub(super) unsent: Option<Action>,
    pub(super) monochrome: bool,
    pub(super) drawn: Drawn,
}

/// What the last draw found out.
#[derive(Default)]
pub(super) struct Drawn {
    pub first_row: usize,
    pub first_line: usize,
    pub panel_width: usize,
    pub panel_height: usize,
    /// Whether a question was too long for the screen.
    pub is_cut: bool,
}

#[derive(Default)]
pub(super) enum Mode {
    #[default]
    Browse,
    Help,
    Filter,
    Ask(Action, String),
}

pub(super) enum Command {
    Quit,
    /// Find where a collect would land, and then ask.
    Prepare(Action),
    Perform(Action),
}

impl Dashboard {
    pub fn apply(&mut self, update: Update) {
        self.board.apply(update);
    }

    /// What the panel should show.
    pub(super) fn subject(&self) -> Option<Subject> {
        Some(Subject { name: self.board.selected()?.name.clone(), tab: self.tab, width: self.drawn.panel_width })
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Command> {
        self.notice = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            match key.code {
                KeyCode::Char('c') if matches!(self.mode, Mode::Browse) => return Some(Command::Quit),
                KeyCode::Char('c') => return self.press(KeyCode::Esc.into()),
                KeyCode::Char('h') => self.edit(|text| _ = text.pop()),
                KeyCode::Char('u') => self.edit(String::clear),
                KeyCode::Char('w') => {
                    self.edit(|text| text.truncate(text.trim_end().trim_end_matches(|c| c != ' ').len()));
                }
                _ => {}
            }
            return None;
        }
        let is_typing = self.typed().is_some();
        match (key.code, &self.mode) {
            (code, Mode::Browse) => return self.browse(code),
            (KeyCode::Char(c), _) if is_typing => self.edit(|text| text.push(c)),
            (KeyCode::Backspace, _) if is_typing => self.edit(|text| _ = text.pop()),
            (KeyCode::Esc, Mode::Filter) => {
                self.edit(String::clear);
                self.mode = Mode::Browse;
            }
            (KeyCode::Enter, Mode::Ask(Action { verb: Verb::Send(text), .. }, _)) if text.trim().is_empty() => {}
            (KeyCode::Enter, Mode::Ask(..)) if is_typing => return self.confirm(),
            (KeyCode::Char('y'), Mode::Ask(..)) if !self.drawn.is_cut => return self.confirm(),
            (code, _) if is_typing && !matches!(code, KeyCode::Enter | KeyCode::Esc) => {}
            _ => self.mode = Mode::Browse,
        }
        None
    }

    /// Changes the text that is being typed, if any is.
    pub(super) fn edit(&mut self, change: impl FnOnce(&mut String)) {
        self.typed().map(change);
        if matches!(self.mode, Mode::Filter) {
            self.board.arrange();
        }
    }

    pub(super) fn typed(&mut self) -> Option<&mut String> {
        match &mut self.mode {
            Mode::Filter => Some(&mut self.board.filter),
            Mode::Ask(action, _) => action.typed(),
            _ => None,
        }
    }

    fn confirm(&mut self) -> Option<Command> {
        let Mode::Ask(action, _) = std::mem::take(&mut self.mode) else { return None };
        Some(Command::Perform(action))
    }

    fn browse(&mut self, code: KeyCode) -> Option<Command> {
        let (before, page) = (self.subject(), self.drawn.panel_height.max(2) as isize - 1);
        let turn = |by: usize| TABS[(self.tab as usize + by) % TABS.len()];
        match code {
            KeyCode::Char('q') => return Some(Command::Quit),
            KeyCode::Down | KeyCode::Char('j') => self.go(1),
            KeyCode::Up | KeyCode::Char('k') => self.go(-1),
            KeyCode::Home | KeyCode::Char('g') => self.go(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.go(isize::MAX),
            KeyCode::PageDown | KeyCode::Char('f') => self.scroll_by(page),
            KeyCode::PageUp | KeyCode::Char('b') => self.scroll_by(-page),
            KeyCode::Left | KeyCode::Char('h') => self.board.fold(|_| false),
            KeyCode::Right | KeyCode::Char('l') => self.board.fold(|_| true),
            KeyCode::Char(' ') => self.board.fold(|is_open| !is_open),
            KeyCode::Tab => self.tab = turn(1),
            KeyCode::BackTab => self.tab = turn(TABS.len() - 1),
            KeyCode::Char(digit @ '1'..='4') => self.tab = TABS[digit as usize - '1' as usize],
            KeyCode::Enter => self.zoomed = !self.zoomed,
            KeyCode::Esc if self.zoomed => self.zoomed = false,
            KeyCode::Esc => {
                self.board.filter.clear();
                self.board.arrange();
            }
            KeyCode::Char('/') => (self.mode, self.zoomed) = (Mode::Filter, false),
            KeyCode::Char('?') => self.mode = Mode::Help,
            KeyCode::Char(key) => return self.act(key),
            _ => {}
        }
        if self.subject() != before {
            self.scroll = None;
        }
        None
    }

    fn go(&mut self, by: isize) {
        if self.zoomed { self.scroll_by(by) } else { self.board.step(by) }
    }

    fn scroll_by(&mut self, by: isize) {
        let last = self.page.as_ref().map_or(0, |page| page.lines.len().saturating_sub(self.drawn.panel_height));
        self.drawn.first_line = self.drawn.first_line.saturating_add_signed(by).min(last);
        self.scroll = Some(self.drawn.first_line).filter(|first| self.tab != Tab::Log || *first < last);
    }

    fn act(&mut self, key: char) -> Option<Command> {
        let record = self.board.selected()?;
        let Some((.., verb)) = action::offered(record).into_iter().find(|(offered, ..)| *offered == key) else {
            self.notice = action::why_not(key, record).map(|why| Err(Error::refused(why)));
            return None;
        };
        let action = Action { name: record.name.clone(), verb };
        let action = self.unsent.take_if(|unsent| key == 's' && unsent.name == action.name).unwrap_or(action);
        match action.verb {
            Verb::Collect => return Some(Command::Prepare(action)),
            Verb::Attach { interrupt: false } => return Some(Command::Perform(action)),
            _ => self.mode = Mode::Ask(action.clone(), action.question("")),
        }
        None
    }
}
