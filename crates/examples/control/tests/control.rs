//! `run` fails unless each way matches the reference.

use sentinel_example_control::host::{Options, run};
use sentinel_example_harness::test_on_each_backend;

fn main() {
    test_on_each_backend(&[("each_action_matches_the_reference", |backend| {
        run(&Options { backend, ticks: 1000 }).map(drop)
    })]);
}
