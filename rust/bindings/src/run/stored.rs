//! What a run hands to its store.

use loopledger_core::run::{Pause, PauseChange};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::raw::Obj;
use crate::values::{Classes, Kept, text_of};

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
    /// For `Run.committed`.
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
pub enum Details {
    Pause(Pending),
    Reason(Option<String>),
}

pub fn pause_change(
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
pub fn list_unless_empty<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    items: impl ExactSizeIterator<Item = T>,
) -> PyResult<Option<Py<PyList>>> {
    (items.len() > 0).then(|| PyList::new(py, items).map(Bound::unbind)).transpose()
}
