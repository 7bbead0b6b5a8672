//! The receiver's side of one connection.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use sentinel_ucx::{Event, Message};

use super::{Channel, Fault, Link, Notice, Slot, control_of, ensure};
use crate::egress::wire::{Body, Control, DATA_ID, Data, MemoryKind, Terms, Version};

/// A few released slots wait this long for others to share their CREDIT.
const CREDIT_DELAY: Duration = Duration::from_millis(1);

/// A receiver's free slots, each in its own place. It outlives connections.
pub(in crate::egress) struct Shelf<S> {
    places: Vec<Option<S>>,
    free: usize,
    /// No place before this one has a slot.
    lowest: usize,
}

impl<S: Slot> Shelf<S> {
    pub fn new(places: usize) -> Self {
        Self { places: (0..places).map(|_| None).collect(), free: 0, lowest: 0 }
    }

    pub fn put(&mut self, slot: S) {
        let index = slot.index();
        self.places[index] = Some(slot);
        self.lowest = self.lowest.min(index);
        self.free += 1;
    }

    /// How many slots are in use.
    pub fn held(&self) -> usize {
        self.places.len() - self.free
    }

    /// Takes `count` of the free slots: the first adjacent ones from `preferred` on, or else any.
    fn take(&mut self, preferred: usize, count: usize) -> Vec<S> {
        let mut run = 0;
        let last = (preferred..self.places.len()).chain(0..self.places.len()).find(|&index| {
            let before = if index == 0 { 0 } else { run };
            run = if self.places[index].is_some() { before + 1 } else { 0 };
            run == count
        });
        let start = last.map_or(0, |last| last + 1 - count);
        self.free -= count;
        if preferred == self.lowest && count == 1 {
            self.lowest = start + 1;
        }
        self.places[start..].iter_mut().filter_map(Option::take).take(count).collect()
    }
}

/// What one step of an [`Intake`] brought.
pub(in crate::egress) enum Outcome<S> {
    Idle,
    Busy,
    Connected(Notice),
    /// Images were delivered, numbered from `sequence` on.
    Delivered {
        sequence: u64,
        slots: Vec<S>,
    },
    /// Every image was delivered, of a stream that reached the sequence number `end`.
    Ended {
        end: u64,
    },
    /// The producer has heard so, or had its time to.
    Closed,
}

pub(in crate::egress) struct Intake<L: Link> {
    channel: Channel<L>,
    nonce: u64,
    terms: Terms,
    /// Images whose header has arrived.
    admitted: u64,
    delivered: u64,
    /// The released and delivered counts of the last CREDIT.
    credited: (u64, u64),
    next_sequence: u64,
    /// The first sequence number of each receive in flight.
    receiving: VecDeque<u64>,
    /// A complete receive, which the next step delivers.
    landed: Option<Vec<L::Slot>>,
    /// When a receive last completed, or one began on an idle link.
    moved: Instant,
    stepped: Instant,
    /// The generated and admitted counts of EOS.
    eos: Option<(u64, u64)>,
    acknowledged: bool,
    leaving: bool,
}

impl<L: Link> Intake<L> {
    /// Sends HELLO. `timeout` holds until the producer names its own.
    pub fn new(
        link: L,
        version: Version,
        memory: MemoryKind,
        terms: Terms,
        timeout: Duration,
        now: Instant,
    ) -> Self {
        let nonce = fastrand::u64(1..);
        let mut channel = Channel::new(link, version, memory, timeout, now);
        channel.say(Body::Hello { nonce, terms }, now);
        Self {
            channel,
            nonce,
            terms,
            admitted: 0,
            delivered: 0,
            credited: (0, 0),
            next_sequence: 0,
            receiving: VecDeque::new(),
            landed: None,
            moved: now,
            stepped: now,
            eos: None,
            acknowledged: false,
            leaving: false,
        }
    }

    fn was_accepted(&self) -> bool {
        self.channel.epoch != 0
    }

