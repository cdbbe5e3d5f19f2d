//! From JSON to a tape.

use std::borrow::Cow;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;

use super::text::plain_prefix;
use crate::tape::{MAX_TAPE_DEPTH, Malformed, put};
use crate::value::{Digest, Kind};

/// So many always fit, and sums of a few such numbers can't overflow.
const SAFE_DIGITS: usize = 18;

enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    Big(Range<usize>),
    Float(f64),
}

/// Reads compact JSON, as the writer makes it: no white space. The text must be UTF-8.
pub struct Reader<'a> {
    text: &'a [u8],
    pub at: usize,
    /// Whether `{"$": ...}` is a tag.
    pub is_exact: bool,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Reader { text, at: 0, is_exact: false }
    }

    pub fn fail<T>(&self, expected: &'static str) -> Result<T, Malformed> {
        Err(Malformed { expected, at: self.at })
    }

    #[inline]
    pub fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }

    #[inline(always)]
    pub fn eat(&mut self, expected: &str) -> bool {
        let end = self.at + expected.len();
        let found = self.text.get(self.at..end) == Some(expected.as_bytes());
        if found {
            self.at = end;
        }
        found
    }

    #[inline(always)]
    pub fn expect(&mut self, expected: &'static str) -> Result<(), Malformed> {
        if self.eat(expected) { Ok(()) } else { self.fail(expected) }
    }

    pub fn expect_end(&self) -> Result<(), Malformed> {
        if self.peek().is_none() { Ok(()) } else { self.fail("the end") }
    }

    #[inline(always)]
    fn separated(
        &mut self,
        (open, close): (&'static str, &'static str),
        mut item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.expect(open)?;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
    }

    #[inline(always)]
    pub fn list(&mut self, item: impl FnMut(&mut Self) -> Result<(), Malformed>) -> Result<(), Malformed> {
        self.separated(("[", "]"), item)
    }

    #[inline]
    pub fn map(
        &mut self,
        mut entry: impl FnMut(&mut Self, Cow<'a, [u8]>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.separated(("{", "}"), |reader| {
            let key = reader.text()?;
            reader.expect(":")?;
            entry(reader, key)
        })
    }

    /// A whole number of up to 18 digits.
    #[inline(always)]
    pub fn int(&mut self) -> Result<i64, Malformed> {
        match self.digits() {
            (1..=SAFE_DIGITS, number) => Ok(number),
            (0, _) if self.eat("-") => self.negated_digits(),
            _ => self.fail("a whole number"),
        }
    }

    #[cold]
    fn negated_digits(&mut self) -> Result<i64, Malformed> {
        match self.digits() {
            (1..=SAFE_DIGITS, number) => Ok(-number),
            _ => self.fail("a whole number"),
        }
    }

    #[inline(always)]
    pub fn count<T: TryFrom<i64>>(&mut self) -> Result<T, Malformed> {
        T::try_from(self.int()?).or_else(|_| self.fail("a count"))
    }

    /// How many there are, and their number if that is at most [`SAFE_DIGITS`].
    #[inline(always)]
    fn digits(&mut self) -> (usize, i64) {
        let rest = &self.text[self.at..];
        let (len, number) = match atoi_simd::parse_prefix_pos::<u64, false>(rest) {
            Ok((number, len @ ..=SAFE_DIGITS)) => (len, number as i64),
            _ => (rest.iter().take_while(|byte| byte.is_ascii_digit()).count(), 0),
        };
        self.at += len;
        (len, number)
    }

    fn plain_run(&mut self) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let run = &rest[..plain_prefix(rest, ends_plain_run)];
        self.at += run.len();
        run
    }

    #[inline(always)]
    pub fn text(&mut self) -> Result<Cow<'a, [u8]>, Malformed> {
        // Keys and ids are over before a search by chunks would pay.
        const SHORT: usize = 12;
        self.expect("\"")?;
        let rest = &self.text[self.at..];
        match rest.first_chunk::<SHORT>().and_then(|head| head.iter().position(|&byte| ends_plain_run(byte)))
        {
            Some(len) if rest[len] == b'"' => {
                self.at += len + 1;
                Ok(Cow::Borrowed(&rest[..len]))
            }
            _ => self.rest_of_text(),
        }
    }

    fn rest_of_text(&mut self) -> Result<Cow<'a, [u8]>, Malformed> {
        let mut text = Cow::Borrowed(self.plain_run());
        while !self.eat("\"") {
            self.escape(text.to_mut())?;
            text.to_mut().extend_from_slice(self.plain_run());
        }
        Ok(text)
    }

    fn escape(&mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let (unit, len) = match self.text[self.at..] {
            [b'\\', b'n', ..] => (0x0A, 2),
            [b'\\', b'r', ..] => (0x0D, 2),
            [b'\\', b't', ..] => (0x09, 2),
            [b'\\', b'b', ..] => (0x08, 2),
            [b'\\', b'f', ..] => (0x0C, 2),
            [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => (u32::from(byte), 2),
            [b'\\', b'u', a, b, c, d, ..] => {
                let add = |unit: u32, digit: u8| Some(unit * 16 + char::from(digit).to_digit(16)?);
                ([a, b, c, d].into_iter().try_fold(0, add).map_or(self.fail("hex digits"), Ok)?, 6)
            }
            _ => return self.fail("the end of the text"),
        };
        self.at += len;
        let low_six = |shift: u32| 0x80 | (unit >> shift & 0x3F) as u8;
        match char::from_u32(unit) {
            Some(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            None => out.extend_from_slice(&[0xED, low_six(6), low_six(0)]),
        }
        Ok(())
    }

    #[inline]
    fn scalar(&mut self) -> Result<Scalar, Malformed> {
        match self.peek() {
            Some(b'n') => self.expect("null").map(|()| Scalar::Null),
            Some(b't') => self.expect("true").map(|()| Scalar::Bool(true)),
            Some(b'f') => self.expect("false").map(|()| Scalar::Bool(false)),
            _ => self.number(),
        }
    }

    #[inline]
    fn number(&mut self) -> Result<Scalar, Malformed> {
        let start = self.at;
        let negative = self.eat("-");
        let leading_zero = self.peek() == Some(b'0');
        let (len, number) = self.digits();
        if len == 0 || (leading_zero && len > 1) {
            return self.fail("a value");
        }
        if !matches!(self.peek(), Some(b'.' | b'e')) {
            return Ok(match len {
                ..=SAFE_DIGITS => Scalar::Int(if negative { -number } else { number }),
                _ => self.token(start).map_or(Scalar::Big(start..self.at), Scalar::Int),
            });
        }
        if self.eat(".") && self.digits().0 == 0 {
            return self.fail("digits");
        }
        if self.eat("e-") || self.eat("e+") || self.eat("e") {
            self.digits();
        }
        match self.token::<f64>(start) {
            Some(number) if number.is_finite() => Ok(Scalar::Float(number)),
            _ => self.fail("a finite number"),
        }
    }

    fn token<T: std::str::FromStr>(&self, start: usize) -> Option<T> {
        std::str::from_utf8(&self.text[start..self.at]).ok()?.parse().ok()
    }

    /// Appends the next value to a tape, which is still to be checked.
    #[inline]
    pub fn value(&mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        self.value_within(out, MAX_TAPE_DEPTH)
    }

    fn value_within(&mut self, out: &mut Vec<u8>, room: u16) -> Result<(), Malformed> {
        let (start, mut len) = (out.len(), 0);
        match self.peek() {
            Some(b'[' | b'{') if room == 0 => return self.fail("less nesting"),
            Some(b'{') if self.is_exact && self.eat("{\"$\":[") => self.tagged(out, room - 1)?,
            Some(b'[') => {
                out.push(0);
                self.list(|reader| reader.value_within(out, room - 1).map(|()| len += 1))?;
                set_header(out, start, |out| put::list(out, len));
            }
            Some(b'{') => {
                out.push(0);
                self.map(|reader, key| {
                    put::text(out, &key);
                    reader.value_within(out, room - 1).map(|()| len += 1)
                })?;
                set_header(out, start, |out| put::map(out, len));
            }
            Some(b'"') => put::text(out, &self.text()?),
            _ => match self.scalar()? {
                Scalar::Null => put::null(out),
                Scalar::Bool(flag) => put::bool(out, flag),
                Scalar::Int(number) => put::int(out, number),
                Scalar::Big(digits) => {
                    put::big(out, &BigInt::parse_bytes(&self.text[digits], 10).unwrap_or_default())
                }
                Scalar::Float(number) => put::float(out, number),
            },
        }
        Ok(())
    }

    fn tagged(&mut self, out: &mut Vec<u8>, room: u16) -> Result<(), Malformed> {
        let start = out.len();
        match &*self.text()? {
            b"nan" => put::float(out, f64::NAN),
            b"inf" => put::float(out, f64::INFINITY),
            b"-inf" => put::float(out, f64::NEG_INFINITY),
            b"bytes" => {
                self.expect(",")?;
                put::bytes(out, &BASE64_STANDARD.decode(self.text()?).or_else(|_| self.fail("base64"))?);
            }
            b"value" => put::reference(out, self.digest()?),
            b"extends" => {
                out.push(0);
                put::base(out, self.digest()?);
                let len = self.further_values(out, room)?;
                set_header(out, start, |out| put::list(out, len + 1));
            }
            b"map" => {
                out.push(0);
                match self.further_values(out, room)? {
                    len if len % 2 == 0 => set_header(out, start, |out| put::map(out, len / 2)),
                    _ => return self.fail("a value for each key"),
                }
            }
            tag => {
                let kind = std::str::from_utf8(tag).ok().and_then(|tag| tag.parse::<Kind>().ok());
                put::noted(out, kind.map_or(self.fail("a known tag"), Ok)?);
                if self.further_values(out, room)? != 2 {
                    return self.fail("a note and a form");
                }
            }
        }
        self.expect("]}")
    }

    fn further_values(&mut self, out: &mut Vec<u8>, room: u16) -> Result<usize, Malformed> {
        let mut len = 0;
        while self.eat(",") {
            self.value_within(out, room)?;
            len += 1;
        }
        Ok(len)
    }

    fn digest(&mut self) -> Result<Digest, Malformed> {
        self.expect(",")?;
        Digest::from_hex(&self.text()?).map_or(self.fail("a digest"), Ok)
    }
}

#[inline(always)]
fn ends_plain_run(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Puts a container's header in the one byte that was left for it, and makes room if it is longer.
#[inline]
fn set_header(out: &mut Vec<u8>, start: usize, put_header: impl FnOnce(&mut Vec<u8>)) {
    let end = out.len();
    put_header(out);
    out[start] = out[end];
    match out.len() - end - 1 {
        0 => out.truncate(end),
        longer_by => {
            out.remove(end);
            out[start + 1..].rotate_right(longer_by);
        }
    }
}
