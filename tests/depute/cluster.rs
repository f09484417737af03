//! A profile's `launcher`: first small ones on this machine, then real Slurm.

use serde_json::{Value, json};

use crate::support::World;

fn configure(world: &World, engine: &str, launcher: &[&str]) {
    world.configure(&format!("[profiles.far]\nengine = \"{engine}\"\nlauncher = {}\n", json!(launcher)));
}

#[track_caller]
fn run(world: &World, code: i32, options: &[&str], prompt: &str) -> Value {
    world.command(["run", "far", "--json"]).args(options).arg(prompt).run().exits(code).json()
}

#[track_caller]
fn assert_failed(record: &Value, class: &str, reason: &str) {
    assert!(record["failure_class"] == class && record["reason"].as_str().unwrap().contains(reason), "{record:#}");
}

#[test]
fn what_cannot_work_is_refused_before_launch() {
    let world = World::with_repo();
    configure(&world, "scripted", &["no-such-launcher"]);
    world.depute(["run", "far", "say hi"]).refused("needs `no-such-launcher`");
    world.depute(["run", "scripted", "--fallback", "far", "say hi"]).refused("needs `no-such-launcher`");
    configure(&world, "opencode", &["nice"]);
    world.depute(["run", "far", "hi"]).refused("loopback");
    assert_eq!(world.depute(["list", "--json"]).json(), json!([]));
}

