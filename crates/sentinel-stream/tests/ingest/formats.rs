//! Instruments' formats, built here byte by byte, and one of a user's own.

use std::fmt;

use sentinel_host::Backend;
use sentinel_stream::format::{Format, Gvsp, Layout, PacketSize, Piece, Sls};
use sentinel_stream::pipeline::{Incomplete, PipelineConfig, Stage};
use sentinel_stream::wire::{Datagram, Reject};
use sentinel_stream::{Encoding, PixelType};

use crate::frames::{self, ETHERNET, framed, udp};
use crate::replay::{Replay, noise};
use crate::{Test, small, tests};

pub const TESTS: &[Test] = tests![
    a_camera_says_what_its_images_are,
    a_camera_may_wrap_resend_and_restart,
    a_new_time_tells_an_acquisition_from_duplicates,
    a_leader_is_believed_only_with_its_payloads,
    a_camera_that_changes_its_images_gives_no_wrong_one,
    a_module_is_joined_from_its_ports_and_rows,
    another_format_is_named,
    a_format_of_ones_own_may_vary_its_lengths,
];

const MONO8: u32 = 0x0108_0001;
const MONO16: u32 = 0x0110_0007;

#[derive(Clone, Copy)]
struct Camera {
    pixel_format: u32,
    size: [u32; 2],
    step: usize,
    is_extended: bool,
    /// The time of frame 0.
    clock: u32,
}

const CAMERA: Camera =
    Camera { pixel_format: MONO8, size: [50, 40], step: 100, is_extended: false, clock: 1000 };

impl Camera {
    fn image(self, id: u64) -> Vec<u8> {
        noise(
            id + u64::from(self.clock),
            (self.size[0] * self.size[1] * (self.pixel_format >> 16 & 0xff) / 8) as usize,
        )
    }

    fn frame(self, id: u64) -> Vec<Vec<u8>> {
        self.frame_of(id, 1, &self.image(id))
    }

    fn frame_of(self, id: u64, payload_type: u32, bytes: &[u8]) -> Vec<Vec<u8>> {
        let packet = |kind: u8, number: usize, body: &[u8]| {
            let (id, number) = (id.to_be_bytes(), (number as u32).to_be_bytes());
            match self.is_extended {
                true => [&[0, 0, 0, 0, 0x80 | kind, 0, 0, 0][..], &id, &number, body].concat(),
                false => [&[0, 0], &id[6..], &[kind], &number[1..], body].concat(),
            }
        };
        let [width, height] = self.size;
        let leader =
            [payload_type, 0, self.clock + id as u32, self.pixel_format, width, height, 0, 0, 0];
        let mut packets = vec![packet(1, 0, &leader.map(u32::to_be_bytes).concat())];
        packets
            .extend(bytes.chunks(self.step).zip(1..).map(|(body, number)| packet(3, number, body)));
        packets.push(packet(2, packets.len(), &[0, 0, 0, 1, 0, 0, 0, 0]));
        packets
    }
}

fn from_camera(backend: Backend, datagrams: &[Vec<u8>]) -> Replay {
    Replay::of_datagrams(backend, datagrams, Gvsp::default(), &PipelineConfig::default(), |_| {
        Stage::assemble()
    })
}

