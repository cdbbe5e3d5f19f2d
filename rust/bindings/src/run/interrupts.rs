//! Makes Ctrl-C stop a run even if the executor that it strikes swallows the exception.
//!
//! While the main thread works for a run, a handler of ours stands in for Python's default one. It can't stay
//! afterwards, because asyncio and others set their own handlers only in place of the default. A handler that the
//! program has set is left alone.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;

use loopledger_core::run::Status;
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::Run;
use super::failures::exception_of;
use crate::raw::keeping_system_handler;

thread_local! {
    /// The runs that this thread is working for, one within another.
    static EXPOSED: RefCell<Vec<Py<Run>>> = const { RefCell::new(Vec::new()) };
    static HAS_SET_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// While this lives, a Ctrl-C that strikes this thread stops the run.
pub struct Exposure<'a, 'py>(&'a Bound<'py, Run>);

impl<'a, 'py> Exposure<'a, 'py> {
    #[inline]
    pub fn of(run: &'a Bound<'py, Run>) -> Self {
        EXPOSED.with_borrow_mut(|runs| runs.push(run.clone().unbind()));
        if !HAS_SET_HANDLER.get() && !run.get().program_handles_sigint.load(Relaxed) {
            set_handler(run).unwrap_or_else(|error| stop(run, error));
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
fn set_handler(run: &Bound<'_, Run>) -> PyResult<()> {
    let (py, signals) = (run.py(), Signals::get(run.py())?);
    if !signals.is_main_thread(py)? {
        return Ok(());
    }
    let current = signals.signal.call_method1(py, intern!(py, "getsignal"), (signals.sigint,))?;
    if !current.is(&signals.default_handler) {
        run.get().program_handles_sigint.store(true, Relaxed);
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
