//! Waiting, with live progress on a terminal.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use super::render;
use crate::model::summary::short_time;
use crate::model::{Record, Result, text};
use crate::ops::Context;
use crate::ops::wait::{self, Wait, Waited};

const MOST_LINES: usize = 10;

pub fn wait(context: &Context, names: &[String], wait: Wait) -> Result<Waited> {
    if !std::io::stderr().is_terminal() {
        return wait::wait(context, names, wait);
    }
    let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::new_spinner().with_style(style);
    let mut show = |records: &[Record]| bar.set_message(lines(records));
    let waited = wait::wait(context, names, Wait { progress: Some((Duration::from_millis(250), &mut show)), ..wait });
    bar.finish_and_clear();
    waited
}

fn lines(records: &[Record]) -> String {
    let width = rustix::termios::tcgetwinsize(std::io::stderr()).map_or(80, |size| usize::from(size.ws_col)).max(40);
    let unfinished: Vec<&Record> = records.iter().filter(|record| !record.is_finished()).collect();
    let line = |record: &&Record| {
        let elapsed = short_time(Duration::from_secs(record.elapsed(Timestamp::now()).as_secs()));
        let facts = [Some(elapsed), Some(record.spend()).filter(|spend| !spend.is_empty()), record.doing()];
        let room = width.saturating_sub(record.name.len() + record.state().len() + 3);
        let facts = text::one_line(&facts.into_iter().flatten().collect::<Vec<_>>().join(" · "), room);
        let state = render::state(record);
        let plain = anstream::AutoStream::choice(&std::io::stderr()) == anstream::ColorChoice::Never;
        format!("{} {} {facts}", record.name, if plain { record.state() } else { state })
    };
    let more = unfinished.len().checked_sub(MOST_LINES + 1).map(|more| format!("and {} more", more + 1));
    unfinished.iter().take(MOST_LINES).map(line).chain(more).collect::<Vec<_>>().join("\n")
}
