//! Whether cost grows faster than the job.

use std::fs;

use depute::store::Store;
use serde_json::json;

use crate::agent::{HOLD, STREAM};
use crate::mcp::Client;
use crate::table;
use crate::world::{World, median, settle, timed};

const SIZES: [usize; 3] = [10, 1000, 10_000];

/// A world with so many finished runs, of which `first` is one.
pub fn with_history(runs: usize) -> World {
    let world = World::new(8);
    world.run("depute run fake --name first answer");
    let store = Store::at(world.root.path().join("home/.local/state/depute"));
    let mut run = store.get("first").unwrap();
    run.record.owner = "another".into();
    let copy = |number| {
        run.record.name = format!("copy-{number}");
        fs::create_dir_all(store.dir(run.name()).path()).unwrap();
        store.insert(&run).and_then(|()| store.publish(&run))
    };
    store.write(|| (1..runs).try_for_each(copy)).unwrap();
    world.sh("depute run fake answer; sync");
    world
}

pub fn history() {
    table::head("Runs on record", &["Command or MCP tool, ms", "10", "1,000", "10,000", "10,000 / 10"]);
    let worlds = SIZES.map(with_history);
    for world in &worlds {
        world.sh("depute run scripted --name edit --worktree 'write new.txt text'
                  depute run scripted --name best --n 2 'write new.txt text'
                  printf '[[nodes]]\\nname = \"a\"\\nprofile = \"fake\"\\nprompt = \"answer\"' > ../plan.toml");
        world.run(&format!("depute spawn fake --name busy --role research {HOLD}"));
    }
    let _held = worlds.each_ref().map(World::held);
    let row = |label: &str, time: &dyn Fn(&World) -> f64| {
        let times = worlds.each_ref().map(time);
        table::row(label, times.into_iter().chain([times[2] / times[0]]));
    };
    for command in [
        "status first",
        "status busy",
        "result first",
        "log first",
        "wait first",
        "kill first",
        "list",
        "list --mine --json",
        "list --json",
        "budget",
        "profiles",
        "recover",
        "report first",
        "diff edit",
        "conflicts edit",
        "select best",
        "reap --dry-run",
        "plan check ../plan.toml",
        "send first --wait answer",
        "run fake --name again --replace answer",
        "collect edit",
    ] {
        row(&format!("`{command}`"), &|world| median(15, || world.time(&format!("depute {command}"))));
    }
    for (tool, about, arguments) in [
        ("session_status", ", finished", json!({"session": "first"})),
        ("session_status", ", running", json!({"session": "busy"})),
        ("session_wait", "", json!({"sessions": ["first"]})),
        ("session_read", "", json!({"session": "first"})),
        ("session_list", "", json!({})),
        ("session_diff", "", json!({"session": "edit"})),
        ("list_profiles", "", json!({})),
        ("session_send", " and wait", json!({"session": "first", "prompt": "answer", "wait": true})),
        ("spawn", " and wait", json!({"profile": "fake", "prompt": "answer", "wait": true})),
    ] {
        row(&format!("MCP `{tool}`{about}"), &|world| {
            let mut client = Client::new(world);
            median(15, || client.time(tool, &arguments))
        });
    }
}

pub fn crowd() {
    let columns = ["Children", "Launch to prompt, ms each", "`list`, ms", "End to `wait`, ms each", "PSS, MiB each"];
    table::head("Children at once", &columns);
    for count in [20, 200] {
        let world = World::new(count);
        fs::create_dir(world.root.path().join("plain")).unwrap();
        let launch = |_| (world.run(&format!("depute spawn fake -C ../plain --share-dir {HOLD}")), world.held()).1;
        let (launching, held) = timed(|| (0..count).map(launch).collect::<Vec<_>>());
        let mut waiter = world.start("depute wait --mine");
        settle();
        let (listing, memory) = (median(11, || world.time("depute list")), world.sum("smaps_rollup", "Pss:") / 1024.0);
        let ending = timed(|| (drop(held), assert!(waiter.wait().unwrap().success()))).0;
        let each = |total| total / f64::from(count);
        table::row(&count.to_string(), [each(launching), listing, each(ending), each(memory)]);
    }
}

pub fn streams() {
    table::head("Streams", &["Stream", "Whole run, ms", "MB/s", "Supervisor's peak RSS, MiB", "MCP tail, ms"]);
    for (label, bytes) in [("1 MB", 1e6), ("1 GB", 1e9)] {
        let world = World::new(8);
        // The verify command holds the supervisor until its memory has been read.
        let mut launch = world.command(&format!("depute spawn fake --name big {STREAM}{bytes} --verify"));
        launch.arg(format!("exec fake-task {HOLD}"));
        let (time, _held) = timed(|| (launch.output().unwrap(), world.held()));
        let memory = world.sum("status", "VmHWM:") / 1024.0;
        let mut client = Client::new(&world);
        let tail = median(5, || client.time("session_read", &json!({"session": "big", "raw": true})));
        table::row(label, [time, bytes / 1e3 / time, memory, tail]);
    }
}

pub fn plans() {
    table::head("Plans", &["Shape", "100 nodes, ms", "1,000 nodes, ms", "Ratio"]);
    for (shape, is_chain) in [("A chain", true), ("No edges", false)] {
        let times = [100, 1000].map(|nodes| {
            let world = World::new(8);
            let node = |n| {
                let after = if is_chain && n > 0 { format!("after = ['n{}']\n", n - 1) } else { String::new() };
                format!(
                    "[[nodes]]\nname = 'n{n}'\nprofile = 'scripted'\nrole = 'research'\nprompt = 'say done'\n{after}"
                )
            };
            fs::write(world.dir.join("plan.toml"), format!("name = 'p'\n{}", (0..nodes).map(node).collect::<String>()))
                .unwrap();
            world.time("depute plan run plan.toml")
        });
        table::row(shape, [times[0], times[1], times[1] / times[0]]);
    }
}
