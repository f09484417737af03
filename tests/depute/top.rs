//! The dashboard, in a real tmux.

use rustix::process::Signal;

use crate::panes::rig::Desk;
use crate::support::{Step, World, eventually, quote};

struct Top<'a> {
    desk: &'a Desk,
    pane: String,
}

impl<'a> Top<'a> {
    /// At 80x24. Afterwards the pane says how it ended, and whether the terminal is as it was.
    fn open(desk: &'a Desk, variables: &str) -> Self {
        let script = format!(
            "was=$(stty -g); ANTHROPIC_AUTH_TOKEN=dummy {variables} depute top
             echo exit $? $([ $was = $(stty -g) ] && echo restored); cat"
        );
        let session = ["new-session", "-d", "-x", "80", "-y", "24", "-P", "-F", "#{pane_id}", "sh", "-c", &script];
        let top = Self { desk, pane: desk.tmux(&session) };
        top.shows("q quit");
        top
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        self.desk.shows(&self.pane, text);
        self
    }

    /// Waits for a line that has all of these.
    #[track_caller]
    fn row(&self, words: &[&str]) -> &Self {
        let has_row = || self.screen().lines().any(|line| words.iter().all(|word| line.contains(word)));
        eventually(&format!("a row with {words:?}"), has_row);
        self
    }

    #[track_caller]
    fn hides(&self, text: &str) -> &Self {
        eventually(&format!("{text:?} to go"), || !self.screen().contains(text));
        self
    }

    fn keys(&self, keys: &[&str]) -> &Self {
        keys.iter().for_each(|key| self.desk.press(&self.pane, key));
        self
    }

    fn screen(&self) -> String {
        self.desk.screen(&self.pane)
    }

    fn about(&self, format: &str) -> String {
        self.desk.tmux(&["display-message", "-p", "-t", &self.pane, format])
    }

    fn pid(&self) -> Option<u64> {
        let shell: u32 = self.about("#{pane_pid}").parse().unwrap();
        self.desk.processes().into_iter().find(|it| it.parent == shell).map(|it| it.pid.into())
    }
}

fn spawn(world: &World, name: &str, options: &[&str], script: &str) {
    world.command(["spawn", "scripted", "--share-dir", "--name", name]).args(options).arg(script).run().ok();
}

#[test]
fn what_needs_attention_comes_first_and_the_list_follows_the_store() {
    let desk = Desk::new();
    let top = Top::open(&desk, "");
    top.shows("No runs yet");
    assert!(!desk.state.exists(), "looking creates nothing");

    let gate = desk.gate();
    spawn(&desk, "asker", &["--ask"], "run touch asked");
    desk.blocked("asker");
    desk.work("broken", &["--share-dir", "--verify", "false", "--verify-fixups", "0"], "say x").run().exits(1);
    spawn(&desk, "worker", &["--budget-usd", "2"], &format!("usage 100 10 0.25\nrun {}", gate.command()));
    gate.reached();
    desk.in_place("done", &["--share-dir"], "say fine");
    top.row(&["asker", "! blocked", "asks for"]).row(&["broken", "✗ verify", "✗v"]);
    top.row(&["worker", "● running", "$0.25/$2.00", "read -r"]).row(&["done", "✓ ok"]);
    let order = ["asker", "broken", "worker", "done"];
    let screen = top.screen();
    let names: Vec<_> = screen.lines().skip(2).take(4).filter_map(|row| row.split_whitespace().next()).collect();
    assert_eq!(names, order);
    let listed = desk.depute(["top", "--json"]).ok().json();
    assert_eq!(listed.as_array().unwrap().iter().map(|record| &record["name"]).collect::<Vec<_>>(), order);

    desk.sigkill(desk.record("worker")["supervisor_pid"].as_u64().unwrap());
    top.row(&["worker", "✗ lost"]).keys(&["j", "r"]).shows("Take up worker").keys(&["y"]).row(&["worker", "✓ ok"]);
    desk.in_place("done", &["--share-dir", "--replace"], "say again");
    top.row(&["done", "say again"]);
    desk.depute(["reap", "done"]).ok();
    top.hides("say again").keys(&["/", "BROK", "Enter"]).hides("asker").shows("broken");
    top.keys(&["Escape"]).shows("asker").keys(&["?"]).shows("the runs go on");
}

