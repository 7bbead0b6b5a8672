//! Which stream is ours, and what is known of the others.

use std::collections::VecDeque;
use std::fmt;

use super::QUORUM;
use crate::wire::Flow;

/// The addresses of one stream: a pair for each of its ports.
#[derive(Clone, Debug, Default)]
pub(super) struct Flows(Vec<Flow>);

impl Flows {
    #[inline]
    pub fn contains(&self, flow: &Flow) -> bool {
        self.0.contains(flow)
    }

    /// Our flow to the same port, if it has other addresses.
    pub fn conflict(&self, flow: &Flow) -> Option<Flow> {
        self.0.iter().copied().find(|ours| ours.port() == flow.port() && ours != flow)
    }

    /// Takes a flow for its port, unless that has one.
    pub fn add(&mut self, flow: Flow) {
        if self.0.iter().all(|ours| ours.port() != flow.port()) {
            self.0.push(flow);
        }
    }
}

/// Something that the user should be told once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Notice {
    OtherSource { followed: Flow, other: Flow },
    OtherEpoch { followed: u64, other: u64 },
    Repeats,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherSource { followed, other } => write!(
                f,
                "following the stream {followed}, and ignoring another {other}; --from and --to choose among them"
            ),
            Self::OtherEpoch { followed, other } => write!(
                f,
                "following epoch {followed}, and ignoring a second stream with the same addresses in epoch {other}; --epoch chooses among them"
            ),
            Self::Repeats => f.write_str(
                "whole images come a second time, and are counted as repeated; if the source began again, give each of its runs an epoch, or set --timeout-ms below its pause",
            ),
        }
    }
}

/// The notices so far. Each is given once, and a flood of senders gives only the first few.
#[derive(Debug, Default)]
pub(super) struct Notices {
    all: Vec<Notice>,
    taken: usize,
}

impl Notices {
    const MOST: usize = 16;

    pub fn give(&mut self, notice: Notice) {
        if self.all.len() < Self::MOST && !self.all.contains(&notice) {
            self.all.push(notice);
        }
    }

    pub fn take(&mut self) -> Option<Notice> {
        let notice = self.all.get(self.taken)?.clone();
        self.taken += 1;
        Some(notice)
    }
}

/// An epoch with our addresses that is not being followed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct OtherEpoch {
    epoch: u64,
    /// The id of its last image, if it was followed once.
    pub ended_at: Option<u64>,
    /// Its packets that came while ours did: how many, the first one's time, and the lowest id.
    overlap: Option<(usize, u64, u64)>,
    /// It has run beside ours for so long that it is a second source, and is never followed.
    pub is_rival: bool,
}

impl OtherEpoch {
    /// Notes packets from image `id` on, that came while ours did.
    pub fn overlaps(&mut self, packets: usize, id: u64, now: u64, timeout: u64) {
        let (count, since, lowest) = self.overlap.get_or_insert((0, now, id));
        (*count, *lowest) = (*count + packets, id.min(*lowest));
        let is_lasting = now.saturating_sub(*since) > timeout;
        self.is_rival |= is_lasting && self.overlapped_from().is_some();
    }

    /// The id from which it ran beside ours, if it did with more than strays.
    pub fn overlapped_from(&self) -> Option<u64> {
        self.overlap.filter(|(count, ..)| *count >= 2 * QUORUM).map(|(.., lowest)| lowest)
    }
}

/// The latest other epochs.
#[derive(Debug, Default)]
pub(super) struct OtherEpochs(VecDeque<OtherEpoch>);

impl OtherEpochs {
    const MOST: usize = 64;

    pub fn get(&self, epoch: u64) -> OtherEpoch {
        self.0.iter().copied().find(|other| other.epoch == epoch).unwrap_or_default()
    }

    pub fn remove(&mut self, epoch: u64) -> OtherEpoch {
        let known = self.get(epoch);
        self.0.retain(|other| other.epoch != epoch);
        OtherEpoch { epoch, ..known }
    }

    /// The record of an epoch, which becomes the last to be forgotten.
    pub fn entry(&mut self, epoch: u64) -> &mut OtherEpoch {
        let known = self.remove(epoch);
        if self.0.len() == Self::MOST {
            self.0.pop_front();
        }
        self.0.push_back_mut(known)
    }
}
