//! Gives each call its own copy of the caller's context variables, so that it sees nothing that another call set.

use pyo3::prelude::*;

use crate::raw::{Entered, Variables};

pub struct Scope<'a> {
    callers: &'a Variables,
    /// `None` only while it is being replaced.
    own: Option<Entered>,
}

impl<'a> Scope<'a> {
    /// `own` is what an earlier scope of this worker left, in the middle of a call.
    #[inline]
    pub fn enter(py: Python<'_>, callers: &'a Variables, own: Option<Variables>) -> PyResult<Self> {
        let own = own.map_or_else(|| callers.copy(py), Ok)?;
        Ok(Scope { callers, own: Some(own.enter(py)?) })
    }

    pub fn leave(mut self) -> Option<Variables> {
        self.own.take().map(|own| own.variables().clone())
    }

    /// Enters a new copy, unless no variable is set in this one. Call it between two calls.
    #[inline(always)]
    pub fn renew(&mut self, py: Python<'_>) -> PyResult<()> {
        if self.own.as_ref().is_some_and(|own| own.variables().is_empty()) {
            return Ok(());
        }
        self.hand_over(py).map(drop)
    }

    /// Returns the current copy, for a call that goes on elsewhere, and enters a new one.
    pub fn hand_over(&mut self, py: Python<'_>) -> PyResult<Option<Variables>> {
        let used = self.own.take().map(|own| own.variables().clone());
        self.own = Some(self.callers.copy(py)?.enter(py)?);
        Ok(used)
    }
}
