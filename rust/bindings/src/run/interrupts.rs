//! Makes Ctrl-C stop a run even if the executor that it strikes swallows the exception.

use std::cell::RefCell;

use loopledger_core::run::Status;
use pyo3::prelude::*;

use super::Run;
use crate::raw::{Obj, observe_interrupts};

thread_local! {
    /// The runs that this thread is working for, one within another.
    static EXPOSED: RefCell<Vec<Py<Run>>> = const { RefCell::new(Vec::new()) };
}

/// While this lives, a Ctrl-C that strikes this thread stops the run.
pub struct Exposure<'a, 'py>(&'a Bound<'py, Run>);

impl<'a, 'py> Exposure<'a, 'py> {
    #[inline]
    pub fn of(run: &'a Bound<'py, Run>) -> Self {
        EXPOSED.with_borrow_mut(|runs| runs.push(run.clone().unbind()));
        Exposure(run)
    }
}

impl Drop for Exposure<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        // Among greenlets, it need not be the last.
        let own = EXPOSED
            .with_borrow_mut(|runs| Some(runs.swap_remove(runs.iter().rposition(|run| run.is(self.0))?)));
        own.into_iter().for_each(|run| run.drop_ref(self.0.py()));
    }
}

/// A handler that the program has set is left alone. If it calls Python's, that may go unseen: the interpreter
/// skips the vectorcall slot in code that has run often.
pub fn stop_runs_on_interrupt(py: Python<'_>) -> PyResult<()> {
    observe_interrupts(py, |py, interrupt| {
        let runs: Vec<_> = EXPOSED.with_borrow(|runs| runs.iter().map(|run| run.bind(py).clone()).collect());
        for run in runs {
            let exception = Obj::from(interrupt.value(py).clone());
            _ = Run::update(&run, |machine| machine.abort(Status::Cancelled, exception));
        }
    })
}
