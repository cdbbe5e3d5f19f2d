//! Handing an attempt to a worker, and taking back what came of it.

use std::borrow::Cow;
use std::time::Duration;

use super::calls::Phase;
use super::ending::{Cause, Failure};
use super::events::Audience;
use super::{
    Action, Effect, EventKind, Host, Lane, Machine, Replies, Request, Retry, Status, Ticket, Worker,
};
use crate::journal::fingerprint;
use crate::value::{Leaf, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Call the executor, with what [`Machine::bind`] gives.
    Start(Ticket),
    /// Resume what [`Machine::take_routine`] gives.
    Continue(Ticket),
    /// Facts must be committed before anything else starts.
    Commit,
    /// The stream's reader is behind. Only tasks are told so.
    WaitForReader,
    /// There is more to do, after others have had a turn.
    Again,
    /// The worker is dismissed.
    Idle,
}

pub struct AttemptFailure<H: Host> {
    pub message: String,
    /// Where in the user's code, to follow the message. An error record leaves it out.
    pub place: String,
    pub cause: Option<Cause<H>>,
    /// The names of the exception's class and its bases, with spaces between them.
    pub classes: String,
    /// The executor's state after the call, in case the failure becomes a record.
    pub snapshot: Option<Value<H::Leaf>>,
    pub is_retryable: bool,
    pub retry_after: Duration,
}

impl<H: Host> AttemptFailure<H> {
    pub fn new(message: String, is_retryable: bool) -> Box<Self> {
        Box::new(AttemptFailure {
            message,
            place: String::new(),
            cause: None,
            classes: String::new(),
            snapshot: None,
            is_retryable,
            retry_after: Duration::ZERO,
        })
    }
}

pub enum Outcome<H: Host> {
    Returned {
        outputs: Value<H::Leaf>,
        snapshot: Option<Value<H::Leaf>>,
    },
    Failed(Box<AttemptFailure<H>>),
    /// Ctrl-C or the like: the run stops, and its caller raises this.
    Interrupted(H::Cause),
    /// It must go on in a task.
    NeedsTask(H::Routine),
    /// It goes on when these children have ended.
    NeedsChildren(H::Routine, Box<Request<H>>),
    /// It is a flow's body, and goes on when one of its calls has a result.
    NeedsResult(H::Routine),
    /// The worker gave up before the call came to anything.
    Nothing,
}

impl<H: Host> Machine<H> {
    /// The next thing for this worker to do.
    #[inline(never)]
    pub fn next(&mut self, worker: Worker) -> Next {
        let next = self.find_work(worker);
        if !matches!(next, Next::Start(_) | Next::Continue(_)) && self.is_superfluous(worker, next) {
            self.dismiss(worker);
            return Next::Idle;
        }
        next
    }

    #[inline(always)]
    fn find_work(&mut self, worker: Worker) -> Next {
        loop {
            self.queue_ready_nodes();
            if self.journal.is_behind() && self.ending.is_none() {
                return self.take_ready_body().map_or(Next::Commit, |ticket| self.begin(ticket, worker));
            }
            if self.is_stream_full() {
                return Next::WaitForReader;
            }
            let Some(ticket) = self.ready[Lane::Any as usize].pop_front().or_else(|| self.take_ready(worker))
            else {
                return if self.changed_frames.is_empty() { Next::Idle } else { Next::Again };
            };
            if self.is_current(ticket) && self.take_seat(ticket) {
                return self.begin(ticket, worker);
            }
        }
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, ticket: Ticket, worker: Worker) -> Next {
        self.set_phase(ticket.slot, Phase::Running(worker));
        let call = &mut self.calls[ticket.slot];
        if call.holdings.as_ref().is_some_and(|holdings| holdings.routine.is_some()) {
            return Next::Continue(ticket);
        }
        call.started_at.get_or_insert(self.now.epoch_ms);
        let (frame, node, attempt) = (call.frame, call.node, call.attempt);
        if let Some(timeout) = self.frames[frame].program.behaviors[node].policy.timeout {
            self.set_due(ticket.slot, self.now.steady + timeout);
        }
        self.announce(EventKind::Started, frame, node, attempt, None);
        Next::Start(ticket)
    }

