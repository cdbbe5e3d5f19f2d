//! What the Python side does to a run: set it up, drive it, stop it, and close it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loopledger_core::run::{Machine, OnDroppedAnswer, ResumeRefusal, SeatUse, Status, Usage, Verdict};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use super::event::{Event, kind_named};
use super::failures::{error_of, exception_of};
use super::stored::{Pending, Unsaved, list_unless_empty, pause_change};
use super::task_lane::Stepper;
use super::thread_lane::{self, Role};
use super::{Engine, Run, Services, alarms, guard, reusing};
use crate::hooks::{AnswerAtStake, InputError};
use crate::program::{Program, ProgramHandle};
use crate::raw::{Lock, Obj, Variables, park_at_shutdown};
use crate::report::Report;
use crate::saved::{Saved, damaged};
use crate::stages::Lineages;
use crate::status::python_status;
use crate::system::{now, seconds};
use crate::values::{Classes, Kept, Lender, none, text};

#[derive(IntoPyObject)]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
}

impl From<Usage> for Tokens {
    fn from(Usage { input_tokens, output_tokens }: Usage) -> Self {
        Tokens { input_tokens, output_tokens }
    }
}

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct SeatState {
    seat: usize,
    first_record: u64,
    last_record: u64,
    snapshot: Option<Py<Kept>>,
}

fn seat_states(uses: Vec<SeatUse<Obj>>, classes: &Bound<'_, Classes>) -> PyResult<Vec<SeatState>> {
    let state = |SeatUse { seat, first_record, last_record, snapshot }| {
        let kept =
            snapshot.map(|snapshot| Py::new(classes.py(), Kept::new(snapshot, classes.clone().unbind())));
        Ok(SeatState { seat, first_record, last_record, snapshot: kept.transpose()? })
    };
    uses.into_iter().map(state).collect()
}

