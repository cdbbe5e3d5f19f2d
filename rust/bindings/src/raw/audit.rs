//! An audit hook (PEP 578) that passes a few events on to a Python function.
//!
//! A hook written in Python would be called for every event of the process, such as each `id()`.

use std::ffi::{CStr, c_char, c_int, c_void};

use pyo3::ffi;
use pyo3::prelude::*;

const EVENTS: [&CStr; 4] = [c"open", c"os.listdir", c"os.scandir", c"os.rename"];

type Hook = unsafe extern "C" fn(*const c_char, *mut ffi::PyObject, *mut c_void) -> c_int;

unsafe extern "C" {
    fn PySys_AddAuditHook(hook: Hook, user_data: *mut c_void) -> c_int;
}

/// Calls `listener(event, arguments)` for each of [`EVENTS`], until the process ends.
pub fn listen_to_audit_events(listener: Bound<'_, PyAny>) -> PyResult<()> {
    let py = listener.py();
    // SAFETY: the thread is attached. The hook gets a reference to the listener that is never given up.
    match unsafe { PySys_AddAuditHook(hook, listener.into_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(py)),
    }
}

unsafe extern "C" fn hook(
    event: *const c_char,
    arguments: *mut ffi::PyObject,
    listener: *mut c_void,
) -> c_int {
    // SAFETY: Python calls a hook on an attached thread, with the event's name and a tuple. The listener
    // belongs to the main interpreter, and is not called once that has begun to shut down.
    unsafe {
        if *event as u8 != b'o' || !EVENTS.contains(&CStr::from_ptr(event)) {
            return 0;
        }
        if ffi::Py_IsInitialized() == 0 || super::is_subinterpreter(Python::assume_attached()) {
            return 0;
        }
        let returned = ffi::PyObject_CallFunction(listener.cast(), c"sO".as_ptr(), event, arguments);
        ffi::Py_XDECREF(returned);
        if returned.is_null() { -1 } else { 0 }
    }
}