#[test]
fn a_launcher_need_not_keep_the_environment_or_keep_quiet() {
    let world = World::with_repo();
    configure(&world, "scripted", &["sh", "-c", r#"echo Welcome; echo >&2 Hello; cd /; exec env -i "$@""#, "sh"]);
    let verify = r#"seq 100000; echo "$COLOUR" >&2; echo last; test -s made"#;
    let record = run(&world, 0, &["--env", "COLOUR=red", "--verify", verify], "write made it\nshow echo $COLOUR");
    assert_eq!(record["answer"].as_str().unwrap().trim(), "red");
    let expected: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(world.read(record["verify"]["output_file"].as_str().unwrap()) == expected + "red\nlast\n");
    world.assert_no_processes();
}

#[test]
fn a_launchers_failure_is_not_the_childs() {
    let world = World::with_repo();
    configure(&world, "scripted", &["sh", "-c", r#"test -e broken && echo >&2 no quota && exit 0; exec "$@""#, "sh"]);
    let record = run(&world, 1, &["--verify", "true"], "write broken yes");
    assert_failed(&record, "verify", "no quota");
    assert_eq!((&record["turn"], &record["verify"]["status"]), (&json!(1), &json!("error")));
    assert_failed(&run(&world, 1, &[], "say hi"), "engine_error", "no quota");
    assert_failed(&run(&world, 1, &["--setup", "true"], "say hi"), "dependency", "no quota");
    assert_eq!(run(&world, 0, &["--fallback", "scripted"], "say hi")["profile"], "scripted");
    world.assert_no_processes();
}

#[test]
fn a_cancel_that_reaches_verify_before_the_shim_costs_no_fix_up() {
    let world = World::with_repo();
    // It signals the shim only once the verify command has been reaped.
    let launcher = r#"(until test -s pid; do sleep 0.01; done
        while kill -0 "$(cat pid)"; do sleep 0.01; done; kill $$) </dev/null >/dev/null 2>&1 &
        exec "$@""#;
    configure(&world, "scripted", &["sh", "-c", launcher, "sh"]);
    let record = run(&world, 1, &["--verify", "echo $$ > pid; kill $$"], "say hi");
    assert_failed(&record, "verify", "the job was cancelled");
    assert_eq!(record["turn"], 1);
}

#[cfg(target_os = "linux")]
mod slurm {
    use super::*;
    use crate::support::slurm::with_slurm;
    use crate::support::{Step, eventually, quote};

    const SRUN: &[&str] = &["srun", "--unbuffered"];
    /// With no token it is out of this machine's reach, as it would be on another.
    const STRAY: &str = r#"env -u DEPUTE_RUN_TOKEN setsid sh -c 'trap "" TERM; exec sleep 999' >/dev/null 2>&1 &"#;

    #[track_caller]
    fn spawn(world: &World, name: &str, options: &[&str], prompt: &str) {
        world.command(["spawn", "far", "--name", name]).args(options).arg(prompt).run().ok();
    }

    /// Returns once a run on this machine has ended by this limit, and so at least that long after the call.
    fn outlast(world: &World, option: &str, span: &str) {
        world.depute(["run", "scripted", "--access", "read-only", option, span, "wait 1h"]).exits(1);
    }

    #[test]
    fn setup_engine_and_verify_run_confined_on_the_node() {
        with_slurm(|world, slurm| {
            configure(world, "scripted", &["srun", "--ntasks=2", "--label"]);
            let (outside, jobs) = (world.root.join("outside"), world.root.join("jobs"));
            world.write(&jobs, "");
            let step = format!(
                "{STRAY} seq 9999; touch {}; touch $TMPDIR/x && echo $SLURM_JOB_ID >> {}",
                quote(&outside),
                quote(&jobs)
            );
            let options = ["--name", "job", "--worktree", "--setup", &step, "--verify", &step, "--writable"];
            let options = [&options[..], &[jobs.to_str().unwrap()]].concat();
            let record = run(world, 0, &options, &format!("run {step}\nwrite new file\nshow depute list 2>&1"));
            assert!(record["answer"].as_str().unwrap().contains("on another machine"), "{record:#}");
            assert_eq!(world.read(&jobs), "1\n2\n3\n");
            assert!(world.read(record["verify"]["output_file"].as_str().unwrap()).starts_with(&world.sh("seq 9999")));

            world.commit("other", "work");
            world.depute(["collect", "job"]).ok();
            assert_eq!((world.read(&jobs).as_str(), world.read("new").trim()), ("1\n2\n3\n4\n5\n", "file"));
            assert!(!outside.exists());
            assert_eq!(slurm.leftovers(), [""; 0].map(std::path::PathBuf::from));
        });
    }

    #[test]
    fn time_in_the_queue_does_not_count_and_kill_leaves_it() {
        with_slurm(|world, slurm| {
            configure(world, "scripted", &["srun", "--partition=closed"]);
            for name in ["patient", "killed", "lost"] {
                spawn(world, name, &["--access", "read-only", "--timeout", "8s", "--stall", "8s"], "say hi");
                let reason = |record: &Value| record["queue"]["reason"].as_str().unwrap_or_default().to_owned();
                let record = world.record_when(name, |record| reason(record).contains("waiting for resources"));
                assert_eq!((&record["status"], &record["ends_by"]), (&json!("queued"), &Value::Null));
            }
            world.depute(["kill", "killed"]).ok();
            world.sigkill(world.record("lost")["supervisor_pid"].as_u64().unwrap());
            eventually("one job in the queue", || slurm.jobs(world) == ["PENDING"]);
            outlast(world, "--timeout", "8s");
            world.sh("scontrol update PartitionName=closed State=UP");
            world.depute(["wait", "patient"]).ok();
            assert_eq!(world.record("killed")["failure_class"], "killed");

            configure(world, "scripted", &["srun", "--partition=unknown"]);
            assert_failed(&run(world, 1, &[], "say hi"), "engine_error", "nvalid partition");
        });
    }

    #[test]
    fn a_quiet_tool_on_the_node_stalls_only_if_it_does_nothing() {
        with_slurm(|world, _| {
            configure(world, "scripted", SRUN);
            let (options, done) = (["--access", "read-only", "--stall", "6s"], world.root.join("done"));
            spawn(world, "busy", &options, &format!("run until test -e {}; do sleep 0.1; done", quote(&done)));
            world.record_when("busy", |record| record["activity"].is_string());
            assert_failed(&run(world, 1, &options, "run sleep 999"), "stall", "sleep 999");
            world.write(done, "");
            world.depute(["wait", "busy"]).ok();
        });
    }

    #[test]
    fn the_job_ends_with_the_run_and_the_run_with_the_job() {
        with_slurm(|world, slurm| {
            configure(world, "scripted", SRUN);
            let start = |name| {
                let gate = world.gate();
                spawn(world, name, &[], &format!("run {STRAY} {}\nwait 1h\nnext\nsay again", gate.command()));
                gate.reached();
                gate
            };
            let is_clear = || {
                world.assert_no_processes();
                eventually("an empty queue", || slurm.jobs(world).is_empty());
                slurm.leftovers().is_empty()
            };
            let _gate = start("killed");
            world.depute(["kill", "killed"]).ok();
            assert!(world.processes().iter().all(|process| process.name != "sleep") && is_clear());

            let _gate = start("lost");
            world.sigkill(world.record("lost")["supervisor_pid"].as_u64().unwrap());
            assert!(is_clear());
            world.depute(["recover"]).ok();
            world.depute(["wait", "lost"]).ok();
            assert_eq!(world.record("lost")["answer"], "again");

            let _gate = start("watched");
            world.sigkill(world.record("watched")["supervisor_pid"].as_u64().unwrap());
            world.depute(["wait", "watched"]).exits(1);
            assert!(is_clear());

            let _gate = start("cancelled");
            world.sh("scancel --partition=open");
            world.depute(["wait", "cancelled"]).exits(1);
            assert_failed(&world.record("cancelled"), "crash", "the launcher srun failed");

            let gate = world.gate();
            spawn(world, "checked", &["--verify", &format!("({}); exit 1", gate.command())], "say hi");
            gate.reached();
            world.sh("scancel --partition=open");
            world.depute(["wait", "checked"]).exits(1);
            assert_failed(&world.record("checked"), "verify", "the launcher srun failed");
        });
    }

    #[test]
    fn real_engines_work_remember_and_stop_at_a_cap() {
        with_slurm(|world, _| {
            for engine in ["claude", "codex", "gemini"] {
                configure(world, engine, SRUN);
                let (task, again) = (format!("TASK-{engine}"), format!("AGAIN-{engine}"));
                world
                    .model
                    .script(&task, [Step::shell(format!("echo $SLURMD_NODENAME > {engine}")), Step::text("Done.")]);
                let record = run(world, 0, &["--name", engine, "--max-turns", "4"], &task);
                assert_eq!((&record["answer"], world.read(engine).as_str()), (&json!("Done."), "node\n"));

                world.model.script(&again, [Step::shell("true").repeat()]);
                let record = world.depute(["send", engine, &again, "--wait", "--json"]).exits(1).json();
                assert_failed(&record, "budget", "--max-turns");
                assert!(world.model.wait_for(&again).contains(&task));
            }
            // depute's rules for gemini are a file in the private TMPDIR, and under a cap they forbid sub-agents.
            let tools = world.model.wait_for("TASK-gemini").body["tools"].to_string();
            assert!(tools.contains("run_shell_command") && !tools.contains(r#""name":"invoke_agent""#));
        });
    }
}
