//! Conditions: parsed once at load, evaluated against a ledger.

mod evaluate;
mod parse;

pub use evaluate::Scope;

use regex::bytes::Regex;

use crate::path::Path;
use crate::value::Value;

/// A bit for each order in which it holds: greater, equal, less.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Comparison {
    Equal = 0b010,
    NotEqual = 0b101,
    Less = 0b001,
    LessOrEqual = 0b011,
    Greater = 0b100,
    GreaterOrEqual = 0b110,
}

enum Expr<L> {
    Literal(Value<L>),
    /// An index into the condition's paths.
    Read(usize),
    /// Likewise, where an absent field is null.
    ReadOrNull(usize),
    Not(Box<Expr<L>>),
    All(Vec<Expr<L>>),
    Any(Vec<Expr<L>>),
    Compare(Comparison, Box<[Expr<L>; 2]>),
    Len(Box<Expr<L>>),
    Empty(Box<Expr<L>>),
    Exists(Box<Expr<L>>),
    Contains(Box<[Expr<L>; 2]>),
    Matches(Box<Expr<L>>, Box<Regex>),
}

pub struct Condition<L> {
    pub text: String,
    pub paths: Vec<Path<L>>,
    /// Where each path starts in the text, in characters.
    pub offsets: Vec<usize>,
    root: Expr<L>,
}

impl<L> Condition<L> {
    /// Its two sides, if it is `path == literal`.
    pub(crate) fn as_equality(&self) -> Option<(&Path<L>, &Value<L>)> {
        let Expr::Compare(Comparison::Equal, sides) = &self.root else { return None };
        let [Expr::Read(index), Expr::Literal(literal)] = &**sides else { return None };
        Some((&self.paths[*index], literal))
    }
}
