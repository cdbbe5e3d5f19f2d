//! Reading a path, and saying why there was nothing to read.

use std::ops::Range;
use std::sync::Arc;

use super::{Ledger, MAX_RECORDS_PER_NODE, Outputs};
use crate::path::{Access, Path, Selector, Source};
use crate::short_id::ShortId;
use crate::tape::decode_field;
use crate::value::{Column, List, Prefix, position};
use crate::value::{Leaf, Value, View, is_truthy};

/// Up to this many records, it is quicker to list a field anew than to keep a column of it.
const SHORT_HISTORY: usize = 8;

pub enum Miss<L> {
    /// The node has no record, or not the one asked for.
    NoRecord,
    Dropped,
    /// The record is that of a failure, and lacks the field.
    ErrorRecord(Value<L>),
    /// `within` lacks what the path's access number `access` asks for.
    NoField {
        access: usize,
        within: Value<L>,
    },
}

/// One field of a node's records, which grows as the history does.
pub(super) struct Field<L> {
    accesses: Arc<[Access<L>]>,
    column: triomphe::Arc<Column<L>>,
    len: usize,
    findings: Findings<L>,
}

impl<L: Leaf> Field<L> {
    #[inline(always)]
    fn is_of(&self, accesses: &Arc<[Access<L>]>) -> bool {
        Arc::ptr_eq(&self.accesses, accesses) || self.accesses == *accesses
    }

    #[inline(always)]
    fn add(&mut self, item: Result<Value<L>, Miss<L>>) {
        self.column.push(self.findings.or_null(item));
        self.len += 1;
    }

    #[inline(always)]
    fn all(&self) -> Result<Value<L>, Miss<L>> {
        self.findings.check()?;
        Ok(Value::History(Prefix { column: self.column.clone(), len: self.len }.into()))
    }
}

struct Findings<L> {
    any_found: bool,
    last_miss: Option<(usize, Value<L>)>,
}

impl<L: Leaf> Findings<L> {
    fn new() -> Self {
        Findings { any_found: false, last_miss: None }
    }

    #[inline(always)]
    fn or_null(&mut self, item: Result<Value<L>, Miss<L>>) -> Value<L> {
        self.any_found |= item.is_ok();
        item.unwrap_or_else(|miss| {
            if let Miss::NoField { access, within } = miss {
                self.last_miss = Some((access, within));
            }
            Value::Null
        })
    }

    /// A field that no record has is a mistake, unlike one that some lack.
    #[inline(always)]
    fn check(&self) -> Result<(), Miss<L>> {
        match &self.last_miss {
            Some((access, within)) if !self.any_found => {
                Err(Miss::NoField { access: *access, within: within.clone() })
            }
            _ => Ok(()),
        }
    }
}

impl<L: Leaf> Ledger<L> {
    #[inline(always)]
    pub fn read(&mut self, path: &Path<L>) -> Result<Value<L>, Miss<L>> {
        match self.peek(path) {
            Some(value) => Ok(value.clone()),
            None => self.read_any(path),
        }
    }

    /// What most paths read, where it lies. `None` if this one needs [`Self::read`].
    #[inline(always)]
    pub fn peek(&self, path: &Path<L>) -> Option<&Value<L>> {
        let keys = path.keys.as_ref()?;
        let mut value = match path.source {
            Source::Node(node) => self.histories[node].latest()?,
            Source::Input => &self.input,
            Source::Unknown => return None,
        };
        for key in keys {
            value = value.field(key)?;
        }
        Some(value)
    }

