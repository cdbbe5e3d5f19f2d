//! A flow's call, from when its body asks for it until its frame is closed.

use std::collections::btree_map::Entry;
use std::time::Duration;

use super::script::{CallName, Recorded};
use super::{Body, Flow};
use crate::frame::Frame;
use crate::journal::{Fact, FlowFact};
use crate::run::children::Child;
use crate::run::reuse::Decision;
use crate::run::{Action, Host, Machine, Role, RunFrame, Ticket};
use crate::value::Value;

/// A call that a body asks for.
pub struct StepRequest<H: Host> {
    /// It has one node, whose id is the step's name.
    pub program: H::Program,
    /// A mapping, by the names of the step's parameters.
    pub arguments: Value<H::Leaf>,
    /// Tells the copies of a step with other options apart, for reuse. Zero for the step itself.
    pub variant: u64,
}

impl<H: Host> StepRequest<H> {
    pub(super) fn name(&self) -> &str {
        &self.program.plan.nodes[0].id
    }
}

/// What makes a child frame that of a flow's call.
#[derive(Clone, Copy)]
pub struct StepSite {
    /// The flow's own frame, whose ledger gets the record.
    pub frame: usize,
    pub name: CallName,
    /// That of the call which stands for it in a run that is reused.
    pub earlier_index: u32,
    /// The call's id, until it has its record.
    pub(super) id: Option<usize>,
}

pub(super) struct OpenCall<H: Host> {
    /// Its index is final once the journal has the call.
    pub name: CallName,
    /// Its place among the calls that the body has asked for.
    pub order: u64,
    /// The record counter when it was first journaled. `None` while a replay has not found it in the journal.
    pub asked_at: Option<u64>,
    pub is_cancelled: bool,
    pub state: State<H>,
    /// With its key in [`Flow::offered`].
    pub offer: Option<(u64, Offer)>,
}

#[derive(Clone, Copy)]
pub(super) enum Offer {
    /// A record of this run, which an upgrade set aside.
    Spare(Recorded),
    /// A record of the run that is reused, by its place among the saved ones.
    Earlier(usize),
    /// The call is made, but its result comes in the order of the recording.
    Turn,
}

pub(super) enum State<H: Host> {
    /// A replay is under way.
    Held(StepRequest<H>),
    /// `ticket` is that of its first attempt, if it has an executor.
    Started { frame: usize, ticket: Option<Ticket> },
    /// It has its record, or will never get one.
    Over,
}

impl<H: Host> Machine<H> {
    /// Takes a call that a body asks for, if it [`Self::takes_calls`]. Returns its id, which another call may get once the result has
    /// been handed over or the call has been cancelled.
    #[inline]
    pub fn ask(&mut self, body: Body, request: StepRequest<H>) -> usize {
        let node = self.node_of_step(body.group, request.name());
        let flow = self.flow(body.group);
        flow.asked += 1;
        let (name, order, state) = (CallName { node, index: 0 }, flow.asked, State::Held(request));
        let id = flow.open.insert(OpenCall {
            name,
            order,
            asked_at: None,
            is_cancelled: false,
            state,
            offer: None,
        });
        if flow.script.is_some() {
            self.match_ask(body.group, id);
        } else {
            self.journal_ask(body.group, id);
        }
        if !self.replays.is_holding || self.may_open_now(body.group, id) {
            self.launch(body.group, id);
        }
        id
    }

    /// The body no longer waits for this call. Nothing is journaled, since a replay cancels it again.
    pub fn cancel_ask(&mut self, body: Body, id: usize) {
        let Some(call) = self.flow(body.group).open.get_mut(id) else { return };
        call.is_cancelled = true;
        let State::Started { frame, ticket } = call.state else { return };
        let flow = self.flow(body.group);
        flow.open.remove(id).offer.and_then(|(number, _)| flow.offered.remove(&number));
        self.frames[frame].step_mut().into_iter().for_each(|step| step.id = None);
        // A retry has another ticket, but the same slot.
        let slot =
            ticket.map(|ticket| ticket.slot).or_else(|| self.calls_where(|call| call.frame == frame).pop());
        if let Some(slot) = slot.filter(|&slot| self.calls.get(slot).is_some_and(|call| call.frame == frame))
        {
            self.abandon(slot, Duration::ZERO);
            self.remove_call(slot);
        }
        self.mark_changed(frame);
    }

