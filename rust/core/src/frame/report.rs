//! What a frame can say of itself when asked: its output, what is dead and why, what went wrong.

use super::{Frame, Notation};
use crate::plan::{Plan, TOP};
use crate::route::Mark;
use crate::value::{Leaf, Value, merged};

impl<L: Leaf> Frame<L> {
    /// The outputs of the `response` nodes that ran, merged in file order.
    pub fn output(&self, plan: &Plan<L>) -> Value<L> {
        let responses = self.former_responses(plan).chain(plan.responses.iter().copied());
        let outputs = responses.filter_map(|node| self.ledger.history(node).latest());
        match (outputs.clone().count(), outputs.clone().next()) {
            (1, Some(only)) => only.clone(),
            _ => merged(outputs.flat_map(Value::entries)),
        }
    }

    /// For each node, whether it may still run.
    pub fn live_nodes(&self, plan: &Plan<L>) -> Vec<bool> {
        let mut live = vec![false; plan.nodes.len()];
        let mut reached: Vec<_> = self.schedule.due(plan).collect();
        while let Some(node) = reached.pop() {
            if !std::mem::replace(&mut live[node], true) {
                let open = plan.nodes[node].outgoing.iter().filter(|&&edge| !self.is_spent(plan, edge));
                reached.extend(open.map(|&edge| plan.edges[edge].target));
            }
        }
        live
    }

    fn is_spent(&self, plan: &Plan<L>, edge: usize) -> bool {
        let spent = if plan.edges[edge].is_renewed { 0 } else { self.schedule.edges[edge].spent };
        plan.edges[edge].max_iterations.is_some_and(|limit| spent >= limit)
    }

    /// The nodes that never ran and the edges that were never taken, of those that no longer can be.
    pub fn dead(&self, plan: &Plan<L>) -> (Vec<usize>, Vec<usize>) {
        let live = self.live_nodes(plan);
        let is_dead_edge = |&edge: &usize| {
            self.schedule.edges[edge].count == 0
                && (!live[plan.edges[edge].source] || self.is_spent(plan, edge))
        };
        (
            (0..plan.nodes.len())
                .filter(|&node| !live[node] && self.ledger.history(node).is_empty())
                .collect(),
            (0..plan.edges.len()).filter(is_dead_edge).collect(),
        )
    }

    /// Why a finished frame is `Partial`, if it is.
    pub fn shortfall(&self, plan: &Plan<L>, notation: Notation) -> Option<String> {
        if let Some(edge) = self.schedule.edges.iter().position(|state| state.was_limited_by_default) {
            let limit = plan.edges[edge].limit.unwrap_or(self.schedule.edges[edge].spent);
            return Some(format!(
                "the edge {} was stopped by the default limit of {limit} iterations. Make the loop's \
                 condition end it, or add `max_iterations` to that edge and an `is_default` edge to leave by",
                plan.edge_name(edge)
            ));
        }
        if let Some(node) = self.unhandled {
            if node >= plan.nodes.len() {
                let id = self.ids(plan).nth(node).unwrap_or_default();
                return Some(format!("node `{id}` failed and had no `on_error` edge left to take"));
            }
            let edges: Vec<_> =
                plan.nodes[node].on_error.iter().map(|&edge| self.why_not_taken(plan, edge)).collect();
            return Some(format!(
                "node `{}` failed and had no `on_error` edge left to take: {}. Raise the limit, or add an \
                 `on_error` edge that leads out",
                plan.nodes[node].id,
                edges.join("; ")
            ));
        }
        let first = *plan.responses.first().filter(|_| self.former_responses(plan).next().is_none())?;
        plan.responses.iter().all(|&node| self.ledger.history(node).is_empty()).then(|| {
            let setting = if notation == Notation::File { "is_default: true" } else { "is_default=True" };
            format!(
                "no response node ran: {}. Add an `{setting}` edge for when no condition holds",
                self.why_skipped(plan, first)
            )
        })
    }

    pub(super) fn why_no_record(&self, plan: &Plan<L>, source: usize, reader: usize) -> String {
        match plan.order.relation(&plan.loops, reader, source) {
            (block, true) if block != TOP => {
                format!("`{}` has not run yet, as no earlier round of the loop ran it", plan.nodes[source].id)
            }
            _ => self.why_skipped(plan, source),
        }
    }

    /// Follows the dead path upstream, to the edges where it began.
    fn why_skipped(&self, plan: &Plan<L>, node: usize) -> String {
        const SHOWN: usize = 5;
        let mut seen = vec![false; plan.nodes.len()];
        let (mut dead, mut causes) = (vec![node], Vec::new());
        while let Some(next) = dead.pop().filter(|_| causes.len() < SHOWN) {
            for &edge in &plan.nodes[next].incoming {
                let source = plan.edges[edge].source;
                if self.ledger.history(source).is_empty() {
                    dead.extend((!std::mem::replace(&mut seen[source], true)).then_some(source));
                } else if causes.len() < SHOWN {
                    causes.push(self.why_not_taken(plan, edge));
                }
            }
        }
        format!("`{}` was skipped, because {}", plan.nodes[node].id, causes.join(", and "))
    }

    fn why_not_taken(&self, plan: &Plan<L>, index: usize) -> String {
        let (edge, name) = (&plan.edges[index], plan.edge_name(index));
        let source = &plan.nodes[edge.source];
        let latest = self.ledger.history(edge.source).latest_entry();
        let failed = latest.is_some_and(|entry| entry.route.contains(&Mark::FAILED));
        match &edge.condition {
            _ if self.schedule.edges[index].was_limited => {
                format!("the edge {name} had reached its `max_iterations` of {}", edge.limit.unwrap_or(0))
            }
            _ if edge.on_error && !failed => {
                format!("the edge {name} is `on_error` and `{}` did not fail", source.id)
            }
            _ if !edge.on_error && failed && source.has_error_edges() => {
                format!("`{}` failed, so it did not take the edge {name}", source.id)
            }
            Some(condition) => format!("the condition `{}` on the edge {name} was false", condition.text),
            None if edge.is_default => format!("the edge {name} is a default, and another edge was taken"),
            None => format!("the edge {name} was not taken"),
        }
    }
}
