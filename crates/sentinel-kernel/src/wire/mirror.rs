//! Copies of the one command that the host is waiting for, which give the kernel more lines to poll.

use super::packet::{Control, Slot};

/// The mirrors of each queue.
pub const MIRRORS: usize = 2;

/// A copy of a whole, ordinary command. In place of the packet count and the lap, its tags have the
/// low bits of its position.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(transparent)]
pub struct Mirror(pub(crate) Slot);

impl Mirror {
    /// A mirror must be cleared before the ring's head has moved this far past it.
    pub const LIFETIME: u64 = 1 << 13;
    pub(crate) const TAG: u32 = Control::MORE | Control::LAP;

    /// Never 0, as a clear mirror's is.
    #[inline(always)]
    pub(crate) fn tag(position: u64) -> u32 {
        ((position % Self::LIFETIME + Self::LIFETIME) as u32) << Self::TAG.trailing_zeros()
    }

    /// Copies the packet at `position`, the only one that has not completed, unless it is special.
    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    pub fn reflect(&self, ring: &super::packet::Ring, position: u64) {
        for (copy, unit) in self.0.units.iter().zip(&ring.slot(position).units) {
            let [a, b, c, control] = unit.load();
            if !Control(control).has(Control::SPECIAL) {
                copy.store([a, b, c, control & !Self::TAG | Self::tag(position)]);
            }
        }
    }

    /// Makes it stand for no position.
    #[cfg(not(target_arch = "nvptx64"))]
    pub fn clear(&self) {
        self.0.units.iter().for_each(|unit| unit.store([0; 4]));
    }
}
