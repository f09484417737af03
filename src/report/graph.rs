//! Which run waits for which, drawn from left to right.

use std::collections::HashMap;

use petgraph::graph::DiGraph;

use super::html::{Html, each, html};
use crate::model::{Kind, text};
use crate::ops::report::{Entry, Report};

const WIDTH: usize = 168;
const HEIGHT: usize = 46;
const COLUMN: usize = WIDTH + 56;
const ROW: usize = HEIGHT + 18;

/// Empty if no run waits for another.
pub fn graph(report: &Report) -> Html {
    let steps: Vec<&Entry> = report.runs.iter().filter(|run| run.depth == 1 && run.record.group.is_some()).collect();
    let mut graph = DiGraph::<(), ()>::new();
    let nodes: HashMap<&str, _> = steps.iter().map(|step| (step.record.name.as_str(), graph.add_node(()))).collect();
    let planner = report.root().members.first().filter(|_| report.root().kind == Kind::Autopilot);
    for step in &steps {
        let planner = planner.filter(|planner| step.after.is_empty() && **planner != step.record.name);
        let before = step.after.iter().chain(planner).filter_map(|name| nodes.get(name.as_str()));
        graph.extend_with_edges(before.map(|before| (*before, nodes[step.record.name.as_str()])));
    }
    if graph.edge_count() == 0 {
        return Html::default();
    }
    let mut columns = vec![0; steps.len()];
    for node in petgraph::algo::toposort(&graph, None).unwrap_or_default() {
        graph
            .neighbors(node)
            .for_each(|next| columns[next.index()] = columns[next.index()].max(columns[node.index()] + 1));
    }
    let mut filled = vec![0; columns.iter().max().map_or(0, |last| last + 1)];
    let place = |column: &usize| {
        filled[*column] += 1;
        (column * COLUMN + 1, (filled[*column] - 1) * ROW + 1)
    };
    let places: Vec<(usize, usize)> = columns.iter().map(place).collect();

    let edges = each(graph.raw_edges(), |edge| {
        let (from, to) = (places[edge.source().index()], places[edge.target().index()]);
        let (x, y, end) = (from.0 + WIDTH, from.1 + HEIGHT / 2, to.1 + HEIGHT / 2);
        // An edge that skips a column runs in the gap under its row, not behind a box.
        let (last, gap) = (to.0 + WIDTH - COLUMN, from.1 + (HEIGHT + ROW) / 2);
        let path = match last > x {
            true => format!("{} H{last} {}", bend(x, y, gap), bend(last, gap, end)),
            false => bend(x, y, end),
        };
        html!(r#"<path d="M{} {} {} m-6 -4 l6 4 l-6 4"/>"#, x, y, path)
    });
    let boxes = each(steps.iter().zip(&places), |(Entry { record, .. }, (x, y))| {
        html!(
            r##"<a href="#{}"><g class="{}" transform="translate({} {})"><rect width="{}" height="{}" rx="7"/>
<text x="12" y="19">{}</text><text x="12" y="36">{}</text></g></a>"##,
            record.name,
            record.status,
            x,
            y,
            WIDTH,
            HEIGHT,
            text::one_line(record.short_name(), 20),
            record.state()
        )
    });
    let (width, height) = (filled.len() * COLUMN + WIDTH + 2 - COLUMN, filled.iter().max().unwrap_or(&1) * ROW);
    html!(r#"<svg width="{}" height="{}">{}{}</svg>"#, width, height, edges, boxes)
}

/// A curve across the space between two columns.
fn bend(x: usize, y: usize, to: usize) -> String {
    let (middle, end) = (x + (COLUMN - WIDTH) / 2, x + COLUMN - WIDTH);
    format!("C{middle} {y} {middle} {to} {end} {to}")
}
