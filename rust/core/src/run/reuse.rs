//! Taking steps over from an earlier run, in place of calling them.
//!
//! A *strict* run replays the earlier one as a test: it compares no versions, takes over failures and answers
//! too, and halts at a step that it has no record for, so that nothing is called but what the rules say.
//! A *backtest* has a module of its own.

mod backtest;
mod flows;
mod outcomes;

use std::sync::Arc;
use std::time::Duration;

pub use backtest::{Backtest, Live};
pub(super) use flows::Decision;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::Phase;
use super::children::{FAILED, Launch};
use super::machine::ROOT;
use super::marks::{FILE, MIXED, PEEKED, PLACED};
use super::precedent::{EarlierStep, Precedent, VariablesSum, versions};
use super::{Action, Earlier, EventKind, Host, Machine, ReuseRule, Ticket, Treatment, execution_key};
use crate::journal::{Fact, Memo, Shortfall};
use crate::ledger::{Entry, Outputs};
use crate::route::{Mark, Route};
use crate::value::{Digester, Leaf, Value};

/// For each node of each of a run's programs, by the program's name.
pub type Rules = Arc<FxHashMap<String, Arc<[ReuseRule]>>>;

/// Says whether the file at a path still has the digest that a step noted. It runs under the machine's lock.
pub type FileCheck = Box<dyn Fn(&str, &str) -> bool + Send + Sync>;

pub struct Reuse<L> {
    earlier: Earlier<L>,
    /// Runs from before the earlier one, which supply only replies of models.
    pub older: Vec<Earlier<L>>,
    pub is_file_current: FileCheck,
    rules: Rules,
    is_strict: bool,
    pub backtest: Option<Box<Backtest>>,
    /// By the index of the frame.
    frames: Vec<FrameReuse<L>>,
    digester: Digester<L>,
    /// The halted calls whose frames had failed in the earlier run, with why.
    refused_calls: Vec<(Ticket, String)>,
    pub halts: Vec<Halt<L>>,
}

/// A step that a strict run or a backtest could not take over.
#[derive(Clone)]
pub struct Halt<L> {
    pub key: String,
    pub variables: Value<L>,
    /// The record counter at the time.
    pub number: u64,
}

struct FrameReuse<L> {
    rules: Arc<[ReuseRule]>,
    precedent: Option<Box<Precedent<L>>>,
    /// The key of the frame that stands for it in the earlier run, and then in each older one.
    keys: Vec<Option<String>>,
    /// It is beneath a node that is taken over even if it looked beyond its variables.
    is_trusted: bool,
    /// Of the earlier flow, if the frame is a flow's.
    calls: Option<flows::EarlierCalls>,
    /// In a backtest: the frame is that of a flow, or of its call, and the flow has the version that it had.
    is_unchanged: bool,
    /// In a backtest: the flow's call that stands for this one had other options.
    is_other_variant: bool,
    /// In a backtest: the record that is to answer the flow's call.
    source: Option<outcomes::Source>,
}

/// What keeps an execution from being taken over with all that is beneath it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scrutiny {
    None,
    /// A part of it was made by another version, or read a file that has changed.
    Versions,
    /// Also a failure that may pass, and a step that looked beyond its variables.
    Full,
}

impl<L> Default for FrameReuse<L> {
    fn default() -> Self {
        FrameReuse {
            rules: Arc::default(),
            precedent: None,
            keys: Vec::new(),
            is_trusted: false,
            calls: None,
            is_unchanged: false,
            is_other_variant: false,
            source: None,
        }
    }
}

impl<L> FrameReuse<L> {
    /// Whether a record with this mark must not be taken over.
    fn is_barred_by(&self, node: usize, mark: Mark) -> bool {
        matches!(mark, Mark::FAILED | Mark::MIXED) || (mark == Mark::PEEKED && !self.trusts(node))
    }

    fn earlier_key(&self) -> Option<&str> {
        self.keys.first()?.as_deref()
    }

    fn treats_as(&self, node: usize, treatment: Treatment) -> bool {
        self.rules.get(node).is_some_and(|rule| rule.treatment == treatment)
    }

    fn trusts(&self, node: usize) -> bool {
        self.is_trusted || self.rules.get(node).is_some_and(|rule| rule.is_trusted)
    }
}

