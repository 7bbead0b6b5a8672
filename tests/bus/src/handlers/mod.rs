//! The handlers under test. Most exist at each scope.

/// Declares a command that is generic over its scope's width, and its constructor.
macro_rules! command {
    ($(#[$doc:meta])* $name:ident($($field:ident: $type:ty),*)) => {
        $(#[$doc])*
        #[derive(sentinel_kernel::Command)]
        pub struct $name<'a, W> {
            $($field: $type,)*
            width: core::marker::PhantomData<W>,
        }

        impl<'a, W> $name<'a, W> {
            /// The command with these fields.
            #[inline(always)]
            pub fn new($($field: $type),*) -> Self {
                Self { $($field,)* width: core::marker::PhantomData }
            }
        }
    };
}

mod across;
mod arguments;
mod data;
mod hold;
mod loops;
mod mistakes;
mod work;

pub use sentinel_kernel::width::{Block, Grid, Thread, Warp};
use sentinel_kernel::width::{Together, Width};
use sentinel_kernel::{Lanes, NoState, Team, table};

pub use across::*;
pub use arguments::*;
pub use data::*;
pub use hold::*;
pub use loops::*;
pub use mistakes::*;
pub use work::*;

/// The scope of a width.
pub type On<W> = Lanes<W, NoState>;

/// Lets one handler use barriers at every width.
pub trait Teamed: Width + Sized {
    /// The width at which lanes can wait for each other.
    type Team: Together;

    /// The lanes that this one can wait for.
    fn team(lanes: &On<Self>) -> &Team<Self::Team>;
}

macro_rules! own_team {
    ($($width:ident),*) => {$(
        impl Teamed for $width {
            type Team = Self;

            fn team(lanes: &On<Self>) -> &Team<Self> {
                lanes
            }
        }
    )*};
}

own_team!(Thread, Warp, Block);

impl Teamed for Grid {
    type Team = Block;

    fn team(lanes: &On<Self>) -> &Team<Block> {
        lanes.block()
    }
}

macro_rules! table_at_each_width {
    ($($wide:ident),*; $($other:tt)*) => {
        table!(
            /// Every handler in this crate.
            pub Tests { $($wide<Thread>, $wide<Warp>, $wide<Block>, $wide<Grid>,)* $($other)* }
        );
    };
}

table_at_each_width!(
    Step, Blend, Digest, Survey, Rotate, Branch, Spell, Misbehave, Link, Hold, Reflect;
    Shadow, StepPairs, Tally, HoldLane,
    Histogram, Count, Join, Checked, Gather, Assorted, Echo<u8>, Echo<u64>, Echo<[u32; 12]>, Echo<[u32; 4]> = 0x800
);
