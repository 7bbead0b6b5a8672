//! WAV in and out. `run` itself fails unless each way matches the reference.

use std::f32::consts::TAU;
use std::fs;

use anyhow::{Result, ensure};
use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use sentinel_example_audio::host::{GainChange, Options, run};
use sentinel_example_harness::test_on_each_backend;
use sentinel_host::Backend;

/// Plays a 16-bit file with a tone in each channel, and gives the channels that come out.
fn play(backend: Backend, tones: &[f32], frames: usize, gains: &[String]) -> Result<Vec<Vec<f32>>> {
    let folder = tempfile::tempdir()?;
    let (input, output) = (folder.path().join("in.wav"), folder.path().join("out.wav"));
    let spec = WavSpec {
        channels: tones.len() as u16,
        sample_rate: 48_000,
        bits_per_sample: 16,
        sample_format: SampleFormat::Int,
    };
    let mut writer = WavWriter::create(&input, spec)?;
    for frame in 0..frames {
        for hertz in tones {
            writer
                .write_sample((16_384.0 * (TAU * hertz * frame as f32 / 48_000.0).sin()) as i16)?;
        }
    }
    writer.finalize()?;

    let gains = gains.iter().map(|gain| gain.parse()).collect::<Result<_>>()?;
    run(&Options { input: Some(input), output: Some(output.clone()), gains, backend })?;
    let samples: Vec<f32> = WavReader::open(output)?.samples().collect::<Result<_, _>>()?;
    ensure!(samples.len() == frames * tones.len(), "the length changed");
    let channel = |first| samples.iter().skip(first).step_by(tones.len()).copied().collect();
    Ok((0..tones.len()).map(channel).collect())
}

fn peak(samples: &[f32]) -> f32 {
    samples.iter().fold(0.0, |peak, sample| sample.abs().max(peak))
}

fn the_middle_passes_and_the_ends_do_not(backend: Backend) -> Result<()> {
    let channels = play(backend, &[8.0, 1000.0, 22_000.0], 12_001, &[])?;
    let [low, middle, high] = [0, 1, 2].map(|channel| peak(&channels[channel][6000..]));
    ensure!(low < 0.02 && (0.45..0.55).contains(&middle) && high < 0.02, "{low} {middle} {high}");
    Ok(())
}

fn a_gain_changes_at_its_time(backend: Backend) -> Result<()> {
    let gains: Vec<_> = (0..8).map(|band| format!("0.1:{band}:-20")).collect();
    let mono = &play(backend, &[1000.0], 7200, &gains)?[0];
    let ratio = peak(&mono[4900..5000]) / peak(&mono[4700..4800]);
    ensure!((ratio - 0.1).abs() < 0.005, "{ratio}");
    Ok(())
}

fn any_length_and_up_to_16_channels_play(backend: Backend) -> Result<()> {
    play(backend, &[440.0], 0, &[])?;
    let channels = play(backend, &[440.0; 16], 130, &[])?;
    ensure!(peak(&channels[0]) > 0.1 && channels.iter().all(|channel| *channel == channels[0]));
    Ok(())
}

fn bad_input_is_named(backend: Backend) -> Result<()> {
    let message =
        |error: Option<anyhow::Error>| error.map_or(String::new(), |error| format!("{error:#}"));
    ensure!(message(play(backend, &[440.0; 17], 1, &[]).err()).contains("17 channels"));
    for (gain, part) in [("1:8:0", "0 to 7"), ("1:2", "SECONDS"), ("1:2:NaN", "40 dB")] {
        ensure!(message(gain.parse::<GainChange>().err()).contains(part), "{gain}");
    }
    let file = tempfile::NamedTempFile::with_suffix(".mp3")?;
    fs::write(&file, "ID3 and so on")?;
    let options =
        Options { input: Some(file.path().into()), output: None, gains: Vec::new(), backend };
    ensure!(message(run(&options).err()).contains(".mp3: Ill-formed WAVE"));
    Ok(())
}

fn main() {
    test_on_each_backend(&[
        ("the_middle_passes_and_the_ends_do_not", the_middle_passes_and_the_ends_do_not),
        ("a_gain_changes_at_its_time", a_gain_changes_at_its_time),
        ("any_length_and_up_to_16_channels_play", any_length_and_up_to_16_channels_play),
        ("bad_input_is_named", bad_input_is_named),
    ]);
}
