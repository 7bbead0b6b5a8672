//! The receiver's side of one connection.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use sentinel_ucx::{Event, Message};

use super::{Channel, Fault, Link, Notice, Shelf, control_of, ensure};
use crate::Record;
use crate::egress::wire::{
    ABORT_ID, Abort, Body, Control, DATA_ID, Data, MemoryKind, Terms, Version, decode_facts,
};

/// A few released slots wait this long for others to share their CREDIT.
const CREDIT_DELAY: Duration = Duration::from_millis(1);
/// How long a last CREDIT gets to reach a producer that will not answer it.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// Far more than the facts of any message take.
const MAX_FACTS: usize = 64 << 20;

/// What one step of an [`Intake`] brought.
pub(in crate::egress) enum Outcome<S> {
    Idle,
    Busy,
    Connected(Notice),
    /// Images with consecutive sequence numbers have arrived, of a stream that began at `origin`.
    Arrived {
        origin: u64,
        records: Vec<Record>,
        slots: Vec<S>,
    },
    /// Every image has arrived, of a stream that reached the sequence number `end`.
    Ended {
        end: u64,
    },
    /// The producer has heard what became of them, or had its time to.
    Closed,
}

#[derive(Clone, Copy)]
enum Phase {
    Open,
    /// Since then every image has been here, and the consumer has some still.
    Draining(Instant),
    /// The last message is out. Closing first could lose it, so the producer gets until then to
    /// hang up.
    Lingering(Instant),
}

pub(in crate::egress) struct Intake<L: Link> {
    channel: Channel<L>,
    phase: Phase,
    nonce: u64,
    terms: Terms,
    /// Images whose header has arrived.
    admitted: u64,
    arrived: u64,
    /// The counts of the last CREDIT.
    released: u64,
    delivered: u64,
    origin: u64,
    next_sequence: u64,
    /// The facts that have come ahead of the next images.
    facts: Vec<u8>,
    /// The records of each receive in flight.
    receiving: VecDeque<Vec<Record>>,
    /// A complete receive, which the next step hands over.
    landed: Option<Vec<L::Slot>>,
    /// When a receive last advanced, or one began on an idle link.
    moved: Instant,
    /// Whether one message may take any time, as long as it advances.
    may_be_slow: bool,
    stepped: Instant,
    /// The generated and admitted counts of EOS.
    eos: Option<(u64, u64)>,
    leaving: bool,
}

impl<L: Link> Intake<L> {
    /// Sends HELLO. `timeout` holds until the producer names its own.
    pub fn new(
        link: L,
        version: Version,
        memory: MemoryKind,
        terms: Terms,
        shelf: &mut Shelf<L::Slot>,
        timeout: Duration,
        now: Instant,
    ) -> Self {
        shelf.forget_images();
        let terms = Terms { held: shelf.held() as u32, ..terms };
        let nonce = fastrand::u64(1..);
        let mut channel = Channel::new(link, version, memory, timeout, now);
        channel.say(Body::Hello { nonce, terms }, now);
        Self {
            channel,
            phase: Phase::Open,
            nonce,
            terms,
            admitted: 0,
            arrived: 0,
            released: 0,
            delivered: 0,
            origin: 0,
            next_sequence: 0,
            facts: Vec::new(),
            receiving: VecDeque::new(),
            landed: None,
            moved: now,
            may_be_slow: false,
            stepped: now,
            eos: None,
            leaving: false,
        }
    }

    fn was_accepted(&self) -> bool {
        self.channel.epoch != 0
    }

    pub fn is_receiving(&self) -> bool {
        !self.receiving.is_empty()
    }

    /// What the producer has granted.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    /// Asks the producer to end this session early. Where there is no way to ask, it hangs up.
    pub fn leave(&mut self, shelf: &mut Shelf<L::Slot>, now: Instant) {
        if std::mem::replace(&mut self.leaving, true) || self.eos.is_some() {
            return;
        }
        match self.phase {
            Phase::Open if self.was_accepted() && self.channel.version >= Version::V1_1 => {
                self.channel.say(Body::Leave, now);
            }
            _ => self.abort("it left", shelf, now),
        }
    }

