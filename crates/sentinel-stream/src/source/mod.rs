//! Sends images as packets, as a detector would.

mod capture;
mod faults;
mod images;
mod outlet;
mod schedule;

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use faults::Faults;
pub use images::Images;
pub use outlet::Destination;
use outlet::{Outlet, Parcel};
use schedule::Schedule;

use crate::format::{self, Format, Layout, MAX_HEADER_BYTES, Stamp};
use crate::{Error, pin_thread};

/// A stream to send.
#[derive(Debug)]
pub struct Source {
    /// How the images become packets.
    pub format: Box<dyn Format>,
    /// What the images show.
    pub images: Images,
    /// Tells this run of the source from others.
    pub epoch: NonZeroU64,
    /// The number of the first image.
    pub first_image: u64,
    /// How many images to send. With `None` the pattern goes on until stopped, and a file is sent
    /// once; otherwise a file is repeated as needed.
    pub count: Option<u64>,
    /// The pace, in Gbit/s of pixels. `None` is as fast as possible.
    pub gbit_s: Option<f64>,
    /// Sending threads, from 1 to [`Source::MAX_THREADS`].
    pub threads: usize,
    /// The cores of the first threads.
    pub cores: Vec<usize>,
    /// Damage to do on purpose.
    pub faults: Faults,
}

/// What a source sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Sent {
    /// Images, damaged ones included.
    pub images: u64,
    /// Packets, duplicates included.
    pub packets: u64,
    /// Packets left out on purpose.
    pub lost: u64,
    /// Packets sent twice on purpose.
    pub duplicated: u64,
    /// Bytes of pixels in the packets.
    pub bytes: u64,
    /// How long it took.
    pub seconds: f64,
}

impl Source {
    /// The most threads that a source runs.
    pub const MAX_THREADS: usize = 64;

    /// The most packets in one system call.
    const BURST: usize = 16;

    /// The endless test pattern in a random epoch, from one thread, unpaced and undamaged.
    ///
    /// # Panics
    /// If the format has no layout.
    pub fn new(format: impl Format + 'static) -> Self {
        Self::boxed(Box::new(format))
    }

    /// The same, for a format that is chosen at run time.
    pub fn boxed(format: Box<dyn Format>) -> Self {
        Self {
            images: Images::pattern(&format.layout().expect("a source's format has a layout")),
            epoch: NonZeroU64::MIN.saturating_add(fastrand::u64(..1 << 53)),
            first_image: format.first_image(),
            format,
            count: None,
            gbit_s: None,
            threads: 1,
            cores: Vec::new(),
            faults: Faults::default(),
        }
    }

    /// Sends until the stream ends or `stop` is set, and then to the end of an image.
    pub fn run(&self, destination: &Destination, stop: &AtomicBool) -> Result<Sent, Error> {
        let (format, packets_per_image) = (&*self.format, format::packets_to_send(&*self.format)?);
        let layout = format.layout().expect("a format that can be sent has a layout");
        self.check(destination, &layout)?;
        let first = Stamp { epoch: 1, number: self.first_image, time_ns: 0 };
        let is_second =
            |packet| format.write(&first, packet, &mut [0; MAX_HEADER_BYTES]).second_port;
        let ports = 1 + u16::from((0..packets_per_image).any(is_second));
        let outlets = (0..self.threads).map(|_| Outlet::open(destination, format, ports));
        let outlets = outlets.collect::<Result<Vec<_>, _>>()?;
        let payload_bytes = format.packet_size().payload;
        let schedule =
            Schedule::new(packets_per_image, payload_bytes, self.image_count(), self.threads);
        let start = Instant::now();

        let results: Vec<_> = thread::scope(|scope| {
            let spawn = |(thread, outlet)| {
                let schedule = &schedule;
                let mut sender = Sender {
                    source: self,
                    layout,
                    packets_per_image: packets_per_image as u64,
                    outlet,
                    start,
                    stop,
                    scratch: Vec::new(),
                    sent: Sent::default(),
                };
                scope.spawn(move || sender.run(thread, schedule).inspect_err(|_| schedule.abort()))
            };
            let threads: Vec<_> = outlets.into_iter().enumerate().map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().expect("a sender panicked")).collect()
        });

