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
        call.origin = match (call.origin, mark) {
            (marks, _) if marks.contains(&mark) => return,
            ([], Mark::PEEKED) => &[Mark::PEEKED],
            ([], _) => &[Mark::MIXED],
            _ => &[Mark::PEEKED, Mark::MIXED],
        };
        let frame = &self.frames[call.frame];
        if frame.child.is_some() {
            let name = if mark == Mark::PEEKED { PEEKED } else { MIXED };
            let memo = Fact::Memo { name, fingerprint: 0, value: &frame.program.behaviors[call.node].id };
            self.journal.note(&memo, &frame.execution_key(call.node));
        }
    }

    /// For a call that has succeeded, and holds, or once held, more than a plain one.
    #[inline(never)]
    pub(super) fn record_held_call(&mut self, slot: usize, outputs: Value<H::Leaf>) {
        if self.on_dropped_answer.is_some() && self.leaves_an_answer_behind(slot) {
            self.remove_call(slot);
            return;
        }
        if let Some(shortfall) = self.calls[slot].holdings().shortfall.take() {
            self.note_shortfall(self.calls[slot].frame, *shortfall);
        }
        let origin = self.calls[slot].origin;
        let call = self.remove_call(slot);
        let started_at = call.started_at.unwrap_or(self.now.epoch_ms);
        self.record((call.frame, call.node), started_at, outputs, false, origin, call.attempt);
    }
}
