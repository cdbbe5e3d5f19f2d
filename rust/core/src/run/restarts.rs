//! What a resume keeps of an unfinished execution whose variables have changed, and what it may throw away.

use super::machine::ROOT;
use super::{Host, Machine, ResumeRefusal, Ticket};
use crate::journal::Fact;
use crate::value::{Value, View};

/// Stands for a secret in what a run notes.
pub const LEFT_OUT: &str = "<a secret that the store left out>";

/// What a resumed run does when a child frame's input has changed, and there is an answer in that frame.
#[derive(Clone, Copy)]
pub enum OnDroppedAnswer {
    /// It stops, and its caller raises.
    Refuse,
    /// It ends as an `Error`. A worker has nobody to raise to.
    Fail,
}

impl<H: Host> Machine<H> {
    /// Forgets all that an unfinished execution has done. Call before the run starts.
    pub fn restart(&mut self, execution: &str) {
        self.journal.note(&Fact::Restart, execution);
    }

    /// What an earlier attempt remembered in the same frame, whatever its variables were.
    pub fn recall_regardless(&mut self, ticket: Ticket, name: &str) -> Option<(u64, Value<H::Leaf>)> {
        self.journal.log_to_recall()?;
        let (key, frame) = (self.execution_key(ticket), self.frames[self.calls[ticket.slot].frame].key());
        let log = self.journal.log.as_mut()?;
        let memo = log.find_memo(&key, name).filter(|&memo| log.is_from_this_opening(memo, frame))?;
        let value = log.value_of(memo, &self.journal.shelf);
        self.inherit_marks(ticket);
        Some((memo.fingerprint, value))
    }

    /// From now on the attempt recalls and remembers under this fingerprint, and not under that of its variables.
    pub fn adopt_memos(&mut self, ticket: Ticket, fingerprint: u64) {
        self.calls[ticket.slot].holdings().adopted = Some(fingerprint);
    }

    /// The pause whose answer would be lost if this frame began again.
    pub(super) fn answer_at_stake(&mut self, frame: &str) -> Option<String> {
        self.on_dropped_answer?;
        let (prefix, log) = (format!("{frame}/"), self.journal.log.as_mut()?);
        if log.was_restarted(frame) {
            return None;
        }
        log.answered_under(&prefix).or_else(|| self.early_answer_under(&prefix))
    }

    /// Whether a call that is about to get its record had more children before, with an answer in one of
    /// those. If so, the run ends.
    pub(super) fn leaves_an_answer_behind(&mut self, slot: usize) -> bool {
        let (ticket, opened) = (self.ticket(slot), self.calls[slot].holdings().children_opened);
        let key = self.execution_key(ticket);
        for frame in (opened..).map(|number| format!("{key}/{number}")) {
            if !self.journal.log.as_mut().is_some_and(|log| log.has_frame(&frame)) {
                break;
            }
            if let Some(pause) = self.answer_at_stake(&frame) {
                self.keep_answer(&pause, ticket);
                return true;
            }
        }
        false
    }

    /// Ends the run, and says why.
    pub(super) fn keep_answer(&mut self, pause: &str, parent: Ticket) -> String {
        let site = self.site(parent);
        let id = &site.frame.program.plan.nodes[site.node].id;
        let message = format!(
            "node `{id}` now runs other children, or gives them another input, so the answer to `{pause}` would be dropped. Resume \
             with the bindings and the input as they were, or pass restart=[\"{id}\"] to start that node afresh"
        );
        self.fail_everything(&message);
        if let Some(OnDroppedAnswer::Refuse) = self.on_dropped_answer {
            self.refuse_at_end(ResumeRefusal::OfChange(message.clone()));
        }
        message
    }

    pub(super) fn is_secret(&self, value: &Value<H::Leaf>) -> bool {
        let secrets = &self.frames[ROOT].program.secrets;
        !secrets.is_empty() && secrets.contains(&self.journal.shelf.digest(value))
    }

    /// A child's input, as the journal may keep it.
    #[inline]
    pub(super) fn without_secrets(&self, input: &Value<H::Leaf>) -> Value<H::Leaf> {
        if !input.entries().iter().any(|(_, value)| self.is_secret(value)) {
            return input.clone();
        }
        let shown = |value: &Value<H::Leaf>| {
            if self.is_secret(value) { Value::text(LEFT_OUT.as_bytes()) } else { value.clone() }
        };
        Value::map(input.entries().iter().map(|(name, value)| (name.clone(), shown(value))).collect())
    }

    /// A child's input that the journal kept, with the secrets that it is given now. No change of those counts.
    pub(super) fn with_secrets(&self, kept: Value<H::Leaf>, now: &Value<H::Leaf>) -> Value<H::Leaf> {
        if self.frames[ROOT].program.secrets.is_empty() {
            return kept;
        }
        let whole = |(name, value): &(Value<H::Leaf>, Value<H::Leaf>)| {
            let is_left_out = matches!(value.view(), View::Text(text) if *text == *LEFT_OUT.as_bytes());
            (
                name.clone(),
                now.get(name).filter(|now| is_left_out && self.is_secret(now)).unwrap_or(value).clone(),
            )
        };
        Value::map(kept.entries().iter().map(whole).collect())
    }
}
