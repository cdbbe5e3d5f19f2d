//! Paths into the ledger: a node, which of its records, and the way to a field.

use std::sync::Arc;

use crate::short_id;
use crate::value::{Leaf, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub message: String,
    /// In characters.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    Latest,
    Index(i64),
    ShortId(u64),
    Slice(Option<i64>, Option<i64>),
    All,
}

#[derive(Clone)]
pub enum Access<L> {
    Field { name: String, key: Value<L> },
    Item(i64),
}

impl<L> PartialEq for Access<L> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Access::Field { name: a, .. }, Access::Field { name: b, .. }) => a == b,
            (Access::Item(a), Access::Item(b)) => a == b,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Input,
    Node(usize),
    /// Not looked up yet, or no such node.
    Unknown,
}

#[derive(Clone)]
pub struct Path<L> {
    pub text: String,
    pub node: String,
    pub source: Source,
    pub selector: Selector,
    pub accesses: Arc<[Access<L>]>,
    /// Its keys, if it only follows fields from the input or from a node's latest record, as most paths do.
    pub(crate) keys: Option<Box<[L]>>,
}

impl<L: Leaf> Path<L> {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut cursor = Cursor::new(text);
        let path = cursor.path()?;
        match cursor.peek() {
            None => Ok(path),
            Some(other) => Err(cursor.error(format!(
                "a path can't have `{other}` here; write a field with such characters as `[\"a key\"]`"
            ))),
        }
    }

    /// Finds the node that the path names.
    pub fn resolve(&mut self, find: impl Fn(&str) -> Option<usize>) {
        if self.source == Source::Unknown {
            self.source = find(&self.node).map_or(Source::Unknown, Source::Node);
        }
        if matches!(self.selector, Selector::Latest | Selector::Index(-1)) {
            let key = |access: &Access<L>| match access {
                Access::Field { key: Value::Text(key), .. } => Some(key.clone()),
                _ => None,
            };
            self.keys = self.accesses.iter().map(key).collect();
        }
    }
}

pub fn is_name_char(character: char) -> bool {
    character == '-' || unicode_ident::is_xid_continue(character)
}

/// A place in the text of a path or a condition.
pub(crate) struct Cursor<'a> {
    text: &'a str,
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Cursor { text, at: 0 }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn eat(&mut self, expected: &str) -> bool {
        let found = self.rest().starts_with(expected);
        self.at += if found { expected.len() } else { 0 };
        found
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let len = rest.find(|character| !wanted(character)).unwrap_or(rest.len());
        self.at += len;
        &rest[..len]
    }

    pub fn error(&self, message: impl Into<String>) -> SyntaxError {
        self.error_at(self.at, message)
    }

    pub fn error_at(&self, at: usize, message: impl Into<String>) -> SyntaxError {
        SyntaxError { message: message.into(), offset: self.text[..at].chars().count() }
    }

    /// Text in quotes, if that is next. An unknown escape keeps its backslash, as patterns need.
    pub fn quoted(&mut self) -> Result<Option<String>, SyntaxError> {
        let Some(quote @ ('"' | '\'')) = self.peek() else { return Ok(None) };
        let mut text = String::new();
        let mut characters = self.rest().char_indices().skip(1);
        while let Some((index, character)) = characters.next() {
            if character == quote {
                self.at += index + 1;
                return Ok(Some(text));
            }
            if character != '\\' {
                text.push(character);
                continue;
            }
            match characters.next() {
                Some((_, 'n')) => text.push('\n'),
                Some((_, 't')) => text.push('\t'),
                Some((_, escaped @ ('\\' | '"' | '\''))) => text.push(escaped),
                Some((_, other)) => text.extend(['\\', other]),
                None => break,
            }
        }
        Err(self.error(format!("this {quote} is never closed")))
    }

    pub fn path<L: Leaf>(&mut self) -> Result<Path<L>, SyntaxError> {
        let start = self.at;
        let node = self.take_while(is_name_char);
        if node.is_empty() {
            return Err(self.error("a path starts with a node's id or `input`"));
        }
        let source = if node == "input" { Source::Input } else { Source::Unknown };
        let mut selector = Selector::Latest;
        if source != Source::Input && self.eat("[") {
            selector = self.selector(node)?;
            self.close_bracket()?;
        }
        let mut accesses = Vec::new();
        while let Some(access) = self.access()? {
            accesses.push(access);
        }
        let text = self.text[start..self.at].to_owned();
        Ok(Path { text, node: node.to_owned(), source, selector, accesses: accesses.into(), keys: None })
    }

    fn selector(&mut self, node: &str) -> Result<Selector, SyntaxError> {
        let start = self.at;
        if self.eat("*") {
            return Ok(Selector::All);
        }
        if let Some(text) = self.quoted()? {
            return short_id::parse(text.as_bytes()).map(Selector::ShortId).ok_or_else(|| {
                self.error_at(
                    start,
                    format!("`{text}` is no short id; for a field, write `{node}[-1][{text:?}]`"),
                )
            });
        }
        let first = self.integer()?;
        if self.eat(":") {
            return Ok(Selector::Slice(first, self.integer()?));
        }
        match first {
            Some(index) => Ok(Selector::Index(index)),
            None => {
                short_id::parse(self.take_while(is_name_char).as_bytes()).map(Selector::ShortId).ok_or_else(
                    || self.error_at(start, "expected an index, a slice such as `-5:`, a short id or `*`"),
                )
            }
        }
    }

    /// A whole number, if the next word is one.
    fn integer(&mut self) -> Result<Option<i64>, SyntaxError> {
        let start = self.at;
        let word = self.take_while(is_name_char);
        let digits = word.strip_prefix('-').unwrap_or(word);
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            self.at = start;
            return Ok(None);
        }
        word.parse().map(Some).map_err(|_| self.error_at(start, "this index is too large"))
    }

    fn access<L: Leaf>(&mut self) -> Result<Option<Access<L>>, SyntaxError> {
        let field = |name: String| Access::Field { key: Value::key(name.as_bytes()), name };
        if self.eat(".") {
            return match self.take_while(is_name_char) {
                "" => Err(self.error("expected a field's name after `.`")),
                name => Ok(Some(field(name.to_owned()))),
            };
        }
        if !self.eat("[") {
            return Ok(None);
        }
        let access = if let Some(name) = self.quoted()? {
            field(name)
        } else if let Some(index) = self.integer()? {
            Access::Item(index)
        } else {
            return Err(self.error(
                "expected an index or a quoted key; `*`, slices and short ids go right after a node's id",
            ));
        };
        self.close_bracket()?;
        Ok(Some(access))
    }

    fn close_bracket(&mut self) -> Result<(), SyntaxError> {
        if self.eat("]") { Ok(()) } else { Err(self.error("expected `]`")) }
    }
}
