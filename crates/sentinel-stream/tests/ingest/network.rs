//! Live inputs. Each test sends while the pipeline is not being polled, so the kernel's buffers
//! hold the stream and nothing depends on timing.

use std::net::{SocketAddr, UdpSocket};
use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::task::Poll;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use sentinel_host::Backend;
use sentinel_stream::format::{Detector, Sls};
use sentinel_stream::input::{Ethernet, EthernetOptions, Input, Udp, UdpOptions};
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage, Survey};
use sentinel_stream::source::{Destination, Faults, Source};
use sentinel_stream::wire::{MacAddress, Reject, Route};
use sentinel_stream::{Geometry, PixelOps};
use sentinel_test_network::{RECEIVER, RECEIVER_MAC, SENDER, replace_veth, with_veth};

use crate::{
    Output, Test, assembling, assert_is_pattern, assert_says, bus, config, frames, send, small,
    source, tests,
};

pub const ON_LOOPBACK: &[Test] = tests![
    udp_follows_a_source_that_restarts,
    silence_is_known_even_if_it_is_read_late,
    udp_follows_one_sender,
    udp_counts_what_the_kernel_drops,
    udp_names_a_larger_geometry,
    live_input_drops_whole_images_while_the_slots_are_held,
    a_live_image_times_out,
];

pub const IN_A_NAMESPACE: &[Test] = tests![
    frames_cross_veth_tagged_or_not,
    several_queues_share_one_flow,
    a_ring_that_is_too_small_shows_as_kernel_drops,
    frames_that_this_host_sends_are_not_seen_twice,
    udp_works_over_ipv6_and_multicast,
    a_small_mtu_is_named_at_either_end,
    raw_ethernet_says_which_privilege_it_needs,
    frames_for_another_host_need_promiscuous_mode,
    a_frame_that_nothing_has_checked_is_checked,
    joined_datagrams_name_offload,
    an_interface_that_is_removed_ends_the_stream,
    two_ports_make_one_image_on_each_input,
];

fn finish(mut pipeline: Pipeline<PixelOps>, geometry: Geometry) -> Output {
    pipeline.stop().unwrap();
    Output::of(pipeline, geometry)
}

fn udp_at(address: &str, interface: Option<&str>) -> (Udp, Destination) {
    let (address, interface) =
        (address.parse::<SocketAddr>().unwrap(), interface.map(String::from));
    let options = UdpOptions {
        address,
        interface: interface.clone(),
        buffer_bytes: 1 << 20,
        second_port: None,
    };
    let input = Udp::open(&small(), &options).unwrap();
    let to = SocketAddr::new(address.ip(), input.address().unwrap().port());
    (input, Destination::Udp { to, interface })
}

fn over_udp(backend: Backend, config: &PipelineConfig) -> (Pipeline<PixelOps>, Destination) {
    let (input, destination) = udp_at("127.0.0.1:0", None);
    (assembling(backend, input, config), destination)
}

fn udp_follows_a_source_that_restarts(backend: Backend) {
    let (pipeline, destination) = over_udp(backend, &config(small()));
    for epoch in [7, 8] {
        send(
            &Source { epoch: NonZeroU64::new(epoch).unwrap(), ..source(small(), 1) },
            &destination,
        );
    }
    assert_eq!(finish(pipeline, small()).expect(0..32).restarts, 1);
}

fn udp_counts_what_the_kernel_drops(backend: Backend) {
    let (pipeline, destination) = over_udp(backend, &config(small()));
    let sent = send(&source(small(), 40), &destination);
    let stats = finish(pipeline, small()).stats;
    assert!(stats.kernel_drops > 0 && stats.delivered > 0, "{stats:?}");
    assert_eq!(stats.packets.received() + stats.kernel_drops, sent.packets);
}

fn udp_names_a_larger_geometry(backend: Backend) {
    let (pipeline, destination) = over_udp(backend, &config(small()));
    send(&source(Geometry::new(64, 64, 2048, None).unwrap(), 1), &destination);
    finish(pipeline, small()).expect_error("2048 bytes in slot");
}

