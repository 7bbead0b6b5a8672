use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::wire::Reject;

/// Images that were not delivered, by cause. Their sum is the gaps in the sequence numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct ImageLosses {
    /// Incomplete at its deadline.
    pub timed_out: u64,
    /// Incomplete when later images pushed it out of the window.
    pub overtaken: u64,
    /// Incomplete when the stream ended or restarted.
    pub unfinished: u64,
    /// None of its packets came, though packets of earlier and later images did.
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
    accepted: u64,
    rejected: [u64; Reject::ALL.len()],
}

impl PacketCounts {
    /// Counts one packet.
    pub fn record<T>(&mut self, verdict: &Result<T, Reject>) {
        match verdict {
            Ok(_) => self.accepted += 1,
            Err(cause) => self.rejected[*cause as usize] += 1,
        }
    }

    /// All packets.
    pub fn received(&self) -> u64 {
        self.accepted + self.rejected.iter().sum::<u64>()
    }

    /// Packets whose payload was placed in a slot.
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
