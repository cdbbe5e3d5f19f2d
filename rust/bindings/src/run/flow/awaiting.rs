//! The coroutine that an async body gets when it calls a step.
//!
//! If the body has nothing else to do, it would be idle until this call has its result. So a result that is at
//! hand, or a step that can't suspend, needs no future and no turn of the body's loop.

use std::time::Duration;

use loopledger_core::run::{Handed, Moment, Now, Outcome, Ticket, Worker};
use pyo3::exceptions::{PyRuntimeError, PyStopIteration};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rustc_hash::FxHashMap;

use super::{Body, Target};
use crate::raw::{Lock, Obj, Sent, current_instruction, thread_safe};
use crate::run::failures::failure;
use crate::run::interrupts::between_calls;
use crate::run::perform::{Performed, digest, perform};
use crate::run::scope::Scope;
use crate::run::work::{Bench, Routine, Work};
use crate::run::{PythonHost, Run};
use crate::system::now;
use crate::values::{PyValue, none};

/// How long a body may keep the thread's event loop from its other work.
const TURN: Duration = Duration::from_millis(2);

/// What it takes to make a call in the midst of the body's code. See `Body.resume`.
#[derive(Clone)]
pub struct Hurry {
    ready: Obj,
    step_out: Obj,
    step_in: Obj,
    turn_ends: Moment,
}

thread_safe!(Hurry { ready, step_out, step_in, turn_ends });

impl Hurry {
    pub fn new(ready: Obj, step_out: Obj, step_in: Obj) -> Self {
        Hurry { ready, step_out, step_in, turn_ends: now().steady + TURN }
    }

    pub fn is_over(&self, time: Now) -> bool {
        time.steady >= self.turn_ends
    }
}

/// Where in the flow's code a step was called.
struct Site {
    target: Py<Target>,
    code: Obj,
    offset: i32,
}

thread_safe!(Site { target, code, offset });

/// The calls that were made and have not been awaited or closed yet, by their numbers.
#[derive(Default)]
pub struct Unstarted {
    sites: FxHashMap<u64, Site>,
    count: u64,
}

thread_safe!(Unstarted { sites, count });

impl Unstarted {
    pub fn first(&self) -> Option<(String, Obj, i32)> {
        let (_, site) = self.sites.iter().min_by_key(|(number, _)| **number)?;
        Some((site.target.get().name.clone(), site.code.clone(), site.offset))
    }
}

#[derive(Default)]
struct Progress {
    /// Until it is started.
    arguments: Option<PyValue>,
    /// The coroutine that waits for its result, if it has had to.
    waiting: Option<Obj>,
}

thread_safe!(Progress { arguments, waiting });

#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct StepCall {
    body: Py<Body>,
    number: u64,
    progress: Lock<Progress>,
}

impl StepCall {
    #[inline]
    pub fn new(
        body: &Bound<'_, Body>,
        target: Bound<'_, Target>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let (py, arguments) = (body.py(), Some(Target::arguments(&target, body, args, kwargs)?));
        let (code, offset) = current_instruction(py).unwrap_or_else(|| (none(py), 0));
        let (number, is_too_many) = {
            let unstarted = &mut body.get().state.lock(py)?.unstarted;
            unstarted.count += 1;
            unstarted.sites.insert(unstarted.count, Site { target: target.unbind(), code, offset });
            (unstarted.count, unstarted.sites.len() as u64 > body.get().max_steps)
        };
        if is_too_many {
            return Err(PyErr::from_value(body.call_method0(intern!(py, "too_many_calls"))?));
        }
        Ok(StepCall {
            body: body.clone().unbind(),
            number,
            progress: Lock::new(Progress { arguments, waiting: None }),
        })
    }

    /// Its site and its arguments, unless it has been started or closed.
    #[inline]
    fn take_unstarted(&self, py: Python<'_>) -> PyResult<Option<(Site, PyValue)>> {
        let Some(arguments) = self.progress.lock(py)?.arguments.take() else { return Ok(None) };
        Ok(self.body.get().state.lock(py)?.unstarted.sites.remove(&self.number).map(|site| (site, arguments)))
    }

    fn waiting(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        Ok(self.progress.lock(py)?.waiting.clone())
    }

    #[inline]
    fn start(&self, py: Python<'_>, site: Site, arguments: PyValue) -> PyResult<Sent> {
        let (body, target) = (self.body.bind(py), site.target.get());
        if body.get().thread.load(std::sync::atomic::Ordering::Relaxed) != super::this_thread() {
            return Err(PyRuntimeError::new_err(
                "a step's call can only be awaited in the flow that made it",
            ));
        }
        let id = match ask(body, target, arguments)? {
            Asked::Answered(result) => return Body::open(body, target, result).map(Sent::Returned),
            Asked::Open(id) => id,
        };
        let arguments = (id, &site.target, &site.code, site.offset);
        let waiting = Obj::from(body.call_method1(intern!(py, "result_of"), arguments)?);
        let _none = self.progress.lock(py)?.waiting.replace(waiting.clone());
        waiting.send(py, &none(py))
    }
}