fn live_input_drops_whole_images_while_the_slots_are_held(backend: Backend) {
    let (mut pipeline, destination) =
        over_udp(backend, &PipelineConfig { window: Some(2), slots: Some(4), ..config(small()) });
    send(&source(small(), 1), &destination);
    pipeline.stop().unwrap();
    let held: Vec<_> = pipeline.by_ref().map(Result::unwrap).inspect(assert_is_pattern).collect();
    let stats = pipeline.stats();
    assert_eq!(
        (held.len(), stats.lost.no_slot, stats.packets.rejected(Reject::NoSlot)),
        (4, 12, 48)
    );
}

fn a_live_image_times_out(backend: Backend) {
    let (mut pipeline, destination) = over_udp(backend, &config(small()));
    let sent = send(
        &Source {
            faults: Faults { loss: 0.05, seed: 2, ..Faults::default() },
            ..source(small(), 1)
        },
        &destination,
    );
    assert!(sent.lost > 0);
    // No later packet and no end of the stream pushes the incomplete images out.
    for _ in 0..6000 {
        if let Poll::Ready(image) = pipeline.poll(Duration::from_millis(10)).unwrap() {
            assert_is_pattern(&image.unwrap());
        }
        let stats = pipeline.stats();
        if stats.delivered + stats.lost.timed_out == 16 {
            return assert!(stats.lost.timed_out > 0);
        }
    }
    panic!("{:?}", pipeline.stats());
}

fn raw(interface: &str, vlan: Option<(u16, u8)>) -> Destination {
    let route = Route { to_mac: MacAddress(RECEIVER_MAC), vlan, ..Route::default() };
    Destination::Ethernet { interface: interface.into(), route }
}

fn ring(geometry: Geometry, interface: &str, queues: usize, mebibytes: usize) -> Ethernet {
    let options = EthernetOptions { queues, buffer_bytes: mebibytes << 20, ..Default::default() };
    Ethernet::open(&geometry, interface, &options).unwrap()
}

fn frames_cross_veth_tagged_or_not(backend: Backend) {
    let geometry = Geometry::STANDARD;
    let test = || {
        // Five batches go through a ring that holds two.
        let mut pipeline = assembling(backend, ring(geometry, RECEIVER, 1, 5), &config(geometry));
        let mut source = source(geometry, 1);
        for (batch, vlan) in (0..5).zip([None, Some((100, 2))].into_iter().cycle()) {
            source.first_image = 16 * batch;
            send(&source, &raw(SENDER, vlan));
            let images = pipeline.by_ref().take(16).map(Result::unwrap).inspect(assert_is_pattern);
            assert!(images.map(|image| image.sequence).eq((16 * batch..).take(16)));
            assert!(pipeline.poll(Duration::ZERO).unwrap().is_pending());
        }
        assert_eq!(pipeline.stats().kernel_drops, 0);
    };
    with_veth(8258, test).unwrap();
}

fn several_queues_share_one_flow(backend: Backend) {
    let test = || {
        // The 5120 packets fit only if all four rings share them. They are also far
        // more than the window, which a queue that is read ahead of the others would overrun.
        let config = PipelineConfig { window: Some(32), ..config(small()) };
        let pipeline = assembling(backend, ring(small(), RECEIVER, 4, 8), &config);
        send(&source(small(), 80), &raw(SENDER, Some((100, 2))));
        assert_eq!(finish(pipeline, small()).expect(0..1280).kernel_drops, 0);

        let config = PipelineConfig { window: Some(1280), ..config };
        let pipeline = assembling(backend, ring(small(), RECEIVER, 4, 8), &config);
        let faults = Faults { reorder: 0.5, ..Faults::default() };
        send(&Source { threads: 3, faults, ..source(small(), 80) }, &raw(SENDER, None));
        finish(pipeline, small()).expect(0..1280);
    };
    with_veth(1500, test).unwrap();
}

fn a_ring_that_is_too_small_shows_as_kernel_drops(backend: Backend) {
    let test = || {
        let pipeline = assembling(backend, ring(small(), RECEIVER, 1, 1), &config(small()));
        let sent = send(&source(small(), 20), &raw(SENDER, None));
        let stats = finish(pipeline, small()).stats;
        assert!(stats.kernel_drops > 0 && stats.delivered > 0, "{stats:?}");
        // The link's own IPv6 start-up may add a few.
        let extra = (stats.packets.accepted() + stats.kernel_drops).checked_sub(sent.packets);
        assert!(extra.is_some_and(|extra| extra < 20), "{stats:?}");
    };
    with_veth(1500, test).unwrap();
}

