//! The wrapper against real UCX, with both ends in this process.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Trial};
use sentinel_ucx::{Block, Connection, Context, Event, Listener, Message, Region};

const ID: u16 = 7;
const BLOCK: usize = 96 << 10;

fn main() {
    // SAFETY: no other thread exists yet.
    #[allow(unsafe_code)]
    unsafe {
        std::env::set_var("UCX_NET_DEVICES", "lo");
    }
    macro_rules! trials {
        ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn())),*] };
    }
    let tests = trials![
        a_payload_lands_in_scattered_pieces,
        requests_that_complete_at_once_are_reported_once,
        a_declined_payload_returns_to_its_sender,
        a_dropped_connection_fails_its_peer,
        a_rejected_client_gets_an_error,
    ];
    let trials = tests.map(|(name, test)| {
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(sentinel_ucx::version().is_err())
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit();
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "nothing happened");
        std::thread::yield_now();
    }
}

fn listen() -> (Listener, SocketAddr, Region, Vec<Block>) {
    let (region, blocks) = Block::allocate(&Context::new().unwrap(), 6, BLOCK).unwrap();
    let listener = Listener::bind(&region, "127.0.0.1:0".parse().unwrap()).unwrap();
    let address = listener.address().unwrap();
    (listener, address, region, blocks)
}

/// A client, a server, and six blocks that either may use.
fn pair() -> (Connection<Block>, Connection<Block>, Vec<Block>) {
    let (mut listener, address, region, blocks) = listen();
    let mut client = Connection::connect(&region, address, &[ID]).unwrap();
    let server = eventually(|| {
        assert!(client.poll().unwrap().is_none());
        listener.accept(&[ID]).unwrap()
    });
    (client, server, blocks)
}

/// The next event of `end`. `other` is kept moving, and its events are dropped.
fn next(end: &mut Connection<Block>, other: &mut Connection<Block>) -> Event<Block> {
    eventually(|| {
        end.poll().unwrap().or_else(|| {
            other.poll().unwrap();
            None
        })
    })
}

fn next_message(end: &mut Connection<Block>, other: &mut Connection<Block>) -> Message {
    match next(end, other) {
        Event::Message(message) => message,
        _ => panic!("expected a message"),
    }
}

fn a_payload_lands_in_scattered_pieces() {
    let (mut client, mut server, mut blocks) = pair();
    let targets = vec![blocks.remove(5), blocks.remove(3)];
    blocks.truncate(2);
    blocks[0].fill(1);
    blocks[1].fill(2);
    client.send(ID, b"two blocks", blocks);

    let message = next_message(&mut server, &mut client);
    assert_eq!((message.id, &message.header[..]), (ID, &b"two blocks"[..]));
    assert_eq!((message.payload_bytes, message.rendezvous), (2 * BLOCK, true));
    server.receive(targets);
    let Event::Received(targets) = next(&mut server, &mut client) else { panic!("not received") };
    assert!(*targets[0] == [1; BLOCK] && *targets[1] == [2; BLOCK]);
    assert!(!server.transports().is_empty());
    assert!(server.peer_address().unwrap().ip().is_loopback());
}

/// The first sends wait for the connection; later ones complete inside the call.
fn requests_that_complete_at_once_are_reported_once() {
    let (mut client, mut server, _) = pair();
    let mut sent = 0;
    for round in 0..1000_u32 {
        client.send(ID, &round.to_be_bytes(), Vec::new());
        let message = eventually(|| {
            sent += u32::from(matches!(client.poll().unwrap(), Some(Event::Sent(_))));
            server.poll().unwrap()
        });
        assert!(matches!(message, Event::Message(m) if m.header == round.to_be_bytes()));
    }
    while client.poll().unwrap().is_some() {
        sent += 1;
    }
    assert_eq!((sent, client.sends_in_flight()), (1000, 0));
}

fn a_declined_payload_returns_to_its_sender() {
    let (mut client, mut server, blocks) = pair();
    client.send(ID, b"unwanted", blocks);
    assert!(matches!(next(&mut client, &mut server), Event::Sent(blocks) if blocks.len() == 6));
}

fn a_dropped_connection_fails_its_peer() {
    let (mut client, mut server, blocks) = pair();
    client.send(ID, b"never fetched", blocks);
    next_message(&mut server, &mut client);
    drop(client);
    eventually(|| server.poll().err());
    assert!(server.poll().is_err(), "an error is final");
}

fn a_rejected_client_gets_an_error() {
    let (mut listener, address, region, _) = listen();
    let mut client = Connection::<Block>::connect(&region, address, &[ID]).unwrap();
    let error = eventually(|| {
        listener.reject();
        client.poll().err()
    });
    assert!(error.to_string().contains("rejected"), "{error}");
}
