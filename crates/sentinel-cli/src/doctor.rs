//! `sentinel doctor`.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sentinel_host::{Backend, Bus, DeviceInfo, Memory};
use sentinel_ops::Ops;

use crate::backend::BackendArgs;
use crate::hello::{check_vector_add, latency};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Check the driver and the GPU, and say what to do about anything that is wrong.
///
/// It fails if there is no working GPU, unless `--backend cpu` is given.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    backend: BackendArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (config, device) = args.backend.without_fallback().choose()?;
    describe(&device);

    let start = Instant::now();
    let mut bus = Bus::<Ops>::open_with(config).context("cannot open a bus")?;
    println!("ok    a bus opens in {:.0?}", start.elapsed());
    if let Some(resources) = bus.resources() {
        println!("ok    its kernel takes {resources}");
    }
    let is_slower = device.backend == Backend::Cuda && bus.ring().memory == Memory::Pinned;
    println!("{:6}the ring is in {}", if is_slower { "note" } else { "ok" }, bus.ring());
    check_vector_add(&mut bus)?;
    println!("ok    a vector add through the ring is right");
    bus.park(TIMEOUT).context("the kernel does not park")?;
    check_vector_add(&mut bus).context("the kernel does not come back after parking")?;
    println!("ok    the kernel parks and comes back");
    println!("ok    round trip: {}", latency(&mut bus)?);
    Ok(bus.shutdown(TIMEOUT)?)
}

fn describe(device: &DeviceInfo) {
    if let Some((major, minor)) = device.driver {
        println!("ok    the driver supports CUDA {major}.{minor}");
    }
    let target = device.compute_capability.map_or(String::new(), |sm| format!("sm_{sm}, "));
    println!(
        "ok    {}: {target}up to {} blocks with {} KiB of scratch memory each",
        device.name,
        device.max_blocks,
        device.max_scratch_bytes >> 10
    );
    if device.watchdog {
        println!("note  a display watchdog ends long kernels, so `Residency::Always` is refused");
    }
    let launches_block = env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1");
    if launches_block && device.backend == Backend::Cuda {
        println!(
            "note  CUDA_LAUNCH_BLOCKING is set, which slows each relaunch: unset it for speed"
        );
    }
}
