//! The bus's tests. Each runs as `cpu::TOPIC::NAME` and as `cuda::TOPIC::NAME`.
//!
//! `cuda::core::` must be clean under compute-sanitizer. No test asserts how long anything takes:
//! a wait that outlasts [`sentinel_suite::patience`] counts as a hang.

#[macro_use]
mod rig;

mod across;
mod buffers;
mod builds;
mod commands;
mod core;
mod data;
mod debugging;
#[cfg(feature = "cuda")]
mod device;
mod ending;
mod failures;
mod fences;
mod futures;
mod loops;
mod model;
#[cfg(feature = "cuda")]
mod neighbours;
mod numbers;
mod opening;
mod panics;
mod parts;
mod process;
mod queues;
mod residency;
mod rings;
mod stack;
#[cfg(feature = "cuda")]
mod streams;
mod tensors;
mod tracing;

use sentinel_host::Backend;

fn main() -> std::process::ExitCode {
    let both = [
        core::CASES,
        opening::CASES,
        builds::CASES,
        commands::CASES,
        data::CASES,
        across::CASES,
        loops::CASES,
        numbers::CASES,
        parts::CASES,
        tensors::CASES,
        buffers::CASES,
        fences::CASES,
        failures::CASES,
        panics::CASES,
        stack::CASES,
        queues::CASES,
        futures::CASES,
        tracing::CASES,
        residency::CASES,
        ending::CASES,
        process::CASES,
        rings::CASES,
        model::CASES,
    ]
    .concat();
    #[cfg(feature = "cuda")]
    let gpu_only = [device::CASES, neighbours::CASES, streams::CASES].concat();
    #[cfg(not(feature = "cuda"))]
    let gpu_only = Vec::new();
    let on_cpu = [&both, debugging::CASES].concat();
    rig::run([(Backend::Cpu, on_cpu), (Backend::Cuda, [both, gpu_only].concat())])
}
