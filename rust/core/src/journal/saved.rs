//! A frame's past as it was read from a checkpoint or a journal: checked, but not decoded.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fact::{Body, Shortfall, Usage, facts_in, read_fact, read_outputs};
use crate::archive::SharedBytes;
use crate::json;
use crate::ledger::{Ledger, Stamp};
use crate::plain::PlainLeaf;
use crate::route::{Mark, Route};
use crate::tape::{Checker, Malformed, Reader, SavedValues, Shelf, decode};
use crate::value::{Leaf, Value};

#[derive(Clone)]
pub struct SavedRecord {
    /// An index into [`Saved::nodes`].
    pub node: usize,
    pub stamp: Stamp,
    pub route: Route,
    /// Empty if the outputs were dropped.
    outputs: Range<usize>,
}

impl SavedRecord {
    pub fn is_dropped(&self) -> bool {
        self.outputs.is_empty()
    }
}

/// A frame's own records, as they are found.
#[derive(Default)]
pub(super) struct Records {
    nodes: Vec<String>,
    numbers: FxHashMap<Box<[u8]>, usize>,
    list: Vec<SavedRecord>,
}

impl Records {
    /// The number that the node's records are added under.
    #[inline]
    pub fn node(&mut self, id: &[u8]) -> usize {
        self.numbers.get(id).copied().unwrap_or_else(|| {
            self.numbers.insert(id.into(), self.nodes.len());
            self.nodes.push(String::from_utf8_lossy(id).into_owned());
            self.nodes.len() - 1
        })
    }

    #[inline]
    pub fn add(&mut self, node: usize, stamp: Stamp, route: Route, outputs: Range<usize>) {
        self.list.push(SavedRecord { node, stamp, route, outputs });
    }

    fn last_of(&mut self, id: &[u8]) -> Option<&mut SavedRecord> {
        let node = *self.numbers.get(id)?;
        self.list.iter_mut().rfind(|record| record.node == node)
    }

    /// False if two have the same number.
    fn sort(&mut self) -> bool {
        let is_in_order = |list: &[SavedRecord]| list.is_sorted_by(|a, b| a.stamp.number < b.stamp.number);
        is_in_order(&self.list) || {
            self.list.sort_by_key(|record| record.stamp.number);
            is_in_order(&self.list)
        }
    }
}

#[derive(Clone)]
pub struct Saved {
    tape: SharedBytes,
    pub nodes: Vec<String>,
    /// The frame's own records, in the order of writing.
    pub records: Vec<SavedRecord>,
    /// All other facts, but for the large values.
    pub others: Vec<u8>,
    pub(super) input: Vec<u8>,
    /// `None` for a child frame, whose large values are on its run's shelf.
    pub values: Option<Arc<SavedValues>>,
    /// The number of the next record.
    pub counter: u64,
}

#[derive(Default)]
pub struct Totals {
    pub usage: Usage,
    /// Of the run's own frame.
    pub shortfall: Option<Box<Shortfall>>,
    /// Each answer's record number and fingerprint.
    pub answers: Vec<(u64, u64)>,
}

/// A journal of format 1 is lines of JSON. Facts of today's format may follow them.
fn with_format_1_converted(journal: SharedBytes) -> Result<SharedBytes, Malformed> {
    let bytes = (*journal).as_ref();
    let (mut reader, mut tape) = (json::Reader::new(bytes), Vec::new());
    while reader.peek() == Some(b'[') {
        reader.value(&mut tape)?;
        reader.expect("\n")?;
    }
    if reader.at == 0 {
        return Ok(journal.clone());
    }
    std::str::from_utf8(&bytes[..reader.at])
        .map_err(|error| Malformed { expected: "UTF-8", at: error.valid_up_to() })?;
    tape.extend_from_slice(&bytes[reader.at..]);
    Ok(Arc::new(tape))
}

impl Saved {
    /// Reads and checks a run's journal.
    pub fn from_journal(journal: SharedBytes) -> Result<Self, Malformed> {
        Saved::from_parts(with_format_1_converted(journal)?, Records::default(), 0)
    }

    /// Likewise, if `records` were read already. The tape has their unchecked outputs, and from `start` on the facts.
    pub(super) fn from_parts(tape: SharedBytes, records: Records, start: usize) -> Result<Self, Malformed> {
        let mut checker = Checker::new(tape.clone());
        let mut saved = Saved::read_on(tape.clone(), "", Some(&mut checker), records, start)?;
        let mut reader = Reader::new((*tape).as_ref());
        // Only now are the large values known that they may refer to.
        for record in saved.records.iter_mut().filter(|record| (1..=start).contains(&record.outputs.end)) {
            reader.at = record.outputs.start;
            record.outputs = read_outputs(&mut reader, &mut checker)?;
        }
        Ok(Saved { values: Some(Arc::new(checker.finish())), ..saved })
    }

    /// Reads the frame with this key, from facts that were written or checked here.
    pub(super) fn read(tape: SharedBytes, frame: &str) -> Result<Self, Malformed> {
        Saved::read_on(tape, frame, None, Records::default(), 0)
    }

