//! From packets to processed images.
//!
//! One thread drives a [`Pipeline`], in rounds. A round takes the packets that are waiting, has the
//! assembler judge their headers, and sends the GPU one command for each run of neighbours in an image.
//! So a lone packet is placed at once, and a backlog in large steps. When only an image's last
//! packet is missing, only that packet's work is left.

mod config;
mod diagnosis;
mod judge;
mod maps;
mod packet_memory;
mod placer;
mod stage;
mod stats;
mod survey;

use std::collections::VecDeque;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

pub use config::{Incomplete, PipelineConfig, bus_config, correcting_bus_config};
use diagnosis::Diagnosis;
use judge::OpenSlots;
pub use maps::Maps;
use packet_memory::PacketMemory;
use placer::Placer;
use sentinel_host::{Bus, Table};
pub(crate) use stage::Key;
pub use stage::Stage;
pub use stats::Stats;
pub use survey::Survey;

use crate::assembly::{Assembled, Assembler, Counters, Notice, Outcome};
use crate::format::Format;
use crate::input::{Input, Packet, Progress};
use crate::slots::{Lease, SlotPool};
use crate::wire::Reject;
use crate::{Error, Facts, Record, Recorded, Shape};

/// Packets are taken this many at a time, so that the next ones' headers are on their way from
/// memory while these are judged.
const BATCH: usize = 32;

/// An image whose stage has finished.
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

impl Recorded for Image {
    fn record(&self) -> Record {
        let Self { sequence, source_sequence, .. } = *self;
        Record { sequence, source_sequence, facts: self.facts.clone() }
    }

    fn slot(&self) -> &Lease {
        &self.slot
    }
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
    format: Box<dyn Format>,
    assembler: Assembler,
    placer: Placer<T>,
    diagnosis: Diagnosis,
    shape: Shape,
    slots: OpenSlots,
    /// What became of slots in this round.
    outcomes: Vec<Outcome>,
    /// Complete images, in order, that wait for the GPU or for the caller.
    complete: VecDeque<Image>,
    /// Packets that have been received but not judged.
    waiting: VecDeque<Packet>,
    /// How far the input will be once they have been.
    progress: Progress,
    /// What ended the stream early. It is reported after the complete images.
    failure: Option<Error>,
    /// Whether the stream has ended, and every image is lost or in `complete`.
    is_over: bool,
    /// The time of the latest packet.
    time: u64,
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

    /// A pipeline for the DQRI stream of `config.geometry`. It allocates all the memory that it will
    /// use, and a queue on each block of the bus.
    pub fn new(
        bus: &Bus<T>,
        input: Box<dyn Input>,
        stage: Stage<T>,
        config: &PipelineConfig,
    ) -> Result<Self, Error> {
        Self::after(Survey::new(bus, input, Box::new(config.geometry), config)?, bus, stage)
    }

    /// A pipeline for any format, once a survey on the same bus has its layout.
    pub fn after(survey: Survey, bus: &Bus<T>, stage: Stage<T>) -> Result<Self, Error> {
        let Survey { mut packets, format, config, reserve, backlog, .. } = survey;
        let layout =
            format.layout().ok_or(Error::Setting("the survey has no layout yet".into()))?;
        layout.check()?;
        let shape = Shape { pixel: (stage.output)(layout.shape())?, ..layout.shape() };
        if layout.encoding.bits() == 12 && shape.pixel.bytes() == 1 {
            return Err(Error::Setting("a stage cannot make 8 bits of packed pixels".into()));
        }
        packets.set_fill_value(config.incomplete.fill_bytes(shape.pixel)?)?;
        let (rules, slots) = config.resolve(shape.bytes(), packets.hold_cells())?;
        let pool = SlotPool::in_reserve(bus, config.memory, slots, shape.bytes(), reserve)?;
        let mut assembler = Assembler::new(layout, rules);
        assembler.resume(survey.counts, survey.flow);
        Ok(Self {
            packets,
            round_packets: Self::ROUND_PACKETS
                .min(Self::ROUND_BYTES / format.packet_size().payload),
            format,
            assembler,
            placer: Placer::new(bus, stage, layout, shape.pixel, slots)?,
            diagnosis: Diagnosis::default(),
            shape,
            slots: OpenSlots {
                pool,
                leases: (0..slots).map(|_| None).collect(),
                is_starved: false,
            },
            outcomes: Vec::new(),
            complete: VecDeque::with_capacity(slots),
            waiting: backlog,
            progress: survey.progress,
            failure: None,
            is_over: false,
            time: 0,
            timeout: bus.config().timeout,
            stats: Stats::default(),
            first_packet: None,
            idle_since: None,
        })
    }

    /// The stream's format.
    pub fn format(&self) -> &dyn Format {
        &*self.format
    }