enum Asked {
    Answered(Handed<PythonHost>),
    /// With its id, unless the body has been given up.
    Open(Option<usize>),
}

#[inline]
fn ask(body: &Bound<'_, Body>, target: &Target, arguments: PyValue) -> PyResult<Asked> {
    let (py, this, time) = (body.py(), body.get(), between_calls(body.py()));
    let (run, request) = (this.run.bind(py), target.request(py, arguments));
    let hurry = this.state.lock(py)?.hurry.clone().filter(|hurry| !hurry.is_over(time));
    let hurry = hurry.filter(|hurry| hurry.ready.bind(py).is_empty().unwrap_or(false));
    let mut engine = run.get().lock_at(py, time)?;
    let machine = &mut engine.machine;
    if !machine.takes_calls(this.body) {
        drop(engine);
        return Ok(Asked::Open(None));
    }
    let id = machine.ask(this.body, request);
    let Some(hurry) = hurry.filter(|_| machine.has_one_call(this.body)) else {
        return Run::unlock(run, engine).map(|()| Asked::Open(Some(id)));
    };
    let is_here = target.is_quick && machine.worker_of(this.body.ticket) == Some(Worker::Task);
    if let Some(next) = is_here.then(|| machine.take_own_call(this.body, id, Worker::Task)).flatten() {
        let mut bench = this.state.lock(py)?.bench.take().unwrap_or_default();
        let work = engine.work_for(run, next, &mut bench);
        let unlocked = Run::unlock(run, engine);
        let finished = work.map(|(ticket, work)| {
            let outcome = unlocked.and_then(|()| make_call(body, &hurry, &mut bench, ticket, work));
            (ticket, outcome.unwrap_or_else(|error| failure(py, error)))
        });
        this.state.lock(py)?.bench = Some(bench);
        engine = run.get().lock_at(py, between_calls(py))?;
        finished.map(|(ticket, outcome)| engine.machine.complete(ticket, outcome));
    }
    let result = engine.machine.take_result(this.body);
    Run::unlock(run, engine).map(|()| result.map_or(Asked::Open(Some(id)), Asked::Answered))
}

/// The step sees the event loop and the task that it would see in any other call.
#[inline]
fn make_call<'py>(
    body: &Bound<'py, Body>,
    hurry: &Hurry,
    bench: &mut Bench,
    ticket: Ticket,
    work: Work<'py>,
) -> PyResult<Outcome<PythonHost>> {
    let (py, this) = (body.py(), body.get());
    let (run, mut scope) = (this.run.bind(py), Scope::enter(py, this.variables.get(py), None)?);
    hurry.step_out.call(py, &[])?;
    let outcome = perform(run, &mut scope, bench, ticket, work).and_then(|performed| match performed {
        Performed::Awaits(routine) if routine.may_suspend => {
            Ok(Outcome::NeedsTask(Box::new(Routine { variables: scope.leave(), ..routine })))
        }
        Performed::Awaits(routine) => {
            let returned = routine
                .object
                .send(py, &none(py))
                .map(|(Sent::Returned(value) | Sent::Yielded(value))| value);
            digest(run, ticket, returned, &routine.arguments, routine.snapshot.as_ref())
        }
        Performed::CameTo(outcome) => Ok(outcome),
        Performed::NotCalled => Ok(Outcome::Nothing),
    });
    hurry.step_in.call(py, &[]).and(outcome)
}

#[pymethods]
impl StepCall {
    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Obj> {
        let sent = match self.take_unstarted(py)? {
            Some((site, arguments)) => self.start(py, site, arguments),
            None => match self.waiting(py)? {
                Some(waiting) => waiting.send(py, &none(py)),
                None => Err(PyRuntimeError::new_err("this call of a step has been awaited already")),
            },
        };
        match sent? {
            Sent::Yielded(future) => Ok(future),
            Sent::Returned(value) => {
                Err(PyErr::from_value(py.get_type::<PyStopIteration>().call1((value,))?))
            }
        }
    }

    fn send(&self, py: Python<'_>, _value: Obj) -> PyResult<Obj> {
        self.__next__(py)
    }

    #[pyo3(signature = (exception, *_traceback))]
    fn throw(&self, exception: Bound<'_, PyAny>, _traceback: &Bound<'_, PyTuple>) -> PyResult<Obj> {
        let py = exception.py();
        self.take_unstarted(py)?;
        match self.waiting(py)? {
            Some(waiting) => waiting.call_method(intern!(py, "throw"), &[exception.into()]),
            None => Err(PyErr::from_value(exception)),
        }
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.take_unstarted(py)?;
        self.waiting(py)?.map_or(Ok(()), |waiting| waiting.call_method(intern!(py, "close"), &[]).map(drop))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.body)?;
        let progress = self.progress.for_collector(&visit);
        progress
            .iter()
            .flat_map(|progress| &progress.waiting)
            .try_for_each(|waiting| waiting.traverse(&visit))
    }
}
