//! The protocol beside bare UCX, and its memory over a long stream. Both ends use ordinary host
//! memory, and each message carries its number, which the other process checks.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use sentinel_bench::{Group, Run, TIMEOUT};
use sentinel_host::{Backend, Bus, Memory};
use sentinel_stream::egress::{Producer, ProducerConfig, Receiver, ReceiverConfig, Version};
use sentinel_stream::pipeline::bus_config;
use sentinel_stream::slots::SlotPool;
use sentinel_stream::{Geometry, PixelOps, PixelType, Shape};
use sentinel_ucx::{Block, Connection, Context, Event, Listener};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const GROUPS: &[Group] =
    &[Group { name: "ucx", measure: transport }, Group { name: "egress-memory", measure: memory }];

/// Loopback, on any free port.
pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const BARE_ID: u16 = 0;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Test {
    /// Rendezvous messages of 128 KiB and nothing else.
    Bare,
    /// Protocol 1.0.
    Protocol,
    /// Protocol 1.2 with small images, so that there can be many.
    Long,
}

impl Test {
    fn shape(self) -> Shape {
        let side = if self == Self::Long { 16 } else { 256 };
        Shape { width: side, height: side, pixel: PixelType::U16 }
    }

    /// The sender's. `ucx_perftest` reuses one buffer, and so few likewise stay in the cache.
    fn slots(self) -> usize {
        if self == Self::Long { 1024 } else { 4 }
    }
}

fn transport(run: &mut Run) -> Result<()> {
    const ROUNDS: usize = 5;
    const IMAGES: u64 = 40_000;
    let (mut bare, mut protocol) = ([0.0; ROUNDS], [0.0; ROUNDS]);
    for round in 0..ROUNDS {
        bare[round] = send_bare(IMAGES)?.seconds;
        protocol[round] = send_images(Test::Protocol, IMAGES)?[1].seconds;
    }
    let gbit = Meter::timed(IMAGES) as f64 * Geometry::STANDARD.image_bytes() as f64 * 8e-9;
    for (row, mut seconds) in [("ucx.bare.gbit_s", bare), ("egress.transport.gbit_s", protocol)] {
        seconds.sort_by(f64::total_cmp);
        run.record(row, gbit / seconds[ROUNDS / 2]);
    }
    Ok(())
}

fn memory(run: &mut Run) -> Result<()> {
    let [producer, receiver] = send_images(Test::Long, 10_000_000)?;
    run.record("egress.ten_million.producer_growth_kib", producer.growth_kib);
    run.record("egress.ten_million.receiver_growth_kib", receiver.growth_kib);
    Ok(())
}

fn send_bare(images: u64) -> Result<Reading> {
    let (slots, bytes) = (Test::Bare.slots(), Geometry::STANDARD.image_bytes());
    let (region, mut free) = Block::allocate(&Context::new()?, slots, bytes)?;
    let mut listener = Listener::bind(&region, ANY_PORT)?;
    let mut peer = Peer::bench(Test::Bare, listener.address()?, images)?;
    let mut connection = loop {
        match listener.accept(&[BARE_ID])? {
            Some(connection) => break connection,
            None => peer.check()?,
        }
    };
    let mut sent = 0;
    loop {
        if sent < images
            && let Some(mut block) = free.pop()
        {
            block[..8].copy_from_slice(&sent.to_le_bytes());
            connection.send(BARE_ID, &[], vec![block]);
            sent += 1;
        }
        match connection.poll() {
            Ok(Some(Event::Sent(blocks))) => free.extend(blocks),
            Ok(_) => {}
            // The peer hangs up when it has them all, and its report says whether it had.
            Err(_) => return peer.report(),
        }
    }
}

