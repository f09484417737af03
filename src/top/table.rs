//! The list of runs. Only the rows on the screen are looked at.

use jiff::Timestamp;
use ratatui::prelude::{Buffer, Line, Rect, Span, Style};

use super::board::{Board, Row};
use super::look::{self, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN};
use crate::model::summary::{short_count, short_time};
use crate::model::{Ledger, Record, Status, text};

const TITLES: [&str; 7] = ["NAME", "STATE", "PROFILE", "TIME", "SPEND", "GATES", "ACTIVITY"];
const PROFILE: usize = 2;
const ACTIVITY: usize = 6;
/// Under this many columns a gate has only its initial.
const NARROW: u16 = 110;
/// The columns that the activity keeps, at the cost of the profile's.
const ROOM_FOR_ACTIVITY: usize = 26;

/// `first` is the first row on the screen, which moves to keep the cursor there.
pub fn draw(board: &Board, first: &mut usize, area: Rect, buffer: &mut Buffer) {
    if area.height < 2 {
        return;
    }
    let (height, now) = (usize::from(area.height) - 1, Timestamp::now());
    *first = (*first).min(board.rows.len().saturating_sub(height));
    *first = (*first).clamp(board.cursor.saturating_sub(height - 1), board.cursor);
    let visible = board.rows.iter().skip(*first).take(height);
    let visible = visible.filter_map(|row| Some(cells(board, row, board.get(&row.name)?, area.width, now)));
    let lines: Vec<_> = [TITLES.map(|title| Line::styled(title, DIM))].into_iter().chain(visible).collect();

    let widest = |column: usize| lines[1..].iter().map(|cells| cells[column].width()).max().unwrap_or(0);
    let mut widths: [usize; 7] = std::array::from_fn(|column| match widest(column) {
        0 => 0,
        width => width.max(TITLES[column].len()) + 2,
    });
    if widths[..ACTIVITY].iter().sum::<usize>() + ROOM_FOR_ACTIVITY > area.width.into() {
        widths[PROFILE] = 0;
    }
    for ((y, cells), index) in (area.y..).zip(&lines).zip(*first..) {
        let mut x = area.x + 1;
        for (cell, width) in cells.iter().zip(widths) {
            let width = (width as u16).min(area.right().saturating_sub(x));
            if width > 0 {
                buffer.set_line(x, y, cell, width);
                if cell.width() > width.into() {
                    buffer.set_line(x + width - 1, y, &Line::styled("…", cell.style), 1);
                }
            }
            x += width;
        }
        if index == board.cursor + 1 {
            buffer.set_style(Rect { y, height: 1, ..area }, Style::reset().reversed());
        }
    }
}

fn cells(board: &Board, row: &Row, record: &Record, width: u16, now: Timestamp) -> [Line<'static>; 7] {
    let has_won = record.group.as_ref().and_then(|group| board.get(group)?.winner.as_ref()) == Some(&record.name);
    let fold = row.is_open.map_or("", |is_open| if is_open { " ▾" } else { " ▸" });
    let name = if row.branch.is_empty() { &record.name } else { record.short_name() };
    let name = Line::from(vec![
        Span::styled(row.branch.clone(), DIM),
        Span::styled(shorten(name, usize::from(width) / 4), if record.is_finished() { PLAIN } else { BOLD }),
        Span::styled(if has_won { " ★" } else { "" }, NOTABLE),
        Span::styled(fold, DIM),
    ]);
    let time = short_time(std::time::Duration::from_secs(record.elapsed(now).as_secs()));
    let activity = match record.doing() {
        Some(doing) => Line::styled(doing, if record.status == Status::Blocked { NOTABLE } else { PLAIN }),
        None => Line::styled(text::one_line(&record.task, 200), DIM),
    };
    let profile = Line::styled(text::one_line(&record.who(), 16), DIM);
    [
        name,
        look::state(record).into(),
        profile,
        time.into(),
        spend(record, board.ledgers.get(&record.name)),
        gates(record, width),
        activity,
    ]
}

/// Members' names differ at their ends, so the middle goes.
fn shorten(name: &str, most: usize) -> String {
    if name.len() <= most {
        return name.to_owned();
    }
    format!("{}…{}", text::head(name, most.saturating_sub(1) / 2), text::tail(name, most / 2))
}

/// The figure that is nearest to its cap, else the cost, else the tokens.
fn spend(record: &Record, ledger: Option<&Ledger>) -> Line<'static> {
    let (tokens, limits) = (record.usage.counted(), &record.limits);
    let counted = |used: u64, cap: u64, unit: &str| {
        (used as f64 / cap as f64, format!("{}/{} {unit}", short_count(used), short_count(cap)))
    };
    let priced = |used: Option<f64>, cap: f64| {
        (used.unwrap_or(0.0) / cap, format!("{}/{}", used.map_or("-".to_owned(), cents), text::dollars(cap)))
    };
    let cost = record.cost_usd.map(cents);
    let capped = [
        limits.max_turns.map(|cap| counted(record.responses, cap, "turns")),
        ledger.and_then(|ledger| Some(counted(ledger.tokens, ledger.max_tokens?, "tok"))),
        limits.max_tokens.map(|cap| counted(tokens, cap, "tok")),
        ledger.and_then(|ledger| Some(priced(ledger.cost_usd, ledger.budget_usd?))),
        limits.budget_usd.map(|cap| priced(record.cost_usd, cap)),
    ];
    match capped.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((share, shown)) => Line::styled(shown, if share >= 0.8 { NOTABLE } else { PLAIN }),
        None => cost.or((tokens > 0).then(|| format!("{} tok", short_count(tokens)))).unwrap_or_default().into(),
    }
}

/// A column of costs reads best in whole cents, but a small one must not read as none.
fn cents(cost: f64) -> String {
    text::dollars(if cost < 0.01 { cost } else { (cost * 100.0).round() / 100.0 })
}

fn gates(record: &Record, width: u16) -> Line<'static> {
    let mut spans = Vec::new();
    for (gate, passed) in record.gates() {
        let (sign, style) = passed.map_or(("·", DIM), |passed| if passed { ("✓", GOOD) } else { ("✗", BAD) });
        let gate = if width < NARROW { &gate[..1] } else { gate };
        spans.push(Span::styled(format!("{}{sign}{gate}", if spans.is_empty() { "" } else { " " }), style));
    }
    spans.into()
}
