//! The UCP header decoders never panic, and whatever they accept survives a round trip.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sentinel_stream::egress::wire::{Abort, Control, Data, decode_facts};

fuzz_target!(|bytes: &[u8]| {
    decode(bytes);

    // With a right CRC appended, the checks behind it are reached too.
    let crc = crc32c::crc32c(&[bytes, &[0; 4]].concat());
    decode(&[bytes, &crc.to_be_bytes()].concat());
});

fn decode(header: &[u8]) {
    if let Ok(control) = Control::decode(header) {
        assert_eq!(Control::decode(&control.encode()), Ok(control));
        assert_eq!(control.encode()[..32], header[..32]);
    }
    if let Ok(data) = Data::decode(header) {
        assert_eq!(Data::decode(&data.encode()), Ok(data));
        assert_eq!(data.encode()[..48], header[..48]);
    }
    if let Ok(abort) = Abort::decode(header) {
        assert!(!abort.cause.contains('\n'));
    }
    for record in decode_facts(header, 0..2, 1 << 20).into_iter().flatten() {
        assert!(record.facts.missing_pixels() <= 1 << 20);
    }
}
