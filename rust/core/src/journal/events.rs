//! Events as a store keeps them: beside the journal, and with no copy of anything that is in it.
//!
//! An event is one list on a tape, `[kind, node, execution index, attempt, frame, data]`. The data of a
//! `finished` is the number of its record. Large values are facts, like those of records.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fact::{Body, read_fact};
use crate::archive::Spill;
use crate::run::{Event, EventKind};
use crate::tape::{Checker, Malformed, Reader, Shelf, Token, Writer, decode, put};
use crate::value::{Leaf, Value};

/// The memo that says how many characters of an unfinished reply the stored events have.
pub const DRAFT_MEMO: &str = "characters streamed";

/// Whether these facts spare a resumed run any work. What is noted of a request and its tokens does not.
pub fn is_progress(facts: &[u8]) -> bool {
    let mut reader = Reader::new(facts);
    std::iter::from_fn(|| read_fact(&mut reader, None).ok()).any(|fact| match fact.body {
        Body::Usage { .. } | Body::Failure { .. } | Body::LargeValue { .. } => false,
        Body::Memo { name, .. } => name != DRAFT_MEMO.as_bytes(),
        _ => true,
    })
}

/// Where the facts that hold large values are, among facts that may be damaged.
pub fn large_values(facts: &[u8]) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut reader = Reader::new(facts);
    let facts = std::iter::from_fn(move || read_fact(&mut reader, None).ok());
    facts.filter(|fact| matches!(fact.body, Body::LargeValue { .. })).map(|fact| fact.extent)
}

pub fn write_event<L: Leaf>(out: &mut Vec<u8>, event: &Event<L>, writer: &mut Writer<'_, L>) {
    put::list(out, 6);
    put::text(out, <&str>::from(event.kind).as_bytes());
    writer.value(out, &event.node);
    put::int(out, event.execution_index as i64);
    put::int(out, event.attempt.into());
    for part in [&event.frame, &event.data] {
        writer.value(out, part.as_ref().unwrap_or(&Value::Null));
    }
}

/// Reads a run's events a commit at a time. It keeps the large values that it has been shown.
pub struct EventReader<L> {
    checker: Checker,
    shelf: Shelf<L>,
}

impl<L: Leaf> EventReader<L> {
    pub fn new(spill: Spill) -> Self {
        EventReader { checker: Checker::new(Arc::new([])), shelf: Shelf::new(spill) }
    }

    /// Takes on the large values among these facts, and gives their records' outputs by number.
    pub fn take_facts<'a>(&mut self, facts: &'a [u8]) -> Result<FxHashMap<u64, &'a [u8]>, Malformed> {
        let (mut reader, mut records) = (Reader::new(facts), FxHashMap::default());
        while !reader.is_at_end() {
            let fact = read_fact(&mut reader, Some(&mut self.checker))?;
            match fact.body {
                Body::Record { outputs, .. } => _ = records.insert(fact.number, &facts[outputs]),
                Body::LargeValue { digest, value } => self.shelf.keep(digest, &facts[value]),
                _ => {}
            }
        }
        Ok(records)
    }

    /// `facts` were committed with the events. It fails if they need a value that it has not been shown.
    pub fn read(&mut self, tape: &[u8], facts: &[u8]) -> Result<Vec<Event<L>>, Malformed> {
        let (records, mut reader, mut events) = (self.take_facts(facts)?, Reader::new(tape), Vec::new());
        while !reader.is_at_end() {
            let [Token::List(6), Token::Text(kind)] = [reader.token()?, reader.token()?] else {
                return reader.fail("an event");
            };
            let mut next = || self.checker.value(&mut reader).map(|at| decode(&tape[at], &self.shelf));
            let (node, Value::Int(index), Value::Int(attempt), frame, mut data) =
                (next()?, next()?, next()?, next()?, next()?)
            else {
                return reader.fail("an event");
            };
            let Ok(kind) = String::from_utf8_lossy(kind).parse() else {
                return reader.fail("a known kind of event");
            };
            if kind == EventKind::Finished {
                let outputs = data.as_int().and_then(|number| records.get(&(number as u64)));
                data = decode(outputs.map_or(reader.fail("the number of a record"), Ok)?, &self.shelf);
            }
            let [frame, data] = [frame, data].map(|part| Some(part).filter(|part| !part.is_null()));
            let (execution_index, attempt) = (index as usize, attempt as u32);
            events.push(Event { kind, node, execution_index, attempt, frame, data });
        }
        Ok(events)
    }
}
