//! The loop for async executors: an awaitable that drives one coroutine after another.

use std::time::Duration;

use loopledger_core::run::{Next, Outcome, Status, Ticket, Worker};
use pyo3::exceptions::{PyGeneratorExit, PyStopIteration};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::failures::exception_of;
use super::files::{Working, enter_call, pass_call_to_tasks};
use super::interrupts::{Exposure, between_calls};
use super::perform::{Performed, digest, perform};
use super::scope::Scope;
use super::work::{Bench, Routine};
use super::{PythonHost, Run, Services};
use crate::hooks::CancelledError;
use crate::raw::{Attached, Exact, Lock, Obj, Sent, Variables, thread_safe};
use crate::values::none;

/// How long coroutines that never suspend may keep the event loop from its other work.
const TURN: Duration = Duration::from_millis(2);

#[derive(Default)]
struct StepperState {
    /// The call that is under way, and its context variables while it is suspended.
    call: Option<(Ticket, Routine)>,
    variables: Option<Variables>,
    /// A coroutine of ours that must finish first: a wait for the store or for the stream's reader.
    wait: Option<Obj>,
    /// The machine was told that the call has suspended.
    is_suspended: bool,
    bench: Bench,
}

thread_safe!(StepperState { call, variables, wait, is_suspended, bench });
thread_safe!((Ticket, Routine));

#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct Stepper {
    run: Py<Run>,
    /// `None` in the task that waits for the run.
    task: Attached<Obj>,
    callers_variables: Attached<Variables>,
    state: Lock<Option<Box<StepperState>>>,
}

enum CallState {
    Suspended(Obj),
    Finished(Option<(Ticket, Outcome<PythonHost>)>),
}

impl Stepper {
    pub fn new(run: Py<Run>, task: Obj, callers_variables: Variables) -> Self {
        Stepper {
            run,
            task: Attached::new(task),
            callers_variables: Attached::new(callers_variables),
            state: Lock::new(None),
        }
    }

    /// Whether this stepper works in the task that awaits the run.
    /// There it makes only calls that can't suspend, and leaves the rest to tasks of their own: a task
    /// can't tell its cancellation from that of an executor's own `asyncio.timeout`.
    #[inline(always)]
    fn is_in_callers_task(&self, py: Python<'_>) -> bool {
        self.task.get(py).is(&none(py))
    }

    /// Works until something must be awaited. Returns what to yield to the task, or `None` at the end.
    pub fn resume(&self, py: Python<'_>, thrown: Option<PyErr>) -> PyResult<Option<Obj>> {
        let _exposure = Exposure::of(self.run.bind(py));
        let mut state = self.state.lock(py)?.take().unwrap_or_default();
        let mut scope = Scope::enter(py, self.callers_variables.get(py), state.variables.take())?;
        let error = match self.work(py, &mut state, &mut scope, thrown) {
            Ok(None) => return Ok(None),
            Ok(yielded) => {
                state.variables = scope.leave();
                *self.state.lock(py)? = Some(state);
                return Ok(yielded);
            }
            Err(error) => error,
        };
        // Someone else cancelled the task, or the loop's thread was interrupted.
        let is_cancellation =
            error.is_instance_of::<CancelledError>(py) || error.is_instance_of::<PyGeneratorExit>(py);
        let exception = exception_of(py, error);
        Run::update(self.run.bind(py), |machine| {
            if is_cancellation {
                machine.cancel("the run's task was cancelled".to_owned(), false);
            } else {
                machine.abort(Status::Cancelled, exception.clone());
            }
            if let Some((ticket, _)) = state.call {
                machine.complete(ticket, Outcome::Nothing);
            }
        })?;
        Ok(None)
    }

