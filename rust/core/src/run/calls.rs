//! The table of calls. A call is an execution of a node, from when it is ready until it has its record.

use std::time::Duration;

use super::children::Replies;
use super::machine::ROOT;
use super::{Effect, Host, Lane, Machine, Moment, Policy, RunFrame, Worker};
use crate::journal::Shortfall;
use crate::route::Mark;

/// How long the end of a run waits for a cancelled coroutine to unwind, or, if asked to be patient, for
/// a stateful executor to return so that it can be reset.
pub(super) const LONG_GRACE: Duration = Duration::from_millis(500);
/// The least that a call waits for an instance that is still in a call which timed out.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// One attempt at a call. It goes stale when the attempt is over or given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) slot: usize,
    pub(super) token: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Ready,
    Running(Worker),
    /// Waiting for its retry.
    Delayed,
    /// Waiting for its instance, which another call is using.
    Queued,
    /// Waiting for its instance, which is still in a call that was given up.
    Stuck,
    /// A routine that waits for child frames, on no worker.
    Parked,
    /// A routine that waits for child frames, in its task.
    Awaiting,
    /// A `wait` node.
    Sleeping,
    /// Waiting for an answer, or a `wait` node that does not keep the run going.
    Paused,
    /// A blocking flow's body whose thread is between two turns of its wait for a result.
    Calling,
    /// The same, while the thread sleeps or makes the call itself.
    Asleep,
}

impl Phase {
    /// Whether it will go on by itself.
    #[inline(always)]
    pub fn is_busy(self) -> bool {
        self.is_about_to_go_on() || matches!(self, Phase::Delayed | Phase::Stuck | Phase::Sleeping)
    }

    #[inline(always)]
    pub fn is_about_to_go_on(self) -> bool {
        matches!(self, Phase::Ready | Phase::Running(_) | Phase::Calling)
    }

    #[inline(always)]
    pub fn is_on_thread(self) -> bool {
        matches!(self, Phase::Running(Worker::Caller | Worker::Thread))
    }
}

/// What only some attempts come to hold.
pub(super) struct Holdings<H: Host> {
    /// The task that it is suspended in.
    pub task: Option<H::Task>,
    pub routine: Option<H::Routine>,
    /// What the routine is to be resumed with.
    pub replies: Option<Replies<H>>,
    pub children_opened: usize,
    pub open_groups: usize,
    pub has_emitted: bool,
    /// Among the children whose outcomes it was given.
    pub shortfall: Option<Box<Shortfall>>,
    /// It has remembered a value, or been given its children's outcomes, since it last went on.
    pub awaits_commit: bool,
    /// The id of the pause that it is.
    pub pause: Option<String>,
    pub sleeps_until: Option<i64>,
    /// Of the memos that it goes on from, though they were made for other variables.
    pub adopted: Option<u64>,
    /// The group of the flow whose body it is.
    pub flow: Option<usize>,
}

pub(super) struct Call<H: Host> {
    pub frame: usize,
    pub node: usize,
    pub token: u64,
    pub phase: Phase,
    pub lane: Lane,
    pub attempt: u32,
    /// `None` until the first attempt starts.
    pub started_at: Option<i64>,
    pub seat: Option<usize>,
    /// When it times out, is retried, wakes, or stops waiting for its instance.
    pub due: Option<Moment>,
    /// The marks that this attempt's record is to get.
    pub origin: &'static [Mark],
    pub holdings: Option<Box<Holdings<H>>>,
}

impl<H: Host> Call<H> {
    pub fn holdings(&mut self) -> &mut Holdings<H> {
        self.holdings.get_or_insert_with(|| {
            Box::new(Holdings {
                task: None,
                routine: None,
                replies: None,
                children_opened: 0,
                open_groups: 0,
                has_emitted: false,
                shortfall: None,
                awaits_commit: false,
                pause: None,
                sleeps_until: None,
                adopted: None,
                flow: None,
            })
        })
    }
}

/// An attempt that was given up and has not returned yet.
pub(super) struct Abandoned {
    pub token: u64,
    pub seat: Option<usize>,
    /// Until when the end of the run waits for it.
    pub grace: Moment,
}

/// Where a call stands.
pub struct Site<'a, H: Host> {
    pub frame: &'a RunFrame<H>,
    pub node: usize,
    pub attempt: u32,
}

impl<H: Host> Site<'_, H> {
    pub fn execution_index(&self) -> usize {
        self.frame.execution_index(self.node)
    }
}

impl<H: Host> Machine<H> {
    #[inline(always)]
    pub fn is_current(&self, ticket: Ticket) -> bool {
        self.calls.get(ticket.slot).is_some_and(|call| call.token == ticket.token)
    }

    /// The attempt was given up, so what it returns will be dropped.
    pub fn is_abandoned(&self, ticket: Ticket) -> bool {
        self.abandoned.iter().any(|attempt| attempt.token == ticket.token)
    }

