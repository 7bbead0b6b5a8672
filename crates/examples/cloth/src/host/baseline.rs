//! The same frames without a bus. Unlike the bus's one block, these spread over many SMs.
#![allow(unsafe_code)]

use anyhow::Result;
use sentinel_example_harness::Ordinary;
use sentinel_host::{Bus, Memory};

use super::{Film, Options, Particles, STEPS, film};
use crate::handlers::Cloth;
use crate::model::Vector;

const THREADS: u32 = 64;

/// The addresses of the positions now and before, at a step of a frame.
fn positions(cloth: &Particles, step: usize) -> (u64, u64) {
    let addresses = [cloth.now.address(), cloth.before.address()];
    (addresses[step % 2], addresses[1 - step % 2])
}

/// A launch for each step.
pub fn with_launches(
    bus: &Bus<Cloth>,
    kernels: &Ordinary,
    &Options { side, frames, .. }: &Options,
) -> Result<Film> {
    let (step, copy) = (kernels.kernel("step")?, kernels.kernel("copy")?);
    let (len, blocks) = (side * side, (side * side).div_ceil(THREADS));
    film(frames, Particles::new(bus, side)?, |cloth, forces| {
        for (index, &[x, y, z]) in forces.iter().enumerate() {
            let (now, before) = positions(cloth, index);
            // SAFETY: the buffers have `len` elements, and only the stream uses them until it is waited for.
            unsafe { step.launch(blocks, THREADS, [&now, &before, &side, &x, &y, &z]) }?;
        }
        // SAFETY: as above.
        unsafe {
            copy.launch(blocks, THREADS, [&cloth.now.address(), &cloth.picture.address(), &len])
        }?;
        kernels.stream.synchronize()?;
        Ok(cloth.picture.as_slice()?)
    })
}

/// One graph for the whole frame, which needs all its forces before the first step.
pub fn with_a_graph(
    bus: &Bus<Cloth>,
    kernels: &Ordinary,
    &Options { side, frames, .. }: &Options,
) -> Result<Film> {
    let (step, copy) = (kernels.kernel("step_from_memory")?, kernels.kernel("copy")?);
    let (len, blocks) = (side * side, (side * side).div_ceil(THREADS));
    let cloth = Particles::new(bus, side)?;
    let (mut staged, fetched) =
        (bus.pinned_zeroed::<Vector>(STEPS)?, bus.zeroed::<Vector>(Memory::Device, STEPS)?);
    // SAFETY: the lengths are the buffers', and the host leaves them alone during each replay.
    let graph = kernels.capture(|| unsafe {
        copy.launch(1, STEPS as u32, [&staged.address(), &fetched.address(), &(STEPS as u32)])?;
        for index in 0..STEPS {
            let ((now, before), force) =
                (positions(&cloth, index), fetched.slice(index..).address());
            step.launch(blocks, THREADS, [&now, &before, &side, &force])?;
        }
        copy.launch(blocks, THREADS, [&cloth.now.address(), &cloth.picture.address(), &len])
    })?;
    film(frames, cloth, |cloth, forces| {
        staged.copy_from(&forces.map(|[x, y, z]| Vector([x, y, z, 0.0])))?;
        graph.run(&kernels.stream)?;
        Ok(cloth.picture.as_slice()?)
    })
}
