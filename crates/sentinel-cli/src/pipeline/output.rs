//! Where finished images go.

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
use sentinel_stream::npy::NpyWriter;
use sentinel_stream::pipeline::{Image, Pipeline};
use sentinel_stream::{Geometry, PixelOps, pin_thread};
use serde::Serialize;

use crate::egress::sink::{self, Sink, SinkArgs};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write the images to this file, and their sequence numbers to FILE.sequences.npy
    #[arg(long, value_name = "FILE.npy")]
    output: Option<PathBuf>,
    /// Replace those files if they exist
    #[arg(long)]
    overwrite: bool,
    /// Pin the thread that writes them to this core
    #[arg(long, value_name = "CORE")]
    output_core: Option<usize>,
    #[command(flatten)]
    sink: SinkArgs,
}

impl OutputArgs {
    pub fn is_read_by_host(&self) -> bool {
        self.output.is_some()
    }
}

pub enum Output {
    Nowhere,
    /// A thread writes the file, so that the disk never holds up packets. The slots bound its queue.
    File(Sender<Image>, JoinHandle<(u64, Result<()>)>),
    Egress(Box<Sink>),
}

/// What an [`Output`] did.
#[derive(Default, Serialize)]
pub struct Sent {
    /// The images in the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<sink::Summary>,
}

impl Output {
    pub fn egress(
        args: &OutputArgs,
        pipeline: &Pipeline<PixelOps>,
        geometry: Geometry,
    ) -> Result<Self> {
        ensure!(args.output.is_none(), "with --stage egress, give --output to `sentinel receive`");
        Ok(Self::Egress(Box::new(Sink::open(
            &args.sink,
            pipeline.pool(),
            geometry,
            pipeline.is_live(),
        )?)))
    }

    pub fn local(args: &OutputArgs, geometry: Geometry) -> Result<Self> {
        ensure!(args.sink.listen.is_none(), "--listen needs --stage egress");
        let Some(path) = &args.output else {
            return Ok(Self::Nowhere);
        };
        let mut file =
            NpyWriter::create(path, geometry.width(), geometry.height(), args.overwrite)?;
        let ((images, queue), core) = (mpsc::channel::<Image>(), args.output_core);
        let write = move || {
            let write_all = || -> Result<()> {
                core.map(pin_thread).transpose()?;
                for image in queue {
                    file.append(image.sequence, bytemuck::cast_slice(&image.slot.pixels()?))?;
                }
                Ok(())
            };
            let written = write_all();
            (file.count(), written.and_then(|()| Ok(file.finish().map(drop)?)))
        };
        Ok(Self::File(images, thread::Builder::new().name("output".into()).spawn(write)?))
    }

    /// Takes an image, and returns whether more are wanted.
    pub fn send(&mut self, image: Image) -> Result<bool> {
        match self {
            Self::Nowhere => Ok(true),
            Self::File(images, _) => Ok(images.send(image).is_ok()),
            Self::Egress(sink) => sink.send(image.sequence, image.slot),
        }
    }

    /// What was done, and whether all went well.
    pub fn finish(self) -> (Sent, Result<()>) {
        match self {
            Self::Nowhere => (Sent::default(), Ok(())),
            Self::File(images, writer) => {
                drop(images);
                let (count, result) = writer.join().expect("the writer does not panic");
                (Sent { written: Some(count), egress: None }, result)
            }
            Self::Egress(sink) => {
                let (summary, result) = sink.finish();
                (Sent { written: None, egress: Some(summary) }, result)
            }
        }
    }
}
