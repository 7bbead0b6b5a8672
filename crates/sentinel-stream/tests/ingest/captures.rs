//! Replays, sound and damaged.

use std::time::Duration;

use sentinel_host::Backend;
use sentinel_stream::Geometry;
use sentinel_stream::input::Pcap;
use sentinel_stream::pipeline::PipelineConfig;
use sentinel_stream::source::{Destination, Faults, Source};
use sentinel_stream::wire::{DEFAULT_PORT, Reject, Route};
use tempfile::NamedTempFile;

use crate::frames::{
    self, ETHERNET, block, datagrams, ethernet, file, framed, ipv4, ipv6, pcap, pcap_bytes,
    pcapng_bytes, udp,
};
use crate::{Output, Test, assembling, assert_says, config, send, small, source, tests};

pub const TESTS: &[Test] = tests![
    every_framing_gives_the_same_images,
    pcapng_may_mix_interfaces_and_sections,
    each_bad_packet_is_rejected_alone,
    joining_at_slot_100_loses_only_the_partial_image,
    slot_0_may_come_last,
    a_damaged_stream_is_accounted_for,
    timeouts_follow_the_captures_clock,
    a_cut_off_capture_yields_its_complete_images,
    a_wrong_set_up_is_named,
    a_checksum_is_checked_unless_it_is_absent_or_unfinished,
    a_stray_costs_nothing_and_a_restart_loses_nothing,
    one_of_two_streams_is_followed,
    a_clock_that_steps_neither_fires_nor_freezes_timeouts,
    pcapng_is_read_whatever_its_options,
    damage_near_the_end_is_not_taken_for_a_cut,
    files_that_are_no_sound_capture_are_named,
];

fn replay_with(backend: Backend, file: &NamedTempFile, config: &PipelineConfig) -> Output {
    Output::of(assembling(backend, frames::open(file, config.geometry), config), config.geometry)
}

fn replay(backend: Backend, file: &NamedTempFile) -> Output {
    replay_with(backend, file, &config(small()))
}

fn over_ethernet(datagrams: &[Vec<u8>]) -> impl DoubleEndedIterator<Item = Vec<u8>> {
    datagrams.iter().map(|datagram| ethernet(datagram))
}

fn every_framing_gives_the_same_images(backend: Backend) {
    type Frame = fn(&[u8]) -> Vec<u8>;
    let framings: [(u32, Frame); 11] = [
        (ETHERNET, ethernet),
        (ETHERNET, |d| framed(&[0x86dd], &ipv6(d))),
        // VLAN 100 at priority 2, then inside a provider's tag, then with a frame check.
        (ETHERNET, |d| framed(&[0x8100, 2 << 13 | 100, 0x0800], &ipv4(d))),
        (ETHERNET, |d| framed(&[0x88a8, 7, 0x8100, 100, 0x0800], &ipv4(d))),
        (ETHERNET | 0x2400_0000, |d| [ethernet(d), vec![0xee; 4]].concat()),
        // Linux's `any` device in both versions, BSD loopback, and raw IP.
        (113, |d| framed(&[0, 0x0800], &ipv4(d))),
        (113, |d| framed(&[0, 0x8100, 100, 0x0800], &ipv4(d))),
        (276, |d| [vec![8, 0], vec![0; 18], ipv4(d)].concat()),
        (0, |d| [vec![2, 0, 0, 0], ipv4(d)].concat()),
        (101, ipv4),
        (229, ipv6),
    ];
    let datagrams = datagrams(small(), 0..3);
    for (link, frame) in framings {
        replay(backend, &pcap(link, datagrams.iter().map(|d| frame(d)))).expect(0..3);
    }
    let big_endian =
        pcap_bytes(ETHERNET, 65535, u32::to_be_bytes, (0..).zip(over_ethernet(&datagrams)));
    replay(backend, &file(&big_endian)).expect(0..3);
}

