//! Nodes that wait for an answer. An answer may arrive at any time, also before its pause is reached.
//!
//! The journal remembers each pause with its deadline. Without a store, the machine's clock says when that has
//! passed. A store has a clock of its own and other processes that answer, so it decides, and hands in a
//! [`Verdict`]; the machine tells it of each [`PauseChange`].

use std::collections::BTreeMap;

use super::calls::Phase;
use super::{AttemptFailure, Cause, EventKind, Host, Lane, Machine, Status};
use crate::journal::{Fact, under};
use crate::value::{Value, View, merged};

/// The name of a pause's memo: its deadline, or null if it has none. Once it has expired without a record,
/// true; and false once the run has failed since, so that a resume asks afresh.
const PAUSED: &str = "paused";

#[derive(Clone)]
pub struct Pause<L> {
    slot: usize,
    /// The name of the program that the node is in.
    pub graph: String,
    pub node: Value<L>,
    pub question: Value<L>,
    /// In milliseconds since the epoch.
    pub deadline: Option<i64>,
}

/// What became of a pause.
pub enum Verdict<L> {
    /// The caller's own answer: if it is refused, the run stops, and the caller raises that.
    Answer(Value<L>),
    /// Someone else's, with the time when it was given. If it is refused, the pause goes on waiting.
    Offer(Value<L>, i64),
    Expired,
}

pub enum ResumeRefusal {
    OfAnswer(String),
    OfChange(String),
}

pub enum PauseChange<L> {
    /// If it `replaces_another`, what was said to an earlier pause with this id does not apply.
    Opened {
        pause: Pause<L>,
        replaces_another: bool,
    },
    /// Its verdict was acted on.
    Settled,
    Refused(String),
    /// Its frame has failed or was closed.
    Dropped,
}

/// Both maps are by the pause's id, which is its execution's key.
pub(super) struct Pauses<L> {
    waiting: BTreeMap<String, Pause<L>>,
    early_verdicts: BTreeMap<String, Verdict<L>>,
    /// Those that the store has not been handed yet.
    changes: Vec<(String, PauseChange<L>)>,
    refusal: Option<ResumeRefusal>,
    /// Those that expired and got no record, with their frames' fingerprints.
    lapsed: Vec<(String, u64)>,
}

impl<L> Default for Pauses<L> {
    fn default() -> Self {
        Pauses {
            waiting: BTreeMap::new(),
            early_verdicts: BTreeMap::new(),
            changes: Vec::new(),
            refusal: None,
            lapsed: Vec::new(),
        }
    }
}

impl<H: Host> Machine<H> {
    /// False if the pause is not waiting. The verdict is then kept until it is.
    pub fn settle_pause(&mut self, id: String, verdict: Verdict<H::Leaf>) -> bool {
        let slot = self.pauses.waiting.get(&id).map(|pause| pause.slot).filter(|_| self.ending.is_none());
        match slot {
            Some(slot) => self.act_on(&id, slot, verdict),
            None => _ = self.pauses.early_verdicts.insert(id, verdict),
        }
        slot.is_some()
    }

    /// The pauses that wait. A run that has ended has none, unless it is `Paused`.
    pub fn pending(&self) -> impl Iterator<Item = (&String, &Pause<H::Leaf>)> {
        self.pauses.waiting.iter()
    }

    /// They belong in the same commit as the facts so far.
    pub fn take_pause_changes(&mut self) -> Vec<(String, PauseChange<H::Leaf>)> {
        std::mem::take(&mut self.pauses.changes)
    }

    /// What the caller raises.
    pub fn take_refusal(&mut self) -> Option<ResumeRefusal> {
        self.pauses.refusal.take()
    }

    pub(super) fn refuse_at_end(&mut self, refusal: ResumeRefusal) {
        self.pauses.refusal.get_or_insert(refusal);
    }

    /// A pause whose key starts with `prefix`, and that has an answer which it has not taken yet.
    pub(super) fn early_answer_under(&self, prefix: &str) -> Option<String> {
        let mut verdicts = under(&self.pauses.early_verdicts, prefix);
        verdicts.find(|(_, verdict)| !matches!(verdict, Verdict::Expired)).map(|(id, _)| id.clone())
    }

