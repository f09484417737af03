//! The command reference, the man pages, the completions and the commands in the manual, against the parser.

use std::path::Path;

use clap::{Arg, Command, CommandFactory, Parser};
use depute::cli::Cli;

use crate::support::{World, read, write};

const UPDATE: &str = "UPDATE_DOCS";
const PREFACE: &str = "# Commands

<!-- Generated from the parser's definitions by `UPDATE_DOCS=1 cargo test reference`. -->

`depute help COMMAND` prints the same. For man pages and completions:

```sh
depute man ~/.local/share/man/man1
depute completions bash > ~/.local/share/bash-completion/completions/depute    # or zsh, fish
```

Every command takes `--json`.
";

/// Building runs the subcommands' deferred definitions.
fn commands() -> Vec<Command> {
    fn below(command: &Command) -> Vec<Command> {
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
        shown.flat_map(|it| [vec![it.clone()], below(it)].concat()).collect()
    }
    let mut top = Cli::command();
    top.build();
    below(&top)
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|it| !it.is_hide_set() && !it.is_global_set() && it.get_id() != "help")
}

fn title(command: &Command) -> &str {
    command.get_bin_name().unwrap()
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().filter(|_| argument.get_long().is_some());
    let short = short.map_or(String::new(), |short| format!("-{short}, "));
    let mut help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    assert!(!help.is_empty(), "{argument} has no help");
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values().into_iter().filter(|value| !value.is_hide_set());
        let values: Vec<String> = values.map(|value| format!("`{}`", value.get_name())).collect();
        if !values.is_empty() && !argument.is_hide_possible_values_set() {
            help += &format!(". One of {}", values.join(", "));
        }
        help.extend(argument.get_default_values().iter().map(|value| format!(" (default: {})", value.display())));
    }
    let cell = |text: String| text.replace('|', "\\|").replace('\n', " ");
    format!("| `{}` | {} |\n", cell(format!("{short}{argument}")), cell(help))
}

fn reference() -> String {
    let mut page = PREFACE.to_owned();
    // Options that several commands share are listed under the first.
    let mut listed: Vec<(String, String)> = Vec::new();
    for mut command in commands() {
        let usage = command.render_usage().to_string().replace("Usage: ", "").replace("\n       ", "\n");
        let about = command.get_long_about().or(command.get_about());
        let about = about.unwrap_or_else(|| panic!("`{}` has no description", title(&command)));
        page += &format!("\n## {}\n\n{about}.\n\n```text\n{usage}\n```\n", title(&command));
        let (mut table, mut shared) = (String::new(), Vec::<(&str, Vec<&str>)>::new());
        let mut sections: Vec<(Option<&str>, String)> = Vec::new();
        let (positional, flags): (Vec<_>, Vec<_>) = arguments(&command).partition(|it| it.is_positional());
        for argument in positional.into_iter().chain(flags) {
            match sections.iter_mut().find(|(heading, _)| *heading == argument.get_help_heading()) {
                Some((_, rows)) => *rows += &row(argument),
                None => sections.push((argument.get_help_heading(), row(argument))),
            }
        }
        sections.sort_by_key(|(heading, _)| heading.is_some());
        for (heading, rows) in &sections {
            match (heading, listed.iter().find(|(_, other)| other == rows)) {
                (Some(heading), Some((first, _))) => match shared.iter_mut().find(|(other, _)| other == first) {
                    Some((_, headings)) => headings.push(heading),
                    None => shared.push((first, vec![heading])),
                },
                (Some(heading), None) => table += &format!("| **{heading}** | |\n{rows}"),
                (None, _) => table += rows,
            }
        }
        if !table.is_empty() {
            page += &format!("\n| Argument | Meaning |\n|---|---|\n{table}");
        }
        for (first, headings) in shared {
            page += &format!("\nAs for [{first}](#{}): {}.\n", first.replace(' ', "-"), headings.join(", "));
        }
        let own = sections.into_iter().filter(|(heading, _)| heading.is_some());
        listed.extend(own.map(|(_, rows)| (title(&command).to_owned(), rows)));
    }
    page
}

#[test]
fn the_command_reference_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/commands.md");
    if std::env::var_os(UPDATE).is_some() {
        write(&path, reference());
    }
    assert!(read(&path) == reference(), "docs/commands.md is stale: run `{UPDATE}=1 cargo test reference`");
}

#[test]
fn man_pages_and_completions_have_every_command_and_flag() {
    let world = World::new();
    world.depute(["man", "new/man1"]).ok();
    let scripts = ["bash", "zsh", "fish"].map(|shell| world.depute(["completions", shell]).ok().stdout);
    world.program("bash").arg("-n").stdin(scripts[0].clone()).run().ok();
    assert!(world.read("new/man1/depute.1").contains("Exit codes"));
    for command in commands() {
        let page = world.read(format!("new/man1/{}.1", title(&command).replace(' ', "-"))).replace("\\-", "-");
        for flag in arguments(&command).filter_map(Arg::get_long) {
            assert!(scripts.iter().chain([&page]).all(|text| text.contains(flag)), "{} --{flag}", title(&command));
        }
    }
    world.depute(["man", "new/man1/depute.1"]).exits(2).stderr_has("cannot write");
}

#[test]
fn the_commands_for_those_who_switch_are_accepted() {
    let page = read(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/switching.md"));
    let lines: Vec<&str> = page.split('`').skip(1).step_by(2).filter(|code| code.starts_with("depute ")).collect();
    assert!(!lines.is_empty());
    for line in lines {
        Cli::try_parse_from(shlex::split(line).unwrap()).unwrap_or_else(|error| panic!("{line}\n{error}"));
    }
}
