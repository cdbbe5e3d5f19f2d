//! The state of a run: a tree of frames, which share the queues of calls, a record counter and a journal.

use std::any::Any;
use std::collections::VecDeque;

use slab::Slab;

use super::calls::{Abandoned, Call, Ticket};
use super::children::{Child, Group, Replies};
use super::ending::{Ending, Failure};
use super::flow::{Replays, StepSite};
use super::keys::execution_key;
use super::pauses::Pauses;
use super::seats::Seats;
use super::timers::Timers;
use super::workers::Workers;
use super::{Host, Journal, Now, OnDroppedAnswer, Reuse, SeatUse, Stream};
use crate::frame::Frame;
use crate::journal::{Saved, Shortfall};
use crate::value::Value;

pub(super) const ROOT: usize = 0;

pub struct RunFrame<H: Host> {
    pub program: H::Program,
    pub frame: Frame<H::Leaf>,
    pub(super) calls: usize,
    /// Nothing new starts in a frame that has failed.
    pub(super) failure: Option<Box<Failure<H>>>,
    /// What its records rest on that was `Partial`.
    pub(super) shortfall: Option<Box<Shortfall>>,
    /// `None` for the run's own frame.
    pub(super) child: Option<Child>,
}

impl<H: Host> RunFrame<H> {
    /// Empty for the run's own frame.
    pub fn key(&self) -> &str {
        self.child.as_ref().map_or("", |child| &child.key)
    }

    /// `None` unless the frame is that of a flow's call. It then has its flow's key.
    #[inline(always)]
    pub(super) fn step(&self) -> Option<&StepSite> {
        self.child.as_ref()?.step.as_ref()
    }

    pub(super) fn step_mut(&mut self) -> Option<&mut StepSite> {
        self.child.as_mut()?.step.as_mut()
    }

    /// The index of the node's next execution.
    #[inline]
    pub(super) fn execution_index(&self, node: usize) -> usize {
        self.step().map_or_else(|| self.frame.ledger.history(node).len(), |step| step.name.index as usize)
    }

    /// The index of the execution that stands for it in a run that is reused.
    pub(super) fn earlier_index(&self, node: usize) -> usize {
        self.step().map_or_else(|| self.execution_index(node), |step| step.earlier_index as usize)
    }

    /// Names the node's next execution, the same on every attempt and resume.
    pub(super) fn execution_key(&self, node: usize) -> String {
        execution_key(self.key(), &self.program.plan.nodes[node].id, self.execution_index(node))
    }
}

/// What the host must do, once it has unlocked the machine.
pub enum Effect<H: Host> {
    /// A thread is to work until [`super::Next::Idle`]. A helper calls [`Machine::recruit`] as it starts.
    StartThread {
        is_helper: bool,
    },
    /// The same, on the thread that waits for the run.
    WakeCaller,
    /// A started thread is in a call that was given up, and may never come back.
    ThreadLost,
    StartTasks(usize),
    CancelTask(H::Task),
    /// Ends the sleep of a blocking flow's thread.
    WakeBody(H::Task),
    Deliver(H::Waiter, Replies<H>),
    /// [`Machine::alarm`] has changed.
    SetAlarm,
    WakeReader,
    /// A call that outlived the run has returned, and its instance can be released.
    SeatFreed(usize),
    Done,
    /// It will not be resumed.
    Close(H::Routine),
    /// Something to drop.
    Discard(Box<dyn Any>),
}

pub struct Machine<H: Host> {
    pub(super) now: Now,
    pub(super) frames: Slab<RunFrame<H>>,
    pub(super) calls: Slab<Call<H>>,
    pub(super) groups: Slab<Group<H>>,
    /// Frames that may have nodes to start, or be over.
    pub(super) changed_frames: Vec<usize>,
    /// By lane.
    pub(super) ready: [VecDeque<Ticket>; 3],
    /// How many calls will go on by themselves.
    pub(super) busy: usize,
    pub(super) last_token: u64,
    pub(super) abandoned: Vec<Abandoned>,
    pub(super) workers: Workers,
    pub(super) timers: Timers,
    pub(super) seats: Seats<H::Leaf>,
    pub(super) pauses: Pauses<H::Leaf>,
    pub(super) replays: Replays<H::Leaf>,
    pub(super) jitter_seed: u64,
    /// The run fails, whatever its error handling says.
    pub(super) must_fail: bool,
    pub(super) is_winding_down: bool,
    pub(super) is_done: bool,
    pub journal: Journal<H::Leaf>,
    pub stream: Option<Box<Stream<H::Leaf>>>,
    pub reuse: Option<Box<Reuse<H::Leaf>>>,
    /// `None` unless the run was resumed.
    pub on_dropped_answer: Option<OnDroppedAnswer>,
    /// It was resumed with child frames, whose answers any call may leave behind by asking for none.
    pub(super) has_earlier_children: bool,
    pub token_budget: Option<u64>,
    pub started_at: i64,
    pub ending: Option<Ending<H>>,
    /// What the caller must raise, in place of returning a result.
    pub raised: Option<H::Cause>,
    pub effects: Vec<Effect<H>>,
}

