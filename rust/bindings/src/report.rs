//! What a run has done, for results and checkpoints.

use std::sync::Arc;

use loopledger_core::frame::Frame;
use loopledger_core::journal::{Spending, write_checkpoint, write_executions};
use loopledger_core::json::{Dialect, Printer, write_text};
use loopledger_core::ledger::MAX_RECORDS_PER_NODE;
use loopledger_core::run::Journal;
use loopledger_core::value::Value;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::ledger::Ledger;
use crate::program::Program;
use crate::raw::{Lock, Obj};
use crate::record::{self, Record, Span};
use crate::run::Run;
use crate::saved::{Saved, damaged};
use crate::stages::Lineages;
use crate::values::{Builder, Classes, Freezer, Kept, Style, splice_tables};

enum Source {
    Run(Py<Run>),
    Replayed(Py<Program>, Box<Lock<(Frame<Obj>, Journal<Obj>)>>),
}

#[pyclass(frozen, subclass, module = "loopledger._core")]
pub struct Report(Source);

struct Contents<'a> {
    program: &'a Program,
    frame: &'a mut Frame<Obj>,
    journal: &'a mut Journal<Obj>,
}

#[derive(IntoPyObject)]
struct EdgeUse {
    count: u64,
    was_limited: bool,
    was_limited_by_default: bool,
}

#[derive(IntoPyObject)]
struct Dead {
    nodes: Vec<Obj>,
    edges: Vec<usize>,
}

#[derive(IntoPyObject)]
struct Spent {
    execution: String,
    input_tokens: u64,
    output_tokens: u64,
    bill: Obj,
    sent: Option<Kept>,
}

impl Report {
    pub fn of_run(run: Py<Run>) -> Self {
        Report(Source::Run(run))
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.0 {
            Source::Run(run) => Some(run.get()),
            Source::Replayed(..) => None,
        }
    }

    fn classes(&self) -> &Py<Classes> {
        match &self.0 {
            Source::Run(run) => &run.get().classes,
            Source::Replayed(program, _) => &program.get().classes,
        }
    }

    fn with<T>(&self, py: Python<'_>, read: impl FnOnce(Contents<'_>) -> T) -> PyResult<T> {
        match &self.0 {
            Source::Run(run) => {
                let mut engine = run.get().lock(py)?;
                let (root, journal) = engine.machine.root_and_journal();
                Ok(read(Contents { program: root.program.object.get(), frame: &mut root.frame, journal }))
            }
            Source::Replayed(program, cell) => {
                let (frame, journal) = &mut *cell.lock(py)?;
                Ok(read(Contents { program: program.get(), frame, journal }))
            }
        }
    }
}

#[pymethods]
impl Report {
    /// Of a saved run. The program needs no executors.
    #[new]
    fn new(
        py: Python<'_>,
        program: Py<Program>,
        saved: &Saved,
        upgrades: Option<&Lineages>,
    ) -> PyResult<Self> {
        let core = program.get().core(py);
        let mut journal = Journal::new(core.retention.spill);
        journal.shelf = saved.0.shelf(core.retention.spill);
        let mut frame =
            Frame::new(&core.plan, saved.0.input(&journal.shelf), core.retention, journal.shelf.clone());
        journal.upgrades = upgrades.map(|upgrades| upgrades.shared(py));
        frame.replay(&core.plan, &saved.0, journal.stages_of(&core.name)).map_err(damaged)?;
        journal.restore(&saved.0);
        Ok(Report(Source::Replayed(program, Box::new(Lock::new((frame, journal))))))
    }

    fn output(&self, py: Python<'_>) -> PyResult<Kept> {
        let output = self.with(py, |run| run.frame.output(&run.program.core(py).plan))?;
        Ok(Kept::new(output, self.classes().clone_ref(py)))
    }

    fn read(&self, py: Python<'_>, path: &Bound<'_, PyString>) -> PyResult<Obj> {
        let value = self.with(py, |run| run.program.read(path, run.frame))??;
        Builder::for_reader(py, self.classes().get()).read_only(&value)
    }

    fn input(&self, py: Python<'_>) -> PyResult<Kept> {
        Ok(Kept::new(self.with(py, |run| run.frame.ledger.input.clone())?, self.classes().clone_ref(py)))
    }

