//! What a running handler knows of the lanes that run it.
#![allow(unsafe_code)]

mod fold;
mod lanes;
mod owner;
mod scan;
mod scratch;
mod state;
mod team;
mod warps;
pub mod width;

pub(crate) use fold::fold;
pub use fold::{Inputs, gather};
pub use lanes::{Block, Grid, Lanes, Scope, Thread, Warp};
pub use owner::{Holds, Membership, Owner};
pub use scratch::{Scratch, Shared, scratch_needed};
pub use state::{NoState, StateOf};
pub use team::Team;