#[derive(FromPyObject)]
enum ResumedFrom<'py> {
    Ended(PyRef<'py, Run>),
    Saved(PyRef<'py, Saved>),
}

#[derive(IntoPyObject)]
struct Progress {
    steps: u64,
    /// The frame, node and execution index of each call under way, as `Stream.progress` gives them.
    running: Vec<(Option<Obj>, Obj, usize)>,
    usage: Tokens,
}

/// How the run ended, which its records don't tell.
#[derive(IntoPyObject)]
struct Summary {
    error: Option<String>,
    failed_node: Option<Obj>,
    started_at: i64,
    finished_at: i64,
    records: u64,
    pending: Vec<Pending>,
    wakes_at: Option<i64>,
}

fn close_if_successful(run: &Bound<'_, Run>) -> PyResult<bool> {
    let has_succeeded = || {
        let machine = &run.get().lock(run.py())?.machine;
        let status = machine.ending.as_ref().map(|ending| ending.status);
        PyResult::Ok(machine.raised.is_none() && status == Some(Status::Success))
    };
    // Closing checks what was lent, which may yet fail the run.
    Ok(has_succeeded()? && Run::close(run).and_then(|_| has_succeeded())?)
}

#[pymethods]
impl Run {
    #[new]
    fn new(
        py: Python<'_>,
        program: Py<Program>,
        input: Obj,
        variables: Variables,
        max_threads: usize,
        key_scope: Option<u64>,
    ) -> PyResult<Self> {
        park_at_shutdown();
        let classes = program.get().classes.clone_ref(py);
        let (input, now) = (classes.get().mapping(&input, "the input")?, now());
        // The clock's nanoseconds are random enough to keep runs' retries apart, and cost no system call.
        let mut machine =
            Machine::new(ProgramHandle::new(py, program), input, max_threads, now, now.steady.0);
        machine.journal.key_scope = key_scope;
        Ok(Run {
            engine: Lock::new(Engine { machine, callees: Vec::new() }),
            services: Lock::new(Services { variables: Some(variables), ..Services::default() }),
            id: OnceLock::new(),
            classes,
            lender: Lender::default(),
            program_handles_sigint: AtomicBool::new(false),
            is_stored: AtomicBool::new(false),
            has_deps: AtomicBool::new(false),
        })
    }

    /// Brings a new run to where a saved one stood, or one of the same program that has ended.
    fn replay(
        &self,
        py: Python<'_>,
        past: ResumedFrom<'_>,
        seats: Vec<SeatState>,
        upgrades: Option<&Lineages>,
    ) -> PyResult<()> {
        let used = |SeatState { seat, first_record, last_record, snapshot }| SeatUse {
            seat,
            first_record,
            last_record,
            snapshot: snapshot.map(|kept| kept.get().value(py).clone()),
        };
        let seats: Vec<_> = seats.into_iter().map(used).collect();
        let machine = &mut self.lock(py)?.machine;
        machine.journal.upgrades = upgrades.map(|upgrades| upgrades.shared(py));
        machine.on_dropped_answer = Some(OnDroppedAnswer::Refuse);
        match past {
            ResumedFrom::Saved(saved) => return machine.replay(&saved.0, seats).map_err(damaged),
            ResumedFrom::Ended(run) => machine.go_on_from(&mut run.lock(py)?.machine, seats),
        }
        Ok(())
    }

    /// Where a resume would raise because an answer would be dropped, the run is to fail.
    fn fail_for_dropped_answers(&self, py: Python<'_>) -> PyResult<()> {
        self.lock(py)?.machine.on_dropped_answer = Some(OnDroppedAnswer::Fail);
        Ok(())
    }

    /// Forgets what an unfinished execution has done.
    fn restart(&self, py: Python<'_>, execution: &str) -> PyResult<()> {
        self.lock(py)?.machine.restart(execution);
        Ok(())
    }

    fn reuse(&self, py: Python<'_>, plan: reusing::ReusePlan<'_>) -> PyResult<()> {
        let reuse = plan.into_reuse(py)?;
        self.lock(py)?.machine.reuse(reuse);
        Ok(())
    }

    /// Of a strict run: the key, the record counter and the variables of each step that it could not take over.
    fn halts(&self, py: Python<'_>) -> PyResult<Vec<(String, u64, Kept)>> {
        let halts =
            self.lock(py)?.machine.reuse.as_ref().map(|reuse| reuse.halts.clone()).unwrap_or_default();
        let kept = |variables| Kept::new(variables, self.classes.clone_ref(py));
        Ok(halts.into_iter().map(|halt| (halt.key, halt.number, kept(halt.variables))).collect())
    }

    fn change_input(&self, py: Python<'_>, changes: Obj) -> PyResult<()> {
        let changes = self.classes.get().mapping(&changes, "the input")?;
        self.lock(py)?.machine.change_input(&changes).map_err(|message| InputError::new_err((message,)))
    }

    /// Before the run starts.
    fn answer(&self, py: Python<'_>, pause: String, answer: Obj) -> PyResult<()> {
        let answer = self.classes.get().mapping(&answer, "the answer")?;
        self.lock(py)?.machine.settle_pause(pause, Verdict::Answer(answer));
        Ok(())
    }

    /// What the store says of a pause: its answer, or with `None` that it has expired.
    fn settle_pause(this: &Bound<'_, Self>, pause: String, answer: Option<Obj>) -> PyResult<()> {
        let answer =
            answer.map(|answer| this.get().classes.get().mapping(&answer, "the answer")).transpose()?;
        let mut engine = this.get().lock(this.py())?;
        engine.machine.set_time(now());
        // To settle a run that has not been started would start it, and none of its pauses waits yet.
        let was_waiting = engine.machine.settle_pause(pause, answer.map_or(Verdict::Expired, Verdict::Offer));
        if was_waiting { Run::unlock(this, engine) } else { Ok(()) }
    }

    /// Takes the answers that need no executor to reach their pauses. For a run that will not be started.
    fn try_answers(&self, py: Python<'_>) -> PyResult<()> {
        self.lock(py)?.machine.queue_ready_nodes();
        Ok(())
    }

    fn pause_for_waits(&self, py: Python<'_>) -> PyResult<()> {
        self.lock(py)?.machine.pause_for_waits();
        Ok(())
    }

    fn wind_down(this: &Bound<'_, Self>, reason: &str) -> PyResult<()> {
        Run::update(this, |machine| machine.wind_down(reason))
    }

    fn set_id(&self, id: String) {
        _ = self.id.set(id);
    }

    #[getter]
    fn id(&self) -> &str {
        self.run_id()
    }

    #[getter]
    fn key_scope(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        Ok(self.lock(py)?.machine.journal.key_scope)
    }

    #[getter]
    fn input(&self, py: Python<'_>) -> PyResult<Kept> {
        Ok(Kept::plain_new(self.lock(py)?.machine.root().frame.ledger.input.clone()))
    }

    /// The number of the next record.
    #[getter]
    fn counter(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.lock(py)?.machine.journal.counter)
    }

    /// The timeout counts from now. This does not start the run.
    fn set_limits(this: &Bound<'_, Self>, timeout: Option<f64>, token_budget: Option<u64>) -> PyResult<()> {
        let mut engine = this.get().lock(this.py())?;
        engine.machine.token_budget = token_budget;
        let Some(timeout) = timeout else { return Ok(()) };
        engine.machine.set_time(now());
        engine.machine.set_timeout(seconds(timeout));
        drop(engine);
        alarms::renew(this)
    }

    fn set_deps(&self, py: Python<'_>, deps: Obj) -> PyResult<()> {
        self.services.lock(py)?.deps = Some(deps);
        self.has_deps.store(true, Relaxed);
        Ok(())
    }

    /// It stays true when the run is closed and has let go of them.
    #[getter]
    fn has_deps(&self) -> bool {
        self.has_deps.load(Relaxed)
    }

    fn set_lease(&self, py: Python<'_>, lease: Obj) -> PyResult<()> {
        self.services.lock(py)?.lease = Some(lease);
        Ok(())
    }

    /// For a caller that is a task. A driver that was made for a thread is let go of.
    fn set_loop(&self, py: Python<'_>, event_loop: Obj) -> PyResult<()> {
        let mut services = self.services.lock(py)?;
        let _former = if services.event_loop.is_none() { services.driver.take() } else { None };
        services.event_loop.get_or_insert_with(|| event_loop.clone());
        drop(services);
        self.lock(py)?.machine.prefer_tasks();
        Ok(())
    }

    #[getter(driver)]
    fn get_driver(this: &Bound<'_, Self>) -> PyResult<Obj> {
        Run::driver(this)
    }

    fn set_recorder(&self, py: Python<'_>, recorder: Obj) -> PyResult<()> {
        self.services.lock(py)?.recorder = Some(recorder);
        self.lock(py)?.machine.journal.attach_store();
        self.is_stored.store(true, Relaxed);
        Ok(())
    }

    fn facts_so_far<'py>(&self, py: Python<'py>, shared: Option<&Kept>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.lock(py)?.machine.facts_beside(shared.map(|kept| kept.value(py)))))
    }

    /// Appends an `Unsaved` to the list, if there is anything, in one step that Ctrl-C can't split.
    fn take_facts(&self, taken: &Bound<'_, PyList>) -> PyResult<()> {
        let py = taken.py();
        let mut engine = self.lock(py)?;
        let machine = &mut engine.machine;
        let events = machine.take_copies();
        if events.is_some() {
            machine.journal.ask_for_commit();
        }
        let facts = machine.journal.take_facts(|facts, mark| (PyBytes::new(py, facts).unbind(), mark));
        let Some((facts, mark)) = facts else { return Ok(()) };
        let (seats, pauses) = (machine.seat_uses(true), machine.take_pause_changes());
        drop(engine);
        let classes = self.classes.bind(py);
        taken.append(Unsaved {
            facts,
            seats: list_unless_empty(py, seat_states(seats, classes)?.into_iter())?,
            pauses: list_unless_empty(py, pauses.into_iter().map(|change| pause_change(change, classes)))?,
            events: events.map(|copies| (copies.count, PyBytes::new(py, &copies.tape).unbind())),
            mark,
        })
    }

    /// From now on, `take_facts` gives the events too.
    fn keep_events(&self, py: Python<'_>) -> PyResult<()> {
        self.lock(py)?.machine.stream.get_or_insert_default().keep_copies();
        Ok(())
    }

    fn committed(&self, py: Python<'_>, mark: u64) -> PyResult<()> {
        self.lock(py)?.machine.journal.committed(mark);
        Ok(())
    }

    fn set_channel(
        &self,
        py: Python<'_>,
        channel: Obj,
        kinds: Option<Vec<String>>,
        limit: usize,
    ) -> PyResult<()> {
        let kinds = kinds.map(|names| names.iter().map(|name| kind_named(name)).collect()).transpose()?;
        self.lock(py)?.machine.stream.get_or_insert_default().add_reader(kinds, limit);
        self.services.lock(py)?.channel = Some(channel);
        Ok(())
    }

    /// The unread events. If there are none, the channel is told of the next. Nothing new starts while
    /// `limit` events are unread.
    fn take_events(this: &Bound<'_, Self>, limit: usize) -> PyResult<Vec<Event>> {
        let events = Run::update_stream(this, |stream| {
            stream.set_limit(limit);
            stream.take()
        })?;
        Ok(events
            .unwrap_or_default()
            .into_iter()
            .map(|event| Event::new(event, this.get().classes.bind(this.py())))
            .collect())
    }

    fn lift_event_limit(this: &Bound<'_, Self>) -> PyResult<()> {
        Run::update_stream(this, |stream| stream.set_limit(usize::MAX)).map(drop)
    }

    #[getter]
    fn is_stream_full(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.lock(py)?.machine.is_stream_full())
    }

    /// Works on the caller's thread. True if the run is then done.
    fn start_here(this: &Bound<'_, Self>, variables: Variables) -> PyResult<bool> {
        thread_lane::advance(this, Role::Caller, &variables)?;
        this.get().is_done(this.py())
    }

    /// Likewise, and closes the run if it has succeeded, with nothing for its caller to raise.
    fn succeed_here(this: &Bound<'_, Self>, variables: Variables) -> PyResult<bool> {
        Ok(Run::start_here(this, variables)? && close_if_successful(this)?)
    }

    /// Works in the caller's task for as long as nothing must be awaited. True if the run is then done.
    fn start_in_task(this: &Bound<'_, Self>, variables: Variables) -> PyResult<bool> {
        let py = this.py();
        this.get().lock(py)?.machine.task_joins();
        Stepper::new(this.clone().unbind(), none(py), variables).resume(py, None)?;
        this.get().is_done(py)
    }

    /// As `succeed_here` is to `start_here`.
    fn succeed_in_task(this: &Bound<'_, Self>, variables: Variables, event_loop: Obj) -> PyResult<bool> {
        this.get().set_loop(this.py(), event_loop)?;
        Ok(Run::start_in_task(this, variables)? && close_if_successful(this)?)
    }

    /// Those that the watchdog has left.
    fn perform_effects(this: &Bound<'_, Self>) {
        alarms::abort_on_error(this, Run::update(this, |_| ()));
    }

    /// Starts the run without calling any executor on this thread.
    fn start_elsewhere(this: &Bound<'_, Self>) -> PyResult<()> {
        Run::update(this, Machine::queue_ready_nodes)
    }

    /// Does blocking work on this thread until there is none. False if it ended in a call that was given up.
    fn advance(this: &Bound<'_, Self>, role: Role, variables: Variables) -> PyResult<bool> {
        park_at_shutdown();
        thread_lane::advance(this, role, &variables)
    }

    fn stepper(this: Py<Self>, task: Obj, variables: Variables) -> Stepper {
        park_at_shutdown();
        Stepper::new(this, task, variables)
    }

    fn cancel(this: &Bound<'_, Self>, reason: String, is_patient: bool) -> PyResult<()> {
        Run::update(this, |machine| machine.cancel(reason, is_patient))
    }

    /// Stops the run, so that its caller raises this.
    fn abort(this: &Bound<'_, Self>, exception: Obj, is_interrupt: bool) -> PyResult<()> {
        let status = if is_interrupt { Status::Cancelled } else { Status::Error };
        Run::update(this, |machine| machine.abort(status, exception))
    }

    /// Makes a run that has ended an `Error` after all.
    fn overrule(this: &Bound<'_, Self>, message: String) -> PyResult<()> {
        Run::update(this, |machine| machine.overrule(message))
    }

    #[getter]
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.lock(py)?.machine.is_done())
    }

    fn progress(&self, py: Python<'_>) -> PyResult<Progress> {
        let machine = &self.lock(py)?.machine;
        let running = machine.calls_under_way().map(|site| {
            let frame = Some(site.frame.key()).filter(|key| !key.is_empty()).map(|key| text(py, key));
            (frame, site.frame.program.object.get().id(py, site.node), site.execution_index())
        });
        Ok(Progress {
            steps: machine.journal.counter,
            running: running.collect(),
            usage: machine.journal.usage.into(),
        })
    }

    /// The seats that calls which were given up still hold. `on_freed(seat)` is called as each returns.
    fn hand_over_seats(&self, py: Python<'_>, on_freed: Obj) -> PyResult<Vec<usize>> {
        let mut engine = self.lock(py)?;
        let held = engine.machine.watch_held_seats();
        if !held.is_empty() {
            self.services.lock(py)?.on_seat_freed.get_or_insert_with(|| (on_freed.clone(), held.len()));
        }
        Ok(held)
    }

    /// Lets go of all that served the run, and returns its `Status`.
    fn close(run: &Bound<'_, Self>) -> PyResult<Obj> {
        let (py, this) = (run.py(), run.get());
        if this.lender.id() != 0 {
            guard::check_all(run, None)?;
            this.lender.write_off(py)?;
        }
        let _services = {
            let mut services = this.services.lock(py)?;
            let lasting = Services { on_seat_freed: services.on_seat_freed.take(), ..Services::default() };
            std::mem::replace(&mut *services, lasting)
        };
        let mut engine = this.lock(py)?;
        let callees = (std::mem::take(&mut engine.callees), engine.machine.end_reuse());
        let status = engine.machine.ending.as_ref().map_or(Status::Cancelled, |ending| ending.status);
        drop(engine);
        drop(callees);
        python_status(py, status)
    }

    /// What the caller must raise, in place of returning a result.
    fn take_raised(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        let (raised, refusal) = Some(self.lock(py)?)
            .map(|mut engine| (engine.machine.raised.take(), engine.machine.take_refusal()))
            .unwrap_or_default();
        let error = |refusal| match refusal {
            ResumeRefusal::OfAnswer(why) => InputError::new_err((why,)),
            ResumeRefusal::OfChange(why) => AnswerAtStake::new_err((why,)),
        };
        Ok(raised.or_else(|| refusal.map(|refusal| exception_of(py, error(refusal)))))
    }

    /// The exception of the executor that failed the run.
    fn take_cause(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        let cause =
            self.lock(py)?.machine.ending.as_mut().and_then(|ending| ending.failure.as_mut()?.cause.take());
        Ok(cause.map(|cause| exception_of(py, error_of(py, cause))))
    }

    fn summary(&self, py: Python<'_>) -> PyResult<Summary> {
        let machine = &self.lock(py)?.machine;
        let failure = machine.ending.as_ref().and_then(|ending| ending.failure.as_ref());
        let pending = machine
            .pending()
            .map(|(id, pause)| Pending::new(id.clone(), pause.clone(), self.classes.bind(py)));
        Ok(Summary {
            error: failure.map(|failure| failure.message.clone()),
            failed_node: failure
                .and_then(|failure| Some(machine.root().program.object.get().id(py, failure.node?))),
            started_at: machine.started_at,
            finished_at: machine.ending.as_ref().map_or(machine.started_at, |ending| ending.finished_at),
            records: machine.journal.counter,
            pending: pending.collect(),
            wakes_at: machine.ending.as_ref().and_then(|ending| ending.wakes_at),
        })
    }

    fn seats(&self, py: Python<'_>) -> PyResult<Vec<SeatState>> {
        let uses = self.lock(py)?.machine.seat_uses(false);
        seat_states(uses, self.classes.bind(py))
    }

    #[getter]
    fn report(this: Py<Self>) -> Report {
        Report::of_run(this)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        if let Some(services) = self.services.for_collector(&visit) {
            let Services { variables, deps, event_loop, driver, lease, recorder, channel, .. } = &*services;
            let objects = [deps, event_loop, driver, lease, recorder, channel].into_iter().flatten();
            objects
                .chain(variables.iter().map(Variables::object))
                .try_for_each(|object| object.traverse(&visit))?;
        }
        visit.call(&self.classes)?;
        let engine = self.engine.for_collector(&visit);
        engine
            .iter()
            .flat_map(|engine| engine.machine.programs())
            .try_for_each(|program| visit.call(&program.object))
    }

    fn __clear__(&self, py: Python<'_>) -> PyResult<()> {
        let services = std::mem::take(&mut *self.services.lock(py)?);
        drop(services);
        Ok(())
    }
}
