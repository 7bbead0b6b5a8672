//! Signals, pipes and limits: however a run ends, its files are whole and its summary is printed.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use sentinel_stream::npy::NpyReader;
use serde_json::Value;

use crate::process::Setup;
use crate::{SMALL, assert_refused, count_pattern, source};

fn wait_for_images(path: &str, count: u64) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !NpyReader::open(path.as_ref()).is_ok_and(|file| file.count() == count) {
        assert!(Instant::now() < deadline, "{path} never had {count} images");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn each_signal_ends_a_run_on_an_idle_pipe(setup: &Setup, folder: &str) {
    // Its first image is not number 0, so it waits for earlier ones on a clock that has stopped.
    source(setup, &format!("--pcap {folder}/a.pcap {SMALL} --batches 1 --first-batch 3"));
    let fifo = format!("{folder}/fifo");
    mkfifo(&*fifo, Mode::S_IRWXU).unwrap();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        let path = format!("{folder}/{signal}.npy");
        let pipeline = setup.start("pipeline", &format!("--pcap {fifo} {SMALL} --output {path}"));
        let mut writer = fs::File::create(&fifo).unwrap();
        writer.write_all(&fs::read(format!("{folder}/a.pcap")).unwrap()).unwrap();
        wait_for_images(&path, 16);
        // Twice, as `timeout` does.
        pipeline.signal(signal);
        thread::sleep(Duration::from_millis(1));
        pipeline.signal(signal);
        assert_eq!(pipeline.succeeds()["written"], 16);
        assert_eq!(count_pattern(&path), 16);
    }
    for format in ["dqri", "gvsp"] {
        let flags = format!("--pcap {fifo} --format {format} --duration 0.1 --images 5");
        assert_eq!(setup.start("pipeline", &flags).succeeds()["lost"]["missing"], 5);
    }
}

pub fn a_closed_log_ends_nothing(setup: &Setup, folder: &str) {
    let (path, backend) = (format!("{folder}/out.npy"), setup.backend);
    let mut command = setup
        .command(&format!("pipeline --json --backend {backend} --pcap - {SMALL} --output {path}"));
    let mut pipeline = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(pipeline.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("replaying")));
    drop(log);

    // The second source gives a line.
    let capture = |flags: &str| {
        setup.command(&format!("source --pcap - {SMALL} {flags}")).output().unwrap().stdout
    };
    let stream =
        [capture("--images 8"), capture("--images 8 --from 192.0.2.7").split_off(24)].concat();
    let mut input = pipeline.stdin.take().unwrap();
    input.write_all(&stream).unwrap();
    wait_for_images(&path, 8);
    kill(Pid::from_raw(pipeline.id() as i32), Signal::SIGHUP).unwrap();
    let output = pipeline.wait_with_output().unwrap();
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success() && summary["packets"]["other_source"] == 32, "{summary}");
}

pub fn images_ends_a_run_on_any_input(setup: &Setup, folder: &str) {
    source(setup, &format!("--pcap {folder}/a.pcap {SMALL} --batches 2 --first-batch 5"));
    for (images, written, missing) in [(16, 16, 0), (40, 32, 8)] {
        let flags = format!(
            "--pcap {folder}/a.pcap {SMALL} --images {images} --output {folder}/{images}.npy"
        );
        let summary = setup.start("pipeline", &flags).succeeds();
        assert!(
            summary["written"] == written && summary["lost"]["missing"] == missing,
            "{summary}"
        );
    }
    let mut pipeline =
        setup.start("pipeline", &format!("--udp 127.0.0.1:0 {SMALL} --images 5 --validate"));
    let address = pipeline.expect("receiving on ").replace("receiving on ", "");
    source(setup, &format!("--udp {address} {SMALL} --images 8"));
    assert_eq!(pipeline.succeeds()["validation"]["checked"], 5);
}

pub fn no_flag_or_setting_is_ignored(setup: &Setup, folder: &str) {
    let capture = format!("--pcap {folder}/a.pcap");
    source(setup, &format!("{capture} --batches 1"));
    for (flags, text) in [
        ("--udp 127.0.0.1:0", "cannot be used with"),
        ("--queues 2", "cannot be used with"),
        ("--promiscuous", "cannot be used with"),
        ("--buffer-mib 8", "cannot be used with"),
        ("--rows 64", "only for --format sls"),
        ("--port 1,2", "only for --format sls"),
        ("--format gvsp --epoch 3", "only for --format dqri"),
        ("--format sls --fragment-bytes 400", "the detector fixes it"),
        ("--fill 0", "needs --incomplete keep"),
        ("--pixel u8 --validate", "checks pixels of u16"),
    ] {
        assert_refused(
            setup,
            &format!("pipeline --backend {} {capture} {flags}", setup.backend),
            text,
        );
    }
    for (flags, text) in [
        ("--udp 127.0.0.1:9", "cannot be used with"),
        ("--batches 1", "cannot be used with"),
        ("--two-ports", "only for --format sls"),
        ("--extended-ids", "only for --format gvsp"),
        ("--cores 0,1", "more cores than"),
    ] {
        assert_refused(setup, &format!("source --pcap {folder}/b.pcap --images 1 {flags}"), text);
    }

    let settings = format!("{folder}/a.toml");
    fs::write(&settings, format!("pcap = '{folder}/a.pcap'\nudp = '127.0.0.1:0'")).unwrap();
    assert_refused(setup, &format!("pipeline --config {settings}"), "it has both --pcap");
    fs::write(&settings, format!("pcap = '{folder}/a.pcap'\nqueues = 4")).unwrap();
    let mut pipeline =
        setup.start("pipeline", &format!("--config {settings} --output {folder}/a.npy"));
    pipeline.expect("leaves no use for --queues");
    pipeline.succeeds();

    let array = format!("{folder}/a.npy");
    assert_refused(
        setup,
        &format!("source --input {array} --pcap {array} --overwrite"),
        "is also an input",
    );
    assert_eq!(count_pattern(&array), 16);
}
