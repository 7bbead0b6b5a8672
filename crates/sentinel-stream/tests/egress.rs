//! The producer and the receiver over real UCX, in one process, on both backends.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Trial};
use sentinel_host::{Backend, Bus, Memory};
use sentinel_kernel::List;
use sentinel_pixels::{CheckPattern, PaintPattern};
use sentinel_stream::egress::wire::{
    Body, CONTROL_ID, Control, DATA_ID, MemoryKind, Reason, Terms,
};
use sentinel_stream::egress::{
    After, Error, Image, Notice, Overflow, Producer, ProducerConfig, ProducerStats, Receiver,
    ReceiverConfig, Version,
};
use sentinel_stream::pipeline::bus_config;
use sentinel_stream::slots::{Lease, SlotPool};
use sentinel_stream::{Facts, PixelOps, PixelType, Record, Recorded, Shape, Transform, pattern};
use sentinel_ucx::{Block, Connection, Context, Event};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for an image that should not come to have come.
const A_WHILE: Duration = Duration::from_millis(200);

fn main() {
    // SAFETY: no other thread exists yet.
    #[allow(unsafe_code)]
    unsafe {
        std::env::set_var("UCX_NET_DEVICES", "lo");
    }
    macro_rules! tests {
        ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn(Backend))),*] };
    }
    let on_both = tests![
        a_slow_receiver_gets_every_image_of_a_waiting_producer,
        a_slow_receiver_sees_dropped_images_as_gaps,
        two_hundred_sessions_of_one_image_are_each_acknowledged,
        a_batch_lands_between_images_that_are_held,
        images_of_any_size_arrive,
        every_pixel_type_arrives_with_its_facts,
        images_that_were_not_kept_are_named,
        an_image_whose_work_failed_is_never_sent,
        fences_hold_back_an_image_and_its_credit,
        a_dropped_producer_is_an_error_to_its_receiver,
        misuse_is_refused,
        peers_that_misbehave_cost_no_slot,
    ];
    let has_ucx = sentinel_ucx::version().is_ok();
    let trial = |backend: Backend, (name, test): (&str, fn(Backend))| {
        let run = move || {
            test(backend);
            Ok(())
        };
        let can_run = has_ucx && backend.describe(0).is_ok();
        Trial::test(format!("{backend}::{name}"), run).with_ignored_flag(!can_run)
    };
    let mut trials = Vec::from(on_both.map(|test| trial(Backend::Cpu, test)));
    trials.extend(on_both.map(|test| trial(Backend::Cuda, test)));
    #[cfg(feature = "cuda")]
    trials.extend(
        tests![streams_hold_back_an_image_and_its_credit].map(|test| trial(Backend::Cuda, test)),
    );
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// A bus with a producer on it.
struct Rig {
    producer: Producer,
    bus: Bus<PixelOps>,
    pool: SlotPool,
    shape: Shape,
    notices: mpsc::Receiver<Notice>,
}

fn config(width: usize, height: usize) -> ProducerConfig {
    ProducerConfig {
        address: "127.0.0.1:0".parse().unwrap(),
        shape: Shape { width, height, pixel: PixelType::U16 },
        ..ProducerConfig::default()
    }
}

impl Rig {
    fn new(backend: Backend, slots: usize, config: ProducerConfig) -> Self {
        let (bus, shape) = (Bus::open_with(bus_config(backend)).unwrap(), config.shape);
        let pool = SlotPool::new(&bus, Memory::Device, slots, shape.bytes()).unwrap();
        let (log, notices) = mpsc::channel();
        let producer =
            Producer::listen(&pool, config, move |notice| drop(log.send(notice))).unwrap();
        Self { producer, bus, pool, shape, notices }
    }

    fn small(backend: Backend) -> Self {
        Self::new(backend, 32, config(64, 32))
    }

    fn receiver_config(&self, slots: usize) -> ReceiverConfig {
        ReceiverConfig {
            address: self.producer.address(),
            shape: self.shape,
            slots,
            ..ReceiverConfig::default()
        }
    }

