//! A whole run as one JSON object, which ends in a checksum of all that stands before it.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::fact::{LARGEST_NUMBER, begin_fact, facts_in};
use super::log::Log;
use super::saved::{Records, Saved};
use crate::json::{self, Dialect, Printer, Reader, write_int, write_text};
use crate::ledger::{Ledger, Outputs, Stamp};
use crate::route::{Mark, Route};
use crate::short_id::{self, ShortId};
use crate::tape::{Malformed, put};
use crate::value::{Digest, Leaf, Value};

pub const FORMAT: u64 = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum CheckpointError {
    /// The checksum is missing or wrong.
    Altered,
    Format(u64),
    Malformed(Malformed),
}

fn ending(body: &[u8]) -> String {
    format!(",\"checksum\":\"{:016x}\"}}", xxh3_64(body))
}

/// The time that was written last. In a quick loop the next is mostly the same, and its digits are copied.
#[derive(Default)]
struct LastTime(Option<(i64, Range<usize>)>);

impl LastTime {
    #[inline]
    fn write(&mut self, out: &mut Vec<u8>, time: i64) {
        match &self.0 {
            Some((last, digits)) if *last == time => out.extend_from_within(digits.clone()),
            _ => {
                let start = out.len();
                write_int(out, time);
                self.0 = Some((time, start..out.len()));
            }
        }
    }
}

/// Writes `{node: [record, ...]}`. For a checkpoint, records have their routes, and dropped ones stay.
pub fn write_executions<'a, L: Leaf>(
    printer: &mut Printer<'_, L>,
    ledger: &Ledger<L>,
    ids: impl Iterator<Item = &'a str>,
    for_checkpoint: bool,
) {
    let mut last_time = LastTime::default();
    printer.raw("{");
    for (node, id) in ids.enumerate().filter(|&(node, _)| !ledger.history(node).is_empty()) {
        write_text(&mut printer.out, id.as_bytes());
        printer.raw(":[");
        let first = if for_checkpoint { 0 } else { ledger.history(node).dropped() };
        printer.out.reserve((ledger.history(node).len() - first) * 128);
        ledger.entries(node, first).enumerate().for_each(|(index, entry)| {
            printer.raw("{\"short_id\":\"");
            printer.out.extend_from_slice(ShortId::new(entry.stamp.number).as_bytes());
            printer.raw("\",\"execution_index\":");
            write_int(&mut printer.out, entry.call_index().map_or(first + index, |call| call as usize));
            printer.raw(",\"outputs\":");
            match entry.outputs {
                Outputs::Live(outputs) => printer.outputs(outputs),
                Outputs::Packed(tape) => printer.tape(tape),
                Outputs::Dropped => printer.raw("null"),
            }
            printer.raw(",\"started_at\":");
            last_time.write(&mut printer.out, entry.stamp.started_at);
            printer.raw(",\"timestamp\":");
            last_time.write(&mut printer.out, entry.stamp.finished_at);
            if for_checkpoint {
                printer.raw(",\"route\":[");
                for mark in &entry.route {
                    write_int(&mut printer.out, mark.0);
                    printer.raw(",");
                }
                printer.close(b']');
            } else if entry.route.contains(&Mark::REUSED) {
                printer.raw(",\"reused\":true");
            } else if let attempts @ 2.. = Mark::attempts_in(&entry.route) {
                printer.raw(",\"attempts\":");
                write_int(&mut printer.out, attempts);
            }
            printer.raw("},");
        });
        printer.close(b']');
        printer.raw(",");
    }
    printer.close(b'}');
}

/// `about` is a mapping of whatever else the checkpoint should hold.
pub fn write_checkpoint<'a, L: Leaf>(
    about: &Value<L>,
    ledger: &Ledger<L>,
    ids: impl Iterator<Item = &'a str>,
    counter: u64,
    log: Option<&Log>,
) -> Vec<u8> {
    let mut printer = Printer::new(Dialect::Exact, &ledger.shelf);
    printer.raw(&format!("{{\"format\":{FORMAT},\"short_id_counter\":{counter},"));
    for (key, value) in about.entries() {
        printer.whole(key);
        printer.raw(":");
        printer.whole(value);
        printer.raw(",");
    }
    printer.raw("\"input\":");
    printer.outputs(&ledger.input);
    printer.raw(",\"executions\":");
    write_executions(&mut printer, ledger, ids, true);
    printer.raw(",\"journal\":[");
    for segment in log.into_iter().flat_map(Log::segments) {
        for fact in facts_in(segment) {
            printer.tape(&segment[fact.extent]);
            printer.raw(",");
        }
    }
    printer.close(b']');
    printer.raw(",\"values\":{");
    printer.large_values();
    printer.close(b'}');
    printer.raw(&ending(&printer.out));
    printer.out
}

