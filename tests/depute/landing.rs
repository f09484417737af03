//! `conflicts` and `collect`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Step, World, eventually, quote};

const TWO_COMMITS: &str = "write one 1\nrun git add . && git commit -qm One
    write two 2\nrun git add . && git commit -qm Two";

#[test]
fn a_merge_leaves_the_users_changes_as_they_are() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write a hi");
    world.in_checkout("b", &[], "write b hi");
    world.sh("echo staged > README.md; git add .; echo edited >> README.md; echo new > new");
    world.sh("git config merge.autoStash true; git config branch.main.mergeOptions --squash");
    let changes = || world.sh("git status --short; git diff; git diff --cached; git stash list");
    let before = changes();

    let collected = world.depute(["collect", "a", "b"]).ok();

    assert!(collected.stderr.lines().next().unwrap().contains("main"), "{collected}");
    assert_eq!(world.git(["rev-parse", "HEAD^1", "HEAD^2"]), world.git(["rev-parse", "depute/a", "depute/b"]));
    assert_eq!((world.sh("cat a b"), changes()), ("hi\nhi".into(), before));
    assert_eq!(world.depute(["collect", "a", "--json"]).ok().json()["runs"][0]["outcome"], "nothing");
}

#[test]
fn what_the_child_left_uncommitted_lands_under_its_task() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write a hi");
    world.depute(["collect", "a"]).ok();
    assert_eq!(world.git(["log", "-1", "--format=%B"]).trim(), "write a hi\n\nDepute-run: a");
}

#[test]
fn nothing_lands_under_a_working_child() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write a hi");
    let gate = world.gate();
    world.depute(["spawn", "scripted", "--name", "here", &format!("run {}", gate.command())]).ok();
    gate.reached();
    world.depute(["collect", "a"]).refused("`here` is writing in");
    gate.open();
    world.depute(["wait", "here"]).ok();
    world.depute(["collect", "a"]).ok();
    assert_eq!(world.record("here")["changes"]["files"], json!([]));
}

#[test]
fn a_squash_is_one_commit_and_later_work_lands_on_top() {
    let world = World::with_repo();
    world.in_checkout("a", &[], TWO_COMMITS);
    world.depute(["collect", "a", "--squash"]).ok();
    assert!(world.git(["log", "-1", "--format=%B"]).contains("* One\n\n* Two"));
    world.depute(["send", "a", "write one again"]).ok();
    world.depute(["wait", "a"]).ok();
    world.depute(["collect", "a", "--squash"]).ok();
    assert_eq!(world.sh("cat one; git rev-list --count HEAD"), "again\n3");
}

#[test]
fn one_commit_can_be_picked_and_branch_only_reports() {
    let world = World::with_repo();
    world.in_checkout("a", &[], TWO_COMMITS);
    world.commit("other", "hi\n");
    let before = world.repository_state();
    assert_eq!(world.depute(["collect", "a", "--branch"]).ok().text(), "depute/a");
    world.depute(["collect", "a", "--cherry-pick", "main"]).refused("not one of the commits of depute/a");
    world.depute(["collect", "a", "--cherry-pick", "nonsense"]).refused("nonsense");
    assert_eq!(world.repository_state(), before);

    world.depute(["collect", "a", "--cherry-pick", &world.git(["rev-parse", "--short", "depute/a"])]).ok();
    assert_eq!(world.sh("git log -1 --format=%s; ls"), "Two\nREADME.md\nother\ntwo");
}

