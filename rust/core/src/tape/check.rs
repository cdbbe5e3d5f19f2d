//! Checks a tape from outside: it is whole, refers only to values that came before, and is within the limits.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Malformed, Reader, Token};
use crate::archive::SharedBytes;
use crate::value::{Digest, MAX_BYTES, MAX_DEPTH};

/// Room for the deepest value, with a note at each level, inside the containers of a checkpoint.
pub const MAX_TAPE_DEPTH: u16 = 2 * MAX_DEPTH + 16;
/// References can spell out to any size. No run can have made a larger value.
const MAX_SIZE: u64 = 32 * MAX_BYTES;

#[derive(Clone, Copy)]
struct Reach {
    size: u64,
    depth: u16,
    is_list: bool,
}

/// The large values of a saved run.
pub struct SavedValues {
    tape: SharedBytes,
    places: FxHashMap<Digest, (Range<usize>, Reach)>,
}

impl SavedValues {
    pub fn get(&self, digest: Digest) -> Option<&[u8]> {
        self.places.get(&digest).map(|(range, _)| &(*self.tape).as_ref()[range.clone()])
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.places.keys().copied()
    }

    /// Of the largest, with all that it refers to.
    pub fn largest_size(&self) -> u64 {
        self.places.values().map(|(_, reach)| reach.size).max().unwrap_or(0)
    }
}

pub struct Checker(SavedValues);

impl Checker {
    /// The readers that it is given are of this tape.
    pub fn new(tape: SharedBytes) -> Self {
        Checker(SavedValues { tape, places: FxHashMap::default() })
    }

    pub fn finish(self) -> SavedValues {
        self.0
    }

    /// Passes over a value, and says where it stands.
    #[inline]
    pub fn value(&self, reader: &mut Reader<'_>) -> Result<Range<usize>, Malformed> {
        let start = reader.at;
        self.reach(reader, MAX_TAPE_DEPTH)?;
        Ok(start..reader.at)
    }

    /// Likewise, for one that later values may refer to.
    pub fn large_value(&mut self, digest: Digest, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        let start = reader.at;
        if let Token::Reference(_) = reader.clone().token()? {
            return reader.fail("a value of its own");
        }
        let reach = self.reach(reader, MAX_TAPE_DEPTH)?;
        self.0.places.entry(digest).or_insert((start..reader.at, reach));
        Ok(())
    }

    #[inline(always)]
    fn reach(&self, reader: &mut Reader<'_>, room: u16) -> Result<Reach, Malformed> {
        let (start, token) = (reader.at, reader.token()?);
        let own =
            Reach { size: (reader.at - start) as u64, depth: 0, is_list: matches!(token, Token::List(_)) };
        match token {
            Token::Reference(digest) | Token::Extends(digest, _) => match self.0.places.get(&digest) {
                Some(&(_, base)) if base.is_list || matches!(token, Token::Reference(_)) => {
                    self.with_children(base, token.children(), reader, room)
                }
                _ => reader.fail("a reference to an earlier value"),
            },
            Token::Text(text) if !text.is_ascii() && !is_text(text) => reader.fail("UTF-8"),
            _ if token.children() == 0 => Ok(own),
            _ => self.with_children(own, token.children(), reader, room),
        }
    }

    fn with_children(
        &self,
        mut reach: Reach,
        count: usize,
        reader: &mut Reader<'_>,
        room: u16,
    ) -> Result<Reach, Malformed> {
        for _ in 0..count {
            let inner = self.reach(reader, room.checked_sub(1).map_or(reader.fail("less nesting"), Ok)?)?;
            (reach.size, reach.depth) = (reach.size + inner.size, reach.depth.max(inner.depth + 1));
            if reach.size > MAX_SIZE {
                return reader.fail("a smaller value");
            }
        }
        if reach.depth > room { reader.fail("less nesting") } else { Ok(reach) }
    }
}

/// UTF-8, in which lone surrogates are encoded like any other code point.
fn is_text(mut bytes: &[u8]) -> bool {
    while let Err(error) = std::str::from_utf8(bytes) {
        let [0xED, 0xA0..=0xBF, 0x80..=0xBF, rest @ ..] = &bytes[error.valid_up_to()..] else { return false };
        bytes = rest;
    }
    true
}
