use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::wire::Reject;

/// What an [`Assembler`](super::Assembler) has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// What became of the packets.
    pub packets: PacketCounts,
    /// Accepted packets whose image was then given up.
    pub wasted_packets: u64,
    /// The images that were lost.
    pub lost: ImageLosses,
    /// Images that came whole a second time, and were not taken for a new run's.
    pub repeated: u64,
    /// How often the stream began again.
    pub restarts: u64,
}

/// Images that were not delivered, by cause. Their sum is the gaps in the sequence numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct ImageLosses {
    /// Incomplete at its deadline.
    pub timed_out: u64,
    /// Incomplete when later images pushed it out of the window.
    pub overtaken: u64,
    /// Incomplete when the stream ended or restarted.
    pub unfinished: u64,
    /// None of its packets came, though later images did, or more were asked for.
    pub missing: u64,
    /// Every slot was held when its first packet came.
    pub no_slot: u64,
}

impl ImageLosses {
    /// Each counter with its name.
    pub fn by_cause(&self) -> [(&'static str, u64); 5] {
        [
            ("timed_out", self.timed_out),
            ("overtaken", self.overtaken),
            ("unfinished", self.unfinished),
            ("missing", self.missing),
            ("no_slot", self.no_slot),
        ]
    }

    /// All lost images.
    pub fn total(&self) -> u64 {
        self.by_cause().iter().map(|(_, count)| count).sum()
    }
}

/// What became of the packets that were read: each is accepted or rejected for one cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PacketCounts {
    pub(super) accepted: u64,
    rejected: [u64; Reject::ALL.len()],
}

impl PacketCounts {
    #[inline]
    pub(crate) fn reject(&mut self, cause: Reject, packets: u64) {
        self.rejected[cause as usize] += packets;
    }

    /// All packets.
    pub fn received(&self) -> u64 {
        self.accepted + self.rejected.iter().sum::<u64>()
    }

    /// Packets that became part of an image.
    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    /// Packets rejected for `cause`.
    pub fn rejected(&self, cause: Reject) -> u64 {
        self.rejected[cause as usize]
    }

    /// Each cause's counter with its name.
    pub fn by_cause(&self) -> [(&'static str, u64); Reject::ALL.len()] {
        Reject::ALL.map(|cause| (cause.name(), self.rejected(cause)))
    }
}

impl Serialize for PacketCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("received", &self.received())?;
        map.serialize_entry("accepted", &self.accepted)?;
        for (name, count) in self.by_cause() {
            map.serialize_entry(name, &count)?;
        }
        map.end()
    }
}
