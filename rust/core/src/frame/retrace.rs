//! Walks through a saved frame's records, and works out the variables that each step was given.
//!
//! Nothing that a node reads can run again before the node has its record, so its bindings give the same just
//! before that record as they did when it was called.

use std::sync::Arc;

use super::replay::{Plans, Replay};
use super::{Frame, Stage};
use crate::journal::Saved;
use crate::ledger::Retention;
use crate::path::Selector;
use crate::plan::Binding;
use crate::route::Mark;
use crate::tape::Shelf;
use crate::value::{Leaf, Value};

pub struct Retrace<L> {
    pub saved: Arc<Saved>,
    pub stages: Arc<[Stage<L>]>,
    frame: Frame<L>,
    replay: Replay,
    next: usize,
    /// Those still to come, the next one last, each with the number of the record from which it holds.
    inputs: Vec<(u64, Value<L>)>,
    has_dropped_records: bool,
}

#[derive(Clone, Copy)]
pub struct Traced {
    /// An index into the saved records.
    pub record: usize,
    pub stage: usize,
    /// In the stage's plan.
    pub node: usize,
    /// False if the run noted no bindings, or a window has dropped what they read.
    pub has_variables: bool,
}

type Variables<L> = Vec<(Vec<u8>, Value<L>)>;

fn plans<L>(stages: &[Stage<L>]) -> Option<Plans<'_, L>> {
    stages.split_last().map(|(last, earlier)| Plans(earlier, &last.plan))
}

impl<L: Leaf> Retrace<L> {
    /// `input` is the frame's last one. `None` if there is no stage.
    pub fn new(
        saved: Arc<Saved>,
        stages: Arc<[Stage<L>]>,
        input: Value<L>,
        retention: Retention,
        shelf: Shelf<L>,
    ) -> Option<Self> {
        let (mut inputs, mut input) = (Vec::new(), input);
        for (number, earlier) in saved.earlier_inputs(&shelf).into_iter().rev() {
            inputs.push((number, std::mem::replace(&mut input, earlier)));
        }
        let plans = plans(&stages)?;
        let mut frame = Frame::new(plans.1, input, Retention { window_only: false, ..retention }, shelf);
        let replay = Replay::new(&mut frame, &plans, &saved, true);
        let has_dropped_records = saved.records.iter().any(|record| record.is_dropped());
        Some(Retrace { saved, stages, frame, replay, next: 0, inputs, has_dropped_records })
    }

    /// Goes past the next record, and gives `see` each variable's name and value. `None` at the end, or if
    /// the record does not follow from those before it.
    #[inline]
    pub fn step(&mut self, mut see: impl FnMut(&[u8], Value<L>)) -> Option<Traced> {
        let (saved, plans, frame) = (&*self.saved, plans(&self.stages)?, &mut self.frame);
        let record = saved.records.get(self.next)?;
        let index = std::mem::replace(&mut self.next, usize::MAX);
        while let Some((_, input)) = self.inputs.pop_if(|(from, _)| *from <= record.stamp.number) {
            frame.ledger.input = input;
        }
        let node = self.replay.start(frame, &plans, saved, record).ok()?;
        let stage = &self.stages[self.replay.stage];
        if node >= stage.plan.nodes.len() {
            // A flow's call. Its arguments are in the journal.
            self.replay.finish(frame, &plans, saved, (record, node)).ok()?;
            self.next = index + 1;
            return Some(Traced { record: index, stage: self.replay.stage, node, has_variables: false });
        }
        let mut has_variables = !stage.versions.is_empty() && record.route.first() != Some(&Mark::ASIDE);
        if stage.spreads_input {
            frame.ledger.input.entries().iter().for_each(|(name, value)| see(&name.as_text(), value.clone()));
        }
        for (name, binding) in &stage.plan.nodes[node].bindings {
            match frame.value(&stage.plan, node, binding) {
                Ok(value) if !(self.has_dropped_records && reads_many(binding)) => {
                    see(name.as_bytes(), value)
                }
                _ => has_variables = false,
            }
        }
        self.replay.finish(frame, &plans, saved, (record, node)).ok()?;
        self.next = index + 1;
        Some(Traced { record: index, stage: self.replay.stage, node, has_variables })
    }

    /// After the last record: the nodes that were due, each with its number of records and its variables.
    pub fn due(mut self) -> Vec<(String, usize, Variables<L>)> {
        let Some(plans) = plans(&self.stages).filter(|_| self.next == self.saved.records.len()) else {
            return Vec::new();
        };
        if self.replay.end(&mut self.frame, &plans, &self.saved).is_err() {
            return Vec::new();
        }
        let (frame, plan) = (&mut self.frame, plans.1);
        let spreads_input = self.stages.last().is_some_and(|stage| stage.spreads_input);
        let due: Vec<_> = frame.schedule.due(plan).collect();
        let describe = |node: usize| {
            let spread = frame.ledger.input.entries().iter().filter(|_| spreads_input);
            let mut variables: Vec<_> =
                spread.map(|(name, value)| (name.as_text().to_vec(), value.clone())).collect();
            for (name, binding) in &plan.nodes[node].bindings {
                variables.push((name.as_bytes().to_vec(), frame.value(plan, node, binding).ok()?));
            }
            Some((plan.nodes[node].id.clone(), frame.ledger.history(node).len(), variables))
        };
        due.into_iter().filter_map(describe).collect()
    }

    /// `None` if a window has dropped them.
    #[inline]
    pub fn outputs(&self, traced: Traced) -> Option<Value<L>> {
        match traced.record + 1 == self.next {
            true => self.frame.ledger.history(traced.node).latest().cloned(),
            false => self.saved.decoded(&self.saved.records[traced.record], &self.frame.ledger.shelf),
        }
    }
}

fn reads_many<L>(binding: &Binding<L>) -> bool {
    binding.paths().iter().any(|path| matches!(path.selector, Selector::All | Selector::Slice(..)))
}
