//! What can be read of a run in this process, beyond what a saved run tells too.

use loopledger_core::run::{SeatUse, Usage};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::Run;
use super::stored::Pending;
use crate::raw::Obj;
use crate::report::Report;
use crate::values::{Classes, Kept, text};

#[derive(IntoPyObject)]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(IntoPyObject)]
struct Progress {
    steps: u64,
    /// The frame, node and execution index of each call under way, as `Stream.progress` gives them.
    running: Vec<(Option<Obj>, Obj, usize)>,
    usage: Tokens,
}

/// The first fields of `RunSummary`, in order: the error, the failed node, the start, the end, the number of
/// records, the pauses and the time to wake.
type Summary = (Option<String>, Option<Obj>, i64, i64, u64, Vec<Pending>, Option<i64>);

/// Which records a stateful executor has made, and its last snapshot.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct SeatState {
    pub seat: usize,
    pub first_record: u64,
    pub last_record: u64,
    pub snapshot: Option<Py<Kept>>,
}

pub fn seat_states(uses: Vec<SeatUse<Obj>>, classes: &Bound<'_, Classes>) -> PyResult<Vec<SeatState>> {
    let state = |SeatUse { seat, first_record, last_record, snapshot }| {
        let kept =
            snapshot.map(|snapshot| Py::new(classes.py(), Kept::new(snapshot, classes.clone().unbind())));
        Ok(SeatState { seat, first_record, last_record, snapshot: kept.transpose()? })
    };
    uses.into_iter().map(state).collect()
}

#[pyclass(frozen, extends = Report, module = "loopledger._core")]
pub struct LiveReport;

fn run_of<'a>(report: &'a Bound<'_, LiveReport>) -> &'a Run {
    report.as_super().get().run().expect("a live report is made only of a run")
}

#[pymethods]
impl LiveReport {
    /// The number of the next record.
    #[getter]
    fn counter(this: &Bound<'_, Self>) -> PyResult<u64> {
        Ok(run_of(this).lock(this.py())?.machine.journal.counter)
    }

    fn progress(this: &Bound<'_, Self>) -> PyResult<Progress> {
        let py = this.py();
        let machine = &run_of(this).lock(py)?.machine;
        let running = machine.calls_under_way().map(|site| {
            let frame = Some(site.frame.key()).filter(|key| !key.is_empty()).map(|key| text(py, key));
            (frame, site.frame.program.object.get().id(py, site.node), site.execution_index())
        });
        let Usage { input_tokens, output_tokens } = machine.journal.usage;
        let usage = Tokens { input_tokens, output_tokens };
        Ok(Progress { steps: machine.journal.counter, running: running.collect(), usage })
    }

    /// How the run ended, which its records don't tell.
    fn summary(this: &Bound<'_, Self>) -> PyResult<Summary> {
        let (py, run) = (this.py(), run_of(this));
        let machine = &mut run.lock(py)?.machine;
        let failed_node = machine.failed_node().map(|id| text(py, id));
        let ending = machine.ending.as_ref();
        let failure = ending.and_then(|ending| ending.failure.as_ref());
        let pending = machine
            .pending()
            .map(|(id, pause)| Pending::new(id.clone(), pause.clone(), run.classes.bind(py)));
        Ok((
            failure.map(|failure| failure.message.clone()),
            failed_node,
            machine.started_at,
            ending.map_or(machine.started_at, |ending| ending.finished_at),
            machine.journal.counter,
            pending.collect(),
            ending.and_then(|ending| ending.wakes_at),
        ))
    }

    fn seats(this: &Bound<'_, Self>) -> PyResult<Vec<SeatState>> {
        let run = run_of(this);
        let uses = run.lock(this.py())?.machine.seat_uses(false);
        seat_states(uses, run.classes.bind(this.py()))
    }

    /// All facts so far, for a store that enters the run. `shared` is a value that the store has already.
    fn facts<'py>(this: &Bound<'py, Self>, shared: Option<&Kept>) -> PyResult<Bound<'py, PyBytes>> {
        let py = this.py();
        Ok(PyBytes::new(py, &run_of(this).lock(py)?.machine.facts_beside(shared.map(|kept| kept.value(py)))))
    }

    /// The key, the record counter and the variables of each step that a replay could not take over.
    fn halts(this: &Bound<'_, Self>) -> PyResult<Vec<(String, u64, Kept)>> {
        let (py, run) = (this.py(), run_of(this));
        let halts = run.lock(py)?.machine.reuse.as_ref().map(|reuse| reuse.halts.clone()).unwrap_or_default();
        let kept = |variables| Kept::new(variables, run.classes.clone_ref(py));
        Ok(halts.into_iter().map(|halt| (halt.key, halt.number, kept(halt.variables))).collect())
    }
}
