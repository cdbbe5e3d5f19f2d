//! The parts of `loopledger._versions` that must be quick: digests of data and files, and the check before each run.

mod walk;

use std::collections::HashMap;
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use pyo3::exceptions::PyBufferError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub use self::walk::walk_value;
use crate::raw::{Obj, with_buffer};

/// The digest of a contiguous buffer.
#[pyfunction]
pub fn buffer_digest(buffer: Obj) -> PyResult<u128> {
    with_buffer(&buffer, |buffer| xxh3_128(buffer.bytes.unwrap_or_default()))
        .ok_or_else(|| PyBufferError::new_err("the object has no buffer"))
}

fn pair(first: u128, second: u128) -> u128 {
    xxh3_128([first.to_le_bytes(), second.to_le_bytes()].as_flattened())
}

/// The digest of what a path holds now, or 0 if it can't be read.
///
/// A path that ends in `/` stands for the names in a folder. One with a `*` in its last part stands for all
/// files, at any depth, whose paths begin and end as it does, but for hidden ones and installed packages.
#[pyfunction]
pub fn file_digest(py: Python<'_>, path: PathBuf) -> u128 {
    py.detach(|| digest_at(&path))
}

pub fn digest_at(path: &Path) -> u128 {
    let pattern = path.file_name().and_then(|name| name.to_str()?.split_once('*'));
    let digest = match (path.as_os_str().as_encoded_bytes(), pattern) {
        ([.., b'/' | b'\\'], _) => entries_of(path).map(|entries| {
            entries
                .fold(1, |sum: u128, entry| sum.wrapping_add(xxh3_128(entry.file_name().as_encoded_bytes())))
        }),
        (_, Some((start, end))) => tree_digest(path.parent().unwrap_or(path), start, end),
        _ => contents_digest(path, LARGEST_READ),
    };
    digest.unwrap_or(0)
}

/// Leaves out what comes and goes by itself: Python's caches, and the side files of an open database.
fn entries_of(folder: &Path) -> io::Result<impl Iterator<Item = DirEntry> + use<>> {
    let entries = fs::read_dir(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })?;
    Ok(entries.flatten().filter(|entry| entry.file_name() != "__pycache__" && !is_side_file(&entry.path())))
}

fn is_side_file(path: &Path) -> bool {
    let name = path.to_string_lossy();
    SIDE_FILES.iter().filter_map(|ending| name.strip_suffix(ending)).any(|main| Path::new(main).is_file())
}

/// A database must not even be opened: to close a file drops all the locks that the process has on it.
fn is_database(path: &Path) -> bool {
    let name = path.to_string_lossy();
    DATABASES.iter().any(|ending| name.ends_with(ending)) || Path::new(&format!("{name}-wal")).exists()
}

fn tree_digest(root: &Path, start: &str, end: &str) -> io::Result<u128> {
    let is_wanted = |entry: &DirEntry| entry.file_name().to_string_lossy().starts_with(start);
    let mut waiting: Vec<_> = entries_of(root)?.filter(is_wanted).map(|entry| entry.path()).collect();
    let (mut files, mut size, mut seen) = (Vec::new(), 0, 0);
    while let Some(path) = waiting.pop() {
        seen += 1;
        if seen > MOST_FILES {
            // Nothing is known of the rest, so the folder counts as changed.
            return Ok(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match fs::metadata(&path) {
            _ if name.starts_with('.') || INSTALLED.contains(&&*name) => {}
            Ok(found) if found.is_dir() => {
                waiting.extend(entries_of(&path).into_iter().flatten().map(|entry| entry.path()));
            }
            Ok(found) if path.to_string_lossy().ends_with(end) => {
                size += if is_database(&path) { 0 } else { found.len() };
                files.push(path);
            }
            _ => {}
        }
    }
    let largest = if size > LARGEST_READ { 0 } else { LARGEST_READ };
    Ok(files.iter().fold(1u128, |sum, file| {
        let name = file.strip_prefix(root).or(file.strip_prefix(".")).unwrap_or(file).as_os_str();
        sum.wrapping_add(pair(xxh3_128(name.as_encoded_bytes()), contents_digest(file, largest).unwrap_or(0)))
    }))
}

const INSTALLED: [&str; 2] = ["site-packages", "node_modules"];
const DATABASES: [&str; 4] = [".db", ".sqlite", ".sqlite3", ".duckdb"];
const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];
/// A folder with more files and folders below it is not searched to its end.
const MOST_FILES: usize = 200_000;
/// A larger file, and each file of a larger folder, counts by its size and the time of its last change.
const LARGEST_READ: u64 = 256 << 20;
/// A file that was changed more recently may be changed again within one tick of the file system's clock.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
const MOST_KNOWN_FILES: usize = 50_000;

type Stamp = (u64, SystemTime);

static KNOWN_FILES: LazyLock<Mutex<HashMap<PathBuf, (Stamp, u128)>>> = LazyLock::new(Mutex::default);

fn contents_digest(path: &Path, largest: u64) -> io::Result<u128> {
    let metadata = fs::metadata(path)?;
    // To read a pipe would take its data away.
    if !metadata.is_file() || is_database(path) || is_side_file(path) {
        return Ok(1);
    }
    if metadata.len() > largest {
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
    /// A dict and a key, a function that takes the key, or a closure's cell; and the value, or `None` if there was none.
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
                Err(_) if holder.is_callable() => holder.call1((key,))?,
                // A cell raises `ValueError` while it is empty.
                Err(_) => {
                    holder.getattr(intern!(py, "cell_contents")).unwrap_or_else(|_| py.None().into_bound(py))
                }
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
