//! What can be worked out from a saved run: each step's variables, and where its frames stand.

use std::collections::HashSet;

use loopledger_core::frame::{Position, obstacles};
use loopledger_core::journal::{self, FlowFact};
use loopledger_core::path::Selector;
use loopledger_core::plan::Binding;
use loopledger_core::route::Mark;
use loopledger_core::run::{Action, Earlier, VariablesSum, execution_key};
use loopledger_core::short_id::{self, ShortId};
use loopledger_core::tape::decode;
use loopledger_core::value::{Digester, Value};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::program::Program;
use crate::raw::{Lock, Obj, thread_safe};
use crate::saved::{Saved, damaged};
use crate::stages::{Lineages, Plan};
use crate::system::retention;
use crate::values::{Builder, Classes, Kept, Lender, Lending, PyValue};

/// Each slice of a history is a list of its own, so all of a loop's would take the square of its length.
/// They are kept only for this many records, from the one that was asked for.
const RECORDS_WITH_SLICES: usize = 2048;
const FRAMES_KEPT: usize = 64;

struct Given {
    number: u64,
    /// `None` if the variables are not known.
    sum: Option<VariablesSum>,
    /// `None` if they hold a slice, and were not kept.
    variables: Option<Vec<(PyValue, PyValue)>>,
}

thread_safe!((PyValue, PyValue));
thread_safe!(Given { number, sum, variables });

struct Contents {
    earlier: Earlier<Obj>,
    frames: FxHashMap<String, Vec<Given>>,
}

thread_safe!(Contents { earlier, frames });

#[pyclass(frozen, module = "loopledger._core")]
pub struct Retracer {
    contents: Lock<Contents>,
    classes: Py<Classes>,
}

#[derive(IntoPyObject)]
struct Due {
    node: String,
    key: String,
    has_begun: bool,
}

#[derive(IntoPyObject)]
struct Standing {
    due: Vec<Due>,
    has_records: bool,
    undecided: Vec<u64>,
    obstacles: Vec<String>,
}

fn first_selector(binding: &Binding<Obj>) -> Option<Selector> {
    if let Binding::Read(read) = binding { read.sources.first().map(|path| path.selector) } else { None }
}

impl Contents {
    fn given(&mut self, frame: &str, short_id: &str, needs_values: bool) -> Option<&Given> {
        let number = short_id::parse(short_id.as_bytes())?;
        let find = |all: &[Given]| all.binary_search_by_key(&number, |given| given.number).ok();
        let is_enough =
            |all: &Vec<Given>| find(all).is_none_or(|at| !needs_values || all[at].variables.is_some());
        if !self.frames.get(frame).is_some_and(is_enough) {
            if self.frames.len() >= FRAMES_KEPT {
                self.frames.retain(|key, _| key.is_empty());
            }
            let all = self.retraced(frame, number)?;
            self.frames.insert(frame.to_owned(), all);
        }
        let all = self.frames.get(frame)?;
        Some(&all[find(all)?]).filter(|given| given.sum.is_some())
    }

    /// The arguments of each of a flow's calls, by the number of its record. A graph's frame has none.
    fn arguments_of_calls(&mut self, frame: &str, saved: &journal::Saved) -> FxHashMap<u64, PyValue> {
        let Earlier { log: Some(log), shelf, .. } = &mut self.earlier else { return FxHashMap::default() };
        let call = |(_, fact)| match fact {
            FlowFact::Call { step, index, arguments, .. } => Some(((step, index), arguments)),
            _ => None,
        };
        let calls: FxHashMap<_, &[u8]> = log.flow_facts(frame).filter_map(call).collect();
        let found = saved.records.iter().filter_map(|record| {
            let arguments = calls.get(&(saved.nodes[record.node].as_str(), Mark::call_in(&record.route)?))?;
            Some((record.stamp.number, decode(arguments, shelf)))
        });
        found.collect()
    }

    fn retraced(&mut self, frame: &str, asked: u64) -> Option<Vec<Given>> {
        let mut retrace = self.earlier.retrace(frame, |input| input)?;
        let at = retrace.saved.records.partition_point(|record| record.stamp.number < asked);
        let near = at.saturating_sub(RECORDS_WITH_SLICES / 2)..at + RECORDS_WITH_SLICES / 2;
        let (mut all, mut digester) = (Vec::new(), Digester::default());
        let calls = self.arguments_of_calls(frame, &retrace.saved);
        loop {
            let (mut sum, mut variables) = (VariablesSum::default(), Vec::new());
            let Some(traced) = retrace.step(|name, value| {
                sum.add(name, &value, &mut digester);
                variables.push((Value::key(name), value));
            }) else {
                return Some(all);
            };
            let number = retrace.saved.records[traced.record].stamp.number;
            let Some(node) = retrace.stages[traced.stage].plan.nodes.get(traced.node) else {
                let variables = calls.get(&number).map(|arguments| arguments.entries().to_vec());
                variables
                    .iter()
                    .flatten()
                    .for_each(|(name, value)| sum.add(&name.as_text(), value, &mut digester));
                all.push(Given { number, sum: variables.as_ref().map(|_| sum), variables });
                continue;
            };
            let bindings = &node.bindings;
            let mut paths = bindings.iter().flat_map(|(_, binding)| binding.paths());
            let is_kept = near.contains(&traced.record)
                || !paths.any(|path| matches!(path.selector, Selector::Slice(..)));
            all.push(Given {
                number,
                sum: traced.has_variables.then_some(sum),
                variables: is_kept.then_some(variables),
            });
        }
    }
}

