//! Hears SIGINT on its way from the operating system to Python.
//!
//! Python has the system call one C function, whichever Python function is to handle the signal. To listen is to
//! put [`relay`] in front of that C function, where it stays until someone sets a handler. Any other handler of the system's is left alone.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use libc::{SIGINT, sighandler_t};

/// The address of Python's C function, or 0 until it is known.
static PYTHONS_HANDLER: AtomicUsize = AtomicUsize::new(0);
static WAS_HEARD: AtomicBool = AtomicBool::new(false);

extern "C" fn relay(number: c_int) {
    WAS_HEARD.store(true, Relaxed);
    // SAFETY: this is installed only in place of that function, which the system would have called in this way.
    unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(PYTHONS_HANDLER.load(Relaxed))(number) };
    // Windows forgets a handler once it has called it, and Python has just set its own again.
    #[cfg(windows)]
    listen();
}

fn our_handler() -> sighandler_t {
    relay as extern "C" fn(c_int) as sighandler_t
}

/// Whether SIGINT is ignored, as in a background job, or ends the process at once.
pub fn is_unhandled() -> bool {
    matches!(Disposition::current().handler(), libc::SIG_IGN | libc::SIG_DFL)
}

/// Finds out which C function Python uses. `install` must have Python set it, and the system's handler is put
/// back afterwards.
pub fn find_pythons_handler<E>(install: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    let before = Disposition::current();
    let installed = install().map(|()| PYTHONS_HANDLER.store(Disposition::current().handler(), Relaxed));
    before.set(before.handler());
    installed
}

/// Begins to listen, if the signal goes straight to Python. Returns whether we were listening already.
/// Only the main thread may call this, after [`find_pythons_handler`].
pub fn listen() -> bool {
    let current = Disposition::current();
    if current.handler() == PYTHONS_HANDLER.load(Relaxed) {
        current.set(our_handler());
    }
    current.handler() == our_handler()
}

#[inline(always)]
pub fn was_heard() -> bool {
    WAS_HEARD.load(Relaxed)
}

pub fn forget_what_was_heard() {
    WAS_HEARD.store(false, Relaxed);
}

/// What the system does on SIGINT.
#[derive(Clone, Copy)]
struct Disposition(#[cfg(unix)] libc::sigaction, #[cfg(windows)] sighandler_t);

#[cfg(unix)]
impl Disposition {
    fn current() -> Self {
        // SAFETY: zeros are a valid `sigaction`, which the call only fills in.
        unsafe {
            let mut action = std::mem::zeroed();
            libc::sigaction(SIGINT, std::ptr::null(), &raw mut action);
            Disposition(action)
        }
    }

    fn handler(&self) -> sighandler_t {
        self.0.sa_sigaction
    }

    /// Keeps the flags and the mask, which `signal.siginterrupt` may have changed.
    fn set(mut self, handler: sighandler_t) {
        self.0.sa_sigaction = handler;
        // SAFETY: the handler is the one that had these flags, or takes the same argument.
        unsafe { libc::sigaction(SIGINT, &raw const self.0, std::ptr::null_mut()) };
    }
}

#[cfg(windows)]
impl Disposition {
    fn current() -> Self {
        // SAFETY: with `SIG_GET`, the call changes nothing.
        Disposition(unsafe { libc::signal(SIGINT, libc::SIG_GET) })
    }

    fn handler(&self) -> sighandler_t {
        self.0
    }

    fn set(self, handler: sighandler_t) {
        // SAFETY: the handler is ours, Python's, or the one that the system had.
        unsafe { libc::signal(SIGINT, handler) };
    }
}
