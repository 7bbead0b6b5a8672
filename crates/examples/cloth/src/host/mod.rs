//! The simulation on the bus, its reference, and the comparison.

#[cfg(feature = "cuda")]
mod baseline;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use sentinel_example_harness::{Report, Way};
use sentinel_host::{Backend, Buffer, Bus, Config, MAX_LANES, Pinned};

use crate::handlers::{Cloth, Show, Step};
use crate::model::{SPACING, STEP_SECONDS, Vector, advance};

/// Steps in each of the 60 frames of a second. It is even, so a frame leaves each buffer its role.
const STEPS: usize = 64;

/// Simulate a cloth on the bus, check it against the CPU, and time it beside launches and a graph.
#[derive(Parser)]
pub struct Options {
    /// cuda, cpu or auto
    #[arg(long, default_value = "auto")]
    pub backend: Backend,
    /// Particles along each edge
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(2..=64))]
    pub side: u32,
    /// Frames to simulate, at 60 a second
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub frames: u32,
}

/// The acceleration of each of a frame's steps.
type Forces = [[f32; 3]; STEPS];

/// Gravity and a gusty wind.
fn forces(frame: u32) -> Forces {
    std::array::from_fn(|step| {
        let time = (frame as usize * STEPS + step) as f32 * STEP_SECONDS;
        let gust = (1.3 * time).sin() + 0.4 * (7.0 * time).sin();
        [1.5 * gust, -9.81, 4.0 + 3.0 * gust]
    })
}

/// The cloth at rest, hanging straight down from y = 0.
fn hanging(side: u32) -> Vec<Vector> {
    let at = |index| {
        Vector([(index % side) as f32 * SPACING, (index / side) as f32 * -SPACING, 0.0, 0.0])
    };
    (0..side * side).map(at).collect()
}

/// The cloth's memory.
struct Particles {
    side: u32,
    now: Buffer<Vector>,
    before: Buffer<Vector>,
    picture: Buffer<Vector, Pinned>,
}

impl Particles {
    fn new(bus: &Bus<Cloth>, side: u32) -> Result<Self> {
        let start = hanging(side);
        Ok(Self {
            side,
            now: bus.upload(&start)?,
            before: bus.upload(&start)?,
            picture: bus.pinned(&start)?,
        })
    }
}

/// The times of a run's frames, and a digest of all their pictures.
type Film = (Vec<Duration>, u64);

/// Times `frame`, which takes the frame's steps and then gives the positions.
fn film<S>(
    frames: u32,
    mut state: S,
    mut frame: impl for<'s> FnMut(&'s mut S, &Forces) -> Result<&'s [Vector]>,
) -> Result<Film> {
    use std::hash::Hasher;
    let (mut times, mut digest) = (Vec::new(), std::hash::DefaultHasher::new());
    for forces in (0..frames).map(forces) {
        let start = Instant::now();
        let picture = frame(&mut state, &forces)?;
        times.push(start.elapsed());
        digest.write(bytemuck::cast_slice(picture));
    }
    Ok((times, digest.finish()))
}

fn on_the_bus(bus: &mut Bus<Cloth>, options: &Options) -> Result<Film> {
    film(options.frames, Particles::new(bus, options.side)?, |cloth, forces| {
        for &acceleration in forces {
            bus.submit(Step {
                now: cloth.now.read(),
                before: cloth.before.write(),
                side: cloth.side,
                acceleration,
            })?;
            std::mem::swap(&mut cloth.now, &mut cloth.before);
        }
        bus.submit(Show { now: cloth.now.read(), picture: cloth.picture.write() })?;
        Ok(cloth.picture.as_slice()?)
    })
}

fn take_steps(side: u32, [now, before]: &mut [Vec<Vector>; 2], forces: &Forces) {
    for &acceleration in forces {
        for (index, before) in before.iter_mut().enumerate() {
            *before = advance(now, side, index, *before, acceleration);
        }
        std::mem::swap(now, before);
    }
}

fn reference(&Options { side, frames, .. }: &Options) -> Result<Film> {
    film(frames, [hanging(side), hanging(side)], |cloth, forces| {
        take_steps(side, cloth, forces);
        ensure!(
            cloth[0].iter().flat_map(|point| point.0).all(f32::is_finite),
            "the cloth has torn: try a smaller one"
        );
        Ok(&cloth[0])
    })
}

/// Runs the simulation in each way that the backend allows. Every frame must match the reference's, bit for bit.
pub fn run(options: &Options) -> Result<Report> {
    let Options { backend, side, .. } = *options;
    // As few turns as possible, shared out evenly.
    let particles = side * side;
    let lanes = particles.div_ceil(particles.div_ceil(MAX_LANES)).next_multiple_of(32);
    let mut bus = Bus::<Cloth>::open_with(Config { backend, lanes, ..Config::default() })?;
    let title =
        format!("A frame of {STEPS} steps of {side} × {side} particles, on {}", bus.device().name);
    let mut report = Report::new(title, None);

    let (_, expected) = reference(options)?;
    let mut add = |way, (times, digest): Film| {
        ensure!(digest == expected, "{way:?} and the reference differ");
        report.add(way, times);
        Ok(())
    };
    add(Way::Bus, on_the_bus(&mut bus, options)?)?;
    #[cfg(feature = "cuda")]
    if backend == Backend::Cuda {
        for (way, kernels) in sentinel_example_harness::other_ways(&bus)? {
            let film =
                if way == Way::Launches { baseline::with_launches } else { baseline::with_a_graph };
            add(way, film(&bus, &kernels, options)?)?;
        }
    }
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cloth_blows_out_and_holds_together() {
        let mut cloth = [hanging(8), hanging(8)];
        (0..120).for_each(|frame| take_steps(8, &mut cloth, &forces(frame)));
        assert_eq!(cloth[0][..8], hanging(8)[..8]);
        let (Vector(top), Vector(bottom)) = (cloth[0][3], cloth[0][59]);
        let length = (0..3).map(|axis| (top[axis] - bottom[axis]).powi(2)).sum::<f32>().sqrt();
        assert!((length / (7.0 * SPACING) - 1.0).abs() < 0.02, "{length}");
        assert!(bottom[1] < -4.0 * SPACING && bottom[2] > SPACING, "{bottom:?}");
    }
}
