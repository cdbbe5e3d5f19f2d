//! The records of a flow's calls. Its steps are in no plan, so in the ledger they follow the plan's nodes.

use super::Frame;
use super::upgrade::Former;
use crate::ledger::{Ledger, Stamp};
use crate::plan::Plan;
use crate::route::{Mark, Route};
use crate::value::{Leaf, Value};

/// What a flow's frame knows of one step's calls.
#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    /// The index of the next one.
    asked: u32,
    /// One more than the highest index that has a record.
    recorded: u32,
    /// A call ended before an earlier one, or has two records.
    is_out_of_order: bool,
}

impl<L: Leaf> Frame<L> {
    /// The number in the ledger of the step with this name, which is added if it is new.
    pub fn node_of_step(&mut self, plan: &Plan<L>, name: &str) -> usize {
        let known = self.former.iter().position(|former| former.id == name);
        known.map(|place| plan.nodes.len() + place).unwrap_or_else(|| {
            self.former.push(Former { id: name.to_owned(), is_response: false, calls: Calls::default() });
            self.ledger.add_node()
        })
    }

    /// The index for a new call of a step.
    #[inline]
    pub fn new_call(&mut self, plan: &Plan<L>, node: usize) -> u32 {
        let calls = &mut self.former[node - plan.nodes.len()].calls;
        calls.asked += 1;
        calls.asked - 1
    }

    /// Notes that the journal has a call with this index, so that no new call gets it.
    pub fn note_call(&mut self, plan: &Plan<L>, node: usize, index: u32) {
        let calls = &mut self.former[node - plan.nodes.len()].calls;
        calls.asked = calls.asked.max(index + 1);
    }

    /// Records a call. `route` has its index.
    #[inline]
    pub fn write_call(&mut self, plan: &Plan<L>, node: usize, stamp: Stamp, route: Route, outputs: Value<L>) {
        self.note_record_of_call(plan, node, &route);
        self.ledger.write(node, stamp, route, outputs);
    }

    #[inline]
    pub(super) fn note_record_of_call(&mut self, plan: &Plan<L>, node: usize, route: &[Mark]) {
        let Some(index) = Mark::call_in(route) else { return };
        let calls = &mut self.former[node - plan.nodes.len()].calls;
        calls.is_out_of_order |= index < calls.recorded;
        calls.recorded = calls.recorded.max(index + 1);
        self.in_call_order = None;
    }

    /// [`Self::ledger_to_read`], with the ids of its nodes.
    pub fn to_read<'a>(&'a mut self, plan: &'a Plan<L>) -> (&'a Ledger<L>, impl Iterator<Item = &'a str>) {
        self.ledger_to_read();
        (self.in_call_order.as_deref().unwrap_or(&self.ledger), self.ids(plan))
    }

    /// The ledger as readers see it: a step's records stand in the order of its calls, not of their ends.
    pub fn ledger_to_read(&mut self) -> &mut Ledger<L> {
        if self.former.iter().any(|former| former.calls.is_out_of_order) {
            self.in_call_order.get_or_insert_with(|| Box::new(self.ledger.in_call_order()))
        } else {
            &mut self.ledger
        }
    }
}
