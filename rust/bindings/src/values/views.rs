//! The read-only `dict` and `list` subclasses and the arrays that values are handed out as.
//!
//! Their methods refuse to change them, but C code such as `heapq` goes past those. So each also keeps
//! what it should hold, and a change is found by comparing addresses.

use loopledger_core::value::{Entry, Holds, Value};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyType};
use smallvec::SmallVec;

use super::objects::element_of;
use super::{Builder, Classes, PyValue, Style};
use crate::raw::{ArrayMemory, Lock, Obj, ReadOnly, thread_safe, with_buffer};

pub(super) type Children = SmallVec<[Obj; 4]>;

pub(super) struct Contents {
    pub value: PyValue,
    /// Its items, or its entries' values.
    pub children: Children,
}

thread_safe!(Contents { value, children });

/// Each instance carries its contents, and the id of the lender that watches it or 0.
static DICT: ReadOnly<PyDict, (Contents, u64)> = ReadOnly::new();
/// A history's list grows while only its lender holds it.
static LIST: ReadOnly<PyList, (Lock<Contents>, u64)> = ReadOnly::new();

thread_safe!((Contents, u64));
thread_safe!((Lock<Contents>, u64));

/// Adds the two classes to the module, and has PyYAML dump them as it does the plain ones.
pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let (py, yaml) = (module.py(), module.py().import("yaml.representer")?);
    for (name, class, plain) in [
        ("FrozenDict", DICT.create(py, c"loopledger.FrozenDict")?, py.get_type::<PyDict>()),
        ("FrozenList", LIST.create(py, c"loopledger.FrozenList")?, py.get_type::<PyList>()),
    ] {
        for representer in [yaml.getattr("SafeRepresenter")?, yaml.getattr("Representer")?] {
            let represent = representer.getattr("yaml_representers")?.get_item(&plain)?;
            representer.call_method1("add_representer", (&class, represent))?;
        }
        module.add(name, class)?;
    }
    Ok(())
}

/// `copy.deepcopy` of a read-only container, whose base class is `plain`.
#[pyfunction]
pub fn deep_copy(view: Obj, plain: &Bound<'_, PyType>, memo: Obj) -> PyResult<Obj> {
    let py = plain.py();
    match value_behind(&view).filter(|value| !value.measure().holds.any(Holds::MUTABLES)) {
        Some(value) => Builder::for_reader(py, Classes::standard(py)?.get()).owned(&value, Style::Plain),
        // It holds what its reader may have changed, such as a set.
        None => Ok(py.import("copy")?.call_method1("deepcopy", (plain.call1((view,))?, memo))?.into()),
    }
}

pub(super) fn new_dict(py: Python<'_>, contents: Contents, lender: u64) -> PyResult<Obj> {
    let dict = DICT.instance(py, (contents, lender))?;
    let view = Obj::from(dict.clone());
    for (Contents { value, children }, _) in DICT.extra(&view).iter() {
        for ((key, _), child) in value.entries().iter().zip(children) {
            if let Value::Text(key) = key {
                dict.set_item(key, child)?;
            }
        }
    }
    Ok(hidden(view))
}

pub(super) fn new_list(py: Python<'_>, contents: Contents, lender: u64) -> PyResult<Obj> {
    let list = LIST.instance(py, (Lock::new(contents), lender))?;
    let view = Obj::from(list.clone());
    if let Some((contents, _)) = LIST.extra(&view) {
        contents.lock(py)?.children.iter().try_for_each(|child| list.append(child))?;
    }
    Ok(hidden(view))
}

/// Hides a view from the collector. Only code that gets past the guard can put one in a cycle.
fn hidden(view: Obj) -> Obj {
    view.hide_from_collector();
    view
}

/// Makes a list the view of a longer value, which starts with the same items.
#[inline(always)]
pub(super) fn extend_list(view: &Obj, value: PyValue, more: &[Obj]) -> PyResult<()> {
    let (Some((contents, _)), list) = (LIST.extra(view), view.bind(view.py()).cast::<PyList>()?) else {
        return Ok(());
    };
    let mut contents = contents.lock(view.py())?;
    contents.value = value;
    for child in more {
        list.append(child)?;
        contents.children.push(child.clone());
    }
    Ok(())
}

