//! A host with a fake clock: one process's part of a run, from its start or resume to its end or crash.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use loopledger_core::journal::{Saved, fingerprint};
use loopledger_core::plain::{Plain, PlainLeaf};
use loopledger_core::run::{
    Action, AttemptFailure, Effect, Host, Machine, Moment, Next, Now, Outcome, PauseChange, Replies, Request,
    Status, Ticket, Verdict, Worker,
};

use crate::workflows::{Graph, TIMEOUT};

/// Far more than the workflows' limits allow.
const MAX_EVENTS: usize = 2_000_000;

pub struct Fake;

impl Host for Fake {
    type Leaf = PlainLeaf;
    type Program = Graph;
    type Cause = ();
    type Routine = Call;
    type Task = u64;
    type Waiter = u64;
}

#[derive(Clone)]
pub struct Call {
    number: u64,
    ticket: Ticket,
    worker: Worker,
    key: String,
    /// Of its key and its variables.
    hash: u64,
    seat: Option<usize>,
    fail_fast: bool,
}

enum Event {
    Free { worker: Worker, is_helper: bool },
    Returns(Call, Outcome<Fake>),
    Committed(Worker),
    Alarm,
    Answer,
    Deadline(String, i64),
    Cancel,
    WindDown,
    Crash,
}

/// What outlives a process.
#[derive(Default)]
pub struct World {
    pub journal: Vec<u8>,
    /// By execution key: the outputs of each call whose record was committed.
    pub finished: BTreeMap<String, Plain>,
    distinctions: BTreeMap<String, Option<u64>>,
    /// The store's table of open pauses, with their deadlines.
    pauses: BTreeMap<String, Option<i64>>,
    now: Moment,
    /// How many more cancellations and crashes there may be.
    pub mishaps: u32,
    /// That of the run which this one reuses.
    pub earlier: Option<Box<World>>,
}

pub struct Process<'a> {
    pub machine: Machine<Fake>,
    world: &'a mut World,
    /// `None` for a calm run, in which all happens at once and in order.
    rng: Option<&'a mut Rng>,
    now: Moment,
    serial: u64,
    events: BTreeMap<(Moment, u64), Event>,
    /// Calls that await their children, by number.
    awaiting: BTreeMap<u64, Call>,
    uncommitted: Vec<(String, Plain)>,
    seats_in_use: BTreeSet<usize>,
}

fn outputs(hash: u64) -> Plain {
    Plain::map(vec![
        (Plain::key(b"value"), Plain::Int(hash as i64)),
        (Plain::key(b"goes_on"), Plain::bool(hash % 5 < 3)),
    ])
}

fn hash_of(what: impl std::fmt::Debug) -> u64 {
    fingerprint(format!("{what:?}").as_bytes(), 0)
}

fn time(at: Moment) -> Now {
    Now { steady: at, epoch_ms: (at.0 / 1_000_000) as i64 }
}

fn failed() -> Outcome<Fake> {
    Outcome::Failed(AttemptFailure::new("planned".to_owned(), true))
}

impl<'a> Process<'a> {
    pub fn new(graph: &Graph, world: &'a mut World, mut rng: Option<&'a mut Rng>) -> Self {
        let max_threads = rng.as_mut().map_or(1, |rng| rng.usize(1..5));
        let now = world.now + Duration::from_millis(rng.as_mut().map_or(50, |rng| rng.u64(..100)));
        let mut machine = Machine::new(graph.clone(), outputs(7), max_threads, time(now), 1);
        machine.journal.key_scope = Some(1);
        if world.journal.is_empty() {
            world.journal = machine.facts_so_far();
        } else {
            let saved =
                Saved::from_journal(Arc::new(world.journal.clone())).expect("a journal that was written");
            machine.replay(&saved, []).expect("records that were written");
        }
        world.earlier.iter().for_each(|earlier| machine.reuse(graph.reuse(&earlier.journal)));
        machine.journal.attach_store();
        Process {
            machine,
            world,
            rng,
            now,
            serial: 0,
            events: BTreeMap::new(),
            awaiting: BTreeMap::new(),
            uncommitted: Vec::new(),
            seats_in_use: BTreeSet::new(),
        }
    }

