//! The images that a receiver was sent and has yet to confirm.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Fault, Sequences};

/// Runs of sequence numbers, each under the admission ordinal of its first image. There are never
/// more of them than the receiver has slots.
#[derive(Default)]
pub(super) struct Unconfirmed(BTreeMap<u64, Range<u64>>);

impl Unconfirmed {
    pub fn admit(&mut self, ordinal: u64, sequences: Range<u64>) {
        self.0.insert(ordinal, sequences);
    }

    /// Strikes off `count` images, from the ordinal `first` on.
    pub fn confirm(&mut self, mut first: u64, mut count: u64) -> Result<(), Fault> {
        while count > 0 {
            let run = self.0.range(..=first).next_back();
            let (&ordinal, run) = run
                .filter(|&(ordinal, run)| first - ordinal < run.end - run.start)
                .ok_or(Fault::Violation("a confirmation of an image that it does not hold"))?;
            let (run, from) = (run.clone(), run.start + (first - ordinal));
            let taken = count.min(run.end - from);
            (first, count) = (first + taken, count - taken);
            self.0.remove(&ordinal);
            let rest = [(ordinal, run.start..from), (first, from + taken..run.end)];
            self.0.extend(rest.into_iter().filter(|(_, run)| !run.is_empty()));
        }
        Ok(())
    }

    pub fn sequences(&self) -> Sequences {
        let mut sequences = Sequences::default();
        sequences.extend(self.0.values().cloned());
        sequences
    }
}
