//! The same graph without a bus: a kernel for each node.
#![allow(unsafe_code)]

use anyhow::Result;
use sentinel_example_harness::{Ordinary, Way};
use sentinel_host::{Buffer, Bus, Memory};

use super::graph::{Bank, Equaliser};
use super::patch::Patch;
use super::sound::Sound;
use super::{Take, play};
use crate::handlers::Nodes;
use crate::model::{BANDS, FRAMES, Signal};

/// Plays `sound` with a launch for each node, or with one graph of them all.
pub fn run(
    bus: &Bus<Nodes>,
    kernels: &Ordinary,
    way: Way,
    sound: &Sound,
    patch: &Patch,
) -> Result<Take> {
    let stream = &kernels.stream;
    let (filter, mix, set) =
        (kernels.kernel("filter")?, kernels.kernel("mix")?, kernels.kernel("set")?);
    let nodes = Equaliser::new(bus, sound.channels, patch)?;
    let (mut input, output) =
        (bus.zeroed(Memory::Pinned, sound.channels)?, bus.zeroed(Memory::Pinned, sound.channels)?);
    let mut staged = bus.pinned_zeroed::<[f32; BANDS]>(2)?;

    let run_bank = |bank: &Bank, inputs: &Buffer<Signal>, outputs: &Buffer<Signal>| {
        let Bank { filters, histories } = bank;
        let voices = outputs.len() as u32;
        // SAFETY: the lengths are the buffers', and the host leaves them alone until the stream is done.
        unsafe {
            filter.launch(
                1,
                voices,
                [
                    &inputs.address(),
                    &inputs.len(),
                    &filters.address(),
                    &filters.len(),
                    &histories.address(),
                    &outputs.address(),
                ],
            )
        }
    };
    let launch_all = |input: &Buffer<Signal>| {
        let (samples, bands) = ((sound.channels * FRAMES) as u32, &nodes.bands);
        run_bank(&nodes.high_pass, input, &nodes.filtered)?;
        run_bank(&nodes.split, &nodes.filtered, bands)?;
        // SAFETY: as above.
        unsafe {
            mix.launch(
                1,
                samples,
                [&bands.address(), &nodes.gains.address(), &nodes.mixed.address()],
            )
        }?;
        run_bank(&nodes.low_pass, &nodes.mixed, &output)
    };
    let mut change = |place: usize, parameter: u64, value: &[f32]| -> Result<()> {
        staged.as_mut_slice()?[place][..value.len()].copy_from_slice(value);
        let (words, value) = (value.len() as u32, staged.slice(place..).address());
        // SAFETY: as above. Each parameter has its own place.
        unsafe { set.launch(1, words, [&parameter, &value]) }
    };

    let graph = kernels.capture(|| launch_all(&input))?;
    play(sound, patch, sound.period(), |changes, block| {
        input.copy_from(block)?;
        if let Some(gains) = changes.gains {
            change(0, nodes.gains.address(), &gains)?;
        }
        if let Some(low_pass) = changes.low_pass {
            change(1, nodes.low_pass.filters.address(), bytemuck::cast_slice(&[low_pass]))?;
        }
        if way == Way::Launches { launch_all(&input) } else { graph.launch(stream) }?;
        stream.synchronize()?;
        Ok(output.copy_to(block)?)
    })
}
