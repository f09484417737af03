//! `top` and `report`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::output::Output;
use crate::model::{Error, Result, text};
use crate::ops::read::{self, Selection};
use crate::ops::{Context, report};

pub fn top(context: &Context, out: &Output) -> Result<u8> {
    if out.json {
        out.print_json(&crate::top::in_order(read::list(context, &Selection::default())?));
        return Ok(0);
    }
    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if !has_terminal || context.env.get("TERM") == Some("dumb") {
        return Err(Error::refused("top needs a terminal").hint("depute list, or depute top --json"));
    }
    crate::top::run(context, &|line| out.tell(text::printable(line)))
}

#[derive(Args)]
pub struct Report {
    /// A run or a group
    name: String,
    /// The file to write, or `-` (default: standard output in a pipe, else depute-NAME.html)
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Report {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let report = report::gather(context, &self.name)?;
        let (name, page) = (&report.root().name, crate::report::page(&report));
        let is_piped = !out.json && !std::io::stdout().is_terminal();
        if self.output.as_ref().map_or(is_piped, |file| file == Path::new("-")) {
            let whole = json!({"name": name, "html": page});
            if out.json {
                out.print_json(&whole)
            } else {
                out.print_untrusted(&page)
            }
            return Ok(0);
        }
        let file = report::save(context, &self.output.unwrap_or_else(|| format!("depute-{name}.html").into()), &page)?;
        let file = file.to_string_lossy();
        out.show(&json!({"name": name, "file": file}), || text::printable(&file).into_owned());
        Ok(0)
    }
}
