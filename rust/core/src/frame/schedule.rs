//! The worklist: which node may start next.
//!
//! A unit is active from when an edge is taken into it until it has finished. It starts when no active
//! unit must precede it; a loop's round ends when nothing in it is active. Dead nodes are never visited:
//! whether one was skipped is worked out from clock readings when a binding asks.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::slot_set::SlotSet;
use super::upgrade::Rounds;
use crate::plan::{Edge, Hop, Plan, Rivalry, TOP, Unit};
use crate::value::Leaf;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct SlotState {
    is_active: bool,
    /// A list, linked through `next_waiter`, of the slots that are waiting for this one.
    first_waiter: u32,
    next_waiter: u32,
    ran_at: u64,
}

#[derive(Clone, Copy, Default)]
struct BlockState {
    is_running: bool,
    /// A back edge was taken in this round.
    repeats: bool,
    active: u32,
    round_began_at: u64,
    /// When the round before began; in the first round, when the loop was entered.
    last_round_began_at: u64,
}

impl BlockState {
    #[inline(always)]
    fn begin_round(&mut self, clock: &mut u64) {
        *clock += 1;
        self.last_round_began_at = std::mem::replace(&mut self.round_began_at, *clock);
    }
}

#[derive(Clone, Copy, Default)]
pub struct EdgeState {
    pub count: u64,
    /// How much of its limit is used, since its loop was entered or, with `limit_is_per_run`, in all.
    pub spent: u64,
    pub was_limited: bool,
    pub was_limited_by_default: bool,
}

impl EdgeState {
    #[inline(always)]
    fn note_taken(&mut self) {
        (self.count, self.spent) = (self.count + 1, self.spent + 1);
    }
}

#[derive(Clone)]
pub struct Schedule {
    slots: Vec<SlotState>,
    blocks: Vec<BlockState>,
    pub edges: Vec<EdgeState>,
    active: SlotSet,
    /// Active slots of running blocks that may have nothing left to wait for.
    candidates: VecDeque<u32>,
    /// A node that may start, and that is no candidate since it came by [`Self::hop`].
    successor: Option<usize>,
    /// For each watch, when the round began in which its node last ran.
    watched_rounds: Vec<u64>,
    /// Ticks at the start of each round.
    clock: u64,
}

impl Schedule {
    pub fn new<L>(plan: &Plan<L>) -> Self {
        let mut schedule = Schedule::idle(plan);
        for &entry in &plan.loops.entries {
            schedule.activate(plan, entry);
        }
        schedule
    }

    #[inline]
    fn idle<L>(plan: &Plan<L>) -> Self {
        let idle = SlotState { is_active: false, first_waiter: NONE, next_waiter: NONE, ran_at: 0 };
        let mut schedule = Schedule {
            slots: vec![idle; plan.order.slots.len()],
            blocks: vec![BlockState::default(); plan.loops.blocks.len()],
            edges: vec![EdgeState::default(); plan.edges.len()],
            active: SlotSet::new(plan.order.slots.len()),
            candidates: VecDeque::new(),
            successor: None,
            watched_rounds: vec![0; plan.watch_count],
            clock: 0,
        };
        schedule.blocks[TOP].is_running = true;
        schedule
    }

    pub fn is_finished(&self) -> bool {
        self.blocks[TOP].active == 0
    }

    pub fn is_active<L>(&self, plan: &Plan<L>, node: usize) -> bool {
        self.slots[plan.order.slot_of_node(node)].is_active
    }

    /// The nodes that are sure to run, or to finish, if the frame goes on.
    pub fn due<'a, L>(&'a self, plan: &'a Plan<L>) -> impl Iterator<Item = usize> + 'a {
        let repeating = self.blocks.iter().zip(&plan.loops.blocks).filter(|(state, _)| state.repeats);
        (0..plan.nodes.len())
            .filter(|&node| self.is_active(plan, node))
            .chain(repeating.map(|(_, block)| block.head))
    }

    #[inline(always)]
    fn activate<L>(&mut self, plan: &Plan<L>, node: usize) {
        let mut slot = plan.order.slot_of_node(node);
        while !self.slots[slot].is_active {
            self.slots[slot].is_active = true;
            self.active.insert(slot);
            let block = plan.order.slots[slot].block;
            self.blocks[block].active += 1;
            if self.blocks[block].is_running {
                self.candidates.push_back(slot as u32);
                return;
            }
            slot = plan.order.slot_of_block(block);
        }
    }

