//! `resident.foreign_sync.*`: how long another thread's calls wait for the bus.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use sentinel_host::cust::context::{Context, CurrentContext};
use sentinel_host::cust::memory::DeviceBuffer;
use sentinel_host::cust::module::Module;

use super::bus::Chain;
use super::ordinary::{EMPTY_KERNEL, Ordinary};
use super::run::{Run, TIMEOUT};
use super::timing::timed;

const ROUNDS: usize = 60;

pub fn measure(run: &mut Run) -> Result<()> {
    // The driver starts its compiler on the first load.
    let Ordinary { context, .. } = &Ordinary::load(run.config.device, EMPTY_KERNEL)?;
    let mut bus = run.open(|_| {})?;
    let mut chain = Chain::new(&bus, 1)?;
    for (row, flooded) in
        [("resident.foreign_sync.idle.max_ms", false), ("resident.foreign_sync.flood.max_ms", true)]
    {
        let mut longest = Duration::ZERO;
        for round in 0..ROUNDS {
            let memory = DeviceBuffer::<u8>::zeroed(4 << 20)?;
            // A varying lead-in lets the call meet the launch at any age.
            chain.send_one_thread(&mut bus, 1 + round * 2500)?;
            bus.finish(TIMEOUT)?;
            longest = longest.max(thread::scope(|scope| {
                let neighbour = scope.spawn(|| wait_for_device(context, round, memory));
                while flooded && !neighbour.is_finished() {
                    chain.send_one_thread(&mut bus, 1000)?;
                }
                neighbour.join().expect("the neighbour does not panic")
            })?);
        }
        run.record(row, longest.as_secs_f64() * 1e3);
    }
    chain.check()
}

/// Times one of the three calls, in turn.
fn wait_for_device(context: &Context, round: usize, memory: DeviceBuffer<u8>) -> Result<Duration> {
    CurrentContext::set_current(context)?;
    // Whatever is not timed is dropped afterwards.
    let (mut module, mut memory) = (None, Some(memory));
    timed(|| {
        match round % 3 {
            0 => CurrentContext::synchronize()?,
            1 => drop(memory.take()),
            _ => {
                module.insert(Module::from_ptx(EMPTY_KERNEL, &[])?).get_function("empty")?;
            }
        }
        Ok(())
    })
}
