//! The host's side.

use std::time::Duration;

use anyhow::{Result, ensure};
use sentinel_host::cust::module::Module;
use sentinel_host::cust::stream::{Stream, StreamFlags};
use sentinel_host::cust::{self, launch};
use sentinel_host::{Bus, Memory, Table};
use sentinel_ops::{Saxpy, Sum};

use crate::Ops;

const BLOCKS: u32 = 16;
const THREADS: u32 = 256;
const LEN: usize = (BLOCKS * THREADS) as usize;
const ROUNDS: usize = 10;

/// Adds 1 to each element on the bus and halves it on a stream, ten times, and gives their mean.
pub fn run() -> Result<f32> {
    let mut bus = Bus::<Ops>::open()?;
    // The bus is on the primary context too. Loading a module while it runs is fine.
    let _context = cust::quick_init()?;
    let module = Module::from_ptx(Ops::PTX, &[])?;
    let halve = module.get_function("halve")?;
    let stream = Stream::new(StreamFlags::NON_BLOCKING, None)?;

    let ones = bus.upload(&[1.0; LEN])?;
    let mut y = bus.zeroed(Memory::Device, LEN)?;
    for _ in 0..ROUNDS {
        bus.submit(Saxpy { a: 1.0, x: ones.read(), y: y.write() })?;
        // The stream waits for the command above, and the next command for the stream.
        bus.lend(&stream, [y.slice_mut(..).into()], |[y]| {
            // SAFETY: the buffer has an element for each thread, and is lent for writing.
            #[allow(unsafe_code)]
            unsafe {
                launch!(halve<<<BLOCKS, THREADS, 0, stream>>>(y))
            }
        })??;
    }
    let sum = bus.call(Sum { x: y.read() })?;
    let mean = sum.wait(Duration::from_secs(10))? / LEN as f32;

    let expected = (0..ROUNDS).fold(0.0, |y, _| (y + 1.0) * 0.5);
    ensure!(mean == expected, "the mean is {mean}, not {expected}");
    Ok(mean)
}
