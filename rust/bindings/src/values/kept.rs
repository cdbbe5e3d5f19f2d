//! A value as the ledger keeps it, for our own Python code to pass on without building it.

use loopledger_core::json::{self, Dialect, Printer};
use loopledger_core::tape::Shelf;
use loopledger_core::value::{Digest, Digester, Holds, Kind, Value, View, merged};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::build::{beneath_objects, class_name};
use super::{Builder, Classes, Freezer, Lender, Lending, PyValue, Style, splice_tables};
use crate::raw::{Attached, Obj};
use crate::saved::damaged;

#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct Kept {
    value: Attached<PyValue>,
    /// The workflow's classes, or `None` if it has no codecs.
    classes: Option<Py<Classes>>,
}

impl Kept {
    pub fn new(value: PyValue, classes: Py<Classes>) -> Self {
        Kept { value: Attached::new(value.settled()), classes: Some(classes) }
    }

    pub fn plain_new(value: PyValue) -> Self {
        Kept { value: Attached::new(value.settled()), classes: None }
    }

    pub fn value(&self, py: Python<'_>) -> &PyValue {
        self.value.get(py)
    }

    fn part(&self, py: Python<'_>, value: PyValue) -> Kept {
        Kept {
            value: Attached::new(value),
            classes: self.classes.as_ref().map(|classes| classes.clone_ref(py)),
        }
    }

    /// Builds something from the value. `is_for_step` says that what can't be rebuilt is an error.
    fn build<T>(
        &self,
        py: Python<'_>,
        is_for_step: bool,
        build: impl FnOnce(Builder<'_, '_>, &PyValue) -> PyResult<T>,
    ) -> PyResult<T> {
        let (classes, lender) =
            (self.classes.as_ref().map_or_else(|| Classes::standard(py), Ok)?.get(), Lender::default());
        let lending = is_for_step.then_some(Lending { lender: &lender, counter: 0 });
        build(Builder { py, classes, lending }, self.value(py))
    }
}

#[pymethods]
impl Kept {
    /// The inverse of `dump_json`.
    #[staticmethod]
    fn from_json(text: &str) -> PyResult<Kept> {
        json::load(text.as_bytes()).map(Kept::plain_new).map_err(damaged)
    }

    /// The kind of the value in words, such as "a list".
    #[getter]
    fn kind(&self, py: Python<'_>) -> &'static str {
        self.value(py).kind_name()
    }

    /// About how many bytes it takes.
    #[getter]
    fn size(&self, py: Python<'_>) -> u64 {
        self.value(py).measure().size
    }

    /// Whether it is or holds anything but built-in scalars, lists and dicts.
    #[getter]
    fn has_notes(&self, py: Python<'_>) -> bool {
        self.value(py).measure().holds.any(Holds::NOTES)
    }

    /// Whether it is or holds a set, a table, a mapping with other keys than text, or what a codec encoded.
    #[getter]
    fn has_mutables(&self, py: Python<'_>) -> bool {
        self.value(py).measure().holds.any(Holds::MUTABLES)
    }

    /// Whether it is or holds bytes, an array, a table, or what a codec encoded.
    #[getter]
    fn is_beyond_json(&self, py: Python<'_>) -> bool {
        self.value(py).measure().holds.any(Holds::BINARY)
    }

    /// Whether it is a list or a mapping, or an object that is handed out as one.
    #[getter]
    fn is_container(&self, py: Python<'_>) -> bool {
        matches!(beneath_objects(self.value(py)), Value::List(_) | Value::Map(_))
    }

    /// The noted name of the class that the value was an instance of.
    #[getter]
    fn noted_name(&self, py: Python<'_>) -> Option<Obj> {
        match self.value(py) {
            Value::Noted(noted) if noted.kind == Kind::Object => Some(class_name(py, noted)),
            _ => None,
        }
    }

    /// The items of a list or an array.
    fn items(&self, py: Python<'_>) -> Option<Vec<Kept>> {
        match self.value(py).view() {
            View::List(items) => Some(items.iter().map(|item| self.part(py, item.clone())).collect()),
            View::Array(array) => {
                Some((0..array.len()).map(|index| self.part(py, array.item(index))).collect())
            }
            _ => None,
        }
    }

    /// The entries of a mapping, as pairs.
    fn entries(&self, py: Python<'_>) -> Vec<(Kept, Kept)> {
        let entries = self.value(py).entries().iter();
        entries.map(|(key, value)| (self.part(py, key.clone()), self.part(py, value.clone()))).collect()
    }

    /// The entries of a mapping whose keys are text, by name.
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.by_name(py, |value| Ok(Bound::new(py, self.part(py, value.clone()))?.into()))
    }

