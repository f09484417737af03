//! How soon one thing follows another.

use std::io::Read;

use crate::agent::HOLD;
use crate::table;
use crate::world::{World, median, settle, timed};

pub fn latencies() {
    table::head("Latency", &["From, to", "ms", "Target, ms", "Process starts"]);
    let world = World::new(1);
    let start = median(200, || world.time("true"));
    let row = |label, time: f64, target| table::row(label, [time, target, time / start]);
    let spawn = |options: &str| world.run(&format!("depute spawn fake --share-dir {options}{HOLD}"));

    let message = median(21, || {
        let (name, mut held) = (spawn(""), world.held());
        settle();
        let (time, mut sender) = timed(|| (world.start(&format!("depute send {name} answer")), held.read(&mut [0])).0);
        sender.wait().unwrap();
        world.run(&format!("depute wait {name}"));
        time
    });
    row("`send` starts, the engine's input has it", message, 10.0);

    let handover = |options: &dyn Fn(&str) -> String| {
        median(21, || {
            let (ahead, held) = (spawn(""), world.held());
            let behind = spawn(&options(&ahead));
            settle();
            let time = timed(|| (drop(held), world.held())).0;
            world.run(&format!("depute wait {behind}"));
            time
        })
    };
    row("A child ends, the next in the queue has its prompt", handover(&|_| String::new()), 20.0);
    row("A child ends, its dependant has its prompt", handover(&|ahead| format!("--after {ahead} ")), 30.0);

    let _ahead = (spawn(""), world.held());
    (0..200).for_each(|_| drop(spawn("")));
    let (wake_ups, cpu) = world.idle();
    println!("\n200 queued runs, in all: {wake_ups:.1} wake-ups a second, {cpu:.3}% of a CPU.");
}
