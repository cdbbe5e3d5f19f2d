//! Paths and conditions that arrive as text from Python.

use loopledger_core::condition::Condition;
use loopledger_core::ledger::Ledger;
use loopledger_core::path::{Path, Source, SyntaxError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::FxHashMap;
use triomphe::Arc;

use crate::hooks::PathError;
use crate::raw::{Obj, thread_safe};
use crate::values::PyValue;

pub fn syntax_error(error: SyntaxError) -> PyErr {
    PathError::new_err((error.message, error.offset))
}

/// The node that a path reads, or "input".
#[pyfunction]
pub fn path_source(text: &Bound<'_, PyString>) -> PyResult<String> {
    Ok(Path::<Obj>::parse(&text.to_string_lossy()).map_err(syntax_error)?.node)
}

/// The nodes that a condition reads, each with the character at which its path starts.
#[pyfunction]
pub fn condition_sources(text: &Bound<'_, PyString>) -> PyResult<Vec<(String, usize)>> {
    let condition = Condition::<Obj>::parse(&text.to_string_lossy()).map_err(syntax_error)?;
    Ok(condition.paths.into_iter().map(|path| path.node).zip(condition.offsets).collect())
}

/// Parsed paths for one set of node ids.
#[derive(Default)]
pub struct PathCache {
    by_text: FxHashMap<Box<str>, Arc<Path<Obj>>>,
    /// By the address of the `str`, which for a path written in a program is always the same.
    by_object: [Option<(Obj, Arc<Path<Obj>>)>; 16],
}

thread_safe!(PathCache { by_text, by_object });
thread_safe!((Obj, Arc<Path<Obj>>));

impl PathCache {
    /// Enough for any program's fixed paths; those built from an index come and go.
    const CAPACITY: usize = 1024;

    #[inline]
    pub fn read(
        &mut self,
        text: &Bound<'_, PyString>,
        ledger: &mut Ledger<Obj>,
        find: impl Fn(&str) -> Option<usize>,
        unknown_is_error: bool,
    ) -> PyResult<PyValue> {
        let place = text.as_ptr() as usize / 16 % self.by_object.len();
        if let Some((object, path)) = &self.by_object[place]
            && object.as_ptr() == text.as_ptr()
        {
            return read(path, ledger);
        }
        let object = Obj::from(text.clone());
        let path = self.parse(text.to_str()?, find)?;
        if path.source != Source::Unknown {
            // A subclass of `str` might have a destructor.
            self.by_object[place] = object.is_text().then(|| (object, path.clone()));
        } else if unknown_is_error {
            return Err(PathError::new_err((format!(
                "can't read `{}`: there is no node `{}`",
                path.text, path.node
            ),)));
        }
        read(&path, ledger)
    }

    fn parse(&mut self, text: &str, find: impl Fn(&str) -> Option<usize>) -> PyResult<Arc<Path<Obj>>> {
        if let Some(path) = self.by_text.get(text) {
            return Ok(path.clone());
        }
        let malformed = |error: SyntaxError| {
            let message =
                format!("`{text}` is not a path, at character {}: {}", error.offset + 1, error.message);
            PathError::new_err((message, error.offset))
        };
        let mut path = Path::parse(text).map_err(malformed)?;
        path.resolve(find);
        let path = Arc::new(path);
        if self.by_text.len() == Self::CAPACITY {
            self.by_text.clear();
        }
        if path.source != Source::Unknown {
            self.by_text.insert(text.into(), path.clone());
        }
        Ok(path)
    }
}

#[inline(always)]
fn read(path: &Path<Obj>, ledger: &mut Ledger<Obj>) -> PyResult<PyValue> {
    let value = ledger.read(path);
    value.map_err(|miss| {
        PathError::new_err((format!("can't read `{}`: {}", path.text, ledger.explain(path, &miss)),))
    })
}
