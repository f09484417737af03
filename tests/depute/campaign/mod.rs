//! Faults at random points in the life of a run. docs/testing.md describes the campaign.

#[cfg(target_os = "linux")]
mod disk;
mod job;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use depute::engine::scripted;
use depute::os::process::Process;
use fastrand::Rng;
use job::{JOB, Job};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{Background, Cmd, Finished, World, eventually_some};

#[test]
fn kills() {
    Campaign::run(40, |campaign| campaign.round(World::new(), &Kill));
}

trait Fault {
    /// Strikes a command, which may have ended. Returns how it ended, and whether it was still there.
    fn strike_command(&self, command: Background, rng: &mut Rng) -> (Finished, bool);
    /// Strikes a supervisor or an engine that was alive a moment ago.
    fn strike_process(&self, job: &Job, process: &Process);
    /// Whether it ends processes, so that an engine may crash.
    fn kills(&self) -> bool;
}

struct Kill;

impl Fault for Kill {
    fn strike_command(&self, mut command: Background, rng: &mut Rng) -> (Finished, bool) {
        if rng.bool() {
            command.signal(Signal::KILL);
        } else if command.is_running() {
            let _ = kill_process_group(Pid::from_raw(command.pid().cast_signed()).unwrap(), Signal::KILL);
        }
        let finished = command.wait();
        let was_killed = finished.code == 128 + Signal::KILL.as_raw();
        assert!(was_killed || finished.code == 0, "{finished}");
        (finished, was_killed)
    }

    fn strike_process(&self, _: &Job, process: &Process) {
        process.signal(Signal::KILL);
    }

    fn kills(&self) -> bool {
        true
    }
}

struct Campaign {
    rng: Rng,
    /// How many faults found their target alive.
    hits: BTreeMap<&'static str, u64>,
    /// How long each target lives, with and without a checkout, as far as hits and misses have shown.
    lives: BTreeMap<(&'static str, bool), Duration>,
}

impl Campaign {
    /// Plays rounds until enough faults have hit. Each round has a seed of its own: the next number.
    fn run(usual_count: u64, round: impl Fn(&mut Self)) {
        let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse::<u64>().expect(name));
        let (count, first) = (setting("DEPUTE_FAULT_COUNT", usual_count), setting("DEPUTE_FAULT_SEED", 1));
        let mut campaign = Self { rng: Rng::new(), hits: BTreeMap::new(), lives: BTreeMap::new() };
        let (mut seed, mut failed) = (first, Vec::new());
        while campaign.hits.values().sum::<u64>() < count && failed.len() as u64 <= count / 50 {
            campaign.rng.seed(seed);
            if catch_unwind(AssertUnwindSafe(|| round(&mut campaign))).is_err() {
                eprintln!("that was the round with seed {seed}");
                failed.push(seed);
            }
            seed += 1;
        }
        eprintln!("{} rounds from seed {first}, with these hits: {:?}", seed - first, campaign.hits);
        assert!(failed.is_empty(), "the rounds with these seeds failed: {failed:?}");
    }

    fn round(&mut self, world: World, fault: &dyn Fault) {
        let mut job = Job::new(world, &mut self.rng);
        // On a full disk `run` would wait for space, as its supervisor does.
        let verb = if fault.kills() && self.rng.u8(..4) == 0 { "run" } else { "spawn" };
        if self.rng.bool() {
            let launched = self.strike_command(verb, &job, job.launch(verb), fault);
            if !job.exists() {
                assert!(launched.stdout.is_empty() && launched.code != 0, "a named run is not on record\n{launched}");
                job.launch("spawn").run().ok();
            }
        } else {
            job.launch("spawn").run().ok();
        }
        job.queue_neighbour();
        for _ in 0..self.rng.u8(1..=3) {
            self.strike_run(&mut job, fault);
            job.take_up();
        }
        job.finish();
        if self.rng.u8(..3) == 0 {
            let send = job.follow_up();
            self.strike_command("send", &job, send, fault);
            job.finish();
        }
        if job.has_checkout {
            job.move_target();
            self.strike_command("collect", &job, job.world.command(["collect", JOB]), fault);
            job.check_all_or_nothing_landed();
            job.world.depute(["collect", JOB]).ok();
        }
        job.check_end();
    }

    fn strike_command(&mut self, target: &'static str, job: &Job, command: Cmd, fault: &dyn Fault) -> Finished {
        let command = command.start();
        self.pause(target, job);
        let (finished, hit) = fault.strike_command(command, &mut self.rng);
        self.count(target, job, hit);
        finished
    }

    fn strike_run(&mut self, job: &mut Job, fault: &dyn Fault) {
        let at_engine = fault.kills() && self.rng.u8(..3) == 0;
        let Some(supervisor) = job.supervisor() else { return };
        let is_engine = |process: &Process| {
            process.parent == supervisor.pid && process.arguments().contains(&scripted::SUBCOMMAND.into())
        };
        let (target, process) = if at_engine {
            let engine = eventually_some("the engine, or the run's end", || {
                let engine = job.world.processes().into_iter().find(is_engine);
                (engine.is_some() || !supervisor.is_alive()).then_some(engine)
            });
            let Some(engine) = engine else { return };
            job.may_crash = true;
            ("engine", engine)
        } else {
            ("supervisor", supervisor)
        };
        self.pause(target, job);
        let hit = process.is_alive();
        if hit {
            fault.strike_process(job, &process);
        }
        self.count(target, job, hit);
    }

    /// Sleeps to a random point of the target's life.
    fn pause(&mut self, target: &'static str, job: &Job) {
        let life = self.lives.entry((target, job.has_checkout)).or_insert(Duration::from_millis(40));
        std::thread::sleep(life.mul_f64(self.rng.f64()));
    }

    /// The estimate settles where about one fault in six comes too late, so that the very end is struck too.
    fn count(&mut self, target: &'static str, job: &Job, hit: bool) {
        *self.hits.entry(target).or_default() += u64::from(hit);
        self.lives
            .entry((target, job.has_checkout))
            .and_modify(|life| *life = life.mul_f64(if hit { 1.1 } else { 0.6 }));
    }
}
