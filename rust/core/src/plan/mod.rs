//! The plan: everything that can be known about a graph before it runs. Built once, never changed.

mod binding;
mod graph;
mod limits;
mod loops;
mod order;
mod switch;

pub use binding::{Binding, Read};
pub(crate) use binding::{Rivalry, Watch};
pub use loops::{Loops, MAX_CYCLE_DEPTH, TOP};
pub use order::{Order, Unit};
use rustc_hash::FxHashMap;

use crate::condition::Condition;
use crate::path::{Path, Source};
use crate::value::{Leaf, Value};

pub struct Node<L> {
    pub id: String,
    pub is_response: bool,
    /// Its bindings are an `output` mapping, where a node with no record reads as null.
    pub binds_outputs: bool,
    pub bindings: Vec<(String, Binding<L>)>,
    /// A field's name, and the field to read where a record lacks it.
    pub alias: Option<(String, Value<L>)>,
    pub incoming: Vec<usize>,
    pub outgoing: Vec<usize>,
    pub(crate) by_rank: Vec<usize>,
    pub(crate) ordinary: Vec<usize>,
    pub(crate) defaults: Vec<usize>,
    pub(crate) on_error: Vec<usize>,
    /// For its ordinary edges.
    pub(crate) switch: Option<Box<switch::Switch>>,
    /// Its only edge, if nothing but a failure can keep that from being taken.
    pub(crate) sure_edge: Option<usize>,
    pub(crate) watches: Vec<Watch>,
}

impl<L> Node<L> {
    pub fn new(id: String) -> Self {
        Node {
            id,
            is_response: false,
            binds_outputs: false,
            bindings: Vec::new(),
            alias: None,
            incoming: Vec::new(),
            outgoing: Vec::new(),
            by_rank: Vec::new(),
            ordinary: Vec::new(),
            defaults: Vec::new(),
            on_error: Vec::new(),
            switch: None,
            sure_edge: None,
            watches: Vec::new(),
        }
    }

    pub fn has_error_edges(&self) -> bool {
        !self.on_error.is_empty()
    }
}

pub struct Edge<L> {
    pub source: usize,
    pub target: usize,
    pub condition: Option<Condition<L>>,
    pub is_default: bool,
    pub on_error: bool,
    pub max_iterations: Option<u64>,
    /// Its `max_iterations` does not start afresh when its loop is entered again.
    pub limit_is_per_run: bool,
    /// Its limit starts afresh in a loop that can be entered more than once.
    pub(crate) is_renewed: bool,
    /// Its number among the edges between the same two nodes.
    pub ordinal: usize,
    /// `max_iterations`, or the default limit.
    pub limit: Option<u64>,
    pub is_back: bool,
    pub(crate) rank: u32,
    /// Taking it rules out the source's default edges.
    pub(crate) is_choice: bool,
    pub(crate) hop: Option<Hop>,
}

/// The slots of an edge's ends, where both are in the same block and in no loop within it.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub block: usize,
    pub from: usize,
    pub to: usize,
}

impl<L> Edge<L> {
    pub fn new(source: usize, target: usize) -> Self {
        Edge {
            source,
            target,
            condition: None,
            is_default: false,
            on_error: false,
            max_iterations: None,
            limit_is_per_run: false,
            is_renewed: false,
            ordinal: 0,
            limit: None,
            is_back: false,
            rank: 0,
            is_choice: false,
            hop: None,
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The source runs after the reader, and no loop holds both.
    NeverReadable {
        reader: usize,
        source: usize,
    },
    CyclesTooDeep {
        node: usize,
    },
}

pub struct Plan<L> {
    pub nodes: Vec<Node<L>>,
    pub edges: Vec<Edge<L>>,
    pub loops: Loops,
    pub order: Order,
    pub(crate) watch_count: usize,
    pub(crate) aliased: Vec<usize>,
    pub responses: Vec<usize>,
    numbers: FxHashMap<String, usize>,
}

impl<L: Leaf> Plan<L> {
    pub fn new(
        mut nodes: Vec<Node<L>>,
        mut edges: Vec<Edge<L>>,
        default_limit: u64,
    ) -> Result<Self, Vec<Fault>> {
        let numbers: FxHashMap<_, _> =
            nodes.iter().enumerate().map(|(n, node)| (node.id.clone(), n)).collect();
        for (index, edge) in edges.iter_mut().enumerate() {
            edge.limit = edge.max_iterations;
            nodes[edge.source].outgoing.push(index);
            nodes[edge.target].incoming.push(index);
        }
        let loops = Loops::find(&nodes, &mut edges, default_limit).map_err(|fault| vec![fault])?;
        for node in 0..nodes.len() {
            sort_edges(&mut nodes, node, &mut edges);
        }

        let reads = resolve_reads(&mut nodes, &mut edges, &numbers);
        let forward = edges.iter().filter(|edge| !edge.is_back).map(|edge| (edge.source, edge.target));
        let (order, mut unreadable) = Order::new(&loops, forward, &reads);
        if !unreadable.is_empty() {
            unreadable.sort_unstable();
            unreadable.dedup();
            return Err(unreadable
                .into_iter()
                .map(|(reader, source)| Fault::NeverReadable { reader, source })
                .collect());
        }

        let mut watches = FxHashMap::default();
        for (reader, node) in nodes.iter_mut().enumerate() {
            for (_, binding) in &mut node.bindings {
                if let Binding::Read(read) = binding {
                    read.find_rivalries(reader, (&loops, &order), |node, block| {
                        let next = watches.len();
                        *watches.entry((node, block)).or_insert(next)
                    });
                }
            }
        }
        for (&(node, block), &number) in &watches {
            nodes[node].watches.push(Watch { block, number });
        }
        for edge in &mut edges {
            let (block, from, to) = (
                loops.block_of[edge.source],
                order.slot_of_node(edge.source),
                order.slot_of_node(edge.target),
            );
            edge.hop = (loops.block_of[edge.target] == block).then_some(Hop { block, from, to });
        }
        let aliased = (0..nodes.len()).filter(|&node| nodes[node].alias.is_some()).collect();
        let responses = (0..nodes.len()).filter(|&node| nodes[node].is_response).collect();
        Ok(Plan { nodes, edges, loops, order, watch_count: watches.len(), aliased, responses, numbers })
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.numbers.get(id).copied()
    }

    /// The nodes that have an edge to this one, or that its bindings read.
    pub fn sources_of(&self, node: usize) -> impl Iterator<Item = usize> {
        let paths = self.nodes[node].bindings.iter().flat_map(|(_, binding)| binding.paths());
        let read =
            paths.filter_map(|path| if let Source::Node(source) = path.source { Some(source) } else { None });
        self.nodes[node].incoming.iter().map(|&edge| self.edges[edge].source).chain(read)
    }

    /// The loops that a node runs in, innermost first.
    pub fn loops_around(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.loops.block_of[node]), |&block| Some(self.loops.blocks[block].parent))
            .take_while(|&block| block != TOP)
    }

