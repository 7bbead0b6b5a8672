//! The GPUs that handlers are compiled for.

/// The target that handlers are compiled for.
pub const TARGET: &str = "nvptx64-nvidia-cuda";

/// The folder inside `target` that holds all GPU builds.
pub const CACHE_FOLDER: &str = "sentinel-gpu";

/// Each compute capability with the PTX version it is compiled to. The ring's 16-byte atomic loads
/// need 8.4, and later GPUs need the version that introduced them.
pub(crate) const PTX_VERSIONS: [(u32, u32); 9] =
    [(70, 84), (72, 84), (75, 84), (80, 84), (86, 84), (87, 84), (89, 84), (90, 84), (100, 86)];
