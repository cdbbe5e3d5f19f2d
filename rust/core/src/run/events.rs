//! Events, and the bounded buffer between a run and its reader.

use rustc_hash::FxHashMap;
use strum::{EnumCount, EnumString, IntoStaticStr, VariantNames};

use super::{Effect, Host, Machine, Ticket, execution_key};
use crate::journal::{DRAFT_MEMO, Fact, write_event};
use crate::value::{Leaf, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Started,
    Finished,
    Retry,
    Emit,
    Token,
    ToolCall,
    ToolError,
    Paused,
}

impl EventKind {
    /// Whether an executor may not send it.
    pub fn is_engines_own(self) -> bool {
        matches!(self, EventKind::Started | EventKind::Finished | EventKind::Paused)
    }
}

#[derive(Clone)]
pub struct Event<L> {
    pub kind: EventKind,
    pub node: Value<L>,
    pub execution_index: usize,
    pub attempt: u32,
    pub frame: Option<Value<L>>,
    pub data: Option<Value<L>>,
}

pub struct Stream<L> {
    wanted: [bool; EventKind::COUNT],
    events: Vec<Event<L>>,
    /// Nothing new starts while this many events are unread.
    limit: usize,
    reader_is_waiting: bool,
    /// Of every kind, for a store that keeps the run's events.
    copies: Option<Copies>,
    /// By execution.
    drafts: FxHashMap<String, Draft>,
}

/// How many characters of a reply have been sent as tokens, and must be discarded if it is asked for again.
#[derive(Default)]
struct Draft {
    read: usize,
    /// More than `read` if an earlier process had sent some.
    stored: usize,
    /// What the journal has as `stored`.
    noted: usize,
    /// The reply is whole, and stands as soon as it is remembered.
    is_accepted: bool,
}

#[derive(Default)]
pub struct Copies {
    pub count: usize,
    pub tape: Vec<u8>,
}

impl<L> Default for Stream<L> {
    fn default() -> Self {
        Stream {
            wanted: [false; EventKind::COUNT],
            events: Vec::new(),
            limit: usize::MAX,
            reader_is_waiting: false,
            copies: None,
            drafts: FxHashMap::default(),
        }
    }
}

impl<L> Stream<L> {
    pub fn add_reader(&mut self, kinds: Option<Vec<EventKind>>, limit: usize) {
        (self.wanted, self.limit) = ([kinds.is_none(); EventKind::COUNT], limit);
        kinds.into_iter().flatten().for_each(|kind| self.wanted[kind as usize] = true);
    }

    pub fn keep_copies(&mut self) {
        self.copies.get_or_insert_default();
    }

    /// The unread events. If there are none, the next gives an [`Effect::WakeReader`].
    pub fn take(&mut self) -> Vec<Event<L>> {
        self.reader_is_waiting = self.events.is_empty();
        let room = Vec::with_capacity(self.events.len());
        std::mem::replace(&mut self.events, room)
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.events.len())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    All,
    Reader,
    Store,
}

impl<H: Host> Machine<H> {
    /// The events for the store. They belong in the same commit as the facts so far.
    pub fn take_copies(&mut self) -> Option<Copies> {
        let stream = self.stream.as_deref_mut()?;
        let copies = stream.copies.as_mut()?;
        for (key, draft) in stream.drafts.iter_mut().filter(|(_, draft)| draft.noted != draft.stored) {
            draft.noted = draft.stored;
            let value = &Value::Int(draft.stored as i64);
            self.journal.note(&Fact::Memo { name: DRAFT_MEMO, fingerprint: 0, value }, key);
        }
        (copies.count > 0).then(|| std::mem::take(copies))
    }

    fn draft(&mut self, slot: usize) -> Option<&mut Draft> {
        self.stream.as_ref().filter(|stream| !stream.drafts.is_empty())?;
        let key = self.execution_key(self.ticket(slot));
        self.stream.as_mut()?.drafts.get_mut(&key)
    }

    /// Call before a request to a model. Readers that have a part of its reply already are told to discard that.
    pub(super) fn begin_draft(&mut self, ticket: Ticket) {
        let Some(stream) = &self.stream else { return };
        let key = self.execution_key(ticket);
        if !stream.drafts.contains_key(&key) {
            let noted = stream.copies.is_some().then(|| self.journal.recall(&key, DRAFT_MEMO, 0)).flatten();
            let stored = noted.and_then(|count| count.as_int()).unwrap_or(0) as usize;
            let draft = Draft { stored, noted: stored, ..Draft::default() };
            self.stream.get_or_insert_default().drafts.insert(key, draft);
        }
        if let Some(&mut Draft { read, stored: 1.., .. }) = self.draft(ticket.slot) {
            let audience = if read > 0 { Audience::All } else { Audience::Store };
            self.announce_retry(ticket.slot, "the reply was cut off", 0, audience);
        }
    }

    pub(super) fn extend_draft(&mut self, slot: usize, token: &Value<H::Leaf>) {
        if let Some(draft) = self.draft(slot) {
            let characters = token.to_lossy_string().chars().count();
            (draft.read, draft.stored) = (draft.read + characters, draft.stored + characters);
        }
    }

    /// The reply will not be asked for again once the attempt has remembered it. The ticket may be stale.
    pub fn accept_draft(&mut self, ticket: Ticket) {
        if let Some(draft) = self.is_current(ticket).then(|| self.draft(ticket.slot)).flatten() {
            draft.is_accepted = true;
        }
    }

