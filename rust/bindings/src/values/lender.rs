//! Lends one run's calls the same read-only containers again and again, and watches those for changes.
//!
//! Building a large value for each call, or checking it after each, would cost its size each time. So each call
//! earns some credit, and all that is on loan is checked when the credit has come to as much. Small values are
//! built for each call, and checked right after it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use loopledger_core::value::{Noted, Value, View};
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::views::{self, Contents, Depth};
use super::{Builder, PyValue, scalar};
use crate::raw::{Lock, Obj, thread_safe};

/// The weight, as `Measure::weight` gives it, up to which a value is built for each call.
const SMALL: u32 = 256;
const CREDIT_A_CALL: u64 = 64;
/// Building a value pays for this many checks of it. One that is used once takes two to end, so with no more
/// than that the checks would come ever more rarely, and such loans would pile up.
const CHECKS_A_LOAN: u64 = 3;
/// The length beyond which a list is shared, since it is quicker to find than to build.
const SHORT_LIST: usize = 16;

struct Loan {
    /// A view, an array, or what Python hands a table out from.
    object: Obj,
    /// The value that the object shows. Holding it keeps its address from being used again.
    value: PyValue,
    /// How many items it shows, if it is of a history.
    items: usize,
    /// The cost of checking the object, without what is inside it.
    weight: u64,
    was_used: bool,
}

thread_safe!(Loan { object, value, items, weight, was_used });

impl Loan {
    /// Makes it the loan of a longer history, and tells how much heavier that is.
    #[inline(always)]
    fn extend(&mut self, longer: &PyValue, more: impl AsRef<[Obj]>) -> PyResult<u64> {
        views::extend_list(&self.object, longer.clone(), more.as_ref())?;
        let added = more.as_ref().len();
        (self.items, self.weight) = (self.items + added, self.weight + added as u64);
        Ok(added as u64)
    }
}

#[derive(Default)]
struct Loans {
    /// By the address of the value.
    views: FxHashMap<usize, Loan>,
    tables: FxHashMap<usize, Loan>,
    /// From the address of a table that was handed out, which may be gone since, to that of its value.
    lent_tables: FxHashMap<usize, usize>,
    weight: u64,
    credit: u64,
    /// No record below this number can rest on a change.
    trusted: u64,
}

thread_safe!(Loans { views, tables, lent_tables, weight, credit, trusted });

pub struct Lender {
    /// Zero until something is lent. It changes when the loans are written off.
    id: AtomicU64,
    loans: Lock<Option<Box<Loans>>>,
    /// The addresses of small values that were built lately. One that comes again is worth sharing.
    recent: [AtomicUsize; 8],
}

#[derive(Clone, Copy)]
pub struct Lending<'a> {
    pub lender: &'a Lender,
    /// How many records the run has.
    pub counter: u64,
}

pub enum Alteration {
    /// The changed object was built for one call, so no other can have seen it.
    Private,
    /// The changed object was shared. Records from this number on may rest on the change.
    Shared { trusted: u64 },
}

impl Default for Lender {
    fn default() -> Self {
        Lender { id: AtomicU64::new(0), loans: Lock::new(None), recent: Default::default() }
    }
}