enum Choice<L> {
    Start,
    TakeOver(Value<L>, Route),
    /// The step has a call that does nothing.
    Wait,
}

impl<L: Leaf> Reuse<L> {
    pub fn new(earlier: Earlier<L>, rules: Rules, is_strict: bool) -> Self {
        let (older, backtest, frames, digester, refused_calls, halts) = Default::default();
        let is_file_current = Box::new(|_: &str, _: &str| false);
        Reuse {
            earlier,
            older,
            is_file_current,
            rules,
            is_strict,
            backtest,
            frames,
            digester,
            refused_calls,
            halts,
        }
    }

    fn scrutiny(&self) -> Scrutiny {
        if self.is_strict { Scrutiny::None } else { Scrutiny::Full }
    }

    fn set_frame(&mut self, index: usize, frame: FrameReuse<L>) {
        if self.frames.len() <= index {
            self.frames.resize_with(index + 1, FrameReuse::default);
        }
        self.frames[index] = frame;
    }

    /// Whether a memo is the mark of a step that must run again, and so all its ancestors too.
    fn forbids(
        &mut self,
        (execution, name, memo): &(String, String, Memo),
        is_trusted: bool,
        has_moved: bool,
    ) -> Option<bool> {
        if let Some((path, digest)) = self.earlier.file(name, *memo) {
            return Some(!(self.is_file_current)(path, &digest));
        }
        if name != PEEKED || is_trusted {
            return Some(name == MIXED || (name == PLACED && has_moved));
        }
        let log = self.earlier.log.as_mut()?;
        let id = log.value_of(*memo, &self.earlier.shelf).to_lossy_string();
        let graph = log.graph_of(execution.get(..execution.rfind('[')?.checked_sub(id.len() + 1)?)?)?;
        let rule = self.rules.get(graph)?.iter().find(|rule| rule.id == id)?;
        Some(!rule.is_trusted)
    }
}

/// Whether a child frame failed, or has a failed record as those of `frames` do.
///
/// Not beneath an execution with memos of its own, such as an agent: it may have made up for the failure by
/// another call, and to repeat the first would do the thing twice.
pub(super) fn has_failure_to_retry<'a>(
    memos: &'a [(String, String, Memo)],
    frames: impl Iterator<Item = &'a str>,
) -> bool {
    let (of_executions, of_frames): (Vec<_>, Vec<_>) =
        memos.iter().partition(|(owner, _, _)| owner.ends_with(']'));
    let own = of_executions.iter().filter(|(_, name, _)| !name.starts_with('@'));
    let remembering: FxHashSet<_> = own.map(|(owner, _, _)| owner.as_str()).collect();
    let failed = of_frames.iter().filter(|(_, name, _)| name == FAILED).map(|(frame, _, _)| frame.as_str());
    failed
        .chain(frames)
        .any(|frame| !frame.match_indices("]/").any(|(at, _)| remembering.contains(&frame[..=at])))
}

impl<H: Host> Machine<H> {
    /// Call before the run starts.
    pub fn reuse(&mut self, mut reuse: Reuse<H::Leaf>) {
        reuse.backtest.iter_mut().for_each(|backtest| self.begin_backtest(backtest));
        self.reuse = Some(Box::new(reuse));
        self.find_precedent(ROOT, None);
    }

    /// Gives the earlier run to be dropped, so that a result does not keep it.
    #[inline]
    pub fn end_reuse(&mut self) -> Option<Box<Reuse<H::Leaf>>> {
        self.reuse.take_if(|reuse| !reuse.is_strict && reuse.backtest.is_none())
    }

    /// The key that the next execution of a node had in a frame of an earlier run.
    fn key_in(&self, earlier_frame: &str, index: usize, node: usize) -> String {
        let frame = &self.frames[index];
        execution_key(earlier_frame, &frame.program.plan.nodes[node].id, frame.earlier_index(node))
    }

