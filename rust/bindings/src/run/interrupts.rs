//! Makes Ctrl-C stop a run even if the executor that it strikes swallows the exception.
//!
//! While the main thread works for a run, a handler of ours stands in for Python's default one. It can't stay
//! afterwards, because asyncio and others set their own handlers only in place of the default. A handler that the
//! program has set is left alone.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use loopledger_core::run::{Moment, Status};
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyWeakrefMethods, PyWeakrefReference};

use super::Run;
use super::failures::exception_of;
use crate::raw::keeping_system_handler;
use crate::system::now;

/// How long an event loop's tasks go by the finding that the program has its own handler. Some Pythons take tens
/// of microseconds to tell, since `signal.getsignal` formats the handler, and asyncio's holds a task.
const FINDING_LIFE: Duration = Duration::from_millis(50);

thread_local! {
    /// The runs that this thread is working for, one within another.
    static EXPOSED: RefCell<Vec<Py<Run>>> = const { RefCell::new(Vec::new()) };
    static HAS_SET_HANDLER: Cell<bool> = const { Cell::new(false) };
    /// The event loop under which the program was last found to have its own handler, and when that expires.
    static FINDING: RefCell<Option<(Py<PyWeakrefReference>, Moment)>> = const { RefCell::new(None) };
}

/// While this lives, a Ctrl-C that strikes this thread stops the run.
pub struct Exposure<'a, 'py>(&'a Bound<'py, Run>);

impl<'a, 'py> Exposure<'a, 'py> {
    #[inline]
    pub fn of(run: &'a Bound<'py, Run>) -> Self {
        Exposure::new(run, false)
    }

    /// Like `of`, for work in an asyncio task.
    #[inline]
    pub fn of_task(run: &'a Bound<'py, Run>) -> Self {
        Exposure::new(run, true)
    }

    #[inline]
    fn new(run: &'a Bound<'py, Run>, is_in_task: bool) -> Self {
        EXPOSED.with_borrow_mut(|runs| runs.push(run.clone().unbind()));
        if !HAS_SET_HANDLER.get() {
            set_handler(run.py(), is_in_task).unwrap_or_else(|error| stop(run, error));
        }
        Exposure(run)
    }
}

impl Drop for Exposure<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        let (run, py) = (self.0, self.0.py());
        // Among greenlets, it need not be the last.
        let (own, is_idle) = EXPOSED.with_borrow_mut(|runs| {
            let place = runs.iter().rposition(|other| other.is(run));
            (place.map(|place| runs.swap_remove(place)), runs.is_empty())
        });
        own.into_iter().for_each(|run| run.drop_ref(py));
        if is_idle
            && HAS_SET_HANDLER.replace(false)
            && let Err(error) = restore_handler(py)
        {
            // A signal's handler has raised, perhaps before ours was replaced.
            stop(run, error);
            _ = restore_handler(py);
        }
    }
}

fn stop(run: &Bound<'_, Run>, error: PyErr) {
    let exception = exception_of(run.py(), error);
    _ = Run::update(run, |machine| machine.abort(Status::Cancelled, exception));
}

/// Stops the runs that this thread works for, and raises what Python's default handler does.
#[pyfunction]
fn interrupt_runs(py: Python<'_>, _number: i32, _frame: &Bound<'_, PyAny>) -> PyResult<()> {
    let interrupt = PyKeyboardInterrupt::new_err(());
    let runs: Vec<_> = EXPOSED.with_borrow(|runs| runs.iter().map(|run| run.bind(py).clone()).collect());
    runs.iter().for_each(|run| stop(run, interrupt.clone_ref(py)));
    Err(interrupt)
}

/// What is needed of Python's `signal` and `threading`.
struct Signals {
    signal: Py<PyModule>,
    threading: Py<PyModule>,
    sigint: i32,
    default_handler: Py<PyAny>,
    our_handler: Py<PyAny>,
}

impl Signals {
    fn get(py: Python<'_>) -> PyResult<&Signals> {
        static SIGNALS: PyOnceLock<Signals> = PyOnceLock::new();
        SIGNALS.get_or_try_init(py, || {
            let signal = py.import("signal")?;
            Ok(Signals {
                threading: py.import("threading")?.unbind(),
                sigint: signal.getattr("SIGINT")?.extract()?,
                default_handler: signal.getattr("default_int_handler")?.unbind(),
                our_handler: wrap_pyfunction!(interrupt_runs, py)?.into_any().unbind(),
                signal: signal.unbind(),
            })
        })
    }

    fn is_main_thread(&self, py: Python<'_>) -> PyResult<bool> {
        let threading = self.threading.bind(py);
        let main = threading.call_method0(intern!(py, "main_thread"))?.getattr(intern!(py, "ident"))?;
        main.eq(threading.call_method0(intern!(py, "get_ident"))?)
    }

    /// Sets the handler of SIGINT, and returns the one before it.
    fn replace(&self, py: Python<'_>, handler: &Py<PyAny>) -> PyResult<Py<PyAny>> {
        keeping_system_handler(|| self.signal.call_method1(py, intern!(py, "signal"), (self.sigint, handler)))
    }
}

#[inline(never)]
fn set_handler(py: Python<'_>, is_in_task: bool) -> PyResult<()> {
    let (signals, event_loop) = (Signals::get(py)?, is_in_task.then(|| running_loop(py)).flatten());
    if event_loop.as_ref().is_some_and(was_found_to_have_handler) || !signals.is_main_thread(py)? {
        return Ok(());
    }
    let current = signals.signal.call_method1(py, intern!(py, "getsignal"), (signals.sigint,))?;
    if !current.is(&signals.default_handler) {
        let event_loop = event_loop.and_then(|event_loop| PyWeakrefReference::new(&event_loop).ok());
        FINDING.set(event_loop.map(|event_loop| (event_loop.unbind(), now().steady + FINDING_LIFE)));
        return Ok(());
    }
    // First, since the call may be interrupted after it has taken effect.
    HAS_SET_HANDLER.set(true);
    match signals.replace(py, &signals.our_handler) {
        // Before Python 3.13, `threading` takes the thread that first imported it for the main one.
        Err(error) if error.is_instance_of::<PyValueError>(py) => HAS_SET_HANDLER.set(false),
        outcome => drop(outcome?),
    }
    Ok(())
}

fn running_loop(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    static GET_RUNNING_LOOP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    GET_RUNNING_LOOP.import(py, "asyncio", "get_running_loop").ok()?.call0().ok()
}

fn was_found_to_have_handler(event_loop: &Bound<'_, PyAny>) -> bool {
    FINDING.with_borrow(|finding| {
        finding.as_ref().is_some_and(|(known, expiry)| {
            now().steady < *expiry
                && known.bind(event_loop.py()).upgrade().is_some_and(|known| known.is(event_loop))
        })
    })
}

#[inline(never)]
fn restore_handler(py: Python<'_>) -> PyResult<()> {
    let signals = Signals::get(py)?;
    let replaced = signals.replace(py, &signals.default_handler)?;
    if !replaced.is(&signals.our_handler) {
        // An executor has set a handler of its own, which stays.
        signals.replace(py, &replaced)?;
    }
    Ok(())
}
