//! A step as a flow calls it: from Python's arguments to a request, and from a result to the flow's own object.

use loopledger_core::run::StepRequest;
use loopledger_core::value::{Holds, Map, Value};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use super::{Body, StepCall, blocking};
use crate::program::{Program, ProgramHandle};
use crate::raw::{Attached, Obj};
use crate::run::PythonHost;
use crate::values::{Builder, Classes, Freezer, Kept, PyValue, Style, scalar};

/// The base of steps and flows. Calling one runs no Python code of ours.
#[pyclass(frozen, subclass, module = "loopledger._core")]
pub struct Step;

#[pymethods]
impl Step {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Step
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__(
        this: &Bound<'_, Self>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Obj> {
        let py = this.py();
        let Some(body) = Body::current(py)? else {
            return Err(PyErr::from_value(this.call_method0(intern!(py, "_called_outside"))?));
        };
        let target = Body::target(&body, this)?;
        match (body.get().worker.is_none(), target.get().is_async) {
            (false, Some(false) | None) => blocking::call(&body, &target, args, kwargs),
            (true, Some(true) | None) => {
                Ok(Bound::new(py, StepCall::new(&body, target, args, kwargs)?)?.into())
            }
            _ => Err(PyErr::from_value(body.call_method1(intern!(py, "of_other_kind"), (this,))?)),
        }
    }
}

struct Parameter {
    name: Py<PyString>,
    is_required: bool,
}

/// A step as one workflow has compiled it.
#[pyclass(frozen, module = "loopledger._core")]
pub struct Target {
    #[pyo3(get)]
    pub(super) name: String,
    program: Py<Program>,
    variant: u64,
    /// `None` if only its factory knows.
    is_async: Option<bool>,
    /// It is an `async def` that awaits nothing.
    pub(super) is_quick: bool,
    /// `None` if all its calls go through `bind`.
    parameters: Option<Vec<Parameter>>,
    /// How many of those may be given by position.
    positional: usize,
    /// `bind(args, kwargs)` gives the arguments by name.
    bind: Attached<Obj>,
    /// `finish(kept)` gives the flow its result.
    finish: Attached<Obj>,
    /// Data without objects needs no `finish`.
    gives_data_as_it_is: bool,
}

impl Target {
    #[inline]
    pub(super) fn request(&self, py: Python<'_>, arguments: PyValue) -> StepRequest<PythonHost> {
        StepRequest {
            program: ProgramHandle::new(py, self.program.clone_ref(py)),
            arguments,
            variant: self.variant,
        }
    }

    /// The arguments as the journal keeps them: by name, and in the order of the parameters.
    #[inline]
    pub(super) fn arguments(
        this: &Bound<'_, Self>,
        body: &Bound<'_, Body>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyValue> {
        let (py, run) = (this.py(), body.get().run.get());
        let mut freezer = Freezer::new(py, run.classes.get(), Some(&run.lender));
        match this.get().usual_arguments(&mut freezer, args, kwargs) {
            Some(arguments) => Ok(arguments),
            None => Target::other_arguments(this, body, args, kwargs),
        }
    }

    /// `None` if they don't simply fit the parameters, or one can't be kept.
    #[inline]
    fn usual_arguments(
        &self,
        freezer: &mut Freezer<'_, '_>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> Option<PyValue> {
        let (py, given) = (args.py(), args.len() + kwargs.map_or(0, PyDictMethods::len));
        let parameters = self.parameters.as_ref().filter(|_| args.len() <= self.positional)?;
        let (mut by_position, mut parameters) = (args.iter(), parameters.iter());
        let next_entry = || loop {
            let Parameter { name, is_required } = parameters.next().ok_or(())?;
            match by_position.next().or_else(|| kwargs?.get_item(name).ok()?) {
                Some(argument) => {
                    let value = freezer.freeze(&argument.into()).map_err(drop)?;
                    return Ok((Value::Text(name.bind(py).clone().into()), value));
                }
                None if *is_required => return Err(()),
                None => {}
            }
        };
        let arguments = Map::try_from_fn(given, next_entry).ok()?;
        let is_whole = !parameters.any(|parameter| parameter.is_required);
        Some(arguments).filter(|arguments| is_whole && !arguments.measure().is_oversized())
    }

    #[inline(never)]
    fn other_arguments(
        this: &Bound<'_, Self>,
        body: &Bound<'_, Body>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyValue> {
        let (py, run) = (this.py(), body.get().run.get());
        let kwargs = kwargs.cloned().unwrap_or_else(|| PyDict::new(py));
        let named = this.get().bind.get(py).call(py, &[args.clone().into(), kwargs.into()]);
        let mut freezer = Freezer::new(py, run.classes.get(), Some(&run.lender));
        named.and_then(|named| freezer.mapping(&named, "its arguments")).map_err(|error| {
            let refusal = body.call_method1(intern!(py, "bad_arguments"), (this, error.into_value(py)));
            refusal.map_or_else(|error| error, PyErr::from_value)
        })
    }

    /// What the step returned, as an object that the flow may change.
    #[inline]
    pub(super) fn result(&self, py: Python<'_>, value: PyValue, classes: &Py<Classes>) -> PyResult<Obj> {
        if self.gives_data_as_it_is {
            if let Some(scalar) = scalar(py, &value) {
                return Ok(scalar);
            } else if !value.measure().holds.any(Holds::NOTES) {
                return Builder::for_reader(py, classes.get()).owned(&value, Style::Plain);
            }
        }
        self.finish.get(py).call(py, &[Bound::new(py, Kept::new(value, classes.clone_ref(py)))?.into()])
    }
}

#[pymethods]
impl Target {
    /// `parameters` are the names, each with whether it is required.
    #[new]
    #[pyo3(signature = (program, *, variant, is_async, parameters, positional, bind, finish, gives_data_as_it_is))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python<'_>,
        program: Py<Program>,
        variant: u64,
        is_async: Option<bool>,
        parameters: Option<Vec<(Py<PyString>, bool)>>,
        positional: usize,
        bind: Obj,
        finish: Obj,
        gives_data_as_it_is: bool,
    ) -> Self {
        let callee = program.get().callings(py)[0].callee.as_ref();
        let parameter = |(name, is_required)| Parameter { name, is_required };
        Target {
            name: program.get().core(py).plan.nodes[0].id.clone(),
            is_quick: callee.is_some_and(|callee| callee.get().spec(py).awaitless_code.is_some()),
            program,
            variant,
            is_async,
            parameters: parameters.map(|parameters| parameters.into_iter().map(parameter).collect()),
            positional,
            bind: Attached::new(bind),
            finish: Attached::new(finish),
            gives_data_as_it_is,
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.program)?;
        [&self.bind, &self.finish].iter().try_for_each(|hook| hook.for_collector(&visit).traverse(&visit))
    }
}
