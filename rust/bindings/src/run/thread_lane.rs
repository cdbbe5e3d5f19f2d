//! The loop for blocking executors. Between two calls, no Python code of ours runs.

use std::time::Duration;

use loopledger_core::run::{Next, Outcome, Status, Ticket, Worker};
use pyo3::prelude::*;

use super::failures::exception_of;
use super::files::Working;
use super::interrupts::{Exposure, between_calls};
use super::perform::{Performed, perform};
use super::scope::Scope;
use super::work::{Bench, Routine};
use super::{PythonHost, Run};
use crate::raw::Variables;
use crate::system::now;

/// How often signals and other threads get a turn, for executors that are not Python code and so never
/// give them one. A waiting thread asks for the GIL after 5 ms, and one that is woken sooner starts over.
const TURN: Duration = Duration::from_millis(20);

#[pyclass(frozen, immutable_type, eq, from_py_object, module = "loopledger._core")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The thread that called `run`, at the start.
    Caller,
    /// The thread that called `run`, woken because there is work for it.
    WokenCaller,
    Worker,
    /// A worker that was added because calls were waiting.
    Helper,
}

/// The call that a thread has taken, and what came of it.
type InHand = Option<(Ticket, Option<Outcome<PythonHost>>)>;

/// Does blocking work until there is none. Whatever goes wrong stops the run, for its caller to raise.
/// Returns false if the thread's last call had been given up.
pub fn advance(run: &Bound<'_, Run>, role: Role, variables: &Variables) -> PyResult<bool> {
    let (_exposure, mut in_hand) = (Exposure::of(run), None);
    work(run, role, variables, &mut in_hand).or_else(|error| {
        let exception = exception_of(run.py(), error);
        Run::update(run, |machine| {
            machine.abort(Status::Cancelled, exception);
            in_hand
                .is_none_or(|(ticket, outcome)| machine.complete(ticket, outcome.unwrap_or(Outcome::Nothing)))
        })
    })
}

fn work(run: &Bound<'_, Run>, role: Role, variables: &Variables, in_hand: &mut InHand) -> PyResult<bool> {
    let py = run.py();
    let worker =
        if matches!(role, Role::Caller | Role::WokenCaller) { Worker::Caller } else { Worker::Thread };
    let mut scope = Scope::enter(py, variables, None)?;
    let _working = Working::on(run);
    let mut recruits = role == Role::Helper;
    let mut bench = Bench::default();
    let mut time = now();
    let mut turn_ends = time.steady + TURN;
    if role == Role::Caller {
        run.get().lock(py)?.machine.caller_joins();
    }
    loop {
        let mut engine = run.get().lock_at(py, time)?;
        let next = match in_hand.take() {
            Some((ticket, Some(outcome))) => engine.machine.complete_and_next(ticket, outcome, worker),
            _ => Some(engine.machine.next(worker)),
        };
        let Some(next) = next else { return Run::unlock(run, engine).map(|()| false) };
        let work = engine.work_for(run, next, &mut bench);
        if let Some((ticket, _)) = work {
            *in_hand = Some((ticket, None));
            if std::mem::take(&mut recruits) {
                engine.machine.recruit();
            }
        }
        Run::unlock(run, engine)?;

        match (work, next) {
            (Some((ticket, work)), _) => {
                let outcome = match perform(run, &mut scope, &mut bench, ticket, work)? {
                    Performed::CameTo(outcome) => Some(outcome),
                    Performed::Awaits(routine) => Some(Outcome::NeedsTask(Box::new(Routine {
                        variables: scope.hand_over(py)?,
                        ..routine
                    }))),
                    Performed::NotCalled => None,
                };
                *in_hand = Some((ticket, outcome));
                scope.renew(py)?;
            }
            (None, Next::Commit) => run.get().commit(py)?,
            (None, Next::Idle) => return Ok(true),
            (None, _) => {}
        }
        // One reading of the clock ends a step and starts the next.
        time = between_calls(py);
        if time.steady >= turn_ends {
            py.detach(|| ());
            py.check_signals()?;
            turn_ends = now().steady + TURN;
        }
    }
}
