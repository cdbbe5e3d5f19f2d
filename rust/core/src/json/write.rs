//! From a tape to JSON.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;
use rustc_hash::FxHashSet;

use super::{write_int, write_text};
use crate::plain::PlainLeaf;
use crate::tape::{Destination, Reader, Shelf, Shelved, Token, Writer};
use crate::value::{Array, Digest, Kind, Leaf, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// For any reader: forms without their notes, arrays as lists, NaN and infinity as null, bytes as base64.
    Strict,
    /// It can be read back to the same value. Large values are referred to.
    Exact,
}

pub struct Printer<'a, L> {
    pub out: Vec<u8>,
    /// In strict JSON: where each table belongs, and its tape. Only the host can spell one out.
    pub tables: Vec<(usize, Vec<u8>)>,
    pub(super) has_tags: bool,
    dialect: Dialect,
    shelf: &'a Shelf<L>,
    references: Vec<u8>,
    scratch: Vec<u8>,
}

impl<'a, L: Leaf> Printer<'a, L> {
    pub fn new(dialect: Dialect, shelf: &'a Shelf<L>) -> Self {
        let (out, references, scratch) = Default::default();
        Printer { out, tables: Vec::new(), has_tags: false, dialect, shelf, references, scratch }
    }

    pub fn raw(&mut self, json: &str) {
        self.out.extend_from_slice(json.as_bytes());
    }

    /// Ends a container whose items were each followed by a comma.
    pub fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    /// With its large parts where they stand.
    pub fn whole(&mut self, value: &Value<L>) {
        self.through_tape(Destination::Inline, value);
    }

    pub fn outputs(&mut self, outputs: &Value<L>) {
        let is_exact = self.dialect == Dialect::Exact;
        self.through_tape(
            if is_exact { Destination::Shelf(self.shelf) } else { Destination::Inline },
            outputs,
        );
    }

    fn through_tape(&mut self, destination: Destination<'_, L>, value: &Value<L>) {
        let mut tape = std::mem::take(&mut self.scratch);
        tape.clear();
        Writer(destination).outputs(&mut tape, value);
        self.tape(&tape);
        self.scratch = tape;
    }

    #[inline]
    pub fn tape(&mut self, tape: &[u8]) {
        self.value(&mut Reader::new(tape), None);
    }

    /// The large values that exact JSON has referred to so far, as the members of an object.
    pub fn large_values(&mut self) {
        let (shelved, mut needed) = (self.shelf.lock(), Vec::new());
        shelved.find_references(
            &std::mem::take(&mut self.references),
            &mut FxHashSet::default(),
            &mut needed,
        );
        for digest in needed {
            self.digest(digest);
            self.raw(":");
            self.tape(shelved.get(digest).unwrap_or_default());
            self.raw(",");
        }
    }

    /// `shelved` is there once the shelf has been locked.
    #[inline(always)]
    fn value(&mut self, reader: &mut Reader<'_>, shelved: Option<&Shelved<L>>) {
        let start = reader.at;
        match reader.sound_token() {
            Token::Int(number) => write_int(&mut self.out, number),
            Token::Text(text) => write_text(&mut self.out, text),
            Token::Map(len) => self.map(reader, len, shelved),
            token => self.rarer_value(token, start, reader, shelved),
        }
    }

    /// `start` is where the token stands.
    fn rarer_value(
        &mut self,
        token: Token<'_>,
        start: usize,
        reader: &mut Reader<'_>,
        shelved: Option<&Shelved<L>>,
    ) {
        match token {
            Token::Null => self.raw("null"),
            Token::Bool(flag) => self.raw(if flag { "true" } else { "false" }),
            Token::Float(number) if number.is_finite() => self.raw(ryu::Buffer::new().format_finite(number)),
            Token::Big(bytes) => self.raw(&BigInt::from_signed_bytes_le(bytes).to_string()),
            Token::List(len) => {
                self.raw("[");
                self.items(reader, len, shelved);
                self.close(b']');
            }
            token if self.dialect == Dialect::Exact => self.tagged(token, reader),
            token => match shelved {
                Some(shelved) => self.approximation(token, start, reader, shelved),
                None => self.approximation(token, start, reader, &self.shelf.lock()),
            },
        }
    }

    fn items(&mut self, reader: &mut Reader<'_>, len: usize, shelved: Option<&Shelved<L>>) {
        for _ in 0..len {
            self.value(reader, shelved);
            self.out.push(b',');
        }
    }

    fn map(&mut self, reader: &mut Reader<'_>, len: usize, shelved: Option<&Shelved<L>>) {
        if self.dialect == Dialect::Exact && needs_pairs(reader.clone(), len) {
            return self.tagged(Token::Map(len), reader);
        }
        self.out.push(b'{');
        for _ in 0..len {
            let start = self.out.len();
            self.value(reader, shelved);
            if self.out.get(start) != Some(&b'"') {
                let key = self.out.split_off(start);
                self.tables.retain(|&(place, _)| place < start);
                write_text(&mut self.out, &key);
            }
            self.out.push(b':');
            self.value(reader, shelved);
            self.out.push(b',');
        }
        self.close(b'}');
    }

