//! The core's program, built from Python's specs, with the callables that its nodes run.

use std::collections::hash_map::Entry;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use loopledger_core::condition::Condition;
use loopledger_core::frame::Notation;
use loopledger_core::path::Path;
use loopledger_core::plan::{self, Binding, Fault, Plan};
use loopledger_core::run::{self, Action, Behavior, Executor, Leased, Policy, Retry, Role};
use loopledger_core::value::{Digester, Leaf, Value};
use pyo3::exceptions::PyValueError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rustc_hash::FxHashMap;

use crate::callee::{Callee, CalleeSpec, Lane};
use crate::paths::{PathCache, syntax_error};
use crate::raw::{Attached, Attachment, Lock, Obj, thread_safe};
use crate::system::{retention, seconds};
use crate::values::{Classes, Freezer, PyValue, text_of};

#[derive(FromPyObject)]
enum ExecutorSpec {
    Shared(CalleeSpec),
    Leased { number: usize, seat: usize, lane: Lane },
}

struct Prepared {
    executor: Executor,
    /// `None` if the run's lease has it.
    callee: Option<Py<Callee>>,
    /// So that no other object gets its address.
    _spec: Obj,
}

/// By the address of their specs. Many nodes have the same executor, which is so read only once.
#[derive(Default)]
struct Executors(FxHashMap<usize, Prepared>);

impl Executors {
    fn prepare(&mut self, py: Python<'_>, spec: Obj) -> PyResult<&Prepared> {
        let place = match self.0.entry(spec.as_ptr().addr()) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(place) => place,
        };
        let (lane, leased, callee) = match spec.bind(py).extract()? {
            ExecutorSpec::Shared(callee) => (callee.lane, None, Some(Callee::new(py, callee)?)),
            ExecutorSpec::Leased { number, seat, lane } => (lane, Some(Leased { number, seat }), None),
        };
        Ok(place.insert(Prepared { executor: Executor { lane: lane.into(), leased }, callee, _spec: spec }))
    }
}

#[derive(FromPyObject)]
struct BindingSpec {
    name: String,
    condition: Option<String>,
    sources: Vec<String>,
    has_default: bool,
    default: Obj,
}

#[derive(FromPyObject)]
struct PolicySpec {
    retry: u32,
    retry_delay_ms: f64,
    timeout_ms: Option<f64>,
    on_exhausted: String,
}

#[derive(FromPyObject)]
struct AliasSpec {
    name: String,
    other: String,
}

#[derive(FromPyObject)]
pub struct NodeSpec {
    id: String,
    kind: String,
    bindings: Option<Vec<BindingSpec>>,
    /// An `ExecutorSpec`.
    executor: Option<Obj>,
    config: Obj,
    policy: Option<PolicySpec>,
    alias: Option<AliasSpec>,
    is_inert: bool,
}

#[derive(FromPyObject)]
pub struct EdgeSpec {
    source: usize,
    target: usize,
    condition: Option<String>,
    is_default: bool,
    on_error: bool,
    max_iterations: Option<u64>,
    limit_is_per_run: bool,
}

#[derive(IntoPyObject)]
struct PlannedEdge {
    ordinal: usize,
    limit: Option<u64>,
}

/// `source` is `None` if cycles nest too deeply at the reader.
#[derive(IntoPyObject)]
struct PlanFault {
    reader: usize,
    source: Option<usize>,
}

/// How a node's executor is called.
pub struct Calling {
    /// `None` if the run's lease has it, or there is none.
    pub callee: Option<Py<Callee>>,
    /// The names of the bindings that don't go by position as a tuple, and as one that ends in `ctx` if that may be wanted.
    pub keywords: [Obj; 2],
    pub config: PyValue,
}

thread_safe!(Calling { callee, keywords, config });

#[pyclass(frozen, module = "loopledger._core")]
pub struct Program {
    core: Attached<run::Program<Obj>>,
    /// One for each node.
    callings: Attached<Vec<Calling>>,
    #[pyo3(get)]
    pub classes: Py<Classes>,
    paths: Lock<PathCache>,
    /// A call may rest on files that it does not open itself, since a cache holds what they said.
    pub keeps_files: AtomicBool,
}

/// A program as the machine holds it.
pub struct ProgramHandle {
    pub object: Py<Program>,
    attachment: Attachment,
}

thread_safe!(ProgramHandle { object, attachment });

impl ProgramHandle {
    pub fn new(py: Python<'_>, object: Py<Program>) -> Self {
        ProgramHandle { object, attachment: Attachment::new(py) }
    }
}

impl Deref for ProgramHandle {
    type Target = run::Program<Obj>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.object.get().core(self.attachment.py())
    }
}

fn binding(py: Python<'_>, spec: BindingSpec, classes: &Classes) -> PyResult<(String, Binding<Obj>)> {
    let default = spec.has_default.then(|| Freezer::document_with(py, &spec.default, classes)).transpose()?;
    let sources = spec
        .sources
        .iter()
        .map(|text| Path::parse(text))
        .collect::<Result<Vec<_>, _>>()
        .map_err(syntax_error)?;
    let binding = match (spec.condition, default) {
        (Some(text), _) => Binding::Test(Condition::parse(&text).map_err(syntax_error)?),
        (None, Some(value)) if sources.is_empty() => Binding::Literal(value),
        (None, default) => Binding::read(sources, default),
    };
    Ok((spec.name, binding))
}