    /// A loop is known by this from one plan to the next.
    pub fn head_of(&self, block: usize) -> &str {
        &self.nodes[self.loops.blocks[block].head].id
    }

    /// The edge that has the same ends and ordinal as one of another plan.
    pub fn counterpart(&self, other: &Plan<L>, edge: usize) -> Option<usize> {
        let edge = &other.edges[edge];
        let (source, target) = (self.find(&other.nodes[edge.source].id)?, &other.nodes[edge.target].id);
        let by_rank = &self.nodes[source].by_rank;
        let target_of = |edge: usize| &self.nodes[self.edges[edge].target].id;
        let first = by_rank.partition_point(|&edge| target_of(edge) < target);
        by_rank.get(first + edge.ordinal).copied().filter(|&edge| target_of(edge) == target)
    }

    pub fn edge_name(&self, edge: usize) -> String {
        let Edge { source, target, .. } = self.edges[edge];
        format!("{} -> {}", self.nodes[source].id, self.nodes[target].id)
    }
}

/// Ranks a node's edges, and sorts them by when they are considered.
fn sort_edges<L: Leaf>(nodes: &mut [Node<L>], node: usize, edges: &mut [Edge<L>]) {
    let mut by_rank = nodes[node].outgoing.clone();
    by_rank.sort_by_key(|&edge| &nodes[edges[edge].target].id);
    for (rank, &edge) in by_rank.iter().enumerate() {
        edges[edge].rank = rank as u32;
        let twin = rank.checked_sub(1).map(|rank| &edges[by_rank[rank]]);
        edges[edge].ordinal =
            twin.filter(|twin| twin.target == edges[edge].target).map_or(0, |twin| twin.ordinal + 1);
    }
    let node = &mut nodes[node];
    node.by_rank = by_rank;
    for &edge in &node.outgoing {
        match edges[edge] {
            Edge { on_error: true, .. } => node.on_error.push(edge),
            Edge { is_default: true, .. } => node.defaults.push(edge),
            _ => node.ordinary.push(edge),
        }
    }
    if let [only] = node.outgoing[..]
        && let Edge { condition: None, limit: None, on_error: false, .. } = edges[only]
    {
        node.sure_edge = Some(only);
    }
    node.switch = switch::Switch::of(&node.ordinary, edges);
    let is_authored = |edge: &Edge<L>| edge.condition.is_some() || edge.max_iterations.is_some();
    let any_authored = node.ordinary.iter().any(|&edge| is_authored(&edges[edge]));
    for &edge in &node.ordinary {
        let edge = &mut edges[edge];
        edge.is_choice = if any_authored { is_authored(edge) } else { edge.limit.is_some() };
    }
}

/// Points every path at its node, and lists (reader, source) from the file's last node to its first.
fn resolve_reads<L: Leaf>(
    nodes: &mut [Node<L>],
    edges: &mut [Edge<L>],
    numbers: &FxHashMap<String, usize>,
) -> Vec<(usize, usize)> {
    let resolve = |path: &mut Path<L>| {
        path.resolve(|id| numbers.get(id).copied());
        if let Source::Node(source) = path.source { Some(source) } else { None }
    };
    let mut reads = Vec::new();
    for (reader, node) in nodes.iter_mut().enumerate().rev() {
        let bound = node.bindings.iter_mut().flat_map(|(_, binding)| binding.paths_mut());
        reads.extend(bound.filter_map(resolve).map(|source| (reader, source)));
        for &edge in &node.outgoing {
            let tested = edges[edge].condition.iter_mut().flat_map(|condition| &mut condition.paths);
            // A condition sees the record that its own node has just written.
            reads.extend(
                tested.filter_map(resolve).filter(|&source| source != reader).map(|source| (reader, source)),
            );
        }
    }
    reads
}
