//! The whole extension's allocator. It counts what a thread holds while a script runs on it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mimalloc::MiMalloc;

/// About what the allocator loses to each block.
const BLOCK_OVERHEAD: isize = 16;

/// Blocks up to this size come from mimalloc, which is quicker for them. Larger ones come from the system, which
/// grows them in place and takes them back at once. mimalloc would make a system call each time one grows a little.
const LARGEST_SMALL_BLOCK: usize = 4 << 10;

/// Spares the rest of the library a thread-local access per allocation while no script runs.
static METERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

/// While this lives, `held` tells what the thread has allocated since, and not freed.
pub struct Meter(());

impl Meter {
    pub fn start(already_held: usize) -> Self {
        METERS.fetch_add(1, Relaxed);
        HELD.set(already_held.cast_signed());
        Self(())
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        METERS.fetch_sub(1, Relaxed);
    }
}

#[inline]
pub fn held() -> usize {
    HELD.get().try_into().unwrap_or(0)
}

#[inline]
fn count(bytes: isize) {
    if METERS.load(Relaxed) != 0 {
        HELD.set(HELD.get().wrapping_add(bytes));
    }
}

fn cost(layout: Layout) -> isize {
    layout.size().cast_signed().wrapping_add(BLOCK_OVERHEAD)
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[inline(always)]
fn is_small(size: usize) -> bool {
    size <= LARGEST_SMALL_BLOCK
}

// SAFETY: a block's size tells which of the two allocators has it, and `count` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(cost(layout));
        unsafe { if is_small(layout.size()) { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(cost(layout));
        unsafe {
            if is_small(layout.size()) { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        unsafe {
            if is_small(layout.size()) != is_small(new_size) {
                let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                    self.dealloc(block, layout);
                }
                return moved;
            }
            count(new_size.wrapping_sub(layout.size()).cast_signed());
            if is_small(new_size) {
                MiMalloc.realloc(block, layout, new_size)
            } else {
                System.realloc(block, layout, new_size)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(cost(layout).wrapping_neg());
        unsafe {
            if is_small(layout.size()) {
                MiMalloc.dealloc(block, layout)
            } else {
                System.dealloc(block, layout)
            }
        }
    }
}