        let mut total = Sent { seconds: start.elapsed().as_secs_f64(), ..Sent::default() };
        for sent in results {
            let sent = sent?;
            total.packets += sent.packets;
            total.lost += sent.lost;
            total.duplicated += sent.duplicated;
            total.bytes += sent.bytes;
        }
        let distinct = total.packets + total.lost - total.duplicated;
        total.images = distinct / packets_per_image as u64;
        Ok(total)
    }

    fn image_count(&self) -> Option<u64> {
        self.count.or(self.images.count())
    }

    fn check(&self, destination: &Destination, layout: &Layout) -> Result<(), Error> {
        let refuse = |message: &str| Err(Error::Setting(message.into()));
        if !(1..=Self::MAX_THREADS).contains(&self.threads) {
            return refuse(&format!("threads must be from 1 to {}", Self::MAX_THREADS));
        }
        if self.gbit_s.is_some_and(|rate| !(rate.is_finite() && rate >= 1e-6)) {
            return refuse("the rate must be at least 0.000001 Gbit/s");
        }
        if self.first_image > format::Piece::MAX_IMAGE / 2 {
            return refuse("the first image's number must be at most 2^61");
        }
        if matches!(destination, Destination::Dpdk { .. }) && self.threads > 1 {
            return refuse("a DPDK device takes one sending thread");
        }
        if matches!(destination, Destination::Pcap { .. }) {
            if self.threads > 1 {
                return refuse("a capture is written by one thread");
            }
            if self.image_count().is_none() {
                return refuse(
                    "a capture needs a number of batches or images, or it would fill the disk",
                );
            }
        }
        self.images.check(layout)?;
        self.faults.check()
    }
}

/// One sending thread.
struct Sender<'a> {
    source: &'a Source,
    layout: Layout,
    packets_per_image: u64,
    outlet: Outlet,
    start: Instant,
    stop: &'a AtomicBool,
    scratch: Vec<u8>,
    sent: Sent,
}

impl Sender<'_> {
    /// The pace that a capture's clock shows when the source has none.
    const CAPTURE_GBIT_S: f64 = 100.0;
    /// A paced source sends no packet earlier than this before its time.
    const BURST_TIME: Duration = Duration::from_micros(100);

    fn run(&mut self, thread: usize, schedule: &Schedule) -> Result<Sent, Error> {
        if let Some(&core) = self.source.cores.get(thread) {
            pin_thread(core)?;
        }
        self.scratch.resize(
            Source::BURST * (MAX_HEADER_BYTES + self.source.format.packet_size().payload),
            0,
        );
        while let Some(packets) = schedule.next(thread, self.stop.load(Ordering::Relaxed)) {
            self.send_run(packets)?;
        }
        self.outlet.flush()?;
        Ok(self.sent)
    }

    /// When the packet with this number is due.
    fn due(&self, packet: u64) -> Duration {
        let mean_bytes = self.layout.bytes() as f64 / self.packets_per_image as f64;
        let gbit_s = self.source.gbit_s.unwrap_or(Self::CAPTURE_GBIT_S);
        Duration::from_secs_f64(packet as f64 * mean_bytes * 8e-9 / gbit_s)
    }

    fn send_run(&mut self, packets: Range<u64>) -> Result<(), Error> {
        let source = self.source;
        let order = source.faults.apply(packets.clone(), &mut self.sent);
        let burst = match source.gbit_s {
            Some(_) => Self::BURST_TIME.div_duration_f64(self.due(1)) as usize,
            None => Source::BURST,
        }
        .clamp(1, Source::BURST);

        for (position, numbers) in (packets.start..).step_by(burst).zip(order.chunks(burst)) {
            let due = self.due(position.min(packets.end));
            if source.gbit_s.is_some()
                && self.outlet.is_live()
                && !self.stop.load(Ordering::Relaxed)
            {
                thread::sleep(due.saturating_sub(self.start.elapsed()));
            }
            self.send_burst(numbers, due)?;
        }
        Ok(())
    }

    fn send_burst(&mut self, numbers: &[u64], due: Duration) -> Result<(), Error> {
        let Source { format, images, epoch, first_image, .. } = self.source;
        let image_ns = self.due(self.packets_per_image).as_nanos() as u64;
        let cell_bytes = self.scratch.len() / Source::BURST;

        let mut parcels = Vec::with_capacity(numbers.len());
        for (number, cell) in numbers.iter().zip(self.scratch.chunks_mut(cell_bytes)) {
            let (position, packet) =
                (number / self.packets_per_image, number % self.packets_per_image);
            let number = first_image + position * self.layout.step;
            let stamp =
                Stamp { epoch: epoch.get(), number, time_ns: position.wrapping_mul(image_ns) };
            let (header, scratch) = cell.split_at_mut(MAX_HEADER_BYTES);
            let cut = format.write(&stamp, packet as usize, header);
            let pixels = images.read(&self.layout, position, number, cut.bytes, scratch)?;
            self.sent.bytes += pixels.len() as u64;
            parcels.push(Parcel {
                header: &header[..cut.header],
                pixels,
                second_port: cut.second_port,
            });
        }
        self.outlet.send(&parcels, due)?;
        self.sent.packets += parcels.len() as u64;
        Ok(())
    }
}