    /// The ticket must be current.
    #[inline(always)]
    pub fn site(&self, ticket: Ticket) -> Site<'_, H> {
        let call = &self.calls[ticket.slot];
        Site { frame: &self.frames[call.frame], node: call.node, attempt: call.attempt }
    }

    /// The frame that a current attempt's paths read, or with `None` the run's own.
    pub fn frame_to_read(&mut self, ticket: Option<Ticket>) -> &mut RunFrame<H> {
        let Some(call) = ticket.map(|ticket| &self.calls[ticket.slot]) else { return &mut self.frames[ROOT] };
        let own = &self.frames[call.frame];
        // An executor that is a child by itself has no graph, and its input may be a model's words.
        let caller = own.child.as_ref().filter(|_| own.program.behaviors[call.node].spreads_input);
        let frame = caller.map_or(call.frame, |child| self.calls[self.groups[child.group].parent.slot].frame);
        &mut self.frames[frame]
    }

    pub fn calls_under_way(&self) -> impl Iterator<Item = Site<'_, H>> {
        let started = self.calls.iter().filter(|(_, call)| call.started_at.is_some());
        started.map(|(slot, _)| self.site(self.ticket(slot)))
    }

    #[inline]
    pub(super) fn ticket(&self, slot: usize) -> Ticket {
        Ticket { slot, token: self.calls[slot].token }
    }

    #[inline(always)]
    pub(super) fn new_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    pub(super) fn policy(&self, slot: usize) -> Policy {
        let call = &self.calls[slot];
        self.frames[call.frame].program.behaviors[call.node].policy
    }

    /// The slots of the calls that pass a test, in ascending order.
    pub(super) fn calls_where(&self, test: impl Fn(&Call<H>) -> bool) -> Vec<usize> {
        self.calls.iter().filter(|(_, call)| test(call)).map(|(slot, _)| slot).collect()
    }

    #[inline(always)]
    pub(super) fn set_phase(&mut self, slot: usize, phase: Phase) {
        let before = std::mem::replace(&mut self.calls[slot].phase, phase);
        self.busy = self.busy + usize::from(phase.is_busy()) - usize::from(before.is_busy());
        self.workers.calling =
            self.workers.calling + usize::from(phase.is_on_thread()) - usize::from(before.is_on_thread());
    }

    pub(super) fn make_ready(&mut self, slot: usize) {
        self.set_phase(slot, Phase::Ready);
        let ticket = self.ticket(slot);
        self.ready[self.calls[slot].lane as usize].push_back(ticket);
    }

    #[inline(always)]
    pub(super) fn add_call(&mut self, frame: usize, node: usize, lane: Lane, seat: Option<usize>) -> Ticket {
        let token = self.new_token();
        self.frames[frame].calls += 1;
        self.busy += 1;
        let slot = self.calls.insert(Call {
            frame,
            node,
            token,
            phase: Phase::Ready,
            lane,
            attempt: 1,
            started_at: None,
            seat,
            due: None,
            origin: &[],
            holdings: None,
        });
        Ticket { slot, token }
    }

    /// Forgets a call whose attempt is over.
    #[inline(always)]
    pub(super) fn remove_call(&mut self, slot: usize) -> Call<H> {
        if self.calls[slot].seat.is_some() || self.calls[slot].holdings.is_some() {
            self.end_attempt(slot);
        }
        let call = self.calls.remove(slot);
        self.busy -= usize::from(call.phase.is_busy());
        self.workers.calling -= usize::from(call.phase.is_on_thread());
        self.frames[call.frame].calls -= 1;
        self.mark_changed(call.frame);
        call
    }

    /// Lets go of all that the call's current attempt holds.
    #[inline(never)]
    pub(super) fn end_attempt(&mut self, slot: usize) {
        if let Some(mut holdings) = self.calls[slot].holdings.take() {
            self.effects.extend(holdings.routine.take().map(Effect::Close));
            if let Some(id) = &holdings.pause {
                self.drop_pause(id);
            }
            if let Some(group) = holdings.flow.filter(|_| holdings.open_groups == 1) {
                self.close_flow_group(group);
            } else if holdings.open_groups > 0 {
                self.close_groups(|group| group.parent.slot == slot);
            }
            if holdings.task.is_some() || holdings.replies.is_some() {
                self.effects.push(Effect::Discard(holdings));
            }
        }
        if let Some(seat) = self.calls[slot].seat {
            self.vacate(seat, self.calls[slot].token);
        }
    }

    /// Disowns the call's attempt, if it is running. It keeps its seat until it returns.
    pub(super) fn abandon(&mut self, slot: usize, blocking_grace: Duration) {
        let worker = match self.calls[slot].phase {
            Phase::Running(worker) => Some(worker),
            Phase::Awaiting => Some(Worker::Task),
            // The thread says itself that it is lost, when it learns of this.
            Phase::Calling | Phase::Asleep => None,
            _ => return,
        };
        let (token, now) = (self.new_token(), self.now.steady);
        let call = &mut self.calls[slot];
        let seat = call.seat;
        let task = call.holdings.as_mut().and_then(|held| held.task.take());
        let unwinds =
            worker.map_or(task.is_some() || call.phase == Phase::Calling, |worker| worker == Worker::Task);
        let grace = now + if unwinds { LONG_GRACE } else { blocking_grace };
        self.abandoned.push(Abandoned { token: std::mem::replace(&mut call.token, token), seat, grace });
        self.effects.extend(task.map(if worker.is_some() { Effect::CancelTask } else { Effect::WakeBody }));
        worker.into_iter().for_each(|worker| self.lose_worker(worker));
        self.set_phase(slot, Phase::Parked);
        if let Some(seat) = seat {
            let patience = self.policy(slot).timeout.unwrap_or_default().max(LEAST_PATIENCE);
            self.set_patience(seat, Some(now + patience));
        }
    }
}
