//! What a child may write, what it sees of the environment, and that nothing of it is left.

use crate::support::{World, quote};

#[test]
fn access_decides_what_can_be_written() {
    let world = World::with_repo();
    let outside = world.root.join("outside");
    std::fs::create_dir(&outside).unwrap();
    let can_write = |options: &[&str], path: &str| {
        let script = format!("show touch {path} 2>/dev/null && rm {path} && echo yes || echo no");
        world.command(["run", "scripted"]).args(options).arg(script).run().ok().text() == "yes"
    };
    let (there, state) = (quote(outside.join("file")), quote(world.state.join("file")));
    assert!(can_write(&[], "here") && can_write(&[], ".git/file") && can_write(&[], "$TMPDIR/file"));
    assert!(!can_write(&[], &there) && !can_write(&[], &state) && !can_write(&[], "~/.bashrc"));
    assert!(can_write(&["--writable", outside.to_str().unwrap()], &there));
    assert!(can_write(&["--access", "full"], &there));
    assert!(!can_write(&["--role", "review"], "here") && can_write(&["--role", "review"], "$TMPDIR/file"));
}

#[test]
fn a_run_whose_every_edit_was_denied_is_no_success() {
    let world = World::with_repo();
    let denied = format!("write {} x", world.root.join("outside").display());
    let record = world.depute(["run", "scripted", "--json", &denied]).exits(1).json();
    assert_eq!(record["failure_class"], "denied");
    let partly = world.depute(["run", "scripted", &format!("{denied}\nwrite inside x")]).ok();
    partly.stderr_has("outside").stderr_has("--writable");
}

#[test]
fn secrets_are_withheld_named_and_never_stored() {
    let mut world = World::new();
    world.set_env("DEPLOY_TOKEN", "hunter2");
    world.set_env("WANTED_TOKEN", "swordfish");
    let script = "show echo \"[$DEPLOY_TOKEN] ${#WANTED_TOKEN} $SET\"";
    let checks = ["--setup", "test -n \"$DEPLOY_TOKEN\"", "--verify", "test -z \"$DEPLOY_TOKEN\""];
    let run = world.command(["run", "scripted", "--env", "WANTED_TOKEN", "--env", "SET=1", script]).args(checks).run();
    assert_eq!(run.ok().stderr_has("DEPLOY_TOKEN").text(), "[] 9 1");
    world.program("grep").args(["-rE", "hunter2|swordfish"]).arg(&world.state).run().exits(1);
}

#[test]
fn a_process_that_hides_and_ignores_term_is_gone_however_the_run_ends() {
    for ending in ["finishes", "is killed", "is lost"] {
        let world = World::new();
        let (hidden, gate) = (world.gate(), world.gate());
        let orphan = format!("trap '' TERM; {}; exec sleep 3600", hidden.command());
        let orphan = format!("perl -MPOSIX -e 'setsid; exec @ARGV' sh -c {} >/dev/null 2>&1 &", quote(orphan));
        world.depute(["spawn", "scripted", "--name", "job", &format!("run {orphan}\nrun {}", gate.command())]).ok();
        hidden.reached();
        gate.reached();
        match ending {
            "finishes" => gate.open(),
            "is killed" => drop(world.depute(["kill", "job"]).ok()),
            _ => world.sigkill(world.record("job")["supervisor_pid"].as_u64().unwrap()),
        }
        world.depute(["wait", "job"]);
        let is_supervisor =
            |process: &depute::os::process::Process| process.arguments().contains(&"__supervise".into());
        assert_eq!(world.processes().into_iter().find(|process| !is_supervisor(process)), None, "the run {ending}");
    }
}

#[test]
fn a_recorded_pid_that_has_passed_to_another_process_is_left_alone() {
    let world = World::new();
    world.depute(["spawn", "scripted", "--name", "job", "wait 1h"]).ok();
    world.sigkill(world.record("job")["supervisor_pid"].as_u64().unwrap());
    let mut bystander = world.program("sleep").arg("3600").start();
    std::fs::write(world.state.join("runs/job/lock"), bystander.pid().to_string()).unwrap();
    world.depute(["kill", "job"]).ok();
    assert!(bystander.is_running());
}

#[test]
fn cargo_npm_and_pip_build_with_cold_caches() {
    let world = World::with_repo();
    // The packages are local, so that each tool fills its cache with no network.
    world.sh(r#"
        mkdir ../dep && cd ../dep && mkdir src && touch src/lib.rs index.js
        printf '[package]\nname = "dep"\nversion = "1.0.0"\nedition = "2021"\n' > Cargo.toml
        echo '{"name": "dep", "version": "1.0.0"}' > package.json
        git init -q && git add . && git commit -qm dep && mkdir package && cp package.json index.js package
        tar czf dep.tgz package
        mkdir dep-1.dist-info && touch dep.py dep-1.dist-info/RECORD
        printf 'Metadata-Version: 2.1\nName: dep\nVersion: 1\n' > dep-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > dep-1.dist-info/WHEEL
        python3 -m zipfile -c dep-1-py3-none-any.whl dep.py dep-1.dist-info
    "#);
    let dependency = format!("dep = {{ git = \"file://{}/dep\" }}", world.root.display());
    world.write("Cargo.toml", format!("[package]\nname = \"app\"\nedition = \"2021\"\n[dependencies]\n{dependency}\n"));
    world.write("src/main.rs", "fn main() {}");
    world.write("package.json", "{}");
    world.write(".gitignore", "target\nnode_modules\nvenv\n");
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    let path = format!("{}:{}", toolchain.display(), world.env["PATH"].to_str().unwrap());
    let script = "show cargo build -q && echo cargo\n\
        show npm install --offline --silent --no-audit ../dep/dep.tgz && echo npm\n\
        show python3 -m venv venv && venv/bin/pip -q --disable-pip-version-check install --no-index ../dep/*.whl && echo pip";
    let run = world.command(["run", "scripted", script]).env("PATH", path).env_remove("CARGO_HOME").run().ok();
    assert_eq!(run.text().split_whitespace().collect::<Vec<_>>(), ["cargo", "npm", "pip"], "{run:?}");
    assert!(world.home.join(".cargo/git/db").exists() && world.home.join(".npm/_cacache").exists());
}
