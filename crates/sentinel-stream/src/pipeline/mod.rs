//! From packets to processed images.
//!
//! One thread drives a [`Pipeline`], in rounds. A round takes the packets that are waiting, has the
//! assembler judge their headers, and sends the GPU one command for each run of neighbours in an image.
//! So a lone packet is placed at once, and a backlog in large steps. When only an image's last
//! packet is missing, only that packet's work is left.

mod config;
mod diagnosis;
mod packet_memory;
mod placer;
mod stage;
mod stats;

use std::collections::VecDeque;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

pub use config::{PipelineConfig, bus_config};
use diagnosis::Diagnosis;
use packet_memory::PacketMemory;
use placer::Placer;
use sentinel_host::{Bus, Table};
pub(crate) use stage::Key;
pub use stage::Stage;
pub use stats::Stats;

use crate::assembly::{Assembler, ImageId};
use crate::input::{Input, Packet, Progress};
use crate::slots::{Lease, SlotPool};
use crate::{Error, Facts, Shape};

/// A complete image whose stage has finished.
#[derive(Debug)]
pub struct Image {
    /// Rises by one for each image, lost ones included. It equals `source_sequence` until the
    /// source restarts, and then goes on rising.
    pub sequence: u64,
    /// The number that the source gave it, extended to 64 bits.
    pub source_sequence: u64,
    /// The source's epoch.
    pub epoch: u64,
    /// Its run, its times, and what it lacks.
    pub facts: Facts,
    /// The pixels. Dropping this frees the slot for a later image.
    pub slot: Lease,
}

/// Turns an [`Input`]'s packets into images, in order, by [`poll`](Self::poll) or as an iterator.
///
/// It works only while it is being called, so with live input pass the images to another thread
/// for anything slow.
///
/// ```
/// use sentinel_host::{Backend, Bus};
/// use sentinel_stream::input::Generated;
/// use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage, bus_config};
/// use sentinel_stream::{PixelOps, Transform};
///
/// let bus = Bus::<PixelOps>::open_with(bus_config(Backend::Cpu))?;
/// let config = PipelineConfig::default();
/// let input = Generated::new(&config.geometry, 1 << 20, Some(3))?;
/// let stage = Stage::process(Transform::new(2.0, 100.0).unwrap());
/// for image in Pipeline::new(&bus, Box::new(input), stage, &config)? {
///     let image = image?;
///     assert_eq!(u64::from(image.slot.pixels()?[0]), 2 * image.sequence + 100);
/// }
/// # Ok::<(), sentinel_stream::Error>(())
/// ```
pub struct Pipeline<T: Table> {
    packets: PacketMemory,
    assembler: Assembler,
    placer: Placer<T>,
    diagnosis: Diagnosis,
    shape: Shape,
    pool: SlotPool,
    /// The slots of the images that are being assembled, by index.
    open: Box<[Option<Lease>]>,
    /// Complete images, in order, that wait for the GPU or for the caller.
    complete: VecDeque<Image>,
    /// Packets that have been received but not judged, for want of a slot.
    waiting: VecDeque<Packet>,
    /// How far the input will be once they have been.
    progress: Progress,
    /// What ended the stream early. It is reported after the complete images.
    failure: Option<Error>,
    round_packets: usize,
    timeout: Duration,
    stats: Stats,
    first_packet: Option<Instant>,
    /// Since when there has been nothing to do.
    idle_since: Option<Instant>,
}

