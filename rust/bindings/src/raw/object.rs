//! An owned reference that clones and drops without asking whether the thread is attached.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ptr::{NonNull, null_mut};

use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::{Borrowed, ffi};

const SURROGATES: &std::ffi::CStr = c"surrogatepass";

#[repr(transparent)]
pub struct Obj(NonNull<ffi::PyObject>);

/// An object's exact type. Subclasses are `Other`.
pub enum Exact {
    None,
    Bool(bool),
    Int(i64),
    BigInt,
    Float(f64),
    Text,
    Bytes,
    Dict,
    List,
    Tuple,
    Other,
}

impl Clone for Obj {
    #[inline(always)]
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the object alive.
        unsafe { Obj::borrowed(self.as_ptr()) }
    }
}

impl Drop for Obj {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `self` owns one reference.
        unsafe { ffi::Py_DECREF(self.as_ptr()) }
    }
}

/// Before 3.12, making an exception may start a collection, and with it somebody's `__del__` under our lock.
#[cold]
fn without_collector<T>(_py: Python<'_>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the thread is attached.
    #[cfg(not(Py_3_12))]
    let was_on = unsafe { ffi::PyGC_Disable() != 0 };
    let outcome = work();
    #[cfg(not(Py_3_12))]
    if was_on {
        unsafe { ffi::PyGC_Enable() };
    }
    outcome
}

impl Obj {
    /// # Safety
    /// The thread is attached, and `pointer` is a new reference, or null because memory ran out.
    #[inline(always)]
    pub(super) unsafe fn owned(pointer: *mut ffi::PyObject) -> Self {
        Obj(NonNull::new(pointer).expect("out of memory"))
    }

    /// # Safety
    /// The thread is attached, and `pointer` is a live object.
    #[inline(always)]
    unsafe fn borrowed(pointer: *mut ffi::PyObject) -> Self {
        unsafe {
            ffi::Py_INCREF(pointer);
            Obj(NonNull::new_unchecked(pointer))
        }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut ffi::PyObject {
        self.0.as_ptr()
    }

    #[inline(always)]
    pub fn py(&self) -> Python<'_> {
        // SAFETY: see the rule in this module's parent.
        unsafe { Python::assume_attached() }
    }

    #[inline(always)]
    pub fn bind<'a, 'py>(&'a self, py: Python<'py>) -> Borrowed<'a, 'py, PyAny> {
        // SAFETY: `self` keeps the object alive for `'a`.
        unsafe { Borrowed::from_ptr(py, self.as_ptr()) }
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        // SAFETY: `Py` is a transparent pointer too.
        visit.call(unsafe { &*std::ptr::from_ref(self).cast::<Py<PyAny>>() })
    }

    #[inline(always)]
    pub fn is(&self, other: &Obj) -> bool {
        self.0 == other.0
    }

    #[inline(always)]
    pub fn class_address(&self) -> usize {
        // SAFETY: the object is alive.
        unsafe { ffi::Py_TYPE(self.as_ptr()) as usize }
    }

    #[inline(always)]
    fn is_exactly(&self, class: *mut ffi::PyTypeObject) -> bool {
        self.class_address() == class as usize
    }

    #[inline(always)]
    pub fn is_text(&self) -> bool {
        self.is_exactly(&raw mut ffi::PyUnicode_Type)
    }

    #[inline(always)]
    pub fn is_int(&self) -> bool {
        self.is_exactly(&raw mut ffi::PyLong_Type)
    }

    #[inline(always)]
    pub fn is_plain_dict(&self) -> bool {
        self.is_exactly(&raw mut ffi::PyDict_Type)
    }

    #[inline(always)]
    pub fn exact(&self) -> Exact {
        // SAFETY: each call is on the very type that it is for, and runs no Python code.
        unsafe {
            if self.is_int() {
                let mut overflow = 0;
                let number = ffi::PyLong_AsLongLongAndOverflow(self.as_ptr(), &raw mut overflow);
                if overflow == 0 { Exact::Int(number) } else { Exact::BigInt }
            } else if self.is_text() {
                Exact::Text
            } else if self.is_plain_dict() {
                Exact::Dict
            } else if self.is_exactly(&raw mut ffi::PyList_Type) {
                Exact::List
            } else if self.is_exactly(&raw mut ffi::PyFloat_Type) {
                Exact::Float(ffi::PyFloat_AS_DOUBLE(self.as_ptr()))
            } else if self.is_exactly(&raw mut ffi::PyBool_Type) {
                Exact::Bool(self.as_ptr() == ffi::Py_True())
            } else if self.as_ptr() == ffi::Py_None() {
                Exact::None
            } else if self.is_exactly(&raw mut ffi::PyTuple_Type) {
                Exact::Tuple
            } else if self.is_exactly(&raw mut ffi::PyBytes_Type) {
                Exact::Bytes
            } else {
                Exact::Other
            }
        }
    }

