use super::*;

const TERMS: Terms = Terms { images: 1000, slots: 4, image_bytes: 131_072, ..Terms::NONE };
const HELLO: Control = Control {
    version: Version::V1_0,
    epoch: 0,
    memory: MemoryKind::Device,
    body: Body::Hello { nonce: 9, terms: TERMS },
};
const DATA: Data = Data {
    version: Version::V1_0,
    epoch: 7,
    sequence: 5,
    ordinal: 3,
    origin: 0,
    bytes: 131_072,
    facts: &[],
};

fn hex(bytes: Vec<u8>) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn version_1_0_is_laid_out_as_specified() {
    assert_eq!(
        hex(HELLO.encode()),
        "4451554300010000004000010000000000000000000000010000000000000000\
             00000000000003e80000000000000009000000040002000000000002813e5b46"
    );
    assert_eq!(
        hex(DATA.encode()),
        "4451554700010000004800010000000000000000000000010000000000000007\
             000000000000000500020000000000010000000000000000000000000000000000000003253ded7c"
    );
}

#[test]
fn every_message_reads_back() {
    let terms = Terms {
        width: 1,
        height: 2,
        batch: 3,
        held: 4,
        timeout_ms: 5,
        pixel: PixelType::F32,
        ..TERMS
    };
    let (asked, terms) = (Terms { timeout_ms: 0, ..terms }, Terms { producer: 8, ..terms });
    for body in [
        Body::Hello { nonce: 6, terms: asked },
        Body::Accept { nonce: 6, terms },
        Body::Reject { reason: Reason::Violation, terms },
        Body::Credit { released: 1, delivered: 2, first: 3 },
        Body::Eos { generated: 3, admitted: 2, dropped: 1 },
        Body::EosAck { delivered: u64::MAX },
        Body::Keepalive,
        Body::Leave,
    ] {
        let control = Control { version: Version::V1_2, epoch: 7, body, ..HELLO };
        assert_eq!(Control::decode(&control.encode()), Ok(control));
    }
    assert_eq!(Control::decode(&HELLO.encode()), Ok(HELLO));
    assert_eq!(Data::decode(&DATA.encode()), Ok(DATA));
    let data = Data { version: Version::V1_2, origin: 2, facts: &[9; Data::MAX_FACTS], ..DATA };
    assert_eq!(Data::decode(&data.encode()), Ok(data));
}

#[test]
fn a_hello_that_offers_1_2_is_one_of_1_1() {
    let [old, new] =
        [Version::V1_1, Version::V1_2].map(|version| Control { version, ..HELLO }.encode());
    assert_eq!((old.len(), &old[..76]), (new.len(), &new[..76]));
}

#[test]
fn a_cause_stays_one_line_of_bounded_length() {
    let abort = Abort { epoch: 7, cause: format!("a\nb\x1b[K{}", "é".repeat(9000)) };
    let cause = Abort::decode(&abort.encode()).unwrap().cause;
    assert!(cause.starts_with("a b [Ké") && cause.len() <= MAX_BYTES);
}

#[test]
fn any_flipped_bit_or_cut_is_refused() {
    let header = DATA.encode();
    for bit in 0..header.len() * 8 {
        let mut flipped = header.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(Data::decode(&flipped).is_err() && Data::decode(&header[..bit / 8]).is_err());
    }
}

#[test]
fn a_wrong_field_is_named_even_under_a_right_crc() {
    for (at, value, refusal) in [
        (5, 2, Malformed::Version(2, 0)),
        (7, 1, Malformed::Length(64)),
        (9, 72, Malformed::Field("length field")),
        (11, 7, Malformed::Field("type")),
        (11, 3, Malformed::Field("reason")),
        (15, 1, Malformed::Field("flag")),
        (23, 2, Malformed::Field("stream")),
        (59, 3, Malformed::Field("memory kind")),
    ] {
        let mut header = HELLO.encode()[..60].to_vec();
        header[at] = value;
        header.extend(crc(&header).to_be_bytes());
        assert_eq!(Control::decode(&header), Err(refusal));
    }
}