    /// Takes the answers that others gave while the run was at rest, each with its time and its pause's id.
    pub(super) fn take_early_offers(&mut self) -> impl Iterator<Item = (i64, String, Verdict<H::Leaf>)> {
        let offers =
            self.pauses.early_verdicts.extract_if(.., |_, verdict| matches!(verdict, Verdict::Offer(..)));
        offers.filter_map(
            |(id, offer)| if let Verdict::Offer(_, at) = offer { Some((at, id, offer)) } else { None },
        )
    }

    /// Call as the run ends.
    pub(super) fn close_pauses(&mut self, status: Status) {
        if status == Status::Error {
            for (id, fingerprint) in std::mem::take(&mut self.pauses.lapsed) {
                self.note_pause(fingerprint, &id, &Value::bool(false));
            }
        }
        if status != Status::Paused {
            self.pauses.waiting.clear();
        }
    }

    pub(super) fn pause(&mut self, index: usize, node: usize, question: Value<H::Leaf>) {
        let frame = &self.frames[index];
        let id = frame.execution_key(node);
        let replaces_another = frame.child.as_ref().is_some_and(|child| child.replaces_another);
        let (graph, name) = (frame.program.name.clone(), frame.program.behaviors[node].id.clone());
        let slot = self.add_call(index, node, Lane::Any, None).slot;
        self.set_phase(slot, Phase::Paused);
        self.calls[slot].holdings().pause = Some(id.clone());

        let recalled = self.journal.recall(&id, PAUSED, self.frame_fingerprint(index));
        if recalled.as_ref().is_some_and(|memo| matches!(memo.view(), View::Bool(true))) {
            return self.time_out(&id, slot);
        }
        let recalled = recalled.filter(|memo| !matches!(memo.view(), View::Bool(_)));
        let deadline = match &recalled {
            Some(memo) => memo.as_int(),
            None => self.policy(slot).timeout.map(|timeout| self.now.epoch_ms_after(timeout)),
        };
        let pause = Pause { slot, graph, node: name, question, deadline };
        self.pauses.waiting.insert(id.clone(), pause.clone());
        let is_judged_here = !self.journal.is_stored();
        let is_overdue = is_judged_here && deadline.is_some_and(|deadline| deadline <= self.now.epoch_ms);
        let early = self.pauses.early_verdicts.remove(&id).filter(|_| !replaces_another);
        if let Some(verdict) = early.or(is_overdue.then_some(Verdict::Expired)) {
            self.act_on(&id, slot, verdict);
            if self.ending.is_some() || !self.pauses.waiting.contains_key(&id) {
                return;
            }
        }
        if recalled.is_none() {
            self.note_pause(self.frame_fingerprint(index), &id, &deadline.map_or(Value::Null, Value::Int));
        }
        self.announce_once(EventKind::Paused, index, node, Some(&pause.question), recalled.is_none());
        if let Some(deadline) = deadline.filter(|_| is_judged_here) {
            self.set_due(slot, self.now.moment_of(deadline));
        }
        self.tell_store(
            &id,
            PauseChange::Opened { pause, replaces_another: replaces_another && recalled.is_none() },
        );
    }

    /// Its time has come, by the machine's clock.
    pub(super) fn pause_is_due(&mut self, slot: usize) {
        if let Some(id) = self.calls[slot].holdings().pause.clone() {
            self.act_on(&id, slot, Verdict::Expired);
        }
    }

    /// Its call is being removed. When the whole run ends, the store learns from that which pauses are left.
    pub(super) fn drop_pause(&mut self, id: &str) {
        if self.ending.is_none() && self.pauses.waiting.remove(id).is_some() && !self.must_fail {
            self.tell_store(id, PauseChange::Dropped);
        }
    }

