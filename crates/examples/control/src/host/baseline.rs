//! The same loop without a bus: one kernel, which writes the action to pinned memory.
#![allow(unsafe_code)]

use anyhow::Result;
use sentinel_example_harness::Ordinary;
use sentinel_host::{Bus, Memory};

use super::{Episode, control};
use crate::handlers::Controller;
use crate::model::{Network, WIDTH};

const THREADS: u32 = WIDTH as u32;

/// With a launch for each tick, and then with a graph's replay.
pub fn run(bus: &Bus<Controller>, network: &Network, ticks: u32) -> Result<[Episode; 2]> {
    let kernels @ Ordinary { stream, .. } = &Ordinary::beside(bus)?;
    let (act, act_from_memory) = (kernels.kernel("act")?, kernels.kernel("act_from_memory")?);
    let (weights, cells) =
        (bus.upload(&[*network])?, bus.zeroed::<f32>(Memory::Device, 2 * WIDTH)?);
    let (mut staged, action) = (bus.pinned_zeroed::<f32>(4)?, bus.pinned_zeroed::<f32>(1)?);
    let (network, cells, reply) = (weights.address(), cells.address(), action.address());
    let wait_for_action = || {
        stream.synchronize()?;
        Ok(action.as_slice()?[0])
    };

    let launches = control(ticks, super::PERIOD, |[a, b, c, d]| {
        // SAFETY: the buffers fit the kernel, and the host leaves them alone until it has ended.
        unsafe { act.launch(1, THREADS, [&network, &cells, &reply, &a, &b, &c, &d]) }?;
        wait_for_action()
    })?;
    let graph = kernels.capture(|| {
        // SAFETY: as above, at each replay.
        unsafe { act_from_memory.launch(1, THREADS, [&network, &cells, &reply, &staged.address()]) }
    })?;
    let replays = control(ticks, super::PERIOD, |observation| {
        staged.copy_from(&observation)?;
        graph.launch(stream)?;
        wait_for_action()
    })?;
    Ok([launches, replays])
}
