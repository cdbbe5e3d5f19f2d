//! Fails a call, or its run, if what it was given read-only has been changed all the same.

use std::sync::atomic::Ordering::Relaxed;

use loopledger_core::run::Ticket;
use pyo3::prelude::*;

use super::{Context, Run};
use crate::raw::Obj;
use crate::values::{ALTERED, Alteration, Builder, Lending};

impl Run {
    /// Returns a builder that lends values to this run's calls. `counter` is how many records the run has.
    #[inline(always)]
    pub(super) fn builder<'py>(&self, py: Python<'py>, counter: u64) -> Builder<'_, 'py> {
        Builder { py, classes: self.classes.get(), lending: Some(Lending { lender: &self.lender, counter }) }
    }
}

/// Checks a finished call. Returns false if its arguments, or what its `ctx` gave it, have been changed.
#[inline(never)]
pub fn check_call(run: &Bound<'_, Run>, ticket: Ticket, arguments: &[Obj]) -> PyResult<bool> {
    let (py, this) = (run.py(), run.get());
    let context = arguments.iter().find_map(|argument| argument.bind(py).cast_exact::<Context>().ok());
    let mut loans = context.map_or(Ok(Vec::new()), |context| context.get().take_loans(py))?;
    if !loans.is_empty() {
        loans.splice(..0, arguments.iter().cloned());
    }
    let given = if loans.is_empty() { arguments } else { &loans };
    let counter = || Ok(this.lock(py)?.machine.journal.counter);
    match this.lender.check(py, given, this.is_stored.load(Relaxed), counter)? {
        None => Ok(true),
        Some(alteration) => distrust(run, Some(ticket), alteration).map(|()| false),
    }
}

/// Checks all that is on loan, if the run has a store. Call it before storing something ahead of a record.
pub fn check_if_stored(run: &Bound<'_, Run>, ticket: Ticket) -> PyResult<()> {
    if run.get().is_stored.load(Relaxed) { check_all(run, Some(ticket)) } else { Ok(()) }
}

#[inline]
pub fn check_all(run: &Bound<'_, Run>, ticket: Option<Ticket>) -> PyResult<()> {
    let (py, this) = (run.py(), run.get());
    if this.lender.id() == 0 {
        return Ok(());
    }
    let counter = this.lock(py)?.machine.journal.counter;
    this.lender.check_all(py, counter)?.map_or(Ok(()), |alteration| distrust(run, ticket, alteration))
}

#[cold]
fn distrust(run: &Bound<'_, Run>, ticket: Option<Ticket>, alteration: Alteration) -> PyResult<()> {
    let Alteration::Shared { trusted } = alteration else { return Ok(()) };
    Run::update(run, |machine| {
        let site = ticket.filter(|&ticket| machine.is_current(ticket)).map(|ticket| machine.site(ticket));
        let node =
            site.map(|site| format!("`{}` or an earlier step", site.frame.program.plan.nodes[site.node].id));
        machine.distrust(
            trusted,
            format!("a value that {} was given {ALTERED}", node.as_deref().unwrap_or("a step")),
        );
    })
}
