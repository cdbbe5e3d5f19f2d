//! Any Python object into a value, in one walk that copies no text and no bytes. This runs Python code.

use loopledger_core::MAX_NESTING;
use loopledger_core::value::{Entry, Holds, Kind, List, MAX_BYTES, MAX_DEPTH, Map, Value, View, merged};
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::views::{self, Depth};
use super::{ALTERED, Classes, Kept, Lender, PyValue, Refusal};
use crate::raw::{Exact, Obj};

/// Past this many containers, those that occur more than once are walked only once. Otherwise a few
/// lists that each hold the next one twice would take for ever to refuse.
const CONTAINERS_BEFORE_MEMO: usize = 50_000;

/// Deeper than this, a container that holds itself is refused at once, before it has been copied at every depth.
const DEPTH_BEFORE_MEMO: u16 = 10;

pub type Frozen = Result<PyValue, Box<Refusal>>;

pub struct Freezer<'a, 'py> {
    pub(super) py: Python<'py>,
    pub(super) classes: &'a Classes,
    /// What it watches is taken as it was lent, with no look inside.
    pub(super) lender: Option<&'a Lender>,
    /// How many objects Python has taken apart.
    pub(super) conversions: usize,
    containers: usize,
    /// How often other code has had the chance to change the containers that are open.
    openings: usize,
    seen: Option<Box<Seen>>,
}

/// What only a large or deep value needs, by address.
#[derive(Default)]
struct Seen {
    /// The original, which keeps the address in use, and its value.
    finished: FxHashMap<usize, (Obj, PyValue)>,
    open: FxHashSet<usize>,
}

pub(super) fn too_deep() -> Box<Refusal> {
    Refusal::new(format!("contains itself, or nests more than {MAX_NESTING} deep"))
}

pub(super) fn too_large() -> Box<Refusal> {
    Refusal::new("is larger than 1 GB. Save it in a file, and pass on the file's name")
}

#[cold]
fn was_changed() -> Box<Refusal> {
    Refusal::new("was changed while it was being read. Return a copy, if other code goes on changing it")
}

#[inline(always)]
pub(super) fn within_limits(value: PyValue, room: u16) -> Frozen {
    match value.measure() {
        measure if measure.depth > room => Err(too_deep()),
        measure if measure.size > MAX_BYTES => Err(too_large()),
        _ => Ok(value),
    }
}

impl<'a, 'py> Freezer<'a, 'py> {
    #[inline(always)]
    pub fn new(py: Python<'py>, classes: &'a Classes, lender: Option<&'a Lender>) -> Self {
        Freezer { py, classes, lender, conversions: 0, containers: 0, openings: 0, seen: None }
    }

    pub fn freeze(&mut self, object: &Obj) -> Frozen {
        self.value(object, MAX_DEPTH)
    }

    /// A structure of our own that holds values, and so may be a little deeper than one.
    pub fn document(py: Python<'_>, document: &Obj) -> PyResult<PyValue> {
        Freezer::document_with(py, document, Classes::standard(py)?.get())
    }

    pub fn document_with(py: Python<'_>, document: &Obj, classes: &Classes) -> PyResult<PyValue> {
        let frozen = Freezer::new(py, classes, None).value(document, MAX_DEPTH + 7);
        frozen.map_err(|refusal| refusal.into_error("the value"))
    }

    /// What an executor returned, as a record's outputs.
    #[inline(always)]
    pub fn outputs(&mut self, returned: &Obj, is_wanted_as_it_is: impl FnOnce() -> bool) -> Frozen {
        let value =
            if returned.is_plain_dict() { self.dict(returned, MAX_DEPTH)? } else { self.freeze(returned)? };
        match value {
            Value::Map(_) if !value.measure().holds.any(Holds::MUTABLES) => Ok(value),
            _ if is_wanted_as_it_is() => Ok(value),
            _ => self.any_outputs(value),
        }
    }

    #[inline(never)]
    fn any_outputs(&mut self, value: PyValue) -> Frozen {
        with_names(value).or_else(|other| {
            let entry = (Value::Text(intern!(self.py, "result").clone().into()), other);
            within_limits(Map::of([entry].into_iter()), MAX_DEPTH + 1)
        })
    }

