//! What Python says of the run that a new one reuses.

use std::collections::HashMap;
use std::path::PathBuf;

use loopledger_core::run::{Earlier, Reuse, ReuseRule};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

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
        Ok(Rules(std::sync::Arc::new(graphs.into_iter().map(graph).collect::<PyResult<_>>()?)))
    }
}

/// As `ReusePlan` in `_runs/reusing.py`.
#[derive(FromPyObject)]
pub struct ReusePlan<'py> {
    runs: Vec<(Bound<'py, Saved>, Bound<'py, Lineages>)>,
    rules: Bound<'py, Rules>,
    is_strict: bool,
    files: HashMap<(String, String), (PathBuf, u128)>,
}

impl ReusePlan<'_> {
    pub fn into_reuse(self, py: Python<'_>) -> PyResult<Reuse<Obj>> {
        let ReusePlan { runs, rules, is_strict, files } = self;
        let mut runs = runs.iter().map(|(saved, lineages)| {
            Earlier::new(saved.get().0.clone(), lineages.get().shared(py), retention(false))
        });
        let earlier = runs.next().ok_or_else(|| PyValueError::new_err("there is no run to reuse"))?;
        let mut reuse = Reuse::new(earlier, rules.get().0.clone(), is_strict);
        reuse.older = runs.collect();
        // Each file is looked at again when its step is due, since an earlier step may have written to it.
        reuse.is_file_current = Box::new(move |path, noted| {
            files
                .get(&(path.to_owned(), noted.to_owned()))
                .is_some_and(|(file, digest)| digest_at(file) == *digest)
        });
        Ok(reuse)
    }
}
