//! `demo`: a whole job in a scratch repository, with the scripted agent.

use std::process::Command;

use super::output::{BOLD, Output, styled};
use crate::git::REPOSITORY_VARIABLES;
use crate::model::{Because, Error, Result};
use crate::ops::Context;
use crate::os::{confine, files};

const SET_UP: &str = "git init -q -b main . && git config user.name demo && git config user.email demo@depute.invalid \
    && echo 'echo $(($1 - $2))' > add.sh && git add . && git -c commit.gpgsign=false commit -q --no-verify -m Start";
const SCRIPT: &str = "write add.sh echo $(($1 * $2))\nusage 1200 80 0.01\nnext\n\
    write add.sh echo $(($1 + $2))\nusage 900 60 0.01\nsay add.sh subtracted. It adds now.";

pub fn run(context: &Context, out: &Output) -> Result<u8> {
    let scratch =
        tempfile::Builder::new().prefix("depute-demo-").tempdir().or_fail("cannot make a scratch directory")?;
    let (repo, config) = (scratch.path().join("project"), scratch.path().join("config.toml"));
    files::create_private_dir(&repo).or_fail("cannot make a scratch directory")?;
    let access = if confine::mechanism().is_ok() { "workspace" } else { "full" };
    files::write_atomic(&config, format!("[defaults]\naccess = \"{access}\"\n").as_bytes())?;
    let call = |program: &std::path::Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&repo).env_clear().envs(context.env.iter());
        REPOSITORY_VARIABLES.iter().fold(&mut command, Command::env_remove);
        command.env("DEPUTE_STATE_DIR", scratch.path().join("state")).env("DEPUTE_CONFIG", &config);
        match command.status().or_fail(format_args!("cannot run {}", program.display()))? {
            status if status.success() => Ok(()),
            status => Err(Error::failed(format!("a step of the demo ended with {status}")).hint("depute doctor")),
        }
    };
    call("/bin/sh".as_ref(), &["-c", SET_UP])?;
    out.tell(
        "This demo's engine is scripted: it calls no model and costs nothing. The rest is depute as it always runs.",
    );
    let verify = "test $(sh add.sh 2 3) = 5";
    let json: &[&str] = if out.json { &["--json"] } else { &[] };
    out.tell(styled(BOLD, format!("\n$ depute run scripted --name fix --verify '{verify}' SCRIPT")));
    call(&files::own_program()?, &[json, &["run", "scripted", "--name", "fix", "--verify", verify, SCRIPT]].concat())?;
    out.tell("\nNow with a real engine, in a project of yours: depute run claude \"fix the failing test\"");
    Ok(0)
}