    fn spendings(&self, py: Python<'_>, with_sent: bool) -> PyResult<Vec<Spent>> {
        let found = self.with(py, |run| {
            run.journal.log.as_ref().map(|log| log.spendings(&run.journal.shelf, with_sent))
        })?;
        let spent = |Spending { execution, usage, bill, sent }| {
            // Format 1 has no bills.
            let bill = if let Value::Null = bill { Value::map(Vec::new()) } else { bill };
            Ok(Spent {
                execution,
                input_tokens: usage.input_tokens,
                output_tokens: usage.output_tokens,
                bill: Builder::for_reader(py, self.classes().get()).owned(&bill, Style::Plain)?,
                sent: (!matches!(sent, Value::Null)).then(|| Kept::plain_new(sent)),
            })
        };
        found.into_iter().flatten().map(spent).collect()
    }

    /// The key and the attempts of each execution that failed without a record.
    fn failures(&self, py: Python<'_>) -> PyResult<Vec<(String, u32)>> {
        self.with(py, |run| run.journal.log.as_ref().map(|log| log.failures()).unwrap_or_default())
    }

    /// The last that an execution remembered under this name.
    fn memo(&self, py: Python<'_>, execution: &str, name: &str) -> PyResult<Option<Kept>> {
        let found = self.with(py, |run| {
            let log = run.journal.log.as_mut()?;
            log.find_memo(execution, name).map(|memo| log.value_of(memo, &run.journal.shelf))
        })?;
        Ok(found.map(Kept::plain_new))
    }

    /// The memos whose names start with `prefix`, oldest first, each after its owner's key and its name.
    fn memos(&self, py: Python<'_>, prefix: &str) -> PyResult<Vec<(String, String, Kept)>> {
        self.with(py, |run| {
            let Some(log) = run.journal.log.as_mut() else { return Vec::new() };
            let found = log.memos_named(prefix).into_iter();
            found
                .map(|(owner, name, memo)| {
                    (owner, name, Kept::plain_new(log.value_of(memo, &run.journal.shelf)))
                })
                .collect()
        })
    }

    /// The name of a child frame's graph. `None` if the frame was never opened.
    fn graph_of(&self, py: Python<'_>, frame: &str) -> PyResult<Option<String>> {
        self.with(py, |run| Some(run.journal.log.as_mut()?.graph_of(frame)?.to_owned()))
    }

    /// The output of a child frame, whose graph has the shape of `program`. `None` until it has finished.
    fn output_of(&self, py: Python<'_>, frame: &str, program: &Program) -> PyResult<Option<Kept>> {
        let core = program.core(py);
        let output = self.with(py, |run| {
            let Some(child) = run.journal.log.as_mut().and_then(|log| log.frame(frame)) else {
                return Ok(None);
            };
            let saved = child.saved.map_err(|cause| cause.to_string())?;
            let shelf = run.journal.shelf.clone();
            let mut frame = Frame::new(&core.plan, Value::map(Vec::new()), core.retention, shelf);
            frame.replay(&core.plan, &saved, run.journal.stages_of(&child.graph.unwrap_or_default()))?;
            Ok::<_, String>(frame.is_finished().then(|| frame.output(&core.plan)))
        })?;
        Ok(output.map_err(damaged)?.map(|output| Kept::new(output, self.classes().clone_ref(py))))
    }

