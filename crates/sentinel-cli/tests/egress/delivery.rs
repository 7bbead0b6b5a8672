//! Delivered means kept, and links that are odd but healthy lose nothing.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGKILL, SIGSTOP};
use sentinel_stream::npy::NpyWriter;
use sentinel_stream::pattern;

use crate::namespaces::{FIRST_ADDRESS, Namespaces};
use crate::process::Setup;
use crate::{ENDLESS, SMALL, assert_holds, balanced, count, flow, validated};

/// The `u64`s of one of the arrays beside an output file.
fn numbers(path: &Path) -> Vec<u64> {
    let bytes = fs::read(path).unwrap();
    let header = 10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]));
    bytes[header..].as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

fn limited(setup: &Setup, limit: &str) -> Setup {
    Setup { wrapper: vec!["prlimit".into(), limit.into()], ..setup.clone() }
}

pub fn a_receiver_that_cannot_write_says_so(setup: &Setup) {
    // The first fails after the stream's end, and the second in its middle.
    for (images, protocol) in [(1300, "1.2"), (9000, "1.2"), (9000, "1.1")] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.npy");
        let (mut producer, address) =
            setup.listen("send", &format!("{SMALL} --images {images} --fail-stop"));
        let flags = format!("--protocol {protocol} --output {}", path.display());
        let receiver = limited(setup, "--fsize=5000000").receive(&address, &flags);
        assert_eq!(receiver.fails("File too large")["written"], 1220);
        assert_eq!(producer.expect("lost").contains("File too large"), protocol == "1.2");
        let sent = balanced(producer.fails("before it confirmed them: 1220-"));
        assert_eq!((count(&sent, "delivered"), count(&sent, "receivers_lost")), (1220, 1));
        assert_holds(&path, 1220, pattern::pixel);
    }
}

pub fn each_image_is_in_a_file_or_named(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a.npy", "b.npy"].map(|name| folder.path().join(name));
    let (producer, address) =
        setup.listen("send", &format!("{SMALL} --rate 0.03 --images 3000 --receivers 2"));
    let [killed, other] = paths
        .each_ref()
        .map(|path| setup.receive(&address, &format!("--output {}", path.display())));
    flow();
    killed.signal(SIGSTOP);
    flow();
    killed.signal(SIGKILL);
    other.succeeds();

    let sent = balanced(producer.fails("before it confirmed them"));
    let unknown: Vec<[u64; 2]> = serde_json::from_value(sent["unknown_sequences"].clone()).unwrap();
    let mut found = Vec::from_iter(unknown.iter().flat_map(|&[first, last]| first..=last));
    assert_eq!(found.len() as u64, count(&sent, "unknown"));
    for path in paths {
        let readable = sentinel_stream::npy::NpyReader::open(&path).unwrap().count();
        found.extend(&numbers(&NpyWriter::sequences_path(&path))[..readable as usize]);
    }
    found.sort_unstable();
    found.dedup();
    assert_eq!(found, Vec::from_iter(0..3000));
}

pub fn the_runs_of_two_producers_can_be_told_apart(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.npy");
    let (first, address) = setup.listen("send", ENDLESS);
    let mut receiver = setup.receive(&address, &format!("--reconnect --output {}", path.display()));
    flow();
    drop(first);
    receiver.expect("lost");
    setup.start("send", &format!("{SMALL} --images 50 --listen {address}")).succeeds();
    assert_eq!(count(&receiver.succeeds(), "restarts"), 1);
    let facts = numbers(&path.with_extension("facts.npy"));
    let runs = Vec::from_iter(facts.chunks(5).map(|row| row[1]));
    assert!(runs.is_sorted() && runs[0] == 0 && runs.iter().sum::<u64>() == 50);
}

pub fn a_hang_up_leaves_a_whole_file(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.npy");
    let (producer, address) = setup.listen("send", &format!("{ENDLESS} --fail-stop"));
    let receiver = setup.receive(&address, &format!("--output {}", path.display()));
    flow();
    receiver.signal(SIGHUP);
    let images = validated(receiver.succeeds());
    assert_holds(&path, images, pattern::pixel);
    producer.signal(SIGHUP);
    assert_eq!(count(&balanced(producer.succeeds()), "delivered"), images);
}

pub fn ipv6_works(setup: &Setup) {
    let (producer, address) =
        setup.listen("send", &format!("{SMALL} --images 50 --listen [::1]:0"));
    assert_eq!(validated(setup.receive(&address, "").succeeds()), 50);
    producer.succeeds();
}

pub fn a_1_0_producer_may_have_the_defaults_of_ucx(setup: &Setup) {
    let environment = vec![("UCX_MM_ERROR_HANDLING", "n"), ("UCX_CMA_MEMORY_INVALIDATE", "n")];
    let (producer, address) = Setup { environment, ..setup.clone() }.listen("send", "--images 20");
    assert_eq!(validated(setup.receive(&address, "--protocol 1.0 --images 20").succeeds()), 20);
    producer.succeeds();
}

pub fn silent_sockets_are_closed_and_cost_no_receiver(setup: &Setup) {
    let (producer, address) = limited(setup, "--nofile=512").listen("send", ENDLESS);
    let receiver = setup.receive(&address, "");
    let connect = |_| {
        std::thread::sleep(Duration::from_micros(500));
        TcpStream::connect(&address).unwrap()
    };
    let silent = Vec::from_iter((0..600).map(connect));
    let second = setup.receive(&address, "");
    for mut socket in silent {
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
    producer.signal(SIGINT);
    assert_eq!(count(&balanced(producer.succeeds()), "receivers_lost"), 0);
    validated(receiver.succeeds());
    second.succeeds();
}

/// Both the many small images and the one large take several timeouts to cross.
pub fn a_slow_link_loses_nothing(setup: &Setup) {
    let namespaces = Namespaces::new().unwrap();
    namespaces.limit_rate("20mbit");
    let [here, there] = namespaces.setups(setup);
    for (flags, images) in [("--images 64", 64), ("--images 1 --width 2048 --height 2048", 1)] {
        let (producer, address) =
            here.listen("send", &format!("{flags} --peer-timeout 2 --listen {FIRST_ADDRESS}"));
        assert_eq!(validated(there.receive(&address, "").succeeds()), images);
        assert_eq!(count(&producer.succeeds(), "delivered"), images);
    }
}
