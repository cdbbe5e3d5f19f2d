//! The host of the core's machine: it makes the calls on threads and tasks, reads the clock, and performs
//! the effects. It decides nothing.
//!
//! Whichever worker finishes a call locks the machine, reports the outcome, takes its next call and unlocks.
//! Blocking and async executors have a loop each, which differ only in how they wait.

mod alarms;
mod children;
mod context;
mod control;
mod effects;
mod event;
mod failures;
mod files;
mod flow;
mod guard;
mod interrupts;
mod live_report;
mod perform;
mod reusing;
mod scope;
mod settings;
mod stored;
mod task_lane;
mod thread_lane;
mod work;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

pub use alarms::{fire_alarms, forget_parents_runs};
pub use children::Children;
pub use context::{Attempt, Context, frame_of};
pub use event::{Event, EventQueue, EventReader};
pub use files::{Call, current_calls, listen_for_files};
pub use flow::{Body, Step, StepCall, Target, upgrade_flows};
pub use live_report::LiveReport;
use loopledger_core::run::{Host, Machine, Now, Stream, Ticket};
use pyo3::prelude::*;
pub use reusing::Rules;
pub use stored::Outbox;
pub use thread_lane::Role;

use crate::callee::Callee;
use crate::hooks;
use crate::program::ProgramHandle;
use crate::raw::{Guard, Lock, Obj, Variables, thread_safe};
use crate::system::{now, random};
use crate::values::{Classes, Lender, none};

pub struct PythonHost;

impl Host for PythonHost {
    type Leaf = Obj;
    type Program = ProgramHandle;
    type Cause = Obj;
    type Routine = Box<work::Routine>;
    type Task = Obj;
    type Waiter = Box<children::Waiter>;
}

/// All that is under the run's lock. No Python code may run while that is held, destructors included.
pub struct Engine {
    pub machine: Machine<PythonHost>,
    /// The leased executors that the run has used, by their numbers.
    callees: Vec<Option<Py<Callee>>>,
}

thread_safe!(Engine { machine, callees });

/// The Python objects that serve a run. Each is there only if the run needs it.
#[derive(Default)]
struct Services {
    /// The caller's context variables.
    variables: Option<Variables>,
    /// What the caller gave for `ctx.deps`.
    deps: Option<Obj>,
    /// The caller's, if that is a task.
    event_loop: Option<Obj>,
    driver: Option<Obj>,
    lease: Option<Obj>,
    recorder: Option<Obj>,
    channel: Option<Obj>,
    /// The `CallFiles` of each call under way that has touched a file.
    files: Vec<(Ticket, Obj)>,
    /// Told of each seat that a call which outlived the run gives up, and how many are still to come.
    on_seat_freed: Option<(Obj, usize)>,
}

thread_safe!((Ticket, Obj));
thread_safe!(Services {
    variables,
    deps,
    event_loop,
    driver,
    lease,
    recorder,
    channel,
    files,
    on_seat_freed
});

#[pyclass(frozen, weakref, module = "loopledger._core")]
pub struct Run {
    engine: Lock<Engine>,
    services: Lock<Services>,
    id: OnceLock<String>,
    pub classes: Py<Classes>,
    lender: Lender,
    is_stored: AtomicBool,
    keeps_events: AtomicBool,
    has_deps: bool,
}

impl Run {
    /// To read. A change goes through [`Self::update`].
    #[inline(always)]
    pub fn lock(&self, py: Python<'_>) -> PyResult<Guard<'_, Engine>> {
        self.engine.lock(py)
    }

    /// For a worker that has read the clock on its way here. Another may have done so later, and come first.
    #[inline(always)]
    fn lock_at(&self, py: Python<'_>, time: Now) -> PyResult<Guard<'_, Engine>> {
        let mut engine = self.lock(py)?;
        if cfg!(not(Py_GIL_DISABLED)) || time.steady > engine.machine.time().steady {
            engine.machine.set_time(time);
        }
        Ok(engine)
    }

    fn run_id(&self) -> &str {
        self.id.get_or_init(|| format!("{:016x}{:08x}", random(), random() as u32))
    }

    fn service(&self, py: Python<'_>, choose: fn(&Services) -> &Option<Obj>) -> PyResult<Obj> {
        let service = choose(&*self.services.lock(py)?).clone();
        service.ok_or_else(|| hooks::LoopledgerError::new_err(("the run is over",)))
    }

    /// Tells the machine of something, and does what follows from that.
    fn update<T>(run: &Bound<'_, Run>, change: impl FnOnce(&mut Machine<PythonHost>) -> T) -> PyResult<T> {
        crate::raw::park_at_shutdown();
        let mut engine = run.get().lock(run.py())?;
        engine.machine.set_time(now());
        let result = change(&mut engine.machine);
        Run::unlock(run, engine).map(|()| result)
    }

    /// Only a run that its stream has held back is settled, since another may not have been started yet.
    fn update_stream<T>(
        run: &Bound<'_, Run>,
        change: impl FnOnce(&mut Stream<Obj>) -> T,
    ) -> PyResult<Option<T>> {
        let mut engine = run.get().lock(run.py())?;
        let was_full = engine.machine.is_stream_full();
        let result = engine.machine.stream.as_deref_mut().map(change);
        if was_full {
            engine.machine.set_time(now());
            Run::unlock(run, engine)?;
        }
        Ok(result)
    }

    #[inline(always)]
    fn unlock(run: &Bound<'_, Run>, mut engine: Guard<'_, Engine>) -> PyResult<()> {
        engine.machine.settle();
        if engine.machine.effects.is_empty() {
            return Ok(());
        }
        effects::perform_all(run, engine)
    }

    /// A run that only ever needs its caller's thread or task gets no driver.
    fn driver(run: &Bound<'_, Run>) -> PyResult<Obj> {
        let py = run.py();
        if let Some(driver) = &run.get().services.lock(py)?.driver {
            return Ok(driver.clone());
        }
        let given = Some(run.get().services.lock(py)?).map(|services| {
            [
                services.variables.as_ref().map(|variables| variables.object().clone()),
                services.event_loop.clone(),
            ]
        });
        let [variables, event_loop] =
            given.unwrap_or_default().map(|given| given.unwrap_or_else(|| none(py)));
        let made = hooks::new_driver(py, &[run.clone().into(), variables, event_loop])?;
        Ok(run.get().services.lock(py)?.driver.get_or_insert_with(|| made.clone()).clone())
    }

    /// Has the store commit all facts so far.
    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        self.tell_recorder(pyo3::intern!(py, "commit"))
    }

    fn tell_recorder(&self, method: &Bound<'_, pyo3::types::PyString>) -> PyResult<()> {
        let recorder = self.services.lock(method.py())?.recorder.clone();
        recorder.map_or(Ok(()), |recorder| recorder.call_method(method, &[]).map(drop))
    }

    fn wait_for_reader(&self, py: Python<'_>) -> PyResult<()> {
        let channel = self.services.lock(py)?.channel.clone();
        channel
            .map_or(Ok(()), |channel| channel.call_method(pyo3::intern!(py, "wait_for_room"), &[]).map(drop))
    }
}
