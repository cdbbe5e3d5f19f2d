//! An earlier run, as a run that reuses it sees it.
//!
//! Each frame is retraced only as far as its records are asked for, so that outputs are mostly decoded once.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::frame::{Lineages, Retrace, Traced};
use crate::journal::{Log, Saved, SavedRecord};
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
}

impl<L: Leaf> Earlier<L> {
    pub fn new(saved: Arc<Saved>, lineages: Arc<Lineages<L>>, retention: Retention) -> Self {
        let (log, shelf) = (Log::of(&saved, retention.spill), saved.shelf(retention.spill));
        Earlier { saved, log, shelf, lineages, retention }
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

/// The earlier run's frame that has the same key as one of this run.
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
    steps: std::collections::VecDeque<EarlierStep>,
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

    /// The node's version and that of its model, in each stage that these records' numbers fall in.
    pub fn versions(&self, id: &str, first: u64, last: u64) -> impl Iterator<Item = Option<(u64, u64)>> {
        let stages = &self.retrace.stages;
        let [first, last] = [first, last].map(|number| stages.partition_point(|stage| stage.until <= number));
        (first..=last).map(move |stage| {
            stages.get(stage).and_then(|stage| stage.versions.get(stage.plan.find(id)?).copied())
        })
    }
}