    pub fn is_receiving(&self) -> bool {
        !self.receiving.is_empty()
    }

    /// Asks the producer to end this session early. Returns false if there is no way to ask.
    pub fn leave(&mut self, now: Instant) -> bool {
        let possible = self.was_accepted() && self.channel.version == Version::V1_1;
        if possible && !self.leaving && self.eos.is_none() {
            self.channel.say(Body::Leave, now);
        }
        self.leaving = true;
        possible || self.eos.is_some()
    }

    /// Handles one event, or what is due.
    pub fn step(
        &mut self,
        shelf: &mut Shelf<L::Slot>,
        now: Instant,
    ) -> Result<Outcome<L::Slot>, Fault> {
        if self.acknowledged {
            // Closing first could lose the acknowledgement, so the producer hangs up.
            let over = self.channel.link.poll().is_err() || self.channel.check_heard(now).is_err();
            return Ok(if over { Outcome::Closed } else { Outcome::Idle });
        }
        self.check_own_pace(now)?;
        if let Some(slots) = self.landed.take() {
            self.delivered += slots.len() as u64;
            let sequence = self.receiving.pop_front().expect("a header came first");
            return Ok(Outcome::Delivered { sequence, slots });
        }
        if let Some((end, admitted)) = self.eos
            && self.delivered == admitted
        {
            self.channel.say(Body::EosAck { delivered: admitted }, now);
            (self.acknowledged, self.channel.heard) = (true, now);
            return Ok(Outcome::Ended { end });
        }
        self.give_credit(shelf, now);
        match self.channel.link.poll()? {
            Some(Event::Message(message)) => {
                self.channel.heard = now;
                return self.hear(&message, shelf, now);
            }
            Some(Event::Received(slots)) => {
                self.landed = Some(slots);
                (self.moved, self.channel.heard) = (now, now);
            }
            Some(Event::Sent(_)) => {}
            // A 1.0 producer with nothing to send is rightly silent.
            None if self.was_accepted() && !self.channel.has_heartbeats() && self.eos.is_none() => {
                return Ok(Outcome::Idle);
            }
            None => return self.channel.check_heard(now).map(|()| Outcome::Idle),
        }
        Ok(Outcome::Busy)
    }

    /// A producer that has given up on us reuses its slots, and over shared memory or CUDA IPC
    /// we could still read them. So we give up first, at half its deadline, and deliver an image
    /// only after a later look at the clock shows that it was read in time.
    fn check_own_pace(&mut self, now: Instant) -> Result<(), Fault> {
        let limit = self.channel.timeout / 2;
        let pause = now - std::mem::replace(&mut self.stepped, now);
        if pause >= limit {
            return Err(Fault::Frozen(pause));
        }
        if !self.receiving.is_empty() && now - self.moved >= limit {
            return Err(Fault::Stalled(limit));
        }
        Ok(())
    }

    fn give_credit(&mut self, shelf: &Shelf<L::Slot>, now: Instant) {
        if !self.was_accepted() || self.channel.link.sends_in_flight() > 0 {
            return;
        }
        let released = u64::from(self.terms.held) + self.admitted - shelf.held() as u64;
        let delivered = if self.channel.version == Version::V1_1 { self.delivered } else { 0 };
        let many = released - self.credited.0 > u64::from(self.terms.slots / 8);
        let late =
            (released, delivered) != self.credited && now - self.channel.spoke >= CREDIT_DELAY;
        if many || late || self.channel.heartbeat_due(now) {
            self.channel.say(Body::Credit { released, delivered }, now);
            self.credited = (released, delivered);
        }
    }

