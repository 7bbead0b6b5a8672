//! Sharing a stream among receivers by their credit, and accounting for every image.

use std::collections::VecDeque;
use std::time::Instant;

use serde::Serialize;

use super::session::{Offer, Session};
use super::{Fault, Link, Notice, Sequences, Slot};
use crate::Record;

/// What becomes of an image that no receiver has credit for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// It is dropped, which suits live input.
    Drop,
    /// It waits in its slot, so that the source runs out of slots and slows down.
    Wait,
}

/// A producer's counts of images. Once it has finished,
/// `generated == delivered + dropped + unknown`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ProducerStats {
    /// Images given to the producer.
    pub generated: u64,
    /// Images that a receiver's consumer was done with.
    pub delivered: u64,
    /// Images that were never sent: there was no credit, or their GPU work failed.
    pub dropped: u64,
    /// Those of the dropped whose GPU work failed.
    pub failed: u64,
    /// Images sent to a receiver that was lost before it confirmed them.
    pub unknown: u64,
    /// Images sent.
    pub admitted: u64,
    /// The messages that they were sent in.
    pub messages: u64,
    /// Receivers that take images now.
    pub receivers: usize,
    /// Receivers that were accepted and then lost.
    pub receivers_lost: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Streaming,
    /// No more images will come: send those that wait, then EOS.
    Finishing,
    /// Hang up without EOS.
    Abandoning,
}

pub(in crate::egress) struct Dispatcher<L: Link> {
    offer: Offer,
    pub overflow: Overflow,
    /// Whether the user has asked for an end, so that nothing may wait without a deadline.
    is_hurried: bool,
    /// Whether a receiver of an older protocol has had all that it can take, so that the rest waits
    /// for no other to come.
    has_outrun_a_receiver: bool,
    /// The most slots that it may have at once under [`Overflow::Drop`].
    pub backlog: usize,
    fail_stop: bool,
    stage: Stage,
    /// The receiver whose turn it is comes first.
    sessions: VecDeque<Session<L>>,
    /// Images that are ready and not yet admitted.
    queue: VecDeque<(Record, L::Slot)>,
    /// The first sequence number seen, and one past the last.
    origin: u64,
    end: u64,
    stats: ProducerStats,
    /// The loss that stopped a fail-stop producer.
    pub failure: Option<Fault>,
    /// The images that were to be kept from loss, and were lost with a receiver.
    pub unconfirmed: Sequences,
    /// For the driver to report.
    pub notices: Vec<Notice>,
    /// For the driver to close, which frees the slots that they hold.
    pub closed: Vec<L>,
}

impl<L: Link> Dispatcher<L> {
    pub fn new(offer: Offer, overflow: Overflow, fail_stop: bool) -> Self {
        Self {
            offer,
            overflow,
            is_hurried: false,
            has_outrun_a_receiver: false,
            backlog: usize::MAX,
            fail_stop,
            stage: Stage::Streaming,
            sessions: VecDeque::new(),
            queue: VecDeque::new(),
            origin: u64::MAX,
            end: 0,
            stats: ProducerStats::default(),
            failure: None,
            unconfirmed: Sequences::default(),
            notices: Vec::new(),
            closed: Vec::new(),
        }
    }

    pub fn connect(&mut self, link: L, now: Instant) {
        self.sessions.push_back(Session::new(link, self.offer, now));
    }

    /// Takes the next image, with its slot unless its GPU work failed. Sequence numbers must
    /// rise, and span no more than the offer's count if it has one.
    pub fn push(&mut self, record: Record, slot: Option<L::Slot>) {
        (self.origin, self.end) = (self.origin.min(record.sequence), record.sequence + 1);
        self.stats.generated += 1;
        let held = || self.queue.len() + self.sessions.iter().map(Session::lent).sum::<usize>();
        match slot {
            Some(_) if self.overflow == Overflow::Drop && held() >= self.backlog => {
                self.stats.dropped += 1;
            }
            Some(slot) => self.queue.push_back((record, slot)),
            None => {
                self.stats.failed += 1;
                self.stats.dropped += 1;
            }
        }
    }

