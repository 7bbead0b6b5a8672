//! The producer's side of one connection.

use std::time::{Duration, Instant};

use sentinel_ucx::{Event, Message};

use super::unconfirmed::Unconfirmed;
use super::{Channel, Fault, Link, Notice, Peer, control_of, ensure};
use crate::egress::wire::{
    ABORT_ID, Abort, Body, Control, DATA_ID, Data, MemoryKind, Reason, Terms, Version, encode_facts,
};
use crate::{Geometry, Record};

/// The most messages in flight to one receiver.
const WINDOW: usize = 32;
/// With this many in flight the link is busy anyway, so a message that could grow waits.
const BUSY: usize = 4;
/// Messages start this small, and grow while the link is quick. On a slow one, the heartbeats
/// behind a large message would be late, and older peers give each message a deadline.
const FIRST_MESSAGE_BYTES: usize = 512 << 10;
/// The most events handled in one step, so that no peer can starve the others.
const EVENTS_PER_STEP: usize = 64;

/// What a producer has for its receivers.
#[derive(Clone, Copy)]
pub(in crate::egress) struct Offer {
    /// `slots` and `batch` are upper limits.
    pub terms: Terms,
    pub memory: MemoryKind,
}

impl Offer {
    fn grant(&self, hello: &Control, asked: Terms) -> Result<Terms, Reason> {
        let ours = self.terms;
        let agrees = match hello.version {
            Version::V1_0 => {
                ours.shape() == Geometry::STANDARD.shape()
                    && hello.memory == self.memory
                    && (asked.images != 0 && asked.images == ours.images)
            }
            Version::V1_1 | Version::V1_2 => {
                asked.shape() == ours.shape()
                    && (asked.images == 0 || asked.images == ours.images)
                    && (asked.batch != 0 && asked.held <= asked.slots)
            }
        };
        if !agrees || hello.epoch != 0 || asked.image_bytes != ours.image_bytes {
            return Err(Reason::Mismatch);
        }
        if !(1..=ours.slots).contains(&asked.slots) {
            return Err(Reason::TooManySlots);
        }
        let batch = asked.batch.clamp(1, ours.batch);
        // Before 1.2, a count bounds the sequence numbers, so only those get one who ask.
        let images = if hello.version >= Version::V1_2 { ours.images } else { asked.images };
        Ok(Terms { images, slots: asked.slots, held: asked.held, batch, ..ours })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Waiting for HELLO.
    Greeting,
    Open,
    /// The receiver asked for no more.
    Leaving,
    /// EOS is out.
    Ending,
    /// REJECT is out. Closing first could lose it, so the peer gets until then to hang up.
    Lingering(Instant),
    Closed,
}

pub(super) struct Session<L> {
    channel: Channel<L>,
    offer: Offer,
    peer: Peer,
    phase: Phase,
    terms: Terms,
    admitted: u64,
    /// Images that the receiver has confirmed.
    delivered: u64,
    unconfirmed: Unconfirmed,
    released: u64,
    /// Data messages whose send is not complete.
    in_flight: usize,
    /// The images in them.
    lent: usize,
    /// When a data message last completed or was sent on an idle link, or after EOS when an image
    /// was last confirmed.
    moved: Instant,
    /// The most images in a message at the link's present speed.
    message_limit: usize,
    /// Whether a receiver that is alive must also be quick.
    pub is_hurried: bool,
}

impl<L: Link> Session<L> {
    pub fn new(link: L, offer: Offer, now: Instant) -> Self {
        let timeout = Duration::from_millis(offer.terms.timeout_ms.into());
        Self {
            peer: Peer(link.peer_address()),
            channel: Channel::new(link, Version::V1_0, offer.memory, timeout, now),
            offer,
            phase: Phase::Greeting,
            terms: Terms::NONE,
            admitted: 0,
            delivered: 0,
            unconfirmed: Unconfirmed::default(),
            released: 0,
            in_flight: 0,
            lent: 0,
            moved: now,
            message_limit: FIRST_MESSAGE_BYTES.div_ceil(offer.terms.image_bytes as usize),
            is_hurried: false,
        }
    }

