//! `run` fails unless the result is right.

use libtest_mimic::{Arguments, Trial};
use sentinel_example_interleave::host::run;
use sentinel_host::Backend;

fn main() {
    let trial = Trial::test("cuda::the_turns_keep_their_order", || Ok(run().map(drop)?));
    let trial = trial.with_ignored_flag(Backend::detect() != Backend::Cuda);
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit();
}
