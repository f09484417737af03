//! What a run is recorded to have changed, and `diff`.

use serde_json::json;

use crate::support::{World, quote};

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

#[test]
fn a_run_is_credited_with_its_own_changes_only() {
    let world = World::with_repo();
    for file in ["dirty", "theirs", "doomed"] {
        world.commit(file, format!("{file}\n"));
    }
    world.commit("old", LINES);
    world.sh("echo stashed >> README.md; git stash -q; echo user >> dirty; echo user >> theirs; git add theirs");
    world.write("notes", "untracked\n");
    let bookkeeping = || world.sh("git for-each-ref; cksum .git/index; git count-objects");
    let before = bookkeeping();

    let record = world.in_place("a", &[], "run echo child >> dirty; rm doomed; mv old renamed\nwrite new/file hi");

    let files = ["dirty", "doomed", "new/file", "old", "renamed"];
    assert_eq!(record["changes"], json!({"files": files, "insertions": 2, "deletions": 1, "commits": 0}));
    world.sh("echo later >> dirty");
    let patch = world.depute(["diff", "a"]).ok().stdout_has(" user\n+child\n").stdout_has("rename to renamed").stdout;
    assert!(!patch.contains("later") && !patch.contains("notes"), "{patch}");
    world.depute(["diff", "a", "--stat"]).ok().stdout_has("4 files changed, 2 insertions(+), 1 deletion(-)");
    let described = world.depute(["diff", "a", "--json"]).ok().json();
    assert_eq!((&described[0]["changes"], &described[0]["patch"]), (&record["changes"], &json!(patch)));
    assert_eq!(bookkeeping(), before);
}

#[test]
fn commits_count_and_committing_the_users_edit_is_no_change() {
    let world = World::with_repo();
    world.write("README.md", "The user's.\n");
    let record = world.in_place("a", &[], "write made hi\nrun git add -A && git commit -qm Work");
    assert_eq!(record["changes"], json!({"files": ["made"], "insertions": 1, "deletions": 0, "commits": 1}));
}

#[test]
fn edits_between_turns_are_the_users() {
    let world = World::with_repo();
    world.commit("shared", LINES);
    world.in_place("a", &[], "run sed -i.bak s/1/one/ shared; rm shared.bak");
    world.sh("echo ten >> shared; echo mine > mine");
    world.depute(["send", "a", "write second hi"]).ok();
    world.depute(["wait", "a"]).ok();
    let changes = json!({"files": ["second", "shared"], "insertions": 2, "deletions": 1, "commits": 0});
    assert_eq!(world.record("a")["changes"], changes);
}

#[test]
fn changing_the_ignore_rules_neither_creates_nor_deletes_files() {
    let world = World::with_repo();
    world.commit(".gitignore", "hidden\n");
    world.sh("echo x > hidden; touch -t 202001010000 hidden; echo x > shown");
    assert_eq!(world.in_place("a", &[], "write .gitignore shown")["changes"]["files"], json!([".gitignore"]));
}

#[test]
fn what_a_child_destroyed_can_be_restored_before_and_after_reap() {
    let world = World::with_repo();
    world.write("README.md", "A day's work.\n");
    world.write("picture", b"\0\x01\xff");
    world.sh("chmod +x picture; ln -s picture link");
    let content = || world.sh("cksum README.md picture; test -x picture; readlink link");
    let before = content();
    world.in_place("a", &[], "run git reset -q --hard; git clean -qfd");
    assert!(!world.dir.join("picture").exists());

    world.sh("depute diff a --undo | git apply");
    assert_eq!(content(), before);

    world.sh("git reset -q --hard; git clean -qfd");
    let reaped = world.depute(["reap", "a", "--json"]).ok().json();
    world.git(["restore", "--source", reaped["reaped"][0]["saved"][0]["ref"].as_str().unwrap(), "."]);
    assert_eq!(content(), before);
}

#[test]
fn edits_inside_a_submodule_are_measured() {
    let world = World::with_repo();
    world.add_submodule();
    world.write("lib/mine", "the user's\n");
    let record = world.in_place("a", &[], "run echo two >> lib/lib.txt");
    assert_eq!(record["changes"], json!({"files": ["lib/lib.txt"], "insertions": 1, "deletions": 0, "commits": 0}));
    world.depute(["diff", "a"]).ok().stdout_has("+two");
}

