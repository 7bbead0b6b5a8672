//! Both machines in virtual time, over a simulated link.

mod bad_peers;
mod link;
mod model;

use std::time::Duration;

use super::{Offer, terms_for};
use crate::Geometry;
use crate::egress::wire::{MemoryKind, Terms, Version};

const TIMEOUT: Duration = Duration::from_secs(5);
const IMAGE_BYTES: usize = Geometry::STANDARD.image_bytes();
/// The length of the stream, which only 1.0 receivers insist on.
const IMAGES: u64 = 100_000;

fn offer() -> Offer {
    let timeout_ms = TIMEOUT.as_millis() as u32;
    let terms = Terms {
        images: IMAGES,
        slots: 64,
        batch: 8,
        timeout_ms,
        ..terms_for(Geometry::STANDARD.shape())
    };
    Offer { terms, memory: MemoryKind::Pinned }
}

fn request(version: Version, slots: usize) -> Terms {
    let images = if version == Version::V1_0 { IMAGES } else { 0 };
    Terms { images, slots: slots as u32, batch: 4, ..terms_for(Geometry::STANDARD.shape()) }
}
