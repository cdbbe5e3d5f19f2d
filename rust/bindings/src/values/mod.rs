//! Turns Python objects into the ledger's values, and back.
//!
//! A value shares only its texts and bytes with Python. Whoever reads it gets containers that were built for
//! them, so nothing that they do can change the ledger. The [`Lender`] keeps that cheap, and never silent.

mod build;
mod classes;
mod converter;
mod freeze;
mod kept;
mod lender;
mod objects;
mod refusal;
mod shown;
mod views;

use std::borrow::Cow;
use std::hash::BuildHasher;

pub use build::{Builder, Style, scalar, splice_tables};
pub use classes::{Classes, Layout};
pub use converter::Converter;
pub use freeze::Freezer;
pub use kept::{
    Kept, digest, dump_json, dump_plain_json, extend_digest, keep, keep_mapping, load_json, strict, thaw,
};
pub use lender::{Alteration, Lender, Lending};
use loopledger_core::value::{Leaf, Value};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyInt, PyString};
pub use refusal::{ALTERED, Refusal};
pub use shown::Shown;
pub use views::{add_classes, deep_copy};

use crate::raw::{Lock, Obj};

pub type PyValue = Value<Obj>;

/// Decoded records share their keys through this, as live ones do. A key's hash picks its place.
static RECENT_KEYS: Lock<[Option<Obj>; 256]> = Lock::new([const { None }; 256]);

impl Leaf for Obj {
    fn text(utf8: &[u8]) -> Self {
        Python::attach(|py| Obj::from_utf8(py, utf8))
    }

    fn key(utf8: &[u8]) -> Self {
        Python::attach(|py| {
            let Some(mut recent) = RECENT_KEYS.try_lock(py).filter(|_| utf8.len() <= 64) else {
                return Obj::from_utf8(py, utf8);
            };
            let place = &mut recent[rustc_hash::FxBuildHasher.hash_one(utf8) as usize % 256];
            place.take_if(|key| *key.contents() != *utf8);
            place.get_or_insert_with(|| interned(py, utf8)).clone()
        })
    }

    fn binary(bytes: &[u8]) -> Self {
        Python::attach(|py| PyBytes::new(py, bytes).into())
    }

    #[inline(always)]
    fn bytes(&self) -> Cow<'_, [u8]> {
        self.contents()
    }

    #[inline(always)]
    fn size(&self) -> usize {
        Obj::size(self)
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.as_ptr() as usize
    }

    fn stand_by(tries: &mut u32) {
        Python::attach(|py| crate::system::stand_by(py, tries));
    }
}

/// Interns a key, to make it the same object as the key in an executor's `{"n": ...}`, so that a lookup compares addresses.
/// Python 3.12 and free-threaded builds never free an interned string, so there keys from data would pile up.
fn interned(py: Python<'_>, utf8: &[u8]) -> Obj {
    match std::str::from_utf8(utf8) {
        Ok(text) if cfg!(all(any(not(Py_3_12), Py_3_13), not(Py_GIL_DISABLED))) => {
            PyString::intern(py, text).into()
        }
        _ => Obj::from_utf8(py, utf8),
    }
}

pub fn text(py: Python<'_>, text: &str) -> Obj {
    Obj::from_utf8(py, text.as_bytes())
}

pub fn int(py: Python<'_>, number: usize) -> Obj {
    PyInt::new(py, number).into()
}

pub fn flag(py: Python<'_>, flag: bool) -> Obj {
    PyBool::new(py, flag).to_owned().into()
}

#[inline(always)]
pub fn none(py: Python<'_>) -> Obj {
    py.None().into_bound(py).into()
}

/// The `str` of a value that is text, such as a node's id.
pub fn text_of(py: Python<'_>, value: &PyValue) -> Obj {
    if let Value::Text(text) = value.form() { text.clone() } else { none(py) }
}
