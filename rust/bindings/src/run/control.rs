//! What the Python side does to a run: make it, connect it, drive it, stop it, and close it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loopledger_core::run::{Machine, ResumeRefusal, Status, Verdict};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;

use super::event::{EventQueue, kind_named};
use super::failures::{error_of, exception_of};
use super::live_report::LiveReport;
use super::settings::Settings;
use super::stored::Outbox;
use super::task_lane::Stepper;
use super::thread_lane::{self, Role};
use super::{Engine, Run, Services, alarms, guard};
use crate::hooks::{AnswerAtStake, InputError};
use crate::program::{Program, ProgramHandle};
use crate::raw::{Lock, Obj, Variables, park_at_shutdown};
use crate::report::Report;
use crate::status::python_status;
use crate::system::{now, seconds};
use crate::values::{Lender, none};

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
    #[pyo3(signature = (program, input, variables, max_threads, key_scope, settings = None))]
    fn new(
        py: Python<'_>,
        program: Py<Program>,
        input: Obj,
        variables: Variables,
        max_threads: usize,
        key_scope: Option<u64>,
        settings: Option<Settings<'_>>,
    ) -> PyResult<Self> {
        park_at_shutdown();
        let classes = program.get().classes.clone_ref(py);
        let (input, now) = (classes.get().mapping(&input, "the input")?, now());
        // The clock's nanoseconds are random enough to keep runs' retries apart, and cost no system call.
        let mut machine =
            Machine::new(ProgramHandle::new(py, program), input, max_threads, now, now.steady.0);
        machine.journal.key_scope = key_scope;
        let (id, deps) = match settings {
            Some(settings) => settings.apply(py, &mut machine)?,
            None => (None, None),
        };
        Ok(Run {
            has_deps: deps.is_some(),
            engine: Lock::new(Engine { machine, callees: Vec::new() }),
            services: Lock::new(Services { variables: Some(variables), deps, ..Services::default() }),
            id: id.map_or_else(OnceLock::new, OnceLock::from),
            classes,
            lender: Lender::default(),
            is_stored: AtomicBool::new(false),
            keeps_events: AtomicBool::new(false),
        })
    }

    /// Makes a resume's changes, before the run starts: forgets what the `restarted` executions have done,
    /// answers pauses, and merges `input` into the run's own.
    fn amend(
        &self,
        py: Python<'_>,
        restarted: Vec<String>,
        answers: Vec<(String, Obj)>,
        input: Option<Obj>,
    ) -> PyResult<()> {
        for execution in restarted {
            self.lock(py)?.machine.restart(&execution);
        }
        for (pause, answer) in answers {
            let answer = self.classes.get().mapping(&answer, "the answer")?;
            self.lock(py)?.machine.settle_pause(pause, Verdict::Answer(answer));
        }
        let Some(input) = input else { return Ok(()) };
        let changes = self.classes.get().mapping(&input, "the input")?;
        self.lock(py)?.machine.change_input(&changes).map_err(|message| InputError::new_err((message,)))
    }

    /// What the store says of a pause: its answer, or with `None` that it has expired.
    fn settle_pause(this: &Bound<'_, Self>, pause: String, answer: Option<Obj>, at: i64) -> PyResult<()> {
        let answer =
            answer.map(|answer| this.get().classes.get().mapping(&answer, "the answer")).transpose()?;
        let mut engine = this.get().lock(this.py())?;
        engine.machine.set_time(now());
        // To settle a run that has not been started would start it, and none of its pauses waits yet.
        let was_waiting = engine
            .machine
            .settle_pause(pause, answer.map_or(Verdict::Expired, |answer| Verdict::Offer(answer, at)));
        if was_waiting { Run::unlock(this, engine) } else { Ok(()) }
    }

    /// Lets the calls under way finish, and starts no others.
    fn wind_down(this: &Bound<'_, Self>, reason: &str) -> PyResult<()> {
        Run::update(this, |machine| machine.wind_down(reason))
    }

    #[getter]
    fn id(&self) -> &str {
        self.run_id()
    }

    /// The timeout counts from now. This does not start the run.
    fn start_timeout(this: &Bound<'_, Self>, timeout: f64) -> PyResult<()> {
        let mut engine = this.get().lock(this.py())?;
        engine.machine.set_time(now());
        engine.machine.set_timeout(seconds(timeout));
        drop(engine);
        alarms::renew(this)
    }

    /// Has the run ask this lease for its stateful executors.
    fn lease_from(&self, py: Python<'_>, lease: Obj) -> PyResult<()> {
        self.services.lock(py)?.lease = Some(lease);
        Ok(())
    }

    /// For a caller that is a task. A driver that was made for a thread is let go of.
    fn move_to_loop(&self, py: Python<'_>, event_loop: Obj) -> PyResult<()> {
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

    /// From now on, no call starts until the recorder has had the facts before it committed.
    fn record_to(this: Bound<'_, Self>, recorder: Obj, keeps_events: bool) -> PyResult<Outbox> {
        let (py, run) = (this.py(), this.get());
        run.services.lock(py)?.recorder = Some(recorder);
        let mut engine = run.lock(py)?;
        engine.machine.journal.attach_store();
        if keeps_events {
            engine.machine.stream.get_or_insert_default().keep_copies();
        }
        drop(engine);
        run.is_stored.store(true, Relaxed);
        run.keeps_events.store(keeps_events, Relaxed);
        Ok(Outbox(this.unbind()))
    }

    /// From now on, the run queues its events of these kinds, and wakes the channel.
    fn stream_to(
        this: Bound<'_, Self>,
        channel: Obj,
        kinds: Option<Vec<String>>,
        limit: usize,
    ) -> PyResult<EventQueue> {
        let kinds = kinds.map(|names| names.iter().map(|name| kind_named(name)).collect()).transpose()?;
        this.get().lock(this.py())?.machine.stream.get_or_insert_default().add_reader(kinds, limit);
        this.get().services.lock(this.py())?.channel = Some(channel);
        Ok(EventQueue(this.unbind()))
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
        this.get().move_to_loop(this.py(), event_loop)?;
        Ok(Run::start_in_task(this, variables)? && close_if_successful(this)?)
    }

    /// Performs the effects that the watchdog's thread has left for another.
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

    #[getter]
    fn report(this: Bound<'_, Self>) -> PyResult<Bound<'_, LiveReport>> {
        let py = this.py();
        Bound::new(py, PyClassInitializer::from(Report::of_run(this.unbind())).add_subclass(LiveReport))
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
