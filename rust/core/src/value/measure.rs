//! What is known of a value without walking it.

use super::{Entry, Kind, Leaf, Value};
use crate::MAX_NESTING;

/// Of one record, or one input.
pub const MAX_BYTES: u64 = 1 << 30;
/// The outputs' own mapping is not counted as nesting.
pub const MAX_DEPTH: u16 = MAX_NESTING as u16 + 1;

const BYTES_PER_VALUE: u64 = 8;
/// Finding and comparing a mapping's entry, or a container, takes as long as comparing this many addresses.
const ENTRY_WEIGHT: u32 = 8;

/// A set of the things that may be somewhere in a value.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Holds(u8);

impl Holds {
    pub const NOTES: Holds = Holds(1);
    /// Something that can't be made read-only, and so is built anew for each reader.
    pub const MUTABLES: Holds = Holds(2);
    /// Something that JSON can't even come near: bytes, arrays, tables, NaN.
    pub const BINARY: Holds = Holds(4);
    /// Finite ones.
    pub const FLOATS: Holds = Holds(8);
    /// Paths of files, which the host notes as instances of its `pathlib`.
    pub const PATHS: Holds = Holds(16);

    #[inline(always)]
    pub fn any(self, wanted: Holds) -> bool {
        self.0 & wanted.0 != 0
    }
}

impl std::ops::BitOr for Holds {
    type Output = Holds;

    #[inline(always)]
    fn bitor(self, other: Holds) -> Holds {
        Holds(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Measure {
    /// Roughly its bytes, counting what occurs twice twice.
    pub size: u64,
    /// The work of checking a copy of it for changes, in words compared. Texts can't change.
    pub weight: u32,
    pub depth: u16,
    pub holds: Holds,
}

impl Measure {
    pub(super) const EMPTY: Measure =
        Measure { size: BYTES_PER_VALUE, weight: ENTRY_WEIGHT, depth: 1, holds: Holds(0) };

    /// In this form it fits two registers, or two atomic numbers.
    #[inline(always)]
    pub(super) fn to_words(self) -> (u64, u64) {
        (self.size, u64::from(self.weight) | u64::from(self.depth) << 32 | u64::from(self.holds.0) << 48)
    }

    #[inline(always)]
    pub(super) fn from_words((size, rest): (u64, u64)) -> Measure {
        Measure { size, weight: rest as u32, depth: (rest >> 32) as u16, holds: Holds((rest >> 48) as u8) }
    }

    const fn of_scalar(bytes: usize, holds: Holds) -> Measure {
        Measure { size: BYTES_PER_VALUE + bytes as u64, weight: 0, depth: 0, holds }
    }

    pub(super) fn of_noted<L: Leaf>(kind: Kind, note: &Value<L>, form: &Value<L>) -> Measure {
        let (of_note, mut measure) = (note.measure(), form.measure());
        // Notes upon notes count as nesting, so that no chain of them is endless.
        measure.depth += u16::from(matches!(form, Value::Noted(_)));
        measure.depth = measure.depth.max(of_note.depth + u16::from(of_note.depth > 0));
        measure.size = measure.size.saturating_add(of_note.size);
        measure.holds = measure.holds
            | Holds::NOTES
            | match kind {
                Kind::Object if matches!(note, Value::Text(_)) && note.as_text().starts_with(b"pathlib") => {
                    Holds::PATHS
                }
                Kind::Object => Holds(0),
                Kind::Set => Holds::MUTABLES,
                Kind::Array => Holds::BINARY,
                Kind::Table | Kind::Encoded => Holds::MUTABLES | Holds::BINARY,
            };
        if matches!(kind, Kind::Array | Kind::Table) {
            measure.weight = ENTRY_WEIGHT.saturating_add((measure.size / 8).try_into().unwrap_or(u32::MAX));
        }
        measure
    }

    /// Without their contents.
    #[inline(always)]
    pub(super) fn of_items(len: usize) -> Measure {
        Measure { weight: (len + ENTRY_WEIGHT as usize).try_into().unwrap_or(u32::MAX), ..Measure::EMPTY }
    }

    #[inline(always)]
    pub(super) fn of_entries(len: usize) -> Measure {
        Measure::of_items(len * ENTRY_WEIGHT as usize)
    }

    #[inline(always)]
    pub(super) fn add_entry<L: Leaf>(&mut self, (key, value): &Entry<L>) {
        if !matches!(key, Value::Text(_)) {
            self.add(key.measure());
            self.holds = self.holds | Holds::MUTABLES;
        }
        self.add_contents(value);
    }

    #[inline(always)]
    pub(super) fn add_item<L: Leaf>(&mut self, item: &Value<L>) {
        self.weight = self.weight.saturating_add(1);
        self.add_contents(item);
    }

    #[inline(always)]
    pub(super) fn add_contents<L: Leaf>(&mut self, item: &Value<L>) {
        match item {
            Value::Int(_) => self.size += BYTES_PER_VALUE,
            Value::Text(text) => self.size += BYTES_PER_VALUE + text.size() as u64,
            Value::Float(number) if number.get().is_finite() => {
                (self.size, self.holds) = (self.size + BYTES_PER_VALUE, self.holds | Holds::FLOATS);
            }
            _ => self.add(item.measure()),
        }
    }

    #[inline(always)]
    fn add(&mut self, inner: Measure) {
        self.size = self.size.saturating_add(inner.size).min(u64::MAX / 2);
        self.weight = self.weight.saturating_add(inner.weight);
        self.depth = self.depth.max(inner.depth.saturating_add(1));
        self.holds = self.holds | inner.holds;
    }

    /// Too large or deep even for a built-in node's outputs, which have room for a history.
    pub fn is_oversized(self) -> bool {
        self.depth > MAX_DEPTH + 3 || self.size > 16 * MAX_BYTES
    }
}

impl<L: Leaf> Value<L> {
    /// A history's is that of its whole column.
    #[inline(always)]
    pub fn measure(&self) -> Measure {
        if let Value::Map(map) = self { map.measure() } else { Measure::from_words(self.measure_any()) }
    }

    #[inline]
    fn measure_any(&self) -> (u64, u64) {
        Measure::to_words(match self {
            Value::Map(map) => map.measure(),
            Value::List(list) => list.measure(),
            Value::Noted(noted) => noted.measure,
            Value::History(prefix) => prefix.column.measure(),
            Value::Text(text) => Measure::of_scalar(text.size(), Holds(0)),
            Value::Bytes(bytes) => Measure::of_scalar(bytes.size(), Holds::BINARY),
            Value::Float(number) if !number.get().is_finite() => Measure::of_scalar(0, Holds::BINARY),
            Value::Big(number) => Measure::of_scalar((number.bits() / 8) as usize, Holds(0)),
            Value::Float(_) => Measure::of_scalar(0, Holds::FLOATS),
            Value::Null | Value::Bool(_) | Value::Int(_) => Measure::of_scalar(0, Holds(0)),
        })
    }
}
