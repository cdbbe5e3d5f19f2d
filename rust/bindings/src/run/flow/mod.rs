//! The body of a flow, as it asks the machine for calls and takes their results.
//!
//! `loopledger._flows` has the subclasses of [`Body`] and [`Step`], and their methods that are called from here.

mod awaiting;
mod blocking;
mod steps;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

pub use awaiting::StepCall;
use loopledger_core::run::{self, Handed, Machine, Worker};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
pub use steps::{Step, Target};

use super::failures::{error_of, exception_of};
use super::work::Bench;
use super::{Context, PythonHost, Run};
use crate::raw::{Attached, Lock, Obj, Variables, thread_safe, value_of_variable};
use crate::values::Kept;
use awaiting::{Hurry, Unstarted};

/// The body whose code is running. Its tasks inherit it, and its steps don't.
fn current_variable(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make =
        || py.import("contextvars")?.call_method1("ContextVar", ("loopledger_flow",)).map(Bound::unbind);
    Ok(VARIABLE.get_or_try_init(py, make)?.bind(py))
}

/// Tells the current thread from all others that are alive.
#[inline]
fn this_thread() -> usize {
    thread_local!(static HERE: u8 = const { 0 });
    HERE.with(|here| std::ptr::from_ref(here).addr())
}

/// Lets the run's flows leave the calls behind that were journaled at or before this record counter.
#[pyfunction]
pub fn upgrade_flows(py: Python<'_>, run: &Run, until: u64) -> PyResult<()> {
    run.lock(py)?.machine.upgrade_flows(until);
    Ok(())
}

#[derive(Default)]
struct BodyState {
    /// `None` while it is in use.
    bench: Option<Box<Bench>>,
    /// Set while an async body's loop runs.
    hurry: Option<Hurry>,
    unstarted: Unstarted,
}

thread_safe!(BodyState { bench, hurry, unstarted });

#[pyclass(frozen, subclass, module = "loopledger._core")]
pub struct Body {
    run: Py<Run>,
    body: run::Body,
    /// `None` for an async body, which may go on on any worker.
    worker: Option<Worker>,
    max_steps: u64,
    /// The thread on which its code runs, or 0.
    thread: AtomicUsize,
    /// The `Target` of each step that it has called.
    targets: Py<PyDict>,
    /// The context variables of the run's caller.
    variables: Attached<Variables>,
    /// When the call of its first result started and when that of its last ended, in ms since the epoch.
    times: [AtomicI64; 2],
    state: Lock<BodyState>,
}

impl Run {
    /// Whether the call is a flow's or one of its steps', whose result the machine turns into outputs itself.
    #[inline(never)]
    pub(super) fn wants_plain_result(&self, py: Python<'_>, ticket: run::Ticket) -> bool {
        self.lock(py).is_ok_and(|engine| engine.machine.wants_plain_result(ticket))
    }
}

