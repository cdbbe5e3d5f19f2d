//! Runs a changed workflow on what an earlier run, the *original*, was told by the outside world.
//!
//! [`Machine::may_start`] is the one gate: each call of an executor and each pause passes it, and only what is
//! inert or named as live gets through. The rest of this file only looks for outcomes that spare a step the gate.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;

use rustc_hash::{FxHashMap, FxHashSet};

use super::outcomes::{CallKind, Outcome, Source};
use super::{Choice, Halt, Reuse, Scrutiny};
use crate::journal::Fact;
use crate::route::{Mark, Route};
use crate::run::calls::Phase;
use crate::run::machine::ROOT;
use crate::run::marks::MIXED;
use crate::run::precedent::versions;
use crate::run::{Action, EventKind, Host, Lane, Machine, Ticket, Treatment};
use crate::value::{Leaf, Value};

/// How the name of a memo begins that says which of the original's outcomes a step took. Its key follows.
pub(super) const TOOK: &str = "@took ";

/// What may really be called, each as a pair of a graph's name and a node's id.
pub type Live = FxHashSet<(String, String)>;

#[derive(Default)]
pub struct Backtest {
    /// `None` stands for everything but pauses.
    live: Option<Live>,
    /// Nothing is called, whether it is live or not, and no model is asked.
    pub(super) is_dry: bool,
    /// The keys of the original's executions that have served, each with all that is beneath it.
    taken: BTreeSet<String>,
    /// All the original's calls. They are indexed when the first is not found in its place.
    calls: Option<FxHashMap<CallKind, VecDeque<Outcome>>>,
    /// Flows' calls that wait to be cancelled, as they were in the original.
    unanswered: Vec<Ticket>,
    /// How far the clock has been put forward, and by their tokens when the waits end on that clock.
    skipped_ms: i64,
    wait_ends: FxHashMap<u64, i64>,
}

/// What a step is to do about a record that has its variables.
enum Use {
    /// The step can't be called, so any record serves.
    Any,
    /// Only one of the same version does.
    Current(Scrutiny),
    None,
}

impl Backtest {
    pub fn new(live: Option<Live>, is_dry: bool) -> Self {
        Backtest { live, is_dry, ..Backtest::default() }
    }

    pub fn is_live(&self, graph: &str, id: &str) -> bool {
        self.live.as_ref().is_none_or(|live| !live.is_empty() && live.contains(&(graph.into(), id.into())))
    }

    /// Whether nothing of this execution has served yet, by itself or as a part of one above it.
    pub(super) fn is_free(&self, key: &str) -> bool {
        let mut above = key.match_indices("]/").map(|(at, _)| &key[..=at]);
        let next = self.taken.range::<str, _>((Bound::Included(key), Bound::Unbounded)).next();
        !above.any(|key| self.taken.contains(key))
            && !next
                .and_then(|next| next.strip_prefix(key))
                .is_some_and(|rest| matches!(rest.bytes().next(), None | Some(b'/')))
    }
}

impl<L: Leaf> Reuse<L> {
    /// The first of the original's calls of this kind that has not served yet.
    fn equal_call(&mut self, kind: &CallKind) -> Option<Outcome> {
        let mut calls = self.backtest.as_mut()?.calls.take().unwrap_or_else(|| self.index_calls());
        let backtest = self.backtest.as_mut()?;
        let found = std::iter::from_fn(|| calls.get_mut(kind)?.pop_front()).find(|outcome| {
            let (Outcome::Record(Source { key, .. }) | Outcome::Failure(key, _)) = outcome;
            backtest.is_free(key)
        });
        backtest.calls = Some(calls);
        found
    }
}

impl<H: Host> Machine<H> {
    pub fn backtest(&self) -> Option<&Backtest> {
        self.reuse.as_ref()?.backtest.as_deref()
    }