    /// Whether a node has lost records that its window would still hold, as after a rewind.
    fn lacks_recent_records(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self
            ._spans(py)?
            .iter()
            .any(|span| span.start > 0 && span.stop - span.start < MAX_RECORDS_PER_NODE))
    }

    fn edges(&self, py: Python<'_>) -> PyResult<Vec<EdgeUse>> {
        let states = self.with(py, |run| run.frame.edge_states().to_vec())?.into_iter();
        Ok(states
            .map(|edge| EdgeUse {
                count: edge.count,
                was_limited: edge.was_limited,
                was_limited_by_default: edge.was_limited_by_default,
            })
            .collect())
    }

    fn dead(&self, py: Python<'_>) -> PyResult<Dead> {
        self.with(py, |run| {
            let (nodes, edges) = run.frame.dead(&run.program.core(py).plan);
            Dead { nodes: nodes.into_iter().map(|node| run.program.id(py, node)).collect(), edges }
        })
    }

    /// The ids of the nodes that may still run.
    fn live_nodes(&self, py: Python<'_>) -> PyResult<Vec<Obj>> {
        self.with(py, |run| {
            let live = run.frame.live_nodes(&run.program.core(py).plan);
            (0..live.len()).filter(|&node| live[node]).map(|node| run.program.id(py, node)).collect()
        })
    }

    fn _spans(&self, py: Python<'_>) -> PyResult<Vec<Span>> {
        self.with(py, |run| {
            let (ledger, ids) = run.frame.to_read(&run.program.core(py).plan);
            record::spans(ledger, ids)
        })
    }

    fn _records(
        &self,
        py: Python<'_>,
        node: usize,
        start: usize,
        stop: usize,
        origin: Option<Obj>,
    ) -> PyResult<Vec<Record>> {
        self.with(py, |run| {
            record::records(
                run.frame.ledger_to_read(),
                node,
                start..stop,
                origin.as_ref(),
                self.classes().bind(py),
            )
        })
    }

    /// The keys of the child frames that start with `prefix`.
    fn frame_keys(&self, py: Python<'_>, prefix: &str) -> PyResult<Vec<String>> {
        self.with(py, |run| run.journal.log.as_mut().map(|log| log.frame_keys(prefix)).unwrap_or_default())
    }

    fn frame(&self, py: Python<'_>, key: &str) -> PyResult<Option<Ledger>> {
        let child =
            self.with(py, |run| Some((run.journal.log.as_mut()?.frame(key)?, run.journal.shelf.clone())))?;
        let Some((child, shelf)) = child else { return Ok(None) };
        let (saved, classes) = (child.saved.map_err(damaged)?, self.classes().clone_ref(py));
        Ok(Some(Ledger::from_saved(&saved, Value::map(Vec::new()), shelf, classes)))
    }

    /// The members of `about`, then `output`, `executions` and `frames`, as a JSON object.
    fn to_json(&self, py: Python<'_>, about: Obj) -> PyResult<Obj> {
        let shelf = self.with(py, |run| run.journal.shelf.clone())?;
        let mut printer = Printer::new(Dialect::Strict, &shelf);
        printer.whole(&Freezer::document(py, &about)?);
        printer.out.pop();
        self.with(py, |run| {
            printer.raw(",\"output\":");
            printer.whole(&run.frame.output(&run.program.core(py).plan));
            printer.raw(",\"executions\":");
            let (ledger, ids) = run.frame.to_read(&run.program.core(py).plan);
            write_executions(&mut printer, ledger, ids, false);
        })?;
        printer.raw(",\"frames\":{");
        for (index, key) in self.frame_keys(py, "")?.iter().enumerate() {
            printer.out.extend((index > 0).then_some(b','));
            write_text(&mut printer.out, key.as_bytes());
            printer.raw(":");
            self.frame(py, key)?.map_or(Ok(()), |frame| frame.write_executions(py, &mut printer))?;
        }
        printer.raw("}}");
        splice_tables(py, printer.out, printer.tables, &shelf)
    }

    fn to_checkpoint(&self, py: Python<'_>, about: Obj) -> PyResult<Obj> {
        let about = Freezer::document(py, &about)?;
        let text = self.with(py, |run| {
            let (ids, log) = (run.frame.ids(&run.program.core(py).plan), run.journal.log.as_deref());
            write_checkpoint(&about, &run.frame.ledger, ids, run.journal.counter, log)
        })?;
        Ok(Obj::from_utf8(py, &text))
    }

    fn saved(&self, py: Python<'_>) -> PyResult<Saved> {
        let facts = self.with(py, |run| run.journal.facts_with(run.frame, &run.program.core(py).plan))?;
        loopledger_core::journal::Saved::from_journal(Arc::new(facts))
            .map(Arc::new)
            .map(Saved)
            .map_err(damaged)
    }

    #[getter(classes)]
    fn get_classes(&self, py: Python<'_>) -> Py<Classes> {
        self.classes().clone_ref(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.0 {
            Source::Run(run) => visit.call(run),
            Source::Replayed(program, _) => visit.call(program),
        }
    }
}
