//! When each run wants the watchdog thread to look at it.

use std::collections::BTreeMap;

use loopledger_core::run::{Effect, Moment, Status};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::Run;
use super::failures::exception_of;
use crate::hooks;
use crate::raw::{Lock, thread_safe};
use crate::system::now;

#[derive(Default)]
struct Alarms {
    /// Runs are told apart by their addresses.
    by_time: BTreeMap<(Moment, usize), Py<Run>>,
    times: FxHashMap<usize, Moment>,
    /// When the watchdog will wake by itself.
    wakes_at: Option<Moment>,
}

thread_safe!(Alarms { by_time, times, wakes_at });

/// Nothing is dropped or waited for under this lock, so a fork never finds it held.
static ALARMS: Lock<Option<Alarms>> = Lock::new(None);

/// Makes the run's alarm what its machine asks for now. The machine stays locked until that is so, or a thread
/// that asked earlier could set its answer later.
pub fn renew(run: &Bound<'_, Run>) -> PyResult<()> {
    let (py, address) = (run.py(), run.as_ptr() as usize);
    let engine = run.get().lock(py)?;
    let mut guard = ALARMS.lock(py)?;
    let alarms = guard.get_or_insert_default();
    let replaced = alarms.times.remove(&address).and_then(|at| alarms.by_time.remove(&(at, address)));
    let mut is_first = false;
    if let Some(at) = engine.machine.alarm() {
        alarms.times.insert(address, at);
        alarms.by_time.insert((at, address), run.clone().unbind());
        is_first = alarms.wakes_at.is_none_or(|wakes_at| at < wakes_at);
        if is_first {
            alarms.wakes_at = Some(at);
        }
    }
    drop((guard, engine, replaced));
    if !is_first {
        return Ok(());
    }
    // If Ctrl-C lands in the hook, the next alarm must try again.
    let woken = hooks::wake_watchdog(py, &[]);
    if woken.is_err() {
        ALARMS.lock(py)?.get_or_insert_default().wakes_at = None;
    }
    woken.map(drop)
}

/// Fires the alarms that are due. Returns the seconds until the next, if there is one.
#[pyfunction]
pub fn fire_alarms(py: Python<'_>) -> PyResult<Option<f64>> {
    loop {
        let (mut guard, now) = (ALARMS.lock(py)?, now().steady);
        let alarms = guard.get_or_insert_default();
        let Some(due) = alarms.by_time.first_entry().filter(|first| first.key().0 <= now) else {
            alarms.wakes_at = alarms.by_time.first_key_value().map(|(&(at, _), _)| at);
            return Ok(alarms.wakes_at.map(|at| at.since(now).as_secs_f64()));
        };
        let ((_, address), run) = due.remove_entry();
        alarms.times.remove(&address);
        drop(guard);
        abort_on_error(run.bind(py), fire(run.bind(py)));
    }
}

fn fire(run: &Bound<'_, Run>) -> PyResult<()> {
    let mut engine = run.get().lock(run.py())?;
    engine.machine.set_time(now());
    engine.machine.on_alarm();
    if !engine.machine.effects.iter().any(|effect| matches!(effect, Effect::Close(_))) {
        return Run::unlock(run, engine);
    }
    drop(engine);
    renew(run)?;
    hooks::perform_elsewhere(run.py(), &[run.clone().into()]).map(drop)
}

/// For work that has no caller to raise to.
pub fn abort_on_error(run: &Bound<'_, Run>, outcome: PyResult<()>) {
    if let Err(error) = outcome {
        let exception = exception_of(run.py(), error);
        _ = Run::update(run, |machine| machine.abort(Status::Error, exception));
    }
}

/// For a forked process, which has neither the watchdog nor the runs' threads.
#[pyfunction]
pub fn forget_parents_runs(py: Python<'_>) -> PyResult<()> {
    std::mem::forget(ALARMS.lock(py)?.take());
    Ok(())
}