    /// Confirms the images that are back on the shelf, and no other, and ends the session.
    pub fn abort(&mut self, cause: &str, shelf: &mut Shelf<L::Slot>, now: Instant) {
        if matches!(self.phase, Phase::Lingering(_)) {
            return;
        }
        let mut patience = Duration::ZERO;
        if self.was_accepted() {
            self.confirm(shelf, now);
            patience = LAST_WORDS;
            if self.channel.version >= Version::V1_2 {
                let abort = Abort { epoch: self.channel.epoch, cause: cause.into() };
                self.channel.link.send(ABORT_ID, &abort.encode(), Vec::new());
                patience = self.channel.timeout;
            }
        }
        self.phase = Phase::Lingering(now + patience);
    }

    /// Once every image has arrived, confirms them all, whether or not they are back.
    pub fn acknowledge(&mut self, now: Instant) {
        if let Phase::Draining(_) = self.phase {
            self.channel.say(Body::EosAck { delivered: self.arrived }, now);
            self.phase = Phase::Lingering(now + self.channel.timeout);
        }
    }

    /// Handles one event, or what is due.
    pub fn step(
        &mut self,
        shelf: &mut Shelf<L::Slot>,
        now: Instant,
    ) -> Result<Outcome<L::Slot>, Fault> {
        match self.phase {
            Phase::Open => self.receive(shelf, now),
            Phase::Draining(since) => Ok(self.drain(since, shelf, now)),
            Phase::Lingering(until) => Ok(match self.channel.link.poll() {
                Ok(_) if now < until => Outcome::Idle,
                _ => Outcome::Closed,
            }),
        }
    }

    /// No image can be lost on the link any more, so its failure is only the end.
    fn drain(
        &mut self,
        since: Instant,
        shelf: &mut Shelf<L::Slot>,
        now: Instant,
    ) -> Outcome<L::Slot> {
        let are_back = self.delivered + shelf.returned.len() as u64 == self.arrived;
        // Before 1.2, a producer waits for EOS_ACK no longer than its timeout.
        let is_late =
            self.channel.version < Version::V1_2 && now - since >= self.channel.timeout / 2;
        if are_back || is_late {
            self.acknowledge(now);
            return Outcome::Busy;
        }
        self.give_credit(shelf, now);
        self.channel.link.poll().map_or(Outcome::Closed, |_| Outcome::Idle)
    }

    fn receive(
        &mut self,
        shelf: &mut Shelf<L::Slot>,
        now: Instant,
    ) -> Result<Outcome<L::Slot>, Fault> {
        self.check_own_pace(now)?;
        if let Some(slots) = self.landed.take() {
            self.arrived += slots.len() as u64;
            let records = self.receiving.pop_front().expect("a header came first");
            return Ok(Outcome::Arrived { origin: self.origin, records, slots });
        }
        if let Some((end, admitted)) = self.eos
            && self.arrived == admitted
        {
            self.phase = Phase::Draining(now);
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
            // Heartbeats wait behind a long message.
            None if self.may_be_slow && self.channel.link.has_moved() => {
                (self.moved, self.channel.heard) = (now, now);
            }
            // A 1.0 producer with nothing to send is rightly silent.
            None if self.was_accepted() && !self.channel.has_heartbeats() && self.eos.is_none() => {
                return Ok(Outcome::Idle);
            }
            None => return self.channel.check_heard(now).map(|()| Outcome::Idle),
        }
        Ok(Outcome::Busy)
    }

    /// A producer that has given up on us reuses its slots, and over shared memory or CUDA IPC
    /// we could still read them. So we give up first, at half its deadline, and hand over an image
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

    fn give_credit(&mut self, shelf: &mut Shelf<L::Slot>, now: Instant) {
        if !self.was_accepted() || self.channel.link.sends_in_flight() > 0 {
            return;
        }
        let owed = self.releases(shelf) - self.released;
        let many = owed > u64::from(self.terms.slots / 8);
        let late = owed > 0 && now - self.channel.spoke >= CREDIT_DELAY;
        if many || late || self.channel.heartbeat_due(now) {
            self.confirm(shelf, now);
        }
    }

    fn releases(&self, shelf: &Shelf<L::Slot>) -> u64 {
        u64::from(self.terms.held) + self.admitted - shelf.held() as u64
    }

