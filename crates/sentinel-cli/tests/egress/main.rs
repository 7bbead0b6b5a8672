//! `sentinel send`, `receive` and `pipeline --stage egress` as real processes over real UCX.

mod delivery;
mod namespaces;
mod process;

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP};
use sentinel_host::Backend;
use sentinel_stream::npy::NpyReader;
use sentinel_stream::pattern;
use serde_json::Value;

use delivery::*;
use namespaces::{FIRST_ADDRESS, Namespaces};
use process::Setup;

/// Small images keep the CPU backend quick.
const SMALL: &str = "--width 64 --height 32";
/// A stream that goes on until it is stopped, gently enough for a small machine.
const ENDLESS: &str = "--width 64 --height 32 --rate 0.05 --peer-timeout 3";

type Test = (&'static str, fn(&Setup));

fn main() {
    macro_rules! tests {
        ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn(&Setup))),*] };
    }
    let on_any_transport = tests![
        the_output_file_holds_every_image,
        version_1_0_carries_a_counted_stream,
        a_killed_receiver_is_replaced,
        either_end_is_killed_in_mid_send,
        a_frozen_receiver_is_dropped_and_reconnects,
        a_killed_producer_fails_its_receiver,
        a_frozen_producer_fails_its_receiver,
    ];
    let on_one_transport = tests![
        a_capture_goes_through_the_whole_pipeline,
        two_receivers_share_a_stream,
        ctrl_c_at_either_end_loses_nothing,
        ctrl_c_ends_a_replay_that_waits_for_credit,
        fail_stop_ends_the_stream,
        mistakes_get_clear_errors,
        a_receiver_that_cannot_write_says_so,
        each_image_is_in_a_file_or_named,
        the_runs_of_two_producers_can_be_told_apart,
        a_hang_up_leaves_a_whole_file,
    ];

    let setup =
        |backend, memory, environment| Setup { backend, memory, environment, wrapper: Vec::new() };
    let (cpu, cuda) = (setup("cpu", ["pinned"; 2], vec![]), setup("cuda", ["device"; 2], vec![]));
    let tcp = setup("cpu", ["pinned"; 2], vec![("UCX_TLS", "tcp")]);
    let has_ucx = sentinel_ucx::version().is_ok();
    let has_gpu = Backend::Cuda.describe(0).is_ok();

    let mut trials = Vec::new();
    let mut add = |group: &str, setup: &Setup, tests: &[Test], can_run: bool| {
        for &(name, test) in tests {
            let setup = setup.clone();
            let run = move || {
                test(&setup);
                Ok(())
            };
            trials.push(Trial::test(format!("{group}::{name}"), run).with_ignored_flag(!can_run));
        }
    };
    let all = [&on_any_transport[..], &on_one_transport].concat();
    add("cpu", &cpu, &all, has_ucx);
    add("cuda", &cuda, &all, has_ucx && has_gpu);
    add("tcp", &tcp, &on_any_transport, has_ucx);
    // UCX moves each of these in another way.
    let mid_send = tests![either_end_is_killed_in_mid_send];
    add("cpu::mixed", &setup("cpu", ["device", "pinned"], vec![]), &mid_send, has_ucx);
    for (group, memory, environment) in [
        ("cuda::pinned", ["pinned"; 2], vec![]),
        ("cuda::pinned_to_device", ["pinned", "device"], vec![]),
        ("cuda::device_to_pinned", ["device", "pinned"], vec![]),
        ("cuda::tcp", ["device"; 2], vec![("UCX_TLS", "tcp,cuda_copy")]),
    ] {
        add(group, &setup("cuda", memory, environment), &mid_send, has_ucx && has_gpu);
    }
    add(
        "tcp",
        &tcp,
        &tests![a_cut_link_is_noticed_at_both_ends, a_slow_link_loses_nothing],
        has_ucx && Namespaces::new().is_some(),
    );
    let of_ucx = tests![
        a_1_0_producer_may_have_the_defaults_of_ucx,
        silent_sockets_are_closed_and_cost_no_receiver
    ];
    add("cpu", &cpu, &of_ucx, has_ucx);
    add(
        "cpu",
        &cpu,
        &tests![ipv6_works],
        has_ucx && std::net::TcpListener::bind("[::1]:0").is_ok(),
    );
    add("cpu", &cpu, &tests![a_missing_library_is_explained], true);
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn count(summary: &Value, name: &str) -> u64 {
    summary[name].as_u64().unwrap_or_else(|| panic!("no {name} in {summary}"))
}

/// Checks that a producer's summary accounts for every image.
fn balanced(summary: Value) -> Value {
    let parts: u64 =
        ["delivered", "dropped", "unknown"].iter().map(|name| count(&summary, name)).sum();
    assert_eq!(count(&summary, "generated"), parts, "{summary}");
    summary
}

/// Checks that a receiver got some images, all of them right, and returns their number.
fn validated(summary: Value) -> u64 {
    let images = count(&summary, "images");
    assert!(images > 0 && count(&summary["validation"], "checked") == images, "{summary}");
    assert_eq!(count(&summary["validation"], "corrupt"), 0, "{summary}");
    images
}