    /// A receiver that the producer has accepted.
    fn receiver(&self, slots: usize) -> Receiver {
        let receiver = Receiver::connect(&self.bus, self.receiver_config(slots), drop).unwrap();
        assert!(self.notice().starts_with("connected"));
        receiver
    }

    fn notice(&self) -> String {
        self.notices.recv_timeout(PATIENCE).unwrap().to_string()
    }

    fn paint(&mut self, sequence: u64) -> Lease {
        let mut slot = self.producer.lease(PATIENCE).unwrap().expect("a slot came back");
        self.bus.submit(PaintPattern { sequence, image: slot.write() }).unwrap();
        slot
    }

    fn send(&mut self, sequences: impl IntoIterator<Item = u64>) {
        for sequence in sequences {
            let slot = self.paint(sequence);
            self.producer.send(sequence, slot).unwrap();
        }
    }

    /// Ends the stream, and checks that every image and every slot is accounted for.
    fn finish(&mut self) -> ProducerStats {
        let stats = self.producer.finish().unwrap();
        assert_eq!(stats.generated, stats.delivered + stats.dropped + stats.unknown);
        assert_eq!(self.pool.free(), self.pool.count());
        stats
    }

    /// Ends the stream while `receiver` takes the rest of it.
    fn finish_with(&mut self, receiver: &mut Receiver) -> (ProducerStats, Vec<u64>) {
        thread::scope(|scope| {
            let consumer = scope.spawn(|| rest(receiver));
            (self.finish(), consumer.join().unwrap())
        })
    }
}

/// Checks an image's pixels, and returns its sequence number.
fn checked(image: &Image) -> u64 {
    let (sequence, pixels) = (image.sequence(), image.pixels().unwrap());
    let expected = (0..pixels.len()).map(|index| pattern::pixel(sequence, index));
    assert!(expected.eq(pixels.iter().copied()), "image {sequence} differs");
    sequence
}

fn next(receiver: &mut Receiver) -> Image {
    let Poll::Ready(Some(image)) = receiver.poll(PATIENCE).unwrap() else { panic!("no image") };
    checked(&image);
    image
}

fn assert_nothing_comes(receiver: &mut Receiver) {
    assert!(receiver.poll(A_WHILE).unwrap().is_pending());
}

/// The sequence numbers of the images that remain.
fn rest(receiver: &mut Receiver) -> Vec<u64> {
    receiver.map(|image| checked(&image.unwrap())).collect()
}

fn a_slow_receiver_gets_every_image_of_a_waiting_producer(backend: Backend) {
    for slots in [1, 4, 16, 256] {
        let mut rig = Rig::small(backend);
        let receiver = rig.receiver(slots);
        let consumer = thread::spawn(|| {
            let slowly = receiver.inspect(|_| thread::sleep(Duration::from_micros(300)));
            slowly.map(|image| checked(&image.unwrap())).collect::<Vec<_>>()
        });
        rig.send(0..600);
        assert_eq!(rig.finish().delivered, 600);
        assert_eq!(consumer.join().unwrap(), Vec::from_iter(0..600));
    }
}

fn a_slow_receiver_sees_dropped_images_as_gaps(backend: Backend) {
    for slots in [1, 4, 16, 256] {
        let mut rig =
            Rig::new(backend, 32, ProducerConfig { overflow: Overflow::Drop, ..config(64, 32) });
        let mut receiver = rig.receiver(slots as usize);
        rig.send(0..300);
        while rig.producer.stats().dropped < 300 - slots {
            thread::sleep(Duration::from_millis(1));
        }
        let (stats, received) = rig.finish_with(&mut receiver);
        assert_eq!((stats.delivered, stats.dropped), (slots, 300 - slots));
        assert_eq!(received, Vec::from_iter(0..slots));
        assert_eq!(receiver.stats().gaps, 300 - slots);
    }
}

