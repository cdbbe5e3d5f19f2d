//! Calls into Python, with the arguments where they lie.

use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject, PySendResult};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::object::Obj;

pub enum Sent {
    Yielded(Obj),
    Returned(Obj),
}

/// # Safety
/// `result` is a new reference, or null with an exception set.
#[inline(always)]
unsafe fn returned(py: Python<'_>, result: *mut PyObject) -> PyResult<Obj> {
    if result.is_null() { Err(PyErr::fetch(py)) } else { Ok(unsafe { Obj::owned(result) }) }
}

impl Obj {
    pub fn call(&self, py: Python<'_>, arguments: &[Obj]) -> PyResult<Obj> {
        // SAFETY: all arguments are positional.
        unsafe {
            returned(
                py,
                ffi::PyObject_Vectorcall(
                    self.as_ptr(),
                    arguments.as_ptr().cast(),
                    arguments.len(),
                    null_mut(),
                ),
            )
        }
    }

    /// `names` is a tuple of `str`, one for each of the last values.
    #[inline]
    pub fn call_with_keywords(&self, py: Python<'_>, names: &Obj, values: &[Obj]) -> PyResult<Obj> {
        // SAFETY: the tuple's length is checked against the values.
        unsafe {
            assert!(ffi::PyTuple_CheckExact(names.as_ptr()) != 0);
            let named = ffi::Py_SIZE(names.as_ptr()) as usize;
            let names = if named == 0 { null_mut() } else { names.as_ptr() };
            let positional = values.len().strict_sub(named);
            returned(py, ffi::PyObject_Vectorcall(self.as_ptr(), values.as_ptr().cast(), positional, names))
        }
    }

    pub fn call_method(&self, name: &Bound<'_, PyString>, arguments: &[Obj]) -> PyResult<Obj> {
        let all: smallvec::SmallVec<[Obj; 4]> = [self].into_iter().chain(arguments).cloned().collect();
        // SAFETY: the receiver comes first, and all arguments are positional.
        unsafe {
            returned(
                name.py(),
                ffi::PyObject_VectorcallMethod(name.as_ptr(), all.as_ptr().cast(), all.len(), null_mut()),
            )
        }
    }

    /// Resumes a generator, a coroutine or the iterator of an awaitable.
    #[inline]
    pub fn send(&self, py: Python<'_>, value: &Obj) -> PyResult<Sent> {
        let mut result = null_mut();
        // SAFETY: `result` is a new reference unless there was an error.
        unsafe {
            match ffi::PyIter_Send(self.as_ptr(), value.as_ptr(), &raw mut result) {
                PySendResult::PYGEN_RETURN => Ok(Sent::Returned(Obj::owned(result))),
                PySendResult::PYGEN_NEXT => Ok(Sent::Yielded(Obj::owned(result))),
                PySendResult::PYGEN_ERROR => Err(PyErr::fetch(py)),
            }
        }
    }

    /// Whether this is a function with this code.
    #[inline]
    pub fn has_code(&self, code: &Obj) -> bool {
        // SAFETY: the type is checked, and only an address is compared.
        unsafe {
            ffi::PyFunction_Check(self.as_ptr()) != 0
                && ffi::PyFunction_GetCode(self.as_ptr()) == code.as_ptr()
        }
    }

    pub fn is_generator(&self) -> bool {
        // SAFETY: the object is alive.
        unsafe { ffi::PyGen_CheckExact(self.as_ptr()) != 0 }
    }

    #[inline]
    pub fn is_coroutine(&self) -> bool {
        // SAFETY: the object is alive.
        unsafe { ffi::PyCoro_CheckExact(self.as_ptr()) != 0 }
    }

    pub fn is_awaitable(&self) -> bool {
        // SAFETY: a type's slots are null or valid.
        unsafe {
            (*ffi::Py_TYPE(self.as_ptr())).tp_as_async.as_ref().is_some_and(|slots| slots.am_await.is_some())
        }
    }
}
