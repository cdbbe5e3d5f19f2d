//! From a tape that was written here, or checked, back to a value.

use std::collections::VecDeque;

use num_bigint::BigInt;
use rustc_hash::FxHashMap;

use super::{Reader, Shelf, Shelved, Token};
use crate::value::{Digest, Leaf, List, Map, Value};

pub fn decode<L: Leaf>(tape: &[u8], shelf: &Shelf<L>) -> Value<L> {
    Decoder::new(Source::Unlocked(shelf)).value(&mut Reader::new(tape))
}

/// One field of a record's outputs. The others are passed over.
pub fn decode_field<L: Leaf>(tape: &[u8], name: &[u8], shelf: &Shelf<L>) -> Option<Value<L>> {
    let mut reader = Reader::new(tape);
    let mut token = reader.sound_token();
    if let Token::Noted(_) = token {
        reader.value();
        token = reader.sound_token();
    }
    let Token::Map(len) = token else { return None };
    for _ in 0..len {
        let key = reader.sound_token();
        if matches!(key, Token::Text(key) if key == name) {
            return Some(Decoder::new(Source::Unlocked(shelf)).value(&mut reader));
        }
        (0..=key.children()).for_each(|_| _ = reader.value());
    }
    None
}

/// The shelf is locked only if a value on it is needed.
enum Source<'a, L> {
    Unlocked(&'a Shelf<L>),
    Locked(&'a Shelved<L>),
}

struct Decoder<'a, L> {
    source: Source<'a, L>,
    /// The shelf's values that were decoded lately, and their order, newest first.
    known: FxHashMap<Digest, Value<L>>,
    order: VecDeque<Digest>,
}

impl<'a, L: Leaf> Decoder<'a, L> {
    fn new(source: Source<'a, L>) -> Self {
        Decoder { source, known: FxHashMap::default(), order: VecDeque::new() }
    }

    fn value(&mut self, reader: &mut Reader<'_>) -> Value<L> {
        let token = reader.sound_token();
        self.rest_of(token, reader)
    }

    fn rest_of(&mut self, token: Token<'_>, reader: &mut Reader<'_>) -> Value<L> {
        match token {
            Token::Null => Value::Null,
            Token::Bool(flag) => Value::bool(flag),
            Token::Int(number) => Value::Int(number),
            Token::Float(number) => Value::float(number),
            Token::Big(bytes) => Value::integer(BigInt::from_signed_bytes_le(bytes)),
            Token::Text(text) => Value::text(text),
            Token::Bytes(bytes) => Value::Bytes(L::binary(bytes)),
            Token::List(len) => List::of((0..len).map(|_| self.value(reader))),
            Token::Map(len) => Map::of((0..len).map(|_| {
                let key = match reader.sound_token() {
                    Token::Text(key) => Value::key(key),
                    other => self.rest_of(other, reader),
                };
                (key, self.value(reader))
            })),
            Token::Noted(kind) => Value::noted(kind, self.value(reader), self.value(reader)),
            Token::Reference(_) | Token::Extends(..) => self.with_shelf(token, reader),
        }
    }

    #[inline(never)]
    fn with_shelf(&mut self, token: Token<'_>, reader: &mut Reader<'_>) -> Value<L> {
        match (&self.source, token) {
            (Source::Unlocked(shelf), _) => {
                let mut shelved = shelf.lock();
                let decoded = shelved.take_decoded();
                let mut decoder = Decoder::new(Source::Locked(&shelved));
                (decoder.order, decoder.known) =
                    decoded.into_iter().map(|(digest, value)| (digest, (digest, value))).unzip();
                let value = decoder.with_shelf(token, reader);
                let Decoder { mut known, order, .. } = decoder;
                shelved.keep_decoded(
                    order.into_iter().filter_map(|digest| known.remove_entry(&digest)).collect(),
                );
                value
            }
            (&Source::Locked(shelved), Token::Reference(digest)) => {
                let known = self.known.get(&digest).cloned();
                let value = known
                    .unwrap_or_else(|| self.value(&mut Reader::new(shelved.get(digest).unwrap_or_default())));
                self.known.insert(digest, value.clone());
                self.order.push_front(digest);
                value
            }
            (&Source::Locked(shelved), Token::Extends(base, len)) => {
                let mut items = Vec::new();
                let (known, parts) = shelved.parts_of(base, |digest| self.known.contains_key(&digest));
                if let Some(Value::List(list)) = known.and_then(|digest| self.known.get(&digest)) {
                    items.extend_from_slice(list.items());
                }
                for (mut part, len) in parts {
                    items.extend((0..len).map(|_| self.value(&mut part)));
                }
                items.extend((0..len).map(|_| self.value(reader)));
                List::of(items.into_iter())
            }
            _ => Value::Null,
        }
    }
}
