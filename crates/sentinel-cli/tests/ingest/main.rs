//! `sentinel source` and `sentinel pipeline` as a user runs them.

mod endings;
mod instruments;
#[allow(dead_code, reason = "the egress tests use the rest")]
#[path = "../egress/process.rs"]
mod process;

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use libtest_mimic::{Arguments, Trial};
use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, sched_getcpu, unshare};
use nix::sys::signal::Signal::SIGINT;
use process::Setup;
use sentinel_host::Backend;
use sentinel_stream::npy::{NpyReader, NpyWriter};
use sentinel_stream::pattern;
use sentinel_test_network::{RECEIVER, SENDER, with_veth};
use serde_json::Value;

/// Small images keep the CPU backend quick.
const SMALL: &str = "--width 64 --height 32 --fragment-bytes 1024";

fn main() {
    macro_rules! tests {
        ($can_run:expr; $($test:path),*) => { vec![$((stringify!($test), $test as fn(&Setup, &str), $can_run)),*] };
    }
    let is_privileged = with_veth(1500, || ()).is_ok();
    let has_judge = sentinel_test_judge::has_h5py();
    let tests = [
        tests![true;
            an_array_comes_back_transformed,
            counted_loss_is_no_failure,
            ctrl_c_leaves_a_valid_file,
            existing_files_are_spared,
            a_settings_file_stands_in_for_flags,
            mistakes_get_clear_errors,
            endings::each_signal_ends_a_run_on_an_idle_pipe,
            endings::a_closed_log_ends_nothing,
            endings::images_ends_a_run_on_any_input
        ],
        tests![has_judge;
            instruments::arrays_come_back_through_each_format,
            instruments::a_jungfrau_is_corrected_and_its_holes_are_recorded
        ],
        tests![has_judge && is_privileged && instruments::has_aravis();
            instruments::aravis_streams_to_the_pipeline
        ],
        tests![is_privileged; a_stream_crosses_veth, a_full_disk_leaves_whole_images],
    ];
    // These do not depend on the backend.
    let cpu_tests = tests![true;
        the_sample_settings_work_on_a_pinned_thread,
        endings::no_flag_or_setting_is_ignored
    ];
    let mut trials = Vec::new();
    for (backend, name, memory) in
        [(Backend::Cpu, "cpu", "pinned"), (Backend::Cuda, "cuda", "device")]
    {
        let own = cpu_tests.iter().filter(|_| backend == Backend::Cpu);
        for &(test_name, test, can_run) in tests.iter().flatten().chain(own) {
            let run = move || {
                let setup = Setup {
                    backend: name,
                    memory: [memory; 2],
                    environment: Vec::new(),
                    wrapper: Vec::new(),
                };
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

/// Runs `sentinel source`, and returns its summary.
fn source(setup: &Setup, flags: &str) -> Value {
    let output = setup.command(&format!("source --json {flags}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(setup: &Setup, arguments: &str, text: &str) {
    let output = setup.command(arguments).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains(text), "{arguments}: {message}");
}

/// The images of an output file, with their sequence numbers.
fn load(path: &str) -> Vec<(u64, Vec<u16>)> {
    let file = NpyReader::open(Path::new(path)).unwrap();
    let beside = fs::read(NpyWriter::sequences_path(Path::new(path))).unwrap();
    let sequences: Vec<u64> = npyz::NpyFile::new(&beside[..]).unwrap().into_vec().unwrap();
    assert_eq!(sequences.len() as u64, file.count());
    let image = |index| {
        let mut pixels = vec![0; file.width() * file.height()];
        file.read(index, 0, bytemuck::cast_slice_mut(&mut pixels)).unwrap();
        pixels
    };
    sequences.into_iter().zip((0..).map(image)).collect()
}

/// The number of images in an output file, each of which must be the pattern of its number.
fn count_pattern(path: &str) -> usize {
    let images = load(path);
    for (sequence, pixels) in &images {
        assert!(pixels.iter().enumerate().all(|(i, &pixel)| pixel == pattern::pixel(*sequence, i)));
    }
    images.len()
}

fn an_array_comes_back_transformed(setup: &Setup, folder: &str) {
    let image = |n: u16| Vec::from_iter((0..35 * 21).map(|i| 7 * i + n));
    let shape =
        sentinel_stream::Shape { width: 35, height: 21, pixel: sentinel_stream::PixelType::U16 };
    let mut array =
        NpyWriter::create(Path::new(&format!("{folder}/in.npy")), shape, false).unwrap();
    (0..19)
        .for_each(|n| array.append(&Default::default(), bytemuck::cast_slice(&image(n))).unwrap());
    array.finish().unwrap();

    source(setup, &format!("--input {folder}/in.npy --fragment-bytes 400 --pcap {folder}/a.pcap"));
    let flags = format!("--pcap {folder}/a.pcap --width 35 --height 21 --fragment-bytes 400");
    setup
        .start("pipeline", &format!("{flags} --scale -2 --offset 60000 --output {folder}/out.npy"))
        .succeeds();
    let expected =
        (0..19).map(|n| (n.into(), image(n).iter().map(|pixel| 60000 - 2 * pixel).collect()));
    assert_eq!(load(&format!("{folder}/out.npy")), Vec::from_iter(expected));

    setup
        .start("pipeline", &format!("{flags} --validate"))
        .fails("19 images differ from the test pattern");
}

fn counted_loss_is_no_failure(setup: &Setup, folder: &str) {
    let capture = format!("--pcap {folder}/a.pcap {SMALL}");
    let sent = source(
        setup,
        &format!(
            "{capture} --batches 8 --loss 0.02 --duplicate 0.1 --reorder 0.5 --vlan 100 --priority 2"
        ),
    );
    let flags = format!("{capture} --stage assemble --validate --output {folder}/out.npy");
    let summary = setup.start("pipeline", &flags).succeeds();

    let lost: u64 =
        summary["lost"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
    let delivered = count_pattern(&format!("{folder}/out.npy")) as u64;
    assert!(lost > 0 && sent["images"] == delivered + lost, "{summary}");
    assert!(summary["delivered"] == delivered && summary["validation"]["checked"] == delivered);
    assert_eq!(summary["packets"]["received"], sent["packets"]);
    assert_eq!(summary["packets"]["duplicate"], sent["duplicated"]);

    let bytes = fs::read(format!("{folder}/a.pcap")).unwrap();
    fs::write(format!("{folder}/a.pcap"), &bytes[..bytes.len() - 1]).unwrap();
    let mut replay = setup.start("pipeline", &capture);
    replay.expect("the capture is cut off");
    assert_eq!(replay.succeeds()["cut_off"], true);
}

fn ctrl_c_leaves_a_valid_file(setup: &Setup, folder: &str) {
    let path = format!("{folder}/out.npy");
    let mut pipeline =
        setup.start("pipeline", &format!("--udp 127.0.0.1:0 {SMALL} --output {path}"));
    let address = pipeline.expect("receiving on ").replace("receiving on ", "");
    thread::scope(|scope| {
        scope
            .spawn(|| source(setup, &format!("--udp {address} {SMALL} --rate 0.004 --batches 16")));
        for _ in (0..6000).take_while(|_| fs::metadata(&path).unwrap().len() < 20_000) {
            thread::sleep(Duration::from_millis(10));
        }
        pipeline.signal(SIGINT);
    });
    let (summary, images) = (pipeline.succeeds(), count_pattern(&path));
    assert!(
        images >= 4 && summary["delivered"] == images && summary["written"] == images,
        "{summary}"
    );
}

fn existing_files_are_spared(setup: &Setup, folder: &str) {
    let capture = format!("--pcap {folder}/a.pcap {SMALL}");
    source(setup, &format!("{capture} --batches 1"));
    assert_refused(setup, &format!("source {capture} --batches 2"), "a.pcap exists");

    let flags = format!("{capture} --output {folder}/out.npy");
    for name in ["out.npy", "out.sequences.npy"] {
        let path = format!("{folder}/{name}");
        fs::write(&path, "precious").unwrap();
        setup.start("pipeline", &flags).fails(&format!("{name} exists"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
        assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
        fs::remove_file(&path).unwrap();
    }
    setup.start("pipeline", &flags).succeeds();
    setup.start("pipeline", &format!("{flags} --overwrite")).succeeds();
    assert_eq!(count_pattern(&format!("{folder}/out.npy")), 16);
}

fn a_settings_file_stands_in_for_flags(setup: &Setup, folder: &str) {
    let path = format!("{folder}/settings.toml");
    let geometry = "width = 64\r\nheight = 32\r\nfragment_bytes = 1_024\r\n";
    fs::write(
        &path,
        format!("\u{feff}pcap = '{folder}/a.pcap'\nbatches = 1\noverwrite = false\n{geometry}"),
    )
    .unwrap();
    assert_eq!(source(setup, &format!("--batches 2 --config {path}"))["images"], 32);
    fs::write(&path, format!("udp = '127.0.0.1:0'\nvalidate = true\noffset = -0.5\n{geometry}"))
        .unwrap();
    let summary =
        setup.start("pipeline", &format!("--config {path} --pcap {folder}/a.pcap")).succeeds();
    assert_eq!(summary["validation"]["checked"], 32);

    for (text, message) in [
        ("widht = 64", "`widht` is not a setting"),
        ("[input]\nport = 1", "`input` is not a setting"),
        ("scale = '1,5'", "settings.toml: invalid value '1,5'"),
        ("pcap = a.pcap", "line 1"),
    ] {
        fs::write(&path, text).unwrap();
        assert_refused(setup, &format!("pipeline --config {path}"), message);
    }
}

fn the_sample_settings_work_on_a_pinned_thread(setup: &Setup, folder: &str) {
    fs::write(format!("{folder}/a.toml"), include_str!("../../../../docs/samples/pipeline.toml"))
        .unwrap();
    source(setup, &format!("--pcap {folder}/a.pcap --batches 1"));
    let pinned_to = |core| {
        setup.start(
            "pipeline",
            &format!("--config {folder}/a.toml --pcap {folder}/a.pcap --core {core}"),
        )
    };
    let summary = pinned_to(sched_getcpu().unwrap()).succeeds();
    assert_eq!(summary["validation"]["checked"], 16);
    assert_eq!(summary["validation"]["corrupt"], 0);
    pinned_to(99_999).fails("to core 99999");
}

fn mistakes_get_clear_errors(setup: &Setup, folder: &str) {
    source(setup, &format!("--pcap {folder}/a.pcap {SMALL} --batches 1"));
    fs::write(format!("{folder}/text"), "neither a capture nor an array").unwrap();
    for (flags, text) in [
        ("", "disagrees with the geometry"),
        (&format!("--pcap {folder}/text"), "is not a pcap or pcapng capture"),
        (&format!("--pcap {folder}/none"), "No such file"),
        ("--scale inf", "must be finite"),
        ("--stage assemble --scale 2", "applies no --scale"),
        ("--width 100000 --height 100000", "outside the limits"),
        ("--slots 1000000", "past the limit"),
    ] {
        setup.start("pipeline", &format!("--pcap {folder}/a.pcap {flags}")).fails(text);
    }
    for (flags, text) in [
        ("", "needs a number of batches"),
        ("--batches 1 --loss 5", "a probability from 0 to 1"),
        ("--batches 1 --rate 0", "the rate must be"),
        ("--batches 1 --vlan 5000", "a VLAN is from 0 to 4094"),
        (&format!("--input {folder}/text"), "not a .npy file"),
    ] {
        assert_refused(setup, &format!("source --pcap {folder}/b.pcap {flags}"), text);
    }
}

fn a_stream_crosses_veth(setup: &Setup, _: &str) {
    let test = || {
        let mut pipeline = setup.start(
            "pipeline",
            &format!("--interface {RECEIVER} --queues 2 --validate --timeout-ms 60000"),
        );
        pipeline.expect("receiving on");
        source(
            setup,
            &format!("--interface {SENDER} --to-mac 02:00:00:00:00:01 --threads 2 --batches 6"),
        );
        pipeline.signal(SIGINT);
        let summary = pipeline.succeeds();
        assert!(
            summary["validation"]["checked"] == 96 && summary["kernel_drops"] == 0,
            "{summary}"
        );
    };
    with_veth(9000, test).unwrap();
}

fn a_full_disk_leaves_whole_images(setup: &Setup, folder: &str) {
    source(setup, &format!("--pcap {folder}/a.pcap {SMALL} --batches 4"));
    let disk = &*format!("{folder}/disk");
    fs::create_dir(disk).unwrap();
    let test = || {
        // The mount is seen only by this thread and its children.
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount::<str, _, str, str>(None, "/", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None)
            .unwrap();
        mount(Some("tmpfs"), disk, Some("tmpfs"), MsFlags::empty(), Some("size=64k")).unwrap();

        let flags = format!("--pcap {folder}/a.pcap {SMALL} --output {disk}/out.npy");
        let summary = setup.start("pipeline", &flags).fails("out.npy: No space left on device");
        let images = count_pattern(&format!("{disk}/out.npy"));
        assert!(images > 0 && summary["written"] == images, "{summary}");
        assert_refused(
            setup,
            &format!("source --pcap {disk}/b.pcap --batches 1"),
            "No space left on device",
        );
        umount(disk).unwrap();
    };
    thread::scope(|scope| scope.spawn(test).join().unwrap());
}
