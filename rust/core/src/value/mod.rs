//! Values: immutable trees that are cheap to clone, and that no executor can reach.
//!
//! Texts and bytes are the host's own immutable objects, so keeping one copies nothing.

mod array;
mod compare;
mod containers;
mod digest;
mod measure;
mod word;

use std::borrow::Cow;
use std::sync::{Mutex, MutexGuard, TryLockError};

pub use array::{Array, Element};
pub use compare::{equal, is_truthy, order, text_as_bool};
pub use containers::{Column, Entry, Items, List, Map, Prefix};
pub use digest::{Digest, Digester};
pub use measure::{Holds, MAX_BYTES, MAX_DEPTH, Measure};
use num_bigint::BigInt;
use triomphe::Arc;
pub use word::{Flag, Real};

pub trait Leaf: Clone + 'static {
    /// From UTF-8, in which lone surrogates are encoded like any other code point.
    fn text(utf8: &[u8]) -> Self;
    /// Text that will be used to look up entries.
    fn key(utf8: &[u8]) -> Self {
        Self::text(utf8)
    }
    fn binary(bytes: &[u8]) -> Self;
    /// The inverse of each of those.
    fn bytes(&self) -> Cow<'_, [u8]>;
    /// About as many as its bytes, and the same for equal leaves.
    fn size(&self) -> usize;
    /// The same only for the same leaf.
    fn address(&self) -> usize;
    /// Between two tries at a lock under which leaves are used. Their owner may need to know that a thread waits.
    fn stand_by(_tries: &mut u32) {
        std::thread::yield_now();
    }
}

pub(crate) fn lock<L: Leaf, T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let mut tries = 0;
    loop {
        match mutex.try_lock() {
            Ok(guard) => return guard,
            Err(TryLockError::Poisoned(poisoned)) => return poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => L::stand_by(&mut tries),
        }
    }
}

pub enum Value<L> {
    Null,
    Bool(Flag),
    Int(i64),
    Float(Real),
    Text(L),
    Bytes(L),
    /// An integer outside `i64`.
    Big(Arc<BigInt>),
    List(List<L>),
    Map(Map<L>),
    Noted(Arc<Noted<L>>),
    /// The first items of a column, as a list. No container holds one, so no column can come to hold itself.
    History(Arc<Prefix<L>>),
}

impl<L: Clone> Clone for Value<L> {
    #[inline(always)]
    fn clone(&self) -> Self {
        match self {
            Value::Int(number) => Value::Int(*number),
            Value::Text(text) => Value::Text(text.clone()),
            other => other.clone_any(),
        }
    }
}

impl<L: Clone> Value<L> {
    fn clone_any(&self) -> Self {
        match self {
            Value::Null => Value::Null,
            Value::Bool(flag) => Value::Bool(*flag),
            Value::Int(number) => Value::Int(*number),
            Value::Float(number) => Value::Float(*number),
            Value::Text(text) => Value::Text(text.clone()),
            Value::Bytes(bytes) => Value::Bytes(bytes.clone()),
            Value::Big(number) => Value::Big(number.clone()),
            Value::List(list) => Value::List(list.clone()),
            Value::Map(map) => Value::Map(map.clone()),
            Value::Noted(noted) => Value::Noted(noted.clone()),
            Value::History(prefix) => Value::History(prefix.clone()),
        }
    }
}

/// What a value is, beyond JSON. The numbers and names are part of the stored formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Kind {
    /// An instance of a class. It is handed out as its form, unless its class is asked for.
    Object = 0,
    /// The form is a list of its members.
    Set = 1,
    /// The note is the element type and the shape, and the form is the bytes.
    Array = 2,
    /// The note holds it all, and the form is its number of rows.
    Table = 3,
    /// It is always handed out as what the host makes of its note and form.
    Encoded = 4,
}

/// A value that paths and conditions see as its `form`, with the `note` that the host rebuilds it by.
pub struct Noted<L> {
    pub kind: Kind,
    pub note: Value<L>,
    pub form: Value<L>,
    pub measure: Measure,
    digest: digest::Cached,
}

