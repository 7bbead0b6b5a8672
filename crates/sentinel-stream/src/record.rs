//! What files and receivers keep of an image besides its pixels.

use crate::Facts;
use crate::slots::Lease;

/// An image's numbers and facts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Its place in the stream, which rises by one for each image, lost ones included.
    pub sequence: u64,
    /// The number that its source gave it.
    pub source_sequence: u64,
    /// Its run, its times, and what it lacks.
    pub facts: Facts,
}

impl Record {
    /// The names under which files hold the [`columns`](Self::columns).
    pub const COLUMNS: [&str; 6] =
        ["sequence", "source_sequence", "run", "arrival_ns", "source_time", "missing_pixels"];

    /// The record of a whole image of which only the number is known.
    pub fn numbered(sequence: u64) -> Self {
        Self { sequence, source_sequence: sequence, facts: Facts::default() }
    }

    /// Its row in a table. A time that is not known is 0.
    pub fn columns(&self) -> [u64; 6] {
        let Facts { run, arrival_ns, source_time, .. } = self.facts;
        let missing = self.facts.missing_pixels().into();
        [self.sequence, self.source_sequence, run, arrival_ns, source_time.unwrap_or(0), missing]
    }
}

/// An image with its record, from a pipeline or from a receiver.
pub trait Recorded: Send + 'static {
    /// Its numbers and facts.
    fn record(&self) -> Record;
    /// Its pixels.
    fn slot(&self) -> &Lease;
}

impl Recorded for (Record, Lease) {
    fn record(&self) -> Record {
        self.0.clone()
    }

    fn slot(&self) -> &Lease {
        &self.1
    }
}
