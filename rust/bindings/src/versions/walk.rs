//! Hashes an object and all that it holds. Python's `_versions.contents` takes apart what is not built in.
//!
//! The walk does not recurse, since data may be nested to any depth. Hashing comes after it, because only
//! then are all the secrets known, and all the objects whose ids may stand in the data as numbers.

use std::cell::OnceCell;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::pair;

type Any<'py> = Bound<'py, PyAny>;

/// No id of an object, and hardly any hash of a text, is a number with fewer digits.
const DIGITS_OF_AN_ID: usize = 7;
const AN_ID: u128 = 0;

enum Part<'py> {
    Atom(Any<'py>),
    Node(usize),
}

struct Node<'py> {
    /// Held so that its id stays its own.
    _object: Any<'py>,
    kind: u128,
    parts: Vec<Part<'py>>,
    is_set: bool,
    /// Until the node is hashed, this stands for it where it contains itself.
    digest: u128,
}

struct Walk<'py> {
    reader: Any<'py>,
    secret_keys: Vec<String>,
    nodes: Vec<Node<'py>>,
    by_id: FxHashMap<usize, usize>,
    /// The ids of the objects and the hashes of the texts, which differ from process to process.
    varying: OnceCell<FxHashSet<u64>>,
}

/// Returns a value's digest, its pieces, and those of its texts that look like environment variables.
///
/// A piece is eight bytes of the hash of two atoms that stand side by side. `reader` is a `contents._Reader`.
#[pyfunction]
pub fn walk_value<'py>(
    value: Any<'py>,
    reader: Any<'py>,
    secret_keys: Vec<String>,
) -> PyResult<(u128, Bound<'py, PyBytes>, FxHashSet<String>)> {
    let py = value.py();
    let mut walk =
        Walk { reader, secret_keys, nodes: Vec::new(), by_id: <_>::default(), varying: <_>::default() };
    let order = walk.visit(PyTuple::new(py, [value])?.into_any())?;
    let needles: Vec<String> = walk.reader.call_method0(intern!(py, "needles"))?.extract()?;
    let (mut pieces, mut capitals) = (Vec::new(), FxHashSet::default());
    for at in order {
        let node = &walk.nodes[at];
        let (mut sum, mut last) = (0u128, node.kind);
        for part in &node.parts {
            let (digest, plain) = match part {
                Part::Node(inner) => (walk.nodes[*inner].digest, 0),
                Part::Atom(atom) => {
                    walk.atom(atom, &needles, &mut capitals).map(|digest| (digest, digest))?
                }
            };
            sum = if node.is_set { sum.wrapping_add(digest) } else { pair(sum, digest) };
            pieces.extend(((last as u64).rotate_left(1) ^ plain as u64).to_ne_bytes());
            last = if node.is_set { node.kind } else { plain };
        }
        walk.nodes[at].digest = pair(node.kind, sum);
    }
    Ok((walk.nodes[0].digest, PyBytes::new(py, &pieces), capitals))
}

impl<'py> Walk<'py> {
    /// Makes the nodes, and returns their numbers: each after those of its parts.
    fn visit(&mut self, root: Any<'py>) -> PyResult<Vec<usize>> {
        let (mut order, mut stack) = (Vec::new(), vec![self.add(root, 0)?]);
        while let Some((at, remaining)) = stack.last_mut() {
            let at = *at;
            let Some(value) = remaining.next() else {
                order.push(at);
                stack.pop();
                continue;
            };
            let part = if is_atom(&value) {
                Part::Atom(value)
            } else if let Some(&known) = self.by_id.get(&value.as_ptr().addr()) {
                Part::Node(known)
            } else {
                value.py().check_signals()?;
                stack.push(self.add(value, stack.len())?);
                Part::Node(self.nodes.len() - 1)
            };
            self.nodes[at].parts.push(part);
        }
        Ok(order)
    }

    fn add(&mut self, object: Any<'py>, depth: usize) -> PyResult<(usize, std::vec::IntoIter<Any<'py>>)> {
        let (kind, parts) = self.take_apart(&object)?;
        let (is_set, kind) = (kind.ends_with("set"), xxh3_128(kind.as_bytes()));
        self.by_id.insert(object.as_ptr().addr(), self.nodes.len());
        let digest = pair(kind, depth as u128);
        self.nodes.push(Node {
            _object: object,
            kind,
            parts: Vec::with_capacity(parts.len()),
            is_set,
            digest,
        });
        Ok((self.nodes.len() - 1, parts.into_iter()))
    }

