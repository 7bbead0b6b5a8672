//! Packets that do not fit the stream, but agree with each other.

use std::collections::BTreeMap;

use super::coverage::Coverage;
use super::identity::Flows;
use super::window::bytes_of;
use super::{Arrival, FEW, NEAR, QUORUM};
use crate::format::{Kind, Layout};

/// What a candidate would be, if it were followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// The first stream, or a run in another epoch.
    NewEpoch,
    /// The stream, after more images than the window has room for.
    Jump,
    /// A run in the same epoch, whose ids have gone back.
    Return { after_silence: bool },
    /// The same, where a leader's time says that the image is new, however soon it came.
    Renewal,
}

/// A packet whose payload the caller keeps in `cell`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub packet: Arrival,
    pub cell: usize,
}

#[derive(Debug, Default)]
struct Image {
    coverage: Coverage,
    packets: usize,
    has_leader: bool,
    leader_time: Option<u64>,
    is_supported: bool,
}

#[derive(Debug)]
pub(super) struct Candidate {
    pub claim: Claim,
    pub epoch: u64,
    pub flows: Flows,
    pub held: Vec<Held>,
    images: BTreeMap<u64, Image>,
    /// Its distinct packets that only its claim explains, and when the latest came.
    support: usize,
    pub supported_at: u64,
    /// The ids of the whole images among those, and the packets of the largest.
    pub whole: Vec<u64>,
    whole_packets: usize,
    /// Packets of the followed stream since its first.
    pub against: usize,
    /// The turns of its first and latest packets, among all that have been held.
    pub turns: (u64, u64),
    /// Whether it holds packets that would also fit the followed stream.
    pub delays_the_stream: bool,
}

impl Candidate {
    pub fn new(claim: Claim, packet: &Arrival, turn: u64) -> Self {
        Self {
            claim,
            epoch: packet.piece.epoch,
            flows: Flows::default(),
            held: Vec::new(),
            images: BTreeMap::new(),
            support: 0,
            supported_at: packet.time,
            whole: Vec::new(),
            whole_packets: 0,
            against: 0,
            turns: (turn, turn),
            delays_the_stream: false,
        }
    }

    pub fn latest(&self) -> &Arrival {
        &self.held.last().expect("a candidate starts with a packet").packet
    }

    pub fn has_support(&self) -> bool {
        self.support > 0
    }

    /// Whether so many packets support it, with none of the stream's among them.
    pub fn is_unbroken(&self, packets: usize) -> bool {
        self.support >= packets && self.against == 0
    }

    /// Whether it has an older image under this packet's id: one that has timed out, or has another leader.
    pub fn is_stale_for(&self, Arrival { piece, time, .. }: &Arrival, timeout: u64) -> bool {
        self.images.get(&piece.image).is_some_and(|image| {
            time.saturating_sub(self.latest().time) > timeout
                || image.has_leader && piece.kind != Kind::Pixels && piece.time != image.leader_time
        })
    }

    pub fn add(&mut self, held: Held, supports: bool, turn: u64, layout: &Layout) {
        let Arrival { flow, piece, time, .. } = held.packet;
        self.flows.add(flow);
        self.held.push(held);
        self.turns.1 = turn;
        let image = self.images.entry(piece.image).or_default();
        let is_new = match piece.kind {
            Kind::Pixels => image.coverage.insert(bytes_of(&piece)).is_ok(),
            _ => {
                image.leader_time = piece.time;
                !std::mem::replace(&mut image.has_leader, true)
            }
        };
        if !is_new {
            return;
        }
        image.packets += 1;
        if supports {
            image.is_supported = true;
            (self.support, self.supported_at) = (self.support + 1, time);
        }
        if image.is_supported
            && image.coverage.bytes() as usize == layout.bytes()
            && image.has_leader == layout.has_leaders
        {
            self.whole.push(piece.image);
            self.whole_packets = self.whole_packets.max(image.packets);
        }
    }

    /// Whether it is more than a few strays. `is_full` says that no more packets can be held.
    pub fn is_proven(&self, is_full: bool) -> bool {
        let whole = self.whole.len() as u64;
        let has_image = self.whole_packets >= 2 || whole >= FEW;
        let fills_the_hold = is_full && self.support >= QUORUM.max(self.held.len() / 2);
        match self.claim {
            Claim::NewEpoch | Claim::Jump | Claim::Renewal => has_image || self.support >= QUORUM,
            Claim::Return { after_silence: true } => has_image || fills_the_hold,
            Claim::Return { after_silence: false } => {
                let enough = if self.is_unbroken(QUORUM) { FEW } else { NEAR };
                whole >= enough || fills_the_hold
            }
        }
    }

    /// The id of an early image that is surely no stray's.
    pub fn sure_id(&self) -> u64 {
        let start = &self.held[..self.held.len().min(QUORUM)];
        let mut ids: Vec<_> = start.iter().map(|held| held.packet.piece.image).collect();
        ids.sort_unstable();
        let median = ids[(ids.len() - 1) / 2];
        self.whole
            .first()
            .copied()
            .filter(|_| self.whole_packets >= 2 && self.held.len() < QUORUM)
            .unwrap_or(median)
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.images.keys().copied()
    }
}
