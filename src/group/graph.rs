//! Which member may start now. It does no I/O, and takes time in proportion to the nodes and edges.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Held,
    Active,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Ok,
    Failed,
    /// It may yet be recovered, so its dependants go on waiting.
    Lost,
}

struct Node {
    state: State,
    unmet: usize,
    dependants: Vec<usize>,
    lane: usize,
}

/// Nodes that compete for the same slots. Only `width` of them have a process at once.
struct Lane {
    width: usize,
    active: usize,
    ready: VecDeque<usize>,
}

pub struct Graph {
    nodes: Vec<Node>,
    lanes: Vec<Lane>,
}

impl Graph {
    /// Each node is its upstream nodes and its lane.
    pub fn new(specs: &[(Vec<usize>, usize)], widths: &[usize]) -> Self {
        let node = |(after, lane): &(Vec<usize>, usize)| Node {
            state: State::Held,
            unmet: after.len(),
            dependants: Vec::new(),
            lane: *lane,
        };
        let lanes = widths.iter().map(|&width| Lane { width, active: 0, ready: VecDeque::new() }).collect();
        let mut graph = Self { nodes: specs.iter().map(node).collect(), lanes };
        for (index, (after, lane)) in specs.iter().enumerate() {
            after.iter().for_each(|&upstream| graph.nodes[upstream].dependants.push(index));
            graph.lanes[*lane].ready.extend(after.is_empty().then_some(index));
        }
        graph
    }

    pub fn state(&self, node: usize) -> State {
        self.nodes[node].state
    }

    pub fn is_last(&self, node: usize) -> bool {
        self.nodes[node].dependants.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.iter().all(|lane| lane.active == 0)
    }

    /// For a held node that has started by other means.
    pub fn activate(&mut self, node: usize) {
        self.nodes[node].state = State::Active;
        self.lanes[self.nodes[node].lane].active += 1;
    }

    /// A node to start, which is active from now on.
    pub fn take_ready(&mut self) -> Option<usize> {
        let nodes = &self.nodes;
        let node = self.lanes.iter_mut().filter(|lane| lane.active < lane.width).find_map(|lane| {
            std::iter::from_fn(|| lane.ready.pop_front()).find(|&node| nodes[node].state == State::Held)
        })?;
        self.activate(node);
        Some(node)
    }

    /// Returns the held nodes that can now never start, each with the upstream node that is why. They have ended too.
    pub fn end(&mut self, node: usize, end: End) -> Vec<(usize, usize)> {
        match std::mem::replace(&mut self.nodes[node].state, State::Ended) {
            State::Active => self.lanes[self.nodes[node].lane].active -= 1,
            State::Held => {}
            State::Ended => return Vec::new(),
        }
        let (mut doomed, mut causes) = (Vec::new(), vec![node]);
        while let Some(cause) = causes.pop() {
            for index in self.nodes[cause].dependants.clone() {
                let dependant = &mut self.nodes[index];
                if end == End::Ok {
                    dependant.unmet -= 1;
                    self.lanes[dependant.lane].ready.extend((dependant.unmet == 0).then_some(index));
                } else if end == End::Failed && dependant.state == State::Held {
                    dependant.state = State::Ended;
                    doomed.push((index, cause));
                    causes.push(index);
                }
            }
        }
        doomed
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn node() -> impl Strategy<Value = (Vec<Index>, usize, End)> {
        let end = prop_oneof![8 => Just(End::Ok), 1 => Just(End::Failed), 1 => Just(End::Lost)];
        (prop::collection::vec(any::<Index>(), 0..3), 0..2usize, end)
    }

    proptest! {
        /// At each step one active node ends, and the coordinator may be replaced by one that has only the store.
        #[test]
        fn every_node_gets_what_its_upstream_allows_once(
            nodes in prop::collection::vec(node(), 1..30),
            widths in [1..4usize, 1..4usize],
            steps in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.2)), 31),
        ) {
            let after = |index: usize, picks: &[Index]| -> Vec<usize> {
                picks.iter().filter(|_| index > 0).map(|pick| pick.index(index)).collect()
            };
            let specs: Vec<_> = nodes.iter().enumerate().map(|(at, (picks, lane, _))| (after(at, picks), *lane)).collect();
            let (mut graph, mut active) = (Graph::new(&specs, &widths), Vec::new());
            let (mut ends, mut starts) = (vec![None; nodes.len()], vec![0; nodes.len()]);
            for (pick, restarts) in steps {
                if restarts {
                    graph = Graph::new(&specs, &widths);
                    let gone = (0..nodes.len()).filter(|at| ends[*at].is_some() || active.contains(at));
                    gone.for_each(|at| graph.activate(at));
                    for (at, end) in ends.iter().enumerate() {
                        prop_assert!(end.is_none_or(|end| graph.end(at, end).is_empty()));
                    }
                }
                while let Some(at) = graph.take_ready() {
                    prop_assert!(specs[at].0.iter().all(|&upstream| ends[upstream] == Some(End::Ok)));
                    starts[at] += 1;
                    active.push(at);
                }
                for (lane, width) in widths.iter().enumerate() {
                    prop_assert!(active.iter().filter(|at| specs[**at].1 == lane).count() <= *width);
                }
                prop_assert_eq!(graph.is_idle(), active.is_empty());
                if !active.is_empty() {
                    let at = active.swap_remove(pick.index(active.len()));
                    ends[at] = Some(nodes[at].2);
                    for (doomed, cause) in graph.end(at, nodes[at].2) {
                        prop_assert_eq!((ends[doomed], ends[cause]), (None, Some(End::Failed)));
                        ends[doomed] = Some(End::Failed);
                    }
                }
            }
            for (at, (after, _)) in specs.iter().enumerate() {
                let may_run = after.iter().all(|&upstream| ends[upstream] == Some(End::Ok));
                let is_doomed = after.iter().any(|&upstream| ends[upstream] == Some(End::Failed));
                let expected = if may_run { Some(nodes[at].2) } else { is_doomed.then_some(End::Failed) };
                prop_assert_eq!((starts[at], ends[at]), (usize::from(may_run), expected));
            }
        }
    }
}
