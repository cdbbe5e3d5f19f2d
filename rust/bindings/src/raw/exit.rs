//! Keeps a daemon thread from aborting the process while Python shuts down.
//!
//! Before 3.14, Python ends such a thread with `pthread_exit` as soon as it wants the GIL, which any
//! destructor or allocation may bring about. glibc then unwinds the stack, and unwinding Rust's frames in this
//! way aborts. So the thread is parked first, as newer Pythons do. Other C libraries don't unwind.
//!
//! This relies on more than glibc promises: it runs a cleanup handler whose buffer is off the stack before it
//! unwinds any frame. Nothing that is promised can do the job. A handler on the stack, pushed and popped in pairs,
//! runs only after the frames beneath it were unwound, and an `atexit` function can't stop a thread that is in an
//! executor's code. The handler is never popped, since a thread may drop our objects at any time.
//! `test_process.py` checks the outcome, and this file goes when Python 3.14 is the oldest that is supported.

/// Has this thread parked if Python ends it at shutdown. Call it on each thread that may run Python code beneath our frames.
#[cfg(all(target_os = "linux", target_env = "gnu", not(Py_3_14)))]
#[inline]
#[pyo3::pyfunction]
pub fn park_at_shutdown() {
    use std::cell::{Cell, UnsafeCell};
    use std::ffi::c_void;

    unsafe extern "C" {
        /// Part of the Linux Standard Base.
        fn _pthread_cleanup_push(
            buffer: *mut c_void,
            handler: extern "C" fn(*mut c_void),
            argument: *mut c_void,
        );
    }

    extern "C" fn park_if_finalizing(_: *mut c_void) {
        // SAFETY: this may be asked without the GIL. It is false from when Python begins to end threads.
        while unsafe { pyo3::ffi::Py_IsInitialized() } == 0 {
            std::thread::park();
        }
    }

    thread_local! {
        static IS_PUSHED: Cell<bool> = const { Cell::new(false) };
    }
    if !IS_PUSHED.replace(true) {
        // An extension's thread-local storage is allocated apart from the stack.
        thread_local! {
            static BUFFER: UnsafeCell<[usize; 4]> = const { UnsafeCell::new([0; 4]) };
        }
        // SAFETY: the buffer has the size of glibc's, and lives as long as the thread.
        BUFFER.with(|buffer| unsafe {
            _pthread_cleanup_push(buffer.get().cast(), park_if_finalizing, std::ptr::null_mut());
        });
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(Py_3_14))))]
#[pyo3::pyfunction]
pub fn park_at_shutdown() {}
