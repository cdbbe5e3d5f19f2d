//! Tells `loopledger._versions.files` which call opens a file, and notes a call's files when it ends.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loopledger_core::run::Ticket;
use loopledger_core::value::{Value, View};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyType, PyWeakrefMethods, PyWeakrefReference};

use super::Run;
use crate::hooks;
use crate::raw::{Obj, listen_to_audit_events};
use crate::values::{PyValue, int, none};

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

/// Makes them if the call has none yet, and either `is_needed` or its program keeps files.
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
        if !is_needed && !site.frame.program.object.get().keeps_files.load(Relaxed) {
            return Ok(None);
        }
        (site.frame.program.object.as_ptr().addr(), site.node)
    };
    let made = hooks::call_files(py, &[int(py, program), int(py, node)])?;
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

/// Notes the paths in a variable of the call that this thread is about to make.
pub fn give_paths(py: Python<'_>, value: &PyValue, argument: &Obj) -> PyResult<()> {
    if !matches!(value.view(), View::Text(_) | View::List(_)) {
        return Ok(());
    }
    let paths = paths_in(py, value, argument)?;
    if let Some(ticket) = CALL.get().filter(|_| !paths.is_empty())
        && let Some(run) = RUNS.with_borrow(|runs| runs.last().map(|(run, _)| run.bind(py).clone()))
        && let Some(files) = files_of(&run, ticket, true)?
    {
        files.bind(py).call_method1(intern!(py, "give"), (paths,))?;
    }
    Ok(())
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

/// The paths in a variable: itself, or the items of a list of paths. The argument is a path where an annotation
/// asks for one. Otherwise it is text, and only the value knows that it was one.
fn paths_in<'py>(py: Python<'py>, value: &PyValue, argument: &Obj) -> PyResult<Vec<Bound<'py, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    static PATH: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let is_imported =
        PATH.get(py).is_some() || MODULES.import(py, "sys", "modules")?.contains(intern!(py, "pathlib"))?;
    let class = is_imported.then(|| PATH.import(py, "pathlib", "PurePath")).transpose()?;
    let is_path = |value: &PyValue, object: &Bound<'_, PyAny>| {
        let was_path = matches!(value, Value::Noted(noted) if matches!(noted.note, Value::Text(_)) && noted.note.as_text().starts_with(b"pathlib"));
        (was_path && object.is_instance_of::<PyString>())
            || class.is_some_and(|class| object.get_type().is_subclass(class).unwrap_or(false))
    };
    let argument = argument.bind(py).to_owned();
    Ok(match (value.view(), argument.cast::<PyList>()) {
        (View::List(values), Ok(items)) => values
            .iter()
            .zip(items)
            .map_while(|(value, item)| is_path(value, &item).then_some(item))
            .collect(),
        (View::Text(_), _) if is_path(value, &argument) => vec![argument],
        _ => Vec::new(),
    })
}