    fn read_on(
        shared: SharedBytes,
        frame: &str,
        mut checker: Option<&mut Checker>,
        mut records: Records,
        start: usize,
    ) -> Result<Self, Malformed> {
        let tape = (*shared).as_ref();
        let (mut others, mut input, mut counter) = (Vec::new(), 0..0, 0);
        let mut reader = Reader::new(tape);
        reader.at = start;
        while !reader.is_at_end() {
            let fact = read_fact(&mut reader, checker.as_deref_mut())?;
            let is_own = fact.key == frame.as_bytes();
            match fact.body {
                Body::Record { node, stamp, route, outputs } if is_own => {
                    let node = records.node(node);
                    records.add(node, stamp, route, outputs);
                }
                Body::Record { .. } => {
                    counter = counter.max(fact.number + 1);
                    others.extend_from_slice(&tape[fact.extent]);
                }
                Body::Edges { node, route } if is_own => match records.last_of(node) {
                    Some(record) if record.route.first() == Some(&Mark::UNDECIDED) => record.route = route,
                    _ => return reader.fail("a record for these edges"),
                },
                Body::Input { value, previous } => {
                    input = value;
                    if !previous.is_empty() {
                        others.extend_from_slice(&tape[fact.extent]);
                    }
                }
                Body::LargeValue { .. } => {}
                _ => others.extend_from_slice(&tape[fact.extent]),
            }
        }
        if !records.sort() {
            return reader.fail("each short id once");
        }
        let Records { nodes, list: records, .. } = records;
        let counter = records.last().map_or(counter, |last| counter.max(last.stamp.number + 1));
        let input = tape[input].to_vec();
        Ok(Saved { tape: shared.clone(), nodes, records, others, input, values: None, counter })
    }

    /// A shelf with the run's large values.
    pub fn shelf<L: Leaf>(&self, spill: crate::archive::Spill) -> Shelf<L> {
        let shelf = Shelf::new(spill);
        self.values.iter().for_each(|values| shelf.adopt(values));
        shelf
    }

    pub fn input<L: Leaf>(&self, shelf: &Shelf<L>) -> Value<L> {
        decode_outputs(&self.input, shelf)
    }

    pub(super) fn with_input(self, input: Vec<u8>) -> Self {
        Saved { input, ..self }
    }

    /// The inputs that a resume replaced, oldest first, each with the number of the first record after it.
    pub fn earlier_inputs<L: Leaf>(&self, shelf: &Shelf<L>) -> Vec<(u64, Value<L>)> {
        let replaced = facts_in(&self.others).filter_map(|fact| match fact.body {
            Body::Input { previous, .. } => {
                Some((fact.number, decode_outputs(&self.others[previous], shelf)))
            }
            _ => None,
        });
        replaced.collect()
    }

    /// `None` if a window has dropped them.
    #[inline]
    pub fn decoded<L: Leaf>(&self, record: &SavedRecord, shelf: &Shelf<L>) -> Option<Value<L>> {
        Some(self.outputs(record)).filter(|tape| !tape.is_empty()).map(|tape| decode_outputs(tape, shelf))
    }

    pub fn outputs(&self, record: &SavedRecord) -> &[u8] {
        &(*self.tape).as_ref()[record.outputs.clone()]
    }

    /// Whether both are the same run at the same point. A window may have dropped outputs from either.
    pub fn is_same_as(&self, other: &Saved) -> bool {
        let shelves = [self, other].map(|saved| saved.shelf::<PlainLeaf>(|_| None));
        // One may refer to a large value that the other spells out.
        let is_same = |ours: &[u8], theirs: &[u8]| {
            ours == theirs || decode(ours, &shelves[0]) == decode(theirs, &shelves[1])
        };
        let is_same_record = |(a, b): (&SavedRecord, &SavedRecord)| {
            let (ours, theirs) = (self.outputs(a), other.outputs(b));
            (a.stamp, &self.nodes[a.node]) == (b.stamp, &other.nodes[b.node])
                && (ours.is_empty() || theirs.is_empty() || is_same(ours, theirs))
        };
        let (mut our_facts, mut their_facts) = (Reader::new(&self.others), Reader::new(&other.others));
        let facts = std::iter::from_fn(|| Some((our_facts.value(), their_facts.value())));
        (self.counter, self.records.len()) == (other.counter, other.records.len())
            && is_same(&self.input, &other.input)
            && facts.take_while(|(a, b)| !a.is_empty() || !b.is_empty()).all(|(a, b)| is_same(a, b))
            && self.records.iter().zip(&other.records).all(is_same_record)
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for fact in facts_in(&self.others) {
            match fact.body {
                Body::Usage { usage, .. } => totals.usage.add(usage),
                Body::Answer { fingerprint } => totals.answers.push((fact.number, fingerprint)),
                Body::Shortfall { child, why } if fact.key.is_empty() || child.is_empty() => {
                    Shortfall::read(child, why).join(&mut totals.shortfall);
                }
                _ => {}
            }
        }
        totals
    }
}

fn decode_outputs<L: Leaf>(tape: &[u8], shelf: &Shelf<L>) -> Value<L> {
    Some(decode(tape, shelf))
        .filter(|outputs| matches!(outputs.form(), Value::Map(_)))
        .unwrap_or_else(|| Value::map(Vec::new()))
}

/// Puts saved records into a ledger.
pub struct Restorer {
    /// For each node, the number from which its records are decoded. Older ones stay packed.
    live_from: Vec<u64>,
}

impl Restorer {
    pub fn new(saved: &Saved, decode_all: bool) -> Self {
        let mut live_from = vec![0; saved.nodes.len()];
        for record in &saved.records {
            if record.outputs.is_empty() {
                live_from[record.node] = record.stamp.number + 1;
            } else if !decode_all {
                live_from[record.node] = record.stamp.number;
            }
        }
        Restorer { live_from }
    }

    /// The ledger's shelf must have the run's large values.
    #[inline]
    pub fn restore<L: Leaf>(&self, saved: &Saved, record: &SavedRecord, node: usize, ledger: &mut Ledger<L>) {
        let outputs = saved.outputs(record);
        if record.stamp.number < self.live_from[record.node] {
            ledger.restore(node, record.stamp, &record.route, outputs);
        } else {
            ledger.write(node, record.stamp, record.route.clone(), decode_outputs(outputs, &ledger.shelf));
        }
    }
}
