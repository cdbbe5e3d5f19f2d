//! A checkpoint or a store's journal, read and checked.

use std::collections::BTreeSet;
use std::sync::Arc;

use loopledger_core::journal::{self, CheckpointError, FORMAT};
use loopledger_core::{run, short_id};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};

use crate::hooks::ResumeError;
use crate::raw::Obj;
use crate::system::spill;
use crate::values::Kept;

#[pyclass(frozen, module = "loopledger._core")]
pub struct Saved(pub Arc<journal::Saved>);

/// As [`run::Origins`].
#[pyclass(frozen, get_all, module = "loopledger._core")]
pub struct Origins {
    nodes: BTreeSet<(String, String, usize)>,
    peeking_nodes: BTreeSet<(String, String)>,
    has_failure: bool,
    has_files: bool,
}

pub fn damaged(cause: impl std::fmt::Display) -> PyErr {
    ResumeError::new_err((format!("the saved run is damaged: {cause}"),))
}

#[pymethods]
impl Saved {
    /// Also gives the checkpoint's other members. `None` if the checksum is missing or wrong.
    #[staticmethod]
    fn from_checkpoint(text: PyBackedStr) -> PyResult<Option<(Saved, Kept)>> {
        match journal::Saved::from_checkpoint(text.as_bytes()) {
            Ok((saved, about)) => Ok(Some((Saved(Arc::new(saved)), Kept::plain_new(about)))),
            Err(CheckpointError::Altered) => Ok(None),
            Err(CheckpointError::Malformed(cause)) => Err(damaged(cause)),
            Err(CheckpointError::Format(format)) => Err(ResumeError::new_err((format!(
                "the checkpoint has format {format}, and this loopledger reads up to {FORMAT}. If it was \
                 written by a newer loopledger, upgrade this one"
            ),))),
        }
    }

    #[staticmethod]
    fn from_journal(facts: PyBackedBytes) -> PyResult<Saved> {
        journal::Saved::from_journal(Arc::new(facts)).map(Arc::new).map(Saved).map_err(damaged)
    }

    /// The run just before the record with this short id, if there is one.
    fn before(&self, short_id: &str) -> Option<Saved> {
        self.0.before(short_id::parse(short_id.as_bytes())?).map(Arc::new).map(Saved)
    }

    /// With the edges of the records that have these numbers still to be decided.
    fn with_undecided(&self, numbers: Vec<u64>) -> Saved {
        Saved(Arc::new((*self.0).clone().with_undecided(&numbers)))
    }

    fn files(&self) -> Vec<(String, String, String)> {
        run::files_of::<Obj>(&self.0, spill)
    }

    fn origins(&self, starts: Vec<u64>) -> Origins {
        let run::Origins { nodes, peeking_nodes, has_failure, has_files } =
            run::Origins::of(&self.0, &starts, spill);
        Origins { nodes, peeking_nodes, has_failure, has_files }
    }

    fn is_same_as(&self, other: &Saved) -> bool {
        self.0.is_same_as(&other.0)
    }

    #[getter]
    fn counter(&self) -> u64 {
        self.0.counter
    }

    /// Of the first record.
    #[getter]
    fn started_at(&self) -> i64 {
        self.0.records.first().map_or(0, |record| record.stamp.started_at)
    }

    /// Of the last record.
    #[getter]
    fn finished_at(&self) -> i64 {
        self.0.records.last().map_or(0, |record| record.stamp.finished_at)
    }

    #[getter]
    fn input(&self) -> Kept {
        Kept::plain_new(self.0.input(&self.0.shelf(spill)))
    }
}