#[test]
fn conflicts_are_foreseen_and_stop_a_collect_that_then_changes_nothing() {
    let world = World::with_repo();
    world.commit("long", "1\n2\n3\n4\n5\n");
    world.in_checkout("a", &[], "write README.md A\nrun echo 6 >> long");
    world.in_checkout("b", &[], "write README.md B");
    world.in_checkout("c", &[], "run tail -n +2 long > short; mv short long");
    let overlap = json!([{"run": "a", "with": "c", "kind": "overlap", "files": ["long"]}]);
    assert_eq!(world.depute(["conflicts", "a", "c", "--json"]).ok().json()["found"], overlap);
    let conflict = json!([{"run": "a", "with": "b", "kind": "conflict", "files": ["README.md"]}]);
    assert_eq!(world.depute(["conflicts", "a", "b", "--json"]).exits(1).json()["found"], conflict);

    let collected = world.depute(["collect", "a", "b", "c", "--json"]).exits(1).json();
    let outcomes: Vec<_> = collected["runs"].as_array().unwrap().iter().map(|run| &run["outcome"]).collect();
    assert_eq!(outcomes, ["landed", "conflict", "not_tried"]);

    let before = world.repository_state();
    world.depute(["conflicts", "b"]).exits(1).stdout_has("main").stdout_has("README.md");
    world.depute(["collect", "b"]).exits(1).stdout_has("README.md");
    world.depute(["collect", "b", "--squash"]).exits(1);
    assert_eq!(world.repository_state(), before);
}

#[test]
fn a_child_can_resolve_its_conflict_and_is_not_blamed_for_what_it_merged() {
    let world = World::with_repo();
    world.in_checkout("a", &["--allow-paths", "README.md"], "write README.md child");
    world.commit("README.md", "user\n");
    world.commit("unrelated", "user\n");
    world.depute(["collect", "a"]).exits(1).stderr_has("depute send a");
    let resolve = "run git merge main\nwrite README.md both\nrun git commit -qam Merge";
    let record = world.depute(["send", "a", resolve, "--wait", "--json"]).ok().json();
    assert_eq!(record["changes"]["files"], json!(["README.md"]));
    assert!(!world.depute(["diff", "a"]).ok().stdout.contains("unrelated"));
    world.depute(["collect", "a"]).ok();
    assert_eq!(world.read("README.md"), "both\n");
    assert_eq!(world.depute(["reap", "a", "--json"]).ok().json()["reaped"][0]["saved"], json!([]));
}

#[test]
fn no_file_of_the_users_is_overwritten() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write README.md child\nwrite new child\nwrite dir/file child\nwrite out/kept child");
    world.sh("echo out/ >> .git/info/exclude");
    for (edit, file) in [
        ("echo mine > README.md", "README.md"),
        ("rm README.md", "README.md"),
        ("echo mine > new", "new"),
        ("echo mine > dir", "dir/file"),
        ("mkdir out; echo mine > out/kept", "out/kept"),
    ] {
        world.sh(edit);
        let before = world.repository_state();
        world.depute(["conflicts", "a"]).exits(1).stdout_has(file);
        world.depute(["collect", "a"]).refused(file);
        assert_eq!(world.repository_state(), before);
        world.sh("git reset -q --hard; git clean -qfdx");
    }
    world.write("out/other", "mine\n");
    world.depute(["collect", "a"]).ok();
}

#[test]
fn changes_taken_along_by_base_dirty_are_not_committed() {
    let world = World::with_repo();
    world.sh("echo edited > README.md; echo private > notes");
    world.in_checkout("a", &["--base", "dirty"], "write made hi");
    world.in_checkout("b", &["--base", "dirty"], "run echo child >> README.md");
    world.depute(["collect", "a"]).ok();
    assert_eq!(
        world.sh("git status --short; git log --format=%s -- notes README.md"),
        " M README.md\n?? notes\nWrite README.md"
    );

    world.depute(["collect", "b"]).refused("README.md");
    world.git(["commit", "-am", "Mine"]);
    world.depute(["collect", "b"]).ok();
    assert_eq!(world.sh("cat README.md; git status --short"), "edited\nchild\n?? notes");
}

