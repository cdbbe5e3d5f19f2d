//! One execution of one node, as Python sees it. Made only when asked for.

use loopledger_core::ledger::{Ledger, Stamp};
use loopledger_core::route::Mark;
use loopledger_core::short_id::{self, ShortId};
use loopledger_core::value::Value;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyType};

use crate::raw::{Attached, Obj};
use crate::values::{Classes, Kept, Shown, int, text};

/// The arguments of its constructor.
type Fields = (String, usize, Kept, i64, i64, bool, u32);

#[pyclass(frozen, immutable_type, module = "loopledger")]
pub struct Record {
    stamp: Stamp,
    #[pyo3(get)]
    execution_index: usize,
    outputs: Shown,
    /// Whether its outputs were taken over from an earlier run.
    #[pyo3(get)]
    reused: bool,
    /// How often its step was tried: 1 without a retry, and 0 if it was reused.
    #[pyo3(get)]
    attempts: u32,
    #[pyo3(get, name = "_has_failed")]
    has_failed: bool,
    /// Its node in its run, which knows the rest. A `NodeInRun` of `_results/records.py`.
    origin: Option<Attached<Obj>>,
}

/// The records of a node with execution indexes in a range.
pub fn records(
    ledger: &Ledger<Obj>,
    node: usize,
    indexes: std::ops::Range<usize>,
    origin: Option<&Obj>,
    classes: &Bound<'_, Classes>,
) -> Vec<Record> {
    let entries = ledger.entries(node, indexes.start).zip(indexes);
    let record = |(entry, execution_index): (loopledger_core::ledger::Entry<'_, Obj>, usize)| Record {
        stamp: entry.stamp,
        execution_index: entry.call_index().map_or(execution_index, |call| call as usize),
        outputs: Shown::new(
            entry.outputs.value(&ledger.shelf).unwrap_or(Value::Null),
            classes.clone().unbind(),
        ),
        reused: entry.route.contains(&Mark::REUSED),
        attempts: Mark::attempts_in(&entry.route),
        has_failed: entry.route.contains(&Mark::FAILED),
        origin: origin.cloned().map(Attached::new),
    };
    entries.map(record).collect()
}

/// A node that ran, and the execution indexes that are kept.
#[derive(IntoPyObject)]
pub struct Span {
    node: usize,
    id: String,
    pub start: usize,
    pub stop: usize,
}

pub fn spans<'a>(ledger: &Ledger<Obj>, ids: impl Iterator<Item = &'a str>) -> Vec<Span> {
    let span = |(node, id): (usize, &str)| {
        let history = ledger.history(node);
        (!history.is_empty()).then(|| Span {
            node,
            id: id.to_owned(),
            start: history.dropped(),
            stop: history.len(),
        })
    };
    ids.enumerate().filter_map(span).collect()
}

impl Record {
    fn ask(&self, method: &Bound<'_, PyString>) -> PyResult<Option<Obj>> {
        let py = method.py();
        self.origin
            .as_ref()
            .map(|origin| origin.get(py).call_method(method, &[text(py, &self.short_id())]))
            .transpose()
    }
}

#[pymethods]
impl Record {
    #[new]
    #[pyo3(signature = (short_id, execution_index, outputs, started_at, timestamp, reused = false, attempts = 1))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python<'_>,
        short_id: &str,
        execution_index: usize,
        outputs: Obj,
        started_at: i64,
        timestamp: i64,
        reused: bool,
        attempts: u32,
    ) -> PyResult<Self> {
        let number = short_id::parse(short_id.as_bytes())
            .ok_or_else(|| crate::hooks::InputError::new_err((format!("`{short_id}` is no short id"),)))?;
        let (stamp, classes) =
            (Stamp { number, started_at, finished_at: timestamp }, Classes::or_standard(py, None)?);
        let outputs = Shown::new(classes.get().mapping(&outputs, "the outputs")?, classes);
        Ok(Record { stamp, execution_index, outputs, reused, attempts, has_failed: false, origin: None })
    }

    #[getter]
    fn short_id(&self) -> String {
        ShortId::new(self.stamp.number).to_string()
    }

    #[getter]
    fn outputs(&self, py: Python<'_>) -> PyResult<Obj> {
        self.outputs.read_only(py)
    }

    #[getter]
    fn _kept(&self, py: Python<'_>) -> Kept {
        Kept::plain_new(self.outputs.value.get(py).clone())
    }

    #[getter]
    fn started_at(&self) -> i64 {
        self.stamp.started_at
    }

    #[getter]
    fn timestamp(&self) -> i64 {
        self.stamp.finished_at
    }

    #[getter]
    fn frames(&self, py: Python<'_>) -> PyResult<Obj> {
        match &self.origin {
            Some(origin) => {
                origin.get(py).call_method(intern!(py, "frames"), &[int(py, self.execution_index)])
            }
            None => Ok(PyDict::new(py).into()),
        }
    }

    #[getter]
    fn variables(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        self.ask(intern!(py, "variables"))
    }

    #[getter]
    fn version(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        self.ask(intern!(py, "version"))
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> bool {
        let same_place = (self.stamp, self.execution_index) == (other.stamp, other.execution_index);
        same_place && self._kept(py).value(py) == other._kept(py).value(py)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, Fields) {
        let fields = (
            self.short_id(),
            self.execution_index,
            self._kept(py),
            self.started_at(),
            self.timestamp(),
            self.reused,
            self.attempts,
        );
        (py.get_type::<Self>(), fields)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (id, index, outputs) =
            (self.short_id(), self.execution_index, self.outputs(py)?.bind(py).repr()?);
        Ok(format!("Record(short_id='{id}', execution_index={index}, outputs={outputs})"))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.origin.iter().try_for_each(|origin| origin.for_collector(&visit).traverse(&visit))
    }
}
