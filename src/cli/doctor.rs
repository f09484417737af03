//! `doctor`.

use clap::Args;

use super::output::{BAD, BOLD, DIM, GOOD, Output, styled, table};
use crate::model::{Result, text};
use crate::ops::Context;
use crate::ops::doctor::{self, Check, Health};

#[derive(Args)]
pub struct Doctor {
    /// The profiles to check (default: all)
    profiles: Vec<String>,
}

impl Doctor {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let checks = doctor::examine(context, &self.profiles)?;
        out.show(&checks, || table(&[], checks.iter().flat_map(rows)));
        Ok(checks.iter().any(|check| check.status == Health::Problem).into())
    }
}

fn rows(check: &Check) -> impl Iterator<Item = [String; 3]> {
    let status = match check.status {
        Health::Ok => styled(GOOD, "ok"),
        Health::Absent => styled(DIM, "absent"),
        Health::Problem => styled(BAD, "problem"),
    };
    let fix = |fix: &str| [String::new(), String::new(), format!("{} {}", styled(BOLD, "try:"), text::printable(fix))];
    let found = [status, text::one_line(&check.name, 100), text::one_line(&check.detail, 600)];
    std::iter::once(found).chain(check.fix.as_deref().map(fix))
}
