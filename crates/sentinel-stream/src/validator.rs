use sentinel_host::{Buffer, Bus, Memory, Queue, Result, Table};
use sentinel_kernel::{List, Serves};
use sentinel_pixels::{CheckPattern, Transform};

use crate::pipeline::Key;
use crate::slots::Lease;

/// Checks images against the [test pattern](crate::pattern) on the GPU, without waiting for each.
pub struct Validator<T: Table> {
    /// A queue for each block, with its tally of corrupt images.
    queues: Vec<(Queue<T>, Buffer<u64>)>,
    turn: usize,
    transform: Transform,
    checked: u64,
}

/// What a [`Validator`] found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Validation {
    /// Images that were compared.
    pub checked: u64,
    /// Those with at least one wrong pixel.
    pub corrupt: u64,
}

impl<T: Serves<Key<CheckPattern<'static>>>> Validator<T> {
    /// Leaves the bus at least half of its queues.
    const MAX_QUEUES: usize = sentinel_host::MAX_QUEUES / 2 - 1;

    /// A validator that expects the pattern after `transform`, and uses the bus's blocks in turn.
    pub fn new(bus: &Bus<T>, transform: Transform) -> Result<Self> {
        let blocks = Self::MAX_QUEUES.min(bus.config().blocks as usize);
        let queues = (0..blocks)
            .map(|_| Ok((bus.queue()?, bus.zeroed(Memory::Device, CheckPattern::TALLY_LEN)?)));
        Ok(Self { queues: queues.collect::<Result<_>>()?, turn: 0, transform, checked: 0 })
    }

    /// Starts checking images of one size, each given with the number that its source gave it. The
    /// leases may be dropped at once.
    pub fn check(&mut self, images: &[(u64, &Lease)]) -> Result<()> {
        for images in images.chunks(CheckPattern::MAX_IMAGES) {
            let (sequences, handles): (Vec<_>, Vec<_>) =
                images.iter().map(|&(sequence, slot)| (sequence, slot.read())).unzip();
            self.turn = (self.turn + 1) % self.queues.len();
            self.checked += images.len() as u64;
            let (queue, tally) = &mut self.queues[self.turn];
            queue.submit(CheckPattern {
                images: List::new(&handles),
                sequences: List::new(&sequences),
                pixels: (images[0].1.len_bytes() / 2) as u32,
                transform: self.transform,
                tally: tally.atomics(),
                serial: self.checked,
            })?;
        }
        Ok(())
    }

    /// Waits for the checks so far.
    pub fn finish(&self) -> Result<Validation> {
        let corrupt =
            self.queues.iter().map(|(_, tally)| Ok(tally.to_vec()?[0])).sum::<Result<_>>()?;
        Ok(Validation { checked: self.checked, corrupt })
    }
}
