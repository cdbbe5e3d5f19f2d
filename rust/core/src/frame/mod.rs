//! A frame is one pass over a plan: the run itself, or a subgraph within it.
//!
//! [`Frame::next_ready`] hands out a node, [`Frame::bind`] gives its values, [`Frame::write`] takes
//! its outputs and [`Frame::leave`] takes its edges. Each method is given the plan that the frame
//! was made for.

mod bind;
mod calls;
mod obstacles;
mod replay;
mod report;
mod retrace;
mod schedule;
mod slot_set;
mod upgrade;

pub use bind::{Notation, Unbound};
pub use obstacles::{Position, obstacles};
pub use replay::{Lineages, Stage};
pub use retrace::{Retrace, Traced};
pub use schedule::EdgeState;
use schedule::Schedule;
use upgrade::Former;

use crate::condition::Scope;
use crate::ledger::{Ledger, Retention, Stamp};
use crate::plan::Plan;
use crate::route::{Fate, Mark, Route};
use crate::tape::Shelf;
use crate::value::{Leaf, Value};

pub struct Frame<L> {
    pub ledger: Ledger<L>,
    schedule: Schedule,
    /// The first node of the plan that failed and took none of its `on_error` edges.
    unhandled: Option<usize>,
    /// Some node may have a record whose edges are still to be evaluated.
    has_undecided: bool,
    /// The nodes that are in no plan: those that an upgrade removed, and a flow's steps. In the ledger they follow
    /// the plan's.
    former: Vec<Former>,
    /// What [`Self::ledger_to_read`] last made.
    in_call_order: Option<Box<Ledger<L>>>,
}

impl<L: Leaf> Frame<L> {
    pub fn new(plan: &Plan<L>, input: Value<L>, retention: Retention, shelf: Shelf<L>) -> Self {
        let ledger = Ledger::new(input, plan.nodes.len(), retention, shelf);
        let schedule = Schedule::new(plan);
        let (former, in_call_order) = Default::default();
        let mut frame =
            Frame { ledger, schedule, unhandled: None, has_undecided: false, former, in_call_order };
        frame.set_aliases(plan);
        frame
    }

    #[inline]
    fn set_aliases(&mut self, plan: &Plan<L>) {
        for &node in &plan.aliased {
            if let Some((name, other)) = plan.nodes[node].alias.clone() {
                self.ledger.history_mut(node).set_alias(name, other);
            }
        }
    }

    /// What a replay of its records would give.
    pub fn fork(&mut self, plan: &Plan<L>, shelf: Shelf<L>) -> Self {
        let (ledger, schedule) = (self.ledger.fork(shelf), self.schedule.fork(plan));
        Frame {
            ledger,
            schedule,
            former: self.former.clone(),
            has_undecided: true,
            in_call_order: None,
            ..*self
        }
    }

    #[inline(always)]
    pub fn next_ready(&mut self, plan: &Plan<L>) -> Option<usize> {
        self.schedule.next(plan)
    }

    /// What [`Self::next_ready`] would give, if nothing else is ready and that takes no search.
    #[inline(always)]
    pub fn only_ready(&self) -> Option<usize> {
        self.schedule.successor().filter(|_| !self.has_undecided)
    }

    #[inline(always)]
    pub fn take_only_ready(&mut self) {
        self.schedule.forget_candidates();
    }

    pub fn is_finished(&self) -> bool {
        self.schedule.is_finished()
    }

    pub fn edge_states(&self) -> &[EdgeState] {
        &self.schedule.edges
    }

    /// Records an execution, whose edges are undecided until [`Self::leave`] succeeds.
    pub fn write(&mut self, node: usize, stamp: Stamp, outputs: Value<L>, failed: bool) {
        self.ledger.write(node, stamp, first_route(Mark::UNDECIDED, failed), outputs);
    }

    #[inline(always)]
    pub fn write_and_leave(
        &mut self,
        plan: &Plan<L>,
        node: usize,
        stamp: Stamp,
        outputs: Value<L>,
        failed: bool,
    ) -> Result<(), Box<str>> {
        let sure_edge = plan.nodes[node].sure_edge.filter(|_| !failed);
        let first = if sure_edge.is_some() { Mark::edge(0, Fate::Taken) } else { Mark::UNDECIDED };
        self.ledger.write(node, stamp, first_route(first, failed), outputs);
        let Some(edge) = sure_edge else { return self.decide(plan, node, failed, false) };
        self.schedule.hop(plan, edge);
        Ok(())
    }

    /// Adds to the node's latest record those of these marks that tell how its outputs came about.
    pub fn note_origin(&mut self, node: usize, marks: &[Mark]) {
        if let Some(route) = self.ledger.history_mut(node).latest_route() {
            marks.iter().filter(|mark| mark.is_about_origin()).for_each(|&mark| route.push(mark));
        }
    }

    /// Records something that is no execution, and leads nowhere.
    pub fn write_aside(&mut self, node: usize, stamp: Stamp, outputs: Value<L>) {
        let mut route = Route::from_elem(Mark::ASIDE, 1);
        // Edges that were still to be evaluated now wait on this record.
        if self.is_undecided(node) {
            route[0] = Mark::UNDECIDED;
            self.ledger
                .history_mut(node)
                .latest_route()
                .into_iter()
                .for_each(|earlier| earlier[0] = Mark::ASIDE);
        }
        self.ledger.write(node, stamp, route, outputs);
    }

    /// Whether the node has its record, and only its edges are left to do.
    #[inline(always)]
    pub fn is_undecided(&mut self, node: usize) -> bool {
        self.has_undecided
            && self
                .ledger
                .history_mut(node)
                .latest_route()
                .is_some_and(|route| route.first() == Some(&Mark::UNDECIDED))
    }

