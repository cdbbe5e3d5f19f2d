//! The checksums of a store. A journal row is its checksum, the length of its facts, and the facts, so that
//! a database can join many rows into one answer. Each checksum is seeded with the one before: a row fits
//! only its own place in its own run.

use std::io::Write;

use loopledger_core::journal;
use loopledger_core::tape::{Destination, Writer};
use loopledger_core::value::Digest;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyBytes};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::values::Kept;

type Link = [u8; 8];
type Length = [u8; 4];

fn link(previous: &[u8], facts: &[u8]) -> Link {
    xxh3_64_with_seed(facts, xxh3_64(previous)).to_le_bytes()
}

/// Whether a journal row has facts that spare a resumed run any work.
#[pyfunction]
pub fn is_progress(row: &[u8]) -> bool {
    row.get(size_of::<Link>() + size_of::<Length>()..).is_some_and(journal::is_progress)
}

/// Where in a row each fact starts and ends that holds a large value, of at least `smallest` bytes.
#[pyfunction]
pub fn large_values(row: &[u8], smallest: usize) -> Vec<(usize, usize)> {
    let start = size_of::<Link>() + size_of::<Length>();
    let facts = journal::large_values(row.get(start..).unwrap_or_default());
    facts.filter(|fact| fact.len() >= smallest).map(|fact| (start + fact.start, start + fact.end)).collect()
}

/// Signed, to fit a `BIGINT`.
#[pyfunction]
pub fn checksum(data: &[u8]) -> i64 {
    xxh3_64(data) as i64
}

/// As a journal has it, but with all its large parts in place.
#[pyfunction]
pub fn pack_value<'py>(py: Python<'py>, value: &Kept) -> Bound<'py, PyBytes> {
    let mut tape = Vec::new();
    Writer(Destination::Inline).value(&mut tape, value.value(py));
    PyBytes::new(py, &tape)
}

/// What goes before the journal of a run that has a history. `messages` are from [`pack_value`].
#[pyfunction]
pub fn history_facts<'py>(py: Python<'py>, digest: &str, messages: &[u8]) -> Option<Bound<'py, PyBytes>> {
    let facts = journal::history_facts(Digest::from_hex(digest.as_bytes())?, messages).ok()?;
    Some(PyBytes::new(py, &facts))
}

/// The row that follows the one with the checksum `previous`, and its own checksum. `sqlite3` binds a
/// `bytearray` more quickly than `bytes`.
#[pyfunction]
pub fn pack_row<'py>(
    py: Python<'py>,
    previous: &[u8],
    facts: &[u8],
) -> PyResult<(Bound<'py, PyByteArray>, Bound<'py, PyBytes>)> {
    // No database takes a row of 4 GB.
    let (link, length) = (link(previous, facts), (facts.len() as u32).to_le_bytes());
    let parts = [&link, &length[..], facts];
    let row = PyByteArray::new_with(py, size(&parts), |out| join(&parts, out))?;
    Ok((row, PyBytes::new(py, &link)))
}

/// The facts of the rows in `chunks`, or `None` unless they are `count` whole rows that follow `previous`.
#[pyfunction]
pub fn unpack_rows<'py>(
    py: Python<'py>,
    previous: &[u8],
    chunks: Vec<PyBackedBytes>,
    count: usize,
) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let facts = py.detach(|| checked(previous, &chunks)).filter(|facts| facts.len() == count);
    facts.map(|facts| PyBytes::new_with(py, size(&facts), |out| join(&facts, out))).transpose()
}

fn checked<'a>(mut previous: &'a [u8], chunks: &'a [PyBackedBytes]) -> Option<Vec<&'a [u8]>> {
    let mut all = Vec::new();
    for chunk in chunks {
        let mut rest: &[u8] = chunk;
        while !rest.is_empty() {
            let (stored, after): (&Link, _) = rest.split_first_chunk()?;
            let (length, after): (&Length, _) = after.split_first_chunk()?;
            let (facts, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            if *stored != link(previous, facts) {
                return None;
            }
            all.push(facts);
            (previous, rest) = (stored, after);
        }
    }
    Some(all)
}

fn size(parts: &[&[u8]]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}

fn join(parts: &[&[u8]], mut out: &mut [u8]) -> PyResult<()> {
    Ok(parts.iter().try_for_each(|part| out.write_all(part))?)
}
