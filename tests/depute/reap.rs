//! `reap`, and the gate that every removal goes through.

use serde_json::{Value, json};

use crate::support::{World, write};

fn names(world: &World) -> Vec<String> {
    let listed = world.depute(["list", "--all", "--json"]).ok().json();
    let mut names: Vec<_> = listed.as_array().unwrap().iter().map(|run| run["name"].as_str().unwrap().into()).collect();
    names.sort();
    names
}

fn branches(world: &World) -> String {
    world.git(["for-each-ref", "--format=%(refname:short)", "refs/heads/depute"])
}

/// The saved ref whose name ends in `what`.
#[track_caller]
fn saved<'a>(reaped: &'a Value, what: &str) -> &'a str {
    let mut refs = reaped["reaped"][0]["saved"].as_array().unwrap().iter().map(|saved| saved["ref"].as_str().unwrap());
    refs.find(|name| name.ends_with(what)).unwrap_or_else(|| panic!("{what} was not saved: {reaped:#}"))
}

#[test]
fn only_unmerged_work_keeps_its_branch() {
    let world = World::with_repo();
    for name in ["merged", "squashed", "by-hand", "elsewhere", "unmerged"] {
        world.in_checkout(name, &[], &format!("write {name} hi"));
    }
    world.in_checkout("idle", &[], "say hi");
    world.depute(["collect", "merged"]).ok();
    world.depute(["collect", "squashed", "--squash"]).ok();
    world.sh("git merge -q --squash depute/by-hand; git commit -qm Squash; git branch topic depute/elsewhere");
    world.sh("echo edited > squashed; echo edited > by-hand; git commit -qam Edit");
    let checkout = world.workdir("unmerged");

    let before = world.repository_state();
    world.depute(["reap", "--dry-run"]).ok().stdout_has("depute/unmerged");
    assert_eq!((world.repository_state(), names(&world).len()), (before, 6));

    world.depute(["reap"]).ok().stdout_has("depute/unmerged");
    assert_eq!((branches(&world), names(&world), checkout.exists()), ("depute/unmerged".into(), vec![], false));
    assert_eq!(
        world.sh("git show depute/unmerged:unmerged; git for-each-ref refs/depute; git fsck --no-dangling"),
        "hi"
    );
}

#[test]
fn discard_needs_the_tip_and_keeps_a_snapshot_until_it_is_pruned() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write a hi");
    world.in_checkout("b", &[], "write b hi");
    let tip = |name| world.git(["rev-parse", "--short", name]);
    world.depute(["reap", "a", "--discard", &tip("main")]).refused("not the tip");
    assert_eq!(names(&world), ["a", "b"]);
    let reaped = world.depute(["reap", "a", "--discard", &tip("depute/a"), "--json"]).ok().json();
    let snapshot = saved(&reaped, "discarded");
    assert_eq!(world.git(["show", &format!("{snapshot}:a")]), "hi");

    world.depute(["reap", "b"]).ok();
    world.depute(["reap", "b", "--discard", &tip("depute/b")]).ok();
    assert_eq!(branches(&world), "");

    world.git(["update-ref", "refs/depute/snapshots/old/20200101T000000Z-1234567/head", "HEAD"]);
    world.depute(["reap", "--snapshots", "--older-than", "30d", "--dry-run"]).ok().stdout_has("/old/");
    world.depute(["reap", "--snapshots"]).ok().stdout_has(snapshot).stdout_has("/old/");
    world.depute(["reap", "--snapshots", "--older-than", "30d"]).ok();
    assert_eq!(world.depute(["reap", "--snapshots", "--json"]).ok().json().as_array().unwrap().len(), 2);
}

#[test]
fn whatever_only_the_checkout_holds_is_saved() {
    let world = World::with_repo();
    world.add_submodule();
    let script = "run git switch -qc side; echo side > side; git add .; git commit -qm Side; git switch -q depute/a
        run echo older > README.md; git stash -q; echo newer > README.md; git stash -q
        run cd lib; echo stashed > lib.txt; git stash -q
        run git init -q inner; cd inner; echo inner > file; git add .; git commit -qm Inner; echo loose > loose
        run echo trees >> .git/info/exclude; git worktree add -q trees/one; echo linked > trees/one/file
        run mkdir -p cache/fixed; touch cache/fixed/file; chmod a-w cache/fixed";
    let record = world.in_checkout("a", &["--verify", "true"], script);
    assert_eq!(record["changes"]["files"], json!(["cache/fixed/file"]));
    write(world.workdir("a").join("by-hand"), "by hand\n");

    let reaped = world.depute(["reap", "a", "--json"]).ok().json();

    let show = |dir, what, file| world.git(["-C", dir, "show", &format!("{}:{file}", saved(&reaped, what))]);
    assert_eq!(show(".", "heads/side", "side"), "side");
    assert_eq!([show(".", "stash-0", "README.md"), show(".", "stash-1", "README.md")], ["newer", "older"]);
    assert_eq!(show(".", "trees-one/uncommitted", "file"), "linked");
    let first = reaped["reaped"][0]["saved"][0]["ref"].as_str().unwrap();
    assert_eq!(world.git(["show", &format!("{first}:by-hand")]), "by hand");
    assert_eq!(show(".", "inner/uncommitted", "loose"), "loose");
    assert_eq!(show("lib", "lib/stash-0", "lib.txt"), "stashed");
    assert_eq!(world.sh("git fsck --no-dangling; git stash list; find ../state -name README.md"), "");
}

