//! The wait of a blocking body. Its thread makes the call itself if it can, and otherwise sleeps.

use loopledger_core::run::{Handed, Next, Outcome, Status, StepRequest, Ticket, Turn, Worker};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{Body, Target};
use crate::raw::Obj;
use crate::run::failures::exception_of;
use crate::run::interrupts::between_calls;
use crate::run::perform::{Performed, perform};
use crate::run::scope::Scope;
use crate::run::work::{Bench, Routine, Work};
use crate::run::{PythonHost, Run, files};

#[inline]
pub fn call(
    body: &Bound<'_, Body>,
    target: &Bound<'_, Target>,
    args: &Bound<'_, PyTuple>,
    kwargs: Option<&Bound<'_, PyDict>>,
) -> PyResult<Obj> {
    let request = target.get().request(body.py(), Target::arguments(target, body, args, kwargs)?);
    match wait(body, Some(request))? {
        Some(result) => Body::open(body, target.get(), result),
        None => Err(stopped(body)),
    }
}

/// Asks for a call, if there is a request, and waits for the next result. Raises if the body is given up.
#[inline]
pub fn wait(
    body: &Bound<'_, Body>,
    mut request: Option<StepRequest<PythonHost>>,
) -> PyResult<Option<Handed<PythonHost>>> {
    let (py, this) = (body.py(), body.get());
    let (run, worker) = (this.run.bind(py), this.worker.unwrap_or(Worker::Thread));
    let mut bench = this.state.lock(py)?.bench.take().unwrap_or_default();
    let (mut own, mut finished, mut waker) = (None, None, None::<Obj>);
    // While it waits, the machine counts the thread as a worker that is in no call.
    let (mut is_free_worker, mut has_slept) = (false, false);
    loop {
        let mut engine = run.get().lock_at(py, between_calls(py))?;
        let machine = &mut engine.machine;
        if std::mem::take(&mut has_slept) {
            machine.thread_wakes(this.body); // we hold the waker too, so this runs no destructor
        }
        if let Some((ticket, outcome)) = finished.take() {
            is_free_worker &= machine.complete(ticket, outcome);
        }
        if let Some(request) = request.take_if(|_| machine.takes_calls(this.body)) {
            own = Some(machine.ask(this.body, request));
        }
        let turn = machine.turn_of_thread(this.body, worker, own, waker.as_ref());
        let work = match turn {
            Turn::Return(result) => {
                Run::unlock(run, engine)?;
                this.state.lock(py)?.bench = Some(bench);
                return Ok(result);
            }
            Turn::Stop => {
                if is_free_worker {
                    machine.lose_thread(worker);
                }
                return Run::unlock(run, engine).and(Err(stopped(body)));
            }
            Turn::Work(next) => engine.work_for(run, next, &mut bench),
            Turn::NeedsWaker | Turn::Sleep => None,
        };
        (is_free_worker, has_slept) = (true, matches!(turn, Turn::Sleep));
        let in_hand = work.as_ref().map(|(ticket, _)| *ticket);
        let went = Run::unlock(run, engine).and_then(|()| match (work, turn, &waker) {
            (Some((ticket, work)), _, _) => make_call(body, &mut bench, ticket, work),
            (None, Turn::Work(Next::Commit), _) => run.get().commit(py).map(|()| None),
            (None, Turn::Sleep, Some(waker)) => waker.call_method(intern!(py, "sleep"), &[]).map(|_| None),
            (None, Turn::NeedsWaker, _) => {
                waker = Some(body.getattr(intern!(py, "waker"))?.into());
                Ok(None)
            }
            _ => Ok(None),
        });
        finished = match went {
            Ok(outcome) => in_hand.zip(outcome),
            // As in any worker, what goes wrong stops the run, for its caller to raise.
            Err(error) => {
                let exception = exception_of(py, error);
                Run::update(run, |machine| machine.abort(Status::Cancelled, exception))?;
                in_hand.map(|ticket| (ticket, Outcome::Nothing))
            }
        };
    }
}

#[inline]
fn make_call<'py>(
    body: &Bound<'py, Body>,
    bench: &mut Bench,
    ticket: Ticket,
    work: Work<'py>,
) -> PyResult<Option<Outcome<PythonHost>>> {
    let (py, this) = (body.py(), body.get());
    let mut scope = Scope::enter(py, this.variables.get(py), None)?;
    let performed = perform(this.run.bind(py), &mut scope, bench, ticket, work);
    files::enter_call(this.body.ticket);
    Ok(match performed? {
        Performed::CameTo(outcome) => Some(outcome),
        Performed::Awaits(routine) => {
            Some(Outcome::NeedsTask(Box::new(Routine { variables: scope.leave(), ..routine })))
        }
        Performed::NotCalled => None,
    })
}

/// The exception that unwinds a body which has been given up.
#[cold]
fn stopped(body: &Bound<'_, Body>) -> PyErr {
    body.call_method0(intern!(body.py(), "stopped")).map_or_else(|error| error, PyErr::from_value)
}