    fn tagged(&mut self, token: Token<'_>, reader: &mut Reader<'_>) {
        self.has_tags = true;
        self.raw("{\"$\":[");
        match token {
            Token::Float(number) => self.raw(match number {
                f64::INFINITY => "\"inf\"",
                f64::NEG_INFINITY => "\"-inf\"",
                _ => "\"nan\"",
            }),
            Token::Bytes(bytes) => {
                self.raw("\"bytes\",");
                self.base64(bytes);
            }
            Token::Reference(digest) | Token::Extends(digest, _) => {
                self.raw(if let Token::Reference(_) = token { "\"value\"," } else { "\"extends\"," });
                self.digest(digest);
                crate::tape::put::reference(&mut self.references, digest);
            }
            Token::Noted(kind) => write_text(&mut self.out, <&str>::from(kind).as_bytes()),
            _ => self.raw("\"map\""),
        }
        self.raw(",");
        self.items(reader, token.children(), None);
        self.close(b']');
        self.raw("}");
    }

    fn approximation(
        &mut self,
        token: Token<'_>,
        start: usize,
        reader: &mut Reader<'_>,
        shelved: &Shelved<L>,
    ) {
        match token {
            Token::Bytes(bytes) => self.base64(bytes),
            Token::Reference(digest) => {
                self.value(&mut Reader::new(shelved.get(digest).unwrap_or_default()), Some(shelved))
            }
            Token::Extends(base, len) => {
                self.raw("[");
                for (mut part, len) in shelved.parts_of(base, |_| false).1 {
                    self.items(&mut part, len, Some(shelved));
                }
                self.items(reader, len, Some(shelved));
                self.close(b']');
            }
            Token::Noted(Kind::Array) => match array_in(reader.value(), reader.value(), shelved) {
                Some(array) => self.array(&array, &array.shape, &mut 0),
                None => self.raw("null"),
            },
            Token::Noted(Kind::Table) => {
                reader.at = start;
                self.tables.push((self.out.len(), reader.value().to_vec()));
            }
            Token::Noted(_) => {
                reader.value();
                self.value(reader, Some(shelved));
            }
            _ => self.raw("null"),
        }
    }

    fn array(&mut self, array: &Array<'_>, shape: &[usize], next: &mut usize) {
        let [length, inner @ ..] = shape else {
            return match array.number::<PlainLeaf>(std::mem::replace(next, *next + 1)) {
                Value::Bool(flag) => self.raw(if flag.get() { "true" } else { "false" }),
                Value::Int(number) => write_int(&mut self.out, number),
                Value::Big(number) => self.raw(&number.to_string()),
                Value::Float(number) if number.get().is_finite() => {
                    self.raw(ryu::Buffer::new().format_finite(number.get()))
                }
                _ => self.raw("null"),
            };
        };
        self.raw("[");
        for _ in 0..*length {
            self.array(array, inner, next);
            self.out.push(b',');
        }
        self.close(b']');
    }

    fn digest(&mut self, digest: Digest) {
        write_text(&mut self.out, digest.to_hex().as_bytes());
    }

    fn base64(&mut self, bytes: &[u8]) {
        self.raw("\"");
        self.raw(&BASE64_STANDARD.encode(bytes));
        self.raw("\"");
    }
}

/// Whether a mapping has a key that is not text, or would be taken for a tag. `reader` is at its first key.
fn needs_pairs(mut reader: Reader<'_>, len: usize) -> bool {
    (0..len).any(|index| {
        let is_plain = matches!(reader.sound_token(), Token::Text(key) if index > 0 || key != b"$");
        if is_plain && index + 1 < len {
            reader.value();
        }
        !is_plain
    })
}

fn array_in<'a, L: Leaf>(note: &[u8], form: &'a [u8], shelved: &'a Shelved<L>) -> Option<Array<'a>> {
    let mut note = Reader::new(note);
    let (Token::List(len), Token::Text(element)) = (note.sound_token(), note.sound_token()) else {
        return None;
    };
    let length =
        |_| if let Token::Int(length) = note.sound_token() { usize::try_from(length).ok() } else { None };
    let shape = (1..len).map(length).collect::<Option<_>>()?;
    let form = match Reader::new(form).sound_token() {
        Token::Reference(digest) => Reader::new(shelved.get(digest)?).sound_token(),
        token => token,
    };
    if let Token::Bytes(bytes) = form { Array::new(element, shape, Cow::Borrowed(bytes)) } else { None }
}