/// A value as paths and conditions see it.
pub enum View<'a, L> {
    Null,
    Bool(bool),
    Int(i64),
    Big(&'a BigInt),
    Float(f64),
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    List(Items<'a, L>),
    Map(&'a [Entry<L>]),
    /// Of at least one dimension.
    Array(Array<'a>),
    /// With this many rows.
    Table(usize),
}

impl<L: Leaf> Value<L> {
    pub fn text(utf8: &[u8]) -> Self {
        Value::Text(L::text(utf8))
    }

    pub fn key(utf8: &[u8]) -> Self {
        Value::Text(L::key(utf8))
    }

    #[inline(always)]
    pub fn bool(flag: bool) -> Self {
        Value::Bool(flag.into())
    }

    #[inline(always)]
    pub fn float(number: f64) -> Self {
        Value::Float(number.into())
    }

    pub fn integer(number: BigInt) -> Self {
        i64::try_from(&number).map_or_else(|_| Value::Big(Arc::new(number)), Value::Int)
    }

    pub fn list(items: Vec<Self>) -> Self {
        List::of(items.into_iter().map(Value::settled))
    }

    /// The keys must differ.
    pub fn map(entries: Vec<Entry<L>>) -> Self {
        Map::of(entries.into_iter().map(|(key, value)| (key, value.settled())))
    }

    pub fn noted(kind: Kind, note: Self, form: Self) -> Self {
        let (note, form) = (note.settled(), form.settled());
        let measure = Measure::of_noted(kind, &note, &form);
        Value::Noted(Arc::new(Noted { kind, note, form, measure, digest: Default::default() }))
    }

    /// As a container may hold it.
    #[inline(always)]
    pub fn settled(self) -> Self {
        match &self {
            Value::History(prefix) => prefix.copy(),
            _ => self,
        }
    }

    /// What is beneath all notes that stand for their forms.
    #[inline(always)]
    pub fn form(&self) -> &Self {
        let mut value = self;
        while let Value::Noted(noted) = value
            && !matches!(noted.kind, Kind::Array | Kind::Table)
        {
            value = &noted.form;
        }
        value
    }

    #[inline]
    pub fn view(&self) -> View<'_, L> {
        match self.form() {
            Value::Null => View::Null,
            Value::Bool(value) => View::Bool(value.get()),
            Value::Int(value) => View::Int(*value),
            Value::Float(value) => View::Float(value.get()),
            Value::Text(text) => View::Text(text.bytes()),
            Value::Bytes(bytes) => View::Bytes(bytes.bytes()),
            Value::Big(value) => View::Big(value),
            Value::List(list) => View::List(Items::Slice(list.items())),
            Value::History(prefix) => View::List(prefix.items()),
            Value::Map(map) => View::Map(map.entries()),
            Value::Noted(noted) => noted.view(),
        }
    }

    /// The entry under a text key; `None` if there is none or this is no mapping.
    #[inline(always)]
    pub fn get(&self, key: &Self) -> Option<&Self> {
        if let Value::Text(key) = key { self.field(key) } else { None }
    }

    #[inline(always)]
    pub fn field(&self, key: &L) -> Option<&Self> {
        if let Value::Map(map) = self.form() { map.get(key) } else { None }
    }

    /// A mapping's entries, in order; none for anything else.
    #[inline]
    pub fn entries(&self) -> &[Entry<L>] {
        if let Value::Map(map) = self.form() { map.entries() } else { &[] }
    }

    /// An item of a list or array, which may count from the end; or a mapping's entry under that number.
    pub fn item(&self, index: i64) -> Option<Self> {
        match self.view() {
            View::List(items) => items.get(position(index, items.len())?).cloned(),
            View::Array(array) => Some(array.item(position(index, array.len())?)),
            View::Map(entries) => {
                entries.iter().find(|(key, _)| key.as_int() == Some(index)).map(|(_, value)| value.clone())
            }
            _ => None,
        }
    }

    /// The characters, bytes, items, entries or rows.
    pub fn length(&self) -> Option<usize> {
        Some(match self.view() {
            View::Text(text) => text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count(),
            View::Bytes(bytes) => bytes.len(),
            View::List(items) => items.len(),
            View::Map(entries) => entries.len(),
            View::Array(array) => array.len(),
            View::Table(rows) => rows,
            _ => return None,
        })
    }

    /// Empty for anything but text.
    pub fn as_text(&self) -> Cow<'_, [u8]> {
        if let Value::Text(text) = self.form() { text.bytes() } else { Cow::Borrowed(&[]) }
    }

    pub fn to_lossy_string(&self) -> String {
        String::from_utf8_lossy(&self.as_text()).into_owned()
    }

    #[inline(always)]
    pub fn as_int(&self) -> Option<i64> {
        if let Value::Int(number) = self { Some(*number) } else { None }
    }

    #[inline(always)]
    pub fn is_null(&self) -> bool {
        matches!(self.form(), Value::Null)
    }

    /// Of the text, container or column behind it. It is unique while the value lives.
    #[inline]
    pub fn address(&self) -> Option<usize> {
        match self {
            Value::Text(leaf) | Value::Bytes(leaf) => Some(leaf.address()),
            Value::List(list) => Some(list.address()),
            Value::Map(map) => Some(map.address()),
            Value::Noted(noted) => Some(noted.heap_ptr() as usize),
            Value::History(prefix) => Some(prefix.column.heap_ptr() as usize),
            _ => None,
        }
    }

    pub fn kind_name(&self) -> &'static str {
        match self.view() {
            View::Null => "null",
            View::Bool(_) => "a boolean",
            View::Int(_) | View::Big(_) | View::Float(_) => "a number",
            View::Text(_) => "text",
            View::Bytes(_) => "bytes",
            View::List(_) => "a list",
            View::Map(_) => "a mapping",
            View::Array(_) => "an array",
            View::Table(_) => "a table",
        }
    }
}

