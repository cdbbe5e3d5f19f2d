//! Tells of each `KeyboardInterrupt` that Python's own handler of SIGINT raises.
//!
//! A handler of ours would have to come and go with each run, since asyncio and others set theirs only in place of
//! Python's. That takes two system calls, a quarter of a short run, and drops any handler that was set from C. So
//! Python's stays in force, and calls to it are passed through here by its vectorcall slot.

use std::panic::catch_unwind;
use std::sync::OnceLock;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

type Observer = fn(Python<'_>, &PyErr);

static HOOK: OnceLock<(ffi::vectorcallfunc, Observer)> = OnceLock::new();

unsafe extern "C" fn call_and_observe(
    handler: *mut PyObject,
    arguments: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    let &(own_call, observer) = HOOK.wait();
    // SAFETY: it is the handler's own function, with what Python gave for it.
    let result = unsafe { own_call(handler, arguments, count, keywords) };
    if result.is_null() {
        Python::attach(|py| {
            let error = PyErr::fetch(py);
            if error.is_instance_of::<PyKeyboardInterrupt>(py) {
                _ = catch_unwind(std::panic::AssertUnwindSafe(|| observer(py, &error)));
            }
            error.restore(py);
        });
    }
    result
}

/// Only the first observer is kept.
pub fn observe_interrupts(py: Python<'_>, observer: Observer) -> PyResult<()> {
    let Ok(handler) = py.import("_signal")?.getattr("default_int_handler")?.cast_into::<PyCFunction>() else {
        return Ok(());
    };
    // SAFETY: a built-in function's type says where its instances have the slot, which may be empty.
    unsafe {
        let offset = (*handler.get_type_ptr()).tp_vectorcall_offset;
        let slot = handler.as_ptr().byte_offset(offset).cast::<Option<ffi::vectorcallfunc>>();
        if offset > 0
            && let Some(own_call) = slot.read()
            && HOOK.set((own_call, observer)).is_ok()
        {
            slot.write(Some(call_and_observe));
        }
    }
    Ok(())
}