    fn work(
        &self,
        py: Python<'_>,
        state: &mut StepperState,
        scope: &mut Scope<'_>,
        thrown: Option<PyErr>,
    ) -> PyResult<Option<Obj>> {
        let run = self.run.bind(py);
        let _working = Working::on(run);
        let mut progress = self.wake(run, state, thrown)?;
        let mut turn_ends = None;
        loop {
            let finished = match progress {
                CallState::Finished(finished) => finished,
                CallState::Suspended(yielded) => return self.suspend(run, state).map(|()| Some(yielded)),
            };
            let time = between_calls(py);
            let turn_is_over = time.steady >= *turn_ends.get_or_insert(time.steady + TURN);
            let mut engine = run.get().lock_at(py, time)?;
            if let Some((ticket, _)) = finished
                && std::mem::take(&mut state.is_suspended)
            {
                engine.machine.task_wakes(ticket); // we hold the task too, so this runs no destructor
            }
            let stops_here = turn_is_over
                || (self.is_in_callers_task(py) && matches!(finished, Some((_, Outcome::NeedsTask(_)))));
            let next = match (finished, stops_here) {
                (Some((ticket, outcome)), false) => {
                    engine.machine.complete_and_next(ticket, outcome, Worker::Task)
                }
                (Some((ticket, outcome)), true) => {
                    engine.machine.complete(ticket, outcome).then_some(Next::Again)
                }
                (None, false) => Some(engine.machine.next(Worker::Task)),
                (None, true) => Some(Next::Again),
            };
            let must_wait = |next: &Next| stops_here || matches!(next, Next::Commit | Next::WaitForReader);
            let next =
                next.filter(|next| !(must_wait(next) && self.is_in_callers_task(py))).unwrap_or_else(|| {
                    engine.machine.task_leaves();
                    Next::Idle
                });
            let work = engine.work_for(run, next, &mut state.bench);
            Run::unlock(run, engine)?;

            progress = match (work, next) {
                (Some((ticket, work)), _) => {
                    scope.renew(py)?;
                    match perform(run, scope, &mut state.bench, ticket, work)? {
                        Performed::Awaits(mut routine)
                            if self.is_in_callers_task(py) && routine.may_suspend =>
                        {
                            if routine.variables.is_none() {
                                routine.variables = scope.hand_over(py)?;
                            }
                            CallState::Finished(Some((ticket, Outcome::NeedsTask(Box::new(routine)))))
                        }
                        Performed::Awaits(mut routine) => {
                            if !self.is_in_callers_task(py) && routine.may_suspend {
                                routine.with_variables(py, |_| pass_call_to_tasks(run, ticket))?;
                            }
                            if !routine.object.is_coroutine() {
                                routine.object = routine.object.call_method(intern!(py, "__await__"), &[])?;
                            }
                            let stepped = self.step_call(py, ticket, &routine, false, None);
                            if !matches!(stepped, Ok(CallState::Finished(_))) {
                                state.call = Some((ticket, routine));
                            }
                            stepped?
                        }
                        Performed::CameTo(outcome) => CallState::Finished(Some((ticket, outcome))),
                        Performed::NotCalled => CallState::Finished(None),
                    }
                }
                (None, Next::Commit) => self.wait_for_store(py, state)?,
                (None, Next::WaitForReader) => self.wait_for_reader(py, state)?,
                (None, Next::Idle) => return Ok(None),
                (None, _) if turn_is_over => return Ok(Some(none(py))),
                (None, _) => CallState::Finished(None),
            };
        }
    }

    /// Goes on with whatever the task was suspended in.
    fn wake(
        &self,
        run: &Bound<'_, Run>,
        state: &mut StepperState,
        thrown: Option<PyErr>,
    ) -> PyResult<CallState> {
        let py = run.py();
        if let (Some((ticket, _)), None, None) = (&state.call, &state.wait, &thrown) {
            let mut engine = run.get().lock(py)?;
            let (for_store, for_reader) =
                (engine.machine.must_wait_for_store(*ticket), engine.machine.must_wait_for_reader(*ticket));
            drop(engine);
            if for_store {
                return self.wait_for_store(py, state);
            } else if for_reader {
                return self.wait_for_reader(py, state);
            }
        }
        self.drive(py, state, thrown)
    }

    fn wait_for_store(&self, py: Python<'_>, state: &mut StepperState) -> PyResult<CallState> {
        self.wait_for(state, |services| &services.recorder, intern!(py, "commit_soon"))
    }

    fn wait_for_reader(&self, py: Python<'_>, state: &mut StepperState) -> PyResult<CallState> {
        self.wait_for(state, |services| &services.channel, intern!(py, "room"))
    }

    /// Waits for a service, whose `method` returns a coroutine, or `None` if there is nothing to wait for.
    fn wait_for(
        &self,
        state: &mut StepperState,
        service: fn(&Services) -> &Option<Obj>,
        method: &Bound<'_, PyString>,
    ) -> PyResult<CallState> {
        // Another thread may have closed the run since it told us to wait.
        let service = service(&*self.run.get().services.lock(method.py())?).clone();
        let wait = service.map(|service| service.call_method(method, &[])).transpose()?;
        state.wait = wait.filter(|wait| !matches!(wait.exact(), Exact::None));
        self.drive(method.py(), state, None)
    }

