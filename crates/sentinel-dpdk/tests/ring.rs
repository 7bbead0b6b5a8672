//! A ring port, which receives what it sends.
#![cfg(feature = "dpdk")]

use std::io::IoSlice;

use sentinel_dpdk::{Options, open};

fn options(device: &str) -> Options {
    Options {
        device: device.into(),
        eal: ["--no-huge", "-m", "128"].map(String::from).into(),
        mtu: 9000,
        buffer_bytes: 0,
        payload_offset: 80,
        udp_ports: vec![5000],
        promiscuous: false,
    }
}

fn error_of(options: &Options) -> String {
    open(options).err().expect("it must not open").to_string()
}

#[test]
fn frames_come_back_aligned_and_in_order_as_the_buffers_go_round() {
    let (mut receiver, mut sender) = open(&options("net_ring0")).unwrap();
    let (mut last, mut jumps) = (0, 0);
    for round in 0..100u8 {
        let (head, body) = ([round; 80], vec![!round; 80 * usize::from(round)]);
        sender.send(&[[IoSlice::new(&head), IoSlice::new(&body)]; 70]).unwrap();
        for _ in 0..70 {
            let frame = receiver.receive().unwrap().captured;
            assert_eq!(frame, [&head[..], &body].concat());
            let payload = frame.as_ptr().addr() + 80;
            assert_eq!(payload % 128, 0);
            jumps += usize::from(payload != last + receiver.stride());
            last = payload;
        }
        assert!(receiver.receive().is_none());
        receiver.release(70);
    }
    assert!(jumps <= 4, "{jumps}");
    assert!(sender.send(&[[IoSlice::new(&[0; 9100])]]).is_err());
}

#[test]
fn mistakes_are_named_and_harm_nothing() {
    let open_port = open(&options("net_ring1")).unwrap();
    assert!(error_of(&options("net_ring1")).contains("open already"));
    assert!(error_of(&options("net_typo0")).contains("find the DPDK device net_typo0"));
    let greedy = Options { buffer_bytes: 1 << 30, ..options("net_ring2") };
    assert!(error_of(&greedy).contains("1024 MiB"));
    open(&options("net_ring2")).unwrap();
    drop(open_port);
}
