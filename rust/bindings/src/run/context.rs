//! `ctx`: what an executor can ask of the run that calls it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loopledger_core::route::Mark;
use loopledger_core::run::{Machine, Site, Ticket, Usage, execution_key};
use loopledger_core::value::Value;
use pyo3::exceptions::PyValueError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use rustc_hash::FxHashMap;

use super::event::kind_named;
use super::failures::attempt_failure;
use super::interrupts::heed_ctrl_c;
use super::reusing::Original;
use super::{Children, PythonHost, Run, guard};
use crate::callee::CalleeSpec;
use crate::hooks::LoopledgerError;
use crate::program::Program;
use crate::raw::{Exact, Lock, Obj, thread_safe};
use crate::values::{Builder, Freezer, Kept, PyValue, Refusal};

#[derive(Default)]
struct Held {
    /// What this attempt has remembered. Earlier ones' memos are looked up in the log.
    memos: FxHashMap<String, PyValue>,
    /// What the call has been given read-only, by address.
    loans: FxHashMap<usize, Obj>,
}

thread_safe!(Held { memos, loans });

/// Given to an executor that has a parameter named `ctx`.
#[pyclass(frozen, generic, module = "loopledger")]
pub struct Context {
    pub(super) run: Py<Run>,
    pub(super) ticket: Ticket,
    program: Py<Program>,
    node: usize,
    frame: Option<String>,
    /// The last part of `key`. It is worked out at once, since a call that was given up may still ask.
    distinction: Option<u64>,
    /// The call has asked where it stands.
    is_placed: AtomicBool,
    held: Lock<Option<Box<Held>>>,
    #[pyo3(get)]
    execution_index: usize,
    #[pyo3(get)]
    attempt: u32,
}

impl Context {
    pub fn new(
        run: &Bound<'_, Run>,
        ticket: Ticket,
        site: &Site<'_, PythonHost>,
        distinction: Option<u64>,
    ) -> Self {
        Context {
            run: run.clone().unbind(),
            ticket,
            program: site.frame.program.object.clone_ref(run.py()),
            node: site.node,
            frame: Some(site.frame.key()).filter(|key| !key.is_empty()).map(str::to_owned),
            distinction,
            is_placed: AtomicBool::new(false),
            held: Lock::new(None),
            execution_index: site.execution_index(),
            attempt: site.attempt,
        }
    }

    fn execution_key(&self, py: Python<'_>) -> String {
        let node = &self.program.get().core(py).plan.nodes[self.node].id;
        execution_key(self.frame.as_deref().unwrap_or_default(), node, self.execution_index)
    }

    fn freeze(&self, object: &Obj) -> Result<PyValue, Box<Refusal>> {
        crate::raw::park_at_shutdown();
        let run = self.run.get();
        Freezer::new(object.py(), run.classes.get(), Some(&run.lender)).freeze(object)
    }

    fn freeze_request(&self, part: &Obj) -> PyResult<PyValue> {
        self.freeze(part).map_err(|refusal| refusal.into_error("the request"))
    }

    /// Counts tokens, even if the call is over.
    fn spend(&self, py: Python<'_>, input_tokens: u32, output_tokens: u32, bill: &Obj) -> PyResult<()> {
        let usage = Usage { input_tokens: input_tokens.into(), output_tokens: output_tokens.into() };
        let (bill, key) = (self.freeze_request(bill)?, self.execution_key(py));
        Run::update(self.run.bind(py), |machine| machine.add_usage(&key, usage, &bill))
    }