    /// False if it crashed.
    pub fn run(&mut self) -> bool {
        self.start();
        for _ in 0..MAX_EVENTS {
            self.machine.settle();
            self.perform_effects();
            if self.machine.is_done() {
                self.commit();
                self.check_pauses();
                return true;
            }
            if !self.machine.effects.is_empty() {
                continue;
            }
            let ((at, _), event) = self.events.pop_first().expect("the run hangs: nothing more will happen");
            (self.now, self.world.now) = (at, at);
            self.machine.set_time(time(at));
            match event {
                Event::Free { worker, is_helper } => self.work(worker, is_helper),
                Event::Returns(call, outcome) => self.finish(call, outcome),
                Event::Committed(worker) => {
                    self.commit();
                    self.work(worker, false);
                }
                Event::Alarm => self.machine.on_alarm(),
                Event::Answer => self.answer_some(),
                Event::Deadline(id, deadline) => {
                    if self
                        .machine
                        .pending()
                        .any(|(each, pause)| (each, pause.deadline) == (&id, Some(deadline)))
                    {
                        self.machine.settle_pause(id, Verdict::Expired);
                    }
                }
                Event::Cancel => self.machine.cancel("planned".to_owned(), self.serial.is_multiple_of(2)),
                Event::WindDown => self.machine.wind_down("planned"),
                Event::Crash => return false,
            }
        }
        panic!("the run does not end");
    }

    fn start(&mut self) {
        self.world.now = self.now;
        self.answer_some();
        let is_overdue = |deadline: i64| deadline <= time(self.now).epoch_ms;
        for (id, _) in self.world.pauses.iter().filter(|(_, deadline)| deadline.is_some_and(is_overdue)) {
            self.machine.settle_pause(id.clone(), Verdict::Expired);
        }
        if self.draw(2) == 1 {
            self.machine.pause_for_waits();
        }
        if self.draw(2) == 0 {
            self.machine.caller_joins();
            self.after(0, Event::Free { worker: Worker::Caller, is_helper: false });
        } else if self.draw(2) == 0 {
            self.machine.prefer_tasks();
        }
        for _ in 0..self.draw(3) {
            self.after(300, Event::Answer);
        }
        if self.world.mishaps > 0 {
            self.world.mishaps -= 1;
            let (mishap, within) = (
                match self.draw(3) {
                    0 => Event::Crash,
                    1 => Event::Cancel,
                    _ => Event::WindDown,
                },
                20 << self.draw(5),
            );
            self.after(within, mishap);
        }
    }

    /// A paused run's pauses are those in the store, and it has a reason to be paused.
    fn check_pauses(&mut self) {
        let ending = self.machine.ending.as_ref().expect("a run that is done has ended");
        if ending.status == Status::Paused {
            let pending = self.machine.pending().map(|(id, pause)| (id.clone(), pause.deadline)).collect();
            assert!(
                self.machine.pending().all(|(id, pause)| self.world.pauses.get(id) == Some(&pause.deadline))
            );
            self.world.pauses = pending;
            assert!(ending.wakes_at.is_some() || !self.world.pauses.is_empty(), "nothing would wake the run");
        }
    }

    fn answer_some(&mut self) {
        let patient = self.world.pauses.iter().filter(|(_, deadline)| deadline.is_none());
        let mut ids: Vec<_> = patient.map(|(id, _)| id.clone()).collect();
        self.rng.iter_mut().for_each(|rng| rng.shuffle(&mut ids));
        for id in ids.into_iter().take(1 + self.draw(3) as usize) {
            let answer = outputs(hash_of(&id));
            self.machine.settle_pause(id, Verdict::Offer(answer, 0));
        }
    }

