//! The start of a pipeline whose format has to learn its layout from the stream.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::{Duration, Instant};

use sentinel_host::{Buffer, Bus, Table};
use sentinel_pixels::Pixels;

use super::diagnosis::Diagnosis;
use super::packet_memory::PacketMemory;
use super::placer::Placer;
use super::{BATCH, PipelineConfig, Stats};
use crate::Error;
use crate::assembly::{Choice, PacketCounts};
use crate::format::{Format, Layout};
use crate::input::{Input, Packet, Progress};
use crate::wire::{Flow, Reject};

/// Listens to a stream until its [`Format`] knows what the images are. Then it becomes a pipeline,
/// by [`Pipeline::after`](super::Pipeline::after), and the packets so far are used.
///
/// ```
/// use sentinel_host::{Backend, Bus};
/// use sentinel_stream::format::Gvsp;
/// use sentinel_stream::input::Generated;
/// use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage, Survey, bus_config};
/// use sentinel_stream::{Encoding, PixelOps};
///
/// let bus = Bus::<PixelOps>::open_with(bus_config(Backend::Cpu))?;
/// let camera = Gvsp::new((64, 48), Encoding::Mono12p, 1464, false)?;
/// let input = Box::new(Generated::new(&camera, 1 << 20, Some(3))?);
/// let mut survey = Survey::new(&bus, input, Box::new(Gvsp::default()), &PipelineConfig::default())?;
/// assert_eq!(survey.wait()?.map(|layout| layout.width), Some(64));
/// assert_eq!(Pipeline::after(survey, &bus, Stage::assemble())?.count(), 3);
/// # Ok::<(), sentinel_stream::Error>(())
/// ```
pub struct Survey {
    pub(super) packets: PacketMemory,
    pub(super) format: Box<dyn Format>,
    pub(super) config: PipelineConfig,
    choice: Choice,
    /// Memory for the slots, taken beforehand so that no packet is lost while it is allocated.
    pub(super) reserve: Option<Buffer<Pixels>>,
    /// Copies of the latest packets.
    pub(super) backlog: VecDeque<Packet>,
    /// The flow from which the layout was learned.
    pub(super) flow: Option<Flow>,
    pub(super) progress: Progress,
    pub(super) counts: PacketCounts,
    pub(super) diagnosis: Diagnosis,
}

impl Survey {
    /// The most datagrams that a format is shown at once.
    const SHOWN: usize = 1024;

    /// Takes the memory that the pipeline will use, unless its images turn out to need more.
    pub fn new<T: Table>(
        bus: &Bus<T>,
        input: Box<dyn Input>,
        format: Box<dyn Format>,
        config: &PipelineConfig,
    ) -> Result<Self, Error> {
        config.check()?;
        let (is_unknown, queues) = (format.layout().is_none(), Placer::queue_count(bus));
        let reserve = (is_unknown && input.is_live()).then(|| {
            bus.zeroed(config.memory, PipelineConfig::USUAL_SLOT_BYTES / size_of::<Pixels>())
        });
        Ok(Self {
            packets: PacketMemory::new(bus, input, format.packet_size(), is_unknown, queues)?,
            format,
            config: config.clone(),
            choice: config.choice(),
            reserve: reserve.transpose()?,
            backlog: VecDeque::new(),
            flow: None,
            progress: Progress::Drained(0),
            counts: PacketCounts::default(),
            diagnosis: Diagnosis::default(),
        })
    }

    /// Listens until the layout is known, or the stream has ended with no packet (`None`), or
    /// `timeout` has passed. A stream that ends with none that was of use is an error.
    pub fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Layout>>, Error> {
        let (start, mut arrived) = (Instant::now(), VecDeque::new());
        while self.format.layout().is_none() {
            if matches!(self.progress, Progress::Ended | Progress::CutOff) {
                self.give_up();
                let error = self.diagnosis.at_end(0, &self.counts, &*self.format);
                return error.map_or(Ok(Poll::Ready(None)), Err);
            }
            self.progress = self.packets.receive(&mut arrived, BATCH)?;
            let is_idle = arrived.is_empty();
            self.study(arrived.drain(..)).inspect_err(|_| self.give_up())?;
            let Some(left) = timeout.checked_sub(start.elapsed()) else {
                return Ok(Poll::Pending);
            };
            if is_idle && matches!(self.progress, Progress::Drained(_) | Progress::Paused) {
                self.packets.wait_for_input(left.min(Duration::from_millis(10)));
            }
        }
        Ok(Poll::Ready(self.format.layout()))
    }

    /// The same as [`poll`](Self::poll), for as long as it takes.
    pub fn wait(&mut self) -> Result<Option<Layout>, Error> {
        loop {
            if let Poll::Ready(layout) = self.poll(Duration::MAX)? {
                return Ok(layout);
            }
        }
    }

    /// Lets no more packets in.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.packets.close()
    }

    /// The format, with what it has learned.
    pub fn format(&self) -> &dyn Format {
        &*self.format
    }

    /// The counters so far. If the stream has ended, the images that were wanted count as missing.
    pub fn stats(&mut self) -> Stats {
        let has_ended = matches!(self.progress, Progress::Ended | Progress::CutOff);
        let mut stats = Stats {
            packets: self.counts,
            kernel_drops: self.packets.kernel_drops(),
            cut_off: self.progress == Progress::CutOff,
            ..Stats::default()
        };
        stats.lost.missing = self.config.images.filter(|_| has_ended).unwrap_or(0);
        stats
    }

    fn give_up(&mut self) {
        self.counts.reject(Reject::Stray, self.backlog.drain(..).count() as u64);
    }

    fn study(&mut self, arrived: impl Iterator<Item = Packet>) -> Result<(), Error> {
        let mut flows = Vec::new();
        for packet in arrived {
            let verdict = packet.datagram.and_then(|received| {
                let (flow, datagram) = (received.flow(), self.packets.datagram(&received));
                let refusal = (!self.choice.allows(flow)).then_some(Reject::OtherSource);
                self.diagnosis.note_datagram(refusal, flow, datagram, &*self.format);
                refusal.map_or(Ok(received), Err)
            });
            if let Err(cause) = verdict {
                self.counts.reject(cause, 1);
                self.diagnosis.note_frame(cause, &*self.format);
            }
            if let Some((copy, drops_oldest)) = self.packets.set_aside(verdict.ok().as_ref()) {
                if drops_oldest {
                    self.backlog.pop_front();
                    self.counts.reject(Reject::Stray, 1);
                }
                self.backlog.push_back(Packet { datagram: Ok(copy), ..packet });
                flows.extend((!flows.contains(copy.flow())).then_some(*copy.flow()));
            }
        }
        self.diagnosis.so_far(0, 0, true).map_or(Ok(()), Err)?;
        for flow in flows {
            let received =
                self.backlog.iter().rev().filter_map(|packet| packet.datagram.as_ref().ok());
            let latest = received.filter(|received| *received.flow() == flow).take(Self::SHOWN);
            let mut datagrams =
                Vec::from_iter(latest.map(|received| self.packets.datagram(received)));
            datagrams.retain(|datagram| datagram.captured.len() == datagram.sent_len);
            datagrams.reverse();
            self.format.learn(&datagrams)?;
            if self.format.layout().is_some() {
                self.flow = Some(flow);
                break;
            }
        }
        Ok(())
    }
}
