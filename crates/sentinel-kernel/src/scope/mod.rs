//! What a running handler knows of the lanes that run it.
#![allow(unsafe_code)]

mod lanes;
mod state;
mod team;
pub mod width;

pub use lanes::{Block, Grid, Lanes, Scope, Thread, Warp};
pub use state::{NoState, StateOf};
pub use team::Team;
