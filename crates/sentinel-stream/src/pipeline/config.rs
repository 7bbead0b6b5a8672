use std::num::NonZeroU64;
use std::time::Duration;

use sentinel_host::{Backend, Config, Memory};

use crate::assembly::Rules;
use crate::slots::SlotPool;
use crate::{Error, Geometry};

/// The settings of a [`Pipeline`](super::Pipeline). Start from `PipelineConfig::default()`.
#[derive(Clone, Debug)]
pub struct PipelineConfig {
    /// The size of images, fragments and batches.
    pub geometry: Geometry,
    /// Packets may come in any order within this many consecutive images. By default those in
    /// 128 MiB, which is 10 ms at 100 Gbit/s, but at most 8192.
    pub window: Option<usize>,
    /// All slots: the window's, and the spare ones that the caller may hold. By default half as
    /// many again as the window.
    pub slots: Option<usize>,
    /// Where the slots live. Default: device memory.
    pub memory: Memory,
    /// An incomplete image is given up this long after its latest packet. Default 100 ms.
    pub timeout: Duration,
    /// Accept only this epoch, instead of following a source that restarts.
    pub epoch: Option<NonZeroU64>,
}

impl Default for PipelineConfig {
    fn default() -> Self {
        Self {
            geometry: Geometry::STANDARD,
            window: None,
            slots: None,
            memory: Memory::Device,
            timeout: Duration::from_millis(100),
            epoch: None,
        }
    }
}

impl PipelineConfig {
    /// The most memory that the slots may take: 64 GiB, less a little.
    pub const MAX_SLOT_BYTES: usize = 16 * u32::MAX as usize;

    /// The assembler's rules and the number of slots, with defaults filled in and limits checked.
    pub(super) fn resolve(&self) -> Result<(Rules, usize), Error> {
        let image_bytes = self.geometry.image_bytes();
        let usual = ((128 << 20) / image_bytes).min(8192);
        let window = self.window.unwrap_or(
            self.slots.map_or(usual, |slots| usual.min(slots.saturating_mul(2) / 3).max(1)),
        );
        let slots = self.slots.unwrap_or(window.saturating_add(window.div_ceil(2)));
        if window == 0 || slots <= window {
            return Err(Error::Setting(format!(
                "a window of {window} images in {slots} slots: the window must be at least 1, and the slots more than that"
            )));
        }
        if slots > SlotPool::MAX_SLOTS || slots * image_bytes > Self::MAX_SLOT_BYTES {
            return Err(Error::Setting(format!(
                "{slots} slots of {image_bytes} bytes are past the limit of {} slots and 64 GiB",
                SlotPool::MAX_SLOTS
            )));
        }
        if self.timeout.is_zero() {
            return Err(Error::Setting("the timeout must be above zero".into()));
        }
        Ok((Rules { window, timeout: self.timeout, epoch: self.epoch }, slots))
    }
}

/// Settings for a pipeline's bus: on a GPU, as many lanes and SMs as it takes to fill PCIe.
pub fn bus_config(backend: Backend) -> Config {
    let (blocks, lanes) = match backend {
        Backend::Cuda => (4, 512),
        // A lane is a coroutine, and fewer are faster.
        Backend::Cpu => (1, 32),
    };
    // Packets are foreign memory, and a ring in device memory would take a fence for each command.
    Config {
        backend,
        blocks,
        lanes,
        ring: Some(sentinel_host::Memory::Pinned),
        ..Config::default()
    }
}