fn two_hundred_sessions_of_one_image_are_each_acknowledged(backend: Backend) {
    let mut rig = Rig::small(backend);
    for sequence in 0..200 {
        let mut receiver = rig.receiver(1);
        rig.send([sequence]);
        assert_eq!(next(&mut receiver).sequence(), sequence);
        drop(receiver);
        assert!(rig.notice().ends_with("finished with 1 images"));
    }
    assert_eq!(rig.finish().delivered, 200);
}

fn a_batch_lands_between_images_that_are_held(backend: Backend) {
    let mut rig = Rig::small(backend);
    let mut receiver = rig.receiver(16);
    rig.send(0..24);
    let mut images: Vec<_> = (0..16).map(|_| next(&mut receiver)).collect();
    rig.bus.finish(PATIENCE).unwrap();
    assert_nothing_comes(&mut receiver);
    let messages = receiver.stats().messages;

    // Every other slot comes free at one moment.
    let fence = rig.bus.fence(0).unwrap();
    let released = images.extract_if(.., |image| image.index() % 2 == 0);
    released.for_each(|image| image.release_after(After::fence(&fence, 1)));
    rig.bus.signal(&fence).unwrap();
    assert!((16..24).eq((0..8).map(|_| next(&mut receiver).sequence())));
    assert!(receiver.stats().messages - messages < 8, "no message was scattered");
    images.into_iter().for_each(|image| _ = checked(&image));
    assert_eq!(rig.finish().delivered, 24);
}

fn images_of_any_size_arrive(backend: Backend) {
    for (width, height, count) in [(1, 1, 40), (33, 7, 40), (2048, 2048, 3)] {
        let mut rig = Rig::new(backend, count, config(width, height));
        rig.send((0..count as u64).map(|n| n + u64::from(u32::MAX)));
        let mut receiver = rig.receiver(count);
        let (stats, received) = rig.finish_with(&mut receiver);
        assert_eq!((stats.delivered, received.len()), (count as u64, count));
        assert_eq!(receiver.stats().gaps, 0, "numbers before the stream's first are no gaps");
    }
}

fn every_pixel_type_arrives_with_its_facts(backend: Backend) {
    for pixel in PixelType::ALL {
        let shape = Shape { width: 33, height: 7, pixel };
        let mut rig = Rig::new(backend, 4, ProducerConfig { shape, ..config(1, 1) });
        let missing = (0..100).map(|hole| 2 * hole..2 * hole + 1).collect();
        let facts = Facts { run: 2, arrival_ns: 3, source_time: Some(4), missing };
        let (record, slot) = (Record { sequence: 9, source_sequence: 1, facts }, rig.paint(9));
        let bytes = slot.pixels_as::<u8>().unwrap().into_owned();
        rig.producer.send_recorded(record.clone(), slot).unwrap();

        let other = if pixel == PixelType::F32 { PixelType::U32 } else { PixelType::F32 };
        let config =
            ReceiverConfig { shape: Shape { pixel: other, ..shape }, ..rig.receiver_config(1) };
        assert!(Receiver::connect(&rig.bus, config, drop).unwrap().next().unwrap().is_err());
        assert!(rig.notice().contains("refused"));
        let image = rig.receiver(1).next().unwrap().unwrap();
        assert_eq!((image.record(), &*image.pixels_as::<u8>().unwrap()), (record, &*bytes));
    }
}

fn images_that_were_not_kept_are_named(backend: Backend) {
    let mut rig = Rig::small(backend);
    let mut receiver = rig.receiver(4);
    rig.send(0..4);
    let [first, second, third, fourth] = [(); 4].map(|()| next(&mut receiver));
    drop((first, third));
    second.fail("the disk is full");
    assert!(rig.notice().ends_with("2 images unknown (1, 3): it failed: the disk is full"));
    assert!(matches!(receiver.next(), Some(Err(Error::GaveUp(_)))));
    drop((fourth, receiver));

    let mut receiver = rig.receiver(4);
    rig.send(4..7);
    next(&mut receiver);
    while rig.producer.stats().admitted < 7 {
        thread::sleep(Duration::from_millis(1));
    }
    drop(receiver);
    assert!(rig.notice().ends_with("it left with images unread"));
    assert!(rig.producer.finish().unwrap_err().to_string().ends_with("confirmed them: 1, 3, 5-6"));
    assert_eq!(rig.producer.stats().delivered, 3);
}

