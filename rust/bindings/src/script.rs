//! A Rhai script as the executor of a `transform` node.

use loopledger_core::value::Leaf;
use loopledger_script::rhai::{Array, Dynamic, Map};
use loopledger_script::{Caller, Error, INTEGER_TOO_LARGE, Variables};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use crate::raw::Obj;

pyo3::import_exception!(loopledger._nodes.transform, ScriptError);

#[pyclass(frozen, subclass, module = "loopledger._core")]
pub struct Script {
    script: loopledger_script::Script,
    source: String,
}

#[pymethods]
impl Script {
    #[new]
    fn new(source: String) -> PyResult<Self> {
        match loopledger_script::Script::compile(&source) {
            Ok(script) => Ok(Self { script, source }),
            Err(error) => Err(PyValueError::new_err(error.describe(&source))),
        }
    }

    /// Takes `ctx`, then the variables by name. In just this form, PyO3 copies no arguments.
    #[pyo3(signature = (*arguments, **variables))]
    fn __call__<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        variables: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let call = ScriptCall { context: arguments.get_borrowed_item(0)?, variables };
        let value = self.script.run(&call).map_err(|failure| match failure {
            ScriptFailure::Script(error) => ScriptError::new_err((error.describe(&self.source),)),
            ScriptFailure::Python(error) => error,
        })?;
        if value.is_map() {
            return to_python(py, &value);
        }
        let outputs = PyDict::new(py);
        outputs.set_item(intern!(py, "result"), to_python(py, &value)?)?;
        Ok(outputs.into_any())
    }
}

struct ScriptCall<'a, 'py> {
    context: Borrowed<'a, 'py, PyAny>,
    variables: Option<&'a Bound<'py, PyDict>>,
}

enum ScriptFailure {
    Script(Error),
    Python(PyErr),
}

impl From<Error> for ScriptFailure {
    fn from(error: Error) -> Self {
        Self::Script(error)
    }
}

impl From<PyErr> for ScriptFailure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl Caller for ScriptCall<'_, '_> {
    type Error = ScriptFailure;

    fn add_variables(&self, variables: &mut Variables) -> Result<(), ScriptFailure> {
        for (name, value) in self.variables.into_iter().flatten() {
            let unreadable = |why| Error::new(format!("a script can't read the variable `{name}`: {why}"));
            let value = from_python(&value, 1, variables).map_err(unreadable)?;
            variables.add(text_of(&name).map_err(unreadable)?, value);
        }
        Ok(())
    }

    fn wait<T: Send>(&self, wait: impl FnOnce() -> T + Send) -> Result<T, ScriptFailure> {
        let py = self.context.py();
        let waited = py.detach(wait);
        py.check_signals()?;
        if self.context.getattr(intern!(py, "cancelled"))?.is_truthy()? {
            return Err(Error::new("the script's call was given up").into());
        }
        Ok(waited)
    }
}

fn text_of<'a>(value: &'a Bound<'_, PyAny>) -> Result<&'a str, &'static str> {
    let text = value.cast::<PyString>().map_err(|_| "it has a key that is not text")?;
    text.to_str().map_err(|_| "its text has half of a surrogate pair, which is not Unicode")
}

fn from_python(value: &Bound<'_, PyAny>, depth: usize, room: &Variables) -> Result<Dynamic, &'static str> {
    Ok(if let Ok(flag) = value.cast::<PyBool>() {
        flag.is_true().into()
    } else if value.is_instance_of::<PyInt>() {
        value.extract::<i64>().map_err(|_| INTEGER_TOO_LARGE)?.into()
    } else if value.is_instance_of::<PyString>() {
        let text = text_of(value)?;
        room.require_room(depth, text.len());
        text.into()
    } else if value.is_none() {
        Dynamic::UNIT
    } else if let Ok(list) = value.cast::<PyList>() {
        room.require_room(depth, list.len() * size_of::<Dynamic>());
        let mut array = Array::with_capacity(list.len());
        for item in list {
            array.push(from_python(&item, depth + 1, room)?);
        }
        array.into()
    } else if let Ok(dict) = value.cast::<PyDict>() {
        let mut map = Map::new();
        for (key, item) in dict {
            let key = text_of(&key)?;
            room.require_room(depth, key.len());
            map.insert(key.into(), from_python(&item, depth + 1, room)?);
        }
        map.into()
    } else {
        value.cast::<PyFloat>().map_err(|_| "it is not JSON data")?.value().into()
    })
}

/// A script's value is JSON data of a bounded depth and size.
fn to_python<'py>(py: Python<'py>, value: &Dynamic) -> PyResult<Bound<'py, PyAny>> {
    Ok(if let Ok(number) = value.as_int() {
        PyInt::new(py, number).into_any()
    } else if let Ok(map) = value.as_map_ref() {
        let dict = PyDict::new(py);
        for (key, item) in map.iter() {
            dict.set_item(Obj::key(key.as_bytes()), to_python(py, item)?)?;
        }
        dict.into_any()
    } else if let Ok(text) = value.as_immutable_string_ref() {
        PyString::new(py, &text).into_any()
    } else if let Ok(array) = value.as_array_ref() {
        let list = PyList::empty(py);
        for item in array.iter() {
            list.append(to_python(py, item)?)?;
        }
        list.into_any()
    } else if let Ok(number) = value.as_float() {
        PyFloat::new(py, number).into_any()
    } else if let Ok(flag) = value.as_bool() {
        PyBool::new(py, flag).to_owned().into_any()
    } else if let Ok(character) = value.as_char() {
        character.into_pyobject(py)?.into_any()
    } else {
        py.None().into_bound(py)
    })
}
