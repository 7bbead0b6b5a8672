//! Turns a round's accepted packets into commands.

use sentinel_host::{Bus, Queue, Result, Table};
use sentinel_kernel::List;
use sentinel_pixels::{Fragments, MAX_FRAGMENTS, Pixels, Span};

use super::Stage;
use super::packet_memory::Round;
use crate::Geometry;
use crate::assembly::Placement;
use crate::slots::Lease;

pub(super) struct Placer<T: Table> {
    /// One for each block. A slot always uses the same one, so no queue waits for another.
    queues: Vec<Queue<T>>,
    stage: Stage<T>,
    geometry: Geometry,
    /// This round's payloads, by their host address.
    accepted: Vec<(Placement, usize)>,
}

impl<T: Table> Placer<T> {
    /// Leaves the bus half of its queues.
    const MAX_QUEUES: usize = sentinel_host::MAX_QUEUES / 2;

    pub fn new(bus: &Bus<T>, stage: Stage<T>, geometry: Geometry) -> Result<Self> {
        let blocks = Self::MAX_QUEUES.min(bus.config().blocks as usize);
        let queues = (0..blocks).map(|_| bus.queue()).collect::<Result<_>>()?;
        Ok(Self {
            queues,
            stage,
            geometry,
            accepted: Vec::new(),
        })
    }

    pub fn queues(&self) -> usize {
        self.queues.len()
    }

    #[inline]
    pub fn add(&mut self, placement: Placement, address: usize) {
        self.accepted.push((placement, address));
    }

    /// Sends what has been added to the GPU, and returns whether there was anything.
    pub fn submit(&mut self, slots: &mut [Option<Lease>], round: Round<'_>) -> Result<bool> {
        let Self {
            queues,
            stage,
            geometry,
            accepted: spare,
        } = self;
        if spare.is_empty() {
            return Ok(false);
        }
        // Taken, so that no address outlives its round even if the stage panics.
        let mut accepted = std::mem::take(spare);
        accepted.sort_unstable_by_key(|(placement, _)| (placement.slot, placement.fragment));
        let command_of =
            |placement: &Placement| (placement.slot, placement.fragment / MAX_FRAGMENTS);
        let submitted = accepted
            .chunk_by(|a, b| command_of(&a.0) == command_of(&b.0))
            .try_for_each(|parts| {
                let (
                    Placement {
                        slot,
                        fragment: first,
                    },
                    last,
                ) = (parts[0].0, parts[parts.len() - 1].0.fragment);
                let queue = slot % queues.len();
                let mut payloads = [round.nothing(queue); MAX_FRAGMENTS];
                for &(Placement { fragment, .. }, address) in parts {
                    payloads[fragment - first] =
                        round.payload(queue, address, geometry.fragment(fragment).len());
                }
                let pixels = geometry.fragment(first).start / 2..geometry.fragment(last).end / 2;
                let slot = slots[slot].as_mut().expect("an accepted packet has a slot");
                let fragments = Fragments {
                    payloads: List::new(&payloads[..=last - first]),
                    span: Span {
                        first_pixel: pixels.start as u32,
                        fragment_pixels: geometry.fragment_bytes() as u32 / 2,
                    },
                    image: slot
                        .slice_mut(pixels.start / Pixels::LEN..pixels.end.div_ceil(Pixels::LEN))
                        .write(),
                };
                (stage.0)(&mut queues[queue], fragments).map(drop)
            });
        accepted.clear();
        *spare = accepted;
        submitted.map(|()| true)
    }
}
