//! The command line: parse, call `ops`, render. No rule lives here.

mod attach;
mod dashboard;
mod demo;
mod diff;
mod doctor;
mod follow;
mod group;
mod internal;
mod land;
mod mcp;
mod output;
mod plan;
mod progress;
mod render;
mod review;
mod set_up;
mod start;
mod steer;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::output::Output;
use crate::model::{Because, Env, Error, Result, text};
use crate::ops::Context;
use crate::supervisor::nesting;

/// Hand work to coding agents, cap their spend, verify the result and land it
#[derive(Parser)]
#[command(name = "depute", version, arg_required_else_help = true, max_term_width = 110, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON on standard output
    #[arg(long, global = true)]
    json: bool,
}

const AFTER_HELP: &str = "Start with `depute demo`, or `depute run claude \"fix the failing test\"`.\n\
    Exit codes: 0 ok, 1 finished but not ok, 2 refused, 3 still pending, 4 blocked, 70 a bug in depute.";

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a run, wait for it and print its answer
    Run(Box<start::Run>),
    /// Start a run and print its name
    Spawn(Box<start::Task>),
    /// Have another engine review your change
    Review(Box<review::Review>),
    /// Run or check a graph of runs from a file
    #[command(subcommand)]
    Plan(plan::Plan),
    /// Have a task split into tracks, worked in parallel, merged and verified
    Autopilot(Box<group::Autopilot>),

    /// List runs
    List(follow::List),
    /// Show what a run is doing, or how it ended
    Status(follow::Show),
    /// Wait for runs to finish
    Wait(follow::Wait),
    /// Print a run's answer
    Result(follow::Show),
    /// Show what happened in a run
    Log(follow::Log),
    /// Watch and steer every run on one screen
    Top,
    /// Write a run or a group as one HTML page
    Report(dashboard::Report),

    /// Send a message to a run, working or finished
    Send(steer::Send),
    /// Allow what a blocked run is asking for
    Approve(steer::Approve),
    /// Refuse what a blocked run is asking for
    Deny(steer::Deny),
    /// Open a run's conversation in the engine's own interface, in this terminal
    Attach(attach::Attach),
    /// Stop runs, and all that they started
    Kill(steer::Kill),
    /// Take up lost runs after a crash or a reboot
    Recover(steer::Recover),

    /// Show what a run has changed
    Diff(diff::Diff),
    /// Have another engine review a finished run's work
    Judge(Box<review::Judge>),
    /// Rank the attempts of a best-of-N, and store the winner
    Select(group::Select),
    /// Check whether runs would merge, with your branch and with each other
    Conflicts(land::Conflicts),
    /// Land runs' work on your branch
    Collect(land::Collect),
    /// Remove finished runs, without losing their work
    Reap(land::Reap),

    /// Check the engines and this machine, at no cost
    Doctor(doctor::Doctor),
    /// List the profiles
    Profiles,
    /// Show spend by ledger and run
    Budget(set_up::Budget),
    /// Let an engine run again before its rate limit resets
    Unpause(set_up::Unpause),
    /// Register the MCP server and a skill with your agents
    Install(mcp::Install),
    /// Serve a lead agent over MCP, on standard input and output
    Mcp(crate::launch::ServerLimits),
    /// Print the JSON Schema of what --json prints
    Schema(set_up::Schema),
    /// Print a completion script for a shell
    Completions(set_up::Completions),
    /// Write the man pages into a directory
    Man(set_up::Man),
    /// Try depute with its scripted agent, at no cost
    Demo,
}

impl Command {
    /// Returns the exit code.
    fn run(self, context: &Context, out: &Output) -> Result<u8> {
        match self {
            Self::Run(command) => command.run(context, out),
            Self::Spawn(task) => task.spawn(context, out),
            Self::Review(command) => command.run(context, out),
            Self::Judge(command) => command.run(context, out),
            Self::Plan(command) => command.run(context, out),
            Self::Autopilot(command) => command.run(context, out),
            Self::Select(command) => command.run(context, out),
            Self::List(command) => command.run(context, out),
            Self::Status(command) => command.status(context, out),
            Self::Wait(command) => command.run(context, out),
            Self::Result(command) => command.result(context, out),
            Self::Log(command) => command.run(context, out),
            Self::Top => dashboard::top(context, out),
            Self::Report(command) => command.run(context, out),
            Self::Send(command) => command.run(context, out),
            Self::Approve(command) => command.run(context, out),
            Self::Deny(command) => command.run(context, out),
            Self::Attach(command) => command.run(context, out),
            Self::Kill(command) => command.run(context, out),
            Self::Recover(command) => command.run(context, out),
            Self::Diff(command) => command.run(context, out),
            Self::Conflicts(command) => command.run(context, out),
            Self::Collect(command) => command.run(context, out),
            Self::Reap(command) => command.run(context, out),
            Self::Doctor(command) => command.run(context, out),
            Self::Profiles => set_up::profiles(context, out),
            Self::Budget(command) => command.run(context, out),
            Self::Unpause(command) => command.run(context, out),
            Self::Install(command) => command.run(context, out),
            Self::Mcp(limits) => mcp::serve(&limits, context),
            Self::Schema(command) => command.run(out),
            Self::Completions(command) => command.run(out),
            Self::Man(command) => command.run(context, out),
            Self::Demo => demo::run(context, out),
        }
    }

    /// Whether a child may have its supervisor run this. The rest act, unconfined, on more than runs.
    fn is_for_children(&self) -> bool {
        !matches!(self, Self::Top | Self::Doctor(_) | Self::Install(_) | Self::Man(_) | Self::Demo)
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let code = std::panic::catch_unwind(|| internal::run(&arguments).unwrap_or_else(|| run(&arguments)));
    code.unwrap_or(ExitCode::from(70))
}

fn run(arguments: &[OsString]) -> ExitCode {
    let cli = Cli::try_parse_from(arguments).unwrap_or_else(|error| {
        if error.use_stderr() && arguments.iter().take_while(|it| *it != "--").any(|it| it == "--json") {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            Output { json: true }.print_error(&Error::refused(text::one_line(cause, 1000)).hint("--help"));
        }
        error.exit()
    });
    let out = Output { json: cli.json };
    let relayed =
        nesting::relay_if_child(|| arguments[1..].iter().map(|it| it.to_string_lossy().into_owned()).collect());
    out.exit(relayed.unwrap_or_else(|| cli.command.run(&Context::new(current_dir()?, own_env())?, &out)))
}

fn current_dir() -> Result<std::path::PathBuf> {
    std::env::current_dir().or_refuse("cannot use the current directory").map_err(|error| error.hint("cd to another"))
}

fn own_env() -> Env {
    std::env::vars_os().collect()
}
