//! `--output`.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP};
use sentinel_test_judge::judge;

use crate::process::Setup;
use crate::{SMALL, address, capture, live, source};

/// Gentle enough that a busy machine drops no packet.
const SLOW: &str = "--rate 0.005";

/// The number of images in a file, each of which must be whole and under its own number.
fn count_images(folder: &str, name: &str) -> u64 {
    let checks = r#"
if name.endswith(".npy"):
    images, numbers = np.load(name), np.load(name[:-3] + "facts.npy")["source_sequence"]
else:
    data = h5py.File(name)["entry/data"]
    images, numbers = data["data"][:], data["source_sequence"][:]
assert list(images[:, 0, 0]) == list(numbers[: len(images)]) and images[:, -1].any(axis=1).all()
print(len(images))
"#;
    judge(folder, &format!("name = '{name}'{checks}")).parse().unwrap()
}

fn names(folder: &str) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

pub fn outputs_that_cannot_work_are_refused_at_the_start(setup: &Setup, folder: &str) {
    capture(setup, folder, 1);
    fs::rename(format!("{folder}/a.pcap"), format!("{folder}/c")).unwrap();
    fs::write(format!("{folder}/s.h5"), "").unwrap();
    let (replay, before) =
        (format!("{SMALL} --pcap {folder}/c"), fs::read(format!("{folder}/c")).unwrap());
    for (flags, error) in [
        (format!("--output {folder}/./c --overwrite"), "it is also an input"),
        (
            format!("--config {folder}/s.h5 --output {folder}/s.h5 --overwrite"),
            "it is also an input",
        ),
        (format!("--output {folder}/s.h5"), "pass --overwrite"),
        (format!("--output {folder}/a.tiff"), "the formats are"),
        (format!("--output {folder}/a.npy --images-per-file 4"), "ends in .h5"),
        ("--output /dev/null --overwrite".into(), "a regular file"),
        ("--images-per-file 4".into(), "needs --output"),
        ("--fail-stop".into(), "needs --stage egress"),
    ] {
        assert!(setup.start("pipeline", &format!("{replay} {flags}")).fails(error).is_null());
    }
    setup.start("receive", "--scale 2").fails("--scale needs --validate");
    setup.start("receive", "--overwrite").fails("--overwrite needs --output");
    assert_eq!(
        (names(folder), fs::read(format!("{folder}/c")).unwrap()),
        (vec!["c".into(), "s.h5".into()], before)
    );
}

pub fn names_with_other_extensions_share_no_file(setup: &Setup, folder: &str) {
    let replay = capture(setup, folder, 1);
    for name in ["scan.001", "scan.002"] {
        setup.start("pipeline", &format!("{replay} --output {folder}/{name}")).succeeds();
        assert!(names(folder).contains(&format!("{name}.sequences.npy")));
    }
}

pub fn a_replay_is_stored_with_its_settings_and_counters(setup: &Setup, folder: &str) {
    let replay = format!("{} --offset 3", capture(setup, folder, 4));
    for output in ["a.npy", "a.h5", "b.h5 --images-per-file 10"] {
        let summary =
            setup.start("pipeline", &format!("{replay} --output {folder}/{output}")).succeeds();
        assert_eq!(summary["written"], 64);
    }
    let checks = r#"
for name in "a.h5", "b.h5":
    file = h5py.File(name)
    entry = file[file.attrs["default"]]
    data = entry[entry.attrs["default"]]
    assert (entry.attrs["NX_class"], data.attrs["NX_class"]) == ("NXentry", "NXdata")
    assert np.array_equal(data[data.attrs["signal"]], np.load("a.npy"))
    assert entry["start_time"][()] <= entry["end_time"][()]
    settings, counters = (json.loads(entry["sentinel"][part][()]) for part in ("settings", "counters"))
    assert (settings["offset"], settings["width"], settings["stage"]) == (3, 64, "process")
    assert counters["delivered"] == counters["written"] == 64
"#;
    judge(folder, checks);
}

