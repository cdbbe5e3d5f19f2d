//! Old records as bytes, in blocks small enough to scan. This layout never leaves the process.
//!
//! A record is varints (number and start, both relative to the block's first; duration; the route),
//! then the length and tape of its outputs.

use super::history::{Entry, Outputs, Stamp};
use crate::archive::{Archive, Extent};
use crate::route::{Mark, Route};

const BLOCK_RECORDS: usize = 64;
const BLOCK_BYTES: usize = 16 << 10;

#[derive(Clone)]
struct Block {
    first_index: usize,
    first: Stamp,
    /// `None` while the block is the open one.
    extent: Option<Extent>,
}

#[derive(Clone, Default)]
pub(super) struct Packed {
    blocks: Vec<Block>,
    open: Vec<u8>,
    len: usize,
}

impl Packed {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        stamp: Stamp,
        route: &[Mark],
        archive: &mut Archive,
        write_outputs: impl FnOnce(&mut Vec<u8>),
    ) {
        if self.open.is_empty() {
            self.blocks.push(Block { first_index: self.len, first: stamp, extent: None });
        }
        let (Some(block), out) = (self.blocks.last_mut(), &mut self.open) else { return };
        let header = [
            stamp.number.wrapping_sub(block.first.number),
            stamp.started_at.wrapping_sub(block.first.started_at) as u64,
            stamp.finished_at.wrapping_sub(stamp.started_at) as u64,
            route.len() as u64,
        ];
        if let [Mark(mark)] = *route
            && header.iter().fold(u64::from(mark), |all, number| all | number) < 0x80
        {
            let [number, start, duration, marks] = header.map(|number| number as u8);
            out.extend_from_slice(&[number, start, duration, marks, mark as u8, 0, 0, 0, 0]);
        } else {
            header.into_iter().for_each(|number| put(out, number));
            route.iter().for_each(|mark| put(out, mark.0.into()));
            out.extend_from_slice(&[0; 4]);
        }
        let length_at = out.len() - 4;
        write_outputs(out);
        let length = (out.len() - length_at - 4) as u32;
        out[length_at..length_at + 4].copy_from_slice(&length.to_le_bytes());

        self.len += 1;
        if self.len - block.first_index == BLOCK_RECORDS || out.len() >= BLOCK_BYTES {
            block.extent = Some(archive.append(|segment| segment.extend_from_slice(out)));
            out.clear();
            out.shrink_to(4 * BLOCK_BYTES);
        }
    }

    pub fn entries<'a, L: 'a>(
        &'a self,
        start: usize,
        archive: &'a Archive,
    ) -> impl Iterator<Item = Entry<'a, L>> {
        let after = self.blocks.partition_point(|block| block.first_index <= start);
        let blocks = if start < self.len { &self.blocks[after - 1..] } else { &[] };
        let before_start = blocks.first().map_or(0, |block| start - block.first_index);
        let unpack = |block: &'a Block| {
            let mut bytes = block.extent.map_or(&self.open[..], |extent| archive.get(extent));
            std::iter::from_fn(move || take_entry(&mut bytes, block.first))
        };
        blocks.iter().flat_map(unpack).skip(before_start)
    }
}

#[inline]
fn take_entry<'a, L>(bytes: &mut &'a [u8], first: Stamp) -> Option<Entry<'a, L>> {
    let number = first.number.wrapping_add(take(bytes)?);
    let started_at = first.started_at.wrapping_add(take(bytes)? as i64);
    let finished_at = started_at.wrapping_add(take(bytes)? as i64);
    let mut route = Route::new();
    for _ in 0..take(bytes)? {
        route.push(Mark(take(bytes)? as u32));
    }
    let (length, rest) = bytes.split_first_chunk()?;
    let (tape, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *bytes = rest;
    let outputs = if tape.is_empty() { Outputs::Dropped } else { Outputs::Packed(tape) };
    Some(Entry { stamp: Stamp { number, started_at, finished_at }, route, outputs })
}

#[inline]
fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}
