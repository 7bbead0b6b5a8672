//! A handler's return value on its way to the host.

use bytemuck::{Pod, Zeroable};

use crate::wire::{Link, PACKET_WORDS, Slot, UNIT_WORDS};

/// The most that a reply may take.
pub const MAX_REPLY_BYTES: usize = 4 * PACKET_WORDS;

/// A place in pinned memory for one reply. Each unit carries a tag, so it needs no fence.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(transparent)]
pub struct ReplyCell(Slot);

impl ReplyCell {
    /// The reply with this tag, once all of it has arrived.
    #[inline(always)]
    pub fn read<R: Pod>(&self, tag: u32) -> Option<R> {
        let mut words = [[0; UNIT_WORDS]; 4];
        for (words, unit) in words.iter_mut().zip(&self.0.units).take(units::<R>()) {
            let [a, b, c, found] = unit.load();
            *words = (found == tag).then_some([a, b, c])?;
        }
        Some(bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&words)[..size_of::<R>()]))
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
        let mut words = [0u32; PACKET_WORDS];
        bytemuck::bytes_of_mut(&mut words)[..size_of::<R>()]
            .copy_from_slice(bytemuck::bytes_of(&reply));
        let words: [[u32; UNIT_WORDS]; 4] = bytemuck::cast(words);
        // Spelled out, since a loop would leave the words in local memory.
        let send = |index: usize, [a, b, c]: [u32; UNIT_WORDS]| {
            if index < units::<R>() {
                cell.0.units[index].store([a, b, c, self.tag]);
            }
        };
        send(0, words[0]);
        send(1, words[1]);
        send(2, words[2]);
        send(3, words[3]);
    }
}