/// Gives `read` a view's contents and its lender's id. Returns `None` if the object is no view.
#[inline(always)]
pub(super) fn with_contents<T>(object: &Obj, read: impl FnOnce(&Contents, u64) -> T) -> Option<T> {
    if let Some((contents, lender)) = DICT.extra(object) {
        return Some(read(contents, *lender));
    }
    let (contents, lender) = LIST.extra(object)?;
    Some(read(&*contents.lock(object.py()).ok()?, *lender))
}

pub(super) fn value_behind(object: &Obj) -> Option<PyValue> {
    with_contents(object, |contents, _| contents.value.clone())
}

pub(super) fn children(view: &Obj) -> Children {
    with_contents(view, |contents, _| contents.children.clone()).unwrap_or_default()
}

/// The id of the lender that watches a view or an array, or 0.
pub(super) fn lender_of(object: &Obj) -> u64 {
    with_contents(object, |_, lender| lender)
        .or_else(|| Some(memory_beneath(object)?.get().lender))
        .unwrap_or(0)
}

/// Returns the memory of ours that an array lies on, if the object is such an array.
pub(super) fn memory_beneath(object: &Obj) -> Option<Bound<'_, ArrayMemory>> {
    let py = object.py();
    let is_array = super::build::ndarray_if_used(py)
        .is_some_and(|class| class.as_ptr() as usize == object.class_address());
    is_array.then(|| object.bind(py).getattr(intern!(py, "base")).ok()?.cast_into_exact().ok())?
}

/// Whether the array shows all of the memory, with the shape and the element that it was made with.
pub(super) fn is_whole_of(array: &Obj, memory: &ArrayMemory) -> bool {
    let Value::Noted(noted) = memory.value.get(array.py()) else { return false };
    let Some(expected) = noted.array() else { return false };
    let is_same = with_buffer(array, |buffer| {
        element_of(buffer.format, buffer.item_size) == Some(expected.element)
            && buffer.shape.iter().map(|&length| length as usize).eq(expected.shape.iter().copied())
            && buffer
                .bytes
                .is_some_and(|bytes| bytes.is_empty() || bytes.as_ptr() as usize == memory.start(array.py()))
    });
    is_same == Some(true)
}

/// How much of what was handed out to look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only the container itself.
    Top,
    /// All but what the lender with this id watches.
    Unlent(u64),
    All,
}

/// Whether a view or an array still holds what it was made with. Any other object counts as intact.
#[inline(always)]
pub fn is_intact(object: &Obj, depth: Depth) -> bool {
    object.is_text() || object.is_int() || is_container_intact(object, depth)
}

fn is_container_intact(object: &Obj, depth: Depth) -> bool {
    let is_skipped = |lender| lender != 0 && depth == Depth::Unlent(lender);
    // A list's lock is held meanwhile. Nothing beneath it can be that list, and no Python code runs.
    let of_container = with_contents(object, |Contents { value, children }, lender| {
        let measure = value.measure();
        let is_flat = depth == Depth::Top || (measure.depth <= 1 && !measure.holds.any(Holds::BINARY));
        is_skipped(lender)
            || (has_children(object, value, children)
                && (is_flat || children.iter().all(|child| is_intact(child, depth))))
    });
    of_container.unwrap_or_else(|| {
        memory_beneath(object).is_none_or(|memory| {
            let memory = memory.get();
            let is_unchanged = |value: &PyValue| match value {
                Value::Noted(noted) => {
                    noted.array().is_some_and(|array| memory.equals(object.py(), &array.bytes))
                }
                _ => false,
            };
            is_skipped(memory.lender)
                || (is_whole_of(object, memory) && is_unchanged(memory.value.get(object.py())))
        })
    })
}

fn has_children(view: &Obj, value: &PyValue, children: &[Obj]) -> bool {
    let Value::Map(map) = value.form() else { return view.has_items(children) };
    view.with_entries(|len, entries| {
        let is_kept = |(((name, _), kept), (key, child)): ((&Entry<Obj>, &Obj), (Obj, Obj))| {
            matches!(name, Value::Text(name) if name.is(&key)) && kept.is(&child)
        };
        len == children.len() && map.entries().iter().zip(children).zip(entries).all(is_kept)
    })
}
