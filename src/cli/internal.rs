//! The hidden subcommands by which depute starts itself. They skip the parser, which would only cost time.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use super::output::Output;
use super::{Cli, current_dir, own_env};
use crate::engine::{pane, scripted};
use crate::launch::{Authority, Caller};
use crate::model::{Kind, Result};
use crate::ops::Context;
use crate::os::detach;
use crate::store::Store;
use crate::supervisor::launcher::{shim, stand_in};
use crate::supervisor::{self, guard, nesting, post::Post};

/// None if the arguments are a user's.
pub(super) fn run(arguments: &[OsString]) -> Option<ExitCode> {
    match (arguments.get(1)?.to_str()?, &arguments[2..]) {
        (scripted::SUBCOMMAND, _) => Some(scripted::serve()),
        (pane::SUBCOMMAND, rest) => Some(Output { json: false }.exit(pane::main(rest, &own_env()).map(|()| 0))),
        (shim::SUBCOMMAND, []) => Some(Output { json: false }.exit(shim::main(&own_env()).map(|()| 0))),
        (stand_in::SUBCOMMAND, [order, argv @ ..]) => {
            Some(Output { json: false }.exit(stand_in::main(order.to_str()?, argv, &own_env())))
        }
        (guard::SUBCOMMAND, [token]) => token.to_str().map(guard::main).map(|()| ExitCode::SUCCESS),
        (supervisor::SUBCOMMAND, [state, name]) => {
            Some(Output { json: false }.exit(supervise(Store::at(state), name.to_str()?).map(|()| 0)))
        }
        (nesting::SUBCOMMAND, [state, name, rest @ ..]) => {
            let cli = Cli::parse_from(arguments[..1].iter().chain(rest));
            let out = Output { json: cli.json };
            Some(out.exit(as_child(state, name.to_str()?, cli, &out)))
        }
        _ => None,
    }
}

fn supervise(store: Store, name: &str) -> Result<()> {
    detach::close_inherited();
    let post = Post::inherit()?;
    let run = store.get(name)?;
    match run.record.kind {
        Kind::Run => supervisor::supervise(store, run, post, own_env()),
        _ => crate::group::coordinate(store, run, post, own_env()),
    }
}

fn as_child(state: &OsString, name: &str, cli: Cli, out: &Output) -> Result<u8> {
    let context = Context::with_state(state.into(), current_dir()?, own_env());
    let run = context.store.get(name)?;
    let mut context = context.called_by(Caller { owner: format!("run:{name}"), engine: Some(run.record.engine) });
    context.authority = Authority::of_child(&run, &context.env)?;
    if !cli.command.is_for_children() {
        context.authority.check_is_user("use that command")?;
    }
    cli.command.run(&context, out)
}