    /// Without the GIL it may be too high. It is also the sum of two counts, and a reference that passes between
    /// threads while they are read is in neither, so they are read twice.
    #[inline]
    pub fn references(&self) -> isize {
        // SAFETY: the object is alive.
        let read = || unsafe { ffi::Py_REFCNT(self.as_ptr()) };
        let first = read();
        if cfg!(not(Py_GIL_DISABLED)) {
            return first;
        }
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        first.max(read())
    }

    /// For a container that can be in no cycle.
    #[inline]
    pub fn hide_from_collector(&self) {
        // SAFETY: it is checked that the collector knows the object.
        unsafe {
            if ffi::PyObject_GC_IsTracked(self.as_ptr()) != 0 {
                ffi::PyObject_GC_UnTrack(self.as_ptr().cast());
            }
        }
    }

    /// Gives `read` the length and the entries of a `dict` or a subclass, whatever that overrides. Anything else
    /// has none. Python code that runs meanwhile may leave more or fewer of them.
    #[inline(always)]
    pub fn with_entries<T>(&self, read: impl FnOnce(usize, Entries<'_>) -> T) -> T {
        // SAFETY: the type is checked.
        with_critical_section(&self.bind(self.py()), || unsafe {
            let len = if ffi::PyDict_Check(self.as_ptr()) != 0 { ffi::PyDict_Size(self.as_ptr()) } else { 0 };
            read(len as usize, Entries { dict: self, position: 0 })
        })
    }

    /// Likewise for a `list` or a `tuple`.
    #[inline(always)]
    pub fn with_items<T>(&self, read: impl FnOnce(usize, Items<'_>) -> T) -> T {
        // SAFETY: the type is checked.
        with_critical_section(&self.bind(self.py()), || unsafe {
            let is_sequence = ffi::PyList_Check(self.as_ptr()) != 0 || ffi::PyTuple_Check(self.as_ptr()) != 0;
            let len = if is_sequence { ffi::Py_SIZE(self.as_ptr()) } else { 0 };
            read(len as usize, Items { sequence: is_sequence.then_some(self), position: 0 })
        })
    }

    /// Whether this is a `list` or a subclass with these very items, at the speed of comparing memory.
    #[inline]
    pub fn has_items(&self, items: &[Obj]) -> bool {
        // SAFETY: the type and the length are checked, and only addresses are read.
        with_critical_section(&self.bind(self.py()), || unsafe {
            let addresses = |start: *const usize| std::slice::from_raw_parts(start, items.len());
            ffi::PyList_Check(self.as_ptr()) != 0
                && ffi::PyList_GET_SIZE(self.as_ptr()) as usize == items.len()
                && (items.is_empty()
                    || addresses((*self.as_ptr().cast::<ffi::PyListObject>()).ob_item.cast())
                        == addresses(items.as_ptr().cast()))
        })
    }

    /// The characters of a `str`, or the length of `bytes`. Anything else has none.
    #[inline(always)]
    pub fn size(&self) -> usize {
        // SAFETY: the type is checked.
        unsafe {
            if self.is_text() {
                ffi::PyUnicode_GET_LENGTH(self.as_ptr()) as usize
            } else if self.is_exactly(&raw mut ffi::PyBytes_Type) {
                ffi::Py_SIZE(self.as_ptr()) as usize
            } else {
                0
            }
        }
    }

    /// A `str` as UTF-8, with lone surrogates let through, or the contents of `bytes`. Anything else is empty.
    #[inline(always)]
    pub fn contents(&self) -> Cow<'_, [u8]> {
        // SAFETY: the type is checked, and both kinds of object keep these bytes for as long as they live.
        unsafe {
            #[cfg(not(Py_3_14))]
            if self.is_text() && ffi::PyUnicode_IS_COMPACT_ASCII(self.as_ptr()) != 0 {
                let start = self.as_ptr().cast::<ffi::PyASCIIObject>().add(1).cast();
                return Cow::Borrowed(std::slice::from_raw_parts(start, self.size()));
            }
            if self.is_exactly(&raw mut ffi::PyBytes_Type) {
                return Cow::Borrowed(std::slice::from_raw_parts(
                    ffi::PyBytes_AsString(self.as_ptr()).cast(),
                    self.size(),
                ));
            }
        }
        if self.is_text() { self.utf8() } else { Cow::Borrowed(&[]) }
    }

    fn utf8(&self) -> Cow<'_, [u8]> {
        let mut len = 0;
        // SAFETY: `self` is a `str`, which keeps its UTF-8 form for as long as it lives.
        without_collector(self.py(), || unsafe {
            let start = ffi::PyUnicode_AsUTF8AndSize(self.as_ptr(), &raw mut len);
            if !start.is_null() {
                return Cow::Borrowed(std::slice::from_raw_parts(start.cast(), len as usize));
            }
            ffi::PyErr_Clear();
            let bytes = ffi::PyUnicode_AsEncodedString(self.as_ptr(), c"utf-8".as_ptr(), SURROGATES.as_ptr());
            Cow::Owned(Obj::owned(bytes).contents().into_owned())
        })
    }

