//! From a value to Python objects. This runs Python code.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use loopledger_core::json::{Dialect, Printer};
use loopledger_core::tape::{Shelf, decode};
use loopledger_core::value::{Holds, Kind, Noted, Value, View};
use pyo3::exceptions::PyImportError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyDict, PyFloat, PyInt, PyList, PySet, PyString, PyTuple};

use super::classes::{ClassPlan, Layout};
use super::views::{self, Children, Contents};
use super::{Classes, Freezer, Lending, PyValue, none, text};
use crate::hooks::{self, LoopledgerError};
use crate::raw::{ArrayMemory, Obj};

static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// `None` until an array has been handed out.
pub(super) fn ndarray_if_used(py: Python<'_>) -> Option<&Py<PyAny>> {
    NDARRAY.get(py)
}

/// How a value that its reader is to own is built.
#[derive(Clone, Copy)]
pub enum Style<'a> {
    /// Objects as their JSON forms.
    Plain,
    /// The same, but an array of what are no plain numbers can't be written to.
    ReadOnly,
    /// As `Plain`, with arrays as lists.
    Lists,
    /// Nothing but JSON data: also NaN and infinity as `None`, and bytes as base64.
    Strict,
    /// Objects as instances of the classes that this mapping gives for their names.
    Exact(&'a Obj),
}

pub struct Builder<'a, 'py> {
    pub py: Python<'py>,
    pub classes: &'a Classes,
    /// `None` for a reader outside any run. It shares nothing, and gets the form of what can't be rebuilt.
    pub lending: Option<Lending<'a>>,
}

impl<'a, 'py> Builder<'a, 'py> {
    pub fn for_reader(py: Python<'py>, classes: &'a Classes) -> Self {
        Builder { py, classes, lending: None }
    }

    /// As paths and parameters without annotations see it.
    #[inline(always)]
    pub fn read_only(&self, value: &PyValue) -> PyResult<Obj> {
        self.view(value, false)
    }

    /// `is_shared` says that the container around it is lent to more than one call.
    #[inline(always)]
    fn view(&self, value: &PyValue, is_shared: bool) -> PyResult<Obj> {
        scalar(self.py, value).map_or_else(|| self.other_view(value, is_shared), Ok)
    }

    #[inline(never)]
    fn other_view(&self, value: &PyValue, is_shared: bool) -> PyResult<Obj> {
        let has_mutables = value.measure().holds.any(Holds::MUTABLES);
        if let (Value::History(_), Some(lending), false) = (value, self.lending, has_mutables) {
            return lending.view(value, self);
        }
        let shown = beneath_objects(value);
        match (shown, self.lending) {
            (Value::Noted(noted), Some(lending)) if noted.kind == Kind::Table => {
                return lending.table(shown, noted, self);
            }
            (Value::Noted(noted), _) if noted.kind == Kind::Array => {}
            (Value::List(_) | Value::History(..), _) => {}
            (Value::Map(map), _)
                if !has_mutables || map.entries().iter().all(|(key, _)| matches!(key, Value::Text(_))) => {}
            (Value::Noted(noted), _) => return self.noted(noted, Style::ReadOnly),
            _ => return self.owned(shown, Style::Plain),
        }
        let is_shared = is_shared || self.lending.is_some_and(|lending| lending.is_worth_sharing(value));
        match self.lending.filter(|_| is_shared && !has_mutables) {
            Some(lending) => lending.view(value, self),
            None => self.new_view(value, is_shared, 0),
        }
    }

    pub(super) fn new_view(&self, value: &PyValue, is_shared: bool, lender: u64) -> PyResult<Obj> {
        match value.form() {
            Value::Noted(noted) => self.or_form(noted, || {
                let array = noted.array().ok_or_else(broken_array)?;
                self.array(
                    noted,
                    Bound::new(self.py, ArrayMemory::new(&array.bytes, value.form().clone(), lender))?.into(),
                )
            }),
            Value::Map(map) => {
                let children = self.views(map.entries().iter().map(|(_, value)| value), is_shared)?;
                views::new_dict(self.py, Contents { value: value.clone(), children }, lender)
            }
            _ => views::new_list(
                self.py,
                Contents { value: value.clone(), children: self.items_from(value, 0, is_shared)? },
                lender,
            ),
        }
    }