    #[inline]
    pub(super) fn node_of_step(&mut self, group: usize, name: &str) -> usize {
        let Flow { nodes, frame, .. } =
            &mut **self.groups[group].flow.as_mut().expect("the group is a flow's");
        nodes.get(name).copied().unwrap_or_else(|| {
            let frame = &mut self.frames[*frame];
            *nodes.entry(name.into()).or_insert(frame.frame.node_of_step(&frame.program.plan, name))
        })
    }

    /// Gives a call its index and journals it, unless that would exceed a limit. The run then fails.
    #[inline]
    pub(super) fn journal_ask(&mut self, group: usize, id: usize) {
        let outermost = self.flow(group).outermost;
        if self.must_fail || !self.count_step(group) || (outermost != group && !self.count_step(outermost)) {
            return;
        }
        let flow = self.groups[group].flow.as_mut().expect("the group is a flow's");
        let (frame, call) = (&mut self.frames[flow.frame], &mut flow.open[id]);
        let State::Held(request) = &call.state else { return };
        let spare = flow.spares.take_call(call.name.node, &request.arguments, &self.journal.shelf);
        call.name.index = spare.map_or_else(
            || frame.frame.new_call(&frame.program.plan, call.name.node),
            |spare| spare.name.index,
        );
        call.asked_at = Some(spare.map_or(self.journal.counter, |spare| spare.number));
        let (step, index, variant) = (request.name(), call.name.index, request.variant);
        let fact = FlowFact::Call { step, index, variant, arguments: &request.arguments };
        self.journal.note(&Fact::Flow(fact), frame.key());
    }

    #[inline(always)]
    fn count_step(&mut self, group: usize) -> bool {
        let flow = self.flow(group);
        let is_within_limit = flow.steps < flow.max_steps;
        flow.steps += 1;
        if !is_within_limit {
            self.fail_at_limit(group);
        }
        is_within_limit
    }

    #[cold]
    fn fail_at_limit(&mut self, group: usize) {
        let (limit, name) = (self.flow(group).max_steps, self.name_of_flow(group));
        self.fail_everything(&format!(
            "{name} has reached its limit of {limit} steps. Make its loop end, or raise the limit with \
             `@flow(max_steps=...)` and resume the run"
        ));
    }

    /// Whether a call may start although others are held: it only opens another flow, which has to replay too.
    pub(super) fn may_open_now(&mut self, group: usize, id: usize) -> bool {
        let flow = self.flow(group);
        flow.script.is_none()
            && matches!(&flow.open[id].state, State::Held(request) if request.program.behaviors[0].role == Role::Opener)
    }

    /// Starts a call that is held, unless an earlier record answers it.
    #[inline]
    pub(super) fn launch(&mut self, group: usize, id: usize) {
        let flow = self.groups[group].flow.as_mut().expect("the group is a flow's");
        let call = &mut flow.open[id];
        if self.frames[flow.frame].failure.is_some() || flow.has_ended {
            return;
        }
        if let Some(record) = flow.spares.take_record(call.name) {
            let request = std::mem::replace(&mut call.state, State::Over);
            self.discard(request);
            return self.offer(group, id, record.number, Offer::Spare(record));
        }
        let (frame, variant) = self.open_step(group, id);
        match if self.reuse.is_some() { self.decide_on_call(frame, variant) } else { Decision::Start } {
            Decision::Start => self.start_step(group, id, frame),
            Decision::StartInTurn(number) => {
                self.offer(group, id, number, Offer::Turn);
                self.start_step(group, id, frame);
            }
            Decision::Offer(number, position) => {
                self.keep_open(group, id, frame);
                self.offer(group, id, number, Offer::Earlier(position));
            }
            Decision::Wait => {
                let ticket = self.keep_open(group, id, frame);
                self.note_unanswered(ticket);
            }
            Decision::Halted => {}
        }
    }

