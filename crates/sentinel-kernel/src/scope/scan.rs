//! Prefix sums over a team.

use core::ops::Add;

use bytemuck::Pod;

use super::team::{Operation, Team, from_bits, shuffle, to_bits};
use super::width::Together;
use crate::wire::{Kind, WARP};

impl<W: Together> Team<W> {
    /// Combines the values, of at most 8 bytes, of the lanes before this one, and those of all lanes.
    /// The first lane gets `identity` for the former.
    ///
    /// `combine` should be associative, and gets the earlier lanes' value first. The order is fixed,
    /// so floats give the same results each time and on both backends.
    #[track_caller]
    #[inline(always)]
    pub fn scan<T: Pod>(&self, value: T, identity: T, combine: impl Fn(T, T) -> T) -> (T, T) {
        if W::KIND == Kind::Thread {
            return (identity, value);
        }
        let site = self.meet_warp::<T>(Operation::Scan);
        let (index, count) = self.place();
        let lane = index % WARP;
        let back = |distance: u32| lane.wrapping_sub(distance) % WARP;
        let after = |earlier: T, distance: u32, own: T| {
            if lane >= distance { combine(earlier, own) } else { own }
        };
        // As in `reduce`, four values at a time take fewer trips through the shuffle unit.
        let [a, b, c] = shuffle(value, WARP, [back(1), back(2), back(3)]);
        let value = after(c, 3, after(b, 2, after(a, 1, value)));
        let [a, b, c] = shuffle(value, WARP, [back(4), back(8), back(12)]);
        let value = after(c, 12, after(b, 8, after(a, 4, value)));
        let [a] = shuffle(value, WARP, [back(16)]);
        let [previous, total] = shuffle(after(a, 16, value), WARP, [back(1), WARP - 1]);
        if W::KIND == Kind::Warp {
            return (if lane == 0 { identity } else { previous }, total);
        }
        let values = self.meet_block(site, Some(to_bits(total)));
        let (mut before, mut total) = (identity, identity);
        for warp in 0..count / WARP {
            if warp == index / WARP {
                before = total;
            }
            total = combine(total, from_bits(values.of(warp)));
        }
        (if lane == 0 { before } else { combine(before, previous) }, total)
    }

    /// The sum of the values of the lanes before this one, and the sum of all.
    #[track_caller]
    #[inline(always)]
    pub fn prefix_sum<T: Pod + Add<Output = T>>(&self, value: T) -> (T, T) {
        self.scan(value, T::zeroed(), T::add)
    }
}
