//! The pipeline from each input to finished images, on both backends.

mod captures;
mod formats;
mod frames;
mod network;
mod pixels;
mod replay;
mod stages;

use std::sync::atomic::AtomicBool;

use libtest_mimic::{Arguments, Trial};
use sentinel_host::{Backend, Bus};
use sentinel_stream::input::Input;
use sentinel_stream::pipeline::{Image, Pipeline, PipelineConfig, Stage, Stats, bus_config};
use sentinel_stream::source::{Destination, Sent, Source};
use sentinel_stream::{Error, Geometry, PixelOps, pattern};
use sentinel_test_network::with_veth;

type Test = (&'static str, fn(Backend));

/// Lists a module's tests.
macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test as fn(Backend))),*] };
}
pub(crate) use tests;

fn main() {
    let has_namespaces = with_veth(1500, || ()).is_ok();
    let groups = [
        (stages::TESTS, true),
        (pixels::TESTS, true),
        (formats::TESTS, true),
        (captures::TESTS, true),
        (network::ON_LOOPBACK, true),
        (network::IN_A_NAMESPACE, has_namespaces),
    ];
    let mut trials = Vec::new();
    for backend in [Backend::Cpu, Backend::Cuda] {
        let has_device = backend.describe(0).is_ok();
        for (tests, can_run) in groups {
            trials.extend(tests.iter().map(|&(name, test)| {
                let run = move || {
                    test(backend);
                    Ok(())
                };
                Trial::test(format!("{backend}::{name}"), run)
                    .with_ignored_flag(!(has_device && can_run))
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// Four fragments of 1 KiB to an image, which keeps the CPU backend quick.
fn small() -> Geometry {
    Geometry::new(64, 32, 1024, None).unwrap()
}

fn config(geometry: Geometry) -> PipelineConfig {
    PipelineConfig { geometry, window: Some(256), ..PipelineConfig::default() }
}

/// A bus with several blocks on either backend, so that images finish out of order.
fn bus(backend: Backend) -> Bus<PixelOps> {
    let mut config = bus_config(backend);
    config.blocks = config.blocks.max(2);
    Bus::open_with(config).unwrap()
}

fn assembling(
    backend: Backend,
    input: impl Input + 'static,
    config: &PipelineConfig,
) -> Pipeline<PixelOps> {
    Pipeline::new(&bus(backend), Box::new(input), Stage::assemble(), config).unwrap()
}

fn source(geometry: Geometry, batches: u64) -> Source {
    Source { count: Some(batches * geometry.images_per_batch() as u64), ..Source::new(geometry) }
}

fn send(source: &Source, destination: &Destination) -> Sent {
    source.run(destination, &AtomicBool::new(false)).unwrap()
}

#[track_caller]
fn assert_is_pattern(image: &Image) {
    let pixels = image.slot.pixels().unwrap();
    let wrong = (0..pixels.len()).find(|&i| pixels[i] != pattern::pixel(image.source_sequence, i));
    assert_eq!(wrong, None, "in image {}", image.sequence);
}

/// All that came out of a pipeline.
struct Output {
    sequences: Vec<u64>,
    stats: Stats,
    error: Option<Error>,
}

impl Output {
    /// Runs a pipeline to its end, checking each image and that the counters add up.
    fn of(mut pipeline: Pipeline<PixelOps>, geometry: Geometry) -> Self {
        let (mut sequences, mut error) = (Vec::new(), None);
        for image in &mut pipeline {
            assert!(error.is_none(), "an error is the last item");
            match image {
                Ok(image) => {
                    assert_is_pattern(&image);
                    sequences.push(image.sequence);
                }
                Err(failure) => error = Some(failure),
            }
        }
        let stats = pipeline.stats();
        assert!(sequences.is_sorted_by(|a, b| a < b));
        assert_eq!(stats.delivered, sequences.len() as u64);
        assert_eq!(
            stats.packets.accepted(),
            stats.delivered * geometry.fragments_per_image() as u64 + stats.wasted_packets
        );
        assert_eq!(pipeline.pool().free(), pipeline.pool().count());
        Self { sequences, stats, error }
    }

    /// Asserts that exactly these images came, and no error.
    #[track_caller]
    fn expect(self, sequences: impl IntoIterator<Item = u64>) -> Stats {
        assert!(self.error.is_none(), "{:?}", self.error);
        assert_eq!(self.sequences, Vec::from_iter(sequences), "{:?}", self.stats);
        self.stats
    }

    /// Asserts that the pipeline ended with an error whose message has `text`.
    #[track_caller]
    fn expect_error(self, text: &str) -> Stats {
        assert_says(self.error.map_or(Ok(()), Err), text);
        self.stats
    }
}

#[track_caller]
fn assert_says<T>(result: Result<T, Error>, text: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(text), "{message}");
}
