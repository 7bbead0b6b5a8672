//! Making, writing, reading and filling buffers from 4 bytes to 1 GiB.

use anyhow::{Result, ensure};
use sentinel_bench::Run;
use sentinel_host::{Bus, Config, Memory};
use sentinel_ops::{Fill, Ops};

use super::plain::Plain;
use super::{TIMEOUT, record};

/// Each size's name and words. The CPU backend leaves out the last.
const SIZES: [(&str, usize); 5] =
    [("4b", 1), ("16kib", 4 << 10), ("1mib", 256 << 10), ("32mib", 8 << 20), ("1gib", 256 << 20)];

pub fn measure(run: &mut Run, plain: &dyn Plain) -> Result<()> {
    let mut bus = Bus::<Ops>::open_with(run.config.clone())?;
    let sizes = &SIZES[..SIZES.len() - usize::from(!run.on_gpu())];
    for &(size, len) in sizes {
        let mut host: Vec<u32> = (0..len as u32).collect();
        on_the_bus(run, &mut bus, size, &mut host)?;
        bus.park(TIMEOUT)?;
        plainly(run, plain, size, &mut host)?;
    }
    churn(run, &mut bus, plain)?;
    if run.on_gpu() {
        let (blocks, (size, len)) = (bus.device().max_blocks, SIZES[SIZES.len() - 1]);
        drop(bus);
        let mut bus = Bus::open_with(Config { blocks, ..run.config.clone() })?;
        fill(run, &mut bus, format!("corners.fill.{size}.every_sm.us"), len)?;
    }
    Ok(())
}

fn on_the_bus(run: &mut Run, bus: &mut Bus<Ops>, size: &str, host: &mut [u32]) -> Result<()> {
    let (row, len) = (|what| format!("corners.{what}.{size}.us"), host.len());
    record(run, row("allocate"), |_| Ok(bus.zeroed::<u32>(Memory::Device, len).map(drop)?))?;
    record(run, row("allocate_pinned"), |_| Ok(bus.pinned_zeroed::<u32>(len).map(drop)?))?;
    let mut words = bus.zeroed(Memory::Device, len)?;
    record(run, row("upload"), |_| Ok(words.copy_from(host)?))?;
    host.fill(u32::MAX);
    record(run, row("read"), |_| Ok(words.copy_to(host)?))?;
    ensure!(host.iter().copied().eq(0..len as u32), "{size} came back changed");
    drop(words);
    fill(run, bus, row("fill"), len)
}

fn fill(run: &mut Run, bus: &mut Bus<Ops>, row: String, len: usize) -> Result<()> {
    let mut words = bus.zeroed(Memory::Device, len)?;
    let last = record(run, row, |value| {
        bus.submit(Fill { to: words.write(), value })?;
        Ok(bus.finish(TIMEOUT)?)
    })?;
    for index in [0, len / 2, len - 1] {
        ensure!(words.slice(index..=index).to_vec()? == [last], "a fill missed word {index}");
    }
    Ok(())
}

fn plainly(run: &mut Run, plain: &dyn Plain, size: &str, host: &mut [u32]) -> Result<()> {
    let (row, len) = (|what| format!("plain.{what}.{size}.us"), host.len());
    record(run, row("allocate"), |_| plain.zeroed(len).map(drop))?;
    record(run, row("allocate_pinned"), |_| plain.cycle_pinned(len))?;
    let mut words = plain.zeroed(len)?;
    record(run, row("upload"), |_| words.upload(host))?;
    record(run, row("read"), |_| words.read(host))?;
    record(run, row("fill"), |value| words.fill(value)).map(drop)
}

/// Makes 200 buffers of sizes from 4 bytes to 4 MiB, and fills each. Each replaces one of 16 at random.
fn churn(run: &mut Run, bus: &mut Bus<Ops>, plain: &dyn Plain) -> Result<()> {
    let steps = |seed: u32| {
        let mut random = fastrand::Rng::with_seed(seed.into());
        (0..200).map(move |_| (random.usize(..16), (20.0 * random.f64()).exp2() as usize))
    };
    let mut held = [const { None }; 16];
    record(run, "corners.churn_200.us".into(), |value| {
        for (place, len) in steps(value) {
            let words = held[place].insert(bus.zeroed(Memory::Device, len)?);
            bus.submit(Fill { to: words.write(), value })?;
        }
        Ok(bus.finish(TIMEOUT)?)
    })?;
    bus.park(TIMEOUT)?;
    let mut held = [const { None }; 16];
    let plainly = |value| {
        steps(value).try_for_each(|(place, len)| held[place].insert(plain.zeroed(len)?).fill(value))
    };
    record(run, "plain.churn_200.us".into(), plainly).map(drop)
}
