//! JSON, to and from tapes: for checkpoints, for reading, and for what format 1 stored.
//!
//! This is not serde_json because values must come back exactly, and that refuses lone surrogates
//! and rounds integers past 64 bits. The writer escapes a surrogate only where the text held one, so
//! the reader never joins two escapes into one character.
//!
//! *Exact* JSON writes what JSON lacks as `{"$": [tag, ...]}`. `docs/reference/formats.md` lists the tags.

mod read;
mod text;
mod write;

use std::sync::Arc;

pub use read::Reader;
pub use text::{write_int, write_text};
pub use write::{Dialect, Printer};

use crate::tape::{self, Checker, Destination, Malformed, Shelf, Writer};
use crate::value::{Leaf, Value};

/// Plain JSON if that is exact. Otherwise exact JSON after a space, with which no text of format 1 starts.
pub fn dump<L: Leaf>(value: &Value<L>) -> Vec<u8> {
    let (shelf, mut tape) = (Shelf::<L>::new(|_| None), Vec::new());
    Writer(Destination::Inline).value(&mut tape, value);
    let mut printer = Printer::new(Dialect::Exact, &shelf);
    printer.tape(&tape);
    if printer.has_tags {
        printer.out.insert(0, b' ');
    }
    printer.out
}

/// The inverse of [`dump`]. The text must be compact UTF-8.
pub fn load<L: Leaf>(text: &[u8]) -> Result<Value<L>, Malformed> {
    let (mut reader, mut tape) = (Reader::new(text), Vec::new());
    reader.is_exact = reader.eat(" ");
    reader.value(&mut tape)?;
    reader.expect_end()?;
    decode_checked(tape)
}

/// For a tape that refers to no shelf.
pub(crate) fn decode_checked<L: Leaf>(tape: Vec<u8>) -> Result<Value<L>, Malformed> {
    let tape = Arc::new(tape);
    Checker::new(tape.clone()).value(&mut tape::Reader::new(&tape))?;
    Ok(tape::decode(&tape, &Shelf::new(|_| None)))
}