    /// A backtest that is resumed must not use again what it has taken.
    pub(super) fn begin_backtest(&mut self, backtest: &mut Backtest) {
        let memos = self.journal.log.as_mut().map(|log| log.memos_named(TOOK)).unwrap_or_default();
        backtest.taken.extend(memos.into_iter().map(|(_, name, _)| name[TOOK.len()..].to_owned()));
    }

    /// Whether a node may call its executor, or ask its question.
    #[inline(never)]
    pub(in crate::run) fn may_start(&self, index: usize, node: usize) -> bool {
        self.backtest().is_none_or(|backtest| {
            self.frames[index].program.behaviors[node].is_inert
                || (self.is_live(backtest, index, node) && !backtest.is_dry)
        })
    }

    fn is_live(&self, backtest: &Backtest, index: usize, node: usize) -> bool {
        let program = &self.frames[index].program;
        matches!(program.behaviors[node].action, Action::Call(_))
            && backtest.is_live(&program.name, &program.plan.nodes[node].id)
    }

    /// Leaves a step that may not start waiting for ever. The backtest fails when the rest has come to rest.
    #[cold]
    pub(in crate::run) fn turn_away(&mut self, index: usize, node: usize) -> Ticket {
        let ticket = self.add_idle_call(index, node);
        let frame = &mut self.frames[index];
        match frame.frame.bind(&frame.program.plan, node, |_| ()) {
            Ok(()) => self.note_halt(index, node),
            Err(why) => {
                let message = why.message(frame.program.notation);
                self.fail_node(index, node, message);
            }
        }
        ticket
    }

    fn note_halt(&mut self, index: usize, node: usize) {
        let halt = self.halt_at(index, node);
        self.reuse.iter_mut().for_each(|reuse| reuse.halts.push(halt.clone()));
    }

    pub(super) fn halt_at(&mut self, index: usize, node: usize) -> Halt<H::Leaf> {
        let (key, mut entries) = (self.frames[index].execution_key(node), Vec::new());
        self.each_variable(index, node, |name, value| entries.push((Value::key(name), value)));
        Halt { key, variables: Value::map(entries), number: self.journal.counter }
    }

    pub(in crate::run) fn add_idle_call(&mut self, index: usize, node: usize) -> Ticket {
        let ticket = self.add_call(index, node, Lane::Any, None);
        self.set_phase(ticket.slot, Phase::Paused);
        ticket
    }

    fn use_of_record(&self, reuse: &Reuse<H::Leaf>, index: usize, node: usize, has_failed: bool) -> Use {
        let (behavior, own) = (&self.frames[index].program.behaviors[node], &reuse.frames[index]);
        let is_live = reuse.backtest.as_ref().is_some_and(|backtest| self.is_live(backtest, index, node));
        let must_run = own.treats_as(node, Treatment::Opened);
        match (behavior.is_inert, is_live) {
            _ if own.treats_as(node, Treatment::Afresh) => Use::None,
            (false, false) => Use::Any,
            (false, true) if !must_run && !has_failed => Use::Current(Scrutiny::Full),
            // What made it fail may have left no record beneath it.
            (true, _) if !must_run || has_failed => Use::Current(Scrutiny::Versions),
            _ => Use::None,
        }
    }

    /// `None` if the node is to go to the gate.
    pub(super) fn choose_in_backtest(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        node: usize,
    ) -> Option<Choice<H::Leaf>> {
        if matches!(self.frames[index].program.behaviors[node].action, Action::Wait) {
            return None;
        }
        let variables = self.sum_variables(index, node, &mut reuse.digester)?;
        let execution = self.frames[index].execution_index(node);
        let precedent = reuse.frames[index].precedent.as_mut();
        let in_place = precedent.and_then(|precedent| {
            let step = precedent.step(node, execution, &mut reuse.digester)?;
            let is_equal = step.traced.has_variables && step.variables == variables;
            is_equal.then(|| (precedent.retrace.saved.clone(), step.traced.record))
        });
        let in_place = in_place.and_then(|(saved, position)| {
            Some(Source {
                key: self.key_in(reuse.frames[index].earlier_key()?, index, node),
                saved,
                position,
            })
        });
        let source = match self.find_outcome(reuse, index, node, in_place)? {
            Outcome::Record(source) => source,
            Outcome::Failure(_, message) => {
                reuse.refused_calls.push((self.add_idle_call(index, node), message));
                return Some(Choice::Wait);
            }
        };
        let (outputs, route) = self.take_source(reuse, index, node, &source)?;
        let kept = [Mark::FAILED, Mark::PEEKED, Mark::MIXED, Mark::REUSED].into_iter();
        Some(Choice::TakeOver(outputs, kept.filter(|mark| route.contains(mark)).collect()))
    }