    /// Evaluates the node's edges and takes those that are due. If a condition fails, nothing changes.
    /// `is_answer` says that a person gave the record.
    pub fn leave(&mut self, plan: &Plan<L>, node: usize, is_answer: bool) -> Result<(), Box<str>> {
        let kept = self.ledger.history_mut(node).latest_route();
        let failed = kept.is_some_and(|route| route.get(1) == Some(&Mark::FAILED));
        self.decide(plan, node, failed, is_answer)
    }

    #[inline(always)]
    fn decide(&mut self, plan: &Plan<L>, node: usize, failed: bool, is_answer: bool) -> Result<(), Box<str>> {
        let mut fates = Fates::default();
        let edges = &plan.nodes[node];
        let (mut group, mut defaults) = (&edges.ordinary[..], &edges.defaults[..]);
        if failed && edges.has_error_edges() {
            (group, defaults) = (&edges.on_error, &[]);
        } else if let Some(switch) = &edges.switch {
            group = switch.candidates(&plan.edges, &mut self.ledger).unwrap_or(group);
        }
        loop {
            match self.consider(plan, group, is_answer.then_some(node), &mut fates) {
                Ok(false) if !defaults.is_empty() => group = std::mem::take(&mut defaults),
                Ok(_) => break,
                Err(message) => {
                    self.has_undecided = true;
                    return Err(message);
                }
            }
        }
        let kept = self.ledger.history_mut(node).latest_route();
        match (fates.only_edge().filter(|_| !failed), kept.map(|kept| &mut kept[..])) {
            (Some((edge, mark)), Some([place])) => {
                *place = mark;
                self.schedule.hop(plan, edge);
            }
            _ => self.settle_route(plan, node, fates, failed),
        }
        Ok(())
    }

    #[inline(never)]
    fn settle_route(&mut self, plan: &Plan<L>, node: usize, fates: Fates, failed: bool) {
        let mut route = Route::from_elem(Mark::FAILED, usize::from(failed));
        route.extend(fates.marks());
        self.follow(plan, node, &route);
        if let Some(kept) = self.ledger.history_mut(node).latest_route() {
            *kept = route;
        }
    }

    /// Adds these edges' fates to the others. True if one was taken that rules out the default edges.
    #[inline(always)]
    fn consider(
        &mut self,
        plan: &Plan<L>,
        edges: &[usize],
        answered: Option<usize>,
        fates: &mut Fates,
    ) -> Result<bool, Box<str>> {
        let mut scope = Scope::new(&mut self.ledger, answered);
        let mut chose = false;
        for &index in edges {
            let edge = &plan.edges[index];
            if let Some(condition) = &edge.condition
                && !condition
                    .holds(&mut scope)
                    .map_err(|cause| condition_failed(plan, index, &condition.text, &cause))?
            {
                continue;
            }
            let fate =
                match edge.limit {
                    Some(limit) if self.schedule.edges[index].spent >= limit => {
                        if edge.max_iterations.is_some() { Fate::Limited } else { Fate::LimitedByDefault }
                    }
                    _ => Fate::Taken,
                };
            chose |= edge.is_choice && fate == Fate::Taken;
            fates.add(index, Mark::edge(edge.rank, fate), fate);
        }
        Ok(chose)
    }

    /// Applies a route, whether just decided or replayed.
    #[inline(always)]
    fn follow(&mut self, plan: &Plan<L>, node: usize, route: &[Mark]) {
        let (mut failed, mut took_any) = (false, false);
        for mark in route {
            let Some((rank, fate)) = mark.as_edge() else {
                failed |= *mark == Mark::FAILED;
                continue;
            };
            let edge = plan.nodes[node].by_rank[rank];
            match fate {
                Fate::Taken => {
                    took_any = true;
                    self.schedule.take(plan, edge);
                }
                Fate::Limited => self.schedule.edges[edge].was_limited = true,
                Fate::LimitedByDefault => self.schedule.edges[edge].was_limited_by_default = true,
            }
        }
        if failed && !took_any && plan.nodes[node].has_error_edges() {
            self.unhandled = Some(self.unhandled.map_or(node, |other| other.min(node)));
        }
        self.schedule.finish(plan, node);
    }
}

/// What became of a node's edges. Mostly one is taken, and that needs no list.
#[derive(Default)]
struct Fates {
    taken_first: Option<(usize, Mark)>,
    others: Vec<Mark>,
}

impl Fates {
    #[inline(always)]
    fn add(&mut self, edge: usize, mark: Mark, fate: Fate) {
        if fate == Fate::Taken && self.taken_first.is_none() && self.others.is_empty() {
            self.taken_first = Some((edge, mark));
        } else {
            self.others.push(mark);
        }
    }

    #[inline(always)]
    fn only_edge(&self) -> Option<(usize, Mark)> {
        self.taken_first.filter(|_| self.others.is_empty())
    }

    fn marks(self) -> impl Iterator<Item = Mark> {
        self.taken_first.map(|(_, mark)| mark).into_iter().chain(self.others)
    }
}

#[inline(always)]
fn first_route(first: Mark, failed: bool) -> Route {
    Route::from_buf_and_len([first, Mark::FAILED, first, first], 1 + usize::from(failed))
}

#[cold]
fn condition_failed<L: Leaf>(plan: &Plan<L>, edge: usize, condition: &str, cause: &str) -> Box<str> {
    format!("the condition `{condition}` on the edge {} failed: {cause}", plan.edge_name(edge)).into()
}
