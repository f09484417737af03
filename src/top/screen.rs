//! Drawing the dashboard.

use ratatui::prelude::{Color, Constraint, Frame, Layout, Line, Rect, Span, Text};
use ratatui::widgets::{Block, Borders, Clear, Padding, Paragraph};

use super::action::{self, Action};
use super::board::STATUSES;
use super::look::{self, ACTIVE, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN};
use super::panel::{TABS, Tab};
use super::state::{Dashboard, Mode};
use super::table;
use crate::model::{Record, text};

/// From this many columns the panel is beside the list, and no longer under it.
const WIDE: u16 = 140;

const HELP: [(&str, &str); 15] = [
    ("↑ ↓ j k g G", "move; in the full panel, scroll"),
    ("← → space", "close or open a tree"),
    ("tab 1 2 3 4", "show the log, answer, diff or findings"),
    ("PgUp PgDn b f", "scroll the panel"),
    ("enter", "give the panel the whole screen, and back"),
    ("/", "filter by name, profile, state or task"),
    ("s", "send a message"),
    ("a d", "approve or deny a request"),
    ("x", "kill"),
    ("r", "recover a lost run"),
    ("o", "attach: open the engine's own interface"),
    ("w", "select the winner of a best-of-N"),
    ("c", "collect: merge the work into your branch"),
    ("esc", "cancel, or clear the filter"),
    ("q", "quit; the runs go on"),
];

