//! Carries a frame over from one plan to another. Nodes are known by their ids, and loops by their heads.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Frame;
use super::calls::Calls;
use super::schedule::Schedule;
use crate::plan::Plan;
use crate::value::Leaf;

#[derive(Clone)]
pub(super) struct Former {
    pub id: String,
    pub is_response: bool,
    pub calls: Calls,
}

/// For each node, when the rounds began in which it last ran. A schedule keeps only those that its own plan's
/// bindings ask for, and the next plan may ask for others.
#[derive(Default)]
pub(super) struct Rounds {
    /// In the stage under way, by node: for each loop around it, innermost first.
    latest: Vec<SmallVec<[u64; 2]>>,
    /// In the stages before, by the node's id: each with the loop's head.
    by_node: FxHashMap<String, Vec<(String, u64)>>,
}

impl Rounds {
    /// Call before the node's edges are taken.
    #[inline]
    pub fn note<L: Leaf>(&mut self, schedule: &Schedule, plan: &Plan<L>, node: usize) {
        self.latest.resize(plan.nodes.len(), SmallVec::new());
        self.latest[node].clear();
        plan.loops_around(node).for_each(|block| self.latest[node].push(schedule.round_began_at(block)));
    }

    pub fn end_stage<L: Leaf>(&mut self, plan: &Plan<L>) {
        for (node, rounds) in self.latest.drain(..).enumerate().filter(|(_, rounds)| !rounds.is_empty()) {
            let heads = plan.loops_around(node).map(|block| plan.head_of(block).to_owned());
            self.by_node.insert(plan.nodes[node].id.clone(), heads.zip(rounds).collect());
        }
    }

    pub fn of(&self, node: &str, head: &str) -> Option<u64> {
        self.by_node.get(node)?.iter().find(|(other, _)| other == head).map(|&(_, began_at)| began_at)
    }
}

impl<L: Leaf> Frame<L> {
    /// Of the ledger's nodes.
    pub fn ids<'a>(&'a self, plan: &'a Plan<L>) -> impl Iterator<Item = &'a str> {
        let former = self.former.iter().map(|former| former.id.as_str());
        plan.nodes.iter().map(|node| node.id.as_str()).chain(former)
    }

    /// The number in the ledger of a node of the plan, or of one that an upgrade removed.
    pub fn find(&self, plan: &Plan<L>, id: &str) -> Option<usize> {
        plan.find(id).or_else(|| Some(plan.nodes.len() + self.former.iter().position(|node| node.id == id)?))
    }

    pub fn has_former_nodes(&self) -> bool {
        !self.former.is_empty()
    }

    pub(super) fn former_responses(&self, plan: &Plan<L>) -> impl Iterator<Item = usize> + Clone {
        (plan.nodes.len()..).zip(&self.former).filter(|(_, node)| node.is_response).map(|(number, _)| number)
    }

    /// Makes a frame that has no records a new one of this plan.
    pub(super) fn begin_with(&mut self, plan: &Plan<L>) {
        self.ledger.renumber(plan.nodes.iter().map(|_| None));
        self.schedule = Schedule::new(plan);
        self.set_aliases(plan);
    }

    pub(super) fn carry_over(&mut self, old: &Plan<L>, new: &Plan<L>, rounds: &Rounds) {
        let mut order: Vec<_> = new.nodes.iter().map(|node| self.find(old, &node.id)).collect();
        let planned = old.nodes.iter().map(|node| Former {
            id: node.id.clone(),
            is_response: node.is_response,
            calls: Calls::default(),
        });
        for (number, node) in planned.chain(std::mem::take(&mut self.former)).enumerate() {
            if new.find(&node.id).is_none() && !self.ledger.history(number).is_empty() {
                order.push(Some(number));
                self.former.push(node);
            }
        }
        self.unhandled = self.unhandled.and_then(|node| order.iter().position(|&old| old == Some(node)));
        self.ledger.renumber(order.into_iter());
        self.set_aliases(new);
        self.schedule = self.schedule.carried_over(old, new, rounds);
    }
}
