//! The handler that the operating system has for SIGINT, beneath Python's own table of handlers.

/// Runs `change`, and then puts back the system's handler, which `signal.signal` overwrites. C code, such as
/// `faulthandler`, may have set one that passes the signal on to Python.
#[cfg(unix)]
pub fn keeping_system_handler<T>(change: impl FnOnce() -> T) -> T {
    let mut handler = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the first call only fills in `handler`, and the second sets what was in force.
    unsafe {
        let was_read = libc::sigaction(libc::SIGINT, std::ptr::null(), handler.as_mut_ptr()) == 0;
        let outcome = change();
        if was_read {
            libc::sigaction(libc::SIGINT, handler.as_ptr(), std::ptr::null_mut());
        }
        outcome
    }
}

#[cfg(not(unix))]
pub fn keeping_system_handler<T>(change: impl FnOnce() -> T) -> T {
    change()
}
