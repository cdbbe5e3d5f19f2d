//! Tells `loopledger._versions.files` which call opens a file, and notes a call's files when it ends.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loopledger_core::run::Ticket;
use loopledger_core::value::{Holds, Value, View};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyType, PyWeakrefMethods, PyWeakrefReference};

use super::Run;
use crate::hooks;
use crate::program::Program;
use crate::raw::{Obj, listen_to_audit_events};
use crate::values::{Builder, PyValue, flag, int, none};

thread_local! {
    /// The runs that this thread works for, innermost last, each with the call within which it was entered.
    static RUNS: RefCell<Vec<(Py<Run>, Option<Ticket>)>> = const { RefCell::new(Vec::new()) };
    /// The last call that this thread has begun or resumed for the innermost run.
    static CALL: Cell<Option<Ticket>> = const { Cell::new(None) };
}

/// Until some call of this process touches a file, the end of a call costs nothing.
static HAS_SEEN_FILES: AtomicBool = AtomicBool::new(false);

/// The thread works for a run for as long as this lives.
pub struct Working;

impl Working {
    #[inline]
    pub fn on(run: &Bound<'_, Run>) -> Self {
        RUNS.with_borrow_mut(|runs| runs.push((run.clone().unbind(), CALL.take())));
        Working
    }
}

impl Drop for Working {
    #[inline]
    fn drop(&mut self) {
        CALL.set(RUNS.with_borrow_mut(Vec::pop).and_then(|(_, outer)| outer));
    }
}

#[inline(always)]
pub fn enter_call(ticket: Ticket) {
    CALL.set(Some(ticket));
}

/// A context variable with the [`Call`] of a coroutine, which its tasks and `asyncio.to_thread` inherit.
fn awaiting_call(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make =
        || py.import("contextvars")?.call_method1("ContextVar", ("loopledger_call",)).map(Bound::unbind);
    Ok(VARIABLE.get_or_try_init(py, make)?.bind(py))
}

pub fn pass_call_to_tasks(run: &Bound<'_, Run>, ticket: Ticket) -> PyResult<()> {
    awaiting_call(run.py())?.call_method1(intern!(run.py(), "set"), (Call::new(run, ticket)?,)).map(drop)
}

/// One attempt at a call. It does not keep its run alive.
#[pyclass(frozen, module = "loopledger._core")]
pub struct Call {
    run: Py<PyWeakrefReference>,
    ticket: Ticket,
}

impl Call {
    fn new(run: &Bound<'_, Run>, ticket: Ticket) -> PyResult<Self> {
        Ok(Call { run: PyWeakrefReference::new(run)?.unbind(), ticket })
    }
}

#[pymethods]
impl Call {
    /// The call's `CallFiles`. `None` if the call is over, or if its files don't count.
    fn files(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        self.run.bind(py).upgrade_as::<Run>()?.map_or(Ok(None), |run| files_of(&run, self.ticket, true))
    }
}