fn an_image_whose_work_failed_is_never_sent(backend: Backend) {
    let mut rig = Rig::small(backend);
    let mut receiver = rig.receiver(8);
    rig.send([0]);

    // This handler panics, since the slot has fewer pixels than it is told.
    let (slot, mut corrupt) =
        (rig.paint(1), rig.bus.zeroed(Memory::Device, CheckPattern::TALLY_LEN).unwrap());
    let (images, sequences) = ([slot.read()], [1]);
    let (images, sequences) = (List::new(&images), List::new(&sequences));
    let (pixels, transform, corrupt) = (u32::MAX, Transform::IDENTITY, corrupt.atomics());
    rig.bus
        .submit(CheckPattern { images, sequences, pixels, transform, tally: corrupt, serial: 1 })
        .unwrap();
    drop(slot);
    rig.send([1]);
    let spoiled = rig.paint(2);
    assert!(rig.bus.acknowledge(PATIENCE).unwrap().is_some());
    rig.producer.send(2, spoiled).unwrap();

    rig.send(3..40);
    let consumer = thread::spawn(move || rest(&mut receiver));
    let stats = rig.finish();
    assert_eq!((stats.failed, stats.dropped), (2, 2));
    assert_eq!(consumer.join().unwrap(), Vec::from_iter([0].into_iter().chain(3..40)));
}

/// `hold` starts work that goes on until the function that it returns is called.
fn work_holds_back_an_image_and_its_credit<Go: FnOnce()>(
    mut rig: Rig,
    mut hold: impl FnMut(&Rig) -> (After, Go),
) {
    let mut receiver = rig.receiver(1);
    let slot = rig.paint(0);
    let (after, go) = hold(&rig);
    rig.producer.send_after(0, slot, after).unwrap();
    assert_nothing_comes(&mut receiver);
    go();
    let image = next(&mut receiver);

    rig.send([1]);
    rig.bus.finish(PATIENCE).unwrap();
    let (after, go) = hold(&rig);
    image.release_after(after);
    assert_nothing_comes(&mut receiver);
    go();
    assert_eq!(next(&mut receiver).sequence(), 1);
    rig.finish();
}

fn fences_hold_back_an_image_and_its_credit(backend: Backend) {
    let mut ids = 0..;
    work_holds_back_an_image_and_its_credit(Rig::small(backend), |rig| {
        let mut queue = rig.bus.queue().unwrap();
        let fence = queue.fence(ids.next().unwrap()).unwrap();
        (After::fence(&fence, 1), move || _ = queue.signal(&fence).unwrap())
    });
}

#[cfg(feature = "cuda")]
fn streams_hold_back_an_image_and_its_credit(backend: Backend) {
    use sentinel_host::cust::context::Context;
    use sentinel_host::cust::device::Device;
    use sentinel_host::cust::stream::{Stream, StreamFlags};

    let rig = Rig::small(backend);
    let _context = Context::new(Device::get_device(0).unwrap()).unwrap();
    let stream = Stream::new(StreamFlags::DEFAULT, None).unwrap();
    work_holds_back_an_image_and_its_credit(rig, |_| {
        let (go, wait) = mpsc::channel::<()>();
        stream.add_callback(Box::new(move || _ = wait.recv())).unwrap();
        (After::stream(&stream).unwrap(), || drop(go))
    });
}

fn a_dropped_producer_is_an_error_to_its_receiver(backend: Backend) {
    let mut rig = Rig::small(backend);
    let mut receiver = rig.receiver(4);
    rig.send(0..20);
    let image = next(&mut receiver);
    drop(rig.producer);
    assert_eq!(rig.pool.free(), rig.pool.count());
    assert!(matches!(receiver.find_map(Result::err), Some(Error::ProducerLost(_))));
    drop((receiver, rig.bus));
    assert_eq!(checked(&image), 0, "an image outlives its receiver");
}