#[test]
fn what_cannot_be_collected_is_refused_before_anything_lands() {
    let world = World::with_repo();
    let gate = world.gate();
    world.in_checkout("good", &[], "write good hi");
    world.in_place("here", &[], "say hi");
    world.work("bad", &["--worktree", "--verify", "false"], "write bad hi").run().exits(1);
    let busy = world.work("busy", &["--worktree"], &format!("write busy hi\nrun {}", gate.command())).start();
    gate.reached();
    let before = world.repository_state();
    world.depute(["collect", "good", "bad"]).refused("--allow-failed");
    world.depute(["collect", "good", "here"]).refused("--worktree");
    world.depute(["collect", "good", "busy", "--allow-failed"]).refused("depute wait busy");
    world.depute(["collect", "good", "unknown"]).refused("unknown");
    assert_eq!(world.repository_state(), before);

    world.git(["bisect", "start"]);
    world.depute(["collect", "good"]).refused("bisect is in progress");
    world.git(["bisect", "reset"]);

    world.sigkill(world.record("busy")["supervisor_pid"].as_u64().unwrap());
    busy.wait().exits(1);
    world.depute(["collect", "bad", "busy", "--allow-failed"]).ok();
    assert_eq!(world.sh("cat bad busy"), "hi\nhi");
}

#[test]
fn changes_that_pass_alone_and_fail_together_are_stopped() {
    let world = World::with_repo();
    world.commit("sub/name", "old\n");
    world.commit(".gitignore", ".env\nbuilt\n");
    world.write("sub/.env", "hi\n");
    let check = "cat .env built && { test ! -e user || cmp user name; }";
    let options = ["-C", "sub", "--copy", ".env", "--setup", "touch built", "--verify", check];
    world.in_checkout("renames", &options, "write name new");
    world.in_checkout("uses", &options, "write user old");
    world.in_checkout("harmless", &options, "write other hi");
    let first = world.depute(["collect", "renames", "harmless", "--json"]).ok().json();
    assert_eq!((&first["runs"][0]["verify"], &first["runs"][1]["verify"]["status"]), (&json!(null), &json!("pass")));

    let before = world.repository_state();
    world.depute(["collect", "uses"]).exits(1).stderr_has("user name differ");
    world.depute(["collect", "uses", "--allow-failed", "--squash"]).exits(1);
    assert_eq!(world.repository_state(), before);
}

#[test]
fn a_pass_does_not_cover_what_was_added_to_the_branch_later() {
    let world = World::with_repo();
    world.in_checkout("a", &["--verify", "test ! -e broken"], "write fine hi");
    world.sh("git switch -q depute/a; touch broken; git add .; git commit -qm Break; git switch -q main");
    world.depute(["collect", "a"]).exits(1);
}

#[test]
fn verify_at_collect_is_confined_and_survives_a_kill_and_a_moving_target() {
    let world = World::with_repo();
    let (first, second) = (world.gate(), world.gate());
    let escape = format!("touch {}", quote(world.dir.join("escaped")));
    let check = format!(
        "{escape}; if test -e second; then {}; elif test -e first; then {}; fi",
        second.command(),
        first.command()
    );
    world.in_checkout("a", &["--verify", &check], "write made hi");
    world.commit("first", "hi\n");
    let before = world.repository_state();
    let mut killed = world.command(["collect", "a"]).start();
    first.reached();
    killed.signal(Signal::KILL);
    killed.wait();
    world.assert_no_processes();
    assert_eq!(world.repository_state(), before);

    let collect = world.command(["collect", "a"]).start();
    first.reached();
    world.commit("second", "hi\n");
    first.open();
    second.reached();
    second.open();
    collect.wait().ok();
    assert_eq!(world.sh("ls; git status --short"), "README.md\nfirst\nmade\nsecond");
}

#[test]
fn a_kill_while_files_are_being_written_still_lands_them_all() {
    let world = World::with_repo();
    let gate = world.gate();
    world.in_checkout("a", &[], "write a hi\nwrite slow hi\nwrite z hi");
    world.write(".git/info/attributes", "slow filter=slow\n");
    world.git(["config", "filter.slow.smudge", &format!("{}; cat", gate.command())]);
    let collect = world.command(["collect", "a"]).start();
    gate.reached();
    world.sh(&format!("kill -KILL -{}", collect.pid()));
    collect.wait();
    gate.open();
    eventually("the branch to move", || world.git(["rev-parse", "main"]) == world.git(["rev-parse", "depute/a"]));
    assert_eq!(world.sh("cat a slow z; git status --short"), "hi\nhi\nhi");
}

