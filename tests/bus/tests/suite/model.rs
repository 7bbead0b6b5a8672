//! Seeded random runs against a sequential model. `SENTINEL_SEED` chooses other runs.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fastrand::Rng;
use sentinel_host::{Backend, Config, Residency};
use sentinel_suite::model::Model;
use sentinel_suite::patience;

use crate::rig::{Result, Rig};

cases![one_block, several_blocks, a_kernel_that_keeps_parking];

fn check(rig: &Rig, change: fn(&mut Config, &mut Rng)) -> Result {
    let first = std::env::var("SENTINEL_SEED").map_or(Ok(0), |seed| seed.parse())?;
    let start = Instant::now();
    for seed in first..first + 4u64 {
        let (mut config, mut rng) = (rig.config(), Rng::with_seed(seed));
        config.capacity = [2, 32, 256, 4096][seed as usize % 4];
        config.lanes = [32, 64, 256][rng.usize(..3)];
        change(&mut config, &mut rng);
        let run = || {
            let flood = config.capacity as u64 * 2;
            let mut model = Model::new(config.clone(), seed, flood)?;
            for _ in 0..rig.scale(150, 2000) {
                ensure!(start.elapsed() < patience(), "the bus hardly moves");
                model.act()?;
            }
            model.finish()
        };
        run().with_context(|| format!("seed {seed}, {config:?}"))?;
    }
    Ok(())
}

fn one_block(rig: &Rig) -> Result {
    check(rig, |config, rng| config.trace = rng.usize(..2) * 64)
}

fn several_blocks(rig: &Rig) -> Result {
    check(rig, |config, rng| config.blocks = rng.u32(2..6))
}

fn a_kernel_that_keeps_parking(rig: &Rig) -> Result {
    check(rig, |config, rng| {
        config.blocks = rng.u32(1..4);
        // There a launch takes longer to start than it may last, and so runs a single command.
        if config.backend == Backend::Cpu {
            (config.capacity, config.lanes) = (config.capacity.min(32), 32);
        }
        config.residency = Residency::Bounded {
            idle: Duration::from_micros(rng.u64(..50)),
            limit: Duration::from_micros(rng.u64(100..500)),
        };
    })
}