    /// Chooses the earlier frames for the children that a call is about to open, from the number `first` on.
    pub(super) fn pair_children(&mut self, parent: Ticket, first: usize, children: &[Launch<H>]) {
        let Some(mut reuse) = self.reuse.take_if(|reuse| !reuse.is_strict) else { return };
        let (call, execution) = (&self.calls[parent.slot], self.execution_key(parent));
        let fingerprints: Vec<_> = children.iter().map(|child| self.fingerprint_child(child)).collect();
        let runs = std::iter::once(&mut reuse.earlier).chain(&mut reuse.older);
        for (run, key) in runs.zip(&reuse.frames[call.frame].keys) {
            if let Some(key) = key {
                run.pair(&execution, &self.key_in(key, call.frame, call.node), first, &fingerprints);
            }
        }
        self.reuse = Some(reuse);
    }

    /// The keys of the earlier frames that stand for a call's child. None beneath a node that runs afresh.
    fn earlier_keys(&self, reuse: &Reuse<H::Leaf>, parent: Ticket, number: usize) -> Vec<Option<String>> {
        let (call, execution) = (&self.calls[parent.slot], self.execution_key(parent));
        let above = &reuse.frames[call.frame];
        if above.treats_as(call.node, Treatment::Afresh) {
            return Vec::new();
        }
        let key = |(run, frame): (&Earlier<H::Leaf>, &Option<String>)| {
            let number = if reuse.is_strict { number } else { run.paired(&execution, number)? };
            Some(format!("{}/{number}", self.key_in(frame.as_ref()?, call.frame, call.node)))
        };
        std::iter::once(&reuse.earlier).chain(&reuse.older).zip(&above.keys).map(key).collect()
    }

    /// For a frame that has just been opened: the run's own, or a call's child with this number.
    pub(super) fn find_precedent(&mut self, index: usize, parent: Option<(Ticket, usize)>) {
        let Some(mut reuse) = self.reuse.take() else { return };
        let (keys, is_trusted) = match parent {
            None => (vec![Some(String::new()); 1 + reuse.older.len()], false),
            Some((parent, number)) => {
                let call = &self.calls[parent.slot];
                (self.earlier_keys(&reuse, parent, number), reuse.frames[call.frame].trusts(call.node))
            }
        };
        let frame = &self.frames[index];
        let complete = |kept| self.with_secrets(kept, &frame.frame.ledger.input);
        let retrace = keys.first().and_then(|key| reuse.earlier.retrace(key.as_ref()?, complete));
        let precedent = retrace.map(|retrace| Box::new(Precedent::new(retrace, &frame.program.plan)));
        let rules = reuse.rules.get(&frame.program.name).cloned().unwrap_or_default();
        reuse.set_frame(index, FrameReuse { rules, precedent, keys, is_trusted, ..FrameReuse::default() });
        self.reuse = Some(reuse);
    }

    #[inline(never)]
    pub(super) fn reuse_or_start(&mut self, index: usize, node: usize) {
        let Some(mut reuse) = self.reuse.take() else { return };
        let action = self.frames[index].program.behaviors[node].action;
        let choice = match action {
            Action::PassInput | Action::Output => None,
            _ if self.frames[index].program.is_flow() => None,
            _ if reuse.is_strict => self.choose_strictly(&mut reuse, index, node),
            _ if reuse.backtest.is_some() => self.choose_in_backtest(&mut reuse, index, node),
            _ => self.choose(&mut reuse, index, node),
        };
        self.reuse = Some(reuse);
        match (choice.unwrap_or(Choice::Start), action) {
            (Choice::Start, Action::Call(executor)) => _ = self.queue_call(index, node, executor),
            (Choice::Start, _) => self.run_builtin(index, node),
            (Choice::TakeOver(outputs, marks), _) => {
                let failed = marks.contains(&Mark::FAILED);
                self.record((index, node), self.now.epoch_ms, outputs, failed, &marks, 1);
            }
            (Choice::Wait, _) => {}
        }
    }

    /// `None` if the node is to start.
    #[inline]
    fn choose(&mut self, reuse: &mut Reuse<H::Leaf>, index: usize, node: usize) -> Option<Choice<H::Leaf>> {
        let FrameReuse { rules, precedent, .. } = &mut reuse.frames[index];
        let rule = rules.get(node).filter(|rule| rule.treatment == Treatment::Usual)?;
        let precedent = precedent.as_mut()?;
        let step =
            precedent.step(node, self.frames[index].frame.ledger.history(node).len(), &mut reuse.digester)?;
        let (version, _) = *precedent.retrace.stages[step.traced.stage].versions.get(step.traced.node)?;
        let (is_current, own) = (version == rule.version, &reuse.frames[index]);
        let is_same = is_current
            && !own.precedent.as_ref()?.record(step).route.iter().any(|&mark| own.is_barred_by(node, mark))
            && step.traced.has_variables
            && self.sum_variables(index, node, &mut reuse.digester)? == step.variables;
        is_same.then(|| self.take_over(reuse, index, node, step))?
    }