#[test]
fn keys_approve_deny_send_and_kill() {
    let desk = Desk::new();
    spawn(&desk, "a", &["--ask"], "run touch allowed\nshow touch refused\nnext\necho\nnext\nrun sleep 999");
    let top = Top::open(&desk, "");
    top.shows("a approve").keys(&["a"]).shows("Allow a this?").keys(&["y"]).row(&["asks for", "touch refused"]);
    top.keys(&["d", "not that", "Enter"]).row(&["a", "✓ ok"]).keys(&["2"]).shows("refused: ");
    assert!(desk.dir.join("allowed").exists() && !desk.dir.join("refused").exists());

    top.keys(&["x"]).shows("a has finished");

    // Were it taken for keys, this would quit.
    desk.tmux(&["set-buffer", "q", ";", "paste-buffer", "-p", "-d", "-t", &top.pane]);
    top.keys(&["s"]).shows("Send to a:");
    desk.draft(&top.pane, "first line");
    top.keys(&["x", "BSpace", "Enter"]);
    assert_eq!(desk.after_turn("a", 2)["answer"], "first line");

    top.keys(&["s", "go on", "Enter"]).row(&["a", "! blocked", "sleep 999"]);
    top.keys(&["x"]).shows("Kill a and").keys(&["n"]).hides("Kill a and");
    assert_eq!(desk.record("a")["status"], "blocked");
    top.keys(&["x", "y"]).shows("a ended as killed").keys(&["q"]).shows("exit 0 restored");
}

#[test]
fn a_slow_collect_leaves_the_screen_alive_and_outlasts_a_quit() {
    let desk = Desk::new();
    let gate = desk.gate();
    let verify = format!("echo checked it; test ! -e theirs || {}", gate.command());
    desk.in_checkout("a", &["--verify", &verify], "write new.txt hello\nsay All done.");
    desk.commit("theirs", "");
    let top = Top::open(&desk, "");
    top.keys(&["c"]).shows("Merge a into main").keys(&["y"]).shows("collecting a");
    gate.reached();
    top.keys(&["2"]).hides("says").shows("All done.").keys(&["Tab"]).shows("+hello");
    top.keys(&["Tab"]).row(&["verify pass", "echo checked it"]).keys(&["q"]).shows("still collecting a");
    gate.open();
    top.shows("a landed on main").shows("exit 0 restored");
    assert_eq!(desk.read("new.txt"), "hello\n");
}

#[test]
fn at_80_columns_names_and_costs_are_short_and_the_panel_loses_no_fact() {
    let desk = Desk::new();
    let node = r#"name = "write-up", profile = "scripted", prompt = "usage 1 1 0.1234\nwrite f x""#;
    desk.write("the-release.toml", format!("nodes = [{{ {node}, model = '{}' }}]", "m".repeat(20)));
    desk.depute(["plan", "run", "the-release.toml"]).ok();
    let top = Top::open(&desk, "");
    top.row(&["└ write-up", "$0.12 "]).keys(&["j"]).shows("the-release-write-up").shows("1 file, +1 -0");
}

