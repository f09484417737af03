//! Giving a test mounts, a network or processes of its own.

use std::process::Command;

const ISOLATED: &str = "TEST_IS_ISOLATED";

/// Starts the current test again under `unshare` with these options, where it runs the shell's `set_up` and `test`.
pub fn in_namespaces(options: &[&str], set_up: &str, test: impl FnOnce()) {
    if std::env::var_os(ISOLATED).is_some() {
        return test();
    }
    let mut command = Command::new("unshare");
    command.args(options).args(["sh", "-ec", &format!("{set_up}\n\"$@\"; exit"), "sh"]);
    command.arg(std::env::current_exe().unwrap());
    command.args(["--nocapture", "--exact", std::thread::current().name().unwrap()]);
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let output = command.env(ISOLATED, "1").env("PATH", path).output().expect("unshare should be installed");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "in its namespaces:\n{printed}");
}
