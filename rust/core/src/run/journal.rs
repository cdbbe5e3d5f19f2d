//! Where a run's facts go: those that its ledger doesn't hold into the log, and all of them to its store.

use std::sync::Arc;

use super::keys::Answers;
use super::machine::ROOT;
use super::{Host, Machine, Status};
use crate::archive::Spill;
use crate::frame::{Frame, Lineages, Stage};
pub use crate::journal::Usage;
use crate::journal::{Fact, Log, Saved, Shortfall, fingerprint};
use crate::json::{Dialect, Printer};
use crate::plan::Plan;
use crate::tape::{Destination, Shelf, Writer};
use crate::value::{Digest, Leaf, Value};

/// After a large commit, its buffer shrinks to this.
const KEPT_ROOM: usize = 4 << 20;

pub struct Journal<L> {
    /// The number of the next record.
    pub counter: u64,
    pub log: Option<Box<Log>>,
    pub usage: Usage,
    pub shelf: Shelf<L>,
    /// Tells the workflow from others in executions' keys. `None` for a run that was begun in format 1.
    pub key_scope: Option<u64>,
    /// The graphs as they were before the run's upgrades.
    pub upgrades: Option<Arc<Lineages<L>>>,
    spill: Spill,
    /// Facts that the store has not been handed yet; `None` if the run has no store.
    unsaved: Option<Vec<u8>>,
    /// How many facts were noted for the store, and how many of those it was handed and has committed.
    noted: u64,
    handed_over: u64,
    committed: u64,
    /// Only after a resume or a retry can the log hold anything of an execution that is starting.
    pub(super) may_recall: bool,
    pub(super) answers: Answers,
    scratch: Vec<u8>,
}

impl<L: Leaf> Journal<L> {
    pub fn new(spill: Spill) -> Self {
        Journal {
            counter: 0,
            log: None,
            usage: Usage::default(),
            shelf: Shelf::new(spill),
            key_scope: None,
            upgrades: None,
            spill,
            unsaved: None,
            noted: 0,
            handed_over: 0,
            committed: 0,
            may_recall: false,
            answers: Answers::default(),
            scratch: Vec::new(),
        }
    }

    /// Returns the shortfall of the run's own frame.
    pub fn restore(&mut self, saved: &Saved) -> Option<Box<Shortfall>> {
        self.log = Log::of(saved, self.spill);
        let totals = saved.totals();
        (self.counter, self.usage) = (saved.counter, totals.usage);
        totals.answers.into_iter().for_each(|(number, hash)| self.answers.add(number, hash));
        self.may_recall = true;
        totals.shortfall
    }

    /// What [`Self::restore`] would make of its facts.
    pub(super) fn fork(&mut self) -> Self {
        Journal {
            counter: self.counter,
            log: self.log.as_mut().map(|log| Box::new(log.fork())),
            usage: self.usage,
            shelf: self.shelf.fork(),
            key_scope: self.key_scope,
            upgrades: self.upgrades.clone(),
            may_recall: true,
            answers: self.answers.clone(),
            ..Journal::new(self.spill)
        }
    }

    /// From now on no call starts while a fact is uncommitted.
    pub fn attach_store(&mut self) {
        self.unsaved = Some(Vec::new());
    }

    /// Gives `take` the facts that the store has not been handed yet, if any, and the mark for [`Self::committed`].
    pub fn take_facts<T>(&mut self, take: impl FnOnce(&[u8], u64) -> T) -> Option<T> {
        let unsaved = self.unsaved.as_mut().filter(|_| self.handed_over != self.noted)?;
        self.handed_over = self.noted;
        let taken = take(unsaved, self.noted);
        unsaved.clear();
        unsaved.shrink_to(KEPT_ROOM);
        Some(taken)
    }

    /// For what goes to the store beside the facts.
    pub fn ask_for_commit(&mut self) {
        self.noted += 1;
    }

