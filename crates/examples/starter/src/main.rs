//! Runs the library's handler: on the GPU if there is one, else on the CPU backend.

use sentinel_host::{Backend, Bus, Config, Result};
use starter::{Clamp, Handlers};

fn main() -> Result<()> {
    let backend = Backend::detect();
    let mut bus = Bus::<Handlers>::open_with(Config { backend, ..Config::default() })?;

    let mut values = bus.pinned(&[-2.0, 0.25, 0.5, 3.0])?;
    bus.submit(Clamp { low: 0.0, high: 1.0, values: values.write() })?;

    // Reading a buffer waits for the commands that write it.
    println!("{backend:?}: {:?}", values.as_slice()?);
    Ok(())
}
