//! depute's speed, as ratios within one run. `cargo bench -- SECTION...` runs some of it; docs/speed.md has the method.

mod agent;
mod dashboard;
mod git;
mod mcp;
mod peers;
mod scale;
mod steering;
mod table;
mod world;

use std::os::unix::process::CommandExt;
use std::process::Command;

const SECTIONS: &[(&str, fn())] = &[
    ("peers", peers::compare),
    ("steering", steering::latencies),
    ("history", scale::history),
    ("crowd", scale::crowd),
    ("streams", scale::streams),
    ("plans", scale::plans),
    ("git", git::repositories),
    ("dashboard", dashboard::costs),
];

const ISOLATED: &str = "BENCH_ISOLATED";

fn main() {
    if agent::serve_if_called() {
        return;
    }
    isolate();
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<&str> = SECTIONS.iter().map(|(name, _)| *name).collect();
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
    for (_, section) in SECTIONS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        section();
    }
}

/// Starts again in a network namespace that has only loopback, since aid calls outside hosts by default.
fn isolate() {
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up 2>/dev/null; exec \"$@\"", "sh"]);
        command
    };
    if !is_isolated() && unshare().arg("true").status().is_ok_and(|status| status.success()) {
        let error =
            unshare().arg(std::env::current_exe().unwrap()).args(std::env::args().skip(1)).env(ISOLATED, "1").exec();
        panic!("cannot start again: {error}");
    }
}

fn is_isolated() -> bool {
    std::env::var_os(ISOLATED).is_some()
}
