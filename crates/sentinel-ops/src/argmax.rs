//! The place of a vector's greatest element.

use sentinel_kernel::{Command, Fault, Grid, Handler, In, Pod, Zeroable};

/// Replies with the greatest element, and of equal ones the first. NaNs are left out.
#[derive(Command)]
pub struct Argmax<'a> {
    /// The vector.
    pub x: In<'a, f32>,
}

/// An element and its place.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "sentinel_kernel::bytemuck")]
#[repr(C)]
pub struct Peak {
    /// The element.
    pub value: f32,
    /// Its index.
    pub index: u32,
}

impl Peak {
    /// The peak of a vector that is empty, or all NaNs.
    pub const NONE: Self = Self { value: f32::NEG_INFINITY, index: u32::MAX };

    /// The greater of the two, or the earlier if they are equal. A NaN in `other` is left out.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        let wins =
            (other.value > self.value) | (other.value == self.value) & (other.index < self.index);
        if wins { other } else { self }
    }
}

impl Handler<Peak> for Argmax<'_> {
    type Scope = Grid;
    const COMBINE: Option<fn(Peak, Peak) -> Peak> = Some(Peak::max);

    fn run(self, lanes: &Grid) -> Result<Peak, Fault> {
        let step = |peak: Peak, index, value| peak.max(Peak { value, index: index as u32 });
        Ok(lanes.fold(self.x.view(lanes), Peak::NONE, step))
    }
}
