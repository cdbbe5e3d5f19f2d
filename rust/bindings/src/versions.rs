//! The parts of `loopledger._versions` that must be quick: digests of data and files, and the check before each run.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use pyo3::exceptions::PyBufferError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::raw::{Obj, with_buffer};

/// The digest of a contiguous buffer.
#[pyfunction]
pub fn buffer_digest(buffer: Obj) -> PyResult<u128> {
    with_buffer(&buffer, |buffer| xxh3_128(buffer.bytes.unwrap_or_default()))
        .ok_or_else(|| PyBufferError::new_err("the object has no buffer"))
}

/// The digest of data that is made of built-in containers, numbers and texts alone.
///
/// `None` if it holds anything else, or something that Python must look at: one of `keys` as a dict's key,
/// or a text that has one of `needles` in it or that may be a URL with credentials.
#[pyfunction]
pub fn plain_digest(data: &Bound<'_, PyAny>, keys: Vec<String>, needles: Vec<String>) -> Option<u128> {
    PlainDigester { keys, needles, known: FxHashMap::default() }.digest(data, 0)
}

struct PlainDigester {
    keys: Vec<String>,
    needles: Vec<String>,
    /// By address, so that a container which stands in many places is read once.
    known: FxHashMap<usize, u128>,
}

impl PlainDigester {
    const DEEPEST: usize = 32;

    fn digest(&mut self, data: &Bound<'_, PyAny>, depth: usize) -> Option<u128> {
        if let Ok(text) = data.cast_exact::<PyString>() {
            let text = text.to_str().ok()?;
            let is_suspect = (text.contains("://") && text.contains(['@', '?']))
                || self.needles.iter().any(|needle| text.contains(needle.as_str()));
            return (!is_suspect).then(|| pair(1, xxh3_128(text.as_bytes())));
        } else if data.is_exact_instance_of::<PyInt>() {
            return Some(pair(2, data.extract::<i128>().ok()? as u128));
        } else if let Ok(number) = data.cast_exact::<PyFloat>() {
            return Some(pair(3, number.value().to_bits().into()));
        } else if let Ok(flag) = data.cast_exact::<PyBool>() {
            return Some(pair(4, flag.is_true().into()));
        } else if let Ok(bytes) = data.cast_exact::<PyBytes>() {
            return Some(pair(5, xxh3_128(bytes.as_bytes())));
        } else if data.is_none() {
            return Some(6);
        } else if let Some(&known) = self.known.get(&data.as_ptr().addr()) {
            return Some(known);
        }
        let digest = self.container(data, Some(depth + 1).filter(|&depth| depth < Self::DEEPEST)?)?;
        self.known.insert(data.as_ptr().addr(), digest);
        Some(digest)
    }

    fn container(&mut self, data: &Bound<'_, PyAny>, depth: usize) -> Option<u128> {
        if let Ok(dict) = data.cast_exact::<PyDict>() {
            // A copy, since another thread may add to the dict meanwhile.
            return dict.copy().ok()?.iter().try_fold(7, |sum, (key, value)| {
                let name = key.cast_exact::<PyString>().ok().and_then(|name| name.to_str().ok());
                let is_secret = name.is_some_and(|name| {
                    self.keys.iter().any(|each| each.eq_ignore_ascii_case(name.trim_start_matches('_')))
                });
                if is_secret && !value.is_instance_of::<PyInt>() {
                    return None;
                }
                Some(pair(pair(sum, self.digest(&key, depth)?), self.digest(&value, depth)?))
            });
        }
        let kinds = [
            data.is_exact_instance_of::<PyList>(),
            data.is_exact_instance_of::<PyTuple>(),
            data.is_exact_instance_of::<PySet>(),
            data.is_exact_instance_of::<PyFrozenSet>(),
        ];
        let kind = kinds.iter().position(|&is| is)?;
        let combine = if kind < 2 { pair } else { u128::wrapping_add };
        let mut items = data.try_iter().ok()?;
        let sum = items.try_fold(0, |sum, item| Some(combine(sum, self.digest(&item.ok()?, depth)?)))?;
        Some(pair(8 + kind as u128, sum))
    }
}

fn pair(first: u128, second: u128) -> u128 {
    xxh3_128([first.to_le_bytes(), second.to_le_bytes()].as_flattened())
}

/// The digest of what a path holds now, or 0 if it can't be read.
///
/// A path that ends in `/` stands for the names in a folder, and one that ends in `/*` for its files too.
#[pyfunction]
pub fn file_digest(py: Python<'_>, path: PathBuf) -> u128 {
    py.detach(|| digest_at(&path))
}

