//! Finds the earlier call that stands for a flow's call: one of the same step with equal arguments.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::outcomes::Source;
use super::{FrameReuse, Reuse};
use crate::journal::{FlowFact, Saved};
use crate::route::{Mark, Route};
use crate::run::flow::returned;
use crate::run::precedent::versions;
use crate::run::{Action, Earlier, EventKind, Host, Machine, Role, Treatment};
use crate::tape::decode;
use crate::value::{Digest, Leaf};

/// The variant of a step whose options can't be compared, and which so equals no other.
const UNIQUE: u64 = 1;

#[derive(Clone, Copy)]
struct EarlierCall {
    index: u32,
    variant: u64,
    /// Its last one, as an index into the saved records.
    record: Option<usize>,
}

/// An earlier flow's calls.
pub(super) struct EarlierCalls {
    saved: Arc<Saved>,
    by_step: FxHashMap<String, StepCalls>,
}

#[derive(Default)]
struct StepCalls {
    by_index: FxHashMap<u32, EarlierCall>,
    /// The indexes of those that no call has taken yet, in order.
    by_arguments: FxHashMap<Digest, VecDeque<u32>>,
}

/// What is to become of a flow's call. The numbers are those of earlier records, and order the results.
pub(in crate::run) enum Decision {
    Start,
    /// It starts, but its result must come in its turn.
    StartInTurn(u64),
    /// [`Machine::take_over_call`] is to be tried with this record, in its turn.
    Offer(u64, usize),
    /// It waits until it is cancelled, as it did before.
    Wait,
    /// It was halted.
    Halted,
}

impl EarlierCalls {
    fn of<L: Leaf>(earlier: &mut Earlier<L>, key: &str) -> Option<Self> {
        let (saved, _) = earlier.frame(key)?;
        let mut by_step = FxHashMap::<String, StepCalls>::default();
        for (_, fact) in earlier.log.as_mut()?.flow_facts(key) {
            let FlowFact::Call { step, index, variant, arguments } = fact else { continue };
            let calls = by_step.entry(step.to_owned()).or_default();
            if calls.by_index.insert(index, EarlierCall { index, variant, record: None }).is_none() {
                let digest = earlier.shelf.digest(&decode(arguments, &earlier.shelf));
                calls.by_arguments.entry(digest).or_default().push_back(index);
            }
        }
        for (number, record) in saved.records.iter().enumerate() {
            let calls = by_step.get_mut(&saved.nodes[record.node]).zip(Mark::call_in(&record.route));
            if let Some(call) = calls.and_then(|(calls, index)| calls.by_index.get_mut(&index)) {
                call.record = Some(number);
            }
        }
        Some(EarlierCalls { saved, by_step })
    }

    /// The earlier call, and whether it had these arguments. If none had, it is the one with the same index.
    fn find(&mut self, step: &str, arguments: Digest, index: u32) -> Option<(EarlierCall, bool)> {
        let calls = self.by_step.get_mut(step)?;
        let equal = calls.by_arguments.get_mut(&arguments).and_then(VecDeque::pop_front);
        Some((*calls.by_index.get(&equal.unwrap_or(index))?, equal.is_some()))
    }
}

impl<H: Host> Machine<H> {
    /// Reads the calls of the earlier flow that stands for the one in this frame.
    pub(in crate::run) fn find_earlier_calls(&mut self, index: usize) {
        let Some(Reuse { earlier, frames, .. }) = self.reuse.as_deref_mut() else { return };
        let (own, stages) = (&mut frames[index], earlier.lineages.get(&self.frames[index].program.name));
        own.is_unchanged = own.rules.first().zip(stages).is_some_and(|(rule, stages)| {
            stages.iter().all(|stage| stage.versions.first().is_some_and(|&(then, _)| then == rule.version))
        });
        own.calls = own.earlier_key().and_then(|key| EarlierCalls::of(earlier, key));
    }

    /// For the frame of a flow's call, which has just been opened.
    #[inline(never)]
    pub(in crate::run) fn decide_on_call(&mut self, index: usize, variant: u64) -> Decision {
        let Some(mut reuse) = self.reuse.take() else { return Decision::Start };
        let decision = match reuse.backtest {
            Some(_) => self.decide_in_backtest(&mut reuse, index, variant),
            None => self.decide(&mut reuse, index, variant),
        };
        let decision = decision.unwrap_or_else(|| {
            if !reuse.is_strict {
                return Decision::Start;
            }
            self.halt(&mut reuse, index, 0);
            Decision::Halted
        });
        self.reuse = Some(reuse);
        decision
    }

    /// Finds the earlier call that stands for the one in this frame, if one `fits`, and says whether it had the
    /// same arguments. The saved frame is the earlier flow's.
    fn pair_call(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        fits: impl Fn(&EarlierCall) -> bool,
    ) -> Option<(EarlierCall, bool, Arc<Saved>)> {
        let frame = &mut self.frames[index];
        let (site, rules) =
            (*frame.step()?, reuse.rules.get(&frame.program.name).cloned().unwrap_or_default());
        let (arguments, above) =
            (reuse.digester.of(&frame.frame.ledger.input), &mut reuse.frames[site.frame]);
        let id = &frame.program.plan.nodes[0].id;
        let found = above.calls.as_mut().and_then(|calls| calls.find(id, arguments, site.name.index));
        let found = found.filter(|(call, _)| fits(call));
        let saved = above.calls.as_ref().map(|calls| calls.saved.clone());
        let keys = found.map(|_| above.keys[..1].to_vec()).unwrap_or_default();
        let (is_trusted, is_unchanged) = (above.trusts(0), above.is_unchanged);
        reuse.set_frame(index, FrameReuse { rules, keys, is_trusted, is_unchanged, ..FrameReuse::default() });
        let (call, is_equal) = found?;
        frame.step_mut()?.earlier_index = call.index;
        Some((call, is_equal, saved?))
    }

