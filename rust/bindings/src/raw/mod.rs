//! All of the crate's `unsafe` code.
//!
//! It rests on one rule: an [`Obj`] is touched only by a thread that is attached to Python. An `Obj` is made only
//! with proof of that, and is neither `Send` nor `Sync`, so no other thread and no detached code can get at it,
//! except through an [`Attached`] or a [`Lock`], which ask for proof again. Those can be shared only if their
//! contents are [`ThreadSafe`].

#![allow(unsafe_code)]

mod audit;
mod caller;
mod calling;
mod cell;
#[cfg(Py_GIL_DISABLED)]
mod exclusive;
mod exit;
mod memory;
mod object;
mod read_only;
pub mod signals;
mod thread_safe;
mod variables;

pub use audit::listen_to_audit_events;
pub use caller::{current_instruction, value_of_variable};
pub use calling::Sent;
pub use cell::{Attached, Attachment, Guard, Lock};
pub use exit::park_at_shutdown;
pub use memory::{ArrayMemory, with_buffer};
pub use object::{Exact, Obj};
pub use read_only::ReadOnly;
pub(crate) use thread_safe::thread_safe;
pub use thread_safe::{ThreadSafe, check_field};
pub use variables::{Entered, Variables};

pub fn is_subinterpreter(_py: pyo3::Python<'_>) -> bool {
    // SAFETY: the thread is attached.
    unsafe { pyo3::ffi::PyInterpreterState_GetID(pyo3::ffi::PyInterpreterState_Get()) != 0 }
}

/// Maps a file that has no name, and that is never written again.
pub fn map_private_file(file: &std::fs::File) -> Option<loopledger_core::archive::Segment> {
    // SAFETY: nothing else can reach the file to change it.
    Some(Box::new(unsafe { memmap2::Mmap::map(file) }.ok()?))
}
