//! Writing a value to a tape. Its large parts go to the shelf or the store, once each.

use super::Shelf;
use super::shelf::Shelved;
use crate::value::{Digest, Items, Leaf, Value};

/// A value of this size is kept apart. Finding out whether it is new costs about as much as copying it.
const LARGE: u64 = 4 << 10;
/// Likewise for one that is known to come again and again.
const LARGE_IF_RECURRING: u64 = 128;

/// Single tokens. Writing to a `Vec` can't fail. The commonest are written here, since `rmp` takes a call for each byte.
pub mod put {
    use rmp::{Marker, encode};

    use crate::tape::token::{BIG, EXTENDS, NOTED, REFERENCE};
    use crate::value::{Digest, Kind};

    pub fn null(out: &mut Vec<u8>) {
        _ = encode::write_nil(out);
    }

    pub fn bool(out: &mut Vec<u8>, flag: bool) {
        _ = encode::write_bool(out, flag);
    }

    #[inline(always)]
    pub fn int(out: &mut Vec<u8>, number: i64) {
        match u16::try_from(number).map(u16::to_be_bytes) {
            Ok([0, low @ 0..0x80]) => out.push(low),
            Ok([high @ 1..=0xFF, low]) => out.extend_from_slice(&[Marker::U16.to_u8(), high, low]),
            _ => _ = encode::write_sint(out, number),
        }
    }

    #[inline]
    pub fn float(out: &mut Vec<u8>, number: f64) {
        let [a, b, c, d, e, f, g, h] = number.to_be_bytes();
        out.extend_from_slice(&[Marker::F64.to_u8(), a, b, c, d, e, f, g, h]);
    }

    pub fn big(out: &mut Vec<u8>, number: &num_bigint::BigInt) {
        let bytes = number.to_signed_bytes_le();
        _ = encode::write_ext_meta(out, bytes.len() as u32, BIG);
        out.extend_from_slice(&bytes);
    }

    #[inline(always)]
    pub fn text(out: &mut Vec<u8>, utf8: &[u8]) {
        match utf8.len() {
            len @ ..32 => out.push(Marker::FixStr(len as u8).to_u8()),
            len => _ = encode::write_str_len(out, len as u32),
        }
        out.extend_from_slice(utf8);
    }

    pub fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        _ = encode::write_bin(out, bytes);
    }

    #[inline(always)]
    pub fn list(out: &mut Vec<u8>, len: usize) {
        match len {
            ..16 => out.push(Marker::FixArray(len as u8).to_u8()),
            _ => _ = encode::write_array_len(out, len as u32),
        }
    }

    #[inline(always)]
    pub fn map(out: &mut Vec<u8>, len: usize) {
        match len {
            ..16 => out.push(Marker::FixMap(len as u8).to_u8()),
            _ => _ = encode::write_map_len(out, len as u32),
        }
    }

    pub fn noted(out: &mut Vec<u8>, kind: Kind) {
        list(out, 3);
        _ = encode::write_ext_meta(out, 1, NOTED);
        out.push(kind as u8);
    }

    pub fn reference(out: &mut Vec<u8>, digest: Digest) {
        _ = encode::write_ext_meta(out, 16, REFERENCE);
        out.extend_from_slice(&digest.0.to_be_bytes());
    }

    /// The first item of a list that extends another.
    pub fn base(out: &mut Vec<u8>, digest: Digest) {
        _ = encode::write_ext_meta(out, 16, EXTENDS);
        out.extend_from_slice(&digest.0.to_be_bytes());
    }

    /// The start of the fact that holds a large value.
    pub fn value_fact(out: &mut Vec<u8>, digest: Digest) {
        list(out, 4);
        text(out, b"v");
        int(out, 0);
        text(out, digest.to_hex().as_bytes());
    }
}

/// Where large values go.
pub enum Destination<'a, L> {
    /// They stay where they are.
    Inline,
    Shelf(&'a Shelf<L>),
    /// As facts, unless the run's store has them already.
    Store(&'a Shelf<L>, &'a mut Vec<u8>),
}

pub struct Writer<'a, L>(pub Destination<'a, L>);

