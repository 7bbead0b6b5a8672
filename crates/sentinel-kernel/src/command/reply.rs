//! A handler's return value on its way to the host.

use bytemuck::{Pod, Zeroable};

use super::{Argument, Encoder};
use crate::wire::{Link, PACKET_WORDS, Slot, UNIT_WORDS};

/// The most that a reply may take.
pub const MAX_REPLY_BYTES: usize = 4 * PACKET_WORDS;

/// A place in pinned memory for one reply. Each unit carries a tag, so it needs no fence.
#[derive(Default)]
#[repr(transparent)]
pub struct ReplyCell(Slot);

impl ReplyCell {
    /// The reply with this tag, once all of it has arrived.
    #[inline(always)]
    pub fn read<R: Pod>(&self, tag: u32) -> Option<R> {
        let mut words = [[0; UNIT_WORDS]; 4];
        for (words, unit) in words.iter_mut().zip(&self.0.units).take(units::<R>()) {
            let [a, b, c, found] = unit.acquire();
            *words = (found == tag).then_some([a, b, c])?;
        }
        Some(bytemuck::pod_read_unaligned(
            &bytemuck::bytes_of(&words)[..size_of::<R>()],
        ))
    }
}

const fn units<R>() -> usize {
    size_of::<R>().div_ceil(4 * UNIT_WORDS)
}

/// Where a command's reply goes. Zeroed, it goes nowhere.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct ReplyTo {
    /// The device address of a [`ReplyCell`].
    pub cell: u64,
    /// Differs from the tag of the cell's last reply.
    pub tag: u32,
}

impl ReplyTo {
    /// # Safety
    ///
    /// `self` must have come with the running command.
    #[inline(always)]
    pub(crate) unsafe fn send<R: Pod>(self, reply: R) {
        if self.cell == 0 {
            return;
        }
        // SAFETY: the host keeps the cell for this command until it has completed.
        let cell = unsafe { Link::<ReplyCell>::new(self.cell) }.get();
        let mut words = [[0; UNIT_WORDS]; 4];
        reply.encode(&mut Encoder::new(words.as_flattened_mut()));
        for (&[a, b, c], unit) in words.iter().zip(&cell.0.units).take(units::<R>()) {
            unit.store([a, b, c, self.tag]);
        }
    }
}
