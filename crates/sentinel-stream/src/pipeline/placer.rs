//! Turns a round's accepted packets into commands.

use std::ops::Range;

use sentinel_host::{Bus, Queue, Result, Table};
use sentinel_pixels::{Fragments, Pixels, Span};

use super::Stage;
use super::packet_memory::Round;
use crate::Geometry;
use crate::assembly::Placement;
use crate::input::Payload;
use crate::slots::Lease;

/// Consecutive fragments of one image in consecutive packets: the work of one command.
struct Run {
    slot: usize,
    fragments: Range<usize>,
    first: Payload,
}

pub(super) struct Placer<T: Table> {
    /// One for each block. A slot always uses the same one, so no queue waits for another.
    queues: Vec<Queue<T>>,
    stage: Stage<T>,
    geometry: Geometry,
    /// The input's distance from one packet to the next.
    stride: usize,
    max_fragments: usize,
    /// An image's last fragment, if only that one ends inside a [`Pixels`]. It gets a command of its
    /// own, so that the others take the handler's fast way.
    ragged_end: Option<usize>,
    runs: Vec<Run>,
    /// For each slot, the index of its latest run, if that is still among `runs`.
    latest: Box<[usize]>,
}

impl<T: Table> Placer<T> {
    /// Leaves the bus half of its queues.
    const MAX_QUEUES: usize = sentinel_host::MAX_QUEUES / 2;

    pub fn new(
        bus: &Bus<T>,
        stage: Stage<T>,
        geometry: Geometry,
        slots: usize,
        stride: usize,
    ) -> Result<Self> {
        let blocks = Self::MAX_QUEUES.min(bus.config().blocks as usize);
        let queues = (0..blocks).map(|_| bus.queue()).collect::<Result<_>>()?;
        // With a stride that a `Span` cannot express, each packet gets a command of its own.
        let gap = stride
            .checked_sub(geometry.fragment_bytes())
            .filter(|gap| gap % 2 == 0 && *gap <= Span::MAX_GAP_PIXELS * 2);
        let max_fragments = gap.map_or(1, |_| Span::MAX_PIXELS * 2 / geometry.fragment_bytes());
        let stride = geometry.fragment_bytes() + gap.unwrap_or(0);
        let is_whole = |bytes: usize| bytes.is_multiple_of(size_of::<Pixels>());
        let is_ragged = is_whole(geometry.fragment_bytes()) && !is_whole(geometry.image_bytes());
        let ragged_end = is_ragged.then_some(geometry.fragments_per_image() - 1);
        Ok(Self {
            queues,
            stage,
            geometry,
            stride,
            max_fragments,
            ragged_end,
            runs: Vec::new(),
            latest: vec![0; slots].into(),
        })
    }

    pub fn queues(&self) -> usize {
        self.queues.len()
    }

    #[inline]
    pub fn add(&mut self, Placement { slot, fragment }: Placement, payload: Payload) {
        if let Some(run) = self.runs.get_mut(self.latest[slot])
            && (run.slot, run.fragments.end, run.first.region) == (slot, fragment, payload.region)
            && run.first.address + run.fragments.len() * self.stride == payload.address
            && run.fragments.len() < self.max_fragments
            && self.ragged_end != Some(fragment)
        {
            run.fragments.end += 1;
        } else {
            self.latest[slot] = self.runs.len();
            self.runs.push(Run { slot, fragments: fragment..fragment + 1, first: payload });
        }
    }

    /// Sends what has been added to the GPU.
    pub fn submit(
        &mut self,
        slots: &mut [Option<Lease>],
        round: Round<'_>,
        ends_an_image: bool,
    ) -> Result<()> {
        let (geometry, is_awaited) = (self.geometry, ends_an_image && self.runs.len() == 1);
        for Run { slot, fragments, first } in self.runs.drain(..) {
            let (start, last) =
                (geometry.fragment(fragments.start).start, geometry.fragment(fragments.end - 1));
            let (pixels, queue) = (start / 2..last.end / 2, slot % self.queues.len());
            let slot = slots[slot].as_mut().expect("an accepted packet has a slot");
            let fragments = Fragments {
                packets: round.packets(
                    queue,
                    first,
                    (fragments.len() - 1) * self.stride + last.len(),
                ),
                span: Span {
                    first_pixel: pixels.start as u32,
                    fragment_pixels: (geometry.fragment_bytes() / 2) as u16,
                    gap_pixels: ((self.stride - geometry.fragment_bytes()) / 2) as u16,
                },
                image: slot
                    .slice_mut(pixels.start / Pixels::LEN..pixels.end.div_ceil(Pixels::LEN))
                    .write(),
            };
            (self.stage.0)(&mut self.queues[queue], fragments)?;
            if is_awaited {
                self.queues[queue].expedite();
            }
        }
        Ok(())
    }
}