fn a_camera_says_what_its_images_are(backend: Backend) {
    for (pixel_format, step, is_extended, width, pixel) in [
        (MONO8, 1464, false, 50, PixelType::U8),
        (MONO16, 100, true, 50, PixelType::U16),
        (MONO16, 8964, false, 50, PixelType::U16),
        (0x0218_0014, 1452, true, 150, PixelType::U8),
        (0x0120_011c, 1464, false, 50, PixelType::F32),
    ] {
        let camera = Camera { pixel_format, step, is_extended, ..CAMERA };
        // It is joined in the middle of a frame.
        let first = if is_extended { 1 << 40 | 7 } else { 7 };
        let mut stream = camera.frame(first - 1).split_off(2);
        stream.extend((first..first + 3).flat_map(|id| camera.frame(id)));
        let replay = from_camera(backend, &stream);
        assert_eq!(
            replay.shape.map(|shape| (shape.width, shape.height, shape.pixel)),
            Some((width, 40, pixel))
        );
        replay.expect((first..first + 3).map(|id| (id, camera.image(id))));
        assert_eq!(replay.images[0].facts.source_time, Some(1000 + u64::from(first as u32)));
    }
    let with_chunks =
        |id| CAMERA.frame_of(id, 0x4001, &[CAMERA.image(id), vec![9; 130 + id as usize]].concat());
    from_camera(backend, &(1..4).flat_map(with_chunks).collect::<Vec<_>>())
        .expect((1..4).map(|id| (id, CAMERA.image(id))));
}

fn a_camera_may_wrap_resend_and_restart(backend: Backend) {
    let resent = |packet: &Vec<u8>| [&[1, 0], &packet[2..]].concat();
    let mut first = [65_534, 65_535, 1, 2].map(|id| CAMERA.frame(id));
    let lost = first[1].remove(5);
    first[3].insert(3, resent(&lost));
    // A second apart: the first acquisition, a whole frame that is sent again, and the next.
    let parts = [
        first.concat(),
        CAMERA.frame(1).iter().map(resent).collect(),
        [1, 2].map(|id| CAMERA.frame(id)).concat(),
    ];
    let frames = parts.iter().zip(0..).flat_map(|(part, second)| {
        part.iter().map(move |datagram| (second * 1_000_000, frames::ethernet(datagram)))
    });
    let file = frames::file(&frames::pcap_bytes(ETHERNET, 65535, u32::to_le_bytes, frames));
    let replay = Replay::of(backend, &file, Gvsp::default(), &PipelineConfig::default(), |_| {
        Stage::assemble()
    });
    replay.expect((65_534..).zip([65_534, 65_535, 1, 2, 1, 2].map(|id| CAMERA.image(id))));
    let facts = replay
        .images
        .iter()
        .map(|image| (image.source_sequence, image.facts.run, image.facts.arrival_ns));
    assert!(facts.skip(3).eq([(65_537, 0, 0), (1, 1, 2_000_000_000), (2, 1, 2_000_000_000)]));
    assert_eq!((replay.stats.restarts, replay.stats.lost.total()), (1, 0));
}

fn a_new_time_tells_an_acquisition_from_duplicates(backend: Backend) {
    for (step, frames) in [(100, 1), (100, 3), (1000, 1), (1000, 3)] {
        let runs = [1, 2, 3, 4].map(|run| Camera { step, clock: 1000 * run, ..CAMERA });
        let sent = runs.iter().flat_map(|camera| (1..=frames).map(move |id| (camera, id)));
        // No pause parts them, and each frame comes twice.
        let stream = sent.clone().flat_map(|(camera, id)| vec![camera.frame(id); 2].concat());
        let replay = from_camera(backend, &Vec::from_iter(stream));
        replay.expect((1..).zip(sent.map(|(camera, id)| camera.image(id))));
        assert_eq!((replay.stats.restarts, replay.stats.lost.total()), (3, 0));
    }

    // The next acquisition does not fill the holes of the last.
    let later = Camera { clock: 2000, ..CAMERA };
    let mut stream = [CAMERA.frame(1), later.frame(1)].concat();
    stream.remove(1);
    let replay = from_camera(backend, &stream);
    replay.expect([(2, later.image(1))]);
    assert_eq!(replay.stats.lost.total(), 1);

    // Nor is one of another size lost in silence, or kept.
    let turned = Camera { size: [40, 50], ..later };
    let stream = [CAMERA.frame(1), CAMERA.frame(2), turned.frame(1), turned.frame(2)].concat();
    let incomplete = Incomplete::Keep { fill: None };
    let config = PipelineConfig { incomplete, ..PipelineConfig::default() };
    let replay =
        Replay::of_datagrams(backend, &stream, Gvsp::default(), &config, |_| Stage::assemble());
    assert_eq!((replay.images.len(), replay.stats.lost.total()), (2, 2));
}

