//! Where a queue's results arrive.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sentinel_kernel::wire::{DATA_ALIGN, SUCCEEDED, Slot, TAGGED, UNIT_WORDS, Unit};

use crate::heap::Permanent;

const UNIT_BYTES: usize = 4 * UNIT_WORDS;

/// The form of one result.
#[derive(Clone, Copy, Default)]
pub struct ResultShape {
    pub bytes: usize,
    /// Whether it comes as tagged units. If not, the lanes write it in place.
    pub is_tagged: bool,
}

impl ResultShape {
    #[inline(always)]
    pub fn lines(self) -> usize {
        let on_the_wire =
            if self.is_tagged { self.units() * size_of::<Unit>() } else { self.bytes };
        on_the_wire.div_ceil(DATA_ALIGN)
    }

    #[inline(always)]
    fn units(self) -> usize {
        self.bytes.div_ceil(UNIT_BYTES)
    }
}

/// A queue's arena for results. A [`Response`](crate::Response) holds its lines, however far the ring moves.
pub struct ResultLines {
    lines: Permanent<[Slot]>,
    held: Box<[AtomicBool]>,
}

impl ResultLines {
    pub fn new(lines: Permanent<[Slot]>) -> Self {
        Self { held: lines.iter().map(|_| false.into()).collect(), lines }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    #[inline(always)]
    pub fn is_held(&self, line: usize) -> bool {
        self.held[line].load(Acquire)
    }

    #[inline(always)]
    pub fn hold(&self, lines: Range<usize>) {
        self.held[lines].iter().for_each(|held| held.store(true, Relaxed));
    }

    #[inline(always)]
    pub fn release(&self, lines: Range<usize>) {
        self.held[lines].iter().for_each(|held| held.store(false, Release));
    }

    #[inline(always)]
    pub fn start(&self, first: usize) -> *mut u8 {
        self.lines[first..].as_ptr().cast_mut().cast()
    }

    /// Zeroes the lines of a result, and gives its address as the kernel wants it.
    ///
    /// # Safety
    ///
    /// No response may hold them, and no command be writing them.
    #[inline(always)]
    pub unsafe fn clear(&self, first: usize, shape: ResultShape) -> u64 {
        let lines = &self.lines[first..][..shape.lines()];
        // SAFETY: they are made of cells, and the caller has them to itself.
        unsafe { ptr::write_bytes(lines.as_ptr().cast_mut(), 0, lines.len()) };
        self.start(first) as u64 | if shape.is_tagged { TAGGED } else { 0 }
    }

    /// Whether all of a tagged result has arrived, with the news that its command has succeeded.
    #[inline(always)]
    pub fn has_succeeded(&self, first: usize, shape: ResultShape) -> bool {
        let units = self.lines[first..].iter().flat_map(|line| &line.units);
        units.take(shape.units()).all(|unit| unit.load()[UNIT_WORDS] == SUCCEEDED)
    }

    /// Closes up a tagged result over its tags.
    ///
    /// # Safety
    ///
    /// It must have arrived, and the caller must hold its lines.
    #[inline(always)]
    pub unsafe fn untag(&self, first: usize, shape: ResultShape) {
        let start = self.start(first);
        for index in 1..shape.units() {
            // SAFETY: both lie within the result's lines, which nothing else uses.
            unsafe {
                let words = start.add(index * size_of::<Unit>()).cast::<[u32; UNIT_WORDS]>().read();
                start.add(index * UNIT_BYTES).cast::<[u32; UNIT_WORDS]>().write(words);
            }
        }
    }
}
