//! `--http`, and the log of losses.

use std::io::{Cursor, Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal::SIGINT;
use sentinel_stream::pattern;

use crate::process::Setup;
use crate::{address, live, source};

/// The status and the body of the answer to `request`.
fn ask(server: &str, request: &str) -> (u16, Vec<u8>) {
    let (mut socket, mut answer) = (TcpStream::connect(server).unwrap(), Vec::new());
    write!(socket, "{request} HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_end(&mut answer).unwrap();
    let body = answer.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4;
    (str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(body))
}

/// Asks for `path` until it has `text`.
fn wait_for(server: &str, path: &str, text: &str) -> String {
    let answers = (0..600).map(|_| {
        sleep(Duration::from_millis(100));
        String::from_utf8(ask(server, &format!("GET {path}")).1).unwrap()
    });
    answers.into_iter().find(|answer| answer.contains(text)).expect(text)
}

pub fn the_server_shows_counters_and_the_last_image(setup: &Setup, folder: &str) {
    let mut pipeline = live(setup, &format!("--http 0 --output {folder}/<b>&.npy"));
    let server = pipeline.expect("serving http://127.0.0.1:").split('/').nth(2).unwrap().to_owned();
    let to = address(&mut pipeline);
    let statuses =
        ["GET /image.png", "GET /../x", "POST /", "GET /"].map(|line| ask(&server, line).0);
    assert_eq!(statuses, [404, 404, 405, 200]);

    let _stalled = Vec::from_iter((0..100).map(|_| TcpStream::connect(&server).unwrap()));
    source(setup, &format!("{to} --batches 1"));
    let metrics = wait_for(&server, "/metrics", "\nsentinel_written_total 16\n");
    for line in ["sentinel_packets_accepted_total 64", "sentinel_lost_total{cause=\"timed_out\"} 0"]
    {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    let page = wait_for(&server, "/", "Image 15,");
    assert!(page.contains("&lt;b&gt;&amp;.npy") && !page.contains("<b>"));

    let mut png =
        png::Decoder::new(Cursor::new(ask(&server, "GET /image.png").1)).read_info().unwrap();
    let mut grey = vec![0; 64 * 32];
    assert_eq!(
        png.next_frame(&mut grey).map(|frame| (frame.width, frame.height)).unwrap(),
        (64, 32)
    );
    let mut pairs =
        Vec::from_iter(grey.into_iter().enumerate().map(|(i, grey)| (pattern::pixel(15, i), grey)));
    pairs.sort();
    assert!(pairs.is_sorted_by_key(|pair| pair.1) && (pairs[0].1, pairs[2047].1) == (0, 255));

    live(setup, &format!("--http {server}")).fails("cannot serve HTTP");
    pipeline.signal(SIGINT);
    assert_eq!(pipeline.succeeds()["delivered"], 16);
}

pub fn loss_is_logged_as_it_begins(setup: &Setup, _: &str) {
    let mut pipeline = live(setup, "");
    source(
        setup,
        &format!("{} --batches 4 --rate 0.01 --loss 0.1 --seed 1", address(&mut pipeline)),
    );
    assert!(pipeline.expect("loss began: ").contains(" lost."));
    pipeline.signal(SIGINT);
    pipeline.succeeds();
}
