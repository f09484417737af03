//! depute beside each peer that is on PATH.

use crate::agent::HOLD;
use crate::table;
use crate::world::{World, median, settle, timed};

/// A tool's command lines. `PROMPT` and `ID` are replaced. One that the tool lacks is empty.
struct Tool {
    name: &'static str,
    prepare: &'static str,
    run: &'static str,
    launch: &'static str,
    wait: &'static str,
    status: &'static str,
    list: &'static str,
}

const TOOLS: [Tool; 4] = [
    Tool {
        name: "depute",
        prepare: "",
        run: "depute run fake PROMPT",
        launch: "depute spawn fake --share-dir PROMPT",
        wait: "depute wait ID",
        status: "depute status ID",
        list: "depute list",
    },
    Tool {
        name: "aid",
        prepare: "",
        run: "aid run claude PROMPT",
        launch: "aid run claude PROMPT --bg",
        wait: "aid wait ID",
        status: "aid show ID",
        list: "aid board --json",
    },
    Tool {
        name: "pueue",
        prepare: "pueued -d >/dev/null 2>&1; until pueue parallel 64; do sleep 0.1; done",
        run: "",
        launch: "pueue add --print-task-id -- exec fake-task PROMPT",
        wait: "pueue wait ID",
        status: "pueue log ID",
        list: "pueue status",
    },
    Tool {
        name: "acpx",
        prepare: "",
        run: "acpx --agent fake-acp exec PROMPT",
        launch: "",
        wait: "",
        status: "",
        list: "",
    },
];

const MEASURES: [&str; 10] = [
    "Whole run, ms",
    "Detached launch returns, ms",
    "Launch until the child has its prompt, ms",
    "Child done until a waiter returns, ms",
    "`status`, ms",
    "`list` of 20, ms",
    "RSS for each further child, MiB",
    "PSS for each further child, MiB",
    "Idle wake-ups a second, for each child",
    "Idle CPU for each child, %",
];

pub fn compare() {
    let is_here = |tool: &&Tool| tool.name == "depute" || (crate::is_isolated() && which::which(tool.name).is_ok());
    let tools: Vec<&Tool> = TOOLS.iter().filter(is_here).collect();
    let figures: Vec<[f64; 10]> = tools.iter().map(|tool| tool.measure()).collect();
    let names = tools.iter().map(|tool| tool.name);
    table::head(
        "Beside the peers",
        &["Measure"].into_iter().chain(names).chain(["depute / best peer"]).collect::<Vec<_>>(),
    );
    for (index, measure) in MEASURES.iter().enumerate() {
        let row: Vec<f64> = figures.iter().map(|figures| figures[index]).collect();
        // pueue has one daemon for all its children, and holds no conversation with them.
        let is_peer = |(tool, _): &(&&Tool, &f64)| tool.name != "pueue" || !measure.contains("MiB");
        let best = tools.iter().zip(&row).skip(1).filter(is_peer).fold(f64::NAN, |best, (_, figure)| best.min(*figure));
        table::row(measure, row.iter().copied().chain([row[0] / best]));
    }
    let world = World::new(1);
    println!("\nStarting `true` takes {:.2} ms here.", median(200, || world.time("true")));
    if !crate::is_isolated() {
        println!("No peer was run, since `unshare` could not make a network namespace.");
    }
}

impl Tool {
    fn world(&self) -> World {
        let world = World::new(64);
        world.sh(self.prepare);
        world
    }

    /// Returns how long the command took, and the new task's id.
    fn launch(&self, world: &World, prompt: &str) -> (f64, String) {
        let mut command = world.command(&self.launch.replace("PROMPT", prompt));
        let (time, output) = timed(|| command.output().unwrap());
        assert!(output.status.success(), "{output:?}");
        let printed = String::from_utf8_lossy(&output.stdout);
        let mut words = printed.split_whitespace();
        (time, words.clone().find(|word| word.starts_with("t-")).or(words.next()).unwrap().to_owned())
    }

    fn measure(&self) -> [f64; 10] {
        let (world, mut figures) = (self.world(), [f64::NAN; 10]);
        if !self.run.is_empty() {
            figures[0] = median(21, || world.time(&self.run.replace("PROMPT", "answer")));
        }
        figures[2] = median(15, || {
            settle();
            let line = if self.launch.is_empty() { self.run } else { self.launch }.replace("PROMPT", HOLD);
            let (time, (mut caller, held)) = timed(|| (world.start(&line), world.held()));
            drop(held);
            caller.wait().map(|_| time).unwrap()
        });
        if self.launch.is_empty() {
            return figures;
        }
        figures[1] = median(21, || {
            settle();
            self.launch(&world, "answer").0
        });
        figures[3] = median(9, || {
            let (id, held) = (self.launch(&world, HOLD).1, world.held());
            let mut waiter = world.start(&self.wait.replace("ID", &id));
            settle();
            let (time, status) = timed(|| (drop(held), waiter.wait().unwrap()).1);
            assert!(status.success(), "{} failed", self.wait);
            time
        });

        // Reads are timed on twenty runs that are all working.
        let world = self.world();
        let memory = || (settle(), ["Rss:", "Pss:"].map(|label| world.sum("smaps_rollup", label) / 1024.0)).1;
        let mut children = vec![(self.launch(&world, HOLD).1, world.held())];
        let with_one = memory();
        children.extend((1..20).map(|_| (self.launch(&world, HOLD).1, world.held())));
        let with_all = memory();
        figures[4] = median(51, || world.time(&self.status.replace("ID", &children[0].0)));
        figures[5] = median(51, || world.time(self.list));
        [figures[6], figures[7]] = [0, 1].map(|kind| (with_all[kind] - with_one[kind]) / 19.0);
        let (wake_ups, cpu) = world.idle();
        [figures[8], figures[9]] = [wake_ups / 20.0, cpu / 20.0];
        figures
    }
}
