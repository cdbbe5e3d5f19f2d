//! Records a flow's calls, and hands their results to the body one at a time.

use super::calls::{Offer, State};
use super::script::Recorded;
use super::{Body, Flow};
use crate::journal::{Fact, FlowFact};
use crate::ledger::Stamp;
use crate::route::{Mark, Route};
use crate::run::attempts::error_record;
use crate::run::{AttemptFailure, Cause, EventKind, Host, Machine};
use crate::value::{Kind, Leaf, Map, Value, merged};

/// The classes of the exception that a timeout stands for.
const TIMEOUT: &str = "builtins:TimeoutError builtins:OSError builtins:Exception builtins:BaseException";

/// What came of a call.
pub struct Handed<H: Host> {
    pub id: usize,
    /// What the step returned, or the outputs of its failure's record.
    pub value: Value<H::Leaf>,
    pub has_failed: bool,
    /// Of its record.
    pub number: u64,
    pub started_at: i64,
    pub finished_at: i64,
    /// Only a failure that has just happened has its exception and its place in the user's code.
    pub failure: Option<Box<AttemptFailure<H>>>,
}

impl<H: Host> Handed<H> {
    fn new(id: usize, value: Value<H::Leaf>, has_failed: bool, stamp: Stamp) -> Self {
        let Stamp { number, started_at, finished_at } = stamp;
        Handed { id, value, has_failed, number, started_at, finished_at, failure: None }
    }
}

pub fn result_key<L: Leaf>() -> Value<L> {
    Value::key(b"result")
}

/// What a function returned as a record's outputs, with the mark by which [`returned`] gets it back.
#[inline(always)]
pub fn as_outputs<L: Leaf>(value: Value<L>, result_key: &Value<L>) -> (Value<L>, Option<Mark>) {
    let form = match &value {
        Value::Null => return (Value::map(Vec::new()), Some(Mark::NOTHING)),
        Value::Noted(noted) if noted.kind == Kind::Object => &noted.form,
        other => other,
    };
    if matches!(form, Value::Map(map) if map.entries().iter().all(|(key, _)| matches!(key, Value::Text(_)))) {
        return (value, None);
    }
    (Map::of(std::iter::once((result_key.clone(), value))), Some(Mark::WRAPPED))
}

/// The inverse of [`as_outputs`], given the record's route.
pub fn returned<L: Leaf>(outputs: Value<L>, route: &[Mark]) -> Value<L> {
    match outputs.entries() {
        _ if route.contains(&Mark::NOTHING) => Value::Null,
        [(_, value)] if route.contains(&Mark::WRAPPED) => value.clone(),
        _ => outputs,
    }
}

impl<H: Host> Flow<H> {
    /// The first result that need not wait for its turn.
    #[inline]
    fn next_result(&mut self) -> Option<Handed<H>> {
        if self.offered.is_empty() {
            return self.results.pop_front();
        }
        let first = self.offered.values().next().copied();
        let is_due = |result: &Handed<H>| self.open[result.id].offer.is_none() || Some(result.id) == first;
        let result = self.results.remove(self.results.iter().position(is_due)?)?;
        self.open[result.id].offer.and_then(|(number, _)| self.offered.remove(&number));
        Some(result)
    }

    /// The id of the next call that an earlier record answers, unless one whose turn comes first is under way.
    fn next_offer(&mut self) -> Option<usize> {
        let first = self.offered.first_entry()?;
        (!matches!(self.open[*first.get()].offer, Some((_, Offer::Turn)))).then(|| first.remove())
    }
}

impl<H: Host> Machine<H> {
    /// The next result for a body that is idle. If there is none, the body is woken when there is. Its ticket
    /// may be stale.
    #[inline]
    pub fn take_result(&mut self, body: Body) -> Option<Handed<H>> {
        let group = body.group;
        self.queue_ready_nodes();
        while !self.is_stopped(body) {
            let flow = self.flow(group);
            let result = if flow.script.is_some() {
                self.replay_result(group)
            } else if let Some(result) = flow.next_result() {
                Some(result)
            } else if let Some(id) = flow.next_offer() {
                self.take_offer(group, id)
            } else if self.replays.is_holding && self.release_calls(Some(body.ticket.slot)) {
                None
            } else {
                break;
            };
            match result {
                Some(result) if self.flow(group).open.remove(result.id).is_cancelled => self.discard(result),
                Some(result) => return Some(result),
                None => {}
            }
        }
        if self.is_current(body.ticket) {
            self.flow(group).is_idle = true;
        }
        None
    }

