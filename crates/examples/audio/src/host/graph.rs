//! The audio graph on the bus: input, high-pass, bands, mixer, low-pass, output.

use anyhow::Result;
use bytemuck::Zeroable;
use sentinel_host::{Buffer, Memory, Queue};

use super::patch::{Changes, Patch};
use crate::handlers::{Filter, Mix, Nodes, Set};
use crate::model::{BANDS, Biquad, History, Signal};

/// A filter node's memory.
pub struct Bank {
    pub filters: Buffer<Biquad>,
    pub histories: Buffer<History>,
    pub outputs: Buffer<Signal>,
}

impl Bank {
    fn new(
        queue: &Queue<Nodes>,
        channels: usize,
        filters: &[Biquad],
        outputs: Memory,
    ) -> Result<Self> {
        Ok(Self {
            filters: queue.upload(filters)?,
            histories: queue.zeroed(Memory::Device, channels * filters.len())?,
            outputs: queue.zeroed(outputs, channels * filters.len())?,
        })
    }

    fn on<'a>(&'a mut self, inputs: &'a Buffer<Signal>) -> Filter<'a> {
        Filter {
            inputs: inputs.read(),
            filters: self.filters.read(),
            histories: self.histories.write(),
            outputs: self.outputs.write(),
        }
    }
}

/// The memory of every node. Only the two ends are in the host's.
pub struct Equaliser {
    pub input: Buffer<Signal>,
    pub high_pass: Bank,
    pub bands: Bank,
    pub gains: Buffer<[f32; BANDS]>,
    pub mixed: Buffer<Signal>,
    pub low_pass: Bank,
}

impl Equaliser {
    pub fn new(queue: &Queue<Nodes>, channels: usize, patch: &Patch) -> Result<Self> {
        Ok(Self {
            input: queue.zeroed(Memory::Pinned, channels)?,
            high_pass: Bank::new(queue, channels, &[patch.high_pass()], Memory::Device)?,
            bands: Bank::new(queue, channels, &patch.bands(), Memory::Device)?,
            gains: queue.zeroed(Memory::Device, 1)?,
            mixed: queue.zeroed(Memory::Device, channels)?,
            low_pass: Bank::new(queue, channels, &[Biquad::zeroed()], Memory::Pinned)?,
        })
    }

    /// Processes one block in place. It neither allocates nor locks, so an audio callback can call it.
    pub fn process(
        &mut self,
        queue: &mut Queue<Nodes>,
        changes: Changes,
        block: &mut [Signal],
    ) -> Result<()> {
        self.input.copy_from(block)?;
        if let Some(value) = changes.gains {
            queue.submit(Set { parameter: self.gains.write(), value })?;
        }
        if let Some(value) = changes.low_pass {
            queue.submit(Set { parameter: self.low_pass.filters.write(), value })?;
        }
        queue.submit(self.high_pass.on(&self.input))?;
        queue.submit(self.bands.on(&self.high_pass.outputs))?;
        queue.submit(Mix {
            bands: self.bands.outputs.slice(..).cast()?.read(),
            gains: self.gains.read(),
            output: self.mixed.slice_mut(..).cast()?.write(),
        })?;
        queue.submit(self.low_pass.on(&self.mixed))?;
        Ok(self.low_pass.outputs.copy_to(block)?)
    }
}