#[pymethods]
impl Retracer {
    #[new]
    #[pyo3(signature = (saved, lineages, classes = None))]
    fn new(
        py: Python<'_>,
        saved: &Saved,
        lineages: &Lineages,
        classes: Option<Py<Classes>>,
    ) -> PyResult<Self> {
        let earlier = Earlier::new(saved.0.clone(), lineages.shared(py), retention(false));
        let contents = Lock::new(Contents { earlier, frames: FxHashMap::default() });
        Ok(Retracer { contents, classes: Classes::or_standard(py, classes)? })
    }

    /// Of a record, in the frame with this key. `None` if they are not known.
    fn variables(&self, py: Python<'_>, frame: &str, short_id: &str) -> PyResult<Option<Kept>> {
        let variables =
            self.contents.lock(py)?.given(frame, short_id, true).and_then(|given| given.variables.clone());
        Ok(variables.map(|entries| Kept::new(Value::map(entries), self.classes.clone_ref(py))))
    }

    /// The same for records that have the same variables.
    fn variables_sum(&self, py: Python<'_>, frame: &str, short_id: &str) -> PyResult<Option<u128>> {
        Ok(self.contents.lock(py)?.given(frame, short_id, false).and_then(|given| Some(given.sum?.0)))
    }

    /// The variables of all the records of these frames, by short id. A history is given as its path, since
    /// all of them together would grow with the square of the run.
    fn reads(&self, py: Python<'_>, frames: Vec<String>) -> PyResult<Vec<(String, Obj)>> {
        let (mut found, mut contents) = (Vec::new(), self.contents.lock(py)?);
        for frame in &frames {
            let Some(mut retrace) = contents.earlier.retrace(frame, |input| input) else { continue };
            let (mut entries, calls) = (Vec::new(), contents.arguments_of_calls(frame, &retrace.saved));
            while let Some(traced) = retrace.step(|name, value| entries.push((Value::key(name), value))) {
                let number = retrace.saved.records[traced.record].stamp.number;
                entries.extend(calls.get(&number).into_iter().flat_map(Value::entries).cloned());
                let node = retrace.stages[traced.stage].plan.nodes.get(traced.node);
                for (name, binding) in node.into_iter().flat_map(|node| &node.bindings) {
                    if let Some(Selector::All | Selector::Slice(..)) = first_selector(binding) {
                        let path = Value::text(format!("the history {}", binding.paths()[0].text).as_bytes());
                        match entries.iter_mut().find(|(key, _)| *key.as_text() == *name.as_bytes()) {
                            Some((_, value)) => *value = path,
                            None => entries.push((Value::key(name.as_bytes()), path)),
                        }
                    }
                }
                let id = ShortId::new(number).to_string();
                found.push((id, Value::map(std::mem::take(&mut entries))));
            }
        }
        drop(contents);
        // What many records read is built once.
        let (classes, lender) = (self.classes.get(), Lender::default());
        let builders = [Some(Lending { lender: &lender, counter: 0 }), None].map(|lending| Builder {
            py,
            classes,
            lending,
        });
        let build = |values| builders[0].read_only(values).or_else(|_| builders[1].read_only(values));
        found.iter().map(|(short_id, values)| Ok((short_id.clone(), build(values)?))).collect()
    }

    /// `None` for a child frame of format 1.
    fn graph_of(&self, py: Python<'_>, frame: &str) -> PyResult<Option<String>> {
        let log = &mut self.contents.lock(py)?.earlier.log;
        Ok(log.as_mut().and_then(|log| log.graph_of(frame)).map(str::to_owned))
    }

    /// The keys of an execution's own child frames.
    fn children_of(&self, py: Python<'_>, execution: &str) -> PyResult<Vec<String>> {
        let (log, prefix) = (&mut self.contents.lock(py)?.earlier.log, format!("{execution}/"));
        let mut keys = log.as_mut().map(|log| log.frame_keys(&prefix)).unwrap_or_default();
        keys.retain(|key| !key[prefix.len()..].contains('/'));
        Ok(keys)
    }

    /// Where a frame of this graph stands, and what keeps it from going on in `program`. The lineages must be
    /// those of the run's upgrades. `pauses` are the ids of those that wait.
    fn standing(
        &self,
        py: Python<'_>,
        frame: &str,
        graph: &str,
        plan: &Plan,
        program: Option<&Program>,
        pauses: &Bound<'_, pyo3::types::PyFrozenSet>,
    ) -> PyResult<Standing> {
        let (plan, earlier) = (plan.0.get(py), &mut self.contents.lock(py)?.earlier);
        let (saved, _) = earlier.frame(frame).ok_or_else(|| damaged(format!("in `{frame}`")))?;
        let stages = earlier.lineages.get(graph).cloned().unwrap_or_default();
        let position = Position::of(plan, &stages, &saved, earlier.shelf.clone()).map_err(damaged)?;
        let due = position.due().into_iter().map(|(node, index)| {
            let (node, key) =
                (plan.nodes[node].id.clone(), execution_key(frame, &plan.nodes[node].id, index));
            Ok(Due { node, has_begun: earlier.has_begun(&key) || pauses.contains(&key)?, key })
        });
        let due = due.collect::<PyResult<Vec<_>>>()?;
        let begun: HashSet<_> = due.iter().filter(|due| due.has_begun).map(|due| due.node.as_str()).collect();
        let found = program.map(|program| program.core(py)).map(|program| {
            let is_checkpoint = |node: usize| matches!(program.behaviors[node].action, Action::Pause);
            obstacles(&position, &program.plan, |id| begun.contains(id), is_checkpoint)
        });
        let obstacles = found.unwrap_or_default();
        Ok(Standing {
            obstacles,
            has_records: !saved.records.is_empty(),
            undecided: position.undecided(),
            due,
        })
    }
}
