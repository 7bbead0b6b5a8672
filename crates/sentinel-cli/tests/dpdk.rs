//! `--dpdk` over memif, with `dpdk-testpmd` and with Sentinel as the peer.

#[allow(dead_code, reason = "the egress tests use the rest")]
#[path = "egress/process.rs"]
mod process;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use libtest_mimic::{Arguments, Trial};
use nix::sched::sched_getcpu;
use nix::sys::signal::Signal::SIGINT;
use process::{Process, Setup};
use sentinel_host::Backend;
use sentinel_test_network::dpdk::eal;

const MAC: &str = "02:00:00:00:00:01";

/// One test's folder, and the ways to start its processes.
struct Rig {
    setup: Setup,
    folder: String,
}

impl Rig {
    fn memif(&self, role: &str) -> String {
        format!(
            "net_memif0,role={role},socket={}/memif,socket-abstract=no,bsize=16384",
            self.folder
        )
    }

    /// The flags for one end of the link. `--eal` has spaces, so they go through a settings file.
    fn flags(&self, role: &str) -> String {
        let (path, eal) = (format!("{}/{role}.toml", self.folder), eal(256).join(" "));
        let mac = if role == "server" { format!(",mac={MAC}") } else { String::new() };
        fs::write(&path, format!("dpdk = '{}{mac}'\neal = '{eal}'", self.memif(role))).unwrap();
        format!("--config {path}")
    }

    fn pipeline(&self, flags: &str) -> Process {
        let flags = format!(
            "{} --buffer-mib 1 --validate --timeout-ms 60000 {flags}",
            self.flags("server")
        );
        let mut pipeline = self.setup.start("pipeline", &flags);
        assert!(pipeline.expect("receiving on net_memif0").contains(MAC));
        pipeline
    }

