//! A callable, and how it takes its variables.

use loopledger_core::run;
use loopledger_core::value::{Holds, Value};
use pyo3::exceptions::PyException;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;

use crate::hooks;
use crate::raw::{Attached, Obj, thread_safe};
use crate::values::{Builder, Classes, Converter, Kept, PyValue, Style, text_of};

/// The largest float below which every whole number is exact.
const LARGEST_WHOLE_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

#[pyclass(frozen, immutable_type, eq, from_py_object, module = "loopledger._core")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Thread,
    Task,
    Any,
}

impl From<Lane> for run::Lane {
    fn from(lane: Lane) -> Self {
        match lane {
            Lane::Thread => run::Lane::Thread,
            Lane::Task => run::Lane::Task,
            Lane::Any => run::Lane::Any,
        }
    }
}

/// What a callable gets for a variable that it has no converter for.
#[pyclass(frozen, immutable_type, eq, from_py_object, module = "loopledger._core")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    ReadOnly,
    /// A `Kept`, to pass on.
    Kept,
    /// JSON data of its own.
    Strict,
}

/// How to call an executor. It is read from a `Callee` of `_executors/signatures.py`.
#[derive(FromPyObject)]
pub struct CalleeSpec {
    pub function: Obj,
    pub wants_context: bool,
    /// `ctx` goes as the first positional argument, so that a variable may have that name too.
    pub context_is_first: bool,
    pub lane: Lane,
    pub snapshot: Option<Obj>,
    /// The converters, each with the name of its variable.
    pub converters: Vec<(Obj, Py<Converter>)>,
    pub form: Form,
    /// The names of its first parameters, as far as they may be given by position or by name alike.
    pub positional: Vec<Obj>,
    /// The code of an `async def` that awaits nothing.
    pub awaitless_code: Option<Obj>,
    /// The names of the parameters that get `2.0` as `2`.
    pub whole_numbers: Vec<Obj>,
    /// The names of the parameters that get `[2.0]` as `[2]`, in lists and mappings.
    pub whole_numbers_within: Vec<Obj>,
}

thread_safe!(CalleeSpec {
    function,
    wants_context,
    context_is_first,
    lane,
    snapshot,
    converters,
    form,
    positional,
    awaitless_code,
    whole_numbers,
    whole_numbers_within
});
thread_safe!((Obj, Py<Converter>));

#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct Callee(Attached<CalleeSpec>);

impl Callee {
    pub fn new(py: Python<'_>, spec: CalleeSpec) -> PyResult<Py<Callee>> {
        Py::new(py, Callee(Attached::new(spec)))
    }

    #[inline(always)]
    pub fn spec(&self, py: Python<'_>) -> &CalleeSpec {
        self.0.get(py)
    }
}

#[pymethods]
impl Callee {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let spec = self.0.for_collector(&visit);
        spec.converters.iter().try_for_each(|(_, converter)| visit.call(converter))?;
        [&spec.function].into_iter().chain(&spec.snapshot).try_for_each(|object| object.traverse(&visit))
    }
}

impl CalleeSpec {
    #[inline(always)]
    pub fn takes_values_as_they_are(&self) -> bool {
        self.form == Form::ReadOnly && self.converters.is_empty()
    }

    /// Whether the coroutine or other awaitable that a call has returned may have to wait.
    #[inline]
    pub fn may_suspend(&self, returned: &Obj) -> bool {
        let Some(code) = self.awaitless_code.as_ref().filter(|_| returned.is_coroutine()) else {
            return true;
        };
        // The function is asked first, since reading `cr_code` raises an audit event.
        let py = returned.py();
        !self.function.has_code(code)
            && !returned.bind(py).getattr(intern!(py, "cr_code")).is_ok_and(|own| own.is(code.bind(py)))
    }

    #[inline(always)]
    pub fn argument(
        &self,
        name: &PyValue,
        value: &PyValue,
        builder: &Builder<'_, '_>,
        classes: &Py<Classes>,
    ) -> PyResult<Obj> {
        let is_plain = self.takes_values_as_they_are() && self.whole_numbers_within.is_empty();
        let built = if is_plain && !matches!(value, Value::Float(_)) {
            builder.read_only(value)
        } else {
            self.converted(name, value, builder, classes)
        };
        built.map_err(|error| bad_variable(builder.py, name, error))
    }

    #[inline(never)]
    fn converted(
        &self,
        name: &PyValue,
        value: &PyValue,
        builder: &Builder<'_, '_>,
        classes: &Py<Classes>,
    ) -> PyResult<Obj> {
        let py = builder.py;
        let is_named = |other: &Obj| matches!(name, Value::Text(name) if name.is(other) || name.contents() == other.contents());
        let takers =
            if matches!(value, Value::Float(_)) { &self.whole_numbers } else { &self.whole_numbers_within };
        let made_whole = takers.iter().any(is_named).then(|| with_whole_numbers(value));
        if let (Value::Float(_), Some(number @ Value::Int(_))) = (value, &made_whole) {
            return builder.read_only(number);
        }
        let value = made_whole.as_ref().unwrap_or(value);
        match (self.converters.iter().find(|(other, _)| is_named(other)), self.form) {
            (Some((_, converter)), _) => converter.get().convert(value, builder, classes),
            (None, Form::ReadOnly) => builder.read_only(value),
            (None, Form::Kept) => Ok(Bound::new(py, Kept::new(value.clone(), classes.clone_ref(py)))?.into()),
            (None, Form::Strict) => builder.owned(value, Style::Strict),
        }
    }
}

/// Turns each whole float in a value into an integer. This recurses as deep as values nest, which is limited.
fn with_whole_numbers(value: &PyValue) -> PyValue {
    match value {
        Value::Float(number) if number.get().fract() == 0.0 && number.get().abs() <= LARGEST_WHOLE_FLOAT => {
            Value::Int(number.get() as i64)
        }
        _ if !value.measure().holds.any(Holds::FLOATS) => value.clone(),
        Value::List(_) | Value::History(_) => Value::list(
            (0..).map_while(|index| value.item(index)).map(|item| with_whole_numbers(&item)).collect(),
        ),
        Value::Map(_) => Value::map(
            value.entries().iter().map(|(key, item)| (key.clone(), with_whole_numbers(item))).collect(),
        ),
        _ => value.clone(),
    }
}

/// Makes the step's error for a variable that could not be built.
#[cold]
fn bad_variable(py: Python<'_>, name: &PyValue, error: PyErr) -> PyErr {
    if !error.is_instance_of::<PyException>(py) {
        return error;
    }
    let made = hooks::bad_variable(py, &[text_of(py, name), error.into_value(py).into_bound(py).into()]);
    made.map_or_else(|error| error, |exception| PyErr::from_value(exception.bind(py).to_owned()))
}