    pub fn was_accepted(&self) -> bool {
        self.channel.epoch != 0
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn is_leaving(&self) -> bool {
        self.phase == Phase::Leaving
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn is_sending(&self) -> bool {
        self.in_flight > 0
    }

    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    /// How many of the producer's slots it has.
    pub fn lent(&self) -> usize {
        self.lent
    }

    pub fn into_link(self) -> L {
        self.channel.link
    }

    /// How many more images the receiver has slots for.
    pub fn credit(&self) -> usize {
        let granted = u64::from(self.terms.slots - self.terms.held) + self.released;
        if self.is_open() { (granted - self.admitted) as usize } else { 0 }
    }

    /// The first sequence number that its receiver would refuse.
    fn bound(&self) -> u64 {
        let is_bounded = self.channel.version < Version::V1_2 && self.terms.images != 0;
        if is_bounded { self.terms.images } else { u64::MAX }
    }

    /// Has the session end if its receiver would refuse `sequence`, and returns whether so.
    pub fn leave_before(&mut self, sequence: u64) -> bool {
        let leaves = self.is_open() && sequence >= self.bound();
        if leaves {
            self.phase = Phase::Leaving;
        }
        leaves
    }

    /// How many images to send now from `sequence` on, given a function that measures the run of
    /// adjacent ones up to a limit, and says whether more could yet join it.
    pub fn wants(&self, sequence: u64, measure_run: impl FnOnce(usize) -> (usize, bool)) -> usize {
        if self.credit() == 0 || self.in_flight == WINDOW {
            return 0;
        }
        // Stopping where the receiver's slots wrap lets it keep every message in one piece.
        let slots = u64::from(self.terms.slots);
        let longest = (slots - self.admitted % slots).min(self.terms.batch.into());
        let longest = longest.min(self.bound() - sequence) as usize;
        let (run, could_grow) = measure_run(longest.min(self.message_limit));
        let could_grow = could_grow || run > self.credit();
        if could_grow && self.in_flight >= BUSY { 0 } else { run.min(self.credit()) }
    }

    /// Sends images with consecutive sequence numbers, as many as `wants` allowed. The stream
    /// began with the number `origin`.
    pub fn admit(
        &mut self,
        images: impl Iterator<Item = (Record, L::Slot)>,
        origin: u64,
        now: Instant,
    ) {
        let Channel { version, epoch, .. } = self.channel;
        let origin = if version >= Version::V1_2 { origin } else { 0 };
        let (mut sequence, mut facts, ordinal) = (u64::MAX, Vec::new(), self.admitted);
        let images = Vec::from_iter(images.map(|(record, slot)| {
            sequence = sequence.min(record.sequence);
            if version >= Version::V1_2 {
                encode_facts(&record, &mut facts);
            }
            slot
        }));
        let header = |bytes, facts| {
            Data { version, epoch, sequence, ordinal, origin, bytes, facts }.encode()
        };
        let mut pieces = facts.chunks(Data::MAX_FACTS);
        let last = pieces.next_back().unwrap_or_default();
        pieces.for_each(|piece| self.channel.link.send(DATA_ID, &header(0, piece), Vec::new()));

        self.unconfirmed.admit(ordinal, sequence..sequence + images.len() as u64);
        self.admitted += images.len() as u64;
        self.lent += images.len();
        if self.in_flight == 0 {
            self.moved = now;
        }
        self.in_flight += 1;
        let bytes = images.len() as u32 * self.terms.image_bytes;
        self.channel.link.send(DATA_ID, &header(bytes, last), images);
    }

    /// Sends EOS, once the sends in flight are complete. `end` follows the last sequence number.
    pub fn end(&mut self, end: u64, now: Instant) {
        if self.phase == Phase::Greeting {
            self.phase = Phase::Closed;
        } else if matches!(self.phase, Phase::Open | Phase::Leaving) && self.in_flight == 0 {
            let generated = match self.channel.version {
                Version::V1_0 => self.terms.images,
                Version::V1_1 | Version::V1_2 => end.min(self.bound()),
            };
            let (admitted, dropped) = (self.admitted, generated - self.admitted);
            self.channel.say(Body::Eos { generated, admitted, dropped }, now);
            (self.moved, self.channel.heard) = (now, now);
            self.phase = Phase::Ending;
        }
    }

    /// Hangs up without EOS, once the receiver is no longer reading from our slots.
    pub fn abandon(&mut self) {
        if self.in_flight == 0 {
            self.phase = Phase::Closed;
        }
    }

    /// Handles what has arrived and what is due. Returns whether anything had arrived.
    pub fn step(&mut self, now: Instant, notices: &mut Vec<Notice>) -> bool {
        if let Phase::Lingering(until) = self.phase {
            if self.channel.link.poll().is_err() || now >= until {
                self.phase = Phase::Closed;
            }
            return false;
        }
        self.advance(now, notices).unwrap_or_else(|fault| {
            self.phase = match fault {
                Fault::Malformed(_) | Fault::Violation(_) => self.reject(Reason::Violation, now),
                Fault::Refused { reason, .. } => self.reject(reason, now),
                _ => Phase::Closed,
            };
            let unknown = self.unconfirmed.sequences();
            notices.push(Notice::Lost { peer: self.peer, fault, unknown });
            true
        })
    }

    fn reject(&mut self, reason: Reason, now: Instant) -> Phase {
        let (reason, terms) = match (self.channel.version, reason) {
            (Version::V1_0, Reason::Violation) => (Reason::Mismatch, Terms::NONE),
            (Version::V1_0, _) => (reason, Terms::NONE),
            _ => (reason, self.offer.terms),
        };
        self.channel.say(Body::Reject { reason, terms }, now);
        Phase::Lingering(now + self.channel.timeout)
    }

    fn advance(&mut self, now: Instant, notices: &mut Vec<Notice>) -> Result<bool, Fault> {
        let mut events = 0;
        while events < EVENTS_PER_STEP
            && !self.is_closed()
            && let Some(event) = self.channel.link.poll()?
        {
            events += 1;
            match event {
                Event::Message(message) => notices.extend(self.hear(&message, now)?),
                Event::Sent(images) if !images.is_empty() => {
                    self.in_flight -= 1;
                    self.lent -= images.len();
                    self.adapt(images.len(), now - self.moved);
                    (self.moved, self.channel.heard) = (now, now);
                }
                _ => {}
            }
        }
        if !self.is_closed() {
            self.check_deadlines(now)?;
        }
        if matches!(self.phase, Phase::Open | Phase::Leaving) && self.channel.heartbeat_due(now) {
            self.channel.say(Body::Keepalive, now);
        }
        Ok(events > 0)
    }

    /// Fits the size of messages to the link, which took `time` for one of `images`.
    fn adapt(&mut self, images: usize, time: Duration) {
        self.message_limit = match time < self.channel.timeout / 20 {
            true => (self.message_limit + images).min(self.terms.batch as usize),
            false => images.div_ceil(2),
        };
    }

    fn check_deadlines(&self, now: Instant) -> Result<(), Fault> {
        // Without heartbeats, silence means something only while the receiver owes an answer.
        let owes = self.in_flight == 0 && self.credit() == 0;
        if owes || self.channel.has_heartbeats() {
            self.channel.check_heard(now)?;
        }
        // A receiver of 1.2 hangs up if a transfer stands still, so its heartbeats vouch for a slow one.
        let is_timed = self.channel.version < Version::V1_2 || self.is_hurried;
        let timeout = self.channel.timeout;
        match self.phase {
            _ if !is_timed || now - self.moved < timeout => Ok(()),
            Phase::Ending => Err(Fault::Unconfirmed(timeout)),
            _ if self.in_flight > 0 => Err(Fault::Stalled(timeout)),
            _ => Ok(()),
        }
    }

    fn hear(&mut self, message: &Message, now: Instant) -> Result<Option<Notice>, Fault> {
        if message.id == ABORT_ID && self.was_accepted() {
            let Abort { epoch, cause } = Abort::decode(&message.header)?;
            self.channel.check(Version::V1_2, epoch)?;
            return Err(Fault::Aborted(cause));
        }
        let control = control_of(message)?;
        if self.phase == Phase::Greeting {
            return self.greet(&control, now).map(Some);
        }
        self.channel.check(control.version, control.epoch)?;
        match control.body {
            Body::Credit { released, delivered, first } => {
                if self.phase == Phase::Ending && released > self.released {
                    self.moved = now;
                }
                self.take_credit(released, delivered, first)?;
            }
            Body::Leave if self.is_open() => self.phase = Phase::Leaving,
            Body::Leave => {}
            Body::EosAck { delivered } if self.phase == Phase::Ending => {
                ensure(delivered == self.admitted, "an EOS_ACK with the wrong count")?;
                (self.delivered, self.phase) = (delivered, Phase::Closed);
                return Ok(Some(Notice::Finished { peer: self.peer, delivered }));
            }
            _ => return Err(Fault::Violation("a control message out of turn")),
        }
        self.channel.heard = now;
        Ok(None)
    }

    fn greet(&mut self, hello: &Control, now: Instant) -> Result<Notice, Fault> {
        let version = hello.version;
        self.channel.version = version;
        let Body::Hello { nonce, terms } = hello.body else {
            return Err(Fault::Violation("another message before HELLO"));
        };
        let refusal = |reason| Fault::Refused { reason, version, offer: Some(self.offer.terms) };
        self.terms = self.offer.grant(hello, terms).map_err(refusal)?;
        self.channel.epoch = fastrand::u64(1..);
        self.channel.heard = now;
        self.channel.say(Body::Accept { nonce, terms: self.terms }, now);
        self.phase = Phase::Open;
        Ok(self.channel.connected(self.terms))
    }

    fn take_credit(&mut self, released: u64, delivered: u64, first: u64) -> Result<(), Fault> {
        let (version, held) = (self.channel.version, u64::from(self.terms.held));
        let claimed = if version == Version::V1_0 { released } else { delivered };
        ensure(released >= self.released && claimed >= self.delivered, "a CREDIT that goes back")?;
        ensure(claimed <= self.admitted && released <= claimed + held, "more credit than it has")?;
        // Before 1.2, only a release shows that the consumer is done, and not with which image.
        let (delivered, first) = match version {
            Version::V1_2 => (delivered, first),
            _ => (released.saturating_sub(held), self.delivered),
        };
        self.unconfirmed.confirm(first, delivered - self.delivered)?;
        (self.released, self.delivered) = (released, delivered);
        Ok(())
    }
}
