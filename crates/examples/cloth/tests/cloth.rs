//! `run` fails unless each way matches the reference.

use sentinel_example_cloth::host::{Options, run};
use sentinel_example_harness::test_on_each_backend;

fn main() {
    test_on_each_backend(&[
        ("a_particle_for_each_lane_matches_the_reference", |backend| {
            run(&Options { backend, side: 16, frames: 10 }).map(drop)
        }),
        ("an_odd_size_matches_the_reference", |backend| {
            run(&Options { backend, side: 31, frames: 2 }).map(drop)
        }),
    ]);
}
