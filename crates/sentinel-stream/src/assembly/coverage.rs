use std::ops::Range;

use crate::wire::Reject;

/// The bytes of an image that have come, as rising ranges that do not touch.
#[derive(Clone, Debug, Default)]
pub(super) struct Coverage {
    ranges: Vec<Range<u32>>,
    bytes: u32,
}

impl Coverage {
    /// Every second one of 65,536 fragments. It bounds an image's memory, and the time to insert.
    const MAX_RANGES: usize = 1 << 15;

    #[inline]
    pub fn bytes(&self) -> u32 {
        self.bytes
    }

    /// Where the last range ends.
    #[inline]
    pub fn end(&self) -> Option<u32> {
        self.ranges.last().map(|last| last.end)
    }

    pub fn clear(&mut self) {
        self.ranges.clear();
        self.bytes = 0;
    }

    /// Adds bytes unless one of them is here. Returns whether the byte before and the one after are.
    #[inline]
    pub fn insert(&mut self, new: Range<u32>) -> Result<[bool; 2], Reject> {
        if let Some(last) = self.ranges.last_mut().filter(|last| last.end == new.start) {
            last.end = new.end;
            self.bytes += new.end - new.start;
            return Ok([true, false]);
        }
        self.insert_anywhere(new)
    }

    pub fn overlaps(&self, other: &Range<u32>) -> bool {
        self.ranges.get(self.next_after(other.start)).is_some_and(|next| next.start < other.end)
    }

    /// What is not covered of the first `bytes`.
    pub fn holes(&self, bytes: u32) -> impl Iterator<Item = Range<u32>> {
        let starts = [0].into_iter().chain(self.ranges.iter().map(|range| range.end));
        let ends = self.ranges.iter().map(|range| range.start).chain([bytes]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|hole| !hole.is_empty())
    }

    /// The index of the first range that ends after `offset`.
    fn next_after(&self, offset: u32) -> usize {
        self.ranges.partition_point(|range| range.end <= offset)
    }

    fn insert_anywhere(&mut self, new: Range<u32>) -> Result<[bool; 2], Reject> {
        let next = self.next_after(new.start);
        let next_start = self.ranges.get(next).map_or(u32::MAX, |range| range.start);
        if next_start < new.end {
            return Err(Reject::Duplicate);
        }
        let neighbours =
            [next > 0 && self.ranges[next - 1].end == new.start, next_start == new.end];
        match neighbours {
            [true, true] => self.ranges[next - 1].end = self.ranges.remove(next).end,
            [true, false] => self.ranges[next - 1].end = new.end,
            [false, true] => self.ranges[next].start = new.start,
            _ if self.ranges.len() == Self::MAX_RANGES => return Err(Reject::BadField),
            _ => self.ranges.insert(next, new.clone()),
        }
        self.bytes += new.end - new.start;
        Ok(neighbours)
    }
}
