//! Keeps instances of classes. Arrays, dataclasses and models are read here; Python takes the rest apart.

use loopledger_core::value::{Array, Digester, Element, Kind, MAX_BYTES, Map, Value};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyDict, PyList};
use smallvec::SmallVec;

use super::classes::{ClassPlan, Layout};
use super::freeze::{Freezer, Frozen, access_of, too_deep, too_large, within_limits};
use super::{ALTERED, Kept, PyValue, Refusal, views};
use crate::raw::{Exact, Obj, with_buffer};

/// The element of a buffer with this format, if it is a plain number in this machine's order.
pub(super) fn element_of(format: &[u8], size: usize) -> Option<Element> {
    let by_size = |elements: [Element; 4]| elements.into_iter().find(|element| element.size() == size);
    match format {
        _ if cfg!(target_endian = "big") => None,
        b"?" => Some(Element::Bool),
        b"b" | b"h" | b"i" | b"l" | b"q" => {
            by_size([Element::Int8, Element::Int16, Element::Int32, Element::Int64])
        }
        b"B" | b"H" | b"I" | b"L" | b"Q" => {
            by_size([Element::UInt8, Element::UInt16, Element::UInt32, Element::UInt64])
        }
        b"e" => Some(Element::Float16),
        b"f" => Some(Element::Float32),
        b"d" => Some(Element::Float64),
        _ => None,
    }
}

impl Freezer<'_, '_> {
    pub(super) fn instance(&mut self, object: &Obj, room: u16) -> Frozen {
        let plan = self.checked(self.classes.plan_of_instance(object))?;
        let plan = plan.get(self.py);
        let value = match plan.layout {
            Layout::Array => self.array(object)?,
            Layout::Table => {
                self.checked(self.lender.map(|lender| lender.table_behind(object)).transpose())?.flatten()
            }
            Layout::Dataclass | Layout::Model => Some(self.with_fields(object, plan, room)?),
            Layout::Other => None,
        };
        within_limits(value.map_or_else(|| self.taken_apart(object, plan, room), Ok)?, room)
    }

    #[inline(always)]
    fn checked<T>(&self, outcome: PyResult<T>) -> Result<T, Box<Refusal>> {
        outcome.map_err(|error| Refusal::from_error(self.py, error))
    }

    fn taken_apart(&mut self, object: &Obj, plan: &ClassPlan, room: u16) -> Frozen {
        self.conversions += usize::from(!plan.is_dumped_alike);
        let parts = plan.take_apart.call(self.py, std::slice::from_ref(object));
        let (kind, note, form): (PyBackedStr, Obj, Obj) =
            self.checked(parts.and_then(|parts| parts.bind(self.py).extract()))?;
        // A form that is an instance too counts as nesting, so that no conversion goes on for ever.
        let cost = u16::from(matches!(form.exact(), Exact::Other | Exact::Tuple));
        let form = self.value(&form, room.checked_sub(cost).ok_or_else(too_deep)?)?;
        let note = self.value(&note, room.saturating_sub(1))?;
        let kind = kind.parse().unwrap_or(Kind::Object);
        Ok(Value::noted(kind, note, if kind == Kind::Set { in_order(form) } else { form }))
    }

    /// Keeps an array of plain numbers. `None` leaves any other to Python.
    fn array(&mut self, array: &Obj) -> Result<Option<PyValue>, Box<Refusal>> {
        // A buffer does not show the metadata of its dtype.
        let dtype = self.checked(array.bind(self.py).getattr(intern!(self.py, "dtype")))?;
        if !self.checked(dtype.getattr(intern!(self.py, "metadata")))?.is_none() {
            return Ok(None);
        }
        if let Some(memory) =
            views::memory_beneath(array).filter(|memory| views::is_whole_of(array, memory.get()))
        {
            let is_watched = self.lender.is_some_and(|lender| lender.watches(memory.get().lender));
            if !is_watched && !views::is_intact(array, views::Depth::All) {
                return Err(Refusal::new(ALTERED));
            }
            return Ok(Some(memory.get().value.get(self.py).clone()));
        }
        let read = with_buffer(array, |buffer| {
            let shape: SmallVec<[usize; 4]> = buffer.shape.iter().map(|&length| length as usize).collect();
            let element = element_of(buffer.format, buffer.item_size)?;
            // A broadcast array may stand for far more than it holds.
            let size = shape.iter().fold(element.size(), |size, &length| size.saturating_mul(length.max(1)));
            let copy = || buffer.bytes.map(|bytes| Obj::from(PyBytes::new(self.py, bytes)));
            Some((element, shape, (size as u64 <= MAX_BYTES).then(copy)))
        });
        let Some((element, shape, bytes)) = read.flatten() else { return Ok(None) };
        let in_order = || array.call_method(intern!(self.py, "tobytes"), &[]);
        let bytes = self.checked(bytes.ok_or_else(too_large)?.map_or_else(in_order, Ok))?;
        Ok(Some(Array::value(element, &shape, bytes)))
    }