impl Lending<'_> {
    #[inline]
    pub(super) fn is_worth_sharing(self, value: &PyValue) -> bool {
        let is_long = matches!(value.form(), Value::List(list) if list.items().len() > SHORT_LIST);
        if is_long || value.measure().weight > SMALL {
            return true;
        }
        let address = value.address().unwrap_or(0);
        let place = &self.lender.recent[(address >> 4 ^ address >> 7) % self.lender.recent.len()];
        let came_before = place.load(Relaxed) == address;
        place.store(address, Relaxed);
        came_before
    }

    #[inline(always)]
    pub(super) fn view(self, value: &PyValue, builder: &Builder<'_, '_>) -> PyResult<Obj> {
        let (py, address) = (builder.py, value.address().unwrap_or(0));
        let mut shorter = None;
        if let Some(loans) = self.lender.loans.lock(py)?.as_mut()
            && let Some(loan) = loans.views.get_mut(&address)
        {
            loan.was_used = true;
            match (loan.items, value) {
                (lent, Value::History(wanted)) if lent != wanted.len => {
                    if (lent + 1, loan.object.references()) == (wanted.len, 1)
                        && let Some(newest) = wanted.items().get(lent).and_then(|item| scalar(py, item))
                    {
                        loans.weight += loan.extend(value, [newest])?;
                        return Ok(loan.object.clone());
                    }
                    shorter = (lent < wanted.len).then(|| (loan.object.clone(), lent));
                }
                _ => return Ok(loan.object.clone()),
            }
        }
        self.new_or_longer_view(value, shorter, builder)
    }

    /// Lends a new view. `shorter` is the view of the same history that is on loan, with its length.
    #[inline(never)]
    fn new_or_longer_view(
        self,
        value: &PyValue,
        shorter: Option<(Obj, usize)>,
        builder: &Builder<'_, '_>,
    ) -> PyResult<Obj> {
        let (py, address) = (builder.py, value.address().unwrap_or(0));
        let Some((view, lent)) = shorter else {
            let view = builder.new_view(value, true, self.id())?;
            return self.add(py, |loans| &mut loans.views, value, view);
        };
        let more = builder.items_from(value, lent, true)?;
        if let Some(loans) = self.lender.loans.lock(py)?.as_mut()
            && let Some(loan) = loans.views.get_mut(&address)
            // Nothing holds it but the loan and this function.
            && loan.object.is(&view) && view.references() == 2 && loan.items == lent
        {
            loans.weight += loan.extend(value, more)?;
            return Ok(view);
        }
        let children = views::children(&view).into_iter().take(lent).chain(more).collect();
        let view = views::new_list(py, Contents { value: value.clone(), children }, self.id())?;
        self.add(py, |loans| &mut loans.views, value, view)
    }

    pub(super) fn table(
        self,
        value: &PyValue,
        noted: &Noted<Obj>,
        builder: &Builder<'_, '_>,
    ) -> PyResult<Obj> {
        let (py, address) = (builder.py, value.address().unwrap_or(0));
        let known =
            self.lender.loans.lock(py)?.as_mut().and_then(|loans| loans.tables.get_mut(&address)).map(
                |loan| {
                    loan.was_used = true;
                    loan.object.clone()
                },
            );
        let source = known
            .map_or_else(|| self.add(py, |loans| &mut loans.tables, value, builder.open_table(noted)?), Ok)?;
        self.id();
        let table = source.call_method(intern!(py, "lend"), &[])?;
        if let Some(loans) = self.lender.loans.lock(py)?.as_mut() {
            loans.lent_tables.insert(table.as_ptr() as usize, address);
        }
        Ok(table)
    }

    fn id(self) -> u64 {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        if self.lender.id() == 0 {
            _ = self.lender.id.compare_exchange(0, LAST_ID.fetch_add(1, Relaxed) + 1, Relaxed, Relaxed);
        }
        self.lender.id()
    }

    fn add(
        self,
        py: Python<'_>,
        kind: fn(&mut Loans) -> &mut FxHashMap<usize, Loan>,
        value: &PyValue,
        object: Obj,
    ) -> PyResult<Obj> {
        let weight = match value.view() {
            View::List(items) => 8 + items.len() as u64,
            View::Map(entries) => 8 + 8 * entries.len() as u64,
            _ => value.measure().weight.into(),
        };
        let mut guard = self.lender.loans.lock(py)?;
        let loans =
            guard.get_or_insert_with(|| Box::new(Loans { trusted: self.counter, ..Loans::default() }));
        (loans.weight, loans.credit) = (loans.weight + weight, loans.credit + CHECKS_A_LOAN * weight);
        let items = if let Value::History(prefix) = value { prefix.len } else { 0 };
        let loan = Loan { object: object.clone(), value: value.clone(), items, weight, was_used: true };
        if let Some(replaced) = kind(loans).insert(value.address().unwrap_or(0), loan) {
            // Someone may still hold it, so it is watched on, under an address that no value has.
            kind(loans).insert(replaced.object.as_ptr() as usize, replaced);
        }
        Ok(object)
    }
}

impl Lender {
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    pub(super) fn watches(&self, lender: u64) -> bool {
        lender != 0 && lender == self.id()
    }

    /// Returns the value that a table was lent for, if the table still equals it.
    pub(super) fn table_behind(&self, table: &Obj) -> PyResult<Option<PyValue>> {
        let py = table.py();
        let loan = self.loans.lock(py)?.as_ref().and_then(|loans| {
            let loan = loans.tables.get(loans.lent_tables.get(&(table.as_ptr() as usize))?)?;
            Some((loan.object.clone(), loan.value.clone()))
        });
        let Some((source, value)) = loan else { return Ok(None) };
        let has_lent = source.call_method(intern!(py, "has_lent"), std::slice::from_ref(table))?;
        Ok(has_lent.bind(py).is_truthy()?.then_some(value))
    }