/// Lets some images flow.
fn flow() {
    sleep(Duration::from_millis(500));
}

fn assert_holds(path: &Path, images: u64, expected: impl Fn(u64, usize) -> u16) {
    let file = NpyReader::open(path).unwrap();
    assert_eq!((file.count(), file.width(), file.height()), (images, 64, 32));
    let mut bytes = [0; 64 * 32 * 2];
    for sequence in 0..images {
        file.read(sequence, 0, &mut bytes).unwrap();
        let pixels = (0..bytes.len() / 2).flat_map(|index| expected(sequence, index).to_le_bytes());
        assert!(pixels.eq(bytes), "image {sequence} differs");
    }
}

fn the_output_file_holds_every_image(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.npy");
    let (producer, address) = setup.listen("send", &format!("{SMALL} --images 300"));
    let receiver = setup.receive(&address, &format!("--slots 16 --output {}", path.display()));
    assert_eq!(validated(receiver.succeeds()), 300);
    assert_eq!(count(&balanced(producer.succeeds()), "delivered"), 300);

    // The producer has gone, so neither of these may touch the file.
    let again = format!("--connect {address} --wait 0 --output {}", path.display());
    setup.start("receive", &again).fails("pass --overwrite");
    setup.start("receive", &format!("{again} --overwrite")).fails("cannot connect");
    assert_holds(&path, 300, pattern::pixel);
}

fn version_1_0_carries_a_counted_stream(setup: &Setup) {
    let (mut producer, address) = setup.listen("send", "--images 40");
    let receiver = setup.receive(&address, "--protocol 1.0 --images 40 --slots 8");
    producer.expect("protocol 1.0");
    assert_eq!(validated(receiver.succeeds()), 40);
    assert_eq!(count(&balanced(producer.succeeds()), "messages"), 40);
}

/// Writes a capture of 640 images, and returns the pipeline's flags to send them on.
fn replay(setup: &Setup, folder: &Path) -> String {
    let capture = format!("{SMALL} --pcap {}", folder.join("in.pcap").display());
    let mut source = setup.command(&format!("source {capture} --batches 40"));
    assert!(source.output().unwrap().status.success());
    format!("{capture} --stage egress")
}

fn a_capture_goes_through_the_whole_pipeline(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npy");
    let transform = "--scale 0.5 --offset 100";
    let flags = format!("{} {transform}", replay(setup, folder.path()));
    let (producer, address) = setup.listen("pipeline", &flags);
    flow();
    let receiver =
        setup.receive(&address, &format!("{transform} --slots 4 --output {}", path.display()));
    assert_eq!(validated(receiver.succeeds()), 640);
    assert_eq!(count(&balanced(producer.succeeds()["egress"].take()), "delivered"), 640);
    assert_holds(&path, 640, |sequence, index| {
        (f32::from(pattern::pixel(sequence, index)) * 0.5 + 100.0).round_ties_even() as u16
    });
}

fn two_receivers_share_a_stream(setup: &Setup) {
    let (producer, address) = setup.listen("send", &format!("{SMALL} --images 500 --receivers 2"));
    let receivers = [0, 1].map(|_| setup.receive(&address, "--slots 8"));
    let summaries = receivers.map(|receiver| receiver.succeeds());
    assert_eq!(count(&summaries[0], "gaps"), count(&summaries[1], "images"));
    assert_eq!(summaries.map(validated).iter().sum::<u64>(), 500);
    assert_eq!(count(&balanced(producer.succeeds()), "delivered"), 500);
}

fn either_end_is_killed_in_mid_send(setup: &Setup) {
    let (mut producer, address) = setup.listen("send", "--slots 128");
    let (first, second) =
        (setup.receive(&address, "--slots 128"), setup.receive(&address, "--slots 128"));
    flow();
    first.signal(SIGKILL);
    producer.expect("lost");
    flow();
    second.signal(SIGINT);
    validated(second.succeeds());

    let third = setup.receive(&address, "--slots 128");
    flow();
    producer.signal(SIGKILL);
    validated(third.fails("lost the producer"));
}

fn ctrl_c_at_either_end_loses_nothing(setup: &Setup) {
    let (mut producer, address) = setup.listen("send", &format!("{ENDLESS} --fail-stop"));
    let first = setup.receive(&address, "");
    flow();
    first.signal(SIGINT);
    let first = validated(first.succeeds());
    producer.expect("finished");

    let second = setup.receive(&address, "");
    flow();
    producer.signal(SIGINT);
    let summary = balanced(producer.succeeds());
    assert_eq!(count(&summary, "delivered"), first + validated(second.succeeds()));
    assert_eq!(count(&summary, "unknown"), 0);
}

fn ctrl_c_ends_a_replay_that_waits_for_credit(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("{} --receivers 0 --slots 12", replay(setup, folder.path()));
    let (producer, _) = setup.listen("pipeline", &flags);
    flow();
    producer.signal(SIGINT);
    let summary = balanced(producer.succeeds()["egress"].take());
    assert_eq!(count(&summary, "dropped"), count(&summary, "generated"));
}