    /// The next thing to tell the user, such as that a second source is being ignored.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.assembler.next_notice()
    }

    /// The size and pixel type of the images that come out.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The pool that the images' slots come from.
    pub fn pool(&self) -> &SlotPool {
        &self.slots.pool
    }

    /// Whether the input loses packets that are not taken in time.
    pub fn is_live(&self) -> bool {
        self.packets.is_live()
    }

    /// Whether a packet is waiting for a slot, all of which are in use.
    pub fn is_starved(&self) -> bool {
        self.slots.is_starved
    }

    /// The counters so far.
    pub fn stats(&mut self) -> Stats {
        let Counters { packets, wasted_packets, lost, repeated, restarts } =
            *self.assembler.counters();
        Stats {
            packets,
            kernel_drops: self.packets.kernel_drops(),
            wasted_packets,
            lost,
            repeated,
            restarts,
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
            (self.is_over, self.failure) = (true, None);
            self.complete.clear();
        })
    }

    fn work(&mut self, timeout: Duration) -> Result<Poll<Option<Image>>, Error> {
        let mut start = None;
        loop {
            if let Some(image) = self.finished_image()? {
                return Ok(Poll::Ready(Some(image)));
            }
            if self.is_over && self.complete.is_empty() {
                return self.failure.take().map_or(Ok(Poll::Ready(None)), Err);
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
            Some(image) if image.slot.is_idle() => {
                image.slot.wait()?;
                self.stats.incomplete += u64::from(!image.facts.missing.is_empty());
            }
            _ => return Ok(None),
        }
        self.stats.delivered += 1;
        self.stats.seconds = self.first_packet.map_or(0.0, |first| first.elapsed().as_secs_f64());
        self.idle_since = None;
        Ok(self.complete.pop_front())
    }

    fn has_input_ended(&self) -> bool {
        matches!(self.progress, Progress::Ended | Progress::CutOff)
    }

    /// Takes no more packets, and counts those that wait as past the end.
    fn end_early(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
        for packet in self.waiting.drain(..) {
            self.assembler.refuse(None, packet.datagram.err().unwrap_or(Reject::PastEnd));
        }
        if !self.has_input_ended() {
            self.progress = Progress::Ended;
            // Otherwise what a live input goes on receiving would count as drops.
            let closed = self.packets.close();
            self.failure = self.failure.take().or(closed.err());
        }
    }

    /// Takes the next packets as far as the GPU, if there is room. Returns whether anything happened.
    fn round(&mut self) -> Result<bool, Error> {
        if !self.packets.release_finished() || self.is_over {
            return Ok(false);
        }
        // A live packet waits for a slot only while finished images have yet to reach the caller,
        // who may free theirs.
        let may_wait = !self.is_live() || !self.complete.is_empty();
        let (held, judged) = match self.assembler.has_held() {
            true => (self.judge_held(may_wait), 0),
            false => (0, self.judge_arrivals(may_wait)),
        };
        self.pass_time();
        self.outcomes.extend(std::iter::from_fn(|| self.assembler.next_outcome()));
        for Outcome { slot, image } in &self.outcomes {
            let holes = image.iter().flat_map(|image| &image.facts.missing);
            holes.for_each(|pixels| self.placer.fill(*slot, pixels));
        }
        let has_outcomes = !self.outcomes.is_empty();
        if judged > 0 || self.placer.has_work() {
            self.placer.submit(
                &mut self.slots.leases,
                self.packets.start_round(judged),
                has_outcomes,
            )?;
        }
        for Outcome { slot, image } in self.outcomes.drain(..) {
            let slot =
                self.slots.leases[slot].take().expect("an image keeps its slot until its outcome");
            if let Some(Assembled { sequence, source_sequence, epoch, facts }) = image {
                self.complete.push_back(Image { sequence, source_sequence, epoch, facts, slot });
            }
        }
        self.check_the_stream();
        Ok(held + judged > 0 || has_outcomes || self.is_over)
    }

    /// Tells the assembler how far the input has come, if every packet up to there has been judged.
    fn pass_time(&mut self) {
        match self.progress {
            _ if !self.waiting.is_empty() => {}
            Progress::Drained(time) => {
                self.time = time;
                self.assembler.expire(time);
            }
            Progress::Paused => self.assembler.hurry(),
            Progress::Ended | Progress::CutOff => self.assembler.finish(),
        }
    }

    /// Ends the stream if it has had enough images, or does not suit the settings.
    fn check_the_stream(&mut self) {
        let Counters { packets, lost, .. } = self.assembler.counters();
        if self.first_packet.is_none() && packets.accepted() > 0 {
            self.first_packet = Some(Instant::now());
        }
        let complete = self.stats.delivered + self.complete.len() as u64;
        if self.assembler.is_finished() {
            let diagnosed = || self.diagnosis.at_end(complete, packets, &*self.format);
            (self.is_over, self.failure) = (true, self.failure.take().or_else(diagnosed));
            return;
        }
        let is_silent = self.assembler.is_silent(self.time) && !self.assembler.has_held();
        let failure = self.diagnosis.so_far(complete, lost.total(), is_silent);
        if failure.is_some() || self.assembler.has_enough() {
            self.end_early(failure);
        }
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
            match self.slots.is_starved {
                false => self.packets.wait_for_input(nap.min(Duration::from_millis(10))),
                true => thread::sleep(nap.min(Duration::from_millis(1))),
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
                Ok(Poll::Pending) if self.slots.is_starved => return Some(Err(Error::SlotsHeld)),
                Ok(Poll::Pending) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
