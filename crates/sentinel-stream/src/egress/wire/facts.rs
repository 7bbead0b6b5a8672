//! The facts that protocol 1.2 sends with each image.

use std::ops::Range;

use super::Malformed;
use crate::{Facts, Record};

/// Appends what `record` holds besides its sequence number.
pub fn encode_facts(record: &Record, bytes: &mut Vec<u8>) {
    let Facts { run, arrival_ns, source_time, ref missing } = record.facts;
    let numbers = [record.source_sequence, run, arrival_ns, source_time.unwrap_or(0)];
    bytes.extend(numbers.map(u64::to_be_bytes).as_flattened());
    let counts = [source_time.is_some().into(), missing.len() as u32];
    let holes = missing.iter().flat_map(|hole| [hole.start, hole.end]);
    bytes.extend(counts.into_iter().chain(holes).flat_map(u32::to_be_bytes));
}

/// Reads the records of the images numbered `sequences`, each of `pixels` pixels.
pub fn decode_facts(
    mut bytes: &[u8],
    sequences: Range<u64>,
    pixels: u32,
) -> Result<Vec<Record>, Malformed> {
    let records = sequences.map(|sequence| take_record(&mut bytes, sequence, pixels));
    let records = records.collect::<Option<_>>();
    records.filter(|_| bytes.is_empty()).ok_or(Malformed::Field("list of facts"))
}

fn take_record(bytes: &mut &[u8], sequence: u64, pixels: u32) -> Option<Record> {
    let mut long = || take(bytes).map(u64::from_be_bytes);
    let (source_sequence, run, arrival_ns, time) = (long()?, long()?, long()?, long()?);
    let mut word = || take(bytes).map(u32::from_be_bytes);
    let source_time = (word().filter(|&flags| flags <= 1)? == 1).then_some(time);
    let mut missing: Vec<Range<u32>> = Vec::new();
    for _ in 0..word()? {
        let (after, hole) = (missing.last().map_or(0, |last| last.end), word()?..word()?);
        missing.push([after, hole.start, hole.end, pixels].is_sorted().then_some(hole)?);
    }
    let facts = Facts { run, arrival_ns, source_time, missing };
    Some(Record { sequence, source_sequence, facts })
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_read_back_and_impossible_ones_are_refused() {
        let facts =
            Facts { run: 2, arrival_ns: 3, source_time: Some(0), missing: vec![0..4, 6..9] };
        let records = [Record { sequence: 7, source_sequence: 1, facts }, Record::numbered(8)];
        let mut bytes = Vec::new();
        records.iter().for_each(|record| encode_facts(record, &mut bytes));
        assert_eq!(decode_facts(&bytes, 7..9, 9).unwrap(), records);
        for (sequences, pixels) in [(7..8, 9), (7..10, 9), (7..9, 8)] {
            assert!(decode_facts(&bytes, sequences, pixels).is_err());
        }
    }
}
