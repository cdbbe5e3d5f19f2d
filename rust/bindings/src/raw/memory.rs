//! The memory of arrays, through Python's buffer protocol.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;

use pyo3::ffi;
use pyo3::prelude::*;

use super::{Attached, Obj};
use crate::values::PyValue;

/// Memory in words, so that it is aligned for any element.
type Words = Box<[UnsafeCell<MaybeUninit<u64>>]>;

// SAFETY: Rust never writes to the words. They are cells only because C code that is handed their address may.
unsafe impl super::ThreadSafe for Words {}

/// The memory beneath a read-only array that was handed out. It is a copy, since C code may write to it all the same.
#[pyclass(frozen, immutable_type, module = "loopledger._core")]
pub struct ArrayMemory {
    copy: Attached<Words>,
    len: usize,
    pub value: Attached<PyValue>,
    /// The id of the lender that watches it, or 0.
    pub lender: u64,
}

impl ArrayMemory {
    pub fn new(bytes: &[u8], value: PyValue, lender: u64) -> Self {
        let mut words = Box::<[u64]>::new_uninit_slice(bytes.len().div_ceil(8));
        // SAFETY: the words have room for the bytes, and `UnsafeCell` changes no layout.
        let copy = unsafe {
            std::ptr::copy_nonoverlapping(bytes.as_ptr(), words.as_mut_ptr().cast(), bytes.len());
            Box::from_raw(Box::into_raw(words) as *mut [UnsafeCell<MaybeUninit<u64>>])
        };
        ArrayMemory { copy: Attached::new(copy), len: bytes.len(), value: Attached::new(value), lender }
    }

    pub fn start(&self, py: Python<'_>) -> usize {
        self.copy.get(py).as_ptr() as usize
    }

    pub fn equals(&self, py: Python<'_>, bytes: &[u8]) -> bool {
        // SAFETY: that many bytes were written. C code that writes to them meanwhile races with any reader.
        unsafe { std::slice::from_raw_parts(self.copy.get(py).as_ptr().cast::<u8>(), self.len) == bytes }
    }
}

#[pymethods]
impl ArrayMemory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (start, len) = (UnsafeCell::raw_get(this.get().copy.get(this.py()).as_ptr()), this.get().len);
        // SAFETY: the view keeps this object, and so its memory, alive.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start.cast(), len as isize, 1, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

pub struct Buffer<'a> {
    /// The type of an element, as the `struct` module writes it.
    pub format: &'a [u8],
    pub item_size: usize,
    pub shape: &'a [isize],
    /// The elements, if they lie in order with the last index varying fastest.
    pub bytes: Option<&'a [u8]>,
}

/// Gives `read` an object's buffer, or returns `None` if it has none. `read` must run no Python code.
pub fn with_buffer<T>(object: &Obj, read: impl FnOnce(Buffer<'_>) -> T) -> Option<T> {
    let mut view = ffi::Py_buffer::new();
    // SAFETY: the view is filled in as the flags ask, stays where it is, and is released after its last use.
    unsafe {
        if ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut view, ffi::PyBUF_RECORDS_RO) != 0 {
            ffi::PyErr_Clear();
            return None;
        }
        let is_in_order = ffi::PyBuffer_IsContiguous(&raw const view, b'C' as _) != 0 && !view.buf.is_null();
        let read = read(Buffer {
            format: if view.format.is_null() { b"B" } else { CStr::from_ptr(view.format).to_bytes() },
            item_size: view.itemsize as usize,
            shape: if view.ndim == 0 {
                &[]
            } else {
                std::slice::from_raw_parts(view.shape, view.ndim as usize)
            },
            bytes: is_in_order.then(|| std::slice::from_raw_parts(view.buf.cast(), view.len as usize)),
        });
        ffi::PyBuffer_Release(&raw mut view);
        Some(read)
    }
}
