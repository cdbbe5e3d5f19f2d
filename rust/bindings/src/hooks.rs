//! What the extension needs from the Python side of the package. Each is imported on first use.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::raw::Obj;

pyo3::import_exception!(loopledger._errors, LoopledgerError);
pyo3::import_exception!(loopledger._errors, InputError);
pyo3::import_exception!(loopledger._errors, PathError);
pyo3::import_exception!(loopledger._errors, ResumeError);
pyo3::import_exception!(loopledger._errors, AnswerAtStake);
pyo3::import_exception!(loopledger._errors, ChildFailed);
pyo3::import_exception!(loopledger._errors, StepFailed);
pyo3::import_exception!(loopledger._errors, ToolError);
pyo3::import_exception!(loopledger._errors, Unkeepable);
pyo3::import_exception!(loopledger._errors, UnknownType);
pyo3::import_exception!(loopledger._errors, NotLoaded);
pyo3::import_exception!(asyncio, CancelledError);

macro_rules! hooks {
    ($($name:ident in $module:literal;)*) => {$(
        #[allow(non_snake_case)]
        pub fn $name(py: Python<'_>, arguments: &[Obj]) -> PyResult<Obj> {
            static FUNCTION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            crate::raw::park_at_shutdown();
            Obj::from(FUNCTION.import(py, $module, stringify!($name))?.clone()).call(py, arguments)
        }
    )*};
}

hooks! {
    plan_for in "loopledger._values.plans";
    loaded_classes in "loopledger._values.names";
    rebuild in "loopledger._values.plans";
    rebuild_set in "loopledger._values.plans";
    decode in "loopledger._values.plans";
    open_table in "loopledger._values.plans";
    bad_variable in "loopledger._executors.conversions";
    checkpoint_from_text in "loopledger._results.checkpoint";
    executions_of in "loopledger._results.records";
    call_files in "loopledger._versions.files";
    new_driver in "loopledger._driving.driver";
    no_wait in "loopledger._driving.waits";
    await_children in "loopledger._driving.tasks";
    perform_elsewhere in "loopledger._driving.threads";
    wake_watchdog in "loopledger._driving.threads";
}
