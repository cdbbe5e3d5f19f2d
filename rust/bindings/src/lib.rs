//! `loopledger._core`: the core's logic over Python values, and the loops that call executors.

#![deny(unsafe_code)]

mod callee;
mod hooks;
mod ledger;
mod paths;
mod program;
mod raw;
mod record;
mod report;
mod retracer;
mod rows;
mod run;
mod saved;
mod script;
mod stages;
mod status;
mod system;
mod template;
mod values;
mod versions;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
mod _core {
    use super::*;
    #[pymodule_export]
    use crate::callee::{Form, Lane};
    #[pymodule_export]
    use crate::ledger::Ledger;
    #[pymodule_export]
    use crate::paths::{condition_sources, path_source};
    #[pymodule_export]
    use crate::program::Program;
    #[pymodule_export]
    use crate::raw::park_at_shutdown;
    #[pymodule_export]
    use crate::record::Record;
    #[pymodule_export]
    use crate::report::Report;
    #[pymodule_export]
    use crate::retracer::Retracer;
    #[pymodule_export]
    use crate::rows::{
        checksum, history_facts, is_progress, large_values, pack_row, pack_value, unpack_rows,
    };
    #[pymodule_export]
    use crate::run::{
        Attempt, Call, Children, Context, Event, EventQueue, EventReader, LiveReport, Outbox, Role, Rules,
        Run, current_calls, fire_alarms, forget_parents_runs, frame_of, listen_for_files,
    };
    #[pymodule_export]
    use crate::run::{Body, Step, StepCall, Target, upgrade_flows};
    #[pymodule_export]
    use crate::saved::{Origins, Saved};
    #[pymodule_export]
    use crate::script::Script;
    #[pymodule_export]
    use crate::stages::{Lineages, Plan};
    #[pymodule_export]
    use crate::template::PyTemplate;
    #[pymodule_export]
    use crate::values::{
        Classes, Converter, Kept, Layout, digest, dump_json, dump_plain_json, extend_digest, keep,
        keep_mapping, load_json, strict, thaw,
    };
    #[pymodule_export]
    use crate::versions::{Watch, buffer_digest, file_digest, walk_value};

    #[pymodule_export]
    const MAX_RECORDS_PER_NODE: usize = loopledger_core::ledger::MAX_RECORDS_PER_NODE;
    #[pymodule_export]
    const LEFT_OUT: &str = loopledger_core::run::LEFT_OUT;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const MAX_CYCLE_DEPTH: usize = loopledger_core::plan::MAX_CYCLE_DEPTH;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        if raw::is_subinterpreter(module.py()) {
            return Err(pyo3::exceptions::PyImportError::new_err(
                "loopledger can't run in a subinterpreter. Use processes; under mod_wsgi, set \
                 `WSGIApplicationGroup %{GLOBAL}`",
            ));
        }
        status::add_status(module)?;
        values::add_classes(module)
    }
}
