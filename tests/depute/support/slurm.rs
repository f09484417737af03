//! A real Slurm of one node, in namespaces that reach nothing else and end with the test.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::namespaces::in_namespaces;
use super::{World, engine_program, eventually, quote, write};

/// Runs the current test again, with its own loopback-only network, mounts and processes.
pub fn with_slurm(test: impl FnOnce(&World, &Slurm)) {
    let mut options = vec!["--net", "--pid", "--fork", "--kill-child", "--mount-proc"];
    if !rustix::process::geteuid().is_root() {
        options.extend(["--map-current-user", "--keep-caps"]);
    }
    // With no address but 127.0.0.1, Slurm's getaddrinfo finds none at all.
    in_namespaces(&options, "ip link set lo up; ip address add 127.0.0.2/8 dev lo", || {
        let mut world = World::with_repo();
        let slurm = Slurm::start(&mut world);
        test(&world, &slurm);
        eventually("an empty queue", || slurm.jobs(&world).is_empty());
        world.assert_no_processes();
    });
}

pub struct Slurm {
    /// What the node has as its /tmp.
    pub node_tmp: PathBuf,
}

impl Slurm {
    fn start(world: &mut World) -> Self {
        let (dir, user) = (world.root.join("slurm"), world.sh("id -un"));
        let (at, node_tmp) = (dir.display().to_string(), dir.join("tmp"));
        write(dir.join("munge.key"), uuid::Uuid::new_v4().to_string());
        write(
            dir.join("slurm.conf"),
            format!(
                "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser={user}\nSlurmdUser={user}\n\
                 AuthInfo=socket={at}/munge.socket\nStateSaveLocation={at}/state\nSlurmdSpoolDir={at}/spool\n\
                 SlurmctldPidFile={at}/slurmctld.pid\nSlurmdPidFile={at}/slurmd.pid\nMailProg=/bin/true\n\
                 ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMessageTimeout=100\n\
                 SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nSchedulerParameters=sched_interval=1\n\
                 SlurmdParameters=config_overrides\nReturnToService=2\n\
                 NodeName=node NodeAddr=127.0.0.1 CPUs=8\n\
                 PartitionName=open Nodes=node Default=YES\nPartitionName=closed Nodes=node State=DOWN\n"
            ),
        );
        world.set_env("SLURM_CONF", dir.join("slurm.conf"));
        let daemon = |name: &str, script: &str| {
            let script = format!("exec >{name}.log 2>&1; {script}");
            let mut command = Command::new("unshare");
            command.args(["--mount", "sh", "-ec", &script]).current_dir(&dir).env("SLURM_CONF", dir.join("slurm.conf"));
            #[expect(clippy::zombie_processes, reason = "it ends with the namespace")]
            command.spawn().unwrap();
        };
        world.sh("for tool in munged slurmctld slurmd srun; do command -v $tool || { echo 'run scripts/test' >&2; exit 1; }; done");
        let files = format!("--key-file={at}/munge.key --pid-file={at}/munge.pid --seed-file={at}/munge.seed");
        daemon("munged", &format!("exec munged --foreground --force --socket={at}/munge.socket {files}"));
        eventually("munged", || dir.join("munge.socket").exists());
        daemon("slurmctld", "mkdir state; exec slurmctld -D");
        daemon("slurmd", &format!("mkdir spool tmp; {} mount --rbind tmp /tmp; exec slurmd -D -N node", shared_tmp()));
        eventually("an idle node", || {
            world.program("sinfo").args(["-h", "-p", "open", "-o", "%t"]).run().text() == "idle"
        });
        Self { node_tmp }
    }

    /// The state of each job that has not ended.
    pub fn jobs(&self, world: &World) -> Vec<String> {
        world.sh("squeue -h -o %T").lines().map(String::from).collect()
    }

    /// The private TMPDIRs that are on the node.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let paths = self.node_tmp.read_dir().unwrap().map(|entry| entry.unwrap());
        paths.filter(|it| it.file_name().to_string_lossy().starts_with("depute-")).map(|it| it.path()).collect()
    }
}

/// Commands that let the node see this project's programs, if they are under /tmp.
fn shared_tmp() -> String {
    let programs = [PathBuf::from(env!("CARGO_BIN_EXE_depute")), engine_program("claude")];
    let paths = programs.iter().flat_map(|path| [path.clone(), path.canonicalize().unwrap()]);
    let top = |path: PathBuf| Some(quote(path.strip_prefix(Path::new("/tmp")).ok()?.iter().next()?));
    let tops: BTreeSet<String> = paths.filter_map(top).collect();
    tops.iter().map(|top| format!("mkdir tmp/{top}; mount --rbind /tmp/{top} tmp/{top}; ")).collect()
}
