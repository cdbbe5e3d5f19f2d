//! Has the compiler check what attached threads may share.
//!
//! `Send` and `Sync` can't say "apart from its `Obj`s", so [`ThreadSafe`] does. The core's types get it by being
//! `Send` and `Sync` whenever their leaves are, and this crate's types by [`thread_safe!`], field by field.

use std::collections::HashMap;
use std::sync::Arc;

use loopledger_core::value::{Leaf, Value};
use loopledger_core::{frame, journal, ledger, path, plan, run};
use smallvec::SmallVec;

use super::{Attachment, Obj};

/// A type that threads may send and share, as long as they are attached to Python.
///
/// # Safety
/// The type would be `Send` and `Sync` if `Obj` and `Attachment` were.
#[diagnostic::on_unimplemented(note = "declare it with `raw::thread_safe!`")]
pub unsafe trait ThreadSafe {}

// SAFETY: an attached thread may use any object, and is what an `Attachment` stands for.
unsafe impl ThreadSafe for Obj {}
unsafe impl ThreadSafe for Attachment {}

// SAFETY: each of these is `Send` and `Sync` if its contents are.
unsafe impl<T: ThreadSafe> ThreadSafe for Option<T> {}
unsafe impl<T: ThreadSafe> ThreadSafe for Box<T> {}
unsafe impl<T: ThreadSafe> ThreadSafe for Arc<T> {}
unsafe impl<T: ThreadSafe> ThreadSafe for triomphe::Arc<T> {}
unsafe impl<T: ThreadSafe> ThreadSafe for Vec<T> {}
unsafe impl<T: ThreadSafe, const N: usize> ThreadSafe for [T; N] {}
unsafe impl<A: smallvec::Array + ThreadSafe> ThreadSafe for SmallVec<A> {}
unsafe impl<K: Send + Sync, V: ThreadSafe, S: Send + Sync> ThreadSafe for HashMap<K, V, S> {}

/// What a field of a `ThreadSafe` type may be. The compiler infers `Reason`.
pub trait Field<Reason> {}
pub struct IsSendAndSync;
pub struct IsThreadSafe;
impl<T: Send + Sync> Field<IsSendAndSync> for T {}
impl<T: ThreadSafe> Field<IsThreadSafe> for T {}

pub const fn check_field<Reason, T: Field<Reason>>(_field: &T) {}

/// Implements [`ThreadSafe`] for a struct or a tuple. It compiles only if all the fields are named, and each is
/// `ThreadSafe`, or else `Send` and `Sync`. A field that is left out gives the error "pattern requires `..`".
macro_rules! thread_safe {
    ($name:ident { $($field:ident),+ $(,)? }) => {
        $crate::raw::thread_safe!(@checked $name, $name { $($field),+ }, $($field),+);
    };
    ($name:ident($($field:ident),+)) => {
        $crate::raw::thread_safe!(@checked $name, $name($($field),+), $($field),+);
    };
    (($first:ty, $second:ty)) => {
        $crate::raw::thread_safe!(@checked ($first, $second), (first, second), first, second);
    };
    (@checked $type:ty, $pattern:pat, $($field:ident),+) => {
        #[allow(unsafe_code)]
        // SAFETY: the closure below checks every field.
        unsafe impl $crate::raw::ThreadSafe for $type {}
        const _: fn(&$type) = |$pattern| { $($crate::raw::check_field($field);)+ };
    };
}
pub(crate) use thread_safe;

const fn _check_send_and_sync<T: Send + Sync>() {}

macro_rules! with_leaves {
    ($($($segment:ident)::+),+) => {$(
        // SAFETY: the function below compiles only if nothing but the leaves keeps it from being shared.
        unsafe impl ThreadSafe for $($segment)::+<Obj> {}
        const _: () = {
            const fn _check<L: Leaf + Send + Sync>() {
                _check_send_and_sync::<$($segment)::+<L>>();
            }
        };
    )+};
}

with_leaves!(
    Value,
    frame::Frame,
    frame::Lineages,
    journal::EventReader,
    ledger::Ledger,
    path::Path,
    plan::Plan,
    run::Earlier,
    run::Journal,
    run::Program
);

// SAFETY: a request has only the host's program and values, as the function below checks.
unsafe impl<H: run::Host<Leaf: ThreadSafe, Program: ThreadSafe>> ThreadSafe for run::Request<H> {}
const fn _check_request<H: run::Host<Leaf: Send + Sync, Program: Send + Sync>>() {
    _check_send_and_sync::<run::Request<H>>();
}

// SAFETY: a machine has only plain data and the host's types. The compiler can't check this one, because what
// the machine has discarded is a `Box<dyn Any>`; that holds only former parts of the machine.
unsafe impl<H> ThreadSafe for run::Machine<H>
where
    H: run::Host<Leaf: ThreadSafe, Program: ThreadSafe, Cause: ThreadSafe>,
    H: run::Host<Routine: ThreadSafe, Task: ThreadSafe, Waiter: ThreadSafe>,
{
}

thread_safe!((frame::Frame<Obj>, run::Journal<Obj>));
thread_safe!((Obj, usize));
