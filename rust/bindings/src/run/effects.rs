//! Does in Python what the machine asks for. No lock is held here.

use loopledger_core::run::Effect;
use pyo3::intern;
use pyo3::prelude::*;

use super::{Engine, PythonHost, Run, alarms};
use crate::raw::{Guard, Obj};
use crate::values::{flag, int};

/// Unlocks the machine, and then performs its effects.
#[inline(never)]
pub fn perform_all(run: &Bound<'_, Run>, mut engine: Guard<'_, Engine>) -> PyResult<()> {
    // Once it is unlocked, the caller may see that the run is done, and close it.
    let driver = run.get().services.lock(run.py())?.driver.clone();
    let effects = std::mem::take(&mut engine.machine.effects);
    drop(engine);
    // One that fails must not keep the others from happening.
    effects.into_iter().map(|effect| perform(run, driver.as_ref(), effect)).fold(Ok(()), Result::and)
}

fn perform(run: &Bound<'_, Run>, driver: Option<&Obj>, effect: Effect<PythonHost>) -> PyResult<()> {
    let (py, this) = (run.py(), run.get());
    let tell_driver = |method, arguments: &[Obj]| {
        driver.cloned().map_or_else(|| Run::driver(run), Ok)?.call_method(method, arguments).map(drop)
    };
    match effect {
        Effect::StartThread { is_helper } => tell_driver(intern!(py, "start_thread"), &[flag(py, is_helper)]),
        Effect::WakeCaller => tell_driver(intern!(py, "wake_caller"), &[]),
        Effect::ThreadLost => tell_driver(intern!(py, "thread_is_lost"), &[]),
        Effect::StartTasks(count) => tell_driver(intern!(py, "start_tasks"), &[int(py, count)]),
        Effect::CancelTask(task) => tell_driver(intern!(py, "cancel_task"), &[task]),
        Effect::WakeBody(waker) => waker.call_method(intern!(py, "wake"), &[]).map(drop),
        Effect::Deliver(waiter, replies) => waiter.deliver(py, replies),
        Effect::SetAlarm => alarms::renew(run),
        Effect::WakeReader => match this.service(py, |services| &services.channel) {
            Ok(channel) => channel.call_method(intern!(py, "wake_reader"), &[]).map(drop),
            Err(_) => Ok(()),
        },
        Effect::SeatFreed(seat) => {
            let mut services = this.services.lock(py)?;
            let Some((on_freed, left)) = services.on_seat_freed.take() else { return Ok(()) };
            // It holds the run, and so must not outstay the last seat.
            services.on_seat_freed = (left > 1).then(|| (on_freed.clone(), left - 1));
            drop(services);
            on_freed.call(py, &[int(py, seat)]).map(drop)
        }
        Effect::Done => {
            if this.lock(py)?.machine.has_set_alarm() {
                alarms::renew(run)?;
            }
            let listeners = Some(this.services.lock(py)?)
                .map(|services| [services.driver.clone(), services.channel.clone()]);
            let mut listeners = listeners.into_iter().flatten().flatten();
            listeners.try_for_each(|listener| listener.call_method(intern!(py, "run_is_done"), &[]).map(drop))
        }
        Effect::Close(routine) => {
            routine.close(py);
            Ok(())
        }
        Effect::Discard(_) => Ok(()),
    }
}