    fn draw(&mut self, below: u64) -> u64 {
        self.rng.as_mut().map_or(0, |rng| rng.u64(..below))
    }

    fn after(&mut self, most_ms: u64, event: Event) {
        let delay = Duration::from_micros(self.draw(1000 * most_ms + 1));
        self.at(self.now + delay, event);
    }

    fn at(&mut self, time: Moment, event: Event) {
        self.serial += 1;
        self.events.insert((time, self.serial), event);
    }

    fn commit(&mut self) {
        let stored = &mut self.world.journal;
        if let Some(mark) = self.machine.journal.take_facts(|facts, mark| (stored.extend(facts), mark).1) {
            self.machine.journal.committed(mark);
        }
        for (id, change) in self.machine.take_pause_changes() {
            match change {
                PauseChange::Opened { pause, .. } => {
                    let before = self.world.pauses.insert(id.clone(), pause.deadline);
                    assert!(
                        before.is_none_or(|before| before == pause.deadline),
                        "the deadline of `{id}` has moved"
                    );
                    if let Some(deadline) = pause.deadline {
                        self.at(time(self.now).moment_of(deadline), Event::Deadline(id, deadline));
                    }
                }
                PauseChange::Settled | PauseChange::Dropped => _ = self.world.pauses.remove(&id),
                PauseChange::Refused(cause) => panic!("the answer to `{id}` was refused: {cause}"),
            }
        }
        self.world.finished.extend(self.uncommitted.drain(..));
    }

    fn perform_effects(&mut self) {
        for effect in std::mem::take(&mut self.machine.effects) {
            match effect {
                Effect::StartThread { is_helper } => {
                    self.after(5, Event::Free { worker: Worker::Thread, is_helper })
                }
                Effect::WakeCaller => self.after(5, Event::Free { worker: Worker::Caller, is_helper: false }),
                Effect::StartTasks(count) => {
                    (0..count)
                        .for_each(|_| self.after(5, Event::Free { worker: Worker::Task, is_helper: false }));
                }
                Effect::SetAlarm => {
                    self.events.retain(|_, event| !matches!(event, Event::Alarm));
                    let lateness = Duration::from_millis(self.draw(3));
                    self.machine
                        .alarm()
                        .into_iter()
                        .for_each(|at| self.at(at.max(self.now) + lateness, Event::Alarm));
                }
                Effect::Deliver(number, replies) => {
                    if let Some(call) = self.awaiting.remove(&number) {
                        let outcome = outcome_of_children(&call, &replies);
                        self.after(20, Event::Returns(call, outcome));
                    }
                }
                Effect::CancelTask(number) => {
                    if let Some(call) = self.awaiting.remove(&number) {
                        self.after(20, Event::Returns(call, Outcome::Nothing));
                    }
                }
                _ => {}
            }
        }
    }

    fn work(&mut self, worker: Worker, is_helper: bool) {
        let next = self.machine.next(worker);
        self.take_up(next, worker, is_helper);
    }

    fn take_up(&mut self, next: Next, worker: Worker, is_helper: bool) {
        match next {
            Next::Start(ticket) => self.begin(worker, ticket),
            Next::Continue(ticket) => {
                let (call, replies) = self.machine.take_routine(ticket).expect("a routine to continue");
                let outcome = outcome_of_children(&call, &replies.expect("its children's outcomes"));
                self.take_time(Call { worker, ..call }, 0, outcome);
            }
            Next::Commit => return self.after(5, Event::Committed(worker)),
            Next::Again => return self.after(1, Event::Free { worker, is_helper }),
            Next::WaitForReader | Next::Idle => return,
        }
        if is_helper {
            self.machine.recruit();
        }
    }