    /// Its fields as far as their JSON types go: scalars as they are, and an empty container for each other.
    fn outline<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.by_name(py, |value| match value.view() {
            View::List(_) | View::Array(_) => Ok(PyList::empty(py).into()),
            View::Map(_) | View::Table(_) => Ok(PyDict::new(py).into()),
            _ => self.build(py, false, |builder, _| builder.owned(value.form(), Style::Lists)),
        })
    }

    fn read_only(&self, py: Python<'_>) -> PyResult<Obj> {
        self.build(py, false, |builder, value| builder.read_only(value))
    }

    /// Builds the value, with objects as their JSON forms.
    #[pyo3(signature = (*, arrays_as_lists = false))]
    fn plain(&self, py: Python<'_>, arrays_as_lists: bool) -> PyResult<Obj> {
        self.build(py, false, |builder, value| {
            builder.owned(value, if arrays_as_lists { Style::Lists } else { Style::Plain })
        })
    }

    /// Builds the value, with objects as instances of the classes that `finder` gives for their names.
    fn exact(&self, py: Python<'_>, finder: Obj) -> PyResult<Obj> {
        self.build(py, true, |builder, value| builder.owned(value, Style::Exact(&finder)))
    }

    /// A mapping with these entries in place of its own, or added.
    fn updated(&self, py: Python<'_>, changes: Obj) -> PyResult<Kept> {
        let changes = self.build(py, false, |builder, _| builder.classes.mapping(&changes, "the input"))?;
        Ok(self.part(py, merged(self.value(py).entries().iter().chain(changes.entries()))))
    }

    /// Like `updated`, but an object stays one of its class, and is rebuilt without the entries that it gains.
    fn annotated(&self, py: Python<'_>, more: Obj) -> PyResult<Kept> {
        let form = self.updated(py, more)?;
        Ok(match self.value(py) {
            Value::Noted(noted) if noted.kind == Kind::Object => {
                self.part(py, Value::noted(Kind::Object, noted.note.clone(), form.value(py).clone()))
            }
            _ => form,
        })
    }

    fn __contains__(&self, py: Python<'_>, name: &str) -> bool {
        self.value(py).get(&Value::key(name.as_bytes())).is_some()
    }

    fn __reduce__(&self, py: Python<'_>) -> PyResult<(Obj, (Obj,))> {
        Ok((
            py.get_type::<Kept>().getattr("from_json")?.into(),
            (Obj::from_utf8(py, &json::dump(self.value(py))),),
        ))
    }

    fn __eq__(&self, py: Python<'_>, other: &Kept) -> bool {
        self.value(py) == other.value(py)
    }
}

impl Kept {
    fn by_name<'py>(
        &self,
        py: Python<'py>,
        make: impl Fn(&PyValue) -> PyResult<Obj>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        self.value(py)
            .entries()
            .iter()
            .try_for_each(|(key, value)| dict.set_item(super::text_of(py, key), make(value)?))?;
        Ok(dict)
    }
}

/// Keeps any value. `whole` names it in the `InputError` that refuses it.
#[pyfunction]
#[pyo3(signature = (value, whole = "the value", classes = None))]
pub fn keep(py: Python<'_>, value: Obj, whole: &str, classes: Option<Py<Classes>>) -> PyResult<Kept> {
    let classes = Classes::or_standard(py, classes)?;
    let frozen = Freezer::new(py, classes.get(), None).freeze(&value);
    Ok(Kept::new(frozen.map_err(|refusal| refusal.into_error(whole))?, classes))
}

/// Keeps a run's input, an answer or a change of input. `None` is an empty mapping.
#[pyfunction]
#[pyo3(signature = (value, whole, classes = None))]
pub fn keep_mapping(py: Python<'_>, value: Obj, whole: &str, classes: Option<Py<Classes>>) -> PyResult<Kept> {
    let classes = Classes::or_standard(py, classes)?;
    Ok(Kept::new(classes.get().mapping(&value, whole)?, classes))
}

/// Returns a digest that is the same for equal values, in every process and release.
#[pyfunction]
pub fn digest(py: Python<'_>, value: Obj) -> PyResult<String> {
    Ok(Digester::default().of(&Freezer::document(py, &value)?).to_hex())
}

/// The digest of a list, from that of its beginning and the `items` that follow.
#[pyfunction]
pub fn extend_digest(py: Python<'_>, so_far: &str, items: Vec<Obj>) -> PyResult<String> {
    let so_far = Digest::from_hex(so_far.as_bytes()).ok_or_else(|| PyValueError::new_err("not a digest"))?;
    let mut digester = Digester::default();
    let extend = |so_far: Digest, item| PyResult::Ok(so_far.then(digester.of(&Freezer::document(py, item)?)));
    Ok(items.iter().try_fold(so_far, extend)?.to_hex())
}

/// Copies a value as JSON data: arrays as lists, NaN and infinity as `None`, bytes as base64.
#[pyfunction]
pub fn strict(py: Python<'_>, value: Obj) -> PyResult<Obj> {
    Builder::for_reader(py, Classes::standard(py)?.get())
        .owned(&Freezer::document(py, &value)?, Style::Strict)
}

/// Copies a value as data that the caller may change, with objects as their JSON forms.
#[pyfunction]
pub fn thaw(py: Python<'_>, value: Obj) -> PyResult<Obj> {
    Builder::for_reader(py, Classes::standard(py)?.get()).owned(&Freezer::document(py, &value)?, Style::Plain)
}

/// Writes a value as JSON that `load_json` and `Kept.from_json` read back exactly.
#[pyfunction]
pub fn dump_json(py: Python<'_>, value: Obj) -> PyResult<Obj> {
    Ok(Obj::from_utf8(py, &json::dump(&Freezer::document(py, &value)?)))
}

/// Writes a value as compact, strict JSON, in the one spelling that checksums are taken of.
#[pyfunction]
pub fn dump_plain_json(py: Python<'_>, value: Obj) -> PyResult<Obj> {
    let shelf = Shelf::new(|_| None);
    let mut printer = Printer::new(Dialect::Strict, &shelf);
    printer.whole(&Freezer::document(py, &value)?);
    splice_tables(py, printer.out, printer.tables, &shelf)
}

/// Reads what `dump_json` wrote, into read-only values.
#[pyfunction]
pub fn load_json(py: Python<'_>, text: &str) -> PyResult<Obj> {
    Kept::from_json(text)?.read_only(py)
}