    fn act_on(&mut self, id: &str, slot: usize, verdict: Verdict<H::Leaf>) {
        let refusal = match &verdict {
            Verdict::Answer(answer) | Verdict::Offer(answer, _) => self.take_answer(id, slot, answer).err(),
            Verdict::Expired => return self.time_out(id, slot),
        };
        match (refusal, verdict) {
            (None, _) => {}
            (Some(cause), Verdict::Answer(_)) => {
                let why = format!("the answer to `{id}` was refused, and the run stays paused: {cause}");
                self.refuse_at_end(ResumeRefusal::OfAnswer(why));
                self.stop(Status::Paused, None, false);
            }
            (Some(cause), _) => {
                self.tell_store(id, PauseChange::Refused(cause));
                self.mark_changed(self.calls[slot].frame); // so that a worker comes to commit it
            }
        }
    }

    fn take_answer(&mut self, id: &str, slot: usize, answer: &Value<H::Leaf>) -> Result<(), String> {
        let Pause { question, deadline, .. } = &self.pauses.waiting[id];
        if !self.journal.is_stored() && deadline.is_some_and(|deadline| deadline <= self.now.epoch_ms) {
            return Err("its deadline has passed. Resume the run without an answer to it".to_owned());
        }
        let (index, node, stamp) =
            (self.calls[slot].frame, self.calls[slot].node, self.stamp(self.now.epoch_ms));
        if self.frames[index].step().is_some() {
            let outputs = merged(question.entries().iter().chain(answer.entries()));
            self.accept_answer(id, slot, answer);
            self.record((index, node), stamp.started_at, outputs, false, &[], 1);
            return Ok(());
        }
        let frame = &mut self.frames[index];
        // A field that is null was not answered, so a condition that needs it must not find it.
        let given =
            Value::map(answer.entries().iter().filter(|(_, value)| !value.is_null()).cloned().collect());
        frame.frame.write(node, stamp, merged(question.entries().iter().chain(given.entries())), false);
        if let Err(cause) = frame.frame.leave(&frame.program.plan, node, true) {
            frame.frame.ledger.history_mut(node).retract();
            return Err(cause.into());
        }
        frame.frame.ledger.history_mut(node).amend(merged(question.entries().iter().chain(answer.entries())));
        self.accept_answer(id, slot, answer);
        self.publish_record(index, node, 1);
        Ok(())
    }

    /// Call just before the answer's record is counted.
    fn accept_answer(&mut self, id: &str, slot: usize, answer: &Value<H::Leaf>) {
        self.pauses.waiting.remove(id);
        self.remove_call(slot);
        self.journal.note_answer(id, answer);
        self.tell_store(id, PauseChange::Settled);
    }

    fn time_out(&mut self, id: &str, slot: usize) {
        self.pauses.waiting.remove(id);
        self.tell_store(id, PauseChange::Settled);
        if !self.policy(slot).continues && self.frames[self.calls[slot].frame].step().is_none() {
            // With no record, a retry of its parent reaches it again. To ask again then would never end:
            // each resume counts the parent's attempts anew.
            let fingerprint = self.frame_fingerprint(self.calls[slot].frame);
            self.note_pause(fingerprint, id, &Value::bool(true));
            self.pauses.lapsed.push((id.to_owned(), fingerprint));
        }
        let message = "no answer came before its deadline";
        let mut failure = AttemptFailure::new(message.to_owned(), false);
        failure.cause = Some(Cause::TimedOut(message.to_owned()));
        self.fail_attempt(slot, failure);
    }

    fn frame_fingerprint(&self, index: usize) -> u64 {
        self.frames[index].child.as_ref().map_or(0, |child| child.fingerprint)
    }

    fn note_pause(&mut self, fingerprint: u64, id: &str, value: &Value<H::Leaf>) {
        self.journal.note(&Fact::Memo { name: PAUSED, fingerprint, value }, id);
    }

    fn tell_store(&mut self, id: &str, change: PauseChange<H::Leaf>) {
        if self.journal.is_stored() {
            self.pauses.changes.push((id.to_owned(), change));
            self.journal.ask_for_commit();
        }
    }
}
