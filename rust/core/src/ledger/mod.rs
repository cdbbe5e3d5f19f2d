//! The append-only ledger: every record of every node, and reads by path.

mod history;
mod packed;
mod read;

use history::Keeping;
pub use history::{Entry, History, MAX_RECORDS_PER_NODE, Outputs, Stamp};
pub use read::Miss;

use crate::archive::{Archive, Spill};
use crate::route::Route;
use crate::tape::Shelf;
use crate::value::{Leaf, Value};

#[derive(Clone, Copy)]
pub struct Retention {
    /// Drop the outputs of records that leave the window, instead of packing them.
    pub window_only: bool,
    pub spill: Spill,
}

pub struct Ledger<L> {
    pub input: Value<L>,
    pub shelf: Shelf<L>,
    histories: Vec<History<L>>,
    archive: Archive,
    window_only: bool,
}

impl<L: Leaf> Ledger<L> {
    pub fn new(input: Value<L>, nodes: usize, retention: Retention, shelf: Shelf<L>) -> Self {
        Ledger {
            input,
            shelf,
            histories: (0..nodes).map(|_| History::default()).collect(),
            archive: Archive::new(retention.spill),
            window_only: retention.window_only,
        }
    }

    /// `shelf` is a fork of this ledger's.
    pub fn fork(&mut self, shelf: Shelf<L>) -> Self {
        let histories = self.histories.iter_mut().map(History::fork).collect();
        Ledger { input: self.input.clone(), shelf, histories, archive: self.archive.fork(), ..*self }
    }

    /// A copy for readers, with the last record of each of a flow's calls, in the order in which they were made.
    pub fn in_call_order(&self) -> Self {
        let retention = Retention { window_only: false, spill: self.archive.spill() };
        let mut sorted = Ledger::new(self.input.clone(), self.histories.len(), retention, self.shelf.clone());
        for node in 0..self.histories.len() {
            let mut entries: Vec<_> = self.entries(node, 0).collect();
            entries.sort_by_key(Entry::call_index);
            let is_same_call = |a: &Entry<'_, L>, b: &Entry<'_, L>| {
                a.call_index().is_some_and(|a| Some(a) == b.call_index())
            };
            for entry in entries.chunk_by(is_same_call).filter_map(<[_]>::last) {
                let outputs = entry.outputs.value(&self.shelf).unwrap_or(Value::Null);
                sorted.write(node, entry.stamp, entry.route.clone(), outputs);
            }
        }
        sorted
    }

    pub fn first_stamp(&self) -> Option<Stamp> {
        let firsts = (0..self.histories.len()).filter_map(|node| self.entries(node, 0).next());
        firsts.map(|entry| entry.stamp).min_by_key(|stamp| stamp.number)
    }

    pub fn is_window_only(&self) -> bool {
        self.window_only
    }

    pub fn add_node(&mut self) -> usize {
        self.histories.push(History::default());
        self.histories.len() - 1
    }

    /// Numbers the nodes anew. Each gets the records of the one that `order` names, or none.
    pub fn renumber(&mut self, order: impl Iterator<Item = Option<usize>>) {
        let mut before = std::mem::take(&mut self.histories);
        self.histories =
            order.map(|old| old.map(|old| std::mem::take(&mut before[old])).unwrap_or_default()).collect();
        self.histories.iter_mut().flat_map(|history| &mut history.older).for_each(|older| older.alias = None);
    }

    #[inline]
    pub fn history(&self, node: usize) -> &History<L> {
        &self.histories[node]
    }

    pub fn history_mut(&mut self, node: usize) -> &mut History<L> {
        &mut self.histories[node]
    }

    #[inline(always)]
    pub fn write(&mut self, node: usize, stamp: Stamp, route: Route, outputs: Value<L>) {
        let keeping =
            Keeping { archive: &mut self.archive, shelf: &self.shelf, window_only: self.window_only };
        self.histories[node].push(stamp, route, outputs, keeping);
    }

    /// Adds a record that was saved, without decoding it. An empty `tape` means that it was dropped.
    #[inline]
    pub fn restore(&mut self, node: usize, stamp: Stamp, route: &Route, tape: &[u8]) {
        self.histories[node].push_packed(stamp, route, tape, &mut self.archive);
    }

    /// The node's records from execution index `start` on, dropped ones too.
    pub fn entries(&self, node: usize, start: usize) -> impl Iterator<Item = Entry<'_, L>> {
        self.histories[node].entries(start, &self.archive)
    }

    /// The execution index of the node's record with this number.
    pub fn find(&self, node: usize, number: u64) -> Option<usize> {
        self.histories[node].find(number, &self.archive)
    }
}