impl Body {
    #[inline]
    fn current(py: Python<'_>) -> PyResult<Option<Bound<'_, Body>>> {
        let body = value_of_variable(current_variable(py)?)?.and_then(|body| body.cast_into::<Body>().ok());
        Ok(body.filter(|body| body.get().thread.load(Relaxed) == this_thread()))
    }

    #[inline]
    fn target<'py>(this: &Bound<'py, Self>, step: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Target>> {
        let targets = this.get().targets.bind(this.py());
        if let Some(target) = targets.get_item(step)? {
            return Ok(target.cast_into()?);
        }
        let target = this.call_method1(intern!(this.py(), "admit"), (step,))?;
        targets.set_item(step, &target)?;
        Ok(target.cast_into()?)
    }

    /// Changes the run on behalf of the body. `None` if the body has been given up.
    fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut Machine<PythonHost>, run::Body) -> T,
    ) -> PyResult<Option<T>> {
        Run::update(self.run.bind(py), |machine| {
            machine.is_current(self.body.ticket).then(|| change(machine, self.body))
        })
    }

    #[inline]
    fn note_time(&self, result: &Handed<PythonHost>) {
        let [first, last] = &self.times;
        if first.load(Relaxed) == 0 {
            first.store(result.started_at, Relaxed);
        }
        last.store(last.load(Relaxed).max(result.finished_at), Relaxed);
    }

    /// What the body gets for a result: the step's value, or a `StepFailed`.
    #[inline]
    fn open(this: &Bound<'_, Self>, target: &Target, result: Handed<PythonHost>) -> PyResult<Obj> {
        let (py, classes) = (this.py(), &this.get().run.get().classes);
        this.get().note_time(&result);
        if !result.has_failed {
            return target.result(py, result.value, classes);
        }
        let (cause, place) = result.failure.map(|failure| (failure.cause, failure.place)).unwrap_or_default();
        let cause = cause.map(|cause| exception_of(py, error_of(py, cause)));
        let arguments = (&target.name, Kept::plain_new(result.value), result.number, cause, place);
        Err(PyErr::from_value(this.call_method1(intern!(py, "failure"), arguments)?))
    }

    /// The id of a result's call, and its value or its exception. `targets` has the call's target by that id.
    fn open_any<'py>(
        this: &Bound<'py, Self>,
        result: Handed<PythonHost>,
        targets: &Bound<'py, PyDict>,
    ) -> PyResult<(usize, Option<Obj>, Option<Obj>)> {
        let (id, target) = (result.id, targets.as_any().get_item(result.id)?.cast_into::<Target>()?);
        targets.del_item(id)?;
        Ok(match Body::open(this, target.get(), result) {
            Ok(value) => (id, Some(value), None),
            Err(error) => (id, None, Some(exception_of(this.py(), error))),
        })
    }
}

#[pymethods]
impl Body {
    /// Makes the call that has `ctx` a flow's body, in the current context.
    #[new]
    fn new(py: Python<'_>, ctx: &Context, max_steps: u64, is_async: bool) -> PyResult<Self> {
        let (body, worker) = ctx.update(py, |machine, ticket| {
            (machine.begin_flow(ticket, max_steps), machine.worker_of(ticket))
        })?;
        let variables = ctx.run.get().services.lock(py)?.variables.clone();
        Ok(Body {
            run: ctx.run.clone_ref(py),
            body,
            worker: worker.filter(|_| !is_async),
            max_steps,
            thread: AtomicUsize::new(if is_async { 0 } else { this_thread() }),
            targets: PyDict::new(py).unbind(),
            variables: Attached::new(
                variables.ok_or_else(|| crate::hooks::LoopledgerError::new_err(("the run is over",)))?,
            ),
            times: Default::default(),
            state: Lock::new(BodyState::default()),
        })
    }

