//! The lead: the one thread of a block that decides what happens next.
//!
//! Each module uses only those after it:
//!
//! | Module | Job |
//! |---|---|
//! | `serve` | Which queue to poll, and when to park |
//! | `relay` | Taking over from the launch before |
//! | `drain` | Runs a queue that has work |
//! | `grid` | Runs of grid commands, with the other blocks |
//! | `orders`, `requests` | Its dealings with the workers, and with the fetchers |
//! | `state`, `completions` | What only it knows |

mod completions;
mod drain;
mod grid;
mod orders;
mod relay;
mod requests;
mod serve;
mod state;

pub use serve::serve;
