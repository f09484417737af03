//! Checkouts and evidence, beside git's own commands.

use std::fs;

use crate::agent::HOLD;
use crate::table;
use crate::world::{World, median, settle, timed};

pub fn repositories() {
    let checkout = ["Files", "`git worktree add`, ms", "Checkout, ms", "Ratio"];
    let columns =
        [&checkout[..], &["`git status`, ms", "Evidence, ms", "Ratio", "From a dirty tree, ms", "Ratio"]].concat();
    table::head("Repositories", &columns);
    row("500", 500, 0, 0);
    row("500, with 5,000 commits and 50,000 ignored files", 500, 5000, 50_000);
    row("50,000", 50_000, 0, 0);
}

fn row(label: &str, files: usize, commits: usize, ignored: usize) {
    let world = World::new(8);
    for (top, count) in [("src", files), ("ignored", ignored)] {
        for number in 0..count {
            let dir = world.dir.join(format!("{top}/{}/{}", number / 1000, number / 25));
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join(format!("{number}.txt")), format!("line {number}\n").repeat(100)).unwrap();
        }
    }
    let commit = |number| format!("commit refs/heads/main\ncommitter B <b@example.com> {number} +0000\ndata 0\n");
    let history: String = (0..commits).map(|n| commit(n) + if n == 0 { "from main^0\n\n" } else { "\n" }).collect();
    fs::write(world.root.path().join("history"), history).unwrap();
    // Git reads a file again for as long as it is no older than the index.
    world.sh("git fast-import --quiet < ../history; echo ignored > .gitignore; git add .; git commit -qm Files");
    world.sh("git gc -q; sleep 2; git status; sync");
    let samples = if files > 1000 { 3 } else { 11 };

    // Each is what it adds to the same run outside a repository.
    let until_prompt = |options: &str| {
        median(samples, || {
            let (time, (name, held)) =
                timed(|| (world.run(&format!("depute spawn fake {options} {HOLD}")), world.held()));
            drop(held);
            world.sh(&format!("depute wait {name}; depute reap {name}; sync"));
            time
        })
    };
    fs::create_dir(world.root.path().join("plain")).unwrap();
    let checkout = until_prompt("--worktree") - until_prompt("-C ../plain");
    let worktree = median(samples, || {
        let time = world.time("git worktree add -q -b other ../other");
        world.sh("git worktree remove ../other; git branch -qD other; sync");
        time
    });
    let edit = |options: &str, before: &str| {
        median(11, || {
            world.sh(before);
            settle();
            let mut command = world.command(&format!("depute run scripted{options}"));
            command.arg(format!("write README.md {}", fastrand::u64(..)));
            timed(|| assert!(command.output().unwrap().status.success())).0
        })
    };
    let plain = edit(" -C ../plain", "");
    let [clean, dirty] = ["git commit -q --allow-empty -am Edit", ""].map(|before| edit("", before) - plain);
    let status = median(11, || (settle(), world.time("git status")).1);
    table::row(label, [worktree, checkout, checkout / worktree, status, clean, clean / status, dirty, dirty / status]);
}