    fn builder<'py>(&self, py: Python<'py>) -> PyResult<Builder<'_, 'py>> {
        let counter = self.run.get().lock(py)?.machine.journal.counter;
        Ok(self.run.get().builder(py, counter))
    }

    pub(super) fn lend(&self, py: Python<'_>, value: &PyValue) -> PyResult<Obj> {
        self.hold(self.builder(py)?.read_only(value)?)
    }

    pub(super) fn kept(&self, py: Python<'_>, value: PyValue) -> PyResult<Obj> {
        Ok(Bound::new(py, Kept::new(value, self.run.get().classes.clone_ref(py)))?.into())
    }

    /// Keeps it to be checked when the call is over.
    fn hold(&self, view: Obj) -> PyResult<Obj> {
        if matches!(view.exact(), Exact::Other) {
            let mut held = self.held.lock(view.py())?;
            held.get_or_insert_default().loans.entry(view.as_ptr() as usize).or_insert_with(|| view.clone());
        }
        Ok(view)
    }

    pub(super) fn take_loans(&self, py: Python<'_>) -> PyResult<Vec<Obj>> {
        Ok(self
            .held
            .lock(py)?
            .as_mut()
            .map(|held| held.loans.drain().map(|(_, loan)| loan).collect())
            .unwrap_or_default())
    }

    /// Changes the run on behalf of this call, unless the call is over.
    pub(super) fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut Machine<PythonHost>, Ticket) -> T,
    ) -> PyResult<T> {
        let change = |machine: &mut Machine<PythonHost>| {
            machine.is_current(self.ticket).then(|| change(machine, self.ticket))
        };
        heed_ctrl_c(py, None);
        Run::update(self.run.bind(py), change)?.ok_or_else(|| self.over(py))
    }

    fn over(&self, py: Python<'_>) -> PyErr {
        LoopledgerError::new_err((format!(
            "the call of `{}` is over, or was cancelled",
            self.execution_key(py)
        ),))
    }
}

/// `ctx.frame` for the library's own use, which does not tie the step's record to its place.
#[pyfunction]
pub fn frame_of(ctx: &Context) -> Option<&str> {
    ctx.frame.as_deref()
}

#[pymethods]
impl Context {
    #[getter]
    fn node(&self, py: Python<'_>) -> Obj {
        self.program.get().id(py, self.node)
    }

    #[getter]
    fn config(&self, py: Python<'_>) -> PyResult<Obj> {
        self.lend(py, &self.program.get().callings(py)[self.node].config)
    }

    #[getter]
    fn deps(&self, py: Python<'_>) -> PyResult<Option<Obj>> {
        let run = self.run.get();
        run.lock(py)?.machine.mark(self.ticket, Mark::PEEKED);
        run.has_deps.then(|| run.service(py, |services| &services.deps)).transpose()
    }

    #[getter]
    fn run_id(&self) -> &str {
        self.run.get().run_id()
    }

    #[getter]
    fn frame(&self, py: Python<'_>) -> PyResult<Option<&str>> {
        if self.frame.is_some() && !self.is_placed.swap(true, Relaxed) {
            self.run.get().lock(py)?.machine.note_placed(self.ticket);
        }
        Ok(self.frame.as_deref())
    }

    #[getter]
    fn key(&self, py: Python<'_>) -> PyResult<String> {
        self.frame(py)?;
        let distinction = self.distinction.map(|hash| format!("#{hash:x}")).unwrap_or_default();
        Ok(format!("{}/{}{distinction}", self.run_id(), self.execution_key(py)))
    }

    #[getter]
    fn cancelled(&self, py: Python<'_>) -> PyResult<bool> {
        heed_ctrl_c(py, None);
        Ok(self.run.get().lock(py)?.machine.is_abandoned(self.ticket))
    }