    #[track_caller]
    fn source(&self, flags: &str) {
        let output = self.setup.command(&format!("source {flags}")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// Forwards frames between two virtual devices until it is dropped. It drops what finds the link
/// full, so a test sends no more than the link's 1024.
struct Testpmd(Child);

impl Testpmd {
    fn start(devices: [&str; 2]) -> Self {
        let mut command = Command::new("dpdk-testpmd");
        command.args(eal(256)).args(["--no-pci", "--no-shconf", "--no-telemetry"]);
        command.arg(format!("--lcores=(0,1)@{}", sched_getcpu().unwrap()));
        command.args(devices.map(|device| format!("--vdev={device}")));
        command.args(["--", "--mbuf-size=16384", "--total-num-mbufs=4096", "--no-flush-rx"]);
        command.args(["--no-lsc-interrupt", "--no-mlockall"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        thread::spawn(|| {
            log.lines()
                .map_while(Result::ok)
                .filter(|line| line.contains("rror"))
                .for_each(|line| eprintln!("{line}"))
        });
        Self(child)
    }
}

impl Drop for Testpmd {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never held");
        thread::sleep(Duration::from_millis(10));
    }
}

fn testpmd_replays_a_capture_to_the_pipeline(rig: &Rig) {
    let capture = format!("{}/in.pcap", rig.folder);
    rig.source(&format!("--pcap {capture} --to-mac {MAC} --images 48"));
    let pipeline = rig.pipeline("--images 48");
    let _peer = Testpmd::start([&format!("net_pcap0,rx_pcap={capture}"), &rig.memif("client")]);
    let summary = pipeline.succeeds();
    assert!(summary["validation"]["checked"] == 48 && summary["kernel_drops"] == 0, "{summary}");
}

fn testpmd_captures_what_the_source_sends(rig: &Rig) {
    let [direct, forwarded] =
        ["direct", "forwarded"].map(|name| format!("{}/{name}.pcap", rig.folder));
    rig.source(&format!("--pcap {direct} --images 48"));
    let _peer = Testpmd::start([&format!("net_pcap0,tx_pcap={forwarded}"), &rig.memif("server")]);
    // A client tries only once.
    eventually(|| fs::exists(format!("{}/memif", rig.folder)).unwrap());
    rig.source(&format!("{} --to-mac {MAC} --images 48", rig.flags("client")));
    let len = |path: &str| fs::metadata(path).unwrap().len();
    eventually(|| len(&forwarded) == len(&direct));
    let summary = rig.setup.start("pipeline", &format!("--pcap {forwarded} --validate")).succeeds();
    assert_eq!(summary["validation"]["checked"], 48, "{summary}");
}

fn the_buffers_go_round_in_each_format(rig: &Rig) {
    for (format, sent) in [
        ("dqri", "--width 64 --height 64 --fragment-bytes 128"),
        ("gvsp", "--width 320 --height 200"),
    ] {
        let known = if format == "dqri" { sent } else { "" };
        let pipeline = rig.pipeline(&format!("--format {format} {known}"));
        rig.source(&format!(
            "{} --format {format} {sent} --to-mac {MAC} --images 48",
            rig.flags("client")
        ));
        pipeline.signal(SIGINT);
        let summary = pipeline.succeeds();
        assert!(summary["packets"]["received"].as_u64() > Some(3000), "{summary}");
        assert!(
            summary["validation"]["checked"] == 48 && summary["kernel_drops"] == 0,
            "{summary}"
        );
    }
}

fn frames_for_another_host_are_taken_only_on_request(rig: &Rig) {
    for (flags, images) in [("", 16), ("--promiscuous", 32)] {
        let pipeline = rig.pipeline(flags);
        for (mac, first) in [(MAC, 0), ("02:00:00:00:00:99", 16)] {
            rig.source(&format!(
                "{} --to-mac {mac} --epoch 1 --first-image {first} --images 16",
                rig.flags("client")
            ));
        }
        pipeline.signal(SIGINT);
        assert_eq!(pipeline.succeeds()["delivered"], images);
    }
}

fn mistakes_get_clear_errors(rig: &Rig) {
    let server = rig.flags("server");
    for (arguments, text) in [
        (format!("source {server}"), "--dpdk needs --to-mac"),
        (format!("source {server} --to-mac {MAC} --threads 2"), "one sending thread"),
        (format!("pipeline {server} --buffer-mib 4096"), "4096 MiB"),
        (format!("pipeline {server} --dpdk net_typo0"), "net_typo0"),
        (format!("pipeline {server} --eal=--typo"), "cannot start DPDK"),
        ("pipeline --dpdk net_ring0 --pcap a.pcap".into(), "cannot be used with"),
        ("pipeline --eal=--no-huge".into(), "--dpdk"),
    ] {
        let output = rig.setup.command(&arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(text), "{arguments}: {message}");
    }
}

fn main() {
    macro_rules! tests {
        ($($test:ident),*) => { vec![$((stringify!($test), $test as fn(&Rig))),*] };
    }
    let on_both =
        tests![testpmd_replays_a_capture_to_the_pipeline, the_buffers_go_round_in_each_format];
    let on_cpu = tests![
        testpmd_captures_what_the_source_sends,
        frames_for_another_host_are_taken_only_on_request,
        mistakes_get_clear_errors
    ];
    let has_testpmd = Command::new("dpdk-testpmd").args(["--no-pci", "--help"]).output().is_ok();
    let mut trials = Vec::new();
    for (backend, name, memory, tests) in [
        (Backend::Cpu, "cpu", "pinned", [on_both.clone(), on_cpu].concat()),
        (Backend::Cuda, "cuda", "device", on_both),
    ] {
        for (test_name, test) in tests {
            let run = move || {
                let folder = tempfile::tempdir()?;
                let setup = Setup {
                    backend: name,
                    memory: [memory; 2],
                    environment: Vec::new(),
                    wrapper: Vec::new(),
                };
                test(&Rig { setup, folder: folder.path().display().to_string() });
                Ok(())
            };
            let ignored =
                backend.describe(0).is_err() || test_name.starts_with("testpmd") && !has_testpmd;
            trials
                .push(Trial::test(format!("{name}::{test_name}"), run).with_ignored_flag(ignored));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