impl<H: Host> Machine<H> {
    pub fn new(
        program: H::Program,
        input: Value<H::Leaf>,
        max_threads: usize,
        now: Now,
        jitter_seed: u64,
    ) -> Self {
        let (mut frames, journal) = (Slab::with_capacity(1), Journal::new(program.retention.spill));
        let frame = Frame::new(&program.plan, input, program.retention, journal.shelf.clone());
        frames.insert(RunFrame { program, frame, calls: 0, failure: None, shortfall: None, child: None });
        Machine {
            now,
            frames,
            calls: Slab::new(),
            groups: Slab::new(),
            changed_frames: vec![ROOT],
            ready: Default::default(),
            busy: 0,
            last_token: 0,
            abandoned: Vec::new(),
            workers: Workers::new(max_threads),
            timers: Timers::default(),
            seats: Seats::default(),
            pauses: Pauses::default(),
            replays: Replays::default(),
            jitter_seed,
            must_fail: false,
            is_winding_down: false,
            is_done: false,
            journal,
            stream: None,
            reuse: None,
            on_dropped_answer: None,
            has_earlier_children: false,
            token_budget: None,
            started_at: now.epoch_ms,
            ending: None,
            raised: None,
            effects: Vec::new(),
        }
    }

    /// Brings a new run to where a saved one stood. `seats` are those whose state goes on.
    pub fn replay(
        &mut self,
        saved: &Saved,
        seats: impl IntoIterator<Item = SeatUse<H::Leaf>>,
    ) -> Result<(), String> {
        let root = &mut self.frames[ROOT];
        root.frame.replay(&root.program.plan, saved, self.journal.stages_of(&root.program.name))?;
        root.shortfall = self.journal.restore(saved);
        self.started_at = saved.records.first().map_or(self.started_at, |record| record.stamp.started_at);
        self.take_up(seats);
        Ok(())
    }

    /// Like [`Self::replay`], from a run of the same program that has ended, and without going through its
    /// records. That run stays as it is, but for its indexes: they are taken, and made again if it needs them.
    pub fn go_on_from(&mut self, ended: &mut Self, seats: impl IntoIterator<Item = SeatUse<H::Leaf>>) {
        self.journal = ended.journal.fork();
        let root = &mut self.frames[ROOT];
        root.frame = ended.frames[ROOT].frame.fork(&root.program.plan, self.journal.shelf.clone());
        root.shortfall = ended.frames[ROOT].shortfall.clone();
        self.started_at = root.frame.ledger.first_stamp().map_or(self.started_at, |stamp| stamp.started_at);
        self.take_up(seats);
    }

    fn take_up(&mut self, seats: impl IntoIterator<Item = SeatUse<H::Leaf>>) {
        seats.into_iter().for_each(|used| self.seats.restore(used));
        self.has_earlier_children = self.journal.log.as_mut().is_some_and(|log| log.has_any_frame());
    }

    #[inline(always)]
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn time(&self) -> Now {
        self.now
    }

    /// The run has ended, and waits for no call that it gave up.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn root(&self) -> &RunFrame<H> {
        &self.frames[ROOT]
    }

    pub fn root_and_journal(&mut self) -> (&mut RunFrame<H>, &mut Journal<H::Leaf>) {
        (&mut self.frames[ROOT], &mut self.journal)
    }

    pub fn programs(&self) -> impl Iterator<Item = &H::Program> {
        self.frames.iter().map(|(_, frame)| &frame.program)
    }

    #[inline(always)]
    pub(super) fn mark_changed(&mut self, frame: usize) {
        if self.changed_frames.last() != Some(&frame) {
            self.changed_frames.push(frame);
        }
    }

    #[cold]
    pub fn discard(&mut self, garbage: impl Any) {
        self.effects.push(Effect::Discard(Box::new(garbage)));
    }
}