    /// The record that is to answer a flow's call. `in_place` is that of the call which stands for it.
    pub(super) fn find_source(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        in_place: Option<Source>,
    ) -> Option<Source> {
        if let Outcome::Record(source) = self.find_outcome(reuse, index, 0, in_place)? {
            Some(source)
        } else {
            None
        }
    }

    /// Reserves the outcome that is to serve a step: that of the equal call in its place, or of one elsewhere.
    fn find_outcome(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        node: usize,
        in_place: Option<Source>,
    ) -> Option<Outcome> {
        let in_place =
            in_place.filter(|source| reuse.backtest.as_ref().is_some_and(|own| own.is_free(&source.key)));
        let route = in_place.as_ref().map_or(&[][..], |source| &source.saved.records[source.position].route);
        let found = match self.use_of_record(reuse, index, node, route.contains(&Mark::FAILED)) {
            Use::None => None,
            Use::Current(Scrutiny::Full)
                if route.iter().any(|&mark| reuse.frames[index].is_barred_by(node, mark)) =>
            {
                None
            }
            Use::Current(_) => in_place
                .filter(|source| self.is_of_this_version(reuse, index, node, source))
                .map(Outcome::Record),
            Use::Any => in_place.map(Outcome::Record).or_else(|| {
                let variables = self.sum_variables(index, node, &mut reuse.digester)?;
                let frame = &self.frames[index];
                let graph = frame.step().is_none().then(|| frame.program.name.clone());
                reuse.equal_call(&(graph, frame.program.plan.nodes[node].id.clone(), variables.0))
            }),
        }?;
        let (Outcome::Record(Source { key, .. }) | Outcome::Failure(key, _)) = &found;
        reuse.backtest.as_mut()?.taken.insert(key.clone());
        Some(found)
    }

    fn is_of_this_version(&self, reuse: &Reuse<H::Leaf>, index: usize, node: usize, source: &Source) -> bool {
        let (own, program) = (&reuse.frames[index], &self.frames[index].program);
        // A step that was made while its flow ran has no rule. Its flow's version covers it, unless it is live.
        let Some(rule) = own.rules.get(node) else {
            return own.is_unchanged && program.behaviors[node].is_inert;
        };
        let stages = reuse.earlier.lineages.get(&program.name).map_or(&[][..], |stages| stages);
        let number = source.saved.records[source.position].stamp.number;
        !own.is_other_variant
            && versions(stages, &rule.id, number, number)
                .all(|then| then.is_some_and(|(then, _)| then == rule.version))
    }

