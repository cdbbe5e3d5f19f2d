//! Lists and mappings, each in one allocation; and columns, which grow while their earlier states are in use.

use std::hash::BuildHasher;
use std::mem::{forget, replace};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use hashbrown::HashTable;
use triomphe::ThinArc;

use super::digest::{Cached, Digest};
use super::{Leaf, Measure, Value};

/// A mapping with more entries gets an index when it is first searched.
const SEARCHED_IN_ORDER: usize = 256;

pub type Entry<L> = (Value<L>, Value<L>);

#[derive(Default)]
pub(super) struct Header {
    measure: Measure,
    pub digest: Cached,
}

impl AsMut<Header> for Header {
    fn as_mut(&mut self) -> &mut Header {
        self
    }
}

/// A container is filled where it will stay. Until then it holds nulls, which need not be dropped.
#[inline(always)]
fn blank<H: Default, T>(len: usize, null: impl Fn() -> T) -> ThinArc<H, T> {
    ThinArc::from_header_and_iter(H::default(), (0..len).map(|_| null()))
}

#[inline(always)]
fn fill<H: AsMut<Header>, T, E>(
    blank: &mut ThinArc<H, T>,
    write: impl FnOnce(&mut [T]) -> Result<Measure, E>,
) -> Result<(), E> {
    blank.with_arc_mut(
        #[inline(always)]
        |blank| {
            let own = triomphe::Arc::get_mut(blank).expect("nobody else has it yet");
            own.header_mut().as_mut().measure = write(own.slice_mut())?;
            Ok(())
        },
    )
}

#[derive(Clone)]
pub struct List<L>(ThinArc<Header, Value<L>>);

impl<L: Leaf> List<L> {
    /// The items must be [settled](Value::settled).
    #[inline(always)]
    pub fn try_from_fn<E>(
        len: usize,
        mut item: impl FnMut(usize) -> Result<Value<L>, E>,
    ) -> Result<Value<L>, E> {
        let mut list = blank(len, || Value::Null);
        fill(
            &mut list,
            #[inline(always)]
            |places| {
                let mut measure = Measure::of_items(len);
                for (index, place) in places.iter_mut().enumerate() {
                    let item = item(index)?;
                    measure.add_contents(&item);
                    forget(replace(place, item));
                }
                Ok(measure)
            },
        )?;
        Ok(Value::List(List(list)))
    }

    pub fn of(mut items: impl ExactSizeIterator<Item = Value<L>>) -> Value<L> {
        List::try_from_fn(items.len(), |_| items.next().ok_or(())).unwrap_or(Value::Null)
    }

    #[inline(always)]
    pub fn items(&self) -> &[Value<L>] {
        &self.0.slice
    }

    #[inline(always)]
    pub(super) fn measure(&self) -> Measure {
        self.0.header.header.measure
    }

    pub(super) fn digest(&self) -> &Cached {
        &self.0.header.header.digest
    }

    pub(super) fn address(&self) -> usize {
        self.0.heap_ptr() as usize
    }
}

struct Index {
    hasher: std::hash::RandomState,
    places: HashTable<u32>,
}

#[derive(Default)]
struct MapHeader {
    header: Header,
    index: OnceLock<Box<Index>>,
}

impl AsMut<Header> for MapHeader {
    fn as_mut(&mut self) -> &mut Header {
        &mut self.header
    }
}

#[derive(Clone)]
pub struct Map<L>(ThinArc<MapHeader, Entry<L>>);

impl<L: Leaf> Map<L> {
    /// The keys must differ, and the values be [settled](Value::settled).
    #[inline(always)]
    pub fn try_from_fn<E>(len: usize, mut entry: impl FnMut() -> Result<Entry<L>, E>) -> Result<Value<L>, E> {
        let mut map = blank(len, || (Value::Null, Value::Null));
        fill(
            &mut map,
            #[inline(always)]
            |places| {
                let mut measure = Measure::of_entries(len);
                for place in places {
                    let entry = entry()?;
                    measure.add_entry(&entry);
                    forget(replace(place, entry));
                }
                Ok(measure)
            },
        )?;
        Ok(Value::Map(Map(map)))
    }

    pub fn of(mut entries: impl ExactSizeIterator<Item = Entry<L>>) -> Value<L> {
        Map::try_from_fn(entries.len(), || entries.next().ok_or(())).unwrap_or(Value::Null)
    }

    #[inline(always)]
    pub fn entries(&self) -> &[Entry<L>] {
        &self.0.slice
    }