fn receive_bare(address: SocketAddr, meter: &mut Meter) -> Result<()> {
    // A send can complete, and the next be offered, before its receive is reported.
    let (slots, bytes) = (2 * Test::Bare.slots(), Geometry::STANDARD.image_bytes());
    let (region, mut free) = Block::allocate(&Context::new()?, slots, bytes)?;
    let mut connection = Connection::connect(&region, address, &[BARE_ID])?;
    while meter.images < meter.total {
        match connection.poll()? {
            Some(Event::Message(_)) => {
                connection.receive(vec![free.pop().context("no free block")?])
            }
            Some(Event::Received(blocks)) => {
                meter.count(bytemuck::pod_read_unaligned(&blocks[0][..8]))?;
                free.extend(blocks);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns this end's reading, then the receiver's.
fn send_images(test: Test, images: u64) -> Result<[Reading; 2]> {
    let (bus, shape) = (host_bus()?, test.shape());
    let pool = SlotPool::new(&bus, Memory::Pinned, test.slots(), shape.bytes())?;
    let config = ProducerConfig {
        address: ANY_PORT,
        shape,
        images: Some(images),
        fail_stop: true,
        ..ProducerConfig::default()
    };
    let mut producer = Producer::listen(&pool, config, drop)?;
    let peer = Peer::bench(test, producer.address(), images)?;
    let mut meter = Meter::new(images);
    for sequence in 0..images {
        let mut slot = producer.lease(TIMEOUT)?.context("no slot came back")?;
        slot.slice_mut(..1).cast::<u64>()?.copy_from(&[sequence, 0])?;
        producer.send(sequence, slot)?;
        meter.count(sequence)?;
    }
    ensure!(producer.finish()?.delivered == images, "images were lost");
    Ok([meter.reading, peer.report()?])
}

fn receive_images(test: Test, address: SocketAddr, meter: &mut Meter) -> Result<()> {
    let config = ReceiverConfig {
        address,
        shape: test.shape(),
        memory: Memory::Pinned,
        version: if test == Test::Protocol { Version::V1_0 } else { Version::V1_2 },
        images: Some(meter.total),
        ..ReceiverConfig::default()
    };
    for image in Receiver::connect(&*host_bus()?, config, drop)? {
        meter.count(bytemuck::pod_read_unaligned(bytemuck::cast_slice(&image?.pixels()?[..4])))?;
    }
    Ok(())
}

fn host_bus() -> Result<Bus<PixelOps>> {
    Ok(Bus::open_with(bus_config(Backend::Cpu))?)
}

/// What a process measured from the end of the warm-up to its last image.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Reading {
    seconds: f64,
    /// Of its resident memory.
    growth_kib: f64,
}

struct Meter {
    total: u64,
    images: u64,
    /// The time and the resident memory after the warm-up.
    start: (Instant, f64),
    reading: Reading,
}

impl Meter {
    fn new(total: u64) -> Self {
        Self { total, images: 0, start: (Instant::now(), 0.0), reading: Reading::default() }
    }

    /// The images that follow the warm-up.
    fn timed(total: u64) -> u64 {
        total - total / 10
    }

    fn count(&mut self, number: u64) -> Result<()> {
        ensure!(number == self.images, "image {number} came in place of {}", self.images);
        self.images += 1;
        if self.total - self.images == Self::timed(self.total) {
            let resident = resident_kib()?;
            self.start = (Instant::now(), resident);
        } else if self.images == self.total {
            let seconds = self.start.0.elapsed().as_secs_f64();
            self.reading = Reading { seconds, growth_kib: resident_kib()? - self.start.1 };
        }
        Ok(())
    }
}

pub fn resident_kib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|&word| word != "VmRSS:");
    Ok(words.nth(1).context("no VmRSS")?.parse()?)
}

/// A second process, which reports in JSON. It is killed if it is dropped.
pub struct Peer(Child);

impl Peer {
    /// Starts `sentinel`. `arguments` are split at spaces.
    pub fn start(arguments: &str) -> Result<Self> {
        Self::spawn("sentinel", arguments)
    }

    /// `program` lies beside this one.
    fn spawn(program: &str, arguments: &str) -> Result<Self> {
        let path = std::env::current_exe()?.with_file_name(program);
        let mut command = Command::new(&path);
        // Or a receiver of protocol 1.0 would take another transport than the bare one.
        command.env("UCX_MM_ERROR_HANDLING", "y");
        let child = command.args(arguments.split(' ')).stdout(Stdio::piped()).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {}", path.display()))?))
    }

    fn bench(test: Test, address: SocketAddr, images: u64) -> Result<Self> {
        Self::spawn(
            env!("CARGO_BIN_NAME"),
            &format!("bench-peer {test:?} {address} {images}").to_lowercase(),
        )
    }

    /// Fails if the process has ended.
    pub fn check(&mut self) -> Result<()> {
        ensure!(self.0.try_wait()?.is_none(), "the receiver ended early");
        std::thread::sleep(Duration::from_millis(1));
        Ok(())
    }

    pub fn report<T: DeserializeOwned>(mut self) -> Result<T> {
        let report = serde_json::from_reader(self.0.stdout.take().expect("it was piped"));
        ensure!(self.0.wait()?.success(), "the receiver failed");
        Ok(report?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The receiving process of a benchmark.
#[derive(clap::Args)]
pub struct PeerArgs {
    test: Test,
    address: SocketAddr,
    images: u64,
}

pub fn run_peer(PeerArgs { test, address, images }: PeerArgs) -> Result<()> {
    let mut meter = Meter::new(images);
    match test {
        Test::Bare => receive_bare(address, &mut meter)?,
        _ => receive_images(test, address, &mut meter)?,
    }
    ensure!(meter.images == images, "images were lost");
    println!("{}", serde_json::to_string(&meter.reading)?);
    Ok(())
}