fn frames_that_this_host_sends_are_not_seen_twice(backend: Backend) {
    let test = || {
        let pipeline = assembling(backend, ring(small(), "lo", 1, 1), &config(small()));
        let (_listener, destination) = udp_at("[::1]:4096", None);
        let sent = send(&source(small(), 1), &destination);
        assert_eq!(finish(pipeline, small()).expect(0..16).packets.received(), sent.packets);
    };
    with_veth(1500, test).unwrap();
}

fn udp_works_over_ipv6_and_multicast(backend: Backend) {
    let test = || {
        for (address, interface) in [("[::1]:0", None), ("239.1.2.3:4096", Some("lo"))] {
            let (input, destination) = udp_at(address, interface);
            let pipeline = assembling(backend, input, &config(small()));
            send(&source(small(), 1), &destination);
            finish(pipeline, small()).expect(0..16);
        }
    };
    with_veth(1500, test).unwrap();
}

fn a_small_mtu_is_named_at_either_end(backend: Backend) {
    let test = || {
        let text = "an MTU of 1500, but these fragments need an MTU of 8258";
        assert_says(
            Ethernet::open(&Geometry::STANDARD, RECEIVER, &EthernetOptions::default()),
            text,
        );
        for destination in [
            raw(SENDER, None),
            Destination::Udp { to: Route::default().to.into(), interface: None },
        ] {
            assert_says(
                source(Geometry::STANDARD, 1).run(&destination, &AtomicBool::new(false)),
                text,
            );
        }

        // The size that the message offers does fit.
        assert_says(
            Ethernet::open(&Geometry::STANDARD, RECEIVER, &EthernetOptions::default()),
            "fragment-bytes to 1424",
        );
        let geometry = Geometry::new(256, 256, 1424, None).unwrap();
        let pipeline = assembling(backend, ring(geometry, RECEIVER, 1, 4), &config(geometry));
        send(&source(geometry, 1), &raw(SENDER, None));
        finish(pipeline, geometry).expect(0..16);
    };
    with_veth(1500, test).unwrap();
}

fn raw_ethernet_says_which_privilege_it_needs(_: Backend) {
    let test = || {
        // Capabilities belong to a thread, and this one ends with the test.
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::NET_RAW);
        set_capabilities(None, sets).unwrap();
        assert_says(Ethernet::open(&small(), RECEIVER, &EthernetOptions::default()), "CAP_NET_RAW");
        assert_says(
            source(small(), 1).run(&raw(SENDER, None), &AtomicBool::new(false)),
            "CAP_NET_RAW",
        );
        assert_says(
            Ethernet::open(&small(), "eth9", &EthernetOptions::default()),
            "there is no interface eth9",
        );
    };
    with_veth(1500, test).unwrap();
}

fn silence_is_known_even_if_it_is_read_late(backend: Backend) {
    let (pipeline, destination) = over_udp(backend, &config(small()));
    let source = source(small(), 1);
    send(&source, &destination);
    std::thread::sleep(Duration::from_millis(300));
    send(&source, &destination);
    assert_eq!(finish(pipeline, small()).expect(0..32).restarts, 1);
}

fn udp_follows_one_sender(backend: Backend) {
    let (mut pipeline, Destination::Udp { to, .. }) = over_udp(backend, &config(small())) else {
        unreachable!()
    };
    for (index, datagram) in frames::datagrams(small(), 0..8).iter().enumerate() {
        // Each comes from a port of its own.
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(datagram, to).unwrap();
        let other = [&datagram[..38], &[index as u8; 1024]].concat();
        UdpSocket::bind("127.0.0.2:0").unwrap().send_to(&other, to).unwrap();
    }
    pipeline.stop().unwrap();
    assert_eq!(pipeline.by_ref().map(Result::unwrap).inspect(assert_is_pattern).count(), 8);
    let notices = Vec::from_iter(
        std::iter::from_fn(|| pipeline.next_notice()).map(|notice| notice.to_string()),
    );
    assert!(
        notices.len() == 1 && notices[0].contains("another from 127.0.0.2 to 127.0.0.1"),
        "{notices:?}"
    );
}