    /// The next node that may start. Each is given once.
    #[inline(always)]
    pub fn next<L>(&mut self, plan: &Plan<L>) -> Option<usize> {
        if self.successor.is_some() {
            return self.successor.take();
        }
        loop {
            let slot = self.candidates.pop_front()?;
            let place = &plan.order.slots[slot as usize];
            if self.blocks[place.block].active > 1 {
                // The last is likely to finish last, so that this slot is looked at only once more.
                let mut spans = place.preceding.iter().rev();
                if let Some(first) =
                    spans.find_map(|span| self.active.last_in(span.start as usize..span.end as usize))
                {
                    self.slots[slot as usize].next_waiter =
                        std::mem::replace(&mut self.slots[first].first_waiter, slot);
                    continue;
                }
            }
            match place.unit {
                Unit::Node(node) => return Some(node),
                Unit::Loop(block) => self.enter(plan, block),
            }
        }
    }

    /// What [`Self::next`] would give, if there is nothing else and that takes no search.
    #[inline(always)]
    pub fn successor(&self) -> Option<usize> {
        self.successor.filter(|_| self.candidates.is_empty())
    }

    #[inline(always)]
    pub fn forget_candidates(&mut self) {
        self.successor = None;
        self.candidates.clear();
    }

    #[inline(never)]
    fn enter<L>(&mut self, plan: &Plan<L>, block: usize) {
        self.clock += 1;
        let state = &mut self.blocks[block];
        state.is_running = true;
        (state.round_began_at, state.last_round_began_at) = (self.clock, self.clock);
        for &edge in &plan.loops.blocks[block].afresh {
            self.edges[edge].spent = 0;
        }
        let mut slots = plan.order.slots_of_block[block].clone();
        while let Some(slot) = self.active.last_in(slots.clone()) {
            self.candidates.push_front(slot as u32);
            slots.end = slot;
        }
    }

    #[inline(always)]
    pub fn take<L>(&mut self, plan: &Plan<L>, edge: usize) {
        self.edges[edge].note_taken();
        let edge = &plan.edges[edge];
        if edge.is_back {
            self.blocks[plan.loops.block_of[edge.target]].repeats = true;
        } else {
            self.activate(plan, edge.target);
        }
    }

    /// Call after the node's edges were taken.
    #[inline(always)]
    pub fn finish<L>(&mut self, plan: &Plan<L>, node: usize) {
        let mut slot = plan.order.slot_of_node(node);
        self.note_run(plan, node, slot);
        loop {
            self.deactivate(slot);
            let block = plan.order.slots[slot].block;
            let state = &mut self.blocks[block];
            state.active -= 1;
            if state.active > 0 || block == TOP {
                return;
            }
            if std::mem::take(&mut state.repeats) {
                state.begin_round(&mut self.clock);
                return self.activate(plan, plan.loops.blocks[block].head);
            }
            state.is_running = false;
            slot = plan.order.slot_of_block(block);
        }
    }

    /// [`Self::take`] and [`Self::finish`], for a node that takes only this edge. If nothing else is active in its
    /// block, nothing waits for it and nothing can precede the target, which so takes its place, unless
    /// other nodes are ready, and come first.
    #[inline(always)]
    pub fn hop<L>(&mut self, plan: &Plan<L>, edge: usize) {
        let Edge { source, target, is_back, ref hop, .. } = plan.edges[edge];
        let (&Some(Hop { block, from, to }), None, true) = (hop, self.successor, self.candidates.is_empty())
        else {
            return self.take_and_finish(plan, edge);
        };
        if !matches!(self.blocks[block], BlockState { active: 1, repeats: false, .. }) {
            return self.take_and_finish(plan, edge);
        }
        self.edges[edge].note_taken();
        self.note_run(plan, source, from);
        if is_back {
            self.blocks[block].begin_round(&mut self.clock);
        }
        if from != to {
            (self.slots[from].is_active, self.slots[to].is_active) = (false, true);
            self.active.remove(from);
            self.active.insert(to);
        }
        self.successor = Some(target);
    }

    #[inline(never)]
    fn take_and_finish<L>(&mut self, plan: &Plan<L>, edge: usize) {
        self.take(plan, edge);
        self.finish(plan, plan.edges[edge].source);
    }

    #[inline(always)]
    fn note_run<L>(&mut self, plan: &Plan<L>, node: usize, slot: usize) {
        self.slots[slot].ran_at = self.clock;
        if !self.watched_rounds.is_empty() {
            for watch in &plan.nodes[node].watches {
                self.watched_rounds[watch.number] = self.blocks[watch.block].round_began_at;
            }
        }
    }