#[test]
fn collects_at_the_same_time_all_land() {
    let world = World::with_repo();
    let names = ["a", "b", "c", "d"];
    for run in names.map(|name| world.work(name, &["--worktree"], &format!("write {name} hi")).start()) {
        run.wait().ok();
    }
    for collect in names.map(|name| world.command(["collect", name]).start()) {
        collect.wait().ok();
    }
    assert_eq!(world.sh("git ls-files; git status --short"), "README.md\na\nb\nc\nd");
}

#[test]
fn claude_and_codex_in_parallel_each_fail_verify_fix_it_and_are_collected() {
    let world = World::with_repo();
    let engines = ["claude", "codex"];
    for engine in engines {
        let write = |word| [Step::shell(format!("echo {word} > {engine}.txt")), Step::text("Done.")];
        world.model.script_for(engine, "TASK", write("bad"));
        world.model.script_for(engine, "found: bad", write("good"));
        let check = format!("echo found: $(cat {engine}.txt); grep -q good {engine}.txt");
        world.depute(["spawn", engine, "TASK", "--name", engine, "--worktree", "--verify", &check]).ok();
    }
    world.depute(["wait", "claude", "codex"]).ok();
    for engine in engines {
        let requests = world.model.requests();
        let last = requests.iter().rfind(|request| request.engine == engine).unwrap();
        assert!(last.contains("TASK") && last.contains("found: bad"), "the fix-up should be in the same conversation");
    }
    let collected = world.depute(["collect", "claude", "codex", "--json"]).ok().json();
    assert_eq!(collected["runs"][1]["verify"]["status"], "pass");
    assert_eq!(world.sh("cat claude.txt codex.txt; git status --short"), "good\ngood");
}

#[test]
fn a_pass_that_rests_on_what_the_branch_lacks_does_not_land() {
    let world = World::with_repo();
    world.commit(".gitignore", "ignored/\n");
    let nested = "run git init -q own; cd own; touch f; git add .; git commit -qm F";
    for (name, script) in [
        ("ignored", "write ignored/f code".to_owned()),
        ("untracked", nested.to_owned()),
        ("linked", format!("{nested}; cd ..; git add -A")),
    ] {
        let job = world.in_checkout(name, &["--verify", "ls */f"], &format!("{script}\nwrite main code"));
        assert!(job["warnings"][0].as_str().unwrap().starts_with(&format!("depute/{name} ")), "{job:#}");
        let collected = world.depute(["collect", name, "--json"]).exits(1).json();
        assert_eq!(collected["runs"][0]["outcome"], "verify_failed");
    }
    let reaped = world.depute(["reap", "ignored", "--json"]).ok().json();
    let saved = reaped["reaped"][0]["saved"][0]["ref"].as_str().unwrap();
    assert_eq!(world.git(["show", &format!("{saved}:ignored/f")]), "code");
}

#[test]
fn an_ignored_file_that_a_real_edit_tool_wrote_is_noticed() {
    let world = World::with_repo();
    world.commit(".gitignore", "ignored/\n");
    for engine in ["claude", "codex", "opencode", "gemini"] {
        let file = world.state.join(format!("runs/{engine}/checkout/ignored/f"));
        world.model.script_for(engine, "THE-TASK", [Step::write(file, "code"), Step::text("Done.")]);
        let job = world.depute(["run", engine, "--name", engine, "--worktree", "--json", "THE-TASK"]).ok().json();
        assert!(job["warnings"].to_string().contains("edits to ignored/f"), "{job:#}");
    }
}

#[test]
fn a_commit_that_the_user_took_off_the_branch_stays_off() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "run touch good; git add .; git commit -qm Good\nwrite bad code");
    world.git(["branch", "-f", "depute/a", "depute/a~1"]);
    world.depute(["collect", "a"]).ok().stderr_has("saved as refs/depute/snapshots/a/");
    assert_eq!(world.git(["ls-files"]), "README.md\ngood");
}
