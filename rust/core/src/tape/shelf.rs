//! A run's large values, each kept once under its digest. All its frames and its journal share them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashSet;

use super::{Reader, SavedValues, Token, put};
use crate::archive::{Archive, Extent, Spill};
use crate::value::{Digest, Digester, Leaf, Value, lock};

/// The values that were decoded last are kept, so that records which share one go on sharing it.
const DECODED_VALUES: usize = 32;
const DECODED_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct Shelf<L>(Arc<Mutex<Shelved<L>>>);

pub struct Shelved<L> {
    spill: Spill,
    /// Most runs have no large value.
    contents: Option<Box<Contents<L>>>,
}

struct Contents<L> {
    archive: Archive,
    places: rustc_hash::FxHashMap<Digest, Extent>,
    /// Those that the run came with.
    saved: Option<Arc<SavedValues>>,
    in_store: FxHashSet<Digest>,
    digester: Digester<L>,
    decoded: VecDeque<(Digest, Value<L>)>,
}

impl<L: Leaf> Shelf<L> {
    pub fn new(spill: Spill) -> Self {
        Shelf(Arc::new(Mutex::new(Shelved { spill, contents: None })))
    }

    /// A shelf with the same values, which goes its own way.
    pub fn fork(&self) -> Self {
        let Shelved { spill, contents } = &mut *self.lock();
        let contents = contents.as_mut().map(|contents| {
            Box::new(Contents {
                archive: contents.archive.fork(),
                places: contents.places.clone(),
                saved: contents.saved.clone(),
                in_store: contents.in_store.clone(),
                digester: std::mem::take(&mut contents.digester),
                decoded: std::mem::take(&mut contents.decoded),
            })
        });
        Shelf(Arc::new(Mutex::new(Shelved { spill: *spill, contents })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Shelved<L>> {
        lock::<L, _>(&self.0)
    }

    pub fn digest(&self, value: &Value<L>) -> Digest {
        if value.measure().size < 256 {
            Digester::default().of(value)
        } else {
            self.lock().digester().of(value)
        }
    }

    /// Takes on the values of a saved run. If that run is in a store, so are they.
    pub fn adopt(&self, saved: &Arc<SavedValues>) {
        if saved.digests().next().is_some() {
            let mut shelved = self.lock();
            let contents = shelved.contents();
            contents.in_store.extend(saved.digests());
            contents.saved = Some(saved.clone());
        }
    }

    /// Takes on one value, from a tape that was checked.
    pub fn keep(&self, digest: Digest, tape: &[u8]) {
        let mut shelved = self.lock();
        if shelved.get(digest).is_none() {
            shelved.add(digest, |out| out.extend_from_slice(tape));
        }
    }

    /// Writes as facts the values that a tape refers to, but for one that is `left_out`, and says which they are.
    pub fn write_referred(&self, out: &mut Vec<u8>, tape: &[u8], left_out: Option<Digest>) -> Vec<Digest> {
        let (shelved, mut needed) = (self.lock(), Vec::new());
        if shelved.contents.is_some() {
            shelved.find_references(tape, &mut left_out.into_iter().collect(), &mut needed);
        }
        for &digest in &needed {
            put::value_fact(out, digest);
            out.extend_from_slice(shelved.get(digest).unwrap_or_default());
        }
        needed
    }

    /// The run enters a store, which has these values and no others.
    pub fn enter_store(&self, digests: impl Iterator<Item = Digest>) {
        if let Some(contents) = &mut self.lock().contents {
            contents.in_store = digests.collect();
        }
    }
}

impl<L: Leaf> Shelved<L> {
    fn contents(&mut self) -> &mut Contents<L> {
        self.contents.get_or_insert_with(|| {
            Box::new(Contents {
                archive: Archive::new(self.spill),
                places: Default::default(),
                saved: None,
                in_store: FxHashSet::default(),
                digester: Digester::default(),
                decoded: VecDeque::new(),
            })
        })
    }

    pub fn get(&self, digest: Digest) -> Option<&[u8]> {
        let contents = self.contents.as_ref()?;
        let own = contents.places.get(&digest).map(|&extent| contents.archive.get(extent));
        own.or_else(|| contents.saved.as_ref()?.get(digest))
    }

    /// Adds to `found` the values that a tape refers to and that were not `seen`, each after those it refers to.
    pub fn find_references(&self, tape: &[u8], seen: &mut FxHashSet<Digest>, found: &mut Vec<Digest>) {
        // Not by recursion: a list may have been extended a million times.
        let mut open = vec![(None, Reader::new(tape))];
        while let Some((digest, reader)) = open.last_mut() {
            match reader.token() {
                Ok(Token::Reference(inner) | Token::Extends(inner, _)) if seen.insert(inner) => {
                    open.push((Some(inner), Reader::new(self.get(inner).unwrap_or_default())));
                }
                Ok(_) => {}
                Err(_) => {
                    found.extend(*digest);
                    open.pop();
                }
            }
        }
    }

    /// The parts of a list that was extended, first part first, each at its first item and with its length.
    /// It goes back no further than a list that `is_known`, which it also gives.
    pub fn parts_of(
        &self,
        mut base: Digest,
        is_known: impl Fn(Digest) -> bool,
    ) -> (Option<Digest>, Vec<(Reader<'_>, usize)>) {
        let (mut known, mut parts) = (None, Vec::new());
        loop {
            if is_known(base) {
                known = Some(base);
                break;
            }
            let mut reader = Reader::new(self.get(base).unwrap_or_default());
            let token = reader.sound_token();
            parts.push((reader, token.children()));
            let Token::Extends(earlier, _) = token else { break };
            base = earlier;
        }
        parts.reverse();
        (known, parts)
    }

    pub(super) fn add(&mut self, digest: Digest, write: impl FnOnce(&mut Vec<u8>)) {
        let contents = self.contents();
        contents.places.insert(digest, contents.archive.append(write));
    }

    pub(super) fn digester(&mut self) -> &mut Digester<L> {
        &mut self.contents().digester
    }

    pub(super) fn is_in_store(&self, digest: Digest) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.in_store.contains(&digest))
    }

    pub(super) fn note_in_store(&mut self, digest: Digest) {
        self.contents().in_store.insert(digest);
    }

    pub(super) fn take_decoded(&mut self) -> VecDeque<(Digest, Value<L>)> {
        std::mem::take(&mut self.contents().decoded)
    }

    /// The newest are first.
    pub(super) fn keep_decoded(&mut self, mut decoded: VecDeque<(Digest, Value<L>)>) {
        let mut bytes = 0;
        let fitting = decoded.iter().take(DECODED_VALUES).take_while(|(_, value)| {
            let has_room = bytes < DECODED_BYTES;
            bytes += value.measure().size;
            has_room
        });
        decoded.truncate(fitting.count());
        self.contents().decoded = decoded;
    }
}