pub fn a_reader_follows_a_run_and_a_kill_spoils_nothing(setup: &Setup, folder: &str) {
    for output in ["a.npy", "a.h5", "b.h5 --images-per-file 10"] {
        let name = output.split(' ').next().unwrap();
        let mut pipeline = live(setup, &format!("--output {folder}/{output}"));
        let to = format!("{} {SLOW} --epoch 1 --batches 1", address(&mut pipeline));
        source(setup, &to);
        if name.ends_with("h5") {
            let follow = r#"
import subprocess
data = h5py.File(name, swmr=True)["entry/data/data"]
subprocess.run(more, check=True, capture_output=True)
deadline = time.monotonic() + 60
while len(data) < 32 and time.monotonic() < deadline:
    data.refresh()
assert list(data[:, 0, 0]) == list(range(32))
"#;
            let more = setup.command(&format!("source {SMALL} {to} --first-batch 1"));
            let program = fs::canonicalize(more.get_program()).unwrap();
            let words = Vec::from_iter([program.as_os_str()].into_iter().chain(more.get_args()));
            judge(folder, &format!("name, more = '{name}', {words:?}{follow}"));
        } else {
            source(setup, &format!("{to} --first-batch 1"));
        }
        // No later image comes to push these out.
        assert!((0..100).any(|_| count_images(folder, name) == 32));
        pipeline.signal(SIGKILL);
        drop(pipeline);
        assert_eq!(count_images(folder, name), 32);
    }
}

pub fn a_restart_of_the_source_begins_the_next_file(setup: &Setup, folder: &str) {
    for _ in 0..2 {
        let mut pipeline = live(setup, &format!("--output {folder}/run_{{n}}.h5"));
        let to = address(&mut pipeline);
        (1..=2).for_each(|batches| source(setup, &format!("{to} {SLOW} --batches {batches}")));
        pipeline.signal(SIGINT);
        assert_eq!(pipeline.succeeds()["written"], 48);
    }
    let counts = Vec::from_iter(names(folder).iter().map(|name| count_images(folder, name)));
    assert_eq!(counts, [16, 32, 16, 32]);
}

pub fn a_file_that_is_deleted_or_replaced_ends_the_run(setup: &Setup, folder: &str) {
    let delete: fn(&str) = |path| fs::remove_file(path).unwrap();
    let write_over: fn(&str) = |path| fs::write(path, [b'x'; 1000]).unwrap();
    for (output, name, harm, written) in [
        ("a.npy", "a.npy", delete, 0),
        ("b.npy", "b.npy", write_over, 0),
        ("c.npy", "c.facts.npy", delete, 16),
        ("a.h5", "a.h5", delete, 0),
        ("b.h5", "b.h5", write_over, 0),
        ("c.h5 --images-per-file 10", "c_data_000002.h5", delete, 10),
    ] {
        let mut pipeline = live(setup, &format!("--output {folder}/{output}"));
        let to = format!("{} {SLOW} --epoch 1 --batches 1", address(&mut pipeline));
        source(setup, &to);
        assert!((0..100).any(|_| count_images(folder, output.split(' ').next().unwrap()) == 16));
        harm(&format!("{folder}/{name}"));
        // With no further image, the end of the run finds it out.
        match name.starts_with('a') {
            true => pipeline.signal(SIGINT),
            false => source(setup, &format!("{to} --first-batch 1")),
        }
        let summary = pipeline.fails(&format!("{name}: it was deleted or replaced"));
        assert_eq!(summary["written"], written, "{name}");
    }
}

pub fn a_file_may_be_renamed_and_a_finished_run_deleted(setup: &Setup, folder: &str) {
    let mut pipeline = live(setup, &format!("--output {folder}/{{n}}.h5"));
    let to = format!("{} {SLOW} --batches 1", address(&mut pipeline));
    source(setup, &format!("{to} --epoch 1"));
    fs::rename(format!("{folder}/1.h5"), format!("{folder}/dark.h5")).unwrap();
    source(setup, &format!("{to} --epoch 1 --first-batch 1"));
    assert!((0..100).any(|_| count_images(folder, "dark.h5") == 32));
    fs::remove_file(format!("{folder}/dark.h5")).unwrap();
    source(setup, &format!("{to} --epoch 2"));
    pipeline.signal(SIGINT);
    pipeline.succeeds();
    assert_eq!(count_images(folder, &names(folder)[0]), 16);
}

/// Replays more than fits, and checks that the files hold as many images as the summary says.
fn overfill(setup: &Setup, replay: &str, folder: &str, outputs: &[&str], error: &str) {
    for output in outputs {
        let flags = format!("{replay} --output {folder}/{output}");
        let written = setup.start("pipeline", &flags).fails(error)["written"].as_u64().unwrap();
        assert!(written > 20 && written == count_images(folder, output.split(' ').next().unwrap()));
        names(folder).iter().for_each(|name| fs::remove_file(format!("{folder}/{name}")).unwrap());
    }
}