    #[inline(never)]
    fn read_any(&mut self, path: &Path<L>) -> Result<Value<L>, Miss<L>> {
        let node = match (path.source, path.selector) {
            (Source::Node(node), _) => node,
            (Source::Input, _) => return walk(&self.input, &path.accesses),
            (Source::Unknown, Selector::All | Selector::Slice(..)) => return Ok(Value::list(Vec::new())),
            (Source::Unknown, _) => return Err(Miss::NoRecord),
        };
        let (len, dropped) = (self.histories[node].len(), self.histories[node].dropped());
        let index = match path.selector {
            Selector::Latest => len.checked_sub(1),
            Selector::Index(index) => position(index, len),
            Selector::ShortId(number) => self.find(node, number),
            Selector::All if dropped == 0 && len > SHORT_HISTORY => {
                return self.read_all(node, &path.accesses);
            }
            Selector::All => return self.read_range(node, &path.accesses, dropped..len),
            Selector::Slice(start, end) => {
                let bound = |index: i64| position(index, len).unwrap_or(if index < 0 { 0 } else { len });
                let range = start.map_or(0, bound).max(dropped)..end.map_or(len, bound);
                return self.read_range(node, &path.accesses, range);
            }
        };
        if let Some(outputs) = index.and_then(|index| self.histories[node].live_outputs(index)) {
            return self.field(node, outputs, &path.accesses);
        }
        let entry = index.and_then(|index| self.entries(node, index).next()).ok_or(Miss::NoRecord)?;
        self.field_of(node, &entry.outputs, &path.accesses)
    }

    #[inline(always)]
    fn field(&self, node: usize, outputs: &Value<L>, accesses: &[Access<L>]) -> Result<Value<L>, Miss<L>> {
        walk(outputs, accesses).or_else(|miss| self.missing_field(node, outputs, accesses, miss))
    }

    #[cold]
    fn missing_field(
        &self,
        node: usize,
        outputs: &Value<L>,
        accesses: &[Access<L>],
        miss: Miss<L>,
    ) -> Result<Value<L>, Miss<L>> {
        if let Some((alias, other)) =
            self.histories[node].older.as_ref().and_then(|older| older.alias.as_ref())
            && let [Access::Field { name, .. }] = accesses
            && name == alias
            && let Some(value) = outputs.get(other)
        {
            return Ok(value.clone());
        }
        let failed = outputs.get(&Value::key(b"_error")).is_some_and(is_truthy);
        Err(if failed { Miss::ErrorRecord(outputs.clone()) } else { miss })
    }

    /// Of a record that may be packed. Its other fields stay so, unless they are needed to say what is wrong.
    fn field_of(
        &self,
        node: usize,
        outputs: &Outputs<'_, L>,
        accesses: &[Access<L>],
    ) -> Result<Value<L>, Miss<L>> {
        if let (Outputs::Packed(tape), [Access::Field { name, .. }, rest @ ..]) = (outputs, accesses)
            && let Some(Ok(value)) =
                decode_field(tape, name.as_bytes(), &self.shelf).map(|field| walk(&field, rest))
        {
            return Ok(value);
        }
        self.field(node, &outputs.value(&self.shelf).ok_or(Miss::Dropped)?, accesses)
    }

    #[inline(always)]
    fn read_all(&mut self, node: usize, accesses: &Arc<[Access<L>]>) -> Result<Value<L>, Miss<L>> {
        // A loop that reads its history each round has just one record to add.
        let len = self.histories[node].len();
        if let Some((outputs, columns)) = self.histories[node].latest_and_columns()
            && let Some(field) =
                columns.iter_mut().find(|field| field.is_of(accesses) && field.len + 1 == len)
            && let Ok(item) = walk(outputs, accesses)
        {
            field.add(Ok(item));
            return field.all();
        }
        self.catch_up(node, accesses)
    }

    #[inline(never)]
    fn catch_up(&mut self, node: usize, accesses: &Arc<[Access<L>]>) -> Result<Value<L>, Miss<L>> {
        let mut fields = std::mem::take(&mut self.histories[node].older_mut().columns);
        let index = fields.iter().position(|field| field.is_of(accesses)).unwrap_or_else(|| {
            fields.push(Field {
                accesses: accesses.clone(),
                column: Default::default(),
                len: 0,
                findings: Findings::new(),
            });
            fields.len() - 1
        });
        let field = &mut fields[index];
        self.entries(node, field.len)
            .for_each(|entry| field.add(self.field_of(node, &entry.outputs, accesses)));
        let all = field.all();
        self.histories[node].older_mut().columns = fields;
        all
    }

