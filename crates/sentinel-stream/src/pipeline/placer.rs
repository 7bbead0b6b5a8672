//! Turns a round's accepted packets into commands.

use std::ops::Range;

use sentinel_host::{Bus, Queue, Result, Table};
use sentinel_pixels::{Fragments, PixelType, Pixels, Span};

use super::Stage;
use super::packet_memory::{Payload, Round};
use crate::assembly::Placement;
use crate::format::{Layout, Piece};
use crate::slots::Lease;

/// Consecutive fragments of one image in evenly spaced packets: the work of one command.
struct Run {
    slot: usize,
    bytes: Range<u32>,
    first: Payload,
    /// The address of the last payload.
    last: usize,
    /// The length of each payload but the last, or 0 once one has been shorter.
    open_fragment: u32,
    fragment: u32,
    /// From one payload to the next, or 0 while there is only one.
    step: usize,
    neighbours: [bool; 2],
}

impl Run {
    #[inline(always)]
    fn may_step(&self, step: usize) -> bool {
        self.step == step
            || self.step == 0 && step.wrapping_sub(self.fragment as usize) <= Span::MAX_GAP
    }
}

pub(super) struct Placer<T: Table> {
    /// One for each block. A slot always uses the same one, so no queue waits for another.
    queues: Vec<Queue<T>>,
    stage: Stage<T>,
    layout: Layout,
    output: PixelType,
    runs: Vec<Run>,
    /// For each slot, the indices of its latest two runs, if those are still among `runs`. A source
    /// with two ports has both growing at once.
    latest: Box<[[usize; 2]]>,
    /// The addresses of the latest two payloads, the last first.
    previous: [usize; 2],
    /// Slots, and bytes of their finished images that never came.
    holes: Vec<(usize, Range<u32>)>,
}

impl<T: Table> Placer<T> {
    /// The queues that a pipeline uses, which leave the bus half of its own.
    pub fn queue_count(bus: &Bus<T>) -> usize {
        (sentinel_host::MAX_QUEUES / 2).min(bus.config().blocks as usize)
    }

    pub fn new(
        bus: &Bus<T>,
        stage: Stage<T>,
        layout: Layout,
        output: PixelType,
        slots: usize,
    ) -> Result<Self> {
        Ok(Self {
            queues: (0..Self::queue_count(bus)).map(|_| bus.queue()).collect::<Result<_>>()?,
            stage,
            layout,
            output,
            runs: Vec::new(),
            latest: vec![[usize::MAX; 2]; slots].into(),
            previous: [0; 2],
            holes: Vec::new(),
        })
    }

    /// Adds a payload of a region whose packets usually lie `stride` apart. Returns its run's index.
    #[inline(always)]
    pub fn add(
        &mut self,
        placement: Placement,
        piece: &Piece,
        payload: Payload,
        stride: usize,
    ) -> Option<usize> {
        let Placement { slot, neighbours, replaces } = placement;
        let previous = self.previous;
        self.previous = [payload.address, previous[0]];
        if piece.len == 0 {
            return None;
        }
        // Only the latest run may grow if the order of the commands matters.
        let growing = if replaces || self.layout.encoding.bits() == 12 { 1 } else { 2 };
        for &index in &self.latest[slot][..growing] {
            let Some(run) = self.runs.get_mut(index) else { continue };
            let step = payload.address.wrapping_sub(run.last);
            // A command's handle covers what lies between its payloads, so that must be lent too.
            let is_spaced = step == stride
                || step == 2 * stride && previous == [payload.address - stride, run.last];
            if (run.slot, run.bytes.end, run.first.region) == (slot, piece.offset, payload.region)
                && is_spaced
                && run.may_step(step)
                && piece.len <= run.open_fragment
                && run.bytes.len() + piece.len as usize <= Span::MAX_BYTES
            {
                run.open_fragment = if piece.len == run.fragment { piece.len } else { 0 };
                (run.last, run.step, run.neighbours[1]) = (payload.address, step, neighbours[1]);
                run.bytes.end += piece.len;
                return Some(index);
            }
        }
        self.latest[slot] = [self.runs.len(), self.latest[slot][0]];
        self.runs.push(Run {
            slot,
            bytes: piece.offset..piece.offset + piece.len,
            first: payload,
            last: payload.address,
            open_fragment: piece.len,
            fragment: piece.len,
            step: 0,
            neighbours,
        });
        Some(self.runs.len() - 1)
    }

    /// How many more payloads like its last a run can take, each `stride` after the one before.
    #[inline]
    pub fn room(&self, run: usize, stride: usize) -> usize {
        let run = &self.runs[run];
        let room = (Span::MAX_BYTES - run.bytes.len()).checked_div(run.open_fragment as usize);
        room.filter(|_| run.may_step(stride)).unwrap_or(0)
    }

    /// Adds `count` such payloads.
    #[inline]
    pub fn extend(&mut self, run: usize, count: u32, stride: usize) {
        if count > 0 {
            let run = &mut self.runs[run];
            run.bytes.end += count * run.fragment;
            run.last += count as usize * stride;
            (run.step, run.neighbours[1]) = (stride, false);
            self.previous = [run.last, run.last - stride];
        }
    }

    /// Has these pixels of a slot filled, after its payloads have been placed.
    pub fn fill(&mut self, slot: usize, pixels: &Range<u32>) {
        let bytes = self.output.bytes() as u32;
        self.holes.push((slot, pixels.start * bytes..pixels.end * bytes));
    }

    pub fn has_work(&self) -> bool {
        !self.runs.is_empty() || !self.holes.is_empty()
    }

    /// Sends what has been added to the GPU.
    pub fn submit(
        &mut self,
        slots: &mut [Option<Lease>],
        round: Round<'_>,
        ends_an_image: bool,
    ) -> Result<()> {
        let (is_awaited, queues) = (ends_an_image && self.runs.len() == 1, self.queues.len());
        let mut submit = |slot: usize, packets, span, bytes: Range<u32>| -> Result<()> {
            const ELEMENT: usize = size_of::<Pixels>();
            let elements = bytes.start as usize / ELEMENT..(bytes.end as usize).div_ceil(ELEMENT);
            let lease = slots[slot].as_mut().expect("an image keeps its slot until its outcome");
            let (queue, image) =
                (&mut self.queues[slot % queues], lease.slice_mut(elements).write());
            (self.stage.submit)(queue, Fragments { packets, span, image })?;
            if is_awaited {
                queue.expedite();
            }
            Ok(())
        };
        for Run { slot, bytes, first, last, fragment, step, neighbours, .. } in self.runs.drain(..)
        {
            let len = last - first.address + (bytes.len() - 1) % fragment as usize + 1;
            let (packets, skip) = round.packets(slot % queues, first, len);
            let (pixels, size) = (self.layout.pixels_in(bytes.clone()), self.output.bytes() as u32);
            let mut span =
                Span::new(self.layout.encoding, bytes, skip).beside(neighbours[0], neighbours[1]);
            if step > 0 {
                span = span.cut(fragment as u16, (step - fragment as usize) as u16);
            }
            submit(slot, packets, span, pixels.start * size..pixels.end * size)?;
        }
        for (slot, bytes) in self.holes.drain(..) {
            submit(slot, round.fill_value()?, Span::fill(bytes.clone()), bytes)?;
        }
        Ok(())
    }
}