    /// Answers a call with the earlier record that was found for it.
    fn take_offer(&mut self, group: usize, id: usize) -> Option<Handed<H>> {
        let flow = self.flow(group);
        let frame = flow.frame;
        match (&flow.open[id].state, flow.open[id].offer) {
            (_, Some((_, Offer::Spare(record)))) => {
                self.journal.note(&Fact::Flow(FlowFact::HandedBack(record.number)), self.frames[frame].key());
                return self.read_result(frame, id, record);
            }
            (&State::Started { frame, ticket: Some(placeholder) }, Some((_, Offer::Earlier(position)))) => {
                let is_alone = flow.open.len() == flow.offered.len() + 1;
                flow.open[id].offer = None;
                self.remove_call(placeholder.slot);
                if !self.take_over_call(frame, position, is_alone) {
                    self.start_step(group, id, frame);
                }
            }
            _ => {}
        }
        None
    }

    /// The result in a record that the flow's ledger has.
    pub(super) fn read_result(&self, frame: usize, id: usize, record: Recorded) -> Option<Handed<H>> {
        let ledger = &self.frames[frame].frame.ledger;
        let entry = ledger.entries(record.name.node, record.position).next()?;
        let value = returned(entry.outputs.value(&ledger.shelf).unwrap_or(Value::Null), &entry.route);
        Some(Handed::new(id, value, entry.route.contains(&Mark::FAILED), entry.stamp))
    }

    /// Writes the record of the call in this frame. `value` is what the step returned.
    #[inline(never)]
    pub(in crate::run) fn record_step(
        &mut self,
        index: usize,
        stamp: Stamp,
        value: Value<H::Leaf>,
        (has_failed, origin): (bool, &[Mark]),
        attempt: u32,
    ) {
        let Some(child) = &mut self.frames[index].child else { return };
        let (group, Some(step)) = (child.group, &mut child.step) else { return };
        let (flow_frame, name, id) = (step.frame, step.name, step.id.take());
        let (outputs, form) = as_outputs(value.clone(), &self.flow(group).result_key);
        let mut route =
            Route::from_buf_and_len([Mark::ASIDE, Mark::call(name.index), Mark::FAILED, Mark::FAILED], 2);
        if has_failed {
            route.push(Mark::FAILED);
        }
        form.into_iter().for_each(|mark| route.push(mark));
        origin.iter().filter(|mark| mark.is_about_origin()).for_each(|&mark| route.push(mark));
        if attempt > 1 {
            route.push(Mark::attempts(attempt));
        }
        let frame = &mut self.frames[flow_frame];
        frame.frame.write_call(&frame.program.plan, name.node, stamp, route, outputs);
        let frame = &self.frames[flow_frame];
        if (frame.child.is_some() || self.journal.is_stored())
            && let Some(entry) = frame.frame.ledger.history(name.node).latest_entry()
        {
            let node = &self.frames[index].program.plan.nodes[0].id;
            self.journal.note(&Fact::Record { node, entry: &entry }, frame.key());
        }
        self.journal.counter += 1;
        self.announce(EventKind::Finished, index, 0, attempt, None);
        self.mark_changed(index);
        if let Some(id) = id {
            let flow = self.flow(group);
            flow.open[id].state = State::Over;
            flow.results.push_back(Handed::new(id, value, has_failed, stamp));
            self.wake_body(group);
        }
    }

    /// Records that the call in this slot has failed for good. Its flow gets the failure.
    #[cold]
    pub(in crate::run) fn record_failed_step(&mut self, slot: usize, mut failure: Box<AttemptFailure<H>>) {
        let (frame, outputs) = (self.calls[slot].frame, failure_record(&failure));
        let group = self.frames[frame].child.as_ref().map(|child| child.group);
        self.record_call(slot, outputs, failure.snapshot.take(), true);
        match group.and_then(|group| self.flow(group).results.back_mut()) {
            Some(result) => result.failure = Some(failure),
            None => self.discard(failure),
        }
    }

    /// For a call whose frame has failed before it came to an executor, as a `sleep` for no number does.
    #[cold]
    pub(super) fn record_failure_of_frame(&mut self, index: usize) {
        let frame = &self.frames[index];
        let is_unrecorded = frame.step().is_some_and(|step| step.id.is_some()) && !self.must_fail;
        if let Some(failure) =
            frame.failure.as_ref().filter(|failure| is_unrecorded && failure.node.is_some())
        {
            let outputs = error_record(&failure.message);
            self.record((index, 0), self.now.epoch_ms, outputs, true, &[], 1);
        }
    }
}

/// An error record that also names the exception's classes, for `StepFailed.matches`.
fn failure_record<H: Host>(failure: &AttemptFailure<H>) -> Value<H::Leaf> {
    let classes = if matches!(failure.cause, Some(Cause::TimedOut(_))) { TIMEOUT } else { &failure.classes };
    let entry = (Value::key(b"_error_classes"), Value::text(classes.as_bytes()));
    merged(error_record(&failure.message).entries().iter().chain([&entry]))
}
