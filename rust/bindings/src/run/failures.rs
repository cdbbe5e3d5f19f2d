//! Exceptions as the machine's failures, and back.

use loopledger_core::run::{AttemptFailure, Cause, Outcome};
use pyo3::exceptions::{PyException, PyTimeoutError};
use pyo3::intern;
use pyo3::prelude::*;

use super::PythonHost;
use super::interrupts::heed_ctrl_c;
use crate::hooks::{CancelledError, ChildFailed, LoopledgerError, StepFailed, ToolError};
use crate::raw::Obj;
use crate::system::seconds;

pub fn error_of(py: Python<'_>, cause: Cause<PythonHost>) -> PyErr {
    match cause {
        Cause::Raised(exception) | Cause::Told(exception, _) => {
            PyErr::from_value(exception.bind(py).to_owned())
        }
        Cause::TimedOut(message) => PyTimeoutError::new_err((message,)),
    }
}

#[cold]
pub fn failure(py: Python<'_>, error: PyErr) -> Outcome<PythonHost> {
    if error.is_instance_of::<PyException>(py) || error.is_instance_of::<CancelledError>(py) {
        Outcome::Failed(attempt_failure(py, error))
    } else {
        heed_ctrl_c(py, Some(&error));
        Outcome::Interrupted(exception_of(py, error))
    }
}

pub fn exception_of(py: Python<'_>, error: PyErr) -> Obj {
    error.into_value(py).into_bound(py).into()
}

pub fn attempt_failure(py: Python<'_>, error: PyErr) -> Box<AttemptFailure<PythonHost>> {
    let value = error.value(py);
    let text = value.str().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
    let class = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    let message = match text.as_str() {
        "" => class,
        _ if error.is_instance_of::<LoopledgerError>(py) => text,
        _ => format!("{class}: {text}"),
    };
    let place = place_of(py, &error).unwrap_or_default();
    // A parent that passes on its child's failure passes on the executor's own exception.
    let error = error.cause(py).filter(|_| error.is_instance_of::<ChildFailed>(py)).unwrap_or(error);
    let value = error.value(py);
    let is_final =
        value.getattr(intern!(py, "retryable")).is_ok_and(|flag| matches!(flag.extract(), Ok(false)));
    let retry_after =
        value.getattr(intern!(py, "retry_after")).and_then(|delay| delay.extract()).unwrap_or(0.0);
    let classes = classes_of(value).unwrap_or_default();
    let told = error.is_instance_of::<ToolError>(py).then(|| format!("ToolError: {value}"));
    let cause = Some(match told {
        Some(text) => Cause::Told(exception_of(py, error), text),
        None => Cause::Raised(exception_of(py, error)),
    });
    Box::new(AttemptFailure {
        message,
        place,
        classes,
        snapshot: None,
        is_retryable: !is_final,
        retry_after: seconds(retry_after),
        cause,
    })
}

/// The names of an exception's classes. A `StepFailed` stands for its cause's too.
fn classes_of(exception: &Bound<'_, PyAny>) -> PyResult<String> {
    let name = |class: Bound<'_, PyAny>| {
        Ok(format!("{}:{}", class.getattr("__module__")?, class.getattr("__qualname__")?))
    };
    let mut names = exception.get_type().mro().iter().map(name).collect::<PyResult<Vec<_>>>()?;
    names.pop(); // `object`
    if exception.is_instance_of::<StepFailed>() {
        names.push(exception.getattr("classes")?.extract()?);
    }
    Ok(names.join(" "))
}

/// The last line of the executor's own file that the exception passed through. A stored run has no traceback.
fn place_of(py: Python<'_>, error: &PyErr) -> Option<String> {
    let entries = std::iter::successors(error.traceback(py).map(Bound::into_any), |entry| {
        entry.getattr("tb_next").ok().filter(|next| !next.is_none())
    });
    let place = |entry: Bound<'_, PyAny>| -> PyResult<(String, String, u32)> {
        let frame = entry.getattr("tb_frame")?;
        let module = frame.getattr("f_globals")?.get_item("__name__")?.extract()?;
        Ok((
            module,
            frame.getattr("f_code")?.getattr("co_filename")?.extract()?,
            entry.getattr("tb_lineno")?.extract()?,
        ))
    };
    let mut places = entries
        .filter_map(|entry| place(entry).ok())
        .skip_while(|(module, ..)| module.starts_with("loopledger."));
    let first = places.next().filter(|_| !error.is_instance_of::<LoopledgerError>(py))?;
    let (_, file, line) = places.filter(|(module, ..)| *module == first.0).last().unwrap_or(first);
    Some(format!(" (at {}:{line})", std::path::Path::new(&file).file_name()?.display()))
}