    /// A run's input, an answer or a change of input. `None` is an empty mapping.
    pub fn mapping(&mut self, object: &Obj, whole: &str) -> PyResult<PyValue> {
        let mapping = self.freeze(object).and_then(|value| {
            with_names(value).map_err(|other| {
                let found =
                    if let View::Map(_) = other.view() { "one with other keys" } else { other.kind_name() };
                Refusal::new(format!("must be a mapping of names to values, not {found}"))
            })
        });
        mapping.map_err(|refusal| refusal.into_error(whole))
    }

    /// `room` is how many containers deep the value may be.
    #[inline(always)]
    pub(super) fn value(&mut self, object: &Obj, room: u16) -> Frozen {
        self.taken(object.clone(), room)
    }

    #[inline(always)]
    fn taken(&mut self, object: Obj, room: u16) -> Frozen {
        Ok(match object.exact() {
            Exact::Int(number) => Value::Int(number),
            Exact::Text => Value::Text(object),
            Exact::Float(number) => Value::float(number),
            Exact::Bool(flag) => Value::bool(flag),
            Exact::None => Value::Null,
            Exact::Bytes => Value::Bytes(object),
            exact => return self.compound(&object, exact, room),
        })
    }

    #[inline(never)]
    fn compound(&mut self, object: &Obj, exact: Exact, room: u16) -> Frozen {
        self.containers += 1;
        // Without the GIL, the wait for one container's lock lets go of those around it.
        self.openings += usize::from(cfg!(Py_GIL_DISABLED) || matches!(exact, Exact::Other | Exact::BigInt));
        let is_usual = self.containers < CONTAINERS_BEFORE_MEMO && room > MAX_DEPTH - DEPTH_BEFORE_MEMO;
        if is_usual || object.references() <= 2 {
            self.walk(object, exact, room)
        } else {
            self.walk_once(object, exact, room)
        }
    }

    #[cold]
    fn walk_once(&mut self, object: &Obj, exact: Exact, room: u16) -> Frozen {
        let (address, seen) = (object.as_ptr() as usize, self.seen.get_or_insert_default());
        if let Some((_, value)) = seen.finished.get(&address) {
            self.conversions += usize::from(value.measure().holds.any(Holds::NOTES));
            return within_limits(value.clone(), room);
        }
        if !seen.open.insert(address) {
            return Err(too_deep());
        }
        let (value, seen) = (self.walk(object, exact, room), self.seen.get_or_insert_default());
        seen.open.remove(&address);
        value.inspect(|value| _ = seen.finished.insert(address, (object.clone(), value.clone())))
    }

    #[inline(always)]
    fn walk(&mut self, object: &Obj, exact: Exact, room: u16) -> Frozen {
        let bound = object.bind(self.py);
        match exact {
            Exact::Dict | Exact::List | Exact::Tuple if room == 0 => Err(too_deep()),
            Exact::Dict => self.dict(object, room),
            Exact::List => self.list(object, room),
            Exact::Tuple => {
                let items = self.list(object, room)?;
                Ok(Value::noted(Kind::Object, Value::Text(intern!(self.py, "tuple").clone().into()), items))
            }
            Exact::BigInt => {
                bound.extract().map(Value::integer).map_err(|error| Refusal::from_error(self.py, error))
            }
            _ => match (views::value_behind(object), bound.cast_exact::<Kept>()) {
                (Some(value), _) => self.view(object, value, room).map(Value::settled),
                (None, Ok(kept)) => within_limits(kept.get().value(self.py).clone().settled(), room),
                (None, Err(_)) => self.instance(object, room),
            },
        }
    }

    #[inline(always)]
    fn dict(&mut self, dict: &Obj, room: u16) -> Frozen {
        let openings = self.openings;
        let map = dict.with_entries(
            #[inline(always)]
            |len, mut entries| {
                Map::try_from_fn(
                    len,
                    #[inline(always)]
                    || -> Result<_, Box<Refusal>> {
                        let (key, value) = entries.next().ok_or_else(was_changed)?;
                        let key =
                            if key.is_text() { Value::Text(key) } else { self.other_key(&key, room - 1)? };
                        let value =
                            self.taken(value, room - 1).map_err(|refusal| refusal.inside(access_of(&key)))?;
                        Ok((key, value))
                    },
                )
            },
        );
        let map = map?;
        if self.openings != openings && !has_keys_of(dict, &map) {
            return Err(was_changed());
        }
        within_limits(map, room)
    }

