//! One HTML page for a run or a group. It has no script and loads nothing, and its policy forbids both.

mod graph;
mod html;
mod overview;
mod style;

use std::collections::HashMap;

use self::html::{Html, around, each, html};
use crate::model::{Kind, Record, Severity};
use crate::ops::report::{Checked, Entry, Report};

pub fn page(report: &Report) -> String {
    let card = |part| around(part, |part| html!(r#"<div class="card">{}</div>"#, part));
    let contests: Vec<&Record> =
        report.runs.iter().map(|run| &run.record).filter(|it| it.kind == Kind::BestOf).collect();
    let sections = [
        ("Plan", card(graph::graph(report))),
        ("Timeline", card(overview::timeline(report))),
        ("Findings", card(findings(report))),
        ("Attempts", each(&contests, |group| attempts(report, group))),
        ("Runs", each(&report.runs, |run| details(&contests, run))),
    ];
    let page = html!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>{} · depute</title><style>{}</style></head>
<body><header>{}</header>
{}<footer>Written by depute {} at {}.</footer></body></html>
"#,
        report.root().name,
        Html(style::STYLE.to_owned()),
        overview::header(report),
        each(sections, |(title, body)| around(body, |body| html!("<section><h2>{}</h2>{}</section>\n", title, body))),
        env!("CARGO_PKG_VERSION"),
        report.at.strftime("%F %T UTC")
    );
    page.0
}

fn state(record: &Record) -> Html {
    let failed = if record.failure_class.is_some() { "failed: " } else { "" };
    html!(r#"<span class="tag {}">{}{}</span>"#, record.status, failed, record.state())
}

fn link(record: &Record) -> Html {
    html!(r##"<a href="#{0}">{0}</a>"##, record.name)
}

fn gate_tag(checked: &Checked) -> Html {
    let (tone, sign) = if checked.passed { ("ok", "✓") } else { ("error", "✗") };
    html!(r#"<span class="tag {}">{} {}</span> "#, tone, sign, checked.gate)
}

/// The gravest first. A judge's are shown once, under the run that it judged.
fn findings(report: &Report) -> Html {
    let by_name: HashMap<&String, &Record> = report.runs.iter().map(|run| (&run.record.name, &run.record)).collect();
    let mut found = Vec::new();
    // A group with no branch of its own only repeats a member's.
    for Entry { record, .. } in
        report.runs.iter().filter(|run| run.record.kind == Kind::Run || run.record.branch.is_some())
    {
        let judged = record.parent.as_ref().and_then(|parent| by_name.get(parent));
        let review = record.review.iter().filter(|_| judged.is_none_or(|judged| judged.review.is_none()));
        found.extend(review.flat_map(|review| &review.findings).map(|finding| (record, finding)));
    }
    found.sort_by_key(|(_, finding)| finding.severity);
    let rows = each(found, |(record, finding)| {
        let tone = match finding.severity {
            Severity::Critical => "error",
            Severity::Improvement => "blocked",
            Severity::Minor => "queued",
        };
        html!(
            r#"<tr><td class="tight"><span class="tag {}">{}</span><td class="tight">{}<td><code>{}</code> {}{}"#,
            tone,
            finding.severity,
            link(record),
            finding.place().unwrap_or_default(),
            finding.issue,
            each(&finding.fix, |fix| html!(r#"<div class="soft">Fix: {}</div>"#, fix))
        )
    });
    around(rows, |rows| html!("<table>{}</table>", rows))
}

fn is_attempt_of(group: &Record, record: &Record) -> bool {
    record.group.as_ref() == Some(&group.name) && group.members.contains(&record.name)
}

/// A best-of-N's diffs, side by side.
fn attempts(report: &Report, group: &Record) -> Html {
    let sides = each(report.runs.iter().filter(|run| is_attempt_of(group, &run.record)), |run| {
        let has_won = group.winner.as_ref() == Some(&run.record.name);
        html!(
            r#"<div class="card{}"><h3>{} {} {}</h3><p class="soft">{}</p>{}</div>"#,
            if has_won { " winner" } else { "" },
            link(&run.record),
            state(&run.record),
            each(has_won.then_some("★ winner"), |mark| html!(r#"<span class="tag ok">{}</span>"#, mark)),
            run.record.facts(),
            patch(run)
        )
    });
    around(sides, |sides| html!(r#"<div class="sides">{}</div>"#, sides))
}

fn patch(run: &Entry) -> Html {
    each(&run.patch, |patch| match patch {
        Ok(patch) => {
            let lines =
                each(&patch.lines, |(mark, line)| html!(r#"<span class="{}">{}</span>"#, format!("{mark:?}"), line));
            let rest = each(patch.is_cut.then_some(&patch.name), |name| {
                html!(r#"<p class="soft">The rest is in <code>depute diff {}</code>.</p>"#, name)
            });
            around(lines, |lines| html!("<pre>{}</pre>{}", lines, rest))
        }
        Err(error) => html!(r#"<p class="soft">No diff: {}</p>"#, error.message),
    })
}

fn details(contests: &[&Record], run: &Entry) -> Html {
    let record = &run.record;
    // A parser drops the newline after <pre>, which keeps one that the text starts with.
    let plain = |text: &str| each(Some(text.trim_end()).filter(|it| !it.is_empty()), |it| html!("<pre>\n{}</pre>", it));
    let rest = record.answer_truncated.then(|| format!("\n… The rest is in: depute result {}", record.name));
    let answer = record.answer.clone().unwrap_or_default() + &rest.unwrap_or_default();
    let verify = record.verify.as_ref().map(|it| format!("$ {}\n{}\n({})", it.command, run.verify_output, it.status));
    let is_shown_above = contests.iter().any(|group| is_attempt_of(group, record));
    let parts = [
        ("Task", plain(&run.brief), false),
        ("Answer", plain(&answer), run.depth == 0),
        ("Verify", plain(&verify.unwrap_or_default()), false),
        ("Diff", if is_shown_above { Html::default() } else { patch(run) }, run.depth == 0),
    ];
    let parts = each(parts, |(title, body, is_open)| {
        let open = if is_open { " open" } else { "" };
        around(body, |body| html!("<details{}><summary>{}</summary>{}</details>", open, title, body))
    });
    let review = each(&record.review, |review| html!("<p>Review: <b>{}</b>. {}</p>", review.verdict, review.summary));
    html!(
        "<div class=\"card\" id=\"{0}\"><h3>{0} {1} {2}</h3><p class=\"soft\">{3}</p>{4}{5}{6}{7}</div>\n",
        record.name,
        state(record),
        each(&run.gates, gate_tag),
        record.facts(),
        each(record.doing(), |doing| html!(r#"<p class="{}">{}</p>"#, record.status, doing)),
        each(&record.warnings, |warning| html!(r#"<p class="blocked">Warning: {}</p>"#, warning)),
        review,
        parts
    )
}
