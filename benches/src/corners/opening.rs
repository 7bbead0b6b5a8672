//! Opening a bus, getting one command done, and closing it.

use anyhow::Result;
use sentinel_bench::{Run, timed};
use sentinel_host::{Bus, Config, Nop, Table};
use sentinel_ops::Ops;

use super::plain::Plain;
use super::{TIMEOUT, record};
use sentinel_hundred::Hundred;

pub fn measure(run: &mut Run, plain: &dyn Plain) -> Result<()> {
    record(run, "plain.open.us".into(), |_| plain.start())?;
    open::<Ops>(run, "corners.open")?;
    open::<Hundred>(run, "corners.table_100.open")
}

fn open<T: Table<State = ()>>(run: &mut Run, row: &str) -> Result<()> {
    let config: Config = run.config.clone();
    let cycle = || {
        let mut bus = Bus::<T>::open_with(config.clone())?;
        bus.submit(Nop)?;
        Ok(bus.shutdown(TIMEOUT)?)
    };
    // The driver compiles the PTX the first time on a machine, and keeps the result.
    run.record(format!("{row}.first.us").leak(), timed(cycle)?.as_secs_f64() * 1e6);
    record(run, format!("{row}.us"), |_| cycle()).map(drop)
}
