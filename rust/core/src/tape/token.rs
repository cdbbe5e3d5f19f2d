//! Reading a tape one token at a time.

use std::ops::Range;

use rmp::Marker;

use crate::value::{Digest, Kind};

pub(super) const NOTED: i8 = 1;
pub(super) const REFERENCE: i8 = 2;
pub(super) const EXTENDS: i8 = 3;
pub(super) const BIG: i8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed {
    pub expected: &'static str,
    pub at: usize,
}

impl std::fmt::Display for Malformed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "expected {} at byte {}", self.expected, self.at)
    }
}

#[derive(Clone, Copy)]
pub enum Token<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Big(&'a [u8]),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// This many items follow.
    List(usize),
    /// This many keys follow, each with its value.
    Map(usize),
    /// A note and a form follow.
    Noted(Kind),
    Reference(Digest),
    /// This many items follow, after those of a list on the shelf.
    Extends(Digest, usize),
}

impl Token<'_> {
    /// How many values follow that belong to it.
    #[inline(always)]
    pub fn children(self) -> usize {
        match self {
            Token::List(len) | Token::Extends(_, len) => len,
            Token::Map(len) => 2 * len,
            Token::Noted(_) => 2,
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader { bytes, at: 0 }
    }

    pub fn part(&self, range: Range<usize>) -> &'a [u8] {
        &self.bytes[range]
    }

    pub fn is_at_end(&self) -> bool {
        self.at >= self.bytes.len()
    }

    pub fn fail<T>(&self, expected: &'static str) -> Result<T, Malformed> {
        Err(Malformed { expected, at: self.at })
    }

    #[inline(always)]
    pub fn token(&mut self) -> Result<Token<'a>, Malformed> {
        self.try_token().ok_or(Malformed { expected: "a value", at: self.at })
    }

    /// For a tape that was checked.
    #[inline(always)]
    pub fn sound_token(&mut self) -> Token<'a> {
        self.try_token().unwrap_or(Token::Null)
    }

    /// Passes over a value, and says where it stands.
    #[inline]
    pub fn skip(&mut self) -> Result<Range<usize>, Malformed> {
        let (start, mut left) = (self.at, 1);
        while left > 0 {
            left = left - 1 + self.token()?.children();
        }
        Ok(start..self.at)
    }

    /// Passes over a value of a tape that was checked, and gives its bytes.
    pub fn value(&mut self) -> &'a [u8] {
        self.skip().map_or(&[], |range| &self.bytes[range])
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.at..)?.get(..len)?;
        self.at += len;
        Some(taken)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline(always)]
    fn length<const N: usize>(&mut self) -> Option<usize> {
        Some(self.array::<N>()?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))
    }

    #[inline(always)]
    fn sized<const N: usize>(&mut self) -> Option<&'a [u8]> {
        let len = self.length::<N>()?;
        self.take(len)
    }

    #[inline(always)]
    fn try_token(&mut self) -> Option<Token<'a>> {
        Some(match Marker::from_u8(self.array::<1>()?[0]) {
            Marker::FixPos(number) => Token::Int(number.into()),
            Marker::FixStr(len) => Token::Text(self.take(len.into())?),
            Marker::FixMap(len) => Token::Map(len.into()),
            Marker::FixArray(len) => self.list(len.into())?,
            Marker::U16 => Token::Int(u16::from_be_bytes(self.array()?).into()),
            Marker::U32 => Token::Int(u32::from_be_bytes(self.array()?).into()),
            Marker::U64 => Token::Int(u64::from_be_bytes(self.array()?).try_into().ok()?),
            rarer => self.rarer_token(rarer)?,
        })
    }

    fn rarer_token(&mut self, marker: Marker) -> Option<Token<'a>> {
        Some(match marker {
            Marker::Null => Token::Null,
            Marker::False => Token::Bool(false),
            Marker::True => Token::Bool(true),
            Marker::FixNeg(number) => Token::Int(number.into()),
            Marker::U8 => Token::Int(u8::from_be_bytes(self.array()?).into()),
            Marker::I8 => Token::Int(i8::from_be_bytes(self.array()?).into()),
            Marker::I16 => Token::Int(i16::from_be_bytes(self.array()?).into()),
            Marker::I32 => Token::Int(i32::from_be_bytes(self.array()?).into()),
            Marker::I64 => Token::Int(i64::from_be_bytes(self.array()?)),
            Marker::F64 => Token::Float(f64::from_be_bytes(self.array()?)),
            Marker::Str8 => Token::Text(self.sized::<1>()?),
            Marker::Str16 => Token::Text(self.sized::<2>()?),
            Marker::Str32 => Token::Text(self.sized::<4>()?),
            Marker::Bin8 => Token::Bytes(self.sized::<1>()?),
            Marker::Bin16 => Token::Bytes(self.sized::<2>()?),
            Marker::Bin32 => Token::Bytes(self.sized::<4>()?),
            Marker::Array16 => self.length::<2>().and_then(|len| self.list(len))?,
            Marker::Array32 => self.length::<4>().and_then(|len| self.list(len))?,
            Marker::Map16 => Token::Map(self.length::<2>()?),
            Marker::Map32 => Token::Map(self.length::<4>()?),
            Marker::FixExt16 => self.extension(16)?,
            Marker::Ext8 => self.length::<1>().and_then(|len| self.extension(len))?,
            Marker::Ext16 => self.length::<2>().and_then(|len| self.extension(len))?,
            Marker::Ext32 => self.length::<4>().and_then(|len| self.extension(len))?,
            _ => return None,
        })
    }

    fn extension(&mut self, len: usize) -> Option<Token<'a>> {
        match (self.array::<1>()?[0] as i8, self.take(len)?) {
            (BIG, bytes) => Some(Token::Big(bytes)),
            (REFERENCE, digest) => {
                Some(Token::Reference(Digest(u128::from_be_bytes(digest.try_into().ok()?))))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn list(&mut self, len: usize) -> Option<Token<'a>> {
        let first = self.bytes.get(self.at..self.at + 2).filter(|_| len > 0);
        Some(match first.map(|first| (Marker::from_u8(first[0]), first[1] as i8)) {
            Some((Marker::FixExt1, NOTED)) if len == 3 => {
                Token::Noted(Kind::from_repr(self.array::<3>()?[2])?)
            }
            Some((Marker::FixExt16, EXTENDS)) => {
                self.at += 2;
                Token::Extends(Digest(u128::from_be_bytes(self.array()?)), len - 1)
            }
            _ => Token::List(len),
        })
    }
}