impl Dashboard {
    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let foot = self.foot(area);
        let heights = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(foot.len() as u16)];
        let [head, body, bottom] = Layout::vertical(heights).areas(area);
        frame.render_widget(self.head(), head);
        if self.board.rows.is_empty() {
            let hint = "No runs yet. Start one with `depute spawn`, or try `depute demo`.";
            let hint = Line::styled(if self.board.filter.is_empty() { hint } else { "No run matches." }, DIM);
            frame.render_widget(hint.centered(), body.centered_vertically(Constraint::Length(1)));
        } else {
            self.draw_body(frame, body);
        }
        frame.render_widget(Paragraph::new(foot).block(Block::new().padding(Padding::left(1))), bottom);
        if matches!(self.mode, Mode::Help) {
            let lines =
                HELP.map(|(keys, does)| Line::from(vec![Span::styled(format!("{keys:<15}"), BOLD), does.into()]));
            let place = area.centered(Constraint::Length(62), Constraint::Length(HELP.len() as u16 + 2));
            let block = Block::bordered().title(" Keys ").padding(Padding::horizontal(1));
            frame.render_widget(Clear, place);
            frame.render_widget(Paragraph::new(lines.to_vec()).block(block), place);
        }
        if self.monochrome {
            frame.buffer_mut().set_style(area, PLAIN.fg(Color::Reset));
        }
    }

    fn head(&self) -> Line<'static> {
        let mut spans = vec![Span::styled(" depute", BOLD)];
        for (status, count) in STATUSES.into_iter().zip(self.board.counts).filter(|(_, count)| *count > 0) {
            spans.push(Span::styled(format!("   {count} {status}"), look::status(status).1));
        }
        if !self.board.filter.is_empty() {
            spans.push(Span::styled(format!("   /{}", text::one_line(&self.board.filter, 30)), NOTABLE));
        }
        spans.into()
    }

    fn draw_body(&mut self, frame: &mut Frame, body: Rect) {
        let [list, panel] = if self.zoomed {
            [Rect::ZERO, body]
        } else if body.width >= WIDE {
            Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)]).spacing(1).areas(body)
        } else {
            let rows = (self.board.rows.len() + 2).min(usize::from(body.height) * 3 / 5) as u16;
            Layout::vertical([Constraint::Length(rows), Constraint::Fill(1)]).areas(body)
        };
        table::draw(&self.board, &mut self.drawn.first_row, list, frame.buffer_mut());
        let tabs = TABS.map(|tab| {
            Span::styled(format!(" {tab:?} "), if tab == self.tab { ACTIVE.not_dim().bold().reversed() } else { DIM })
        });
        let borders = if panel.x > body.x { Borders::TOP | Borders::LEFT } else { Borders::TOP };
        let mut block = Block::new().borders(borders).border_style(DIM).padding(Padding::horizontal(1));
        block = block.title(Line::from_iter(tabs));
        let (inner, Some(record)) = (block.inner(panel), self.board.selected()) else { return };
        let heading = summary(record, inner.width.into());
        let [top, rest] =
            Layout::vertical([Constraint::Length(heading.len() as u16), Constraint::Fill(1)]).areas(inner);
        frame.render_widget(Text::from(heading), top);

        let height = usize::from(rest.height);
        let page = self.page.as_ref().filter(|page| page.subject.name == record.name && page.subject.tab == self.tab);
        let lines = page.map_or(&[][..], |page| &page.lines);
        let last = lines.len().saturating_sub(height);
        let first = self.scroll.unwrap_or(if self.tab == Tab::Log { last } else { 0 }).min(last);
        frame.render_widget(Text::from_iter(lines.iter().skip(first).take(height).cloned()), rest);
        if last > 0 {
            let place = format!(" {}-{} of {} ", first + 1, first + height, lines.len());
            block = block.title(Line::from(place).right_aligned());
        }
        frame.render_widget(block, panel);
        (self.drawn.first_line, self.drawn.panel_width, self.drawn.panel_height) = (first, inner.width.into(), height);
    }

    /// A question, or what came of the last one, and then the keys that apply.
    fn foot(&mut self, area: Rect) -> Vec<Line<'static>> {
        let (width, room) = (usize::from(area.width).saturating_sub(2), usize::from(area.height).saturating_sub(2));
        let typed = self.typed().map(|typed| look::wrap(&format!("> {}█", text::tail(typed, 2000)), width));
        let mut lines: Vec<Line> = match (&self.mode, &self.notice) {
            (Mode::Ask(_, question), _) => look::paragraph(question, NOTABLE.bold(), width).collect(),
            (_, Some(Ok(said))) => look::paragraph(said, GOOD, width).take(4).collect(),
            (_, Some(Err(error))) => look::paragraph(&error.to_string(), BAD, width).take(6).collect(),
            _ => self.under_way.iter().map(|it| Line::styled(Action::under_way(it) + "…", NOTABLE)).collect(),
        };
        self.drawn.is_cut = lines.len() > room;
        lines.truncate(room);
        lines.extend(typed.iter().flat_map(|typed| &typed[typed.len().saturating_sub(5)..]).cloned().map(Line::from));
        let keys: Vec<(String, &str)> = match (&self.mode, typed.is_some()) {
            (_, true) => vec![("enter".into(), "done"), ("esc".into(), "cancel")],
            (Mode::Ask(..), _) if self.drawn.is_cut => vec![("Too long to show.".into(), "Use the command line.")],
            (Mode::Ask(..), _) => vec![("y".into(), "yes"), ("n".into(), "no")],
            _ => {
                let verbs = self.board.selected().map(action::offered).unwrap_or_default();
                let always = [("tab", "panel"), ("?", "help"), ("q", "quit")].map(|(key, does)| (key.into(), does));
                verbs.into_iter().map(|(key, does, _)| (key.into(), does)).chain(always).collect()
            }
        };
        let key = |(key, does): (String, &str)| [Span::styled(key, BOLD), Span::styled(format!(" {does}  "), DIM)];
        lines.push(keys.into_iter().flat_map(key).collect());
        lines
    }
}

/// What the list has no room for.
fn summary(record: &Record, width: usize) -> Vec<Line<'static>> {
    let warnings =
        (!record.warnings.is_empty()).then(|| format!("  {}", text::count(record.warnings.len(), "warning")));
    let (name, facts) = (Span::styled(record.name.clone(), BOLD), record.facts());
    let warnings = Span::styled(warnings.unwrap_or_default(), NOTABLE);
    let mut lines = vec![Line::from(vec![name.clone(), Span::styled(format!("  {facts}"), DIM), warnings.clone()])];
    if lines[0].width() > width {
        lines = vec![Line::from(vec![name, warnings])];
        lines.extend(look::paragraph(&facts, DIM, width).take(2));
    }
    if let Some(doing) = record.doing().filter(|_| record.reason.is_some() || record.request.is_some()) {
        lines.extend(look::paragraph(&doing, if record.is_finished() { BAD } else { NOTABLE }, width).take(3));
    }
    lines
}
