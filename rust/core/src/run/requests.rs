//! What an executor can ask of its run. Tickets must be current, unless a method says otherwise.

use std::time::Duration;

use super::calls::Phase;
use super::events::Audience;
use super::{AttemptFailure, EventKind, Host, Machine, Request, Retry, Ticket, Usage};
use crate::journal::Fact;
use crate::value::Value;

/// A longer wait within an attempt would look like a hang. The run can be resumed then.
const LONGEST_WAIT_WITHIN_ATTEMPT: Duration = Duration::from_secs(120);

impl<H: Host> Machine<H> {
    /// The ticket may be stale. True if the caller is a thread, and should now wait for the reader.
    /// A store gets the `stand_in`, if there is one.
    pub fn emit(
        &mut self,
        ticket: Ticket,
        kind: EventKind,
        data: &Value<H::Leaf>,
        stand_in: Option<&Value<H::Leaf>>,
    ) -> bool {
        if !self.is_current(ticket) || self.is_replaying(ticket.slot) {
            return false;
        }
        let call = &mut self.calls[ticket.slot];
        call.holdings().has_emitted = true;
        let (frame, node, attempt, may_block) =
            (call.frame, call.node, call.attempt, call.phase.is_on_thread());
        if kind == EventKind::Token {
            self.extend_draft(ticket.slot, data);
        }
        if kind == EventKind::Retry {
            let error = data.get(&Value::key(b"error")).map(Value::to_lossy_string).unwrap_or_default();
            self.announce_retry(ticket.slot, &error, 0, Audience::All);
        } else if stand_in.is_some() {
            self.push_event(kind, frame, node, attempt, Some(data), Audience::Reader);
            self.push_event(kind, frame, node, attempt, stand_in, Audience::Store);
        } else {
            self.announce(kind, frame, node, attempt, Some(data));
        }
        may_block && self.is_stream_full()
    }

    /// A task can't wait in [`Self::emit`], so one that emits is held back before it goes on. The ticket may be stale.
    pub fn must_wait_for_reader(&self, ticket: Ticket) -> bool {
        self.is_stream_full()
            && self.is_current(ticket)
            && self.calls[ticket.slot].holdings.as_ref().is_some_and(|holdings| holdings.has_emitted)
    }

    pub fn remember(&mut self, ticket: Ticket, name: &str, value: &Value<H::Leaf>) {
        self.leave_marks(ticket);
        self.settle_draft(ticket.slot);
        let memo = Fact::Memo { name, fingerprint: self.fingerprint_variables(ticket), value };
        self.journal.note(&memo, &self.execution_key(ticket));
        self.calls[ticket.slot].holdings().awaits_commit = true;
    }

    /// A task can't wait in [`Self::remember`] either, so it is held back in the same way. The ticket may be stale.
    pub fn must_wait_for_store(&mut self, ticket: Ticket) -> bool {
        self.journal.is_stored()
            && self.is_current(ticket)
            && self.calls[ticket.slot]
                .holdings
                .as_mut()
                .is_some_and(|held| std::mem::take(&mut held.awaits_commit))
            && self.journal.is_behind()
    }

    /// What an earlier attempt remembered.
    pub fn recall(&mut self, ticket: Ticket, name: &str) -> Option<Value<H::Leaf>> {
        self.journal.log_to_recall()?;
        let fingerprint = self.fingerprint_variables(ticket);
        let memo = self.journal.recall(&self.execution_key(ticket), name, fingerprint)?;
        self.inherit_marks(ticket);
        Some(memo)
    }

    /// A memo holds only for the variables that it was made with, which a changed input can change.
    fn fingerprint_variables(&mut self, ticket: Ticket) -> u64 {
        let call = &self.calls[ticket.slot];
        if let Some(adopted) = call.holdings.as_ref().and_then(|holdings| holdings.adopted) {
            return adopted;
        }
        let frame = &mut self.frames[call.frame];
        let spreads_input = frame.program.behaviors[call.node].spreads_input;
        let mut values = Vec::from_iter(spreads_input.then(|| frame.frame.ledger.input.clone()));
        _ = frame.frame.bind(&frame.program.plan, call.node, |value| values.push(value.into_owned()));
        self.journal.fingerprint("", values.iter())
    }

    /// Notes a request to a model before it is sent, so that the journal has it if no reply ever comes.
    pub fn open_request(&mut self, ticket: Ticket, bill: &Value<H::Leaf>, sent: &Value<H::Leaf>) {
        self.begin_draft(ticket);
        self.journal.note_usage(&self.execution_key(ticket), Usage::default(), bill, sent);
        self.calls[ticket.slot].holdings().awaits_commit = true;
    }

    /// Tokens count even if the call has been given up, since they were paid for.
    pub fn add_usage(&mut self, execution_key: &str, usage: Usage, bill: &Value<H::Leaf>) {
        let sent = &Value::Null;
        if self.ending.is_none() {
            self.journal.note_usage(execution_key, usage, bill, sent);
            self.check_budget(false);
        } else if !self.is_done() {
            self.journal.note_usage(execution_key, usage, bill, sent); // by a call that is unwinding
        }
    }

    /// Whether one of the call's children has ended as `Partial`.
    pub fn children_fell_short(&mut self, ticket: Ticket) -> bool {
        self.calls[ticket.slot].holdings().shortfall.is_some()
    }

    /// If the run has used up its tokens: fails it, and says why.
    pub fn check_budget(&mut self, when_reached: bool) -> Option<String> {
        let used = self.journal.usage.input_tokens.saturating_add(self.journal.usage.output_tokens);
        let budget = self.token_budget.filter(|&budget| used > budget || (when_reached && used == budget))?;
        let message = format!(
            "the run has used {used} tokens, and its token_budget is {budget}. Resume it with a larger one"
        );
        self.fail_everything(&message);
        Some(message)
    }

    /// How long to wait before a request is made again within this attempt; `None` if it should not be.
    pub fn retry_within(
        &mut self,
        ticket: Ticket,
        failures: u32,
        failure: &AttemptFailure<H>,
    ) -> Option<Duration> {
        let is_due = failure.is_retryable
            && Retry::WITHIN_ATTEMPT.allows(failures)
            && failure.retry_after <= LONGEST_WAIT_WITHIN_ATTEMPT;
        is_due.then(|| self.back_off(ticket.slot, Retry::WITHIN_ATTEMPT, failures, failure))
    }

    /// Starts children for a routine that stays in its task. Returns the number by which to cancel them,
    /// or `None` if the call is on a thread, which must not be held for so long.
    pub fn await_children(
        &mut self,
        ticket: Ticket,
        request: Request<H>,
        waiter: H::Waiter,
    ) -> Option<usize> {
        if self.calls[ticket.slot].phase.is_on_thread() {
            self.discard((request, waiter));
            return None;
        }
        Some(self.open_group(ticket, request, Some(waiter)))
    }

    /// A routine has stopped waiting for these children. The ticket may be stale.
    pub fn cancel_children(&mut self, parent: Ticket, first_number: usize) {
        if self.close_groups(|group| group.parent == parent && group.first_number == first_number)
            && self.is_current(parent)
        {
            self.leave_group(parent.slot);
        }
    }

    pub(super) fn leave_group(&mut self, slot: usize) {
        let call = &mut self.calls[slot];
        call.holdings().open_groups -= 1;
        if call.holdings().open_groups == 0 && call.phase == Phase::Awaiting {
            self.set_phase(slot, Phase::Running(super::Worker::Task));
        }
    }
}
