//! The ledger on its own, for people who have their own loop, and for reading child frames.

use loopledger_core::journal::{self, Restorer, write_checkpoint};
use loopledger_core::json::Printer;
use loopledger_core::ledger::{self, Stamp};
use loopledger_core::route::{Mark, Route};
use loopledger_core::short_id::ShortId;
use loopledger_core::tape::Shelf;
use loopledger_core::value::Value;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::FxHashMap;

use crate::hooks::{self, InputError};
use crate::paths::PathCache;
use crate::raw::{Lock, Obj, thread_safe};
use crate::record::{self, Record};
use crate::saved::Saved;
use crate::system::{now, retention, spill};
use crate::values::{Builder, Classes, Freezer, Lender, Lending, PyValue, none, scalar};

/// Every output of every node, in the order of writing, readable by path.
#[pyclass(frozen, immutable_type, module = "loopledger")]
pub struct Ledger {
    contents: Lock<Contents>,
    classes: Py<Classes>,
    lender: Lender,
}

struct Contents {
    ledger: ledger::Ledger<Obj>,
    ids: Vec<String>,
    numbers: FxHashMap<String, usize>,
    paths: PathCache,
    counter: u64,
}

thread_safe!(Contents { ledger, ids, numbers, paths, counter });

impl Contents {
    fn new(input: PyValue, shelf: Shelf<Obj>) -> Self {
        let ledger = ledger::Ledger::new(input, 0, retention(false), shelf);
        Contents {
            ledger,
            ids: Vec::new(),
            numbers: FxHashMap::default(),
            paths: PathCache::default(),
            counter: 0,
        }
    }

    #[inline]
    fn number_of(&mut self, id: &str) -> usize {
        self.numbers.get(id).copied().unwrap_or_else(|| {
            self.ids.push(id.to_owned());
            *self.numbers.entry(id.to_owned()).or_insert(self.ledger.add_node())
        })
    }
}

impl Ledger {
    fn of(contents: Contents, classes: Py<Classes>) -> Self {
        Ledger { contents: Lock::new(contents), classes, lender: Lender::default() }
    }

    /// The shelf has the run's large values.
    pub fn from_saved(
        saved: &journal::Saved,
        input: PyValue,
        shelf: Shelf<Obj>,
        classes: Py<Classes>,
    ) -> Self {
        let mut contents = Contents { counter: saved.counter, ..Contents::new(input, shelf) };
        let nodes: Vec<_> = saved.nodes.iter().map(|id| contents.number_of(id)).collect();
        let restorer = Restorer::new(saved, false);
        saved
            .records
            .iter()
            .for_each(|record| restorer.restore(saved, record, nodes[record.node], &mut contents.ledger));
        if saved.records.iter().any(|record| Mark::call_in(&record.route).is_some()) {
            contents.ledger = contents.ledger.in_call_order();
        }
        Ledger::of(contents, classes)
    }

    pub fn write_executions(&self, py: Python<'_>, printer: &mut Printer<'_, Obj>) -> PyResult<()> {
        let contents = self.contents.lock(py)?;
        journal::write_executions(printer, &contents.ledger, contents.ids.iter().map(String::as_str), false);
        Ok(())
    }
}

#[pymethods]
impl Ledger {
    #[new]
    #[pyo3(signature = (input = None))]
    fn new(py: Python<'_>, input: Option<Obj>) -> PyResult<Self> {
        let classes = Classes::or_standard(py, None)?;
        let input = classes.get().mapping(&input.unwrap_or_else(|| none(py)), "the input")?;
        Ok(Ledger::of(Contents::new(input, Shelf::new(spill)), classes))
    }

