//! What a step needs to know of the Python code that calls it, at less cost than asking Python.

use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;

use super::object::Obj;

/// The code that is running, and the offset of its current instruction.
pub fn current_instruction(_py: Python<'_>) -> Option<(Obj, i32)> {
    // SAFETY: the frame is borrowed and alive or null, and its code is a new reference.
    unsafe {
        let frame = ffi::PyEval_GetFrame();
        (!frame.is_null())
            .then(|| (Obj::owned(ffi::PyFrame_GetCode(frame).cast()), ffi::PyFrame_GetLasti(frame)))
    }
}

/// The value of a `contextvars.ContextVar`, if it has one.
#[inline]
pub fn value_of_variable<'py>(variable: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let mut value = null_mut();
    // SAFETY: the call checks the type, and gives a new reference or null.
    unsafe {
        if ffi::PyContextVar_Get(variable.as_ptr(), null_mut(), &raw mut value) != 0 {
            return Err(PyErr::fetch(variable.py()));
        }
        Ok(Bound::from_owned_ptr_or_opt(variable.py(), value))
    }
}
