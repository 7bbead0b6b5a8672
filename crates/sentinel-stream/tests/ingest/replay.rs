//! Replays a capture of any format, and keeps all that comes out.

use sentinel_host::{Backend, Bus};
use sentinel_stream::format::Format;
use sentinel_stream::input::Pcap;
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage, Stats, Survey};
use sentinel_stream::wire::{DEFAULT_PORT, Ports};
use sentinel_stream::{Error, Facts, PixelOps, Shape};
use tempfile::NamedTempFile;

use crate::bus;
use crate::frames::{ETHERNET, ethernet, pcap};

/// Random bytes that `seed` determines.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub struct Copied {
    pub sequence: u64,
    pub source_sequence: u64,
    pub facts: Facts,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Replay {
    pub shape: Option<Shape>,
    pub images: Vec<Copied>,
    pub stats: Stats,
    pub error: Option<Error>,
}

impl Replay {
    pub fn of(
        backend: Backend,
        file: &NamedTempFile,
        format: impl Format + 'static,
        config: &PipelineConfig,
        stage: impl FnOnce(&Bus<PixelOps>) -> Stage<PixelOps>,
    ) -> Self {
        let (bus, mut replay) = (bus(backend), Self::default());
        let run = || {
            let input =
                Pcap::open(&format, file.path(), Ports(DEFAULT_PORT, Some(DEFAULT_PORT + 1)))?;
            let mut survey = Survey::new(&bus, Box::new(input), Box::new(format), config)?;
            survey.wait()?;
            let mut pipeline = Pipeline::after(survey, &bus, stage(&bus))?;
            replay.shape = Some(pipeline.shape());
            for image in &mut pipeline {
                let image = image?;
                let (sequence, source_sequence) = (image.sequence, image.source_sequence);
                let bytes = image.slot.pixels_as()?.into();
                replay.images.push(Copied { sequence, source_sequence, facts: image.facts, bytes });
            }
            replay.stats = pipeline.stats();
            Ok(())
        };
        replay.error = run().err();
        replay
    }

    pub fn of_datagrams(
        backend: Backend,
        datagrams: &[Vec<u8>],
        format: impl Format + 'static,
        config: &PipelineConfig,
        stage: impl FnOnce(&Bus<PixelOps>) -> Stage<PixelOps>,
    ) -> Self {
        let file = pcap(ETHERNET, datagrams.iter().map(|datagram| ethernet(datagram)));
        Self::of(backend, &file, format, config, stage)
    }

    /// Asserts that exactly these images came, each with its sequence number, and no error.
    #[track_caller]
    pub fn expect(&self, images: impl IntoIterator<Item = (u64, Vec<u8>)>) {
        assert!(self.error.is_none(), "{:?}", self.error);
        let (sequences, images): (Vec<_>, Vec<_>) = images.into_iter().unzip();
        assert_eq!(
            Vec::from_iter(self.images.iter().map(|image| image.sequence)),
            sequences,
            "{:?}",
            self.stats
        );
        for (found, expected) in self.images.iter().zip(images) {
            let wrong = (0..=expected.len()).find(|&i| found.bytes.get(i) != expected.get(i));
            assert_eq!(wrong, None, "in image {} of {:?}", found.sequence, self.shape);
        }
    }

    #[track_caller]
    pub fn expect_error(self, text: &str) {
        crate::assert_says(self.error.map_or(Ok(()), Err), text);
    }
}
