//! One round's run, in a repository with uncommitted work of the user's, and what must hold after any fault.
//!
//! The child and its verify command note what they have done in a journal, which is apart from depute's state.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use depute::os::process::Process;
use depute::store::{RunDir, Store};
use fastrand::Rng;
use serde_json::Value;

use crate::support::{Cmd, World, quote, read, write};

pub const JOB: &str = "job";
const NEIGHBOUR: &str = "neighbour";
/// More than the faults, the fix-up and the follow-up of one round can use.
const TURNS: u32 = 10;
const TOKENS_A_RESPONSE: u64 = 10;

const USERS_WORK: &str = "git stash list; git diff -- README.md; git diff --cached -- README.md; cat untracked";

pub struct Job {
    pub world: World,
    pub has_checkout: bool,
    pub may_crash: bool,
    /// How often the verify command must run to pass: 2 means a fix-up, 0 that there is none.
    verifies: usize,
    has_neighbour: bool,
    has_follow_up: bool,
    journal: PathBuf,
    users_work: String,
    head: String,
    /// Every answer that has been seen on disk.
    answers: BTreeMap<PathBuf, String>,
}

impl Job {
    pub fn new(world: World, rng: &mut Rng) -> Self {
        world.configure("max_running = 1");
        world.sh("git init -q; echo one > README.md; git add .; git commit -qm One; echo two > README.md; git stash -q
                  echo three > README.md; echo mine > untracked");
        let journal = world.root.join("journal/lines");
        write(&journal, "");
        Self {
            has_checkout: rng.u8(..3) > 0,
            may_crash: false,
            verifies: rng.usize(..3),
            has_neighbour: rng.u8(..3) == 0,
            has_follow_up: false,
            journal,
            users_work: world.sh(USERS_WORK),
            head: world.git(["rev-parse", "HEAD"]),
            answers: BTreeMap::new(),
            world,
        }
    }

    fn note(&self, line: &str) -> String {
        format!("echo {line} >> {}", quote(&self.journal))
    }

    fn noted(&self, word: &str) -> Vec<String> {
        read(&self.journal).lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
    }

    fn script(&self) -> String {
        let spend = format!("usage {TOKENS_A_RESPONSE} 0 0.25\nrun {}", self.note("spent"));
        let edit = |file: String| format!("run echo {file} >> {file} && {}", self.note(&format!("edited {file}")));
        let commit = if self.has_checkout { "run git add . && git commit -qm Work" } else { "" };
        let turn = |n| {
            let (first, second) = (edit(format!("a{n}")), edit(format!("b{n}")));
            format!("{spend}\n{first}\n{commit}\n{second}\n{spend}\nsay Answer {n}.\nnext\n")
        };
        (1..=TURNS).map(turn).collect()
    }

    pub fn launch(&self, verb: &str) -> Cmd {
        let verify = format!(
            "{}; [ $(grep -c verified {}) -ge {} ]",
            self.note("verified"),
            quote(&self.journal),
            self.verifies
        );
        let command = self.world.command([verb, "scripted", "--name", JOB, "--tree-budget-usd", "100", &self.script()]);
        let command = command.arg("--writable").arg(self.journal.parent().unwrap());
        command
            .args(self.has_checkout.then_some("--worktree"))
            .args((self.verifies > 0).then(|| format!("--verify={verify}")))
    }

    /// It needs the job's slot, and shares its ledger.
    pub fn queue_neighbour(&self) {
        if self.has_neighbour {
            let script = format!("usage {TOKENS_A_RESPONSE} 0 0.25");
            let options = ["--name", NEIGHBOUR, "--ledger", JOB, "--access", "read-only"];
            self.world.command(["spawn", "scripted", &script]).args(options).run().ok();
        }
    }

    pub fn follow_up(&mut self) -> Cmd {
        self.has_follow_up = true;
        self.world.command(["send", JOB, "More, please."])
    }

    pub fn dir(&self) -> RunDir {
        Store::at(&self.world.state).dir(JOB)
    }

    pub fn exists(&self) -> bool {
        self.world.depute(["list", "--json"]).ok().json().as_array().unwrap().iter().any(|run| run["name"] == JOB)
    }

    pub fn supervisor(&self) -> Option<Process> {
        let pid = self.dir().supervisor_pid()?;
        self.world.processes().into_iter().find(|process| process.pid == pid)
    }

    /// Waits until nothing is running, and then does what a user would. Says whether all was well already.
    pub fn take_up(&mut self) -> bool {
        let waited = self.world.command(["wait", "--json", "--timeout", "2m", JOB]);
        let waited = waited.args(self.has_neighbour.then_some(NEIGHBOUR)).run();
        assert!(waited.code <= 1, "a run is stuck\n{waited}");
        self.world.assert_no_processes();
        let dir = self.dir();
        let answers = (1..=2 * TURNS).map(|turn| dir.turn(turn).answer());
        for (file, answer) in answers.filter_map(|file| Some((file.clone(), fs::read_to_string(file).ok()?))) {
            self.answers.entry(file).or_insert(answer);
        }
        for record in waited.json()["finished"].as_array().unwrap() {
            match record["failure_class"].as_str() {
                None => {}
                Some("lost") => drop(self.world.depute(["recover"]).ok()),
                Some("crash") if std::mem::take(&mut self.may_crash) => drop(self.world.depute(["send", JOB]).ok()),
                Some(_) => panic!("it cannot be recovered: {record:#}"),
            }
        }
        waited.code == 0
    }

    pub fn finish(&mut self) {
        assert!(self.take_up() || self.take_up(), "`recover` did not finish it");
        let record = self.world.record(JOB);
        self.check_answers(&record);
        self.check_edits(&record);
        self.check_ledger(&record);
        self.check_repository();
        assert_eq!(self.world.git(["rev-parse", "HEAD"]), self.head);
    }

    fn check_answers(&self, record: &Value) {
        assert!(record["answer"].as_str().is_some_and(|answer| answer.starts_with("Answer")), "{record:#}");
        self.answers.iter().for_each(|(file, answer)| assert_eq!(read(file), *answer));
        for turn in 1..=record["turn"].as_u64().unwrap() as u32 {
            assert!(self.dir().turn(turn).done().exists(), "turn {turn} has no result");
        }
        if self.verifies > 0 {
            assert_eq!(record["verify"]["status"], "pass");
            let journal = read(&self.journal);
            let after_pass = journal.splitn(self.verifies + 1, "verified").nth(self.verifies).unwrap();
            assert!(self.has_follow_up || !after_pass.contains("spent"), "it paid again for its answer:\n{journal}");
        }
    }

    fn check_edits(&self, record: &Value) {
        let files = record["changes"]["files"].as_array().unwrap();
        assert!(files.iter().all(|file| file.as_str().unwrap().starts_with(['a', 'b'])), "{record:#}");
        for file in self.noted("edited") {
            assert!(files.contains(&file.as_str().into()), "{file} is not among the changes: {record:#}");
            if self.has_checkout {
                assert!(self.world.git(["show", &format!("depute/{JOB}:{file}")]).contains(&file));
            }
        }
    }

    fn check_ledger(&self, record: &Value) {
        let tokens = |record: &Value| record["usage"]["total_tokens"].as_u64().unwrap();
        assert!(tokens(record) >= TOKENS_A_RESPONSE * self.noted("spent").len() as u64, "{record:#}");
        let all = tokens(record) + if self.has_neighbour { tokens(&self.world.record(NEIGHBOUR)) } else { 0 };
        let ledger = &self.world.depute(["budget", JOB, "--json"]).ok().json()[0];
        assert_eq!(
            (&ledger["tokens"], &ledger["cost_usd"]),
            (&all.into(), &((all / TOKENS_A_RESPONSE) as f64 / 4.0).into())
        );
    }

    fn check_repository(&self) {
        assert_eq!(self.world.sh("git fsck --no-dangling 2>&1; find .git -name '*.lock' -o -name MERGE_HEAD"), "");
        assert_eq!(self.world.sh(USERS_WORK), self.users_work);
        if self.has_checkout {
            assert_eq!(self.world.git(["status", "--short"]), " M README.md\n?? untracked");
        }
    }

    /// So that `collect` has to merge, and to verify again.
    pub fn move_target(&mut self) {
        self.world.commit("later", "the user's\n");
        self.head = self.world.git(["rev-parse", "HEAD"]);
    }

    pub fn check_all_or_nothing_landed(&self) {
        self.world.assert_no_processes();
        self.check_repository();
        if self.world.git(["rev-parse", "HEAD"]) != self.head {
            self.check_landed();
        }
    }

    fn check_landed(&self) {
        self.noted("edited").iter().for_each(|file| assert!(self.world.read(file).contains(file)));
    }

    pub fn check_end(&self) {
        self.check_landed();
        self.world.command(["reap", JOB]).args(self.has_neighbour.then_some(NEIGHBOUR)).run().ok();
        self.check_repository();
        assert_eq!(self.world.git(["branch", "--list", "depute/*"]), "");
        assert_eq!(fs::read_dir(self.world.state.join("runs")).unwrap().count(), 0);
    }
}
