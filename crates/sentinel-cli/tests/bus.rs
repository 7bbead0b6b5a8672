//! `sentinel hello`, `doctor` and `bench`, as a user runs them.

use std::env;
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use sentinel_host::Backend;
use serde_json::{Map, Value};

struct Outcome {
    succeeded: bool,
    output: String,
    messages: String,
}

/// Runs the program, with every GPU hidden unless the arguments ask for one.
fn sentinel(arguments: &str) -> Outcome {
    let program = env::var_os("SENTINEL_BIN").unwrap_or(env!("CARGO_BIN_EXE_sentinel").into());
    let mut command = Command::new(program);
    if !arguments.contains("--backend cuda") {
        command.env("CUDA_VISIBLE_DEVICES", "");
    }
    let done = command.args(arguments.split(' ')).output().unwrap();
    Outcome {
        succeeded: done.status.success(),
        output: String::from_utf8(done.stdout).unwrap(),
        messages: String::from_utf8(done.stderr).unwrap(),
    }
}

#[track_caller]
fn output_of(arguments: &str) -> String {
    let outcome = sentinel(arguments);
    assert!(outcome.succeeded, "{}", outcome.messages);
    outcome.output
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

fn hello_adds_and_times(backend: Backend) {
    let output = output_of(&format!("hello --backend {backend}"));
    assert_has(&output, "sums are right");
    assert_has(&output, "µs median");
}

fn doctor_describes_the_device(backend: Backend) {
    let output = output_of(&format!("doctor --backend {backend}"));
    assert_has(&output, &backend.describe(0).unwrap().name);
    assert_has(&output, "parks and comes back");
}

fn a_missing_device_is_named(backend: Backend) {
    let outcome = sentinel(&format!("hello --backend {backend} --device 99"));
    assert!(!outcome.succeeded && outcome.output.is_empty());
    assert_has(&outcome.messages, " 99");
}

fn bench_gives_one_flat_object(backend: Backend) {
    let output = output_of(&format!("bench --backend {backend} --only wide --json"));
    let mut rows: Map<String, Value> = serde_json::from_str(&output).unwrap();
    assert_eq!(rows.remove("device").unwrap(), backend.describe(0).unwrap().name);
    assert!(
        rows.contains_key("wide.reply.p50_us") && rows.keys().all(|row| row.starts_with("wide."))
    );
    assert!(rows.values().all(|figure| figure.as_f64().unwrap() > 0.0));
}

fn bench_prints_a_table(backend: Backend) {
    let output = output_of(&format!("bench --backend {backend} --only bus"));
    for part in ["bus.enqueue.ns", "launches", "Round trip, no-op"] {
        assert_has(&output, part);
    }
}

fn auto_says_why_it_took_the_cpu() {
    let outcome = sentinel("hello");
    assert!(outcome.succeeded);
    assert_has(&outcome.messages, "running on the CPU backend, for want of a GPU");
}

fn doctor_fails_without_a_gpu() {
    let outcome = sentinel("doctor");
    assert!(!outcome.succeeded && outcome.output.is_empty());
    assert_has(&outcome.messages, "error: ");
}

fn an_unknown_group_lists_the_groups() {
    let outcome = sentinel("bench --only buss");
    assert!(!outcome.succeeded);
    assert_has(&outcome.messages, "resident");
}

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

macro_rules! named {
    ($kind:ty; $($test:ident),*) => { [$((stringify!($test), $test as $kind)),*] };
}

fn main() {
    let once = named!(fn(); auto_says_why_it_took_the_cpu, doctor_fails_without_a_gpu, an_unknown_group_lists_the_groups);
    let on_each = named!(fn(Backend); hello_adds_and_times, doctor_describes_the_device, a_missing_device_is_named,
        bench_gives_one_flat_object, bench_prints_a_table);
    let mut trials = Vec::from(once.map(|(name, test)| trial(name.into(), test)));
    for backend in [Backend::Cpu, Backend::Cuda] {
        let is_missing = backend.describe(0).is_err();
        trials.extend(on_each.map(|(name, test)| {
            trial(format!("{backend}::{name}"), move || test(backend)).with_ignored_flag(is_missing)
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