    /// Keeps a dataclass or a model. Its note is its class's name, or that and a mapping of details.
    fn with_fields(&mut self, object: &Obj, plan: &ClassPlan, room: u16) -> Frozen {
        let (py, conversions) = (self.py, self.conversions);
        let (mut entries, room_inside) =
            (SmallVec::<[_; 8]>::new(), room.checked_sub(1).ok_or_else(too_deep)?);
        let attributes = plan.attribute_count.map(|_| object.bind(py).getattr(intern!(py, "__dict__")));
        let attributes =
            self.checked(attributes.map(|found| Ok(found?.cast_into::<PyDict>()?)).transpose())?;
        let is_model = plan.layout == Layout::Model;
        // The fields whose forms may not be those that the model gives them, and those that only it can write.
        let (mut unlike, mut unknown) = (Vec::new(), Vec::new());
        for name in &plan.fields {
            let (key, conversions) = (Value::Text(name.clone()), self.conversions);
            let field = match attributes.as_ref().filter(|_| is_model) {
                Some(attributes) => self.checked(attributes.get_item(name))?,
                None => self.checked(
                    object.bind(py).getattr_opt(&*self.checked(name.bind(py).cast().map_err(PyErr::from))?),
                )?,
            };
            match field.map(|field| {
                self.value(&field.into(), room_inside).map_err(|refusal| refusal.inside(access_of(&key)))
            }) {
                Some(Ok(value)) => entries.push((key, value)),
                Some(Err(refusal)) if is_model && refusal.is_of_unknown_type => unknown.push(refusal),
                Some(Err(refusal)) => return Err(refusal),
                None => {}
            }
            unlike.extend((is_model && self.conversions != conversions).then(|| name.clone()));
        }
        let mut form = Map::of(entries.into_iter());

        let is_regular =
            plan.is_regular && attributes.map(|attributes| attributes.len()) == plan.attribute_count;
        let mut details = Vec::new();
        if is_model {
            let unset = self.checked(unset_fields(object, plan))?;
            let key = || Value::Text(intern!(py, "unset").clone().into());
            details.extend((!unset.is_empty()).then(|| (key(), Value::list(unset))));
        }
        if !is_regular {
            let found = self.checked(plan.details.call(py, std::slice::from_ref(object)))?;
            details.extend_from_slice(self.value(&found, room_inside)?.entries());
        }
        if is_model && (plan.always_dumps || !unlike.is_empty() || !unknown.is_empty()) {
            let dumped = self.dumped(object, plan, form, &unlike);
            // Of several, only the model can tell which it could not write.
            let only = unknown.pop().filter(|_| unknown.is_empty());
            let (own_form, more) = self
                .checked(dumped)
                .map_err(|refusal| only.filter(|_| refusal.interruption.is_none()).unwrap_or(refusal))?;
            form = self.value(&own_form, room)?;
            details.extend_from_slice(self.value(&more, room)?.entries());
            // A model around this one would give it the same form.
            self.conversions = conversions;
        }
        let name = Value::Text(plan.name.clone());
        let note = if details.is_empty() { name } else { Value::list(vec![name, Value::map(details)]) };
        Ok(Value::noted(Kind::Object, note, form))
    }

    /// A model's own JSON form, and the details that this needs.
    fn dumped(&self, model: &Obj, plan: &ClassPlan, fields: PyValue, unlike: &[Obj]) -> PyResult<(Obj, Obj)> {
        let (fields, unlike) = (Bound::new(self.py, Kept::plain_new(fields))?, PyList::new(self.py, unlike)?);
        plan.dump.call(self.py, &[model.clone(), fields.into(), unlike.into()])?.bind(self.py).extract()
    }
}

/// Puts a set's members in an order that is the same in every process. Python has sorted those that it can:
/// numbers, which come first, and sets of only texts or only bytes. The rest are sorted here, by their digests,
/// because a digest taken in Python would walk a member again at each level of nested sets.
fn in_order(members: PyValue) -> PyValue {
    let Value::List(list) = &members else { return members };
    let is_number = |member: &PyValue| match member {
        Value::Float(number) => !number.get().is_nan(),
        other => matches!(other, Value::Int(_) | Value::Big(_)),
    };
    let all = |is_of_kind: fn(&PyValue) -> bool| list.items().iter().all(is_of_kind);
    if all(is_number)
        || all(|each| matches!(each, Value::Text(_)))
        || all(|each| matches!(each, Value::Bytes(_)))
    {
        return members;
    }
    let (mut sorted, mut digester) = (list.items().to_vec(), Digester::default());
    sorted.sort_by_cached_key(|member| (!is_number(member)).then(|| digester.of(member).0));
    Value::list(sorted)
}

fn unset_fields(model: &Obj, plan: &ClassPlan) -> PyResult<Vec<PyValue>> {
    let py = model.py();
    let (set, mut unset) = (model.bind(py).getattr(intern!(py, "__pydantic_fields_set__"))?, Vec::new());
    if !plan.is_regular || set.len()? != plan.fields.len() {
        for name in &plan.fields {
            unset.extend((!set.contains(name)?).then(|| Value::Text(name.clone())));
        }
    }
    Ok(unset)
}
