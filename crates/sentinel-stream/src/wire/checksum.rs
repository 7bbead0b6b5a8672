//! The Internet checksum. Its sum is the same in either byte order, so words are read as they lie.

/// Whether an IPv4 header's checksum is right, or was left to the sender's network card.
#[inline(always)]
pub(super) fn ip_holds(header: &[u8]) -> bool {
    // The usual length is spelled out, so that its sum has no loop.
    let sum = <&[u8; 20]>::try_from(header).map_or_else(|_| sum(header), |usual| sum(usual));
    fold(sum) == u16::MAX || header.get(10..12).is_none_or(|field| field == [0, 0])
}

/// The same for a UDP header and its payload. A sender that leaves the checksum to its card fills
/// in the sum of the pseudo-header, with or without the length.
pub(super) fn udp_holds(from: u128, to: u128, udp: &[u8]) -> bool {
    const PROTOCOL: [u8; 2] = [0, 17];
    // What a mapped IPv4 address has more is 0xffff, which adds nothing to this kind of sum.
    let addresses = sum(&from.to_le_bytes()) + sum(&to.to_le_bytes()) + sum(&PROTOCOL);
    let (pseudo_header, field) = (addresses + sum(&udp[4..6]), fold(sum(&udp[6..8])));
    field == fold(pseudo_header)
        || field == fold(addresses)
        || fold(pseudo_header + sum(udp)) == u16::MAX
}

#[inline(always)]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().map(|&word| u64::from(u32::from_le_bytes(word))).sum::<u64>() + last
}

#[inline(always)]
fn fold(sum: u64) -> u16 {
    let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = sum + u32::from(carry);
    let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    sum + u16::from(carry)
}
