//! A full disk: a small tmpfs that holds the state and the repository, in a mount namespace of the test's own.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use depute::os::process::Process;
use fastrand::Rng;

use super::job::{JOB, Job};
use super::{Campaign, Fault};
use crate::support::namespaces::in_namespaces;
use crate::support::{Background, Finished, World, eventually, quote};

const MEBIBYTES: usize = 8;
const PAGE: u64 = 4096;

fn with_own_mounts(test: impl FnOnce()) {
    in_namespaces(&["--map-root-user", "--mount"], "", test);
}

struct Disk {
    dir: PathBuf,
    /// How many pages are left when it has been filled, so that the first write is not always the one to fail.
    slack: u64,
}

impl Disk {
    fn under(world: &mut World, slack: u64) -> Self {
        // Not below the world's root, which is removed while this is mounted.
        let dir = world.root.with_extension("disk");
        world.sh(&format!("mkdir {0}; mount -t tmpfs -o size={MEBIBYTES}m tmpfs {0}; mkdir {0}/work", quote(&dir)));
        (world.dir, world.state) = (dir.join("work"), dir.join("state"));
        world.set_env("DEPUTE_STATE_DIR", dir.join("state"));
        Self { dir, slack }
    }

    fn fill(&self) {
        let mut filler = File::create(self.dir.join("filler")).unwrap();
        filler.write_all(&vec![0; (MEBIBYTES + 1) << 20]).expect_err("the disk should be too small for this");
        filler.set_len(filler.metadata().unwrap().len().saturating_sub(self.slack * PAGE)).unwrap();
    }

    fn free(&self) {
        fs::remove_file(self.dir.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = Command::new("cp").arg("-a").arg(&self.dir).arg(self.dir.with_extension("").join("disk")).status();
        }
        let _ = Command::new("umount").arg("--lazy").arg(&self.dir).status();
        let _ = fs::remove_dir(&self.dir);
    }
}

impl Fault for Disk {
    fn strike_command(&self, mut command: Background, _: &mut Rng) -> (Finished, bool) {
        self.fill();
        let hit = command.is_running();
        let finished = command.wait();
        self.free();
        assert!(finished.code <= 2, "{finished}");
        (finished, hit)
    }

    fn strike_process(&self, job: &Job, supervisor: &Process) {
        self.fill();
        eventually("the run to end or to wait for space", || !supervisor.is_alive() || job.dir().read_lock().1);
        let status = job.world.depute(["status", JOB, "--json"]);
        assert_eq!(status.json()["name"], JOB, "{status}");
        self.free();
    }

    fn kills(&self) -> bool {
        false
    }
}

#[test]
fn fills() {
    with_own_mounts(|| {
        Campaign::run(16, |campaign| {
            let mut world = World::new();
            let disk = Disk::under(&mut world, campaign.rng.u64(..32).saturating_sub(8));
            campaign.round(world, &disk);
        });
    });
}

#[test]
fn an_answer_waits_in_memory_for_space() {
    with_own_mounts(|| {
        let mut world = World::new();
        let (disk, gate) = (Disk::under(&mut world, 0), world.gate());
        world.depute(["spawn", "scripted", "--name", JOB, &format!("say Precious.\nrun {}", gate.command())]).ok();
        gate.reached();
        disk.fill();
        gate.open();
        world.record_when(JOB, |record| record["warnings"].to_string().contains("until there is space"));
        disk.free();
        world.depute(["wait", JOB]);
        assert_eq!(world.record(JOB)["answer"], "Precious.");
        world.depute(["recover"]).ok();
        world.depute(["wait", JOB]).ok();
    });
}

#[test]
fn collect_lands_all_or_nothing_at_whichever_write_the_disk_fills() {
    with_own_mounts(|| {
        let mut world = World::new();
        let mut disk = Disk::under(&mut world, 0);
        world.sh(
            "git init -q; for file in changed deleted mine; do echo old > $file; done; git add .; git commit -qm Old",
        );
        world.in_checkout(JOB, &[], "run seq 3000 > changed; rm deleted; mkdir new; seq 3000 > new/file");
        let users_work = || world.sh("git status --short; git rev-parse HEAD; cat changed deleted mine");
        world.sh("echo staged > mine; git add mine; echo unstaged >> mine");
        let before = users_work();
        loop {
            disk.fill();
            let collected = world.depute(["collect", JOB]);
            disk.free();
            if collected.code == 0 {
                break;
            }
            assert_eq!(users_work(), before, "{collected}");
            disk.slack += 1;
        }
        assert!(disk.slack > 4, "it should have run out of space among the files");
        assert_eq!(world.sh("git status --short; tail -qn1 changed new/file"), "MM mine\n3000\n3000");
    });
}