#[test]
fn a_repository_with_no_commit_has_evidence_and_a_plain_directory_has_none() {
    let world = World::new();
    assert_eq!(world.in_place("plain", &[], "write first hi")["changes"], json!(null));
    world.depute(["diff", "plain"]).refused("repository");
    world.git(["init"]);
    assert_eq!(world.in_place("a", &[], "write second hi")["changes"]["files"], json!(["second"]));
}

#[test]
fn diff_shows_a_working_child_and_a_second_writer_is_refused() {
    let world = World::with_repo();
    let gate = world.gate();
    let first = world.work("a", &[], &format!("write sub/early hi\nrun {}", gate.command())).start();
    gate.reached();
    world.depute(["diff", "a"]).ok().stdout_has("+++ b/sub/early");

    world.work("b", &[], "say hi").run().refused("--worktree").stderr_has("--share-dir");
    world.work("b", &["-C", "sub"], "say hi").run().refused("--worktree");
    world.in_place("shares", &["--share-dir"], "say hi");
    world.in_place("reads", &["--access", "read-only"], "say hi");
    world.in_checkout("apart", &[], "say hi");
    gate.open();
    first.wait().ok();
    world.in_place("b", &[], "say hi");
}

#[test]
fn a_terminal_gets_colour_a_pager_and_no_escape_of_the_childs() {
    let world = World::with_repo();
    world.in_place("a", &[], r"run printf 'x\033]0;title\007\n' > file");
    let paged = world.root.join("paged");
    world.on_terminal("diff a").env("PAGER", format!("cat > {}", quote(&paged))).run().ok();
    let shown = world.read(paged);
    assert!(shown.contains("\x1b[32m+x\\u{1b}]0;title\\u{7}\x1b[0m\n"), "{shown:?}");
    world.depute(["diff", "a"]).ok().stdout_has("+x\x1b]0;title\x07\n");
}

#[test]
fn a_file_that_git_is_told_to_skip_is_measured_and_can_be_restored() {
    for mark in ["--skip-worktree", "--assume-unchanged"] {
        let world = World::with_repo();
        world.sh(&format!("git update-index {mark} README.md; echo mine > README.md"));
        assert_eq!(world.in_place("a", &[], "write a.txt one")["changes"]["files"], json!(["a.txt"]));
        assert_eq!(world.in_place("b", &[], "write README.md theirs")["changes"]["files"], json!(["README.md"]));
        world.write("../undo.patch", world.depute(["diff", "b", "--undo"]).ok().text() + "\n");
        world.git(["apply", "../undo.patch"]);
        assert_eq!(world.read("README.md"), "mine\n");
        assert_eq!(world.in_place("c", &[], "run rm README.md")["changes"]["files"], json!(["README.md"]));
        assert_eq!(world.git(["status", "--short"]), "?? a.txt");
    }
}

#[test]
fn staged_work_can_be_restored_after_git_has_pruned_it() {
    let world = World::with_repo();
    world.sh("mkdir new; echo mine > new/staged; git add .");
    world.in_place("a", &[], "run git reset -q --hard; git gc -q --prune=now");
    world.write("../undo.patch", world.depute(["diff", "a", "--undo"]).ok().text() + "\n");
    world.git(["apply", "../undo.patch"]);
    assert_eq!(world.read("new/staged"), "mine\n");
    world.depute(["reap", "a"]).ok();
}

#[test]
fn escapes_in_an_answer_or_a_file_name_reach_no_terminal() {
    let world = World::with_repo();
    world.commit("file\x1b[2J", "before\n");
    let script = "write file\x1b[2J the child's\nsay \x1b[2J";
    world.work("a", &["--worktree", "--allow-paths", "other"], script).run().exits(1);
    world.commit("file\x1b[2J", "the user's\n");
    for line in ["status a", "log a", "diff a --stat", "conflicts a", "collect a --allow-failed", "list"] {
        let shown = world.depute(line.split(' '));
        assert!(shown.code < 2 && !shown.stdout.contains('\x1b') && !shown.stderr.contains('\x1b'), "{shown:?}");
    }
}