    #[inline(always)]
    fn deactivate(&mut self, slot: usize) {
        self.slots[slot].is_active = false;
        self.active.remove(slot);
        let mut waiter = std::mem::replace(&mut self.slots[slot].first_waiter, NONE);
        while waiter != NONE {
            self.candidates.push_front(waiter);
            waiter = self.slots[waiter as usize].next_waiter;
        }
    }

    /// For replay: starts a node without asking what precedes it, since the waits may have changed.
    /// False if no edge has led to it. Call [`Self::end_replay`] before [`Self::next`].
    #[inline]
    pub fn force<L>(&mut self, plan: &Plan<L>, node: usize) -> bool {
        if !self.is_active(plan, node) {
            return false;
        }
        let mut entering = Vec::new();
        let mut block = plan.loops.block_of[node];
        while !self.blocks[block].is_running {
            entering.push(block);
            block = plan.loops.blocks[block].parent;
        }
        entering.into_iter().rev().for_each(|block| self.enter(plan, block));
        self.forget_candidates();
        true
    }

    /// A copy in which the nodes that were given out and have not finished are given again.
    pub fn fork<L>(&self, plan: &Plan<L>) -> Self {
        let mut fork = self.clone();
        fork.slots.iter_mut().for_each(|slot| slot.first_waiter = NONE);
        fork.end_replay(plan);
        fork
    }

    pub fn end_replay<L>(&mut self, plan: &Plan<L>) {
        self.forget_candidates();
        for (slot, place) in plan.order.slots.iter().enumerate() {
            let has_begun = matches!(place.unit, Unit::Loop(block) if self.blocks[block].is_running);
            if self.slots[slot].is_active && self.blocks[place.block].is_running && !has_begun {
                self.candidates.push_back(slot as u32);
            }
        }
    }

    pub(super) fn is_running(&self, block: usize) -> bool {
        self.blocks[block].is_running
    }

    pub(super) fn round_began_at(&self, block: usize) -> u64 {
        self.blocks[block].round_began_at
    }

    /// The same position in another plan, for a replay to go on from.
    pub(super) fn carried_over<L: Leaf>(&self, old: &Plan<L>, new: &Plan<L>, rounds: &Rounds) -> Schedule {
        let mut next = Schedule { clock: self.clock, ..Schedule::idle(new) };
        let heads: FxHashMap<_, _> =
            (1..self.blocks.len()).map(|block| (old.head_of(block), block)).collect();
        for block in 1..next.blocks.len() {
            if let Some(&same) = heads.get(new.head_of(block)) {
                next.blocks[block] = BlockState { is_running: false, active: 0, ..self.blocks[same] };
            }
        }
        for (node, planned) in new.nodes.iter().enumerate() {
            let Some(same) = old.find(&planned.id) else { continue };
            let ran_at = self.slots[old.order.slot_of_node(same)].ran_at;
            next.slots[new.order.slot_of_node(node)].ran_at = ran_at;
            for watch in &planned.watches {
                let guessed = ran_at.min(next.blocks[watch.block].round_began_at);
                next.watched_rounds[watch.number] =
                    rounds.of(&planned.id, new.head_of(watch.block)).unwrap_or(guessed);
            }
            if self.is_active(old, same) {
                next.activate(new, node);
            }
        }
        for block in 1..next.blocks.len() {
            let was_running = heads.get(new.head_of(block)).is_some_and(|&same| self.blocks[same].is_running);
            next.blocks[block].is_running = was_running && next.blocks[block].active > 0;
        }
        for (edge, state) in next.edges.iter_mut().enumerate() {
            *state = old.counterpart(new, edge).map(|same| self.edges[same]).unwrap_or_default();
        }
        next
    }

    /// Whether a source has been passed over since it last ran, as its reader sees it.
    pub(super) fn was_skipped<L>(&self, plan: &Plan<L>, source: usize, rivalry: &Rivalry) -> bool {
        let ran_at = self.slots[plan.order.slot_of_node(source)].ran_at;
        let mut block = plan.loops.block_of[source];
        while block != rivalry.common {
            if ran_at < self.blocks[block].round_began_at {
                return true;
            }
            block = plan.loops.blocks[block].parent;
        }
        let common = &self.blocks[block];
        ran_at < if rivalry.reader_is_first { common.last_round_began_at } else { common.round_began_at }
    }

    pub(super) fn watched_round(&self, watch: usize) -> u64 {
        self.watched_rounds[watch]
    }
}
