//! The facts of a run that are not its own records: child frames, memos, usage.
//! They are indexed only when something is looked up, which a run that goes well never does.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::fact::{Body, FlowFact, Shortfall, Usage, facts_in};
use super::saved::Saved;
use crate::archive::{Archive, Extent, Spill};
use crate::tape::{Malformed, Shelf, decode};
use crate::value::{Leaf, Value};

/// No input has it, so a frame that was restarted is replaced when it is opened again.
const VOID: u64 = u64::MAX;

struct FrameFacts {
    fingerprint: u64,
    opened_at: u64,
    graph: Option<String>,
    input: Extent,
    extents: Vec<Extent>,
}

/// Where a flow's facts are, and how many of them are calls.
#[derive(Default)]
struct FlowFacts {
    extents: Vec<Extent>,
    calls: u64,
}

fn add_extent(extents: &mut Vec<Extent>, own: Extent) {
    match extents.last_mut() {
        Some(last) if (last.segment, last.end) == (own.segment, own.start) => last.end = own.end,
        _ => extents.push(own),
    }
}

#[derive(Clone, Copy)]
pub struct Memo {
    pub fingerprint: u64,
    /// The record counter when it was made.
    pub number: u64,
    value: Extent,
}

#[derive(Default)]
struct Index {
    /// The segment and offset up to which facts are indexed.
    reached: (usize, usize),
    frames: BTreeMap<String, FrameFacts>,
    /// By the key of the flow's frame.
    flows: BTreeMap<String, FlowFacts>,
    /// By their owner's key, and their name.
    memos: BTreeMap<String, BTreeMap<String, Memo>>,
    /// The pauses whose answers still count.
    answers: BTreeMap<String, ()>,
    /// By the number of the record that rests on it.
    shortfalls: BTreeMap<u64, Shortfall>,
}

impl Index {
    fn restart(&mut self, execution: &str) {
        let prefix = format!("{execution}/");
        for key in keys_under(&self.frames, &prefix) {
            self.frames.entry(key).and_modify(|frame| frame.fingerprint = VOID);
        }
        self.memos.remove(execution);
        keys_under(&self.memos, &prefix).iter().for_each(|key| _ = self.memos.remove(key));
        self.drop_answers(&prefix);
    }

    fn drop_answers(&mut self, prefix: &str) {
        keys_under(&self.answers, prefix).iter().for_each(|key| _ = self.answers.remove(key));
    }
}

/// The entries whose keys start with `prefix`.
pub fn under<'a, T>(map: &'a BTreeMap<String, T>, prefix: &str) -> impl Iterator<Item = (&'a String, &'a T)> {
    let from_prefix = map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    from_prefix.take_while(move |(key, _)| key.starts_with(prefix))
}

fn keys_under<T>(map: &BTreeMap<String, T>, prefix: &str) -> Vec<String> {
    under(map, prefix).map(|(key, _)| key.clone()).collect()
}

/// What a child frame has done.
pub struct SavedFrame {
    pub fingerprint: u64,
    /// The record counter when it was opened.
    pub opened_at: u64,
    /// The name of its program. Format 1 has none, nor the frame's input.
    pub graph: Option<String>,
    pub saved: Result<Saved, Malformed>,
}

/// A [`super::Fact::Usage`] as it was read.
pub struct Spending<L> {
    pub execution: String,
    pub usage: Usage,
    pub bill: Value<L>,
    pub sent: Value<L>,
}

pub struct Log {
    archive: Archive,
    index: Option<Box<Index>>,
}

impl Log {
    pub fn new(spill: Spill) -> Self {
        Log { archive: Archive::new(spill), index: None }
    }

    pub fn fork(&mut self) -> Self {
        Log { archive: self.archive.fork(), index: self.index.take() }
    }