impl Saved {
    /// Also returns the members that were given as `about`. The text must be UTF-8.
    pub fn from_checkpoint<L: Leaf>(text: &[u8]) -> Result<(Self, Value<L>), CheckpointError> {
        let mut reader = Reader::new(text);
        match reader.expect("{\"format\":").and_then(|()| reader.count()) {
            Ok(1..=FORMAT) => {}
            Ok(other) => return Err(CheckpointError::Format(other)),
            Err(_) => return Err(CheckpointError::Altered),
        }
        let (body, end) = text.split_at(text.len().saturating_sub(ending(b"").len()));
        if end != ending(body).as_bytes() {
            return Err(CheckpointError::Altered);
        }
        Saved::from_checked_checkpoint(text).map_err(CheckpointError::Malformed)
    }

    /// [`Self::from_checkpoint`] after the format and the checksum were found right.
    /// All but its records is turned into a journal, and read as one.
    pub fn from_checked_checkpoint<L: Leaf>(text: &[u8]) -> Result<(Self, Value<L>), Malformed> {
        let (mut values, mut facts, mut about) = (Vec::new(), Vec::new(), Vec::new());
        let (mut records, mut tape) = (Records::default(), Vec::new());
        let (mut reader, mut counter) = (Reader::new(text), 0);
        reader.map(|reader, key| {
            match &*key {
                b"format" => reader.is_exact = reader.count::<u64>()? > 1,
                b"short_id_counter" => counter = reader.count()?,
                b"input" => {
                    begin_fact(&mut facts, b'i', 0, "", 2);
                    reader.value(&mut facts)?;
                    put::null(&mut facts);
                }
                b"executions" => reader.map(|reader, id| {
                    let mut node = None;
                    reader.list(|reader| {
                        let node = *node.get_or_insert_with(|| records.node(&id));
                        read_record(reader, node, &mut records, &mut tape)
                    })
                })?,
                b"journal" => reader.list(|reader| reader.value(&mut facts))?,
                b"values" => reader.map(|reader, digest| {
                    put::value_fact(
                        &mut values,
                        Digest::from_hex(&digest).map_or(reader.fail("a digest"), Ok)?,
                    );
                    reader.value(&mut values)
                })?,
                _ => {
                    let mut member = Vec::new();
                    reader.value(&mut member)?;
                    about.push((Value::key(&key), json::decode_checked(member)?));
                }
            }
            Ok(())
        })?;
        reader.expect_end()?;
        let start = tape.len();
        tape.reserve_exact(values.len() + facts.len());
        [values, facts].into_iter().for_each(|part| tape.extend_from_slice(&part));
        let mut saved = Saved::from_parts(Arc::new(tape), records, start)?;
        if saved.counter > counter {
            return reader.fail("each short id below the counter");
        }
        saved.counter = counter;
        Ok((saved, Value::map(about)))
    }
}

/// Its outputs go to `tape`.
#[inline]
fn read_record(
    reader: &mut Reader<'_>,
    node: usize,
    records: &mut Records,
    tape: &mut Vec<u8>,
) -> Result<(), Malformed> {
    reader.expect("{\"short_id\":")?;
    let number = short_id::parse(&reader.text()?).filter(|&number| number < LARGEST_NUMBER as u64);
    let Some(number) = number else { return reader.fail("a short id") };
    reader.expect(",\"execution_index\":")?;
    reader.int()?;
    reader.expect(",\"outputs\":")?;
    let start = tape.len();
    reader.value(tape)?;
    reader.expect(",\"started_at\":")?;
    let started_at = reader.int()?;
    reader.expect(",\"timestamp\":")?;
    let finished_at = reader.int()?;
    if (finished_at - started_at).abs() >= LARGEST_NUMBER {
        return reader.fail("a time nearer to the start");
    }
    reader.expect(",\"route\":")?;
    let mut route = Route::new();
    reader.list(|reader| reader.count().map(|mark| route.push(Mark(mark))))?;
    records.add(node, Stamp { number, started_at, finished_at }, route, start..tape.len());
    reader.expect("}")
}