impl<L: Leaf> Writer<'_, L> {
    /// Its own container is never put aside, so that a record's fields can be found without the shelf.
    #[inline(always)]
    pub fn outputs(&mut self, out: &mut Vec<u8>, outputs: &Value<L>) {
        match outputs {
            Value::Map(map) if outputs.measure().size < LARGE => {
                put::map(out, map.entries().len());
                for (key, value) in map.entries() {
                    write_small(out, key);
                    write_small(out, value);
                }
            }
            _ => self.other_outputs(out, outputs),
        }
    }

    #[inline(never)]
    fn other_outputs(&mut self, out: &mut Vec<u8>, outputs: &Value<L>) {
        match outputs {
            _ if outputs.measure().size < LARGE => write_any(out, outputs),
            Value::Noted(noted) => {
                put::noted(out, noted.kind);
                self.value(out, &noted.note);
                self.contents(out, &noted.form);
            }
            _ => self.contents(out, outputs),
        }
    }

    /// A mapping whose fields will be written many times.
    pub fn recurring_fields(&mut self, out: &mut Vec<u8>, mapping: &Value<L>) {
        write_with(out, mapping, |out, field| self.apart_if(LARGE_IF_RECURRING, out, field));
    }

    pub fn value(&mut self, out: &mut Vec<u8>, value: &Value<L>) {
        self.apart_if(LARGE, out, value);
    }

    #[inline(always)]
    fn apart_if(&mut self, size: u64, out: &mut Vec<u8>, value: &Value<L>) {
        let shelf = match self.0 {
            Destination::Shelf(shelf) | Destination::Store(shelf, _) if value.measure().size >= size => shelf,
            _ => return write_small(out, value),
        };
        let digest = shelf.digest(value);
        if !self.has(&shelf.lock(), digest) {
            self.put_aside(shelf, digest, value);
        }
        put::reference(out, digest);
    }

    fn contents(&mut self, out: &mut Vec<u8>, value: &Value<L>) {
        write_with(out, value, |out, inner| self.value(out, inner));
    }

    fn has(&self, shelved: &Shelved<L>, digest: Digest) -> bool {
        match self.0 {
            Destination::Store(..) => shelved.is_in_store(digest),
            _ => shelved.get(digest).is_some(),
        }
    }

    fn put_aside(&mut self, shelf: &Shelf<L>, digest: Digest, value: &Value<L>) {
        // A container's own large parts must be put aside first. A leaf has none, and is spared a copy.
        let mut tape = Vec::new();
        match value {
            Value::Text(_) | Value::Bytes(_) => {}
            Value::List(list) => self.list(&mut tape, shelf, Items::Slice(list.items())),
            Value::History(prefix) => self.list(&mut tape, shelf, prefix.items()),
            _ => self.contents(&mut tape, value),
        }
        let write = |out: &mut Vec<u8>| {
            if tape.is_empty() { write_small(out, value) } else { out.extend_from_slice(&tape) }
        };
        if let Destination::Store(_, facts) = &mut self.0 {
            put::value_fact(facts, digest);
            write(facts);
            shelf.lock().note_in_store(digest);
        } else {
            shelf.lock().add(digest, write);
        }
    }

    /// Only what is new, if the list begins with one that was put aside.
    fn list(&mut self, out: &mut Vec<u8>, shelf: &Shelf<L>, items: Items<'_, L>) {
        let mut shelved = shelf.lock();
        let beginnings = shelved.digester().of_beginnings(items);
        let known = beginnings.iter().rposition(|&digest| self.has(&shelved, digest));
        drop(shelved);
        let start = known.map_or(0, |last| last + 1);
        put::list(out, items.len() - start + usize::from(known.is_some()));
        known.into_iter().for_each(|last| put::base(out, beginnings[last]));
        items.starting_at(start).for_each(|item| self.value(out, item));
    }
}

#[inline(always)]
fn write_small<L: Leaf>(out: &mut Vec<u8>, value: &Value<L>) {
    match value {
        Value::Int(number) => put::int(out, *number),
        Value::Text(text) => put::text(out, &text.bytes()),
        _ => write_any(out, value),
    }
}

#[inline(never)]
fn write_any<L: Leaf>(out: &mut Vec<u8>, value: &Value<L>) {
    write_with(
        out,
        value,
        #[inline(always)]
        |out, inner| write_small(out, inner),
    );
}

#[inline(always)]
fn write_with<L: Leaf>(out: &mut Vec<u8>, value: &Value<L>, mut inner: impl FnMut(&mut Vec<u8>, &Value<L>)) {
    match value {
        Value::Null => put::null(out),
        Value::Bool(flag) => put::bool(out, flag.get()),
        Value::Int(number) => put::int(out, *number),
        Value::Float(number) => put::float(out, number.get()),
        Value::Big(number) => put::big(out, number),
        Value::Text(text) => put::text(out, &text.bytes()),
        Value::Bytes(bytes) => put::bytes(out, &bytes.bytes()),
        Value::List(list) => {
            put::list(out, list.items().len());
            list.items().iter().for_each(|item| inner(out, item));
        }
        Value::History(prefix) => {
            put::list(out, prefix.len);
            prefix.items().iter().for_each(|item| inner(out, item));
        }
        Value::Map(map) => {
            put::map(out, map.entries().len());
            for (key, value) in map.entries() {
                write_small(out, key);
                inner(out, value);
            }
        }
        Value::Noted(noted) => {
            put::noted(out, noted.kind);
            inner(out, &noted.note);
            inner(out, &noted.form);
        }
    }
}