    fn hear(
        &mut self,
        message: &Message,
        shelf: &mut Shelf<L::Slot>,
        now: Instant,
    ) -> Result<Outcome<L::Slot>, Fault> {
        if message.id == DATA_ID && self.was_accepted() {
            return self.fetch(message, shelf, now).map(|()| Outcome::Busy);
        }
        let control = control_of(message)?;
        if let Body::Reject { reason, terms } = control.body {
            let offer = (control.version == Version::V1_1).then_some(terms);
            return Err(Fault::Refused { reason, version: control.version, offer });
        }
        if !self.was_accepted() {
            return self.begin(&control).map(Outcome::Connected);
        }
        self.channel.check(control.version, control.epoch)?;
        match control.body {
            Body::Keepalive => {}
            Body::Eos { generated, admitted, dropped } if self.eos.is_none() => {
                let counted =
                    self.channel.version == Version::V1_1 || generated == self.terms.images;
                let adds_up = admitted.checked_add(dropped) == Some(generated);
                let covers = admitted >= self.admitted && generated >= self.next_sequence;
                ensure(counted && adds_up && covers, "an EOS with the wrong counts")?;
                self.eos = Some((generated, admitted));
            }
            _ => return Err(Fault::Violation("a control message out of turn")),
        }
        Ok(Outcome::Busy)
    }

    fn begin(&mut self, accept: &Control) -> Result<Notice, Fault> {
        let Body::Accept { nonce, terms } = accept.body else {
            return Err(Fault::Violation("another message before ACCEPT"));
        };
        let asked = self.terms;
        let agrees = match accept.version {
            Version::V1_0 => {
                accept.memory == self.channel.memory
                    && (terms.images, terms.slots, terms.image_bytes)
                        == (asked.images, asked.slots, asked.image_bytes)
            }
            Version::V1_1 => {
                let Terms { images, batch, timeout_ms, .. } = terms;
                terms == Terms { images, batch, timeout_ms, ..asked }
                    && (asked.images == 0 || asked.images == images)
                    && (1..=asked.batch).contains(&batch)
                    && timeout_ms != 0
            }
        };
        let answers =
            accept.version == self.channel.version && nonce == self.nonce && accept.epoch != 0;
        ensure(answers && agrees, "an ACCEPT that does not match the HELLO")?;
        self.channel.epoch = accept.epoch;
        self.terms = Terms { batch: terms.batch.max(1), ..terms };
        if self.channel.has_heartbeats() {
            self.channel.timeout = Duration::from_millis(terms.timeout_ms.into());
        }
        Ok(self.channel.connected(terms))
    }

    fn fetch(
        &mut self,
        message: &Message,
        shelf: &mut Shelf<L::Slot>,
        now: Instant,
    ) -> Result<(), Fault> {
        let data = Data::decode(&message.header)?;
        self.channel.check(data.version, data.epoch)?;
        ensure(message.rendezvous, "an image without rendezvous")?;
        let Terms { images, image_bytes, batch, slots, held, .. } = self.terms;
        let count = data.bytes / image_bytes;
        let whole = (1..=batch).contains(&count) && count * image_bytes == data.bytes;
        ensure(
            whole && message.payload_bytes == data.bytes as usize,
            "an image of the wrong length",
        )?;
        ensure(data.ordinal == self.admitted, "an admission ordinal out of order")?;
        let admitted = self.admitted + u64::from(count);
        ensure(admitted <= u64::from(slots - held) + self.credited.0, "an image without credit")?;
        ensure(self.eos.is_none_or(|(_, last)| admitted <= last), "an image beyond its EOS")?;
        let end = data.sequence.checked_add(count.into());
        let end = end
            .filter(|&end| data.sequence >= self.next_sequence && (images == 0 || end <= images));
        self.next_sequence =
            end.ok_or(Fault::Violation("a sequence number out of order or range"))?;

        // Batches go round in order, to stay in one piece. Lone images keep to the first few slots,
        // which stay in the cache.
        let in_order = (self.admitted % u64::from(slots)) as usize;
        let preferred = if batch > 1 { in_order } else { shelf.lowest };
        self.channel.link.receive(shelf.take(preferred, count as usize));
        self.admitted = admitted;
        if self.receiving.is_empty() {
            self.moved = now;
        }
        self.receiving.push_back(data.sequence);
        Ok(())
    }
}
