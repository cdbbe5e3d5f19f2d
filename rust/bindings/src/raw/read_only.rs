//! Read-only subclasses of `dict` and `list`, whose instances carry a Rust value. PyO3 can't subclass `list`.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};

use super::{Obj, ThreadSafe};

pub trait Base: pyo3::PyTypeInfo {
    type Layout;
    /// The methods that would change an instance.
    const MUTATORS: &[&CStr];
    /// The slots that would, beside `__init__` and subscripts, each with the function that refuses.
    const OPERATORS: &[(c_int, *mut c_void)];
}

impl Base for PyDict {
    type Layout = ffi::PyDictObject;
    const MUTATORS: &[&CStr] = &[c"clear", c"pop", c"popitem", c"setdefault", c"update"];
    const OPERATORS: &[(c_int, *mut c_void)] = &[(ffi::Py_nb_inplace_or, refuse_operand as _)];
}

impl Base for PyList {
    type Layout = ffi::PyListObject;
    const MUTATORS: &[&CStr] =
        &[c"append", c"clear", c"extend", c"insert", c"pop", c"remove", c"reverse", c"sort"];
    const OPERATORS: &[(c_int, *mut c_void)] = &[
        (ffi::Py_sq_inplace_concat, refuse_operand as _),
        (ffi::Py_sq_inplace_repeat, refuse_count as _),
        (ffi::Py_sq_ass_item, refuse_item as _),
    ];
}

#[repr(C)]
struct Instance<B: Base, T> {
    base: B::Layout,
    extra: T,
}

/// A read-only subclass of `B`. Only [`Self::instance`] makes instances, so each has its `T`: calling the class
/// gives a plain `B`, and Python can neither change the class nor derive from it.
pub struct ReadOnly<B, T>(AtomicPtr<PyTypeObject>, PhantomData<fn(B, T)>);

impl<B: Base, T: ThreadSafe> ReadOnly<B, T> {
    pub const fn new() -> Self {
        ReadOnly(AtomicPtr::new(null_mut()), PhantomData)
    }

    /// Creates the class. Call it before any other method.
    pub fn create<'py>(&self, py: Python<'py>, name: &'static CStr) -> PyResult<Bound<'py, PyAny>> {
        let slots = [
            (ffi::Py_tp_new, new_plain as _),
            (ffi::Py_tp_dealloc, deallocate::<B, T> as _),
            (ffi::Py_tp_init, refuse_assignment as _),
            (ffi::Py_mp_ass_subscript, refuse_assignment as _),
            (ffi::Py_tp_methods, methods::<B>().leak().as_mut_ptr().cast()),
        ];
        let slots = slots.iter().chain(B::OPERATORS).chain(&[(0, null_mut())]);
        let mut slots: Vec<_> = slots.map(|&(slot, pfunc)| ffi::PyType_Slot { slot, pfunc }).collect();
        let mut spec = ffi::PyType_Spec {
            name: name.as_ptr(),
            basicsize: size_of::<Instance<B, T>>() as i32,
            itemsize: 0,
            flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_IMMUTABLETYPE) as u32,
            slots: slots.as_mut_ptr(),
        };
        // SAFETY: the spec is complete, and the reference that is made here is never given up.
        unsafe {
            if self.0.load(Relaxed).is_null() {
                self.0.store(
                    ffi::PyType_FromSpecWithBases(&raw mut spec, B::type_object_raw(py).cast()).cast(),
                    Relaxed,
                );
            }
            Bound::from_borrowed_ptr_or_err(py, self.0.load(Relaxed).cast())
        }
    }

    /// Makes an empty instance.
    #[inline]
    pub fn instance<'py>(&self, py: Python<'py>, extra: T) -> PyResult<Bound<'py, B>> {
        let (class, new) = (self.0.load(Relaxed), unsafe { (*B::type_object_raw(py)).tp_new });
        let new = new.filter(|_| !class.is_null()).expect("the class was created");
        // SAFETY: the base's constructor leaves room for `extra`, which is written before anything can read it.
        unsafe {
            let object =
                Bound::from_owned_ptr_or_err(py, new(class, PyTuple::empty(py).as_ptr(), null_mut()))?;
            (&raw mut (*object.as_ptr().cast::<Instance<B, T>>()).extra).write(extra);
            Ok(object.cast_into_unchecked())
        }
    }

    /// The Rust value that the object carries, or `None` if it is no instance.
    #[inline(always)]
    pub fn extra<'a>(&self, object: &'a Obj) -> Option<&'a T> {
        // SAFETY: the class is checked, and the object is alive for `'a`.
        (object.class_address() == self.0.load(Relaxed) as usize)
            .then(|| unsafe { &(*object.as_ptr().cast::<Instance<B, T>>()).extra })
    }
}

fn methods<B: Base>() -> Vec<ffi::PyMethodDef> {
    let method = |name: &CStr, ml_meth, ml_flags| ffi::PyMethodDef {
        ml_name: name.as_ptr(),
        ml_meth,
        ml_flags,
        ml_doc: std::ptr::null(),
    };
    let refusal = ffi::PyMethodDefPointer { PyCFunctionWithKeywords: refuse_call };
    let refusals =
        B::MUTATORS.iter().map(|name| method(name, refusal, ffi::METH_VARARGS | ffi::METH_KEYWORDS));
    let copies = [
        method(c"__copy__", ffi::PyMethodDefPointer { PyCFunction: copy }, ffi::METH_NOARGS),
        method(c"__deepcopy__", ffi::PyMethodDefPointer { PyCFunction: deep_copy }, ffi::METH_O),
        method(c"__reduce_ex__", ffi::PyMethodDefPointer { PyCFunction: reduce }, ffi::METH_O),
    ];
    refusals.chain(copies).chain([ffi::PyMethodDef::zeroed()]).collect()
}

