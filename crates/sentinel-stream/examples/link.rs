//! Both ends of a UCX link in one program, with no ingest: images are drawn on the GPU, sent, and
//! read where they land.

use std::error::Error;
use std::thread;
use std::time::Duration;

use sentinel_host::{Backend, Bus, Memory};
use sentinel_pixels::PaintPattern;
use sentinel_stream::egress::{self, Producer, ProducerConfig, Receiver, ReceiverConfig};
use sentinel_stream::pipeline::bus_config;
use sentinel_stream::slots::SlotPool;
use sentinel_stream::{Geometry, PixelOps};

fn main() -> Result<(), Box<dyn Error>> {
    let mut bus = Bus::<PixelOps>::open_with(bus_config(Backend::detect()))?;
    let pool = SlotPool::new(&bus, Memory::Device, 16, Geometry::STANDARD.image_bytes())?;
    let config = ProducerConfig { address: "127.0.0.1:0".parse()?, ..ProducerConfig::default() };
    let mut producer = Producer::listen(&pool, config, |notice| println!("producer: {notice}"))?;

    let config =
        ReceiverConfig { address: producer.address(), slots: 16, ..ReceiverConfig::default() };
    let receiver = Receiver::connect(&bus, config, |notice| println!("receiver: {notice}"))?;
    let consumer = thread::spawn(|| -> Result<(), egress::Error> {
        for image in receiver {
            let image = image?;
            println!("image {} starts with {:?}", image.sequence(), &image.pixels()?[..6]);
            // Dropping it returns its credit.
        }
        Ok(())
    });

    for sequence in 0..8 {
        let mut slot = producer.lease(Duration::from_secs(10))?.ok_or("no slot is free")?;
        bus.submit(PaintPattern { sequence, image: slot.write() })?;
        // This returns at once. UCX gets the slot when the command is done.
        producer.send(sequence, slot)?;
    }
    println!("{:?}", producer.finish()?);
    Ok(consumer.join().expect("the consumer panicked")?)
}
