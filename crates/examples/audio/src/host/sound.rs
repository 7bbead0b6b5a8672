//! Sound in blocks, and WAV files.

use std::f64::consts::TAU;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use hound::{SampleFormat, WavReader, WavSpec, WavWriter};

use crate::model::{FRAMES, Signal};

const MAX_CHANNELS: usize = 16;

pub struct Sound {
    pub rate: u32,
    pub channels: usize,
    frames: usize,
    /// Block after block, each with a signal for each channel. Silence fills the last.
    pub signals: Vec<Signal>,
}

impl Sound {
    fn from_samples(rate: u32, channels: usize, interleaved: &[f32]) -> Self {
        let frames = interleaved.len() / channels;
        let signals = vec![Signal::zeroed(); frames.div_ceil(FRAMES) * channels];
        let mut sound = Self { rate, channels, frames, signals };
        for (index, &sample) in interleaved[..frames * channels].iter().enumerate() {
            let (signal, frame) = sound.place(index);
            sound.signals[signal].0[frame] = sample;
        }
        sound
    }

    /// The signal and the frame in it of an interleaved sample.
    fn place(&self, index: usize) -> (usize, usize) {
        let (frame, channel) = (index / self.channels, index % self.channels);
        (frame / FRAMES * self.channels + channel, frame % FRAMES)
    }

    /// Two seconds in stereo at 48 kHz: a tone that rises on the left, and a chord on the right.
    pub fn example() -> Self {
        let frame = |frame| {
            let time = f64::from(frame) / 48_000.0;
            let chord: f64 =
                [110.0, 277.2, 659.3, 3520.0].iter().map(|hertz| (TAU * hertz * time).sin()).sum();
            [0.4 * (TAU * 12.0 * (4.0 * time).exp2()).sin() as f32, 0.1 * chord as f32]
        };
        Self::from_samples(48_000, 2, &(0..96_000).flat_map(frame).collect::<Vec<_>>())
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut reader = WavReader::open(path)?;
        let WavSpec { sample_rate, channels, bits_per_sample, sample_format } = reader.spec();
        ensure!(
            usize::from(channels) <= MAX_CHANNELS,
            "it has {channels} channels, and the most is {MAX_CHANNELS}"
        );
        ensure!(sample_rate >= 8000, "its rate is {sample_rate} Hz, and the least is 8000");
        let full_scale = f32::from(bits_per_sample - 1).exp2();
        let samples: hound::Result<Vec<f32>> = match sample_format {
            SampleFormat::Float => reader.samples().collect(),
            SampleFormat::Int => reader
                .samples()
                .map(|sample| sample.map(|sample: i32| sample as f32 / full_scale))
                .collect(),
        };
        let samples = samples?;
        ensure!(
            samples.iter().all(|sample| sample.is_finite()),
            "it has a sample that is not a finite number"
        );
        Ok(Self::from_samples(sample_rate, channels.into(), &samples))
    }

    /// Writes 32-bit floats, which do not clip.
    pub fn write(&self, path: &Path) -> Result<()> {
        let spec = WavSpec {
            channels: self.channels as u16,
            sample_rate: self.rate,
            bits_per_sample: 32,
            sample_format: SampleFormat::Float,
        };
        let mut writer = WavWriter::create(path, spec)?;
        for (signal, frame) in (0..self.frames * self.channels).map(|index| self.place(index)) {
            writer.write_sample(self.signals[signal].0[frame])?;
        }
        Ok(writer.finalize()?)
    }

    /// This sound's format and length, with other samples.
    pub fn with(&self, signals: Vec<Signal>) -> Self {
        Self { signals, ..*self }
    }

    /// How long a block lasts.
    pub fn period(&self) -> Duration {
        Duration::from_secs(FRAMES as u64) / self.rate
    }

    /// The first seconds.
    #[cfg(feature = "cuda")]
    pub fn excerpt(&self, seconds: u32) -> Self {
        let frames = self.frames.min(seconds as usize * self.rate as usize);
        Self {
            frames,
            signals: self.signals[..frames.div_ceil(FRAMES) * self.channels].to_vec(),
            ..*self
        }
    }
}
