//! Ways for threads to share what holds an `Obj`.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use pyo3::exceptions::PyRuntimeError;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::ThreadSafe;

/// Holds a value that only a thread attached to Python can reach or drop.
pub struct Attached<T>(ManuallyDrop<T>);

// SAFETY: attached threads may share what is `ThreadSafe`, and no others reach the contents.
unsafe impl<T: ThreadSafe> Send for Attached<T> {}
unsafe impl<T: ThreadSafe> Sync for Attached<T> {}
unsafe impl<T: ThreadSafe> ThreadSafe for Attached<T> {}

impl<T> Attached<T> {
    pub const fn new(contents: T) -> Self {
        Attached(ManuallyDrop::new(contents))
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, _py: Python<'_>) -> &'a T {
        &self.0
    }

    /// Gives the contents during a collection, whose thread is attached.
    pub fn for_collector(&self, _visit: &PyVisit<'_>) -> &T {
        &self.0
    }
}

impl<T> Drop for Attached<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the contents are not used again. If Python has shut down, they are left.
        Python::try_attach(|_| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}

/// Proves that the thread is attached. Like an `Obj`, it is neither `Send` nor `Sync`.
pub struct Attachment(PhantomData<*mut ()>);

impl Attachment {
    pub fn new(_py: Python<'_>) -> Self {
        Attachment(PhantomData)
    }

    #[inline(always)]
    pub fn py(&self) -> Python<'_> {
        // SAFETY: see the rule in this module's parent.
        unsafe { Python::assume_attached() }
    }
}

/// A lock for attached threads.
///
/// No Python code may run while it is held, nor may anything be allocated that the collector tracks, which
/// could run some: it might want the lock itself. So a `PyErr` may be made here, but not looked into.
///
/// A run's engine is locked before any other, and a lender's loans before a list that is on loan.
pub struct Lock<T>(Attached<Exclusive<T>>);

#[cfg(not(Py_GIL_DISABLED))]
type Exclusive<T> = std::cell::RefCell<T>;
#[cfg(not(Py_GIL_DISABLED))]
pub type Guard<'a, T> = std::cell::RefMut<'a, T>;

#[cfg(Py_GIL_DISABLED)]
use super::exclusive::Exclusive;
#[cfg(Py_GIL_DISABLED)]
pub use super::exclusive::Guard;

// SAFETY: one thread at a time reaches the contents. The GIL guards a `RefCell`'s own count.
unsafe impl<T: ThreadSafe> ThreadSafe for Exclusive<T> {}

impl<T> Lock<T> {
    pub const fn new(contents: T) -> Self {
        Lock(Attached::new(Exclusive::new(contents)))
    }

    /// Takes the lock. Fails if this thread holds it already.
    #[inline(always)]
    pub fn lock(&self, py: Python<'_>) -> PyResult<Guard<'_, T>> {
        let guard = self.try_lock(py);
        #[cfg(Py_GIL_DISABLED)]
        let guard = guard.or_else(|| self.0.get(py).wait(py));
        guard.ok_or_else(reentered)
    }

    #[inline(always)]
    pub fn try_lock(&self, py: Python<'_>) -> Option<Guard<'_, T>> {
        self.0.get(py).try_borrow_mut().ok()
    }

    /// Takes the lock during a collection, if it is free.
    /// All other threads stand still during a collection, so each of its passes gets the same answer.
    pub fn for_collector(&self, visit: &PyVisit<'_>) -> Option<Guard<'_, T>> {
        self.0.for_collector(visit).try_borrow_mut().ok()
    }
}

#[cold]
fn reentered() -> PyErr {
    PyRuntimeError::new_err("loopledger was called from within one of its own updates")
}