    /// Gives `out` the variables of a current attempt. If one has no value, the frame fails, the attempt
    /// is over, and this is false.
    #[inline(always)]
    pub fn bind(&mut self, ticket: Ticket, out: impl FnMut(Cow<'_, Value<H::Leaf>>)) -> bool {
        let call = &self.calls[ticket.slot];
        let frame = &mut self.frames[call.frame];
        let Err(why) = frame.frame.bind(&frame.program.plan, call.node, out) else { return true };
        let message = why.message(frame.program.notation);
        let call = self.remove_call(ticket.slot);
        self.fail_node(call.frame, call.node, message);
        false
    }

    /// The routine of a current attempt, and its children's outcomes if it waited for any.
    pub fn take_routine(&mut self, ticket: Ticket) -> Option<(H::Routine, Option<Replies<H>>)> {
        let holdings = self.calls[ticket.slot].holdings.as_mut()?;
        Some((holdings.routine.take()?, holdings.replies.take()))
    }

    /// Takes what came of an attempt. False if it had been given up: its worker must then take no more work.
    #[inline(never)]
    pub fn complete(&mut self, ticket: Ticket, outcome: Outcome<H>) -> bool {
        if !self.is_current(ticket) {
            self.abandoned_attempt_returned(ticket, outcome);
            return false;
        }
        match outcome {
            Outcome::Returned { outputs, snapshot } => {
                self.record_call(ticket.slot, outputs, snapshot, false)
            }
            Outcome::Nothing => _ = self.remove_call(ticket.slot),
            Outcome::Failed(failure) => self.fail_attempt(ticket.slot, failure),
            Outcome::Interrupted(cause) => {
                self.remove_call(ticket.slot);
                self.abort(Status::Cancelled, cause);
            }
            Outcome::NeedsTask(routine) => {
                let call = &mut self.calls[ticket.slot];
                (call.holdings().routine, call.lane) = (Some(routine), Lane::Task);
                let keeps_its_turn = call.phase == Phase::Running(Worker::Task);
                self.make_ready(ticket.slot);
                self.ready[Lane::Task as usize].rotate_right(usize::from(keeps_its_turn));
            }
            Outcome::NeedsChildren(routine, request) => {
                self.calls[ticket.slot].holdings().routine = Some(routine);
                self.open_group(ticket, *request, None);
            }
            Outcome::NeedsResult(routine) => self.park_body(ticket.slot, routine),
        }
        true
    }

    #[inline(always)]
    pub(super) fn record_call(
        &mut self,
        slot: usize,
        outputs: Value<H::Leaf>,
        snapshot: Option<Value<H::Leaf>>,
        failed: bool,
    ) {
        let call = &self.calls[slot];
        if let Some(seat) = call.seat {
            self.seats.note_use(seat, self.journal.counter, snapshot);
        }
        if (call.holdings.is_some() || self.has_earlier_children) && !failed {
            return self.record_held_call(slot, outputs);
        }
        let call = self.remove_call(slot);
        let started_at = call.started_at.unwrap_or(self.now.epoch_ms);
        let origin = if failed { &[] } else { call.origin };
        self.record((call.frame, call.node), started_at, outputs, failed, origin, call.attempt);
    }

    #[cold]
    fn abandoned_attempt_returned(&mut self, ticket: Ticket, outcome: Outcome<H>) {
        if let Some(index) = self.abandoned.iter().position(|attempt| attempt.token == ticket.token)
            && let Some(seat) = self.abandoned.swap_remove(index).seat
        {
            self.vacate(seat, ticket.token);
        }
        if let Some(at) = self.last_grace().filter(|_| self.ending.is_some()) {
            self.set_alarm(at);
        }
        match outcome {
            Outcome::NeedsTask(routine) | Outcome::NeedsResult(routine) => {
                self.effects.push(Effect::Close(routine))
            }
            other => self.discard(other),
        }
    }

    /// Retries the call, or records its failure, or fails its frame.
    #[cold]
    pub(super) fn fail_attempt(&mut self, slot: usize, mut failure: Box<AttemptFailure<H>>) {
        let (policy, call) = (self.policy(slot), &self.calls[slot]);
        let (frame, node, attempt) = (call.frame, call.node, call.attempt);
        let may_retry = failure.is_retryable
            && policy.retry.allows(attempt)
            && !self.must_fail
            && self.may_repeat(self.ticket(slot));
        if may_retry && self.frames[frame].failure.is_none() {
            self.retry(slot, &failure);
        } else if self.frames[frame].step().is_some() && !may_retry && !self.must_fail {
            return self.record_failed_step(slot, failure);
        } else if policy.continues && !may_retry && !self.must_fail {
            // A node whose retries were cut short has not run out of them: a resume tries it again.
            self.record_call(slot, error_record(&failure.message), failure.snapshot.take(), true);
        } else {
            let tries = if attempt > 1 { format!(" after {attempt} attempts") } else { String::new() };
            let id = &self.frames[frame].program.plan.nodes[node].id;
            let what = if self.frames[frame].program.is_flow() { "the flow" } else { "node" };
            let message = format!("{what} `{id}` failed{tries}: {}{}", failure.message, failure.place);
            self.remove_call(slot);
            self.note_failure(frame, node, attempt);
            self.fail_frame(frame, Failure { message, node: Some(node), cause: failure.cause.take() });
        }
        self.effects.push(Effect::Discard(failure));
    }

    fn retry(&mut self, slot: usize, failure: &AttemptFailure<H>) {
        self.end_attempt(slot);
        if !self.replays.fatal_failures.is_empty() {
            self.withhold_failures(&format!("{}/", self.execution_key(self.ticket(slot))));
        }
        let token = self.new_token();
        let call = &mut self.calls[slot];
        let failures = call.attempt;
        (call.token, call.attempt, call.due, call.origin) = (token, failures + 1, None, &[]);
        if let Action::Call(executor) = self.frames[call.frame].program.behaviors[call.node].action {
            call.lane = self.seats.lane_of(executor);
        }
        self.journal.may_recall = true;
        let delay = self.back_off(slot, self.policy(slot).retry, failures, failure);
        if delay.is_zero() {
            self.make_ready(slot);
        } else {
            self.set_phase(slot, Phase::Delayed);
            self.set_due(slot, self.now.steady + delay);
        }
    }

    /// Announces a retry, and says how long to wait for it.
    pub(super) fn back_off(
        &mut self,
        slot: usize,
        retry: Retry,
        failures: u32,
        failure: &AttemptFailure<H>,
    ) -> Duration {
        let jitter = fingerprint(&self.new_token().to_le_bytes(), self.jitter_seed);
        let delay = retry.delay(failures, failure.retry_after, jitter);
        self.announce_retry(slot, &failure.message, delay.as_millis() as i64, Audience::All);
        delay
    }
}

pub(super) fn error_record<L: Leaf>(message: &str) -> Value<L> {
    Value::map(vec![
        (Value::key(b"_error"), Value::bool(true)),
        (Value::key(b"_error_message"), Value::text(message.as_bytes())),
    ])
}