    pub fn committed(&mut self, mark: u64) {
        self.committed = self.committed.max(mark);
    }

    pub(super) fn log_to_recall(&mut self) -> Option<&mut Log> {
        self.log.as_deref_mut().filter(|_| self.may_recall)
    }

    pub(super) fn recall(&mut self, key: &str, name: &str, fingerprint: u64) -> Option<Value<L>> {
        let log = self.log.as_mut().filter(|_| self.may_recall)?;
        let memo = log.find_memo(key, name).filter(|memo| memo.fingerprint == fingerprint)?;
        Some(log.value_of(memo, &self.shelf))
    }

    pub fn stages_of(&self, graph: &str) -> &[Stage<L>] {
        self.upgrades.as_ref().and_then(|upgrades| upgrades.get(graph)).map_or(&[], |stages| stages)
    }

    #[inline]
    pub fn is_stored(&self) -> bool {
        self.unsaved.is_some()
    }

    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.noted != self.committed
    }

    pub(super) fn note(&mut self, fact: &Fact<'_, L>, key: &str) {
        let is_in_ledger = key.is_empty() && matches!(fact, Fact::Record { .. } | Fact::Edges { .. });
        if !is_in_ledger {
            let log = self.log.get_or_insert_with(|| Box::new(Log::new(self.spill)));
            log.append(|out| {
                fact.write(out, self.counter, key, &mut Writer(Destination::Shelf(&self.shelf)))
            });
        }
        if let Some(unsaved) = &mut self.unsaved {
            // The large values that it needs go first.
            self.scratch.clear();
            fact.write(
                &mut self.scratch,
                self.counter,
                key,
                &mut Writer(Destination::Store(&self.shelf, unsaved)),
            );
            unsaved.extend_from_slice(&self.scratch);
            self.noted += 1;
        }
    }

    /// For what is stored beside the facts, and shares their large values.
    pub(super) fn writer_to_store(&mut self) -> Option<Writer<'_, L>> {
        self.unsaved.as_mut().map(|unsaved| Writer(Destination::Store(&self.shelf, unsaved)))
    }

    pub(super) fn note_usage(&mut self, key: &str, usage: Usage, bill: &Value<L>, sent: &Value<L>) {
        self.note(&Fact::Usage { usage, bill, sent }, key);
        self.usage.add(usage);
    }

    /// Call just before the answer's record is counted.
    pub(super) fn note_answer(&mut self, pause: &str, answer: &Value<L>) {
        let fingerprint = self.fingerprint(pause, std::iter::once(answer));
        self.note(&Fact::Answer { fingerprint }, pause);
        self.answers.add(self.counter, fingerprint);
    }

    /// All the run's facts, given its own frame.
    pub fn facts_with(&self, root: &Frame<L>, plan: &Plan<L>) -> Vec<u8> {
        self.facts_without(None, root, plan).0
    }

    /// With the digests of the large values among them.
    fn facts_without(
        &self,
        value: Option<Digest>,
        root: &Frame<L>,
        plan: &Plan<L>,
    ) -> (Vec<u8>, Vec<Digest>) {
        let (ledger, mut facts) = (&root.ledger, Vec::new());
        let mut writer = Writer(Destination::Shelf(&self.shelf));
        for (node, id) in root.ids(plan).enumerate() {
            for entry in ledger.entries(node, 0) {
                Fact::Record { node: id, entry: &entry }.write(&mut facts, 0, "", &mut writer);
            }
        }
        self.log.iter().flat_map(|log| log.segments()).for_each(|more| facts.extend_from_slice(more));
        Fact::Input { value: &ledger.input, previous: &Value::Null }.write(
            &mut facts,
            self.counter,
            "",
            &mut writer,
        );
        let mut all = Vec::new();
        let digests = self.shelf.write_referred(&mut all, &facts, value);
        if all.is_empty() {
            return (facts, digests);
        }
        all.append(&mut facts);
        (all, digests)
    }

    /// Tells whether a child or a memo was made for these values.
    pub(super) fn fingerprint<'a>(&self, name: &str, values: impl Iterator<Item = &'a Value<L>>) -> u64 {
        values.fold(fingerprint(name.as_bytes(), 0), |so_far, value| {
            if self.key_scope.is_some() {
                return fingerprint(&self.shelf.digest(value).0.to_le_bytes(), so_far);
            }
            // A run that was begun in format 1 has fingerprints of JSON, in its facts and in its keys.
            let mut printer = Printer::new(Dialect::Strict, &self.shelf);
            printer.whole(value);
            fingerprint(&fingerprint(&printer.out, 0).to_le_bytes(), so_far)
        })
    }
}