fn pcapng_may_mix_interfaces_and_sections(backend: Backend) {
    const USB: u32 = 189;
    let (first, second) = (datagrams(small(), 0..2), datagrams(small(), 2..4));
    let mixed = first.iter().flat_map(|d| [(0, 0, vec![1; 9]), (1, 0, ipv4(d))]);
    let sections = [
        pcapng_bytes(&[USB, 101], mixed),
        pcapng_bytes(&[ETHERNET], over_ethernet(&second).map(|frame| (0, 0, frame))),
    ];
    let stats = replay(backend, &file(&sections.concat())).expect(0..4);
    assert_eq!(stats.packets.rejected(Reject::OtherTraffic), 8);
}

fn each_bad_packet_is_rejected_alone(backend: Backend) {
    let good = datagrams(small(), 0..4);
    let changed = |index: usize| {
        let mut datagram = good[5].clone();
        datagram[index] ^= 1;
        datagram[40] ^= 1;
        ethernet(&datagram)
    };
    let foreign = datagrams(Geometry::new(64, 32, 2048, None).unwrap(), 1..2);
    let bad = [
        (Reject::OtherTraffic, framed(&[0x0806], &[0; 28])),
        (Reject::OtherTraffic, framed(&[0x0800], &udp(1, 53, &good[5]))),
        (Reject::OtherTraffic, vec![1, 2, 3]),
        (Reject::BadMagic, changed(0)),
        (Reject::BadVersion, changed(4)),
        (Reject::BadCrc, changed(9)),
        (Reject::BadLength, ethernet(&good[5][..500])),
        (Reject::BadLength, ethernet(&[])),
        (Reject::Truncated, ethernet(&good[5])[..500].into()),
        (Reject::WrongGeometry, ethernet(&foreign[0])),
        (Reject::Duplicate, ethernet(&[&good[4][..38], &[0; 1024]].concat())),
    ];
    let frames = over_ethernet(&good[..5])
        .chain(bad.iter().map(|(_, frame)| frame.clone()))
        .chain(over_ethernet(&good[5..]));
    let stats = replay(backend, &pcap(ETHERNET, frames)).expect(0..4);
    for cause in Reject::ALL {
        let expected = bad.iter().filter(|(reject, _)| *reject == cause).count();
        assert_eq!(stats.packets.rejected(cause), expected as u64, "{cause:?}");
    }
}

fn joining_at_slot_100_loses_only_the_partial_image(backend: Backend) {
    let file = pcap(ETHERNET, over_ethernet(&datagrams(Geometry::STANDARD, 0..32)[100..]));
    let stats = replay_with(backend, &file, &config(Geometry::STANDARD)).expect(7..32);
    assert_eq!((stats.lost.total(), stats.wasted_packets), (1, 12));
}

fn slot_0_may_come_last(backend: Backend) {
    let mut batch = datagrams(Geometry::STANDARD, 0..16);
    batch.rotate_left(1);
    replay_with(backend, &pcap(ETHERNET, over_ethernet(&batch)), &config(Geometry::STANDARD))
        .expect(0..16);
}

fn a_damaged_stream_is_accounted_for(backend: Backend) {
    // With the second geometry, neighbouring fragments share 16-byte pieces of the slot.
    for geometry in [small(), Geometry::new(37, 11, 202, None).unwrap()] {
        let file = NamedTempFile::new().unwrap();
        let faults = Faults { loss: 0.01, reorder: 0.3, duplicate: 0.05, seed: 3 };
        let capture = Destination::Pcap {
            path: file.path().into(),
            overwrite: true,
            route: Route::default(),
        };
        let sent = send(
            &Source { faults, first_image: (16 << 32) - 21 * 16, ..source(geometry, 60) },
            &capture,
        );

        let Output { stats, sequences, error } = replay_with(backend, &file, &config(geometry));
        assert!(error.is_none() && sequences.last() > Some(&(16 << 32)));
        assert_eq!(stats.packets.received(), sent.packets);
        assert_eq!(stats.packets.rejected(Reject::Duplicate), sent.duplicated);
        assert_eq!(stats.delivered + stats.lost.total(), sent.images);
        assert!((1..=sent.lost).contains(&stats.lost.total()), "{stats:?}");
        let fragments = geometry.fragments_per_image() as u64;
        assert_eq!(stats.wasted_packets + sent.lost, stats.lost.total() * fragments);
    }
}

