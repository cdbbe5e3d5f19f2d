//! What Python says of the run that a new one reuses.

use std::collections::HashMap;

use loopledger_core::run::{Earlier, Reuse, ReuseRule};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::raw::Obj;
use crate::saved::Saved;
use crate::stages::Lineages;
use crate::system::retention;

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

pub fn reuse(
    py: Python<'_>,
    saved: &Saved,
    lineages: &Lineages,
    rules: &Rules,
    is_strict: bool,
) -> Reuse<Obj> {
    Reuse::new(
        Earlier::new(saved.0.clone(), lineages.shared(py), retention(false)),
        rules.0.clone(),
        is_strict,
    )
}