    fn drive(
        &self,
        py: Python<'_>,
        state: &mut StepperState,
        mut thrown: Option<PyErr>,
    ) -> PyResult<CallState> {
        if let Some(wait) = state.wait.take() {
            match step(py, &wait, thrown.take()) {
                Ok(Sent::Yielded(yielded)) => {
                    state.wait = Some(wait);
                    return Ok(CallState::Suspended(yielded));
                }
                Ok(Sent::Returned(_)) => {}
                Err(error) => thrown = Some(error),
            }
        }
        let Some((ticket, routine)) = &state.call else {
            return thrown.map_or(Ok(CallState::Finished(None)), Err);
        };
        let stepped = self.step_call(py, *ticket, routine, state.is_suspended, thrown)?;
        if let CallState::Finished(_) = stepped {
            state.call = None;
        }
        Ok(stepped)
    }

    #[inline(always)]
    fn step_call(
        &self,
        py: Python<'_>,
        ticket: Ticket,
        routine: &Routine,
        was_suspended: bool,
        thrown: Option<PyErr>,
    ) -> PyResult<CallState> {
        enter_call(ticket);
        let returned = match routine.with_variables(py, |object| step(py, object, thrown)) {
            Ok(Sent::Yielded(yielded)) => return Ok(CallState::Suspended(yielded)),
            Ok(Sent::Returned(value)) => Ok(value),
            Err(error) if self.was_cancelled_by_another(py, ticket, &error)? => return Err(error),
            Err(error) => Err(error),
        };
        if was_suspended {
            self.forget_cancellations(py)?;
        }
        let outcome =
            digest(self.run.bind(py), ticket, returned, &routine.arguments, routine.snapshot.as_ref())?;
        Ok(CallState::Finished(Some((ticket, outcome))))
    }

    /// Resets the task's count of cancellations. Those that a call has dealt with must not count against the next.
    fn forget_cancellations(&self, py: Python<'_>) -> PyResult<()> {
        while self.task.get(py).call_method(intern!(py, "uncancel"), &[])?.bind(py).is_truthy()? {}
        Ok(())
    }

    /// Whether other code cancelled this task.
    /// A coroutine may also raise `CancelledError` on its own, which is a failure like any other.
    #[cold]
    fn was_cancelled_by_another(&self, py: Python<'_>, ticket: Ticket, error: &PyErr) -> PyResult<bool> {
        Ok(error.is_instance_of::<CancelledError>(py)
            && !self.is_in_callers_task(py)
            && self.run.get().lock(py)?.machine.is_current(ticket)
            && self.task.get(py).call_method(intern!(py, "cancelling"), &[])?.bind(py).is_truthy()?)
    }

    fn suspend(&self, run: &Bound<'_, Run>, state: &mut StepperState) -> PyResult<()> {
        // A task that only waits for the store or the reader will take what is ready afterwards.
        let Some((ticket, _)) = state.call else { return Ok(()) };
        if std::mem::replace(&mut state.is_suspended, true) {
            return Ok(());
        }
        Run::update(run, |machine| machine.task_suspends(ticket, self.task.get(run.py()).clone()))
    }
}

#[inline(always)]
fn step(py: Python<'_>, routine: &Obj, thrown: Option<PyErr>) -> PyResult<Sent> {
    match thrown {
        None => routine.send(py, &none(py)),
        Some(thrown) => throw(py, routine, thrown),
    }
}

#[cold]
fn throw(py: Python<'_>, routine: &Obj, thrown: PyErr) -> PyResult<Sent> {
    match routine.call_method(intern!(py, "throw"), &[exception_of(py, thrown)]) {
        Ok(yielded) => Ok(Sent::Yielded(yielded)),
        Err(error) if error.is_instance_of::<PyStopIteration>(py) => {
            Ok(Sent::Returned(error.value(py).getattr(intern!(py, "value"))?.into()))
        }
        Err(error) => Err(error),
    }
}

#[pymethods]
impl Stepper {
    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        self.resume(py, None)
    }

    #[pyo3(signature = (exception, *_traceback))]
    fn throw(&self, exception: Bound<'_, PyAny>, _traceback: &Bound<'_, PyAny>) -> PyResult<Obj> {
        self.resume(exception.py(), Some(PyErr::from_value(exception)))?
            .ok_or_else(|| PyStopIteration::new_err(()))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.run)?;
        self.callers_variables.for_collector(&visit).object().traverse(&visit)?;
        self.task.for_collector(&visit).traverse(&visit)
    }
}