    fn tables(&self, py: Python<'_>) -> PyResult<Vec<Obj>> {
        let loans = self.loans.lock(py)?;
        Ok(loans.iter().flat_map(|loans| loans.tables.values()).map(|loan| loan.object.clone()).collect())
    }

    fn are_tables_intact(&self, py: Python<'_>) -> PyResult<bool> {
        for source in self.tables(py)? {
            if !source.call_method(intern!(py, "is_intact"), &[])?.bind(py).is_truthy()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Looks at what a call was given: all of it if `is_thorough`, and otherwise as much as is due.
    /// `counter` tells how many records the run has.
    #[inline]
    pub fn check(
        &self,
        py: Python<'_>,
        given: &[Obj],
        is_thorough: bool,
        counter: impl FnOnce() -> PyResult<u64>,
    ) -> PyResult<Option<Alteration>> {
        let id = self.id();
        for object in given {
            let is_large =
                |value: &PyValue| matches!(value, Value::History(_)) || value.measure().weight > SMALL;
            let found = views::with_contents(object, |contents, lender| (is_large(&contents.value), lender));
            let depth = match found {
                _ if is_thorough || id == 0 => Depth::All,
                Some((false, _)) => Depth::All,
                Some((true, lender)) if lender == id => continue,
                _ => Depth::Unlent(id),
            };
            if !views::is_intact(object, depth) {
                let is_shared =
                    id != 0 && (self.watches(views::lender_of(object)) || !self.is_all_intact(py)?);
                return if is_shared { self.write_off(py) } else { Ok(Some(Alteration::Private)) };
            }
        }
        if id == 0 {
            return Ok(None);
        }
        let is_due = self.loans.lock(py)?.as_mut().is_some_and(|loans| {
            loans.credit += CREDIT_A_CALL;
            loans.credit >= loans.weight
        });
        match is_due {
            true => self.check_all(py, counter()?),
            false if is_thorough && !self.are_tables_intact(py)? => self.write_off(py),
            false => Ok(None),
        }
    }

    fn is_all_intact(&self, py: Python<'_>) -> PyResult<bool> {
        let is_intact = |loan: &Loan| views::is_intact(&loan.object, Depth::Top);
        let are_views_intact =
            self.loans.lock(py)?.as_ref().is_none_or(|loans| loans.views.values().all(is_intact));
        Ok(are_views_intact && self.are_tables_intact(py)?)
    }

    /// Checks every loan, and ends those that nobody holds or has asked for since the last time.
    pub fn check_all(&self, py: Python<'_>, counter: u64) -> PyResult<Option<Alteration>> {
        // What nobody holds now can't be changed between its check and its end. What was changed stays, so
        // that no other thread's check passes meanwhile.
        let mut ending = Vec::new();
        if let Some(loans) = self.loans.lock(py)?.as_mut() {
            let is_over = |_: &usize, loan: &mut Loan| {
                !std::mem::take(&mut loan.was_used)
                    && loan.object.references() == 1
                    && views::is_intact(&loan.object, Depth::Top)
            };
            ending.extend(loans.views.extract_if(is_over).map(|(_, loan)| loan));
            (loans.weight, loans.credit) =
                (loans.weight - ending.iter().map(|loan| loan.weight).sum::<u64>(), 0);
        }
        if !self.is_all_intact(py)? {
            return self.write_off(py);
        }
        let mut guard = self.loans.lock(py)?;
        let Some(loans) = guard.as_mut() else { return Ok(None) };
        loans.trusted = loans.trusted.max(counter);
        let is_over =
            |_: &usize, loan: &mut Loan| !std::mem::take(&mut loan.was_used) && loan.object.references() == 1;
        let ended: Vec<_> = loans.tables.extract_if(is_over).collect();
        loans.weight -= ended.iter().map(|(_, loan)| loan.weight).sum::<u64>();
        loans.lent_tables.retain(|_, value| loans.tables.contains_key(value));
        drop(guard);
        Ok(None)
    }

    /// Ends all loans, so that none of their objects is lent again.
    pub fn write_off(&self, py: Python<'_>) -> PyResult<Option<Alteration>> {
        let loans = self.loans.lock(py)?.take();
        self.id.store(0, Relaxed);
        Ok(Some(loans.map_or(Alteration::Private, |loans| Alteration::Shared { trusted: loans.trusted })))
    }
}
