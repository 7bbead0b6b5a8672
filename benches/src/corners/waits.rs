//! What it costs to wait or `await`, beside spinning, for commands short and long.

use anyhow::{Result, ensure};
use sentinel_bench::Run;
use sentinel_host::{Bus, Memory, Ticket};
use sentinel_ops::{Fill, Ops};

use super::{TIMEOUT, record};

type Wait = fn(&Bus<Ops>, Ticket) -> sentinel_host::Result<()>;

const WAYS: [(&str, Wait); 3] = [
    ("spin", |bus, ticket| {
        while !bus.is_done(ticket)? {}
        Ok(())
    }),
    ("wait", |bus, ticket| bus.wait(ticket, TIMEOUT)),
    ("await", |bus, ticket| pollster::block_on(bus.completion(ticket)?)),
];

pub fn measure(run: &mut Run) -> Result<()> {
    let mut bus = Bus::<Ops>::open_with(run.config.clone())?;
    for (size, len) in [("4b", 1), ("1mib", 256 << 10), ("32mib", 8 << 20)] {
        let mut words = bus.zeroed(Memory::Device, len)?;
        for (way, wait) in WAYS {
            let last = record(run, format!("corners.{way}_for_fill.{size}.us"), |value| {
                let ticket = bus.submit(Fill { to: words.write(), value })?;
                Ok(wait(&bus, ticket)?)
            })?;
            ensure!(
                words.is_idle() && words.slice(len - 1..).to_vec()? == [last],
                "`{way}` returned early"
            );
        }
    }
    Ok(())
}
