//! An event as Python sees it.

use loopledger_core::journal;
use loopledger_core::run::{self, EventKind};
use pyo3::exceptions::PyValueError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use strum::VariantNames;

use super::Run;
use crate::raw::{Lock, Obj};
use crate::system::spill;
use crate::values::{Classes, PyValue, Shown, text_of};

pub fn kind_named(name: &str) -> PyResult<EventKind> {
    name.parse().map_err(|_| {
        let known = EventKind::VARIANTS.join(", ");
        PyValueError::new_err(format!("there is no kind of event {name:?}; there are {known}"))
    })
}

/// Something that happened in a run.
#[pyclass(frozen, immutable_type, module = "loopledger")]
pub struct Event {
    kind: EventKind,
    #[pyo3(get)]
    node: Py<PyAny>,
    #[pyo3(get)]
    execution_index: usize,
    #[pyo3(get)]
    attempt: u32,
    #[pyo3(get)]
    frame: Option<Py<PyAny>>,
    data: Option<Shown>,
}

impl Event {
    pub fn new(event: run::Event<Obj>, classes: &Bound<'_, Classes>) -> Self {
        let (py, run::Event { kind, node, execution_index, attempt, frame, data }) = (classes.py(), event);
        let text = |value: PyValue| text_of(py, &value).bind(py).to_owned().unbind();
        let data = data.map(|data| Shown::new(data, classes.clone().unbind()));
        Event { kind, node: text(node), execution_index, attempt, frame: frame.map(text), data }
    }
}

#[pymethods]
impl Event {
    #[getter]
    fn kind(&self, py: Python<'_>) -> &Py<PyString> {
        static NAMES: PyOnceLock<Vec<Py<PyString>>> = PyOnceLock::new();
        let intern = || EventKind::VARIANTS.iter().map(|name| PyString::intern(py, name).unbind()).collect();
        &NAMES.get_or_init(py, intern)[self.kind as usize]
    }

    #[getter]
    fn data(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        self.data.as_ref().map(|data| data.read_only(py)).transpose()
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let member = |name| Ok(format!("{name}={}", this.getattr(name)?.repr()?));
        let members = ["kind", "node", "execution_index", "attempt", "frame", "data"].into_iter().map(member);
        Ok(format!("Event({})", members.collect::<PyResult<Vec<_>>>()?.join(", ")))
    }
}

/// Of a stored run's events.
#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct EventReader(Lock<journal::EventReader<Obj>>);

#[pymethods]
impl EventReader {
    #[new]
    fn new() -> Self {
        EventReader(Lock::new(journal::EventReader::new(spill)))
    }

    /// Shows it the large values of an earlier commit. False if the facts are malformed.
    fn take_facts(&self, py: Python<'_>, facts: &[u8]) -> PyResult<bool> {
        Ok(self.0.lock(py)?.take_facts(facts).is_ok())
    }

    /// The events of one commit. `None` if they need a value that it was not shown, or are malformed.
    fn read(&self, py: Python<'_>, tape: &[u8], facts: &[u8]) -> PyResult<Option<Vec<Event>>> {
        let (events, classes) = (self.0.lock(py)?.read(tape, facts).ok(), Classes::standard(py)?.bind(py));
        Ok(events.map(|events| events.into_iter().map(|event| Event::new(event, classes)).collect()))
    }
}

/// The events of a run that wait for their reader.
#[pyclass(frozen, module = "loopledger._core")]
pub struct EventQueue(pub Py<Run>);

#[pymethods]
impl EventQueue {
    /// The unread events. If there are none, the channel is told of the next. Nothing new starts while
    /// `limit` events are unread.
    fn take(&self, py: Python<'_>, limit: usize) -> PyResult<Vec<Event>> {
        let events = Run::update_stream(self.0.bind(py), |stream| {
            stream.set_limit(limit);
            stream.take()
        })?;
        let classes = self.0.get().classes.bind(py);
        Ok(events.unwrap_or_default().into_iter().map(|event| Event::new(event, classes)).collect())
    }

    fn lift_limit(&self, py: Python<'_>) -> PyResult<()> {
        Run::update_stream(self.0.bind(py), |stream| stream.set_limit(usize::MAX)).map(drop)
    }

    #[getter]
    fn is_full(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.0.get().lock(py)?.machine.is_stream_full())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}