    fn read_range(
        &mut self,
        node: usize,
        accesses: &Arc<[Access<L>]>,
        range: Range<usize>,
    ) -> Result<Value<L>, Miss<L>> {
        // A long slice would be decoded again each round.
        if range.len() > MAX_RECORDS_PER_NODE && self.histories[node].dropped() == 0 {
            let all = self.read_all(node, accesses)?;
            let View::List(items) = all.view() else { return Ok(all) };
            return Ok(Value::list(items.starting_at(range.start).take(range.len()).cloned().collect()));
        }
        let (mut entries, mut findings) = (self.entries(node, range.start), Findings::new());
        let list = List::try_from_fn(range.len(), |_| {
            let entry = entries.next().ok_or(Miss::NoRecord)?;
            Ok(findings.or_null(self.field_of(node, &entry.outputs, accesses)))
        });
        findings.check().and(list)
    }

    pub fn explain(&self, path: &Path<L>, miss: &Miss<L>) -> String {
        let node = &path.node;
        match miss {
            Miss::NoRecord => match (path.source, path.selector) {
                (_, Selector::ShortId(number)) => {
                    format!("`{node}` has no record with the short id `{}`", ShortId::new(number))
                }
                (Source::Node(index), _) if !self.histories[index].is_empty() => {
                    format!("`{node}` has only {} record(s)", self.histories[index].len())
                }
                _ => format!("`{node}` has no record"),
            },
            Miss::Dropped => format!(
                "that record of `{node}` was dropped: history=\"window\" keeps the last {MAX_RECORDS_PER_NODE}"
            ),
            Miss::ErrorRecord(outputs) => {
                let cause = outputs.get(&Value::key(b"_error_message")).map(Value::to_lossy_string);
                format!("`{node}` failed, so its record lacks that field ({})", cause.unwrap_or_default())
            }
            Miss::NoField { access, within } => {
                let owner = if *access == 0 { format!("`{node}`") } else { "the value there".to_owned() };
                match (&path.accesses[*access], within.view()) {
                    (Access::Field { name, .. }, View::Map(_)) => {
                        format!("{owner} has no field `{name}`; {}", list_fields(within))
                    }
                    (Access::Field { name, .. }, _) => {
                        format!("{owner} is {}, which has no field `{name}`", within.kind_name())
                    }
                    (Access::Item(index), View::List(items)) => {
                        format!("there is no item {index} in a list of {}", items.len())
                    }
                    (Access::Item(index), View::Array(array)) => {
                        format!("there is no item {index} in an array of {}", array.len())
                    }
                    (Access::Item(index), _) => {
                        format!("{owner} is {}, which has no item {index}", within.kind_name())
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn walk<L: Leaf>(root: &Value<L>, accesses: &[Access<L>]) -> Result<Value<L>, Miss<L>> {
    if let [Access::Field { key, .. }] = accesses
        && let Some(value) = root.get(key)
    {
        return Ok(value.clone());
    }
    walk_any(root, accesses)
}

fn walk_any<L: Leaf>(root: &Value<L>, accesses: &[Access<L>]) -> Result<Value<L>, Miss<L>> {
    let mut reached = None;
    for (number, access) in accesses.iter().enumerate() {
        let within = reached.as_ref().unwrap_or(root);
        let next = match access {
            Access::Field { key, .. } => within.get(key).cloned(),
            Access::Item(index) => within.item(*index),
        };
        if next.is_none() {
            return match access {
                Access::Field { name, .. } if name.starts_with('_') => Ok(Value::Null),
                _ => Err(Miss::NoField { access: number, within: within.clone() }),
            };
        }
        reached = next;
    }
    Ok(reached.unwrap_or_else(|| root.clone()))
}

fn list_fields<L: Leaf>(map: &Value<L>) -> String {
    const SHOWN: usize = 20;
    let mut names: Vec<_> =
        map.entries().iter().take(SHOWN + 1).map(|(key, _)| format!("`{}`", key.to_lossy_string())).collect();
    if let Some(extra) = names.get_mut(SHOWN) {
        *extra = "...".to_owned();
    }
    if names.is_empty() {
        "it has none at all (if it is an executor, does it `return` its outputs?)".to_owned()
    } else {
        format!("it has {}", names.join(", "))
    }
}
