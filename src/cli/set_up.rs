//! `profiles`, `budget`, `unpause`, `schema`, `completions` and `man`.

use std::path::PathBuf;

use clap::{Args, CommandFactory, ValueEnum};
use clap_complete::Shell;
use schemars::generate::SchemaSettings;

use super::Cli;
use super::output::{BOLD, DIM, Output, styled, table};
use crate::model::{Because, EngineKind, LogLine, Record, Result, RunOptions, text};
use crate::ops::budget::{self, Statement};
use crate::ops::{self, Context};

pub fn profiles(context: &Context, out: &Output) -> Result<u8> {
    let profiles = ops::profiles::list(context)?;
    let row = |profile: &ops::profiles::Listed| {
        let options = profile.options.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>();
        let installed = if profile.program.is_some() { "yes".to_owned() } else { styled(DIM, "no") };
        let (name, options) = (text::one_line(&profile.name, 100), text::one_line(&options.join(" "), 70));
        [name, profile.engine.to_string(), installed, profile.access.to_string(), options]
    };
    out.show(&profiles, || table(&["PROFILE", "ENGINE", "INSTALLED", "ACCESS", "OPTIONS"], profiles.iter().map(row)));
    Ok(0)
}

#[derive(Args)]
pub struct Budget {
    /// The run or group that opened it (default: every ledger)
    ledger: Option<String>,
}

impl Budget {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let statements = budget::statements(context, self.ledger.as_deref())?;
        let header = ["LEDGER AND RUNS", "TOKENS", "COST"];
        out.show(&statements, || {
            if statements.is_empty() { String::new() } else { table(&header, statements.iter().flat_map(rows)) }
        });
        if statements.is_empty() {
            out.tell("no ledger is open; --tree-budget-usd or --tree-max-tokens opens one");
        }
        Ok(0)
    }
}

fn rows(Statement { ledger, runs }: &Statement) -> Vec<[String; 3]> {
    let cost =
        |cost: Option<f64>, tokens| cost.or((tokens == 0).then_some(0.0)).map_or("unknown".to_owned(), text::dollars);
    let of = |cap: Option<String>| cap.map_or(String::new(), |cap| format!(" of {cap}"));
    let partial = if ledger.cost_is_partial && ledger.cost_usd.is_some() { ", plus some of unknown cost" } else { "" };
    let total = [
        styled(BOLD, &ledger.id),
        format!("{}{}", ledger.tokens, of(ledger.max_tokens.map(|cap| cap.to_string()))),
        format!("{}{}{partial}", cost(ledger.cost_usd, ledger.tokens), of(ledger.budget_usd.map(text::dollars))),
    ];
    let runs =
        runs.iter().map(|run| [format!("  {}", run.run), run.tokens.to_string(), cost(run.cost_usd, run.tokens)]);
    std::iter::once(total).chain(runs).collect()
}

#[derive(Args)]
pub struct Unpause {
    /// The engine
    #[arg(ignore_case = true)]
    engine: EngineKind,
}

impl Unpause {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let lifted = budget::unpause(context, self.engine)?;
        out.tell(format!("{} {}", self.engine, if lifted.is_empty() { "was not paused" } else { "may run again" }));
        out.show(&lifted, String::new);
        Ok(0)
    }
}

#[derive(Args)]
pub struct Schema {
    /// Which schema
    #[arg(default_value = "record", ignore_case = true)]
    of: Shape,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    /// A run's record
    Record,
    /// A line of `log --json`
    Event,
    /// The run options, as profiles, plans and MCP take them
    Options,
}

impl Schema {
    pub fn run(self, out: &Output) -> Result<u8> {
        let printed = SchemaSettings::default().for_serialize().into_generator();
        out.print_json(&match self.of {
            Shape::Record => printed.into_root_schema_for::<Record>(),
            Shape::Event => printed.into_root_schema_for::<LogLine>(),
            Shape::Options => schemars::schema_for!(RunOptions),
        });
        Ok(0)
    }
}

#[derive(Args)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self, out: &Output) -> Result<u8> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "depute", &mut script);
        let script = String::from_utf8_lossy(&script);
        out.show(&script, || script.to_string());
        Ok(0)
    }
}

#[derive(Args)]
pub struct Man {
    /// Where to put them, such as ~/.local/share/man/man1
    dir: PathBuf,
}

impl Man {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let dir = context.path(&self.dir);
        let written = std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(Cli::command(), &dir));
        let cannot = format_args!("cannot write in {}", dir.display());
        written.or_refuse(cannot).map_err(|error| error.hint("another directory"))?;
        let page = dir.join("depute.1");
        out.show(&page, || text::printable(&page.to_string_lossy()).into());
        Ok(0)
    }
}
