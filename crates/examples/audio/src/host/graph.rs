//! The audio graph on the bus: input, high-pass, bands, mixer, low-pass, output.

use std::time::Duration;

use anyhow::Result;
use bytemuck::Zeroable;
use sentinel_host::{Buffer, Memory, Queue};
use sentinel_kernel::Out;

use super::patch::{Changes, Patch};
use crate::handlers::{HighPass, LowPass, Mix, Nodes, Set, Split};
use crate::model::{BANDS, Biquad, History, Signal};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A filter node's memory.
pub struct Bank {
    pub filters: Buffer<Biquad>,
    pub histories: Buffer<History>,
}

impl Bank {
    fn new(queue: &Queue<Nodes>, channels: usize, filters: &[Biquad]) -> Result<Self> {
        Ok(Self {
            filters: queue.upload(filters)?,
            histories: queue.zeroed(Memory::Device, channels * filters.len())?,
        })
    }
}

/// The memory of every node, and of the signals between them.
pub struct Equaliser {
    pub high_pass: Bank,
    pub filtered: Buffer<Signal>,
    pub split: Bank,
    pub bands: Buffer<Signal>,
    pub gains: Buffer<[f32; BANDS]>,
    pub mixed: Buffer<Signal>,
    pub low_pass: Bank,
}

impl Equaliser {
    pub fn new(queue: &Queue<Nodes>, channels: usize, patch: &Patch) -> Result<Self> {
        Ok(Self {
            high_pass: Bank::new(queue, channels, &[patch.high_pass()])?,
            filtered: queue.zeroed(Memory::Device, channels)?,
            split: Bank::new(queue, channels, &patch.bands())?,
            bands: queue.zeroed(Memory::Device, channels * BANDS)?,
            gains: queue.zeroed(Memory::Device, 1)?,
            mixed: queue.zeroed(Memory::Device, channels)?,
            low_pass: Bank::new(queue, channels, &[Biquad::zeroed()])?,
        })
    }

    /// Processes one block in place. It neither allocates nor locks, so an audio callback can call it.
    pub fn process(
        &mut self,
        queue: &mut Queue<Nodes>,
        changes: Changes,
        block: &mut [Signal],
    ) -> Result<()> {
        if let Some(value) = changes.gains {
            queue.submit(Set { parameter: self.gains.write(), value })?;
        }
        if let Some(value) = changes.low_pass {
            queue.submit(Set { parameter: self.low_pass.filters.write(), value })?;
        }
        queue.submit(HighPass {
            inputs: block,
            filters: self.high_pass.filters.read(),
            histories: self.high_pass.histories.write(),
            outputs: self.filtered.write(),
        })?;
        queue.submit(Split {
            inputs: self.filtered.read(),
            filters: self.split.filters.read(),
            histories: self.split.histories.write(),
            outputs: self.bands.write(),
        })?;
        queue.submit(Mix {
            bands: self.bands.slice(..).cast()?.read(),
            gains: self.gains.read(),
            output: self.mixed.slice_mut(..).cast()?.write(),
        })?;
        let response = queue.request(LowPass {
            inputs: self.mixed.read(),
            filters: self.low_pass.filters.read(),
            histories: self.low_pass.histories.write(),
            outputs: Out::new(block.len()),
        })?;
        block.copy_from_slice(&response.wait(TIMEOUT)?);
        Ok(())
    }
}