impl<H: Host> Machine<H> {
    pub(super) fn note_record(&mut self, frame: usize, node: usize) {
        let frame = &self.frames[frame];
        if let Some(entry) = frame.frame.ledger.history(node).latest_entry() {
            let node = &frame.program.plan.nodes[node].id;
            self.journal.note(&Fact::Record { node, entry: &entry }, frame.key());
        }
    }

    pub(super) fn note_edges(&mut self, frame: usize, node: usize) {
        let frame = &self.frames[frame];
        if let Some(entry) = frame.frame.ledger.history(node).latest_entry() {
            let node = &frame.program.plan.nodes[node].id;
            self.journal.note(&Fact::Edges { node, route: &entry.route }, frame.key());
        }
    }

    /// Call just before the frame gets a record that rests on a child that was `Partial`. The frame passes that
    /// on only if it does not fail: how far its other branches had got by then depends on timing.
    pub(super) fn note_shortfall(&mut self, frame: usize, shortfall: Shortfall) {
        let frame = &mut self.frames[frame];
        self.journal.note(&Fact::Shortfall(&shortfall), frame.key());
        shortfall.join(&mut frame.shortfall);
    }

    /// The facts from which a store that has nothing of the run yet could rebuild it as it stands.
    pub fn facts_so_far(&self) -> Vec<u8> {
        self.facts_beside(None)
    }

    /// Likewise for a store that has one `shared` value already. All the run's facts only refer to that.
    pub fn facts_beside(&self, shared: Option<&Value<H::Leaf>>) -> Vec<u8> {
        let (root, shelf) = (&self.frames[ROOT], &self.journal.shelf);
        let shared = shared.map(|value| {
            // Once it is on the shelf, a list that begins with it is written as an extension.
            Writer(Destination::Shelf(shelf)).value(&mut Vec::new(), value);
            shelf.digest(value)
        });
        let (facts, digests) = self.journal.facts_without(shared, &root.frame, &root.program.plan);
        shelf.enter_store(digests.into_iter().chain(shared));
        facts
    }

    /// Ends the run as an `Error`, even if it has ended, because a value that calls were given was changed.
    /// What they did since it had `trusted` records may rest on the change, and is forgotten.
    pub fn distrust(&mut self, trusted: u64, message: String) {
        self.stop(Status::Error, None, false);
        self.overrule(message);
        // A store has only records whose calls' values were checked in full.
        if self.journal.is_stored() {
            return;
        }
        let Ok(saved) =
            Saved::from_journal(Arc::new(self.facts_so_far())).map(|saved| saved.trusted_until(trusted))
        else {
            return;
        };
        let root = &mut self.frames[ROOT];
        let (key_scope, upgrades) = (self.journal.key_scope, self.journal.upgrades.take());
        self.journal = Journal { key_scope, upgrades, ..Journal::new(self.journal.spill) };
        let (input, shelf) = (root.frame.ledger.input.clone(), self.journal.shelf.clone());
        root.frame = Frame::new(&root.program.plan, input, root.program.retention, shelf);
        self.seats.forget_from(trusted);
        _ = self.replay(&saved, []);
    }
}
