//! `conflicts`, `collect` and `reap`.

use clap::Args;

use super::output::{BAD, BOLD, DIM, GOOD, NOTABLE, Output, styled, table};
use super::render;
use crate::git::{Fate, Method, SnapshotRef};
use crate::model::{Result, Span, VerifyStatus, text};
use crate::ops::collect::{self, Landed, Outcome};
use crate::ops::conflicts::{self, Clash, ClashKind};
use crate::ops::{Context, reap};
use crate::os::files;

fn some_files(files: &[String]) -> String {
    text::one_line(&text::some_of(files, 10), 1000)
}

#[derive(Args)]
pub struct Conflicts {
    /// The runs or groups
    #[arg(required = true)]
    names: Vec<String>,
}

impl Conflicts {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let report = conflicts::conflicts(context, &self.names)?;
        let target = text::printable(&report.target);
        let row = |Clash { run, with, kind, files }: &Clash| {
            let kind = match kind {
                ClashKind::Conflict => styled(BAD, "conflict"),
                ClashKind::Uncommitted => styled(NOTABLE, "uncommitted"),
                ClashKind::Overlap => styled(DIM, "overlap"),
            };
            [kind, format!("{run} and {}", with.as_deref().unwrap_or(&target)), some_files(files)]
        };
        out.show(&report, || table(&[], report.found.iter().map(row)));
        report.warnings.iter().for_each(|warning| out.warn(warning));
        if report.all_merge() {
            out.tell(format!("no conflict with {target} or with each other"));
        }
        Ok(u8::from(!report.all_merge()))
    }
}

#[derive(Args)]
pub struct Collect {
    /// The runs or groups, in the order in which to land them
    #[arg(required = true)]
    names: Vec<String>,
    /// Merge the branch (the default)
    #[arg(long, group = "how")]
    merge: bool,
    /// Land the work as one commit
    #[arg(long, group = "how")]
    squash: bool,
    /// Land only this commit
    #[arg(long, value_name = "SHA", group = "how")]
    cherry_pick: Option<String>,
    /// Land nothing, and print the branch
    #[arg(long, group = "how")]
    branch: bool,
    /// Also land a run that did not end ok
    #[arg(long)]
    allow_failed: bool,
}

impl Collect {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let method =
            self.cherry_pick.map_or(if self.squash { Method::Squash } else { Method::Merge }, Method::CherryPick);
        let options = collect::Collect { method, report_only: self.branch, allow_failed: self.allow_failed };
        let collected = collect::collect(context, &self.names, &options, &|step| out.tell(text::printable(step)))?;
        out.show(&collected, || collected.runs.iter().map(|run| outcome(run) + "\n").collect());
        for run in &collected.runs {
            run.warnings.iter().for_each(|warning| out.warn(warning));
            advise(out, run, &collected.target);
        }
        Ok(u8::from(!collected.is_ok()))
    }
}

fn outcome(run: &Landed) -> String {
    let what = match run.outcome {
        Outcome::Reported => return run.branch.clone(),
        Outcome::Landed => format!("{} as {:.12}", styled(GOOD, "landed"), run.commit.as_deref().unwrap_or_default()),
        Outcome::Nothing => "has nothing new to land".to_owned(),
        Outcome::Conflict => format!("{} in {}", styled(BAD, "conflicts"), some_files(&run.files)),
        Outcome::VerifyFailed => format!("{} on the merged tree", styled(BAD, "fails verify")),
        Outcome::Error => styled(BAD, "did not land"),
        Outcome::NotTried => styled(DIM, "was not tried"),
    };
    format!("{} {what}", styled(BOLD, &run.name))
}

fn advise(out: &Output, run: &Landed, target: &str) {
    if let Some(error) = &run.error {
        out.tell(text::printable(&error.message));
        error.hint.iter().for_each(|hint| out.hint(hint));
    }
    if let Some(verify) = run.verify.as_ref().filter(|verify| verify.status != VerifyStatus::Pass) {
        let log = verify.output_file.clone().unwrap_or_default();
        out.tell(text::printable(&format!("{}\n(all of it is in {})", files::tail(&log, 2000), log.display())));
        if verify.status == VerifyStatus::Error {
            out.tell("--setup failed there, or the command ran out of time");
        }
    }
    if matches!(run.outcome, Outcome::Conflict | Outcome::VerifyFailed) {
        let Landed { name, branch, .. } = run;
        out.hint(&format!("depute send {name} 'Merge {target} and fix what breaks', or git merge {branch} yourself"));
    }
}

#[derive(Args)]
pub struct Reap {
    /// The runs or groups (default: your finished ones)
    names: Vec<String>,
    /// Remove everyone's finished runs
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the run's branch even if it is unmerged; give its latest commit
    #[arg(long, value_name = "TIP", requires = "names")]
    discard: Option<String>,
    /// List the refs under which work was saved in this repository
    #[arg(long, conflicts_with_all = ["names", "all", "discard"])]
    snapshots: bool,
    /// With --snapshots, delete those saved longer ago than this
    #[arg(long, value_name = "TIME", requires = "snapshots", conflicts_with_all = ["names", "all"])]
    older_than: Option<Span>,
}

impl Reap {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        if self.snapshots {
            return self.snapshots(context, out);
        }
        let options = reap::Reap { all: self.all, dry_run: self.dry_run, discard: self.discard };
        let reaping = reap::reap(context, &self.names, &options)?;
        let describe = |run: &reap::Reaped| {
            let deleted = run.branch.iter().filter(|branch| matches!(branch.fate, Fate::Merged | Fate::Discarded));
            let deleted: String = deleted.map(|branch| format!(" and {} ({:.12})", branch.name, branch.tip)).collect();
            let notes: String = run.notes().iter().map(|note| format!("  {}\n", text::printable(note))).collect();
            format!(
                "{} {}{deleted}\n{notes}",
                if self.dry_run { "would reap" } else { "reaped" },
                styled(BOLD, &run.name)
            )
        };
        out.show(&reaping, || reaping.reaped.iter().map(describe).collect());
        for reap::NotReaped { name, error } in &reaping.failed {
            out.warn(&format!("{name} stays: {error}"));
        }
        if reaping.reaped.is_empty() && reaping.failed.is_empty() {
            out.tell(if self.all {
                "no finished run to reap"
            } else {
                "you have no finished run; --all takes everyone's"
            });
        }
        Ok(u8::from(!reaping.failed.is_empty()))
    }

    fn snapshots(&self, context: &Context, out: &Output) -> Result<u8> {
        let snapshots = reap::snapshots(context, self.older_than, self.dry_run)?;
        let row = |SnapshotRef { name, repository, saved_at }: &SnapshotRef| {
            [name.clone(), render::local_time(*saved_at), repository.display().to_string()]
                .map(|cell| text::one_line(&cell, 1000))
        };
        out.show(&snapshots, || table(&[], snapshots.iter().map(row)));
        let done = match (self.older_than, self.dry_run) {
            (None, _) => "found",
            (_, true) => "would delete",
            (_, false) => "deleted",
        };
        out.tell(format!("{done} {}", text::count(snapshots.len(), "snapshot")));
        Ok(0)
    }
}
