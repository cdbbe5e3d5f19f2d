//! Brings a new frame to where a saved one stood. No condition is evaluated.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Frame;
use super::upgrade::Rounds;
use crate::journal::{Restorer, Saved, SavedRecord};
use crate::plan::Plan;
use crate::route::{Fate, Mark};
use crate::short_id::ShortId;
use crate::value::Leaf;

/// A graph as it was for a part of a run.
pub struct Stage<L> {
    /// The number of the first record after it.
    pub until: u64,
    pub plan: Arc<Plan<L>>,
    /// The records whose edges were undecided at its end. Their routes are those of a later stage.
    pub undecided: Vec<u64>,
    /// For each node, its version and that of its model. Empty if the plan is only a shape, with no bindings.
    pub versions: Vec<(u64, u64)>,
    /// It is a tool, whose variables are the frame's input.
    pub spreads_input: bool,
}

/// Each graph's stages, oldest first, by its name.
pub type Lineages<L> = FxHashMap<String, Arc<[Stage<L>]>>;

/// The plans that a frame's records were made under: the earlier ones, and then the last.
pub(super) struct Plans<'a, L>(pub &'a [Stage<L>], pub &'a Plan<L>);

impl<'a, L> Plans<'a, L> {
    #[inline]
    pub fn at(&self, stage: usize) -> &'a Plan<L> {
        self.0.get(stage).map_or(self.1, |stage| &stage.plan)
    }
}

/// A replay under way: [`Self::start`] and [`Self::finish`] for each record, and then [`Self::end`].
pub(super) struct Replay {
    pub stage: usize,
    /// For each of the saved nodes, its number in the stage's plan.
    nodes: Vec<Option<usize>>,
    restorer: Restorer,
    rounds: Rounds,
    /// The records whose edges wait for a later stage.
    waiting: Vec<SavedRecord>,
}

impl Replay {
    /// The frame is new, and was made for the last plan.
    pub fn new<L: Leaf>(frame: &mut Frame<L>, plans: &Plans<'_, L>, saved: &Saved, decode_all: bool) -> Self {
        saved.values.iter().for_each(|values| frame.ledger.shelf.adopt(values));
        // A frame that had no record yet has nothing to carry over.
        let first = saved.records.first().map_or(u64::MAX, |record| record.stamp.number);
        let stage = plans.0.partition_point(|stage| stage.until <= first);
        if stage < plans.0.len() {
            frame.begin_with(plans.at(stage));
        }
        Replay {
            stage,
            nodes: numbers_in(plans.at(stage), saved),
            restorer: Restorer::new(saved, decode_all || frame.ledger.is_window_only()),
            rounds: Rounds::default(),
            waiting: Vec::new(),
        }
    }

    /// Gives the record's node. The frame is then as it was when that started.
    #[inline]
    pub fn start<L: Leaf>(
        &mut self,
        frame: &mut Frame<L>,
        plans: &Plans<'_, L>,
        saved: &Saved,
        record: &SavedRecord,
    ) -> Result<usize, String> {
        while plans.0.get(self.stage).is_some_and(|stage| stage.until <= record.stamp.number) {
            self.next_stage(frame, plans, saved)?;
        }
        let (plan, id) = (plans.at(self.stage), &saved.nodes[record.node]);
        if Mark::call_in(&record.route).is_some() && plan.find(id).is_none() {
            let node = *self.nodes[record.node].get_or_insert_with(|| frame.node_of_step(plan, id));
            frame.note_record_of_call(plan, node, &record.route);
            return Ok(node);
        }
        let node =
            self.nodes[record.node].ok_or_else(|| format!("it has records of an unknown node `{id}`"))?;
        if record.route.first() != Some(&Mark::ASIDE) && !frame.schedule.force(plan, node) {
            return Err(does_not_follow(record, id));
        }
        Ok(node)
    }

    #[inline]
    pub fn finish<L: Leaf>(
        &mut self,
        frame: &mut Frame<L>,
        plans: &Plans<'_, L>,
        saved: &Saved,
        (record, node): (&SavedRecord, usize),
    ) -> Result<(), String> {
        self.restorer.restore(saved, record, node, &mut frame.ledger);
        self.follow(frame, plans, record, node)
    }

    #[inline]
    fn follow<L: Leaf>(
        &mut self,
        frame: &mut Frame<L>,
        plans: &Plans<'_, L>,
        record: &SavedRecord,
        node: usize,
    ) -> Result<(), String> {
        if matches!(record.route.first(), Some(&Mark::ASIDE | &Mark::UNDECIDED)) {
            return Ok(());
        }
        let plan = plans.at(self.stage);
        if let Some(stage) = plans.0.get(self.stage) {
            if stage.undecided.contains(&record.stamp.number) {
                self.waiting.push(record.clone());
                return Ok(());
            }
            self.rounds.note(&frame.schedule, plan, node);
        }
        if let [mark] = record.route[..]
            && let Some((rank, Fate::Taken)) = mark.as_edge()
            && let Some(&edge) = plan.nodes[node].by_rank.get(rank)
        {
            frame.schedule.hop(plan, edge);
            return Ok(());
        }
        let mut ranks = record.route.iter().filter_map(|mark| mark.as_edge());
        if ranks.any(|(rank, _)| rank >= plan.nodes[node].by_rank.len()) {
            return Err(does_not_follow(record, &plan.nodes[node].id));
        }
        frame.follow(plan, node, &record.route);
        Ok(())
    }

    #[cold]
    fn next_stage<L: Leaf>(
        &mut self,
        frame: &mut Frame<L>,
        plans: &Plans<'_, L>,
        saved: &Saved,
    ) -> Result<(), String> {
        let (old, new) = (plans.at(self.stage), plans.at(self.stage + 1));
        self.rounds.end_stage(old);
        frame.carry_over(old, new, &self.rounds);
        (self.stage, self.nodes) = (self.stage + 1, numbers_in(new, saved));
        for record in std::mem::take(&mut self.waiting) {
            let node = self.nodes[record.node].filter(|&node| frame.schedule.force(new, node));
            let node = node.ok_or_else(|| does_not_follow(&record, &saved.nodes[record.node]))?;
            self.follow(frame, plans, &record, node)?;
        }
        Ok(())
    }

    pub fn end<L: Leaf>(
        mut self,
        frame: &mut Frame<L>,
        plans: &Plans<'_, L>,
        saved: &Saved,
    ) -> Result<(), String> {
        while self.stage < plans.0.len() {
            self.next_stage(frame, plans, saved)?;
        }
        frame.has_undecided = true;
        frame.schedule.end_replay(plans.1);
        Ok(())
    }
}

fn numbers_in<L: Leaf>(plan: &Plan<L>, saved: &Saved) -> Vec<Option<usize>> {
    saved.nodes.iter().map(|id| plan.find(id)).collect()
}

#[cold]
fn does_not_follow(record: &SavedRecord, node: &str) -> String {
    let id = ShortId::new(record.stamp.number);
    format!("record `{id}` of `{node}` does not follow from the records before it")
}

impl<L: Leaf> Frame<L> {
    /// `earlier` are the graph's stages before its upgrades. Unless a window needs them all, only each
    /// node's last record is decoded.
    pub fn replay(&mut self, plan: &Plan<L>, saved: &Saved, earlier: &[Stage<L>]) -> Result<(), String> {
        let plans = Plans(earlier, plan);
        let mut replay = Replay::new(self, &plans, saved, false);
        for record in &saved.records {
            let node = replay.start(self, &plans, saved, record)?;
            replay.finish(self, &plans, saved, (record, node))?;
        }
        replay.end(self, &plans, saved)
    }
}
