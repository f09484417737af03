//! Records, for people.

use std::collections::HashSet;

use jiff::Timestamp;

use super::output::{BAD, BOLD, DIM, GOOD, NOTABLE, Output, styled, table};
use crate::model::summary::short_time;
use crate::model::{FailureClass, Kind, Record, Status, text};
use crate::ops::start::Started;

pub fn state(record: &Record) -> String {
    let style = match record.status {
        Status::Ok => GOOD,
        Status::Error => BAD,
        Status::Blocked => NOTABLE,
        Status::Queued => DIM,
        Status::Running => BOLD,
    };
    styled(style, record.state())
}

pub fn local_time(time: Timestamp) -> String {
    let format = if time.duration_since(Timestamp::now()).abs().as_hours() < 12 { "%H:%M:%S" } else { "%F %H:%M" };
    jiff::tz::TimeZone::system().to_datetime(time).strftime(format).to_string()
}

/// `NAME ok in 12s · 1.2k tokens · 2 files, +10 -3`, and then the reason or the request.
pub fn headline(record: &Record) -> String {
    let time = short_time(record.elapsed(Timestamp::now()));
    let link = if record.is_finished() { "after" } else { "for" };
    let facts = [
        Some(format!("{} {} {link} {time}", styled(BOLD, &record.name), state(record))),
        Some(record.spend()).filter(|spend| !spend.is_empty()),
        record.changes.as_ref().map(|changes| changes.summary()),
        record.verify.as_ref().filter(|_| record.is_finished()).map(|verify| format!("verify {}", verify.status)),
        record.review.as_ref().map(|review| format!("review {}", review.verdict)),
    ];
    let doing = record.doing().map_or(String::new(), |doing| format!("\n  {doing}"));
    facts.into_iter().flatten().collect::<Vec<_>>().join(" · ") + &doing
}

/// The command that most callers want next.
pub fn next_step(record: &Record) -> Option<String> {
    let name = &record.name;
    Some(match (record.status, record.failure_class) {
        _ if record.request.as_ref().is_some_and(|request| request.is_dialog()) => {
            format!("deal with that in the pane, then depute wait {name}")
        }
        (Status::Blocked, _) => format!("depute approve {name}, or depute deny {name}"),
        (Status::Queued | Status::Running, _) => format!("depute wait {name}"),
        (_, Some(FailureClass::Lost)) => "depute recover".to_owned(),
        _ if record.kind != Kind::Run => return super::group::next_step(record),
        (_, Some(FailureClass::Auth)) => "depute doctor".to_owned(),
        (_, Some(FailureClass::Budget)) => format!("depute send {name} with a higher cap"),
        (_, Some(FailureClass::Killed)) => return None,
        (_, Some(FailureClass::Review)) if record.own_review().is_some_and(|it| it.gate.is_some()) => return None,
        (_, Some(_)) => format!("depute log {name}"),
        _ => record.branch.as_ref().map(|_| format!("depute diff {name}, then depute collect {name}"))?,
    })
}

/// Tells how a run stands, without the warnings that the caller has seen.
pub fn outcome(out: &Output, record: &Record, seen: &[String]) {
    out.tell(headline(record));
    record.warnings.iter().filter(|warning| !seen.contains(warning)).for_each(|warning| out.warn(warning));
    if record.answer_truncated {
        let file = record.answer_file.clone().unwrap_or_default();
        out.warn(&format!("the answer was cut; all of it is in {}", file.display()));
    }
    next_step(record).iter().for_each(|step| out.hint(step));
}

