//! Finds the earlier call that stands for a flow's call: one of the same step with equal arguments.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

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
        if let Some(Reuse { earlier, frames, .. }) = self.reuse.as_deref_mut() {
            frames[index].calls = frames[index].earlier_key().and_then(|key| EarlierCalls::of(earlier, key));
        }
    }

    /// For the frame of a flow's call, which has just been opened.
    #[inline(never)]
    pub(in crate::run) fn decide_on_call(&mut self, index: usize, variant: u64) -> Decision {
        let Some(mut reuse) = self.reuse.take() else { return Decision::Start };
        let decision = self.decide(&mut reuse, index, variant).unwrap_or_else(|| {
            if !reuse.is_strict {
                return Decision::Start;
            }
            self.halt(&mut reuse, index, 0);
            Decision::Halted
        });
        self.reuse = Some(reuse);
        decision
    }

    /// `None` if no earlier call serves.
    fn decide(&mut self, reuse: &mut Reuse<H::Leaf>, index: usize, variant: u64) -> Option<Decision> {
        let frame = &mut self.frames[index];
        let (site, rules) =
            (*frame.step()?, reuse.rules.get(&frame.program.name).cloned().unwrap_or_default());
        let (arguments, above) =
            (reuse.digester.of(&frame.frame.ledger.input), &mut reuse.frames[site.frame]);
        let (id, is_strict) = (&frame.program.plan.nodes[0].id, reuse.is_strict);
        let found = above.calls.as_mut().and_then(|calls| calls.find(id, arguments, site.name.index));
        let found = found.filter(|(call, _)| is_strict || (call.variant == variant && variant != UNIQUE));
        let saved = above.calls.as_ref().map(|calls| calls.saved.clone());
        let keys = found.map(|_| above.keys[..1].to_vec()).unwrap_or_default();
        let is_trusted = above.trusts(0);
        reuse.set_frame(index, FrameReuse { rules, keys, is_trusted, ..FrameReuse::default() });

        let ((call, is_equal), saved, own) = (found?, saved?, &reuse.frames[index]);
        let is_opener = frame.program.behaviors[0].role == Role::Opener;
        let record = call.record.map(|record| (record, &saved.records[record]));
        // A step that was made while its flow ran has no rule, and no version.
        let rule = own.rules.first();
        let is_current = rule.zip(record).is_some_and(|(rule, (_, record))| {
            let stages = reuse.earlier.lineages.get(&frame.program.name).map_or(&[][..], |stages| stages);
            let number = record.stamp.number;
            versions(stages, id, number, number)
                .all(|then| then.is_some_and(|(then, _)| then == rule.version))
        });
        frame.step_mut()?.earlier_index = call.index;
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
            let flow = self.frames[index].step().filter(|_| is_alone || reuse.is_strict || !is_timer)?.frame;
            let saved = reuse.frames[flow].calls.as_ref()?.saved.clone();
            let record = &saved.records[position];
            let value = returned(saved.decoded(record, &reuse.earlier.shelf)?, &record.route);
            self.copy_beneath(&mut reuse, index, 0, record.stamp.number)?;
            Some((value, record.route.clone()))
        })();
        self.reuse = Some(reuse);
        let Some((value, route)) = taken else { return false };
        let marks: Route =
            route.contains(&Mark::PEEKED).then_some(Mark::PEEKED).into_iter().chain([Mark::REUSED]).collect();
        self.announce(EventKind::Started, index, 0, 1, None);
        self.record((index, 0), self.now.epoch_ms, value, route.contains(&Mark::FAILED), &marks, 1);
        true
    }
}
