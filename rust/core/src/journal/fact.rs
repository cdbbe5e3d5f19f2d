//! Writing and reading one fact.

use std::ops::Range;

use crate::ledger::{Entry, Stamp};
use crate::route::{Mark, Route};
use crate::tape::{Checker, Malformed, Reader, Token, Writer, put};
use crate::value::{Digest, Kind, Leaf, Value};

/// Small enough that sums of a few can't overflow.
pub(super) const LARGEST_NUMBER: i64 = 1 << 60;
/// A mapping with more entries is taken for a table, whose values don't recur one by one.
const FIELDS_OF_A_RECORD: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Usage {
    pub fn add(&mut self, more: Usage) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}

/// A child frame that ended as `Partial`.
#[derive(Clone)]
pub struct Shortfall {
    /// Its key. In format 1 that is part of `why`.
    pub child: String,
    pub why: String,
}

impl Shortfall {
    pub(super) fn read(child: &[u8], why: &[u8]) -> Self {
        let [child, why] = [child, why].map(|text| String::from_utf8_lossy(text).into_owned());
        Shortfall { child, why }
    }

    /// Of several, a run tells of the one with the lowest key, so that it does not matter which ended first.
    pub fn join(self, kept: &mut Option<Box<Shortfall>>) {
        if kept.as_ref().is_none_or(|kept| (self.child.len(), &self.child) < (kept.child.len(), &kept.child))
        {
            *kept = Some(Box::new(self));
        }
    }

    pub fn message(&self) -> String {
        if self.child.is_empty() { self.why.clone() } else { format!("in `{}`, {}", self.child, self.why) }
    }
}

pub enum Fact<'a, L> {
    /// A record was written, and these edges taken.
    Record { node: &'a str, entry: &'a Entry<'a, L> },
    /// The edges of a node's last record, which a failed condition had left undecided.
    Edges { node: &'a str, route: &'a Route },
    /// A child frame began. Earlier facts under its key were for another input, and no longer count.
    Open { fingerprint: u64, graph: &'a str, input: &'a Value<L> },
    /// An unfinished execution starts afresh. What it and its children had done no longer counts.
    Restart,
    /// Something to remember of an execution or a frame, for as long as it has this fingerprint.
    Memo { name: &'a str, fingerprint: u64, value: &'a Value<L> },
    /// The run's input was set or changed.
    Input { value: &'a Value<L>, previous: &'a Value<L> },
    /// Tokens were spent. `bill` says on what, and `sent`, a mapping, what a model was asked. Both may be null.
    Usage { usage: Usage, bill: &'a Value<L>, sent: &'a Value<L> },
    /// An execution failed its frame, and so got no record. It had so many attempts.
    Failure { attempts: u32 },
    /// A pause was answered. Its record follows.
    Answer { fingerprint: u64 },
    /// The frame's next record rests on a frame beneath it that was `Partial`.
    Shortfall(&'a Shortfall),
    /// What the body of the frame's flow did.
    Flow(FlowFact<'a, &'a Value<L>>),
}

/// `A` is a call's arguments: a mapping, or its tape.
#[derive(Clone, Copy)]
pub enum FlowFact<'a, A> {
    /// It asked for a call. `variant` tells the copies of a step with other options apart.
    Call { step: &'a str, index: u32, variant: u64, arguments: A },
    /// An upgrade set aside all but this many of the calls and results so far.
    SetAside(u64),
    /// It was handed the record with this number, which had been set aside.
    HandedBack(u64),
    /// The failure in the record with this number has ended it, and a replay leaves that out.
    Withheld(u64),
}

/// A hash that is the same in every release, and fits JSON's safe integers.
pub fn fingerprint(bytes: &[u8], seed: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed) >> 11
}

/// `rest` is how many items follow the key.
pub(super) fn begin_fact(out: &mut Vec<u8>, kind: u8, number: u64, key: &str, rest: usize) {
    put::list(out, 3 + rest);
    put::text(out, &[kind]);
    put::int(out, number as i64);
    put::text(out, key.as_bytes());
}

/// A fact that holds one number.
fn put_count(out: &mut Vec<u8>, kind: u8, number: u64, key: &str, count: u64) {
    begin_fact(out, kind, number, key, 1);
    put::int(out, count as i64);
}

fn put_route(out: &mut Vec<u8>, route: &Route) {
    put::list(out, route.len());
    route.iter().for_each(|mark| put::int(out, mark.0.into()));
}

