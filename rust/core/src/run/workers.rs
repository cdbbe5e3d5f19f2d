//! Keeps enough threads and tasks at work, and no more.
//!
//! Handing a call to another thread costs as much as hundreds of quick steps, so a second thread is
//! started only for work that has waited a millisecond. A new task is started only when all are suspended.

use std::time::Duration;

use super::{Effect, Host, Lane, Machine, Moment, Next, Ticket};

const PATIENCE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    /// The thread that waits for the run.
    Caller,
    /// A thread that was started for it.
    Thread,
    Task,
}

impl Worker {
    #[inline(always)]
    pub(super) fn lane(self) -> Lane {
        if self == Worker::Task { Lane::Task } else { Lane::Thread }
    }
}

pub(super) struct Workers {
    max_threads: usize,
    /// Threads that are advancing the run or were asked to, but for those in a call that was given up.
    threads: usize,
    /// How many of them are in a call. The others will take what is ready.
    pub calling: usize,
    /// Tasks that are running or about to: each will take what is ready, or say that it suspends.
    awake_tasks: usize,
    caller_is_idle: bool,
    /// The caller is on an event loop, so calls that don't block are best made there.
    prefers_tasks: bool,
    taken_by_threads: usize,
    /// When to see whether threads have taken this many calls, which is all that were ready.
    crowding: Option<(Moment, usize)>,
}

impl Workers {
    pub fn new(max_threads: usize) -> Self {
        Workers {
            max_threads,
            threads: 0,
            calling: 0,
            awake_tasks: 0,
            caller_is_idle: false,
            prefers_tasks: false,
            taken_by_threads: 0,
            crowding: None,
        }
    }

    fn could_use_helper(&self) -> bool {
        self.threads <= self.calling && self.threads < self.max_threads
    }

    pub fn due(&self) -> Option<Moment> {
        self.crowding.map(|(at, _)| at)
    }
}

impl<H: Host> Machine<H> {
    /// The thread that waits for the run offers to work, unasked.
    pub fn caller_joins(&mut self) {
        self.workers.threads += 1;
    }

    /// The task that waits for the run offers to work, unasked, for as long as it need not suspend.
    pub fn task_joins(&mut self) {
        self.workers.awake_tasks += 1;
    }

    pub fn prefer_tasks(&mut self) {
        self.workers.prefers_tasks = true;
    }

    /// A task's call has suspended, so the task can take no other for now.
    pub fn task_suspends(&mut self, ticket: Ticket, task: H::Task) {
        self.workers.awake_tasks -= 1;
        if self.is_current(ticket) {
            self.calls[ticket.slot].holdings().task = Some(task);
        } else {
            self.effects.push(Effect::CancelTask(task));
        }
    }

    /// The call that a task had suspended in has come to its end. Returns what [`Self::task_suspends`] took.
    pub fn task_wakes(&mut self, ticket: Ticket) -> Option<H::Task> {
        self.workers.awake_tasks += 1;
        let call = self.calls.get_mut(ticket.slot).filter(|call| call.token == ticket.token)?;
        call.holdings.as_mut()?.task.take()
    }

    /// A task whose call was given up may yet be cancelled, so it takes no other.
    pub fn task_leaves(&mut self) {
        self.dismiss(Worker::Task);
    }

    /// One task waits for the store or the reader on behalf of all. Threads are too scarce to wait for a reader.
    #[inline]
    pub(super) fn is_superfluous(&self, worker: Worker, next: Next) -> bool {
        match (next, worker) {
            (Next::Commit | Next::WaitForReader, Worker::Task) => self.workers.awake_tasks > 1,
            (next, _) => matches!(next, Next::Idle | Next::WaitForReader),
        }
    }

    pub(super) fn dismiss(&mut self, worker: Worker) {
        match worker {
            Worker::Task => self.workers.awake_tasks -= 1,
            Worker::Caller | Worker::Thread => self.workers.threads -= 1,
        }
        self.workers.caller_is_idle |= worker == Worker::Caller;
    }

