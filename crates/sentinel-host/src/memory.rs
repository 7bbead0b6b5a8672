//! The two kinds of memory.

use std::fmt;

/// Where a buffer or a ring lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// In the host's memory, which handlers reach over PCIe and the host in place.
    Pinned,
    /// In the GPU's memory, which the host reaches by copying.
    Device,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pinned => "pinned",
            Self::Device => "device",
        })
    }
}
