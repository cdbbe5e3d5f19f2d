//! One node's records. The newest are live values; all older ones are packed.

use std::collections::VecDeque;

use super::packed::Packed;
use super::read::Field;
use crate::archive::Archive;
use crate::route::{Mark, Route};
use crate::tape::{Destination, Shelf, Writer, decode, put};
use crate::value::{Leaf, Value};

pub const MAX_RECORDS_PER_NODE: usize = 500;
/// Of a node's live records, but for its last two.
const MAX_LIVE_BYTES: u64 = 8 << 20;

/// Packing several at once is quicker.
const PACKED_AT_ONCE: usize = 16;

/// Where the records go that leave the window.
pub(super) struct Keeping<'a, L> {
    pub archive: &'a mut Archive,
    pub shelf: &'a Shelf<L>,
    pub window_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The record's place in its run; the short id is this in base 36.
    pub number: u64,
    pub started_at: i64,
    pub finished_at: i64,
}

pub enum Outputs<'a, L> {
    Live(&'a Value<L>),
    Packed(&'a [u8]),
    Dropped,
}

impl<L: Leaf> Outputs<'_, L> {
    pub fn value(&self, shelf: &Shelf<L>) -> Option<Value<L>> {
        match self {
            Outputs::Live(value) => Some((*value).clone()),
            Outputs::Packed(tape) => Some(decode(tape, shelf)),
            Outputs::Dropped => None,
        }
    }

    /// What packed outputs refer to is on the shelf, wherever the writer puts large values.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, writer: &mut Writer<'_, L>) {
        match self {
            Outputs::Live(value) => writer.outputs(out, value),
            Outputs::Packed(tape) => out.extend_from_slice(tape),
            Outputs::Dropped => put::null(out),
        }
    }
}

/// A record, wherever it is kept.
pub struct Entry<'a, L> {
    pub stamp: Stamp,
    pub route: Route,
    pub outputs: Outputs<'a, L>,
}

impl<L> Entry<'_, L> {
    /// Which of its step's calls it is of, if it is a flow's record.
    #[inline]
    pub fn call_index(&self) -> Option<u32> {
        Mark::call_in(&self.route)
    }
}

#[derive(Clone)]
struct Record<L> {
    stamp: Stamp,
    route: Route,
    outputs: Value<L>,
}

impl<L> Record<L> {
    #[inline]
    fn entry(&self) -> Entry<'_, L> {
        Entry {
            stamp: self.stamp,
            route: Route::from_slice(&self.route),
            outputs: Outputs::Live(&self.outputs),
        }
    }
}

/// What only a node with several records, or an unusual one, needs.
pub(super) struct Older<L> {
    packed: Packed,
    live: VecDeque<Record<L>>,
    live_bytes: u64,
    dropped: usize,
    pub columns: Vec<Field<L>>,
    pub alias: Option<(String, Value<L>)>,
}

impl<L> Default for Older<L> {
    fn default() -> Self {
        Older {
            packed: Packed::default(),
            live: VecDeque::new(),
            live_bytes: 0,
            dropped: 0,
            columns: Vec::new(),
            alias: None,
        }
    }
}

impl<L: Leaf> Older<L> {
    #[cold]
    fn boxed() -> Box<Self> {
        Box::default()
    }

    #[inline(never)]
    fn retire(&mut self, Keeping { archive, shelf, window_only }: Keeping<'_, L>) {
        // A window's records can't be packed, since packed ones are never let go of.
        while (self.live.len() >= MAX_RECORDS_PER_NODE
            || (self.live_bytes > MAX_LIVE_BYTES && self.live.len() > 1 && !window_only))
            && let Some(oldest) = self.live.front()
        {
            self.live_bytes -= oldest.outputs.measure().size;
            self.packed.push(oldest.stamp, &oldest.route, archive, |out| {
                if !window_only {
                    Writer(Destination::Shelf(shelf)).outputs(out, &oldest.outputs);
                }
            });
            self.live.pop_front();
        }
        if window_only {
            self.dropped = self.packed.len();
        }
    }
}

pub struct History<L> {
    len: usize,
    latest: Option<Record<L>>,
    pub(super) older: Option<Box<Older<L>>>,
}

impl<L> Default for History<L> {
    fn default() -> Self {
        History { len: 0, latest: None, older: None }
    }
}

impl<L: Leaf> History<L> {
    pub(super) fn fork(&mut self) -> Self {
        let older = self.older.as_mut().map(|older| {
            Box::new(Older {
                columns: std::mem::take(&mut older.columns),
                packed: older.packed.clone(),
                live: older.live.clone(),
                alias: older.alias.clone(),
                ..**older
            })
        });
        History { len: self.len, latest: self.latest.clone(), older }
    }

