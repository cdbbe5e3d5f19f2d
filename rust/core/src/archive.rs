//! Append-only bytes that leave memory a segment at a time.

const SEGMENT_BYTES: usize = 4 << 20;
/// From this size, a segment takes all its room at once, and so is not copied as it grows.
const GROWN_BYTES: usize = SEGMENT_BYTES / 8;
/// More than this is not copied for a fork, but sealed and shared.
const FORK_BYTES: usize = 256 << 10;

pub type SharedBytes = std::sync::Arc<dyn AsRef<[u8]> + Send + Sync>;
pub type Segment = Box<dyn AsRef<[u8]> + Send + Sync>;

/// Moves a full segment out of memory. `None` leaves it where it is.
pub type Spill = fn(&[u8]) -> Option<Segment>;

#[derive(Clone, Copy)]
pub struct Extent {
    pub segment: usize,
    pub start: usize,
    pub end: usize,
}

pub struct Archive {
    sealed: Vec<SharedBytes>,
    open: Vec<u8>,
    spill: Spill,
}

impl Archive {
    pub fn new(spill: Spill) -> Self {
        Archive { sealed: Vec::new(), open: Vec::new(), spill }
    }

    /// Adds what `write` appends to the buffer. It stays within one segment.
    pub fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Extent {
        let start = self.open.len();
        if start >= GROWN_BYTES {
            self.open.reserve_exact(SEGMENT_BYTES + GROWN_BYTES - start);
        }
        write(&mut self.open);
        let extent = Extent { segment: self.sealed.len(), start, end: self.open.len() };
        if self.open.len() >= SEGMENT_BYTES {
            self.seal();
        }
        extent
    }

    /// One with the same contents, which goes its own way.
    pub fn fork(&mut self) -> Self {
        if self.open.len() >= FORK_BYTES {
            self.seal();
        }
        Archive { sealed: self.sealed.clone(), open: self.open.clone(), spill: self.spill }
    }

    fn seal(&mut self) {
        let segment = (self.spill)(&self.open).unwrap_or_else(|| Box::new(self.open.clone()));
        self.sealed.push(segment.into());
        self.open.clear();
        self.open.shrink_to(2 * SEGMENT_BYTES);
    }

    pub fn spill(&self) -> Spill {
        self.spill
    }

    pub fn segment_count(&self) -> usize {
        self.sealed.len() + 1
    }

    pub fn segment(&self, index: usize) -> &[u8] {
        self.sealed.get(index).map_or(&self.open, |segment| (**segment).as_ref())
    }

    pub fn get(&self, extent: Extent) -> &[u8] {
        &self.segment(extent.segment)[extent.start..extent.end]
    }
}