pub fn keywords(py: Python<'_>, names: &[PyValue], callee: Option<&CalleeSpec>) -> PyResult<[Obj; 2]> {
    let parameters = callee.iter().flat_map(|callee| &callee.positional);
    let in_place =
        names.iter().zip(parameters).take_while(|(name, parameter)| name.as_text() == parameter.contents());
    let named = || names[in_place.clone().count()..].iter().map(|name| text_of(py, name));
    let plain: Obj = PyTuple::new(py, named())?.into();
    if callee.is_some_and(|callee| !callee.wants_context) {
        return Ok([plain.clone(), plain]);
    }
    let with_context: Vec<_> = named().chain([Obj::key(b"ctx")]).collect();
    Ok([plain, PyTuple::new(py, with_context)?.into()])
}

fn node(
    py: Python<'_>,
    spec: NodeSpec,
    classes: &Classes,
    executors: &mut Executors,
) -> PyResult<(plan::Node<Obj>, Behavior<Obj>, Calling)> {
    let prepared = spec.executor.map(|executor| executors.prepare(py, executor)).transpose()?;
    let callee = prepared.and_then(|prepared| prepared.callee.as_ref());
    let action = match (prepared, spec.kind.as_str()) {
        (Some(prepared), _) => Action::Call(prepared.executor),
        (None, "checkpoint" | "question") => Action::Pause,
        (None, "wait" | "sleep") => Action::Wait,
        (None, "start") if spec.bindings.is_none() => Action::PassInput,
        (None, _) => Action::Output,
    };
    let mut node = plan::Node::new(spec.id);
    node.is_response = matches!(spec.kind.as_str(), "response" | "tool" | "flow");
    node.binds_outputs = !matches!(action, Action::Call(_) | Action::Wait);
    node.bindings = spec
        .bindings
        .into_iter()
        .flatten()
        .map(|spec| binding(py, spec, classes))
        .collect::<PyResult<_>>()?;
    node.alias = spec.alias.map(|alias| (alias.name, Value::key(alias.other.as_bytes())));
    let names: Vec<_> = node.bindings.iter().map(|(name, _)| Value::key(name.as_bytes())).collect();
    let policy = spec.policy.map(|policy| Policy {
        retry: Retry { times: policy.retry, first_delay: seconds(policy.retry_delay_ms / 1000.0) },
        timeout: policy.timeout_ms.map(|timeout| seconds(timeout / 1000.0)),
        continues: policy.on_exhausted == "continue",
    });
    let calling = Calling {
        keywords: keywords(py, &names, callee.map(|callee| callee.get().spec(py)))?,
        callee: callee.map(|callee| callee.clone_ref(py)),
        config: Freezer::document_with(py, &spec.config, classes)?,
    };
    let behavior = Behavior {
        id: Value::text(node.id.as_bytes()),
        action,
        is_start: spec.kind == "start",
        names,
        spreads_input: matches!(spec.kind.as_str(), "tool" | "flow" | "subflow" | "question" | "sleep"),
        role: match spec.kind.as_str() {
            "flow" => Role::Body,
            "subflow" => Role::Opener,
            _ => Role::Node,
        },
        policy: policy.unwrap_or_default(),
        is_inert: spec.is_inert,
    };
    Ok((node, behavior, calling))
}

fn edge(spec: EdgeSpec, node_count: usize) -> PyResult<plan::Edge<Obj>> {
    if spec.source.max(spec.target) >= node_count {
        return Err(crate::saved::damaged("an edge has no node"));
    }
    let mut edge = plan::Edge::new(spec.source, spec.target);
    edge.condition = spec.condition.map(|text| Condition::parse(&text)).transpose().map_err(syntax_error)?;
    (edge.is_default, edge.on_error) = (spec.is_default, spec.on_error);
    (edge.max_iterations, edge.limit_is_per_run) = (spec.max_iterations, spec.limit_is_per_run);
    Ok(edge)
}

fn planned(nodes: Vec<plan::Node<Obj>>, edges: Vec<EdgeSpec>, default_limit: u64) -> PyResult<Plan<Obj>> {
    let edges = edges.into_iter().map(|spec| edge(spec, nodes.len())).collect::<PyResult<_>>()?;
    Plan::new(nodes, edges, default_limit).map_err(|faults| {
        let place = |fault| match fault {
            Fault::NeverReadable { reader, source } => PlanFault { reader, source: Some(source) },
            Fault::CyclesTooDeep { node } => PlanFault { reader: node, source: None },
        };
        PyValueError::new_err((faults.into_iter().map(place).collect::<Vec<_>>(),))
    })
}

