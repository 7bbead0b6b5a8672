//! Long runs, mainly for a GPU.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use sentinel_host::{Backend, Bus, Config};
use sentinel_suite::Counters;
#[cfg(feature = "cuda")]
use sentinel_suite::Neighbour;
use sentinel_suite::model::Model;

const MIB: f64 = (1 << 20) as f64;
/// Memory is reported this many times.
const REPORTS: u64 = 10;
/// How much either memory may grow after the second report.
const SLACK_MIB: f64 = 16.0;
const LONGEST_FLOOD: u64 = 200_000;

/// Runs many commands through the bus and checks each.
#[derive(Parser)]
struct Arguments {
    mode: Mode,
    /// How many, as in 1e9.
    #[arg(default_value_t = 1e7)]
    commands: f64,
    /// Chooses the model's run.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Use the CPU backend instead of the GPU.
    #[arg(long)]
    cpu: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Random work against the model, beside a thread that frees and synchronizes. Fails if memory grows.
    Model,
    /// Commands that check all 48 of their bytes and their order, in rings from 2 packets up.
    Rings,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let backend = if arguments.cpu { Backend::Cpu } else { Backend::Cuda };
    println!("On {}", backend.describe(0)?.name);
    let config = sentinel_suite::config(backend);
    println!("The ring is in {}", Bus::<sentinel_suite::Tests>::open_with(config.clone())?.ring());
    let (commands, start) = (arguments.commands as u64, Instant::now());
    match arguments.mode {
        Mode::Model => beside_a_neighbour(backend, || model(config, arguments.seed, commands)),
        Mode::Rings => rings(config, commands),
    }?;
    println!("Passed in {:.1?}", start.elapsed());
    Ok(())
}

fn rings(config: Config, commands: u64) -> Result<()> {
    // A small ring takes a round trip for every few commands, so it gets fewer.
    let capacities = [2, 4, 8, 32, 128, 1024, 4096, 1 << 16, 1 << 20];
    let share = |capacity: usize| capacity.min(256) as u64;
    let shares: u64 = capacities.map(share).iter().sum();
    for capacity in capacities {
        let mut config = config.clone();
        config.capacity = capacity;
        let mut bus = Bus::open_with(config)?;
        let (mut counters, start) = (Counters::new(&bus, 1000)?, Instant::now());
        let half = (commands * share(capacity)).div_ceil(2 * shares);
        counters.chain(&mut bus, half)?;
        counters.waves(&mut bus, half)?;
        counters.check()?;
        let (stats, time) = (bus.stats(), start.elapsed());
        ensure!((stats.processed, stats.errors) == (2 * half, 0), "{stats:?}");
        println!(
            "capacity {capacity:>7}: {:>10} commands, {:>5} launches, {time:.1?}",
            stats.processed, stats.launches
        );
    }
    Ok(())
}

fn model(config: Config, seed: u64, commands: u64) -> Result<()> {
    let backend = config.backend;
    let mut model = Model::new(Config { blocks: 3, ..config }, seed, LONGEST_FLOOD)?;
    let (start, mut actions, mut readings) = (Instant::now(), 0, Vec::new());
    println!("seconds     commands   actions  host MiB  device MiB");
    for report in 1..=REPORTS {
        while model.submitted() < commands * report / REPORTS {
            model.act()?;
            actions += 1;
        }
        let [host, device] = [host_mib()?, device_mib(backend)?];
        let (seconds, submitted) = (start.elapsed().as_secs_f64(), model.submitted());
        println!("{seconds:>7.1} {submitted:>12} {actions:>9} {host:>9.1} {device:>11.1}");
        readings.push([host, device]);
    }
    let (early, last) = (readings[1], readings[readings.len() - 1]);
    ensure!((0..2).all(|i| last[i] <= early[i] + SLACK_MIB), "memory grew");
    model.finish()
}

fn host_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|&w| w != "VmRSS:");
    Ok(words.nth(1).context("no VmRSS")?.parse::<f64>()? * 1024.0 / MIB)
}

fn device_mib(backend: Backend) -> Result<f64> {
    let bytes = match backend {
        #[cfg(feature = "cuda")]
        Backend::Cuda => Neighbour::new()?.memory_in_use()?,
        _ => 0,
    };
    Ok(bytes as f64 / MIB)
}

/// Runs `work` while, on a GPU, another thread keeps making the calls that wait for the device.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
fn beside_a_neighbour(backend: Backend, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        #[cfg(feature = "cuda")]
        if backend == Backend::Cuda {
            let (neighbour, mut rounds) = (Neighbour::new()?, 0);
            while !worker.is_finished() {
                neighbour.disturb()?;
                rounds += 1;
                // A call that waits for the device holds up launches, so leave the bus time too.
                thread::sleep(std::time::Duration::from_millis(20));
            }
            println!("The neighbour freed, synchronized and loaded a module {rounds} times");
        }
        worker.join().expect("the work does not panic")
    })
}
