//! The design that the pipeline replaces: a placement launch, a transform launch and an event.

#![allow(unsafe_code)]

use std::time::Instant;

use anyhow::{Result, ensure};
use sentinel_bench::{Ordinary, Samples, spin_until};
use sentinel_host::cust::event::{Event, EventFlags, EventStatus};
use sentinel_host::{Bus, Memory};
use sentinel_stream::{Geometry, PixelOps, Pixels, pattern};

use super::{OFFSET, SCALE, pause};

const IMAGES: u64 = 10_000;
const THREADS: u32 = 256;

/// As in the pipeline's row, an image's other packets have been placed by the time that its last
/// one comes. The launches get the whole GPU, and check no headers.
pub fn image_ready(bus: &Bus<PixelOps>) -> Result<Samples> {
    let geometry = Geometry::STANDARD;
    let (last, pixels) = (geometry.fragment(geometry.fragments_per_image() - 1), geometry.pixels());
    let blocks = |bytes: usize| (bytes / size_of::<Pixels>()) as u32 / THREADS;
    // The bus stays parked, and only lends memory.
    let (mut packets, image) =
        (bus.pinned_zeroed::<u16>(pixels)?, bus.zeroed::<u16>(Memory::Device, pixels)?);
    bus.park(bus.config().timeout)?;
    let kernels @ Ordinary { stream, .. } = &Ordinary::load(bus.config().device, kernels::PTX)?;
    let (place, transform) = (kernels.kernel("place")?, kernels.kernel("transform")?);
    let event = Event::new(EventFlags::DISABLE_TIMING)?;
    let (from, to, skip) = (packets.address(), image.address(), last.start as u64);
    pattern::fill(0, 0, bytemuck::cast_slice_mut(packets.as_mut_slice()?));

    let mut times = Vec::new();
    for number in 0..IMAGES {
        packets.as_mut_slice()?[0] = number as u16;
        // SAFETY: each grid has a thread for each element of its range of the buffers, and has
        // finished before they are touched again.
        unsafe {
            place.launch(blocks(last.start), THREADS, [&from, &to])?;
            spin_until(Instant::now() + pause(number));
            stream.synchronize()?;
            let start = Instant::now();
            place.launch(blocks(last.len()), THREADS, [&(from + skip), &(to + skip)])?;
            transform.launch(blocks(last.end), THREADS, [&to, &SCALE, &OFFSET])?;
            event.record(stream)?;
            while event.query()? == EventStatus::NotReady {}
            times.push(start.elapsed());
        }
    }
    let expected = packets.as_slice()?.iter().map(|&pixel| super::transform().apply(pixel));
    ensure!(expected.eq(image.to_vec()?), "the launches gave a wrong image");
    Ok(times.drain(IMAGES as usize / 10..).collect())
}