    fn choose_strictly(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        node: usize,
    ) -> Option<Choice<H::Leaf>> {
        let FrameReuse { rules, precedent, .. } = &mut reuse.frames[index];
        let treatment = rules.get(node).map_or(Treatment::Usual, |rule| rule.treatment);
        let execution = self.frames[index].frame.ledger.history(node).len();
        let found = precedent.as_mut().and_then(|precedent| {
            let step = precedent.step(node, execution, &mut reuse.digester)?;
            Some((step, precedent.record(step).route.contains(&Mark::FAILED)))
        });
        let variables = self.sum_variables(index, node, &mut reuse.digester)?;
        let is_same = |step: EarlierStep| !step.traced.has_variables || step.variables == variables;
        Some(match (treatment, found) {
            // What it asks of its model or its children tells more than its variables do.
            (Treatment::Opened, Some((_, false))) => Choice::Start,
            (Treatment::Opened, None) if reuse.earlier.has_begun(&self.frames[index].execution_key(node)) => {
                Choice::Start
            }
            (Treatment::Live, Some((step, _))) if is_same(step) => Choice::Start,
            (Treatment::Live, None) if self.recorded_failure(reuse, index).is_some() => Choice::Start,
            (_, Some((step, _))) if is_same(step) => {
                self.take_over(reuse, index, node, step).unwrap_or_else(|| self.halt(reuse, index, node))
            }
            _ => self.halt(reuse, index, node),
        })
    }

    /// `None` if one has no value, which the node's start will report.
    #[inline]
    fn sum_variables(
        &mut self,
        index: usize,
        node: usize,
        digester: &mut Digester<H::Leaf>,
    ) -> Option<VariablesSum> {
        let mut sum = VariablesSum::default();
        self.each_variable(index, node, |name, value| sum.add(name, &value, digester))?;
        Some(sum)
    }

    #[inline]
    fn each_variable(
        &mut self,
        index: usize,
        node: usize,
        mut see: impl FnMut(&[u8], Value<H::Leaf>),
    ) -> Option<()> {
        let frame = &mut self.frames[index];
        let plan = &frame.program.plan;
        if frame.program.behaviors[node].spreads_input {
            frame
                .frame
                .ledger
                .input
                .entries()
                .iter()
                .for_each(|(name, value)| see(&name.as_text(), value.clone()));
        }
        for (name, binding) in &plan.nodes[node].bindings {
            see(name.as_bytes(), frame.frame.value(plan, node, binding).ok()?);
        }
        Some(())
    }

    #[inline]
    fn take_over(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        node: usize,
        step: EarlierStep,
    ) -> Option<Choice<H::Leaf>> {
        let precedent = reuse.frames[index].precedent.as_ref()?;
        let (outputs, record) = (precedent.retrace.outputs(step.traced)?, precedent.record(step));
        let (number, mut marks) = (record.stamp.number, Route::new());
        marks.extend([Mark::FAILED, Mark::PEEKED].into_iter().filter(|mark| record.route.contains(mark)));
        marks.push(Mark::REUSED);
        if reuse.earlier.log.is_some() {
            let key = self.key_in(reuse.frames[index].earlier_key()?, index, node);
            self.copy_beneath(reuse, index, node, (&key, number), reuse.scrutiny())?;
        }
        self.announce(EventKind::Started, index, node, 1, None);
        Some(Choice::TakeOver(outputs, marks))
    }