/// Of a graph that is only replayed.
pub fn plan_alone(
    py: Python<'_>,
    nodes: Vec<NodeSpec>,
    edges: Vec<EdgeSpec>,
    classes: &Classes,
) -> PyResult<Plan<Obj>> {
    let mut executors = Executors::default();
    let nodes = nodes.into_iter().map(|spec| Ok(node(py, spec, classes, &mut executors)?.0));
    planned(nodes.collect::<PyResult<_>>()?, edges, 0)
}

#[pymethods]
impl Program {
    /// A graph that can't be planned raises `ValueError` with a list of `PlanFault`s.
    #[new]
    #[pyo3(signature = (name, nodes, edges, default_limit, window_only, classes = None, secrets = Vec::new(), is_graph = false))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python<'_>,
        name: String,
        nodes: Vec<NodeSpec>,
        edges: Vec<EdgeSpec>,
        default_limit: u64,
        window_only: bool,
        classes: Option<Py<Classes>>,
        secrets: Vec<Obj>,
        is_graph: bool,
    ) -> PyResult<Self> {
        let classes = Classes::or_standard(py, classes)?;
        let mut executors = Executors::default();
        let (nodes, behaviors, callings): (Vec<_>, Vec<_>, Vec<_>) = nodes
            .into_iter()
            .map(|spec| node(py, spec, classes.get(), &mut executors))
            .collect::<PyResult<_>>()?;
        let mut core =
            run::Program::new(name, planned(nodes, edges, default_limit)?, behaviors, retention(window_only));
        core.notation = if is_graph { Notation::Python } else { Notation::File };
        for secret in &secrets {
            core.secrets.push(Digester::default().of(&Freezer::document_with(py, secret, classes.get())?));
        }
        Ok(Program {
            core: Attached::new(core),
            callings: Attached::new(callings),
            classes,
            paths: Lock::new(PathCache::default()),
            keeps_files: AtomicBool::new(false),
        })
    }

    /// From now on, asks at the end of each call which files it rests on.
    fn keep_files(&self) {
        self.keeps_files.store(true, Ordering::Relaxed);
    }

    fn edges(&self, py: Python<'_>) -> Vec<PlannedEdge> {
        let planned = |edge: &plan::Edge<Obj>| PlannedEdge { ordinal: edge.ordinal, limit: edge.limit };
        self.core(py).plan.edges.iter().map(planned).collect()
    }

    /// The ids of the nodes that start a run.
    fn entries(&self, py: Python<'_>) -> Vec<Obj> {
        self.core(py).plan.loops.entries.iter().map(|&node| self.id(py, node)).collect()
    }

    /// The ids of the loops' heads.
    fn heads(&self, py: Python<'_>) -> Vec<Obj> {
        self.core(py).plan.loops.blocks.iter().skip(1).map(|block| self.id(py, block.head)).collect()
    }

    /// For each node, the heads of the loops that it runs in, outermost first.
    fn loops_around(&self, py: Python<'_>) -> Vec<Vec<Obj>> {
        let loops = &self.core(py).plan.loops;
        let heads = |&innermost: &usize| {
            let outwards =
                std::iter::successors(Some(&loops.blocks[innermost]), |b| Some(&loops.blocks[b.parent]));
            let mut heads: Vec<_> =
                outwards.take_while(|b| b.depth > 0).map(|b| self.id(py, b.head)).collect();
            heads.reverse();
            heads
        };
        loops.block_of.iter().map(heads).collect()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.classes)?;
        self.callings.for_collector(&visit).iter().try_for_each(|calling| visit.call(&calling.callee))
    }
}

impl Program {
    #[inline(always)]
    pub fn core(&self, py: Python<'_>) -> &run::Program<Obj> {
        self.core.get(py)
    }

    #[inline(always)]
    pub fn callings(&self, py: Python<'_>) -> &[Calling] {
        self.callings.get(py)
    }

    pub fn id(&self, py: Python<'_>, node: usize) -> Obj {
        text_of(py, &self.core(py).behaviors[node].id)
    }

    /// The value at a path that arrives as text.
    pub fn read(
        &self,
        path: &Bound<'_, pyo3::types::PyString>,
        frame: &mut loopledger_core::frame::Frame<Obj>,
    ) -> PyResult<PyValue> {
        let py = path.py();
        let (plan, is_flow) = (&self.core(py).plan, self.core(py).is_flow());
        if frame.has_former_nodes() || is_flow {
            // Their numbers are this run's own, so they can't go into the program's cache.
            let ids: Vec<_> = frame.ids(plan).skip(plan.nodes.len()).map(str::to_owned).collect();
            let former = |id: &str| Some(plan.nodes.len() + ids.iter().position(|other| other == id)?);
            return PathCache::default().read(
                path,
                frame.ledger_to_read(),
                |id| plan.find(id).or_else(|| former(id)),
                !is_flow, // a step that was never called is not known
            );
        }
        let mut read = |paths: &mut PathCache| paths.read(path, &mut frame.ledger, |id| plan.find(id), true);
        // All runs of the program share the cache, and to parse a path is quicker than to wait for it.
        match self.paths.try_lock(py) {
            Some(mut paths) => read(&mut paths),
            None => read(&mut PathCache::default()),
        }
    }
}