    /// The inverse of [`Self::contents`]. Bytes that are no text at all are replaced.
    pub fn from_utf8(py: Python<'_>, utf8: &[u8]) -> Self {
        // SAFETY: the pointer and length are those of a slice.
        let decode = |errors: &std::ffi::CStr| unsafe {
            ffi::PyUnicode_DecodeUTF8(utf8.as_ptr().cast(), utf8.len() as isize, errors.as_ptr())
        };
        // SAFETY: each call gives a new reference, or null with an exception.
        unsafe {
            if utf8.is_ascii() {
                return Obj::owned(decode(SURROGATES));
            }
            without_collector(py, || {
                let text = decode(SURROGATES);
                if text.is_null() {
                    ffi::PyErr_Clear();
                }
                Obj::owned(if text.is_null() { decode(c"replace") } else { text })
            })
        }
    }

    /// `object.__setattr__`, which a frozen class can't refuse.
    pub fn set_attribute(&self, name: &Obj, value: &Obj) -> PyResult<()> {
        // SAFETY: all three are alive.
        match unsafe { ffi::PyObject_GenericSetAttr(self.as_ptr(), name.as_ptr(), value.as_ptr()) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(self.py())),
        }
    }
}

pub struct Entries<'a> {
    dict: &'a Obj,
    position: isize,
}

impl Iterator for Entries<'_> {
    type Item = (Obj, Obj);

    #[inline(always)]
    fn next(&mut self) -> Option<(Obj, Obj)> {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: the call checks the type and the position, and each entry is owned before any other code runs.
        unsafe {
            (ffi::PyDict_Next(self.dict.as_ptr(), &raw mut self.position, &raw mut key, &raw mut value) != 0)
                .then(|| (Obj::borrowed(key), Obj::borrowed(value)))
        }
    }
}

pub struct Items<'a> {
    sequence: Option<&'a Obj>,
    position: isize,
}

impl Iterator for Items<'_> {
    type Item = Obj;

    #[inline(always)]
    fn next(&mut self) -> Option<Obj> {
        let (sequence, position) = (self.sequence?.as_ptr(), self.position);
        self.position += 1;
        // SAFETY: it is a list or a tuple, and its length is read anew for each item.
        unsafe {
            (position < ffi::Py_SIZE(sequence)).then(|| {
                let is_list = ffi::PyList_Check(sequence) != 0;
                Obj::borrowed(if is_list {
                    ffi::PyList_GET_ITEM(sequence, position)
                } else {
                    ffi::PyTuple_GET_ITEM(sequence, position)
                })
            })
        }
    }
}

impl<T> From<Bound<'_, T>> for Obj {
    #[inline(always)]
    fn from(object: Bound<'_, T>) -> Self {
        // SAFETY: the reference is handed over.
        unsafe { Obj::owned(object.into_ptr()) }
    }
}

impl FromPyObject<'_, '_> for Obj {
    type Error = Infallible;

    #[inline]
    fn extract(object: Borrowed<'_, '_, PyAny>) -> Result<Self, Infallible> {
        Ok(object.to_owned().into())
    }
}

impl<'py> IntoPyObject<'py> for Obj {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = Infallible;

    #[inline]
    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Infallible> {
        Ok(self.bind(py).to_owned())
    }
}

impl<'a, 'py> IntoPyObject<'py> for &'a Obj {
    type Target = PyAny;
    type Output = Borrowed<'a, 'py, PyAny>;
    type Error = Infallible;

    #[inline(always)]
    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Infallible> {
        Ok(self.bind(py))
    }
}