    #[getter]
    fn streaming(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.run.get().lock(py)?.machine.stream.is_some())
    }

    fn read(&self, py: Python<'_>, path: &Bound<'_, PyString>) -> PyResult<Obj> {
        let (value, counter) = {
            let machine = &mut self.run.get().lock(py)?.machine;
            if self.frame.is_some() && !machine.is_current(self.ticket) {
                return Err(self.over(py));
            }
            machine.mark(self.ticket, Mark::PEEKED);
            let frame = machine.frame_to_read(self.frame.is_some().then_some(self.ticket));
            (frame.program.object.get().read(path, &mut frame.frame)?, machine.journal.counter)
        };
        self.hold(self.run.get().builder(py, counter).read_only(&value)?)
    }

    #[pyo3(signature = (data, kind = "emit"))]
    fn emit(&self, py: Python<'_>, data: Obj, kind: &str) -> PyResult<()> {
        let kind = kind_named(kind)?;
        if kind.is_engines_own() {
            return Err(PyValueError::new_err(
                "only the engine announces that a node started, finished or paused",
            ));
        }
        if !self.streaming(py)? {
            return Ok(());
        }
        // A copy keeps the event as it was emitted. What can't be kept goes to the reader as it is, in the
        // guise of bytes, which are handed out with no look at them.
        let (data, stand_in) = match self.freeze(&data) {
            Ok(value) => (value, None),
            Err(refusal) => {
                refusal.interruption.map_or(Ok(()), Err)?;
                let name = format!("<{} that can't be stored>", data.bind(py).get_type().qualname()?);
                (Value::Bytes(data), Some(Value::text(name.as_bytes())))
            }
        };
        let must_wait = Run::update(self.run.bind(py), |machine| {
            machine.emit(self.ticket, kind, &data, stand_in.as_ref())
        })?;
        if self.run.get().keeps_events.load(std::sync::atomic::Ordering::Relaxed) {
            self.run.get().tell_recorder(pyo3::intern!(py, "flush_events"))?;
        }
        if must_wait {
            self.run.get().wait_for_reader(py)?;
        }
        Ok(())
    }

    #[pyo3(name = "run", signature = (children, *, concurrency = 1, fail_fast = true, _discreet = false, _kept = false))]
    fn run_children(
        this: Bound<'_, Self>,
        children: &Bound<'_, PyAny>,
        concurrency: usize,
        fail_fast: bool,
        _discreet: bool,
        _kept: bool,
    ) -> PyResult<Children> {
        Children::new(this, children, concurrency, fail_fast, _discreet, _kept)
    }

    /// Returns what an async executor awaits to be sure that the store has the value.
    fn remember(&self, py: Python<'_>, key: &str, value: Obj) -> PyResult<Obj> {
        let value = self.freeze(&value).map_err(|refusal| refusal.into_error("the value to remember"))?;
        guard::check_if_stored(self.run.bind(py), self.ticket)?;
        self.update(py, |machine, ticket| machine.remember(ticket, key, &value))?;
        self.held.lock(py)?.get_or_insert_default().memos.insert(key.to_owned(), value);
        let recorder = self.run.get().services.lock(py)?.recorder.clone();
        let wait =
            recorder.map(|recorder| recorder.call_method(pyo3::intern!(py, "commit"), &[])).transpose()?;
        wait.filter(|wait| !wait.bind(py).is_none()).map_or_else(|| crate::hooks::no_wait(py, &[]), Ok)
    }

    #[pyo3(signature = (key, *, _kept = false))]
    fn recall(&self, py: Python<'_>, key: &str, _kept: bool) -> PyResult<Option<Obj>> {
        let own = self.held.lock(py)?.as_ref().and_then(|held| held.memos.get(key).cloned());
        let memo =
            if own.is_some() { own } else { self.update(py, |machine, ticket| machine.recall(ticket, key))? };
        memo.map(|memo| if _kept { self.kept(py, memo) } else { self.lend(py, &memo) }).transpose()
    }

    #[pyo3(signature = (input_tokens, output_tokens, *, model = None, cost = None))]
    fn add_usage(
        &self,
        py: Python<'_>,
        input_tokens: u32,
        output_tokens: u32,
        model: Option<&str>,
        cost: Option<f64>,
    ) -> PyResult<()> {
        if cost.is_some_and(|cost| !(0.0..f64::INFINITY).contains(&cost)) {
            return Err(PyValueError::new_err("`cost` must be a number of at least 0"));
        }
        let bill = PyDict::new(py);
        model.map_or(Ok(()), |model| bill.set_item("model", model))?;
        cost.map_or(Ok(()), |cost| bill.set_item("cost", cost))?;
        self.spend(py, input_tokens, output_tokens, &bill.into())
    }

    fn check_budget(&self, py: Python<'_>) -> PyResult<()> {
        let refusal = self.update(py, |machine, _| machine.check_budget(true))?;
        refusal.map_or(Ok(()), |message| Err(LoopledgerError::new_err((message,))))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.program)?;
        visit.call(&self.run)
    }
}

/// What the built-in node types ask of the run, beyond what `ctx` offers to every executor.
#[pyclass(frozen, module = "loopledger._core")]
pub struct Attempt(Py<Context>);

impl Attempt {
    fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut Machine<PythonHost>, Ticket) -> T,
    ) -> PyResult<T> {
        self.0.get().update(py, change)
    }
}

#[pymethods]
impl Attempt {
    #[new]
    fn new(ctx: Py<Context>) -> Self {
        Attempt(ctx)
    }

    /// A variable as the callee would have got it, had it been the node's own.
    fn argument(&self, py: Python<'_>, callee: CalleeSpec, name: &str, value: &Kept) -> PyResult<Obj> {
        let (ctx, name) = (self.0.get(), Value::key(name.as_bytes()));
        ctx.hold(callee.argument(&name, value.value(py), &ctx.builder(py)?, &ctx.run.get().classes)?)
    }