fn timeouts_follow_the_captures_clock(backend: Backend) {
    let frames: Vec<_> = over_ethernet(&datagrams(small(), 0..3)).collect();
    let paused =
        |pause: u32| (0..).map(move |index| if index < 7 { 0 } else { pause }).zip(frames.clone());
    let classic = pcap_bytes(ETHERNET, 65535, u32::to_le_bytes, paused(2_000_000));
    let modern =
        pcapng_bytes(&[ETHERNET], paused(2_000_000_000).map(|(time, frame)| (0, time, frame)));
    for file in [file(&classic), file(&modern)] {
        let waiting =
            |millis| PipelineConfig { timeout: Duration::from_millis(millis), ..config(small()) };
        replay_with(backend, &file, &waiting(2001)).expect(0..3);
        let stats = replay_with(backend, &file, &waiting(1999)).expect([0, 2]);
        assert_eq!((stats.lost.timed_out, stats.packets.rejected(Reject::Late)), (1, 1));
    }
}

fn a_cut_off_capture_yields_its_complete_images(backend: Backend) {
    let datagrams = datagrams(small(), 0..3);
    let classic =
        pcap_bytes(ETHERNET, 65535, u32::to_le_bytes, (0..).zip(over_ethernet(&datagrams)));
    let modern = pcapng_bytes(&[ETHERNET], over_ethernet(&datagrams).map(|frame| (0, 0, frame)));
    for bytes in [classic, modern] {
        assert!(!replay(backend, &file(&bytes)).expect(0..3).cut_off);
        let stats = replay(backend, &file(&bytes[..bytes.len() - 100])).expect(0..2);
        assert!(stats.cut_off && stats.lost.unfinished == 1);
    }
}

fn a_wrong_set_up_is_named(backend: Backend) {
    // One image is too few to be sure before the end, and 40 are enough.
    for images in [1, 40] {
        let stream = datagrams(small(), 0..images);
        for snap in [64, 96, 1000] {
            let cut =
                pcap_bytes(ETHERNET, snap, u32::to_le_bytes, (0..).zip(over_ethernet(&stream)));
            replay(backend, &file(&cut)).expect_error("snap length");
        }

        let pieces = over_ethernet(&stream).flat_map(|frame| {
            let piece = |flags_and_offset: u16| {
                let mut piece = frame[..14 + 20 + 512].to_vec();
                piece[16..18].copy_from_slice(&532_u16.to_be_bytes());
                piece[20..22].copy_from_slice(&flags_and_offset.to_be_bytes());
                piece
            };
            [piece(0x2000), piece(512 / 8)]
        });
        let stats = replay(backend, &pcap(ETHERNET, pieces))
            .expect_error("IP fragments: raise the MTU to 1090");
        assert_eq!(
            stats.packets.rejected(Reject::IpFragment),
            stats.packets.rejected(Reject::OtherTraffic)
        );

        // The last differs from ours only in the length of its last fragment.
        for (width, fragment_bytes) in [(128, 1024), (128, 2048), (63, 1024)] {
            let other =
                datagrams(Geometry::new(width, 32, fragment_bytes, None).unwrap(), 0..images);
            replay(backend, &pcap(ETHERNET, over_ethernet(&other)))
                .expect_error("disagrees with the geometry");
        }
    }
}

