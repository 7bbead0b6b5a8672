//! Sends images as DQRI packets, as a detector would.

mod capture;
mod faults;
mod images;
mod outlet;
mod schedule;

use std::io::IoSlice;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use faults::Faults;
pub use images::Images;
pub use outlet::Destination;
use outlet::Outlet;
use schedule::Schedule;

use crate::wire::Header;
use crate::{Error, Geometry, pin_thread};

/// A stream to send.
#[derive(Debug)]
pub struct Source {
    /// The size of images, fragments and batches.
    pub geometry: Geometry,
    /// What the images show.
    pub images: Images,
    /// Tells this run of the source from others.
    pub epoch: NonZeroU64,
    /// The number of the first batch.
    pub first_batch: u32,
    /// How many batches to send. With `None` the pattern goes on until stopped, and a file is sent
    /// once; otherwise a file is repeated as needed.
    pub batches: Option<u64>,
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
    pub fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            images: Images::pattern(&geometry),
            epoch: NonZeroU64::MIN.saturating_add(fastrand::u64(..1 << 53)),
            first_batch: 0,
            batches: None,
            gbit_s: None,
            threads: 1,
            cores: Vec::new(),
            faults: Faults::default(),
        }
    }

    /// Sends until the stream ends or `stop` is set, and then to the end of an image.
    pub fn run(&self, destination: &Destination, stop: &AtomicBool) -> Result<Sent, Error> {
        self.check(destination)?;
        let outlets = (0..self.threads).map(|_| Outlet::open(destination, &self.geometry));
        let outlets = outlets.collect::<Result<Vec<_>, _>>()?;
        let schedule = Schedule::new(&self.geometry, self.image_count(), self.threads);
        let start = Instant::now();

        let results: Vec<_> = thread::scope(|scope| {
            let spawn = |(thread, outlet)| {
                let schedule = &schedule;
                let mut sender = Sender {
                    source: self,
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
        total.images = distinct / self.geometry.fragments_per_image() as u64;
        Ok(total)
    }

    fn image_count(&self) -> Option<u64> {
        let images = self.geometry.images_per_batch() as u64;
        self.batches.map(|batches| batches.saturating_mul(images)).or(self.images.count())
    }

    fn check(&self, destination: &Destination) -> Result<(), Error> {
        let refuse = |message: &str| Err(Error::Setting(message.into()));
        if !(1..=Self::MAX_THREADS).contains(&self.threads) {
            return refuse(&format!("threads must be from 1 to {}", Self::MAX_THREADS));
        }
        if self.gbit_s.is_some_and(|rate| !(rate.is_finite() && rate >= 1e-6)) {
            return refuse("the rate must be at least 0.000001 Gbit/s");
        }
        if matches!(destination, Destination::Pcap { .. }) {
            if self.threads > 1 {
                return refuse("a capture is written by one thread");
            }
            if self.image_count().is_none() {
                return refuse("a capture needs a number of batches, or it would fill the disk");
            }
        }
        self.images.check(&self.geometry)?;
        self.faults.check()
    }

    /// When the packet with this number is due, at `gbit_s`.
    fn due(&self, packet: u64, gbit_s: f64) -> Duration {
        let mean_bytes =
            self.geometry.image_bytes() as f64 / self.geometry.fragments_per_image() as f64;
        Duration::from_secs_f64(packet as f64 * mean_bytes * 8e-9 / gbit_s)
    }
}

/// One sending thread.
struct Sender<'a> {
    source: &'a Source,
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
        self.scratch.resize(Source::BURST * self.source.geometry.fragment_bytes(), 0);
        while let Some(packets) = schedule.next(thread, self.stop.load(Ordering::Relaxed)) {
            self.send_run(packets)?;
        }
        self.outlet.flush()?;
        Ok(self.sent)
    }

    fn send_run(&mut self, packets: Range<u64>) -> Result<(), Error> {
        let source = self.source;
        let order = source.faults.apply(packets.clone(), &mut self.sent);
        let gbit_s = source.gbit_s.unwrap_or(Self::CAPTURE_GBIT_S);
        let burst = match source.gbit_s {
            Some(rate) => Self::BURST_TIME.div_duration_f64(source.due(1, rate)) as usize,
            None => Source::BURST,
        }
        .clamp(1, Source::BURST);

        for (position, numbers) in (packets.start..).step_by(burst).zip(order.chunks(burst)) {
            let due = source.due(position.min(packets.end), gbit_s);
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
        let Source { geometry, images, epoch, first_batch, .. } = self.source;
        let fragments = geometry.fragments_per_image() as u64;
        let first_image = u64::from(*first_batch) * geometry.images_per_batch() as u64;

        let mut parts = Vec::with_capacity(numbers.len());
        for (number, scratch) in
            numbers.iter().zip(self.scratch.chunks_mut(geometry.fragment_bytes()))
        {
            let (image, fragment) = (number / fragments, (number % fragments) as usize);
            let header = Header::new(geometry, epoch.get(), first_image + image, fragment);
            let pixels =
                images.read(image, first_image + image, geometry.fragment(fragment), scratch)?;
            self.sent.bytes += pixels.len() as u64;
            parts.push((header.to_bytes(), pixels));
        }
        let packets: Vec<_> = parts
            .iter()
            .map(|(header, pixels)| [IoSlice::new(header), IoSlice::new(pixels)])
            .collect();
        self.outlet.send(&packets, due)?;
        self.sent.packets += packets.len() as u64;
        Ok(())
    }
}
