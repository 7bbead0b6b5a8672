//! The groups of rows, and what they share.

#[cfg(feature = "cuda")]
mod baseline;
mod bus;
mod data;
#[cfg(feature = "cuda")]
mod floor;
#[cfg(feature = "cuda")]
mod graph;
#[cfg(feature = "cuda")]
mod kernel;
#[cfg(feature = "cuda")]
mod neighbour;
mod options;
#[cfg(feature = "cuda")]
mod ordinary;
mod resident;
mod run;
mod table;
mod timing;
mod wide;

pub use bus::Writer;
#[cfg(feature = "cuda")]
pub use graph::Graph;
#[cfg(feature = "cuda")]
pub use kernel::{Kernel, Number};
pub use options::{Options, names};
#[cfg(feature = "cuda")]
pub use ordinary::{EMPTY_KERNEL, Ordinary};
pub use run::{Group, Run, TIMEOUT};
pub use timing::{Samples, median_ns, random_pause, round_trips, spin_until, timed};

/// The bus's groups.
pub const GROUPS: &[Group] = &[
    #[cfg(feature = "cuda")]
    Group { name: "baseline", measure: baseline::measure },
    Group { name: "bus", measure: bus::measure },
    Group { name: "data", measure: data::measure },
    Group { name: "resident", measure: resident::measure },
    Group { name: "wide", measure: wide::measure },
];
