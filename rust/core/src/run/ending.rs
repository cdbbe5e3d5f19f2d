//! How frames fail, and how a run ends.

use std::collections::VecDeque;
use std::time::Duration;

use super::calls::{Call, LONG_GRACE, Phase};
use super::machine::ROOT;
use super::{AttemptFailure, Effect, Host, Machine, Moment};
use crate::journal::{Fact, FlowFact};

/// How long the end of a run waits for a blocking call, which in a tight loop is about to return.
const SHORT_GRACE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
pub enum Status {
    Success,
    Partial,
    Paused,
    Error,
    Timeout,
    Cancelled,
}

pub enum Cause<H: Host> {
    /// The executor's own exception.
    Raised(H::Cause),
    /// One whose text was written for others to read, with that text.
    Told(H::Cause, String),
    TimedOut(String),
}

pub struct Failure<H: Host> {
    pub message: String,
    pub node: Option<usize>,
    pub cause: Option<Cause<H>>,
}

impl<H: Host> Failure<H> {
    /// One that is no node's fault.
    pub(super) fn from_outside(message: String) -> Box<Self> {
        Box::new(Failure { message, node: None, cause: None })
    }
}

pub struct Ending<H: Host> {
    pub status: Status,
    pub failure: Option<Box<Failure<H>>>,
    pub finished_at: i64,
    /// When a `Paused` run's first wait is over.
    pub wakes_at: Option<i64>,
}

impl<H: Host> Machine<H> {
    /// A patient stop waits a little for stateful executors to return, so that they can be reset.
    pub fn cancel(&mut self, reason: String, is_patient: bool) {
        self.stop(Status::Cancelled, Some(Failure::from_outside(reason)), is_patient);
    }

    /// Nothing new starts, and when the calls under way have their records, the run ends as `Cancelled`.
    pub fn wind_down(&mut self, reason: &str) {
        if self.ending.is_none() && self.frames[ROOT].failure.is_none() {
            self.is_winding_down = true;
            self.fail_everything(reason);
        }
    }

    /// Stops the run, and has its caller raise this.
    pub fn abort(&mut self, status: Status, cause: H::Cause) {
        if self.raised.is_none() {
            self.raised = Some(cause);
        } else {
            self.discard(cause);
        }
        self.stop(status, Some(Failure::from_outside("the run was interrupted".to_owned())), false);
    }

    /// Makes a run that has ended an `Error` after all.
    pub fn overrule(&mut self, message: String) {
        let failure = Some(Failure::from_outside(message));
        let earlier = self.ending.replace(Ending {
            status: Status::Error,
            failure,
            finished_at: self.now.epoch_ms,
            wakes_at: None,
        });
        self.discard(earlier);
        self.close_pauses(Status::Error);
    }

    #[cold]
    pub(super) fn fail_node(&mut self, frame: usize, node: usize, message: String) {
        self.note_failure(frame, node, 0);
        self.fail_frame(frame, Failure { message, node: Some(node), cause: None });
    }

    /// Journals a node's failure that gets no record, unless the whole run is being stopped.
    #[cold]
    pub(super) fn note_failure(&mut self, frame: usize, node: usize, attempts: u32) {
        // A flow's step has a record of its failure.
        if !self.must_fail && self.frames[frame].step().is_none() {
            self.journal.note(&Fact::Failure { attempts }, &self.frames[frame].execution_key(node));
        }
    }

    /// The id of the node that ended the run; in a flow, that of the step whose failure the flow let through.
    pub fn failed_node(&mut self) -> Option<&str> {
        let node = self.ending.as_ref()?.failure.as_ref()?.node?;
        let (root, counter) = (&self.frames[ROOT], self.journal.counter);
        let mut facts = self.journal.log.iter_mut().flat_map(|log| log.flow_facts(""));
        let fatal = facts.find_map(|fact| match fact {
            (at, FlowFact::Withheld(number)) if at == counter => Some(number),
            _ => None,
        });
        let ids = || root.frame.ids(&root.program.plan);
        let has = |step, number| root.frame.ledger.entries(step, 0).any(|entry| entry.stamp.number == number);
        let step = fatal.and_then(|number| (0..ids().count()).find(|&step| has(step, number)));
        ids().nth(step.unwrap_or(node))
    }

    /// Nothing new starts in the frame, and it ends when the calls under way have.
    #[cold]
    pub(super) fn fail_frame(&mut self, index: usize, failure: Failure<H>) {
        if self.frames[index].failure.is_some() {
            return self.discard(failure);
        }
        self.frames[index].failure = Some(Box::new(failure));
        self.fail_frames(&[index], "");
    }