pub fn digest_at(path: &Path) -> u128 {
    let digest = match path.as_os_str().as_encoded_bytes() {
        [.., b'/'] => folder_digest(path, |_| 0),
        [.., b'/', b'*'] => {
            folder_digest(&path.with_file_name(""), |file| contents_digest(file).unwrap_or(0))
        }
        _ => contents_digest(path),
    };
    digest.unwrap_or(0)
}

fn folder_digest(folder: &Path, of_file: impl Fn(&Path) -> u128) -> io::Result<u128> {
    fs::read_dir(folder)?.try_fold(1u128, |sum, entry| {
        let entry = entry?;
        Ok(sum.wrapping_add(pair(xxh3_128(entry.file_name().as_encoded_bytes()), of_file(&entry.path()))))
    })
}

/// A larger file counts by its size and the time of its last change.
const LARGEST_FILE_READ: u64 = 256 << 20;
/// A file that was changed more recently may be changed again within one tick of the file system's clock.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
const MOST_KNOWN_FILES: usize = 50_000;

type Stamp = (u64, SystemTime);

static KNOWN_FILES: LazyLock<Mutex<HashMap<PathBuf, (Stamp, u128)>>> = LazyLock::new(Mutex::default);

fn contents_digest(path: &Path) -> io::Result<u128> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Ok(1); // to read a pipe would take its data away
    }
    if metadata.len() > LARGEST_FILE_READ {
        let modified = metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        return Ok(pair(metadata.len().into(), modified.as_nanos()));
    }
    let stamp = stamp_of(&metadata)?;
    // Nobody waits for the lock, which a thread that a fork left behind may hold for ever.
    let known = KNOWN_FILES.try_lock().ok().and_then(|known| known.get(path).copied());
    if let Some((_, digest)) = known.filter(|(then, _)| *then == stamp) {
        return Ok(digest);
    }
    let is_settled = stamp.1.elapsed().is_ok_and(|age| age > SETTLED_AFTER);
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Xxh3::new(), [0; 16 << 10]);
    while let count @ 1.. = file.read(&mut chunk)? {
        hasher.update(&chunk[..count]);
    }
    if is_settled && let Ok(mut known) = KNOWN_FILES.try_lock() {
        if known.len() >= MOST_KNOWN_FILES {
            known.clear();
        }
        known.insert(path.to_owned(), (stamp, hasher.digest128()));
    }
    Ok(hasher.digest128())
}

/// The inode and the time of its last change, which no program can set back.
#[cfg(unix)]
fn stamp_of(metadata: &Metadata) -> io::Result<Stamp> {
    use std::os::unix::fs::MetadataExt;
    let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    Ok((metadata.ino(), SystemTime::UNIX_EPOCH + changed))
}

#[cfg(not(unix))]
fn stamp_of(metadata: &Metadata) -> io::Result<Stamp> {
    Ok((metadata.len(), metadata.modified()?))
}

/// Checks that some places still hold the objects that they held.
#[pyclass(frozen, module = "loopledger._core")]
pub struct Watch {
    /// A dict and a key, or else a function that takes the key; and the value, or `None` if there was none.
    places: Vec<(Py<PyAny>, Py<PyAny>, Py<PyAny>)>,
    has_run: AtomicBool,
}

#[pymethods]
impl Watch {
    #[new]
    fn new(places: Vec<(Py<PyAny>, Py<PyAny>, Py<PyAny>)>) -> Self {
        Watch { places, has_run: AtomicBool::new(false) }
    }

    /// Whether every place is unchanged. If so, notes that a run begins.
    fn admits_run(&self, py: Python<'_>) -> PyResult<bool> {
        for (holder, key, then) in &self.places {
            let (holder, then) = (holder.bind(py), then.bind(py));
            let now = match holder.cast::<PyDict>() {
                Ok(dict) => dict.get_item(key)?.unwrap_or_else(|| py.None().into_bound(py)),
                Err(_) => holder.call1((key,))?,
            };
            let are_texts =
                || now.is_exact_instance_of::<PyString>() && then.is_exact_instance_of::<PyString>();
            if !(now.is(then) || (are_texts() && now.eq(then)?)) {
                return Ok(false);
            }
        }
        if !self.has_run.load(Relaxed) {
            self.has_run.store(true, Relaxed);
        }
        Ok(true)
    }

    /// Whether a run has begun since this was last asked.
    fn take_has_run(&self) -> bool {
        self.has_run.swap(false, Relaxed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.places.iter().try_for_each(|(holder, _, value)| visit.call(holder).and(visit.call(value)))
    }
}
