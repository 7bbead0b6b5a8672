//! The producer's side of one connection.

use std::time::{Duration, Instant};

use sentinel_ucx::{Event, Message};

use super::{Channel, Fault, Link, Notice, Peer, control_of, ensure};
use crate::Geometry;
use crate::egress::wire::{Body, Control, DATA_ID, Data, MemoryKind, Reason, Terms, Version};

/// The most messages in flight to one receiver.
const WINDOW: usize = 32;
/// With this many in flight the link is busy anyway, so a message that could grow waits.
const BUSY: usize = 4;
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
        let size = |terms: Terms| (terms.width, terms.height);
        let agrees = match hello.version {
            Version::V1_0 => {
                size(ours) == size(super::terms_for(Geometry::STANDARD))
                    && hello.memory == self.memory
                    && (asked.images != 0 && asked.images == ours.images)
            }
            Version::V1_1 => {
                size(asked) == size(ours)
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
        Ok(Terms { slots: asked.slots, held: asked.held, batch, ..ours })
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
    released: u64,
    /// Data messages whose send is not complete.
    in_flight: usize,
    /// When a data message last completed, or one was sent on an idle link.
    moved: Instant,
}

impl<L: Link> Session<L> {
    pub fn new(link: L, offer: Offer, now: Instant) -> Self {
        let timeout = Duration::from_millis(offer.terms.timeout_ms.into());
        Self {
            peer: Peer(link.peer_address()),
            channel: Channel::new(link, Version::V1_0, offer.memory, timeout, now),
            offer,
            phase: Phase::Greeting,
            terms: Terms::default(),
            admitted: 0,
            delivered: 0,
            released: 0,
            in_flight: 0,
            moved: now,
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

    pub fn into_link(self) -> L {
        self.channel.link
    }

    /// How many more images the receiver has slots for.
    pub fn credit(&self) -> usize {
        let granted = u64::from(self.terms.slots - self.terms.held) + self.released;
        if self.is_open() { (granted - self.admitted) as usize } else { 0 }
    }

    /// How many images to send now, given a function that measures the run of adjacent images at
    /// the head of the queue up to a limit, and says whether more could yet join it.
    pub fn wants(&self, measure_run: impl FnOnce(usize) -> (usize, bool)) -> usize {
        if self.credit() == 0 || self.in_flight == WINDOW {
            return 0;
        }
        // Stopping where the receiver's slots wrap lets it keep every message in one piece.
        let slots = u64::from(self.terms.slots);
        let longest = (slots - self.admitted % slots).min(self.terms.batch.into()) as usize;
        let (run, could_grow) = measure_run(longest);
        let could_grow = could_grow || run > self.credit();
        if could_grow && self.in_flight >= BUSY { 0 } else { run.min(self.credit()) }
    }

    /// Sends images with consecutive sequence numbers, as many as `wants` allowed.
    pub fn admit(&mut self, sequence: u64, images: Vec<L::Slot>, now: Instant) {
        let Channel { version, epoch, .. } = self.channel;
        let bytes = images.len() as u32 * self.terms.image_bytes;
        let header = Data { version, epoch, sequence, ordinal: self.admitted, bytes };
        self.admitted += images.len() as u64;
        if self.in_flight == 0 {
            self.moved = now;
        }
        self.in_flight += 1;
        self.channel.link.send(DATA_ID, &header.encode(), images);
    }

    /// Sends EOS, once the sends in flight are complete. `end` follows the last sequence number.
    pub fn end(&mut self, end: u64, now: Instant) {
        if self.phase == Phase::Greeting {
            self.phase = Phase::Closed;
        } else if matches!(self.phase, Phase::Open | Phase::Leaving) && self.in_flight == 0 {
            let generated = match self.channel.version {
                Version::V1_0 => self.terms.images,
                Version::V1_1 => end,
            };
            let (admitted, dropped) = (self.admitted, generated - self.admitted);
            self.channel.say(Body::Eos { generated, admitted, dropped }, now);
            self.channel.heard = now;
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
            let unknown = self.admitted - self.delivered;
            notices.push(Notice::Lost { peer: self.peer, fault, unknown });
            true
        })
    }

    fn reject(&mut self, reason: Reason, now: Instant) -> Phase {
        let (reason, terms) = match (self.channel.version, reason) {
            (Version::V1_0, Reason::Violation) => (Reason::Mismatch, Terms::default()),
            (Version::V1_0, _) => (reason, Terms::default()),
            (Version::V1_1, _) => (reason, self.offer.terms),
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

    fn check_deadlines(&self, now: Instant) -> Result<(), Fault> {
        // Without heartbeats, silence means something only while the receiver owes an answer.
        let owes = self.in_flight == 0 && self.credit() == 0;
        if owes || self.channel.has_heartbeats() {
            self.channel.check_heard(now)?;
        }
        if self.in_flight > 0 && now - self.moved >= self.channel.timeout {
            return Err(Fault::Stalled(self.channel.timeout));
        }
        Ok(())
    }

    fn hear(&mut self, message: &Message, now: Instant) -> Result<Option<Notice>, Fault> {
        let control = control_of(message)?;
        if self.phase == Phase::Greeting {
            return self.greet(&control, now).map(Some);
        }
        self.channel.check(control.version, control.epoch)?;
        match control.body {
            Body::Credit { released, delivered } => self.take_credit(released, delivered)?,
            Body::Leave if self.is_open() => self.phase = Phase::Leaving,
            Body::Leave => {}
            Body::EosAck { delivered } if self.phase == Phase::Ending => {
                ensure(delivered == self.admitted, "an EOS_ACK with the wrong count")?;
                (self.delivered, self.phase) = (delivered, Phase::Closed);
                return Ok(Some(Notice::Finished { peer: self.peer, delivered }));
            }
            _ => return Err(Fault::Violation("a control message out of turn")),
        }
        // Once EOS is out, only its acknowledgement stops the clock.
        if self.phase != Phase::Ending {
            self.channel.heard = now;
        }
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

    fn take_credit(&mut self, released: u64, delivered: u64) -> Result<(), Fault> {
        // In 1.0, a release is the only sign of a delivery.
        let delivered = if self.channel.version == Version::V1_0 { released } else { delivered };
        ensure(
            released >= self.released && delivered >= self.delivered,
            "a CREDIT that goes back",
        )?;
        ensure(
            delivered <= self.admitted && released <= delivered + u64::from(self.terms.held),
            "more credit than it has",
        )?;
        (self.released, self.delivered) = (released, delivered);
        Ok(())
    }
}