pub fn a_file_that_may_not_grow_stays_whole(setup: &Setup, folder: &str) {
    let (replay, inside) = (capture(setup, folder, 40), format!("{folder}/out"));
    fs::create_dir(&inside).unwrap();
    let limited =
        Setup { wrapper: vec!["prlimit".into(), "--fsize=1000000".into()], ..setup.clone() };
    overfill(&limited, &replay, &inside, &["a.npy", "a.h5"], "File too large");
}

pub fn a_full_disk_leaves_whole_files(setup: &Setup, folder: &str) {
    let (replay, disk) = (capture(setup, folder, 40), format!("{folder}/disk"));
    fs::create_dir(&disk).unwrap();
    let on_a_small_disk = || {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
        mount(Some("tmpfs"), &*disk, Some("tmpfs"), MsFlags::empty(), Some("size=1m")).unwrap();
        let outputs = ["a.h5", "a.h5 --images-per-file 7", "a.h5 --images-per-file 100"];
        overfill(setup, &replay, &disk, &outputs, "No space left");
        umount(&*disk).unwrap();
    };
    std::thread::scope(|scope| scope.spawn(on_a_small_disk).join().unwrap());
}

pub fn a_receiver_stores_what_the_pipeline_stores(setup: &Setup, folder: &str) {
    let flags =
        format!("{SMALL} --udp 127.0.0.1:0 --stage egress --receivers 1 --output {folder}/here.h5");
    let (mut pipeline, listener) = setup.listen("pipeline", &flags);
    let receiver = setup.receive(&listener, &format!("--output {folder}/there.h5"));
    let to = address(&mut pipeline);
    (0..2).for_each(|_| source(setup, &format!("{to} {SLOW} --first-batch 5 --batches 2")));
    pipeline.signal(SIGINT);
    let (sent, received) = (pipeline.succeeds(), receiver.succeeds());
    assert!(
        sent["written"] == 64 && sent["egress"]["delivered"] == 64 && received["written"] == 64
    );
    let checks = r#"
here, there = (h5py.File(name)["entry/data"] for name in ("here.h5", "there.h5"))
assert all(np.array_equal(here[name], there[name]) for name in here)
assert list(there["run"]) == [0] * 32 + [1] * 32 and list(there["source_sequence"]) == 2 * list(range(80, 112))
"#;
    judge(folder, checks);
}

pub fn a_count_of_images_runs_from_the_first_for_file_and_receivers(setup: &Setup, folder: &str) {
    source(setup, &format!("--pcap {folder}/a.pcap --first-image 15 --images 32"));
    let flags = format!("{SMALL} --pcap {folder}/a.pcap --stage egress --images 20");
    // An older receiver that asks for the count takes only the numbers below it.
    for (receiving, images) in
        [("--images 20", 20), ("--protocol 1.1", 20), ("--protocol 1.1 --images 20", 5)]
    {
        let (pipeline, listener) =
            setup.listen("pipeline", &format!("{flags} --output {folder}/a.npy --overwrite"));
        assert_eq!(setup.receive(&listener, receiving).succeeds()["images"], images);
        let summary = pipeline.succeeds();
        assert!(summary["written"] == 20 && summary["egress"]["dropped"] == 20 - images);
    }
}

pub fn a_frozen_viewer_costs_the_file_nothing(setup: &Setup, folder: &str) {
    let flags = format!("{SMALL} --udp 127.0.0.1:0 --stage egress --peer-timeout 60 --slots 96");
    let (mut pipeline, listener) =
        setup.listen("pipeline", &format!("{flags} --output {folder}/a.h5"));
    let to = address(&mut pipeline);
    let viewer = setup.receive(&listener, "");
    viewer.signal(SIGSTOP);
    sleep(Duration::from_millis(100));
    source(setup, &format!("{to} {SLOW} --batches 12"));
    viewer.signal(SIGCONT);
    pipeline.signal(SIGINT);
    let summary = pipeline.succeeds();
    assert!(summary["written"] == 192 && summary["egress"]["dropped"] != 0, "{summary}");
}