    fn offer(&mut self, group: usize, id: usize, number: u64, offer: Offer) {
        let flow = self.flow(group);
        // An earlier call may lend its place to one call, and answer another.
        if let Entry::Vacant(place) = flow.offered.entry(number) {
            flow.open[*place.insert(id)].offer = Some((number, offer));
        } else if !matches!(offer, Offer::Turn) {
            return self.offer(group, id, number + 1, offer);
        }
        self.wake_body(group);
    }

    /// Gives the frame a call that does nothing, since it would be closed without one.
    fn keep_open(&mut self, group: usize, id: usize, frame: usize) -> Ticket {
        let ticket = self.add_idle_call(frame, 0);
        self.flow(group).open[id].state = State::Started { frame, ticket: Some(ticket) };
        ticket
    }

    /// Makes the frame of a call that is held. Returns its index, and the call's variant.
    #[inline]
    fn open_step(&mut self, group: usize, id: usize) -> (usize, u64) {
        self.groups[group].open += 1;
        let flow = self.groups[group].flow.as_mut().expect("the group is a flow's");
        let (unused, call) = (flow.unused_frame.take(), &mut flow.open[id]);
        let index = unused.unwrap_or_else(|| self.frames.vacant_key());
        let State::Held(StepRequest { program, arguments, variant }) =
            std::mem::replace(&mut call.state, State::Started { frame: index, ticket: None })
        else {
            unreachable!("only a call that is held is started")
        };
        let step = StepSite { frame: flow.frame, name: call.name, earlier_index: 0, id: Some(id) };
        let opened_at = call.asked_at.unwrap_or(self.journal.counter);
        if unused.is_some() {
            self.frames[index].program = program;
        } else {
            self.add_step_frame(group, program);
        }
        let frame = &mut self.frames[index];
        frame.frame.ledger.input = arguments;
        if let Some(child) = &mut frame.child {
            (child.opened_at, child.step) = (opened_at, Some(step));
        }
        (index, variant)
    }

    /// Adds a frame that suits any of the flow's calls.
    #[inline(never)]
    fn add_step_frame(&mut self, group: usize, program: H::Program) {
        let mut frame = Frame::new(&program.plan, Value::Null, program.retention, self.journal.shelf.clone());
        frame.next_ready(&program.plan); // its node is started here, and not by its schedule
        let above = self.flow(group).frame;
        let above = &self.frames[above];
        let child = Some(Child {
            key: above.key().to_owned(),
            group,
            item: 0,
            fingerprint: above.child.as_ref().map_or(0, |child| child.fingerprint),
            opened_at: 0,
            replaces_another: above.child.as_ref().is_some_and(|child| child.replaces_another),
            step: None,
        });
        self.frames.insert(RunFrame { program, frame, calls: 0, failure: None, shortfall: None, child });
    }

    #[inline]
    pub(super) fn start_step(&mut self, group: usize, id: usize, frame: usize) {
        if let Action::Call(executor) = self.frames[frame].program.behaviors[0].action {
            let ticket = Some(self.queue_call(frame, 0, executor));
            self.flow(group).open[id].state = State::Started { frame, ticket };
        } else {
            self.run_builtin(frame, 0);
        }
    }

    /// Closes the frame of a call that is over. The flow's unused frame comes here too if the run fails.
    #[inline]
    pub(in crate::run) fn close_step(&mut self, index: usize) {
        let Some(Child { group, step: Some(step), .. }) = self.frames[index].child else { return };
        if self.flow(group).unused_frame.take_if(|unused| *unused == index).is_some() {
            return self.remove_frame(index);
        }
        let has_failed = self.frames[index].failure.is_some();
        if has_failed {
            self.record_failure_of_frame(index);
        }
        let frame = &mut self.frames[index];
        let id = frame.step().and_then(|step| step.id);
        if let Some(shortfall) = frame.shortfall.take() {
            shortfall.join(&mut self.frames[step.frame].shortfall);
        }
        self.groups[group].open -= 1;
        let flow = self.flow(group);
        id.into_iter().for_each(|id| flow.open[id].state = State::Over);
        if has_failed || flow.unused_frame.is_some() {
            self.remove_frame(index);
        } else {
            flow.unused_frame = Some(index);
        }
        if self.flow(group).fatal_failures.is_some() {
            self.wake_body(group);
        }
    }
}