impl<T: Table> Pipeline<T> {
    /// A round is at most this many packets and bytes, so that the GPU starts on a backlog early.
    const ROUND_PACKETS: usize = 1024;
    const ROUND_BYTES: usize = 2 << 20;
    /// Allocates all the memory that the pipeline will use, and a queue on each block of the bus.
    pub fn new(
        bus: &Bus<T>,
        input: Box<dyn Input>,
        stage: Stage<T>,
        config: &PipelineConfig,
    ) -> Result<Self, Error> {
        let (rules, slots) = config.resolve()?;
        let geometry = config.geometry;
        let pool = SlotPool::new(bus, config.memory, slots, geometry.image_bytes())?;
        let placer = Placer::new(bus, stage, geometry, slots, input.stride())?;
        Ok(Self {
            packets: PacketMemory::new(bus, input, placer.queues())?,
            assembler: Assembler::new(geometry, rules),
            placer,
            diagnosis: Diagnosis::new(geometry),
            shape: geometry.shape(),
            pool,
            open: (0..slots).map(|_| None).collect(),
            complete: VecDeque::with_capacity(slots),
            waiting: VecDeque::new(),
            progress: Progress::Drained(Duration::ZERO),
            failure: None,
            round_packets: Self::ROUND_PACKETS.min(Self::ROUND_BYTES / geometry.fragment_bytes()),
            timeout: bus.config().timeout,
            stats: Stats::default(),
            first_packet: None,
            idle_since: None,
        })
    }

    /// The size and pixel type of the images that come out.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The pool that the images' slots come from.
    pub fn pool(&self) -> &SlotPool {
        &self.pool
    }

    /// Whether the input loses packets that are not taken in time.
    pub fn is_live(&self) -> bool {
        self.packets.is_live()
    }

    /// The counters so far.
    pub fn stats(&mut self) -> Stats {
        Stats {
            kernel_drops: self.packets.kernel_drops(),
            wasted_packets: self.assembler.wasted_packets(),
            lost: self.assembler.losses(),
            restarts: self.assembler.restarts(),
            cut_off: self.progress == Progress::CutOff,
            ..self.stats
        }
    }

