use std::fmt;
use std::ops::Range;

use serde::{Serialize, Serializer};

/// A set of sequence numbers. It displays as `3, 7-9`, and serializes as `[[3, 3], [7, 9]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sequences(Vec<Range<u64>>);

impl Sequences {
    /// Its runs of consecutive numbers, in order.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    /// How many numbers it has.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }
}

impl Extend<Range<u64>> for Sequences {
    fn extend<I: IntoIterator<Item = Range<u64>>>(&mut self, ranges: I) {
        self.0.extend(ranges);
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
    }
}

impl Serialize for Sequences {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|range| [range.start, range.end - 1]))
    }
}

impl fmt::Display for Sequences {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, &Range { start, end }) in self.0.iter().enumerate() {
            write!(f, "{}{start}", if position > 0 { ", " } else { "" })?;
            if end - start > 1 {
                write!(f, "-{}", end - 1)?;
            }
        }
        Ok(())
    }
}