    /// A path's key and an executor's are mostly the very same object.
    #[inline(always)]
    pub(super) fn get(&self, key: &L) -> Option<&Value<L>> {
        let is_key =
            |(name, _): &&Entry<L>| matches!(name, Value::Text(name) if name.address() == key.address());
        let entries = self.entries();
        let found = entries[..entries.len().min(SEARCHED_IN_ORDER)].iter().find(is_key);
        found.or_else(|| self.find_by_text(key)).map(|(_, value)| value)
    }

    #[inline(never)]
    fn find_by_text(&self, key: &L) -> Option<&Entry<L>> {
        let (entries, text, size) = (self.entries(), key.bytes(), key.size());
        let is_key = |(name, _): &Entry<L>| matches!(name.form(), Value::Text(name) if name.size() == size && name.bytes() == text);
        if entries.len() <= SEARCHED_IN_ORDER {
            return entries.iter().find(|entry| is_key(entry));
        }
        let known = &self.0.header.header.index;
        // Not within `get_or_init`, where other threads would wait without `Leaf::stand_by`.
        let index = known.get().unwrap_or_else(|| {
            let (hasher, mut places) =
                (std::hash::RandomState::new(), HashTable::with_capacity(entries.len()));
            let hash = |&place: &u32| hasher.hash_one(entries[place as usize].0.as_text());
            let with_text = (0..entries.len() as u32)
                .filter(|&place| matches!(entries[place as usize].0.form(), Value::Text(_)));
            with_text.for_each(|place| _ = places.insert_unique(hash(&place), place, hash));
            known.get_or_init(|| Box::new(Index { hasher, places }))
        });
        let place =
            index.places.find(index.hasher.hash_one(&text), |&place| is_key(&entries[place as usize]))?;
        Some(&entries[*place as usize])
    }

    #[inline(always)]
    pub(super) fn measure(&self) -> Measure {
        self.0.header.header.header.measure
    }

    pub(super) fn digest(&self) -> &Cached {
        &self.0.header.header.header.digest
    }

    pub(super) fn address(&self) -> usize {
        self.0.heap_ptr() as usize
    }
}

/// One field of a node's records. Only its ledger adds to it.
pub struct Column<L> {
    items: boxcar::Vec<Value<L>>,
    size: AtomicU64,
    /// The rest of its measure: the weight, the depth and what it holds.
    rest: AtomicU64,
    /// The digest of its first items, and how many they are.
    pub(super) digested: Mutex<(usize, Digest)>,
}

impl<L: Leaf> Default for Column<L> {
    fn default() -> Self {
        let (size, rest) = Default::default();
        let column =
            Column { items: boxcar::Vec::new(), size, rest, digested: Mutex::new((0, Digest::EMPTY_LIST)) };
        column.set_measure(Measure::EMPTY);
        column
    }
}

impl<L: Leaf> Column<L> {
    #[inline(always)]
    pub fn push(&self, item: Value<L>) {
        let mut measure = self.measure();
        measure.add_item(&item);
        self.set_measure(measure);
        self.items.push(item.settled());
    }

    #[inline]
    pub(super) fn measure(&self) -> Measure {
        Measure::from_words((self.size.load(Relaxed), self.rest.load(Relaxed)))
    }

    #[inline]
    fn set_measure(&self, measure: Measure) {
        let (size, rest) = measure.to_words();
        self.size.store(size, Relaxed);
        self.rest.store(rest, Relaxed);
    }
}

pub struct Prefix<L> {
    pub column: triomphe::Arc<Column<L>>,
    pub len: usize,
}

impl<L: Leaf> Prefix<L> {
    #[inline]
    pub fn items(&self) -> Items<'_, L> {
        Items::Column(&self.column, self.len)
    }

    #[inline(never)]
    pub(super) fn copy(&self) -> Value<L> {
        Value::list(self.items().iter().cloned().collect())
    }
}

pub enum Items<'a, L> {
    Slice(&'a [Value<L>]),
    Column(&'a Column<L>, usize),
}

impl<L> Clone for Items<'_, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for Items<'_, L> {}

impl<'a, L> Items<'a, L> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Items::Slice(items) => items.len(),
            Items::Column(_, len) => len,
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a Value<L>> {
        match self {
            Items::Slice(items) => items.get(index),
            Items::Column(column, len) => column.items.get(index).filter(|_| index < len),
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = &'a Value<L>> {
        self.starting_at(0)
    }

    #[inline]
    pub fn starting_at(self, start: usize) -> impl Iterator<Item = &'a Value<L>> {
        (start..self.len()).map_while(move |index| self.get(index))
    }
}
