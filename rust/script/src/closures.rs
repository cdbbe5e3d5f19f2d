//! Frees the variables that closures captured. They are reference-counted, so one that holds its
//! own closure (`let f; f = || f.call();`) would outlive the run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, Weak};

use rhai::{Dynamic, Engine, Locked};

use crate::clock;

thread_local! {
    static CAPTURED: RefCell<Captured> = RefCell::default();
}

#[derive(Default)]
struct Captured {
    /// By the address of their content.
    cells: BTreeMap<*const Dynamic, Weak<Locked<Dynamic>>>,
    prune_at: usize,
}

impl Captured {
    /// Rhai does not show its cell, so a variable that it has just shared moves to one of ours.
    fn watch(&mut self, variable: &mut Dynamic) -> Option<()> {
        if self.cells.contains_key(&&raw const *variable.read_lock::<Dynamic>()?) {
            return None;
        }
        // Rhai sleeps when it finds a cell locked.
        clock::read_at_each_operation();
        let cell = Arc::new(Locked::new(variable.take().flatten()));
        self.cells.insert(&raw const *cell.read().ok()?, Arc::downgrade(&cell));
        *variable = cell.into();
        if self.cells.len() > self.prune_at {
            self.cells.retain(|_, cell| cell.strong_count() > 0);
            self.prune_at = 2 * self.cells.len();
        }
        Some(())
    }
}

pub fn install(engine: &mut Engine) {
    // A closure captures a variable by sharing it and then reading it, which brings it here.
    engine.on_var(|name, _, mut context| {
        if let Some(variable) = context.scope_mut().get_mut(name).filter(|variable| variable.is_shared()) {
            CAPTURED.with_borrow_mut(|captured| captured.watch(variable));
        }
        Ok(None)
    });
}

/// Lets a value outlast `ReleaseCaptured`.
pub fn copy_captured_parts(value: &mut Dynamic) {
    value.deep_scan(|part| {
        if part.is_shared() {
            *part = part.flatten_clone();
        }
    });
}

/// Empties the variables captured on this thread when it is dropped.
pub struct ReleaseCaptured;

impl Drop for ReleaseCaptured {
    fn drop(&mut self) {
        if CAPTURED.with_borrow(|captured| captured.cells.is_empty()) {
            return;
        }
        for cell in CAPTURED.take().cells.values().filter_map(Weak::upgrade) {
            *cell.write().unwrap_or_else(PoisonError::into_inner) = Dynamic::UNIT;
        }
    }
}
