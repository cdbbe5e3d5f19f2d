//! `loopledger.Status`: the core's statuses, and those of a stored run that has not ended, as a string enum.

use loopledger_core::run::Status;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyString};
use strum::VariantArray;

use crate::raw::Obj;

struct Enum {
    class: Py<PyAny>,
    members: Vec<Py<PyAny>>,
}

fn python_enum(py: Python<'_>) -> PyResult<&Enum> {
    static ENUM: PyOnceLock<Enum> = PyOnceLock::new();
    ENUM.get_or_try_init(py, || {
        let names = Status::VARIANTS.iter().map(<&str>::from).chain(["Queued", "Running", "Interrupted"]);
        let pairs: Vec<_> = names.map(|name| (name, name)).collect();
        let options = [("module", "loopledger._core")].into_py_dict(py)?;
        let class = py.import("enum")?.call_method("StrEnum", ("Status", pairs), Some(&options))?;
        class.setattr("__doc__", "How a run has ended, or how a stored run stands if it has not.")?;
        class.setattr("__repr__", py.get_type::<PyString>().getattr("__repr__")?)?;
        let members = class.try_iter()?.map(|member| member.map(Bound::unbind)).collect::<PyResult<_>>()?;
        Ok(Enum { class: class.unbind(), members })
    })
}

pub fn add_status(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("Status", &python_enum(module.py())?.class)
}

pub fn python_status(py: Python<'_>, status: Status) -> PyResult<Obj> {
    Ok(python_enum(py)?.members[status as usize].bind(py).clone().into())
}
