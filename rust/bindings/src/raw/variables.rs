//! Python's context variables: entering a copy of a `contextvars.Context`.

use pyo3::ffi;
use pyo3::prelude::*;

use super::object::Obj;

/// A `contextvars.Context`.
#[derive(Clone)]
pub struct Variables(Obj);
super::thread_safe!(Variables(context));

/// Keeps a context the thread's current one for as long as this lives.
pub struct Entered(Variables);

impl Variables {
    pub fn copy(&self, py: Python<'_>) -> PyResult<Variables> {
        // SAFETY: the call checks the type, and gives a new reference or null.
        let copy = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyContext_Copy(self.0.as_ptr())) }?;
        Ok(Variables(copy.into()))
    }

    pub fn enter(self, py: Python<'_>) -> PyResult<Entered> {
        // SAFETY: the call checks the type.
        if unsafe { ffi::PyContext_Enter(self.0.as_ptr()) } == 0 {
            Ok(Entered(self))
        } else {
            Err(PyErr::fetch(py))
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        // SAFETY: a context has a length, and finding it runs no Python code.
        unsafe { ffi::PyObject_Size(self.0.as_ptr()) == 0 }
    }

    pub fn object(&self) -> &Obj {
        &self.0
    }
}

impl Entered {
    #[inline]
    pub fn variables(&self) -> &Variables {
        &self.0
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: the call checks that the context is the current one.
        unsafe {
            if ffi::PyContext_Exit(self.0.0.as_ptr()) != 0 {
                ffi::PyErr_Clear();
            }
        }
    }
}

impl FromPyObject<'_, '_> for Variables {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Variables(object.cast::<pyo3::types::PyContext>()?.to_owned().into()))
    }
}