    /// The body whose code is running on this thread.
    #[staticmethod]
    #[pyo3(name = "current")]
    fn get_current(py: Python<'_>) -> PyResult<Option<Bound<'_, Body>>> {
        Body::current(py)
    }

    /// Makes it the body of the steps that are called in this context, and in copies of it.
    fn enter(this: &Bound<'_, Self>) -> PyResult<()> {
        current_variable(this.py())?.call_method1(intern!(this.py(), "set"), (this,)).map(drop)
    }

    /// Its code no longer runs.
    fn leave(&self, py: Python<'_>) -> PyResult<()> {
        self.thread.store(0, Relaxed);
        let _hurry = self.state.lock(py)?.hurry.take();
        Ok(())
    }

    /// Calls a step from a blocking body, and returns its result.
    fn call(
        this: &Bound<'_, Self>,
        step: &Bound<'_, PyAny>,
        args: &Bound<'_, PyTuple>,
        kwargs: &Bound<'_, PyDict>,
    ) -> PyResult<Obj> {
        blocking::call(this, &Body::target(this, step)?, args, Some(kwargs))
    }

    /// The call of a step from an async body, to be awaited.
    fn acall(
        this: &Bound<'_, Self>,
        step: &Bound<'_, PyAny>,
        args: &Bound<'_, PyTuple>,
        kwargs: &Bound<'_, PyDict>,
    ) -> PyResult<StepCall> {
        StepCall::new(this, Body::target(this, step)?, args, Some(kwargs))
    }

    /// Asks for a call without waiting for it, and enters its target in `targets`. `None` if the body was given up.
    fn start(
        this: &Bound<'_, Self>,
        step: &Bound<'_, PyAny>,
        args: &Bound<'_, PyTuple>,
        targets: &Bound<'_, PyDict>,
    ) -> PyResult<Option<usize>> {
        let target = Body::target(this, step)?;
        let mut request =
            Some(target.get().request(this.py(), Target::arguments(&target, this, args, None)?));
        let id = this
            .get()
            .update(this.py(), |machine, body| {
                request.take_if(|_| machine.takes_calls(body)).map(|request| machine.ask(body, request))
            })?
            .flatten();
        id.map_or(Ok(()), |id| targets.set_item(id, target))?;
        Ok(id)
    }

    fn cancel(&self, py: Python<'_>, id: usize) -> PyResult<()> {
        self.update(py, |machine, body| machine.cancel_ask(body, id)).map(drop)
    }

    /// For an async body that is idle: the id, and the value or the exception, of the next call that is over.
    #[allow(clippy::type_complexity)]
    fn take(
        this: &Bound<'_, Self>,
        targets: &Bound<'_, PyDict>,
    ) -> PyResult<Option<(usize, Option<Obj>, Option<Obj>)>> {
        let result = this.get().update(this.py(), Machine::take_result)?.flatten();
        result.map(|result| Body::open_any(this, result, targets)).transpose()
    }

    /// Likewise for a blocking body, which waits for it. Once the body has raised, this waits for all its calls.
    #[allow(clippy::type_complexity)]
    fn wait(
        this: &Bound<'_, Self>,
        targets: &Bound<'_, PyDict>,
    ) -> PyResult<Option<(usize, Option<Obj>, Option<Obj>)>> {
        blocking::wait(this, None)?.map(|result| Body::open_any(this, result, targets)).transpose()
    }

    /// `fatal_failures` are the numbers of the records whose failures it has raised; `None` if it has returned.
    fn end(&self, py: Python<'_>, fatal_failures: Option<Vec<u64>>) -> PyResult<()> {
        self.update(py, |machine, body| machine.end_flow(body, fatal_failures)).map(drop)
    }

    /// Whether an async body that has raised has no call under way any more.
    fn is_drained(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.update(py, Machine::is_drained)?.unwrap_or(true))
    }

    /// Fails the run for a mistake in the flow's code.
    fn fail(&self, py: Python<'_>, message: &str) -> PyResult<()> {
        self.update(py, |machine, _| machine.fail_for_mistake(message)).map(drop)
    }

    /// Whether it was given up or its run has failed, so that it will get no more results.
    fn is_stopped(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.run.get().lock(py)?.machine.is_stopped(self.body))
    }

    /// The seconds from the start of the flow to its last result, which are the same in a replay.
    fn elapsed(&self) -> f64 {
        let [first, last] = &self.times;
        (last.load(Relaxed) - first.load(Relaxed)) as f64 / 1000.0
    }

    /// An async body's loop runs on this thread until `leave`. `ready` is its queue of callbacks. `step_out` gives
    /// the thread back to the loop that ran before, and `step_in` takes it again.
    fn resume(&self, py: Python<'_>, ready: Obj, step_out: Obj, step_in: Obj) -> PyResult<()> {
        self.thread.store(this_thread(), Relaxed);
        let _earlier = self.state.lock(py)?.hurry.replace(Hurry::new(ready, step_out, step_in));
        Ok(())
    }

    /// Whether an async body has kept its thread for so long that others should have a turn.
    fn has_had_its_turn(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.state.lock(py)?.hurry.as_ref().is_none_or(|hurry| hurry.is_over(crate::system::now())))
    }

    /// The name, and the code and offset, of a call that was made and not awaited.
    fn forgotten_call(&self, py: Python<'_>) -> PyResult<Option<(String, Obj, i32)>> {
        Ok(self.state.lock(py)?.unstarted.first())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.run)?;
        self.variables.for_collector(&visit).object().traverse(&visit)?;
        visit.call(&self.targets)
    }
}
