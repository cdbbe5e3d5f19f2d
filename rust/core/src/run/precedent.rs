//! An earlier run, as a run that reuses it sees it.
//!
//! Each frame is retraced only as far as its records are asked for, so that outputs are mostly decoded once.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::marks::FILE;
use crate::frame::{Lineages, Retrace, Stage, Traced};
use crate::journal::{Log, Memo, Saved, SavedRecord};
use crate::ledger::Retention;
use crate::plan::Plan;
use crate::tape::Shelf;
use crate::value::{Digest, Digester, Leaf, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Treatment {
    /// It runs, and nothing beneath it is reused.
    Afresh,
    /// It runs and calls its model. Its children are treated on their own.
    Live,
    /// It runs, but its children and model calls may be reused.
    Opened,
    Usual,
}

pub struct ReuseRule {
    pub id: String,
    pub treatment: Treatment,
    /// That it, or a step beneath it, looked beyond its variables is no reason to run it again.
    pub is_trusted: bool,
    pub version: u64,
    /// Of its providers, models and servers.
    pub model: u64,
}

pub struct Earlier<L> {
    pub(super) saved: Arc<Saved>,
    pub log: Option<Box<Log>>,
    pub shelf: Shelf<L>,
    pub lineages: Arc<Lineages<L>>,
    retention: Retention,
    /// By the key of the new run's execution whose children are being paired with this run's.
    pairings: FxHashMap<String, Pairing>,
}

/// Which child frames of an earlier execution stand for which of the new one.
#[derive(Default)]
struct Pairing {
    /// The earlier children's numbers, in order, by the fingerprint of their program and input.
    by_input: FxHashMap<u64, VecDeque<usize>>,
    untaken: FxHashSet<usize>,
    /// The earlier number for each new one.
    chosen: FxHashMap<usize, usize>,
}

impl<L: Leaf> Earlier<L> {
    pub fn new(saved: Arc<Saved>, lineages: Arc<Lineages<L>>, retention: Retention) -> Self {
        let (log, shelf) = (Log::of(&saved, retention.spill), saved.shelf(retention.spill));
        Earlier { saved, log, shelf, lineages, retention, pairings: FxHashMap::default() }
    }

    /// Chooses an earlier child of `earlier` for each new child of `execution`, from the number `first` on.
    ///
    /// A child gets the first one that had the same input. Failing that, it gets the one in its place, unless
    /// another has taken that.
    pub(super) fn pair(&mut self, execution: &str, earlier: &str, first: usize, fingerprints: &[u64]) {
        let Some(log) = &mut self.log else { return };
        let pairing = self.pairings.entry(execution.to_owned()).or_default();
        if first == 0 {
            *pairing = Pairing::default();
            for (number, fingerprint) in log.children_of(earlier) {
                pairing.by_input.entry(fingerprint).or_default().push_back(number);
                pairing.untaken.insert(number);
            }
        }
        for (number, fingerprint) in (first..).zip(fingerprints) {
            let mut equal = std::iter::from_fn(|| pairing.by_input.get_mut(fingerprint)?.pop_front());
            if let Some(found) = equal.find(|each| pairing.untaken.remove(each)) {
                pairing.chosen.insert(number, found);
            }
        }
        for number in first..first + fingerprints.len() {
            if !pairing.chosen.contains_key(&number) && pairing.untaken.remove(&number) {
                pairing.chosen.insert(number, number);
            }
        }
    }

    /// The number of the earlier child that [`Self::pair`] chose for this one.
    pub(super) fn paired(&self, execution: &str, number: usize) -> Option<usize> {
        self.pairings.get(execution)?.chosen.get(&number).copied()
    }

    /// A memo of an execution of the node `id` in `frame`, if the node's version and that of its model fitted.
    /// `graph` is the one that has the node, if that is not the frame's, as for a flow's step.
    pub(super) fn memo(
        &mut self,
        (frame, id, index): (&str, &str, usize),
        graph: Option<&str>,
        name: &str,
        fits: impl Fn(Option<(u64, u64)>) -> bool,
    ) -> Option<Value<L>> {
        let log = self.log.as_mut()?;
        let memo = log.find_memo(&super::execution_key(frame, id, index), name)?;
        let stages =
            self.lineages.get(graph.or(frame.is_empty().then_some("")).or_else(|| log.graph_of(frame))?);
        // A memo may have come before or after a resume at its number.
        let stages = stages.map_or(&[][..], |stages| stages);
        let is_same = versions(stages, id, memo.number.saturating_sub(1), memo.number).all(fits);
        is_same.then(|| log.value_of(memo, &self.shelf))
    }

    /// The path and the digest in a memo that names a file.
    pub(super) fn file<'a>(&self, name: &'a str, memo: Memo) -> Option<(&'a str, String)> {
        Some((name.strip_prefix(FILE)?, self.log.as_ref()?.value_of(memo, &self.shelf).to_lossy_string()))
    }

    /// The frame with this key, and the name of its graph unless it is of format 1.
    pub fn frame(&mut self, key: &str) -> Option<(Arc<Saved>, Option<String>)> {
        if key.is_empty() {
            return Some((self.saved.clone(), Some(String::new())));
        }
        self.log.as_mut()?.frame(key).and_then(|frame| Some((Arc::new(frame.saved.ok()?), frame.graph)))
    }

    /// Whether an execution has remembered anything or opened a child.
    pub fn has_begun(&mut self, execution: &str) -> bool {
        self.log.as_mut().is_some_and(|log| {
            !log.frame_keys(&format!("{execution}/")).is_empty() || !log.memos_within(execution).is_empty()
        })
    }

    /// `complete` may change the frame's input.
    pub fn retrace(&mut self, key: &str, complete: impl FnOnce(Value<L>) -> Value<L>) -> Option<Retrace<L>> {
        let (saved, graph) = self.frame(key)?;
        let (stages, input) = (self.lineages.get(&graph?)?.clone(), complete(saved.input(&self.shelf)));
        Retrace::new(saved, stages, input, self.retention, self.shelf.clone())
    }
}