    pub(super) fn items_from(&self, list: &PyValue, start: usize, is_shared: bool) -> PyResult<Children> {
        let View::List(items) = list.view() else { return Ok(Children::new()) };
        self.views(items.starting_at(start), is_shared)
    }

    #[inline(always)]
    fn views<'v>(&self, values: impl Iterator<Item = &'v PyValue>, is_shared: bool) -> PyResult<Children> {
        let mut children = Children::with_capacity(values.size_hint().1.unwrap_or(0));
        for value in values {
            children.push(self.view(value, is_shared)?);
        }
        Ok(children)
    }

    fn array(&self, noted: &Noted<Obj>, memory: Obj) -> PyResult<Obj> {
        let (py, View::List(note)) = (self.py, noted.note.view()) else { return Err(broken_array()) };
        let shape: Children =
            note.starting_at(1).map(|length| PyInt::new(py, length.as_int().unwrap_or(0)).into()).collect();
        let element = super::text_of(py, note.get(0).ok_or_else(broken_array)?);
        let class = Obj::from(NDARRAY.import(py, "numpy", "ndarray")?.clone());
        class.call(py, &[PyTuple::new(py, &shape)?.into(), element, memory])
    }

    /// As objects that the reader may change.
    pub fn owned(&self, value: &PyValue, style: Style<'_>) -> PyResult<Obj> {
        let py = self.py;
        Ok(match (value, style) {
            (Value::Null, _) => none(py),
            (Value::Bool(flag), _) => super::flag(py, flag.get()),
            (Value::Int(number), _) => PyInt::new(py, *number).into(),
            (Value::Big(number), _) => (&**number).into_pyobject(py)?.into(),
            (Value::Float(number), Style::Strict) if !number.get().is_finite() => none(py),
            (Value::Float(number), _) => PyFloat::new(py, number.get()).into(),
            (Value::Bytes(bytes), Style::Strict) => text(py, &BASE64_STANDARD.encode(bytes.contents())),
            (Value::Text(leaf) | Value::Bytes(leaf), _) => leaf.clone(),
            (Value::List(_) | Value::History(..), _) => {
                let (View::List(items), list) = (value.view(), PyList::empty(py)) else {
                    return Ok(none(py));
                };
                items.iter().try_for_each(|item| list.append(&self.owned(item, style)?))?;
                list.into()
            }
            (Value::Map(map), _) => {
                let dict = PyDict::new(py);
                map.entries().iter().try_for_each(|(key, value)| {
                    dict.set_item(&self.key(key, style)?, &self.owned(value, style)?)
                })?;
                dict.into()
            }
            (Value::Noted(noted), _) => return self.noted(noted, style),
        })
    }

    #[inline]
    fn key(&self, key: &PyValue, style: Style<'_>) -> PyResult<Obj> {
        let as_text = || match key.form() {
            Value::Text(text) => Ok(text.clone()),
            _ => {
                let shelf = Shelf::new(|_| None);
                let mut printer = Printer::new(Dialect::Strict, &shelf);
                printer.whole(key);
                Ok(Obj::from_utf8(
                    self.py,
                    printer
                        .out
                        .strip_prefix(b"\"")
                        .and_then(|rest| rest.strip_suffix(b"\""))
                        .unwrap_or(&printer.out),
                ))
            }
        };
        match (key, style) {
            (Value::Text(_), _) | (_, Style::Strict) => as_text(),
            (_, Style::Exact(_)) => self.owned(key, style),
            _ => self
                .exactly(key)
                .or_else(|error| if self.may_give_form(&error) { as_text() } else { Err(error) }),
        }
    }

    fn exactly(&self, value: &PyValue) -> PyResult<Obj> {
        self.owned(value, Style::Exact(&hooks::loaded_classes(self.py, &[])?))
    }

    fn noted(&self, noted: &Noted<Obj>, style: Style<'_>) -> PyResult<Obj> {
        let py = self.py;
        match (noted.kind, style) {
            (Kind::Object, Style::Exact(finder)) => self.instance(noted, finder),
            (Kind::Array, Style::Strict | Style::Lists) => {
                self.owned(&noted.array().ok_or_else(broken_array)?.to_lists(), style)
            }
            (Kind::Table, Style::Strict) => self.owned(&self.rows(noted)?, style),
            (Kind::Object, _) | (_, Style::Strict) => self.owned(&noted.form, style),
            (Kind::Array, _) => self.or_form(noted, || {
                self.array(noted, PyByteArray::new(py, &noted.array().ok_or_else(broken_array)?.bytes).into())
            }),
            (Kind::Table, _) => self.open_table(noted)?.call_method(intern!(py, "own"), &[]),
            (Kind::Set | Kind::Encoded, _) => self.or_form(noted, || {
                let finder = if let Style::Exact(finder) = style {
                    finder.clone()
                } else {
                    hooks::loaded_classes(py, &[])?
                };
                let parts = [
                    self.owned(&noted.note, Style::Exact(&finder))?,
                    self.owned(&noted.form, Style::Exact(&finder))?,
                ];
                match (noted.kind, parts) {
                    (Kind::Set, [name, members]) => hooks::rebuild_set(py, &[name, members, finder]),
                    (_, [note, form]) => {
                        let purpose = match style {
                            Style::ReadOnly => "read_only",
                            Style::Lists => "lists",
                            _ => "own",
                        };
                        hooks::decode(py, &[note, form, self.classes.codecs(py).clone(), text(py, purpose)])
                    }
                }
            }),
        }
    }

    /// A reader of a store may lack the classes, the codecs or the libraries of the run.
    fn may_give_form(&self, error: &PyErr) -> bool {
        self.lending.is_none()
            && (error.is_instance_of::<hooks::NotLoaded>(self.py)
                || error.is_instance_of::<PyImportError>(self.py))
    }

    fn or_form(&self, noted: &Noted<Obj>, rebuild: impl FnOnce() -> PyResult<Obj>) -> PyResult<Obj> {
        rebuild().or_else(|error| match noted.array() {
            _ if !self.may_give_form(&error) => Err(error),
            Some(array) => self.owned(&array.to_lists(), Style::Plain),
            None => self.owned(&noted.form, Style::Plain),
        })
    }

    pub(super) fn open_table(&self, noted: &Noted<Obj>) -> PyResult<Obj> {
        hooks::open_table(self.py, &[self.exactly(&noted.note)?])
    }

    fn rows(&self, table: &Noted<Obj>) -> PyResult<PyValue> {
        Freezer::document(self.py, &self.open_table(table)?.call_method(intern!(self.py, "rows"), &[])?)
    }

    /// The class of an object, from a mapping of names to classes.
    pub(super) fn class_of(&self, noted: &Noted<Obj>, finder: &Obj) -> PyResult<Obj> {
        Ok(finder.bind(self.py).get_item(class_name(self.py, noted))?.into())
    }

    fn instance(&self, noted: &Noted<Obj>, finder: &Obj) -> PyResult<Obj> {
        let (py, style) = (self.py, Style::Exact(finder));
        if let (Value::Text(name), Value::List(_)) = (&noted.note, &noted.form)
            && *name.contents() == *b"tuple"
        {
            return Ok(self.owned(&noted.form, style)?.bind(py).cast::<PyList>()?.to_tuple().into());
        }
        self.instance_of(self.class_of(noted, finder)?, noted, finder)
    }

    pub(super) fn instance_of(&self, class: Obj, noted: &Noted<Obj>, finder: &Obj) -> PyResult<Obj> {
        let (py, style) = (self.py, Style::Exact(finder));
        let details = noted.note.item(1).unwrap_or(Value::Null);
        let unset = match details.entries() {
            [] => Some(&[][..]),
            [(key, Value::List(names))] if *key.as_text() == *b"unset" => Some(names.items()),
            _ => None,
        };
        if let (Some(unset), Value::Map(form)) = (unset, &noted.form) {
            let plan = self.classes.plan(&class)?;
            let (plan, names) = (plan.get(py), form.entries().iter().map(|(key, _)| key.as_text()));
            if plan.is_regular && names.eq(plan.fields.iter().map(Obj::contents)) {
                return self.regular_instance(
                    plan,
                    form.entries().iter().map(|(_, value)| self.owned(value, style)),
                    unset,
                );
            }
        }
        // A model's own JSON form is of no use where the details have its fields.
        let has_fields = details.get(&Value::key(b"fields")).is_some();
        let form = if has_fields { none(py) } else { self.owned(&noted.form, style)? };
        hooks::rebuild(py, &[class, self.owned(&details, style)?, form])
    }

    /// Without its constructor, its validators or its `__post_init__`.
    fn regular_instance(
        &self,
        plan: &ClassPlan,
        fields: impl Iterator<Item = PyResult<Obj>>,
        unset: &[PyValue],
    ) -> PyResult<Obj> {
        static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = self.py;
        let new = NEW.get_or_try_init(py, || py.get_type::<PyAny>().getattr("__new__").map(Bound::unbind))?;
        let instance = Obj::from(new.bind(py).clone()).call(py, std::slice::from_ref(&plan.kind))?;
        let mut fields = plan.fields.iter().zip(fields);
        if plan.layout == Layout::Dataclass {
            return fields
                .try_for_each(|(name, value)| instance.set_attribute(name, &value?))
                .map(|()| instance);
        }
        let (attributes, nothing) = (PyDict::new(py), none(py));
        fields.try_for_each(|(name, value)| attributes.set_item(name, &value?))?;
        let set =
            |name: &Bound<'_, PyString>, value: &Obj| instance.set_attribute(&name.clone().into(), value);
        set(intern!(py, "__dict__"), &attributes.into())?;
        let given = PySet::new(py, &plan.fields)?;
        unset.iter().try_for_each(|name| given.discard(super::text_of(py, name)).map(drop))?;
        set(intern!(py, "__pydantic_fields_set__"), &given.into())?;
        set(intern!(py, "__pydantic_extra__"), &nothing)?;
        set(intern!(py, "__pydantic_private__"), &nothing)?;
        Ok(instance)
    }
}

