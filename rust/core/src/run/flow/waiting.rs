//! How a body waits for a result.
//!
//! An async body is a routine: it is parked when it is idle, and made ready when a result comes. A blocking body
//! stays on its thread, which asks for [`Machine::turn_of_thread`] until it has a result. Either may make a call
//! itself that nothing else would have to wait for, which spares it the way through the queues.

use super::calls::State;
use super::{Body, Handed};
use crate::run::calls::Phase;
use crate::run::{Effect, Host, Lane, Machine, Next, Role, Ticket, Worker};

/// What the thread of a blocking body is to do next.
pub enum Turn<H: Host> {
    /// Go back to the body with this. `None` says that its flow has drained.
    Return(Option<Handed<H>>),
    /// [`Next::Start`], [`Next::Continue`] or [`Next::Commit`], as for any worker.
    Work(Next),
    /// Sleep until [`Effect::WakeBody`], and then call [`Machine::thread_wakes`].
    Sleep,
    /// Ask again with a waker.
    NeedsWaker,
    /// Unwind the body, which has been given up.
    Stop,
}

impl<H: Host> Machine<H> {
    /// The worker that a current attempt runs on.
    pub fn worker_of(&self, ticket: Ticket) -> Option<Worker> {
        if let Phase::Running(worker) = self.calls[ticket.slot].phase { Some(worker) } else { None }
    }

    /// `own` is the call that the body waits for, if that is the only one. `waker` ends the thread's sleep.
    /// The body's ticket may be stale.
    #[inline]
    pub fn turn_of_thread(
        &mut self,
        body: Body,
        worker: Worker,
        own: Option<usize>,
        waker: Option<&H::Task>,
    ) -> Turn<H>
    where
        H::Task: Clone,
    {
        let slot = body.ticket.slot;
        let is_draining = self.is_current(body.ticket) && self.flow(body.group).fatal_failures.is_some();
        let result = if is_draining { None } else { self.take_result(body) };
        let is_drained = is_draining && self.is_drained(body);
        if !self.is_current(body.ticket) {
            return Turn::Stop;
        }
        if result.is_some() || is_drained {
            self.set_phase(slot, Phase::Running(worker));
            return Turn::Return(result);
        }
        if self.journal.is_behind() {
            self.set_phase(slot, Phase::Calling);
            return Turn::Work(Next::Commit);
        }
        self.set_phase(slot, Phase::Asleep);
        if let Some(next) = own.and_then(|id| self.take_own_call(body, id, worker)) {
            return Turn::Work(next);
        }
        let Some(waker) = waker else {
            self.set_phase(slot, Phase::Calling);
            return Turn::NeedsWaker;
        };
        self.calls[slot].holdings().task = Some(waker.clone());
        self.thread_sleeps();
        Turn::Sleep
    }

    /// The thread of a blocking body has slept, and is a worker again. The body's ticket may be stale.
    pub fn thread_wakes(&mut self, body: Body) -> Option<H::Task> {
        self.thread_rejoins();
        self.is_current(body.ticket).then(|| self.calls[body.ticket.slot].holdings().task.take())?
    }

    /// The body was given up while its thread waited for a result, so the thread takes no more work.
    pub fn lose_thread(&mut self, worker: Worker) {
        self.lose_worker(worker);
    }

    /// Starts the call with this id on the body's own worker, if that suits it and it has no timeout. If the
    /// call has opened another flow, this starts that flow's body.
    #[inline]
    pub fn take_own_call(&mut self, body: Body, id: usize, worker: Worker) -> Option<Next> {
        let State::Started { frame, ticket: Some(own) } = self.flow(body.group).open.get(id)?.state else {
            return None;
        };
        let behavior = &self.frames[frame].program.behaviors[0];
        if behavior.policy.timeout.is_some() || self.is_stream_full() || self.journal.is_behind() {
            return None;
        }
        let opens_flow = behavior.role == Role::Opener;
        for lane in [worker.lane(), Lane::Any] {
            let Some(&ticket) = self.ready[lane as usize].back() else { continue };
            let is_beneath = |machine: &Self| {
                let child = machine.frames[machine.calls[ticket.slot].frame].child.as_ref();
                opens_flow && child.is_some_and(|child| machine.groups[child.group].parent.slot == own.slot)
            };
            if self.is_current(ticket) && (ticket.slot == own.slot || is_beneath(self)) {
                self.take_last_ready(lane);
                return self.take_seat(ticket).then(|| self.begin(ticket, worker));
            }
        }
        None
    }

    /// Whether the body waits for no other call than the one that it has just asked for.
    #[inline]
    pub fn has_one_call(&mut self, body: Body) -> bool {
        self.is_current(body.ticket) && self.flow(body.group).open.len() == 1
    }

    /// An async body has left its worker.
    pub(in crate::run) fn park_body(&mut self, slot: usize, routine: H::Routine) {
        let holdings = self.calls[slot].holdings();
        holdings.routine = Some(routine);
        let group = holdings.flow;
        if group.is_some_and(|group| self.flow(group).is_idle) {
            self.set_phase(slot, Phase::Parked);
        } else {
            self.make_body_ready(slot);
        }
    }

    #[inline]
    pub(super) fn wake_body(&mut self, group: usize) {
        self.flow(group).is_idle = false;
        let slot = self.groups[group].parent.slot;
        match self.calls[slot].phase {
            Phase::Parked => self.make_body_ready(slot),
            Phase::Asleep => {
                self.set_phase(slot, Phase::Calling);
                self.effects.extend(self.calls[slot].holdings().task.take().map(Effect::WakeBody));
            }
            _ => {}
        }
    }

    /// It goes first, so that the calls which a result leads to share that result's commit.
    fn make_body_ready(&mut self, slot: usize) {
        self.set_phase(slot, Phase::Ready);
        let ticket = self.ticket(slot);
        self.ready[Lane::Any as usize].push_front(ticket);
    }

    /// An async body that is ready. It acts on nothing outside the run, and so need not wait for a commit.
    #[inline(never)]
    pub(in crate::run) fn take_ready_body(&mut self) -> Option<Ticket> {
        let ticket = *self.ready[Lane::Any as usize].front().filter(|&&ticket| self.is_current(ticket))?;
        self.calls[ticket.slot].holdings.as_ref()?.flow?;
        self.ready[Lane::Any as usize].pop_front()
    }

    /// Whether the run has nothing to do until a flow's timer fires, and no question is open to pause for.
    pub(in crate::run) fn waits_for_timer(&self) -> bool {
        let is_timer = |call: &crate::run::calls::Call<H>| {
            call.holdings.as_ref().is_some_and(|held| held.sleeps_until.is_some())
                && self.frames[call.frame].step().is_some()
        };
        !self.timers.pauses_for_waits
            && self.pending().next().is_none()
            && self.root().failure.is_none()
            && self.calls.iter().any(|(_, call)| is_timer(call))
    }
}