fn files_that_are_no_sound_capture_are_named(backend: Backend) {
    for (bytes, text) in [
        (&b""[..], "it is empty"),
        (b"\x1f\x8b\x08\0 and so on", "gunzip"),
        (b"\x93NUMPY is no capture, however long it is", "not a pcap or pcapng capture"),
        (b"\n\r\r\n", "not a pcap or pcapng capture"),
    ] {
        assert_says(Pcap::open(&small(), file(bytes).path(), DEFAULT_PORT), text);
    }
    replay(backend, &pcap(189, [vec![0; 64]])).expect_error("its link type is USB");
    replay(backend, &pcap(ETHERNET, [framed(&[0x0800], &udp(1, 53, &[0; 9]))]))
        .expect_error("goes to port 53");

    let mut damaged = pcap_bytes(
        ETHERNET,
        65535,
        u32::to_le_bytes,
        (0..).zip(over_ethernet(&datagrams(small(), 0..2))),
    );
    damaged.resize(damaged.len() + (3 << 20), 0x7f);
    assert_eq!(replay(backend, &file(&damaged)).expect_error("it is damaged").delivered, 2);
}

fn timed(frames: impl IntoIterator<Item = (u32, Vec<u8>)>) -> NamedTempFile {
    file(&pcap_bytes(ETHERNET, 65535, u32::to_le_bytes, frames))
}

fn a_checksum_is_checked_unless_it_is_absent_or_unfinished(backend: Backend) {
    const UDP_CHECKSUM: usize = 14 + 20 + 6;
    let datagrams = datagrams(small(), 0..8);
    for frame in [ethernet, |datagram: &[u8]| framed(&[0x86dd], &ipv6(datagram))] {
        let mut frames = Vec::from_iter(datagrams.iter().map(|datagram| frame(datagram)));
        frames[9][500] ^= 4;
        let stats = replay(backend, &pcap(ETHERNET, frames)).expect([0, 1, 3, 4, 5, 6, 7]);
        assert_eq!((stats.packets.rejected(Reject::BadChecksum), stats.lost.total()), (1, 1));
    }
    // The sum of the addresses, the protocol and the length is all that a sender leaves its card.
    let pseudo_header: u32 = 2 * 0xc000 + 0x0201 + 0x0202 + 17 + 8 + 38 + 1024;
    for field in [0, (pseudo_header % 0xffff) as u16] {
        let mut frames = Vec::from_iter(over_ethernet(&datagrams));
        frames
            .iter_mut()
            .for_each(|frame| frame[UDP_CHECKSUM..][..2].copy_from_slice(&field.to_be_bytes()));
        // Its time to live.
        frames[9][14 + 8] ^= 1;
        replay(backend, &pcap(ETHERNET, frames)).expect([0, 1, 3, 4, 5, 6, 7]);
    }
}

fn a_stray_costs_nothing_and_a_restart_loses_nothing(backend: Backend) {
    let stray = |image| frames::datagrams_of(small(), image, &[0xee; 4096]).remove(3);
    let mut first = datagrams(small(), 0..300);
    for (position, image) in [(1199, 320), (40, 250), (20, 16_000_000), (0, 200)] {
        first.insert(position, stray(image));
    }
    let second = datagrams(small(), 0..64);
    let frames = over_ethernet(&first).map(|frame| (0, frame));
    let stats = replay(
        backend,
        &timed(frames.chain(over_ethernet(&second).map(|frame| (2_000_000, frame)))),
    )
    .expect(0..364);
    assert_eq!((stats.lost.total(), stats.restarts), (0, 1));
}