/// The name, then what access, limits and billing apply.
pub fn launch_summary(out: &Output, Started { record, spec, withheld }: &Started) {
    let options = &spec.options;
    let model = record.model.as_ref().map_or(String::new(), |model| format!(" ({model})"));
    let place =
        record.branch.as_ref().map_or(record.workdir.display().to_string(), |branch| format!("a checkout on {branch}"));
    let place = if record.kind != Kind::Run && options.in_checkout() { "a checkout each".to_owned() } else { place };
    let limits = [
        options.timeout().map(|span| format!("{span} a turn")),
        options.stall().map(|span| format!("{span} of silence")),
        options.deadline.map(|span| format!("{span} in all")),
        options.budget_usd.map(text::dollars),
        options.max_tokens.map(|cap| format!("{cap} tokens")),
        options.max_turns.map(|cap| text::count(cap as usize, "response")),
        (!spec.ledgers.is_empty()).then(|| format!("ledger {}", spec.ledgers.join(" and "))),
        (!spec.is_capped()).then(|| "no spend cap".to_owned()),
    ];
    let lines = [
        (!record.members.is_empty()).then(|| ("members", text::some_of(&record.members, 6))),
        Some(("access", format!("{}, in {place}", spec.access))),
        Some(("limits", limits.into_iter().flatten().collect::<Vec<_>>().join(", "))),
        Some(("billed to", spec.agent.account.billing.clone())),
        spec.judge
            .as_ref()
            .map(|it| ("judge", format!("{}, billed to {}", it.agent.profile, it.agent.account.billing))),
        (!withheld.is_empty())
            .then(|| ("withheld", format!("{} (--env NAME passes one on)", text::some_of(withheld, 12)))),
        record.queue.as_ref().and(record.doing()).map(|doing| ("queued", doing)),
    ];
    let lines = lines
        .into_iter()
        .flatten()
        .map(|(label, value)| format!("\n  {DIM}{label:<10}{DIM:#}{}", text::printable(&value)));
    let engine = text::one_line(&format!("{}{model}", record.profile), 200);
    out.tell(format!("{} on {engine}{}", styled(BOLD, &record.name), lines.collect::<String>()));
    record.warnings.iter().for_each(|warning| out.warn(warning));
}

pub fn status(record: &Record) -> String {
    let model = record.model.as_ref().map_or(String::new(), |model| format!(" ({model})"));
    let path = |path: &std::path::Path| path.display().to_string();
    let facts = [
        ("task", Some(record.task.clone())),
        ("profile", Some(format!("{}{model}", record.profile))),
        ("access", Some(record.access.to_string())),
        ("directory", Some(path(&record.workdir))),
        ("branch", record.branch.clone()),
        ("changed", record.changes.as_ref().map(|changes| text::some_of(&changes.files, 8))),
        ("winner", record.winner.clone()),
        ("turn", (record.kind == Kind::Run).then(|| format!("{}, in {}", record.turn, path(&record.turn_dir)))),
        ("silent for", record.activity_s.map(|seconds| format!("{seconds}s"))),
        (
            "time left",
            record.ends_by.map(|at| short_time(at.duration_since(Timestamp::now()).try_into().unwrap_or_default())),
        ),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some((label, value.filter(|value| !value.is_empty())?)));
    let facts = facts.chain(record.warnings.iter().map(|warning| ("warning", warning.clone())));
    let lines = facts.map(|(label, value)| format!("\n  {DIM}{label:<11}{DIM:#}{}", text::one_line(&value, 1000)));
    headline(record) + &lines.collect::<String>()
}

pub fn list(records: &[Record]) -> String {
    let now = Timestamp::now();
    let groups: HashSet<&String> = records.iter().filter(|it| it.kind != Kind::Run).map(|it| &it.name).collect();
    let row = |record: &Record| {
        let is_member = record.group.as_ref().is_some_and(|group| groups.contains(group));
        let doing = record.doing().filter(|_| record.activity.is_some() || record.status != Status::Running);
        [
            format!("{}{}", if is_member { "  " } else { "" }, record.name),
            state(record),
            text::one_line(&record.profile, 30),
            short_time(record.elapsed(now)),
            record.spend(),
            text::one_line(doing.as_ref().filter(|_| !record.is_finished()).unwrap_or(&record.task), 50),
        ]
    };
    table(&["NAME", "STATE", "PROFILE", "TIME", "SPEND", "TASK"], records.iter().map(row))
}