    #[inline(never)]
    fn other_key(&mut self, key: &Obj, room: u16) -> Frozen {
        self.conversions += 1;
        self.value(key, room).map_err(|refusal| refusal.inside("[a key]".to_owned()))
    }

    /// Of a list or a tuple.
    #[inline(always)]
    fn list(&mut self, sequence: &Obj, room: u16) -> Frozen {
        let list = sequence.with_items(|len, mut items| {
            List::try_from_fn(
                len,
                #[inline(always)]
                |index| {
                    let item = items.next().ok_or_else(was_changed)?;
                    self.taken(item, room - 1).map_err(|refusal| refusal.inside(format!("[{index}]")))
                },
            )
        });
        within_limits(list?, room)
    }

    /// A read-only container that was handed out for `value`.
    fn view(&mut self, view: &Obj, value: PyValue, room: u16) -> Frozen {
        let trusted = self.lender.map_or(0, |lender| lender.id());
        let has_mutables = value.measure().holds.any(Holds::MUTABLES);
        if !views::is_intact(view, if has_mutables { Depth::Top } else { Depth::Unlent(trusted) }) {
            return Err(Refusal::new(ALTERED));
        }
        if room == 0 || !has_mutables {
            return within_limits(value, room);
        }
        // What could be changed in it may have been. All else keeps its notes.
        let mut children = views::children(view).into_iter();
        let mut again = |kept: &PyValue| match children.next() {
            Some(child) if kept.measure().depth > 0 || kept.measure().holds.any(Holds::MUTABLES) => {
                self.value(&child, room - 1)
            }
            _ => Ok(kept.clone()),
        };
        let form = match value.view() {
            View::List(items) => Value::list(items.iter().map(again).collect::<Result<_, _>>()?),
            _ => {
                let entry = |(key, kept): &Entry<Obj>| Ok((key.clone(), again(kept)?));
                Value::map(value.entries().iter().map(entry).collect::<Result<_, Box<Refusal>>>()?)
            }
        };
        within_limits(if form == *value.form() { value } else { form }, room)
    }
}

/// A dict that is changed during a walk may give a key twice, or not at all.
#[inline(never)]
fn has_keys_of(dict: &Obj, map: &PyValue) -> bool {
    let is_same = |((kept, _), (key, _)): (&Entry<Obj>, (Obj, Obj))| match (kept, key.exact()) {
        (Value::Text(kept), _) => kept.is(&key),
        (Value::Int(kept), Exact::Int(key)) => *kept == key,
        (_, exact) => !matches!(exact, Exact::Text | Exact::Int(_)),
    };
    dict.with_entries(|len, entries| {
        len == map.entries().len() && map.entries().iter().zip(entries).all(is_same)
    })
}

/// The value, if it is a mapping whose keys are text; a subclass of `str` is taken for its text.
fn with_names(value: PyValue) -> Result<PyValue, PyValue> {
    let is_object = !matches!(&value, Value::Noted(noted) if noted.kind != Kind::Object);
    let keys = || value.entries().iter().map(|(key, _)| key);
    match value.form() {
        Value::Null if is_object => Ok(Value::map(Vec::new())),
        Value::Map(_) if is_object && keys().all(|key| matches!(key, Value::Text(_))) => Ok(value),
        Value::Map(map) if is_object && keys().all(|key| matches!(key.form(), Value::Text(_))) => {
            let named: Vec<_> =
                map.entries().iter().map(|(key, value)| (key.form().clone(), value.clone())).collect();
            Ok(merged(&named))
        }
        _ => Err(value),
    }
}

#[cold]
pub(super) fn access_of(key: &PyValue) -> String {
    if let Value::Text(_) = key.form() { format!(".{}", key.to_lossy_string()) } else { format!("[{key:?}]") }
}