    /// The thread of a blocking flow has nothing to do. It is not idle, since it can take no other work.
    pub(super) fn thread_sleeps(&mut self) {
        self.workers.threads -= 1;
    }

    pub(super) fn thread_rejoins(&mut self) {
        self.workers.threads += 1;
    }

    /// Takes the call that became ready last.
    #[inline]
    pub(super) fn take_last_ready(&mut self, lane: Lane) {
        self.ready[lane as usize].pop_back();
        self.workers.taken_by_threads += usize::from(lane == Lane::Thread);
    }

    /// The worker is in a call that was given up.
    pub(super) fn lose_worker(&mut self, worker: Worker) {
        self.workers.threads -= usize::from(worker != Worker::Task);
        self.effects.extend((worker == Worker::Thread).then_some(Effect::ThreadLost));
    }

    #[inline]
    pub(super) fn take_ready(&mut self, worker: Worker) -> Option<Ticket> {
        let lane = worker.lane();
        let ticket = self.ready[lane as usize].pop_front()?;
        self.workers.taken_by_threads += usize::from(lane == Lane::Thread);
        Some(ticket)
    }

    /// Call before unlocking: asks for the workers that are needed, or ends the run.
    #[inline(always)]
    pub fn settle(&mut self) {
        if self.busy == 0
            || !self.changed_frames.is_empty()
            || self.ready.iter().any(|queue| !queue.is_empty())
        {
            if self.busy == 0 {
                self.end_if_quiet();
            }
            self.ask_for_workers();
        }
    }

    #[inline(never)]
    fn ask_for_workers(&mut self) {
        if self.ending.is_some() {
            return;
        }
        let (for_threads, mut for_tasks) =
            (self.ready[Lane::Thread as usize].len(), self.ready[Lane::Task as usize].len());
        let mut is_left_over = self.workers.awake_tasks == 0 && self.has_work_for_anyone();
        if self.workers.prefers_tasks && self.workers.threads == 0 && std::mem::take(&mut is_left_over) {
            for_tasks = for_tasks.max(1);
        }
        if for_tasks > 0 && self.workers.awake_tasks == 0 {
            let room = self.stream.as_ref().map_or(usize::MAX, |stream| stream.room());
            self.workers.awake_tasks = for_tasks.min(room).max(1);
            self.effects.push(Effect::StartTasks(self.workers.awake_tasks));
        }
        if (for_threads == 0 && !is_left_over) || self.is_stream_full() {
            return;
        }
        if self.workers.threads == 0 {
            self.add_thread(false);
        } else if self.workers.crowding.is_none() && self.workers.could_use_helper() {
            let at = self.now.steady + PATIENCE;
            self.workers.crowding = Some((at, self.workers.taken_by_threads + for_threads));
            self.set_alarm(at);
        }
    }

    fn add_thread(&mut self, is_helper: bool) {
        self.workers.threads += 1;
        let use_caller = std::mem::take(&mut self.workers.caller_is_idle);
        self.effects.push(if use_caller { Effect::WakeCaller } else { Effect::StartThread { is_helper } });
    }

    /// Adds a thread if calls are waiting. A helper does so too with its first call, since it got to run:
    /// that brings up many threads quickly for calls that block, and few for calls that compute.
    pub fn recruit(&mut self) {
        let is_waiting = !self.ready[Lane::Thread as usize].is_empty() || self.has_work_for_anyone();
        if is_waiting && self.workers.could_use_helper() && !self.is_stream_full() {
            self.add_thread(true);
        }
    }

    fn has_work_for_anyone(&self) -> bool {
        !self.ready[Lane::Any as usize].is_empty() || !self.changed_frames.is_empty()
    }

    pub(super) fn check_crowding(&mut self) {
        if let Some((_, mark)) = self.workers.crowding.take_if(|(at, _)| *at <= self.now.steady)
            && (self.workers.taken_by_threads < mark || self.has_work_for_anyone())
        {
            self.recruit();
        }
    }
}