fn misuse_is_refused(backend: Backend) {
    let stop: &AtomicBool = Box::leak(Box::default());
    let mut rig = Rig::new(backend, 4, ProducerConfig { images: Some(10), stop, ..config(64, 32) });
    rig.send([5]);
    let other = SlotPool::new(&rig.bus, Memory::Device, 1, rig.pool.image_bytes()).unwrap();
    for (sequence, slot, error) in [
        (5, rig.paint(5), "sequence number 5 is not in 6..15"),
        (15, rig.paint(15), "sequence number 15 is not in 6..15"),
        (6, other.take(0).unwrap(), "the slot is not of the producer's pool"),
    ] {
        assert_eq!(rig.producer.send(sequence, slot).unwrap_err().to_string(), error);
    }
    assert!(Producer::listen(&rig.pool, config(8, 8), drop).is_err());

    // With no receiver, only `stop` ends the wait.
    stop.store(true, Ordering::Relaxed);
    let stats = rig.producer.finish().unwrap();
    assert_eq!((stats.generated, stats.dropped), (1, 1));
    assert_eq!(rig.producer.lease(PATIENCE).unwrap_err().to_string(), "the stream is over");
}

/// A receiver that is played by hand, and fetches no image.
struct Impostor(Connection<Block>);

impl Impostor {
    fn connect(address: SocketAddr) -> Self {
        let (region, _) = Block::allocate(&Context::new().unwrap(), 1, 1).unwrap();
        Self(Connection::connect(&region, address, &[CONTROL_ID, DATA_ID]).unwrap())
    }

    fn say(&mut self, epoch: u64, body: Body) -> Option<Control> {
        let control = Control { version: Version::V1_0, epoch, memory: MemoryKind::Device, body };
        self.0.send(CONTROL_ID, &control.encode(), Vec::new());
        self.answer()
    }

    /// The next control message, or `None` if the producer hangs up.
    fn answer(&mut self) -> Option<Control> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match self.0.poll().ok()? {
                Some(Event::Message(message)) if message.id == CONTROL_ID => {
                    return Some(Control::decode(&message.header).unwrap());
                }
                _ => thread::sleep(Duration::from_micros(100)),
            }
        }
        panic!("the producer neither answers nor hangs up");
    }
}

fn peers_that_misbehave_cost_no_slot(backend: Backend) {
    let timeout = Duration::from_secs(2);
    let mut rig =
        Rig::new(backend, 4, ProducerConfig { images: Some(4), timeout, ..config(256, 256) });
    rig.send(0..4);
    let address = rig.producer.address();
    let is_refusal = |answer: Option<Control>| {
        matches!(answer.unwrap().body, Body::Reject { reason: Reason::Mismatch, .. })
    };

    assert!(Impostor::connect(address).answer().is_none());
    assert!(rig.notice().ends_with("the peer was silent for 2s"));

    let mut garbled = Impostor::connect(address);
    garbled.0.send(CONTROL_ID, b"DQUC", Vec::new());
    assert!(is_refusal(garbled.answer()));
    assert!(rig.notice().ends_with("a header of the wrong length, 4 bytes"));

    let mut greedy = Impostor::connect(address);
    let terms = Terms { images: 4, slots: 2, image_bytes: 131_072, ..Terms::NONE };
    let accept = greedy.say(0, Body::Hello { nonce: 9, terms }).unwrap();
    assert_eq!(accept.body, Body::Accept { nonce: 9, terms });
    assert!(rig.notice().contains("protocol 1.0"));
    assert!(is_refusal(
        greedy.say(accept.epoch, Body::Credit { released: 3, delivered: 0, first: 0 })
    ));
    assert!(rig.notice().ends_with("more credit than it has"));
    drop((garbled, greedy));

    let mut receiver = rig.receiver(4);
    assert_eq!([(); 2].map(|()| next(&mut receiver).sequence()), [2, 3]);
    assert!(
        matches!(rig.producer.finish(), Err(Error::Unconfirmed(lost)) if lost.to_string() == "0-1")
    );
    assert_eq!(rig.pool.free(), rig.pool.count());
}