fn one_of_two_streams_is_followed(backend: Backend) {
    let (first, second) = (datagrams(small(), 0..20), datagrams(small(), 5..45));
    let from = |host, datagram: &Vec<u8>| framed(&[0x0800], &udp(host, DEFAULT_PORT, datagram));
    let both =
        first.iter().zip(&second).flat_map(|(one, other)| [(0, from(1, one)), (0, from(3, other))]);
    let file =
        timed(both.chain(second[80..].iter().map(|datagram| (1_000_000, from(3, datagram)))));
    assert_eq!(replay(backend, &file).expect(0..20).packets.rejected(Reject::OtherSource), 160);
    let chosen = PipelineConfig { from: vec![[192, 0, 2, 3].into()], ..config(small()) };
    replay_with(backend, &file, &chosen).expect(5..45);
    let absent = PipelineConfig { to: vec![[192, 0, 2, 9].into()], ..config(small()) };
    replay_with(backend, &file, &absent).expect_error("the first was from 192.0.2.1 to 192.0.2.2");
}

fn a_clock_that_steps_neither_fires_nor_freezes_timeouts(backend: Backend) {
    const SECOND: u32 = 1_000_000;
    let stream = datagrams(small(), 0..8);
    let stamped = |time: fn(usize) -> u32| (0..).map(time).zip(over_ethernet(&stream));
    // Each of these comes just before the last packet of image 2.
    for odd in [
        (900 * SECOND, framed(&[0x0806], &[0; 28])),
        (900 * SECOND, ethernet(&stream[10])),
        (0, ethernet(&stream[10])),
    ] {
        let mut frames = Vec::from_iter(stamped(|_| 50 * SECOND));
        frames.insert(11, odd);
        replay(backend, &timed(frames)).expect(0..8);
    }
    let back_then_a_pause = stamped(|index| match index {
        0..7 => 900 * SECOND,
        7..23 => SECOND,
        _ => 2 * SECOND,
    });
    assert_eq!(
        replay(backend, &timed(back_then_a_pause)).expect([0, 1, 2, 3, 4, 6, 7]).lost.timed_out,
        1
    );
}

fn pcapng_is_read_whatever_its_options(backend: Backend) {
    let stream = datagrams(small(), 0..3);
    for (resolution, per_second) in [(12, 1_000_000_000_000), (0x80 | 32, 1 << 32), (3, 1000_u64)] {
        // A comment in Latin-1, a reserved field that is set, and a large block of an unknown type.
        let mut bytes = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0, 1 | 4 << 16], b"caf\xe9");
        bytes.extend(block(1, &[ETHERNET | 7 << 16, 0, 9 | 1 << 16, resolution, 0], &[]));
        bytes.extend(block(0xbad, &[], &vec![1; 3 << 20]));
        for (index, frame) in over_ethernet(&stream).enumerate() {
            let (ticks, len) = (if index < 7 { 0 } else { 2 * per_second }, frame.len() as u32);
            bytes.extend(block(6, &[0, (ticks >> 32) as u32, ticks as u32, len, len], &frame));
        }
        let waiting =
            |millis| PipelineConfig { timeout: Duration::from_millis(millis), ..config(small()) };
        replay_with(backend, &file(&bytes), &waiting(2001)).expect(0..3);
        replay_with(backend, &file(&bytes), &waiting(1999)).expect([0, 2]);
    }
}

fn damage_near_the_end_is_not_taken_for_a_cut(backend: Backend) {
    let frames = Vec::from_iter(over_ethernet(&datagrams(small(), 0..3)));
    let classic = pcap_bytes(ETHERNET, 65535, u32::to_le_bytes, (0..).zip(frames.clone()));
    let modern = pcapng_bytes(&[ETHERNET], frames.iter().map(|frame| (0, 0, frame.clone())));
    // The lengths of the last frame but one.
    let places = [
        classic.len() - 2 * (16 + frames[0].len()) + 8,
        modern.len() - 24 - 2 * (32 + frames[0].len()) + 4,
    ];
    for (mut bytes, length) in [classic, modern].into_iter().zip(places) {
        bytes[length + 1] |= 0x40;
        assert_eq!(
            replay(backend, &file(&bytes)).expect_error("it is damaged at byte").delivered,
            2
        );
    }
}
