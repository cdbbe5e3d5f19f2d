//! What Python says of the run that a new one reuses.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use loopledger_core::run::{Backtest, Earlier, Reuse, ReuseRule};
use pyo3::exceptions::PyValueError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;

use super::Context;
use crate::raw::Obj;
use crate::saved::Saved;
use crate::stages::Lineages;
use crate::system::retention;
use crate::versions::digest_at;

#[derive(FromPyObject)]
pub struct RuleSpec {
    id: String,
    treatment: String,
    is_trusted: bool,
    version: u64,
    model: u64,
}

/// A rule for each node of each graph, by the graph's name.
#[pyclass(frozen, module = "loopledger._core")]
pub struct Rules(loopledger_core::run::Rules);

#[pymethods]
impl Rules {
    #[new]
    fn new(graphs: HashMap<String, Vec<RuleSpec>>) -> PyResult<Self> {
        let rule = |RuleSpec { id, treatment, is_trusted, version, model }| {
            let treatment = treatment.parse().map_err(|_| PyValueError::new_err(treatment))?;
            Ok(ReuseRule { id, treatment, is_trusted, version, model })
        };
        let graph = |(name, rules): (String, Vec<RuleSpec>)| {
            Ok((name, rules.into_iter().map(rule).collect::<PyResult<_>>()?))
        };
        Ok(Rules(Arc::new(graphs.into_iter().map(graph).collect::<PyResult<_>>()?)))
    }
}

/// As `ReusePlan` in `_runs/reusing.py`.
#[derive(FromPyObject)]
pub struct ReusePlan<'py> {
    runs: Vec<(Bound<'py, Saved>, Bound<'py, Lineages>)>,
    rules: Bound<'py, Rules>,
    is_strict: bool,
    files: HashMap<(String, String), (PathBuf, u128)>,
    backtest: Option<BacktestSpec>,
}

/// As `Permits` in `_runs/rules.py`.
#[derive(FromPyObject)]
struct BacktestSpec {
    live: Option<Vec<(String, String)>>,
    is_dry: bool,
}

impl ReusePlan<'_> {
    pub fn into_reuse(self, py: Python<'_>) -> PyResult<Reuse<Obj>> {
        let ReusePlan { runs, rules, is_strict, files, backtest } = self;
        let mut runs = runs.iter().map(|(saved, lineages)| {
            Earlier::new(saved.get().0.clone(), lineages.get().shared(py), retention(false))
        });
        let earlier = runs.next().ok_or_else(|| PyValueError::new_err("there is no run to reuse"))?;
        let mut reuse = Reuse::new(earlier, rules.get().0.clone(), is_strict);
        reuse.older = runs.collect();
        reuse.backtest = backtest.map(|BacktestSpec { live, is_dry }| {
            Box::new(Backtest::new(live.map(|live| live.into_iter().collect()), is_dry))
        });
        // Each file is looked at again when its step is due, since an earlier step may have written to it.
        reuse.is_file_current = Box::new(move |path, noted| {
            files
                .get(&(path.to_owned(), noted.to_owned()))
                .is_some_and(|(file, digest)| digest_at(file) == *digest)
        });
        Ok(reuse)
    }
}

/// The original of a backtest's run, as a built-in node's call sees it.
#[pyclass(frozen, module = "loopledger._core")]
pub struct Original(pub(super) Py<Context>);

#[pymethods]
impl Original {
    fn is_live(&self, py: Python<'_>, group: &str, name: &str) -> PyResult<bool> {
        self.0.get().update(py, |machine, _| machine.backtest().is_some_and(|own| own.is_live(group, name)))
    }

    /// What the same execution remembered there, whatever its version was.
    fn memo(&self, py: Python<'_>, name: &str) -> PyResult<Option<Obj>> {
        let memo = self.0.get().update(py, |machine, ticket| machine.memo_of_any_version(ticket, name))?;
        memo.map(|memo| self.0.get().lend(py, &memo)).transpose()
    }

    /// All its memos whose names start with `prefix`, oldest first, each after its owner's key and its name.
    fn memos(&self, py: Python<'_>, prefix: &str) -> PyResult<Vec<(String, String, Obj)>> {
        let ctx = self.0.get();
        let memos = ctx.update(py, |machine, _| machine.original_memos(prefix))?;
        memos.into_iter().map(|(owner, name, memo)| Ok((owner, name, ctx.lend(py, &memo)?))).collect()
    }

    /// Uses up the outcome with this key. False if it has served already.
    fn take(&self, py: Python<'_>, key: &str) -> PyResult<bool> {
        self.0.get().update(py, |machine, ticket| machine.take_original(ticket, key))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}