    /// Journals a request to a model before it is sent. `bill` and `sent` are as in `_results/usage.py`.
    fn open_request(&self, py: Python<'_>, bill: Obj, sent: Obj) -> PyResult<()> {
        let ctx = self.0.get();
        let (bill, sent) = (ctx.freeze_request(&bill)?, ctx.freeze_request(&sent)?);
        self.update(py, |machine, ticket| machine.open_request(ticket, &bill, &sent))?;
        ctx.run.get().commit(py)
    }

    /// Journals what came of the open request.
    fn close_request(
        &self,
        py: Python<'_>,
        input_tokens: u32,
        output_tokens: u32,
        bill: Obj,
    ) -> PyResult<()> {
        self.0.get().spend(py, input_tokens, output_tokens, &bill)
    }

    /// The tokens of the last reply stand once it is remembered, although the node goes on.
    fn accept_tokens(&self, py: Python<'_>) -> PyResult<()> {
        let ctx = self.0.get();
        Run::update(ctx.run.bind(py), |machine| machine.accept_draft(ctx.ticket))
    }

    /// False if the reader has a part of the reply, and can't be told to discard it.
    fn may_repeat(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |machine, ticket| machine.may_repeat(ticket))
    }

    /// The seconds to wait before a request that has failed this often is made again, if it should be.
    fn retry_delay(&self, py: Python<'_>, error: Bound<'_, PyAny>, failures: u32) -> PyResult<Option<f64>> {
        let failure = attempt_failure(py, PyErr::from_value(error));
        let delay = self.update(py, |machine, ticket| machine.retry_within(ticket, failures, &failure))?;
        Ok(delay.map(|delay| delay.as_secs_f64()))
    }

    /// What the same execution remembered in the run that this one reuses.
    #[pyo3(signature = (key, needs_version = false))]
    fn earlier(&self, py: Python<'_>, key: &str, needs_version: bool) -> PyResult<Option<Obj>> {
        let memo = self.update(py, |machine, ticket| machine.earlier_memo(ticket, key, needs_version, 0))?;
        memo.map(|memo| self.0.get().lend(py, &memo)).transpose()
    }

    /// What the same execution remembered in the runs from before the one that is reused.
    fn older_memos(&self, py: Python<'_>, key: &str) -> PyResult<Vec<Obj>> {
        let memos: Vec<_> = self.update(py, |machine, ticket| {
            let count = machine.reuse.as_ref().map_or(0, |reuse| reuse.older.len());
            (1..=count).filter_map(|run| machine.earlier_memo(ticket, key, false, run)).collect()
        })?;
        memos.iter().map(|memo| self.0.get().lend(py, memo)).collect()
    }

    /// A memo of an earlier attempt, whatever its variables were, and the fingerprint of those.
    fn recall_regardless(&self, py: Python<'_>, key: &str) -> PyResult<Option<(u64, Obj)>> {
        let memo = self.update(py, |machine, ticket| machine.recall_regardless(ticket, key))?;
        memo.map(|(fingerprint, memo)| Ok((fingerprint, self.0.get().lend(py, &memo)?))).transpose()
    }

    /// Goes on from the memos that were made for the variables with this fingerprint.
    fn adopt_memos(&self, py: Python<'_>, fingerprint: u64) -> PyResult<()> {
        self.update(py, |machine, ticket| machine.adopt_memos(ticket, fingerprint))
    }

    /// Notes that the outputs rest on work that was done for other variables or by another version.
    fn mark_mixed(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |machine, ticket| machine.mark(ticket, Mark::MIXED))
    }

    /// `None` unless the call is part of a backtest.
    fn original(&self, py: Python<'_>) -> PyResult<Option<Original>> {
        let is_backtest = self.0.get().run.get().lock(py)?.machine.backtest().is_some();
        Ok(is_backtest.then(|| Original(self.0.clone_ref(py))))
    }

    /// Whether this is a replay or a dry run, in which the call may reach no model or server.
    fn is_offline(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |machine, ticket| machine.is_offline(ticket))
    }

    /// Ends a replay or a backtest here.
    fn diverge(&self, py: Python<'_>, details: Obj) -> PyResult<()> {
        let details = self.0.get().freeze_request(&details)?;
        self.update(py, |machine, ticket| machine.diverge(ticket, details))
    }

    /// Whether one of the call's children has ended as `Partial`.
    fn children_fell_short(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |machine, ticket| machine.children_fell_short(ticket))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}