#[test]
fn a_working_run_and_another_callers_are_left_alone() {
    let world = World::with_repo();
    let gate = world.gate();
    world.in_place("mine", &[], "say hi");
    world.work("theirs", &[], "say hi").env("DEPUTE_OWNER", "someone else").run().ok();
    let busy = world.work("busy", &[], &format!("run {}", gate.command())).start();
    gate.reached();
    world.work("mine", &["--replace"], "say hi").run().refused("already writing");
    world.depute(["reap", "mine", "busy"]).refused("depute kill busy");
    world.depute(["reap"]).ok();
    assert_eq!(names(&world), ["busy", "theirs"]);
    world.depute(["reap", "--all"]).ok();
    assert_eq!(names(&world), ["busy"]);
    gate.open();
    busy.wait().ok();
}

#[test]
fn replace_goes_through_the_same_gate() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write first hi\nrun git stash -qu\nwrite second hi");
    world.work("a", &["--worktree", "--replace"], "say hi").run().refused("--discard");
    assert!(world.workdir("a").join("second").exists());

    world.depute(["collect", "a", "--squash"]).ok();
    world.work("a", &["--worktree", "--replace", "--base", "nowhere"], "say hi").run().refused("nowhere");
    assert_eq!(names(&world), ["a"]);
    world.work("a", &["--worktree", "--replace"], "write third hi").run().ok().stderr_has("stash-0");
    assert_eq!(world.git(["diff", "--name-only", "main", "depute/a"]), "third");
}

#[test]
fn a_checkout_whose_repository_is_gone_is_kept() {
    let mut world = World::with_repo();
    world.in_checkout("a", &[], "write only-copy hi");
    world.in_place("b", &[], "say hi");
    let checkout = world.workdir("a");
    std::fs::remove_dir_all(&world.dir).unwrap();
    world.dir = world.home.clone();
    world.depute(["reap"]).exits(1).stderr_has("is gone");
    assert_eq!((names(&world), world.read(checkout.join("only-copy"))), (vec!["a".into()], "hi\n".into()));
    std::fs::remove_dir_all(checkout).unwrap();
    world.depute(["reap", "a"]).ok();
}

#[test]
fn the_only_copy_of_the_users_files_outlives_their_repository() {
    let world = World::with_repo();
    world.write("notes", "A day's work.\n");
    world.work("a", &[], "run rm -rf .git notes").run().exits(1);
    world.depute(["reap", "a"]).exits(1).stderr_has("no longer in a repository");
    assert_eq!(names(&world), ["a"]);
}

#[test]
fn a_branch_that_git_will_not_delete_is_reported() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write stashed hi\nrun git stash -qu");
    world.write(".git/packed-refs.lock", "");
    world.depute(["reap", "a"]).ok().stdout_has("depute/a stays").stdout_has("stash-0");
}

#[test]
fn a_run_whose_history_was_pruned_can_still_go() {
    let world = World::with_repo();
    world.in_place("a", &[], "write made hi");
    world.sh("git add .; git commit -q --amend -m Again; git reflog expire --expire=now --all; git gc -q --prune=now");
    world.depute(["reap", "a"]).ok();
}

#[test]
fn age_removes_runs_only_with_keep_finished() {
    let world = World::with_repo();
    world.in_checkout("old", &[], "write work hi");
    world.in_place("second", &[], "say hi");
    world.configure("keep_finished = '30d'");
    world.in_place("third", &[], "say hi");
    assert_eq!(names(&world), ["old", "second", "third"]);
    world.configure("keep_finished = '1ms'");
    assert_eq!(world.in_place("new", &[], "say hi")["status"], json!("ok"));
    assert_eq!((names(&world), branches(&world)), (vec!["new".into()], "depute/old".into()));
}

#[test]
fn a_copied_file_that_the_child_changed_is_saved() {
    let world = World::with_repo();
    world.sh("echo plan > PLAN.md; echo same > same");
    let job = world.in_checkout("a", &["--copy", "PLAN.md,same"], "run echo done >> PLAN.md");
    assert_eq!(job["warnings"].as_array().unwrap().len(), 1, "{job:#}");
    world.depute(["reap", "a"]).ok();
    let saved = world.git(["for-each-ref", "--format=%(refname)", "refs/depute/snapshots"]);
    assert_eq!(world.git(["ls-tree", "--name-only", &saved]), "PLAN.md\nREADME.md");
    assert_eq!(world.git(["show", &format!("{saved}:PLAN.md")]), "plan\ndone");
}
