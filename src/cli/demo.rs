//! `demo`: a whole job in a scratch repository, with the scripted agent.

use std::path::Path;
use std::process::{Command, Stdio};

use super::output::{BOLD, Output, styled};
use crate::git::REPOSITORY_VARIABLES;
use crate::model::{Because, Error, Result};
use crate::ops::Context;
use crate::os::{confine, files};

const SET_UP: &str = "git init -q -b main . && git config user.name demo && git config user.email demo@depute.invalid \
    && git config commit.gpgsign false && git config core.hooksPath /dev/null \
    && echo 'echo $(($1 - $2))' > add.sh && git add -f add.sh && git commit -q -m Start";
const VERIFY: &str = "test $(sh add.sh 2 3) = 5";

/// Three scripted agents. All say that they have fixed it.
const PROFILES: &str = r#"
[profiles.hasty]
engine = "scripted"
system_prompt = '''
write add.sh echo $(($1 * $2))
usage 700 40 0.01
say Fixed.
next
usage 800 20 0.01
say It works for me.'''

[profiles.wordy]
engine = "scripted"
system_prompt = '''
write add.sh expr "$1" + "$2"
write NOTES.md add.sh used to subtract.
usage 2400 310 0.04
say Fixed, and documented.'''

[profiles.neat]
engine = "scripted"
system_prompt = '''
write add.sh echo $(($1 + $2))
usage 1200 80 0.02
say add.sh subtracted. It adds now.'''
"#;

pub fn run(context: &Context, out: &Output) -> Result<u8> {
    let scratch =
        tempfile::Builder::new().prefix("depute-demo-").tempdir().or_fail("cannot make a scratch directory")?;
    let (repo, config) = (scratch.path().join("project"), scratch.path().join("config.toml"));
    files::create_private_dir(&repo).or_fail("cannot make a scratch directory")?;
    let access = if confine::mechanism().is_ok() { "workspace" } else { "full" };
    files::write_atomic(&config, format!("[defaults]\naccess = \"{access}\"\n{PROFILES}").as_bytes())?;
    let call = |program: &Path, arguments: &[&str], stdout: Stdio| {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&repo).env_clear().envs(context.env.iter()).stdout(stdout);
        REPOSITORY_VARIABLES.iter().fold(&mut command, Command::env_remove);
        command.env("DEPUTE_STATE_DIR", scratch.path().join("state")).env("DEPUTE_CONFIG", &config);
        command.env("XDG_CACHE_HOME", scratch.path().join("cache"));
        match command.status().or_fail(format_args!("cannot run {}", program.display()))? {
            status if status.success() => Ok(()),
            status => Err(Error::failed(format!("a step of the demo ended with {status}")).hint("depute doctor")),
        }
    };
    let step = |why: &str, arguments: &[&str]| {
        let typed = arguments.iter().map(|word| if word.contains(' ') { format!("'{word}'") } else { (*word).into() });
        out.tell(format!("\n# {why}\n{}", styled(BOLD, format!("$ depute {}", Vec::from_iter(typed).join(" ")))));
        call(&files::own_program()?, arguments, if out.json { Stdio::null() } else { Stdio::inherit() })
    };
    call("/bin/sh".as_ref(), &["-c", SET_UP], Stdio::null())?;
    out.tell(
        "This demo's agents are scripted: they call no model and cost nothing. The rest is depute as it always runs.",
    );
    step(
        "Three agents try one fix, each in its own checkout. The verify command decides who succeeded.",
        &["run", "hasty", "Make add.sh add", "--name", "fix", "--engines", "hasty,wordy,neat", "--verify", VERIFY],
    )?;
    step("Rank them by the evidence.", &["select", "fix"])?;
    step("Land the winner. Until now, nothing has touched your branch.", &["collect", "fix"])?;
    if out.json {
        call(&files::own_program()?, &["status", "fix", "--json"], Stdio::inherit())?;
    }
    out.tell("\nNow with a real engine, in a project of yours: depute run claude \"fix the failing test\"");
    Ok(0)
}
