//! What the journal says that a flow did, in the order in which a replay must do it again.
//!
//! A call is matched by its step and its arguments. Equal calls pair off in order.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::frame::Frame;
use crate::journal::{FlowFact, Log};
use crate::plan::Plan;
use crate::tape::{Shelf, decode};
use crate::value::{Digest, Leaf, Value};

/// Names a call within its flow: the ledger's node for its step, and its number among that step's calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallName {
    pub node: usize,
    pub index: u32,
}

/// The same for calls of one step with equal arguments.
pub(super) type Content = (usize, Digest);

#[derive(Clone, Copy)]
pub(super) struct Asked {
    pub name: CallName,
    pub arguments: Digest,
    /// The record counter when it was first journaled.
    pub number: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Recorded {
    pub name: CallName,
    /// Among its node's records.
    pub position: usize,
    pub number: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Entry {
    Ask(Asked),
    Hand(Recorded),
}

/// Queues of equal things, each in the order in which they were added.
pub(super) struct Equals<T>(FxHashMap<Content, (usize, SmallVec<[T; 1]>)>);

impl<T> Default for Equals<T> {
    fn default() -> Self {
        Equals(FxHashMap::default())
    }
}

impl<T: Copy> Equals<T> {
    pub fn push(&mut self, content: Content, item: T) {
        self.0.entry(content).or_default().1.push(item);
    }

    pub fn pop(&mut self, content: Content) -> Option<T> {
        let (taken, items) = self.0.get_mut(&content)?;
        let item = items[*taken];
        *taken += 1;
        if *taken == items.len() {
            self.0.remove(&content);
        }
        Some(item)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The calls and records that an upgrade set aside. The body may still come to them.
#[derive(Default)]
pub(super) struct Spares {
    calls: Equals<Asked>,
    records: FxHashMap<CallName, Recorded>,
}

impl Spares {
    #[inline]
    pub fn take_call<L: Leaf>(
        &mut self,
        node: usize,
        arguments: &Value<L>,
        shelf: &Shelf<L>,
    ) -> Option<Asked> {
        if self.calls.is_empty() { None } else { self.calls.pop((node, shelf.digest(arguments))) }
    }

    #[inline]
    pub fn take_record(&mut self, name: CallName) -> Option<Recorded> {
        if self.records.is_empty() { None } else { self.records.remove(&name) }
    }
}

#[derive(Default)]
pub(super) struct Script {
    entries: Vec<Entry>,
    /// How many of them the replay has passed.
    pub passed: usize,
    /// The entries that upgrades set aside.
    aside: Vec<Entry>,
    /// The numbers of the failures' records that ended the run.
    withheld: FxHashSet<u64>,
    /// The ids of the calls that the body has asked for and no entry has matched yet.
    pub unmatched: Equals<usize>,
    /// The ids of the calls that an entry has matched, until their results are handed over.
    pub matched: FxHashMap<CallName, usize>,
}

impl Script {
    /// Reads the flow with this key. Its frame has its records, and learns which indexes its calls have used.
    pub fn read<L: Leaf>(
        log: &mut Log,
        key: &str,
        frame: &mut Frame<L>,
        plan: &Plan<L>,
    ) -> Option<Box<Self>> {
        let records = records_of(frame, plan);
        let (mut script, mut unread) = (Box::<Script>::default(), records.iter().peekable());
        let mut nodes = FxHashMap::default();
        for (number, fact) in log.flow_facts(key) {
            while let Some(&record) = unread.next_if(|record| record.number < number) {
                script.entries.push(Entry::Hand(record));
            }
            match fact {
                FlowFact::Call { step, index, arguments, .. } => {
                    let node = *nodes.entry(step).or_insert_with(|| frame.node_of_step(plan, step));
                    frame.note_call(plan, node, index);
                    let shelf = &frame.ledger.shelf;
                    let (name, arguments) =
                        (CallName { node, index }, shelf.digest(&decode(arguments, shelf)));
                    script.entries.push(Entry::Ask(Asked { name, arguments, number }));
                }
                FlowFact::HandedBack(number) => {
                    let found = records.binary_search_by_key(&number, |record| record.number);
                    script.entries.extend(found.map(|at| Entry::Hand(records[at])));
                }
                FlowFact::Withheld(number) => _ = script.withheld.insert(number),
                FlowFact::SetAside(kept) => script.set_aside(kept as usize),
            }
        }
        script.entries.extend(unread.copied().map(Entry::Hand));
        script.keep_first_numbers();
        Some(script).filter(|script| !(script.entries.is_empty() && script.aside.is_empty()))
    }

    /// A call that was set aside and asked for again keeps its first number, which its `ctx.key` depends on.
    fn keep_first_numbers(&mut self) {
        let mut firsts = FxHashMap::default();
        if !self.aside.is_empty() {
            for entry in self.aside.iter_mut().chain(&mut self.entries) {
                if let Entry::Ask(asked) = entry {
                    asked.number = *firsts.entry(asked.name).or_insert(asked.number);
                }
            }
        }
    }

    /// The next entry that the replay must pass.
    #[inline]
    pub fn next(&mut self) -> Option<Entry> {
        while self.entries.get(self.passed).is_some_and(|entry| self.is_withheld(entry)) {
            self.passed += 1;
        }
        self.entries.get(self.passed).copied()
    }

    #[inline]
    fn is_withheld(&self, entry: &Entry) -> bool {
        matches!(entry, Entry::Hand(record) if !self.withheld.is_empty() && self.withheld.contains(&record.number))
    }

    /// The first call that the replay has not come to.
    pub fn next_ask(&self) -> Option<Asked> {
        let mut left = self.entries[self.passed..].iter();
        left.find_map(|entry| if let Entry::Ask(asked) = entry { Some(*asked) } else { None })
    }

    /// The last failure that the replay has withheld, if its call has no later record that was handed over.
    pub fn last_withheld(&self) -> Option<CallName> {
        self.entries[..self.passed].iter().rev().find_map(|entry| match entry {
            Entry::Hand(record) if self.is_withheld(entry) => {
                Some(record.name).filter(|name| self.matched.contains_key(name))
            }
            _ => None,
        })
    }

    /// Sets aside all but the first `kept` entries.
    pub fn set_aside(&mut self, kept: usize) {
        self.aside.extend(self.entries.drain(kept.min(self.entries.len())..));
    }

    /// What was set aside, and has not been asked for or handed back since.
    pub fn into_spares(self) -> Spares {
        let mut spares = Spares::default();
        if self.aside.is_empty() {
            return spares;
        }
        let identity = |entry: &Entry| match entry {
            Entry::Ask(asked) => (asked.name, None),
            Entry::Hand(record) => (record.name, Some(record.number)),
        };
        let mut seen: FxHashSet<_> = self.entries.iter().map(identity).collect();
        let mut calls = Vec::new();
        for entry in
            self.aside.iter().filter(|entry| !self.is_withheld(entry) && seen.insert(identity(entry)))
        {
            match *entry {
                Entry::Ask(asked) => calls.push(asked),
                Entry::Hand(record) => _ = spares.records.insert(record.name, record),
            }
        }
        calls.sort_unstable_by_key(|asked| asked.name.index);
        calls.into_iter().for_each(|asked| spares.calls.push((asked.name.node, asked.arguments), asked));
        spares
    }
}

/// The records of a flow's calls, in the order of writing.
fn records_of<L: Leaf>(frame: &Frame<L>, plan: &Plan<L>) -> Vec<Recorded> {
    let mut records = Vec::new();
    for node in plan.nodes.len()..frame.ids(plan).count() {
        records.extend(frame.ledger.entries(node, 0).enumerate().filter_map(|(position, entry)| {
            let name = CallName { node, index: entry.call_index()? };
            Some(Recorded { name, position, number: entry.stamp.number })
        }));
    }
    records.sort_by_key(|record| record.number);
    records
}
