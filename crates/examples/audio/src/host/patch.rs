//! The graph's settings, and how they change over time.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2, TAU};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

use crate::model::{BANDS, Biquad, FRAMES};

/// The low-pass filter moves once in this many blocks.
const SWEEP_BLOCKS: usize = 8;

/// A band's gain from some time on.
#[derive(Clone, Copy, Debug)]
pub struct GainChange {
    seconds: f64,
    band: usize,
    decibels: f32,
}

impl FromStr for GainChange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || match *text.split(':').map(str::trim).collect::<Vec<_>>() {
            [seconds, band, decibels] => Some(Self {
                seconds: seconds.parse().ok()?,
                band: band.parse().ok()?,
                decibels: decibels.parse().ok()?,
            }),
            _ => None,
        };
        let change = parse().context("write SECONDS:BAND:DECIBELS, as in 1.5:3:-12")?;
        ensure!(change.seconds >= 0.0, "the time must be 0 or more");
        ensure!(change.band < BANDS, "the bands are numbered from 0 to {}", BANDS - 1);
        ensure!(change.decibels <= 40.0, "the gain must be at most 40 dB");
        Ok(change)
    }
}

/// The parameters that change just before a block.
#[derive(Clone, Copy)]
pub struct Changes {
    pub gains: Option<[f32; BANDS]>,
    pub low_pass: Option<Biquad>,
}

/// The settings at one sample rate.
pub struct Patch {
    rate: f64,
    /// In the order of their times.
    gain_changes: Vec<GainChange>,
}

impl Patch {
    pub fn new(rate: u32, gain_changes: &[GainChange]) -> Self {
        let mut gain_changes = gain_changes.to_vec();
        gain_changes.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Self { rate: rate.into(), gain_changes }
    }

    /// The bilinear transform of `(s[0] s² + s[1] s + s[2]) / (s² + s / q + 1)`, with s = i at `hertz`.
    fn design(&self, hertz: f64, q: f64, s: [f64; 3]) -> Biquad {
        let k = (TAU / 2.0 * (hertz / self.rate).min(0.45)).tan();
        let transform = |[high, band, low]: [f64; 3]| {
            [
                high + band * k + low * k * k,
                2.0 * (low * k * k - high),
                high - band * k + low * k * k,
            ]
        };
        let (b, a) = (transform(s), transform([1.0, 1.0 / q, 1.0]));
        Biquad {
            b: b.map(|b| (b / a[0]) as f32),
            minus_a: [a[1], a[2]].map(|later| (-later / a[0]) as f32),
        }
    }

    /// Removes rumble below 30 Hz.
    pub fn high_pass(&self) -> Biquad {
        self.design(30.0, FRAC_1_SQRT_2, [1.0, 0.0, 0.0])
    }

    /// Octaves from 62.5 Hz to 8 kHz.
    pub fn bands(&self) -> [Biquad; BANDS] {
        // Neighbours overlap, so each is turned down to keep their sum near 1.
        std::array::from_fn(|band| {
            self.design(62.5 * f64::from(1 << band), SQRT_2, [0.0, 0.7 / SQRT_2, 0.0])
        })
    }

    /// Goes from 4 kHz to 16 kHz and back every two seconds.
    fn low_pass(&self, seconds: f64) -> Biquad {
        self.design(8000.0 * (TAU / 2.0 * seconds).sin().exp2(), FRAC_1_SQRT_2, [0.0, 0.0, 1.0])
    }

    /// The changes before each block. The first block's set every parameter.
    pub fn changes(&self) -> impl Iterator<Item = Changes> {
        let (mut gains, mut coming) = ([1.0; BANDS], self.gain_changes.iter().peekable());
        (0..).map(move |block| {
            let (seconds, mut is_new) = ((block * FRAMES) as f64 / self.rate, block == 0);
            while let Some(change) = coming.next_if(|change| change.seconds <= seconds) {
                (gains[change.band], is_new) = (10f32.powf(change.decibels / 20.0), true);
            }
            Changes {
                gains: is_new.then_some(gains),
                low_pass: (block % SWEEP_BLOCKS == 0).then(|| self.low_pass(seconds)),
            }
        })
    }
}