    /// Appends a record, and returns its short id. `started_at` is in ms since the epoch.
    #[pyo3(signature = (node, outputs, started_at = None))]
    fn write(&self, py: Python<'_>, node: &str, outputs: Obj, started_at: Option<f64>) -> PyResult<Obj> {
        const YEAR_10000: f64 = 2.6e14;
        if matches!(node, "" | "input") {
            return Err(InputError::new_err((format!("a node can't be called {node:?}"),)));
        }
        if started_at.is_some_and(|time| !(0.0..YEAR_10000).contains(&time)) {
            return Err(InputError::new_err(("`started_at` must be in milliseconds since the epoch",)));
        }
        let outputs = Freezer::new(py, self.classes.get(), None)
            .outputs(&outputs, || false)
            .map_err(|refusal| refusal.into_error(&format!("the outputs of `{node}`")))?;
        let finished_at = now().epoch_ms;
        let contents = &mut *self.contents.lock(py)?;
        let started_at = started_at.map_or(finished_at, |time| time as i64);
        let (node, stamp) =
            (contents.number_of(node), Stamp { number: contents.counter, started_at, finished_at });
        contents.counter += 1;
        contents.ledger.write(node, stamp, Route::new(), outputs);
        Ok(Obj::from_utf8(py, ShortId::new(stamp.number).as_bytes()))
    }

    /// The value at a path such as `think.thought`, `think[0]` or `think[*].thought`.
    fn read(&self, py: Python<'_>, path: &Bound<'_, PyString>) -> PyResult<Obj> {
        let value = {
            let Contents { ledger, numbers, paths, .. } = &mut *self.contents.lock(py)?;
            paths.read(path, ledger, |id| numbers.get(id).copied(), false)?
        };
        if let Some(scalar) = scalar(py, &value) {
            return Ok(scalar);
        }
        let lending = Some(Lending { lender: &self.lender, counter: 0 });
        let Ok(view) = (Builder { py, classes: self.classes.get(), lending }).read_only(&value) else {
            return Builder::for_reader(py, self.classes.get()).read_only(&value);
        };
        // There is no run to fail, so what an earlier reader has changed is built again.
        match self.lender.check(py, std::slice::from_ref(&view), true, || Ok(0))? {
            None => Ok(view),
            Some(_) => Builder::for_reader(py, self.classes.get()).read_only(&value),
        }
    }

    /// The records of each node.
    #[getter]
    fn executions(this: Bound<'_, Self>) -> PyResult<Obj> {
        hooks::executions_of(this.py(), &[this.into()])
    }

    fn to_checkpoint(&self, py: Python<'_>) -> PyResult<Obj> {
        let text = {
            let Contents { ledger, ids, counter, .. } = &*self.contents.lock(py)?;
            let no_schedule = ["edge_counts", "dead_nodes", "dead_edges"];
            let about = Value::map(
                no_schedule.map(|key| (Value::key(key.as_bytes()), Value::list(Vec::new()))).into(),
            );
            write_checkpoint(&about, ledger, ids.iter().map(String::as_str), *counter, None)
        };
        hooks::checkpoint_from_text(py, &[Obj::from_utf8(py, &text)])
    }

    /// A ledger with the checkpoint's records, and its input unless another is given.
    #[staticmethod]
    #[pyo3(signature = (checkpoint, input = None))]
    fn from_checkpoint(checkpoint: &Bound<'_, PyAny>, input: Option<Obj>) -> PyResult<Self> {
        let py = checkpoint.py();
        let Some(saved) = checkpoint.getattr_opt(intern!(py, "_saved"))? else {
            return Err(hooks::ResumeError::new_err((
                "expected a Checkpoint; for text, use Checkpoint.from_json",
            )));
        };
        let saved = &saved.cast::<Saved>()?.get().0;
        let (classes, shelf) = (Classes::or_standard(py, None)?, saved.shelf(spill));
        let input = input
            .map_or_else(|| Ok(saved.input(&shelf)), |input| classes.get().mapping(&input, "the input"))?;
        Ok(Ledger::from_saved(saved, input, shelf, classes))
    }

    fn _spans(&self, py: Python<'_>) -> PyResult<Vec<record::Span>> {
        let contents = self.contents.lock(py)?;
        Ok(record::spans(&contents.ledger, contents.ids.iter().map(String::as_str)))
    }

    fn _records(
        &self,
        py: Python<'_>,
        node: usize,
        start: usize,
        stop: usize,
        origin: Option<Obj>,
    ) -> PyResult<Vec<Record>> {
        Ok(record::records(
            &self.contents.lock(py)?.ledger,
            node,
            start..stop,
            origin.as_ref(),
            self.classes.bind(py),
        ))
    }
}
