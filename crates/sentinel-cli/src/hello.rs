//! `sentinel hello`.

use std::time::Duration;

use anyhow::{Result, ensure};
use sentinel_bench::round_trips;
use sentinel_host::{Backend, Bus, Memory, Nop};
use sentinel_ops::{Ops, VectorAdd};

use crate::backend::BackendArgs;

const TIMEOUT: Duration = Duration::from_secs(10);
const LEN: usize = 4096;

/// Show the bus's latency, and check a vector add through the ring.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    backend: BackendArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut bus = Bus::<Ops>::open_with(args.backend.config()?)?;
    check_vector_add(&mut bus)?;
    println!("vector add: all {LEN} sums are right");
    println!("round trip: {}", latency(&mut bus)?);
    Ok(bus.shutdown(TIMEOUT)?)
}

/// Adds two vectors on the device, and compares the sums with the host's.
pub fn check_vector_add(bus: &mut Bus<Ops>) -> Result<()> {
    let a: Vec<_> = (0..LEN).map(|i| i as f32).collect();
    let b: Vec<_> = a.iter().map(|a| a.sqrt()).collect();
    let (on_device_a, on_device_b) = (bus.upload(&a)?, bus.upload(&b)?);
    let mut sum = bus.zeroed(Memory::Device, LEN)?;
    bus.submit(VectorAdd { a: on_device_a.read(), b: on_device_b.read(), sum: sum.write() })?;
    let expected = a.iter().zip(&b).map(|(a, b)| a + b);
    ensure!(sum.to_vec()?.into_iter().eq(expected), "the vector add gave wrong sums");
    Ok(())
}

/// Times no-ops from submit to completion, and describes the result.
pub fn latency(bus: &mut Bus<Ops>) -> Result<String> {
    let count = match bus.device().backend {
        Backend::Cuda => 10_000,
        Backend::Cpu => 1000,
    };
    let times = round_trips(count, |_| {
        let ticket = bus.submit(Nop)?;
        Ok(bus.wait(ticket, TIMEOUT)?)
    })?;
    Ok(format!(
        "{:.2} µs median, {:.2} µs at the 99th percentile",
        times.micros(0.5),
        times.micros(0.99)
    ))
}