    /// `None` if the call is to go to the gate.
    fn decide_in_backtest(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        variant: u64,
    ) -> Option<Decision> {
        let (mut in_place, mut turn, mut was_cancelled) = (None, None, false);
        if let Some((call, is_equal, saved)) = self.pair_call(reuse, index, |_| true) {
            let own = &mut reuse.frames[index];
            own.is_other_variant = call.variant != variant || (variant == UNIQUE && !own.is_unchanged);
            turn = call.record.map(|position| saved.records[position].stamp.number);
            was_cancelled = is_equal && call.record.is_none();
            let key = self.key_in(own.earlier_key()?, index, 0);
            in_place = call.record.filter(|_| is_equal).map(|position| Source { key, saved, position });
        }
        let behavior = &self.frames[index].program.behaviors[0];
        let (is_opener, is_timer) = (behavior.role == Role::Opener, matches!(behavior.action, Action::Wait));
        let is_inert = behavior.is_inert;
        if !is_opener
            && (!is_timer || in_place.is_some())
            && let Some(source) = self.find_source(reuse, index, in_place)
        {
            let offer = Decision::Offer(source.saved.records[source.position].stamp.number, source.position);
            reuse.frames[index].source = Some(source);
            return Some(offer);
        }
        let program = &self.frames[index].program;
        let may_run = is_inert || reuse.backtest.as_ref()?.is_live(&program.name, &program.plan.nodes[0].id);
        if was_cancelled && !is_opener && !is_timer && (reuse.frames[index].is_unchanged || !may_run) {
            return Some(Decision::Wait);
        }
        turn.filter(|_| may_run && !is_timer).map(Decision::StartInTurn)
    }

    /// `None` if no earlier call serves.
    fn decide(&mut self, reuse: &mut Reuse<H::Leaf>, index: usize, variant: u64) -> Option<Decision> {
        let is_strict = reuse.is_strict;
        let fits = |call: &EarlierCall| is_strict || (call.variant == variant && variant != UNIQUE);
        let (call, is_equal, saved) = self.pair_call(reuse, index, fits)?;
        let (frame, own) = (&self.frames[index], &reuse.frames[index]);
        let is_opener = frame.program.behaviors[0].role == Role::Opener;
        let record = call.record.map(|record| (record, &saved.records[record]));
        // A step that was made while its flow ran has no rule, and no version.
        let rule = own.rules.first();
        let is_current = rule.zip(record).is_some_and(|(rule, (_, record))| {
            let stages = reuse.earlier.lineages.get(&frame.program.name).map_or(&[][..], |stages| stages);
            let number = record.stamp.number;
            versions(stages, &rule.id, number, number)
                .all(|then| then.is_some_and(|(then, _)| then == rule.version))
        });
        let treatment = rule.map_or(Treatment::Usual, |rule| rule.treatment);
        let Some((position, record)) = record else {
            return if is_opener {
                Some(Decision::Start)
            } else {
                (is_strict && is_equal).then_some(Decision::Wait)
            };
        };
        let (number, has_failed) = (record.stamp.number, record.route.contains(&Mark::FAILED));
        if is_strict {
            return match treatment {
                _ if is_opener && !has_failed => Some(Decision::StartInTurn(number)),
                Treatment::Opened if !has_failed => Some(Decision::StartInTurn(number)),
                Treatment::Live => is_equal.then_some(Decision::StartInTurn(number)),
                _ => is_equal.then_some(Decision::Offer(number, position)),
            };
        }
        let is_sound = !record.route.iter().any(|&mark| own.is_barred_by(0, mark));
        (treatment == Treatment::Usual && !is_opener && is_equal && is_current && is_sound)
            .then_some(Decision::Offer(number, position))
    }

    /// Gives the call in this frame the outcome in an earlier record. False if it must be made after all.
    /// `is_alone` says that no other call of its flow is under way, which a timer might have to wait for.
    pub(in crate::run) fn take_over_call(&mut self, index: usize, position: usize, is_alone: bool) -> bool {
        let Some(mut reuse) = self.reuse.take() else { return false };
        let is_timer = matches!(self.frames[index].program.behaviors[0].action, Action::Wait);
        let taken = (|| {
            let keeps_order =
                reuse.is_strict || (reuse.backtest.is_some() && reuse.frames[index].is_unchanged);
            let flow = self.frames[index].step().filter(|_| is_alone || keeps_order || !is_timer)?.frame;
            if let Some(source) = reuse.frames[index].source.take() {
                let (outputs, route) = self.take_source(&mut reuse, index, 0, &source)?;
                return Some((returned(outputs, &route), route));
            }
            let saved = reuse.frames[flow].calls.as_ref()?.saved.clone();
            let record = &saved.records[position];
            let value = returned(saved.decoded(record, &reuse.earlier.shelf)?, &record.route);
            let (key, scrutiny) =
                (self.key_in(reuse.frames[index].earlier_key()?, index, 0), reuse.scrutiny());
            self.copy_beneath(&mut reuse, index, 0, (&key, record.stamp.number), scrutiny)?;
            self.announce(EventKind::Started, index, 0, 1, None);
            Some((value, record.route.clone()))
        })();
        self.reuse = Some(reuse);
        let Some((value, route)) = taken else { return false };
        let kept = [Mark::PEEKED, Mark::MIXED].into_iter().filter(|mark| route.contains(mark));
        let marks: Route = kept.chain([Mark::REUSED]).collect();
        self.record((index, 0), self.now.epoch_ms, value, route.contains(&Mark::FAILED), &marks, 1);
        true
    }
}