impl<L: Leaf> Noted<L> {
    #[inline(never)]
    fn view(&self) -> View<'_, L> {
        match (self.kind, self.array()) {
            (Kind::Table, _) => View::Table(self.form.as_int().unwrap_or(0).max(0) as usize),
            (_, Some(array)) if !array.shape.is_empty() => View::Array(array),
            (_, Some(array)) => match array.number::<L>(0) {
                Value::Bool(flag) => View::Bool(flag.get()),
                Value::Int(number) => View::Int(number),
                Value::Float(number) => View::Float(number.get()),
                Value::Big(number) => {
                    View::Float(num_traits::ToPrimitive::to_f64(&*number).unwrap_or(f64::NAN))
                }
                _ => View::Null,
            },
            (_, None) => View::Null,
        }
    }
}

/// These entries, where a later one takes the place of an earlier one with the same key.
pub fn merged<'a, L: Leaf>(entries: impl IntoIterator<Item = &'a Entry<L>>) -> Value<L> {
    let (mut places, mut kept) = (rustc_hash::FxHashMap::default(), Vec::<Entry<L>>::new());
    for (key, value) in entries {
        match *places.entry(key.as_text()).or_insert(kept.len()) {
            place if place < kept.len() => kept[place].1 = value.clone(),
            _ => kept.push((key.clone(), value.clone())),
        }
    }
    Value::map(kept)
}

/// An index that may count from the end.
pub fn position(index: i64, len: usize) -> Option<usize> {
    let index = if index < 0 { index + len as i64 } else { index };
    usize::try_from(index).ok().filter(|&index| index < len)
}

/// Exactly the same, notes and the order of keys included. Conditions use [`equal`].
impl<L: Leaf> PartialEq for Value<L> {
    fn eq(&self, other: &Self) -> bool {
        let mut digester = Digester::default();
        digester.of(self) == digester.of(other)
    }
}

impl<L: Leaf> std::fmt::Debug for Value<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&String::from_utf8_lossy(&crate::json::dump(self)))
    }
}
