//! `--output`, `--http` and the log of losses, as a user meets them.

mod files;
#[allow(dead_code, reason = "the egress tests use the rest")]
#[path = "../egress/process.rs"]
mod process;
mod watching;

use libtest_mimic::{Arguments, Trial};
use process::{Process, Setup};
use sentinel_host::Backend;
use sentinel_test_judge::has_h5py;

/// Small images keep the CPU backend quick.
const SMALL: &str = "--width 64 --height 32 --fragment-bytes 1024";

fn main() {
    macro_rules! tests {
        ($can_run:expr; $($module:ident::$test:ident),*) => {
            vec![$((stringify!($test), $module::$test as fn(&Setup, &str), $can_run)),*]
        };
    }
    let (has_h5py, has_ucx) = (has_h5py(), sentinel_ucx::version().is_ok());
    let tests = [
        tests![true;
            files::outputs_that_cannot_work_are_refused_at_the_start,
            files::names_with_other_extensions_share_no_file,
            watching::the_server_shows_counters_and_the_last_image,
            watching::loss_is_logged_as_it_begins
        ],
        tests![has_h5py;
            files::a_replay_is_stored_with_its_settings_and_counters,
            files::a_reader_follows_a_run_and_a_kill_spoils_nothing,
            files::a_restart_of_the_source_begins_the_next_file,
            files::a_file_that_is_deleted_or_replaced_ends_the_run,
            files::a_file_may_be_renamed_and_a_finished_run_deleted,
            files::a_file_that_may_not_grow_stays_whole
        ],
        tests![has_h5py && sentinel_test_network::with_veth(1500, || ()).is_ok();
            files::a_full_disk_leaves_whole_files
        ],
        tests![has_h5py && has_ucx;
            files::a_receiver_stores_what_the_pipeline_stores,
            files::a_count_of_images_runs_from_the_first_for_file_and_receivers,
            files::a_frozen_viewer_costs_the_file_nothing
        ],
    ];
    let mut trials = Vec::new();
    for (backend, name) in [(Backend::Cpu, "cpu"), (Backend::Cuda, "cuda")] {
        for &(test_name, test, can_run) in tests.iter().flatten() {
            let run = move || {
                let (environment, wrapper) = (Vec::new(), Vec::new());
                let setup = Setup { backend: name, memory: ["device"; 2], environment, wrapper };
                test(&setup, tempfile::tempdir()?.path().to_str().unwrap());
                Ok(())
            };
            let ignored = !can_run || backend.describe(0).is_err();
            trials
                .push(Trial::test(format!("{name}::{test_name}"), run).with_ignored_flag(ignored));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// Runs `sentinel source` with small images to its end.
fn source(setup: &Setup, flags: &str) {
    let output = setup.command(&format!("source {SMALL} {flags}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Writes a capture of `batches` times 16 images, and returns the flags that replay it.
fn capture(setup: &Setup, folder: &str, batches: u64) -> String {
    source(setup, &format!("--pcap {folder}/a.pcap --batches {batches}"));
    format!("{SMALL} --pcap {folder}/a.pcap")
}

/// Starts a pipeline on a free UDP port.
fn live(setup: &Setup, flags: &str) -> Process {
    setup.start("pipeline", &format!("{SMALL} --udp 127.0.0.1:0 {flags}"))
}

/// Waits until a live pipeline receives, and returns the source's flag that reaches it.
fn address(pipeline: &mut Process) -> String {
    format!("--udp {}", pipeline.expect("receiving on").rsplit(' ').next().unwrap())
}