    /// `write` adds whole facts.
    pub fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.archive.append(write);
    }

    /// Of a saved run, if it has any such facts.
    pub fn of(saved: &Saved, spill: Spill) -> Option<Box<Log>> {
        (!saved.others.is_empty()).then(|| {
            let mut log = Box::new(Log::new(spill));
            log.append(|out| out.extend_from_slice(&saved.others));
            log
        })
    }

    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.archive.segment_count()).map(|segment| self.archive.segment(segment))
    }

    /// In the order of spending. `sent` is null unless it is wanted.
    pub fn spendings<L: Leaf>(&self, shelf: &Shelf<L>, wants_sent: bool) -> Vec<Spending<L>> {
        let read = |tape: &[u8]| if tape.is_empty() { Value::Null } else { decode(tape, shelf) };
        let facts = self.segments().flat_map(|tape| facts_in(tape).map(move |fact| (tape, fact)));
        facts
            .filter_map(|(tape, fact)| {
                let Body::Usage { usage, bill, sent } = fact.body else { return None };
                let (bill, sent) = (read(&tape[bill]), read(&tape[if wants_sent { sent } else { 0..0 }]));
                Some(Spending {
                    execution: String::from_utf8_lossy(fact.key).into_owned(),
                    usage,
                    bill,
                    sent,
                })
            })
            .collect()
    }

    /// The key and the attempts of each execution that failed without a record, oldest first.
    pub fn failures(&self) -> Vec<(String, u32)> {
        let facts = self.segments().flat_map(facts_in);
        facts
            .filter_map(|fact| match fact.body {
                Body::Failure { attempts } => {
                    Some((String::from_utf8_lossy(fact.key).into_owned(), attempts))
                }
                _ => None,
            })
            .collect()
    }

    fn indexed(&mut self) -> (&Index, &Archive) {
        let index = self.index.get_or_insert_default();
        for segment in index.reached.0..self.archive.segment_count() {
            let tape = self.archive.segment(segment);
            let base = if segment == index.reached.0 { index.reached.1 } else { 0 };
            for fact in facts_in(&tape[base..]) {
                let key = String::from_utf8_lossy(fact.key);
                let extent =
                    |start: usize, end: usize| Extent { segment, start: base + start, end: base + end };
                match fact.body {
                    Body::Open { fingerprint, graph, input } => {
                        if !index.answers.is_empty() {
                            index.drop_answers(&format!("{key}/"));
                        }
                        let input = if input.is_empty() { fact.extent.end..fact.extent.end } else { input };
                        let frame = FrameFacts {
                            fingerprint,
                            opened_at: fact.number,
                            graph: graph.map(|name| String::from_utf8_lossy(name).into_owned()),
                            input: extent(input.start, input.end),
                            extents: Vec::new(),
                        };
                        index.flows.remove(&*key);
                        index.frames.insert(key.into_owned(), frame);
                    }
                    Body::Flow(own) => {
                        let flow = index.flows.entry(key.into_owned()).or_default();
                        flow.calls += u64::from(matches!(own, FlowFact::Call { .. }));
                        add_extent(&mut flow.extents, extent(fact.extent.start, fact.extent.end));
                    }
                    Body::Restart => index.restart(&key),
                    Body::Answer { .. } => _ = index.answers.insert(key.into_owned(), ()),
                    Body::Shortfall { child, why } if !child.is_empty() => {
                        index.shortfalls.insert(fact.number, Shortfall::read(child, why));
                    }
                    Body::Record { .. } | Body::Edges { .. } => {
                        let Some(frame) = index.frames.get_mut(&*key) else { continue };
                        add_extent(&mut frame.extents, extent(fact.extent.start, fact.extent.end));
                    }
                    Body::Memo { name, fingerprint, value } => {
                        let memo =
                            Memo { fingerprint, number: fact.number, value: extent(value.start, value.end) };
                        let memos = index.memos.entry(key.into_owned()).or_default();
                        memos.insert(String::from_utf8_lossy(name).into_owned(), memo);
                    }
                    _ => {}
                }
            }
            index.reached = (segment, tape.len());
        }
        (index, &self.archive)
    }

    pub fn frame(&mut self, key: &str) -> Option<SavedFrame> {
        let (index, archive) = self.indexed();
        let frame = index.frames.get(key)?;
        let tape = frame.extents.iter().map(|&extent| archive.get(extent)).collect::<Vec<_>>().concat();
        let input = archive.get(frame.input).to_vec();
        let saved = Saved::read(Arc::new(tape), key).map(|saved| saved.with_input(input));
        let FrameFacts { fingerprint, opened_at, .. } = *frame;
        Some(SavedFrame { fingerprint, opened_at, graph: frame.graph.clone(), saved })
    }

    /// The facts of the flow in this frame, in order, each with the record counter at its time.
    pub fn flow_facts(&mut self, frame: &str) -> impl Iterator<Item = (u64, FlowFact<'_, &[u8]>)> + use<'_> {
        let (index, archive) = self.indexed();
        let extents = index.flows.get(frame).into_iter().flat_map(|flow| &flow.extents);
        let facts = extents.flat_map(|&extent| facts_in(archive.get(extent)));
        facts.filter_map(|fact| if let Body::Flow(own) = fact.body { Some((fact.number, own)) } else { None })
    }

    /// How many calls the flow in this frame has made, if asked with the flows beneath it.
    pub fn count_calls(&mut self, frame: &str, with_those_beneath: bool) -> u64 {
        let is_counted = |key: &str| {
            key == frame || (with_those_beneath && (frame.is_empty() || key[frame.len()..].starts_with('/')))
        };
        let flows =
            under(&self.indexed().0.flows, frame).take(if with_those_beneath { usize::MAX } else { 1 });
        flows.filter(|(key, _)| is_counted(key)).map(|(_, flow)| flow.calls).sum()
    }

    /// What these records rest on that was `Partial`, by their numbers.
    pub fn shortfalls_of(&mut self, records: impl Iterator<Item = u64>) -> BTreeMap<u64, Shortfall> {
        let all = &self.indexed().0.shortfalls;
        records.filter_map(|number| Some((number, all.get(&number)?.clone()))).collect()
    }

    pub fn has_any_frame(&mut self) -> bool {
        !self.indexed().0.frames.is_empty()
    }

    pub fn has_frame(&mut self, key: &str) -> bool {
        self.indexed().0.frames.contains_key(key)
    }

    pub fn was_restarted(&mut self, frame: &str) -> bool {
        self.indexed().0.frames.get(frame).is_some_and(|frame| frame.fingerprint == VOID)
    }

    /// The name of a child frame's program.
    pub fn graph_of(&mut self, key: &str) -> Option<&str> {
        self.indexed().0.frames.get(key)?.graph.as_deref()
    }

    /// The keys of the child frames that start with `prefix`; those of one parent are in order.
    pub fn frame_keys(&mut self, prefix: &str) -> Vec<String> {
        let frames = under(&self.indexed().0.frames, prefix).filter(|(_, frame)| frame.fingerprint != VOID);
        let mut keys: Vec<_> = frames.map(|(key, _)| key.clone()).collect();
        keys.sort_by_key(String::len);
        keys
    }

    /// The number and the fingerprint of each of an execution's own child frames, in order.
    pub fn children_of(&mut self, execution: &str) -> Vec<(usize, u64)> {
        let prefix = format!("{execution}/");
        let frames = under(&self.indexed().0.frames, &prefix).filter(|(_, frame)| frame.fingerprint != VOID);
        let mut children: Vec<_> = frames
            .filter_map(|(key, frame)| Some((key[prefix.len()..].parse().ok()?, frame.fingerprint)))
            .collect();
        children.sort_unstable();
        children
    }

    /// Every memo, with its owner's key and its name.
    pub fn all_memos(&mut self) -> Vec<(String, String, Memo)> {
        let owners = self.indexed().0.memos.iter();
        owners
            .flat_map(|(key, memos)| memos.iter().map(move |(name, memo)| (key.clone(), name.clone(), *memo)))
            .collect()
    }

    /// A pause whose key starts with `prefix`, and whose answer still counts.
    pub fn answered_under(&mut self, prefix: &str) -> Option<String> {
        under(&self.indexed().0.answers, prefix).next().map(|(key, _)| key.clone())
    }

    /// The last that an execution or a frame remembered under this name.
    pub fn find_memo(&mut self, owner: &str, name: &str) -> Option<Memo> {
        self.indexed().0.memos.get(owner)?.get(name).copied()
    }

    /// Those of an execution and of all beneath it, each with its owner's key and its name.
    pub fn memos_within(&mut self, execution: &str) -> Vec<(String, String, Memo)> {
        let owners = under(&self.indexed().0.memos, execution)
            .filter(|(key, _)| matches!(key.as_bytes().get(execution.len()), None | Some(b'/')));
        owners
            .flat_map(|(key, memos)| memos.iter().map(move |(name, memo)| (key.clone(), name.clone(), *memo)))
            .collect()
    }

    /// The memos whose names start with `prefix`, oldest first, each with its owner's key and its name.
    pub fn memos_named(&mut self, prefix: &str) -> Vec<(String, String, Memo)> {
        let mut found = Vec::new();
        for (owner, memos) in &self.indexed().0.memos {
            found.extend(under(memos, prefix).map(|(name, memo)| (owner.clone(), name.clone(), *memo)));
        }
        found.sort_by_key(|(_, _, memo)| (memo.value.segment, memo.value.start));
        found
    }

    /// Whether the memo was made since this frame was last opened, and so for its present input.
    pub fn is_from_this_opening(&mut self, memo: Memo, frame: &str) -> bool {
        let place = |extent: Extent| (extent.segment, extent.start);
        self.indexed().0.frames.get(frame).is_none_or(|frame| place(frame.input) <= place(memo.value))
    }

    pub fn value_of<L: Leaf>(&self, memo: Memo, shelf: &Shelf<L>) -> Value<L> {
        decode(self.archive.get(memo.value), shelf)
    }
}
