//! A call that is the only one under way hands its place to the next, which so skips the queues.

use super::calls::Call;
use super::{Action, EventKind, Executor, Host, Lane, Machine, Next, Outcome, Ticket, Worker};
use crate::value::Value;

impl<H: Host> Machine<H> {
    /// [`Self::complete`], and then [`Self::next`] unless the attempt had been given up.
    #[inline(always)]
    pub fn complete_and_next(&mut self, ticket: Ticket, outcome: Outcome<H>, worker: Worker) -> Option<Next> {
        match outcome {
            Outcome::Returned { outputs, snapshot: None } if self.is_alone(ticket) => {
                if let Some(ticket) = self.hand_on(ticket.slot, outputs, worker) {
                    return Some(Next::Start(ticket));
                }
                self.remove_call(ticket.slot);
                Some(self.next(worker))
            }
            outcome => self.complete(ticket, outcome).then(|| self.next(worker)),
        }
    }

    #[inline(always)]
    fn is_alone(&self, ticket: Ticket) -> bool {
        let holds_nothing =
            |call: &Call<H>| call.seat.is_none() && call.holdings.is_none() && call.due.is_none();
        self.busy == 1
            && !self.has_earlier_children
            && self.changed_frames.is_empty()
            && self
                .calls
                .get(ticket.slot)
                .is_some_and(|call| call.token == ticket.token && holds_nothing(call))
    }

    /// Records the call, and starts the next in its slot if that needs nothing but this worker.
    #[inline(always)]
    fn hand_on(&mut self, slot: usize, outputs: Value<H::Leaf>, worker: Worker) -> Option<Ticket> {
        let Call { frame: index, node, started_at, attempt, origin, .. } = self.calls[slot];
        self.record((index, node), started_at.unwrap_or(self.now.epoch_ms), outputs, false, origin, attempt);
        if self.reuse.is_some() || self.journal.is_behind() || self.is_stream_full() {
            return None;
        }
        let frame = &mut self.frames[index];
        let program = &*frame.program;
        let node = frame.frame.only_ready().filter(|_| frame.failure.is_none())?;
        let behavior = &program.behaviors[node];
        let Action::Call(Executor { lane, leased: None }) = behavior.action else { return None };
        if behavior.policy.timeout.is_some() || (lane != worker.lane() && lane != Lane::Any) {
            return None;
        }
        frame.frame.take_only_ready();
        let (token, call) = (self.new_token(), &mut self.calls[slot]);
        (call.node, call.token, call.lane, call.attempt) = (node, token, lane, 1);
        (call.started_at, call.origin) = (Some(self.now.epoch_ms), &[]);
        self.announce(EventKind::Started, index, node, 1, None);
        Some(Ticket { slot, token })
    }
}
