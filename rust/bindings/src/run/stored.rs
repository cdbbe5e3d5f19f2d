//! What a run hands to its store.

use loopledger_core::run::{Pause, PauseChange};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use super::Run;
use super::live_report::seat_states;
use crate::raw::Obj;
use crate::values::{Classes, Kept, text_of};

/// The facts of a run that wait for its store.
#[pyclass(frozen, module = "loopledger._core")]
pub struct Outbox(pub Py<Run>);

#[pymethods]
impl Outbox {
    /// Appends an `Unsaved` to the list, if there is anything, in one step that Ctrl-C can't split.
    fn take(&self, taken: &Bound<'_, PyList>) -> PyResult<()> {
        let (py, run) = (taken.py(), self.0.get());
        let mut engine = run.lock(py)?;
        let machine = &mut engine.machine;
        let events = machine.take_copies();
        if events.is_some() {
            machine.journal.ask_for_commit();
        }
        let facts = machine.journal.take_facts(|facts, mark| (PyBytes::new(py, facts).unbind(), mark));
        let Some((facts, mark)) = facts else { return Ok(()) };
        let (seats, pauses) = (machine.seat_uses(true), machine.take_pause_changes());
        drop(engine);
        let classes = run.classes.bind(py);
        taken.append(Unsaved {
            facts,
            seats: list_unless_empty(py, seat_states(seats, classes)?.into_iter())?,
            pauses: list_unless_empty(py, pauses.into_iter().map(|change| pause_change(change, classes)))?,
            events: events.map(|copies| (copies.count, PyBytes::new(py, &copies.tape).unbind())),
            mark,
        })
    }

    /// Tells the run that the store has all facts up to an `Unsaved`'s mark.
    fn committed(&self, py: Python<'_>, mark: u64) -> PyResult<()> {
        self.0.get().lock(py)?.machine.journal.committed(mark);
        Ok(())
    }

    /// Whether a call that the run has given up is yet to return.
    #[getter]
    fn has_calls_out(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.0.get().lock(py)?.machine.has_abandoned_attempts())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}

/// What the store has not been handed yet. A list is `None` if it would be empty.
#[pyclass(frozen, get_all, module = "loopledger._core")]
pub struct Unsaved {
    pub facts: Py<PyBytes>,
    /// Those that changed.
    pub seats: Option<Py<PyList>>,
    /// `(id, what happened, details)`, in order.
    pub pauses: Option<Py<PyList>>,
    /// How many, and their tape.
    pub events: Option<(usize, Py<PyBytes>)>,
    /// For `Outbox.committed`.
    pub mark: u64,
}

#[derive(IntoPyObject)]
pub struct Pending {
    id: String,
    node: Obj,
    output: Kept,
    graph: String,
    deadline: Option<i64>,
}

impl Pending {
    pub fn new(id: String, pause: Pause<Obj>, classes: &Bound<'_, Classes>) -> Self {
        let (node, output) =
            (text_of(classes.py(), &pause.node), Kept::new(pause.question, classes.clone().unbind()));
        Pending { id, node, output, graph: pause.graph, deadline: pause.deadline }
    }
}

#[derive(IntoPyObject)]
enum Details {
    Pause(Pending),
    Reason(Option<String>),
}

fn pause_change(
    (id, change): (String, PauseChange<Obj>),
    classes: &Bound<'_, Classes>,
) -> (String, &'static str, Details) {
    let (name, details) = match change {
        PauseChange::Opened { pause, replaces_another } => (
            if replaces_another { "replaced" } else { "opened" },
            Details::Pause(Pending::new(id.clone(), pause, classes)),
        ),
        PauseChange::Settled => ("settled", Details::Reason(None)),
        PauseChange::Refused(cause) => ("refused", Details::Reason(Some(cause))),
        PauseChange::Dropped => ("dropped", Details::Reason(None)),
    };
    (id, name, details)
}

#[inline]
fn list_unless_empty<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    items: impl ExactSizeIterator<Item = T>,
) -> PyResult<Option<Py<PyList>>> {
    (items.len() > 0).then(|| PyList::new(py, items).map(Bound::unbind)).transpose()
}