fn a_leader_is_believed_only_with_its_payloads(backend: Backend) {
    let huge = Camera { size: [60_000, 60_000], ..CAMERA }.frame_of(9, 1, &[0; 5000]);
    let stream = [&huge[..2], &CAMERA.frame(1), &huge[..1], &CAMERA.frame(2)].concat();
    from_camera(backend, &stream).expect([1, 2].map(|id| (id, CAMERA.image(id))));

    from_camera(backend, &huge).expect_error("60000 x 60000 pixels is outside the limits");
    from_camera(backend, &huge[..2]).expect_error("60000 x 60000 pixels is outside the limits");
    let yuv = Camera { pixel_format: 0x0210_001f, ..CAMERA };
    from_camera(backend, &yuv.frame(1)).expect_error("pixel format 0x0210001f");
    from_camera(backend, &CAMERA.frame(1)[1..]).expect_error("no leader came");
}

fn a_camera_that_changes_its_images_gives_no_wrong_one(backend: Backend) {
    let turned = Camera { size: [40, 50], ..CAMERA };
    let stream =
        Vec::from_iter((1..60).flat_map(|id| if id < 3 { CAMERA } else { turned }.frame(id)));
    for incomplete in [Incomplete::Drop, Incomplete::Keep { fill: None }] {
        let config = PipelineConfig { incomplete, window: Some(4), ..PipelineConfig::default() };
        let replay =
            Replay::of_datagrams(backend, &stream, Gvsp::default(), &config, |_| Stage::assemble());
        assert_eq!(replay.images.len(), 2);
        replay.expect_error("it now has images of 40 x 50");
    }
}

fn sls_packet(frame: u64, packet: usize, row: u16, detector: u8, payload: &[u8]) -> Vec<u8> {
    let words = [frame, (packet as u64) << 32, 0, 7 * frame, u64::from(row) << 16 | 1234];
    [&words.map(u64::to_le_bytes).concat(), &[0, 0, 0, 0, 0, 0, detector, 2][..], payload].concat()
}

fn a_module_is_joined_from_its_ports_and_rows(backend: Backend) {
    for (detector, payload, packets, rows, two_ports, frame_step) in [
        (3, 8192, 0..128, None, false, 1),
        (3, 8192, 0..128, None, true, 1),
        (3, 8192, 56..72, Some(64), false, 3),
        (3, 8192, 56..72, Some(64), true, 1),
        (5, 6400, 0..50, None, false, 1),
    ] {
        let image = |frame| noise(frame, packets.len() * payload);
        let mut stream = Vec::new();
        for frame in [0, 1, 2].map(|index| 30 + index * frame_step) {
            let bytes = image(frame);
            let mut parts = Vec::from_iter(bytes.chunks(payload).zip(packets.clone()));
            // Two interfaces send side by side, from addresses of their own.
            parts.sort_by_key(|(_, index)| {
                if two_ports { (index - packets.start) % (packets.len() / 2) } else { 0 }
            });
            for (bytes, index) in parts {
                let half = u8::from(two_ports && index >= 64);
                let datagram = sls_packet(
                    frame,
                    index - 64 * usize::from(half),
                    4 + u16::from(half),
                    detector,
                    bytes,
                );
                stream.push(framed(&[0x0800], &udp(1 + half, 4096 + u16::from(half), &datagram)));
            }
        }
        let format = Sls { two_ports, rows, frame_step, ..Sls::default() };
        let file = frames::pcap(ETHERNET, stream);
        let replay =
            Replay::of(backend, &file, format, &PipelineConfig::default(), |_| Stage::assemble());
        replay
            .expect((0..3).map(|index| (30 / frame_step + index, image(30 + index * frame_step))));
        let last = &replay.images[2];
        assert_eq!(last.source_sequence, 30 + 2 * frame_step);
        assert_eq!(
            (last.facts.source_time, replay.stats.lost.total()),
            (Some(700 * last.source_sequence), 0)
        );
    }
}

