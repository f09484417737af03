//! `--worktree`: the private checkout, in every kind of repository.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{World, quote};

fn warnings(record: &Value) -> String {
    record["warnings"].to_string()
}

/// A run in a checkout commits and leaves a file, and both land. Then it goes without a trace.
#[track_caller]
fn round_trip(world: &World) {
    let script = "write committed hi\nrun git add . && git commit -qm Work\nwrite left hi";
    let record = world.in_checkout("trip", &["--verify", "test -s left"], script);
    assert_eq!(
        record["changes"],
        json!({"files": ["committed", "left"], "insertions": 2, "deletions": 0, "commits": 2})
    );
    world.commit("meanwhile", "hi\n");
    world.depute(["collect", "trip"]).ok();
    let reaped = world.depute(["reap", "trip", "--json"]).ok().json();
    assert_eq!((&reaped["reaped"][0]["branch"]["fate"], &reaped["reaped"][0]["saved"]), (&json!("merged"), &json!([])));
    assert_eq!(world.sh("cat committed left; git status --short; git fsck --no-dangling"), "hi\nhi");
}

#[test]
fn the_child_works_apart_in_the_same_subdirectory() {
    let world = World::with_repo();
    world.commit("sub/file", "one\n");
    world.commit(".gitignore", "ignored\n");
    let script = format!("write file two\nwrite ignored hi\nrun touch {}", quote(world.dir.join("escaped")));
    let record = world.in_checkout("a", &["-C", "sub"], &script);

    assert!(world.workdir("a").starts_with(&world.state) && world.workdir("a").ends_with("sub"));
    assert_eq!((&record["branch"], &record["changes"]["files"]), (&json!("depute/a"), &json!(["sub/file"])));
    assert_eq!(world.sh("git show depute/a:sub/file; cat sub/file; git status --short"), "two\none");
    world.depute(["diff", "a"]).ok().stdout_has("-one\n+two\n");
}

#[test]
fn git_works_as_in_the_parent_except_for_pushing() {
    let world = World::with_repo();
    world.write("../identity", "[user]\nemail = work@example.com\n");
    world.sh(r#"git config --global "includeIf.gitdir:$PWD/.path" "$PWD/../identity"
        git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main; git tag v1
        git config commit.gpgsign true; echo excluded >> .git/info/exclude
        echo mine >> README.md; git stash -q
        mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_
        printf '#!/bin/sh\necho Hooked >> "$1"\n' > .husky/_/commit-msg; chmod +x .husky/_/commit-msg"#);
    let script = "write excluded hi\nwrite file hi
        show git add -A; git stash -q; git stash pop -q; git commit -qm Work; git log -1 --format='%ae %s'
        show git rev-list --count origin/main..; git describe --tags --abbrev=0; git stash list; git ls-files
        show git push origin HEAD 2>&1";
    let record = world.in_checkout("a", &[], script);
    let answer = record["answer"].as_str().unwrap();
    assert!(answer.starts_with("work@example.com Work Hooked\n1\nv1\nREADME.md\nfile\n"), "{answer}");
    assert!(answer.contains("pushing is off in a depute checkout"), "{answer}");
    assert_eq!(world.sh("git stash list | wc -l; git ls-remote origin 'depute/*'").trim(), "1");
}

#[test]
fn the_branch_follows_the_childs_head_and_the_child_follows_the_branch() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "run git switch -qc elsewhere\nwrite first hi");
    world.sh("git switch -q depute/a; echo hi > users; git add .; git commit -qm Mine; git switch -q main");
    world.depute(["send", "a", "run cp users second"]).ok();
    world.depute(["wait", "a"]).ok();
    assert_eq!(world.git(["ls-tree", "--name-only", "depute/a"]), "README.md\nfirst\nsecond\nusers");
}

#[test]
fn work_left_in_a_muddle_is_warned_of() {
    let world = World::with_repo();
    let commit = |text| format!("run echo {text} > README.md; git commit -qam {text}\n");
    let switched = world.in_checkout("a", &[], &format!("{}run git switch -q main", commit("one")));
    assert!(warnings(&switched).contains("moved its HEAD away"), "{switched}");
    let script = format!("{}run git switch -q main\n{}run git merge depute/b", commit("one"), commit("two"));
    let merging = world.in_checkout("b", &[], &script);
    assert!(warnings(&merging).contains("left a merge unfinished"), "{merging}");
}