    /// Gives this run all that is beneath a record, and returns the record's outputs and marks.
    /// `None` if the step must run after all.
    pub(super) fn take_source(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        node: usize,
        source: &Source,
    ) -> Option<(Value<H::Leaf>, Route)> {
        let record = &source.saved.records[source.position];
        let scrutiny = match self.use_of_record(reuse, index, node, record.route.contains(&Mark::FAILED)) {
            Use::Current(scrutiny) if node < reuse.frames[index].rules.len() => scrutiny,
            _ => Scrutiny::None,
        };
        let outputs = source.saved.decoded(record, &reuse.earlier.shelf).filter(|_| {
            let from = (source.key.as_str(), record.stamp.number);
            reuse.earlier.log.is_none() || self.copy_beneath(reuse, index, node, from, scrutiny).is_some()
        });
        let Some(outputs) = outputs else {
            reuse.backtest.as_mut()?.taken.remove(&source.key);
            return None;
        };
        let (own_key, mut route) = (self.frames[index].execution_key(node), record.route.clone());
        if self.journal.is_stored() || own_key != source.key {
            self.note_taken(&own_key, &source.key);
        }
        // A later run must not take the outputs for those of this version.
        if scrutiny == Scrutiny::None && !self.is_of_this_version(reuse, index, node, source) {
            let value = &self.frames[index].program.behaviors[node].id;
            self.journal.note(&Fact::Memo { name: MIXED, fingerprint: 0, value }, &own_key);
            route.push(Mark::MIXED);
        }
        route.push(Mark::REUSED);
        self.announce(EventKind::Started, index, node, 1, None);
        Some((outputs, route))
    }

    fn note_taken(&mut self, own_key: &str, key: &str) {
        let name = &format!("{TOOK}{key}");
        self.journal.note(&Fact::Memo { name, fingerprint: 0, value: &Value::Null }, own_key);
    }

    /// Lets a call use an outcome that the original has only as a memo. False if that has served already.
    pub fn take_original(&mut self, ticket: Ticket, key: &str) -> bool {
        let backtest = self.reuse.as_mut().and_then(|reuse| reuse.backtest.as_mut());
        let is_taken =
            backtest.is_some_and(|backtest| backtest.is_free(key) && backtest.taken.insert(key.into()));
        if is_taken {
            self.note_taken(&self.execution_key(ticket), key);
        }
        is_taken
    }

    /// The original's memos whose names start with `prefix`, oldest first, each after its owner's key and its name.
    pub fn original_memos(&mut self, prefix: &str) -> Vec<(String, String, Value<H::Leaf>)> {
        let Some(Reuse { earlier, .. }) = self.reuse.as_deref_mut() else { return Vec::new() };
        let Some(log) = &mut earlier.log else { return Vec::new() };
        let memos = log.memos_named(prefix).into_iter();
        memos.map(|(owner, name, memo)| (owner, name, log.value_of(memo, &earlier.shelf))).collect()
    }

    pub(in crate::run) fn note_unanswered(&mut self, ticket: Ticket) {
        let backtest = self.reuse.as_mut().and_then(|reuse| reuse.backtest.as_mut());
        backtest.into_iter().for_each(|backtest| backtest.unanswered.push(ticket));
    }

    /// When nothing else is left to do: ends the next wait, or fails a backtest that can't go on. False if it did neither.
    pub(in crate::run) fn hurry_backtest(&mut self) -> bool {
        let Some(Reuse { backtest: Some(backtest), halts, .. }) = self.reuse.as_deref_mut() else {
            return false;
        };
        if self.frames[ROOT].failure.is_some() {
            return false;
        }
        if halts.is_empty() {
            let Backtest { wait_ends, skipped_ms, unanswered, .. } = &mut **backtest;
            let waits = self.calls.iter().filter_map(|(slot, call)| {
                let until = call.holdings.as_ref()?.sleeps_until?;
                Some((*wait_ends.entry(call.token).or_insert(until.saturating_add(*skipped_ms)), until, slot))
            });
            if let Some((end, _, slot)) = waits.min() {
                *skipped_ms = (*skipped_ms).max(end - self.now.epoch_ms);
                self.end_wait(slot);
                return true;
            }
            for ticket in std::mem::take(unanswered) {
                if self.is_current(ticket) {
                    self.note_halt(self.calls[ticket.slot].frame, 0);
                }
            }
        }
        let Some(key) = self.reuse.as_ref().and_then(|reuse| Some(reuse.halts.first()?.key.clone())) else {
            return false;
        };
        self.fail_everything(&format!("the backtest stopped at `{key}`: the original run has no equal call"));
        true
    }
}
