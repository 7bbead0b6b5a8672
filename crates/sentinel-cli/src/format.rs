//! The flags that describe a stream's packets, at either end.

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sentinel_stream::format::{Detector, Format, Gvsp, Layout, Sls};
use sentinel_stream::{Encoding, Geometry, Shape};

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum FormatName {
    /// DAQIRI's image stream
    Dqri,
    /// PSI's Jungfrau and Moench detectors
    Sls,
    /// GigE Vision cameras
    Gvsp,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum DetectorName {
    Jungfrau,
    Moench,
}

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Format", about = None, long_about = None)]
pub struct FormatArgs {
    /// The format of the packets
    #[arg(long, value_enum, default_value_t = FormatName::Dqri)]
    pub format: FormatName,
    /// Pixels in a row [default: 256, or what an sls or gvsp stream says]
    #[arg(long)]
    width: Option<usize>,
    /// Rows in an image [default: as for the width]
    #[arg(long)]
    height: Option<usize>,
    /// The pixels in the packets [default: u16, or what a gvsp stream says]
    #[arg(long, value_parser = encoding(), ignore_case = true)]
    pixel: Option<Encoding>,
    /// Bytes of pixels in a packet; 1424 fits an MTU of 1500 [default: 8192; for gvsp 1464 to send,
    /// and up to 9216 to receive]
    #[arg(long, value_name = "BYTES")]
    fragment_bytes: Option<usize>,
    /// For dqri: images in a batch [default: 16, or as many as make 65535 fragments]
    #[arg(long, value_name = "N")]
    batch_images: Option<usize>,
    /// For sls: the detector [default: what the stream says, or jungfrau to send]
    #[arg(long, value_enum, ignore_case = true)]
    detector: Option<DetectorName>,
    /// For sls: the rows of a partial readout [default: all]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// For sls: how far the frame number rises from one image to the next [default: 1]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1 << 16), value_name = "N")]
    frame_step: Option<u64>,
}

fn encoding() -> impl TypedValueParser<Value = Encoding> {
    PossibleValuesParser::new(Encoding::ALL.map(Encoding::name)).map(|name| {
        let named =
            Encoding::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(&name));
        named.expect("the parser allows only these")
    })
}

impl FormatArgs {
    /// A full payload of a camera on a link with an MTU of 1500, with short ids and with extended.
    const GVSP_STEPS: [usize; 2] = [1464, 1452];

    /// The format to receive. It may have yet to learn its layout.
    pub fn to_receive(self, two_ports: bool) -> Result<Box<dyn Format>> {
        self.refuse_unused(two_ports)?;
        Ok(match self.format {
            FormatName::Dqri => Box::new(self.geometry()?),
            FormatName::Sls => Box::new(self.sls(None, two_ports)?),
            FormatName::Gvsp => {
                Box::new(self.fragment_bytes.map_or_else(Gvsp::default, Gvsp::up_to))
            }
        })
    }

    /// The format to send, with what was not given taken from a file's `shape`.
    pub fn to_send(
        self,
        shape: Option<Shape>,
        two_ports: bool,
        extended_ids: bool,
    ) -> Result<Box<dyn Format>> {
        self.refuse_unused(two_ports)?;
        self.only_for(FormatName::Gvsp, "--extended-ids", extended_ids)?;
        let given = Self {
            width: self.width.or(shape.map(|shape| shape.width)),
            height: self.height.or(shape.map(|shape| shape.height)),
            pixel: self.pixel.or(shape.map(|shape| Encoding::Plain(shape.pixel))),
            ..self
        };
        let format: Box<dyn Format> = match self.format {
            FormatName::Dqri => Box::new(given.geometry()?),
            FormatName::Sls => Box::new(given.sls(Some(Detector::Jungfrau), two_ports)?),
            FormatName::Gvsp => {
                let step =
                    self.fragment_bytes.unwrap_or(Self::GVSP_STEPS[usize::from(extended_ids)]);
                Box::new(Gvsp::new(given.size(), given.encoding(), step, extended_ids)?)
            }
        };
        given.check(&format.layout().expect("nothing is left to learn"))?;
        Ok(format)
    }

    /// Fails if the stream's images are not as the flags say.
    pub fn check(&self, layout: &Layout) -> Result<()> {
        let Layout { width, height, encoding, .. } = *layout;
        ensure!(
            self.width.is_none_or(|given| given == width)
                && self.height.is_none_or(|given| given == height)
                && self.pixel.is_none_or(|given| given == encoding),
            "the stream has {width} x {height} pixels of {}, which is not the width, height and pixel given",
            encoding.name()
        );
        Ok(())
    }

    /// Fails if a flag `is_given` with another format than its own.
    pub fn only_for(&self, format: FormatName, flag: &str, is_given: bool) -> Result<()> {
        let name = clap::ValueEnum::to_possible_value(&format).context("each format has a name")?;
        ensure!(
            !is_given || self.format == format,
            "{flag} is only for --format {}",
            name.get_name()
        );
        Ok(())
    }

    pub fn images_per_batch(&self, shape: Shape) -> Result<u64> {
        let (width, height) = (Some(shape.width), Some(shape.height));
        let pixel = self.pixel.or(Some(Encoding::Plain(shape.pixel)));
        Ok(match self.format {
            FormatName::Dqri => {
                Self { width, height, pixel, ..*self }.geometry()?.images_per_batch()
            }
            _ => Geometry::STANDARD.images_per_batch(),
        } as u64)
    }

    fn refuse_unused(&self, two_ports: bool) -> Result<()> {
        self.only_for(FormatName::Dqri, "--batch-images", self.batch_images.is_some())?;
        self.only_for(FormatName::Sls, "--detector", self.detector.is_some())?;
        self.only_for(FormatName::Sls, "--rows", self.rows.is_some())?;
        self.only_for(FormatName::Sls, "--frame-step", self.frame_step.is_some())?;
        self.only_for(FormatName::Sls, "a second port", two_ports)?;
        if self.format == FormatName::Sls && self.fragment_bytes.is_some() {
            bail!("--fragment-bytes is not for --format sls, where the detector fixes it");
        }
        Ok(())
    }

    fn size(&self) -> (usize, usize) {
        let standard = Geometry::STANDARD;
        (self.width.unwrap_or(standard.width()), self.height.unwrap_or(standard.height()))
    }

    fn encoding(&self) -> Encoding {
        self.pixel.unwrap_or(Geometry::STANDARD.encoding())
    }

    fn geometry(&self) -> Result<Geometry> {
        let fragment_bytes = self.fragment_bytes.unwrap_or(Geometry::STANDARD.fragment_bytes());
        Ok(Geometry::encoded(self.size(), self.encoding(), fragment_bytes, self.batch_images)?)
    }

    fn sls(&self, usual: Option<Detector>, two_ports: bool) -> Result<Sls> {
        let named = self.detector.map(|name| match name {
            DetectorName::Jungfrau => Detector::Jungfrau,
            DetectorName::Moench => Detector::Moench,
        });
        let by_width = Detector::ALL.into_iter().find(|known| Some(known.size().0) == self.width);
        let (rows, frame_step) = (self.rows.or(self.height), self.frame_step.unwrap_or(1));
        Ok(Sls { detector: named.or(by_width).or(usual), two_ports, rows, frame_step }.checked()?)
    }
}
