//! The two kinds of memory.

use std::fmt;
use std::str::FromStr;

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
/// Reads what [`Display`](fmt::Display) writes.
impl FromStr for Memory {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found =
            [Self::Pinned, Self::Device].into_iter().find(|memory| memory.to_string() == name);
        found.ok_or_else(|| format!("there is no memory {name:?}: use pinned or device"))
    }
}
