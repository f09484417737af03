//! The shape of a plan: its cycles, its order, and what comes before what.

use std::collections::{HashMap, HashSet};

use petgraph::algo;
use petgraph::graph::{DiGraph, NodeIndex};

pub struct Edges {
    /// Each node's upstream nodes.
    pub after: Vec<Vec<usize>>,
    graph: DiGraph<(), ()>,
}

impl Edges {
    pub fn new(after: Vec<Vec<usize>>) -> Self {
        let mut graph = DiGraph::new();
        let nodes: Vec<NodeIndex> = after.iter().map(|_| graph.add_node(())).collect();
        for (node, after) in nodes.iter().zip(&after) {
            graph.extend_with_edges(after.iter().map(|upstream| (nodes[*upstream], *node)));
        }
        Self { after, graph }
    }

    /// Whether `later` waits for `earlier`, directly or not.
    pub fn waits_for(&self, later: usize, earlier: usize) -> bool {
        self.after[later].contains(&earlier)
            || (later != earlier
                && algo::has_path_connecting(&self.graph, NodeIndex::new(earlier), NodeIndex::new(later), None))
    }

    /// One cycle from each knot. Each node in it waits for the next, and the last is the first again.
    pub fn cycles(&self) -> Vec<Vec<usize>> {
        let cycle = |knot: Vec<NodeIndex>| {
            let knot: HashSet<usize> = knot.into_iter().map(NodeIndex::index).collect();
            let (mut path, mut places, mut node) = (Vec::new(), HashMap::new(), *knot.iter().min()?);
            while *places.entry(node).or_insert(path.len()) == path.len() {
                path.push(node);
                node = *self.after[node].iter().find(|upstream| knot.contains(upstream))?;
            }
            Some([&path[places[&node]..], &[node]].concat())
        };
        algo::kosaraju_scc(&self.graph).into_iter().filter_map(cycle).collect()
    }

    /// The nodes outside any cycle, each after all that it waits for and below the last of those, with its depth.
    pub fn outline(&self) -> Vec<(usize, usize)> {
        let mut unmet: Vec<usize> = self.after.iter().map(Vec::len).collect();
        let mut ready: Vec<_> = (0..unmet.len()).rev().filter(|node| unmet[*node] == 0).map(|node| (node, 0)).collect();
        let mut outline = Vec::new();
        while let Some((node, depth)) = ready.pop() {
            outline.push((node, depth));
            // Neighbours come newest first, so the first in the file is taken first.
            for dependant in self.graph.neighbors(NodeIndex::new(node)).map(NodeIndex::index) {
                unmet[dependant] -= 1;
                ready.extend((unmet[dependant] == 0).then_some((dependant, depth + 1)));
            }
        }
        outline
    }
}