impl<L: Leaf> Fact<'_, L> {
    /// A record has its own `number`.
    pub fn write(&self, out: &mut Vec<u8>, number: u64, key: &str, writer: &mut Writer<'_, L>) {
        match *self {
            Fact::Record { node, entry } => {
                begin_fact(out, b's', entry.stamp.number, key, 5);
                put::text(out, node.as_bytes());
                put::int(out, entry.stamp.started_at);
                put::int(out, entry.stamp.finished_at - entry.stamp.started_at);
                put_route(out, &entry.route);
                entry.outputs.write(out, writer);
            }
            Fact::Edges { node, route } => {
                begin_fact(out, b'e', number, key, 2);
                put::text(out, node.as_bytes());
                put_route(out, route);
            }
            Fact::Open { fingerprint, graph, input } => {
                begin_fact(out, b'o', number, key, 3);
                put::int(out, fingerprint as i64);
                put::text(out, graph.as_bytes());
                writer.outputs(out, input);
            }
            Fact::Restart => begin_fact(out, b'r', number, key, 0),
            Fact::Failure { attempts } => put_count(out, b'f', number, key, attempts.into()),
            Fact::Answer { fingerprint } => put_count(out, b'a', number, key, fingerprint),
            Fact::Memo { name, fingerprint, value } => {
                begin_fact(out, b'm', number, key, 3);
                put::text(out, name.as_bytes());
                put::int(out, fingerprint as i64);
                match value {
                    // Such as a model's reply, with the prompt and the tools of its request.
                    Value::Map(map) if map.entries().len() <= FIELDS_OF_A_RECORD => {
                        writer.recurring_fields(out, value)
                    }
                    _ => writer.value(out, value),
                }
            }
            Fact::Input { value, previous } => {
                begin_fact(out, b'i', number, key, 2);
                writer.outputs(out, value);
                writer.outputs(out, previous);
            }
            Fact::Usage { usage, bill, sent } => {
                begin_fact(out, b'u', number, key, 4);
                put::int(out, usage.input_tokens as i64);
                put::int(out, usage.output_tokens as i64);
                writer.value(out, bill);
                writer.recurring_fields(out, sent);
            }
            Fact::Shortfall(Shortfall { child, why }) => {
                begin_fact(out, b'p', number, key, 2);
                put::text(out, child.as_bytes());
                put::text(out, why.as_bytes());
            }
            Fact::Flow(FlowFact::Call { step, index, variant, arguments }) => {
                begin_fact(out, b'c', number, key, 4);
                put::text(out, step.as_bytes());
                put::int(out, index.into());
                put::int(out, variant as i64);
                writer.outputs(out, arguments);
            }
            Fact::Flow(FlowFact::SetAside(count)) => put_count(out, b'x', number, key, count),
            Fact::Flow(FlowFact::HandedBack(record)) => put_count(out, b'h', number, key, record),
            Fact::Flow(FlowFact::Withheld(record)) => put_count(out, b'w', number, key, record),
        }
    }
}

/// The facts that make a chat's packed `messages` a large value, and the input of a run that has no other.
pub fn history_facts(digest: Digest, messages: &[u8]) -> Result<Vec<u8>, Malformed> {
    let (mut reader, mut count) = (Reader::new(messages), 0);
    while !reader.is_at_end() {
        reader.skip()?;
        count += 1;
    }
    let mut out = Vec::new();
    put::value_fact(&mut out, digest);
    put::list(&mut out, count);
    out.extend_from_slice(messages);
    begin_fact(&mut out, b'i', 0, "", 2);
    put::map(&mut out, 1);
    put::text(&mut out, b"messages");
    put::reference(&mut out, digest);
    put::null(&mut out);
    Ok(out)
}

/// A fact as it was read. Values are not decoded: they are ranges of the tape.
pub(super) struct ReadFact<'a> {
    pub number: u64,
    pub key: &'a [u8],
    pub body: Body<'a>,
    pub extent: Range<usize>,
}