    fn take_apart(&self, object: &Any<'py>) -> PyResult<(String, Vec<Any<'py>>)> {
        let py = object.py();
        if let Ok(list) = object.cast_exact::<PyList>() {
            return Ok(("list".into(), list.to_tuple().iter().collect()));
        }
        if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            let name = tuple.iter().next().and_then(|first| first.cast_into_exact::<PyBytes>().ok());
            let is_secret_header = name.is_some_and(|name| self.is_secret_key(name.as_bytes()));
            return Ok(("tuple".into(), tuple.iter().filter(|_| !is_secret_header).collect()));
        }
        if let Ok(dict) = object.cast_exact::<PyDict>() {
            return Ok(("dict".into(), self.entries(dict, false)?));
        }
        let (kind, mut parts, attributes): (String, Vec<Any<'py>>, Option<Bound<'py, PyDict>>) =
            self.reader.call_method1(intern!(py, "parts"), (object,))?.extract()?;
        parts.extend(
            attributes.map(|attributes| self.entries(&attributes, true)).transpose()?.unwrap_or_default(),
        );
        Ok((kind, parts))
    }

    /// Returns keys and values in turn, without secrets. The order of an object's attributes does not count.
    fn entries(&self, dict: &Bound<'py, PyDict>, are_attributes: bool) -> PyResult<Vec<Any<'py>>> {
        let (py, mut entries) = (dict.py(), Vec::with_capacity(dict.len()));
        // A module's globals are only kept to look names up in, as by a `ForwardRef`.
        if dict.contains(intern!(py, "__builtins__"))? {
            return Ok(Vec::new());
        }
        // A copy, since another thread may add to the dict meanwhile.
        for (key, value) in dict.copy()? {
            let may_be_secret = self.is_secret_key(text_of(&key).trim_start_matches('_').as_bytes());
            if !(may_be_secret
                && self.reader.call_method1(intern!(py, "hides"), (&key, &value))?.is_truthy()?)
            {
                entries.push([key, value]);
            }
        }
        if are_attributes {
            entries.sort_by(|[one, _], [other, _]| text_of(one).cmp(text_of(other)));
        }
        Ok(entries.into_flattened())
    }

    fn is_secret_key(&self, name: &[u8]) -> bool {
        self.secret_keys.iter().any(|key| key.as_bytes().eq_ignore_ascii_case(name))
    }

    fn atom(&self, atom: &Any<'py>, needles: &[String], capitals: &mut FxHashSet<String>) -> PyResult<u128> {
        let py = atom.py();
        Ok(if let Ok(text) = atom.cast_exact::<PyString>() {
            let Ok(text) = text.to_str() else {
                return Ok(pair(7, xxh3_128(atom.repr()?.to_str()?.as_bytes())));
            };
            let is_capital = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
            if text.starts_with(char::is_uppercase)
                && text.bytes().all(is_capital)
                && !capitals.contains(text)
            {
                capitals.insert(text.to_owned());
            }
            if text.contains("://") || needles.iter().any(|needle| text.contains(needle.as_str())) {
                self.text(&self.reader.call_method1(intern!(py, "cleaned"), (atom,))?.extract::<String>()?)
            } else {
                self.text(text)
            }
        } else if atom.is_exact_instance_of::<PyInt>() {
            match atom.extract::<i64>() {
                Ok(number) if self.varies(number.unsigned_abs()) => AN_ID,
                Ok(number) => pair(2, number as u128),
                Err(_) => pair(8, xxh3_128(text_of(&atom.call_method1("__format__", ("x",))?).as_bytes())),
            }
        } else if let Ok(number) = atom.cast_exact::<PyFloat>() {
            pair(3, number.value().to_bits().into())
        } else if let Ok(bytes) = atom.cast_exact::<PyBytes>() {
            pair(5, xxh3_128(bytes.as_bytes()))
        } else {
            pair(4, if atom.is_none() { 2 } else { atom.is_truthy()?.into() })
        })
    }

    /// Hashes a text without the words in it that are ids.
    fn text(&self, text: &str) -> u128 {
        let (mut sum, mut start) = (1, 0);
        for word in text.split(|letter: char| !letter.is_ascii_alphanumeric()) {
            if word.len() >= DIGITS_OF_AN_ID && word.parse().is_ok_and(|number| self.varies(number)) {
                let at = word.as_ptr().addr() - text.as_ptr().addr();
                (sum, start) = (pair(sum, xxh3_128(&text.as_bytes()[start..at])), at + word.len());
            }
        }
        pair(sum, xxh3_128(&text.as_bytes()[start..]))
    }

    fn varies(&self, number: u64) -> bool {
        let find_all = || {
            let hashes = self.nodes.iter().flat_map(|node| &node.parts).filter_map(|part| match part {
                Part::Atom(atom) if atom.is_exact_instance_of::<PyString>() => atom.hash().ok(),
                _ => None,
            });
            hashes
                .map(isize::unsigned_abs)
                .chain(self.by_id.keys().copied())
                .map(|each| each as u64)
                .collect()
        };
        number >= 10u64.pow(DIGITS_OF_AN_ID as u32 - 1)
            && self.varying.get_or_init(find_all).contains(&number)
    }
}

fn is_atom(value: &Any<'_>) -> bool {
    value.is_exact_instance_of::<PyString>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_exact_instance_of::<PyBytes>()
        || value.is_none()
}

/// Empty for anything but a text.
fn text_of<'a>(value: &'a Any<'_>) -> &'a str {
    value.cast_exact::<PyString>().ok().and_then(|text| text.to_str().ok()).unwrap_or_default()
}