    /// Likewise, for a reason outside them, unless they have failed already. `frames` is in ascending order.
    pub(super) fn fail_frames(&mut self, frames: &[usize], message: &str) {
        for &index in frames {
            self.frames[index].failure.get_or_insert_with(|| Failure::from_outside(message.to_owned()));
            self.mark_changed(index);
        }
        if frames.iter().any(|&index| self.frames[index].calls > 0) {
            let has_begun = |call: &Call<H>| {
                matches!(
                    call.phase,
                    Phase::Running(_) | Phase::Parked | Phase::Awaiting | Phase::Calling | Phase::Asleep
                ) || call.holdings.as_ref().is_some_and(|holdings| holdings.routine.is_some())
            };
            for slot in self.calls_where(|call| !has_begun(call) && frames.binary_search(&call.frame).is_ok())
            {
                self.remove_call(slot);
            }
        }
    }

    /// Fails every frame, beyond the reach of error handling.
    pub(super) fn fail_everything(&mut self, message: &str) {
        if !std::mem::replace(&mut self.must_fail, true) {
            self.fail_frames(&self.frames.iter().map(|(index, _)| index).collect::<Vec<_>>(), message);
        }
    }

    /// Ends the run now. What calls under way still return is dropped.
    pub(super) fn stop(&mut self, status: Status, failure: Option<Box<Failure<H>>>, is_patient: bool) {
        if self.ending.is_some() {
            return self.discard(failure);
        }
        let wakes_at = if status == Status::Paused { self.wakes_at() } else { None };
        self.ending = Some(Ending { status, failure, finished_at: self.now.epoch_ms, wakes_at });
        self.close_pauses(status);
        if status == Status::Error {
            self.withhold_failures("");
        }
        if !self.calls.is_empty() {
            self.drop_all_calls(is_patient);
        }
        self.changed_frames.clear();
        self.ready.iter_mut().for_each(VecDeque::clear);
        if let Some(at) = self.abandoned.iter().map(|attempt| attempt.grace).min() {
            self.set_alarm(at);
        }
    }

    fn drop_all_calls(&mut self, is_patient: bool) {
        for slot in self.calls_where(|_| true) {
            let is_stateful = self.calls[slot].seat.is_some();
            self.abandon(slot, if is_patient && is_stateful { LONG_GRACE } else { SHORT_GRACE });
        }
        for slot in self.calls_where(|_| true) {
            if self.calls.contains(slot) {
                self.remove_call(slot);
            }
        }
    }

    /// If nothing will happen by itself any more: ends what is left, from the innermost frame out.
    pub(super) fn end_if_quiet(&mut self) {
        if self.ending.is_none()
            && self.changed_frames.is_empty()
            && !self.unblock()
            && !(self.reuse.is_some() && self.hurry_backtest())
            && !self.waits_for_timer()
        {
            self.conclude();
        }
        if self.ending.is_some() && !self.is_done && self.last_grace().is_none() {
            self.is_done = true;
            self.effects.push(Effect::Done);
        }
    }

    /// The time until which the end waits for abandoned attempts, if that is still to come.
    pub(super) fn last_grace(&self) -> Option<Moment> {
        self.abandoned.iter().map(|attempt| attempt.grace).max().filter(|&grace| grace > self.now.steady)
    }

    /// Ends waits that nothing else would end. False if there were none.
    fn unblock(&mut self) -> bool {
        if self.calls.is_empty() || self.frames[ROOT].failure.is_some() {
            return false;
        }
        if self.release_calls(None) || self.close_failed_children() || self.fail_as_recorded() {
            return true;
        }
        let queued = self.calls.iter().find(|(_, call)| call.phase == Phase::Queued);
        let has_pauses = || self.calls.iter().any(|(_, call)| call.phase == Phase::Paused);
        let Some((slot, _)) = queued.filter(|_| !has_pauses()) else { return false };
        let message = "its executor holds state, and is in a call that waits for this one. Register a second \
                       instance for the subgraph, or mark the executor `shareable`";
        self.fail_attempt(slot, AttemptFailure::new(message.to_owned(), false));
        true
    }

    fn conclude(&mut self) {
        let root = &mut self.frames[ROOT];
        if let Some(failure) = root.failure.take() {
            self.stop(
                if self.is_winding_down { Status::Cancelled } else { Status::Error },
                Some(failure),
                false,
            );
        } else if !root.frame.is_finished() {
            self.stop(Status::Paused, None, false);
        } else if let Some(message) = root
            .frame
            .shortfall(&root.program.plan, root.program.notation)
            .or_else(|| root.shortfall.as_ref().map(|beneath| beneath.message()))
        {
            self.stop(Status::Partial, Some(Failure::from_outside(message)), false);
        } else {
            self.stop(Status::Success, None, false);
        }
    }
}