/// Runs the body of a method, which is given the instance and its plain class, and returns as C expects.
///
/// # Safety
/// `this` is a live instance of a read-only class.
unsafe fn method_of(
    this: *mut PyObject,
    body: impl for<'py> FnOnce(Bound<'py, PyAny>, Bound<'py, PyType>) -> PyResult<Bound<'py, PyAny>>,
) -> *mut PyObject {
    Python::attach(|py| {
        let (this, plain) = unsafe {
            (
                Bound::from_borrowed_ptr(py, this),
                PyType::from_borrowed_type_ptr(py, (*ffi::Py_TYPE(this)).tp_base),
            )
        };
        body(this, plain).map(Bound::into_ptr).map_err(|error| error.restore(py)).unwrap_or(null_mut())
    })
}

unsafe extern "C" fn copy(this: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    unsafe { method_of(this, |this, plain| plain.call1((this,))) }
}

unsafe extern "C" fn deep_copy(this: *mut PyObject, memo: *mut PyObject) -> *mut PyObject {
    unsafe {
        method_of(this, |this, plain| {
            // As a Python function, so that a panic becomes an exception.
            let (py, function) = (this.py(), wrap_pyfunction!(crate::values::deep_copy, this.py())?);
            function.call1((this, plain, Bound::from_borrowed_ptr(py, memo)))
        })
    }
}

unsafe extern "C" fn reduce(this: *mut PyObject, _protocol: *mut PyObject) -> *mut PyObject {
    unsafe {
        method_of(this, |this, plain| {
            Ok((&plain, (plain.call1((this,))?,)).into_pyobject(plain.py())?.into_any())
        })
    }
}

// One refusal for each signature that the slots and methods have.

unsafe extern "C" fn refuse_operand(this: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    unsafe {
        method_of(this, |_, plain| {
            Err(PyTypeError::new_err(format!(
                "this {0} comes from the ledger and is read-only. Change a copy: `{0}(value)`, or \
                 `copy.deepcopy(value)` to change what is inside it too",
                plain.name()?
            )))
        })
    }
}

unsafe extern "C" fn refuse_call(this: *mut PyObject, _: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    unsafe { refuse_operand(this, null_mut()) }
}

unsafe extern "C" fn refuse_count(this: *mut PyObject, _: isize) -> *mut PyObject {
    unsafe { refuse_operand(this, null_mut()) }
}

unsafe extern "C" fn refuse_assignment(this: *mut PyObject, _: *mut PyObject, _: *mut PyObject) -> c_int {
    unsafe { refuse_operand(this, null_mut()) };
    -1
}

unsafe extern "C" fn refuse_item(this: *mut PyObject, _: isize, _: *mut PyObject) -> c_int {
    unsafe { refuse_assignment(this, null_mut(), null_mut()) }
}

unsafe extern "C" fn new_plain(
    class: *mut PyTypeObject,
    arguments: *mut PyObject,
    keywords: *mut PyObject,
) -> *mut PyObject {
    unsafe { ffi::PyObject_Call((*class).tp_base.cast(), arguments, keywords) }
}

/// How many deallocations may be under way, one within another, before the next is put off.
const DEEPEST_DEALLOCATION: u32 = 50;

thread_local! {
    static DEALLOCATIONS: Cell<u32> = const { Cell::new(0) };
    /// Instances that nothing refers to any more. The outermost deallocation frees them.
    static PUT_OFF: RefCell<Vec<Unreachable>> = const { RefCell::new(Vec::new()) };
}

struct Unreachable(*mut PyObject, unsafe fn(*mut PyObject));

/// Frees an instance without using stack for each link of a chain. `list` and `dict` do the same, but not for
/// subclasses, and C code such as `heapq` can chain instances to any depth.
unsafe extern "C" fn deallocate<B: Base, T>(object: *mut PyObject) {
    let put_off =
        || PUT_OFF.try_with(|list| list.borrow_mut().push(Unreachable(object, free::<B, T>))).is_ok();
    let depth = DEALLOCATIONS.get();
    // SAFETY: each object is freed once, and the collector can't find it while it waits.
    unsafe {
        ffi::PyObject_GC_UnTrack(object.cast());
        if depth >= DEEPEST_DEALLOCATION && put_off() {
            return;
        }
        DEALLOCATIONS.set(depth + 1);
        free::<B, T>(object);
        while DEALLOCATIONS.get() == 1
            && let Ok(Some(Unreachable(object, free))) = PUT_OFF.try_with(|list| list.borrow_mut().pop())
        {
            free(object);
        }
        DEALLOCATIONS.set(DEALLOCATIONS.get() - 1);
    }
}

/// # Safety
/// `object` is an instance of the class for `B` and `T`, and nothing refers to it.
unsafe fn free<B: Base, T>(object: *mut PyObject) {
    unsafe {
        let (class, extra) =
            (ffi::Py_TYPE(object), (&raw const (*object.cast::<Instance<B, T>>()).extra).read());
        (*(*class).tp_base).tp_dealloc.inspect(|deallocate| deallocate(object));
        drop(extra);
        ffi::Py_DECREF(class.cast());
    }
}