#[test]
fn a_childs_escapes_stay_text_and_no_color_means_none() {
    let desk = Desk::new();
    let text = "\x1b]2;taken\x07\x1b[31mred 日本語";
    desk.in_place("a", &[], &format!("write f {text}\nshow seq 100\nsay {text}"));
    let styled = |top: &Top| desk.tmux(&["capture-pane", "-p", "-e", "-t", &top.pane]);
    assert!(styled(Top::open(&desk, "").shows("1 ok")).contains("\x1b[38;5;2m"));

    let top = Top::open(&desk, "NO_COLOR=1");
    top.shows("\\u{1b}[31mred 日本語").keys(&["3"]).shows("+\\u{1b}]2;taken");
    assert!(!styled(&top).contains("38;5;") && styled(&top).contains("7m"), "{:?}", styled(&top));
    top.keys(&["2"]).shows("of 101").keys(&["Enter", "G"]).shows("-101 of 101").shows("\\u{1b}]2;taken");
    assert_ne!(top.about("#{pane_title}"), "taken");

    top.keys(&["Enter"]);
    for (columns, rows) in [("1", "1"), ("12", "4"), ("160", "40")] {
        desk.tmux(&["resize-window", "-t", &top.pane, "-x", columns, "-y", rows]);
    }
    top.row(&["ACTIVITY", "Findings"]);
}

#[test]
fn the_terminal_comes_back_after_a_signal_and_a_hang_up_ends_it() {
    let desk = Desk::new();
    for (signal, code) in [(Signal::TERM, 143), (Signal::INT, 130), (Signal::HUP, 129), (Signal::QUIT, 131)] {
        let top = Top::open(&desk, "");
        assert_eq!(top.about("#{alternate_on} #{cursor_flag}"), "1 0");
        desk.signal(top.pid().unwrap(), signal);
        top.shows(&format!("exit {code} restored"));
        assert_eq!(top.about("#{alternate_on} #{cursor_flag}"), "0 1");
    }
    let top = Top::open(&desk, "");
    let pid = top.pid().unwrap();
    desk.tmux(&["kill-pane", "-t", &top.pane]);
    eventually("top to end", || desk.processes().iter().all(|process| u64::from(process.pid) != pid));
}

#[test]
fn attach_lends_the_terminal_to_the_engine() {
    let desk = Desk::new();
    desk.model.script("TASK", [Step::text("First answer.")]);
    desk.depute(["run", "claude", "TASK", "--name", "a"]).ok();
    let top = Top::open(&desk, "");
    top.keys(&["o"]).hides("q quit").shows("First answer.");
    desk.opened(&top.pane);
    desk.draft(&top.pane, "/exit");
    top.keys(&["Enter"]).shows("back from a").keys(&["q"]).shows("exit 0 restored");
}

#[test]
fn it_needs_a_terminal_and_is_not_for_children() {
    let world = World::new();
    world.depute(["top"]).refused("needs a terminal").stderr_has("depute list");
    assert_eq!(world.depute(["top", "--json"]).ok().text(), "[]");
    let depute = quote(env!("CARGO_BIN_EXE_depute"));
    world.depute(["run", "scripted", &format!("show {depute} top --json 2>&1")]).stdout_has("a child cannot");
}

#[test]
fn a_group_is_a_tree_with_its_ledger_and_its_winner() {
    let desk = Desk::new();
    let gate = desk.gate();
    let options = ["--n", "2", "--tree-budget-usd", "4", "--verify", "grep b-2 who", "--verify-fixups", "0"];
    let script = format!("usage 100 10 0.25\nrun {}\nrun echo $DEPUTE_NAME > who", gate.command());
    desk.command(["spawn", "scripted", "--name", "b"]).args(options).arg(script).run().ok();
    let top = Top::open(&desk, "");
    top.row(&["b ▾", "● running", "$0.50/$4.00"]).row(&["├ b-1", "$0.25"]).row(&["└ b-2", "$0.25"]);
    gate.open();
    top.row(&["b ▾", "✓ ok"]).row(&["├ b-1", "✗ verify"]).keys(&["c"]).shows("has no winner yet");
    top.keys(&["w"]).shows("Rank the attempts of b").keys(&["y"]).row(&["└ b-2 ★", "✓ ok"]);
    top.keys(&["Space"]).shows("b ▸").hides("├ b-1").keys(&["3"]).shows("+b-2");
    top.keys(&["c"]).shows("Merge b into main").keys(&["y"]).shows("b-2 landed on main");
    assert_eq!(desk.read("who"), "b-2\n");
}