#[test]
fn a_shallow_clone() {
    let mut world = World::with_repo();
    world.commit("second", "hi\n");
    world.sh(r#"git clone -q --depth 1 "file://$PWD" ../clone"#);
    world.dir = world.root.join("clone");
    round_trip(&world);
}

#[test]
fn a_partial_clone() {
    let mut world = World::with_repo();
    world.commit("README.md", "Second.\n");
    world.commit("README.md", "Third.\n");
    world.sh(r#"git config uploadpack.allowFilter true; git clone -q --filter=blob:none "file://$PWD" ../clone"#);
    world.dir = world.root.join("clone");
    let old =
        world.in_checkout("old", &["--base", "HEAD~"], "show cat README.md; git show HEAD~:README.md\nwrite new hi");
    assert_eq!(old["answer"], "Second.\nA project.");
    round_trip(&world);
}

#[test]
fn a_detached_head() {
    let world = World::with_repo();
    world.git(["switch", "--detach"]);
    round_trip(&world);
    assert_eq!(world.git(["rev-list", "--count", "main"]), "1");
}

#[test]
fn a_caller_in_a_linked_worktree() {
    let mut world = World::with_repo();
    world.git(["worktree", "add", "../linked"]);
    world.dir = world.root.join("linked");
    round_trip(&world);

    world.in_checkout("orphan", &[], "write late hi");
    world.dir = world.root.join("work");
    world.git(["worktree", "remove", "../linked"]);
    world.depute(["collect", "orphan"]).ok().stderr_has("main");
    assert_eq!(world.read("late"), "hi\n");
}

#[test]
fn a_repository_with_no_commit() {
    let world = World::new();
    world.git(["init"]);
    world.in_checkout("a", &[], "write a hi");
    world.in_checkout("b", &[], "write b hi");
    world.depute(["collect", "a", "b"]).ok();
    assert_eq!(world.sh("git ls-files; git status --short"), "a\nb");

    let world = World::new();
    world.git(["init"]);
    round_trip(&world);
}

#[test]
fn sha256_and_a_sparse_checkout() {
    let world = World::new();
    world.git(["init", "--object-format=sha256"]);
    world.commit("far/file", "hi\n");
    world.git(["sparse-checkout", "set", "near"]);
    round_trip(&world);
    assert_eq!(world.git(["show", "HEAD:far/file"]), "hi");
}

#[test]
fn odd_paths() {
    let mut world = World::with_repo();
    let odd = world.root.join("a \"dir\": é [x]");
    std::fs::rename(&world.dir, &odd).unwrap();
    symlink(&odd, &world.dir).unwrap();
    world.set_env("DEPUTE_STATE_DIR", world.root.join(format!("st ate:é{}", "x".repeat(150))));
    round_trip(&world);
    let script = r#"run touch -- '-rf' ':(top)*' 'é "q"' "$(printf 'a\nb')""#;
    let files = json!(["-rf", ":(top)*", "a\nb", "é \"q\""]);
    assert_eq!(world.in_checkout("a", &[], script)["changes"]["files"], files);
    assert_eq!(world.in_place("b", &[], script)["changes"]["files"], files);
}

#[test]
fn a_submodules_commits_reach_the_parent() {
    let world = World::with_repo();
    world.add_submodule();
    let record = world.in_checkout("a", &[], "run echo two >> lib/lib.txt");
    assert_eq!(record["changes"]["files"], json!(["lib"]));
    world.depute(["diff", "a"]).ok().stdout_has("+++ b/lib/lib.txt").stdout_has("+two");
    world.depute(["collect", "a"]).ok().stderr_has("git submodule update");
    world.depute(["reap", "a"]).ok();
    assert_eq!(world.sh("git submodule -q update --no-fetch; cat lib/lib.txt"), "one\ntwo");
}

#[test]
fn commits_in_a_submodule_that_the_parent_lacks_are_warned_of_and_saved() {
    let world = World::with_repo();
    world.add_submodule();
    world.git(["submodule", "deinit", "lib"]);
    let script = "run git -c protocol.file.allow=always submodule -q update --init; echo two >> lib/lib.txt";
    world.git(["config", "submodule.lib.url", world.root.join("lib").to_str().unwrap()]);
    let record = world.in_checkout("a", &[], script);
    assert!(warnings(&record).contains("only in the checkout"), "{record}");
    world.depute(["reap", "a"]).ok().stdout_has("/lib/head");
}

#[test]
fn lfs_objects_go_both_ways() {
    let world = World::with_repo();
    world.sh("git lfs install; git lfs track '*.bin'; echo big > old.bin; git add .; git commit -qm LFS");
    world.in_checkout("a", &["--verify", "grep -q big new.bin"], "run cat old.bin old.bin > new.bin");
    world.commit("meanwhile", "hi\n");
    world.depute(["collect", "a"]).ok();
    world.depute(["reap", "a"]).ok();
    assert_eq!(world.sh("cat new.bin; git lfs ls-files -n; git status --short"), "big\nbig\nnew.bin\nold.bin");
    assert_eq!(world.in_place("b", &[], "write old.bin other")["changes"]["files"], json!(["old.bin"]));
}

#[test]
fn uncommitted_changes_are_warned_of_or_taken_along() {
    let world = World::with_repo();
    world.sh("echo edited > README.md; echo staged > staged; git add staged; echo new > new");
    let state = || world.sh("git status --short; cksum .git/index; git stash list");
    let before = state();
    world.work("clean", &["--worktree"], "say hi").run().ok().stderr_has("--base dirty");
    let record = world.in_checkout("dirty", &["--base", "dirty"], "run cat README.md staged new > all");
    assert_eq!((&record["changes"]["files"], &record["warnings"]), (&json!(["all"]), &json!([])));
    assert_eq!(world.git(["show", "depute/dirty:all"]), "edited\nstaged\nnew");
    assert_eq!(state(), before);
}

#[test]
fn ignored_files_come_by_copy_and_worktreeinclude_and_are_never_committed() {
    let world = World::with_repo();
    world.commit(".gitignore", ".env*\nnode_modules/\n");
    world.commit("packages/own/code", "parent\n");
    world.write(".env", "secret\n");
    world.write(".env.local", "local\n");
    world.sh(r#"mkdir node_modules; ln -s "$PWD/packages/own" node_modules/own"#);
    let bare = world.work("bare", &["--worktree", "--verify", "true"], "say hi").run().ok();
    let bare = bare.stderr_has(".env, .env.local, node_modules").json();
    assert!(warnings(&bare).contains(".env, .env.local, node_modules"), "{bare}");

    world.commit(".worktreeinclude", "\u{feff}# Settings\r\n.env*\r\n!.env.local\r\n");
    let script = "write packages/own/code child\nshow cat .env node_modules/own/code; ls .env*
        run git rm -q .gitignore; git add -A";
    let record = world.in_checkout("a", &["--copy", "node_modules"], script);
    assert_eq!(record["answer"], "secret\nchild\n.env");
    assert_eq!(record["changes"]["files"], json!([".gitignore", "packages/own/code"]));
}

#[test]
fn setup_runs_first_and_its_output_is_not_the_childs() {
    let world = World::with_repo();
    let options = ["--setup", "echo $DEPUTE_PORT > generated", "--verify", "grep -x $DEPUTE_PORT port"];
    let record = world.in_checkout("a", &options, "run grep -x $DEPUTE_PORT generated > port; git add -A");
    assert_eq!(record["changes"]["files"], json!(["port"]));

    let failed = world.work("b", &["--worktree", "--setup", "echo no such package; exit 3"], "write made hi").run();
    failed.exits(1).stdout_has("no such package");
    assert!(!world.workdir("b").join("made").exists());
}

#[test]
fn runs_at_the_same_time_get_different_ports() {
    let world = World::with_repo();
    let gates = [("a", world.gate()), ("b", world.gate())];
    let script = |gate: &crate::support::Gate| format!("show echo $DEPUTE_PORT\nrun {}", gate.command());
    let runs = gates.each_ref().map(|(name, gate)| world.work(name, &["--worktree"], &script(gate)).start());
    gates.iter().for_each(|(_, gate)| gate.reached());
    gates.iter().for_each(|(_, gate)| gate.open());
    let [a, b] = runs.map(|run| run.wait().ok().json()["answer"].as_str().unwrap().parse::<u16>().unwrap());
    assert_ne!(a, b);
}

#[test]
fn bad_input_is_refused_before_anything_is_made() {
    let world = World::new();
    let refused = |options: &[&str], why| world.work("a", options, "say hi").run().refused(why);
    refused(&["--worktree"], "needs a git repository");
    world.git(["init"]);
    world.commit("README.md", "hi\n");
    world.sh("mkdir .venv; touch .venv/pyvenv.cfg ../outside; ln -s ../outside link");
    let before = world.repository_state();
    refused(&["--worktree", "--base", "nowhere"], "`nowhere` is not a branch");
    refused(&["--worktree", "--copy", "../outside"], "leaves the repository");
    refused(&["--worktree", "--copy", "link"], "leaves the repository");
    refused(&["--worktree", "--copy", ".git/config"], "the repository itself");
    refused(&["--worktree", "--copy", "missing"], "--copy missing");
    refused(&["--worktree", "--copy", ".venv"], "--setup");
    assert_eq!(world.repository_state(), before);
    world.git(["branch", "depute/a"]);
    refused(&["--worktree"], "depute/a already exists");
    assert_eq!(world.depute(["list", "--json"]).ok().json(), json!([]));
}

#[test]
fn the_locks_of_a_git_that_was_killed_keep_no_work_from_the_branch() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "write made x\nrun cd .git; touch index.lock HEAD.lock refs/heads/depute/a.lock");
    assert_eq!(world.git(["show", "depute/a:made"]), "x");
}