    /// Lets no more packets in. The images that those so far complete still come, and then the end.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.packets.close()
    }

    /// Works until there is an image, or the stream has ended (`None`), or `timeout` has passed.
    ///
    /// If the input fails or does not suit the settings, the error comes after the last complete
    /// image. If a handler fails, it comes in place of that handler's image. The end follows.
    pub fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Image>>, Error> {
        self.work(timeout).inspect_err(|_| {
            self.end_early();
            self.complete.clear();
        })
    }

    fn work(&mut self, timeout: Duration) -> Result<Poll<Option<Image>>, Error> {
        let mut start = None;
        loop {
            if let Some(image) = self.finished_image()? {
                return Ok(Poll::Ready(Some(image)));
            }
            if self.has_ended() && self.complete.is_empty() {
                let diagnosed = || self.diagnosis.at_end(self.stats.delivered);
                return self.failure.take().or_else(diagnosed).map_or(Ok(Poll::Ready(None)), Err);
            }
            let busy = self.round()?;
            let now = Instant::now();
            let left = timeout.saturating_sub(now - *start.get_or_insert(now));
            if busy {
                self.idle_since = None;
            }
            if left.is_zero() {
                return Ok(Poll::Pending);
            }
            if !busy {
                let idle = now - *self.idle_since.get_or_insert(now);
                self.rest(idle, left)?;
            }
        }
    }

    fn finished_image(&mut self) -> Result<Option<Image>, Error> {
        match self.complete.front() {
            Some(image) if image.slot.is_idle() => image.slot.wait()?,
            _ => return Ok(None),
        }
        self.stats.delivered += 1;
        self.stats.seconds = self.first_packet.map_or(0.0, |first| first.elapsed().as_secs_f64());
        self.idle_since = None;
        Ok(self.complete.pop_front())
    }

    fn end_early(&mut self) {
        self.waiting.clear();
        if !self.has_ended() {
            self.progress = Progress::Ended;
        }
    }

    fn has_ended(&self) -> bool {
        self.waiting.is_empty() && !matches!(self.progress, Progress::Drained(_))
    }

    /// Whether the next packet must wait for a slot. A live one does only while finished images
    /// have yet to reach the caller, who may free theirs.
    #[inline]
    fn is_starved(&self) -> bool {
        let needs_slot = |packet: &Packet| {
            packet.fragment.is_ok_and(|fragment| !self.assembler.has_begun(&fragment.header))
        };
        self.pool.free() == 0
            && self.waiting.front().is_some_and(needs_slot)
            && (!self.is_live() || !self.complete.is_empty() || self.assembler.has_outcome())
    }

    /// Takes the next packets as far as the GPU, if there is room. Returns whether there were any.
    fn round(&mut self) -> Result<bool, Error> {
        if !self.packets.release_finished() || self.has_ended() {
            return Ok(false);
        }
        if self.waiting.is_empty() {
            self.progress = self
                .packets
                .receive(&mut self.waiting, self.round_packets)
                .unwrap_or_else(|error| {
                    self.failure = Some(error);
                    Progress::Ended
                });
        }
        let mut judged = 0;
        while !self.is_starved()
            && let Some(packet) = self.waiting.pop_front()
        {
            self.judge(packet);
            judged += 1;
        }
        self.placer.submit(
            &mut self.open,
            self.packets.start_round(judged),
            self.assembler.has_outcome(),
        )?;
        if self.first_packet.is_none() && self.stats.packets.accepted() > 0 {
            self.first_packet = Some(Instant::now());
        }

        if let Some(error) = self.diagnosis.so_far(
            self.stats.delivered + self.complete.len() as u64,
            self.assembler.losses().total(),
        ) {
            self.failure = Some(error);
            self.end_early();
        }
        match self.progress {
            _ if !self.waiting.is_empty() => {}
            Progress::Drained(time) => self.assembler.expire(time),
            Progress::Ended | Progress::CutOff => self.assembler.finish(),
        }
        while let Some(outcome) = self.assembler.next_outcome() {
            let slot =
                self.open[outcome.slot].take().expect("an image keeps its slot until its outcome");
            if let Some(ImageId { sequence, source_sequence, epoch }) = outcome.complete {
                let facts = Facts { run: self.assembler.restarts(), ..Facts::default() };
                self.complete.push_back(Image { sequence, source_sequence, epoch, facts, slot });
            }
        }
        Ok(judged > 0)
    }

    fn judge(&mut self, packet: Packet) {
        if !self.is_live() {
            self.assembler.expire(packet.time);
        }
        let take_slot = |sequence| {
            Some(self.pool.take(sequence)?).map(|lease| {
                let index = lease.index();
                self.open[index] = Some(lease);
                index
            })
        };
        let verdict = packet.fragment.and_then(|fragment| {
            let placement = self.assembler.accept(
                &fragment.header,
                fragment.payload.captured,
                packet.time,
                take_slot,
            )?;
            self.placer.add(placement, fragment.payload);
            Ok(())
        });
        self.stats.packets.record(&verdict);
        self.diagnosis.note(&packet, verdict);
    }

    /// Passes at most about `limit`, having had nothing to do for `idle`.
    fn rest(&mut self, idle: Duration, limit: Duration) -> Result<(), Error> {
        sentinel_host::pause(idle, || self.sleep(idle, limit)).unwrap_or(Ok(()))
    }

    fn sleep(&mut self, idle: Duration, limit: Duration) -> Result<(), Error> {
        if let Some(image) = self.complete.front() {
            image.slot.wait()?;
        } else if !self.packets.wait_for_oldest_round()? {
            let nap = limit.min(idle / 8);
            match self.is_live() {
                true => self.packets.wait_for_input(nap.min(Duration::from_millis(10))),
                false => thread::sleep(nap.min(Duration::from_millis(1))),
            }
        }
        Ok(())
    }
}

impl<T: Table> Iterator for Pipeline<T> {
    type Item = Result<Image, Error>;

    /// Waits for the next image. If the caller holds every spare slot of a pipeline that is not
    /// live, this fails after the bus's timeout instead of waiting for ever.
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.poll(self.timeout) {
                Ok(Poll::Ready(image)) => return image.map(Ok),
                Ok(Poll::Pending) if self.is_starved() => return Some(Err(Error::SlotsHeld)),
                Ok(Poll::Pending) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
