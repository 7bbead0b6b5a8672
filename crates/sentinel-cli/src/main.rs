//! The `sentinel` program.

use std::env;
use std::process::ExitCode;

#[allow(unsafe_code)]
fn main() -> ExitCode {
    for (name, value) in sentinel_cli::embedded::UCX_DEFAULTS {
        if env::var_os(name).is_none() {
            // SAFETY: this is the only thread so far.
            unsafe { env::set_var(name, value) };
        }
    }
    sentinel_cli::main()
}
