//! Runs the example. It needs a GPU.

fn main() -> anyhow::Result<()> {
    let mean = sentinel_example_interleave::host::run()?;
    println!("The bus and the stream took turns, and the mean is {mean}, as on the CPU");
    Ok(())
}