    /// Gives this run the memos, child frames and shortfalls of the execution with this key, whose record had this number.
    ///
    /// `None` if something in them must run again.
    #[inline(never)]
    fn copy_beneath(
        &mut self,
        reuse: &mut Reuse<H::Leaf>,
        index: usize,
        node: usize,
        (key, number): (&str, u64),
        scrutiny: Scrutiny,
    ) -> Option<()> {
        let (own_key, log) = (self.frames[index].execution_key(node), reuse.earlier.log.as_mut()?);
        let moved = |earlier: &str| format!("{own_key}{}", earlier.strip_prefix(key).unwrap_or_default());
        let (mut memos, keys) = (log.memos_within(key), log.frame_keys(&format!("{key}/")));
        memos.retain(|(_, name, _)| !name.starts_with(backtest::TOOK));
        let frames = keys.iter().map(|key| {
            let frame = log.frame(key)?;
            Some((key, frame.fingerprint, frame.graph?, frame.saved.ok()?))
        });
        let frames = frames.collect::<Option<Vec<_>>>()?;
        let mut records: Vec<_> = frames
            .iter()
            .flat_map(|(key, _, _, saved)| saved.records.iter().map(move |record| (key, saved, record)))
            .collect();
        records.sort_unstable_by_key(|(_, _, record)| record.stamp.number);
        let mut shortfalls =
            log.shortfalls_of(records.iter().map(|(_, _, record)| record.stamp.number).chain([number]));
        if scrutiny != Scrutiny::None {
            let (above, id) = (&reuse.frames[index], &self.frames[index].program.plan.nodes[node].id);
            let is_trusted = above.trusts(node);
            let first = records.first().map_or(number, |(_, _, record)| record.stamp.number.min(number));
            let is_current = |version: Option<(u64, u64)>| {
                version.is_some_and(|(version, _)| version == above.rules[node].version)
            };
            let failed = records.iter().filter(|(_, _, record)| record.route.contains(&Mark::FAILED));
            let stages = above.precedent.as_ref().map(|precedent| &precedent.retrace.stages);
            let stages = stages.or_else(|| reuse.earlier.lineages.get(&self.frames[index].program.name))?;
            let is_full = scrutiny == Scrutiny::Full;
            let mut telling = memos.iter().filter(|(_, name, _)| is_full || name.starts_with(FILE));
            if !versions(stages, id, first, number).all(is_current)
                || (is_full && has_failure_to_retry(&memos, failed.map(|(key, _, _)| key.as_str())))
                || telling.any(|memo| reuse.forbids(memo, is_trusted, own_key != key).unwrap_or(true))
            {
                return None;
            }
        }
        let Earlier { log: Some(log), shelf, .. } = &reuse.earlier else { return None };
        for (key, fingerprint, graph, saved) in &frames {
            self.journal.note(
                &Fact::Open { fingerprint: *fingerprint, graph, input: &saved.input(shelf) },
                &moved(key),
            );
        }
        for (owner, name, memo) in &memos {
            let value = &log.value_of(*memo, shelf);
            self.journal.note(&Fact::Memo { name, fingerprint: memo.fingerprint, value }, &moved(owner));
        }
        shortfalls.values_mut().for_each(|Shortfall { child, .. }| *child = moved(child));
        for (key, saved, record) in records {
            let key = &moved(key);
            if let Some(shortfall) = shortfalls.get(&record.stamp.number) {
                self.journal.note(&Fact::Shortfall(shortfall), key);
            }
            let (outputs, mut route) = (saved.decoded(record, shelf), record.route.clone());
            route.extend((!route.contains(&Mark::REUSED)).then_some(Mark::REUSED));
            let outputs = outputs.as_ref().map_or(Outputs::Dropped, Outputs::Live);
            let entry = &Entry { stamp: self.stamp(self.now.epoch_ms), route, outputs };
            self.journal.note(&Fact::Record { node: &saved.nodes[record.node], entry }, key);
            self.journal.counter += 1;
        }
        if let Some(shortfall) = shortfalls.remove(&number) {
            self.note_shortfall(index, shortfall);
        }
        Some(())
    }