/// The calls for which the current thread or task works.
#[pyfunction]
pub fn current_calls(py: Python<'_>) -> PyResult<Vec<Bound<'_, Call>>> {
    let runs: Vec<_> =
        RUNS.with_borrow(|runs| runs.iter().map(|(run, outer)| (run.bind(py).clone(), *outer)).collect());
    let tickets = runs.iter().skip(1).map(|(_, outer)| *outer).chain([CALL.get()]);
    let own = runs.iter().zip(tickets).filter_map(|((run, _), ticket)| Some((run, ticket?)));
    let inherited = awaiting_call(py)?.call_method1(intern!(py, "get"), (py.None(),))?.cast_into().ok();
    own.map(|(run, ticket)| Bound::new(py, Call::new(run, ticket)?)).chain(inherited.map(Ok)).collect()
}

#[pyfunction]
pub fn listen_for_files(listener: Bound<'_, PyAny>) -> PyResult<()> {
    listen_to_audit_events(listener)
}

/// Makes them if the call has none yet, and either `is_needed` or its executor may rest on files.
fn files_of(run: &Bound<'_, Run>, ticket: Ticket, is_needed: bool) -> PyResult<Option<Obj>> {
    let (py, this) = (run.py(), run.get());
    let find = |known: &[(Ticket, Obj)]| {
        known.iter().find(|(call, _)| *call == ticket).map(|(_, files)| files.clone())
    };
    if let Some(files) = find(&this.services.lock(py)?.files) {
        return Ok(Some(files));
    }
    let (program, node) = {
        let machine = &this.lock(py)?.machine;
        let Some(site) = machine.is_current(ticket).then(|| machine.site(ticket)) else { return Ok(None) };
        if !is_needed && !are_watched(site.frame.program.object.get()) {
            return Ok(None);
        }
        (site.frame.program.object.as_ptr().addr(), site.node)
    };
    let made = hooks::call_files(py, &[int(py, program), int(py, node), flag(py, is_needed)])?;
    if made.is(&none(py)) {
        return Ok(None);
    }
    HAS_SEEN_FILES.store(true, Relaxed);
    let mut services = this.services.lock(py)?;
    Ok(Some(find(&services.files).unwrap_or_else(|| {
        services.files.push((ticket, made.clone()));
        made.clone()
    })))
}

/// Whether calls of the program may rest on files that they don't open through Python.
#[inline(always)]
pub fn are_watched(program: &Program) -> bool {
    program.keeps_files.load(Relaxed)
}

/// Shows Python the arguments of the call that this thread is about to make, if files may be among them.
///
/// `built` has the name, the value and the argument of each variable that is no plain scalar.
#[inline(always)]
pub fn begin_call<'a>(
    builder: &Builder<'_, '_>,
    program: &Program,
    arguments: &[Obj],
    built: impl Iterator<Item = (&'a PyValue, &'a PyValue, &'a Obj)> + Clone,
) -> PyResult<()> {
    let has_paths = built.clone().any(|(_, value, _)| holds_paths(value));
    if has_paths || are_watched(program) {
        show_arguments(builder, has_paths, arguments, built)
    } else {
        Ok(())
    }
}

#[inline(never)]
fn show_arguments<'a>(
    builder: &Builder<'_, '_>,
    has_paths: bool,
    arguments: &[Obj],
    built: impl Iterator<Item = (&'a PyValue, &'a PyValue, &'a Obj)>,
) -> PyResult<()> {
    let (py, mut named) = (builder.py, Vec::new());
    let run = RUNS.with_borrow(|runs| runs.last().map(|(run, _)| run.bind(py).clone()));
    let (Some(run), Some(ticket)) = (run, CALL.get()) else { return Ok(()) };
    let Some(files) = files_of(&run, ticket, has_paths)? else { return Ok(()) };
    for (name, value, argument) in built {
        // Where no annotation asks for a path, the argument has text, and only the value knows what it was.
        named.push((builder.read_only(name)?, argument.clone()));
        named.push((builder.read_only(name)?, only_paths(builder, value)?));
    }
    files.bind(py).call_method1(intern!(py, "begin"), (arguments.to_vec(), named)).map(drop)
}

#[inline(always)]
fn holds_paths(value: &PyValue) -> bool {
    value.measure().holds.any(Holds::PATHS)
}

/// Rebuilds the lists, mappings and objects that lead to paths. All else in them becomes `None`.
fn only_paths(builder: &Builder<'_, '_>, value: &PyValue) -> PyResult<Obj> {
    static PATH: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    static OBJECT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = builder.py;
    Ok(match value.view() {
        _ if !holds_paths(value) => none(py),
        View::Text(_) => PATH.import(py, "pathlib", "PurePath")?.call1((builder.read_only(value)?,))?.into(),
        View::List(items) => {
            let items: PyResult<Vec<_>> = items.iter().map(|item| only_paths(builder, item)).collect();
            PyList::new(py, items?)?.into()
        }
        View::Map(entries) => {
            let members = PyDict::new(py);
            for (key, value) in entries {
                members.set_item(builder.read_only(key)?.bind(py).str()?, only_paths(builder, value)?)?;
            }
            match value {
                Value::Noted(_) => {
                    OBJECT.import(py, "types", "SimpleNamespace")?.call((), Some(&members))?.into()
                }
                _ => members.into(),
            }
        }
        _ => none(py),
    })
}

/// Notes in the journal which files the outcome of a call rests on.
#[inline(always)]
pub fn finish_call(run: &Bound<'_, Run>, ticket: Ticket, has_failed: bool) -> PyResult<()> {
    if HAS_SEEN_FILES.load(Relaxed) { note_files(run, ticket, has_failed) } else { Ok(()) }
}

#[inline(never)]
fn note_files(run: &Bound<'_, Run>, ticket: Ticket, has_failed: bool) -> PyResult<()> {
    let py = run.py();
    let Some(files) = files_of(run, ticket, false)? else { return Ok(()) };
    run.get().services.lock(py)?.files.retain(|(call, _)| *call != ticket);
    let noted: Vec<(String, String)> = files.bind(py).call_method0(intern!(py, "close"))?.extract()?;
    run.get().lock(py)?.machine.note_files(ticket, &noted, has_failed);
    Ok(())
}