    /// Sends CREDIT: in 1.2 one for each run of images that are back, of which the last frees
    /// their slots.
    fn confirm(&mut self, shelf: &mut Shelf<L::Slot>, now: Instant) {
        let (version, mut first) = (self.channel.version, 0);
        if version >= Version::V1_2 {
            shelf.returned.sort_unstable();
            let mut runs = shelf.returned.chunk_by(|a, b| a + 1 == *b);
            let last = runs.next_back().unwrap_or_default();
            for run in runs {
                self.delivered += run.len() as u64;
                let Self { released, delivered, .. } = *self;
                self.channel.say(Body::Credit { released, delivered, first: run[0] }, now);
            }
            first = last.first().copied().unwrap_or(0);
            self.delivered += last.len() as u64;
        } else {
            self.delivered += shelf.returned.len() as u64;
        }
        shelf.returned.clear();
        self.released = self.releases(shelf);
        let delivered = if version == Version::V1_0 { 0 } else { self.delivered };
        self.channel.say(Body::Credit { released: self.released, delivered, first }, now);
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
            let offer = (control.version >= Version::V1_1).then_some(terms);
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
                    self.channel.version >= Version::V1_1 || generated == self.terms.images;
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
            Version::V1_1 | Version::V1_2 => {
                let Terms { images, batch, timeout_ms, producer, .. } = terms;
                terms == Terms { images, batch, timeout_ms, producer, ..asked }
                    && (asked.images == 0 || asked.images == images)
                    && (1..=asked.batch).contains(&batch)
                    && timeout_ms != 0
            }
        };
        let spoken = self.channel.version.min(Version::V1_1)..=self.channel.version;
        let answers = spoken.contains(&accept.version) && nonce == self.nonce && accept.epoch != 0;
        ensure(answers && agrees, "an ACCEPT that does not match the HELLO")?;
        (self.channel.version, self.channel.epoch) = (accept.version, accept.epoch);
        // An older producer takes its slots back when a message is slow, and only TCP stops then.
        self.may_be_slow = accept.version >= Version::V1_2
            || self.channel.link.transports().iter().all(|name| name.starts_with("tcp/"));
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
        ensure(data.ordinal == self.admitted, "an admission ordinal out of order")?;
        self.facts.extend(data.facts);
        ensure(self.facts.len() <= MAX_FACTS, "facts without end")?;
        if data.bytes == 0 && message.payload_bytes == 0 && !data.facts.is_empty() {
            return Ok(());
        }
        ensure(message.rendezvous, "an image without rendezvous")?;
        let Terms { images, image_bytes, batch, slots, held, .. } = self.terms;
        let count = data.bytes / image_bytes;
        let whole = (1..=batch).contains(&count) && count * image_bytes == data.bytes;
        ensure(
            whole && message.payload_bytes == data.bytes as usize,
            "an image of the wrong length",
        )?;
        let admitted = self.admitted + u64::from(count);
        ensure(admitted <= u64::from(slots - held) + self.released, "an image without credit")?;
        ensure(self.eos.is_none_or(|(_, last)| admitted <= last), "an image beyond its EOS")?;
        if data.version >= Version::V1_2 {
            self.origin = data.origin.min(data.sequence);
        }
        let end = data.sequence.checked_add(count.into()).filter(|&end| {
            data.sequence >= self.next_sequence && (images == 0 || end - self.origin <= images)
        });
        self.next_sequence =
            end.ok_or(Fault::Violation("a sequence number out of order or range"))?;
        let (sequences, pixels) = (data.sequence..self.next_sequence, self.terms.shape().pixels());
        let records = match data.version {
            Version::V1_2 => decode_facts(&self.facts, sequences, pixels as u32)?,
            _ => sequences.map(Record::numbered).collect(),
        };
        self.facts.clear();

        // Batches go round in order, to stay in one piece. Lone images keep to the first few slots,
        // which stay in the cache.
        let in_order = (self.admitted % u64::from(slots)) as usize;
        let preferred = if batch > 1 { in_order } else { shelf.lowest };
        self.channel.link.receive(shelf.take(preferred, count as usize, self.admitted));
        self.admitted = admitted;
        if self.receiving.is_empty() {
            self.moved = now;
        }
        self.receiving.push_back(records);
        Ok(())
    }
}