/// The same for the same variables, in any order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct VariablesSum(pub u128);

impl VariablesSum {
    #[inline]
    pub fn add<L: Leaf>(&mut self, name: &[u8], value: &Value<L>, digester: &mut Digester<L>) {
        self.0 = self.0.wrapping_add(Digest(xxh3_64(name).into()).then(digester.of(value)).0);
    }
}

/// A step of the earlier run that has a record.
#[derive(Clone, Copy)]
pub(super) struct EarlierStep {
    pub traced: Traced,
    pub variables: VariablesSum,
}

/// The earlier run's frame that stands for one of this run.
pub(super) struct Precedent<L> {
    pub retrace: Retrace<L>,
    /// For each node of this run's plan, its number among the saved nodes.
    saved_nodes: Vec<Option<usize>>,
    /// By saved node.
    queues: Vec<StepQueue>,
}

/// A node's steps that were retraced and have not been asked for yet.
#[derive(Clone, Default)]
struct StepQueue {
    total: usize,
    first_index: usize,
    steps: VecDeque<EarlierStep>,
}

impl<L: Leaf> Precedent<L> {
    pub fn new(retrace: Retrace<L>, plan: &Plan<L>) -> Self {
        let mut saved_nodes = vec![None; plan.nodes.len()];
        for (number, id) in retrace.saved.nodes.iter().enumerate() {
            plan.find(id).into_iter().for_each(|node| saved_nodes[node] = Some(number));
        }
        let mut queues = vec![StepQueue::default(); retrace.saved.nodes.len()];
        retrace.saved.records.iter().for_each(|record| queues[record.node].total += 1);
        Precedent { retrace, saved_nodes, queues }
    }

    #[inline]
    pub fn has_step(&self, node: usize, index: usize) -> bool {
        self.saved_nodes[node].is_some_and(|saved| index < self.queues[saved].total)
    }

    /// A node's steps must be asked for in ascending order.
    #[inline]
    pub fn step(&mut self, node: usize, index: usize, digester: &mut Digester<L>) -> Option<EarlierStep> {
        let wanted = self.saved_nodes[node].filter(|_| self.has_step(node, index))?;
        loop {
            let queue = &mut self.queues[wanted];
            while let Some(step) = queue.steps.pop_front() {
                queue.first_index += 1;
                if queue.first_index > index {
                    return Some(step).filter(|_| queue.first_index == index + 1);
                }
            }
            let mut variables = VariablesSum::default();
            let traced = self.retrace.step(|name, value| variables.add(name, &value, digester))?;
            self.queues[self.retrace.saved.records[traced.record].node]
                .steps
                .push_back(EarlierStep { traced, variables });
        }
    }

    #[inline]
    pub fn record(&self, step: EarlierStep) -> &SavedRecord {
        &self.retrace.saved.records[step.traced.record]
    }
}

/// The node's version and that of its model, in each stage that these records' numbers fall in.
pub(super) fn versions<L: Leaf>(
    stages: &[Stage<L>],
    id: &str,
    first: u64,
    last: u64,
) -> impl Iterator<Item = Option<(u64, u64)>> {
    let [first, last] = [first, last].map(|number| stages.partition_point(|stage| stage.until <= number));
    (first..=last).map(move |stage| {
        stages.get(stage).and_then(|stage| stage.versions.get(stage.plan.find(id)?).copied())
    })
}