fn another_format_is_named(backend: Backend) {
    fn error(backend: Backend, stream: &[Vec<u8>], format: impl Format + 'static, text: &str) {
        let config = PipelineConfig { window: Some(4), ..PipelineConfig::default() };
        Replay::of_datagrams(backend, stream, format, &config, |_| Stage::assemble())
            .expect_error(text);
    }
    for count in [1, 5] {
        let dqri = frames::datagrams(small(), 0..4 * count);
        let gvsp = Vec::from_iter((1..=count).flat_map(|id| CAMERA.frame(id)));
        let sls = Vec::from_iter(
            (0..20 * count).map(|index| sls_packet(3, index as usize, 0, 3, &[0; 8192])),
        );
        error(backend, &dqri, Sls::default(), "give --format dqri");
        error(backend, &dqri, Gvsp::default(), "give --format dqri");
        error(backend, &gvsp, small(), "give --format gvsp");
        error(backend, &gvsp, Sls::default(), "give --format gvsp");
        error(backend, &sls, small(), "give --format sls");
        error(backend, &sls, Gvsp::default(), "give --format sls");
    }
    let eiger = Vec::from_iter((0..100).map(|index| sls_packet(3, index, 0, 1, &[0; 4096])));
    error(backend, &eiger, Sls::default(), "has type 1");
    let text = vec![b"some other program's line of text, at some length".to_vec(); 100];
    error(
        backend,
        &text,
        small(),
        "from 192.0.2.1 to 192.0.2.2 port 4096, with 49 bytes that start 736f6d65",
    );
}

/// A byte with the header's length, one with the image, and two with the offset.
#[derive(Debug)]
struct Ragged;

impl fmt::Display for Ragged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Format for Ragged {
    fn name(&self) -> &'static str {
        "ragged"
    }

    fn packet_size(&self) -> PacketSize {
        PacketSize { header: 4, payload: 400, is_exact: false, counter: 1 }
    }

    fn layout(&self) -> Option<Layout> {
        Some(Layout { wrap: Some(256), ..Layout::new(77, 31, Encoding::Plain(PixelType::U8)) })
    }

    fn parse(&self, datagram: Datagram<'_>) -> Result<Piece, Reject> {
        let &[header, image, low, high] =
            datagram.captured.first_chunk().ok_or(Reject::BadLength)?;
        let len = datagram.sent_len.checked_sub(header.into()).ok_or(Reject::BadLength)? as u32;
        let offset = u16::from_le_bytes([low, high]).into();
        Ok(Piece { image: image.into(), header: header.into(), offset, len, ..Piece::default() })
    }
}

fn a_format_of_ones_own_may_vary_its_lengths(backend: Backend) {
    let (mut random, mut stream) = (fastrand::Rng::with_seed(1), Vec::new());
    for number in 250..270 {
        let (image, mut offset, start) = (noise(number, 77 * 31), 0, stream.len());
        while offset < image.len() {
            let (header, len) = (random.u8(4..40), random.usize(1..300).min(image.len() - offset));
            let mut datagram = vec![header, number as u8, offset as u8, (offset >> 8) as u8];
            datagram.resize(header.into(), 0);
            stream.push([&datagram, &image[offset..offset + len]].concat());
            offset += len;
        }
        random.shuffle(&mut stream[start..]);
    }
    // This one would reach past its image.
    stream.insert(50, vec![4, 253, 0xff, 0xff, 1, 2, 3]);
    let replay = Replay::of_datagrams(
        backend,
        &stream,
        Ragged,
        &PipelineConfig { window: Some(8), ..Default::default() },
        |_| Stage::assemble(),
    );
    replay.expect((250..270).map(|number| (number, noise(number, 77 * 31))));
    assert_eq!(replay.stats.packets.rejected(Reject::BadField), 1);
}