/// The commonest values. Building one runs no Python code, so it may be done under a lock.
#[inline(always)]
pub fn scalar(py: Python<'_>, value: &PyValue) -> Option<Obj> {
    match value {
        Value::Int(number) => Some(PyInt::new(py, *number).into()),
        Value::Text(leaf) => Some(leaf.clone()),
        Value::Float(number) => Some(PyFloat::new(py, number.get()).into()),
        Value::Bool(flag) => Some(super::flag(py, flag.get())),
        Value::Null => Some(none(py)),
        _ => None,
    }
}

pub(super) fn class_name(py: Python<'_>, noted: &Noted<Obj>) -> Obj {
    let name = if let Value::List(note) = &noted.note { note.items().first() } else { Some(&noted.note) };
    name.map_or_else(|| none(py), |name| super::text_of(py, name))
}

#[inline]
pub(super) fn beneath_objects(mut value: &PyValue) -> &PyValue {
    while let Value::Noted(noted) = value
        && noted.kind == Kind::Object
    {
        value = &noted.form;
    }
    value
}

fn broken_array() -> PyErr {
    LoopledgerError::new_err(("the saved run is damaged: an array's bytes don't fit its shape",))
}

/// Strict JSON, with the tables that its printer left out. No lock may be held.
pub fn splice_tables(
    py: Python<'_>,
    json: Vec<u8>,
    tables: Vec<(usize, Vec<u8>)>,
    shelf: &Shelf<Obj>,
) -> PyResult<Obj> {
    if tables.is_empty() {
        return Ok(Obj::from_utf8(py, &json));
    }
    let (builder, mut printer, mut copied) =
        (Builder::for_reader(py, Classes::standard(py)?.get()), Printer::new(Dialect::Strict, shelf), 0);
    for (place, tape) in tables {
        printer.out.extend_from_slice(&json[std::mem::replace(&mut copied, place)..place]);
        let Value::Noted(table) = decode(&tape, shelf) else { continue };
        // Through Python, since a table's cells may be tables too.
        printer.whole(&Freezer::document(py, &builder.noted(&table, Style::Strict)?)?);
    }
    printer.out.extend_from_slice(&json[copied..]);
    Ok(Obj::from_utf8(py, &printer.out))
}