    pub fn finish(&mut self) {
        self.stage = self.stage.max(Stage::Finishing);
    }

    /// From now on, drops images without credit and receivers that are slow.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    pub fn abandon(&mut self) {
        self.hurry();
        self.stage = Stage::Abandoning;
    }

    pub fn is_done(&self) -> bool {
        self.stage != Stage::Streaming && self.queue.is_empty() && self.sessions.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        self.sessions.iter().any(Session::is_sending)
    }

    pub fn stats(&self) -> ProducerStats {
        let receivers = self.sessions.iter().filter(|session| session.is_open()).count();
        ProducerStats { receivers, ..self.stats }
    }

    /// Does all that can be done now. Returns whether anything happened.
    pub fn step(&mut self, now: Instant) -> bool {
        let messages = self.stats.messages;
        let heard = self.listen(now);
        if self.failure.is_some() || self.stage == Stage::Abandoning {
            self.drop_beyond(0);
        }
        self.dispatch(now);
        let is_deserted = self.has_outrun_a_receiver && self.stats().receivers == 0;
        if self.overflow == Overflow::Drop || self.is_hurried || is_deserted {
            self.drop_beyond(self.sessions.iter().map(Session::credit).sum());
        }
        self.end_sessions(now);
        heard || self.stats.messages != messages
    }

    fn listen(&mut self, now: Instant) -> bool {
        let mut heard = false;
        for session in &mut self.sessions {
            let (delivered, notices) = (session.delivered(), self.notices.len());
            session.is_hurried = self.is_hurried;
            heard |= session.step(now, &mut self.notices);
            self.stats.delivered += session.delivered() - delivered;
            if let Some(Notice::Lost { fault, unknown, .. }) = self.notices[notices..].last()
                && session.was_accepted()
            {
                self.stats.unknown += unknown.count();
                if self.overflow == Overflow::Wait {
                    self.unconfirmed.extend(unknown.ranges().iter().cloned());
                }
                self.stats.receivers_lost += 1;
                if self.fail_stop {
                    self.failure.get_or_insert_with(|| fault.clone());
                }
            }
        }
        heard
    }

    /// Lets the receivers take turns until none wants the head of the queue.
    fn dispatch(&mut self, now: Instant) {
        let mut passes = 0;
        while passes < self.sessions.len()
            && let Some(&(Record { sequence, .. }, _)) = self.queue.front()
        {
            passes += 1;
            self.has_outrun_a_receiver |= self.sessions[0].leave_before(sequence);
            let count = self.sessions[0].wants(sequence, |longest| self.head_run(longest));
            if count > 0 {
                self.sessions[0].admit(self.queue.drain(..count), self.origin, now);
                self.stats.admitted += count as u64;
                self.stats.messages += 1;
                passes = 0;
            }
            self.sessions.rotate_left(1);
        }
    }

    /// How many images at the head of the queue are neighbours in both sequence and memory, up
    /// to `longest`, and whether the next image to come could still join them.
    fn head_run(&self, longest: usize) -> (usize, bool) {
        let (first, slot) = &self.queue[0];
        let images = self.queue.iter().take(longest).enumerate();
        let run = images
            .take_while(|(i, image)| {
                image.0.sequence == first.sequence + *i as u64
                    && image.1.index() == slot.index() + i
            })
            .count();
        (run, run < longest && run == self.queue.len())
    }

    /// Drops the newest images that wait, all but `keep`.
    fn drop_beyond(&mut self, keep: usize) {
        self.stats.dropped += self.queue.len().saturating_sub(keep) as u64;
        self.queue.truncate(keep);
    }

    fn end_sessions(&mut self, now: Instant) {
        let over =
            self.queue.is_empty() && (self.stage == Stage::Finishing || self.failure.is_some());
        let end = self.queue.front().map_or(self.end, |(record, _)| record.sequence);
        for session in &mut self.sessions {
            if self.stage == Stage::Abandoning {
                session.abandon();
            } else if over || session.is_leaving() {
                session.end(end, now);
            }
        }
        while let Some(closed) = self.sessions.iter().position(Session::is_closed) {
            self.closed.extend(self.sessions.remove(closed).map(Session::into_link));
        }
    }
}