pub(super) enum Body<'a> {
    Record { node: &'a [u8], stamp: Stamp, route: Route, outputs: Range<usize> },
    Edges { node: &'a [u8], route: Route },
    // Format 1 has neither the graph nor the input.
    Open { fingerprint: u64, graph: Option<&'a [u8]>, input: Range<usize> },
    Restart,
    Memo { name: &'a [u8], fingerprint: u64, value: Range<usize> },
    Input { value: Range<usize>, previous: Range<usize> },
    Usage { usage: Usage, bill: Range<usize>, sent: Range<usize> },
    Failure { attempts: u32 },
    Answer { fingerprint: u64 },
    // Format 1 has no child, and counts it for the run whatever its key.
    Shortfall { child: &'a [u8], why: &'a [u8] },
    LargeValue { digest: Digest, value: Range<usize> },
    Flow(FlowFact<'a, &'a [u8]>),
}

struct FactReader<'r, 'a> {
    reader: &'r mut Reader<'a>,
    /// `None` for facts that were written or checked here.
    checker: Option<&'r mut Checker>,
}

impl<'a> FactReader<'_, 'a> {
    #[inline(always)]
    fn text(&mut self) -> Result<&'a [u8], Malformed> {
        if let Token::Text(text) = self.reader.token()? { Ok(text) } else { self.reader.fail("text") }
    }

    #[inline(always)]
    fn number<T: TryFrom<i64>>(&mut self) -> Result<T, Malformed> {
        match self.reader.token()? {
            Token::Int(number) if number.unsigned_abs() < LARGEST_NUMBER as u64 => {
                T::try_from(number).or_else(|_| self.reader.fail("a count"))
            }
            _ => self.reader.fail("a whole number"),
        }
    }

    #[inline(always)]
    fn route(&mut self) -> Result<Route, Malformed> {
        let Token::List(len) = self.reader.token()? else { return self.reader.fail("a route") };
        let mut route = Route::new();
        for _ in 0..len {
            route.push(Mark(self.number()?));
        }
        Ok(route)
    }

    #[inline(always)]
    fn value(&mut self) -> Result<Range<usize>, Malformed> {
        match &self.checker {
            Some(checker) => checker.value(self.reader),
            None => self.reader.skip(),
        }
    }

    /// An empty range for null.
    #[inline(always)]
    fn mapping(&mut self) -> Result<Range<usize>, Malformed> {
        match self.reader.clone().token()? {
            Token::Map(_) | Token::Noted(Kind::Object) => self.value(),
            Token::Null => self.value().map(|_| 0..0),
            _ => self.reader.fail("a mapping"),
        }
    }

    #[inline(always)]
    fn fact(&mut self) -> Result<ReadFact<'a>, Malformed> {
        let start = self.reader.at;
        let Token::List(len) = self.reader.token()? else { return self.reader.fail("a fact") };
        let (kind, number, key) = (self.text()?, self.number()?, self.text()?);
        let body = match (kind, len.wrapping_sub(3)) {
            (b"s", 5) => {
                let (node, started_at) = (self.text()?, self.number()?);
                let stamp = Stamp { number, started_at, finished_at: started_at + self.number::<i64>()? };
                Body::Record { node, stamp, route: self.route()?, outputs: self.mapping()? }
            }
            (b"e", 2) => Body::Edges { node: self.text()?, route: self.route()? },
            (b"o", 1) => Body::Open { fingerprint: self.number()?, graph: None, input: 0..0 },
            (b"o", 3) => {
                Body::Open { fingerprint: self.number()?, graph: Some(self.text()?), input: self.mapping()? }
            }
            (b"r", 0) => Body::Restart,
            (b"f", 1) => Body::Failure { attempts: self.number()? },
            (b"a", 1) => Body::Answer { fingerprint: self.number()? },
            (b"m", 3) => Body::Memo { name: self.text()?, fingerprint: self.number()?, value: self.value()? },
            (b"i", 2) => Body::Input { value: self.mapping()?, previous: self.mapping()? },
            (b"u", rest @ (2 | 4)) => {
                let usage = Usage { input_tokens: self.number()?, output_tokens: self.number()? };
                let (bill, sent) = if rest == 2 { (0..0, 0..0) } else { (self.mapping()?, self.mapping()?) };
                Body::Usage { usage, bill, sent }
            }
            (b"p", 1) => Body::Shortfall { child: b"", why: self.text()? },
            (b"p", 2) => Body::Shortfall { child: self.text()?, why: self.text()? },
            (b"c", 4) => {
                let step = std::str::from_utf8(self.text()?).or_else(|_| self.reader.fail("UTF-8"))?;
                let (index, variant) = (self.number::<i32>()?.unsigned_abs(), self.number()?);
                let arguments = self.value()?;
                Body::Flow(FlowFact::Call { step, index, variant, arguments: self.reader.part(arguments) })
            }
            (b"x", 1) => Body::Flow(FlowFact::SetAside(self.number()?)),
            (b"h", 1) => Body::Flow(FlowFact::HandedBack(self.number()?)),
            (b"w", 1) => Body::Flow(FlowFact::Withheld(self.number()?)),
            (b"v", 1) => match (Digest::from_hex(key), &mut self.checker) {
                (Some(digest), Some(checker)) => {
                    let start = self.reader.at;
                    checker.large_value(digest, self.reader)?;
                    Body::LargeValue { digest, value: start..self.reader.at }
                }
                (Some(digest), None) => Body::LargeValue { digest, value: self.reader.skip()? },
                (None, _) => return self.reader.fail("a digest"),
            },
            _ => return self.reader.fail("a known kind of fact"),
        };
        Ok(ReadFact { number, key, body, extent: start..self.reader.at })
    }
}

#[inline]
pub(super) fn read_fact<'a>(
    reader: &mut Reader<'a>,
    checker: Option<&mut Checker>,
) -> Result<ReadFact<'a>, Malformed> {
    FactReader { reader, checker }.fact()
}

/// Checks a record's outputs, and says where they stand. The range is empty if they were dropped.
#[inline]
pub(super) fn read_outputs(
    reader: &mut Reader<'_>,
    checker: &mut Checker,
) -> Result<Range<usize>, Malformed> {
    FactReader { reader, checker: Some(checker) }.mapping()
}

/// The facts of a tape that was written or checked by this module.
pub(super) fn facts_in(tape: &[u8]) -> impl Iterator<Item = ReadFact<'_>> {
    let mut reader = Reader::new(tape);
    std::iter::from_fn(move || read_fact(&mut reader, None).ok())
}
