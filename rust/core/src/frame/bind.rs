//! The values of a node's bindings.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use super::Frame;
use crate::condition::Scope;
use crate::ledger::Miss;
use crate::path::{Path, Source};
use crate::plan::{Binding, Plan, Read};
use crate::value::{Leaf, Value};

/// The language that a graph was written in, and so the one in which its author is advised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    File,
    Python,
}

/// Why a binding has no value.
#[derive(Debug)]
pub struct Unbound {
    cause: String,
    /// The path that a default would stand in for, if one would help.
    path: Option<String>,
}

impl Unbound {
    fn new(cause: impl Into<String>, path: Option<&str>) -> Box<Self> {
        Box::new(Unbound { cause: cause.into(), path: path.map(str::to_owned) })
    }

    #[cold]
    pub fn message(&self, notation: Notation) -> String {
        let example = match (&self.path, notation) {
            (None, _) => return self.cause.clone(),
            (Some(path), Notation::File) => format!("{{from: {path}, default: ...}}"),
            (Some(_), Notation::Python) => "`first(..., default=...)`".to_owned(),
        };
        format!("{}. If that is expected, give a default: {example}", self.cause)
    }
}

impl<L: Leaf> Frame<L> {
    /// Gives `out` the value of each of the node's bindings, in order.
    #[inline(always)]
    pub fn bind(
        &mut self,
        plan: &Plan<L>,
        node: usize,
        mut out: impl FnMut(Cow<'_, Value<L>>),
    ) -> Result<(), Box<Unbound>> {
        for (name, binding) in &plan.nodes[node].bindings {
            let at_hand = match binding {
                Binding::Read(read) if read.sources.len() == 1 => {
                    self.ledger.peek(&read.sources[0]).filter(|value| !value.is_null())
                }
                Binding::Literal(value) => Some(value),
                _ => None,
            };
            if let Some(value) = at_hand {
                out(Cow::Borrowed(value));
                continue;
            }
            let value = self.value(plan, node, binding);
            out(value.map(Cow::Owned).map_err(|mut why| {
                why.cause =
                    format!("node `{}` has no value for `{name}`: {}", plan.nodes[node].id, why.cause);
                why
            })?);
        }
        Ok(())
    }

    #[inline(never)]
    pub fn value(
        &mut self,
        plan: &Plan<L>,
        node: usize,
        binding: &Binding<L>,
    ) -> Result<Value<L>, Box<Unbound>> {
        match binding {
            Binding::Literal(value) => Ok(value.clone()),
            Binding::Test(condition) => {
                let holds = condition.holds(&mut Scope::new(&mut self.ledger, None));
                holds.map(Value::bool).map_err(|cause| Unbound::new(cause, None))
            }
            Binding::Read(read) => {
                let chosen = match &read.sources[..] {
                    [only] => self.ledger.read(only).ok().filter(|value| !value.is_null()),
                    _ => self.choose(plan, read),
                };
                chosen.map_or_else(|| self.fall_back(plan, node, read), Ok)
            }
        }
    }

    /// The first value that is not null and has not gone stale.
    fn choose(&mut self, plan: &Plan<L>, read: &Read<L>) -> Option<Value<L>> {
        let mut newest = SmallVec::new();
        for (index, path) in read.sources.iter().enumerate() {
            if let Source::Node(source) = path.source
                && let Some(rivalry) = read.rivalries.get(index)
                && !self.ledger.history(source).is_empty()
                && self.schedule.was_skipped(plan, source, rivalry)
            {
                if newest.is_empty() {
                    newest = self.newest_rounds(read);
                }
                if rivalry
                    .watches
                    .iter()
                    .any(|&(shared, watch)| self.schedule.watched_round(watch) < newest[shared])
                {
                    continue;
                }
            }
            match self.ledger.read(path) {
                Ok(value) if !value.is_null() => return Some(value),
                Err(Miss::Dropped) => return None,
                _ => {}
            }
        }
        None
    }

    /// For each loop that sources share, the last round in which one of them ran.
    fn newest_rounds(&self, read: &Read<L>) -> SmallVec<[u64; 4]> {
        let mut newest: SmallVec<[u64; 4]> = smallvec![0; read.shared_loops];
        for &(shared, watch) in read.rivalries.iter().flat_map(|rivalry| &rivalry.watches) {
            newest[shared] = newest[shared].max(self.schedule.watched_round(watch));
        }
        newest
    }

    /// No source had a value: the default, null, or the reason why the run can't go on.
    #[inline(never)]
    fn fall_back(&mut self, plan: &Plan<L>, reader: usize, read: &Read<L>) -> Result<Value<L>, Box<Unbound>> {
        let reads: SmallVec<[_; 2]> =
            read.sources.iter().map(|path| (path, self.ledger.read(path))).collect();
        let misses = || reads.iter().filter_map(|(path, outcome)| Some((*path, outcome.as_ref().err()?)));
        let describe = |(path, miss): (&Path<L>, &Miss<L>)| {
            let cause = match (miss, path.source) {
                (Miss::NoRecord, Source::Node(source)) if self.ledger.history(source).is_empty() => {
                    self.why_no_record(plan, source, reader)
                }
                _ => self.ledger.explain(path, miss),
            };
            format!("can't read `{}`: {cause}", path.text)
        };
        if let Some(dropped) = misses().find(|(_, miss)| matches!(miss, Miss::Dropped)) {
            return Err(Unbound::new(describe(dropped), None));
        }
        if let Some(default) = &read.default {
            return Ok(default.clone());
        }
        // An object whose form is null keeps its class.
        if let Some(null) =
            reads.iter().find_map(|(_, read)| read.as_ref().ok().filter(|read| read.is_null()))
        {
            return Ok(null.clone());
        }
        let lacking = misses().find(|(_, miss)| matches!(miss, Miss::NoField { .. }));
        if lacking.is_none() && plan.nodes[reader].binds_outputs {
            return Ok(Value::Null);
        }
        let causes: Vec<_> =
            lacking.map_or_else(|| misses().take(5).map(describe).collect(), |one| vec![describe(one)]);
        Err(Unbound::new(causes.join("; "), read.sources.first().map(|path| &*path.text)))
    }
}
