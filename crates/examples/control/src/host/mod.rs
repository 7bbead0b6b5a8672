//! The control loop on the bus, its reference, and the comparison.

#[cfg(feature = "cuda")]
mod baseline;
mod plant;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use sentinel_example_harness::{Report, Way, spin_until};
use sentinel_host::{Backend, Bus, Config, Residency};
use sentinel_kernel::Out;

use crate::handlers::{Act, Controller};
use crate::model::{Observation, WIDTH};

const PERIOD: Duration = Duration::from_micros(100);
const TIMEOUT: Duration = Duration::from_secs(10);

/// Balance a pole at 10 kHz on the bus, check it against the CPU, and time it beside launches and a graph.
#[derive(Parser)]
pub struct Options {
    /// cuda, cpu or auto
    #[arg(long, default_value = "auto")]
    pub backend: Backend,
    /// Turns of the loop, at 10,000 a second
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..=36_000_000))]
    pub ticks: u32,
}

/// One run of the loop.
struct Episode {
    /// From each observation to its action.
    latencies: Vec<Duration>,
    actions: Vec<f32>,
    end: Observation,
}

/// Runs the loop, a tick every `pace`, with `act` as its controller. A tick that is late holds back the later ones.
fn control(
    ticks: u32,
    pace: Duration,
    mut act: impl FnMut(Observation) -> Result<f32>,
) -> Result<Episode> {
    let (mut latencies, mut actions) =
        (Vec::with_capacity(ticks as usize), Vec::with_capacity(ticks as usize));
    let mut state = plant::START;
    // The first call loads code and data.
    act(state)?;
    for _ in 0..ticks {
        let observed = Instant::now();
        let action = act(state)?;
        latencies.push(observed.elapsed());
        actions.push(action);
        state = plant::advance(state, action, PERIOD.as_secs_f32());
        spin_until(observed + pace);
    }
    Ok(Episode { latencies, actions, end: state })
}

/// Runs the loop in each way that the backend allows. Every action must be the reference's, bit for bit.
pub fn run(&Options { backend, ticks }: &Options) -> Result<Report> {
    let network = plant::train();
    let expected =
        control(ticks, Duration::ZERO, |observation| Ok(plant::evaluate(&network, observation)))?;
    let config =
        Config { backend, lanes: WIDTH as u32, residency: Residency::WARM, ..Config::default() };
    let mut bus = Bus::<Controller>::open_with_state(config, network)?;

    let [before, after] = [plant::START, expected.end].map(|state| state[2].to_degrees());
    let title = format!(
        "From observation to action, on {}. The pole went from {before:.2}° to {after:.2}°.",
        bus.device().name
    );
    let mut report = Report::new(title, Some(PERIOD));
    let mut add = |way, episode: Episode| {
        ensure!(episode.actions == expected.actions, "{way:?} and the reference differ");
        report.add(way, episode.latencies);
        Ok(())
    };
    add(
        Way::Bus,
        control(ticks, PERIOD, |observation| {
            let act = Act { observation: &[observation], action: Out::new(1) };
            Ok(bus.request(act)?.wait(TIMEOUT)?[0])
        })?,
    )?;
    #[cfg(feature = "cuda")]
    if backend == Backend::Cuda {
        let [launches, graph] = baseline::run(&bus, &network, ticks)?;
        add(Way::Launches, launches)?;
        add(Way::Graph, graph)?;
    }
    Ok(report)
}