    /// Call with each memo, so that no commit has an accepted reply without this, or this without the reply.
    pub(super) fn settle_draft(&mut self, slot: usize) {
        if let Some(draft) = self.draft(slot).filter(|draft| draft.is_accepted) {
            *draft = Draft { noted: draft.noted, ..Draft::default() };
        }
    }

    /// False if the reader has a part of the call's reply, and takes no `retry` event that would say so.
    pub fn may_repeat(&mut self, ticket: Ticket) -> bool {
        let wanted = |kind| self.stream.as_ref().is_some_and(|stream| stream.wanted[kind as usize]);
        let is_deaf = wanted(EventKind::Token) && !wanted(EventKind::Retry);
        !(is_deaf && self.draft(ticket.slot).is_some_and(|draft| draft.read > 0))
    }

    /// Tells of a retry, and how many characters to discard.
    pub(super) fn announce_retry(&mut self, slot: usize, error: &str, delay_ms: i64, audience: Audience) {
        let is_told = self.may_repeat(self.ticket(slot));
        let (read, stored) = self.draft(slot).filter(|_| is_told).map_or((0, 0), |draft| {
            let counts = (draft.read, draft.stored);
            *draft = Draft { noted: draft.noted, ..Draft::default() };
            counts
        });
        let call = &self.calls[slot];
        let (frame, node, attempt) = (call.frame, call.node, call.attempt);
        for (to, discard) in [(Audience::Reader, read), (Audience::Store, stored)] {
            if self.stream.is_some() && (audience == to || audience == Audience::All) {
                let data = Value::map(vec![
                    (Value::key(b"error"), Value::text(error.as_bytes())),
                    (Value::key(b"delay_ms"), Value::Int(delay_ms)),
                    (Value::key(b"discard"), Value::Int(discard as i64)),
                ]);
                self.push_event(EventKind::Retry, frame, node, attempt, Some(&data), to);
            }
        }
    }

    #[inline]
    pub fn is_stream_full(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.room() == 0 && self.ending.is_none())
    }

    #[inline]
    pub(super) fn announce(
        &mut self,
        kind: EventKind,
        frame: usize,
        node: usize,
        attempt: u32,
        data: Option<&Value<H::Leaf>>,
    ) {
        if self.stream.is_some() {
            self.push_event(kind, frame, node, attempt, data, Audience::All);
        }
    }

    /// For what a resume comes to again: its reader is told, but the store has that event already.
    pub(super) fn announce_once(
        &mut self,
        kind: EventKind,
        frame: usize,
        node: usize,
        data: Option<&Value<H::Leaf>>,
        is_first_time: bool,
    ) {
        let audience = if is_first_time { Audience::All } else { Audience::Reader };
        self.push_event(kind, frame, node, 1, data, audience);
    }

    pub(super) fn push_event(
        &mut self,
        kind: EventKind,
        frame: usize,
        node: usize,
        attempt: u32,
        data: Option<&Value<H::Leaf>>,
        audience: Audience,
    ) {
        let Some(stream) = self.stream.as_deref_mut() else { return };
        let (frame, is_recorded) = (&self.frames[frame], kind == EventKind::Finished);
        let (history, execution_index) = match frame.step() {
            Some(step) => {
                (self.frames[step.frame].frame.ledger.history(step.name.node), step.name.index as usize)
            }
            None => {
                (frame.frame.ledger.history(node), frame.execution_index(node) - usize::from(is_recorded))
            }
        };
        if is_recorded && !stream.drafts.is_empty() {
            stream.drafts.remove(&execution_key(
                frame.key(),
                &frame.program.plan.nodes[node].id,
                execution_index,
            ));
        }
        let is_read = stream.wanted[kind as usize] && audience != Audience::Store;
        let copies = stream.copies.as_mut().filter(|_| audience != Audience::Reader);
        if !is_read && copies.is_none() {
            return;
        }
        let event = Event {
            kind,
            node: frame.program.behaviors[node].id.clone(),
            execution_index,
            attempt,
            frame: Some(frame.key()).filter(|key| !key.is_empty()).map(|key| Value::text(key.as_bytes())),
            data: if is_recorded { history.latest() } else { data }.cloned(),
        };
        if let Some(copies) = copies {
            let data = match kind {
                EventKind::Finished => {
                    history.latest_entry().map(|entry| Value::Int(entry.stamp.number as i64))
                }
                EventKind::ToolError => data.map(without_error),
                _ => data.cloned(),
            };
            if let Some(mut writer) = self.journal.writer_to_store() {
                write_event(&mut copies.tape, &Event { data, ..event.clone() }, &mut writer);
                copies.count += 1;
            }
        }
        if is_read {
            stream.events.push(event);
            if std::mem::take(&mut stream.reader_is_waiting) {
                self.effects.push(Effect::WakeReader);
            }
        }
    }
}

/// The text of a tool's exception may hold anything, and is for a live reader only.
fn without_error<L: Leaf>(data: &Value<L>) -> Value<L> {
    let Value::Map(map) = data else { return data.clone() };
    let error = Value::key(b"error");
    Value::map(map.entries().iter().filter(|(key, _)| *key != error).cloned().collect())
}
