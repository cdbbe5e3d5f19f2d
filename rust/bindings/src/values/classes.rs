//! What is known of each class that a workflow's values have. Python works it out, once for each.

use std::sync::Arc;

use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rustc_hash::FxHashMap;

use super::{Freezer, PyValue};
use crate::hooks;
use crate::raw::{Attached, Lock, Obj, thread_safe};

/// How many plans are remembered, so that classes which are made on the fly don't pile up.
const MOST_CLASSES: usize = 1024;

#[pyclass(frozen, immutable_type, eq, from_py_object, module = "loopledger._core")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Array,
    Table,
    Dataclass,
    Model,
    /// Python takes it apart.
    Other,
}

/// How a class's instances are kept. `ClassPlan` in `_values/plans.py` says what the members mean.
#[derive(FromPyObject)]
pub struct ClassPlan {
    pub kind: Obj,
    pub layout: Layout,
    pub is_dumped_alike: bool,
    pub name: Obj,
    pub fields: Vec<Obj>,
    pub attribute_count: Option<usize>,
    pub is_regular: bool,
    pub always_dumps: bool,
    pub take_apart: Obj,
    pub details: Obj,
    pub dump: Obj,
}

thread_safe!(ClassPlan {
    kind,
    layout,
    is_dumped_alike,
    name,
    fields,
    attribute_count,
    is_regular,
    always_dumps,
    take_apart,
    details,
    dump
});

#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct Classes {
    codecs: Attached<Obj>,
    /// By the address of the class, which the plan keeps in use.
    plans: Lock<FxHashMap<usize, Arc<Attached<ClassPlan>>>>,
}

#[pymethods]
impl Classes {
    #[new]
    fn new(codecs: Obj) -> Self {
        Classes { codecs: Attached::new(codecs), plans: Lock::new(FxHashMap::default()) }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.codecs.for_collector(&visit).traverse(&visit)
    }
}

impl Classes {
    /// The classes of a workflow that has no codecs.
    pub fn standard(py: Python<'_>) -> PyResult<&Py<Classes>> {
        static STANDARD: PyOnceLock<Py<Classes>> = PyOnceLock::new();
        STANDARD.get_or_try_init(py, || Py::new(py, Classes::new(super::none(py))))
    }

    pub fn or_standard(py: Python<'_>, classes: Option<Py<Classes>>) -> PyResult<Py<Classes>> {
        classes.map_or_else(|| Ok(Classes::standard(py)?.clone_ref(py)), Ok)
    }

    /// Keeps a run's input, an answer or a change of input. `whole` names it in the error.
    pub fn mapping(&self, object: &Obj, whole: &str) -> PyResult<PyValue> {
        Freezer::new(object.py(), self, None).mapping(object, whole)
    }

    pub fn codecs(&self, py: Python<'_>) -> &Obj {
        self.codecs.get(py)
    }

    #[inline]
    pub fn plan_of_instance(&self, object: &Obj) -> PyResult<Arc<Attached<ClassPlan>>> {
        let py = object.py();
        let known = self.plans.lock(py)?.get(&object.class_address()).cloned();
        known.map_or_else(|| self.plan(&object.bind(py).get_type().into()), Ok)
    }

    pub fn plan(&self, class: &Obj) -> PyResult<Arc<Attached<ClassPlan>>> {
        let (py, address) = (class.py(), class.as_ptr() as usize);
        if let Some(plan) = self.plans.lock(py)?.get(&address) {
            return Ok(plan.clone());
        }
        let plan = hooks::plan_for(py, &[class.clone(), self.codecs(py).clone()])?;
        let plan = Arc::new(Attached::new(plan.bind(py).extract::<ClassPlan>()?));
        let mut plans = self.plans.lock(py)?;
        let forgotten = (plans.len() >= MOST_CLASSES).then(|| std::mem::take(&mut *plans));
        let replaced = plans.insert(address, plan.clone());
        drop(plans);
        drop((forgotten, replaced));
        Ok(plan)
    }
}
