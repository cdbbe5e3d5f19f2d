//! What a record says of how its outputs came about, so that a later run knows whether to take them over.

use super::{Host, Machine, Ticket};
use crate::journal::Fact;
use crate::route::Mark;
use crate::value::Value;

/// The names of the memos by which a step's ancestors know of its marks, even if it gets no record.
pub(super) const PEEKED: &str = "@peeked";
pub(super) const MIXED: &str = "@mixed";

impl<H: Host> Machine<H> {
    /// `mark` is [`Mark::PEEKED`] or [`Mark::MIXED`]. The ticket may be stale.
    pub fn mark(&mut self, ticket: Ticket, mark: Mark) {
        if !self.is_current(ticket) {
            return;
        }
        let call = &mut self.calls[ticket.slot];
        if call.holdings().marks.contains(&mark) {
            return;
        }
        call.holdings().marks.push(mark);
        let frame = &self.frames[call.frame];
        if frame.child.is_some() {
            let name = if mark == Mark::PEEKED { PEEKED } else { MIXED };
            let memo = Fact::Memo { name, fingerprint: 0, value: &frame.program.behaviors[call.node].id };
            self.journal.note(&memo, &frame.execution_key(call.node));
        }
    }

    /// For a call that has succeeded, and holds more than a plain one.
    #[inline(never)]
    pub(super) fn record_held_call(&mut self, slot: usize, outputs: Value<H::Leaf>) {
        if self.on_dropped_answer.is_some() && self.leaves_an_answer_behind(slot) {
            self.remove_call(slot);
            return;
        }
        if let Some(shortfall) = self.calls[slot].holdings().shortfall.take() {
            self.note_shortfall(self.calls[slot].frame, *shortfall);
        }
        let marks = std::mem::take(&mut self.calls[slot].holdings().marks);
        let call = self.remove_call(slot);
        let started_at = call.started_at.unwrap_or(self.now.epoch_ms);
        self.record_marked((call.frame, call.node), started_at, outputs, &marks, call.attempt);
    }

    /// Like [`Self::record`]. With [`Mark::FAILED`] among the marks, it is the record of a failure.
    pub(super) fn record_marked(
        &mut self,
        (index, node): (usize, usize),
        started_at: i64,
        outputs: Value<H::Leaf>,
        marks: &[Mark],
        attempt: u32,
    ) {
        let stamp = self.stamp(started_at);
        let frame = &mut self.frames[index];
        frame.frame.write(node, stamp, outputs, marks.contains(&Mark::FAILED));
        let left = frame.frame.leave(&frame.program.plan, node, false);
        if let Some(route) = frame.frame.ledger.history_mut(node).latest_route() {
            marks.iter().filter(|mark| mark.is_about_origin()).for_each(|&mark| route.push(mark));
        }
        self.publish_record(index, node, attempt);
        if let Err(message) = left {
            self.fail_node(index, node, message.into());
        }
    }
}
