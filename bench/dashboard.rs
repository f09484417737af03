//! What `top` costs with a long history.

use depute::ops::Context;
use depute::ops::feed::{Feed, Update};
use depute::top::Dashboard;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use crate::agent::HOLD;
use crate::world::{median, timed};
use crate::{scale, table};

pub fn costs() {
    let columns = ["Runs on record", "Open, ms", "Draw 200x60, ms", "Reorder and draw, ms", "Idle, % of a CPU"];
    table::head("The dashboard", &columns);
    for runs in [10, 10_000] {
        let world = scale::with_history(runs);
        let state = world.root.path().join("home/.local/state/depute");
        let context = Context::with_state(state, world.dir.clone(), std::env::vars_os().collect());
        let (mut dashboard, mut terminal) = (Dashboard::default(), Terminal::new(TestBackend::new(200, 60)).unwrap());
        let mut show = |update: Update| {
            dashboard.apply(update);
            terminal.draw(|frame| dashboard.draw(frame)).unwrap();
        };
        let opening = timed(|| show(Feed::default().read(&context).unwrap())).0;
        let drawing = median(51, || timed(|| show(Update::default())).0);
        let mut record = context.store.get("first").unwrap().record;
        let reordering = median(21, || {
            record.finished_at = Some(jiff::Timestamp::now());
            timed(|| show(Update { records: vec![record.clone()], ..Update::default() })).0
        });

        // With one run at work, so that the clock ticks. The figure includes its supervisor and tmux.
        world.run(&format!("depute spawn fake {HOLD}"));
        let _held = world.held();
        world.sh("tmux -S ../tmux -f /dev/null new-session -d -x 200 -y 60 depute top
                  until tmux -S ../tmux capture-pane -p | grep -q '1 running'; do sleep 0.1; done");
        table::row(&runs.to_string(), [opening, drawing, reordering, world.idle().1]);
    }
}