/// With so few slots, the second receiver gets images only if the first one's came back.
fn a_killed_receiver_is_replaced(setup: &Setup) {
    let (mut producer, address) = setup.listen("send", &format!("{ENDLESS} --slots 4"));
    let first = setup.receive(&address, "");
    first.signal(SIGSTOP);
    flow();
    first.signal(SIGKILL);
    producer.expect("lost");

    let second = setup.receive(&address, "");
    flow();
    producer.signal(SIGINT);
    validated(second.succeeds());
    let summary = balanced(producer.fails("before it confirmed them"));
    assert!(count(&summary, "unknown") >= 4 && count(&summary, "receivers_lost") == 1, "{summary}");
}

/// The receiver wakes to offers of slots that hold other images by now, and must not deliver them.
fn a_frozen_receiver_is_dropped_and_reconnects(setup: &Setup) {
    let (mut producer, address) = setup.listen("send", &format!("{ENDLESS} --overflow drop"));
    let mut receiver = setup.receive(&address, "--reconnect");
    let epoch = |line: String| line.split("epoch").nth(1).unwrap()[..17].to_owned();
    let first_epoch = epoch(producer.expect("connected to"));
    flow();
    receiver.signal(SIGSTOP);
    producer.expect("images unknown");
    flow();
    receiver.signal(SIGCONT);
    receiver.expect("connected to");
    assert_ne!(epoch(producer.expect("connected to")), first_epoch);
    flow();

    producer.signal(SIGINT);
    let (sent, received) = (balanced(producer.succeeds()), receiver.succeeds());
    assert_eq!(count(&received, "images") + count(&received, "gaps"), count(&sent, "generated"));
    assert!(count(&sent, "dropped") > 0 && count(&sent, "delivered") <= validated(received));
}

fn fail_stop_ends_the_stream(setup: &Setup) {
    let (producer, address) = setup.listen("send", &format!("{ENDLESS} --fail-stop"));
    setup.receive(&address, "").signal(SIGKILL);
    balanced(producer.fails("stopped because a receiver was lost"));
}

fn a_killed_producer_fails_its_receiver(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.npy");
    let (producer, address) = setup.listen("send", ENDLESS);
    let receiver = setup.receive(&address, &format!("--output {}", path.display()));
    flow();
    producer.signal(SIGKILL);
    assert_holds(&path, validated(receiver.fails("lost the producer")), pattern::pixel);
}

fn a_frozen_producer_fails_its_receiver(setup: &Setup) {
    let (mut producer, address) = setup.listen("send", &format!("{ENDLESS} --overflow drop"));
    let receiver = setup.receive(&address, "");
    flow();
    producer.signal(SIGSTOP);
    validated(receiver.fails("lost the producer"));
    producer.signal(SIGCONT);
    producer.expect("lost");
    producer.signal(SIGINT);
    balanced(producer.succeeds());
}

fn a_cut_link_is_noticed_at_both_ends(setup: &Setup) {
    let namespaces = Namespaces::new().unwrap();
    let [here, there] = namespaces.setups(setup);
    let (mut producer, address) =
        here.listen("send", &format!("{ENDLESS} --listen {FIRST_ADDRESS}"));
    let mut receiver = there.receive(&address, "--reconnect");
    flow();
    namespaces.set_link("down");
    producer.expect("images unknown");
    receiver.expect("lost");
    namespaces.set_link("up");
    receiver.expect("connected to");
    flow();

    producer.signal(SIGINT);
    let sent = balanced(producer.fails("before it confirmed them"));
    assert!(count(&sent, "delivered") <= validated(receiver.succeeds()));
}

fn mistakes_get_clear_errors(setup: &Setup) {
    let (producer, address) = setup.listen("send", &format!("{SMALL} --images 20"));
    setup.start("send", &format!("--listen {address}")).fails("the port must be free");
    for (flags, error) in [
        ("--width 32 --height 64", "the stream is 20 images of 64 x 32"),
        ("--images 21", "the stream is 20 images of 64 x 32"),
        ("--protocol 1.0 --images 20", "protocol 1.0 needs the same image count"),
        ("--protocol 1.0", "protocol 1.0 needs the image count"),
        ("--slots 0", "1 to 65536 slots"),
    ] {
        setup.start("receive", &format!("--connect {address} {flags}")).fails(error);
    }

    // None of them has cost the stream anything. This one expects other pixels.
    let summary = setup.receive(&address, "--offset 1").fails("20 of 20 images are corrupt");
    assert_eq!(count(&summary["validation"], "corrupt"), 20);
    producer.succeeds();
    setup.start("receive", &format!("--connect {address} --wait 0.2")).fails("cannot connect");
}

fn a_missing_library_is_explained(setup: &Setup) {
    let environment = vec![("SENTINEL_UCX_LIBRARY", "/nonexistent/libucp.so.0")];
    Setup { environment, ..setup.clone() }.start("receive", "").fails("install UCX 1.22");
}
