//! A run of benchmarks, and the groups of rows that it is made of.

use std::time::Duration;

use anyhow::Result;
use sentinel_host::{Backend, Bus, Config};

use crate::handlers::Timed;

/// No benchmark's wait comes near this.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// A run of benchmarks on one device, and the rows so far.
pub struct Run {
    /// The default settings, on the device that is measured.
    pub config: Config,
    /// Each row's name and figure, in the order measured.
    pub rows: Vec<(&'static str, f64)>,
}

/// Rows that are measured together.
#[derive(Clone, Copy)]
pub struct Group {
    /// What `--only` calls it.
    pub name: &'static str,
    /// Adds its rows to a run.
    pub measure: fn(&mut Run) -> Result<()>,
}

impl Run {
    /// Adds a row.
    pub fn record(&mut self, row: &'static str, figure: f64) {
        self.rows.push((row, figure));
    }

    /// Whether the run is on a GPU.
    pub fn on_gpu(&self) -> bool {
        self.config.backend == Backend::Cuda
    }

    /// `count` on a GPU, and a hundredth of it on the CPU backend, where every row is far slower.
    pub fn scaled(&self, count: usize) -> usize {
        if self.on_gpu() { count } else { count.div_ceil(100) }
    }

    pub(crate) fn open(&self, adjust: impl FnOnce(&mut Config)) -> Result<Bus<Timed>> {
        let mut config = self.config.clone();
        adjust(&mut config);
        Ok(Bus::open_with(config)?)
    }
}
