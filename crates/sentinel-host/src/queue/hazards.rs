//! Decides which grid commands need a barrier across blocks before them.
//!
//! A block runs its parts of commands in order. So a command needs the other blocks only if it may
//! touch what one of them has written, or write what one of them has read, since the last barrier.

use sentinel_kernel::internal::{Access, Extent, Partition};

/// The most ranges that are kept. Past this, a barrier costs each command less than the search.
const CAPACITY: usize = 32;

/// Bytes that commands use, and how.
#[derive(Clone, Copy)]
struct Range {
    start: u64,
    end: u64,
    access: Access,
}

impl Range {
    #[inline(always)]
    fn new(extent: Extent, access: Access) -> Self {
        let bytes = u64::from(extent.len).saturating_mul(access.element_bytes as u64);
        Self { start: extent.address, end: extent.address.saturating_add(bytes), access }
    }

    /// Whether the two are dealt out in the same way, from the same byte on.
    #[inline(always)]
    fn is_like(&self, other: &Self) -> bool {
        let key = |range: &Self| (range.start, range.access.element_bytes, range.access.partition);
        key(self) == key(other)
    }

    /// Whether one block may write a byte that another uses.
    #[inline(always)]
    fn conflicts_with(&self, other: &Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
            && (self.access.writes || other.access.writes)
            && (self.access.partition == Partition::WHOLE || !self.is_like(other))
    }
}

/// What one queue's grid commands have used since their last barrier.
pub struct Hazards {
    ranges: Vec<Range>,
    /// The position at which a command can join those, if any can.
    next: Option<u64>,
    /// Whether one of them combines its blocks' replies, for which a queue has one place.
    combines: bool,
}

impl Hazards {
    pub fn new() -> Self {
        Self { ranges: Vec::with_capacity(CAPACITY), next: None, combines: false }
    }

    /// Records the grid command that is about to fill `positions`, whose handles `track` names.
    /// Returns whether it can start with no barrier.
    ///
    /// After any packet that was not recorded here, such as a raw command, it cannot.
    #[inline(always)]
    pub fn admit(
        &mut self,
        positions: std::ops::Range<u64>,
        combines: bool,
        track: impl Fn(&mut dyn FnMut(Extent, Access)),
    ) -> bool {
        let mut joins = self.next == Some(positions.start) && !(combines && self.combines);
        track(&mut |extent, access| {
            let new = Range::new(extent, access);
            joins = joins && !self.ranges.iter().any(|old| old.conflicts_with(&new));
        });
        if !joins {
            self.ranges.clear();
        }
        self.combines = combines || joins && self.combines;
        self.next = Some(positions.end);
        track(&mut |extent, access| self.record(Range::new(extent, access)));
        joins
    }

    #[inline(always)]
    fn record(&mut self, new: Range) {
        if let Some(old) = self.ranges.iter_mut().find(|old| old.is_like(&new)) {
            old.end = old.end.max(new.end);
            old.access.writes |= new.access.writes;
        } else if self.ranges.len() < CAPACITY {
            self.ranges.push(new);
        } else {
            self.next = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Use = (u64, u32, Access);

    const READ: Access = Access::of::<u32>(false, Partition::WHOLE);
    const READ_OWN: Access = Access::of::<u32>(false, Partition::LANES);
    const WRITE: Access = Access::of::<u32>(true, Partition::LANES);
    const ATOMICS: Access = Access::of::<u32>(true, Partition::WHOLE);

    fn admit(hazards: &mut Hazards, position: u64, combines: bool, uses: &[Use]) -> bool {
        hazards.admit(position..position + 1, combines, |each| {
            for &(address, len, access) in uses {
                each(Extent { address, len, tracker: std::ptr::null() }, access);
            }
        })
    }

    /// Whether each command after the first joins those before it.
    fn joins(commands: &[&[Use]]) -> Vec<bool> {
        let mut hazards = Hazards::new();
        let each = (0..).zip(commands).map(|(at, uses)| admit(&mut hazards, at, false, uses));
        each.collect::<Vec<_>>().split_off(1)
    }

    #[test]
    fn only_a_byte_that_changes_blocks_needs_a_barrier() {
        let rows = |columns| Access::of::<u32>(true, Partition::new(2, [columns, 0, 0, 0]));
        let cases = [
            ((64, 10, WRITE), (64, 99, WRITE), true),
            ((64, 10, WRITE), (64, 10, READ_OWN), true),
            ((64, 10, READ), (68, 10, READ), true),
            ((64, 10, WRITE), (104, 10, READ), true),
            ((64, 10, WRITE), (68, 0, READ), true),
            ((64, 10, rows(5)), (64, 10, rows(5)), true),
            ((64, 10, WRITE), (100, 10, READ), false),
            ((64, 10, WRITE), (64, 10, READ), false),
            ((64, 10, WRITE), (68, 9, WRITE), false),
            ((64, 10, WRITE), (64, 5, Access::of::<u64>(true, Partition::LANES)), false),
            ((64, 10, WRITE), (64, 10, rows(1)), false),
            ((64, 10, rows(2)), (64, 10, rows(5)), false),
            ((64, 10, ATOMICS), (64, 10, ATOMICS), false),
        ];
        for (a, b, expected) in cases {
            assert_eq!(joins(&[&[a], &[b]]), [expected], "{a:?}, then {b:?}");
            assert_eq!(joins(&[&[b], &[a]]), [expected], "{b:?}, then {a:?}");
        }
    }

    #[test]
    fn a_range_counts_until_the_next_barrier() {
        let [x, y] = [64, 640].map(|at| [(at, 10, WRITE)]);
        let [all_of_x, all_of_y] = [64, 640].map(|at| [(at, 10, READ)]);
        assert_eq!(joins(&[&x, &y, &all_of_x, &all_of_y, &y]), [true, false, true, false]);
    }

    #[test]
    fn ranges_that_find_no_room_are_followed_by_a_barrier() {
        let many: Vec<_> = (0..=CAPACITY as u64).map(|i| (64 * i, 1, READ)).collect();
        assert_eq!(joins(&[&many[1..], &[]]), [true]);
        assert_eq!(joins(&[&many, &[], &[]]), [false, true]);
    }

    #[test]
    fn another_packet_or_a_second_combined_reply_needs_a_barrier() {
        let mut hazards = Hazards::new();
        let commands = [(0, false), (2, true), (3, false), (4, true), (5, false)];
        let joins = commands.map(|(at, combines)| admit(&mut hazards, at, combines, &[]));
        assert_eq!(joins, [false, false, true, false, true]);
    }
}
