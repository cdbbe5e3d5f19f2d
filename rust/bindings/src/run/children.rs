//! `ctx.run`: a request for child frames, and their outcomes, as Python sees them.

use loopledger_core::run::{Failure, Replies, Request};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::failures::{error_of, exception_of};
use super::{Context, PythonHost, Run, guard};
use crate::hooks::{self, ChildFailed, LoopledgerError};
use crate::program::{Program, ProgramHandle};
use crate::raw::{Lock, Obj, thread_safe};
use crate::values::{Freezer, PyValue, none};

/// The call that children's outcomes are for.
pub struct Asker {
    context: Py<Context>,
    /// It passes their outputs on, and so takes each as a `Kept`.
    wants_them_kept: bool,
}

impl Asker {
    pub fn show(&self, py: Python<'_>, replies: Replies<PythonHost>) -> PyResult<Obj> {
        let context = self.context.get();
        let reply = |reply: Option<Result<PyValue, Box<Failure<PythonHost>>>>| match reply {
            None => Ok(none(py)),
            Some(Ok(output)) if self.wants_them_kept => context.kept(py, output),
            Some(Ok(output)) => context.lend(py, &output),
            Some(Err(failure)) => {
                let error = ChildFailed::new_err((failure.message,));
                error.set_cause(py, failure.cause.map(|cause| error_of(py, cause)));
                Ok(exception_of(py, error))
            }
        };
        Ok(PyList::new(py, replies.into_iter().map(reply).collect::<PyResult<Vec<_>>>()?)?.into())
    }
}

/// A call that awaits its children, and the function that wakes it.
pub struct Waiter(Asker, Obj);
thread_safe!(Waiter(asker, deliver));

impl Waiter {
    pub fn deliver(&self, py: Python<'_>, replies: Replies<PythonHost>) -> PyResult<()> {
        let outcomes = self.0.show(py, replies).unwrap_or_else(|error| exception_of(py, error));
        self.1.call(py, &[outcomes]).map(drop)
    }
}

/// Child frames to run. A coroutine awaits this; a generator yields it.
#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct Children {
    context: Py<Context>,
    wants_them_kept: bool,
    request: Lock<Option<Box<Request<PythonHost>>>>,
}

const PAIRS: &str = "a list of `(child, input)` pairs";
const CHILD: &str =
    "children that a node type got from `setup.subgraph`, `setup.workflow` or `setup.executor`";

#[cold]
fn refusal(expected: &str, given: &Bound<'_, PyAny>) -> PyErr {
    let kind = given.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("`ctx.run` takes {expected}, but was given a `{kind}`"))
}

impl Children {
    pub fn new(
        context: Bound<'_, Context>,
        children: &Bound<'_, PyAny>,
        concurrency: usize,
        fail_fast: bool,
        is_discreet: bool,
        wants_them_kept: bool,
    ) -> PyResult<Self> {
        let py = context.py();
        if concurrency == 0 {
            return Err(PyValueError::new_err("`concurrency` must be at least 1"));
        }
        let run = context.get().run.bind(py);
        guard::check_if_stored(run, context.get().ticket)?;
        let mut freezer = Freezer::new(py, run.get().classes.get(), Some(&run.get().lender));
        let child = |pair: PyResult<Bound<'_, PyAny>>| {
            let pair = pair?;
            let (child, input): (Bound<'_, PyAny>, Obj) =
                pair.extract().map_err(|_| refusal(PAIRS, &pair))?;
            let program = child.getattr(intern!(py, "_program")).map_err(|_| refusal(CHILD, &child))?;
            let program = program.cast_into::<Program>()?;
            Ok((ProgramHandle::new(py, program.unbind()), freezer.mapping(&input, "the child's input")?))
        };
        let pairs = children.try_iter().map_err(|_| refusal(PAIRS, children))?;
        let children = pairs.map(child).collect::<PyResult<_>>()?;
        let request = Box::new(Request { children, concurrency, fail_fast, is_discreet });
        Ok(Children { context: context.unbind(), wants_them_kept, request: Lock::new(Some(request)) })
    }

    pub fn take_request(&self, py: Python<'_>) -> PyResult<(Box<Request<PythonHost>>, Asker)> {
        let request = self.request.lock(py)?.take();
        let request =
            request.ok_or_else(|| LoopledgerError::new_err(("these children were already run",)))?;
        Ok((request, Asker { context: self.context.clone_ref(py), wants_them_kept: self.wants_them_kept }))
    }
}

#[pymethods]
impl Children {
    fn __await__(this: Bound<'_, Self>) -> PyResult<Obj> {
        let py = this.py();
        hooks::await_children(py, &[this.into()])?.call_method(intern!(py, "__await__"), &[])
    }

    /// Starts the frames. Returns the number by which to cancel them.
    fn open(&self, py: Python<'_>, deliver: Obj) -> PyResult<usize> {
        let (context, (request, asker)) = (self.context.get(), self.take_request(py)?);
        let mut opening = Some((request, Box::new(Waiter(asker, deliver.clone()))));
        let number = context.update(py, |machine, ticket| {
            let (request, waiter) = opening.take()?;
            machine.await_children(ticket, *request, waiter)
        })?;
        number.ok_or_else(|| {
            LoopledgerError::new_err(("a blocking executor must `yield` its children, not await them",))
        })
    }

    fn cancel(&self, py: Python<'_>, number: usize) -> PyResult<()> {
        let context = self.context.get();
        Run::update(context.run.bind(py), |machine| machine.cancel_children(context.ticket, number))
    }
}
