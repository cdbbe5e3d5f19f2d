//! What a run is made with, beside its program and its input.

use loopledger_core::run::{Machine, OnDroppedAnswer, SeatUse};
use pyo3::prelude::*;

use super::live_report::SeatState;
use super::reusing::ReusePlan;
use super::{PythonHost, Run};
use crate::raw::Obj;
use crate::saved::{Saved, damaged};
use crate::stages::Lineages;

/// As `RunSettings` in `_runs/assembly.py`.
#[derive(FromPyObject)]
pub struct Settings<'py> {
    id: Option<String>,
    deps: Option<Obj>,
    token_budget: Option<u64>,
    is_workers: bool,
    pauses_for_waits: bool,
    past: Option<Past<'py>>,
    reuse: Option<ReusePlan<'py>>,
}

/// The run that a new one goes on from.
#[derive(FromPyObject)]
struct Past<'py> {
    source: Source<'py>,
    /// The stateful executors whose state goes on.
    seats: Vec<SeatState>,
    upgrades: Option<Bound<'py, Lineages>>,
}

/// A saved run is replayed. One of the same program that has ended in this process is copied.
enum Source<'py> {
    Saved(Bound<'py, Saved>),
    Ended(Bound<'py, Run>),
}

// A derived one would build an exception for the variant that does not fit.
impl<'py> FromPyObject<'_, 'py> for Source<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<Run>() {
            Ok(run) => Ok(Source::Ended(run.to_owned())),
            Err(_) => Ok(Source::Saved(object.cast::<Saved>()?.to_owned())),
        }
    }
}

impl Settings<'_> {
    /// Sets up a new machine, and returns what the machine does not keep: the run's id and its `deps`.
    pub fn apply(
        self,
        py: Python<'_>,
        machine: &mut Machine<PythonHost>,
    ) -> PyResult<(Option<String>, Option<Obj>)> {
        if let Some(past) = self.past {
            machine.on_dropped_answer =
                Some(if self.is_workers { OnDroppedAnswer::Fail } else { OnDroppedAnswer::Refuse });
            past.restore(py, machine)?;
        }
        if let Some(plan) = self.reuse {
            machine.reuse(plan.into_reuse(py)?);
        }
        if self.pauses_for_waits {
            machine.pause_for_waits();
        }
        machine.token_budget = self.token_budget;
        Ok((self.id, self.deps))
    }
}

impl Past<'_> {
    fn restore(self, py: Python<'_>, machine: &mut Machine<PythonHost>) -> PyResult<()> {
        let used = |SeatState { seat, first_record, last_record, snapshot }| SeatUse {
            seat,
            first_record,
            last_record,
            snapshot: snapshot.map(|kept| kept.get().value(py).clone()),
        };
        let seats: Vec<_> = self.seats.into_iter().map(used).collect();
        machine.journal.upgrades = self.upgrades.map(|upgrades| upgrades.get().shared(py));
        match self.source {
            Source::Saved(saved) => machine.replay(&saved.get().0, seats).map_err(damaged)?,
            Source::Ended(run) => machine.go_on_from(&mut run.get().lock(py)?.machine, seats),
        }
        Ok(())
    }
}