fn frames_for_another_host_need_promiscuous_mode(backend: Backend) {
    let test = || {
        let route = Route { to_mac: MacAddress([2, 0, 0, 0, 0, 9]), ..Route::default() };
        let [strict, promiscuous] = [false, true].map(|promiscuous| {
            let options =
                EthernetOptions { promiscuous, buffer_bytes: 1 << 20, ..Default::default() };
            assembling(
                backend,
                Ethernet::open(&small(), RECEIVER, &options).unwrap(),
                &config(small()),
            )
        });
        send(&source(small(), 1), &Destination::Ethernet { interface: SENDER.into(), route });
        assert_eq!(finish(strict, small()).expect_error("--promiscuous").delivered, 0);
        finish(promiscuous, small()).expect(0..16);
    };
    with_veth(1500, test).unwrap();
}

fn a_frame_that_nothing_has_checked_is_checked(backend: Backend) {
    let test = || {
        let pipeline = assembling(backend, ring(small(), RECEIVER, 1, 1), &config(small()));
        let socket =
            socket2::Socket::new(socket2::Domain::PACKET, socket2::Type::RAW, None).unwrap();
        let mut links =
            nix::ifaddrs::getifaddrs().unwrap().filter(|entry| entry.interface_name == SENDER);
        let link = links.find_map(|entry| entry.address?.as_link_addr().copied()).unwrap();
        nix::sys::socket::bind(std::os::fd::AsRawFd::as_raw_fd(&socket), &link).unwrap();
        for (index, datagram) in frames::datagrams(small(), 0..4).iter().enumerate() {
            let mut frame = frames::ethernet(datagram);
            frame[..6].copy_from_slice(&RECEIVER_MAC);
            frame[500] ^= u8::from(index == 9);
            socket.send(&frame).unwrap();
        }
        assert_eq!(
            finish(pipeline, small()).expect([0, 1, 3]).packets.rejected(Reject::BadChecksum),
            1
        );
    };
    with_veth(1500, test).unwrap();
}

fn joined_datagrams_name_offload(backend: Backend) {
    let test = || {
        let raw = assembling(backend, ring(small(), "lo", 1, 1), &config(small()));
        let by_socket = assembling(backend, udp_at("127.0.0.1:4096", None).0, &config(small()));
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        setsockopt(&socket, sockopt::UdpGsoSegment, &(38 + 1024)).unwrap();
        socket.send_to(&frames::datagrams(small(), 0..4).concat(), "127.0.0.1:4096").unwrap();
        finish(raw, small()).expect_error("offload");
        finish(by_socket, small()).expect(0..4);
    };
    with_veth(1500, test).unwrap();
}

fn an_interface_that_is_removed_ends_the_stream(backend: Backend) {
    let test = || {
        let pipeline = assembling(backend, ring(small(), RECEIVER, 1, 1), &config(small()));
        send(&source(small(), 1), &raw(SENDER, None));
        replace_veth(1500).unwrap();
        let stats =
            Output::of(pipeline, small()).expect_error("the interface receiver was removed");
        assert_eq!(stats.delivered, 16);
    };
    with_veth(1500, test).unwrap();
}

fn two_ports_make_one_image_on_each_input(backend: Backend) {
    let test = || {
        let (bus, unknown) =
            (bus(backend), Sls { two_ports: true, rows: Some(64), ..Sls::default() });
        let (second_port, buffer_bytes) = (Some(4097), 8 << 20);
        let udp =
            Udp::open(&unknown, &UdpOptions { second_port, buffer_bytes, ..Default::default() });
        let options =
            EthernetOptions { second_port, buffer_bytes, queues: 2, ..Default::default() };
        let inputs: [Box<dyn Input>; 2] =
            [Box::new(udp.unwrap()), Box::new(Ethernet::open(&unknown, "lo", &options).unwrap())];
        let module = Source {
            count: Some(10),
            ..Source::new(Sls { detector: Some(Detector::Jungfrau), ..unknown })
        };
        send(&module, &Destination::Udp { to: Route::default().to.into(), interface: None });
        for input in inputs {
            let config = PipelineConfig { images: Some(10), window: Some(8), ..Default::default() };
            let mut survey = Survey::new(&bus, input, Box::new(unknown), &config).unwrap();
            survey.wait().unwrap();
            let images =
                Pipeline::after(survey, &bus, Stage::assemble()).unwrap().map(Result::unwrap);
            assert!(images.inspect(assert_is_pattern).map(|image| image.sequence).eq(1..11));
        }
    };
    with_veth(9000, test).unwrap();
}