    /// What the same execution remembered in the earlier run (0) or in an older one (from 1 on), if it had the
    /// same version or, unless `needs_version`, only the same models and servers.
    pub fn earlier_memo(
        &mut self,
        ticket: Ticket,
        name: &str,
        needs_version: bool,
        run: usize,
    ) -> Option<Value<H::Leaf>> {
        let (reuse, call) = (self.reuse.as_deref_mut()?, &self.calls[ticket.slot]);
        let (frame, own) = (&self.frames[call.frame], &reuse.frames[call.frame]);
        let FrameReuse { rules, keys, .. } = own;
        let rule = rules
            .get(call.node)
            .filter(|_| !own.is_other_variant)
            .filter(|rule| !matches!(rule.treatment, Treatment::Afresh | Treatment::Live))?;
        let execution = (keys.get(run)?.as_deref()?, rule.id.as_str(), frame.earlier_index(call.node));
        let is_same =
            |(version, model)| if needs_version { version == rule.version } else { model == rule.model };
        let run = std::iter::once(&mut reuse.earlier).chain(&mut reuse.older).nth(run)?;
        let graph = frame.step().map(|_| frame.program.name.as_str());
        run.memo(execution, graph, name, |then| reuse.is_strict || then.is_some_and(is_same))
    }

    /// What the same execution remembered in the earlier run, whatever its version was.
    pub fn memo_of_any_version(&mut self, ticket: Ticket, name: &str) -> Option<Value<H::Leaf>> {
        let call = &self.calls[ticket.slot];
        let key = self.key_in(self.reuse.as_ref()?.frames[call.frame].earlier_key()?, call.frame, call.node);
        let Earlier { log: Some(log), shelf, .. } = &mut self.reuse.as_mut()?.earlier else { return None };
        log.find_memo(&key, name).map(|memo| log.value_of(memo, shelf))
    }

    /// Whether this call may ask nothing of a model or a server: the run is strict, or a dry backtest.
    pub fn is_offline(&self, ticket: Ticket) -> bool {
        let call = &self.calls[ticket.slot];
        self.backtest().is_some_and(|backtest| backtest.is_dry)
            || self
                .reuse
                .as_ref()
                .filter(|reuse| reuse.is_strict)
                .is_some_and(|reuse| !reuse.frames[call.frame].treats_as(call.node, Treatment::Live))
    }

    /// Ends a strict run or a backtest at a call that can't go on. `details` stand in for its variables.
    pub fn diverge(&mut self, ticket: Ticket, details: Value<H::Leaf>) {
        let halt = Halt { key: self.execution_key(ticket), variables: details, number: self.journal.counter };
        self.reuse.iter_mut().for_each(|reuse| reuse.halts.push(halt.clone()));
        if self.backtest().is_none() {
            return self.fail_everything("the replay has left its recording");
        }
        // It waits for ever, as a call that the gate turns away does, so the rest gets equally far each time.
        self.abandon(ticket.slot, Duration::ZERO);
        self.set_phase(ticket.slot, Phase::Paused);
    }

    /// Why the earlier frame failed, if its parent went on from that.
    fn recorded_failure(&self, reuse: &mut Reuse<H::Leaf>, index: usize) -> Option<String> {
        let log = reuse.earlier.log.as_mut()?;
        let memo = log.find_memo(self.frames[index].key(), FAILED)?;
        Some(log.value_of(memo, &reuse.earlier.shelf).to_lossy_string())
    }

    /// The step waits for ever, so that the rest of the run gets as far as it can.
    fn halt(&mut self, reuse: &mut Reuse<H::Leaf>, index: usize, node: usize) -> Choice<H::Leaf> {
        let ticket = self.add_idle_call(index, node);
        let execution = self.frames[index].frame.ledger.history(node).len();
        let has_record =
            reuse.frames[index].precedent.as_ref().is_some_and(|earlier| earlier.has_step(node, execution));
        match self.recorded_failure(reuse, index).filter(|_| !has_record) {
            Some(message) => reuse.refused_calls.push((ticket, message)),
            None => reuse.halts.push(self.halt_at(index, node)),
        }
        Choice::Wait
    }

    /// When nothing else is left to do: fails the halted frames that had failed. False if there were none.
    pub(super) fn fail_as_recorded(&mut self) -> bool {
        let refused_calls =
            self.reuse.as_mut().map(|reuse| std::mem::take(&mut reuse.refused_calls)).unwrap_or_default();
        let mut has_failed = false;
        for (ticket, message) in refused_calls {
            if let Some(call) = self.calls.get(ticket.slot).filter(|call| call.token == ticket.token) {
                self.fail_node(call.frame, call.node, message);
                has_failed = true;
            }
        }
        has_failed
    }
}