    fn begin(&mut self, worker: Worker, ticket: Ticket) {
        let (key, mut variables) = (self.machine.execution_key(ticket), Vec::new());
        assert!(!self.world.finished.contains_key(&key), "the finished call `{key}` is repeated");
        assert!(self.uncommitted.is_empty(), "`{key}` starts while a record is uncommitted");
        let distinction = self.machine.distinction(ticket);
        let first = *self.world.distinctions.entry(key.clone()).or_insert(distinction);
        assert_eq!(first, distinction, "the key of `{key}` has changed");
        assert!(
            self.machine.bind(ticket, |value| variables.push(value.into_owned())),
            "every binding has a default"
        );

        let site = self.machine.site(ticket);
        if self.world.earlier.as_ref().is_some_and(|earlier| earlier.finished.contains_key(&key)) {
            let script = site.frame.program.script(site.node);
            assert!(script.is_edited || script.children.is_some(), "`{key}` is called, and not reused");
        }
        let (script, attempt) = (site.frame.program.script(site.node).clone(), site.attempt);
        let Action::Call(executor) = site.frame.program.behaviors[site.node].action else {
            panic!("no executor")
        };
        let seat = executor.leased.map(|leased| leased.seat);
        assert!(seat.is_none_or(|seat| self.seats_in_use.insert(seat)), "`{key}` shares its instance");
        self.serial += 1;
        let fail_fast = script.children.as_ref().is_some_and(|children| children.fail_fast);
        let call = Call {
            number: self.serial,
            ticket,
            worker,
            hash: hash_of((&key, variables)),
            key,
            seat,
            fail_fast,
        };
        let returned = Outcome::Returned { outputs: outputs(call.hash), snapshot: None };
        match script.children {
            _ if attempt <= script.bad_attempts && script.hangs => self.take_time(call, 2, returned),
            _ if attempt <= script.bad_attempts => self.take_time(call, 0, failed()),
            None => self.take_time(call, 0, returned),
            Some(children) => {
                let child = |item| (children.graph.clone(), outputs(hash_of((call.hash, item))));
                let request = Request {
                    children: (0..children.count).map(child).collect(),
                    concurrency: children.concurrency,
                    fail_fast,
                    is_discreet: false,
                };
                if worker == Worker::Task && self.draw(3) > 0 {
                    self.machine.await_children(ticket, request, call.number);
                    self.machine.task_suspends(ticket, call.number);
                    self.awaiting.insert(call.number, call);
                } else {
                    self.take_time(call.clone(), 0, Outcome::NeedsChildren(call, Box::new(request)));
                }
            }
        }
    }

    /// The call returns after this many timeouts, and a part of one.
    fn take_time(&mut self, call: Call, timeouts: u32, outcome: Outcome<Fake>) {
        if call.worker == Worker::Task {
            self.machine.task_suspends(call.ticket, call.number);
        }
        let most = [1, 2_000, 50_000][self.draw(3) as usize];
        let part = Duration::from_micros(self.draw(most));
        self.at(self.now + TIMEOUT * timeouts + part, Event::Returns(call, outcome));
    }

    fn finish(&mut self, call: Call, outcome: Outcome<Fake>) {
        call.seat.inspect(|seat| _ = self.seats_in_use.remove(seat));
        if call.worker == Worker::Task {
            self.machine.task_wakes(call.ticket);
        }
        let outputs =
            if let Outcome::Returned { outputs, .. } = &outcome { Some(outputs.clone()) } else { None };
        if let Some(next) = self.machine.complete_and_next(call.ticket, outcome, call.worker) {
            self.uncommitted.extend(outputs.map(|outputs| (call.key, outputs)));
            self.take_up(next, call.worker, false);
        } else if call.worker == Worker::Task {
            self.machine.task_leaves();
        }
    }
}

fn outcome_of_children(call: &Call, replies: &Replies<Fake>) -> Outcome<Fake> {
    let results: Vec<_> = replies.iter().map(|reply| reply.as_ref()?.as_ref().ok()).collect();
    if call.fail_fast && results.contains(&None) {
        return failed();
    }
    Outcome::Returned { outputs: outputs(hash_of((call.hash, results))), snapshot: None }
}
