//! Makes Ctrl-C stop a run even if the executor that it strikes swallows the exception.
//!
//! While the main thread works for a run, it listens for SIGINT. If one has come and Python's default handler
//! dealt with it, the run is stopped before its next call. Python's table of handlers is not changed, since that
//! would take several times as long as a short run.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use loopledger_core::run::{Moment, Now, Status};
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::Run;
use super::failures::exception_of;
use crate::raw::signals;
use crate::system::now;

/// A call that sets a handler of SIGINT and restores it, as `asyncio.run` does, ends our listening. To check for
/// that takes as long as a whole step, so it is skipped after a call that was too short to have done so.
const TOO_SHORT_TO_SET_A_HANDLER: Duration = Duration::from_micros(1);

thread_local! {
    /// Whether this is known to be the main thread, and Python's handler has been found.
    static CAN_LISTEN: Cell<bool> = const { Cell::new(false) };
    /// The runs that the main thread is working for, one within another.
    static EXPOSED: RefCell<Vec<Py<Run>>> = const { RefCell::new(Vec::new()) };
    static LAST_CALL_BEGAN: Cell<Moment> = const { Cell::new(Moment(0)) };
}

/// While this lives, a Ctrl-C that strikes this thread stops the run.
pub struct Exposure<'a, 'py>(&'a Bound<'py, Run>);

impl<'a, 'py> Exposure<'a, 'py> {
    /// Returns `None` on a thread that Ctrl-C can't strike.
    #[inline]
    pub fn of(run: &'a Bound<'py, Run>) -> Option<Self> {
        if !CAN_LISTEN.get() {
            CAN_LISTEN.set(prepare(run.py()).map_err(|error| stop(run, error)).ok()?);
        }
        CAN_LISTEN.get().then(|| {
            if EXPOSED.with_borrow(Vec::is_empty) {
                signals::forget_what_was_heard();
                signals::listen();
            } else {
                attend(run.py(), None);
            }
            EXPOSED.with_borrow_mut(|runs| runs.push(run.clone().unbind()));
            LAST_CALL_BEGAN.set(now().steady);
            Exposure(run)
        })
    }
}

impl Drop for Exposure<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        let (run, py) = (self.0, self.0.py());
        heed_ctrl_c(py, None);
        // Among greenlets, it need not be the last.
        let own = EXPOSED.with_borrow_mut(|runs| {
            runs.iter().rposition(|other| other.is(run)).map(|place| runs.swap_remove(place))
        });
        own.into_iter().for_each(|own| own.drop_ref(py));
    }
}

/// Returns the time, and stops this thread's runs if the call that has just ended swallowed a Ctrl-C.
#[inline(always)]
pub fn between_calls(py: Python<'_>) -> Now {
    let time = now();
    if time.steady > LAST_CALL_BEGAN.replace(time.steady) + TOO_SHORT_TO_SET_A_HANDLER || signals::was_heard()
    {
        attend(py, None);
        // Or the check's own time could make each later call look long enough to need one.
        LAST_CALL_BEGAN.set(now().steady);
    }
    time
}

/// Stops this thread's runs if a Ctrl-C has come. `raised` is what the call that it struck has raised, if anything.
#[inline]
pub fn heed_ctrl_c(py: Python<'_>, raised: Option<&PyErr>) {
    if signals::was_heard() {
        attend(py, raised);
    }
}

/// Acts on a signal that was heard, and listens again if a call has ended that.
#[inline(never)]
fn attend(py: Python<'_>, raised: Option<&PyErr>) {
    let Some(innermost) = EXPOSED.with_borrow(|runs| runs.last().map(|run| run.bind(py).clone())) else {
        return;
    };
    if !signals::was_heard() {
        signals::listen();
        return;
    }
    signals::forget_what_was_heard();
    // Python may not have run its handler yet.
    py.check_signals().unwrap_or_else(|error| stop(&innermost, error));
    // If a handler has been set since, it may not be the one that got the signal: many restore the default.
    if signals::listen() && has_default_handler(py).map_err(|error| stop(&innermost, error)) == Ok(true) {
        let interrupt = raised
            .filter(|raised| raised.is_instance_of::<PyKeyboardInterrupt>(py))
            .map_or_else(|| PyKeyboardInterrupt::new_err(()), |raised| raised.clone_ref(py));
        let runs: Vec<_> = EXPOSED.with_borrow(|runs| runs.iter().map(|run| run.bind(py).clone()).collect());
        runs.iter().for_each(|run| stop(run, interrupt.clone_ref(py)));
    }
}

fn stop(run: &Bound<'_, Run>, error: PyErr) {
    let exception = exception_of(run.py(), error);
    _ = Run::update(run, |machine| machine.abort(Status::Cancelled, exception));
}

fn has_default_handler(py: Python<'_>) -> PyResult<bool> {
    let signal = py.import("signal")?;
    Ok(signal.call_method1("getsignal", (libc::SIGINT,))?.is(signal.getattr("default_int_handler")?))
}

/// Finds Python's handler, if this is the main thread and Python handles SIGINT. Returns whether it did.
#[inline(never)]
fn prepare(py: Python<'_>) -> PyResult<bool> {
    static MAIN_THREAD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static GET_IDENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let main = MAIN_THREAD.import(py, "threading", "main_thread")?.call0()?.getattr(intern!(py, "ident"))?;
    if main.ne(GET_IDENT.import(py, "threading", "get_ident")?.call0()?)? || signals::is_unhandled() {
        return Ok(false);
    }
    let signal = py.import("signal")?;
    let handler = signal.call_method1("getsignal", (libc::SIGINT,))?;
    if !handler.is_callable() {
        return Ok(false);
    }
    match signals::find_pythons_handler(|| signal.call_method1("signal", (libc::SIGINT, handler)).map(drop)) {
        // Before Python 3.13, `threading` takes the thread that first imported it for the main one.
        Err(error) if error.is_instance_of::<PyValueError>(py) => Ok(false),
        found => found.map(|()| true),
    }
}
