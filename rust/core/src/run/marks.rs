//! What a record says of how its outputs came about, so that a later run knows whether to take them over.

use super::flow::{as_outputs, result_key};
use super::{Host, Machine, Ticket};
use crate::journal::Fact;
use crate::route::{Mark, Route};
use crate::value::Value;

/// The names of the memos by which a step's ancestors and later attempts know of its marks, even if it gets no record.
pub(super) const PEEKED: &str = "@peeked";
pub(super) const MIXED: &str = "@mixed";
/// The memo of a step in a child frame that has asked where it stands, and so is reused only there.
pub(super) const PLACED: &str = "@placed";
/// How the name of a memo begins that holds the digest of a file which a step has read. The path follows.
pub(super) const FILE: &str = "@file ";

fn memo_name(mark: Mark) -> &'static str {
    if mark == Mark::PEEKED { PEEKED } else { MIXED }
}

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
        if self.frames[call.frame].child.is_some() {
            self.note_mark(ticket, mark);
        }
    }

    /// Notes that the call has read `ctx.frame` or `ctx.key`. The ticket may be stale.
    pub fn note_placed(&mut self, ticket: Ticket) {
        self.note_about(ticket, PLACED, &Value::Null);
    }

    /// Notes the path and the digest of each file that an attempt has read. The ticket may be stale.
    ///
    /// Those of an attempt that has failed matter only if the next may go on from what it remembered.
    pub fn note_files(&mut self, ticket: Ticket, files: &[(String, String)], has_failed: bool) {
        if has_failed && self.is_current(ticket) {
            let key = self.execution_key(ticket);
            let memos = self.journal.log.as_mut().map(|log| log.memos_within(&key)).unwrap_or_default();
            if memos.iter().all(|(_, name, _)| name.starts_with('@')) {
                return;
            }
        }
        for (path, digest) in files {
            self.note_about(ticket, &format!("{FILE}{path}"), &Value::text(digest.as_bytes()));
        }
    }

    fn note_about(&mut self, ticket: Ticket, name: &str, value: &Value<H::Leaf>) {
        if self.is_current(ticket) {
            self.journal.note(&Fact::Memo { name, fingerprint: 0, value }, &self.execution_key(ticket));
        }
    }

    fn note_mark(&mut self, ticket: Ticket, mark: Mark) {
        let call = &self.calls[ticket.slot];
        let frame = &self.frames[call.frame];
        let memo = Fact::Memo {
            name: memo_name(mark),
            fingerprint: 0,
            value: &frame.program.behaviors[call.node].id,
        };
        self.journal.note(&memo, &frame.execution_key(call.node));
    }

    /// What the attempt is about to remember may rest on what it is marked for.
    pub(super) fn leave_marks(&mut self, ticket: Ticket) {
        for &mark in self.calls[ticket.slot].origin {
            if !self.has_left(ticket, mark) {
                self.note_mark(ticket, mark);
            }
        }
    }

    /// The attempt goes on from what an earlier one remembered.
    pub(super) fn inherit_marks(&mut self, ticket: Ticket) {
        for mark in [Mark::PEEKED, Mark::MIXED] {
            if self.has_left(ticket, mark) {
                self.mark(ticket, mark);
            }
        }
    }

    fn has_left(&mut self, ticket: Ticket, mark: Mark) -> bool {
        let key = self.execution_key(ticket);
        self.journal.log.as_mut().is_some_and(|log| log.find_memo(&key, memo_name(mark)).is_some())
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
        let (mut origin, mut outputs) = (Route::from_slice(self.calls[slot].origin), outputs);
        if self.frames[self.calls[slot].frame].program.is_flow() {
            let form;
            (outputs, form) = as_outputs(outputs, &result_key());
            origin.extend(form);
        }
        let call = self.remove_call(slot);
        let started_at = call.started_at.unwrap_or(self.now.epoch_ms);
        self.record((call.frame, call.node), started_at, outputs, false, &origin, call.attempt);
    }
}
