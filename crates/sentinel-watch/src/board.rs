//! What the stream's thread leaves for others to read. A lock here is held only to pass a pointer or
//! to copy the history.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sentinel_stream::slots::Lease;
use sentinel_stream::{Record, Shape};
use serde_json::{Map, Value};

use crate::counters::Counters;

/// What is watched, and which of its counters mean what.
pub struct Subject {
    /// The page's title.
    pub title: &'static str,
    /// For the page to list.
    pub settings: Map<String, Value>,
    /// The count of good images.
    pub images: &'static str,
    /// The counters, or groups of them, that count lost images.
    pub losses: &'static [&'static str],
}

impl Subject {
    fn is_loss(&self, name: &str) -> bool {
        let group = name.split('.').next().unwrap_or_default();
        self.losses.contains(&name) || self.losses.contains(&group)
    }

    pub(crate) fn lost(&self, counters: &Counters) -> u64 {
        let losses = counters.flatten().into_iter().filter(|(name, _)| self.is_loss(name));
        losses.filter_map(|(_, count)| count.as_u64()).sum()
    }

    /// The counters of lost images, of images with holes, and of dropped packets.
    pub(crate) fn causes(&self, counters: &Counters) -> Vec<(String, u64)> {
        let is_cause =
            |name: &str| self.is_loss(name) || name == "incomplete" || name.ends_with("_drops");
        let causes = counters.flatten().into_iter().filter(|(name, _)| is_cause(name));
        causes.map(|(name, count)| (name, count.as_u64().unwrap_or(0))).collect()
    }
}

/// The counts of images at one time.
#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Instant,
    pub images: u64,
    pub lost: u64,
}

/// A copy of an image, in a slot that is not the stream's.
pub struct Snapshot {
    pub record: Record,
    pub shape: Shape,
    pub slot: Lease,
    /// When the copy was made, which tells it from any other.
    pub time: Instant,
}

/// The latest counters and image, and the history of the counts.
pub struct Board {
    pub(crate) subject: Subject,
    counters: Mutex<Arc<Counters>>,
    history: Mutex<VecDeque<Sample>>,
    pub(crate) newest: Mutex<Option<Arc<Snapshot>>>,
}

impl Board {
    /// The history has a sample for each second of this time.
    pub(crate) const HISTORY: Duration = Duration::from_secs(120);

    pub(crate) fn new(subject: Subject) -> Self {
        Self {
            subject,
            counters: Mutex::default(),
            history: Mutex::default(),
            newest: Mutex::default(),
        }
    }

    pub(crate) fn post(&self, counters: Counters, time: Instant) {
        let mut history = self.history.lock().unwrap();
        if history.back().is_none_or(|last| time - last.time >= Duration::from_secs(1)) {
            let (images, lost) = (counters.get(self.subject.images), self.subject.lost(&counters));
            history.retain(|sample| time - sample.time <= Self::HISTORY);
            history.push_back(Sample { time, images, lost });
        }
        *self.counters.lock().unwrap() = counters.into();
    }

    pub(crate) fn counters(&self) -> Arc<Counters> {
        self.counters.lock().unwrap().clone()
    }

    /// The latest counters, as JSON.
    pub fn to_json(&self) -> String {
        self.counters().to_json()
    }

    pub(crate) fn history(&self) -> Vec<Sample> {
        self.history.lock().unwrap().iter().copied().collect()
    }
}
