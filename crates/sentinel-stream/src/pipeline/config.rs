use std::net::IpAddr;
use std::num::NonZeroU64;
use std::time::Duration;

use sentinel_host::{Backend, Config, Memory};

use crate::assembly::{Choice, Rules};
use crate::slots::SlotPool;
use crate::{Error, Geometry, PixelType};

/// The settings of a [`Pipeline`](super::Pipeline). Start from `PipelineConfig::default()`.
#[derive(Clone, Debug)]
pub struct PipelineConfig {
    /// The size of DQRI images, fragments and batches. A [`Survey`](super::Survey) takes its format
    /// in place of this.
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
    /// Follow only a sender with one of these addresses. By default, the first that sends.
    pub from: Vec<IpAddr>,
    /// Follow only a stream to one of these addresses.
    pub to: Vec<IpAddr>,
    /// What becomes of an image that lacks pixels. Default: it is dropped.
    pub incomplete: Incomplete,
    /// End after this many images from the first, lost ones included. If the stream ends before
    /// that, the rest count as missing.
    pub images: Option<u64>,
}

/// What becomes of an image that lacks pixels when it is given up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incomplete {
    /// It is lost, and counted.
    Drop,
    /// It is delivered, with its holes listed in [`Facts::missing`](crate::Facts::missing).
    Keep {
        /// What the holes hold, after the stage. By default NaN, or an integer type's highest value.
        fill: Option<f64>,
    },
}

impl Incomplete {
    /// Sixteen bytes of the pixels that fill holes.
    pub(super) fn fill_bytes(self, pixel: PixelType) -> Result<[u8; 16], Error> {
        let highest = u32::MAX >> (32 - 8 * pixel.bytes());
        let bits = match (self, pixel) {
            (Self::Keep { fill: Some(value) }, PixelType::F32) => (value as f32).to_bits(),
            (_, PixelType::F32) => f32::NAN.to_bits(),
            (Self::Keep { fill: Some(value) }, _)
                if f64::from(highest.min(value as u32)) != value =>
            {
                return Err(Error::Setting(format!(
                    "a pixel of {pixel} cannot hold the fill value {value}"
                )));
            }
            (Self::Keep { fill: Some(value) }, _) => value as u32,
            _ => highest,
        };
        Ok(std::array::from_fn(|index| bits.to_le_bytes()[index % pixel.bytes()]))
    }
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
            from: Vec::new(),
            to: Vec::new(),
            incomplete: Incomplete::Drop,
            images: None,
        }
    }
}

impl PipelineConfig {
    /// The most memory that the slots may take: 64 GiB, less a little.
    pub const MAX_SLOT_BYTES: usize = 16 * u32::MAX as usize;

    /// Enough for the slots by default, if an image has up to 16 MiB.
    pub(super) const USUAL_SLOT_BYTES: usize = 200 << 20;

    pub(super) fn choice(&self) -> Choice {
        Choice {
            from: self.from.clone(),
            to: self.to.clone(),
            epoch: self.epoch.map(NonZeroU64::get),
        }
    }

    /// Checks what does not depend on the images.
    pub(super) fn check(&self) -> Result<(), Error> {
        if self.timeout.is_zero() {
            return Err(Error::Setting("the timeout must be above zero".into()));
        }
        if self.images == Some(0) {
            return Err(Error::Setting("a run has at least one image".into()));
        }
        Ok(())
    }

    /// The assembler's rules and the number of slots, with defaults filled in and limits checked.
    pub(super) fn resolve(
        &self,
        image_bytes: usize,
        cells: usize,
    ) -> Result<(Rules, usize), Error> {
        let usual = ((128 << 20) / image_bytes).clamp(1, 8192);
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
        let (keeps_incomplete, choice) = (self.incomplete != Incomplete::Drop, self.choice());
        let Self { timeout, images, .. } = *self;
        Ok((Rules { window, timeout, cells, keeps_incomplete, images, choice }, slots))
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

/// The same for [`Stage::correct`](super::Stage::correct), which also waits for its maps.
pub fn correcting_bus_config(backend: Backend) -> Config {
    let usual = bus_config(backend);
    Config { blocks: if backend == Backend::Cuda { 12 } else { usual.blocks }, ..usual }
}
