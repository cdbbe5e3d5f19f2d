//! Gives a parameter its value as its annotation asks. The usual cases need no Python code.

use loopledger_core::value::{Holds, Kind, Value};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;

use super::build::beneath_objects;
use super::{Builder, Classes, Kept, PyValue};
use crate::raw::{Attached, Obj, thread_safe};

/// Which values must be converted. `_values/hints.py` says more.
#[derive(Clone, Copy, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
enum Need {
    Array,
    Binary,
    Notes,
    Anything,
}

impl FromPyObject<'_, '_> for Need {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(name.extract::<&str>()?.parse().unwrap_or(Need::Anything))
    }
}

/// How to build values for one annotation. It is read from a `Conversion` of `_executors/conversions.py`.
#[derive(FromPyObject)]
struct Conversion {
    convert: Obj,
    finder: Obj,
    taken_as_they_are: Vec<Obj>,
    takes_arrays: bool,
    needed_for: Need,
}

thread_safe!(Conversion { convert, finder, taken_as_they_are, takes_arrays, needed_for });

#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct Converter(Attached<Conversion>);

#[pymethods]
impl Converter {
    #[new]
    fn new(conversion: Conversion) -> Self {
        Converter(Attached::new(conversion))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Conversion { convert, finder, taken_as_they_are, .. } = self.0.for_collector(&visit);
        [convert, finder].into_iter().chain(taken_as_they_are).try_for_each(|object| object.traverse(&visit))
    }
}

impl Converter {
    pub fn convert(
        &self,
        value: &PyValue,
        builder: &Builder<'_, '_>,
        classes: &Py<Classes>,
    ) -> PyResult<Obj> {
        let (py, conversion) = (builder.py, self.0.get(builder.py));
        let is_needed = match conversion.needed_for {
            Need::Array => {
                matches!(beneath_objects(value), Value::Noted(noted) if matches!(noted.kind, Kind::Array | Kind::Encoded | Kind::Set))
            }
            Need::Binary => value.measure().holds.any(Holds::BINARY),
            Need::Notes => value.measure().holds.any(Holds::NOTES),
            Need::Anything => !matches!(value, Value::Null),
        };
        match value {
            _ if !is_needed => return builder.read_only(value),
            Value::Noted(noted) if noted.kind == Kind::Table => return builder.read_only(value),
            Value::Noted(noted) if noted.kind == Kind::Array && conversion.takes_arrays => {
                return builder.read_only(value);
            }
            Value::Noted(noted) if noted.kind == Kind::Object && !conversion.taken_as_they_are.is_empty() => {
                let class = builder.class_of(noted, &conversion.finder).ok();
                if let Some(class) =
                    class.filter(|class| conversion.taken_as_they_are.iter().any(|taken| taken.is(class)))
                {
                    return builder.instance_of(class, noted, &conversion.finder);
                }
            }
            _ => {}
        }
        conversion
            .convert
            .call(py, &[Bound::new(py, Kept::new(value.clone(), classes.clone_ref(py)))?.into()])
    }
}