    /// How many records were ever written.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many of the oldest records have lost their outputs.
    pub fn dropped(&self) -> usize {
        self.older.as_ref().map_or(0, |older| older.dropped)
    }

    #[inline]
    pub fn latest(&self) -> Option<&Value<L>> {
        self.latest.as_ref().map(|record| &record.outputs)
    }

    /// `None` if the record is packed, or there is none.
    #[inline]
    pub(super) fn live_outputs(&self, index: usize) -> Option<&Value<L>> {
        if index + 1 == self.len {
            return self.latest();
        }
        let older = self.older.as_ref()?;
        Some(&older.live.get(index.checked_sub(older.packed.len())?)?.outputs)
    }

    pub fn latest_entry(&self) -> Option<Entry<'_, L>> {
        self.latest.as_ref().map(Record::entry)
    }

    #[inline]
    pub fn latest_route(&mut self) -> Option<&mut Route> {
        self.latest.as_mut().map(|record| &mut record.route)
    }

    #[inline(always)]
    pub(super) fn older_mut(&mut self) -> &mut Older<L> {
        self.older.get_or_insert_with(Older::boxed)
    }

    #[inline(always)]
    pub(super) fn latest_and_columns(&mut self) -> Option<(&Value<L>, &mut [Field<L>])> {
        Some((&self.latest.as_ref()?.outputs, &mut self.older.as_mut()?.columns))
    }

    /// Makes the field `name`, where a record lacks it, read as the field `other`.
    pub fn set_alias(&mut self, name: String, other: Value<L>) {
        self.older_mut().alias = Some((name, other));
    }

    #[inline(always)]
    pub(super) fn push(&mut self, stamp: Stamp, route: Route, outputs: Value<L>, keeping: Keeping<'_, L>) {
        self.len += 1;
        let record = Record { stamp, route, outputs };
        let Some(latest) = &mut self.latest else { return self.latest = Some(record) };
        let older = self.older.get_or_insert_with(Older::boxed);
        older.live_bytes += latest.outputs.measure().size;
        older.live.push_back(std::mem::replace(latest, record));
        let slack = if keeping.window_only { 0 } else { PACKED_AT_ONCE };
        if older.live.len() >= MAX_RECORDS_PER_NODE + slack || older.live_bytes > MAX_LIVE_BYTES {
            older.retire(keeping);
        }
    }

    #[inline]
    pub(super) fn push_packed(&mut self, stamp: Stamp, route: &Route, tape: &[u8], archive: &mut Archive) {
        debug_assert!(self.latest.is_none(), "packed records come before live ones");
        self.len += 1;
        let older = self.older_mut();
        older.packed.push(stamp, route, archive, |out| out.extend_from_slice(tape));
        if tape.is_empty() {
            older.dropped = older.packed.len();
        }
    }

    /// Completes the record just written, which was only a trial.
    pub fn amend(&mut self, outputs: Value<L>) {
        self.older.iter_mut().for_each(|older| older.columns.clear());
        self.latest.iter_mut().zip([outputs]).for_each(|(record, outputs)| record.outputs = outputs);
    }

    /// Takes back the record just written, which was only a trial.
    pub fn retract(&mut self) {
        self.len -= 1;
        self.latest = self.older.as_mut().and_then(|older| {
            older.columns.clear();
            older.live.pop_back().inspect(|record| older.live_bytes -= record.outputs.measure().size)
        });
    }

    pub(super) fn entries<'a>(
        &'a self,
        start: usize,
        archive: &'a Archive,
    ) -> impl Iterator<Item = Entry<'a, L>> {
        let older = self.older.as_deref();
        let packed = older.into_iter().flat_map(move |older| older.packed.entries(start, archive));
        let live = older.into_iter().flat_map(move |older| {
            older.live.range(start.saturating_sub(older.packed.len()).min(older.live.len())..)
        });
        let latest = self.latest.iter().filter(move |_| start < self.len);
        packed.chain(live.chain(latest).map(Record::entry))
    }

    pub(super) fn find(&self, number: u64, archive: &Archive) -> Option<usize> {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            match self.entries(middle, archive).next()?.stamp.number.cmp(&number) {
                std::cmp::Ordering::Equal => return Some(middle),
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        // A flow's records may have been sorted by their calls.
        self.latest_entry()?.call_index()?;
        self.entries(0, archive).position(|entry| entry.stamp.number == number)
    }
}
