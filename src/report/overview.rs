//! The top of the page: the outcome, and a row for each run with its timeline, spend and gates.

use jiff::Timestamp;

use super::html::{Html, each, html};
use super::{gate_tag, state};
use crate::model::summary::{short_count, short_time};
use crate::model::{Kind, Ledger, Record, Status, text};
use crate::ops::report::{Doing, Entry, Report};

/// A group's figures are its members' again.
fn spenders(report: &Report) -> impl Iterator<Item = &Record> {
    report.runs.iter().map(|run| &run.record).filter(|record| record.kind == Kind::Run)
}

pub fn header(report: &Report) -> Html {
    let (root, runs) = (report.root(), spenders(report).count());
    let tokens: u64 = spenders(report).map(|record| record.usage.counted()).sum();
    let cost = spenders(report).filter_map(|record| record.cost_usd).reduce(|a, b| a + b).map(text::dollars);
    let is_partial = spenders(report).any(|record| record.cost_usd.is_none() && record.usage.counted() > 0);
    let ok = spenders(report).filter(|record| record.status == Status::Ok).count();
    let facts = [
        ("Time", Some(short_time(root.elapsed(report.at)))),
        ("Cost", cost.map(|cost| if is_partial { format!("at least {cost}") } else { cost })),
        ("Tokens", (tokens > 0).then(|| short_count(tokens))),
        ("Runs", (runs > 1).then(|| format!("{ok} of {runs} ok"))),
        ("Winner", root.winner.clone()),
        ("Changes", root.changes.as_ref().map(|changes| changes.summary())),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some((label.to_owned(), value?)));
    let facts = facts.chain(report.ledgers.iter().map(|it| (format!("Ledger {}", it.id), ledger(it))));
    let facts = each(facts, |(label, value)| html!("<div><dt>{}</dt><dd>{}</dd></div>", label, value));
    let doing = each(root.doing(), |doing| html!(r#"<p class="{}">{}</p>"#, root.status, doing));
    html!(r#"<h1>{} {}</h1><p class="soft">{}</p>{}<dl>{}</dl>"#, root.name, state(root), root.task, doing, facts)
}

fn ledger(ledger: &Ledger) -> String {
    let spent = ledger.cost_usd.map_or("unknown".to_owned(), text::dollars);
    let dollars = ledger.budget_usd.map(|cap| format!("{spent} of {}", text::dollars(cap)));
    let tokens = ledger.max_tokens.map(|cap| format!("{} of {} tokens", short_count(ledger.tokens), short_count(cap)));
    dollars.into_iter().chain(tokens).reduce(|a, b| format!("{a}, {b}")).unwrap_or(spent)
}

pub fn timeline(report: &Report) -> Html {
    let start = report.runs.iter().map(|run| run.record.created_at).min().unwrap_or(report.at);
    let end = report.runs.iter().map(|run| run.record.finished_at.unwrap_or(report.at)).max().unwrap_or(report.at);
    let length = |from: Timestamp, to: Timestamp| to.duration_since(from).unsigned_abs();
    let percent =
        |from, to| format!("{:.2}", 100.0 * length(from, to).as_secs_f64() / length(start, end).as_secs_f64());
    let has_cost = spenders(report).any(|record| record.cost_usd.is_some());
    let spent = |record: &Record| if has_cost { record.cost_usd.unwrap_or(0.0) } else { record.usage.counted() as f64 };
    let most = report.runs.iter().map(|run| spent(&run.record)).fold(0.0, f64::max);

    let rows = each(&report.runs, |Entry { record, depth, stretches, gates, .. }| {
        let lane = each(stretches, |it| {
            let (doing, time) = (format!("{:?}", it.doing), short_time(length(it.from, it.to)));
            let (left, width) = (percent(start, it.from), percent(it.from, it.to));
            html!(r#"<i class="{0}" title="{0} {1}" style="left:{2}%;width:{3}%"></i>"#, doing, time, left, width)
        });
        let meter = each((spent(record) > 0.0).then(|| (100.0 * spent(record) / most).round()), |share| {
            html!(r#"<div class="lane meter"><i class="running" style="width:{}%"></i></div>"#, share)
        });
        html!(
            r##"<tr><td style="padding-left:{}px"><a href="#{}">{}</a><td class="soft">{}<td>{}
<td class="wide"><div class="lane">{}</div><td>{}<td>{}{}<td>{}"##,
            depth * 16,
            record.name,
            if *depth == 0 { &record.name } else { record.short_name() },
            record.who(),
            state(record),
            lane,
            short_time(record.elapsed(report.at)),
            meter,
            record.spend(),
            each(gates, gate_tag)
        )
    });
    let key = each([Doing::Queued, Doing::Working, Doing::Blocked, Doing::Gates], |doing| {
        html!(r#"<i class="{0}"></i>{0}"#, format!("{doing:?}"))
    });
    html!(
        r#"<table class="runs"><tr><th>Run<th>Profile<th>State<th><div class="axis"><span>0s</span><span>{}</span></div>
<th>Time<th>Spend<th>Gates{}</table><div class="key soft">{}</div>"#,
        short_time(length(start, end)),
        rows,
        key
    )
}
